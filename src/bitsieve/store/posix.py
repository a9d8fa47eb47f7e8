"""What `system` does on Linux and macOS."""

import errno
import fcntl
import os
import resource
from pathlib import Path
from typing import BinaryIO

read_at, write_at, rename = os.pread, os.pwrite, os.rename


def open_to_read(path: Path) -> int:
    """A descriptor that does not keep the file from being deleted, and still reads it afterwards."""
    return os.open(path, os.O_RDONLY)


def open_to_write(path: Path) -> int:
    """Creates the file, but does not truncate it."""
    return os.open(path, os.O_WRONLY | os.O_CREAT, 0o666)


def sync(descriptor: int) -> None:
    os.fsync(descriptor)
    if hasattr(fcntl, "F_FULLFSYNC"):  # on macOS, fsync leaves the data in the drive's cache
        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.ENOTTY, errno.EINVAL):  # not on this file system
                raise


def sync_folder(path: Path) -> None:
    descriptor = open_to_read(path)
    try:
        sync(descriptor)
    finally:
        os.close(descriptor)


def lock(file: BinaryIO, wait: bool) -> bool:
    """Whether the exclusive lock was taken. Lock libraries poll, which would starve a waiting writer."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def unlock(file: BinaryIO) -> None:
    fcntl.flock(file, fcntl.LOCK_UN)


def blocks_read() -> int:
    """A count that grows when this process reads from disk, and not from the page cache."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_inblock
