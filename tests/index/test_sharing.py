"""One index among threads, processes, forks and users who cannot write it."""

import contextlib
import multiprocessing
import os
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from store import disk
from support import embeddings

import bitsieve
from bitsieve import Plan

ROWS = embeddings(1200, 16)
_NOBODY = 65534
_FORK = multiprocessing.get_context("fork")


def _forked(*jobs):
    """Run each job in a child of its own, all at once, and return what they return."""
    results = _FORK.SimpleQueue()
    children = [
        _FORK.Process(target=lambda number=number, job=job: results.put((number, job())))
        for number, job in enumerate(jobs)
    ]
    for child in children:
        child.start()
    for child in children:
        child.join(60)
        child.kill()
    assert [child.exitcode for child in children] == [0] * len(jobs)
    return [result for _, result in sorted(results.get() for _ in jobs)]


def test_writers_racing_for_the_same_ids(path):
    index = bitsieve.build(path, ROWS[:300])

    def writer(name):
        won = []
        for id in range(300, 360):
            with contextlib.suppress(bitsieve.InputError):
                won += index.add(ROWS[id : id + 1], ids=[id], metadata=[{"by": name}]).tolist()
        return won

    won = _forked(*(lambda name=name: writer(name) for name in range(3)))
    assert sorted(id for ids in won for id in ids) == list(range(300, 360))
    assert [index.ids({"by": name}).tolist() for name in range(3)] == won


def test_a_delete_during_compaction_stays_deleted(path):
    index = bitsieve.build(path, ROWS)
    _forked(lambda: [index.compact() for _ in range(15)], lambda: [index.delete(id) for id in range(40)])
    assert index.ids().tolist() == list(range(40, 1200))
    assert index.check()["ok"]


def test_a_fork_searches_and_its_unclosed_write_is_seen(path):
    index = bitsieve.build(path, ROWS[:500])
    index.delete([499])
    expected = index.search(ROWS[:64]).ids.tolist()

    def child():
        found = index.search(ROWS[:64]).ids.tolist()
        index.add(ROWS[500:501], ids=[500])
        return found

    assert _forked(child) == [expected]
    assert index.search(ROWS[500]).ids[0] == 500


@pytest.mark.parametrize("elsewhere", [False, True], ids=["thread", "process"])
def test_searches_go_on_through_writes_and_recompression(path, elsewhere):
    index = bitsieve.build(path, ROWS[:600], metadata=[{"kept": True}] * 600)
    index.search(ROWS[0])

    def write():
        for encoding in ("int8", "rabitq", "int8"):
            for _ in range(4):
                index.upsert(ROWS[600:750], ids=range(600, 750))
            index.recompress(Plan(encoding=encoding))

    def search():
        for id in range(0, 600, 100):
            hits = index.search(ROWS[id], where={"kept": True} if id % 200 else None, vectors=True)
            assert hits.ids[0] == id and np.array_equal(hits.vectors, ROWS[hits.ids])
        assert len(index) in (600, 750)

    def search_until(done):
        while not done():
            search()

    child = _FORK.Process(target=write)
    if elsewhere:
        child.start()
    with ThreadPoolExecutor(2) as pool:
        writing = pool.submit(child.join if elsewhere else write)
        searching = pool.submit(search_until, writing.done)
        search_until(writing.done)
        writing.result(), searching.result()
    assert index.check()["ok"] and (len(index), index.plan.encoding) == (750, "int8")


def test_readers_do_not_wait_for_a_writer(path):
    index = bitsieve.build(path, ROWS[:10])

    def batches():
        yield ROWS[10:20]
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(lambda: len(bitsieve.open(path).search(ROWS[0], 99).ids)).result(30) == 10
        for handle in (index, bitsieve.open(path)):  # either would wait for itself for ever
            with pytest.raises(bitsieve.StorageError, match="inside another write"):
                handle.delete([0])
        yield ROWS[20:30]

    assert len(index.add(batches())) == 20


@pytest.mark.parametrize("left", ["closed", "with its log", "with log and shared memory"])
def test_read_only_media(path, left):
    index = bitsieve.build(path, ROWS[:500])
    index.add(ROWS[500:510])
    expected = index.search(ROWS[500:510]).ids.tolist(), index.info()["rows"], index.check()
    if left == "closed":
        index.close()

    def reader():
        if os.geteuid() == 0:  # root ignores permissions
            os.setuid(_NOBODY)
        with bitsieve.open(media) as opened:
            with pytest.raises(bitsieve.StorageError, match="read-only"):
                opened.delete([0])
            return opened.search(ROWS[500:510]).ids.tolist(), opened.info()["rows"], opened.check()

    with tempfile.TemporaryDirectory() as folder:
        media = Path(folder, "index")
        disk.restore(disk.contents(path), media) if left == "with its log" else shutil.copytree(path, media)
        for entry in (*media.iterdir(), media, media.parent):
            entry.chmod(0o555)
        before = disk.contents(media)
        assert _forked(reader) == [expected]
        assert disk.contents(media) == before


def test_a_reader_sees_commits_after_the_counter_was_deleted(path):
    bitsieve.build(path, ROWS[:10]).close()
    (path / "counter").unlink()
    reader = bitsieve.open(path)
    for count in (11, 12):
        bitsieve.open(path).add(ROWS[:1])
        assert len(reader.search(ROWS[0], 99).ids) == count


@pytest.mark.skipif(os.geteuid() != 0, reason="needs two users")
def test_a_reader_without_permission_follows_writers_that_come_and_go():
    def writer():
        for id in range(10, 70):
            with bitsieve.open(path) as index:
                index.add(ROWS[id : id + 1])

    def reader():
        os.setuid(_NOBODY)
        counts, index = [10], bitsieve.open(path)
        while counts[-1] < 70:
            counts.append(len(index if len(counts) % 2 else bitsieve.open(path)))
        return counts == sorted(counts)

    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        bitsieve.build(path := Path(folder, "index"), ROWS[:10]).close()
        assert _forked(writer, reader) == [None, True]


def test_threads_with_ever_new_filters_keep_few_of_them(path):
    index, interval = bitsieve.build(path, ROWS), sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda n: index.search(ROWS[0], where={"n": {"$ne": n}}), range(4000)))
    finally:
        sys.setswitchinterval(interval)
    index.search(ROWS[0])
    assert len(index._snapshot().searches) <= 32
