"""An index on disk: reading its newest commit, and making the next one."""

import contextlib
import os
import shutil
import threading
import uuid
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from bitsieve.errors import CorruptionError, InputError, StorageError
from bitsieve.store import system
from bitsieve.store.catalog import CATALOG, Catalog, LogEntry, Reading, State, can_write
from bitsieve.store.files import Folder, StoredFile, entries_in
from bitsieve.store.table import Table

_LOCK, _OWNER = "lock", "owner"
_holders: set[tuple[int, int, Path]] = set()


class Commit(NamedTuple):
    state: State
    tables: dict[str, Table]
    files: list[StoredFile]  # held open, so that a later commit may delete them

    @property
    def version(self) -> int:
        return self.state["version"]


@contextlib.contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(f"cannot write {path}: {error}") from error


@contextlib.contextmanager
def _not_nested(path: Path) -> Iterator[None]:
    """A thread that has the turn, through whichever handle, would wait for itself."""
    holder = os.getpid(), threading.get_ident(), path
    if holder in _holders:
        raise StorageError("an index cannot be written from inside another write to it")
    _holders.add(holder)
    try:
        yield
    finally:
        _holders.remove(holder)


class Store:
    def __init__(self, path: Path) -> None:
        self.path, self.catalog = path, Catalog(path)
        self._turn = threading.local()  # its `commit` is the writer's, which no reading thread can set back
        state = self.catalog.read(lambda reading: reading.state)
        originals, self._id = state["originals"], state["id"]
        self.folder = Folder(path, Path(originals) if originals else None)
        self._latest: Commit | None = None
        self._held: weakref.WeakKeyDictionary[Table, list[StoredFile]] = weakref.WeakKeyDictionary()

    def latest(self) -> Commit:
        if own := getattr(self._turn, "commit", None):
            return own
        known = self._latest
        if known is None or self.catalog.counter[0] != known.version:
            known = self._latest = self._read(known)
        return known

    def _read(self, known: Commit | None) -> Commit:
        lacking, before = None, known.tables if known else {}

        def state_and_logs(reading: Reading) -> tuple[State, dict[str, tuple[LogEntry, ...]]]:
            self._check_same(reading.state["id"] == self._id)
            logs = {}
            for key, space in reading.state["spaces"].items():
                continued = key in before and before[key].state["log_from"] == space["log_from"]
                held = before[key].log if continued else ()
                logs[key] = (*held, *reading.log(key, len(held), space["log"]))
            return reading.state, logs

        while True:
            state, logs = self.catalog.read(state_and_logs)
            if known and known.version == state["version"]:
                return known
            files = [self.folder.open(entry) for entry in entries_in(state["spaces"])]
            # A missing file is damage only if no newer commit has replaced it meanwhile.
            if lacking == state["version"] or not any(file.missing for file in files):
                tables = {
                    key: Table(self.folder, state["spaces"][key], logs[key], before.get(key)) for key in logs
                }
                return self._holding(state, tables, files)
            lacking = state["version"]

    def _holding(self, state: State, tables: dict[str, Table], files: list[StoredFile]) -> Commit:
        """A search keeps only its table, and may first read a file after a later commit has deleted it."""
        for table in tables.values():
            unsegmented = {"": {**table.state, "segments": []}}  # segments hold their own
            self._held[table] = [self.folder.open(entry) for entry in entries_in(unsegmented)]
        return Commit(state, tables, files)

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Take the writers' turn. Files that no commit names are deleted at its end."""
        with _writing(self.path):
            self._check_same(self.catalog.in_place())
            if not can_write(self.path):
                raise StorageError(f"{self.path} is read-only")
            with _not_nested(self.path), system.locked(self.path / _LOCK):
                start = self._read(self._latest)
                self._claim_originals()
                self._turn.commit = self._latest = start
                self.folder.created = False
                try:
                    yield
                finally:
                    try:
                        if self.folder.created or len(self._turn.commit.files) != len(start.files):
                            self.remove_unnamed()
                    finally:
                        self._turn.commit = None

    def remove_unnamed(self) -> None:
        """Inside `writing`: delete the files that the newest commit does not name."""
        with contextlib.suppress(OSError, StorageError):  # the next writer tries again
            # A commit that reported an error may have happened, or may yet when SQLite next recovers
            # its log. Until another has taken its place, its files must stay.
            self._turn.commit = self._read(self._turn.commit)
            if self.catalog.announced() != self._turn.commit.version:
                self.commit({})
            self.folder.remove_all_but({file.entry["name"] for file in self._turn.commit.files})

    def _check_same(self, same: bool) -> None:
        if not same:
            raise StorageError(f"{self.path} has been deleted or replaced since it was opened; open it again")

    def commit(self, tables: dict[str, Table | None], **changes: Any) -> None:
        """Inside `writing`: replace or, with None, remove these spaces, and change other fields."""
        old = self.latest()
        kept = {key: table for key, table in {**old.tables, **tables}.items() if table is not None}
        spaces = {key: table.state for key, table in kept.items()}
        state = {**old.state, **changes, "spaces": spaces, "version": old.version + 1}
        emptied = [
            key
            for key, table in old.tables.items()
            if key not in kept or spaces[key]["log_from"] != table.state["log_from"]
        ]
        entries = [
            entry for table in kept.values() for entry in table.log if entry.version == state["version"]
        ]
        files = [self.folder.open(entry) for entry in entries_in(spaces)]
        self.folder.sync()
        self.catalog.commit(state, entries, emptied)
        self._turn.commit = self._latest = self._holding(state, kept, files)

    def _claim_originals(self) -> None:
        """A copy of an index must not delete the rows that it shares with the index it came from."""
        if self.folder.originals == self.path:
            return
        marker = self.folder.originals / _OWNER
        owner = Path(os.fsdecode(marker.read_bytes())) if marker.exists() else None
        if owner == self.path:
            return
        if owner and (owner / CATALOG).exists():
            with contextlib.closing(Store(owner)) as other:
                if other.folder.originals == self.folder.originals:
                    raise StorageError(
                        f"{self.path} is a copy: its originals belong to {owner}, so it is read-only"
                    )
        _mark_owner(self.folder.originals, self.path)

    def verify(self) -> Commit:
        """Check everything against its checksum, and name all that is damaged."""
        self.catalog.read(Reading.verify)
        commit, problems = self.latest(), []
        for held in commit.files:
            on_disk = StoredFile(held.path, held.entry)
            try:
                (held if on_disk.missing and self.latest().version != commit.version else on_disk).verify()
            except CorruptionError as error:
                problems.append(str(error))
        if problems:
            raise CorruptionError("\n".join(problems))
        return commit

    def close(self) -> None:
        self.catalog.close()
        self._latest = None


