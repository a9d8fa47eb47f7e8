"""Ids and metadata that are given beside the vectors, row for row."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa

from bitsieve.errors import InputError
from bitsieve.readers import files
from bitsieve.readers.batch import Metadata, grouped
from bitsieve.readers.binary import load_npy
from bitsieve.readers.cells import kind_of
from bitsieve.readers.delimited import Delimited
from bitsieve.readers.disk import reading, suffix, text_lines
from bitsieve.readers.ids import as_ids, spells_whole, text_ids, typed_id
from bitsieve.readers.layout import Kind, choose_id, folded, is_id_name, is_usual_id_name, listed
from bitsieve.readers.records import json_values
from bitsieve.readers.sheets import Row, Sheet
from bitsieve.readers.tables import arrow_parts, as_table, column_kinds, is_table, parquet_parts, tidy

_HEAD_LINES = 8
_SHEETS = (*files.DELIMITED, ".txt")  # spreadsheets save their tables as .txt too


def read_ids(ids: Any, id_type: str | None = None) -> pa.Array:
    """Ids from an `os.PathLike`, a sequence, or one bare int or str, as int64 or large_string.

    `id_type` is that of the index that they are for. With "str", a file's ids are text, as typed.
    """
    if not isinstance(ids, os.PathLike):
        return as_ids(ids)
    column = _file_ids(Path(ids).expanduser(), as_ids if id_type == "str" else text_ids)
    return column.cast(pa.large_string()) if id_type == "str" else column


def _file_ids(path: Path, parse: Callable[[list[str]], pa.Array]) -> pa.Array:
    with reading(path):
        if suffix(path) == ".npy":
            return as_ids(load_npy(path))
        if suffix(path) in files.JSON:
            return as_ids(list(_json_ids(path)))
        if suffix(path) in files.PARQUET + files.ARROW:
            parts = [as_ids(part[_id_column(column_kinds(part))]) for part in _table_parts(path)]
            return pa.concat_arrays(parts) if parts else as_ids([])
        lines = _delimited_ids(path) if suffix(path) in files.DELIMITED else _line_ids(path)
        return parse([typed_id(text, line) for line, text in lines])


def _id_column(kinds: Mapping[str, Kind]) -> str:
    name = next(iter(kinds)) if len(kinds) == 1 else choose_id(kinds)
    if name is None:
        raise InputError(f"none of the columns {listed(kinds)} is named as ids are; name one 'id'")
    return name


def _json_ids(path: Path) -> Iterator[Any]:
    name = None
    for value in json_values(path):
        if isinstance(value, dict):
            name = name or _id_column({field: kind_of(item) for field, item in value.items()})
            value = value.get(name)
        yield value


def _line_ids(path: Path) -> list[tuple[int, str]]:
    return _without_heading(list(text_lines(path)))


def _without_heading(lines: list[tuple[int, str]]) -> list[tuple[int, str]]:
    head = [text for _, text in lines[:_HEAD_LINES]]
    for at, text in enumerate(head):
        # `Boise ID` further down, or `dQw4w9WgxId`, is an id, unless only numbers follow.
        leads = at == 0 and not any(map(str.isdigit, text))
        if is_usual_id_name(text) or (is_id_name(text) and (leads or _are_numbers(head[at + 1 :]))):
            # `user_id` heads a list of numbers or names, but not a list of `order_id` and `item_id`.
            return lines if any(map(is_id_name, head[at + 1 : at + 3])) else lines[at + 1 :]
        if " " not in text and not text.startswith("#"):  # only a title or a note stands above a heading
            break
    return lines


def _are_numbers(texts: list[str]) -> bool:
    return bool(texts) and all(map(spells_whole, texts))


def _delimited_ids(path: Path) -> list[tuple[int, str]]:
    sheet = Sheet(path)
    if sheet.width <= 1:
        return _without_heading([(line, cells[0]) for line, cells in sheet])
    table = Delimited(path, header=True)
    column = table.names.index(_id_column(table.kinds))
    return [(line, cells[column]) for line, cells in table]


def _table_parts(path: Path) -> Iterator[pa.Table]:
    return map(tidy, parquet_parts(path) if suffix(path) in files.PARQUET else arrow_parts(path))


def as_metadata(metadata: Any, start: int = 0) -> Metadata:
    if is_table(metadata):
        return tidy(as_table(metadata)).replace_schema_metadata()
    if isinstance(metadata, Mapping):
        return [dict(metadata)]
    if isinstance(metadata, str | bytes) or not isinstance(metadata, Iterable):
        raise InputError(
            f"metadata must be a list of dicts, a table or a pathlib.Path, not {type(metadata).__name__}"
        )
    records = list(metadata)
    for row, record in enumerate(records):
        if record is not None and type(record) is not dict:
            if not isinstance(record, Mapping):
                raise InputError(f"the metadata of row {start + row} is {type(record).__name__}, not a dict")
            records[row] = dict(record)
    return records


def metadata_parts(path: Path, vectors: int | None) -> Iterator[Metadata]:
    """`vectors` is how many rows there should be, if that is known."""
    with reading(path):
        if suffix(path) in files.PARQUET + files.ARROW:
            yield from (part.replace_schema_metadata() for part in _table_parts(path))
        elif suffix(path) in files.JSON:
            groups = grouped(json_values(path), lambda value: len(str(value)))
            yield from (as_metadata(group, start) for start, group in groups)
        elif suffix(path) in _SHEETS:
            table = Delimited(path, header=True)
            filled, parsers = table.survey(table.names)
            empty = _meant_as_rows(table, vectors - filled) if vectors and vectors > filled else []
            yield from (table.records(group, parsers) for _, group in table.groups(empty))
        else:
            raise InputError("metadata must be in a JSON Lines, CSV, Parquet or Arrow file")


def _meant_as_rows(table: Delimited, lacking: int) -> list[Row]:
    """The empty rows, with or without those that pad the end, if they are just as many as are lacking."""
    empty, last = table.empty_rows(), max((line for line, _ in table), default=0)
    inner = [row for row in empty if row[0] < last]
    return next((rows for rows in (empty, inner) if len(rows) == lacking), [])


def uncounted_rows(path: Path) -> str:
    """What a count of a metadata file's rows leaves out, to end a message with."""
    if suffix(path) not in _SHEETS:
        return ""
    table = Delimited(path, header=True)
    note = f" in {path}, below the header {listed(table.names)}"
    if empty := table.empty_rows():
        note += (
            f", and {len(empty)} empty, first on line {empty[0][0]}; "
            "put a value in each empty row that stands for a vector"
        )
    return note


