"""Rows' metadata as Arrow columns, one for each key and kind of value, named `kind:key`.

So a key can be missing, appear later, or hold a number in one row and text in the next. Values that
have no column type are kept as JSON.
"""

import datetime as dt
import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from bitsieve.errors import InputError
from bitsieve.readers.buffers import int_array, is_unicode

_TAKEN_ONE_BY_ONE = 16  # so few values cost less than setting up a take
MAX_KEYS = 1000

KINDS = {
    "bool": pa.bool_(),
    "int": pa.int64(),
    "float": pa.float64(),
    "text": pa.large_string(),
    "date": pa.date32(),
    "time": pa.timestamp("us"),
    "utc": pa.timestamp("us", "UTC"),
}
_COLUMN_TYPES = (
    KINDS | {f"{kind}[]": pa.large_list(item) for kind, item in KINDS.items()} | {"json": pa.large_string()}
)
_PLAIN = {bool: "bool", int: "int", float: "float", str: "text", dt.date: "date"}


def plain(value: Any) -> Any:
    """NumPy values, decimals and tuples as the Python values that they stand for."""
    if type(value) in _PLAIN:
        return value
    if isinstance(value, np.datetime64):
        return value.item() if value.dtype == "M8[D]" else value.astype("M8[us]").item()
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, Decimal):
        return float(value)
    return list(value) if isinstance(value, tuple | set | frozenset | range) else value


def kind_of(value: Any) -> str | None:
    if isinstance(value, dt.datetime):
        return "time" if value.utcoffset() is None else "utc"
    return _PLAIN.get(type(value)) or next(
        (kind for base, kind in _PLAIN.items() if isinstance(value, base)), None
    )


def json_value(value: Any) -> Any:
    """For `json.dumps(default=...)`: dates become ISO text."""
    if isinstance(value, dt.date):
        return value.isoformat()
    if (converted := plain(value)) is value:
        raise TypeError(f"a value of type {type(value).__name__} cannot be stored")
    return converted


def _cells(value: Any) -> Iterable[tuple[str, Any]]:
    """The columns that one value goes into."""
    value = plain(value)
    if kind := kind_of(value):
        return [(kind, value)]
    cells: dict[str, Any] = defaultdict(list)
    if isinstance(value, list):
        for item in map(plain, value):
            if kind := kind_of(item):
                cells[f"{kind}[]"].append(item)
        if len(cells) == 1 and len(next(iter(cells.values()))) == len(value):
            return cells.items()
    # JSON gives a mixed list back as it was, and the typed columns let filters find its items.
    text = json.dumps(value, default=json_value)
    if "\\ud" in text and not is_unicode(json.dumps(value, default=json_value, ensure_ascii=False)):
        raise ValueError("it holds text that is not valid Unicode")
    return [*cells.items(), ("json", text)]


def _columns(key: str, rows: list[int], values: list[Any], count: int, first_row: int) -> dict[str, pa.Array]:
    types = set(map(type, values))
    columns: dict[str, list[Any]] = defaultdict(lambda: [None] * count)
    row = None
    try:
        if len(values) == count and len(types) == 1 and (kind := _PLAIN.get(types.pop())):
            columns[kind] = values
        else:
            for row, value in zip(rows, values):
                for kind, cell in _cells(value):
                    columns[kind][row] = cell
            row = None
        return {f"{kind}:{key}": pa.array(cells, _COLUMN_TYPES[kind]) for kind, cells in columns.items()}
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        place = "" if row is None else f" of row {first_row + row}"
        cause = "integers must fit 64 bits" if isinstance(error, OverflowError) else error
        raise InputError(f"metadata key {key!r}{place}: {cause}") from None


def _arrow_kind(kind: pa.DataType) -> str | None:
    checks = pa.types
    if checks.is_dictionary(kind):
        return _arrow_kind(kind.value_type)
    if checks.is_timestamp(kind):
        return "utc" if kind.tz else "time"
    if checks.is_list(kind) or checks.is_large_list(kind) or checks.is_fixed_size_list(kind):
        item = _arrow_kind(kind.value_type)
        return f"{item}[]" if item in KINDS else None
    tests = {
        "bool": checks.is_boolean(kind),
        "int": checks.is_integer(kind) and kind != pa.uint64(),
        "float": checks.is_floating(kind),  # not decimals, which Arrow's cast would round wrongly
        "text": checks.is_string(kind) or checks.is_large_string(kind) or checks.is_string_view(kind),
        "date": checks.is_date(kind),
    }
    return next((name for name, passed in tests.items() if passed), None)


