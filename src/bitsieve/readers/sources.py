"""From anything that a user has to one checked stream of batches."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from bitsieve.errors import InputError
from bitsieve.readers.arrays import as_matrix, from_tensor, read_array, read_rows, width_error
from bitsieve.readers.batch import Batch, Request, Source
from bitsieve.readers.buffers import is_number
from bitsieve.readers.files import find_files, read_file
from bitsieve.readers.ids import file_ids
from bitsieve.readers.lists import OrderCheck, Queue, as_metadata, metadata_parts, read_ids, uncounted_rows
from bitsieve.readers.pgvector import read_pgvector
from bitsieve.readers.records import read_records
from bitsieve.readers.tables import is_table, read_stream, read_table
from bitsieve.readers.urls import redact


def read(
    source: Any,
    *,
    ids: Any = None,
    metadata: Any = None,
    vector_column: str | None = None,
    id_column: str | None = None,
    id_type: str | None = None,
) -> Source:
    """Stream `source` in batches. `ids` and `metadata` run parallel to it, and replace its own.

    `id_type` is that of the index that the rows are for. With "str", a file's ids are text, as typed.
    A fault late in a file is raised when iteration reaches it, so commit nothing before the end.
    """
    if ids is not None and id_column:
        raise InputError("give ids or id_column, not both")
    opened = _open(source, Request(vector_column, id_column if ids is None else "", id_type))
    return _attach(opened, ids, metadata, id_type)


def read_matrix(source: Any, *, vector_column: str | None = None) -> np.ndarray:
    """All the vectors of `source` as (n, dim) float32; of an ann-benchmarks file, the queries."""
    if type(source) is np.ndarray and source.ndim == 2 and len(source):
        return as_matrix(source)  # no copy, if it is contiguous float32
    parts = [batch.vectors for batch in _open(source, Request(vector_column, "", queries=True))]
    if not parts:
        shape = source.shape if isinstance(source, np.ndarray) and source.ndim == 2 else (0, 0)
        return np.empty(shape, np.float32)
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _is_location(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def _open(source: Any, request: Request) -> Source:
    source = from_tensor(source)
    if isinstance(source, np.ndarray):
        return read_array(source)
    if isinstance(source, list | tuple):
        return _open_list(source, request)
    if _is_location(source):
        return _open_locations([source], request)
    if isinstance(source, Source):
        return source
    if isinstance(source, Batch):
        return _attach(_open(source.vectors, request), source.ids, source.metadata)
    if isinstance(source, pa.RecordBatchReader):
        return _join([read_stream(source, request)])
    if is_table(source):
        return _join([read_table(source, request)])
    if isinstance(source, pa.Array | pa.ChunkedArray) and not is_number(source.type):
        return _join([read_table(pa.table([source], ["vector"]), Request("vector"))])
    if isinstance(source, Mapping):
        return _open_list([source], request)
    if hasattr(source, "__array__"):
        return read_array(np.asarray(source))
    if isinstance(source, Iterable) and not isinstance(source, bytes | set | frozenset):
        return Source(_checked(lambda: _open_items(source, request)))
    raise InputError(f"cannot read vectors from {type(source).__name__}")


def _open_list(items: list[Any] | tuple[Any, ...], request: Request) -> Source:
    first = items[0] if items else None
    if isinstance(first, Mapping):
        return _join([read_records(lambda: items, request, len(items))])
    if items and all(map(_is_location, items)):
        return _open_locations(items, request)
    if isinstance(first, Batch | Source) or is_table(first) or getattr(first, "ndim", None) == 2:
        return _join([_open(item, request) for item in items])
    return read_rows(items)


def _open_items(items: Iterable[Any], request: Request) -> Iterator[Batch]:
    for position, item in enumerate(items):
        try:
            yield from _open(item, request)
        except InputError as error:
            raise InputError(f"item {position} of the iterator: {error}") from error


def _open_locations(locations: Iterable[Any], request: Request) -> Source:
    shards = [shard for location in locations for shard in _open_location(os.fspath(location), request)]
    return _join(shards, request.id_type)


def _open_location(location: str, request: Request) -> list[Source]:
    if re.match(r"postgres(ql)?(\+\w+)?://", location):
        return [read_pgvector(location, request)]
    if re.match(r"[\w+]{2,}://", location):
        raise InputError(f"{redact(location)}: only postgresql:// URLs are read; download the file first")
    return [read_file(path, request) for path in find_files(location)]


def _join(shards: list[Source], id_type: str | None = None) -> Source:
    as_text, integers = id_type == "str", all(shard.integer_text_ids for shard in shards)

    def batches() -> Iterator[Batch]:
        for shard in shards:
            for batch in shard:
                yield replace(batch, ids=file_ids(batch.ids, as_text, integers)) if batch.ids else batch

    counts = [shard.rows for shard in shards if shard.rows is not None]
    return Source(_checked(batches), sum(counts) if len(counts) == len(shards) else None)


def _checked(batches: Callable[[], Iterable[Batch]]) -> Callable[[], Iterator[Batch]]:
    """Every batch must have the width and the kind of id of the first."""

    def checked() -> Iterator[Batch]:
        row, expected = 0, None
        for batch in batches():
            kind = "no" if batch.ids is None else "integer" if batch.ids.type == pa.int64() else "string"
            dim, first_kind = expected = expected or (batch.vectors.shape[1], kind)
            if batch.vectors.shape[1] != dim:
                raise width_error(row, batch.vectors.shape[1], dim)
            if kind != first_kind:
                raise InputError(f"row {row} has {kind} id, but the rows before it have {first_kind} ids")
            yield batch
            row += len(batch.vectors)

    return checked


def _attach(source: Source, ids: Any, metadata: Any, id_type: str | None = None) -> Source:
    if ids is None and metadata is None:
        return source
    ids = None if ids is None else read_ids(ids, id_type)
    in_file = isinstance(metadata, os.PathLike)
    metadata = metadata if metadata is None or in_file else as_metadata(metadata)

    def check(rows: int, records: int | None) -> None:
        if ids is not None and len(ids) != rows:
            raise InputError(f"there are {rows} vectors but {len(ids)} ids")
        if records is not None and records != rows:
            note = uncounted_rows(Path(metadata)) if in_file else ""
            raise InputError(f"there are {rows} vectors but {records} rows of metadata{note}")

    def batches() -> Iterator[Batch]:
        expected = source.rows if ids is None else len(ids)
        parts = metadata_parts(Path(metadata), expected) if in_file else [metadata]
        queue, order = None if metadata is None else Queue(parts), OrderCheck()
        rows = records = 0
        for batch in source:
            start, rows = rows, rows + len(batch.vectors)
            fields = batch.metadata
            if queue is not None:
                fields = queue.take(rows - start)
                records += len(fields)
            # Once either runs out, read on only to give both counts.
            if (ids is None or rows <= len(ids)) and (queue is None or records == rows):
                names = batch.ids if ids is None else ids.slice(start, rows - start)
                if in_file and names is not None:
                    order.see(names, fields)
                yield Batch(batch.vectors, names, fields)
        check(rows, None if queue is None else records + queue.left())
        order.finish()

    if source.rows is not None:
        check(source.rows, None if metadata is None or in_file else len(metadata))
    return Source(batches, source.rows, vectors_at=source.vectors_at)
