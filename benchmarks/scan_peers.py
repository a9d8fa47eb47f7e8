"""Peers that scan every row. Each `*_search` returns a function from a thread count to a search."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import faiss
import numpy as np

from benchmarks.datasets import Dataset, K, chunks
from benchmarks.measure import Search
from benchmarks.peers import sample

FACTORIES = {"faiss SQ8": "SQ8", "faiss PQ FastScan": "PQ{nibbles}x4fs", "faiss RaBitQ FastScan": "RaBitQfs"}


def faiss_index(name: str, data: Dataset) -> Any:
    path, base = data.folder / f"{name.replace(' ', '-')}.faiss", data.base
    if path.exists():
        return faiss.read_index(str(path))
    dim = base.shape[1]
    index = faiss.index_factory(dim, FACTORIES[name].format(nibbles=dim // 4), faiss.METRIC_INNER_PRODUCT)
    index.train(sample(base, 2000))  # scan speed does not depend on how good the codebooks are
    for rows in chunks(base, 100_000):
        index.add(rows)
    faiss.write_index(index, str(path.with_suffix(".part")))
    path.with_suffix(".part").rename(path)
    return index


def faiss_search(name: str, data: Dataset) -> Callable[[int], Search]:
    binary = name not in FACTORIES
    if binary:
        index = faiss.IndexBinaryFlat(data.base.shape[1])
        for rows in chunks(data.base):
            index.add(np.packbits(rows > 0, axis=1))
    else:
        index = faiss_index(name, data)

    def on(threads: int) -> Search:
        faiss.omp_set_num_threads(threads)
        return lambda queries: index.search(np.packbits(queries > 0, axis=1) if binary else queries, K)[1]

    return on


def numkong_search(data: Dataset) -> Callable[[int], Search]:
    """Dot products only: NumKong has no top-k, and NumPy's would be unfair to it."""
    import numkong

    scale = 127 / np.abs(data.base[:1000]).max()

    def int8(rows: np.ndarray) -> np.ndarray:
        return (rows * scale).clip(-127, 127).astype(np.int8)

    # Blocks that stay in the L2 cache while all the queries pass over them.
    blocks = [numkong.dots_pack(int8(rows)) for rows in chunks(data.base, 512)]

    def on(threads: int) -> Search:
        pool = ThreadPoolExecutor(threads)

        def search(queries: np.ndarray) -> None:
            codes = int8(queries)

            def share(first: int) -> None:
                for block in blocks[first::threads]:
                    numkong.dots_packed(codes, block)

            list(pool.map(share, range(threads)))

        return search

    return on
