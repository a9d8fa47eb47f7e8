"""Exact neighbours of many queries in one pass over rows that need not fit in memory."""

from collections.abc import Iterable

import numpy as np

from bitsieve.codes.encoding import lengths, ratio


def exact_scores(queries: np.ndarray, rows: np.ndarray, metric: str) -> np.ndarray:
    """(queries, rows) scores on the index's scale."""
    if metric == "cosine":
        queries, rows = (side * ratio(1, lengths(side))[:, None] for side in (queries, rows))
    if metric != "l2":
        return queries @ rows.T
    middle = queries.mean(axis=0)  # far from the origin, the expansion below would cancel to noise
    queries, rows = queries - middle, rows - middle
    return 2 * (queries @ rows.T) - np.vecdot(rows, rows) - np.vecdot(queries, queries)[:, None]


def exact_top(
    queries: np.ndarray, chunks: Iterable[tuple[np.ndarray, np.ndarray]], k: int, metric: str
) -> tuple[np.ndarray, np.ndarray]:
    """Rows and scores, (queries, k), best first, from chunks of (row numbers, vectors).

    Ties go to the earlier row. The result is narrower than k only if there are fewer rows.
    """
    count = len(queries)
    best_rows, best = np.empty((count, 0), np.int64), np.empty((count, 0), np.float32)
    held: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
    seen = 0

    def merge() -> tuple[np.ndarray, np.ndarray]:
        earlier = np.repeat(np.arange(count), best.shape[1]), best_rows.ravel(), best.ravel()
        owners, rows, scores = (np.concatenate(column) for column in zip(earlier, *held))
        order = np.lexsort((-scores, owners))
        kept = order[np.searchsorted(owners[order], np.arange(count))[:, None] + np.arange(min(k, seen))]
        held.clear()
        return rows[kept], scores[kept]

    for numbers, vectors in chunks:
        scores = exact_scores(queries, vectors, metric)
        if best.shape[1] == k:
            passed = scores > best[:, -1:]
        else:
            passed = scores >= np.partition(scores, -min(k, len(numbers)), axis=1)[:, [-min(k, len(numbers))]]
        owners, columns = np.divmod(np.flatnonzero(passed), len(numbers))
        held.append((owners, numbers[columns], scores[owners, columns]))
        seen += len(numbers)
        if best.shape[1] < k or sum(len(part[0]) for part in held) > count * k:
            best_rows, best = merge()
    return merge()
