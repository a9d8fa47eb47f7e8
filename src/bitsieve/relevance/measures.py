"""Per-query measures as trec_eval defines them, scored in the order that the results were returned.

The last axis is rank and the one before it is the query, so a stack of settings is scored in one call.
"""

import numpy as np

NO_ROW = -1  # fills a ranking that has fewer results than its width


def dcg(gains: np.ndarray) -> np.ndarray:
    return gains @ (1 / np.log2(np.arange(2, gains.shape[-1] + 2)))


def ratio(part: np.ndarray, whole: np.ndarray, empty: float = 0.0) -> np.ndarray:
    """part / whole, and `empty` where there is no whole."""
    return np.where(whole > 0, part / np.where(whole > 0, whole, 1), empty)


def ndcg(gains: np.ndarray, ideal: np.ndarray) -> np.ndarray:
    """`ideal` holds each query's k best grades, highest first."""
    return ratio(dcg(gains), dcg(ideal))


def reciprocal_rank(gains: np.ndarray) -> np.ndarray:
    return ((gains > 0) / np.arange(1, gains.shape[-1] + 1)).max(axis=-1, initial=0.0)


def judged_recall(gains: np.ndarray, relevant: np.ndarray) -> np.ndarray:
    """R@k. `relevant` counts each query's relevant documents."""
    return ratio((gains > 0).sum(axis=-1), relevant)


def recall(found: np.ndarray, exact: np.ndarray) -> np.ndarray:
    """The share of `exact` (queries, k) that is in `found` (..., queries, any width, such as a shortlist)."""
    wanted = exact != NO_ROW
    hits = np.zeros(found.shape[:-1])
    for rank in range(exact.shape[-1]):
        hits += (found == exact[:, rank, None]).any(axis=-1) & wanted[:, rank]
    return ratio(hits, wanted.sum(axis=-1), empty=1.0)


def without_self(ranked: np.ndarray, own: np.ndarray) -> np.ndarray:
    """Close up each ranking over its query's own row. Search for k + 1 results to be left with k."""
    marked = np.where(ranked == own[:, None], NO_ROW, ranked)
    return np.take_along_axis(marked, np.argsort(marked == NO_ROW, axis=-1, kind="stable"), axis=-1)
