"""How long `tune` takes: on SciFact, against a loop over faiss, on a large corpus, and as the demo."""

import os
import subprocess
import sys
import tempfile
from argparse import Namespace
from itertools import groupby
from typing import Any

import numpy as np

import bitsieve
from benchmarks import folders, report
from benchmarks.measure import timed
from bitsieve.readers import read_qrels
from bitsieve.relevance import mean_ndcg
from bitsieve.tuning.equivalents import equivalents

IN_FAISS = ["binary", "rabitq", "pq", "int8", "float16"]
DEMO_GOALS = (("cold compile cache", 30), ("warm", 10))
TIMED_QUERIES = 40  # as many as `tune` times for each setting


def scifact() -> dict[str, Any]:
    folder = folders.real_data() / "scifact"
    return {
        "vectors": np.load(folder / "base.npy").astype(np.float32),
        "queries": np.load(folder / "queries.npy").astype(np.float32),
        "qrels": read_qrels(folder / "qrels.tsv"),
        "ids": (folder / "ids.txt").read_text().split(),
        "query_ids": (folder / "query_ids.txt").read_text().split(),
    }


def faiss_loop(data: dict[str, Any], tuned: bitsieve.Report) -> None:
    """The report's own faiss code for each of its codes, built once and searched at every depth."""
    ids, queries = np.array(data["ids"]), data["queries"]

    def code_of(run: Any) -> str:
        return str(run.plan.to_dict() | {"shortlist": None})

    for _, group in groupby(sorted((trial.run for trial in tuned.trials), key=code_of), code_of):
        runs = sorted(group, key=lambda run: run.shortlist)
        lines = equivalents(runs[-1], queries.shape[1], "cosine", 10)[0].code.splitlines()
        scope = {"vectors": data["vectors"], "queries": queries}
        exec("\n".join(lines[:-1]), scope)  # all but the search
        for run in runs:
            index = scope["index"]
            if run.shortlist:
                index.k_factor = run.shortlist / 10
            elif runs[-1].shortlist:
                index = index.base_index
            mean_ndcg(ids[index.search(queries, 10)[1]], data["qrels"], data["query_ids"])
            for query in queries[:TIMED_QUERIES]:
                index.search(query[None], 10)


def tuned_row(case: str, goal: float | None, **options: Any) -> tuple[bitsieve.Report, report.Row]:
    tuned, took = timed(lambda: bitsieve.tune(**options))
    report.note(tuned.headline)
    return tuned, {"case": case, "settings": len(tuned.trials), "seconds": took["wall_seconds"], "goal": goal}


def demo_rows() -> list[report.Row]:
    with tempfile.TemporaryDirectory() as folder:

        def demo() -> float:
            command, env = (
                [sys.executable, "-m", "bitsieve", "demo"],
                os.environ | {"NUMBA_CACHE_DIR": folder},
            )
            took = timed(
                lambda: subprocess.run(command, cwd=folder, env=env, check=True, capture_output=True)
            )
            return took[1]["wall_seconds"]

        return [{"case": f"demo, {name}", "seconds": demo(), "goal": goal} for name, goal in DEMO_GOALS]


def run(args: Namespace) -> None:
    data, rows = scifact(), []
    bitsieve.tune(data["vectors"][:300, :64], data["queries"][:10, :64])  # compile first
    if "scifact" in args.parts:
        rows.append(tuned_row("SciFact", 15, **data)[1])
    if "faiss" in args.parts:
        tuned, row = tuned_row("SciFact, the encodings that faiss has", None, **data, encodings=IN_FAISS)
        seconds = timed(lambda: faiss_loop(data, tuned))[1]["wall_seconds"]
        rows += [row, {"case": "a loop over faiss", "seconds": seconds, "x ours": seconds / row["seconds"]}]
    if "demo" in args.parts:
        rows += demo_rows()
    if "large" in args.parts:
        # Each query's nearest row stands in for a judgment.
        qrels = {query: {int(row): 1} for query, row in enumerate(args.data.truth[:500, 0])}
        large = {"vectors": args.data.base, "queries": args.data.queries[:500], "qrels": qrels}
        rows.append(tuned_row(f"{args.data.name}, 500 queries", 180, **large, scratch=folders.cache())[1])
    report.publish(f"tuning-{'-'.join(args.parts)}", "Tuning", rows)
