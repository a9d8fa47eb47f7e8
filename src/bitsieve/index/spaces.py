"""Following an index through a change of model, for a process that outlives the change."""

import copy

from bitsieve.errors import ModelError
from bitsieve.index.index import Index


def check_named(model: str | None, active: str | None, swapped: bool) -> None:
    if model is None and swapped:
        raise ModelError(f"the index has changed model, so name your vectors' model: now {active!r}")


class Spaces:
    """An `Index` for each model whose vectors the store holds now. They share `index`'s files."""

    def __init__(self, index: Index) -> None:
        self._first, self._held = index, {index._space: index}

    @property
    def next_id(self) -> int:
        return self._first._handle.latest().state["next_id"]

    def active(self) -> Index:
        commit = self._first._handle.latest()
        key = commit.state["active"]
        if not self._held.keys() <= commit.tables.keys():  # holding a dropped space keeps its files open
            self._held = {key: index for key, index in self._held.items() if key in commit.tables}
            self._first._current = (-2, None)
        return self._held.get(key) or self._pin(key)

    def of(self, model: str | None) -> Index:
        """The index for vectors of `model`, which may go unnamed only if there has been no swap."""
        active = self.active()
        check_named(model, active.model, self._first._handle.latest().state["swapped"])
        return active if model is None or model == active.model else self.holding(model)

    def holding(self, model: str | None) -> Index:
        """Whether or not it serves. Here None means the vectors that were stored without a model."""
        active = self.active()
        for key, table in self._first._handle.latest().tables.items():
            if table.state["model"] == model:
                return self._held.get(key) or self._pin(key)
        active.require_model(model)
        raise ModelError(f"the index has moved to model {active.model!r}; open it again")

    def _pin(self, key: str) -> Index:
        table, index = self._first._handle.latest().tables.get(key), copy.copy(self._first)
        if table is None:
            raise ModelError("the migration has just been finished; try again")
        index._space, index.model, index.dim = key, table.state["model"], table.dim
        index._shape, index._current = (table.dim,), (-2, None)
        self._held = self._held | {key: index}
        return index
