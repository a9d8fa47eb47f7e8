"""The shape of the trade: the Pareto frontier, its knee, and where recall misleads."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from bitsieve.tuning.trial import Trial

SAME_RAM = 1.01  # sizes within this factor differ only by fitted state
NEARLY = 0.01  # of the target
RECALL_GAP = 0.05  # how far recall must trail the nDCG share to be worth pointing out
SIMILAR_RECALL = 0.02
SHARE_GAP = 0.02


def _quality(trial: Trial) -> float:
    return min(trial.share, 1.0)  # beating exact search is chance, and not worth more RAM


def pareto_frontier(trials: Sequence[Trial]) -> list[Trial]:
    """The settings that nothing of about the same or less RAM beats, smallest first."""
    frontier: list[Trial] = []
    for trial in sorted(trials, key=lambda t: (t.ram_bytes, -_quality(t), t.p50_ms)):
        if not frontier or _quality(trial) > _quality(frontier[-1]):
            frontier.append(trial)
    passed = {small for small, large in pairwise(frontier) if large.ram_bytes < small.ram_bytes * SAME_RAM}
    return [trial for trial in frontier if trial not in passed]


def knee(frontier: Sequence[Trial]) -> Trial | None:
    """Where doubling RAM stops paying: the point furthest above the line that joins the frontier's ends."""
    if len(frontier) < 3:
        return None
    size = np.log([trial.ram_bytes for trial in frontier])
    quality = np.array([_quality(trial) for trial in frontier])
    height = quality - np.interp(size, size[[0, -1]], quality[[0, -1]])
    return frontier[int(height.argmax())] if height.max() > 1e-12 else None


def underrated(trials: Sequence[Trial], retain: float) -> Trial | None:
    """The setting that recall wrongs most: of those that keep about enough nDCG, the lowest in recall."""
    kept = [t for t in trials if t.share >= retain - NEARLY and _quality(t) - t.recall >= RECALL_GAP]
    return min(kept, key=lambda trial: trial.recall, default=None)


def lookalikes(trials: Sequence[Trial]) -> tuple[Trial, Trial] | None:
    """The two settings of similar recall whose nDCG differs most surely, the better one first."""
    recall = np.array([trial.recall for trial in trials])
    low, high = np.array([trial.interval for trial in trials]).T
    gap = np.where(np.abs(recall[:, None] - recall) <= SIMILAR_RECALL, low[:, None] - high, 0)
    better, worse = divmod(int(gap.argmax()), len(trials))
    return (trials[better], trials[worse]) if gap.max() >= SHARE_GAP else None
