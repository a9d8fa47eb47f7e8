"""A run of rows that never changes: their records, ids, metadata and the commits that wrote them."""

import functools
import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from bitsieve.errors import CorruptionError
from bitsieve.readers.buffers import int_array, string_array
from bitsieve.store import metadata
from bitsieve.store.catalog import LogEntry
from bitsieve.store.files import Folder
from bitsieve.store.ids import Ids, index_ids
from bitsieve.store.metadata import Records
from bitsieve.store.records import RecordFormat
from bitsieve.threads import overlapped

Description = dict[str, Any]  # a segment in the catalog: count, format, and the files rows, ids and meta
_SPARSE = 32  # rows further apart than this, on average, are read one by one


class Piece(NamedTuple):
    """Some rows on their way into a segment."""

    records: np.ndarray | None
    ids: pa.Array
    metadata: pa.Table | None
    versions: np.ndarray


class Segment(ABC):
    count: int
    format: RecordFormat | None  # None once a plan without rescoring has dropped the rows
    ids: Ids
    metadata: pa.Table | None
    descriptor = -1  # of the records' file
    records: np.ndarray  # (count, record size) bytes, for scattered reads

    def __init__(self) -> None:
        self.caches: dict[str, dict[str, Any]] = {}  # what filters derive from each key

    @functools.cached_property
    def keys(self) -> set[str]:
        return metadata.keys_in(self.metadata)

    @functools.cached_property
    def dicts(self) -> Records:
        return Records(self.metadata)

    @abstractmethod
    def versions(self, rows: np.ndarray) -> np.ndarray: ...

    def read_records(self, rows: np.ndarray) -> np.ndarray:
        """Verified records of sorted rows."""
        return self.records[rows]

    def take_metadata(self, rows: np.ndarray) -> pa.Table | None:
        return None if self.metadata is None else self.metadata.take(int_array(rows))

    def piece(self, rows: np.ndarray) -> Piece:
        records = self.read_records(rows) if self.format else None
        return Piece(records, self.ids.take(rows), self.take_metadata(rows), self.versions(rows))

    def damaged_row(self, row: int) -> CorruptionError:
        return CorruptionError(f"a recently written row ({row}) does not match its checksum")


class StoredSegment(Segment):
    def __init__(self, folder: Folder, description: Description, dim: int) -> None:
        super().__init__()
        self.description, self.count = description, description["count"]
        self.format = RecordFormat(description["format"], dim) if description["rows"] else None
        self._files = {
            kind: folder.open(description[kind]) for kind in ("rows", "ids", "meta") if description[kind]
        }
        self.descriptor = self._files["rows"].descriptor if self.format else -1

    @functools.cached_property
    def ids(self) -> Ids:  # type: ignore[override]
        return Ids(self._files["ids"].arrays, self.count)

    @functools.cached_property
    def metadata(self) -> pa.Table | None:  # type: ignore[override]
        return metadata.from_bytes(self._files["meta"].content) if "meta" in self._files else None

    @functools.cached_property
    def records(self) -> np.ndarray:  # type: ignore[override]
        return self._files["rows"].map("RANDOM").reshape(self.count, -1)

    def versions(self, rows: np.ndarray) -> np.ndarray:
        return self._files["ids"].arrays["versions"].take(rows, mode="clip")  # one value may stand for all

    def read_records(self, rows: np.ndarray) -> np.ndarray:
        if len(rows) > _SPARSE and rows[-1] - rows[0] < _SPARSE * len(rows):
            # A mapping of its own reads ahead, and leaves nothing resident.
            records = self._files["rows"].map("NORMAL").reshape(self.count, -1)
            records = records[rows[0] : rows[-1] + 1] if (np.diff(rows) == 1).all() else records[rows]
        else:  # mapping one row can make megabytes around it resident
            records = self._files["rows"].read_each(rows, self.records.shape[1])
        if self.format and (damaged := self.format.damaged(records)).any():
            raise self.damaged_row(int(rows[damaged.argmax()]))
        return records

    def damaged_row(self, row: int) -> CorruptionError:
        return self._files["rows"].damaged(f"has a damaged row ({row})")


class Tail(Segment):
    """The newest rows, which are still in the catalog's log."""

    format: RecordFormat

    def __init__(self, entries: Sequence[LogEntry], format: RecordFormat) -> None:
        super().__init__()
        self.entries, self.format = [entry for entry in entries if entry.records], format
        self._counts = [len(entry.records) // format.size for entry in self.entries]
        self.count = sum(self._counts)

    @functools.cached_property
    def ids(self) -> Ids:  # type: ignore[override]
        ids = json.loads(b"[%s]" % b",".join(entry.ids[1:-1] for entry in self.entries))
        column = string_array(ids) if isinstance(ids[0], str) else int_array(np.array(ids, np.int64))
        return Ids(index_ids(column), self.count)

    @functools.cached_property
    def metadata(self) -> pa.Table | None:  # type: ignore[override]
        tables = [metadata.from_bytes(entry.metadata) for entry in self.entries]
        joined = metadata.concatenate(list(zip(tables, self._counts)))
        return None if joined is None else joined.combine_chunks()

    @functools.cached_property
    def records(self) -> np.ndarray:  # type: ignore[override]
        return np.frombuffer(b"".join(entry.records for entry in self.entries), np.uint8).reshape(
            self.count, -1
        )

    def versions(self, rows: np.ndarray) -> np.ndarray:
        return np.repeat([entry.version for entry in self.entries], self._counts)[rows]


def write_segment(folder: Folder, pieces: Iterable[Piece], format: RecordFormat | None) -> Description:
    """Stream the records to disk. Only ids and metadata, which are far smaller, gather in memory."""
    ids, tables, versions = [], [], []
    description: Description = {"format": format and format.name, "rows": None, "meta": None}

    def gather() -> Iterable[np.ndarray | None]:
        for piece in pieces:
            ids.append(piece.ids)
            tables.append((piece.metadata, len(piece.ids)))
            versions.append(piece.versions)
            yield piece.records

    if format:
        with folder.create("rows") as file:
            overlapped(file.write, gather())
        description["rows"] = file.entry
    else:
        list(gather())
    column = pa.concat_arrays(ids)
    first = versions[0][:1]
    written = first if all((part == first).all() for part in versions) else np.concatenate(versions)
    description["ids"] = folder.write_arrays(
        "ids", {**index_ids(column), "versions": written.astype(np.int64)}
    )
    if (table := metadata.without_empty_columns(metadata.concatenate(tables))) is not None:
        with folder.create("meta") as file:
            file.write(metadata.to_bytes(table))
        description["meta"] = file.entry
    return {**description, "count": len(column)}
