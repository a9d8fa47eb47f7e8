"""RaBitQ (Gao and Long, 2024) at 1 to 8 bits a dimension.

Rotated values go onto a uniform grid. The scale |row|^2 / <row, grid point> makes the estimate of a
dot product unbiased. The code is stored as bit planes, highest first, so that every plane is scanned
with the same table.
"""

from typing import Any

import numpy as np

from bitsieve.codes.encoding import Encoding, nibble_order, pad_columns, ratio, round_up
from bitsieve.kernels.layout import LONG_FACTORS, NIBBLES, SHORT_FACTORS
from bitsieve.plan import Plan, whole_number

# The grid step with the least squared error on a unit Gaussian, which rotated values resemble.
_STEPS = {2: 0.9957, 3: 0.5860, 4: 0.3352, 5: 0.1881, 6: 0.1041, 7: 0.0569, 8: 0.0308}
_SIGNS = np.where(np.arange(16) >> np.arange(4)[:, None] & 1, 1, -1).astype(np.float32)


class Rabitq(Encoding):
    name, scan, options = "rabitq", NIBBLES, ("bits",)
    centers = rotates = residual = True

    def __init__(self, width: int, plan: Plan) -> None:
        super().__init__(width, plan)
        self.planes = self.bits = whole_number("bits of rabitq", plan.bits or 1, 1, 8)
        self.code_bytes = self.bits * round_up(width, 32) // 8

    def encode(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        squares, top = np.vecdot(rows, rows), 2**self.bits - 1
        if self.bits == 1:
            planes, along = [rows > 0], np.vecdot(np.abs(rows), np.ones(self.width, np.float32))
        else:
            per_step = ratio(1, np.sqrt(squares / self.width) * np.float32(_STEPS[self.bits]))
            levels = np.rint(rows * per_step[:, None] + np.float32(top / 2)).clip(0, top)
            along, whole = np.vecdot(rows, 2 * levels - top), levels.astype(np.uint8)
            planes = [whole & (1 << bit) for bit in reversed(range(self.bits))]
        packed = [pad_columns(np.packbits(plane, axis=1, bitorder="little"), 4) for plane in planes]
        return np.hstack(packed), ratio(squares, along)

    def decode(self, codes: np.ndarray, scales: np.ndarray) -> np.ndarray:
        planes = codes.reshape(len(codes), self.bits, -1)
        levels, *lower = np.unpackbits(planes, axis=2, count=self.width, bitorder="little").swapaxes(0, 1)
        for plane in lower:
            levels = levels + levels + plane
        rows = levels.astype(np.float32)
        rows -= np.float32((2**self.bits - 1) / 2)
        rows *= 2 * scales[:, None]
        return rows

    def factors(self, metric: str, offsets: bool) -> int:
        return SHORT_FACTORS if self.bits <= 2 else LONG_FACTORS

    def table_fields(self) -> dict[str, Any]:
        tables = 2 * self.code_bytes // self.bits
        starts = 4 * nibble_order(tables).astype(np.int32)
        return {
            "table_bytes": 16 * tables,
            "tables": tables,
            "entries": 16,
            "span": 4,
            "starts": starts,
            "book": _SIGNS,
        }