def _cast(key: str, column: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    import pyarrow.compute as pc  # which loads slowly

    try:
        return column.cast(options=pc.CastOptions(kind, allow_time_truncate=True))
    except pa.ArrowInvalid as error:
        raise InputError(f"metadata key {key!r}: {error}") from None


def to_columns(metadata: pa.Table | Sequence[Any] | None, first_row: int = 0) -> pa.Table | None:
    """From a user's table, where null means missing, or from a dict or None for each row."""
    if metadata is None:
        return None
    count, columns = len(metadata), {}
    by_key: dict[Any, tuple[list[int], list[Any]]] = defaultdict(lambda: ([], []))
    if isinstance(metadata, pa.Table):
        for key, column in zip(metadata.column_names, metadata.columns):
            if kind := _arrow_kind(column.type):
                columns[f"{kind}:{key}"] = _cast(key, column, _COLUMN_TYPES[kind])
            else:
                cells = column.to_pylist()
                rows = [row for row, cell in enumerate(cells) if cell is not None]
                by_key[key] = rows, [cells[row] for row in rows]
    else:
        for row, record in enumerate(metadata):
            if record is not None and not isinstance(record, dict | Mapping):
                raise InputError(f"metadata of row {first_row + row} is {type(record).__name__}, not a dict")
            for key, value in (record or {}).items():
                rows, values = by_key[key]
                rows.append(row)
                values.append(value)
    check_keys([*by_key, *(name.partition(":")[2] for name in columns)])
    for key, (rows, values) in by_key.items():
        columns |= _columns(key, rows, values, count, first_row)
    return pa.table(columns) if columns else None


def check_keys(keys: Iterable[Any]) -> None:
    keys = set(keys)
    if len(keys) > MAX_KEYS:
        raise InputError(f"metadata would have {len(keys):,} different keys; the limit is {MAX_KEYS:,}")
    for key in keys:
        if not isinstance(key, str) or key.startswith("$") or not is_unicode(key):
            raise InputError(f"metadata key {key!r} must be text that does not start with $")


def keys_in(table: pa.Table | None) -> set[str]:
    return set() if table is None else {name.partition(":")[2] for name in table.column_names}


class Records:
    """A table's rows as dicts."""

    def __init__(self, table: pa.Table | None) -> None:
        names = sorted([] if table is None else table.column_names, key=lambda name: name.startswith("json:"))
        self._columns = [(*name.split(":", 1), table[name]) for name in names]  # type: ignore[index]

    def take(self, rows: np.ndarray) -> list[dict[str, Any]]:
        numbers = rows.tolist()
        records: list[dict[str, Any]] = [{} for _ in numbers]
        for kind, key, column in self._columns:
            if len(numbers) <= _TAKEN_ONE_BY_ONE:
                values = [column[row].as_py() for row in numbers]
            else:
                values = column.take(int_array(rows)).to_pylist()
            for record, value in zip(records, values):
                if value is not None:
                    record[key] = json.loads(value) if kind == "json" else value
        return records


def to_records(table: pa.Table | None, count: int) -> list[dict[str, Any]]:
    return Records(table).take(np.arange(count))


def concatenate(parts: Sequence[tuple[pa.Table | None, int]]) -> pa.Table | None:
    """Join tables, each given with its row count because None stands for rows without metadata."""
    some = next((table for table, _ in parts if table is not None), None)
    if some is None:
        return None
    field = some.schema.field(0)
    tables = [
        pa.table({field.name: pa.nulls(count, field.type)}) if table is None else table
        for table, count in parts
    ]
    return pa.concat_tables(tables, promote_options="default")


def without_empty_columns(table: pa.Table | None) -> pa.Table | None:
    used = [] if table is None else [i for i, column in enumerate(table) if column.null_count < len(column)]
    return table.select(used) if used else None  # type: ignore[union-attr]


def to_bytes(table: pa.Table | None) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    if table is not None:
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table.combine_chunks())
    return sink.getvalue()


def from_bytes(data: Any) -> pa.Table | None:
    return pa.ipc.open_stream(pa.py_buffer(data)).read_all() if len(data) else None
