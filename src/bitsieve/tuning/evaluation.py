"""`evaluate`: how well an existing index answers judged queries."""

from typing import Any

import numpy as np

from bitsieve import relevance
from bitsieve.errors import InputError
from bitsieve.index.index import Index
from bitsieve.plan import whole_number
from bitsieve.readers import read_matrix, read_qrels
from bitsieve.readers.ids import spells_integer


def evaluate(
    index: Index,
    queries: Any,
    qrels: Any,
    *,
    query_ids: Any = None,
    k: int = 10,
    exact: bool = False,
    drop_self: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Mean `ndcg`, `rr` and `r` at k. `settings` go to `index.search`.

    `exact` also scores every stored row for every query, and adds `exact_ndcg` and the `share` of it kept.
    """
    queries, qrels, width = read_matrix(queries), read_qrels(qrels), whole_number("k", k, 1) + drop_self
    if exact and index.plan.rescore is None:
        raise InputError("this index was built with rescore=None, so it has no rows for an exact search")
    query_ids = relevance.evaluation.name_queries(query_ids, len(queries))

    def score(**options: Any) -> dict[str, Any]:
        return relevance.evaluate(index.search(queries, width, **options).ids, qrels, query_ids, k, drop_self)

    _check_documents(index, qrels)
    scores = score(**settings)
    if exact:
        best = score(recall=1, where=settings.get("where"))["ndcg"]
        scores |= {"exact_ndcg": best, "share": scores["ndcg"] / best if best else 0.0}
    return scores


def _check_documents(index: Index, qrels: dict[str, dict[str, int]]) -> None:
    """An index built without its ids would otherwise just score zero."""
    judged = sorted({document for grades in qrels.values() for document in grades})
    wanted = judged if index.id_type == "str" else [int(name) for name in judged if spells_integer(name)]
    if not (wanted and np.any(index.contains(wanted))):
        raise InputError(f"the index holds none of the judged documents, such as {judged[:3]}")
