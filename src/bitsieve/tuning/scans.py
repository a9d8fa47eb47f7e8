"""The engine's search over codes that are held in memory, and every depth from one pass."""

import time

import numpy as np

from bitsieve.codes.blocks import Blocks
from bitsieve.codes.codec import Codec
from bitsieve.kernels.layout import TOO_FEW, UNSETTLED
from bitsieve.search.effort import Effort
from bitsieve.search.prepared import Prepared
from bitsieve.search.snapshot import Snapshot
from bitsieve.threads import stream
from bitsieve.tuning.corpus import Corpus

_LEAST_TIMED = 3


class Scan(Snapshot):
    """A snapshot with one list of codes, for all rows or some, and no calibration."""

    def __init__(self, corpus: Corpus, codec: Codec, blocks: Blocks) -> None:
        super().__init__(corpus.table, corpus.metric, corpus.threads, codec=codec)
        self._blocks, self.count = blocks, int(blocks.sizes[0])

    def blocks(self) -> list[Blocks]:
        return [self._blocks]

    def prepared(self, k: int, depth: int) -> Prepared:
        effort = Effort(min(max(depth, k), self.count), rescore=depth > 0)
        return Prepared(self.code_fields, self.codec, k, effort)

    def rescored(self, queries: np.ndarray, depth: int, threads: int) -> tuple[np.ndarray, np.ndarray]:
        """Each query's shortlist by exact score, and the place that the codes gave each of those rows."""
        depth = min(depth, self.count)
        search = self.prepared(depth, depth).traced()
        rows, places = np.empty((len(queries), depth), np.int64), np.empty((len(queries), depth), np.int32)

        def run(span: slice) -> None:
            _, rows[span], shortlists, _ = search.trace(queries[span])
            order = shortlists[:, :depth].argsort(axis=1)
            np.put_along_axis(places[span], rows[span].argsort(axis=1), order, axis=1)

        list(stream(run, search.batches(len(queries)), threads))
        return rows, places


def rows_rescored(search: Prepared, queries: np.ndarray) -> np.ndarray:
    """For each query, where an adaptive search stops, read from the margins that it traces."""
    traced, counts = search.traced(), np.empty(len(queries), np.int64)
    for span in traced.batches(len(queries)):
        work, _, _, states = traced.trace(queries[span])
        sure = work.margins[: len(states)] > search.effort.confidence
        counts[span] = np.where(sure.any(axis=1), sure.argmax(axis=1), work.counts[: len(states)])
        for state in (TOO_FEW, UNSETTLED):
            again = span.start + np.flatnonzero(states == state)
            if len(again) and (retry := search.retry(state)):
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
