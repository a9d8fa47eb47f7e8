"""Runs and reports for the tests: written by hand, or ranked by sign bits in NumPy."""

import contextlib
import threading
from pathlib import Path

import numpy as np
import pytest

import bitsieve
from bitsieve.plan import Plan
from bitsieve.relevance import measures
from bitsieve.relevance.judgments import Judgments
from bitsieve.tuning import synthetic
from bitsieve.tuning.dataset import Dataset
from bitsieve.tuning.goal import Goal
from bitsieve.tuning.report import Report
from bitsieve.tuning.trial import Footprint, Run, Scorer

K = 10


def shared_data(name):
    path = Path(__file__).parents[3] / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"needs ../shared/data/{name}")
    return path


def top(scores, count):
    return np.argsort(-scores, axis=1, kind="stable")[:, :count]


def run(ranked, code_bytes, /, *, ms=1.0, shortlist=0, fixed=0, shortlist_recall=None, **fields):
    plan = Plan(**{"encoding": "binary", "dims": 8 * code_bytes, "shortlist": shortlist} | fields)
    ram, disk = Footprint(code_bytes, fixed), Footprint(code_bytes + 4096, fixed)
    return Run(plan, ranked, np.array([ms / 1000]), code_bytes, ram, disk, shortlist, shortlist_recall)


def exact_run(ranked):
    return run(ranked, 4096, ms=9, encoding="float32", dims=1024)


def sign_runs(vectors, queries, dims=(128, 256, 512, 1024), shortlists=(0, 20, 40, 200)):
    """Exact search, then sign bits at each prefix and depth."""
    scores = queries @ vectors.T
    exact = top(scores, K)
    runs = [exact_run(exact)]
    for width in dims:
        order = top(np.sign(queries[:, :width]) @ np.sign(vectors[:, :width]).T, max(K, *shortlists))
        for depth in shortlists:
            rows, found = order[:, : depth or K], None
            if depth:
                found = float(measures.recall(rows, exact).mean())
                rows = np.take_along_axis(rows, top(np.take_along_axis(scores, rows, 1), K), 1)
            options = {"center": False, "rotate": False, "shortlist_recall": found}
            runs.append(run(rows, width // 8, ms=0.1 + depth / 1000, shortlist=depth, **options))
    return runs


def report_of(runs, qrels, dataset, diagnosis=None, **goal):
    judgments = qrels and Judgments(qrels, dataset.ids, dataset.query_ids, K)
    scorer = Scorer(runs[0], Goal.parse(**{"rows": len(dataset.ids)} | goal), judgments)
    return Report(dataset, scorer, runs[1:], diagnosis)


def synthetic_report(rename=str, diagnosis=None, goal=None, **described):
    """The demo's data under sign bits, with every id passed through `rename`."""
    data = synthetic.generate()
    qrels = {rename(q): {rename(d): grade for d, grade in docs.items()} for q, docs in data.qrels.items()}
    dataset = Dataset(list(map(rename, data.ids)), list(qrels), synthetic.DIM, synthetic=True, **described)
    return report_of(sign_runs(data.vectors, data.queries), qrels, dataset, diagnosis, **goal or {})


@contextlib.contextmanager
def live_server():
    data = synthetic.generate()
    names = {"ids": data.ids, "query_ids": data.query_ids}
    report = bitsieve.tune(data.vectors, data.queries, data.qrels, encodings="binary", live=True, **names)
    with report.server() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


class Ladder:
    """Queries whose one relevant row exact search ranks first, so that a test can dictate every loss."""

    def __init__(self, queries=300):
        self.exact = np.tile(np.arange(K), (queries, 1))
        self.dataset = Dataset(range(100), range(queries), 1024)
        self.qrels = {query: {0: 1} for query in range(queries)}

    def ranking(self, lost=0, shuffled=0):
        """`lost` queries miss their answer, and the last `shuffled` results of every query are wrong."""
        ranked = self.exact.copy()
        ranked[:lost, 0] = 99
        ranked[:, K - shuffled :] += 50
        return ranked

    def report(self, *runs, judged=True, **goal):
        return report_of([exact_run(self.exact), *runs], self.qrels if judged else None, self.dataset, **goal)
