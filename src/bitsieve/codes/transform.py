"""The fitted truncation, centring and rotation that rows and queries pass through."""

import numpy as np

from bitsieve.codes.encoding import Encoding, State, lengths
from bitsieve.kernels.layout import METRICS, Frame
from bitsieve.kernels.transform import transform_rows
from bitsieve.kernels.workspace import padded_rows

_LEARNING_ROUNDS = 12


class Transform:
    """`state` holds the arrays of a `Frame`."""

    def __init__(self, metric: str, dim: int, state: State) -> None:
        self.metric, self.dim, self.state = metric, dim, state
        self.dims, (rounds, self.width) = len(state["mean"]), state["signs"].shape
        self.frame = Frame(
            metric=METRICS.index(metric), dim=dim, dims=self.dims, width=self.width, rounds=rounds, **state
        )

    @classmethod
    def identity(cls, metric: str, dim: int, dims: int) -> "Transform":
        state = {"mean": np.zeros(dims, np.float32), "signs": np.zeros((0, dims), np.float32)}
        return cls(metric, dim, state)

    @classmethod
    def fit(
        cls, metric: str, sample: np.ndarray, dims: int, width: int, center: bool, rotate: bool
    ) -> "Transform":
        plain = cls.identity(metric, sample.shape[1], dims).apply(sample)
        rounds = (3 if width & (width - 1) == 0 else 6) if rotate else 0
        state = {
            "mean": (plain.mean(axis=0, dtype=np.float64) * center).astype(np.float32),
            "signs": np.random.default_rng(0).choice(np.array([-1, 1], np.float32), (rounds, width)),
            "order": np.random.default_rng(1).permutation(width).astype(np.int32),
            "radius": np.array(max(lengths(plain).mean(dtype=np.float64), 1e-15), np.float32),
        }
        return cls(metric, sample.shape[1], state)

    def learn_rotation(self, sample: np.ndarray, encoding: Encoding) -> "Transform":
        """Alternate coding with the rotation that best fits the codes: ITQ for signs, OPQ for pq."""
        rows, matrix = self.apply(sample), np.eye(self.width, dtype=np.float32)
        for _ in range(_LEARNING_ROUNDS):
            turned = rows @ matrix.T
            encoding.fit(turned)
            left, _, right = np.linalg.svd(
                encoding.decode(*encoding.encode(turned)).T.astype(np.float64) @ rows
            )
            matrix = (left @ right).astype(np.float32)
        return Transform(self.metric, self.dim, {**self.state, "matrix": matrix})

    def apply(self, rows: np.ndarray) -> np.ndarray:
        """(n, dim) to (n, width)."""
        out, spare = padded_rows(len(rows), self.width), np.empty(self.width + 16, np.float32)
        transform_rows(self.frame.address, np.ascontiguousarray(rows, np.float32), out, spare)
        return out

    def rotate(self, rows: np.ndarray) -> np.ndarray:
        """Only the rotation, for (n, dims) rows."""
        return Transform("l2", self.dims, {**self.state, "mean": np.zeros(self.dims, np.float32)}).apply(rows)

    def undo(self, rows: np.ndarray) -> np.ndarray:
        """(n, width) back to (n, dim). Dimensions that were cut off come back as zeros."""
        restored = rows @ self.rotate(np.eye(self.dims, dtype=np.float32)).T + self.state["mean"]
        return np.pad(restored, ((0, 0), (0, self.dim - self.dims)))
