"""The actor that serves one shard. It keeps nothing but open files, and every method can be repeated."""

import collections
import contextlib
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import ray

import bitsieve
from bitsieve.cluster import calls, routing
from bitsieve.cluster.manifest import Manifest, shard_path
from bitsieve.errors import InputError, ModelError, UnknownIdError
from bitsieve.index.index import Index
from bitsieve.index.migration import Migration
from bitsieve.readers import Batch, Source, read_matrix
from bitsieve.store import metadata, system
from bitsieve.threads import spans

Embed = Callable[[np.ndarray, list[dict[str, Any]]], Any]
_EMBEDDING_AT_ONCE = 8  # tasks a shard


class Shard:
    """Each call names its handle's `epoch`, so that all shards answer it from the same model."""

    def __init__(self, path: Path, name: str, number: int, threads: int) -> None:
        # Nothing is opened here: Ray never restarts an actor whose constructor has failed.
        self._path, self._name, self._number, self._threads = path, name, number, threads
        self._indexes: dict[int, Index] = {}
        self._opening = threading.Lock()

    def _index(self, epoch: int) -> Index:
        if (index := self._indexes.get(epoch)) is None:
            with self._opening:
                index = self._indexes.get(epoch) or self._open(epoch)
                self._indexes = {key: held for key, held in self._indexes.items() if key == epoch - 1} | {
                    epoch: index
                }
        return index

    def _open(self, epoch: int) -> Index:
        manifest, path = Manifest.load(self._path), shard_path(self._path, self._number)
        model = manifest.active["model"]
        manifest.check_same(self._name, epoch)
        with bitsieve.open(path, progress=False) as index:
            if index.model != model:  # the manifest has committed a swap that this shard has yet to make
                with system.locked(self._path / f"{path.name}.lock"):
                    Manifest.load(self._path).check_same(self._name, epoch)  # or this could undo a later swap
                    migration = index.migrate()
                    (migration.swap if manifest.swapped else migration.rollback)()
        return bitsieve.open(path, model=model, threads=self._threads, progress=False)

    def call(self, epoch: int, method: str, *arguments: Any, **options: Any) -> Any:
        return getattr(self._index(epoch), method)(*arguments, **options)

    def search(self, epoch: int, queries: np.ndarray, k: int, options: dict[str, Any]) -> tuple[Any, ...]:
        hits = self._index(epoch).search(queries, k, **options)
        return hits.ids, hits.scores, hits.metadata, hits.vectors

    def plan(self, epoch: int) -> bitsieve.Plan:
        return self._index(epoch).plan

    def recompress(self, epoch: int, plan: bitsieve.Plan | None, allow_lossy: bool) -> None:
        self._index(epoch).recompress(plan, allow_lossy=allow_lossy)

    def next_id(self, epoch: int) -> int:
        return self._index(epoch)._handle.latest().state["next_id"]

    def admit(self, epoch: int, ids: pa.Array, keys: set[str], replace: bool) -> None:
        """Raise whatever would make `upsert` refuse these rows."""
        index = self._index(epoch)
        metadata.check_keys(keys.union(index.info()["metadata_keys"]) if keys else keys)
        if not replace and (taken := index.contains(ids)).any():
            raise InputError(
                f"id {ids[int(taken.argmax())].as_py()!r} is already in the index; use upsert to replace it"
            )

    def upsert(self, epoch: int, pieces: list[Any]) -> None:
        def batches() -> Iterator[Batch]:
            for piece in pieces:
                vectors, ids, columns = routing.unpack(ray.get(piece))
                yield Batch(vectors, ids, None if columns is None else metadata.to_records(columns, len(ids)))

        self._index(epoch).upsert(Source(batches))

    def _migration(self, epoch: int) -> Migration:
        """The manifest's migration, started here if need be."""
        manifest = Manifest.load(self._path)
        if (target := manifest.migration) is None:
            raise ModelError("the migration has been finished")
        if manifest.swapped:
            return self._index(epoch).migrate()
        return self._index(epoch).migrate(**target)

    def pending(self, epoch: int) -> np.ndarray:
        return self._migration(epoch).pending()

    def count_pending(self, epoch: int) -> int:
        return self._migration(epoch).info()["pending"]

    def finish(self, epoch: int) -> None:
        index = self._index(epoch)
        if index.info()["migration"]:
            index.migrate().finish()
        self.forget(epoch)

    def forget(self, epoch: int) -> None:
        """Let go of the files of other epochs' models."""
        self._indexes = {epoch: self._index(epoch)}

    def reembed(self, epoch: int, embed: Embed, batch: int, resources: dict[str, Any]) -> int:
        """Embed the pending rows in tasks of their own, and store each batch as it comes."""
        index, migration = self._index(epoch), self._migration(epoch)
        pending, task, shared = migration.pending(), _embed.options(**resources), ray.put(embed)
        running: collections.deque[tuple[np.ndarray, Any]] = collections.deque()

        def store() -> int:
            ids, call = running.popleft()
            return migration.add(calls.result(call, "embedding"), ids=ids)

        stored = 0
        for span in spans(len(pending), batch):
            ids, records = _present(index, pending[span])
            if len(ids):
                running.append((ids, task.remote(shared, ids, records)))
            if len(running) == _EMBEDDING_AT_ONCE:
                stored += store()
        return stored + sum(store() for _ in range(len(running)))


def _present(index: Index, ids: np.ndarray) -> tuple[np.ndarray, list[dict[str, Any]]]:
    """Those of `ids` that have not been deleted meanwhile, with their metadata."""
    while True:
        ids = ids[index.contains(ids)]
        with contextlib.suppress(UnknownIdError):
            return ids, index.get_metadata(ids)


@ray.remote(max_retries=calls.RETRIES, scheduling_strategy="SPREAD")
def _embed(embed: Embed, ids: np.ndarray, records: list[dict[str, Any]]) -> np.ndarray:
    return read_matrix(embed(ids, records))
