"""The actor that serves one shard. It keeps nothing but open files, and every method can be repeated."""

import contextlib
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import ray

import bitsieve
from bitsieve.cluster import hosts, routing
from bitsieve.cluster.manifest import Manifest, can_write, shard_path
from bitsieve.errors import InputError, ModelError, UnknownIdError
from bitsieve.index.index import Index
from bitsieve.index.migration import Migration
from bitsieve.index.opening import open_shard
from bitsieve.index.spaces import Spaces
from bitsieve.readers import Batch, Source
from bitsieve.store import metadata, system


class Shard:
    """Each call names its handle's model, so that all shards answer it from the same one."""

    def __init__(self, path: Path, name: str, number: int, threads: int) -> None:
        # Nothing is opened here: Ray never restarts an actor whose constructor has failed.
        self._path, self._name, self._own, self._threads = path, name, shard_path(path, number), threads
        self._spaces: Spaces | None = None
        self._opening = threading.Lock()

    def _manifest(self) -> Manifest:
        (manifest := Manifest.load(self._path)).check_name(self._name)
        return manifest

    def _open(self) -> Spaces:
        with self._opening, contextlib.ExitStack() as claim:
            if self._spaces is None:
                shards = self._manifest().shards
                if can_write(self._path):
                    claim.enter_context(hosts.claimed(self._own))
                self._spaces = Spaces(open_shard(self._own, shards, self._threads))
                self._claim = claim.pop_all()
            return self._spaces

    def _index(self, model: str | None) -> Index:
        """For reading, which either model of a migration allows for as long as it has every row."""
        return (self._spaces or self._open()).holding(model)

    def _serving(self, model: str | None) -> Index:
        """For writing. This shard may have yet to make a swap that the manifest has committed."""
        index = self._index(model)
        with system.locked(self._own.with_suffix(".lock")):  # or a slow call could undo a later swap
            (manifest := self._manifest()).check_serves(model)
            if self._open().active().model != model:
                migration = index.migrate()
                (migration.swap if manifest.swapped else migration.rollback)()
        return index

    def read(self, model: str | None, method: str, *arguments: Any) -> Any:
        return getattr(self._index(model), method)(*arguments)

    def change(self, model: str | None, method: str, *arguments: Any) -> Any:
        return getattr(self._serving(model), method)(*arguments)

    def catch_up(self, model: str | None) -> None:
        self._serving(model)

    def search(
        self, model: str | None, queries: np.ndarray, k: int, options: dict[str, Any]
    ) -> tuple[Any, ...]:
        hits = self._index(model).search(queries, k, **options)
        return hits.ids, hits.scores, hits.metadata, hits.vectors

    def plan(self, model: str | None) -> bitsieve.Plan:
        return self._index(model).plan

    def recompress(self, model: str | None, plan: bitsieve.Plan | None, allow_lossy: bool) -> None:
        self._serving(model).recompress(plan, allow_lossy=allow_lossy)

    def next_id(self) -> int:
        return self._open().next_id

    def admit(self, model: str | None, ids: pa.Array, keys: set[str], replace: bool) -> None:
        """Raise whatever would make `upsert` refuse these rows."""
        index = self._index(model)
        metadata.check_keys(keys.union(index.info()["metadata_keys"]) if keys else keys)
        if not replace and (taken := index.contains(ids)).any():
            raise InputError(
                f"id {ids[int(taken.argmax())].as_py()!r} is already in the index; use upsert to replace it"
            )

    def upsert(self, model: str | None, pieces: list[Any]) -> None:
        def batches() -> Iterator[Batch]:
            for piece in pieces:
                vectors, ids, columns = routing.unpack(ray.get(piece))
                yield Batch(vectors, ids, None if columns is None else metadata.to_records(columns, len(ids)))

        self._serving(model).upsert(Source(batches))

    def _migration(self, model: str | None) -> Migration:
        """The manifest's migration, started here if need be."""
        index, manifest = self._serving(model), self._manifest()
        if manifest.migration is None:
            raise ModelError("the migration has been finished")
        return index.migrate(**manifest.migration)

    def pending(self, model: str | None) -> tuple[np.ndarray, int]:
        """The ids, and the commit at which they were pending."""
        return (migration := self._migration(model)).pending(), migration.as_of

    def count_pending(self, model: str | None) -> int:
        return self._migration(model).info()["pending"]

    def present(self, model: str | None, ids: np.ndarray) -> tuple[np.ndarray, list[dict[str, Any]]]:
        """Those of `ids` that have not been deleted meanwhile, with their metadata."""
        index = self._index(model)
        while True:
            ids = ids[index.contains(ids)]
            with contextlib.suppress(UnknownIdError):
                return ids, index.get_metadata(ids)

    def add_new(self, model: str | None, new: str, vectors: np.ndarray, ids: np.ndarray, as_of: int) -> int:
        if (migration := self._migration(model)).model != new:
            raise ModelError(f"the migration to {new!r} has been finished")
        return migration.add(vectors, ids=ids, as_of=as_of)

    def finish(self, model: str | None) -> None:
        if (index := self._serving(model)).info()["migration"]:
            index.migrate().finish()

    def forget(self) -> None:
        """Let go of a dropped model's files, which an idle actor would hold until its next call."""
        if self._spaces:
            len(self._spaces.active())
