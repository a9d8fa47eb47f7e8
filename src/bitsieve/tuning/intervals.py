"""A setting's share of the baseline's score, and how far the luck of the queries could have moved it."""

from statistics import NormalDist

import numpy as np

from bitsieve.relevance.measures import ratio

RISK = 0.05
UNSEEN_LOSSES = 2  # with fewer, choices made on resampled real queries failed on the rest too often
Z_INTERVAL = NormalDist().inv_cdf(1 - RISK / 2)


def paired_share(
    scores: np.ndarray, baseline: np.ndarray, changed: np.ndarray, counts: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """sum(scores) / sum(baseline), and its standard error from the differences query by query.

    `scores` and `changed` (the results are not the exact ones) are (queries,) or (settings, queries).
    `counts`, (queries,) or (draws, queries), says how often each query is in the sample.
    Both results are shaped (draws, settings), without the axes that were not given.
    """
    counts = np.ones(len(baseline)) if counts is None else counts
    against = np.broadcast_to(baseline, scores.shape)

    def total(values: np.ndarray) -> np.ndarray:
        return counts @ values.T

    size, whole = total(np.ones(scores.shape)), total(against)
    difference = scores - against
    gain = ratio(total(difference), whole)
    # The delta method: the sum of (difference - gain * baseline) squared, expanded into matrix products.
    squares = total(difference**2) - 2 * gain * total(difference * against) + gain**2 * total(against**2)
    variance = ratio(squares.clip(min=0) * size, whole**2 * (size - 1))
    # Losses are rare and large, so a sample that happens to hold none looks certain. Allow for
    # unseen queries that lose everything, as far as the setting changes results at all.
    unseen = UNSEEN_LOSSES * ratio(total(changed.astype(float)), size**3)
    return 1 + gain, np.sqrt(variance + unseen)


def guard_multiplier(contenders: np.ndarray) -> np.ndarray:
    """Standard errors to subtract when RISK is divided among this many tries (Bonferroni, one-sided)."""
    counts = contenders.clip(min=1)
    table = [NormalDist().inv_cdf(1 - RISK / count) for count in range(1, counts.max(initial=1) + 1)]
    return np.array(table)[counts - 1]
