"""Changing the embedding model.

The new model's vectors go into a second space. A write to one space deletes its ids from the other in
the same commit, so the standby space never holds a stale vector, and an id is pending exactly when the
standby space lacks it.
"""

import os
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from bitsieve.codes.registry import resolve
from bitsieve.errors import InputError, ModelError
from bitsieve.index import writes
from bitsieve.index.handle import Handle
from bitsieve.index.validation import MAX_DIM, check_id_type, check_model, check_vectors
from bitsieve.index.writes import NewRows
from bitsieve.plan import Plan, as_plan, whole_number
from bitsieve.readers import read, read_ids, read_matrix
from bitsieve.store.ids import to_arrow, to_numpy
from bitsieve.store.store import Commit
from bitsieve.store.table import Table, new_space


def new_space_key() -> str:
    return uuid.uuid4().hex[:8]


class Migration:
    """Made by `Index.migrate`."""

    def __init__(self, handle: Handle, model: str | None, dim: int | None, plan: Plan | None) -> None:
        check_model(model)
        self._handle, commit = handle, handle.latest()
        if commit.state["migration"] is None:
            with handle.turn() as commit:
                if commit.state["migration"] is None:
                    self._start(commit, model, dim, plan)
                commit = handle.latest()
        self._old, self._new = commit.state["migration"]["old"], commit.state["migration"]["new"]
        self.model: str = commit.tables[self._new].state["model"]
        self.dim: int = commit.tables[self._new].dim
        if model not in (None, self.model) or dim not in (None, self.dim):
            raise ModelError(
                f"a migration to {self.model!r} with {self.dim} dimensions is under way; finish it first"
            )
        self._seen = commit.version

    def _start(self, commit: Commit, model: str | None, dim: int | None, plan: Plan | None) -> None:
        old = commit.tables[commit.state["active"]]
        if model is None or dim is None:
            raise InputError("no migration is under way; to start one, give the new model and its dim")
        if model == old.state["model"]:
            raise ModelError(f"the index already holds vectors of {model!r}")
        dim, inherited = whole_number("dim", dim, 1, MAX_DIM), Plan(**old.state["plan"])
        # What was tuned for the old model says nothing about the new one.
        plan = (
            replace(Plan(), rescore=inherited.rescore, recall=inherited.recall)
            if plan is None
            else as_plan(plan)
        )
        resolve(plan, dim, 0)
        key, table = new_space_key(), Table(old.folder, new_space(model, dim, plan.to_dict()))
        self._handle.store.commit({key: table}, migration={"old": commit.state["active"], "new": key})

    @staticmethod
    def status(commit: Commit) -> dict[str, Any] | None:
        if (migration := commit.state["migration"]) is None:
            return None
        old, new = commit.tables[migration["old"]], commit.tables[migration["new"]]
        return {
            "old_model": old.state["model"],
            "model": new.state["model"],
            "dim": new.dim,
            "swapped": commit.state["active"] == migration["new"],
            "done": min(old.live, new.live),
            "pending": abs(old.live - new.live),
        }

    def info(self) -> dict[str, Any] | None:
        return self.status(self._checked(self._handle.latest()))

    def _checked(self, commit: Commit) -> Commit:
        if commit.state["migration"] != {"old": self._old, "new": self._new}:
            raise ModelError(f"the migration to {self.model!r} has been finished")
        return commit

    def _standby(self, commit: Commit) -> str:
        return self._old if self._checked(commit).state["active"] == self._new else self._new

    def pending(self) -> np.ndarray:
        """The ids that lack a current vector in the space that is not serving."""
        commit = self._handle.latest()
        standby, active = commit.tables[self._standby(commit)], commit.tables[commit.state["active"]]
        ids = active.ids(active.live_rows())
        self._seen = commit.version
        return to_numpy(ids.take(to_arrow(np.flatnonzero(writes.find(standby, ids) < 0)))).copy()

    def add(self, vectors: Any, *, ids: Any = None, **columns: Any) -> int:
        """Store the new model's vectors and return how many were taken.

        An id that has been rewritten or deleted since the last `migrate()` or `pending()` is left
        out, because its vector may be of the old content.
        """
        rows = writes.from_source(read(vectors, ids=ids, **columns), self._handle.progress)
        with self._handle.writing() as write:
            if self._standby(write.start) != self._new:
                raise ModelError(
                    f"the index has swapped to {self.model!r}; open it again and use add or upsert"
                )
            current = self._still_current(write.start, writes.with_ids(rows), writes.is_file(vectors, ids))
            return len(write.add(self._new, current, replace=True))

    def _still_current(
        self, commit: Commit, batches: Iterable[NewRows], from_file: bool
    ) -> Iterator[NewRows]:
        old, first_row = commit.tables[self._old], 0
        for vectors, ids, _ in batches:
            check_vectors(vectors, self.dim, commit.state["metric"], first_row)
            ids = ids.cast(pa.large_string()) if from_file and commit.state["id_type"] == "str" else ids
            check_id_type(ids, commit.state["id_type"])
            rows, first_row = writes.find(old, ids), first_row + len(vectors)
            kept = np.flatnonzero(rows >= 0)
            kept = kept[old.versions(rows[kept]) <= self._seen]
            if len(kept):
                yield NewRows(vectors[kept], ids.take(to_arrow(kept)), old.metadata(rows[kept]))

    def upsert(self, old_vectors: Any, new_vectors: Any, *, ids: Any, metadata: Any = None) -> None:
        """Write both models' vectors for these ids in one commit, before or after the swap."""
        from_file = isinstance(ids, os.PathLike)
        ids = read_ids(ids)
        with self._handle.writing() as write:
            self._checked(write.start)
            for space, vectors in ((self._old, old_vectors), (self._new, new_vectors)):
                rows = writes.from_source(read(vectors, ids=ids, metadata=metadata), self._handle.progress)
                write.add(space, rows, replace=True, from_file=from_file)

    def swap(
        self,
        old_queries: Any = None,
        new_queries: Any = None,
        *,
        qrels: Any = None,
        query_ids: Any = None,
        retain: float = 1.0,
    ) -> None:
        """Make the new model's vectors the ones that `open` serves.

        Given the same judged queries under both models, refuse if nDCG@10 falls below `retain` of the old.
        """
        if any(given is not None for given in (old_queries, new_queries, qrels)):
            if any(given is None for given in (old_queries, new_queries, qrels)):
                raise InputError("to compare quality, swap needs old_queries, new_queries and qrels")
            self._check_complete(self._handle.latest(), self._new)
            before, after = (
                self._quality(*side, qrels, query_ids)
                for side in ((self._old, old_queries), (self._new, new_queries))
            )
            if after < retain * before:
                raise ModelError(
                    f"nDCG@10 would fall from {before:.4f} to {after:.4f}, so the model was not swapped"
                )
        self._activate(self._new)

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
            self._handle.store.commit({}, active=space)

    def _quality(self, space: str, queries: Any, qrels: Any, query_ids: Any) -> float:
        from bitsieve.relevance import mean_ndcg

        commit, queries = self._checked(self._handle.latest()), read_matrix(queries)
        snapshot = self._handle.snapshot(commit, space)
        check_vectors(queries, snapshot.table.dim, snapshot.metric, what="query")
        search = snapshot.search(10, None, None, None, None, rows=True)
        if search is None:
            return 0.0
        rows = search.many(queries, self._handle.threads)[0]
        return mean_ndcg(to_numpy(snapshot.table.ids(rows.ravel())).reshape(rows.shape), qrels, query_ids)
