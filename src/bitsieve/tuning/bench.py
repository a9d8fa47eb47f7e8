"""Runs settings on the engine: scans for the sweep, and real builds for its finalists."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from bitsieve.codes.blocks import Blocks
from bitsieve.codes.codec import Codec, code_bytes
from bitsieve.codes.registry import resolve
from bitsieve.index.upkeep import Upkeep
from bitsieve.plan import Plan
from bitsieve.relevance import measures
from bitsieve.search.exact import exact_top
from bitsieve.search.snapshot import Snapshot
from bitsieve.threads import row_spans, spans, stream
from bitsieve.tuning import grid
from bitsieve.tuning.corpus import Corpus
from bitsieve.tuning.footprint import footprints
from bitsieve.tuning.goal import Goal
from bitsieve.tuning.scans import Scan, best_within, latencies, rows_rescored
from bitsieve.tuning.trial import Run

SWEPT_ROWS = 40_000  # a larger corpus is screened on a subset of about this size
_UNIFORM_ROWS = 12_288  # of that subset; codes are fitted on these
_TIED = 10  # spare neighbours, for copies of the last
_SWEPT_TIMING, _BUILT_TIMING = (40, 0.05), (500, 1.0)  # the most queries, and the most seconds


class _Scanned(NamedTuple):
    scan: Scan
    found: dict[int, tuple[np.ndarray, float | None]]  # by depth: results, and the shortlist's recall


class Bench:
    """`own` is each query's own row, if that is to be dropped from its results."""

    def __init__(self, corpus: Corpus, queries: np.ndarray, goal: Goal, own: np.ndarray | None) -> None:
        self.corpus, self.queries, self.goal, self._own = corpus, queries, goal, own
        table, random = corpus.table, np.random.default_rng(0)
        self._width = min(goal.k + (own is not None), table.rows)
        self._timed = queries[random.permutation(len(queries))[: _BUILT_TIMING[0]]]
        self.screening = table.rows > SWEPT_ROWS
        neighbours = self._neighbours((SWEPT_ROWS - _UNIFORM_ROWS) // len(queries) if self.screening else 0)
        self._exact = self._results(self._as_the_engine_ranks(neighbours))
        uniform = self.swept_rows = np.arange(table.rows)
        if self.screening:
            uniform = np.sort(random.choice(table.rows, _UNIFORM_ROWS, replace=False))
            self.swept_rows = np.union1d(uniform, neighbours)
        self._swept = table.vectors(self.swept_rows)
        self.sample = (
            self._swept[np.searchsorted(self.swept_rows, uniform)] if self.screening else self._swept
        )

    def _neighbours(self, least: int) -> np.ndarray:
        corpus, table = self.corpus, self.corpus.table
        size = max(1024, min(row_spans(table.rows, table.dim, 16)[0].stop, (16 << 20) // len(self.queries)))
        parts = [np.arange(span.start, span.stop) for span in spans(table.rows, size)]
        tracked = corpus.progress.track("Exact search", parts, table.rows, len)
        with threadpool_limits(corpus.threads):
            chunks = ((rows, table.vectors(rows)) for rows in tracked)
            return exact_top(self.queries, chunks, max(least, self._width + _TIED), corpus.metric)[0]

    def _as_the_engine_ranks(self, neighbours: np.ndarray) -> np.ndarray:
        """A matrix product rounds copies of a row differently, so its ties would count as misses."""
        snapshot = Snapshot(self.corpus.table, self.corpus.metric, 1)
        listed = np.sort(neighbours[:, : self._width + _TIED]).astype(np.uint32)
        return np.array(
            [snapshot.exact(self._width, rows).one(query, 1)[0] for query, rows in zip(self.queries, listed)]
        )

    def _results(self, ranked: np.ndarray) -> np.ndarray:
        ranked = ranked if self._own is None else measures.without_self(ranked, self._own)
        return ranked[:, : self.goal.k].copy()

    def _fit(self, plan: Plan) -> Codec:
        return Codec.fit(replace(plan, partitions=0), self.corpus.metric, self.sample)

    def _run(self, plan: Plan, codec: Codec, ranked: np.ndarray, seconds: np.ndarray) -> Run:
        ram, disk = footprints(plan, codec, self.corpus.table, self.goal.rows)
        return Run(plan, ranked, seconds, code_bytes(codec.plan, self.corpus.metric), ram, disk)

    def partitioned(self, plan: Plan, rows: int) -> bool:
        return bool(resolve(plan, self.corpus.table.dim, rows).partitions)

    def baseline(self) -> Run:
        corpus, codec = self.corpus, self._fit(Plan("float32"))
        search = Snapshot(corpus.table, corpus.metric, corpus.threads).exact(self._width, None)
        seconds = latencies(search, self._timed, corpus.threads, 4 * _SWEPT_TIMING[1])
        return self._run(self._open(codec.plan, 0), codec, self._exact, seconds)

    def sweep(self, plans: list[Plan]) -> Iterator[Run]:
        """Every depth of each plan's code. Codes are made side by side, and timed with nothing running."""
        threads, depths = self.corpus.threads, grid.depths(self.goal)
        groups = [plans[span] for span in spans(len(plans), 2 * threads)]
        with threadpool_limits(1):
            for group in self.corpus.progress.track("Sweeping", groups, len(plans), len):
                for scanned in list(stream(lambda plan: self._scan(plan, depths, False), group, threads)):
                    yield from self._timed_runs(scanned)

    def on_all_rows(self, plan: Plan, depths: list[int]) -> list[Run]:
        with threadpool_limits(1):
            return list(self._timed_runs(self._scan(plan, depths, True)))

    def _scan(self, plan: Plan, depths: list[int], whole: bool) -> _Scanned:
        corpus, codec = self.corpus, self._fit(plan)
        rows, threads = (np.arange(corpus.table.rows), corpus.threads) if whole else (self.swept_rows, 1)
        parts = row_spans(len(rows), corpus.table.dim)
        encoded = stream(
            lambda span: codec.encode(corpus.table.vectors(rows[span]) if whole else self._swept[span]),
            parts,
            threads,
        )
        tracked = corpus.progress.track("Checking on all rows", parts, len(parts)) if whole else parts
        blocks = Blocks.allocate(np.array([len(rows)]), codec.words)
        for span, words in zip(tracked, encoded):
            blocks.insert(np.zeros(len(words), np.intp), rows[span], words)

        scan, found = Scan(corpus, codec, blocks), {}
        if 0 in depths:
            found[0] = self._results(scan.prepared(self._width, 0).many(self.queries, threads)[0]), None
        if rescoring := [depth for depth in depths if depth]:
            ranked, places = scan.rescored(self.queries, max(*rescoring, self._width), threads)
            for depth in rescoring:
                best = self._results(best_within(ranked, places, max(depth, self._width), self._width))
                # Rescoring is exact, so the results hold every true neighbour that the shortlist did.
                found[depth] = best, float(measures.recall(best, self._exact).mean())  # type: ignore[assignment]
        return _Scanned(scan, found)  # type: ignore[arg-type]

    def _open(self, resolved: Plan, depth: int) -> Plan:
        """Partitions are left to the size of the index. A second copy of each code would not be cheapest."""
        plan = replace(resolved, partitions="auto", spill=None, shortlist=math.ceil(depth * 10 / self.goal.k))
        return replace(plan, spill=0) if self.partitioned(plan, self.goal.rows) else plan

    def _timed_runs(self, scanned: _Scanned) -> Iterator[Run]:
        (scan, found), (count, budget), rows = scanned, _SWEPT_TIMING, self.corpus.table.rows
        for depth, (ranked, shortlist_recall) in found.items():
            seconds = latencies(scan.prepared(self._width, depth), self._timed[:count], scan.threads, budget)
            plan = self._open(scan.codec.plan, depth)
            lossy = [replace(plan, rescore=None)] if self.goal.allow_lossy and not depth else []
            for each in (plan, *lossy):
                yield replace(
                    self._run(each, scan.codec, ranked, seconds),
                    shortlist=depth,
                    shortlist_recall=shortlist_recall,
                    screened=scan.count < rows,
                    timed_as_built=scan.count == rows and not self.partitioned(each, rows),
                )

    def build(self, plan: Plan) -> Snapshot:
        """What `bitsieve.build` makes of all rows: fitted, partitioned and calibrated."""
        corpus = self.corpus
        # With a shortlist there is no warning about a recall target, which `built_run` sets anyway.
        table = corpus.table.changed(plan=replace(plan, recall=None, shortlist=0).to_dict())
        upkeep = Upkeep(Snapshot(table, corpus.metric, corpus.threads), 1, corpus.progress)
        return Snapshot(upkeep.rebuild(purge=False, refit=True, drop=False), corpus.metric, corpus.threads)

    def built_run(self, plan: Plan, built: Snapshot) -> Run:
        """`plan` may differ from the one that was built in its recall target."""
        search = built.search(self._width, plan.recall, None, None, None, rows=True)
        assert search
        ranked = self._results(search.many(self.queries, built.threads)[0])
        seconds = latencies(search, self._timed, built.threads, _BUILT_TIMING[1])
        run = self._run(plan, built.codec or self._fit(plan), ranked, seconds)
        rescores = search.codec and search.effort.rescore
        return replace(run, shortlist=round(rows_rescored(search, self._timed).mean()) if rescores else 0)
