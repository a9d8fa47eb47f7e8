"""A fitted transform, encoding and set of lists: all that turns a vector into what the scan reads.

In the transformed space every metric ranks rows y for a query z by <z, y> + lift(y). With y = c + r
for a centroid c, the scan estimates that as

    <z, c> + lift(c)  +  <z, decoded r>  +  offset

where the stored offset is lift(y) - lift(c) + <c, r - decoded r>. Its last term leaves an error that
grows with the query's distance from c, not with its length.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import numpy as np

from bitsieve.codes.encoding import State, pad_columns
from bitsieve.codes.partitions import Partitions
from bitsieve.codes.registry import make_encoding, nested_if_better, resolve
from bitsieve.codes.transform import Transform
from bitsieve.kernels.encode import subtract_centroids
from bitsieve.kernels.layout import FACTOR_BYTES, LONG_FACTORS, SCALE, SHORT_FACTORS, Code, Router
from bitsieve.kernels.workspace import padded_rows
from bitsieve.plan import Plan
from bitsieve.progress import SILENT, Progress
from bitsieve.threads import row_spans, stream

_SAMPLE_ROWS = 8192


class Rows(Protocol):
    """Float32 vectors that can be read by sorted position. An array will do."""

    def __len__(self) -> int: ...

    def __getitem__(self, positions: np.ndarray, /) -> np.ndarray: ...


def _bfloat16(values: np.ndarray) -> np.ndarray:
    return (values.astype(np.float32).view(np.uint32) + 0x8000) >> 16


def in_one_list(count: int) -> np.ndarray:
    """What `Codec.assign` gives without partitions, whatever the rows."""
    return np.tile(np.array([0, -1], np.int32), (count, 1))


def factor_layout(plan: Plan, metric: str) -> int:
    """How rows store their factors under a resolved plan."""
    return make_encoding(plan).factors(metric, offsets=bool(plan.center) or metric == "l2")


def code_bytes(plan: Plan, metric: str) -> int:
    """One row's code with its factors, under a resolved plan."""
    return make_encoding(plan).code_bytes + FACTOR_BYTES[factor_layout(plan, metric)]


