"""An index over its life: empty, growing, rewritten, recompressed and emptied."""

import shutil
import tracemalloc

import numpy as np
import pytest
from support import brute_top, embeddings, needs_data, real, recall

import bitsieve
from bitsieve import Plan

pytestmark = pytest.mark.filterwarnings("error:the write is safe")
ROWS, QUERIES = embeddings(1500, 32), embeddings(100, 32, 1)


def _recall(index, rows, queries=QUERIES):
    ids = index.ids()
    return recall(index.search(queries).ids, ids[brute_top(queries, rows[ids])])


def _size(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def test_an_empty_index_answers_everything(path):
    index = bitsieve.create(path, 32)
    index.compact()
    index.recompress(Plan(encoding="pq"))
    index.calibrate(QUERIES)
    hits = index.search(QUERIES[:2], where={"a": 1}, metadata=True, vectors=True)
    assert (hits.ids.shape, hits.metadata, hits.vectors.shape) == ((2, 0), [[], []], (2, 0, 32))
    assert index.search(QUERIES[0]).scores.shape == (0,)
    assert index.get([]).shape == (0, 32)
    assert index.delete(["a"]) == len(index.add(ROWS[:0])) == len(index.ids()) == index.info()["rows"] == 0
    assert index.check()["ok"]
    index.add(ROWS[:3])
    assert index.search(QUERIES[:0]).ids.shape == (0, 3)


@pytest.mark.filterwarnings("ignore::bitsieve.RecallWarning")
@pytest.mark.parametrize(
    ("rescore", "error"), [("float32", 0), ("float16", 2e-3), ("int8", 0.02), (None, 0.05)]
)
def test_each_way_to_store_rows_through_a_whole_life(path, rescore, error):
    plan = Plan(encoding="auto" if rescore else "int8", rescore=rescore)
    index = bitsieve.build(path, ROWS[:600], metric="l2", plan=plan)
    steps = [
        lambda: index.add(ROWS[600:610]),
        lambda: index.add(iter([ROWS[610:620], ROWS[620:630]])),
        lambda: index.delete(range(0, 630, 2)),
        lambda: index.add(ROWS[630:]),
        lambda: index.upsert(ROWS[:50], ids=range(50)),
        index.compact,
        lambda: index.delete(index.ids()[20:]),
        index.compact,
        lambda: index.delete(index.ids()),
        index.compact,
        lambda: index.upsert(ROWS[:400], ids=range(400)),
    ]
    for step in steps:
        step()
        with bitsieve.open(path) as fresh:
            ids = fresh.ids()
            assert np.abs(fresh.get(ids) - ROWS[ids]).max(initial=0) <= error
            assert fresh.check()["ok"] and fresh.info()["rows"] == len(ids)
            for effort in ({}, {"recall": 1.0}):
                found = fresh.search(QUERIES, **effort).ids
                assert found.shape == (100, min(10, len(ids)))
                assert not len(ids) or recall(found, ids[brute_top(QUERIES, ROWS[ids], metric="l2")]) > 0.93


def test_deleting_everything_gives_the_space_back(path):
    index = bitsieve.build(path, ROWS, metadata=[{f"old-{i % 900}": 1} for i in range(1500)])
    assert index.delete(index.ids()) == 1500
    assert (len(index), index.check()["bytes"], index.info()["metadata_keys"]) == (0, 0, [])
    assert index.add(ROWS[:1], metadata=[{f"new-{i}": 1 for i in range(900)}]).tolist() == [1500]


@pytest.mark.filterwarnings("ignore::bitsieve.RecallWarning")
def test_precision_is_lowered_only_with_consent(path):
    index = bitsieve.build(path, ROWS)
    for rescore in ("float16", "int8", None):
        before = index.get(range(5)), index.check()["bytes"]
        with pytest.raises(bitsieve.InputError, match="allow_lossy"):
            index.recompress(Plan(rescore=rescore))
        assert np.array_equal(index.get(range(5)), before[0])
        index.recompress(Plan(rescore=rescore), allow_lossy=True)
        assert index.check()["bytes"] < before[1]
    with pytest.raises(bitsieve.InputError, match="no rows"):
        index.recompress()


def test_originals_on_another_volume(path, tmp_path):
    volume = tmp_path / "volume"
    index = bitsieve.build(path, ROWS, originals=volume)
    neighbour = bitsieve.build(tmp_path / "neighbour", ROWS[:10], originals=volume)
    index.delete(range(700))
    index.close()
    assert not list(path.glob("*.rows")) and len(list(volume.rglob("*.rows"))) == 2
    with bitsieve.open(shutil.copytree(path, tmp_path / "copy")) as copy:
        assert _recall(copy, ROWS) >= 0.95
        with pytest.raises(bitsieve.StorageError, match="copy"):
            copy.compact()
    with bitsieve.open(moved := path.rename(tmp_path / "moved")) as index:
        index.delete([700])
        index.compact()
        assert index.check()["ok"] and neighbour.check()["ok"]
    volume.rename(tmp_path / "unmounted")
    with bitsieve.open(moved) as index:
        for call in (lambda: index.search(QUERIES), lambda: index.add(ROWS)):
            with pytest.raises(bitsieve.StorageError, match="volume"):
                call()


@pytest.mark.parametrize("batch", [1500, 50])
def test_replacing_the_same_ids_keeps_the_disk_bounded(path, batch):
    index = bitsieve.build(path, ROWS)
    start = index.check()["bytes"]
    for turn in range(20 if batch == 1500 else 120):
        ids = np.arange(turn * batch, (turn + 1) * batch) % 1500
        index.upsert(ROWS[ids], ids=ids)
        assert index.check()["bytes"] < 1.6 * start
    index.close()
    assert _size(path) < 2.5 * start


def test_a_huge_add_streams(path):
    index, batch = bitsieve.build(path, embeddings(300, 1024)), embeddings(1000, 1024)
    peaks = []

    def batches():
        yield from [batch] * 25
        peaks.append(tracemalloc.get_traced_memory()[1])
        raise KeyboardInterrupt  # fitting is not under test

    tracemalloc.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            index.add(batches())
    finally:
        tracemalloc.stop()
    assert peaks[0] < 7 * batch.nbytes


def test_one_row_first_and_then_many(path):
    index = bitsieve.build(path, ROWS[:1])
    index.add(ROWS[1:])
    assert index.info()["fitted_rows"] == 1500
    assert _recall(index, ROWS) >= 0.95


@needs_data
@pytest.mark.parametrize("partitions", [0, 32])
def test_real_rows_sorted_by_topic_in_small_batches(path, partitions):
    rows, queries = real("scifact")
    rows = rows[np.argsort((rows @ rows[:12].T).argmax(axis=1), kind="stable")]
    index = bitsieve.create(path, 1024, plan=Plan(partitions=partitions))
    for batch in np.array_split(rows, 100):
        index.add(batch)
    assert index.info()["segments"] <= 10
    assert _recall(index, rows, queries) >= 0.95


@pytest.mark.filterwarnings("ignore::bitsieve.RecallWarning")
def test_a_new_row_can_be_read_back_where_the_originals_are_dropped(path):
    rows = embeddings(601, 16)
    index = bitsieve.build(path, rows[:600], plan=Plan(rescore=None))
    index.add(rows[600:])
    np.testing.assert_array_equal(index.get(600), rows[600])
    np.testing.assert_array_equal(index.search(rows[0], where={"$id": 600}, vectors=True).vectors, rows[600:])
    assert index.get([]).shape == (0, 16)
