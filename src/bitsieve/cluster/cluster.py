"""`Cluster`: a handle on a sharded index, with the methods of `Index`."""

import collections
import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import ray

from bitsieve.cluster import routing
from bitsieve.cluster.crew import Crew, Options
from bitsieve.cluster.manifest import Manifest, can_write, turn
from bitsieve.cluster.merging import ClusterHits, merge
from bitsieve.cluster.migration import ClusterMigration
from bitsieve.cluster.runtime import connect
from bitsieve.errors import ClusterError, InputError, StorageError
from bitsieve.index import writes
from bitsieve.index.index import Where
from bitsieve.index.opening import PathLike, absolute
from bitsieve.index.pinned import Pinned
from bitsieve.index.validation import check_id_type
from bitsieve.plan import Plan
from bitsieve.progress import SILENT
from bitsieve.readers import read
from bitsieve.readers.buffers import int_array
from bitsieve.search.filters import is_empty
from bitsieve.store.ids import to_numpy
from bitsieve.store.metadata import keys_in

_SUMMED = ("rows", "ram_bytes", "disk_bytes", "fitted_rows", "deleted_rows", "segments", "version")


def open(
    path: PathLike,
    *,
    address: str | None = None,
    model: str | None = None,
    replicas: int = 0,
    threads: int | None = None,
    timeout: float = 60.0,
) -> "Cluster":
    """Open a cluster on the Ray at `address`, or on a local one. `threads` is for each actor."""
    return Cluster(absolute(path), address, model, Options(replicas, threads, timeout))


