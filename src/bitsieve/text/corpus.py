"""Texts with their ids and other fields, from files, tables and lists."""

import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from bitsieve.errors import InputError
from bitsieve.readers import files, read
from bitsieve.readers.batch import grouped
from bitsieve.readers.buffers import is_unicode
from bitsieve.readers.cells import kind_of
from bitsieve.readers.delimited import Delimited
from bitsieve.readers.disk import reading, suffix, text_lines
from bitsieve.readers.ids import as_ids, file_ids, typed_id, whole
from bitsieve.readers.layout import Kind, choose_id, folded, listed, named
from bitsieve.readers.records import json_values, sample, unwrapped
from bitsieve.readers.tables import arrow_parts, as_table, index_name, is_table, parquet_parts, tidy
from bitsieve.threads import spans

TEXT = "text"
TEXT_COLUMNS = "text_columns"  # the property that says which metadata keys of an index hold its text
FORMATS = (*files.JSON, *files.DELIMITED, *files.PARQUET, *files.ARROW, ".txt")
_TEXT_NAMES = (
    {TEXT},
    {"contents", "content", "pagecontent", "body", "passage", "document", "chunk", "abstract", "sentence"},
    {"query", "question"},
)
_HEAD_ROWS = 50

Record = dict[str, Any]


@dataclass(frozen=True)
class Columns:
    text: list[str]
    id: str | None


@dataclass(frozen=True)
class Texts:
    """Consecutive rows. Their records include the text columns, so that the index can embed them again."""

    texts: list[str]
    ids: pa.Array | None
    records: list[Record]


@dataclass(frozen=True)
class _Shard:
    records: Callable[[], Iterable[Record]]
    columns: Columns
    integer_text_ids: bool = False


class Corpus:
    """`text_column` may name several columns, as "title,body". The other options are those of `read`."""

    def __init__(
        self,
        source: Any,
        text_column: str | None = None,
        id_column: str | None = None,
        id_type: str | None = None,
    ) -> None:
        self._text_column, self._id_column = text_column, id_column
        from_file = isinstance(source, str | os.PathLike)
        self._ids_as_typed = from_file and id_type == "str"
        self.repeatable = not isinstance(source, Iterator)
        if from_file:
            self._shards = [self._file(path) for path in files.find_files(os.fspath(source))]
        elif is_table(source):
            table = as_table(source)
            self._shards = [self._tables(lambda: (table[span] for span in spans(len(table), 4096)))]
        elif isinstance(source, Iterable) and not isinstance(source, Mapping | bytes | set | frozenset):
            self._shards = [self._records(lambda: source)]
        else:
            raise InputError(f"cannot read texts from {type(source).__name__}")
        filled = [shard.columns.text for shard in self._shards if shard.columns.text]
        self.text_columns = filled[0] if filled else [TEXT]
        if other := next((names for names in filled if names != self.text_columns), None):
            raise InputError(
                f"the text is in {listed(self.text_columns)} in one file and {listed(other)} in another; "
                "choose with text_column (--text-column)"
            )

    def __iter__(self) -> Iterator[Texts]:
        integers, row = all(shard.integer_text_ids for shard in self._shards), 0
        for shard in self._shards:
            key = shard.columns.id
            for _, records in grouped(shard.records(), _size):
                ids = None if key is None else as_ids([record.get(key) for record in records], row)
                yield Texts(
                    [text_of(record, self.text_columns, f"row {n}") for n, record in enumerate(records, row)],
                    ids and file_ids(ids, self._ids_as_typed, integers),
                    [{name: value for name, value in record.items() if name != key} for record in records],
                )
                row += len(records)

    def _columns(self, kinds: Mapping[str, Kind], key: str | None = None) -> Columns:
        text = choose_text(list(kinds), self._text_column)
        if self._id_column is not None:
            return Columns(text, named(self._id_column, kinds) if self._id_column else None)
        return Columns(text, choose_id(kinds, key))

    def _records(self, items: Callable[[], Iterable[Any]]) -> _Shard:
        def records() -> Iterator[Record]:
            return (_record(item, row) for row, item in enumerate(items()))

        head = list(islice(records(), _HEAD_ROWS))
        columns = self._columns(_kinds(head)) if head else Columns([], None)
        return _Shard(records if self.repeatable else lambda: chain(head, records()), columns)

    def _tables(self, parts: Callable[[], Iterable[pa.Table]]) -> _Shard:
        def records() -> Iterator[Record]:
            for part in map(tidy, parts()):
                for record in part.to_pylist():
                    yield unwrapped({name: value for name, value in record.items() if value is not None})

        for part in map(tidy, parts()):  # by the schema too, since the first rows may have no title
            kinds = dict.fromkeys(part.column_names, Kind.OTHER) | _kinds(islice(records(), _HEAD_ROWS))
            return _Shard(records, self._columns(kinds, index_name(part.schema)))
        return _Shard(records, Columns([], None))

    def _file(self, path: Path) -> _Shard:
        with reading(path):
            shard = self._open(path)

        def records() -> Iterator[Record]:
            with reading(path):
                yield from shard.records()

        return _Shard(records, shard.columns, shard.integer_text_ids)

    def _open(self, path: Path) -> _Shard:
        kind = suffix(path)
        if kind not in FORMATS:
            raise InputError(f"text is read from these formats: {' '.join(FORMATS)}")
        if kind in files.DELIMITED:
            return self._delimited(Delimited(path))
        if kind in files.JSON:
            return self._records(lambda: json_values(path))
        if kind == ".txt":
            return self._records(lambda: (line for _, line in text_lines(path)))
        parts = parquet_parts if kind in files.PARQUET else arrow_parts
        return self._tables(lambda: parts(path))

    def _delimited(self, table: Delimited) -> _Shard:
        columns = self._columns(table.kinds)
        parsers = table.survey(table.names, columns.id)[1]
        integer_ids = columns.id is not None and parsers[columns.id] is whole
        parsers |= dict.fromkeys(columns.text, str)
        blank = dict.fromkeys(columns.text, "")

        def records() -> Iterator[Record]:
            for _, group in table.groups():
                for (line, cells), record in zip(group, table.records(group, parsers)):
                    record = blank | (record or {})
                    if columns.id is not None:
                        record[columns.id] = typed_id(cells[table.names.index(columns.id)], line)
                    yield record

        return _Shard(records, columns, integer_ids)


