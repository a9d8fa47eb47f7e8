"""Mean measures of search results that are given as ids."""

from typing import Any

import numpy as np

from bitsieve.errors import InputError
from bitsieve.plan import whole_number
from bitsieve.readers import read_ids, read_qrels
from bitsieve.relevance.judgments import Ids, Judgments, own_rows
from bitsieve.relevance.measures import without_self


def name_queries(query_ids: Any, count: int) -> Ids:
    """Query ids from a list or a file, or else row numbers."""
    names = range(count) if query_ids is None else query_ids
    if not isinstance(names, range):
        names = read_ids(names).to_pylist()
    if len(names) != count:
        raise InputError(f"there are {count} queries but {len(names)} query ids")
    return names


def evaluate(
    ranked_ids: Any, qrels: Any, query_ids: Any = None, k: int = 10, drop_self: bool = False
) -> dict[str, Any]:
    """Mean `ndcg`, `rr` and `r` at k of (queries, width) ids, best first, and counts of the queries."""
    ranked_ids, k = np.asarray(ranked_ids), whole_number("k", k, 1)
    if ranked_ids.ndim != 2:
        raise InputError(f"the results must have a row of ids for each query, not shape {ranked_ids.shape}")
    qrels, names = read_qrels(qrels), name_queries(query_ids, len(ranked_ids))
    returned = list(map(str, ranked_ids.ravel().tolist()))
    judged = (document for grades in qrels.values() for document in grades)
    rows = {name: row for row, name in enumerate(dict.fromkeys([*returned, *judged]))}
    ranked = np.array([rows[name] for name in returned], np.int64).reshape(ranked_ids.shape)
    if drop_self:
        ranked = without_self(ranked, own_rows(list(rows), names))
    judgments = Judgments(qrels, list(rows), names, k)
    return {name: float(values.mean()) for name, values in judgments.score(ranked).items()} | {
        "k": k,
        "judged_queries": len(judgments.queries),
        "unjudged_queries": judgments.unjudged_queries,
        "missing_queries": judgments.missing_queries,
    }


def mean_ndcg(ranked_ids: Any, qrels: Any, query_ids: Any = None, k: int = 10) -> float:
    """nDCG@k over the judged queries."""
    return evaluate(ranked_ids, qrels, query_ids, k)["ndcg"]
