"""The command line and HTTP, against the same call in Python plus what the interface costs when idle."""

import json
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import httpx
import numpy as np

from benchmarks.measure import best_seconds
from benchmarks.report import Row, gap
from benchmarks.serving import our_server
from benchmarks.survey import data, operations
from bitsieve.client import Client


def _python(*words: object) -> None:
    subprocess.run([sys.executable, *map(str, words)], check=True, capture_output=True)


def _interfaces(folder: Path, count: int, budget: float) -> list[Row]:
    base, queries, path = data.vectors(count, 384), data.queries(384), folder / f"{count}.idx"
    index, ids = operations.build(path, base), [f"doc-{row}" for row in range(100)]
    for name, array in {"one": queries[0], "many": queries, "rows": base[:100]}.items():
        np.save(folder / f"{name}.npy", array)
    (folder / "ids.txt").write_text("\n".join(ids))
    one, many, listed = folder / "one.npy", folder / "many.npy", ("--ids", folder / "ids.txt")
    where = {"year": {"$lt": 2005}}
    # Each feature as a call on an index or a client, and as a command.
    features: dict[str, tuple[Callable[[Any], Any], tuple[Any, ...]]] = {
        "one query": (lambda to: to.search(queries[0]), ("search", one)),
        "200 queries": (lambda to: to.search(queries), ("search", many)),
        "200 queries, k=500": (lambda to: to.search(queries, 500), ("search", many, "-k", 500)),
        "200 queries with metadata": (
            lambda to: to.search(queries, metadata=True),
            ("search", many, "--metadata"),
        ),
        "a filtered query": (
            lambda to: to.search(queries[0], where=where),
            ("search", one, "--where", json.dumps(where)),
        ),
        "get 100": (lambda to: to.get(ids), ("get", *listed)),
        "info": (lambda to: to.info(), ("info",)),
        "upsert 100": (lambda to: to.upsert(base[:100], ids=ids), ("upsert", folder / "rows.npy", *listed)),
    }
    results, start_up = [], best_seconds(partial(_python, "-c", "import numba, pyarrow, typer"), 1)
    with our_server(path) as (port, _), Client(f"http://127.0.0.1:{port}") as client, httpx.Client() as plain:
        plain.get(f"http://127.0.0.1:{port}/health")  # answered once the worker is up
        round_trip = best_seconds(lambda: plain.get(f"http://127.0.0.1:{port}/health"), budget)
        for name, (call, (command, *words)) in features.items():
            call(index), call(client)
            direct, served = (best_seconds(partial(call, to), budget, 5) for to in (index, client))
            typed = best_seconds(partial(_python, "-m", "bitsieve", command, path, *words, "--json"), budget)
            results += [
                gap(f"HTTP: {name}, {count:,} rows", served, "Python and a round trip", direct + round_trip),
                gap(f"command: {name}, {count:,} rows", typed, "Python and imports", direct + start_up),
            ]
    return results


def measure(folder: Path, rows: int, budget: float) -> list[Row]:
    return [row for count in (1000, rows) for row in _interfaces(folder, count, budget)]
