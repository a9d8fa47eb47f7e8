"""Immutable files. The catalog holds each one's size, checksum and table of contents."""

import contextlib
import functools
import mmap
import os
import re
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import xxhash

from bitsieve.errors import CorruptionError, StorageError
from bitsieve.store import system

Entry = dict[str, Any]  # name, size, checksum and, for a file of arrays, arrays

_OURS = re.compile(r"[0-9a-f]{16}\.(rows|ids|meta|dead|codes|fit|sample)")
_REMEDIES = {
    ".codes": "`bitsieve recompress` rebuilds it from the originals",
    ".fit": "`bitsieve recompress` rebuilds it from the originals",
    ".sample": "`bitsieve calibrate` replaces it",
}
_PIECE = 2 << 20  # whole, aligned pieces let the page cache use huge pages


class NewFile:
    def __init__(self, file: BinaryIO, name: str) -> None:
        self._file, self._hash, self._held = file, xxhash.xxh3_64(), bytearray()
        self.entry: Entry = {"name": name, "size": 0}

    def write(self, data: Any) -> None:
        view = memoryview(data).cast("B")
        self._hash.update(view)
        self.entry["size"] += len(view)
        head = min(len(view), -len(self._held) % _PIECE)
        self._held += view[:head]
        if len(self._held) == _PIECE:
            system.write(self._file, self._held)
            self._held.clear()
        end = head + (len(view) - head) // _PIECE * _PIECE
        if end > head:
            system.write(self._file, view[head:end])
        self._held += view[end:]

    def finish(self) -> None:
        system.write(self._file, self._held)
        system.sync(self._file)
        self.entry["checksum"] = self._hash.hexdigest()


class StoredFile:
    """Opened at once, so that it outlives its deletion, but checked only when it is first used."""

    def __init__(self, path: Path, entry: Entry) -> None:
        self.path, self.entry, self.missing = path, entry, False
        self._descriptor = -1
        try:
            self._descriptor = system.open_to_read(path)
            weakref.finalize(self, os.close, self._descriptor)
        except FileNotFoundError:
            self.missing = True
        except OSError as error:
            raise StorageError(f"cannot read {path}: {error.strerror}") from error

    @property
    def descriptor(self) -> int:
        """For kernels, which use a mapping if it is -1."""
        return self._descriptor if system.KERNELS_READ_FILES else -1

    def damaged(self, problem: str) -> CorruptionError:
        remedy = _REMEDIES.get(self.path.suffix, "restore it from a backup")
        return CorruptionError(f"{self.path} {problem}; {remedy}")

    def check_size(self) -> None:
        if self.missing:
            raise self.damaged("is missing")
        if (size := os.fstat(self._descriptor).st_size) != self.entry["size"]:
            raise self.damaged(f"has {size:,} bytes instead of {self.entry['size']:,}")

    def verify(self) -> None:
        self.check_size()
        digest = xxhash.xxh3_64()
        for offset in range(0, self.entry["size"], _PIECE):
            digest.update(system.read_at(self._descriptor, _PIECE, offset))
        if digest.hexdigest() != self.entry["checksum"]:
            raise self.damaged("does not match its checksum")

    def map(self, advice: str) -> np.ndarray:
        """A new, unverified mapping. Its pages stop counting as resident when it is dropped."""
        self.check_size()
        if self.entry["size"] == 0:
            return np.empty(0, np.uint8)
        mapping = mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_READ)
        system.advise(mapping, advice)
        return np.frombuffer(mapping, np.uint8)

    def read_each(self, numbers: np.ndarray, size: int) -> np.ndarray:
        """(n, size) unverified bytes: the file's records of that size with these numbers."""
        self.check_size()
        records = [system.read_at(self._descriptor, size, number * size) for number in numbers.tolist()]
        return np.frombuffer(b"".join(records), np.uint8).reshape(len(numbers), size)

    @functools.cached_property
    def content(self) -> np.ndarray:
        content = self.map("HUGEPAGE" if self.path.suffix == ".codes" else "NORMAL")
        if self.path.suffix != ".codes":
            self.verify()
        elif xxhash.xxh3_64_hexdigest(content.data) != self.entry["checksum"]:  # which also loads the codes
            raise self.damaged("does not match its checksum")
        return content

    @functools.cached_property
    def arrays(self) -> dict[str, np.ndarray]:
        return {
            name: np.ndarray(shape, dtype, self.content, offset)
            for name, (dtype, shape, offset) in self.entry["arrays"].items()
        }


class Folder:
    """An index's files. Those of stored rows may lie in a second folder."""

    def __init__(self, path: Path, originals: Path | None = None) -> None:
        self.path, self.originals = path, originals or path
        self._open: weakref.WeakValueDictionary[str, StoredFile] = weakref.WeakValueDictionary()
        self._unsynced: set[Path] = set()
        self.created = False  # whether the current writer has made a file

    def path_of(self, name: str) -> Path:
        return (self.originals if name.endswith(".rows") else self.path) / name

    def open(self, entry: Entry) -> StoredFile:
        file = self._open.get(entry["name"])
        if file is None or file.missing:
            file = self._open[entry["name"]] = StoredFile(self.path_of(entry["name"]), entry)
        return file

    @contextlib.contextmanager
    def create(self, kind: str) -> Iterator[NewFile]:
        path = self.path_of(f"{os.urandom(8).hex()}.{kind}")
        with open(path, "xb") as file:
            self._unsynced.add(path.parent)
            self.created = True
            yield (new := NewFile(file, path.name))
            new.finish()

    def write_arrays(self, kind: str, arrays: dict[str, np.ndarray]) -> Entry:
        """Little-endian arrays, each starting on a multiple of 64 bytes."""
        contents = {}
        with self.create(kind) as file:
            for name, array in arrays.items():
                file.write(bytes(-file.entry["size"] % 64))
                contents[name] = [array.dtype.str, list(array.shape), file.entry["size"]]
                file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8))
        return {**file.entry, "arrays": contents}

    def sync(self) -> None:
        """Make the names of new files durable. Call it before the commit that lists them."""
        for folder in sorted(self._unsynced):
            system.sync_folder(folder)
        self._unsynced.clear()

    def remove_all_but(self, names: set[str]) -> None:
        """Only under the writers' lock. Readers keep the files that they have open."""
        for folder in {self.path, self.originals}:
            for name in os.listdir(folder):
                if _OURS.fullmatch(name) and name not in names:
                    with contextlib.suppress(PermissionError):  # Windows may keep one that is mapped
                        (folder / name).unlink()


def entries_in(spaces: dict[str, Any]) -> Iterator[Entry]:
    """Every file that the catalog names."""
    for space in spaces.values():
        entries = [space["dead"], space["queries"]]
        entries += [space[part]["file"] for part in ("fit", "codes") if space[part]]
        entries += [segment[kind] for segment in space["segments"] for kind in ("rows", "ids", "meta")]
        yield from filter(None, entries)