class Codec:
    """`state` is every fitted array, named `part.array`. The plan is resolved."""

    def __init__(self, plan: Plan, metric: str, dim: int, state: State) -> None:
        self.plan, self.metric, self.state = plan, metric, state
        self.transform = Transform(metric, dim, self._part("transform"))
        self.partitions = Partitions(self._part("lists")) if plan.partitions else None
        self.encoding = make_encoding(plan)
        self.encoding.state = self._part("encoding")
        self.factors = factor_layout(plan, metric)
        self.words = self.encoding.words + FACTOR_BYTES[self.factors] // 4
        self.lists = self.partitions.count + 1 if self.partitions else 1  # the last holds the strays
        self.residual = self.encoding.residual and self.partitions is not None
        self._mean = state["rotated.mean"]

    @classmethod
    def fit(
        cls, plan: Plan, metric: str, rows: Rows, threads: int = 1, progress: Progress = SILENT
    ) -> "Codec":
        """Fit on uniform samples of `rows`."""
        random = np.random.default_rng(0)

        def draw(count: int) -> np.ndarray:
            return np.sort(random.choice(len(rows), min(count, len(rows)), replace=False, shuffle=False))

        sample = rows[draw(_SAMPLE_ROWS)]
        dim = sample.shape[1]
        automatic, plan = plan.encoding == "auto" and plan.bits is None, resolve(plan, dim, len(rows))
        encoding = make_encoding(plan)
        transform = Transform.fit(
            metric, sample, plan.dims or dim, encoding.width, bool(plan.center), bool(plan.rotate)
        )
        if plan.rotate == "learned":
            transform = transform.learn_rotation(sample, encoding)
        mean = transform.rotate(transform.state["mean"][None])[0]
        state = _named("transform", transform.state) | {"rotated.mean": mean}

        def sampled(count: int, work: Callable[[np.ndarray], Any]) -> Iterator[Any]:
            chosen = draw(count)
            return stream(
                lambda span: work(transform.apply(rows[chosen[span]])), row_spans(len(chosen), dim), threads
            )

        if isinstance(plan.partitions, int) and plan.partitions:
            origin = -mean if metric == "cosine" else None
            state |= _named("lists", Partitions.fit(plan.partitions, sampled, origin, progress).state)
        codec = cls(plan, metric, dim, state)
        summarised = _SAMPLE_ROWS if automatic or plan.partitions else _SAMPLE_ROWS // 4
        training = np.vstack(list(sampled(max(summarised, encoding.training_rows), lambda y: y)))
        lists, losses = codec._nearest(training, spill=True)
        residuals = training - codec._centroids(lists[:, 0])
        if automatic and (nested := nested_if_better(plan, residuals, len(rows))):
            codec = cls(nested[0], metric, dim, state | _named("encoding", nested[1]))
        else:
            codec.encoding.fit(residuals)
        codec._summarise(training, losses)
        return codec

    def _summarise(self, rows: np.ndarray, losses: np.ndarray) -> None:
        gains, share = 2 * losses[:, 0] - losses[:, 1], self.plan.spill or 0
        summary = {
            "spread": np.sqrt(losses[:, 0].mean(dtype=np.float64)),
            "stray_above": np.quantile(losses[:, 0], 0.999) * 1.05,
            "spill_above": np.inf if share == 0 else -np.inf if share == 1 else np.quantile(gains, 1 - share),
            "scale": self.encoding.encode(rows[:1024])[1].mean(),
            "offset": self._lift(rows).mean(dtype=np.float64),
        }
        self.state |= _named("encoding", self.encoding.state)
        self.state |= _named(
            "summary", {name: np.array(value, np.float32) for name, value in summary.items()}
        )

    def _part(self, part: str) -> State:
        return {
            name.split(".")[1]: array for name, array in self.state.items() if name.startswith(f"{part}.")
        }

    def summary(self, name: str) -> float:
        return float(self.state[f"summary.{name}"])

    def _lift(self, rows: np.ndarray) -> np.ndarray:
        return -0.5 * np.vecdot(rows, rows) if self.metric == "l2" else np.vecdot(rows, self._mean)

    def _nearest(self, rows: np.ndarray, spill: bool) -> tuple[np.ndarray, np.ndarray]:
        if self.partitions:
            return self.partitions.assign(rows, spill)
        return np.zeros((len(rows), 2), np.int32), np.repeat(np.vecdot(rows, rows)[:, None], 2, axis=1)

    def _centroids(self, lists: np.ndarray) -> np.ndarray:
        """What the codes in these lists are relative to."""
        if self.partitions and self.residual:
            return self.partitions.centroids(lists)
        return np.zeros((1, self.transform.width), np.float32)

    def strays(self, vectors: np.ndarray) -> np.ndarray:
        """Which vectors lie further from every centroid (or the mean) than the fitted rows did."""
        return self._nearest(self.transform.apply(vectors), spill=False)[1][:, 0] > self.summary(
            "stray_above"
        )

    def assign(self, vectors: np.ndarray, fitted: bool) -> np.ndarray:
        """(n, 2) lists for each vector, with -1 for no second one.

        No list would lead a query to a stray that arrived after fitting, so strays get a list of
        their own, which every query scans.
        """
        return self._assign(self.transform.apply(vectors), fitted)

    def encode(self, vectors: np.ndarray, lists: np.ndarray | None = None) -> np.ndarray:
        """(n, words) uint32: a code and its factors for each entry of `lists` that is not -1, in order."""
        if lists is None:
            return self.assign_and_encode(vectors, fitted=True)[1]
        return self._encode(self.transform.apply(vectors), lists)

    def assign_and_encode(self, vectors: np.ndarray, fitted: bool) -> tuple[np.ndarray, np.ndarray]:
        rows = self.transform.apply(vectors)
        lists = self._assign(rows, fitted)
        return lists, self._encode(rows, lists)

    def _assign(self, rows: np.ndarray, fitted: bool) -> np.ndarray:
        if self.partitions is None:
            return in_one_list(len(rows))
        lists, losses = self.partitions.assign(rows, bool(self.plan.spill))
        lists[~(2 * losses[:, 0] - losses[:, 1] > self.summary("spill_above")), 1] = -1
        if not fitted:
            lists[losses[:, 0] > self.summary("stray_above")] = self.partitions.count, -1
        return lists

    def _encode(self, rows: np.ndarray, lists: np.ndarray) -> np.ndarray:
        offsets, owners, homes = self._lift(rows), np.flatnonzero(lists >= 0) >> 1, lists[lists >= 0]
        if self.residual:
            codes, scales, shifts = self._encode_residuals(rows, owners, homes)
            offsets = offsets[owners] + shifts
        else:
            codes, scales, offsets = (part[owners] for part in (*self.encoding.encode(rows), offsets))
        factors = {
            SCALE: lambda: [scales.view(np.uint32)],
            SHORT_FACTORS: lambda: [_bfloat16(scales) | _bfloat16(offsets) << 16],
            LONG_FACTORS: lambda: [scales.view(np.uint32), offsets.view(np.uint32)],
        }.get(self.factors, list)()
        return np.column_stack([pad_columns(codes, 4).view(np.uint32), *factors])

    def decode(self, words: np.ndarray, lists: np.ndarray) -> np.ndarray:
        """Approximate vectors, (n, dim), from codes in these lists."""
        scales = np.full(len(words), self.summary("scale"), np.float32)
        if FACTOR_BYTES[self.factors]:
            scales = (words[:, self.encoding.words] << (16 if self.factors == SHORT_FACTORS else 0)).view(
                np.float32
            )
        rows = self.encoding.decode(
            np.ascontiguousarray(words).view(np.uint8)[:, : self.encoding.code_bytes], scales
        )
        return self.transform.undo(rows + self._centroids(lists))

    def _encode_residuals(
        self, rows: np.ndarray, owners: np.ndarray, homes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Codes, scales, and <c, r - decoded r> - lift(c)."""
        assert self.router
        residuals, shifts = padded_rows(len(owners), rows.shape[1]), np.empty(len(owners), np.float32)
        subtract_centroids(self.router.address, rows, owners, homes, residuals, shifts)
        centroids = self._projected_centroids[homes] if self.encoding.projects else self._centroids(homes)
        codes, scales, along = self.encoding.encode_along(residuals, centroids)
        return codes, scales, shifts - along

    @functools.cached_property
    def _projected_centroids(self) -> np.ndarray:
        return self.encoding.project(self._centroids(np.arange(self.lists)))

    @functools.cached_property
    def code(self) -> Code:
        return self.encoding.describe(self.factors, self.summary("scale"), self.summary("offset"))

    @functools.cached_property
    def router(self) -> Router | None:
        if self.partitions is None:
            return None
        return self.partitions.router(self._lift(self.partitions.centroids(np.arange(self.partitions.count))))

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.state.values()) + (
            self.partitions.nbytes if self.partitions else 0
        )


def _named(part: str, state: State) -> State:
    return {f"{part}.{name}": array for name, array in state.items()}
