"""Rows that are dicts: lists of them, JSON Lines and JSON."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, islice
from pathlib import Path
from typing import Any

from bitsieve.errors import InputError
from bitsieve.readers.arrays import as_matrix
from bitsieve.readers.batch import Batch, Request, Source, grouped
from bitsieve.readers.cells import kind_of, stack_cells
from bitsieve.readers.disk import open_text, text_lines
from bitsieve.readers.ids import as_ids
from bitsieve.readers.layout import Layout, choose_layout


def json_values(path: Path) -> Iterator[Any]:
    """The values of a JSON Lines file, or the items of a file that is one JSON array."""
    lines = text_lines(path)
    for position, (number, line) in enumerate(lines):
        try:
            value = json.loads(line)
        except json.JSONDecodeError as error:
            if position or line[0] not in "[{" or (line[0] == "{" and line != "{"):
                raise InputError(f"line {number} is not JSON: {error.msg} at column {error.colno}") from None
            with open_text(path) as file:  # one value, spread over lines
                value = json.load(file)
            yield from value if isinstance(value, list) else [value]
            return
        if position == 0 and isinstance(value, list) and not any(islice(text_lines(path), 1, 2)):
            yield from value
            return
        yield value


def read_json(path: Path, request: Request) -> Source:
    def values() -> Iterator[Any]:
        items = json_values(path)
        for first in items:
            rows = chain([first], items)
            yield from [list(rows)] if isinstance(first, int | float) else rows  # a file of one vector

    return read_records(values, request)


def read_records(records: Callable[[], Iterable[Any]], request: Request, rows: int | None = None) -> Source:
    def batches() -> Iterator[Batch]:
        layout = None
        for start, group in grouped(records(), _size):
            if layout is None and not isinstance(group[0], Mapping):
                yield Batch(as_matrix(group, start))
                continue
            for row, record in enumerate(group, start):
                if not isinstance(record, Mapping):
                    raise InputError(f"row {row} is not an object with fields, as the rows before it are")
            layout = layout or choose_layout({str(k): kind_of(v) for k, v in sample(group).items()}, request)
            yield _batch(group, layout, start)

    return Source(batches, rows)


def sample(records: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """Each field's first value that is not null."""
    found: dict[str, Any] = {}
    for record in records:
        found.update((name, value) for name, value in record.items() if found.get(name) is None)
    return found


def unwrapped(fields: dict[str, Any]) -> dict[str, Any]:
    """Exports from vector stores nest their fields under `metadata`; lift them where filters reach."""
    inner = fields.get("metadata")
    if not isinstance(inner, dict) or not inner.keys().isdisjoint(fields):
        return fields
    return {name: value for name, value in fields.items() if name != "metadata"} | inner


def _size(record: Any) -> int:
    values = record.values() if isinstance(record, Mapping) else [record]
    return sum(
        8 * len(value) if isinstance(value, str | list) else getattr(value, "nbytes", 8) for value in values
    )


def _batch(records: list[Mapping[str, Any]], layout: Layout, start: int) -> Batch:
    if layout.wide:
        vectors = as_matrix([[record.get(name) for name in layout.vector] for record in records], start)
    else:
        vectors = stack_cells([record.get(layout.vector[0]) for record in records], start)
    ids = None if layout.id is None else as_ids([record.get(layout.id) for record in records], start)
    taken = {*layout.vector, layout.id}
    metadata = [unwrapped({k: v for k, v in record.items() if k not in taken}) or None for record in records]
    return Batch(vectors, ids, metadata if any(metadata) else None)
