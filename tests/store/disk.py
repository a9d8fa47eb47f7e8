"""Watch or fail every write, sync and rename, both ours and SQLite's."""

import _sqlite3
import contextlib
import ctypes
import errno
import os
from ctypes import CFUNCTYPE, POINTER, c_int, c_int64, c_void_p
from pathlib import Path

import pytest

from bitsieve.store import system

_SQLITE_FULL, _SQLITE_IOERR = 13, 10
_Open = CFUNCTYPE(c_int, c_void_p, c_void_p, POINTER(c_void_p), c_int, c_void_p)
_Write = CFUNCTYPE(c_int, c_void_p, c_void_p, c_int, c_int64)
_Sync = CFUNCTYPE(c_int, c_void_p, c_int)
# Places, in pointers, within sqlite3_vfs and sqlite3_io_methods on a 64-bit system.
_OPEN, _WRITE, _SYNC, _METHODS = 5, 3, 5, 19

_watchers, _paths, _tables, _kept = [], {}, {}, []


def _pointer(callback):
    _kept.append(callback)  # files opened under a watcher may outlive it
    return ctypes.cast(callback, c_void_p).value


def _announce(action, path):
    for watcher in _watchers:
        watcher(action, Path(path))


def _watched_method(action, kind, address):
    real = kind(address)

    def method(file, *arguments):
        try:
            _announce(action, _paths[file])
        except OSError as error:
            return _SQLITE_FULL if error.errno == errno.ENOSPC and action == "write" else _SQLITE_IOERR
        return real(file, *arguments)

    return _pointer(kind(method))


def _watched_open(address):
    real = _Open(address)

    def open_file(vfs, name, file, flags, out):
        status = real(vfs, name, file, flags, out)
        if status == 0 and name:
            if file[0] not in _tables:
                table = (c_void_p * _METHODS)(*ctypes.cast(file[0], POINTER(c_void_p))[:_METHODS])
                table[_WRITE] = _watched_method("write", _Write, table[_WRITE])
                table[_SYNC] = _watched_method("sync", _Sync, table[_SYNC])
                _tables[file[0]] = table
            _paths[ctypes.addressof(file.contents)] = os.fsdecode(ctypes.string_at(name))
            file[0] = ctypes.addressof(_tables[file[0]])
        return status

    return _pointer(_Open(open_file))


@contextlib.contextmanager
def watched(watcher):
    """Call `watcher(action, path)` before each operation. If it raises OSError, the operation fails.

    SQLite's files are watched only if they are opened inside the block.
    """
    library = ctypes.CDLL(getattr(_sqlite3, "__file__", None))
    if not hasattr(library, "sqlite3_vfs_find"):
        pytest.skip("this Python does not export SQLite's functions")
    library.sqlite3_vfs_find.restype = POINTER(c_void_p)
    vfs = library.sqlite3_vfs_find(None)

    def announced(action, real):
        def call(target, *arguments):
            _announce(action, target if isinstance(target, Path) else target.name)
            return real(target, *arguments)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for action in ("write", "sync", "sync_folder", "rename"):
            patch.setattr(system, action, announced(action, getattr(system, action)))
        real_open = vfs[_OPEN]
        vfs[_OPEN] = _watched_open(real_open)
        _watchers.append(watcher)
        try:
            yield
        finally:
            vfs[_OPEN] = real_open
            _watchers.remove(watcher)


class Failing:
    """Fails operation number `at` and, if `lasting`, all later ones."""

    def __init__(self, at, code=errno.EIO, lasting=False):
        self.at, self.code, self.lasting, self.seen = at, code, lasting, []

    @property
    def fired(self):
        return len(self.seen) > self.at

    def __call__(self, action, path):
        self.seen.append((action, path.name))
        if self.fired and (self.lasting or len(self.seen) == self.at + 1):
            raise OSError(self.code, os.strerror(self.code))


def contents(folder):
    """What a killed process leaves, less SQLite's shared memory, which it rebuilds."""
    return {file.name: file.read_bytes() for file in folder.iterdir() if not file.name.endswith("-shm")}


def restore(files, folder):
    folder.mkdir()
    for name, data in files.items():
        (folder / name).write_bytes(data)
    return folder


class PowerCuts:
    """Collects what a power cut could leave of one folder, before each operation."""

    def __init__(self, folder):
        self.folder, self.synced, self.images = folder, contents(folder), []
        self.names = set(self.synced)

    def __call__(self, action, path):
        self.images += [image for image in self.now() if image not in self.images]
        if action == "sync_folder":
            self.names |= set(os.listdir(path))
        elif action == "sync":
            self.synced[path.name] = None  # read at the next event, once buffers have been flushed
            if path.name.endswith("-wal"):  # SQLite syncs the folder for a new log
                self.names.add(path.name)

    def now(self):
        """Only what was synced; then also the unsynced counter; then also SQLite's unsynced writes."""
        current = contents(self.folder)
        self.synced = {name: current[name] if data is None else data for name, data in self.synced.items()}
        least = {name: self.synced.get(name, b"") for name in self.names & current.keys()}
        early = [("counter",), ("counter", "catalog")]
        return [least, *(least | {n: d for n, d in current.items() if n.startswith(it)} for it in early)]
