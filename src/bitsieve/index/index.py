"""`Index`: a handle on an index, pinned to one embedding model."""

import copy
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from bitsieve.codes.codec import code_bytes
from bitsieve.codes.registry import resolve
from bitsieve.errors import InputError, ModelError, UnknownIdError
from bitsieve.index import writes
from bitsieve.index.handle import Handle
from bitsieve.index.hits import Hits
from bitsieve.index.migration import Migration
from bitsieve.index.pinned import Pinned
from bitsieve.index.results import full_hits, no_hits
from bitsieve.index.validation import check_recompression, check_vectors
from bitsieve.plan import Plan, as_plan
from bitsieve.readers import read
from bitsieve.search.filters import is_empty, matching
from bitsieve.search.prepared import DamagedRow
from bitsieve.search.snapshot import Snapshot
from bitsieve.simd.target import TARGET
from bitsieve.store.ids import to_numpy
from bitsieve.store.store import Commit

_FLOAT32 = np.dtype(np.float32)
_CALIBRATION_QUERIES = (20, 2000)
Where = Mapping[str, Any]


class Index(Pinned):
    """Made by `bitsieve.build`, `create` and `open`. Threads may share one, and it survives `fork`."""

    def __init__(self, handle: Handle, model: str | None = None) -> None:
        commit = handle.latest()
        self._handle, self._space, self._threads = handle, commit.state["active"], handle.threads
        self.path: Path = handle.store.path
        self.metric: str = commit.state["metric"]
        self.dim: int = commit.tables[self._space].dim
        self.model: str | None = commit.tables[self._space].state["model"]
        self._counter, self._shape = handle.store.catalog.counter, (self.dim,)
        self._current: tuple[int, Any] = (-2, None)
        self.require_model(model)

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
    ) -> Hits:
        """The best `min(k, matching rows)` for one query, (dim,), or a batch, (n, dim).

        Give a `recall` target, or set the work with `shortlist` and `probes`. With `model`, the call
        is refused unless that is the index's. `metadata` and `vectors` add those to the hits.
        """
        version, snapshot = self._current
        if self._counter[0] != version:
            snapshot = self._snapshot()
        if model is not None:
            self.require_model(model)
        search, by_row = None, metadata or vectors
        if where is None and type(k) is int and not by_row:
            try:  # noqa: SIM105  (a context manager costs a microsecond)
                search = snapshot.searches.get((k, recall, shortlist, probes))
            except TypeError:
                pass
        search = search or snapshot.search(k, recall, shortlist, probes, where, by_row)
        if not (
            type(queries) is np.ndarray
            and queries.dtype is _FLOAT32
            and queries.shape == self._shape
            and queries.flags.carray
        ):
            queries = self._queries(queries)
        if search is None:
            check_vectors(np.atleast_2d(queries), self.dim, self.metric, what="query")
            return no_hits(queries, self.id_type == "str", metadata, vectors)
        try:
            found, scores = (search.one if queries.ndim == 1 else search.many)(queries, self._threads)
        except InputError:
            check_vectors(np.atleast_2d(queries), self.dim, self.metric, what="query")
            raise
        except DamagedRow as damage:
            raise snapshot.damaged_row(*damage.args) from None
        if by_row:
            return full_hits(snapshot, search, found, scores, metadata, vectors)
        return Hits(search.text_ids(found) if snapshot.text_ids else found, scores)

    def get(self, ids: Any) -> np.ndarray:
        """The vectors as given, (n, dim), or (dim,) for one bare id. An unknown id is an error."""
        snapshot = self._snapshot()
        vectors = snapshot.vectors(self._rows(snapshot, ids))
        return vectors[0] if isinstance(ids, str | int | np.integer) else vectors

    def get_metadata(self, ids: Any) -> list[dict[str, Any]]:
        """A dict for each id. An unknown id is an error."""
        snapshot = self._snapshot()
        return snapshot.table.records_of(self._rows(snapshot, ids))

    def contains(self, ids: Any) -> np.ndarray:
        """For each id, whether it is in the index."""
        return writes.find(self._snapshot().table, self._ids(ids)) >= 0

    def ids(self, where: Where | None = None) -> np.ndarray:
        """The ids of all rows, or of those that match, oldest write first."""
        table = self._snapshot().table
        rows = table.live_rows() if where is None else matching(table, where).rows().astype(np.int64)
        return to_numpy(table.ids(rows)).copy()

    def add(
        self, vectors: Any, *, ids: Any = None, metadata: Any = None, model: str | None = None, **columns: Any
    ) -> np.ndarray:
        """Add rows, refusing any id that exists, and return their ids. Ids default to the next whole numbers.

        `vectors` is anything in docs/inputs.md; `vector_column` and `id_column` pick a table's columns.
        """
        return self._write(vectors, ids, metadata, model, columns, replace=False)

    def upsert(
        self, vectors: Any, *, ids: Any = None, metadata: Any = None, model: str | None = None, **columns: Any
    ) -> np.ndarray:
        """Like `add`, but replace the vector and the metadata of any id that exists."""
        return self._write(vectors, ids, metadata, model, columns, replace=True)

    def _write(
        self, vectors: Any, ids: Any, metadata: Any, model: str | None, columns: dict[str, Any], replace: bool
    ) -> np.ndarray:
        self.require_model(model)
        source = read(vectors, ids=ids, metadata=metadata, id_type=self.id_type, **columns)
        rows = writes.from_source(source, self._handle.progress)
        with self._handle.writing() as write:
            self._check_active(write.start)
            added = write.add(self._space, writes.with_ids(rows) if replace else rows, replace)
            write.delete_elsewhere(self._space, added)
        return to_numpy(added).copy()

    def delete(self, ids: Any = None, *, where: Where | None = None) -> int:
        """Delete by ids or by filter, and return how many rows that was. Unknown ids are ignored."""
        if (ids is None) == (where is None):
            raise InputError("give delete either ids or where")
        if is_empty(where):
            raise InputError("an empty filter would delete every row; to do that, call delete(index.ids())")
        with self._handle.writing() as write:
            table = write.tables[self._check_active(write.start)]
            if where is None:
                rows = np.unique(writes.find(table, self._ids(ids)))
                rows = rows[rows >= 0]
            else:
                rows = matching(table, where).rows().astype(np.int64)
            if len(write.tables) > 1:
                write.delete_elsewhere(self._space, table.ids(rows))
            write.delete_rows(self._space, rows)
        return len(rows)

    def compact(self) -> None:
        """Give back the space of deleted rows, merge all segments, and refit if the data has changed."""
        with self._handle.turn() as commit:
            self._check_active(commit)
            self._handle.store.remove_unnamed()  # what killed writers left
            for space in commit.tables:
                self._handle.store.commit({space: self._handle.upkeep(space).thoroughly()})
            self._handle.store.catalog.shrink()

    def recompress(self, plan: Plan | None = None, *, allow_lossy: bool = False) -> None:
        """Encode the stored rows again, under a new plan or the present one, while searches go on."""
        with self._handle.turn() as commit:
            table = commit.tables[self._check_active(commit)]
            plan = as_plan(table.state["plan"] if plan is None else plan)
            resolve(plan, self.dim, table.live)
            check_recompression(table, plan, allow_lossy)
            purge = (plan.rescore or "float32") != table.format.name or table.live < table.rows
            self._handle.store.commit(
                {self._space: self._handle.upkeep(self._space).rebuild(purge, True, True, plan)}
            )

    def calibrate(self, queries: Any) -> None:
        """Make `recall` hold for queries like these, now and after every refit. A few hundred are enough."""
        sample, (least, most) = np.atleast_2d(self._queries(queries)), _CALIBRATION_QUERIES
        check_vectors(sample, self.dim, self.metric, what="query")
        if len(sample) < least:
            raise InputError(f"calibration needs at least {least} queries, not {len(sample)}")
        sample = sample[np.random.default_rng(0).permutation(len(sample))[:most]]
        with self._handle.turn() as commit:
            table = commit.tables[self._check_active(commit)]
            if not table.has_originals:
                raise InputError("this index was built with rescore=None, so it cannot find true neighbours")
            table = table.changed(queries=table.folder.write_arrays("sample", {"queries": sample}))
            if table.state["fit"] and table.live:
                table = self._handle.upkeep(self._space).calibrated(table)
            self._handle.store.commit({self._space: table})

    def migrate(
        self,
        model: str | None = None,
        dim: int | None = None,
        *,
        plan: Plan | None = None,
        properties: dict[str, Any] | None = None,
    ) -> Migration:
        """Start a change of embedding model, or resume the one under way, which keeps its own options."""
        return Migration(self._handle, model, dim, plan, properties)

    @property
    def plan(self) -> Plan:
        """The plan as it was given. `info()` shows what its open choices have become."""
        return self._snapshot().plan

    @property
    def id_type(self) -> str | None:
        """Either "int" or "str", once a row has been written."""
        return self._handle.latest().state["id_type"]

    @property
    def properties(self) -> dict[str, Any]:
        """JSON values stored with this model's vectors, such as how to embed text."""
        return copy.deepcopy(self._snapshot().table.state["properties"])

    def info(self) -> dict[str, Any]:
        commit, snapshot = self._handle.latest(), self._snapshot()
        table = snapshot.table
        plan = snapshot.codec.plan if snapshot.codec else resolve(snapshot.plan, self.dim, table.live)
        return {
            "rows": table.live,
            "dim": self.dim,
            "metric": self.metric,
            "model": self.model,
            "plan": plan.to_dict(),
            "code_bytes": code_bytes(plan, self.metric),
            "ram_bytes": snapshot.ram_bytes,
            "disk_bytes": sum(file.entry["size"] for file in commit.files)
            + self._handle.store.catalog.disk_bytes(),
            "simd": TARGET,
            "id_type": commit.state["id_type"],
            "metadata_keys": list(table.state["keys"]),
            "fitted_rows": table.state["fit"]["rows"] if table.state["fit"] else 0,
            "deleted_rows": table.rows - table.live,
            "segments": len(table.segments),
            "migration": commit.state["migration"] and Migration.status(commit),
            "version": commit.version,
        }

    def check(self) -> dict[str, Any]:
        """Verify every file. Raises `CorruptionError`, naming each damaged one."""
        self._handle.latest()
        commit = self._handle.store.verify()
        return {
            "ok": True,
            "files": len(commit.files) + 1,
            "bytes": sum(file.entry["size"] for file in commit.files),
        }

    def close(self) -> None:
        """Release the files. Nothing is lost without it: every write is durable when it returns."""
        self._handle.close()
        self._current, self._counter = (-2, None), self._handle.store.catalog.counter

    def __len__(self) -> int:
        return self._snapshot().table.live

    def __repr__(self) -> str:
        return f"<bitsieve.Index {os.fspath(self.path)!r}, {self.dim} dimensions, {self.metric}>"

    def _snapshot(self) -> Snapshot:
        commit = self._handle.latest()
        table, active = commit.tables.get(self._space), commit.tables[commit.state["active"]]
        if (
            table is None or table.live < active.live
        ):  # after a swap, the old vectors serve while they are complete
            self._check_active(commit)
        snapshot = self._handle.snapshot(commit, self._space)
        self._current = commit.version, snapshot
        return snapshot

    def _check_active(self, commit: Commit) -> str:
        if commit.state["active"] != self._space:
            now = commit.tables[commit.state["active"]].state["model"]
            raise ModelError(f"{self.path} has moved from model {self.model!r} to {now!r}; open it again")
        return self._space

    def _rows(self, snapshot: Snapshot, ids: Any) -> np.ndarray:
        column = self._ids(ids)
        rows = writes.find(snapshot.table, column)
        if (rows < 0).any():
            raise UnknownIdError(f"id {column[int(rows.argmin())].as_py()!r} is not in the index")
        return rows
