"""A table with its codes, and the choice of how to search it."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from bitsieve.codes.blocks import Blocks
from bitsieve.codes.codec import Codec
from bitsieve.codes.transform import Transform
from bitsieve.errors import CorruptionError, InputError
from bitsieve.kernels.layout import BLOCK_ROWS, Part, Run
from bitsieve.plan import Plan, check_search_settings, whole_number
from bitsieve.search import effort as efforts
from bitsieve.search.coded import Coded, code_rows, load_codec
from bitsieve.search.effort import Effort
from bitsieve.search.filters import Matches, filter_key, matching
from bitsieve.search.prepared import Prepared
from bitsieve.store.segment import Segment
from bitsieve.store.table import Table

_KEPT_SEARCHES = 32
_FILTERED_BELOW = 0.75  # with fewer of the rows than this, the calibration does not apply
# A filter with few matches gets codes of its own once scoring them all has cost as much as coding them.
_FILTER_PLAN, _FILTER_CONFIDENCE, _FILTER_RECALL = Plan("rabitq", bits=4, partitions=0), 4, 0.99
_FILTER_USES, _FILTER_ROWS_A_RESULT, _FILTER_VALUES = 100, 15, 4 << 20


class Snapshot:
    """`previous` lends its codec and codes where they are still current."""

    def __init__(
        self,
        table: Table,
        metric: str,
        threads: int,
        previous: "Snapshot | None" = None,
        codec: Codec | None = None,
        shards: int = 1,
    ) -> None:
        self.table, self.metric, self.threads, self._shards = table, metric, threads, shards
        self.searches: dict[tuple[Any, ...], Prepared | None] = {}
        self._codec = codec
        self._coded: Coded | None = None
        self._last_effort: tuple[Any, Effort, float] | None = None
        if previous and table.state["fit"] and previous.table.state["fit"]:
            if previous.table.state["fit"]["file"] == table.state["fit"]["file"]:
                self._codec = previous._codec
            if previous.table.state["codes"] == table.state["codes"]:
                self._coded = previous._coded

    @functools.cached_property
    def plan(self) -> Plan:
        return Plan(**self.table.state["plan"])

    @property
    def codec(self) -> Any:
        """None until the table has had enough rows to fit on."""
        if self._codec is None and self.table.state["fit"]:
            self._codec = load_codec(self.table, self.metric)
        return self._codec

    @property
    def coded(self) -> Any:
        if self._coded is None and self.codec:
            self._coded = Coded(self.table, self.codec)
        return self._coded

    def blocks(self) -> list[Blocks]:
        return self.coded.blocks(self.table, self.threads)

    @functools.cached_property
    def text_ids(self) -> bool:
        return any("text" in segment.ids.arrays for segment in self.table.segments)

    def vectors(self, rows: np.ndarray) -> np.ndarray:
        """The stored rows or, where the plan has dropped them, what their codes decode to."""
        if self.table.has_originals:
            return self.table.vectors(rows)
        vectors, dropped = np.empty((len(rows), self.table.dim), np.float32), rows < self.coded.rows
        vectors[~dropped] = self.table.vectors(rows[~dropped])
        if dropped.any():
            vectors[dropped] = self.coded.decode(rows[dropped])
        return vectors

    def damaged_row(self, row: int) -> CorruptionError:
        segment, _, local = next(self.table.by_segment(np.array([row])))
        return segment.damaged_row(int(local[0]))

    @functools.cached_property
    def _row_fields(self) -> dict[str, Any]:
        table = self.table
        runs = [_run(segment, start) for segment, start in zip(table.segments, table.starts)]
        frame = (
            self.codec.transform if self.codec else Transform.identity(self.metric, table.dim, table.dim)
        ).frame
        return {"frame": frame, "runs": Run.array(runs), "rows": table.rows, "allowed": table.live_bits}

    @functools.cached_property
    def code_fields(self) -> dict[str, Any]:
        """The part of a `Job` that describes this snapshot. Results are row numbers."""
        return self._fields_with(self.codec, self.blocks())

    def _fields_with(self, codec: Codec, blocks: list[Blocks]) -> dict[str, Any]:
        parts = [part.part(number * BLOCK_ROWS * len(blocks[0].words)) for number, part in enumerate(blocks)]
        return self._row_fields | {
            "frame": codec.transform.frame,
            "code": codec.code,
            "router": codec.router,
            "residual": codec.residual,
            "unbiased": codec.encoding.residual and codec.plan.dims == self.table.dim,
            "parts": Part.array(parts),
            "part_count": len(parts),
            "code_bytes": sum(part.words.nbytes for part in blocks),
        }

    def search(
        self, k: Any, recall: Any, shortlist: Any, probes: Any, where: Any, rows: bool
    ) -> Prepared | None:
        """A search that reports integer ids, or else row numbers. None if no row can match."""
        key: tuple[Any, ...] = (k, recall, shortlist, probes)
        if not (type(k) is int and recall is shortlist is probes is None):
            whole_number("k", k, 1)
            check_search_settings(recall, shortlist, probes)
        if where is not None or rows:
            key += (filter_key(where), rows)
        search = self.searches.get(key)
        if search is None:
            whole_number("k", k, 1)
            matches = None if where is None else matching(self.table, where)
            search = self._prepare(int(k), recall, shortlist, probes, matches, rows or self.text_ids)
            for old in list(self.searches)[: 1 - _KEPT_SEARCHES]:  # racing threads may leave several
                self.searches.pop(old, None)
            self.searches[key] = search
        elif search.uses_before_coding:
            search.uses_before_coding -= 1
            if not search.uses_before_coding:
                search = self.searches[key] = self._with_own_codes(search)
        return search

    def exact(self, k: int, listed: np.ndarray | None, rows: bool = True) -> Prepared:
        """Scores every live row, or the `listed` ones, which are uint32."""
        count = self.table.rows if listed is None else len(listed)
        fields = {"integer_ids": not rows, "listed": listed, "listed_count": count}
        return Prepared(self._row_fields | fields, None, k, Effort(k))

    def _with_own_codes(self, exact: Prepared) -> Prepared:
        """Finer codes of just the matches, side by side, spare a much-used filter most of its reads."""
        rows = exact.fields["listed"]
        codec, blocks = code_rows(self.table, rows, _FILTER_PLAN, self.metric)
        fields = self._fields_with(codec, [blocks]) | {"integer_ids": exact.fields["integer_ids"]}
        search = Prepared(fields, codec, exact.k, Effort(len(rows) + 1, confidence=_FILTER_CONFIDENCE))
        search.held_bytes += blocks.nbytes + codec.nbytes
        return search

    def _prepare(
        self, k: int, recall: Any, shortlist: Any, probes: Any, matches: Matches | None, rows: bool
    ) -> Prepared | None:
        if shortlist and self.plan.rescore is None:
            raise InputError("a shortlist needs rows to rescore, and this index was built with rescore=None")
        count = matches.count if matches else self.table.live
        if count == 0:
            return None
        recall, shortlist, probes = efforts.settings(self.plan, k, recall, shortlist, probes)
        k = min(k, count)
        effort = self._effort(k, recall, shortlist, probes, count)
        if effort is None:
            search = self.exact(k, matches.rows() if matches else None, rows)
            approximate = matches and self.codec and recall <= _FILTER_RECALL and shortlist is None
            if (
                approximate
                and _FILTER_ROWS_A_RESULT * max(k, 10) <= count <= _FILTER_VALUES // self.table.dim
            ):
                search.uses_before_coding = _FILTER_USES
            return search
        fields: dict[str, Any] = {"integer_ids": not rows}
        if matches:
            unknown = np.zeros(2 * self.codec.lists, np.uint8) if self.codec.partitions else None
            fields |= {"allowed": matches.bits, "list_matches": unknown}
        return Prepared(self.code_fields | fields, self.codec, k, effort)

    def _effort(
        self, k: int, recall: float, shortlist: int | None, probes: int | None, count: int
    ) -> Effort | None:
        """None when scoring all `count` candidate rows exactly is required, or is the cheaper way."""
        if self.codec is None or (recall == 1 and shortlist is None):
            return None
        effort, typical = self._usual_effort(k, recall, shortlist, probes)
        lists, share = self.codec.lists - 1, count / self.table.rows
        doubles = lists and share < _FILTERED_BELOW and probes is None and recall < 1
        # The neighbours among a share of the rows lie about as far out as k / share do among all.
        first = min(typical * share**-0.5 / 4, lists)
        if effort.rescore:
            scanned = min(1, 2 * (2 * first if doubles else effort.probes) / lists) if lists else 1
            scan_bytes = scanned * self.coded.base.words.nbytes * (share < _FILTERED_BELOW)
            if count <= effort.shortlist + (scan_bytes / self.table.format.size if shortlist is None else 0):
                return None
        return effort.doubling(first, 4 * (1 - recall)) if doubles else effort

    def _usual_effort(self, *settings: Any) -> tuple[Effort, float]:
        """The effort without a filter, and the lists that it scans on average."""
        known = self._last_effort
        if known is None or known[0] != settings:
            k, recall, shortlist, probes = settings
            if shortlist is None:
                k = efforts.decisive_results(k, self._shards)
            calibration, lists = self.table.state["fit"]["calibration"], self.codec.lists - 1
            effort = efforts.choose(calibration, lists, k, recall, shortlist, probes)
            effort = replace(effort, shortlist=max(effort.shortlist, settings[0]), decisive=k)
            if self.codec.encoding.exact and shortlist is None:
                effort = replace(effort, confidence=max(effort.confidence, 6))
            typical = efforts.typical_probes(calibration, k, recall) if lists else 0
            known = self._last_effort = settings, effort, typical
        return known[1], known[2]

    @property
    def ram_bytes(self) -> int:
        """What searches keep resident, apart from the page cache of the stored rows."""
        table = self.table
        size = sum(segment.ids.searched_bytes + _cached_bytes(segment) for segment in table.segments)
        size += 2 * table.tail.count * table.format.size + (
            0 if table.live_bits is None else table.live_bits.nbytes
        )
        size += sum(search.held_bytes for search in list(self.searches.values()) if search)
        if self.codec is None:
            return size + sum(segment.records.nbytes for segment in table.stored)
        return size + self.codec.nbytes + sum(part.nbytes for part in self.blocks())


def _cached_bytes(segment: Segment) -> int:
    return sum(column.nbytes for columns in list(segment.caches.values()) for column in columns.values())


def _run(segment: Segment, start: int) -> Run:
    ids, format = segment.ids.arrays, segment.format
    return Run(
        first=start,
        end=start + segment.count,
        records=segment.records if format else None,
        descriptor=segment.descriptor,
        record_bytes=format.size if format else 1,
        item_bytes=format.item_bytes if format else 0,
        ids=ids.get("ids"),
        first_id=ids["first"][0] if "first" in ids else 0,
        text=ids.get("text"),
        text_bytes=len(ids.get("text", ())),
    )
