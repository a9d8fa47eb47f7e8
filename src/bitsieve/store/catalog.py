"""The SQLite file that is the only commit point, and the counter that tells readers when to look at it."""

import contextlib
import json
import mmap
import os
import shutil
import sqlite3
import struct
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import xxhash

from bitsieve.errors import CorruptionError, StorageError, VersionError
from bitsieve.store import system
from bitsieve.threads import around_fork

FORMAT = 1
CATALOG, COUNTER = "catalog.sqlite", "counter"
_APPLICATION_ID = int.from_bytes(b"bsve")
_READ_ONLY_PAUSES = [0.001 * 2**n for n in range(11)]  # seconds
_NO_COUNTER = memoryview(struct.pack("<2q", -1, -1)).cast("q")
# For readers too: whichever connection closes last moves the write-ahead log into the catalog.
_SETTINGS = """
PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = FAST;
PRAGMA journal_size_limit = 4194304;
"""
_SCHEMA = f"""
PRAGMA auto_vacuum = FULL;
PRAGMA journal_mode = WAL;
BEGIN;
PRAGMA application_id = {_APPLICATION_ID};
CREATE TABLE state (body BLOB NOT NULL, checksum TEXT NOT NULL);
CREATE TABLE log (
    space TEXT, number INTEGER, version INTEGER, deleted BLOB, ids BLOB, records BLOB, metadata BLOB,
    checksum TEXT NOT NULL, PRIMARY KEY (space, number)
);
COMMIT;
"""

State = dict[str, Any]
Result = TypeVar("Result")


class LogEntry(NamedTuple):
    """One small write to one space."""

    space: str
    number: int
    version: int
    deleted: bytes
    ids: bytes
    records: bytes
    metadata: bytes


def _checksum(*fields: Any) -> str:
    digest = xxhash.xxh3_64()
    for field in fields:
        data = field if isinstance(field, bytes) else str(field).encode()
        digest.update(len(data).to_bytes(8, "little"))
        digest.update(data)
    return digest.hexdigest()


def _inode(path: Path | str) -> int | None:
    try:
        return os.stat(path).st_ino
    except OSError:
        return None


class _Link:
    """A connection that opens on demand and closes before a fork, which it would not survive."""

    def __init__(self, file: Path, writes: bool) -> None:
        self.file, self.writes, self.lock = file, writes, threading.RLock()
        self.connection: sqlite3.Connection | None = None
        self._wal = f"{file}-wal"
        self._file_inode: int | None = None
        self._wal_inode: int | None = None
        with _links_lock:
            _links.add(self)

    def connect(self, options: str, file: Path | None = None) -> sqlite3.Connection:
        address = f"{(file or self.file).as_uri()}?{options}"
        connection = sqlite3.connect(
            address, uri=True, timeout=60, isolation_level=None, check_same_thread=False
        )
        try:
            connection.executescript(_SETTINGS)
        except BaseException:
            connection.close()
            raise
        return connection

    @contextlib.contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        self._leave_deleted_log()
        with self.lock, contextlib.ExitStack() as cleanup:
            try:
                if self.connection is None and (self.writes or can_write(self.file.parent)):
                    self.connection = self.connect("mode=rw")
                    self._file_inode, self._wal_inode = _inode(self.file), _inode(self._wal)
                connection = self.connection or self._read_only(cleanup)
                connection.execute("BEGIN IMMEDIATE" if self.writes else "BEGIN")
                with connection:
                    yield connection
            except OSError as error:
                raise StorageError(f"cannot read {self.file}: {error}") from error
            except (sqlite3.Error, UnicodeDecodeError) as error:
                code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 255
                if code in (
                    sqlite3.SQLITE_CORRUPT,
                    sqlite3.SQLITE_NOTADB,
                    sqlite3.SQLITE_ERROR,
                    sqlite3.SQLITE_CONSTRAINT,
                ):
                    raise CorruptionError(f"{self.file} is damaged: {error}") from error
                raise StorageError(
                    f"cannot {'write' if self.writes else 'read'} {self.file}: {error}"
                ) from error

    def _leave_deleted_log(self) -> None:
        """A process that closes any descriptor of the catalog, as in copying it, loses SQLite's locks.

        Another then takes itself for the last user and deletes the log, and later commits would go to a
        file with no name. A process's connections share their index of the log, so all must close at once.
        """
        if self.connection is None:
            with _links_lock:
                links = [link for link in _links if link.file == self.file]
        else:
            links = [self]
        if any(link._log_is_deleted() for link in links):
            _hold_all_closed()
            _release_all()

    def _log_is_deleted(self) -> bool:
        return (
            self.connection is not None
            and _inode(self._wal) != self._wal_inode
            and _inode(self.file) == self._file_inode  # or the whole index has gone, which `Store` reports
        )

    def _read_only(self, cleanup: contextlib.ExitStack) -> sqlite3.Connection:
        """SQLite cannot create its WAL files on read-only media, so work with those that are there."""
        wal, shared = (Path(f"{self.file}-{suffix}") for suffix in ("wal", "shm"))
        if not wal.exists():
            connection = self.connect("immutable=1")
        elif shared.exists():
            connection = self.connect("mode=ro")
        else:
            folder = cleanup.enter_context(tempfile.TemporaryDirectory())
            shutil.copyfile(wal, Path(folder, wal.name))
            connection = self.connect("mode=rw", shutil.copyfile(self.file, Path(folder, self.file.name)))
        return cleanup.enter_context(contextlib.closing(connection))

    def close(self) -> None:
        with self.lock:
            if self.connection is not None:
                self.connection.close()
                self.connection = None

    def abandon(self) -> None:
        """For the garbage collector, which may run in a thread that a fork is waiting for."""
        if self.lock.acquire(blocking=False):  # or else the fork closes it
            try:
                self.close()
            finally:
                self.lock.release()


