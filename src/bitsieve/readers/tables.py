"""Arrow tables, and whatever converts to one: pandas, Polars, Parquet and Arrow files."""

import mmap
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from bitsieve.errors import InputError
from bitsieve.readers.arrays import as_matrix, release
from bitsieve.readers.batch import BATCH_BYTES, Batch, Request, Source, batch_rows
from bitsieve.readers.buffers import int_array, is_number, is_text, numbers, plain, string_array
from bitsieve.readers.cells import kind_of, stack_cells
from bitsieve.readers.ids import as_ids, spells_integer
from bitsieve.readers.layout import UNNAMED, Kind, Layout, choose_layout, folded

_HEAD_ROWS = 16
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


def is_table(value: Any) -> bool:
    return isinstance(value, pa.Table | pa.RecordBatch) or (
        hasattr(value, "columns") and hasattr(value, "__arrow_c_stream__")
    )


def as_table(frame: Any) -> pa.Table:
    try:
        if hasattr(frame, "iloc"):
            table = pa.Table.from_pandas(frame.rename(columns=str), nthreads=1)
        else:
            table = frame.to_arrow() if hasattr(frame, "to_arrow") else pa.table(frame)
    except (pa.ArrowException, ValueError, OverflowError) as error:
        raise InputError(f"the table cannot be read: {'; '.join(map(str, error.args))}") from error
    return next(_with_labels([table], lambda: len(table)))


def _pandas_labels(schema: pa.Schema) -> dict[str, Any]:
    labels = (schema.pandas_metadata or {}).get("index_columns", [])
    return {} if len(labels) != 1 else {"name": labels[0]} if isinstance(labels[0], str) else labels[0]


def index_name(schema: pa.Schema) -> str | None:
    """The column of a pandas frame's row labels, if they can be ids and no column is named as ids are."""
    name = _pandas_labels(schema).get("name")
    if name not in schema.names or any(folded(other) == "id" for other in schema.names):
        return None
    return name if is_text(kind := schema.field(name).type) or pa.types.is_integer(kind) else None


def _with_labels(parts: Iterable[pa.Table], rows: Callable[[], int]) -> Iterator[pa.Table]:
    """Arrow keeps evenly spaced row labels only as a note in the schema, and named ones may be the ids."""
    labels, name = None, None
    for part in parts:
        if labels is None:
            note = _pandas_labels(part.schema)
            noted = (
                isinstance(name := note.get("name"), str) and "step" in note and name not in part.schema.names
            )
            labels = range(note["start"], note["stop"], note["step"]) if noted else range(0)
            if labels and len(labels) != rows():  # the note has outlived a slice or a filter
                labels = range(0)
        if labels:
            own, labels = labels[: len(part)], labels[len(part) :]
            part = part.append_column(name, int_array(np.arange(own.start, own.stop, own.step)))
        yield part


def tidy(table: pa.Table) -> pa.Table:
    """With the labels that pandas leaves unnamed under one name."""
    names = table.column_names
    if len(set(names)) < len(names):
        raise InputError(f"two columns are named {max(names, key=names.count)!r}")
    if UNNAMED in names:
        return table
    unnamed = next((name for name in names if re.fullmatch(r"|Unnamed: 0|__index_level_0__", name)), None)
    renamed = table.rename_columns([UNNAMED if name == unnamed else name for name in names])
    return renamed.replace_schema_metadata(table.schema.metadata)  # renaming drops it


def column_kinds(table: pa.Table) -> dict[str, Kind]:
    head = table.slice(0, _HEAD_ROWS)
    return {name: _kind(plain(column)) for name, column in zip(head.column_names, head.columns)}


def _kind(column: pa.Array) -> Kind:
    if isinstance(column.type, _LISTS) and is_number(column.type.value_type):
        return Kind.FLOAT_LIST if pa.types.is_floating(column.type.value_type) else Kind.INT_LIST
    if is_number(column.type):
        return Kind.FLOAT if pa.types.is_floating(column.type) else Kind.INT
    return kind_of(next(filter(None, column.to_pylist()), "")) if is_text(column.type) else Kind.OTHER


