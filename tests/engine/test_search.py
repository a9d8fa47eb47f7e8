"""What `search` promises, on synthetic rows."""

import numpy as np
import pytest
from support import brute_scores, brute_top, embeddings, recall

import bitsieve
from bitsieve import Plan
from bitsieve.codes.registry import ENCODINGS
from bitsieve.search import prepared

ROWS, QUERIES = embeddings(6000, 96), embeddings(200, 96, seed=1)


@pytest.fixture(scope="module", params=[0, 80], ids=["full scan", "partitioned"])
def index(request, tmp_path_factory):
    return bitsieve.build(tmp_path_factory.mktemp("search") / "i", ROWS, plan=Plan(partitions=request.param))


@pytest.mark.parametrize("partitions", [0, 20])
@pytest.mark.parametrize("dim", [6, 10, 200])
@pytest.mark.parametrize("metric", ["cosine", "dot", "l2"])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_every_encoding_under_every_metric_on_off_centre_rows(tmp_path, encoding, metric, dim, partitions):
    rows, queries = embeddings(1200, dim) + 1, embeddings(100, dim, seed=1) + 1
    index = bitsieve.build(tmp_path / "i", rows, metric=metric, plan=Plan(encoding, partitions=partitions))
    exact = brute_scores(queries, rows, metric)
    assert recall(index.search(queries).ids, brute_top(queries, rows, 10, metric)) >= 0.94
    estimated = index.search(queries, 1200, shortlist=0)
    errors = estimated.scores - np.take_along_axis(exact, estimated.ids, axis=1)
    assert np.abs(errors).mean() < 0.8 * exact.std(), "scores have one scale, with or without rescoring"


@pytest.mark.parametrize("k", [1, 10, 100, 1000])
@pytest.mark.parametrize("target", [0.8, 0.95, 0.99, 1])
def test_recall_targets_hold(index, k, target):
    assert recall(index.search(QUERIES, k, recall=target).ids, brute_top(QUERIES, ROWS, k)) >= target - 0.005


@pytest.mark.parametrize("settings", [{}, {"shortlist": 0}, {"shortlist": 25, "probes": 7}, {"k": 300}])
def test_results_do_not_depend_on_batches_or_threads(index, settings, monkeypatch):
    monkeypatch.setattr(prepared, "_SHARED_SCAN_BYTES", 0)
    whole = bitsieve.open(index.path, threads=1).search(QUERIES, **settings)
    threaded = bitsieve.open(index.path, threads=2)
    for size in (1, 2, 7, 200):
        parts = [threaded.search(QUERIES[i : i + size], **settings) for i in range(0, 200, size)]
        np.testing.assert_array_equal(np.vstack([part.ids for part in parts]), whole.ids)
        np.testing.assert_array_equal(np.vstack([part.scores for part in parts]), whole.scores)


def test_a_shortlist_is_the_best_distinct_rows_by_their_codes(tmp_path):
    index = bitsieve.build(tmp_path / "i", ROWS, plan=Plan("float32", dims=16, partitions=30, spill=1))
    shortlists = index.search(QUERIES, 40, shortlist=0, probes=30).ids
    assert all(len(set(row)) == 40 for row in shortlists.tolist())
    exact = np.take_along_axis(brute_scores(QUERIES, ROWS), shortlists, axis=1)
    expected = np.take_along_axis(shortlists, np.argsort(-exact, axis=1)[:, :10], axis=1)
    assert recall(index.search(QUERIES, shortlist=40, probes=30).ids, expected) > 0.995


def test_degenerate_queries_get_finite_scores(index):
    unit = ROWS / np.linalg.norm(ROWS, axis=1, keepdims=True)
    queries = np.stack([np.ones(96), unit.mean(axis=0), np.eye(96)[95], ROWS[0] * 1e-12, ROWS[0] * 1e12])
    for settings in ({}, {"shortlist": 0}):
        assert np.isfinite(index.search(queries, **settings).scores).all()


@pytest.mark.parametrize("metric", ["cosine", "dot", "l2"])
@pytest.mark.parametrize("partitions", [0, 16])
def test_identical_rows(tmp_path, metric, partitions):
    index = bitsieve.build(tmp_path / "i", np.ones((900, 8)), metric=metric, plan=Plan(partitions=partitions))
    hits = index.search(np.stack([np.ones(8), np.arange(8)]))
    assert [len(set(row)) for row in hits.ids.tolist()] == [10, 10]
    assert np.isfinite(hits.scores).all()


def test_queries_of_pure_noise_keep_their_recall(index):
    queries = np.random.default_rng(5).standard_normal((200, 96))
    assert recall(index.search(queries).ids, brute_top(queries, ROWS)) >= 0.95


def test_calibrating_on_own_queries(tmp_path):
    queries = np.random.default_rng(5).standard_normal((600, 96))
    index = bitsieve.build(tmp_path / "i", ROWS, plan=Plan(partitions=80))
    index.calibrate(queries[:300])
    assert recall(index.search(queries[300:], recall=0.98).ids, brute_top(queries[300:], ROWS)) >= 0.975


@pytest.mark.parametrize("share", [0.02, 0.3])
def test_a_topic_that_arrives_later_keeps_its_recall(tmp_path, share):
    random, count = np.random.default_rng(3), int(share * len(ROWS))
    topic = (2 * random.standard_normal(96) + random.standard_normal((count + 100, 96))).astype(np.float32)
    index = bitsieve.build(tmp_path / "i", ROWS, plan=Plan(partitions=80))
    for batch in np.array_split(topic[:count], 10):
        index.add(batch)
    truth = brute_top(topic[count:], np.vstack([ROWS, topic[:count]]))
    assert recall(index.search(topic[count:]).ids, truth) >= 0.95


def test_a_plan_that_cannot_reach_its_target_warns(tmp_path):
    with pytest.warns(bitsieve.RecallWarning, match="cannot reach recall@10 of 0.95"):
        index = bitsieve.build(tmp_path / "i", ROWS, plan=Plan("binary", rescore=None))
    assert index.search(QUERIES[0]).ids.shape == (10,)


def test_256_sign_bits_and_a_shortlist_of_200(tmp_path):
    random = np.random.default_rng(0)
    rows = random.standard_normal((50, 1024), np.float32)[random.integers(50, size=20_000)]
    rows += 0.6 * random.standard_normal(rows.shape, np.float32)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    queries = rows[:100] + 0.05 * random.standard_normal((100, 1024), np.float32)
    plan = Plan("binary", dims=256, center=False, rotate=False, partitions=0, shortlist=200)
    index = bitsieve.build(tmp_path / "i", rows, plan=plan)
    assert index.info()["code_bytes"] == 32
    assert recall(index.search(queries).ids, brute_top(queries, rows)) == pytest.approx(0.75, abs=0.06)
