"""Other libraries' indexes behind one interface: build, save, load, and search at a given effort.

Rows have unit length, so dot product, cosine and distance rank alike; each peer gets its best-supported one.
Libraries are imported on use: they are optional, and each brings a thread pool of its own.
"""

import json
import math
import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from benchmarks import folders
from benchmarks.datasets import Dataset, K, chunks
from benchmarks.measure import CORES, Search, timed


def list_count(rows: int) -> int:
    """About 4 sqrt(rows), up to a power of two, with enough rows a list to train on."""
    return min(2 ** math.ceil(math.log2(4 * math.sqrt(rows))), max(1, rows // 40))


def sample(base: np.ndarray, rows: int) -> np.ndarray:
    return base[np.sort(np.random.default_rng(0).permutation(len(base))[:rows])]


def ef_construction(base: np.ndarray) -> int:
    """Graph builds over several GB take hours at the usual 200."""
    return 200 if base.nbytes < 2**30 else 100


class Peer(ABC):
    """One build configuration. `effort` is its main search setting and `depth` its rescoring shortlist."""

    efforts: ClassVar[tuple[int, int, int]] = (K, 64, 4096)  # least, first tried, most
    depths: ClassVar[Sequence[int]] = (0,)
    rescores: ClassVar[bool] = False  # whether it rescores from float32 rows
    borrows_rows: ClassVar[bool] = False  # whether those are left out of its saved files

    @abstractmethod
    def build(self, base: np.ndarray) -> Any: ...

    @abstractmethod
    def load(self, folder: Path, base: np.ndarray) -> Any: ...

    @abstractmethod
    def searcher(self, index: Any, effort: int, depth: int) -> Search:
        """A search on one thread, with everything that can be set up beforehand already done."""

    def save(self, index: Any, folder: Path) -> None:
        index.save(str(folder / "index"))


class Faiss(Peer):
    def save(self, index: Any, folder: Path) -> None:
        import faiss

        faiss.write_index(index, str(folder / "index"))

    def load(self, folder: Path, base: np.ndarray) -> Any:
        import faiss

        faiss.omp_set_num_threads(1)
        return faiss.read_index(str(folder / "index"))


@dataclass
class FaissIvf(Faiss):
    factory: Callable[[int, int], str]  # from the width and the number of lists
    table_a_probe: bool = False
    depths = (20, 40, 80, 160, 320, 640)
    efforts = (1, 128, 2048)
    rescores = borrows_rows = True

    def build(self, base: np.ndarray) -> Any:
        import faiss

        lists = list_count(len(base))
        index = faiss.index_factory(
            base.shape[1], self.factory(base.shape[1], lists), faiss.METRIC_INNER_PRODUCT
        )
        index.train(sample(base, 40 * lists))
        for rows in chunks(base, 100_000):
            index.add(rows)
        return index

    def load(self, folder: Path, base: np.ndarray) -> Any:
        import faiss

        codes, rows = super().load(folder, base), faiss.IndexFlatIP(base.shape[1])
        rows.add(base)
        return faiss.IndexRefine(codes, rows)

    def searcher(self, index: Any, effort: int, depth: int) -> Search:
        import faiss

        lists = faiss.extract_index_ivf(index.base_index)
        lists.nprobe = min(effort, lists.nlist)  # FastScan returns nonsense beyond that
        index.k_factor = depth / K
        # RaBitQ FastScan makes a table for every query and probe, and crashes once they pass 2 GiB.
        most = 2**30 // (4 * index.d * effort) if self.table_a_probe else math.inf

        def search(queries: np.ndarray) -> Any:
            if len(queries) <= most:
                return index.search(queries, K)[1]
            return np.vstack([index.search(part, K)[1] for part in chunks(queries, most)])

        return search


class FaissHnsw(Faiss):
    def build(self, base: np.ndarray) -> Any:
        import faiss

        index = faiss.index_factory(base.shape[1], "HNSW16,SQ8", faiss.METRIC_INNER_PRODUCT)
        index.hnsw.efConstruction = ef_construction(base)
        index.train(sample(base, 50_000))
        index.add(base)
        return index

    def searcher(self, index: Any, effort: int, depth: int) -> Search:
        index.hnsw.efSearch = effort
        return lambda queries: index.search(queries, K)[1]


class Rabitq(Peer):
    kind: ClassVar[str]

    def new(self, *args: Any, **options: Any) -> Any:
        import rabitqlib

        return getattr(rabitqlib, self.kind)(*args, seed=0, **options)

    def load(self, folder: Path, base: np.ndarray) -> Any:
        import rabitqlib

        return getattr(rabitqlib, self.kind).load(folder / "index")

    def searcher(self, index: Any, effort: int, depth: int) -> Search:
        return lambda queries: index.search(queries, K, effort, num_threads=1)[0]


class RabitqIvf(Rabitq):
    """1-bit codes in front of float32 rows."""

    kind = "IvfIndex"
    rescores = True
    efforts = (1, 128, 2048)

    def build(self, base: np.ndarray) -> Any:
        lists = list_count(len(base))
        index = self.new(base.shape[1], lists, nbits=32, metric="ip", routing="flat_rabitq")
        index.train(sample(base, 64 * lists))
        index.add(base, fast_quantization=True)
        return index


class RabitqHnsw(Rabitq):
    kind = "HnswIndex"

    def build(self, base: np.ndarray) -> Any:
        index = self.new(base.shape[1], nbits=7, M=16, ef_construction=ef_construction(base))
        index.add(base)  # fast_quantization would lower the ceiling on its recall
        return index


class SymphonyQg(Rabitq):
    kind = "SymqgIndex"

    def build(self, base: np.ndarray) -> Any:
        index = self.new(base.shape[1], nbits=8, max_degree=32, ef_construction=ef_construction(base))
        index.add(base)
        return index


class Scann(Peer):
    depths = (20, 40, 80, 160, 320, 640)
    efforts = (1, 48, 2048)
    rescores = True

    def build(self, base: np.ndarray) -> Any:
        import scann

        lists = list_count(len(base))
        builder = scann.scann_ops_pybind.builder(base, K, "dot_product").tree(
            lists,
            num_leaves_to_search=1,
            training_sample_size=40 * lists,
            min_partition_size=10,
            training_iterations=8,
            spherical=True,
            quantize_centroids=True,
            soar_lambda=1.5,
            overretrieve_factor=2.0,
        )
        # Wide rows rank well enough from one bit a dimension, but only without the anisotropic loss.
        block, loss = (2, 0.2) if base.shape[1] < 768 else (4, math.nan)
        builder = builder.score_ah(
            block, anisotropic_quantization_threshold=loss, training_sample_size=30_000
        )
        builder.set_n_training_threads(CORES)
        return builder.reorder(100).build()

    def save(self, index: Any, folder: Path) -> None:
        index.serialize(str(folder), relative_path=True)

    def load(self, folder: Path, base: np.ndarray) -> Any:
        import scann

        return scann.scann_ops_pybind.load_searcher(str(folder))

    def searcher(self, index: Any, effort: int, depth: int) -> Search:
        def search(queries: np.ndarray) -> Any:
            if len(queries) == 1:
                return index.search(queries[0], K, depth, effort)[0]
            return index.search_batched(queries, K, depth, effort)[0]

        return search


class Turbovec(Peer):
    """A full scan with no search setting. Its effort here is a shortlist that NumPy rescores."""

    efforts = (K, 12, 160)
    rescores = borrows_rows = True

    def build(self, base: np.ndarray) -> Any:
        import turbovec

        index = turbovec.TurboQuantIndex(base.shape[1], 4)
        index.calibrate(sample(base, 10_000))
        for rows in chunks(base, 100_000):
            index.add(rows)
        return index

    def save(self, index: Any, folder: Path) -> None:
        index.write(str(folder / "index"))

    def load(self, folder: Path, base: np.ndarray) -> Any:
        os.environ["RAYON_NUM_THREADS"] = "1"  # its only thread setting, read once
        import turbovec

        index = turbovec.TurboQuantIndex.load(str(folder / "index"))
        index.prepare()
        return index, base

    def searcher(self, index: Any, effort: int, depth: int) -> Search:
        codes, base = index

        def search(queries: np.ndarray) -> Any:
            ids = codes.search(queries, effort)[1]
            scores = np.einsum("qkd,qd->qk", base[ids], queries)
            return np.take_along_axis(ids, np.argsort(-scores)[:, :K], 1)

        return search


class Usearch(Peer):
    def build(self, base: np.ndarray) -> Any:
        from usearch.index import Index

        # bfloat16 is its own choice on current CPUs; int8 is faster but stops short of recall 0.95.
        index = Index(ndim=base.shape[1], metric="ip", dtype="bf16", expansion_add=ef_construction(base))
        index.add(np.arange(len(base)), base, threads=CORES)
        return index

    def load(self, folder: Path, base: np.ndarray) -> Any:
        from usearch.index import Index

        return Index.restore(str(folder / "index"))

    def searcher(self, index: Any, effort: int, depth: int) -> Search:
        index.expansion_search = effort
        return lambda queries: index.search(queries, K, threads=1).keys


# In build order: the likely fastest searchers first.
PEERS: dict[str, Peer] = {
    "symphonyqg": SymphonyQg(),
    "rabitq-ivf": RabitqIvf(),
    "faiss-ivf-rabitq": FaissIvf(lambda dim, lists: f"RR,IVF{lists},RaBitQfs", table_a_probe=True),
    "faiss-ivf-pq": FaissIvf(lambda dim, lists: f"IVF{lists},PQ{dim // (2 if dim < 768 else 4)}x4fsr"),
    "faiss-hnsw": FaissHnsw(),
    "scann": Scann(),
    "rabitq-hnsw": RabitqHnsw(),
    "turbovec": Turbovec(),
    "usearch": Usearch(),
}


def folder_of(name: str, data: Dataset) -> Path:
    return data.folder / "peers" / name


def built(name: str, data: Dataset) -> dict[str, float] | None:
    """The record of a finished build, if there is one."""
    record = folder_of(name, data) / "build.json"
    return json.loads(record.read_text()) if record.exists() else None


def timed_build(name: str, data: Dataset) -> tuple[Any, dict[str, float]]:
    base = data.base
    return timed(lambda: PEERS[name].build(base))


def build_and_save(name: str, data: Dataset) -> dict[str, float]:
    """The record is written last, so an interrupted build starts again."""
    folder = folder_of(name, data)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    index, record = timed_build(name, data)
    PEERS[name].save(index, folder)
    record["bytes"] = folders.disk_bytes(folder) + PEERS[name].borrows_rows * data.base.nbytes
    (folder / "build.json").write_text(json.dumps(record))
    return record
