"""A live index: filters, upserts, the cost of string ids, and feeding in small batches."""

import os
import shutil
import tempfile
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import bitsieve
from benchmarks import filters, folders, lance, ours, report, sweep
from benchmarks.datasets import Dataset, chunks, recall
from benchmarks.measure import isolated, seconds
from benchmarks.metadata import columns, row_numbers
from benchmarks.report import Row

UPSERTS = {1: 150, 1000: 40}  # rows a call: calls


def upsert_ms(upsert: Callable[..., Any], data: Dataset, given: Row) -> dict[int, float]:
    """The mean, not the median, so that occasional flushes and merges count."""
    rng, means = np.random.default_rng(0), {}
    for size, calls in UPSERTS.items():
        times = []
        for _ in range(calls + 3):
            rows = rng.choice(data.rows, min(size, data.rows), replace=False)
            vectors = data.base[rng.integers(data.rows, size=len(rows))]
            ids, metadata = [given["ids"][row] for row in rows], given["metadata"].take(rows)
            times.append(seconds(partial(upsert, vectors, ids=ids, metadata=metadata)))
        means[size] = 1000 * float(np.mean(times[3:]))  # the first calls load kernels and fill caches
    return means


def upserts(path: Path, data: Dataset) -> list[Row]:
    given = columns(data)
    with tempfile.TemporaryDirectory(dir=folders.cache()) as folder:
        our_copy = shutil.copytree(path, Path(folder) / "ours.idx")
        their_copy = shutil.copytree(lance.table_path(data, **given), Path(folder) / "lancedb")
        os.sync()  # or the first timed sync would wait for the copies
        with bitsieve.open(our_copy, threads=1) as index:
            mine = upsert_ms(index.upsert, data, given)
        theirs = upsert_ms(partial(lance.upsert, lance.open_table(their_copy)), data, given)
    return [
        {"index rows": data.rows, "rows a call": size, "ours ms": mine[size], "LanceDB ms": theirs[size]}
        | {"ratio": theirs[size] / mine[size], "goal": 2}
        for size in UPSERTS
    ]


def slowdown(paths: dict[str, Path], data: Dataset, budget: float, goal: float) -> list[Row]:
    """Default searches of each index, with their time relative to the first's."""
    rows: list[Row] = []
    for name, path in paths.items():
        with bitsieve.open(path, threads=1) as index:
            search = ours.searcher(index)
            found = map(row_numbers, search(data.queries))
            rows.append(
                {"index": name, "recall": recall(found, data.truth)} | sweep.rates(search, data, budget)
            )
    for row in rows[1:]:
        row |= {f"{mode} slowdown": rows[0][mode] / row[mode] for mode in sweep.MODES} | {
            "goal": f"under {goal}"
        }
    return rows


def fed(data: Dataset, args: Namespace) -> list[Row]:
    with tempfile.TemporaryDirectory(dir=folders.cache()) as folder:
        paths = {"bulk": Path(folder) / "bulk.idx", "fed": Path(folder) / "fed.idx"}
        bulk = ours.build(paths["bulk"], data.base, args.plan)["wall_seconds"]
        plan = bitsieve.Plan.from_dict(args.plan)
        with bitsieve.create(paths["fed"], dim=data.base.shape[1], plan=plan) as index:
            batches = zip(chunks(data.base, args.fed_batch), chunks(np.arange(data.rows), args.fed_batch))
            feeding = seconds(lambda: [index.add(vectors, ids=ids) for vectors, ids in batches])
        rows = slowdown(paths, data, args.budget, 1.3)
    return [row | {"seconds to fill": took} for row, took in zip(rows, (bulk, feeding))]


def run(args: Namespace) -> None:
    data = args.data

    def publish(part: str, title: str, rows: list[Row]) -> None:
        report.publish(f"live-{part}-{data.name}", f"{data.name}: {title}", rows)

    if set(args.parts) - {"fed"}:
        path = ours.index_path(data, args.plan, args.rebuild, columns)
    if "filters" in args.parts:
        rows = isolated(filters.compare, path, data, args.queries, args.budget)
        publish("filters", "filtered search, one query a call, peers at recall 0.95", rows)
    if "upserts" in args.parts:
        small = Dataset(data.source, data.rows // 10)
        rows = isolated(upserts, ours.index_path(small, args.plan, args.rebuild, columns), small)
        publish("upserts", "upserts of existing ids", rows + isolated(upserts, path, data))
    if "ids" in args.parts:
        paths = {"row numbers": ours.index_path(data, args.plan, args.rebuild), "string ids, metadata": path}
        publish("ids", "queries a second, unfiltered", isolated(slowdown, paths, data, args.budget, 1.15))
    if "fed" in args.parts:
        prefix = Dataset(data.source, min(args.fed_rows, data.rows))
        title = f"queries a second, {prefix.rows:,} rows fed {args.fed_batch} at a time"
        publish("fed", title, isolated(fed, prefix, args))
