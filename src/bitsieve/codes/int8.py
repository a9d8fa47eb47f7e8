"""One byte a dimension, scaled by each row's largest magnitude."""

import numpy as np

from bitsieve.codes.encoding import Encoding, ratio, round_up
from bitsieve.kernels.layout import INT8
from bitsieve.plan import Plan


def peaks(rows: np.ndarray) -> np.ndarray:
    return np.maximum(rows.max(axis=1), -rows.min(axis=1))


def to_int8(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return int8 values and the scale that restores each row."""
    scales = peaks(rows) / np.float32(127)
    scaled = rows * ratio(1, scales)[:, None]
    return np.rint(scaled, out=scaled).astype(np.int8), scales


class Int8(Encoding):
    name, scan = "int8", INT8

    def __init__(self, width: int, plan: Plan) -> None:
        super().__init__(width, plan)
        self.code_bytes = width

    def encode(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, scales = to_int8(rows)
        return values.view(np.uint8), scales

    def decode(self, codes: np.ndarray, scales: np.ndarray) -> np.ndarray:
        return codes.view(np.int8) * scales[:, None]

    def table_fields(self) -> dict[str, int]:
        return {"table_bytes": round_up(self.width, 64)}
