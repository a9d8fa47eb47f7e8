"""Transforms, selection, block layout and exact search, each against a plain reference."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numba import int64
from support import brute_top, embeddings

from bitsieve.codes.blocks import Blocks
from bitsieve.codes.encoding import round_up
from bitsieve.codes.transform import Transform
from bitsieve.kernels.jit import array, kernel
from bitsieve.kernels.keys import TAKEN, keep_above, sort_into, threshold
from bitsieve.search.exact import exact_top
from bitsieve.simd.memory import I64S, cast


def rotation(dim):
    return Transform.fit("l2", np.zeros((1, dim), np.float32), dim, round_up(dim, 32), False, True)


@pytest.mark.parametrize("dim", [1, 6, 32, 96, 100, 384, 992, 1024, 1056, 3072])
def test_rotation_keeps_dot_products(dim):
    rows = embeddings(20, dim)
    turned = rotation(dim).apply(rows)
    np.testing.assert_allclose(turned @ turned.T, rows @ rows.T, atol=1e-4 * np.abs(rows @ rows.T).max())


@pytest.mark.parametrize("dim", [384, 768, 992, 1024, 1056, 3072])
def test_rotation_spreads_leading_dimensions_over_every_block(dim):
    energy = (rotation(dim).apply(np.eye(64, dim, dtype=np.float32)) ** 2).mean(axis=0) * dim
    assert np.abs(energy.reshape(-1, 32).mean(axis=1) - 1).max() < 0.35


def test_truncation_renormalises_before_centring():
    rows = embeddings(500, 50)
    prefix = rows[:, :20] / np.linalg.norm(rows[:, :20], axis=1, keepdims=True)
    transform = Transform.fit("cosine", rows, 20, 20, center=True, rotate=False)
    np.testing.assert_allclose(transform.apply(rows), prefix - prefix.mean(axis=0), atol=1e-6)


@kernel(array(int64, 1), int64, int64, array(int64, 1))
def best_in_order(room, count, keep, spare):
    keys, (out, cuts, scratch) = (
        cast(room, I64S),
        (cast(spare, I64S), cast(spare, I64S) + 2000, cast(spare, I64S) + 4000),
    )
    kept = keep_above(keys, count, threshold(keys, count, keep, 0))
    sort_into(out, (kept + 1) // 2, keys, kept, cuts, scratch)
    return kept


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(1, 1500), st.floats(0, 1), st.sampled_from([None, 1, -1]))
def test_selection_matches_sorting(count, share, order):
    keys = np.random.default_rng(count).integers(-(2**62), 2**62, count)
    keys, keep = np.sort(keys)[::order].copy() if order else keys, max(1, round(share * count))
    expected, spare = np.sort(keys)[::-1][: (keep + 1) // 2], np.empty(6000, np.int64)
    assert best_in_order(np.pad(keys, (0, TAKEN)), count, keep, spare) == keep
    np.testing.assert_array_equal(spare[: len(expected)], expected)


def test_growing_lists_leaves_earlier_versions_readable():
    def contents(blocks):
        slots = [first * 16 + np.arange(size) for first, size in zip(blocks.firsts, blocks.sizes)]
        return [list(zip(blocks.rows[s].tolist(), blocks.words[s // 16, 1, s % 16].tolist())) for s in slots]

    random, blocks, expected, versions = (
        np.random.default_rng(0),
        Blocks.allocate(np.zeros(5), 2),
        [[]] * 5,
        [],
    )
    for start in range(0, 1200, 30):
        lists, rows = random.integers(0, 5, 30) ** 2 % 5, start + np.arange(30)
        blocks = blocks.with_room(np.bincount(lists, minlength=5))
        blocks.insert(lists, rows, np.column_stack([rows, rows * 3]).astype(np.uint32))
        expected = [held + [(row, row * 3) for row in rows[lists == i]] for i, held in enumerate(expected)]
        versions.append((blocks, expected))
    assert all(contents(blocks) == expected for blocks, expected in versions)


@pytest.mark.parametrize("metric", ["cosine", "dot", "l2"])
@pytest.mark.parametrize("k", [1, 30, 900])
def test_streamed_exact_search(metric, k):
    rows, queries = embeddings(700, 12), embeddings(9, 12, seed=1)
    chunks = ((numbers, rows[numbers]) for numbers in np.array_split(np.arange(700), 40))
    np.testing.assert_array_equal(
        exact_top(queries, chunks, k, metric)[0][:, :30], brute_top(queries, rows, k, metric)[:, :30]
    )
