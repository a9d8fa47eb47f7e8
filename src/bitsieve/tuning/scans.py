"""The engine's search over codes that are held in memory, and every depth from one pass."""

import time

import numpy as np

from bitsieve.codes.blocks import Blocks
from bitsieve.codes.codec import Codec
from bitsieve.kernels.keys import numbers_of
from bitsieve.kernels.layout import TOO_FEW, UNSETTLED
from bitsieve.kernels.workspace import make_workspace
from bitsieve.search.effort import Effort
from bitsieve.search.prepared import Prepared
from bitsieve.search.snapshot import Snapshot
from bitsieve.store.table import Table
from bitsieve.threads import spans, stream
from bitsieve.tuning.corpus import Corpus

_BATCH_BYTES, _BATCH_QUERIES = 16 << 20, 256
_LEAST_TIMED = 3


class Scan(Snapshot):
    """A snapshot with one list of codes, for all rows or some, and no calibration."""

    def __init__(self, corpus: Corpus, codec: Codec, blocks: Blocks) -> None:
        super().__init__(corpus.table, corpus.metric, corpus.threads)
        self._codec, self._coded, self._blocks = codec, self, blocks  # type: ignore[assignment]
        self.count = int(blocks.sizes[0])

    def blocks(self, table: Table, threads: int) -> list[Blocks]:
        return [self._blocks]

    def prepared(self, k: int, depth: int) -> Prepared:
        effort = Effort(min(max(depth, k), self.count), rescore=depth > 0)
        return Prepared(self.code_fields, self.codec, k, effort)

    def rescored(self, queries: np.ndarray, depth: int, threads: int) -> tuple[np.ndarray, np.ndarray]:
        """Each query's shortlist by exact score, and the place that the codes gave each of those rows."""
        depth = min(depth, self.count)
        search = self.prepared(depth, depth)
        rows, places = np.empty((len(queries), depth), np.int64), np.empty((len(queries), depth), np.int32)

        def run(span: slice) -> None:
            found = rows[span]
            work = make_workspace(search.sizes, len(found))
            search.run(work, queries[span], found, np.empty(found.shape, np.float32))
            candidates = numbers_of(work.keys[: len(found), :depth])
            np.put_along_axis(places[span], found.argsort(axis=1), candidates.argsort(axis=1), axis=1)

        list(stream(run, _batches(search, len(queries)), threads))
        return rows, places


def _batches(search: Prepared, count: int) -> list[slice]:
    return spans(count, max(1, min(_BATCH_QUERIES, _BATCH_BYTES // search.sizes.bytes_a_query)))


def rows_rescored(search: Prepared, queries: np.ndarray) -> np.ndarray:
    """For each query, where an adaptive search stops, read from the margins that it traces."""
    effort = search.effort
    traced = Prepared(search.fields, search.codec, search.k, effort, max(effort.shortlist, effort.probes) + 1)
    counts = np.empty(len(queries), np.int64)
    for span in _batches(traced, len(queries)):
        size = span.stop - span.start
        work, shape = make_workspace(traced.sizes, size), (size, search.k)
        work.margins[:] = -np.inf
        states = traced.run(work, queries[span], np.empty(shape, np.int64), np.empty(shape, np.float32))
        sure = work.margins[:size] > effort.confidence
        counts[span] = np.where(sure.any(axis=1), sure.argmax(axis=1), work.counts[:size])
        for state in (TOO_FEW, UNSETTLED):
            again = span.start + np.flatnonzero(states == state)
            if len(again) and (retry := search._wider if state == TOO_FEW else search._deeper):
                counts[again] = rows_rescored(retry, queries[again])
    return counts


def best_within(rows: np.ndarray, places: np.ndarray, depth: int, k: int) -> np.ndarray:
    """What rescoring only the first `depth` candidates would have returned."""
    return np.take_along_axis(rows, np.argsort(places >= depth, axis=1, kind="stable")[:, :k], axis=1)


def latencies(search: Prepared, queries: np.ndarray, threads: int, budget: float) -> np.ndarray:
    """Seconds for one query at a time, after one to warm up, until `budget` seconds are spent."""
    search.one(queries[-1], threads)
    marks = [time.perf_counter()]
    for query in queries:
        search.one(query, threads)
        marks.append(time.perf_counter())
        if len(marks) > _LEAST_TIMED and marks[-1] - marks[0] > budget:
            break
    return np.diff(marks)