class OrderCheck:
    """Notices a metadata file whose `id` column has the vectors' ids in another order, as after a sort."""

    def __init__(self) -> None:
        self._balance = 0  # of hashes, which cancel out if both sides hold the same ids
        self._first: tuple[str, str] | None = None

    def see(self, ids: pa.Array, fields: Metadata) -> None:
        names = fields.column_names if isinstance(fields, pa.Table) else fields[0] or ()
        if (key := next((name for name in names if folded(name) == "id"), None)) is None:
            return
        records = fields.select([key]).to_pylist() if isinstance(fields, pa.Table) else fields
        own = ((record or {}).get(key) for record in records)
        for id, other in zip(map(str, ids.to_pylist()), map(str, own)):
            if id != other:
                self._balance += hash(id) - hash(other)
                self._first = self._first or (id, other)

    def finish(self) -> None:
        if self._first and not self._balance:
            raise InputError(
                f"the vector {self._first[0]!r} would get the metadata of {self._first[1]!r}; "
                "metadata goes row for row, so put it in the order of the vectors"
            )


class Queue:
    """Hands out metadata in runs of any length, whatever the lengths that it is read in."""

    def __init__(self, parts: Iterable[Metadata]) -> None:
        self._parts = iter(parts)
        self._part: Metadata = []
        self._used = 0

    def take(self, count: int) -> Metadata:
        """The next `count` rows, or all that are left."""
        taken: list[Any] = []
        while count:
            if self._used == len(self._part):
                if (part := next(self._parts, None)) is None:
                    break
                self._part, self._used = part, 0
            taken.append(self._part[self._used : self._used + count])
            self._used += len(taken[-1])
            count -= len(taken[-1])
        if taken and isinstance(taken[0], pa.Table):
            return pa.concat_tables(taken)
        return [record for part in taken for record in part]

    def left(self) -> int:
        return len(self._part) - self._used + sum(map(len, self._parts))
