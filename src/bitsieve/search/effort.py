"""From `recall`, `shortlist` and `probes` to how much work the kernel does."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bitsieve.plan import DEFAULT_RECALL, Plan

# A calibration holds, for a few k, the settings that lose each of these shares of the true neighbours.
MISSES = np.geomspace(0.5, 1e-4, 19)
Calibration = dict[str, Any]

_PROBES_SHARE = 0.8  # of the allowed misses; rescoring a little deeper is cheaper than probing
_ROUTED = 2.2  # lists routed, as a multiple of what an average query scans
_LEAST_CONFIDENCE = (0.5, 0.3)  # a + b * log(0.5 / miss): a floor for calibrations on few queries


@dataclass(frozen=True)
class Effort:
    shortlist: int
    rescore: bool = True
    confidence: float = math.inf  # finite: stop rescoring early, and search again if that was too short
    probes: int = 1
    first_probes: int = 1
    reach: float = math.inf  # finite: let each query choose how many of `probes` it scans
    least_affinity: float = -math.inf  # a query with less is searched by doubling
    decisive: int | None = None  # if not all k, how many of the results the stopping rules guard
    miss: float = 1 - DEFAULT_RECALL
    tolerance: float | None = None  # given: keep doubling the probes while they add this share of results

    def doubling(self, probes: float, tolerance: float) -> "Effort":
        first = max(1, math.ceil(probes))
        return replace(self, first_probes=first, probes=2 * first, reach=math.inf, tolerance=tolerance)


def decisive_results(k: int, shards: int) -> int:
    """How many of a shard's k results tend to survive the merge: the mean, and most of a deviation."""
    mean = k / shards
    return min(k, math.ceil(mean + 0.6 * math.sqrt(mean * (1 - 1 / shards))))


def first_probes(lists: int) -> int:
    """How many lists a query scans before it decides on the rest."""
    return min(lists, 3 + lists // 1500)


def calibrated(calibration: Calibration, name: str, k: int, miss: float) -> float:
    """One setting, interpolated. `probes` and `shortlist` are stored as logarithms."""
    levels = calibration["levels"]
    at_miss = [np.interp(-math.log(miss), -np.log(MISSES), level[name]) for level in levels]
    largest = levels[-1]["k"]
    growth = {"reach": 0.6, "probes": 0.6, "shortlist": 1.0}.get(name, 0) * math.log(
        max(k, largest) / largest
    )
    return float(np.interp(math.log(k), [math.log(level["k"]) for level in levels], at_miss)) + growth


def allowed_miss(calibration: Calibration, recall: float) -> float:
    """What the search may lose, after a margin for harder queries and what lossy rows lose anyway."""
    miss = max(1 - recall, 1e-4) * calibration["margin"]
    return max(miss - calibration["stored_loss"], miss / 5)


def typical_probes(calibration: Calibration, k: int, recall: float) -> float:
    return math.exp(calibrated(calibration, "probes", k, allowed_miss(calibration, recall) * _PROBES_SHARE))


def settings(
    plan: Plan, k: int, recall: float | None, shortlist: int | None, probes: int | None
) -> tuple[float, int | None, int | None]:
    """A call's arguments, completed from the plan."""
    if recall is None:
        if shortlist is None and plan.shortlist is not None:
            shortlist = math.ceil(plan.shortlist * k / 10)
        probes, recall = probes or plan.probes, plan.recall or DEFAULT_RECALL
    return recall, 0 if plan.rescore is None else shortlist, probes


def choose(
    calibration: Calibration, lists: int, k: int, recall: float, shortlist: int | None, probes: int | None
) -> Effort:
    miss = allowed_miss(calibration, recall)
    if shortlist is not None:
        effort = Effort(max(shortlist, k), rescore=shortlist > 0)
    else:
        own = miss * (1 - _PROBES_SHARE) if lists else miss
        least = _LEAST_CONFIDENCE[0] + _LEAST_CONFIDENCE[1] * math.log(0.5 / own)
        depth = math.ceil(math.exp(calibrated(calibration, "shortlist", k, own)))
        effort = Effort(
            max(depth, k + 8, 20), confidence=max(calibrated(calibration, "confidence", k, own), least)
        )
    if not lists:
        return effort
    if probes is not None or recall == 1:
        return replace(effort, probes=min(probes or lists, lists), first_probes=min(probes or lists, lists))
    wanted = max(k, (shortlist or 0) // 8)  # a deep shortlist needs lists enough to fill it
    routed, first = math.ceil(_ROUTED * typical_probes(calibration, wanted, recall)), first_probes(lists)
    reach = calibrated(calibration, "reach", wanted, miss * _PROBES_SHARE)
    effort = replace(effort, probes=min(max(routed, first + 2), lists), first_probes=first, reach=reach)
    return replace(effort, least_affinity=calibration["levels"][0]["least_affinity"], miss=1 - recall)
