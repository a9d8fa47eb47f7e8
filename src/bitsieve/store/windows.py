"""What `system` does on Windows. `posix` says what each function promises."""

import sys

assert sys.platform == "win32"  # mypy skips the rest elsewhere

import ctypes
import gc
import msvcrt
import os
from ctypes.wintypes import DWORD, HANDLE, LPCWSTR, LPDWORD, LPVOID
from pathlib import Path
from typing import BinaryIO

import filelock

_GENERIC_READ, _SHARE_ALL, _OPEN_EXISTING, _END_OF_FILE = 0x80000000, 7, 3, 38

_kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel32.CreateFileW.argtypes = LPCWSTR, DWORD, DWORD, LPVOID, DWORD, DWORD, HANDLE
_kernel32.CreateFileW.restype = HANDLE
_kernel32.ReadFile.argtypes = HANDLE, LPVOID, DWORD, LPDWORD, LPVOID

sync = os.fsync


class _Overlapped(ctypes.Structure):
    _fields_ = [("internal", LPVOID * 2), ("offset", ctypes.c_uint64), ("event", HANDLE)]


def open_to_read(path: Path) -> int:
    handle = _kernel32.CreateFileW(str(path), _GENERIC_READ, _SHARE_ALL, None, _OPEN_EXISTING, 0, None)
    if handle == HANDLE(-1).value:
        raise ctypes.WinError(ctypes.get_last_error())
    return msvcrt.open_osfhandle(handle, os.O_RDONLY | os.O_NOINHERIT)


def read_at(descriptor: int, size: int, offset: int) -> bytes:
    """In one call, because threads share the descriptor's position."""
    buffer, count, place = ctypes.create_string_buffer(size), DWORD(), _Overlapped(offset=offset)
    done = _kernel32.ReadFile(msvcrt.get_osfhandle(descriptor), buffer, size, count, ctypes.byref(place))
    if not done and ctypes.get_last_error() != _END_OF_FILE:
        raise ctypes.WinError(ctypes.get_last_error())
    return ctypes.string_at(buffer, count.value)


def open_to_write(path: Path) -> int:
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_BINARY, 0o666)


def write_at(descriptor: int, data: bytes, offset: int) -> int:
    os.lseek(descriptor, offset, os.SEEK_SET)
    return os.write(descriptor, data)


def sync_folder(path: Path) -> None:
    """Windows has no such call. Like SQLite, rely on the file system's journal."""


def rename(source: Path, target: Path) -> None:
    if source.is_dir():
        gc.collect()  # a folder cannot move while garbage holds one of its files open
        if target.is_dir():
            target.rmdir()
    os.replace(source, target)


def lock(file: BinaryIO, wait: bool) -> bool:
    return filelock.lock_descriptor(file.fileno(), blocking=wait, poll_interval=0.002)


def unlock(file: BinaryIO) -> None:
    filelock.unlock_descriptor(file.fileno())


def blocks_read() -> int:
    return 0  # only asked in order to evict, which Windows cannot
