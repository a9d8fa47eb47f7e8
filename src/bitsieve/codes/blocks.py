"""Codes laid out for the scan: list by list, in blocks of 16 rows, four bytes of each row to a line."""

from dataclasses import dataclass

import numpy as np

from bitsieve.codes.encoding import State
from bitsieve.kernels.encode import place_codes
from bitsieve.kernels.layout import BLOCK_ROWS, NO_ROW, Part
from bitsieve.kernels.workspace import aligned_zeros


def _blocks_for(sizes: np.ndarray) -> np.ndarray:
    return -(-sizes // BLOCK_ROWS)


def _places_within(counts: np.ndarray) -> np.ndarray:
    """0 up to each count, one run after another."""
    return np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)


@dataclass
class Blocks:
    words: np.ndarray  # (blocks, words a row, 16) uint32
    rows: np.ndarray | None  # (blocks * 16,) uint32; None when a row's slot is its number
    firsts: np.ndarray  # each list's first block
    capacities: np.ndarray  # in blocks
    sizes: np.ndarray  # in rows

    @classmethod
    def allocate(cls, capacities: np.ndarray, row_words: int, spare_blocks: int = 0) -> "Blocks":
        """Empty lists with room for `capacities` rows."""
        blocks = _blocks_for(capacities.astype(np.int64))
        total = int(blocks.sum()) + spare_blocks
        words, rows = (
            aligned_zeros((total, row_words, BLOCK_ROWS), np.uint32),
            aligned_zeros(total * BLOCK_ROWS, np.uint32),
        )
        rows[:] = NO_ROW
        return cls(words, rows, np.cumsum(blocks) - blocks, blocks, np.zeros_like(blocks))

    @classmethod
    def from_arrays(cls, arrays: State) -> "Blocks":
        sizes = arrays["sizes"].copy()
        blocks = _blocks_for(sizes)
        return cls(arrays["words"], arrays.get("rows"), np.cumsum(blocks) - blocks, blocks, sizes)

    def to_arrays(self) -> State:
        """For full lists only."""
        arrays = {"words": self.words, "sizes": self.sizes}
        return arrays if len(self.sizes) == 1 or self.rows is None else {**arrays, "rows": self.rows}

    def insert(self, lists: np.ndarray, rows: np.ndarray, words: np.ndarray) -> None:
        """Append (n, words a row) codes to their lists, which must have room."""
        counts, slots = np.bincount(lists, minlength=len(self.sizes)), np.empty(len(lists), np.int64)
        order = np.argsort(lists, kind="stable")
        slots[order] = (self.firsts * BLOCK_ROWS + self.sizes)[lists[order]] + _places_within(counts)
        place_codes(np.ascontiguousarray(words), slots, self.words)
        if self.rows is not None:
            self.rows[slots] = rows
        self.sizes += counts

    def with_room(self, extra: np.ndarray) -> "Blocks":
        """A version that can take `extra` more rows a list, while searches go on using this one.

        A full list moves to free blocks of twice the size, so an insert costs no more as lists grow.
        """
        needed = _blocks_for(self.sizes + extra)
        moving, used = needed > self.capacities, int((self.firsts + self.capacities).max())
        capacities = np.where(moving, np.maximum(needed, 2 * self.capacities), self.capacities)
        if used + capacities[moving].sum() <= len(self.words):
            firsts = self.firsts.copy()
            firsts[moving] = used + np.cumsum(capacities[moving]) - capacities[moving]
            grown = Blocks(self.words, self.rows, firsts, capacities, self.sizes.copy())
        else:
            grown = Blocks.allocate(
                capacities * BLOCK_ROWS, self.words.shape[1], int(capacities.sum()) // 2 + 16
            )
            grown.sizes, moving = self.sizes.copy(), self.sizes > 0
        counts = _blocks_for(self.sizes[moving])
        source, target = (
            np.repeat(side.firsts[moving], counts) + _places_within(counts) for side in (self, grown)
        )
        grown.words[target] = self.words[source]
        if grown.rows is not None and self.rows is not None:
            grown.rows.reshape(-1, BLOCK_ROWS)[target] = self.rows.reshape(-1, BLOCK_ROWS)[source]
        return grown

    def read(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The lists and codes in these slots. For full lists only."""
        return self.lists_of(slots), self.words[slots // BLOCK_ROWS, :, slots % BLOCK_ROWS]

    def lists_of(self, slots: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.firsts, slots // BLOCK_ROWS, side="right") - 1

    def slot_rows(self) -> np.ndarray:
        """The row in each slot, or NO_ROW."""
        return np.arange(self.sizes[0], dtype=np.uint32) if self.rows is None else self.rows

    def part(self, first_slot: int = 0) -> Part:
        ends = self.firsts + _blocks_for(self.sizes)
        places = {"firsts": self.firsts, "ends": ends, "first_slot": first_slot}
        return Part(blocks=self.words, rows=self.rows, count=self.sizes[0], **places)

    @property
    def nbytes(self) -> int:
        return self.words.nbytes + (0 if self.rows is None else self.rows.nbytes) + 4 * self.sizes.nbytes
