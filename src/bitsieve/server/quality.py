"""Live recall, nDCG and drift."""

import time
from collections import deque
from typing import Any, NamedTuple

import numpy as np

from bitsieve.index.audit import audit, drift
from bitsieve.index.index import Index
from bitsieve.readers import read_ids, read_matrix, read_qrels
from bitsieve.relevance import mean_ndcg
from bitsieve.server import dates
from bitsieve.server.budget import BURST_BYTES, Budget
from bitsieve.server.messages import matrix
from bitsieve.server.sampling import SAMPLE_SIZE, Sample
from bitsieve.server.settings import Settings
from bitsieve.threads import spans

WINDOW = 2 * SAMPLE_SIZE  # queries behind the reported recall

_QUICK_QUERIES = 32
_JUDGED_AT_ONCE = 4  # so few that the engine keeps to this thread, whose time the budget counts


class Judged(NamedTuple):
    model: str | None
    queries: np.ndarray
    qrels: Any
    query_ids: list[Any] | None


def load_judged(settings: Settings, index: Any) -> Judged | None:
    """Scores the queries once, so that files that do not fit the index are refused at the start."""
    if settings.queries is None or settings.qrels is None:
        return None
    names = None if settings.query_ids is None else read_ids(settings.query_ids).to_pylist()
    judged = Judged(index.model, read_matrix(settings.queries), read_qrels(settings.qrels), names)
    mean_ndcg(index.search(judged.queries, k=10).ids, judged.qrels, names)
    return judged


class Quality:
    """Figures for one model's index. A swap starts them afresh."""

    def __init__(self, index: Any, budget: Budget, judged: Judged | None) -> None:
        self.index, self._budget = index, budget
        self._judged = judged if judged and judged.model == self.index.model else None
        self._recalls: deque[tuple[float, float]] = deque(maxlen=WINDOW)
        self._judged_version = None
        self.figures: dict[str, Any] = {}

    def measure_recall(self, samples: list[Sample]) -> None:
        samples = [sample for sample in samples if sample.model == self.index.model]
        info = self.index.info()
        if not samples or info["plan"]["rescore"] is None:
            return
        queries = matrix([sample.query for sample in samples], info["dim"])
        settings = [dates.untagged(sample.settings) for sample in samples]
        if not self._recalls and info["disk_bytes"] > 0.8 * BURST_BYTES:
            # An exact pass will take minutes. Until it ends, a far deeper search stands in for it.
            deep = {"shortlist": max(2000, 20 * max(each["k"] for each in settings)), "probes": 512}
            self._report(self._against(deep, queries[:_QUICK_QUERIES], settings, 0), exact=False)
        if isinstance(self.index, Index):
            self._recalls += audit(self.index, queries, settings, self._budget.pace)
        else:
            self._recalls += self._against(
                {"recall": 1}, queries[:_QUICK_QUERIES], settings, info["disk_bytes"]
            )
        self._report(list(self._recalls), exact=True)

    def _against(
        self,
        reference: dict[str, Any],
        queries: np.ndarray,
        settings: list[dict[str, Any]],
        bytes_a_query: int,
    ) -> list[tuple[float, float]]:
        """Through `search` alone, which does not show its shortlist."""
        recalls = []
        for query, each in zip(queries, settings):
            start, scope = time.perf_counter(), {name: each[name] for name in ("k", "where") if name in each}
            found, truth = self.index.search(query, **each), self.index.search(query, **scope, **reference)
            if len(truth.ids) and len(found.ids):
                tied = np.isclose(found.scores, truth.scores[-1], rtol=1e-6, atol=0)
                recalls.append((np.nan, float((np.isin(found.ids, truth.ids) | tied).mean())))
                if not self._recalls:
                    self._report(recalls, exact="recall" in reference)
            self._budget.pace(bytes_a_query, elsewhere=time.perf_counter() - start)
        return recalls

    def _report(self, recalls: list[tuple[float, float]], exact: bool) -> None:
        if not recalls:
            return
        shortlisted, final = np.transpose(recalls)
        self.figures |= {
            "recall": float(final.mean()),
            "shortlist_recall": None if np.isnan(shortlisted).any() else float(shortlisted.mean()),
            "recall_error": float(final.std() / np.sqrt(len(final))),
            "recall_queries": len(final),
            "recall_exact": exact,
            "recall_time": time.time(),
        }

    def measure_rows(self) -> None:
        """Drift and nDCG, which change only with a commit."""
        version = self.index.info()["version"]
        if version == self._judged_version:
            return
        if isinstance(self.index, Index):
            self.figures |= {"drift": None, "unfitted": None} | drift(self.index)
        if judged := self._judged:
            ranked: list[Any] = []
            for span in spans(len(judged.queries), _JUDGED_AT_ONCE):
                ranked += self.index.search(judged.queries[span], k=10).ids.tolist()
                self._budget.pace(0)
            width = min(map(len, ranked))  # a tiny index may grow between two searches
            ids = np.array([row[:width] for row in ranked], object)
            self.figures["ndcg"] = mean_ndcg(ids, judged.qrels, judged.query_ids)
        self._judged_version = version
        self._budget.pace(0)
