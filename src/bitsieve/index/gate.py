"""The comparison of two models on judged queries that guards a swap."""

from typing import Any

from bitsieve.errors import InputError, ModelError
from bitsieve.index.validation import check_vectors
from bitsieve.plan import DEFAULT_RECALL
from bitsieve.readers import read_matrix
from bitsieve.search.snapshot import Snapshot
from bitsieve.store.ids import to_numpy
from bitsieve.units import is_positive

_TIES = 0.999  # rounding can reorder rows whose scores are all but equal


def check_quality(
    snapshots: list[Snapshot], queries: list[Any], qrels: Any, query_ids: Any, retain: float
) -> dict[str, float]:
    """nDCG@10 of the old and the new space as they serve. Raises if the new one is worse."""
    from bitsieve.relevance import mean_ndcg

    if not is_positive(retain):
        raise InputError(f"retain must be a share above 0, not {retain!r}")
    matrices = [read_matrix(side) for side in queries]
    if len(matrices[0]) != len(matrices[1]):
        raise InputError(f"there are {len(matrices[0])} old queries but {len(matrices[1])} new ones")

    def quality(snapshot: Snapshot, matrix: Any, recall: float | None) -> float:
        check_vectors(matrix, snapshot.table.dim, snapshot.metric, what="query")
        search = snapshot.search(10, recall, None, None, None, rows=True)
        if search is None:
            raise InputError("the index is empty, so there is no quality to compare")
        rows = search.many(matrix, snapshot.threads)[0]
        return mean_ndcg(to_numpy(snapshot.table.ids(rows.ravel())).reshape(rows.shape), qrels, query_ids)

    before, after = served = [quality(*side, None) for side in zip(snapshots, matrices)]
    if retain * before * DEFAULT_RECALL <= after < retain * before:
        # So small a fall may be the luck of approximate search. Exact search has none.
        before, after = (quality(*side, 1.0) for side in zip(snapshots, matrices))
    if after < retain * before * _TIES:
        raise ModelError(f"nDCG@10 would fall from {before:.4f} to {after:.4f}, so the model was not swapped")
    return {"old_ndcg": served[0], "new_ndcg": served[1]}
