"""The data sets, their exact neighbours, and recall against those."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from benchmarks import folders

K = 10
QUERIES = 1000
TRUTH_DEPTH = 100
FULL_ROWS = {"dictionary": 420_000, "generated": 1_000_000}


def chunks(rows: np.ndarray, size: int = 20_000) -> Iterator[np.ndarray]:
    for start in range(0, len(rows), size):
        yield rows[start : start + size]


class Nearest:
    """Exact top-k by dot product over a stream of rows, in memory that does not grow with the stream."""

    def __init__(self, queries: np.ndarray, k: int) -> None:
        self.queries, self.k, self.seen = queries, k, 0
        self.ids = np.empty((len(queries), 0), np.int64)
        self.scores = np.empty((len(queries), 0), np.float32)

    def add(self, rows: np.ndarray) -> None:
        scores = self.queries @ rows.T
        keep = min(self.k, len(rows))
        best = np.argpartition(scores, -keep, axis=1)[:, -keep:]
        ids = np.hstack([self.ids, best + self.seen])
        scores = np.hstack([self.scores, np.take_along_axis(scores, best, 1)])
        order = np.argsort(-scores, axis=1, kind="stable")[:, : self.k]
        self.ids, self.scores = np.take_along_axis(ids, order, 1), np.take_along_axis(scores, order, 1)
        self.seen += len(rows)


def nearest(queries: np.ndarray, stream: Iterable[np.ndarray], k: int = K) -> Nearest:
    result = Nearest(queries, k)
    for rows in stream:
        result.add(rows)
    return result


def recall(found: Iterable[np.ndarray], truth: np.ndarray, k: int = K) -> float:
    """Mean overlap of each query's results with its first k true neighbours."""
    wanted = truth[:, :k].tolist()
    return float(np.mean([len(set(np.ravel(f).tolist()) & set(t)) / len(t) for f, t in zip(found, wanted)]))


@dataclass(frozen=True)
class Dataset:
    """Unit-length float32 rows and queries. Files are made on first use."""

    source: str
    rows: int

    @classmethod
    def named(cls, name: str) -> "Dataset":
        """`dictionary` or `generated`, or the first rows of one, as in `generated-20000`."""
        source, _, rows = name.partition("-")
        if source not in FULL_ROWS or not 0 < int(rows or 1) <= FULL_ROWS[source]:
            raise ValueError(name)
        return cls(source, int(rows or FULL_ROWS[source]))

    @property
    def name(self) -> str:
        return self.source if self.rows == FULL_ROWS[self.source] else f"{self.source}-{self.rows}"

    @property
    def folder(self) -> Path:
        folder = folders.cache() / self.name
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def _load(self, file: str) -> np.ndarray:
        folder = folders.cache() / self.source
        if not (folder / "base.npy").exists():
            if self.source == "dictionary":
                script = folders.real_data() / "make_dictionary.py"
                raise SystemExit(f"No dictionary set. Make it (ten minutes) with: python {script} {folder}")
            from benchmarks import generator

            generator.save(folder, FULL_ROWS["generated"], QUERIES)
        return np.asarray(np.load(folder / file, mmap_mode="r"))

    @property
    def base(self) -> np.ndarray:
        """(rows, dim), mapped and read-only."""
        return self._load("base.npy")[: self.rows]

    @property
    def queries(self) -> np.ndarray:
        return self._load("queries.npy")[:QUERIES].copy()

    @cached_property
    def truth(self) -> np.ndarray:
        """(QUERIES, TRUTH_DEPTH) row numbers, best first."""
        path = self.folder / "truth.npy"
        if not path.exists():
            np.save(path, nearest(self.queries, chunks(self.base), TRUTH_DEPTH).ids)
        return np.load(path)
