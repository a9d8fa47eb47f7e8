"""One setting: what the engine did with it (`Run`), and what that is worth (`Trial`)."""

import math
from dataclasses import dataclass, replace

import numpy as np

from bitsieve.errors import InputError
from bitsieve.plan import Plan
from bitsieve.relevance import measures
from bitsieve.relevance.judgments import Judgments
from bitsieve.tuning.goal import Goal
from bitsieve.tuning.intervals import Z_INTERVAL, paired_share

HIGHEST_RECALL_TARGET = 0.999  # a target of 1 would ask for exact search


@dataclass(frozen=True)
class Footprint:
    """A size that can be projected: fitted state, and what each row adds."""

    per_row: float
    fixed: int = 0

    def at(self, rows: int) -> int:
        return self.fixed + math.ceil(self.per_row * rows)


@dataclass(frozen=True, eq=False)
class Run:
    plan: Plan  # with the encoding's defaults filled in
    ranked: np.ndarray  # (queries, k) rows, best first
    seconds: np.ndarray  # of each search that was timed
    code_bytes: int
    ram: Footprint
    disk: Footprint
    shortlist: int = 0  # rows rescored for a query; 0 when the codes alone rank
    shortlist_recall: float | None = None
    screened: bool = False  # on a subset of the rows, which flatters it
    timed_as_built: bool = True  # or else as a scan, where `build` would partition


@dataclass(frozen=True, eq=False)
class Trial:
    run: Run
    scores: np.ndarray  # the deciding measure of each deciding query
    recalls: np.ndarray  # and its recall
    changed: np.ndarray  # whether that query's results differ from exact search's
    share: float  # of the baseline's deciding measure
    error: float  # the standard error of `share`
    recall: float
    p50_ms: float
    p95_ms: float
    ram_bytes: int  # this and the next two are projected to the goal's rows
    disk_bytes: int
    monthly_bill: float | None
    ndcg: float | None = None
    rr: float | None = None
    r: float | None = None

    @property
    def interval(self) -> tuple[float, float]:
        margin = Z_INTERVAL * self.error
        return max(self.share - margin, 0.0), min(self.share + margin, math.inf if self.ndcg else 1.0)

    def plan_to_build(self) -> Plan:
        """The plan with its measured recall as the target, since a larger corpus needs a longer shortlist."""
        plan = self.run.plan
        exact = plan.encoding == "float32" and not self.run.shortlist and not self.changed.any()
        if exact or plan.rescore is None or plan.recall is not None:
            return plan
        target = min(max(math.ceil(round(self.recall * 1000, 6)), 1) / 1000, HIGHEST_RECALL_TARGET)
        return replace(plan, recall=target, shortlist=None, probes=None)


class Scorer:
    """Turns runs into trials. nDCG of the judged queries decides; without judgments, recall of all does."""

    def __init__(self, exact: Run, goal: Goal, judgments: Judgments | None = None) -> None:
        self.goal, self.judgments = goal, judgments
        self.exact = exact.ranked[:, : goal.k]
        self.queries = judgments.queries if judgments else np.arange(len(self.exact))
        self.measure = f"{'nDCG' if judgments else 'recall'}@{goal.k}"
        self._scores = judgments.score(self.exact)["ndcg"] if judgments else np.ones(len(self.exact))
        if not self._scores.any():
            raise InputError(
                f"exact search finds no relevant document in the top {goal.k} of any query, so there is no "
                "quality to keep; check that the ids are in the order of the vectors"
            )
        self.baseline = self.score(exact)

    def score(self, run: Run) -> Trial:
        ranked = run.ranked[:, : self.goal.k]
        recall = measures.recall(ranked, self.exact)
        judged = self.judgments.score(ranked) if self.judgments else {}
        scores = judged.get("ndcg", recall)
        changed = (recall[self.queries] < 1) | (scores != self._scores)
        share, error = paired_share(scores, self._scores, changed)
        p50, p95 = np.percentile(run.seconds, [50, 95]) * 1000
        ram, disk = run.ram.at(self.goal.rows), run.disk.at(self.goal.rows)
        return Trial(
            run=run,
            scores=scores,
            recalls=recall[self.queries],
            changed=changed,
            share=float(share),
            error=float(error),
            recall=float(recall.mean()),
            p50_ms=float(p50),
            p95_ms=float(p95),
            ram_bytes=ram,
            disk_bytes=disk,
            monthly_bill=self.goal.monthly_bill(ram, disk),
            **{name: float(values.mean()) for name, values in judged.items()},
        )
