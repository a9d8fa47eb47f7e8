"""What other systems need of the store, as far as Linux can show it."""

import errno
import fcntl
import gc
import mmap
import os
import signal
from pathlib import Path

import pytest
from store import scenes
from support import embeddings

import bitsieve
from bitsieve.store import system

ROWS = embeddings(20, 8)


def test_a_lock_is_free_although_a_child_forked_under_it_lives(tmp_path):
    with system.locked(tmp_path / "lock"):
        if (child := os.fork()) == 0:
            signal.pause()
        with pytest.raises(BlockingIOError), system.locked(tmp_path / "lock", wait=False):
            pass
    try:
        with open(tmp_path / "lock", "ab") as file:
            assert system.lock(file, wait=False)
    finally:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)


def test_a_build_removes_a_killed_builds_draft_but_not_a_running_ones(tmp_path):
    path, originals = tmp_path / "indexes" / "docs", tmp_path / "rows"

    def killed():
        yield ROWS
        os._exit(0)

    def overtaken():
        yield ROWS
        bitsieve.build(path, ROWS[:5], originals=originals).close()
        assert len(list(originals.iterdir())) == 2
        path.rename(tmp_path / "moved")

    if (child := os.fork()) == 0:
        try:
            bitsieve.build(path, killed(), originals=originals)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0 and len(list(path.parent.glob(".docs.*.partial"))) == 1
    with bitsieve.build(path, overtaken(), originals=originals) as index:
        assert index.check()["ok"] and len(index) == 20
    assert os.listdir(path.parent) == ["docs"]


def test_with_the_calls_of_macos(tmp_path, monkeypatch):
    flushed, refusal = [], errno.ENOTSUP

    def flush_drive(descriptor, command):
        flushed.append(os.fstat(descriptor).st_ino)
        raise OSError(refusal, os.strerror(refusal))

    for module, name in (os, "posix_fadvise"), (os, "sched_getaffinity"), (mmap, "MADV_HUGEPAGE"):
        monkeypatch.delattr(module, name, raising=False)
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", flush_drive)
    with bitsieve.build(tmp_path / "docs", rows := embeddings(300, 16)) as index:
        [file] = index.path.glob("*.rows")
        system.evict(file, 0, 4096)
        assert index.search(rows[7]).ids[0] == 7
        assert {file.stat().st_ino, tmp_path.stat().st_ino} <= set(flushed)
        refusal = errno.EIO
        with pytest.raises(bitsieve.StorageError):
            index.recompress()


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="needs Linux's list of open files")
def test_no_file_is_open_when_windows_would_move_or_delete_its_folder(tmp_path, monkeypatch):
    def open_in(folder):
        return [
            file for link in Path("/proc/self/fd").iterdir() if folder in (file := link.resolve()).parents
        ]

    def rename(source, target):
        gc.collect()  # as `windows.rename` does
        assert open_in(source) == []
        os.rename(source, target)

    monkeypatch.setattr(system, "rename", rename)
    with bitsieve.build(tmp_path / "docs", scenes.in_two(rows := embeddings(300, 16))) as index:
        index.search(index.get(index.add(rows[:1])))
        assert open_in(index.path)
    assert open_in(index.path) == []