@contextlib.contextmanager
def creating(path: Path, state: State, originals: Path | None) -> Iterator[Store]:
    """A store in a hidden folder, which takes the name `path` only when the block has succeeded."""
    with _writing(path):
        _check_free(path, originals)
    name = uuid.uuid4().hex
    draft, outside = (
        path.with_name(f".{path.name}.{name}.partial"),
        originals and originals / f"bitsieve-{name}",
    )
    with _writing(path):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            _remove_abandoned(path, originals)
            with _building(draft, wait=True):
                draft.mkdir()
                if outside:
                    outside.mkdir(parents=True)
                    system.sync_folder(outside.parent)
                Catalog.create(draft, {**state, "id": name, "originals": outside and str(outside)})
                with contextlib.closing(Store(draft)) as store:
                    yield store
                system.sync_folder(draft)
                if outside:
                    _mark_owner(outside, path)
                system.rename(draft, path)
        except BaseException:
            if draft.exists():
                for folder in (draft, outside):
                    if folder:
                        shutil.rmtree(folder, ignore_errors=True)
            raise
        system.sync_folder(path.parent)


@contextlib.contextmanager
def _building(draft: Path, wait: bool) -> Iterator[None]:
    """The lock lies beside the draft, because Windows cannot rename a folder with an open file in it."""
    lock = draft.with_suffix(".lock")
    held = False
    try:
        with system.locked(lock, wait):
            held = True
            yield
    finally:
        if held:
            with contextlib.suppress(OSError):  # another build may have it open, or have removed it
                lock.unlink()


def _check_free(path: Path, originals: Path | None) -> None:
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise StorageError(f"{path} already exists; choose another path, or delete it first")
    if originals and originals.is_relative_to(path):
        raise InputError(f"originals must be a folder outside {path}; by default they are inside it")
    if os.path.ismount(path):
        raise StorageError(f"{path} is a mount point; choose a path inside it")


def _mark_owner(originals: Path, index: Path) -> None:
    with open(originals / _OWNER, "wb") as file:
        system.write(file, os.fsencode(index))
        system.sync(file)


def _remove_abandoned(path: Path, originals: Path | None) -> None:
    """Delete what killed builds of this path left behind. A running build holds its lock."""
    for draft in path.parent.iterdir():
        name = draft.name.removeprefix(f".{path.name}.").removesuffix(".partial")
        if draft.name == f".{path.name}.{name}.partial" and len(name) == 32 and (draft / CATALOG).exists():
            with contextlib.suppress(OSError), _building(draft, wait=False):
                shutil.rmtree(draft)  # raises if the build has just finished, and so spares its originals
                if originals:
                    shutil.rmtree(originals / f"bitsieve-{name}")
