"""Data and brute-force references that tests share."""

from pathlib import Path

import numpy as np
import pytest

DATA = Path(__file__).parents[2] / "shared" / "data"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the real embeddings are not beside the checkout")


def real(name):
    """The rows and queries of a real set, as float32."""
    return tuple(np.load(DATA / name / f"{part}.npy").astype(np.float32) for part in ("base", "queries"))


def embeddings(count, dim, seed=0, topics=20):
    """Rows with topics, a decaying spectrum and a common direction. The seed picks rows, not topics."""
    fixed, random = np.random.default_rng(dim), np.random.default_rng(seed)
    centres, common = fixed.standard_normal((topics, dim)), fixed.standard_normal(dim)
    rows = centres[random.integers(topics, size=count)] * 0.7 + random.standard_normal((count, dim))
    return (rows * np.arange(1, dim + 1) ** -0.35 + 0.2 * common).astype(np.float32)


def brute_scores(queries, rows, metric="cosine"):
    queries, rows = np.atleast_2d(queries).astype(np.float64), np.asarray(rows, np.float64)
    if metric == "cosine":
        queries, rows = (side / np.linalg.norm(side, axis=1, keepdims=True) for side in (queries, rows))
    products = queries @ rows.T
    return 2 * products - (rows**2).sum(1) - (queries**2).sum(1)[:, None] if metric == "l2" else products


def brute_top(queries, rows, k=10, metric="cosine"):
    return np.argsort(-brute_scores(queries, rows, metric), axis=1, kind="stable")[:, :k]


def recall(found, truth):
    return np.mean([len(set(a) & set(b)) / len(b) for a, b in zip(found.tolist(), truth.tolist())])
