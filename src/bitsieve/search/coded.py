"""A table's codes: the packed file, and in memory those of the rows written since."""

import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from bitsieve.codes.blocks import Blocks
from bitsieve.codes.codec import Codec, in_one_list
from bitsieve.kernels.layout import NO_ROW
from bitsieve.plan import Plan
from bitsieve.progress import SILENT, Progress
from bitsieve.store.table import Table
from bitsieve.threads import row_spans, spans, stream

_SLOTS_AT_ONCE = 1 << 15
_HELD_BYTES = 256 << 20


class _Chunk(NamedTuple):
    first_row: int
    lists: np.ndarray  # (rows, 2)
    words: Any  # None until they are encoded


class Encoder:
    """Assigns a table's rows from `start` on to lists, and then encodes them into those lists."""

    def __init__(self, codec: Codec, start: int, threads: int, progress: Progress = SILENT) -> None:
        self.codec, self._threads, self._progress = codec, threads, progress
        self._start = self._end = start
        self._chunks: list[_Chunk] = []

    def take(self, vectors: np.ndarray) -> None:
        """Assign the next rows on their way into the table."""
        self._assign(len(vectors), np.require(vectors, requirements="A").__getitem__, SILENT)

    def list_sizes(self, table: Table) -> np.ndarray:
        """Assign the rest of the table's rows, and count what `fill` will add to each list."""
        first = self._end
        self._assign(table.rows - first, lambda span: _read(table, first, span), self._progress)
        lists = np.vstack([np.empty((0, 2), np.int32), *(chunk.lists for chunk in self._chunks)])
        return np.bincount(lists[lists >= 0], minlength=self.codec.lists)

    def _assign(self, count: int, read: Callable[[slice], np.ndarray], progress: Progress) -> None:
        codec, first, fitted = self.codec, self._end, self._start == 0

        def assign(span: slice) -> _Chunk:
            if not codec.partitions:
                return _Chunk(first + span.start, in_one_list(span.stop - span.start), None)
            if 8 * codec.words * (first - self._start + span.stop) > _HELD_BYTES:
                return _Chunk(first + span.start, codec.assign(read(span), fitted), None)
            # Encoding too, while the codes are small enough to hold, spares reading the rows again.
            return _Chunk(first + span.start, *codec.assign_and_encode(read(span), fitted))

        chunks = self._each(assign, row_spans(count, codec.transform.dim))
        self._chunks += progress.track("Partitioning", chunks, count, lambda chunk: len(chunk.lists))
        self._end += count

    def _each(self, work: Callable[[Any], _Chunk], items: list[Any]) -> Iterator[_Chunk]:
        return stream(work, items, self._threads if len(items) > 1 else 1)

    def fill(self, table: Table, blocks: Blocks) -> Blocks:
        def encode(chunk: _Chunk) -> _Chunk:
            if chunk.words is not None:
                return chunk
            vectors = _read(table, chunk.first_row, slice(0, len(chunk.lists)))
            return chunk._replace(words=self.codec.encode(vectors, chunk.lists))

        chunks, self._chunks, count = self._each(encode, self._chunks), [], self._end - self._start
        for first, lists, words in self._progress.track("Encoding", chunks, count, lambda c: len(c.lists)):
            blocks.insert(lists[lists >= 0], first + np.nonzero(lists >= 0)[0], words)
        return blocks


def _read(table: Table, first: int, span: slice) -> np.ndarray:
    return table.vectors(np.arange(first + span.start, first + span.stop))


def repack(old: Blocks, new_numbers: np.ndarray | None, extra: np.ndarray) -> Blocks:
    """Copy codes into lists with room for `extra` more rows. Rows renumbered to -1 are left out."""
    rows = old.slot_rows()

    def kept() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for span in spans(len(rows), _SLOTS_AT_ONCE):
            slots = span.start + np.flatnonzero(rows[span] != NO_ROW)
            numbers = rows[slots].astype(np.int64) if new_numbers is None else new_numbers[rows[slots]]
            yield slots[numbers >= 0], numbers[numbers >= 0]

    sizes = sum((np.bincount(old.lists_of(slots), minlength=len(extra)) for slots, _ in kept()), extra)
    blocks = Blocks.allocate(sizes, old.words.shape[1])
    for slots, numbers in kept():
        lists, words = old.read(slots)
        blocks.insert(lists, numbers, words)
    return blocks


def code_rows(table: Table, rows: np.ndarray, plan: Plan, metric: str) -> tuple[Codec, Blocks]:
    """Fit a plan without lists to a few rows, and encode them."""
    vectors = table.vectors(rows.astype(np.int64))
    codec = Codec.fit(plan, metric, vectors)
    blocks = Blocks.allocate(np.array([len(rows)]), codec.words)
    blocks.insert(np.zeros(len(rows), np.int32), rows, codec.encode(vectors))
    return codec, blocks


def load_codec(table: Table, metric: str) -> Codec:
    fit = table.state["fit"]
    return Codec(Plan(**fit["plan"]), metric, table.dim, dict(table.folder.open(fit["file"]).arrays))


class Coded:
    """Shared by all commits that have the same codes file. A search ignores rows newer than its own."""

    def __init__(self, table: Table, codec: Codec) -> None:
        self.codec, self.name, self.rows = (
            codec,
            table.state["codes"]["file"]["name"],
            table.state["codes"]["rows"],
        )
        self._file = table.folder.open(table.state["codes"]["file"])
        self._newer: tuple[int, Blocks | None] = (self.rows, None)
        self._lock = threading.Lock()

    @functools.cached_property
    def base(self) -> Blocks:
        return Blocks.from_arrays(self._file.arrays)

    def blocks(self, table: Table, threads: int) -> list[Blocks]:
        """Codes for all of the table's rows."""
        if self._newer[0] < table.rows:
            with self._lock:
                end, newer = self._newer
                if end < table.rows:
                    encoder = Encoder(self.codec, end, threads)
                    sizes = encoder.list_sizes(table)
                    newer = newer.with_room(sizes) if newer else Blocks.allocate(sizes, self.codec.words)
                    self._newer = table.rows, encoder.fill(table, newer)
        newer = self._newer[1]
        return [self.base, newer] if newer else [self.base]

    @functools.cached_property
    def _slots(self) -> np.ndarray:
        rows, slots = self.base.slot_rows(), np.zeros(self.rows, np.uint32)
        used = np.flatnonzero(rows != NO_ROW)
        slots[rows[used]] = used
        return slots

    def decode(self, rows: np.ndarray) -> np.ndarray:
        lists, words = self.base.read(self._slots[rows].astype(np.int64))
        return self.codec.decode(words, lists)
