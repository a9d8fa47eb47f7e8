"""Embedding the pending rows in Ray tasks.

They belong to the caller's job and not to the actors', so they have its modules and end with it.
"""

import collections
from collections.abc import Callable
from typing import Any

import numpy as np
import ray

from bitsieve.cluster import calls
from bitsieve.errors import InputError
from bitsieve.readers import read_matrix
from bitsieve.threads import spans

Embed = Callable[[np.ndarray, list[dict[str, Any]]], Any]
_AT_ONCE = 8  # tasks a shard


def reembed(
    owners: list[Any], old: str | None, new: str, embed: Embed, batch: int, resources: dict[str, float]
) -> int:
    try:
        boxed = [ray.put(embed)]  # Ray leaves a list alone, so only the tasks that embed load the model
    except TypeError as error:
        raise InputError(f"embed cannot be sent to Ray: {error}") from None
    started = [_feed.remote(owner, old, new, boxed, batch, resources) for owner in owners]
    try:
        return sum(calls.results(dict(enumerate(started))).values())
    except KeyboardInterrupt:
        for task in started:
            ray.cancel(task, force=True)
        raise


@ray.remote(num_cpus=0, max_retries=calls.RETRIES)
def _feed(
    owner: Any, old: str | None, new: str, boxed: list[Any], batch: int, resources: dict[str, float]
) -> int:
    """Store each of one shard's batches as it comes."""
    (pending, as_of), task = calls.result(owner.pending.remote(old), "a shard"), _embed.options(**resources)
    running: collections.deque[tuple[np.ndarray, Any]] = collections.deque()

    def store() -> int:
        ids, call = running.popleft()
        vectors = calls.result(call, "embedding")
        return calls.result(owner.add_new.remote(old, new, vectors, ids, as_of), "a shard")

    stored = 0
    for span in spans(len(pending), batch):
        ids, records = calls.result(owner.present.remote(old, pending[span]), "a shard")
        if len(ids):
            running.append((ids, task.remote(boxed[0], ids, records)))
        if len(running) == _AT_ONCE:
            stored += store()
    return stored + sum(store() for _ in range(len(running)))


@ray.remote(max_retries=calls.RETRIES, scheduling_strategy="SPREAD")
def _embed(embed: Embed, ids: np.ndarray, records: list[dict[str, Any]]) -> np.ndarray:
    return read_matrix(embed(ids, records))
