"""k-means lists over transformed rows. Training, assignment and search all use the same router."""

from collections.abc import Callable, Iterable

import numpy as np

from bitsieve.codes.encoding import State, lengths, pad_columns, ratio
from bitsieve.codes.int8 import to_int8
from bitsieve.codes.rabitq import Rabitq
from bitsieve.kernels.encode import add_to_groups
from bitsieve.kernels.layout import BLOCK_ROWS, Router
from bitsieve.kernels.route import assign_rows
from bitsieve.kernels.workspace import Sizes, aligned_copy, idle_workspaces, take_workspace
from bitsieve.plan import Plan
from bitsieve.progress import Progress
from bitsieve.simd.target import LOOKUP_GROUP

# Rows drawn for each list in each round. Every round draws afresh, so no sample is held in memory.
_ROUNDS = (8, 12, 16, 24, 32, 48)
_SPILL_CHOICES = 24

# Applies a function to chunks of a fresh uniform sample of that many transformed rows.
Sampler = Callable[[int, Callable[[np.ndarray], tuple[np.ndarray, ...]]], Iterable[tuple[np.ndarray, ...]]]


class Partitions:
    """`state` holds the centroids as `centroids` (lists, width) int8 and `centroid_scales`."""

    def __init__(self, state: State) -> None:
        self.state = state
        self.count, self.width = state["centroids"].shape
        self._bytes = aligned_copy(state["centroids"], 64)
        centroids, self._signs = self.centroids(np.arange(self.count)), Rabitq(self.width, Plan())
        codes, self._sign_scales = self._signs.encode(centroids)
        lines = pad_columns(codes.view(np.uint32).T, BLOCK_ROWS).reshape(self._signs.words, -1, BLOCK_ROWS)
        self._blocks = aligned_copy(lines.transpose(1, 0, 2))
        self._nearest = self.router(-0.5 * np.vecdot(centroids, centroids))

    @classmethod
    def around(cls, centroids: np.ndarray) -> "Partitions":
        return cls(dict(zip(("centroids", "centroid_scales"), to_int8(centroids))))

    @classmethod
    def fit(cls, count: int, sample: Sampler, origin: np.ndarray | None, progress: Progress) -> "Partitions":
        """With an `origin`, centroids keep one distance from it, which balances lists of unit rows."""
        centroids = np.vstack([rows for (rows,) in sample(count, lambda rows: (rows,))])
        for rows_a_list in progress.track("Clustering", _ROUNDS, len(_ROUNDS)):
            assign = cls.around(centroids).assign
            sums, sizes = np.zeros_like(centroids), np.zeros(count, np.float32)
            for rows, lists in sample(rows_a_list * count, lambda rows: (rows, assign(rows)[0][:, 0].copy())):  # noqa: B023
                add_to_groups(rows, lists, sums)
                sizes += np.bincount(lists, minlength=count)
            centroids = (sums + centroids * np.float32(0.5)) / (sizes + np.float32(0.5))[:, None]
            if rows_a_list != _ROUNDS[-1]:
                _split_largest(centroids, sizes)
            if origin is not None:
                distances = lengths(centroids - origin)
                stretch = ratio(np.float32(np.average(distances, weights=sizes)), distances)
                centroids = origin + (centroids - origin) * stretch[:, None]
        return cls.around(centroids)

    def centroids(self, lists: np.ndarray) -> np.ndarray:
        """One past the last list is that of the strays, whose centroid is zero."""
        scales = np.append(self.state["centroid_scales"], np.float32(0))[lists]
        rows = self._bytes.take(lists, axis=0, mode="clip")[:, : self.width].astype(np.float32)
        rows *= scales[:, None]
        return rows

    def router(self, lifts: np.ndarray) -> Router:
        """Ranks lists by <vector, centroid> + lift."""
        return Router(
            lists=self.count,
            code=self._signs.describe(),
            blocks=self._blocks,
            sign_scales=pad_columns(self._sign_scales[None], 16),
            centroids=self._bytes,
            stride=self._bytes.shape[1],
            scales=self.state["centroid_scales"],
            lifts=np.pad(lifts, (0, 16), constant_values=-np.inf),
        )

    def assign(self, rows: np.ndarray, spill: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """(n, 2) nearest and second lists, and (n, 2) squared residuals and losses of the second."""
        choices = _SPILL_CHOICES if spill else 0
        lists, losses = np.empty((len(rows), 2), np.int32), np.empty((len(rows), 2), np.float32)
        sizes = Sizes(self.width, self.width, lists=self.count, probes=choices + 1)
        idle = idle_workspaces(sizes, LOOKUP_GROUP)
        work = take_workspace(idle, sizes, LOOKUP_GROUP)
        assign_rows(self._nearest.address, work.address, rows, choices, lists, losses)
        idle.append(work)
        return lists, losses

    @property
    def nbytes(self) -> int:
        return self._bytes.nbytes + self._blocks.nbytes + 24 * self.count


def _split_largest(centroids: np.ndarray, sizes: np.ndarray) -> None:
    """Move the centroids of nearly empty lists into the most crowded ones."""
    order = np.argsort(sizes, kind="stable")
    pairs = int(np.count_nonzero(sizes[order] * 8 < sizes[order[::-1]]))
    small, large = order[:pairs], order[::-1][:pairs]
    nudge = (centroids[small] - centroids[large]) * np.float32(0.05)
    centroids[small], centroids[large] = centroids[large] + nudge, centroids[large] - nudge
