"""One all-or-nothing write: check the rows, stream them to disk, find what they replace, commit."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from bitsieve.errors import InputError
from bitsieve.index.validation import MAX_ROWS, check_id_type, check_new_ids, check_vectors, id_type
from bitsieve.progress import Progress
from bitsieve.readers import Source
from bitsieve.readers.buffers import int_array
from bitsieve.store import edits, metadata
from bitsieve.store.ids import Ids, index_ids, is_text, keys_of, to_numpy
from bitsieve.store.segment import Piece, write_segment
from bitsieve.store.store import Store
from bitsieve.store.table import Table
from bitsieve.threads import spans

_IDS_AT_ONCE = 1 << 18
NO_ROWS = np.empty(0, np.int64)


class NewRows(NamedTuple):
    vectors: np.ndarray
    ids: Any  # an Arrow array, or None to number the rows
    columns: pa.Table | None  # metadata, as it is stored


def from_source(source: Source, progress: Progress) -> Iterator[NewRows]:
    first_row = 0
    for batch in progress.track("Reading", source, source.rows, lambda batch: len(batch.vectors)):
        if len(batch.vectors):
            # Ids are held until the commit, and an iterator may fill the same array again.
            ids = None if batch.ids is None else pa.concat_arrays([batch.ids])
            yield NewRows(batch.vectors, ids, metadata.to_columns(batch.metadata, first_row))
        first_row += len(batch.vectors)


def with_ids(batches: Iterable[NewRows]) -> Iterator[NewRows]:
    for batch in batches:
        if batch.ids is None:
            raise InputError("ids are needed, to say which rows these vectors belong to")
        yield batch


class Write:
    """Made inside `Store.writing`. Nothing is visible until `commit`."""

    def __init__(self, store: Store) -> None:
        self._store, self.start = store, store.latest()
        self.version, self.tables = self.start.version + 1, dict(self.start.tables)
        self.changes: dict[str, Any] = {name: self.start.state[name] for name in ("id_type", "next_id")}

    def add(self, space: str, batches: Iterable[NewRows], replace: bool) -> pa.Array:
        """Append rows to a space and return their ids."""
        table, ids, keys = self.tables[space], [], set(self.tables[space].state["keys"])

        def checked() -> Iterator[Piece]:
            first_row = 0
            for vectors, given, columns in batches:
                check_vectors(vectors, table.dim, self.start.state["metric"], first_row)
                ids.append(self._ids(given, len(vectors), first_row))
                keys.update(metadata.keys_in(columns))
                metadata.check_keys(keys)
                first_row += len(vectors)
                if table.rows + first_row > MAX_ROWS:
                    raise InputError(f"an index holds at most {MAX_ROWS:,} rows; shard it")
                versions = np.broadcast_to(np.int64(self.version), len(vectors))
                yield Piece(table.format.encode(vectors), ids[-1], columns, versions)

        pieces = checked()
        head = list(itertools.islice(pieces, 2))
        if not head:
            return int_array(NO_ROWS)
        small = len(head) == 1 and len(ids[0]) * table.format.size <= edits.LOG_BYTES // 4
        written = None if small else write_segment(table.folder, itertools.chain(head, pieces), table.format)
        added = pa.concat_arrays(ids)
        _check_distinct(added, table.folder.open(written["ids"]).arrays if written else index_ids(added))
        replaced = self._replaced(table, added, replace)
        table = table.changed(keys=sorted(keys)) if len(keys) > len(table.state["keys"]) else table
        if written:
            self.tables[space] = edits.flush(table, self.version, written, replaced)
        else:
            self.tables[space] = edits.log_write(table, space, self.version, head[0], replaced)
        return added

    def _ids(self, ids: pa.Array | None, count: int, first_row: int) -> pa.Array:
        expected, following = self.changes["id_type"], self.changes["next_id"]
        if ids is None:
            if expected == "str" or following + count > 2**63:
                raise InputError("this index cannot number new rows itself, so they need ids")
            ids = int_array(following + np.arange(count))
        check_id_type(ids, expected)
        check_new_ids(ids, first_row)
        self.changes["id_type"] = id_type(ids)
        if not is_text(ids):
            self.changes["next_id"] = max(following, int(to_numpy(ids).max()) + 1)
        return ids

    def _replaced(self, table: Table, ids: pa.Array, replace: bool) -> np.ndarray:
        rows = find(table, ids)
        if not replace and (rows >= 0).any():
            row = int((rows >= 0).argmax())
            raise InputError(
                f"id {ids[row].as_py()!r} (row {row}) is already in the index; use upsert to replace it"
            )
        return rows[rows >= 0]

    def delete_rows(self, space: str, rows: np.ndarray) -> None:
        if len(rows):
            self.tables[space] = edits.log_write(self.tables[space], space, self.version, None, rows)

    def delete_elsewhere(self, space: str, ids: pa.Array) -> None:
        """During a migration, the other space's vectors for these ids are out of date."""
        for other in self.tables.keys() - {space}:
            rows = find(self.tables[other], ids)
            self.delete_rows(other, np.unique(rows[rows >= 0]))

    def commit(self) -> list[str]:
        """Return the spaces that changed."""
        changed = {key: table for key, table in self.tables.items() if table is not self.start.tables[key]}
        if changed:
            self._store.commit({**changed}, **self.changes)
        return list(changed)


def find(table: Table, ids: pa.Array) -> np.ndarray:
    if table.live == 0:
        return np.broadcast_to(-1, len(ids))
    if len(ids) <= _IDS_AT_ONCE:
        return table.find(ids)
    return np.concatenate([table.find(ids[span]) for span in spans(len(ids), _IDS_AT_ONCE)])


def _check_distinct(ids: pa.Array, arrays: dict[str, np.ndarray]) -> None:
    keys = arrays.get("keys", NO_ROWS)
    suspects = (
        np.sort(arrays["order"][np.flatnonzero(keys[1:] == keys[:-1])]).astype(np.int64)
        if len(keys)
        else NO_ROWS
    )
    if len(suspects):
        repeated = ids.take(int_array(suspects))
        last = Ids(arrays, len(ids)).find(repeated, keys_of(repeated))
        if (last != suspects).any():
            i = int((last != suspects).argmax())
            raise InputError(
                f"id {repeated[i].as_py()!r} is given twice, in rows {suspects[i]} and {last[i]}"
            )
