"""What the frameworks' stores share: an index that is made by its first write, and string ids."""

import contextlib
import threading
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bitsieve.errors import InputError, StorageError, UnknownIdError
from bitsieve.index import opening
from bitsieve.index.hits import Hits
from bitsieve.index.index import Index, Where
from bitsieve.index.validation import check_metric
from bitsieve.plan import Plan, as_plan
from bitsieve.readers import read_matrix
from bitsieve.readers.ids import spells_integer
from bitsieve.text.corpus import TEXT_COLUMNS, choose_text
from bitsieve.text.indexing import is_taken

_SEARCH_OPTIONS = frozenset({"recall", "shortlist", "probes"})
Record = dict[str, Any]


class Documents:
    """`metric` and `plan` are for a new index.

    The text is under the metadata key that the index names, or else `text_key`, or else a key such as
    `text` that the index has, or else `default_key`.
    """

    def __init__(
        self,
        path: opening.PathLike,
        default_key: str,
        *,
        text_key: str | None = None,
        metric: str | None = None,
        model: str | None = None,
        plan: Plan | None = None,
        threads: int | None = None,
    ) -> None:
        self.path, self.text_columns = Path(path).expanduser().resolve(), [text_key or default_key]
        self._guess_text = text_key is None
        self._metric, self._plan = metric and check_metric(metric), as_plan(plan)
        self._options: dict[str, Any] = {"model": model, "threads": threads, "progress": False}
        self._index: Index | None = None
        self._opening = threading.Lock()
        _ = self.index  # a wrong path, model or metric is refused now

    @property
    def index(self) -> Index | None:
        """None until someone, perhaps another process, has written to the path."""
        if self._index is None and is_taken(self.path):
            index = opening.open(self.path, **self._options)
            if self._metric not in (None, index.metric):
                raise InputError(f"{self.path} has the metric {index.metric!r}, not {self._metric!r}")
            self.text_columns = index.properties.get(TEXT_COLUMNS) or self._text_in(index)
            self._index = index
        return self._index

    def _text_in(self, index: Index) -> list[str]:
        keys = index.info()["metadata_keys"]
        if self._guess_text and self.text_columns[0] not in keys:
            with contextlib.suppress(InputError):
                return choose_text(keys, None)[-1:]
        return self.text_columns

    def _created(self, dim: int) -> Index:
        with self._opening:
            if self.index is None:
                settings = {"metric": self._metric or "cosine", "plan": self._plan, **self._options}
                try:
                    opening.create(
                        self.path, dim, properties={TEXT_COLUMNS: self.text_columns}, **settings
                    ).close()
                except StorageError:
                    if self.index is None:  # otherwise another process made it first
                        raise
        assert self.index is not None
        return self.index

    def upsert(self, vectors: Any, ids: Sequence[str], records: list[Record]) -> None:
        if not ids:
            return
        matrix = read_matrix(vectors)
        index = self.index or self._created(matrix.shape[1])
        if len(stored := self.stored_ids(ids)) < len(ids):
            raise InputError(f"the ids of {self.path} are whole numbers, so give each document one")
        index.upsert(matrix, ids=stored, metadata=records)

    def stored_ids(self, ids: Iterable[str]) -> list[Any]:
        """As the index holds them, without any that it could not hold."""
        names = [ids] if isinstance(ids, str) else list(map(str, ids))
        if self.index is not None and self.index.id_type == "int":
            return [int(name) for name in names if spells_integer(name)]
        return names

    def search(self, vector: Any, k: int, where: Where | None, vectors: bool, options: Record) -> Hits:
        if not _SEARCH_OPTIONS.issuperset(options):
            raise InputError(f"unknown search option {min(options.keys() - _SEARCH_OPTIONS)!r}")
        if (index := self.index) is None or k == 0:
            return Hits(np.empty(0, object), np.empty(0, np.float32), [], np.empty((0, 0), np.float32))
        query = np.asarray(vector, np.float32)
        return index.search(query, k, where=where or None, metadata=True, vectors=vectors, **options)

    def fetch(self, ids: Iterable[str] | None, where: Where | None = None) -> list[tuple[str, Record]]:
        """The rows that exist and match, in the order of `ids` if those are given."""
        if (index := self.index) is None:
            return []
        wanted = None if ids is None else self.stored_ids(ids)
        while True:
            found = index.ids(all_of(where, None if wanted is None else {"$id": wanted})).tolist()
            if wanted is not None:
                found = list(filter(set(found).__contains__, dict.fromkeys(wanted)))
            try:
                return list(zip(map(str, found), index.get_metadata(found)))
            except UnknownIdError:  # deleted in between
                continue

    def delete(self, ids: Iterable[str] | None, where: Where | None) -> None:
        where = all_of(where, None if ids is None else {"$id": self.stored_ids(ids)})
        if where is None:
            raise InputError("give the ids or a filter of what to delete")
        if self.index is not None:
            self.index.delete(where=where)

    def take_text(self, record: Record) -> str:
        """Remove the text from a row's metadata. A title that was embedded with it stays."""
        text = record.pop(self.text_columns[-1], None)
        return "" if text is None else str(text)

    def with_text(self, metadata: Mapping[str, Any], text: str) -> Record:
        if (key := self.text_columns[-1]) in metadata:
            raise InputError(f"the metadata key {key!r} is where this index keeps the text; rename it")
        return {**metadata, key: text}

    def close(self) -> None:
        if self._index is not None:
            self._index.close()


def all_of(*filters: Where | None) -> Where | None:
    given = [where for where in filters if where]
    return None if not given else given[0] if len(given) == 1 else {"$and": given}
