"""Keep a table as fast and as accurate as a fresh build: merge, purge, pack new codes, refit.

Each step runs when the work that it saves has grown to a fixed share of the table, so the cost of a
write, averaged over many, does not depend on the size of the index.
"""

import warnings
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from bitsieve.codes.blocks import Blocks
from bitsieve.codes.codec import Codec
from bitsieve.codes.registry import resolve
from bitsieve.errors import CorruptionError, RecallWarning
from bitsieve.plan import DEFAULT_RECALL, Plan
from bitsieve.progress import Progress
from bitsieve.search.calibration import calibrate
from bitsieve.search.coded import Encoder, repack
from bitsieve.search.snapshot import Snapshot
from bitsieve.store import edits
from bitsieve.store.table import LiveVectors, Table

FIT_ROWS = 256  # below this, search is exact
_REFIT_GROWTH, _REFIT_CHURN = 1.5, 0.8  # live rows, and rows written since the fit, over those fitted on
_HEADROOM = 1.25  # a growing table gets the lists that suit it halfway to its next fit
_UNPACKED_SHARE, _DEAD_SHARE, _LEAST_ROWS = 1 / 16, 0.2, 256
_STRAY_SHARE = 0.003  # of all rows; every query scans the strays
_DROP_ROWS = 20_000  # with rescore=None, a growing table keeps its rows for refitting until here


