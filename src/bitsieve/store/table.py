"""One space's rows at one commit. Rows are numbered in order of writing, across segments."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from bitsieve.readers.buffers import int_array
from bitsieve.store import metadata
from bitsieve.store.catalog import LogEntry, State
from bitsieve.store.files import Folder
from bitsieve.store.ids import keys_of
from bitsieve.store.records import RecordFormat
from bitsieve.store.segment import Segment, StoredSegment, Tail


def new_space(
    model: str | None, dim: int, plan: dict[str, Any], properties: dict[str, Any] | None = None
) -> State:
    """A space holds the rows of one embedding model. docs/format.md explains each field."""
    empty = {
        "rows": 0,
        "live": 0,
        "log": 0,
        "log_from": 0,
        "segments": [],
        "keys": [],
        "properties": properties or {},
    }
    return {
        "model": model,
        "dim": dim,
        "plan": plan,
        **empty,
        **dict.fromkeys(("dead", "fit", "codes", "queries")),
    }


class Table:
    """Immutable. `previous` lends the segments that it has open."""

    def __init__(
        self, folder: Folder, state: State, log: Sequence[LogEntry] = (), previous: "Table | None" = None
    ) -> None:
        self.folder, self.state, self.log = folder, state, tuple(log)
        self.dim: int = state["dim"]
        self.rows: int = state["rows"]  # including deleted ones
        self.live: int = state["live"]
        self.format = RecordFormat(state["plan"]["rescore"] or "float32", self.dim)
        known = {
            segment.description["ids"]["name"]: segment for segment in (previous.stored if previous else ())
        }
        self.stored: list[StoredSegment] = [
            same
            if (same := known.get(description["ids"]["name"])) and same.description == description
            else StoredSegment(folder, description, self.dim)
            for description in state["segments"]
        ]
        self.tail = Tail(self.log, self.format)
        self.segments: list[Segment] = [*self.stored, self.tail] if self.tail.count else [*self.stored]
        self.starts = np.cumsum([0, *(segment.count for segment in self.segments)])
        self._dead = state["dead"] and folder.open(state["dead"])

    def changed(self, entries: Sequence[LogEntry] | None = None, /, **changes: Any) -> "Table":
        return Table(self.folder, {**self.state, **changes}, self.log if entries is None else entries, self)

    @property
    def has_originals(self) -> bool:
        return all(segment.format for segment in self.segments)

    @functools.cached_property
    def live_bits(self) -> np.ndarray | None:
        """A bit for each row, lowest first, or None when no row is deleted."""
        if self.live == self.rows:
            return None
        bits = np.full(self.rows // 8 + 1, 255, np.uint8)
        if self._dead:
            stored = self._dead.arrays["live"]
            bits[: len(stored)] = stored
        clear_bits(bits, np.frombuffer(b"".join(entry.deleted for entry in self.log), "<u4"))
        return bits

    def live_mask(self) -> np.ndarray:
        if self.live_bits is None:
            return np.ones(self.rows, bool)
        return np.unpackbits(self.live_bits, count=self.rows, bitorder="little").view(bool)

    def live_rows(self) -> np.ndarray:
        return np.arange(self.rows) if self.live_bits is None else np.flatnonzero(self.live_mask())

    def find(self, ids: pa.Array) -> np.ndarray:
        """The live row with each id, or -1. Only an id's newest row can be live."""
        rows, keys = np.full(len(ids), -1), keys_of(ids)
        for start, segment in zip(self.starts, self.segments):
            places, found = segment.ids.matches(ids, keys)
            rows[places] = found + start
        if self.live_bits is not None:
            rows[~self.is_live(rows)] = -1
        return rows

    def is_live(self, rows: np.ndarray) -> np.ndarray:
        if self.live_bits is None:
            return np.ones(len(rows), bool)
        return self.live_bits[rows >> 3] >> (rows & 7) & 1 == 1

    def by_segment(self, rows: np.ndarray) -> Iterator[tuple[Segment, np.ndarray, np.ndarray]]:
        """Each segment that holds some of `rows`, with their places in `rows` and its own sorted numbers."""
        order = rows.argsort(kind="stable")
        ordered = rows[order]
        cuts = ordered.searchsorted(self.starts).tolist()
        for segment, start, low, high in zip(self.segments, self.starts, cuts, cuts[1:]):
            if high > low:
                yield segment, order[low:high], ordered[low:high] - start

    def _gather(self, rows: np.ndarray, read: Any, shape: tuple[int, ...], dtype: type) -> np.ndarray:
        gathered: np.ndarray = np.empty((len(rows), *shape), dtype)
        for segment, places, local in self.by_segment(rows):
            if len(places) == len(rows) and (places[1:] > places[:-1]).all():
                return read(segment, local)
            gathered[places] = read(segment, local)
        return gathered

    def vectors(self, rows: np.ndarray) -> np.ndarray:
        """(n, dim) float32, for rows whose segments have their records."""
        return self._gather(
            rows,
            lambda segment, local: segment.format.decode(segment.read_records(local)),
            (self.dim,),
            np.float32,
        )

    def versions(self, rows: np.ndarray) -> np.ndarray:
        return self._gather(rows, lambda segment, local: segment.versions(local), (), np.int64)

    def integer_ids(self, rows: np.ndarray) -> np.ndarray:
        if len(self.segments) == 1:
            return self.segments[0].ids.integers(rows)
        return self._gather(rows, lambda segment, local: segment.ids.integers(local), (), np.int64)

    def ids(self, rows: np.ndarray) -> pa.Array:
        parts = [(places, segment.ids.take(local)) for segment, places, local in self.by_segment(rows)]
        if not parts:
            return int_array(rows)
        return pa.concat_arrays([ids for _, ids in parts]).take(_undo([places for places, _ in parts]))

    def metadata(self, rows: np.ndarray) -> pa.Table | None:
        parts = [(places, segment.take_metadata(local)) for segment, places, local in self.by_segment(rows)]
        joined = metadata.concatenate([(table, len(places)) for places, table in parts])
        return None if joined is None else joined.take(_undo([places for places, _ in parts]))

    def records_of(self, rows: np.ndarray) -> list[dict[str, Any]]:
        """Each row's metadata as a dict."""
        if len(self.segments) == 1:
            return self.segments[0].dicts.take(rows)
        records: list[Any] = [None] * len(rows)
        for segment, places, local in self.by_segment(rows):
            for place, record in zip(places.tolist(), segment.dicts.take(local)):
                records[place] = record
        return records


class LiveVectors:
    """A table's live vectors by position, read on demand."""

    def __init__(self, table: Table) -> None:
        self._table, self._rows = table, None if table.live == table.rows else table.live_rows()

    def __len__(self) -> int:
        return self._table.live

    def rows(self, positions: np.ndarray) -> np.ndarray:
        return positions if self._rows is None else self._rows[positions]

    def __getitem__(self, positions: np.ndarray) -> np.ndarray:
        return self._table.vectors(self.rows(positions))


def clear_bits(bits: np.ndarray, rows: np.ndarray) -> None:
    np.bitwise_and.at(bits, rows >> 3, ~(1 << (rows & 7)).astype(np.uint8))


def _undo(places: list[np.ndarray]) -> pa.Array:
    return int_array(np.argsort(np.concatenate(places), kind="stable"))
