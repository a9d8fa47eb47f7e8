"""Every scan loop against NumPy. test_targets.py runs this file again on each instruction set."""

import numpy as np
import pytest
from support import brute_scores, brute_top, embeddings, recall

import bitsieve
from bitsieve import Plan

PLAIN = {"center": False, "rotate": False}


def all_scores(index, queries):
    """Scores by the codes alone, in row order."""
    hits = index.search(queries, len(index), shortlist=0)
    return np.take_along_axis(hits.scores, np.argsort(hits.ids, axis=1), axis=1)


@pytest.mark.filterwarnings("ignore::bitsieve.RecallWarning")
@pytest.mark.parametrize("dim", [6, 100, 3072])
@pytest.mark.parametrize(
    "settings",
    [
        {"encoding": "float32"},
        {"encoding": "float16"},
        {"encoding": "int8"},
        {"encoding": "rabitq", "bits": 1},
        {"encoding": "rabitq", "bits": 7},
        {"encoding": "pq", "bits": 4},
        {"encoding": "pq", "bits": 8, "code_bytes": 3},
        {"encoding": "nested", "code_bytes": 8},
    ],
    ids=lambda settings: "-".join(map(str, settings.values())),
)
def test_estimates_are_dot_products_with_the_decoded_rows(tmp_path, settings, dim):
    rows, queries = embeddings(301, dim), embeddings(11, dim, seed=1)
    queries[0] = 1  # every table entry at its extreme, which would overflow narrow sums
    rows[0] = 3
    index = bitsieve.build(tmp_path / "i", rows, metric="dot", plan=Plan(**settings, **PLAIN, rescore=None))
    expected = brute_scores(queries, index.get(range(301)), "dot")
    scores = all_scores(index, queries)
    tolerance = 1e-2 if settings["encoding"] == "nested" else 2e-3  # its projection takes the query as int8
    np.testing.assert_allclose(scores, expected, atol=tolerance * np.abs(expected).max())
    np.testing.assert_array_equal(all_scores(index, queries[3:4]), scores[3:4])


@pytest.mark.parametrize("dim", [10, 100, 3072])
def test_binary_ranks_by_hamming_distance(tmp_path, dim):
    rows, queries = embeddings(301, dim), embeddings(11, dim, seed=1)
    index = bitsieve.build(tmp_path / "i", rows, plan=Plan("binary", **PLAIN, shortlist=0))
    distances = ((queries[:, None] > 0) != (rows > 0)).sum(axis=2)
    np.testing.assert_array_equal(index.search(queries, 40).ids, np.argsort(distances, kind="stable")[:, :40])
    np.testing.assert_allclose(all_scores(index, queries), np.cos(np.pi * distances / dim), atol=0.021)


@pytest.mark.parametrize("rescore", ["float32", "float16", "int8"])
@pytest.mark.parametrize("metric", ["cosine", "dot", "l2"])
def test_partitioned_search_rescores_the_stored_rows(tmp_path, metric, rescore):
    rows, queries = embeddings(3000, 70), embeddings(50, 70, seed=1)
    index = bitsieve.build(tmp_path / "i", rows, metric=metric, plan=Plan(partitions=40, rescore=rescore))
    hits, stored = index.search(queries, recall=0.98), index.get(range(3000))
    assert recall(hits.ids, brute_top(queries, stored, 10, metric)) > 0.95
    expected = np.take_along_axis(brute_scores(queries, stored, metric), hits.ids, axis=1)
    np.testing.assert_allclose(hits.scores, expected, rtol=1e-5, atol=1e-5)