class Cluster(Pinned):
    """Made by `cluster.build` and `cluster.open`, and pinned to one model. Threads may share one."""

    def __init__(self, path: Path, address: str | None, model: str | None, options: Options) -> None:
        manifest = Manifest.load(path)
        self.path, self.shards, self.metric = path, manifest.shards, manifest.metric
        self._id_type, self._name = manifest.id_type, manifest.name
        self._pin(manifest.active).require_model(model)
        connect(address)
        self._held: Crew | None = Crew(path, manifest, options)

    def _pin(self, space: dict[str, Any]) -> "Cluster":
        self.dim: int = space["dim"]
        self.model: str | None = space["model"]
        self.properties: dict[str, Any] = space["properties"]
        return self

    def _manifest(self) -> Manifest:
        (manifest := Manifest.load(self.path)).check_name(self._name)
        return manifest

    @property
    def id_type(self) -> str | None:
        return self._id_type

    @property
    def _crew(self) -> Crew:
        if self._held is None:
            raise StorageError(f"{self.path} has been closed")
        return self._held

    def search(
        self,
        queries: Any,
        k: int = 10,
        *,
        where: Where | None = None,
        recall: float | None = None,
        shortlist: int | None = None,
        probes: int | None = None,
        model: str | None = None,
        metadata: bool = False,
        vectors: bool = False,
        partial: bool = False,
    ) -> ClusterHits:
        """As `Index.search`. A shard that cannot answer is an error, unless `partial` and another can."""
        self.require_model(model)
        effort = {"recall": recall, "shortlist": shortlist, "probes": probes}
        options = {"where": where, "metadata": metadata, "vectors": vectors, **effort}
        if not (type(queries) is np.ndarray and queries.dtype == np.float32 and queries.shape == (self.dim,)):
            queries = self._queries(queries)
        shared = ray.put(queries) if queries.nbytes > 100_000 else queries  # or Ray stores a copy a shard
        answers, failures = self._crew.search(self.model, shared, k, options)
        if failures and not (partial and answers):
            number, cause = next(iter(failures.items()))
            raise ClusterError(f"shard {number} of {self.path} could not be searched: {cause}") from cause
        return merge(answers, k, tuple(sorted(failures)))

    def _each(self, method: str, *arguments: Any, patient: bool = False) -> list[Any]:
        return self._crew.ask_all("read", self.model, method, *arguments, patient=patient)

    def _by_owner(self, method: str, ids: Any, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        """One answer an id, each from the shard that owns it."""
        column = self._ids(ids)
        places = routing.places_by_shard(column, self.shards)
        asked = {number: (self.model, method, column.take(int_array(own))) for number, own in places.items()}
        gathered = np.empty((len(column), *shape), dtype)
        for number, answer in self._crew.ask("read", asked).items():
            gathered[places[number]] = answer
        return gathered

    def get(self, ids: Any) -> np.ndarray:
        vectors = self._by_owner("get", ids, (self.dim,), np.float32)
        return vectors[0] if isinstance(ids, str | int | np.integer) else vectors

    def get_metadata(self, ids: Any) -> list[dict[str, Any]]:
        return self._by_owner("get_metadata", ids, (), object).tolist()

    def contains(self, ids: Any) -> np.ndarray:
        return self._by_owner("contains", ids, (), bool)

    def ids(self, where: Where | None = None) -> np.ndarray:
        """The ids of all rows, or of those that match, shard by shard."""
        kind = object if self.id_type == "str" else np.int64
        return np.concatenate([ids.astype(kind) for ids in self._each("ids", where)])

    def add(self, vectors: Any, *, model: str | None = None, **rows: Any) -> np.ndarray:
        """As `Index.add`. All shards accept their rows before any writes; each then commits on its own."""
        return self._write(vectors, model, rows, replace=False)

    def upsert(self, vectors: Any, *, model: str | None = None, **rows: Any) -> np.ndarray:
        """Like `add`, but replace any id that exists."""
        return self._write(vectors, model, rows, replace=True)

    def _write(self, vectors: Any, model: str | None, given: dict[str, Any], replace: bool) -> np.ndarray:
        self.require_model(model)
        batches = writes.from_source(read(vectors, id_type=self.id_type, **given), SILENT)
        pieces, columns, keys = collections.defaultdict(list), [], set()
        with self._turn() as crew:
            numbered = not replace and self.id_type == "int" and given.get("ids") is None
            first_id = max(crew.ask_all("next_id")) if numbered else None
            for batch in routing.checked(batches, self.metric, first_id, self.dim):
                columns.append(batch.ids)
                check_id_type(columns[-1], self.id_type)
                keys |= keys_in(batch.columns)
                for number, packed, _ in routing.split([batch], self.shards):
                    pieces[number].append(ray.put(packed))
            ids = pa.concat_arrays(columns or [int_array(writes.NO_ROWS)])
            routing.check_distinct(ids)
            places = routing.places_by_shard(ids, self.shards)
            crew.ask(
                "admit",
                {n: (self.model, ids.take(int_array(own)), keys, replace) for n, own in places.items()},
            )
            # Once admitted, even an add is sent as an upsert, which Ray can safely repeat.
            self._commit("upsert", {number: (self.model, own) for number, own in pieces.items()})
        return to_numpy(ids).copy()

    def delete(self, ids: Any = None, *, where: Where | None = None) -> int:
        """As `Index.delete`. Each shard commits on its own."""
        if (ids is None) == (where is None) or is_empty(where):
            raise InputError("give delete either ids or a filter that is not empty")
        with self._turn():
            # Counted beforehand, since a repeated delete would find nothing.
            if where is None:
                column = self._ids(ids).unique()
                column = column.take(int_array(np.flatnonzero(self.contains(column))))
            else:
                column = self._ids(self.ids(where))
            places = routing.places_by_shard(column, self.shards)
            self._commit(
                "change",
                {n: (self.model, "delete", column.take(int_array(own))) for n, own in places.items()},
            )
        return len(column)

    @contextlib.contextmanager
    def _turn(self) -> Iterator[Crew]:
        with turn(self.path):
            self._manifest().check_serves(self.model)
            yield self._crew

    def _commit(self, method: str, arguments: dict[int, tuple[Any, ...]]) -> None:
        try:
            self._crew.ask(method, arguments, patient=True)
        except StorageError as error:
            raise ClusterError(
                f"{error}; other shards may have committed, so repeat the upsert or delete"
            ) from error

    def compact(self) -> None:
        self._crew.ask_all("change", self.model, "compact", patient=True)

    def recompress(self, plan: Plan | None = None, *, allow_lossy: bool = False) -> None:
        """Encode every shard again, in parallel, while searches go on."""
        self._crew.ask_all("recompress", self.model, plan, allow_lossy, patient=True)

    def calibrate(self, queries: Any) -> None:
        self._crew.ask_all("change", self.model, "calibrate", self._queries(queries), patient=True)

    def migrate(
        self,
        model: str | None = None,
        dim: int | None = None,
        *,
        plan: Plan | None = None,
        properties: dict[str, Any] | None = None,
    ) -> ClusterMigration:
        """Start a change of embedding model, or resume the one under way."""
        return ClusterMigration(self.path, self._crew, model, dim, plan, properties)

    @property
    def plan(self) -> Plan:
        return self._crew.ask("plan", {0: (self.model,)})[0]

    def info(self) -> dict[str, Any]:
        """As `Index.info`, with counts summed over one copy of each shard, and the first shard's plan."""
        each = self._each("info")
        started = [info["migration"] for info in each if info["migration"]]
        totals = {name: sum(info[name] for info in each) for name in _SUMMED}
        waiting = sum(info["migration"]["pending"] if info["migration"] else info["rows"] for info in each)
        progress = {"done": sum(status["done"] for status in started), "pending": waiting}
        progress["swapped"] = self._manifest().swapped  # a shard may lag behind it
        return each[0] | totals | {
            "id_type": self.id_type,
            "metadata_keys": sorted({key for info in each for key in info["metadata_keys"]}),
            "migration": started[0] | progress if started else None,
            "shards": self.shards,
            "shard_rows": [info["rows"] for info in each],
        }  # fmt: skip

    def check(self) -> dict[str, Any]:
        each = self._each("check", patient=True)
        return {"ok": True} | {name: sum(report[name] for report in each) for name in ("files", "bytes")}

    def close(self) -> None:
        """Let go of this handle. The actors run on for others, until `stop` or the end of their Ray."""
        self._held = None

    def stop(self) -> None:
        """End the cluster's actors, for every handle. The files stay."""
        with turn(self.path) if can_write(self.path) else contextlib.nullcontext():
            self._crew.stop()
        self.close()

    def __len__(self) -> int:
        return sum(self._each("__len__"))

    def __repr__(self) -> str:
        return f"<bitsieve.cluster.Cluster {os.fspath(self.path)!r}, {self.shards} shards>"
