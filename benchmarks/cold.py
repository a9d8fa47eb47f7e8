"""Searching with the rescoring rows evicted from the page cache, against a plain memory map."""

import os
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import bitsieve
from benchmarks import ours, report
from benchmarks.measure import one_by_one, seconds
from benchmarks.report import Row

QUERIES = 40


def evict(path: Path) -> None:
    """Drop the rescoring rows' pages. Any that a process has touched through a live mapping stay."""
    for file in path.rglob("*.rows"):
        with open(file, "rb") as handle:
            os.fsync(handle)  # dirty pages cannot be dropped
            os.posix_fadvise(handle.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def evicted(path: Path, jobs: list[Callable[[], Any]]) -> Row:
    """Evicts before every job. The bytes read show whether the disk was really used."""
    times, before = [], psutil.Process().io_counters().read_bytes
    for job in jobs:
        evict(path)
        times.append(seconds(job))
    read = psutil.Process().io_counters().read_bytes - before
    return {"median ms": 1000 * float(np.median(times)), "KB read": read / len(jobs) / 1000}


def latencies(path: Path, queries: np.ndarray, **settings: Any) -> tuple[Row, Row]:
    """Cold, then warm. No other handle on the index may be open."""
    evict(path)
    with bitsieve.open(path, threads=1) as index:
        search = ours.searcher(index, **settings)
        # Only the rescoring rows should be cold: fault in the codes and load the kernels first.
        one_by_one(ours.searcher(index, shortlist=0), queries)
        search(queries[-1:])
        jobs = [partial(search, query) for query in queries[:QUERIES, None]]
        cold = evicted(path, jobs)
        one_by_one(search, queries[:QUERIES])
        return cold, {"median ms": 1000 * float(np.median([seconds(job) for job in jobs]))}


def plain_map(path: Path, row_bytes: int, shortlist: int) -> Row:
    """Reads the index's own file, so that the disk and the layout are the same."""
    file, rng = max(path.rglob("*.rows"), key=lambda file: file.stat().st_size), np.random.default_rng(0)
    shape = (file.stat().st_size // row_bytes, row_bytes)

    def read() -> None:
        np.memmap(file, np.uint8, "r", shape=shape)[np.sort(rng.integers(shape[0], size=shortlist))]

    return evicted(path, [read] * (QUERIES // 4))


def run(args: Namespace) -> None:
    data = args.data
    path = ours.index_path(data, args.plan, args.rebuild)
    row_bytes = sum(file.stat().st_size for file in path.rglob("*.rows")) // data.rows
    cold, warm = latencies(path, data.queries, shortlist=args.shortlist)
    default_cold, default_warm = latencies(path, data.queries)
    plain = plain_map(path, row_bytes, args.shortlist)
    rows = [
        {"case": f"np.memmap, {args.shortlist} random rows, cold"} | plain,
        {"case": f"whole search, shortlist {args.shortlist}, cold"}
        | cold
        | {"ratio": plain["median ms"] / cold["median ms"], "goal": 4},
        {"case": f"whole search, shortlist {args.shortlist}, warm"} | warm,
        {"case": "default search, cold"} | default_cold,
        {"case": "default search, warm"} | default_warm,
    ]
    report.publish(f"cold-{data.name}", f"{data.name}: rescoring rows evicted before each query", rows)
