"""From each shard's best rows to the best of all."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bitsieve.index.hits import Hits


@dataclass(slots=True, eq=False)
class ClusterHits(Hits):
    missing_shards: tuple[int, ...] = ()  # those left out, which only `partial=True` allows

    @property
    def partial(self) -> bool:
        return bool(self.missing_shards)


def merge(answers: list[tuple[Any, ...]], k: int, missing: tuple[int, ...]) -> ClusterHits:
    """Each answer is a shard's ids, scores, metadata and vectors, for one query or for a batch."""
    ids, scores, records, vectors = zip(*([answer for answer in answers if answer[1].shape[-1]] or answers))
    joined = np.concatenate(scores, -1)
    best = np.argsort(-joined, axis=-1, kind="stable")[..., :k]
    chosen: Any = best if best.ndim == 1 else (np.arange(len(best))[:, None], best)
    hits = ClusterHits(np.concatenate(ids, -1)[chosen], joined[chosen], missing_shards=missing)
    if records[0] is not None:
        cells = [np.array(part, object).reshape(found.shape) for part, found in zip(records, ids)]
        hits.metadata = np.concatenate(cells, -1)[chosen].tolist()
    if vectors[0] is not None:
        hits.vectors = np.concatenate(vectors, -2)[chosen]
    return hits
