"""Every call that makes data durable or takes a lock, so that tests can fail each one in turn."""

import contextlib
import fcntl
import mmap
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO


def write(file: BinaryIO, data: Any) -> None:
    file.write(data)


def sync(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())
    if hasattr(fcntl, "F_FULLFSYNC"):  # on macOS, fsync leaves the data in the drive's cache
        fcntl.fcntl(file.fileno(), fcntl.F_FULLFSYNC)


def sync_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def rename(source: Path, target: Path) -> None:
    os.rename(source, target)


def advise(mapping: mmap.mmap, advice: str) -> None:
    """A hint, such as "RANDOM", which some systems lack or decline."""
    with contextlib.suppress(AttributeError, OSError):
        mapping.madvise(getattr(mmap, f"MADV_{advice}"))


@contextlib.contextmanager
def locked(path: Path, wait: bool = True) -> Iterator[None]:
    """An exclusive lock, which the system releases if the process dies."""
    with open(path, "ab") as file:
        fcntl.flock(file, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        try:
            yield
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # closing is not enough once a child has been forked
