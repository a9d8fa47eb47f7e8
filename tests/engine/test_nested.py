"""What nested codes promise beyond the contract of every encoding."""

import numpy as np
import pytest
from support import brute_top, embeddings, needs_data, real, recall

import bitsieve
from bitsieve import Plan
from bitsieve.codes.codec import Codec
from bitsieve.codes.registry import make_encoding, resolve


def recall_by_codes(plan, train, rows, queries):
    codec = Codec.fit(plan, "cosine", train)
    decoded, mean = codec.decode(codec.encode(rows), np.zeros(len(rows), int)), codec.transform.state["mean"]
    unit = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    queries = queries / np.linalg.norm(queries, axis=1, keepdims=True)
    estimates = (queries - mean) @ decoded.T + unit @ mean
    return recall(np.argsort(-estimates, axis=1)[:, :10], brute_top(queries, rows))


def test_each_longer_prefix_removes_less_error():
    rows = embeddings(3000, 256)
    rows -= rows.mean(axis=0)
    encoding = make_encoding(resolve(Plan("nested", code_bytes=36), 256, 0))
    encoding.fit(rows[:2000])
    codes, scales = encoding.encode(rows[2000:])
    errors = [
        np.mean((encoding.decode(codes[:, :size], scales) - rows[2000:]) ** 2) for size in (0, 8, 16, 24)
    ]
    gains = -np.diff(errors)
    assert gains[0] > gains[1] > gains[2] > 0


@pytest.mark.parametrize(("steepness", "encoding"), [(0, "rabitq"), (0.7, "nested")])
def test_auto_takes_it_only_where_the_spectrum_is_uneven(tmp_path, steepness, encoding):
    rows = np.random.default_rng(0).standard_normal((26_100, 256)) * np.arange(1, 257) ** -steepness
    index = bitsieve.build(tmp_path / "i", rows[:26_000])
    assert index.info()["plan"]["encoding"] == encoding
    assert recall(index.search(rows[26_000:]).ids, brute_top(rows[26_000:], rows[:26_000])) >= 0.95


@pytest.mark.parametrize("train_rows", [300, 3000])
def test_isotropic_rows_do_about_as_well_as_rabitq_at_equal_bytes(train_rows):
    rows = np.random.default_rng(0).standard_normal((7000, 128), np.float32)
    sets = rows[:train_rows], rows[3000:6000], rows[6000:]
    assert (
        recall_by_codes(Plan("nested", code_bytes=20), *sets) >= recall_by_codes(Plan("rabitq"), *sets) - 0.01
    )


@needs_data
def test_half_the_bytes_match_rabitq_on_unseen_real_rows():
    rows, queries = real("dictionary-1024")
    sets = rows[:8000], rows[8000:16_000], queries
    assert recall_by_codes(Plan("nested", code_bytes=64), *sets) >= recall_by_codes(Plan("rabitq"), *sets)


@needs_data
def test_a_topic_that_arrives_after_the_fit_keeps_the_recall_target(tmp_path):
    (old, _), (new, queries) = real("dictionary-1024"), real("scifact")
    old, new, queries = old[:8000], new[:200], queries[:300]
    index = bitsieve.build(tmp_path / "i", old, plan=Plan("nested", code_bytes=64, partitions=96))
    index.add(new)
    assert index.info()["fitted_rows"] == len(old)
    assert recall(index.search(queries).ids, brute_top(queries, np.vstack([old, new]))) >= 0.95
