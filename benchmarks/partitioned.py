"""Queries a second at recall@10 of 0.95 and 0.99, with size, thread scaling and build time."""

from argparse import Namespace
from functools import partial
from pathlib import Path

import numpy as np

import bitsieve
from benchmarks import ours, peers, report, sweep
from benchmarks.datasets import Dataset, chunks, recall
from benchmarks.measure import batch_rate, isolated, one_by_one, parallel_seconds
from benchmarks.report import Row, ratio
from benchmarks.sweep import MODES, TARGETS

RECALLS = (0.7, 0.8, 0.85, 0.9, 0.93, 0.95, 0.97, 0.98, 0.99, 0.995, 0.999)
OURS = {"float32": "bitsieve", "int8": "bitsieve int8"}


def our_curve(path: Path, data: Dataset, budget: float) -> Row:
    def point(**settings: float) -> Row:
        search = ours.searcher(index, **settings)
        # The untimed pass also compiles, calibrates and brings the rescoring rows into the page cache.
        return {"recall": recall(search(data.queries), data.truth)} | sweep.rates(search, data, budget)

    with bitsieve.open(path, threads=1) as index:
        default, points = point(), []
        for asked in RECALLS:
            points.append({"asked": asked} | point(recall=asked))
            if points[-1]["recall"] >= TARGETS[-1]:
                break
        info = index.info()
    sizes = {"ram_bytes": info["ram_bytes"], "total_bytes": info["disk_bytes"]}
    return {"points": points, "default": default, "build": ours.build_record(path)} | sizes


def thread_scaling(path: Path, data: Dataset, budget: float) -> Row:
    queries = data.queries
    with bitsieve.open(path, threads=1) as one, bitsieve.open(path, threads=2) as two:
        for index in (one, two):  # compile, calibrate and fault in
            one_by_one(ours.searcher(index), queries[:2])
            ours.searcher(index)(queries)
        batches = [batch_rate(ours.searcher(index), queries, 2 * budget) for index in (one, two)]
        caller = partial(one_by_one, ours.searcher(one))
        callers = [parallel_seconds(caller, np.array_split(queries, n), 2 * budget) for n in (1, 2)]
    return {"batch": batches[1] / batches[0], "callers": callers[0] / callers[1]}


def fresh_build(name: str, data: Dataset) -> Row:
    return peers.timed_build(name, data)[1]


def speed_table(curves: dict[str, Row], data: Dataset) -> list[Row]:
    return [
        {"index": name}
        | {f"{mode} {t}": sweep.speed_at(curve["points"], t, mode) for mode in MODES for t in TARGETS}
        | {
            "top recall": max(point["recall"] for point in curve["points"]),
            "RAM B/row": curve["ram_bytes"] / data.rows,
            "total B/row": curve["total_bytes"] / data.rows,
            "cached build CPU s": curve["build"]["cpu_seconds"],
        }
        for name, curve in curves.items()
    ]


def target_table(results: Row, table: list[Row]) -> list[Row]:
    by_name = {row["index"]: row for row in table}
    rivals = [name for name in by_name if name in peers.PEERS]
    rows = []

    def compare(label: str, mine: str, column: str, names: list[str], goal: float | str) -> None:
        values = {name: by_name[name][column] for name in names if by_name.get(name, {}).get(column)}
        if mine in by_name and values:
            best = max(values, key=values.__getitem__)
            measured = ratio(by_name[mine][column], values[best])
            rows.append({"target": f"{label}: {column}", "against": best, "ratio": measured, "goal": goal})

    for target in TARGETS:
        others = [name for name in rivals if name != "symphonyqg"]
        compare("speed", "bitsieve", f"single {target}", others, 2)
        compare("speed", "bitsieve", f"single {target}", ["symphonyqg"], 1)
        compare("speed", "bitsieve", f"batch {target}", rivals, 2)
    compare("size", "bitsieve", "RAM B/row", ["symphonyqg"], "at most 0.1")
    compare("int8 speed", "bitsieve int8", f"single {TARGETS[0]}", ["rabitq-hnsw"], 2)
    compare("int8 size", "bitsieve int8", "total B/row", ["rabitq-hnsw"], "at most 1")
    for kind, gain in results.get("threads", {}).items():
        rows.append({"target": f"two threads: {kind}", "against": "one thread", "ratio": gain, "goal": 1.8})
    builds = dict(results.get("builds", {}))
    if mine := builds.pop("bitsieve", None):
        for name, theirs in builds.items():
            against = f"{name} ({theirs['wall_seconds']:.1f} s; ours {mine['wall_seconds']:.1f} s)"
            gain = theirs["wall_seconds"] / mine["wall_seconds"]
            rows.append({"target": "build", "against": against, "ratio": gain, "goal": 2})
    return rows


def run(args: Namespace) -> None:
    data, name = args.data, f"partitioned-{args.data.name}"
    results: Row = {"rows": data.rows, "dim": data.base.shape[1], "plan": args.plan, "curves": {}}
    curves = results["curves"]
    if args.build:
        # A small build first fills the compile cache, which a change to the kernels empties.
        ours.index_path(Dataset(data.source, min(data.rows, 10_000)), args.plan | {"partitions": 64}, True)
        for rows in chunks(data.base):  # so that the first builder does not pay for reading the file
            rows.max()
        results["builds"] = {peer: isolated(fresh_build, peer, data) for peer in args.builders}
    for rescore in args.ours:
        main = rescore == "float32"
        fields = args.plan if main else args.plan | {"rescore": rescore}
        path = ours.index_path(data, fields, args.rebuild or (args.build and main))
        curves[OURS[rescore]] = curve = isolated(our_curve, path, data, args.budget)
        report.show(OURS[rescore], [{"asked": "default"} | curve["default"], *curve["points"]])
        if main:
            results["threads"] = isolated(thread_scaling, path, data, args.budget)
            if args.build:
                results["builds"]["bitsieve"] = curve["build"]
    for peer in args.peers:
        saved = f"peer-{data.name}-{peer}"
        if not peers.built(peer, data):
            report.note(f"skipping {peer}; build it with: prepare --data {data.name} --peers {peer}")
            continue
        if args.reuse and report.load(saved):
            results.setdefault("reused", []).append(peer)
        else:
            report.note(f"timing {peer}")
            report.save(saved, isolated(sweep.peer_curve, peer, data, args.budget, args.retune))
        curves[peer] = report.load(saved)
    report.save(name, results)
    table = speed_table(curves, data)
    report.show(f"{data.name}: queries a second on one thread, rescoring rows in the page cache", table)
    report.show(
        "Targets" + (" (peers timed in an earlier run)" * ("reused" in results)), target_table(results, table)
    )
