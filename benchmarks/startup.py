"""The time from a new process to `--help` and to a first search."""

import os
import subprocess
import sys
import tempfile
from argparse import Namespace
from pathlib import Path

import numpy as np

from benchmarks import ours, report
from benchmarks.measure import best_seconds, timed


def run(args: Namespace) -> None:
    path = ours.index_path(args.data, args.plan, args.rebuild)
    with tempfile.TemporaryDirectory() as folder:
        query = Path(folder) / "query.npy"
        np.save(query, args.data.queries[:1])

        def command(*words: str | Path) -> str:
            done = subprocess.run(
                [Path(sys.executable).with_name("bitsieve"), *words],
                env=os.environ | {"NUMBA_CACHE_DIR": str(Path(folder) / "numba")},
                capture_output=True,
                text=True,
            )
            if done.returncode:
                raise SystemExit(done.stderr)
            return done.stderr

        def search() -> str:
            return command("search", path, query, "--json")

        usage = best_seconds(lambda: command("--help"), 2)
        said, first = timed(search)  # the compile cache starts empty, and this fills it
        rows = [
            {"case": "--help", "seconds": usage, "goal": 0.3},
            {"case": "search, warm compile cache", "seconds": best_seconds(search, 4), "goal": 1.5},
            {"case": "search, cold compile cache", "seconds": first["wall_seconds"], "goal": 10}
            | {"says it is compiling": "compil" in said.lower()},
        ]
    report.publish("startup", "From a new process", rows)