_links: weakref.WeakSet[_Link] = weakref.WeakSet()
_links_lock = threading.RLock()
_held: list[_Link] = []


def _hold_all_closed() -> None:
    _links_lock.acquire()
    _held.extend(_links)
    for link in _held:
        link.lock.acquire()
        link.close()


def _release_all() -> None:
    while _held:
        _held.pop().lock.release()
    _links_lock.release()


def _renew_locks() -> None:
    global _links_lock
    while _held:
        _held.pop().lock = threading.RLock()
    _links_lock = threading.RLock()


around_fork(before=_hold_all_closed, after_in_parent=_release_all, after_in_child=_renew_locks)


def can_write(folder: Path) -> bool:
    return os.access(folder, os.W_OK) and os.access(folder / CATALOG, os.W_OK)


class Catalog:
    """`counter[0]` is the newest version that a writer has begun to commit, and `counter[1]` finished."""

    def __init__(self, folder: Path) -> None:
        self.file, self._counter_file = folder / CATALOG, folder / COUNTER
        if not os.path.isfile(self.file):
            raise StorageError(f"there is no bitsieve index at {folder}: found no {CATALOG} in it")
        self._identity = self.file.stat()
        self._reader, self._writer = _Link(self.file, writes=False), _Link(self.file, writes=True)
        weakref.finalize(self, self._reader.abandon)
        weakref.finalize(self, self._writer.abandon)
        try:
            with open(self._counter_file, "rb") as file:
                self.counter = memoryview(mmap.mmap(file.fileno(), 16, access=mmap.ACCESS_READ)).cast("q")
        except (OSError, ValueError):  # it is only a shortcut: without it, every call asks SQLite
            self.counter = _NO_COUNTER

    @classmethod
    def create(cls, folder: Path, state: State) -> None:
        link = _Link(folder / CATALOG, writes=False)
        try:
            with link.lock, contextlib.closing(link.connect("mode=rwc")) as connection:
                connection.executescript(_SCHEMA)
        except sqlite3.Error as error:
            raise StorageError(f"cannot write {link.file}: {error}") from error
        with contextlib.closing(cls(folder)) as catalog:
            catalog.commit({**state, "format": FORMAT, "version": 0}, [], [])

    def read(self, work: Callable[["Reading"], Result]) -> Result:
        pauses = iter(_READ_ONLY_PAUSES)
        while True:
            try:
                finished = self.counter[1]
                with self._reader.transaction() as connection:
                    return work(Reading(self.file, connection, finished))
            except StorageError:
                # Without write access, SQLite cannot take part in a writer's opening or closing the log.
                if can_write(self.file.parent) or (pause := next(pauses, None)) is None:
                    raise
                time.sleep(pause)

    def commit(self, state: State, entries: list[LogEntry], emptied: list[str]) -> None:
        """Under the writers' lock: replace the state, clear the logs of the `emptied` spaces, add entries."""
        body, version = json.dumps(state).encode(), state["version"]
        counter = system.open_to_write(self._counter_file)
        try:
            # Announced first: if this process dies just after the commit, readers still look.
            system.write_at(counter, struct.pack("<2q", version, version - 1), 0)
            with self._writer.transaction() as connection:
                connection.execute("DELETE FROM state")
                connection.execute("INSERT INTO state VALUES (?, ?)", (body, _checksum(body)))
                connection.executemany("DELETE FROM log WHERE space = ?", [(space,) for space in emptied])
                rows = [(*entry, _checksum(*entry)) for entry in entries]
                connection.executemany("INSERT INTO log VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows)
            with contextlib.suppress(OSError):  # the commit stands whatever happens here
                system.write_at(counter, struct.pack("<q", version), 8)
        except StorageError as error:
            if getattr(error.__cause__, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL:
                system.write_at(counter, struct.pack("<q", version - 1), 0)  # it surely has not happened
            raise
        finally:
            os.close(counter)

    def announced(self) -> int | None:
        """`counter[0]` from the file, which may be newer than this handle's mapping."""
        with contextlib.suppress(FileNotFoundError):
            return int.from_bytes(self._counter_file.read_bytes()[:8], "little")
        return None

    def in_place(self) -> bool:
        """Whether the path still leads to the file that was opened."""
        try:
            return os.path.samestat(self.file.stat(), self._identity)
        except (FileNotFoundError, NotADirectoryError):
            return False

    def disk_bytes(self) -> int:
        size = self.file.stat().st_size
        with contextlib.suppress(FileNotFoundError):
            size += os.stat(f"{self.file}-wal").st_size
        return size

    def shrink(self) -> None:
        """Move the write-ahead log into the catalog, as far as readers allow.

        Only under the writers' lock: before SQLite 3.51.3, a checkpoint that races a commit can lose it.
        """
        with self._writer.lock, contextlib.suppress(sqlite3.Error):
            if self._writer.connection is not None:
                self._writer.connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        self._reader.close()
        self._writer.close()
        self.counter = _NO_COUNTER  # Windows cannot move or delete the folder while it is mapped


class Reading:
    """One consistent view of the catalog."""

    def __init__(self, file: Path, connection: sqlite3.Connection, finished: int) -> None:
        self._file, self._connection = file, connection
        row = connection.execute("SELECT body, checksum FROM state").fetchone()
        if row is None or _checksum(row[0]) != row[1]:
            raise CorruptionError(f"{file} is damaged: its state does not match its checksum")
        self.state: State = json.loads(row[0])
        if self.state["format"] != FORMAT:
            raise VersionError(
                f"{file.parent} is in format {self.state['format']}, not {FORMAT}; upgrade bitsieve"
            )
        if self.state["version"] < finished:  # SQLite drops a damaged tail of its log without a word
            raise CorruptionError(
                f"{file} ends at commit {self.state['version']}, but its {COUNTER} records {finished}: "
                f"{CATALOG}-wal is damaged or missing. Restore it, or delete the file {COUNTER!r} "
                "to go on without those commits"
            )

    def log(self, space: str, start: int, end: int) -> list[LogEntry]:
        # An "immutable" connection takes no lock, so a writer may slip in the entries of another commit.
        query = (
            "SELECT * FROM log WHERE space = ? AND number >= ? AND version BETWEEN ? AND ? ORDER BY number"
        )
        bounds = space, start, self.state["spaces"][space]["log_from"], self.state["version"]
        rows = self._connection.execute(query, bounds).fetchall() if end > start else []
        if len(rows) != end - start or any(_checksum(*row[:-1]) != row[-1] for row in rows):
            raise CorruptionError(f"{self._file} is damaged: a recent write does not match its checksum")
        return [LogEntry(*row[:-1]) for row in rows]

    def verify(self) -> None:
        if (verdict := self._connection.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
            raise CorruptionError(f"{self._file} is damaged: {verdict}")
        for key, space in self.state["spaces"].items():
            self.log(key, 0, space["log"])
