"""A stored row: its values padded to a multiple of 16, a float32 scale and a checksum.

The checksum is one plus the 32-bit sum of the values' and the scale's bits. It is weak but costs one
addition in the rescoring loop, so no damaged row is ever scored. `check` verifies a strong one.
"""

import numpy as np

from bitsieve.codes.encoding import round_up
from bitsieve.codes.int8 import peaks, to_int8

_FORMATS = {"float32": ("<f4", "<i4"), "float16": ("<f2", "<u2"), "int8": ("i1", "i1")}
PRECISION = {"float32": 3, "float16": 2, "int8": 1, None: 0}


class RecordFormat:
    def __init__(self, name: str, dim: int) -> None:
        self.name, self.dim = name, dim
        values, self._bits = _FORMATS[name]
        self.item_bytes = np.dtype(values).itemsize
        self.dtype = np.dtype([("values", values, round_up(dim, 16)), ("scale", "<f4"), ("checksum", "<i4")])
        self.size = self.dtype.itemsize

    def encode(self, vectors: np.ndarray) -> np.ndarray:
        """(n, dim) float32 to (n, size) bytes."""
        records, scales = np.empty(len(vectors), self.dtype), np.ones(len(vectors), np.float32)
        if self.name == "int8":
            vectors, scales = to_int8(vectors)
        elif self.name == "float16":  # a power of two brings any row into range and rounds nothing
            scales = np.ldexp(scales, (np.frexp(peaks(vectors))[1] - 15).clip(min=-120))
            vectors = np.minimum(vectors / scales[:, None], 65504)
        records["values"][:, : self.dim], records["values"][:, self.dim :] = vectors, 0
        records["scale"] = scales
        records["checksum"] = self._checksums(records)
        return records.view(np.uint8).reshape(len(vectors), self.size)

    def damaged(self, data: np.ndarray) -> np.ndarray:
        records = data.view(self.dtype)[:, 0]
        return self._checksums(records) != records["checksum"]

    def decode(self, data: np.ndarray) -> np.ndarray:
        records = data.view(self.dtype)[:, 0]
        vectors = records["values"][:, : self.dim].astype(np.float32)
        if self.name != "float32":
            vectors *= records["scale"][:, None]
        return vectors

    def _checksums(self, records: np.ndarray) -> np.ndarray:
        return (
            records["values"].view(self._bits).sum(axis=1, dtype=np.int32) + records["scale"].view("<i4") + 1
        )
