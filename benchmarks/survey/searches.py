"""Searches and builds of many shapes against faiss, and of many states against a fresh index."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import bitsieve
from benchmarks.datasets import chunks, recall
from benchmarks.measure import Search, batch_rate, isolated, seconds, single_rate, timed
from benchmarks.ours import searcher
from benchmarks.report import Row, gap, note
from benchmarks.survey import data

_KS = (1, 10, 100, 1000)
_RATES = {"one query": single_rate, "batch": batch_rate}


@dataclass(frozen=True)
class Shape:
    rows: int
    dim: int = 384
    metric: str = "cosine"
    encodings: tuple[str, ...] = ("auto",)
    ks: tuple[int, ...] = (10,)
    label: str = ""


class Faiss:
    """An exact scan and IVF PQ FastScan with refinement; the faster one at a recall is the reference."""

    def __init__(self, base: np.ndarray, metric: str) -> None:
        import faiss

        (rows, dim), kind = base.shape, faiss.METRIC_L2 if metric == "l2" else faiss.METRIC_INNER_PRODUCT
        self.exact, self.lists = faiss.IndexFlat(dim, kind), max(1, min(int(2 * rows**0.5), rows // 80))
        self.exact.add(base)
        self._codes = faiss.index_factory(
            dim, f"IVF{self.lists},PQ{dim // (2 if dim < 768 else 4)}x4fsr", kind
        )
        self._codes.pq.cp.min_points_per_centroid = 1  # or a small index prints a warning for each subspace
        self.build_seconds = seconds(
            lambda: (self._codes.train(base[: 40 * self.lists]), self._codes.add(base))
        )
        self._refined = faiss.IndexRefine(self._codes, self.exact)

    def searches(self, queries: np.ndarray, truth: np.ndarray, wanted: float) -> Iterator[tuple[str, Search]]:
        k = truth.shape[1]
        yield "faiss Flat", lambda queries: self.exact.search(queries, k)[1]
        for depth in (2 * k + 20, 5 * k + 100) if wanted <= 0.99 else ():
            self._refined.k_factor = depth / k
            for probes in np.unique(np.geomspace(1, self.lists, 20).astype(int)).tolist():
                self._codes.nprobe = probes
                if recall(self._refined.search(queries, k)[1], truth, k) >= wanted:
                    yield "faiss IVF PQ", lambda queries: self._refined.search(queries, k)[1]
                    break


def _times(search: Search, queries: np.ndarray, budget: float) -> dict[str, float]:
    search(queries)
    return {mode: 1 / rate(search, queries, budget) for mode, rate in _RATES.items()}


def _compare(shape: Shape, folder: Path, budget: float) -> list[Row]:
    import faiss

    base, queries = (
        data.vectors(shape.rows, shape.dim, unit=shape.metric == "cosine"),
        data.queries(shape.dim),
    )
    peer, rows = Faiss(base, shape.metric), []
    neighbours = peer.exact.search(queries, min(max(shape.ks), shape.rows))[1]
    faiss.omp_set_num_threads(1)
    for encoding in shape.encodings:
        name = f"{shape.rows:,} x {shape.dim}, {shape.metric}, {encoding}{shape.label}"
        note(name)
        path, options = folder / name, {"metric": shape.metric, "progress": False}
        warm_up = bitsieve.Plan("nested" if encoding == "auto" else encoding, partitions=16)
        bitsieve.build(folder / f"{name} compiled", base[:1000, :32], plan=warm_up, **options).close()
        _, took = timed(lambda: bitsieve.build(path, base, plan=bitsieve.Plan(encoding), **options))  # noqa: B023
        rows.append(gap(f"build {name}", took["wall_seconds"], "faiss IVF PQ", peer.build_seconds))
        with bitsieve.open(path, threads=1) as index:
            for k in shape.ks:
                search, truth = searcher(index, k), neighbours[:, :k]
                reached, mine = recall(search(queries), truth, k), _times(search, queries, budget)
                wanted = reached if encoding.startswith("float") else min(reached, 0.99)  # floats are exact
                rivals = [
                    (rival, _times(theirs, queries, budget))
                    for rival, theirs in peer.searches(queries, truth, wanted)
                ]
                for mode in _RATES:
                    best, rival = min((times[mode], rival) for rival, times in rivals)
                    rows.append(gap(f"{mode}, k={k}, {name}", mine[mode], rival, best) | {"recall": reached})
    return rows


def shapes(folder: Path, rows: int, budget: float) -> list[Row]:
    """One thing at a time differs from the usual: width, k, metric, encoding or instruction set."""
    usual = Shape(rows // 20)
    cases = [replace(usual, dim=dim) for dim in (96, 1536, 3072)]
    cases += [replace(usual, ks=_KS), replace(usual, metric="dot"), replace(usual, metric="l2")]
    cases += [replace(usual, encodings=("float32", "float16", "int8", "binary", "rabitq", "pq", "nested"))]
    results = [row for case in cases for row in isolated(_compare, case, folder, budget)]
    with mock.patch.dict(os.environ, BITSIEVE_SIMD="avx2", FAISS_SIMD_LEVEL="AVX2", FAISS_OPT_LEVEL="avx2"):
        narrow = replace(usual, encodings=("auto", "int8", "nested"), label=", AVX2")
        return results + isolated(_compare, narrow, folder, budget)


def sizes(folder: Path, rows: int, budget: float) -> list[Row]:
    return [row for count in (1000, rows) for row in isolated(_compare, Shape(count, ks=_KS), folder, budget)]


def states(folder: Path, rows: int, budget: float) -> list[Row]:
    """Each index holds the same live rows as a fresh build, which is the reference."""
    count, queries = rows // 10, data.queries(384)
    base, more = data.vectors(count, 384), data.vectors(count, 384, seed=2)
    records = [{"year": 2000 + row % 25, "title": f"Row {row}"} for row in range(count)]

    def build(name: str, vectors: np.ndarray, **columns: Any) -> bitsieve.Index:
        bitsieve.build(folder / name, vectors, progress=False, **columns).close()
        return bitsieve.open(folder / name, threads=1, progress=False)

    fresh, halved = build("fresh", base), build("halved", np.vstack([base, more]))
    for ids in chunks(np.arange(count, 2 * count), count // 10):
        halved.delete(ids)
    fed = build("fed", base[: count * 2 // 3])
    for vectors in chunks(base[count * 2 // 3 :], 300):
        fed.add(vectors)
    named = build("named", base, ids=[f"doc-{row}" for row in range(count)], metadata=records)
    cases = {
        "half the rows deleted": searcher(halved),
        f"{fed.info()['segments']} segments": searcher(fed),
        "string ids": searcher(named),
        "returning metadata": searcher(named, metadata=True),
        "returning vectors": searcher(fresh, vectors=True),
        "a filter that keeps a fifth": searcher(named, where={"year": {"$lt": 2005}}),
        "float64 queries": lambda queries: searcher(fresh)(queries.astype(np.float64)),
        "queries as lists": lambda queries: fresh.search(queries.tolist()),
    }
    results = []
    for name, search in cases.items():
        plain, mine = _times(searcher(fresh), queries, budget), _times(search, queries, budget)
        results += [gap(f"{mode}, {name}", mine[mode], "a plain search", plain[mode]) for mode in _RATES]
    return results
