"""The queries that a setting hurts most, with what is needed to show their results side by side."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bitsieve.relevance.judgments import Ids
from bitsieve.relevance.measures import NO_ROW
from bitsieve.tuning.dataset import Dataset
from bitsieve.tuning.trial import Scorer, Trial

QUERIES_SHOWN = 5
RESULTS_SHOWN = 20
EXCERPT = 200  # characters


def worst_queries(trial: Trial, baseline: Trial, most: int) -> np.ndarray:
    """Positions among the deciding queries: the greatest loss first, then the most changed results."""
    lost = baseline.scores - trial.scores
    order = np.lexsort((trial.recalls, -lost))
    return order[(trial.changed & (lost >= 0))[order]][:most]


class Losses:
    """Describes trials' losses, and gathers once each query and document that they mention."""

    def __init__(self, scorer: Scorer, dataset: Dataset) -> None:
        self._scorer, self._dataset = scorer, dataset
        self.queries: dict[int, dict[str, Any]] = {}
        self.documents: dict[int, dict[str, str]] = {}

    def of(self, trial: Trial) -> list[dict[str, Any]]:
        scorer, dataset, found = self._scorer, self._dataset, []
        for at in worst_queries(trial, scorer.baseline, QUERIES_SHOWN):
            query = int(scorer.queries[at])
            if query not in self.queries:
                label = _label(query, dataset.query_ids, dataset.query_texts)
                self.queries[query] = label | self._results(scorer.baseline, at)
            found.append({"query": query} | self._results(trial, at))
        return found

    def _results(self, trial: Trial, at: int) -> dict[str, Any]:
        scorer, query = self._scorer, self._scorer.queries[at]
        rows = trial.run.ranked[query, : min(scorer.goal.k, RESULTS_SHOWN)]
        rows = rows[rows != NO_ROW]
        for row in rows.tolist():
            if row not in self.documents:
                self.documents[row] = _label(row, self._dataset.ids, self._dataset.texts)
        grades = scorer.judgments.grades(query[None], rows[None])[0].tolist() if scorer.judgments else []
        return {"score": float(trial.scores[at]), "rows": rows.tolist(), "grades": grades}


def _label(at: int, ids: Ids, texts: Sequence[str] | None) -> dict[str, str]:
    text = "" if texts is None else str(texts[at] or "")
    # An id is sent as text because JavaScript would round a large integer.
    return {"id": str(ids[at]), "text": text if len(text) <= EXCERPT else text[: EXCERPT - 1] + "\u2026"}
