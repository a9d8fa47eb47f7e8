"""Sign bits, compared with the query's by XOR and popcount."""

import numpy as np

from bitsieve.codes.encoding import Encoding, lengths, round_up
from bitsieve.kernels.layout import HAMMING, NO_FACTORS, SHORT_FACTORS
from bitsieve.plan import Plan


class Binary(Encoding):
    name, scan, centers, rotates = "binary", HAMMING, True, True

    def __init__(self, width: int, plan: Plan) -> None:
        super().__init__(width, plan)
        self.code_bytes = round_up(width, 8) // 8

    def encode(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.packbits(rows > 0, axis=1), lengths(rows) / np.float32(self.width**0.5)

    def decode(self, codes: np.ndarray, scales: np.ndarray) -> np.ndarray:
        return (2 * np.unpackbits(codes, axis=1, count=self.width).view(np.int8) - 1) * scales[:, None]

    def factors(self, metric: str, offsets: bool) -> int:
        # Unit rows are all about as long, so Hamming distance alone ranks them.
        return NO_FACTORS if metric == "cosine" else SHORT_FACTORS

    def table_fields(self) -> dict[str, int]:
        return {"table_bytes": round_up(self.code_bytes, 64)}