def _vectors(table: pa.Table, layout: Layout, start: int) -> np.ndarray:
    columns = [plain(table[name]) for name in layout.vector]
    if layout.wide:
        if all(is_number(column.type) and not column.null_count for column in columns):
            return as_matrix(np.array([numbers(column) for column in columns]).T)
        return as_matrix(list(zip(*(column.to_pylist() for column in columns))), start)
    column = columns[0]
    if isinstance(column.type, _LISTS) and is_number(column.type.value_type) and not column.null_count:
        if isinstance(column.type, pa.FixedSizeListType):
            offsets = (column.offset + np.arange(len(column) + 1)) * column.type.list_size
        else:
            offsets = numbers(column.offsets)
        values = column.values[int(offsets[0]) : int(offsets[-1])]
        if not values.null_count and np.ptp(np.diff(offsets)) == 0:
            return as_matrix(numbers(values).reshape(len(column), len(values) // len(column)), start)
    return stack_cells(column.to_pylist(), start)  # text, or a bad row that this will name


def _read(parts: Callable[[], Iterable[pa.Table]], request: Request, rows: int | None) -> Source:
    def batches() -> Iterator[Batch]:
        layout, step, start = None, 0, 0
        for part in map(tidy, filter(len, parts())):
            if layout is None:
                layout = choose_layout(column_kinds(part), request, index_name(part.schema))
                step = batch_rows(_vectors(part.slice(0, 1), layout, 0).shape[1])
            for offset in range(0, len(part), step):
                table = part.slice(offset, step)
                ids = None if layout.id is None else as_ids(table[layout.id], start)
                metadata = (
                    table.select(layout.metadata).replace_schema_metadata() if layout.metadata else None
                )
                yield Batch(_vectors(table, layout, start), ids, metadata)
                start += len(table)

    return Source(batches, rows)


def read_table(frame: Any, request: Request) -> Source:
    table = as_table(frame)
    return _read(lambda: [table], request, len(table))


def read_stream(stream: pa.RecordBatchReader, request: Request) -> Source:
    return _read(lambda: map(pa.table, stream), request, None)


def _with_partition(part: pa.Table, path: Path) -> pa.Table:
    """Spark, pandas and DuckDB write a partitioning column only in folder names, as in `lang=bn/`."""
    for folder in path.absolute().parents:
        if not (match := re.fullmatch(r"([^=]+)=(.*)", folder.name)):
            break
        key, text = map(unquote, match.groups())
        if key not in part.column_names and text != "__HIVE_DEFAULT_PARTITION__":
            value = int_array(np.array([int(text)])) if spells_integer(text) else string_array([text])
            part = part.append_column(key, pa.repeat(value[0], len(part)))
    return part


def parquet_parts(path: Path) -> Iterator[pa.Table]:
    import pyarrow.parquet as pq

    # Buffered and not read ahead, or a whole row group, often the whole file, would be in memory.
    with pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
        for head in file.iter_batches(_HEAD_ROWS, use_threads=False):
            step = max(1, min(BATCH_BYTES * len(head) // max(head.nbytes, 1), 1 << 16))
            parts = (_with_partition(pa.Table.from_batches([part]), path) for part in file.iter_batches(step))
            yield from _with_labels(parts, lambda: file.metadata.num_rows)
            return


def read_parquet(path: Path, request: Request) -> Source:
    import pyarrow.parquet as pq

    return _read(lambda: parquet_parts(path), request, pq.read_metadata(path).num_rows)


def arrow_parts(path: Path) -> Iterator[pa.Table]:
    """The file format (Feather), or the stream format that Hugging Face datasets are saved in."""
    return _with_labels(_mapped_parts(path), lambda: sum(map(len, _mapped_parts(path))))


def _mapped_parts(path: Path) -> Iterator[pa.Table]:
    with path.open("rb") as file:
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    if mapping[:6] == b"ARROW1":
        reader = pa.ipc.open_file(pa.py_buffer(mapping))
        parts = map(reader.get_batch, range(reader.num_record_batches))
    else:
        parts = pa.ipc.open_stream(pa.py_buffer(mapping))
    for part in filter(len, parts):
        step = max(1, BATCH_BYTES * len(part) // max(part.get_total_buffer_size(), 1))
        for start in range(0, len(part), step):
            yield pa.Table.from_batches([part.slice(start, step)])
            release(mapping)


def read_arrow(path: Path, request: Request) -> Source:
    return _read(lambda: arrow_parts(path), request, None)
