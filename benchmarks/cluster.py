"""What a cluster on a local Ray costs against one process on the same cores, and a sizing projection."""

import math
import tempfile
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

import bitsieve
from benchmarks import ours, report
from benchmarks.datasets import Dataset, recall
from benchmarks.measure import CORES, batch_rate, single_rate, timed
from bitsieve.cluster.runtime import connect
from bitsieve.units import format_bytes

SIZES = {"100M": 10**8, "1B": 10**9, "10B": 10**10}
SHARD_ROWS = 50_000_000


def _searches(index: Any, data: Dataset, budget: float) -> report.Row:
    search, queries = ours.searcher(index), data.queries
    return {
        "recall@10": recall(search(queries), data.truth),
        "batch queries/s": batch_rate(search, queries, budget),
        "single query ms": 1000 / single_rate(search, queries, budget),
    }


def _sizing(info: dict[str, Any], build_seconds: float) -> list[report.Row]:
    return [
        {
            "rows": name,
            "shards": math.ceil(rows / SHARD_ROWS),
            "RAM": format_bytes(info["ram_bytes"] * rows // info["rows"]),
            "disk": format_bytes(info["disk_bytes"] * rows // info["rows"]),
            "build core-hours": build_seconds * CORES * rows / info["rows"] / 3600,
        }
        for name, rows in SIZES.items()
    ]


def run(args: Namespace) -> None:
    data, plan = args.data, bitsieve.Plan.from_dict(args.plan)
    single = ours.index_path(data, args.plan, args.rebuild)
    with bitsieve.open(single, threads=CORES) as index:  # before Ray starts, so that it has the cores
        one = {"build s": ours.build_record(single)["wall_seconds"]} | _searches(index, data, args.budget)
    connect(None)
    with tempfile.TemporaryDirectory(dir=data.folder) as name:
        parts = Path(name, "parts")
        parts.mkdir()
        for number, rows in enumerate(np.array_split(data.base, 2 * CORES)):
            np.save(parts / f"part-{number}.npy", rows)
        cluster, times = timed(
            lambda: bitsieve.cluster.build(Path(name, "cluster"), parts, shards=args.shards, plan=plan)
        )
        many = {"build s": times["wall_seconds"]} | _searches(cluster, data, args.budget)
        info = cluster.info()
        cluster.stop()
    overhead = {
        "share of throughput (goal 0.8)": many["batch queries/s"] / one["batch queries/s"],
        "added ms (goal 3)": many["single query ms"] - one["single query ms"],
    }
    rows = [{"case": "one process"} | one, {"case": f"{args.shards} shards"} | many | overhead]
    report.publish("cluster", f"{data.name} on {CORES} cores", rows)
    title = f"A linear projection from {info['rows']:,} rows of {info['dim']} dimensions"
    report.publish("cluster-sizing", title, _sizing(info, many["build s"]))
