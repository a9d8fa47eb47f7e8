"""Full scans by the codes alone, encoding speed, and a known result."""

import tempfile
from argparse import Namespace
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import faiss
import numba
import numpy as np

import bitsieve
from benchmarks import folders, ours, report
from benchmarks.datasets import Dataset, chunks, nearest, recall
from benchmarks.measure import (
    CORES,
    Search,
    batch_rate,
    best_seconds,
    isolated,
    parallel_seconds,
    single_rate,
)
from benchmarks.report import Row
from benchmarks.scan_peers import faiss_search, numkong_search

THREADS = sorted({1, CORES})
SMALL_ROWS = 20_000
ENCODED_ROWS = 100_000
# Each encoding's peers, with the speed-up wanted for one query a call and for a batch.
RIVALS: dict[str, dict[str, tuple[float | None, float]]] = {
    "int8": {"faiss SQ8": (2, 2), "NumKong int8": (None, 2)},
    "binary": {"faiss BinaryFlat": (1, 2)},
    "rabitq": {"faiss PQ FastScan": (1.2, 2), "faiss RaBitQ FastScan": (1.2, 2)},
    "pq": {"faiss PQ FastScan": (1.2, 2)},
}


def plan_fields(encoding: str, dim: int) -> ours.Fields:
    sizes = {"rabitq": {"bits": 1}, "pq": {"bits": 4, "code_bytes": dim // 8}}
    return {"encoding": encoding, "partitions": 0, "rescore": None, "shortlist": 0} | sizes.get(encoding, {})


def milliseconds(on: Callable[[int], Search], data: Dataset, args: Namespace) -> dict[tuple[int, str], float]:
    queries, times = data.queries, {}
    for threads in THREADS:
        search = on(threads)
        search(queries[:2])
        times[threads, "single"] = 1000 / single_rate(search, queries, args.budget)
        times[threads, "batch"] = 1000 / batch_rate(search, queries[: args.batch], args.budget)
    return times


def time_peer(name: str, data: Dataset, args: Namespace) -> dict[tuple[int, str], float]:
    return milliseconds(
        faiss_search(name, data) if name.startswith("faiss") else numkong_search(data), data, args
    )


def time_ours(path: Path, data: Dataset, args: Namespace) -> tuple[dict[tuple[int, str], float], int]:
    def on(threads: int) -> Search:
        return ours.searcher(bitsieve.open(path, threads=threads), shortlist=0)

    with bitsieve.open(path) as index:
        return milliseconds(on, data, args), index.info()["code_bytes"]


@numba.njit(nogil=True)
def _read(words: np.ndarray) -> int:
    total = 0
    for i in range(len(words)):
        total ^= words[i]
    return total


def memory_bandwidth() -> dict[int, float]:
    """Bytes a second that a plain vectorised loop reads from an array far larger than the caches."""
    words = np.ones(2**26, np.int64)
    _read(words[:1])
    return {n: words.nbytes / parallel_seconds(_read, np.array_split(words, n), 1) for n in THREADS}


def scans(data: Dataset, args: Namespace, bandwidth: dict[int, float]) -> list[Row]:
    rows, theirs = [], {}
    for encoding in (part for part in args.parts if part in RIVALS):
        path = ours.index_path(data, plan_fields(encoding, data.base.shape[1]) | args.plan, args.rebuild)
        mine, code_bytes = isolated(time_ours, path, data, args)
        for peer, goals in RIVALS[encoding].items():
            theirs[peer] = theirs.get(peer) or isolated(time_peer, peer, data, args)
            for (threads, mode), ms in mine.items():
                if goal := goals[mode == "batch"]:
                    read = data.rows * code_bytes / (ms / 1000) / bandwidth[threads]
                    rows.append(
                        {
                            "encoding": encoding,
                            "against": peer,
                            "threads": threads,
                            "mode": mode,
                            "ours ms": ms,
                        }
                        | {
                            "theirs ms": theirs[peer][threads, mode],
                            "ratio": theirs[peer][threads, mode] / ms,
                        }
                        | {"goal": goal, "share of bandwidth": read if mode == "single" else None}
                    )
    return rows


def encoding_speed(data: Dataset, budget: float) -> list[Row]:
    """Our encoder rotates, as RaBitQ requires; faiss leaves that to a transform, so it is timed both ways."""
    from threadpoolctl import threadpool_limits

    from bitsieve.codes.codec import Codec

    base = data.base[:ENCODED_ROWS].copy()
    codec = Codec.fit(bitsieve.Plan(encoding="rabitq"), "cosine", base[:10_000])
    codec.encode(base[:100])
    rows = []
    for threads in THREADS:
        with threadpool_limits(1), ThreadPoolExecutor(threads) as pool:
            mine = best_seconds(lambda pool=pool: list(pool.map(codec.encode, chunks(base, 2000))), budget)
        for factory in ("RaBitQ", "RR,RaBitQ"):
            index = faiss.index_factory(base.shape[1], factory, faiss.METRIC_INNER_PRODUCT)
            index.train(base[:10_000])
            with threadpool_limits(threads):
                theirs = best_seconds(lambda index=index: index.sa_encode(base), budget)
            rows.append(
                {"against": f"faiss {factory}", "threads": threads, "ours rows/s": len(base) / mine}
                | {"theirs rows/s": len(base) / theirs, "ratio": theirs / mine, "goal": 2}
            )
    return rows


def known_result() -> list[Row]:
    """Clustered noise, 256 plain sign bits and a shortlist of 200, by us and by NumPy."""
    rng = np.random.default_rng(0)

    def unit(rows: np.ndarray) -> np.ndarray:
        return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32)

    base = unit(
        rng.standard_normal((50, 1024))[rng.integers(50, size=20_000)] + rng.normal(0, 0.6, (20_000, 1024))
    )
    queries = unit(base[:200] + rng.normal(0, 0.05, (200, 1024)))
    truth = nearest(queries, [base]).ids
    reference = nearest(np.sign(queries[:, :256]), [np.sign(base[:, :256])], 200).ids
    fields = {"encoding": "binary", "dims": 256, "center": False, "rotate": False, "partitions": 0}
    with tempfile.TemporaryDirectory(dir=folders.cache()) as folder:
        ours.build(path := Path(folder) / "known.idx", base, fields)
        with bitsieve.open(path) as index:
            found, size = ours.searcher(index, shortlist=200)(queries), index.info()["code_bytes"]
    return [
        {
            "code bytes": size,
            "ours": recall(found, truth),
            "NumPy": recall(reference, truth),
            "goal": "about 0.75",
        }
    ]


def run(args: Namespace) -> None:
    if set(args.parts) & set(RIVALS):
        bandwidth = memory_bandwidth()
        rows = [{"threads": threads, "GB/s": rate / 1e9} for threads, rate in bandwidth.items()]
        report.publish("bandwidth", "Memory bandwidth", rows)
        for size in sorted({min(SMALL_ROWS, args.data.rows), args.data.rows}):
            data = Dataset(args.data.source, size)
            title = f"{data.name}: full scan, ms a query, batches of {args.batch}"
            report.publish(f"scan-{data.name}", title, scans(data, args, bandwidth))
    if "encode" in args.parts:
        report.publish("encode", "Encoding to RaBitQ", isolated(encoding_speed, args.data, args.budget))
    if "known" in args.parts:
        report.publish("known", "The known result: recall@10", isolated(known_result))
