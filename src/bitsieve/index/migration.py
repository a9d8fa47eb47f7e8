"""Changing the embedding model.

The new model's vectors go into a second space. A write to one space deletes its ids from the other in
the same commit, so the standby space never holds a stale vector, and an id is pending exactly when the
standby space lacks it.
"""

import copy
import uuid
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from bitsieve.codes.registry import resolve
from bitsieve.errors import InputError, ModelError
from bitsieve.index import writes
from bitsieve.index.gate import check_quality
from bitsieve.index.handle import Handle
from bitsieve.index.validation import MAX_DIM, check_id_type, check_model, check_properties, check_vectors
from bitsieve.index.writes import NewRows
from bitsieve.plan import Plan, as_plan, whole_number
from bitsieve.readers import read, read_ids
from bitsieve.readers.buffers import int_array
from bitsieve.store.ids import to_numpy
from bitsieve.store.store import Commit
from bitsieve.store.table import Table, new_space

_BACKFILL_BYTES = 32 << 20  # of vectors a commit


def new_space_key() -> str:
    return uuid.uuid4().hex[:8]


class Migration:
    """Made by `Index.migrate`.

    `started` is the commit that began it, and `as_of` the one that this handle's `pending()` last saw.
    """

    def __init__(
        self, handle: Handle, model: str | None, dim: int | None, plan: Plan | None, properties: Any
    ) -> None:
        check_model(model)
        self._handle, commit = handle, handle.latest()
        if commit.state["migration"] is None:
            if model is None or dim is None:
                raise InputError("no migration is under way; to start one, give the new model and its dim")
            with handle.turn() as commit:
                if commit.state["migration"] is None:
                    self._start(commit, model, dim, plan, check_properties(properties))
                commit = handle.latest()
        self._state = commit.state["migration"]
        self._old, self._new = self._state["old"], self._state["new"]
        self.started: int = self._state["started"]
        self.model: str = commit.tables[self._new].state["model"]
        self.dim: int = commit.tables[self._new].dim
        if model not in (None, self.model) or dim not in (None, self.dim):
            raise ModelError(
                f"a migration to {self.model!r} with {self.dim} dimensions is under way; finish it first"
            )
        self.as_of: int = commit.version

    @property
    def properties(self) -> dict[str, Any]:
        """The JSON values stored with the new model's vectors."""
        return copy.deepcopy(self._checked(self._handle.latest()).tables[self._new].state["properties"])

    def _start(
        self, commit: Commit, model: str, dim: int, plan: Plan | None, properties: dict[str, Any]
    ) -> None:
        old = commit.tables[commit.state["active"]]
        if model == old.state["model"]:
            raise ModelError(f"the index already holds vectors of {model!r}")
        dim, inherited = whole_number("dim", dim, 1, MAX_DIM), Plan(**old.state["plan"])
        # What was tuned for the old model says nothing about the new one.
        plan = Plan(rescore=inherited.rescore, recall=inherited.recall) if plan is None else as_plan(plan)
        resolve(plan, dim, 0)
        key, table = new_space_key(), Table(old.folder, new_space(model, dim, plan.to_dict(), properties))
        migration = {"old": commit.state["active"], "new": key, "started": commit.version + 1}
        self._handle.store.commit({key: table}, migration=migration)

    @staticmethod
    def status(commit: Commit) -> dict[str, Any]:
        migration = commit.state["migration"]
        old, new = commit.tables[migration["old"]], commit.tables[migration["new"]]
        return {
            "old_model": old.state["model"],
            "model": new.state["model"],
            "dim": new.dim,
            "swapped": commit.state["active"] == migration["new"],
            "done": min(old.live, new.live),
            "pending": abs(old.live - new.live),
        }

    def info(self) -> dict[str, Any]:
        return self.status(self._checked(self._handle.latest()))

    def _checked(self, commit: Commit) -> Commit:
        if commit.state["migration"] != self._state:
            raise ModelError(f"the migration to {self.model!r} has been finished")
        return commit

    def _standby(self, commit: Commit) -> str:
        return self._old if self._checked(commit).state["active"] == self._new else self._new

    def pending(self) -> np.ndarray:
        """The ids that lack a current vector in the space that is not serving."""
        commit = self._handle.latest()
        standby, active = commit.tables[self._standby(commit)], commit.tables[commit.state["active"]]
        ids = active.ids(active.live_rows())
        self.as_of = commit.version
        return to_numpy(ids.take(int_array(np.flatnonzero(writes.find(standby, ids) < 0)))).copy()

    def add(self, vectors: Any, *, ids: Any = None, as_of: int | None = None, **columns: Any) -> int:
        """Store the new model's vectors in one commit and return how many were taken.

        An id that has been rewritten or deleted since the last `migrate()` or `pending()` is left
        out, because its vector may be of the old content. For a list that another handle made, pass
        that handle's `as_of`.
        """
        return self._store(self._read(vectors, ids, columns), as_of, replace=True)

    def backfill(self, vectors: Any, *, ids: Any = None, as_of: int | None = None, **columns: Any) -> int:
        """Like `add`, but commit as it goes and pass over ids that are done, so that a rerun resumes."""
        as_of, batches, stored = self._horizon(as_of), self._read(vectors, ids, columns), 0
        for first in batches:  # read outside the writers' turn, so that a slow source holds up nobody
            group, size = [first], first.vectors.nbytes
            while size < _BACKFILL_BYTES and (batch := next(batches, None)):
                group.append(batch)
                size += batch.vectors.nbytes
            stored += self._store(group, as_of, replace=False)
        return stored

    def _read(self, vectors: Any, ids: Any, columns: dict[str, Any]) -> Iterator[NewRows]:
        state, first_row = self._handle.latest().state, 0
        source = read(vectors, ids=ids, id_type=state["id_type"], **columns)
        for matrix, given, _ in writes.with_ids(writes.from_source(source, self._handle.progress)):
            check_vectors(matrix, self.dim, state["metric"], first_row)
            first_row += len(matrix)
            # A copy, because an iterator may fill the same array again.
            yield NewRows(matrix.copy(), given, None)

    def _horizon(self, as_of: int | None) -> int:
        newest = self._handle.latest().version
        return self.as_of if as_of is None else whole_number("as_of", as_of, 0, newest)

    def _store(self, batches: Iterable[NewRows], as_of: int | None, replace: bool) -> int:
        as_of = self._horizon(as_of)

        def still_current(commit: Commit) -> Iterator[NewRows]:
            old, new = commit.tables[self._old], commit.tables[self._new]
            for vectors, ids, _ in batches:
                check_id_type(ids, commit.state["id_type"])
                rows = writes.find(old, ids)
                kept = np.flatnonzero((rows >= 0) & (replace or writes.find(new, ids) < 0))
                kept = kept[old.versions(rows[kept]) <= as_of]
                if len(kept):
                    yield NewRows(vectors[kept], ids.take(int_array(kept)), old.metadata(rows[kept]))

        with self._handle.writing() as write:
            if self._standby(write.start) != self._new:
                raise ModelError(
                    f"the index has swapped to {self.model!r}; open it again and use add or upsert"
                )
            return len(write.add(self._new, still_current(write.start), replace=True))

    def upsert(self, old_vectors: Any, new_vectors: Any, *, ids: Any, metadata: Any = None) -> None:
        """Write both models' vectors for these ids in one commit, before or after the swap."""
        with self._handle.writing() as write:
            ids, progress = read_ids(ids, self._checked(write.start).state["id_type"]), self._handle.progress
            old_rows = writes.from_source(read(old_vectors, ids=ids, metadata=metadata), progress)
            write.add(self._old, old_rows, replace=True)
            old = write.tables[self._old]  # whose metadata both spaces get, even if it came from a table
            new_rows = (
                NewRows(vectors, given, old.metadata(writes.find(old, given)))
                for vectors, given, _ in writes.from_source(read(new_vectors, ids=ids), progress)
            )
            write.add(self._new, new_rows, replace=True)

    def swap(
        self,
        old_queries: Any = None,
        new_queries: Any = None,
        *,
        qrels: Any = None,
        query_ids: Any = None,
        retain: float = 1.0,
    ) -> dict[str, float]:
        """Make the new model's vectors the ones that `open` serves.

        Given the same judged queries under both models, refuse if nDCG@10 falls below `retain` of the old,
        and otherwise return both figures.
        """
        quality, judged = {}, (old_queries, new_queries, qrels)
        if any(given is not None for given in (*judged, query_ids)) or retain != 1:
            if any(given is None for given in judged):
                raise InputError("to compare quality, swap needs old_queries, new_queries and qrels")
            self._check_complete(commit := self._handle.latest(), self._new)
            snapshots = [self._handle.snapshot(commit, space) for space in (self._old, self._new)]
            quality = check_quality(snapshots, [old_queries, new_queries], qrels, query_ids, retain)
        self._activate(self._new)
        return quality

    def rollback(self) -> None:
        """Serve the old model's vectors again. Rows written since the swap need an old vector first."""
        self._activate(self._old)

    def finish(self) -> None:
        """Drop the space that is not serving: the old one after a swap, and otherwise the new one."""
        with self._handle.turn() as commit:
            self._handle.store.commit({self._standby(commit): None}, migration=None)

    def _check_complete(self, commit: Commit, space: str) -> None:
        if lacking := self._checked(commit).tables[commit.state["active"]].live - commit.tables[space].live:
            model = commit.tables[space].state["model"]
            raise ModelError(f"{lacking:,} ids are pending: they have no current vector of model {model!r}")

    def _activate(self, space: str) -> None:
        with self._handle.turn() as commit:
            self._check_complete(commit, space)
            self._handle.store.commit({}, active=space, swapped=True)
