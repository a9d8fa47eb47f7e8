"""Find the settings at which a peer just reaches each recall, and time it there.

Recall does not depend on how busy the machine is, so the settings are found once and saved with the index.
Only the timing is repeated in every run.
"""

import json
import math
from collections.abc import Callable
from functools import cache, partial
from itertools import pairwise
from typing import Any

from benchmarks import peers
from benchmarks.datasets import Dataset, recall
from benchmarks.measure import Search, batch_rate, single_rate, timed
from benchmarks.report import Row

TARGETS = (0.95, 0.99)
PLOTTED = (0.9, *TARGETS)
MODES = ("single", "batch")
HOPELESS_SECONDS = 20  # for all the queries: far slower than any contender
TIGHT = 1.3  # the ratio between two efforts that is close enough to interpolate


def bracket(
    trial: Callable[[int], Row], target: float, start: int, least: int, most: int, patience: float
) -> list[Row]:
    """Trials just below and above `target`; one alone if it is exceeded at `least` or cannot be reached."""
    low = high = trial(start)
    while low["recall"] >= target:
        if low["effort"] == least:
            return [low]
        low, high = trial(max(least, low["effort"] // 2)), low
    while high["recall"] < target:
        stalled = high is not low and 1 - high["recall"] > 0.88 * (1 - low["recall"])
        if stalled or high["effort"] == most or high["cpu_seconds"] > patience:
            return [high]
        low, high = high, trial(min(most, high["effort"] * 2))
    while high["effort"] > max(TIGHT * low["effort"], low["effort"] + 1):
        middle = trial(round(math.sqrt(low["effort"] * high["effort"])))
        low, high = (middle, high) if middle["recall"] < target else (low, middle)
    return [low, high]


def _tune(peer: peers.Peer, index: Any, data: Dataset) -> list[list[list[Row]]]:
    """For each plotted recall, a bracket for each shortlist depth that is in contention."""
    queries = data.queries

    @cache
    def trial(effort: int, depth: int) -> Row:
        found, times = timed(lambda: peer.searcher(index, effort, depth)(queries))
        return {"effort": effort, "depth": depth, "recall": recall(found, data.truth)} | times

    least, start, most = peer.efforts
    result = []
    for target in PLOTTED:
        brackets: list[list[Row]] = []
        # Deepest first: once a depth cannot reach the target, or is clearly slower, no shallower one will do.
        for depth in sorted(peer.depths, reverse=True):
            patience = min((1.5 * b[-1]["cpu_seconds"] for b in brackets), default=HOPELESS_SECONDS)
            found = bracket(partial(trial, depth=depth), target, start, least, most, patience)
            if found[-1]["recall"] < target:
                brackets = brackets or [found]
                break
            brackets.append(found)
            start = found[-1]["effort"]
            if found[-1]["cpu_seconds"] > patience and len(brackets) > 1:
                break
        result.append(brackets)
    return result


def settings(name: str, data: Dataset, index: Any = None, again: bool = False) -> list[list[list[Row]]]:
    peer, folder = peers.PEERS[name], peers.folder_of(name, data)
    path = folder / "settings.json"
    if again or not path.exists():
        index = peer.load(folder, data.base) if index is None else index
        path.write_text(json.dumps(_tune(peer, index, data)))
    return json.loads(path.read_text())


def rates(search: Search, data: Dataset, budget: float) -> Row:
    queries = data.queries
    return {"single": single_rate(search, queries, budget), "batch": batch_rate(search, queries, budget)}


def speed_at(points: list[Row], target: float, mode: str) -> float | None:
    """Queries a second at `target`, interpolated in log-speed along the points that nothing beats."""
    best = frontier(points, mode)
    if best and best[0]["recall"] >= target:
        return best[0][mode]
    for low, high in pairwise(best):
        if high["recall"] >= target:
            share = (target - low["recall"]) / (high["recall"] - low["recall"])
            return low[mode] * (high[mode] / low[mode]) ** share
    return None


def frontier(points: list[Row], mode: str) -> list[Row]:
    """Points in order of rising recall and falling speed."""
    kept: list[Row] = []
    for point in sorted((p for p in points if mode in p), key=lambda p: -p[mode]):
        if not kept or point["recall"] > kept[-1]["recall"]:
            kept.append(point)
    return kept


def peer_curve(name: str, data: Dataset, budget: float, retune: bool) -> Row:
    peer, queries = peers.PEERS[name], data.queries
    record = peers.built(name, data)
    index = peer.load(peers.folder_of(name, data), data.base)

    def search(point: Row) -> Search:
        return peer.searcher(index, point["effort"], point["depth"])

    def rough_speed(target: float, pair: list[Row]) -> float:
        points = [p | {"single": single_rate(search(p), queries, budget / 8)} for p in pair]
        return speed_at(points, target, "single") or 0

    points = {}
    for target, brackets in zip(PLOTTED, settings(name, data, index, retune)):
        pair = max(brackets, key=partial(rough_speed, target)) if len(brackets) > 1 else brackets[0]
        for point in pair if target in TARGETS else pair[-1:]:
            key = point["effort"], point["depth"]
            if "batch" not in points.get(key, {}):
                points[key] = point | {"single": single_rate(search(point), queries, budget)}
                # A slow batch is only worth its seconds if it decides a target.
                if (target in TARGETS and pair[-1]["recall"] >= target) or point["cpu_seconds"] < 2 * budget:
                    points[key]["batch"] = batch_rate(search(point), queries, budget)
    return {
        "points": list(points.values()),
        # Rows that a peer only rescores from could be mapped, as ours are, so they count as ours do.
        "ram_bytes": record["bytes"] - peer.rescores * data.base.nbytes,
        "total_bytes": record["bytes"],
        "build": record,
    }
