"""Judgments lined up with the rows and queries that have vectors."""

import warnings
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from bitsieve.errors import InputError
from bitsieve.relevance import measures

Ids = Sequence[Any] | np.ndarray  # range(n) stands for row numbers


def locate(wanted: Collection[str], ids: Ids, kind: str = "document") -> dict[str, int]:
    """The position of each wanted id that `ids` holds. Ids are compared as text, so 1 matches "1"."""
    found = [(name, row) for row, name in enumerate(map(str, ids)) if name in wanted]
    positions = dict(found)
    if len(positions) < len(found):
        [(name, _)] = Counter(name for name, _ in found).most_common(1)
        raise InputError(f"the {kind} id {name!r} is given to more than one vector")
    return positions


def own_rows(ids: Ids, query_ids: Ids) -> np.ndarray:
    """For each query, the row with the same id, or NO_ROW."""
    names = list(map(str, query_ids))
    rows = locate(set(names), ids)
    return np.array([rows.get(name, measures.NO_ROW) for name in names], np.int64)


class Judgments:
    """Scores rankings of rows against `qrels`, a mapping of query id to document id to grade.

    As in trec_eval, a grade of 1 or more is relevant and a relevant document without a vector is a miss.
    """

    def __init__(self, qrels: Mapping[Any, Mapping[Any, int]], ids: Ids, query_ids: Ids, k: int) -> None:
        graded = {
            str(query): {str(document): grade for document, grade in grades.items() if grade > 0}
            for query, grades in qrels.items()
            if grades
        }
        positions = locate(graded, query_ids, "query")
        if not positions:
            raise InputError(_no_match("query", graded, query_ids, "query_ids"))
        relevant = [graded[name] for name in positions]
        documents = {document for grades in relevant for document in grades}
        if not documents:
            raise InputError("the judgments mark no document as relevant to any of the queries")
        rows = locate(documents, ids)
        if not rows:
            raise InputError(_no_match("document", documents, ids, "ids"))

        self.k = k
        self.queries = np.array(list(positions.values()))  # positions of the judged queries, ascending
        self.unjudged_queries = len(query_ids) - len(positions)
        self.missing_queries = len(graded) - len(positions)
        if isinstance(query_ids, range) and self.unjudged_queries and self.missing_queries:
            warnings.warn(
                f"the queries are numbered from 0, which fits only {len(positions)} of the {len(graded)} "
                "judged ones; if they have other ids, pass query_ids (--query-ids)",
                stacklevel=2,
            )
        self.missing_documents = len(documents) - len(rows)
        self._relevant = np.array([len(grades) for grades in relevant])
        self._ideal = np.zeros((len(relevant), k))
        for ideal, grades in zip(self._ideal, relevant):
            best = sorted(grades.values(), reverse=True)[:k]
            ideal[: len(best)] = best

        # One sorted key for each (query, row), with a spare slot a query for NO_ROW to land on.
        self._stride = len(ids) + 1
        pairs = sorted(
            (query * self._stride + rows[document], grade)
            for query, grades in zip(positions.values(), relevant)
            for document, grade in grades.items()
            if document in rows
        )
        self._keys, self._grades = map(np.array, zip(*pairs))

    def grades(self, queries: np.ndarray, ranked: np.ndarray) -> np.ndarray:
        """The grade of each row of `ranked` (..., len(queries), width); 0 where it is not relevant."""
        keys = queries[:, None] * self._stride + ranked
        at = np.searchsorted(self._keys, keys).clip(max=len(self._keys) - 1)
        return np.where(self._keys[at] == keys, self._grades[at], 0)

    def score(self, ranked: np.ndarray) -> dict[str, np.ndarray]:
        """nDCG, RR and R at k of each judged query, from the rankings (..., all queries, width)."""
        gains = self.grades(self.queries, ranked[..., self.queries, : self.k])
        return {
            "ndcg": measures.ndcg(gains, self._ideal),
            "rr": measures.reciprocal_rank(gains),
            "r": measures.judged_recall(gains, self._relevant),
        }


def _no_match(kind: str, judged: Collection[str], ids: Ids, option: str) -> str:
    return (
        f"no judged {kind} has a vector: the judgments name {sorted(judged)[:3]} and the vectors are called "
        f"{[str(name) for name in ids[:3]]}; pass {option} to name the vectors"
    )