def _kinds(head: Iterable[Record]) -> dict[str, Kind]:
    return {
        name: Kind.TEXT if isinstance(value, str) else kind_of(value) for name, value in sample(head).items()
    }


def _record(item: Any, row: int) -> Record:
    if isinstance(item, str):
        return {TEXT: item}
    if not isinstance(item, Mapping):
        raise InputError(f"row {row} is {type(item).__name__}, not text or an object with fields")
    return unwrapped(dict(item))


def _size(record: Record) -> int:
    """With room for the vector that the row will get."""
    return 4096 + sum(len(value) for value in record.values() if isinstance(value, str | list))


def choose_text(names: list[str], wanted: str | None) -> list[str]:
    if wanted:
        return [wanted] if wanted in names else [named(name.strip(), names) for name in wanted.split(",")]
    tiers = ([name for name in names if folded(name) in tier] for tier in _TEXT_NAMES)
    headless = [name for name in names if re.fullmatch(r"column \d+ text", name)]
    found = next(filter(None, tiers), headless)
    if len(found) != 1:
        raise InputError(
            f"the text could be in {listed(found or names)}; choose with text_column (--text-column)"
        )
    return [*(name for name in names if folded(name) == "title"), *found]


def _is_missing(value: Any) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))  # NaN is pandas' None


def text_of(record: Record, columns: list[str], place: str) -> str:
    """The columns joined by spaces, as BEIR joins a title and its text."""
    parts = [part for part in map(record.get, columns) if not _is_missing(part)]
    if not parts:
        raise InputError(f"{place} has no text in {listed(columns)}")
    if wrong := [part for part in parts if not isinstance(part, str | int | float)]:
        raise InputError(f"{place} has {type(wrong[0]).__name__} in {listed(columns)}, not text")
    text = " ".join(str(part) for part in parts if part != "")
    if not is_unicode(text):
        raise InputError(f"the text of {place} is not valid Unicode")
    return text


def holds_text(location: str, dim: int) -> bool:
    """Whether a file is in a format for text and has no vectors of this width."""
    if "://" in location or any(suffix(path) not in FORMATS for path in files.find_files(location)):
        return False
    try:
        return any(batch.vectors.shape[1] != dim for batch in islice(read(location, id_column=""), 1))
    except InputError as fault:
        try:
            Corpus(location, id_column="")
        except InputError as other:
            raise InputError(f"as vectors, {fault}; as text, {other}") from None
        return True
