"""Product quantization (Jegou et al., 2011) with 4-bit or 8-bit codebooks.

Codebooks are trained on rows of unit length; the scale restores the length, as in RaBitQ.
"""

from typing import Any

import numpy as np

from bitsieve.codes.encoding import Encoding, lengths, nibble_order, ratio, round_up
from bitsieve.errors import InputError
from bitsieve.kernels.encode import add_to_entries, nearest_entries
from bitsieve.kernels.layout import BYTES, LONG_FACTORS, NIBBLES, SHORT_FACTORS, Code
from bitsieve.plan import Plan

_ROUNDS = 10


class ProductQuantizer(Encoding):
    name, options, training_rows = "pq", ("bits", "code_bytes"), 12288
    centers = rotates = residual = True

    def __init__(self, width: int, plan: Plan) -> None:
        super().__init__(width, plan)
        self.bits, self.code_bytes = plan.bits or 4, plan.code_bytes or round_up(width, 32) // 8
        if self.bits not in (4, 8):
            raise InputError(f"bits of pq must be 4 or 8, not {self.bits}")
        if self.code_bytes > (most := round_up(width * self.bits, 32) // 8):
            raise InputError(f"{self.bits}-bit pq of {width} dimensions has at most {most} code_bytes")
        self.scan, self.entries = NIBBLES if self.bits == 4 else BYTES, 2**self.bits
        self.books, self.tables = self.code_bytes * 8 // self.bits, self.words * 32 // self.bits
        edges = np.arange(self.tables + 1).clip(max=self.books) * width // self.books
        self.starts, self.span = edges[:-1].astype(np.int32), int(np.diff(edges).max())
        self._owner = np.searchsorted(edges, np.arange(width), side="right") - 1  # of each dimension
        self._edges = edges.astype(np.int64)
        self._place = np.arange(width) - edges[self._owner]

    def fit(self, rows: np.ndarray) -> None:
        unit, random = self._unit(rows), np.random.default_rng(0)
        book = self.state["book"] = np.zeros((self.tables, self.span, self.entries), np.float32)
        seeds = random.choice(len(rows), self.entries, replace=len(rows) < self.entries)
        book[self._owner, self._place] = unit[seeds, : self.width].T
        for _ in range(_ROUNDS):
            sums, counts = np.zeros_like(book), np.zeros((self.tables, 1, self.entries), np.float32)
            add_to_entries(unit, self._nearest(unit), self._edges, sums, counts)
            np.divide(sums, counts, out=book, where=counts > 0)

    def encode(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        unit = self._unit(rows)
        chosen = self._nearest(unit)[:, : self.books]
        codes = chosen[:, ::2] | chosen[:, 1::2] << 4 if self.bits == 4 else chosen
        along = np.vecdot(unit[:, : self.width], self.decode(codes, np.ones(len(rows), np.float32)))
        return codes, lengths(rows) / along.clip(min=0.05)  # a row unlike any entry must not blow up

    def decode(self, codes: np.ndarray, scales: np.ndarray) -> np.ndarray:
        chosen = (
            np.stack([codes & 15, codes >> 4], axis=2).reshape(len(codes), -1) if self.bits == 4 else codes
        )
        entries = self.state["book"].transpose(0, 2, 1).reshape(-1, self.span)
        rows = entries.take(chosen + self.entries * np.arange(self.books), axis=0).reshape(len(codes), -1)
        if rows.shape[1] != self.width:
            rows = rows.take(self._owner * self.span + self._place, axis=1)
        return rows * scales[:, None]

    def factors(self, metric: str, offsets: bool) -> int:
        return SHORT_FACTORS if 4 * self.code_bytes <= self.width else LONG_FACTORS

    def table_fields(self) -> dict[str, Any]:
        order = nibble_order(self.tables) if self.bits == 4 else np.arange(self.tables)
        return self._fields(self.starts[order], self.state["book"][order])

    def _fields(self, starts: np.ndarray, book: np.ndarray) -> dict[str, Any]:
        return {
            "table_bytes": self.tables * (16 if self.bits == 4 else 1024),
            "tables": self.tables,
            "entries": self.entries,
            "span": self.span,
            "starts": starts,
            "book": book,
            "book_stride": self.span * self.entries,
        }

    def _unit(self, rows: np.ndarray) -> np.ndarray:
        """Padded, because every codebook reads `span` values."""
        return np.pad(rows * ratio(1, lengths(rows))[:, None], ((0, 0), (0, self.span)))

    def _nearest(self, unit: np.ndarray) -> np.ndarray:
        book, chosen = self.state["book"], np.empty((len(unit), self.tables), np.uint8)
        code, lifts = Code(**self._fields(self.starts, book)), -0.5 * (book * book).sum(axis=1).ravel()
        nearest_entries(code.address, unit, lifts, np.empty_like(lifts), chosen)
        return chosen
