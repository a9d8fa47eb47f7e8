"""Ten million streamed rows, really built and searched: memory, recall and latency."""

import shutil
import tempfile
import threading
from argparse import Namespace
from pathlib import Path

import numpy as np
import psutil

import bitsieve
from benchmarks import cold, folders, generator, ours, report
from benchmarks.datasets import nearest, recall
from benchmarks.measure import isolated, one_by_one
from benchmarks.report import Row

QUERIES = 200
WARM_UP_ROWS = 20_000
GB = 1e9


def true_neighbours(rows: int, queries: np.ndarray) -> np.ndarray:
    path = folders.cache() / "generated" / f"stream-truth-{rows}.npy"
    if not path.exists():
        np.save(path, nearest(queries, generator.fitted("base").stream(rows)).ids)
    return np.load(path)


def check_disk(rows: int, dim: int, fields: ours.Fields) -> None:
    width = {"float32": 4, "float16": 2, "int8": 1, None: 0}[fields["rescore"]]
    # Twice the rows, since a streamed build may hold a spooled copy beside the final one.
    needed, free = rows * dim * (2 * width + 0.3), shutil.disk_usage(folders.cache()).free
    if free < needed:
        raise SystemExit(f"This needs {needed / GB:.0f} GB of free disk and there are {free / GB:.0f}.")


def build(path: Path, rows: int, fields: ours.Fields) -> Row:
    process, done, peak = psutil.Process(), threading.Event(), {"all": 0, "anonymous": 0}

    def watch() -> None:
        while not done.wait(0.02):
            memory = process.memory_info()
            peak["all"] = max(peak["all"], memory.rss)
            peak["anonymous"] = max(peak["anonymous"], memory.rss - memory.shared)

    threading.Thread(target=watch, daemon=True).start()
    times = ours.build(path, generator.fitted("base").stream(rows), fields)
    done.set()
    return {
        "build seconds, with generating the rows": times["wall_seconds"],
        "build peak RSS, GB (goal: under 4)": peak["all"] / GB,
        "build peak anonymous memory, GB": peak["anonymous"] / GB,
    }


def resident() -> int:
    """Anonymous memory and mapped files, but not the rescoring rows, which are only page cache."""
    return sum(m.anonymous if m.path.endswith(".rows") else m.rss for m in psutil.Process().memory_maps())


def search(path: Path, small: Path, queries: np.ndarray, truth: np.ndarray) -> Row:
    # Searching a small index first puts the interpreter and the compiler into the baseline.
    with bitsieve.open(small, threads=1) as index:
        one_by_one(ours.searcher(index), queries[:2])
    baseline = resident()
    with bitsieve.open(path, threads=1) as index:
        found = one_by_one(ours.searcher(index), queries[:QUERIES])
        # A few queries touch a few lists; a server ends up touching them all.
        one_by_one(ours.searcher(index, shortlist=0), queries[QUERIES:])
        total, info = resident(), index.info()
    evicted, warm = cold.latencies(path, queries[:QUERIES])
    return {
        "recall@10 by default (goal: 0.95)": recall(found, truth),
        "resident, whole process, GB (goal: under 2)": total / GB,
        "resident, added by the index, GB": (total - baseline) / GB,
        "ram_bytes, GB": info["ram_bytes"] / GB,
        "added / ram_bytes (goal: 0.9 to 1.1)": (total - baseline) / info["ram_bytes"],
        "disk, GB": info["disk_bytes"] / GB,
        "warm median ms": warm["median ms"],
        "cold median ms": evicted["median ms"],
        "cold KB read a query": evicted["KB read"],
    }


def run(args: Namespace) -> None:
    fields, queries = {"rescore": "int8"} | args.plan, generator.fitted("queries").take(3000)
    check_disk(args.rows, queries.shape[1], fields)
    truth = isolated(true_neighbours, args.rows, queries[:QUERIES])
    if args.truth_only:
        return
    with tempfile.TemporaryDirectory(dir=folders.cache()) as folder:
        path, small = Path(folder) / "large.idx", Path(folder) / "small.idx"
        isolated(build, small, WARM_UP_ROWS, fields | {"partitions": 64})
        results = isolated(build, path, args.rows, fields)
        report.note(f"built: {results}")
        results |= isolated(search, path, small, queries, truth)
    title = f"{args.rows:,} x {queries.shape[1]}, {fields}"
    report.publish(f"large-{args.rows}", title, report.listing(results))
