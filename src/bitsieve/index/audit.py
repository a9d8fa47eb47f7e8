"""How well an index answers given queries, and how far its rows have drifted from what it was fitted on."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bitsieve.index.index import Index
from bitsieve.search.exact import exact_scores
from bitsieve.search.filters import matching
from bitsieve.search.prepared import Prepared
from bitsieve.search.snapshot import Snapshot
from bitsieve.store import system
from bitsieve.store.segment import StoredSegment
from bitsieve.store.table import Table
from bitsieve.threads import row_spans

Settings = dict[str, Any]  # k, and any of where, recall, shortlist and probes
Pace = Callable[[int], None]  # told the bytes just read; it may sleep

_DRIFT_SAMPLE = 256
_TIE = 1e-6


def audit(
    index: Index, queries: np.ndarray, settings: Sequence[Settings], pace: Pace
) -> list[tuple[float, float]]:
    """Recall at the shortlist and at the end, for each query that has a true neighbour.

    Both searches and one exact pass run on one commit, so writes do not count as misses. Nor do ties.
    """
    snapshot = index._snapshot()
    table, width = snapshot.table, max(each["k"] for each in settings)
    if not table.has_originals:
        return []
    found, filters = np.full((len(queries), 2, width), -1), {}
    for number, (query, each) in enumerate(zip(queries, settings)):
        for stage, rows in enumerate(_stages(snapshot, query, each)):
            found[number, stage, : len(rows)] = rows
        if each.get("where") is not None:
            filters[number] = matching(table, each["where"]).bits
        pace(0)

    best, scored = np.full((len(queries), width), -np.inf, np.float32), np.full(found.shape, -np.inf)
    for rows, vectors in _sweep(table):
        scores = exact_scores(queries, vectors, snapshot.metric)
        for number, bits in filters.items():
            scores[number, bits[rows >> 3] >> (rows & 7) & 1 == 0] = -np.inf
        here = np.nonzero((found >= rows[0]) & (found <= rows[-1]))
        scored[here] = scores[here[0], np.searchsorted(rows, found[here])]
        better = np.flatnonzero(scores.max(axis=1) > best[:, 0])
        best[better] = np.sort(np.hstack([best[better], scores[better]]), axis=1)[:, -width:]
        pace(len(rows) * table.format.size)

    recalls = []
    for number in np.flatnonzero(found[:, 0, 0] >= 0).tolist():
        k = int((found[number, 1] >= 0).sum())
        least = best[number, -k]
        shortlisted, final = (scored[number] >= least - _TIE * abs(least)).sum(axis=1) / k
        recalls.append((float(max(shortlisted, final)), float(final)))  # a search may deepen its shortlist
    return recalls


def _stages(snapshot: Snapshot, query: np.ndarray, settings: Settings) -> list[np.ndarray]:
    """The best rows of the whole shortlist, and the rows that the search returns."""
    k, recall, shortlist, probes, where = map(settings.get, ("k", "recall", "shortlist", "probes", "where"))
    search = snapshot.search(k, recall, shortlist, probes, where, rows=True)
    if search is None:
        return []
    whole = Prepared(search.fields, search.codec, search.k, replace(search.effort, confidence=math.inf))
    return [each.one(query, 1)[0] for each in (whole, search)]


def _sweep(table: Table) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Live rows and their vectors. What had to come from disk leaves the page cache again."""
    live = table.live_mask()
    for start, segment in zip(table.starts, table.segments):
        for span in row_spans(segment.count, table.dim, chunks=2):
            rows = start + span.start + np.flatnonzero(live[start + span.start : start + span.stop])
            if len(rows) == 0:
                continue
            blocks_read = system.blocks_read()
            vectors = table.vectors(rows)
            was_cold = system.blocks_read() > blocks_read
            if was_cold and isinstance(segment, StoredSegment):
                _release(table, segment, span)
            yield rows, vectors


def _release(table: Table, segment: StoredSegment, span: slice) -> None:
    """Pages that searches have touched are mapped, and the system keeps those."""
    path, size = table.folder.path_of(segment.description["rows"]["name"]), table.format.size
    start = max(0, 2 * span.start - span.stop)  # overlaps the last span: only whole pages are dropped
    system.evict(path, start * size, (span.stop - start) * size)


def drift(index: Index) -> dict[str, float]:
    """The share of rows written since the fit, and the share of those that lie outside what it saw."""
    snapshot = index._snapshot()
    table = snapshot.table
    if snapshot.codec is None or not table.live:
        return {}
    fitted = table.state["fit"]["upto"]
    fresh = fitted + np.flatnonzero(table.live_mask()[fitted:])
    sample = np.random.default_rng(0).choice(fresh, min(len(fresh), _DRIFT_SAMPLE), replace=False)
    strays = float(snapshot.codec.strays(snapshot.vectors(sample)).mean()) if len(sample) else 0.0
    return {"unfitted": len(fresh) / table.live, "drift": strays}
