"""Every file call that is durable, takes a lock or differs between systems. Tests fail each in turn."""

import contextlib
import errno
import mmap
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

if sys.platform == "win32":
    from bitsieve.store import windows as _native
else:
    from bitsieve.store import posix as _native

KERNELS_READ_FILES = hasattr(os, "pread")  # see `simd.memory.read_file`

open_to_read, read_at = _native.open_to_read, _native.read_at
open_to_write, write_at = _native.open_to_write, _native.write_at
sync_folder, rename = _native.sync_folder, _native.rename
lock, blocks_read = _native.lock, _native.blocks_read


def write(file: BinaryIO, data: Any) -> None:
    file.write(data)


def sync(file: BinaryIO) -> None:
    file.flush()
    _native.sync(file.fileno())


def advise(mapping: mmap.mmap, advice: str) -> None:
    """A hint, such as "RANDOM", which some systems lack or decline."""
    with contextlib.suppress(AttributeError, OSError):
        mapping.madvise(getattr(mmap, f"MADV_{advice}"))


def evict(path: Path, offset: int, size: int) -> None:
    """A hint to drop these bytes from the page cache. Only Linux takes it, and the file may be gone."""
    if hasattr(os, "posix_fadvise"):
        with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
            os.posix_fadvise(file.fileno(), offset, size, os.POSIX_FADV_DONTNEED)


@contextlib.contextmanager
def locked(path: Path, wait: bool = True) -> Iterator[None]:
    """An exclusive lock, which the system releases if the process dies."""
    with open(path, "ab") as file:
        if not lock(file, wait):
            raise BlockingIOError(errno.EAGAIN, "another process has the lock", str(path))
        try:
            yield
        finally:
            _native.unlock(file)  # closing is not enough once a child has been forked
