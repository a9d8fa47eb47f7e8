"""Measure what settings reach what recall on this data.

Queries run once with far more effort than any search would use. The kernel records, for each list and
each candidate, the quantity that it would compare with a limit in order to stop there. The limit that
keeps a given share of the true neighbours is then a quantile of those records.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from bitsieve.codes.encoding import lengths, ratio
from bitsieve.codes.int8 import peaks
from bitsieve.kernels.keys import numbers_of
from bitsieve.progress import Progress
from bitsieve.search.effort import MISSES, Calibration, Effort, first_probes
from bitsieve.search.exact import exact_top
from bitsieve.search.prepared import DamagedRow, Prepared
from bitsieve.search.snapshot import Snapshot
from bitsieve.store.table import LiveVectors, clear_bits
from bitsieve.threads import row_spans, stream

_QUERIES = 400
_LEVELS = {2: 1.0, 10: 1.0, 100: 0.3}  # k, and the share of the queries that it needs
# The share of the allowed misses that a search may spend. Biased codes suffer more from unlike queries.
_OWN_MARGIN, _STAND_IN_MARGIN, _BIASED_MARGIN = 0.8, 0.6, 0.3
_FOREIGN = 0.2  # how far below the stand-ins' lowest affinities a query counts as unlike them
_MAPPED_BYTES = 256 << 20  # more stored rows than this must not become resident during a build
_SCANNED_FROM = 50_000
_DEEPEST = 640  # times k
_EVENTS = 4  # a quantile needs this many neighbours beyond it; further out it is extrapolated


def stand_in_queries(snapshot: Snapshot) -> tuple[np.ndarray, np.ndarray]:
    """Queries made of rows, and those rows, which must be left out of the search.

    Real queries lie further from the rows than rows do from each other, so half are blends of two.
    """
    live = LiveVectors(snapshot.table)
    count = min(_QUERIES, len(live) // 6)
    positions = np.random.default_rng(1).choice(len(live), count + count // 2, replace=False)
    vectors = live[positions]
    queries, blended = vectors[:count], slice(1, 2 * (count // 2), 2)
    if snapshot.metric == "l2":
        queries[blended] = (queries[blended] + vectors[count:]) / 2
    else:
        units = vectors * ratio(1, lengths(vectors))[:, None]
        queries[blended] = units[:count][blended] + units[count:]
        queries[lengths(queries) < 1e-12, 0] = 1
    return queries, live.rows(positions)


def calibrate(snapshot: Snapshot, own_queries: np.ndarray | None, progress: Progress) -> Calibration:
    table = snapshot.table
    queries, held_out = (
        stand_in_queries(snapshot) if own_queries is None else (own_queries, np.empty(0, np.int64))
    )
    allowed = np.packbits(table.live_mask(), bitorder="little")
    clear_bits(allowed, held_out)
    rows = np.flatnonzero(np.unpackbits(allowed, count=table.rows, bitorder="little"))
    large = table.rows * table.format.size > _MAPPED_BYTES
    fields = snapshot.code_fields | {"allowed": allowed, "copy_rows": large}
    truth, scores = _true_neighbours(snapshot, fields, queries, rows, progress)
    levels: list[dict[str, Any]] = []
    for k in sorted({min(k, truth.shape[1]) for k in _LEVELS}):
        used = max(min(len(queries), 64), int(len(queries) * _LEVELS.get(k, 1)))
        depth = max(150, 8 * k, *(level["deepest"] for level in levels))  # a larger k needs no less
        levels.append(_level(snapshot, fields, queries[:used], truth[:used, :k], len(rows), depth))
    margin = _STAND_IN_MARGIN if fields["unbiased"] else _BIASED_MARGIN
    return {
        "margin": margin if own_queries is None else _OWN_MARGIN,
        "stored_loss": _stored_loss(snapshot, queries, truth, scores),
        "levels": levels,
    }


def _true_neighbours(
    snapshot: Snapshot, fields: dict[str, Any], queries: np.ndarray, rows: np.ndarray, progress: Progress
) -> tuple[np.ndarray, np.ndarray]:
    table, codec, k = snapshot.table, snapshot.codec, max(_LEVELS)
    if fields["unbiased"] and 20 * codec.encoding.code_bytes >= table.dim and len(rows) >= _SCANNED_FROM:
        # Quicker, and as good: scan every code, and rescore all within three errors of the 100th.
        lists = codec.lists - 1
        search = Prepared(fields, codec, k, Effort(15 * k, confidence=3, probes=lists, first_probes=lists))
        try:
            return search.many(np.ascontiguousarray(queries), snapshot.threads)
        except DamagedRow as damage:
            raise snapshot.damaged_row(*damage.args) from None
    parts = row_spans(len(rows), table.dim, chunks=4)
    tracked = progress.track("Calibrating", parts, len(rows), lambda span: span.stop - span.start)
    with threadpool_limits(snapshot.threads):
        return exact_top(
            queries, ((rows[span], table.vectors(rows[span])) for span in tracked), k, snapshot.metric
        )


def _stored_loss(snapshot: Snapshot, queries: np.ndarray, truth: np.ndarray, scores: np.ndarray) -> float:
    """The recall@10 that int8 rows have already lost, estimated by rounding as much again."""
    if snapshot.table.format.name != "int8":
        return 0.0
    best = snapshot.table.vectors(truth[:, 0])
    noise = peaks(best) / 127 / math.sqrt(12)
    noise *= {"cosine": ratio(1, lengths(best)), "dot": lengths(queries), "l2": 2 * lengths(queries - best)}[
        snapshot.metric
    ]
    noisy = scores + noise[:, None] * np.random.default_rng(2).standard_normal(scores.shape)
    lost = np.take_along_axis(scores, np.argsort(-noisy, axis=1)[:, :10], 1) < scores[:, :10][:, -1:]
    return round(float(lost.mean()), 4)


def _places(wanted: np.ndarray, ranked: np.ndarray) -> np.ndarray:
    """Where each of `wanted` stands in `ranked`, or len(ranked)."""
    order = np.argsort(ranked)
    found = order[np.searchsorted(ranked, wanted, sorter=order).clip(max=len(ranked) - 1)]
    return np.where(ranked[found] == wanted, found, len(ranked))


class _Trace(NamedTuple):
    margins: np.ndarray  # the highest so far at each candidate, then infinity
    costs: np.ndarray  # of each routed list, then infinity
    ranked: np.ndarray  # each true neighbour's place among the candidates
    probed: np.ndarray  # and its list's place among those routed
    affinity: float


def _trace(
    search: Prepared, queries: np.ndarray, truth: np.ndarray, homes: np.ndarray, span: slice
) -> list[_Trace]:
    truth, homes, traces = truth[span], homes[span], []
    work, _, shortlists, _ = search.trace(queries[span])
    for i in range(len(truth)):
        count, routed = max(work.counts[i], 1), work.routed[i]
        trace = _Trace(
            np.append(np.maximum.accumulate(work.margins[i, :count]), np.inf),
            np.append(work.costs[i, :routed], np.inf),
            _places(truth[i], shortlists[i, :count]),
            _places(homes[i], numbers_of(work.probes[i, :routed])).min(axis=1),
            work.affinities[i],
        )
        traces.append(trace)
    return traces


def _limits(needed: np.ndarray, floor: float, growth: float) -> np.ndarray:
    """For each of MISSES, the limit that so many neighbours exceed. Past the data, `growth` a log more."""
    known = np.sort(needed[needed < np.inf]).clip(min=floor)
    if len(known) == 0:
        return np.full(len(MISSES), floor)
    beyond = np.maximum(MISSES * len(needed), min(len(needed) - len(known) + _EVENTS, len(needed)))
    limits = known[(len(needed) - 1 - beyond.astype(int)).clip(0, len(known) - 1)]
    return limits + growth * np.log(beyond / (MISSES * len(needed)))


def _level(
    snapshot: Snapshot, fields: dict[str, Any], queries: np.ndarray, truth: np.ndarray, rows: int, depth: int
) -> dict[str, Any]:
    codec, k, lists = snapshot.codec, truth.shape[1], snapshot.codec.lists - 1
    fitted = truth.ravel() < snapshot.table.state["fit"]["upto"]
    vectors = snapshot.table.vectors(truth.ravel())
    homes = codec.assign(vectors, fitted=True)
    homes[~fitted] = codec.assign(vectors[~fitted], fitted=False)
    homes = homes.reshape(*truth.shape, 2)
    depth, probes = min(rows, depth), min(lists, max(96, lists // 8))
    while True:
        effort = Effort(depth, probes=probes, first_probes=first_probes(lists))
        search = Prepared(fields, codec, k, effort).traced()
        parts = search.batches(len(queries))
        runs = stream(functools.partial(_trace, search, queries, truth, homes), parts, snapshot.threads)
        traces = [trace for run in runs for trace in run]
        costs = np.concatenate([trace.costs[trace.probed] for trace in traces])
        margins = np.concatenate([trace.margins[trace.ranked] for trace in traces])[costs < np.inf]
        unrouted, unranked = np.mean(costs == np.inf), np.mean(margins == np.inf) if len(margins) else 0.0
        if unrouted > 0.015 and probes < lists:
            probes = min(lists, 4 * probes)
        elif unranked > 0.004 and depth < min(rows, _DEEPEST * k):
            depth = min(rows, _DEEPEST * k, 6 * depth)
        else:
            break

    places = np.concatenate([trace.ranked + 1.0 for trace in traces])[costs < np.inf]
    depths = _limits(np.log(np.where(margins < np.inf, places, np.inf)), math.log(k), 0.4)
    confidence = _limits(margins, 0, 0.3)
    stops = np.quantile(
        [np.searchsorted(trace.margins, confidence, side="right") for trace in traces], 0.96, axis=0
    )
    level = {
        "confidence": confidence,
        "shortlist": np.maximum(np.log(stops + 1), np.append(depths[2:], depths[-2:] + 0.4)),
    }
    plain = float(np.mean(np.concatenate([trace.ranked < k for trace in traces])))
    summary = {
        "k": k,
        "deepest": depth,
        "reachable": round(1 - float(unranked), 4),
        "by_codes": round(plain, 4),
    }
    if lists:
        least = min(trace.costs[first_probes(lists) + 1] for trace in traces)
        level["reach"] = reach = _limits(costs, min(least, 1e6), 0.9)
        scanned = np.mean([np.searchsorted(trace.costs, reach, side="right") for trace in traces], axis=0)
        beyond = (reach - np.max(costs[costs < np.inf], initial=reach[0])).clip(min=0)
        usual = np.quantile([trace.affinity for trace in traces], 0.05)
        summary["least_affinity"] = float(usual - _FOREIGN * abs(usual))
        level["probes"] = np.log(scanned) + beyond
    return summary | {name: np.round(values, 3).tolist() for name, values in level.items()}
