"""`Hits` for the searches that leave the fast path."""

import numpy as np

from bitsieve.index.hits import Hits
from bitsieve.search.prepared import Prepared
from bitsieve.search.snapshot import Snapshot
from bitsieve.threads import spans


def no_hits(queries: np.ndarray, text_ids: bool, metadata: bool, vectors: bool) -> Hits:
    shape = (*queries.shape[:-1], 0)
    hits = Hits(np.empty(shape, object if text_ids else np.int64), np.empty(shape, np.float32))
    hits.metadata = np.empty(shape).tolist() if metadata else None
    hits.vectors = np.empty((*shape, queries.shape[-1]), np.float32) if vectors else None
    return hits


def full_hits(
    snapshot: Snapshot, search: Prepared, rows: np.ndarray, scores: np.ndarray, metadata: bool, vectors: bool
) -> Hits:
    """From row numbers, with what else was asked for."""
    table, flat = snapshot.table, rows.ravel()
    ids = search.text_ids(flat) if snapshot.text_ids else table.integer_ids(flat)
    hits = Hits(ids.reshape(rows.shape), scores)
    if metadata:
        records = table.records_of(flat)
        hits.metadata = records if rows.ndim == 1 else [records[span] for span in spans(len(flat), search.k)]
    if vectors:
        hits.vectors = snapshot.vectors(flat).reshape(*rows.shape, table.dim)
    return hits
