"""Uncompressed and half-precision codes, for exact search."""

from typing import ClassVar

import numpy as np

from bitsieve.codes.encoding import Encoding
from bitsieve.kernels.layout import FLOAT16, FLOAT32
from bitsieve.plan import Plan


class Float32(Encoding):
    name, scan, exact, scaled = "float32", FLOAT32, True, False
    dtype: ClassVar[np.dtype] = np.dtype("<f4")

    def __init__(self, width: int, plan: Plan) -> None:
        super().__init__(width, plan)
        self.code_bytes = width * self.dtype.itemsize

    def encode(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        most = float(np.finfo(self.dtype).max)
        return rows.clip(-most, most).astype(self.dtype).view(np.uint8), np.ones(len(rows), np.float32)

    def decode(self, codes: np.ndarray, scales: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(codes).view(self.dtype).astype(np.float32)


class Float16(Float32):
    name, scan, dtype = "float16", FLOAT16, np.dtype("<f2")
