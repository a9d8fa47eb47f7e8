"""A table's codes: the packed file, and in memory those of the rows written since."""

import functools
import threading
from collections.abc import Callable, Iterator

import numpy as np

from bitsieve.codes.blocks import Blocks
from bitsieve.codes.codec import Codec
from bitsieve.kernels.layout import NO_ROW
from bitsieve.plan import Plan
from bitsieve.progress import SILENT, Progress
from bitsieve.store.table import Table
from bitsieve.threads import row_spans, spans, stream

_SLOTS_AT_ONCE = 1 << 15
_HELD_BYTES = 256 << 20


class Encoder:
    """Assigns a table's rows from `start` on to lists, and then encodes them into those lists."""

    def __init__(
        self, codec: Codec, table: Table, start: int, threads: int, progress: Progress = SILENT
    ) -> None:
        self._codec, self._table, self._start = codec, table, start
        self._threads, self._progress = threads, progress
        self._spans = row_spans(table.rows - start, table.dim)
        self._lists = np.tile(np.array([0, -1], np.int32), (table.rows - start, 1))
        self._held: dict[int, np.ndarray] = {}
        if codec.partitions:
            for span, lists in self._each("Partitioning", self._assign):
                self._lists[span] = lists
        self.sizes = np.bincount(self._lists[self._lists >= 0], minlength=codec.lists)

    def _read(self, span: slice) -> np.ndarray:
        return self._table.vectors(np.arange(self._start + span.start, self._start + span.stop))

    def _assign(self, span: slice) -> np.ndarray:
        """Encode too while the codes are small enough to hold, which spares reading the rows twice."""
        vectors, fitted = self._read(span), self._start == 0
        if 8 * self._codec.words * span.stop > _HELD_BYTES:
            return self._codec.assign(vectors, fitted)
        lists, self._held[span.start] = self._codec.assign_and_encode(vectors, fitted)
        return lists

    def _encode(self, span: slice) -> np.ndarray:
        held = self._held.pop(span.start, None)
        return self._codec.encode(self._read(span), self._lists[span]) if held is None else held

    def _each(self, label: str, work: Callable[[slice], np.ndarray]) -> Iterator[tuple[slice, np.ndarray]]:
        results = zip(self._spans, stream(work, self._spans, self._threads if len(self._spans) > 1 else 1))
        return self._progress.track(
            label, results, len(self._lists), lambda item: item[0].stop - item[0].start
        )

    def fill(self, blocks: Blocks) -> Blocks:
        for span, words in self._each("Encoding", self._encode):
            lists = self._lists[span]
            blocks.insert(lists[lists >= 0], self._start + span.start + np.nonzero(lists >= 0)[0], words)
        return blocks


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
                    encoder = Encoder(self.codec, table, end, threads)
                    newer = (
                        newer.with_room(encoder.sizes)
                        if newer
                        else Blocks.allocate(encoder.sizes, self.codec.words)
                    )
                    self._newer = table.rows, encoder.fill(newer)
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