class Upkeep:
    """A build that has fitted beforehand passes the encoder that its rows went through, as `begun`."""

    def __init__(
        self, snapshot: Snapshot, version: int, progress: Progress, begun: Encoder | None = None
    ) -> None:
        self._snapshot, self._version, self._progress, self._begun = snapshot, version, progress, begun

    def as_needed(self, flushed: bool) -> Table:
        """After a write. `flushed` says whether it made files."""
        table = self._snapshot.table
        fit, dead = table.state["fit"], table.rows - table.live
        purge = dead > max(_LEAST_ROWS, _DEAD_SHARE * table.rows)
        if fit is None:
            refit, pack = table.live >= FIT_ROWS, False
        else:
            packed = table.state["codes"]["rows"]
            pack = table.rows - packed > max(_LEAST_ROWS, _UNPACKED_SHARE * packed)
            refit = table.has_originals and (self._outgrown(purge) or ((flushed or pack) and self._drifted()))
        if refit or purge or pack:
            table = self.rebuild(purge, refit, drop=table.live >= _DROP_ROWS)
        return edits.merge_small(table) if flushed or refit or pack else table

    def thoroughly(self) -> Table:
        """For `compact` and `build`."""
        table, fit = self._snapshot.table, self._snapshot.table.state["fit"]
        purge = table.live < table.rows or len(table.segments) > 1
        stale = fit is None or table.rows - fit["upto"] > 0.1 * fit["rows"] or table.live < 0.7 * fit["rows"]
        if not (purge or stale or table.log or table.rows > table.state["codes"]["rows"]):
            return table
        return self.rebuild(purge, refit=stale and table.has_originals, drop=True)

    def _outgrown(self, purging: bool) -> bool:
        table = self._snapshot.table
        fit = table.state["fit"]
        churned = table.rows - fit["upto"] > _REFIT_CHURN * fit["rows"]
        return self._grown() or churned or (purging and table.live < fit["rows"] / 2)

    def _grown(self) -> bool:
        table = self._snapshot.table
        return bool(table.state["fit"]) and table.live > _REFIT_GROWTH * table.state["fit"]["rows"]

    def _drifted(self) -> bool:
        table = self._snapshot.table
        fresh, enough = table.rows - table.state["fit"]["upto"], max(_LEAST_ROWS, _STRAY_SHARE * table.rows)
        if fresh < enough:
            return False
        sample = table.rows - 1 - np.random.default_rng(table.rows).choice(fresh, _LEAST_ROWS, replace=False)
        share = self._snapshot.codec.strays(table.vectors(sample)).mean()
        return bool(share > 0.03 and share * fresh >= enough)

    def rebuild(self, purge: bool, refit: bool, drop: bool, plan: Plan | None = None) -> Table:
        """Pack the codes of all rows into one file, after purging and refitting as asked."""
        table, numbers = edits.flush(self._snapshot.table, self._version), None
        if plan:
            table = table.changed(plan=plan.to_dict())
        if purge:
            live = table.live_mask()
            numbers = np.where(live, np.cumsum(live, dtype=np.int32) - 1, np.int32(-1))
            table = edits.purge(table)
        if not table.live or (refit and table.live < FIT_ROWS) or not (refit or table.state["fit"]):
            return table.changed(fit=None, codes=None) if table.has_originals else table
        had_originals = table.has_originals
        try:
            table = self._refit(table) if refit else self._pack(table, numbers)
        except CorruptionError:
            if refit or not had_originals:
                raise
            table = self._refit(table)  # the old codes are damaged, and the originals make new ones
        keeps_rows = table.state["plan"]["rescore"] is not None or (had_originals and not drop)
        return table if keeps_rows else edits.drop_originals(table)

    def _pack(self, table: Table, numbers: np.ndarray | None) -> Table:
        coded, fit = self._snapshot.coded, table.state["fit"]

        def renumbered(end: int) -> int:
            return end if numbers is None else int(np.count_nonzero(numbers[:end] >= 0))

        encoder = Encoder(coded.codec, renumbered(coded.rows), self._snapshot.threads, self._progress)
        blocks = encoder.fill(table, repack(coded.base, numbers, encoder.list_sizes(table)))
        return _with_codes(table, blocks).changed(fit={**fit, "upto": renumbered(fit["upto"])})

    def _refit(self, table: Table) -> Table:
        metric, threads, plan = self._snapshot.metric, self._snapshot.threads, Plan(**table.state["plan"])
        if self._grown() and resolve(plan, table.dim, table.live).partitions:
            plan = replace(plan, partitions=resolve(plan, table.dim, int(_HEADROOM * table.live)).partitions)
        if (encoder := self._begun) is None:
            with threadpool_limits(threads):
                codec = Codec.fit(plan, metric, LiveVectors(table), threads, self._progress)
            encoder = Encoder(codec, 0, threads, self._progress)
        with threadpool_limits(1):  # the threads are ours here
            codec, sizes = encoder.codec, encoder.list_sizes(table)
            table = _with_codes(table, encoder.fill(table, Blocks.allocate(sizes, codec.words)))
        file = table.folder.write_arrays("fit", codec.state)
        fit = {"plan": codec.plan.to_dict(), "rows": table.live, "upto": table.rows, "file": file}
        return self.calibrated(table.changed(fit=fit))

    def calibrated(self, table: Table) -> Table:
        snapshot = Snapshot(table, self._snapshot.metric, self._snapshot.threads, self._snapshot)
        own = table.state["queries"]
        calibration = calibrate(snapshot, own and table.folder.open(own).arrays["queries"], self._progress)
        if shortfall := _shortfall(snapshot.plan, calibration):
            warnings.warn(shortfall, RecallWarning, stacklevel=2)
        return table.changed(fit={**table.state["fit"], "calibration": calibration})


def _with_codes(table: Table, blocks: Blocks) -> Table:
    return table.changed(
        codes={"rows": table.rows, "file": table.folder.write_arrays("codes", blocks.to_arrays())}
    )


def _shortfall(plan: Plan, calibration: dict) -> str | None:
    """Why the plan misses its recall target, if it has one."""
    if plan.shortlist is not None or plan.probes is not None:
        return None
    level = min(calibration["levels"], key=lambda level: abs(level["k"] - 10))
    target, best = plan.recall or DEFAULT_RECALL, level["by_codes" if plan.rescore is None else "reachable"]
    best -= calibration["stored_loss"]
    if best >= min(target, 0.996):  # calibration stops deepening there
        return None
    limit = "without rescoring" if plan.rescore is None else f"with a shortlist of {level['deepest']:,}"
    return (
        f"this plan cannot reach recall@10 of {target} on this data: it gives about {best:.2f} {limit}. "
        "Use longer codes or more precise rows, or let `bitsieve tune` judge it by relevance"
    )
