"""CSV and TSV: a list in one column, or one column a dimension."""

import heapq
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from bitsieve.errors import InputError
from bitsieve.readers.arrays import as_matrix
from bitsieve.readers.batch import Batch, Request, Source, grouped
from bitsieve.readers.buffers import string_array
from bitsieve.readers.cells import FORMATTED_NUMBER, NUMBER, kind_of, parse_numbers, parse_vector
from bitsieve.readers.ids import spells_integer, spells_whole, typed_id, whole
from bitsieve.readers.layout import UNNAMED, Kind, choose_layout
from bitsieve.readers.sheets import Row, Sheet

_NUMBER = re.compile(NUMBER)
_DECIMAL = re.compile(r"[-+]?(?:(?:0|[1-9][0-9]*)(?:\.[0-9]+)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
# One of these must not turn a column of numbers into text, which numeric filters would miss.
_MISSING = re.compile(r"nan|n/?a|null|none|#n/a|#[a-z/0]+[!?]", re.IGNORECASE)
_SUMMARY = re.compile(r"(grand |sub-?)?totals?:?|sum:?|average:?|mean:?", re.IGNORECASE)


class Delimited:
    """A sheet with names for its columns."""

    def __init__(self, path: Path, *, header: bool | None = None) -> None:
        """`header` says whether the first row has the names; None finds out."""
        self._sheet = Sheet(path)
        head = [cells for _, cells in self._sheet.head]
        if not head:
            raise InputError("the file is empty")
        self._header = self._is_header(head[0]) if header is None else header
        kinds = [self._kind(column) for column in zip(*head[self._header :] or head)]
        self.names = self._names(head[0]) if self._header else self._default_names(kinds, head)
        self.kinds = dict(zip(self.names, kinds))

    def __iter__(self) -> Iterator[Row]:
        rows = iter(self._sheet)
        header = next(rows)[1] if self._header else None
        return (row for row in rows if row[1] != header)  # files joined with `cat` repeat it

    def pointed(self, cell: str) -> str:
        """With a decimal comma as a point. A comma can only be one where it does not separate cells."""
        return cell if self._sheet.separator == "," else cell.replace(",", ".")

    def _kind(self, cells: tuple[str, ...]) -> Kind:
        filled = [cell for cell in cells if cell]
        if not filled:
            return Kind.OTHER
        if all(map(spells_integer, filled)):
            return Kind.INT
        if all(_NUMBER.fullmatch(self.pointed(cell)) for cell in filled):
            padded = all(map(str.isdigit, filled))  # 007
            return Kind.TEXT if padded else Kind.FLOAT
        kinds = {kind_of(cell) for cell in filled[:5]}
        return next(kind for kind in (Kind.FLOAT_LIST, Kind.INT_LIST, Kind.TEXT) if kind in kinds)

    def _is_header(self, cells: list[str]) -> bool:
        values = [cell for cell in cells if self._kind((cell,)) not in (Kind.TEXT, Kind.OTHER)]
        # pandas names the columns of an array 0, 1, 2, ...
        counted = ([str(n + first) for n in range(len(values))] for first in (0, 1))
        return not values or (len(values) > 1 and values in counted)

    @staticmethod
    def _names(cells: list[str]) -> list[str]:
        names = [cell or f"unnamed {position}th" for position, cell in enumerate(cells)]
        if cells[0] in ("", "Unnamed: 0") and UNNAMED not in cells:
            names[0] = UNNAMED
        if len(set(names)) < len(names):
            raise InputError(f"two columns are named {max(names, key=names.count)!r}")
        return names

    @staticmethod
    def _default_names(kinds: list[Kind], head: list[list[str]]) -> list[str]:
        names = [
            str(n) if kind in (Kind.INT, Kind.FLOAT) else f"column {n} text" for n, kind in enumerate(kinds)
        ]
        labels = [cells[0] for cells in head]
        if kinds[0] is Kind.INT and Kind.INT in kinds[1:]:  # among whole numbers, ids are those that count up
            leads = len(labels) > 2 and all(labels) and set(np.diff(list(map(int, labels)))) == {1}
        else:
            leads = kinds[0] in (Kind.INT, Kind.TEXT)
        return ["id", *names[1:]] if leads else names

    def survey(self, names: list[str], key: str | None = None) -> tuple[int, dict[str, Callable[[str], Any]]]:
        """The number of rows, and for each named column the narrowest parser that fits all of it.

        `key` is the column of ids, where `NA` is an id like any other.
        """

        def is_float(cell: str) -> bool:
            # Only with semicolons is 1,234 surely not a thousand. Long runs of digits would be rounded.
            text = self.pointed(cell) if self._sheet.separator == ";" else cell
            return spells_integer(text) or (not text.isdigit() and _DECIMAL.fullmatch(text) is not None)

        parsers: list[tuple[Callable[[str], bool], Callable[[str], Any]]] = [
            (spells_integer, int),
            (is_float, lambda cell: float(self.pointed(cell))),
            (lambda cell: cell.lower() in ("true", "false"), lambda cell: cell.lower() == "true"),
        ]
        fitting = {
            self.names.index(name): [(spells_whole, whole)] if name == key else parsers for name in names
        }
        rows, valued = 0, set()
        for line, cells in self:
            rows += 1
            for column, left in fitting.items():
                if left and cells[column]:
                    if _MISSING.fullmatch(cells[column]) and self.names[column] != key:
                        continue
                    valued.add(column)
                    fitting[column] = [parser for parser in left if parser[0](cells[column])]
                    is_text = not fitting[column] and self.names[column] != key
                    if is_text and FORMATTED_NUMBER.fullmatch(cells[column]):
                        warnings.warn(
                            f"{self._sheet.path}: line {line} has {cells[column]!r}, so the column "
                            f"{self.names[column]!r} is text; for numbers, write them as 1234.5",
                            stacklevel=2,
                        )
        return rows, {
            self.names[column]: left[0][1] if left and column in valued else str
            for column, left in fitting.items()
        }

    def records(
        self, rows: list[Row], parsers: dict[str, Callable[[str], Any]]
    ) -> list[dict[str, Any] | None]:
        columns = [(name, self.names.index(name), parse) for name, parse in parsers.items()]
        return [
            {
                name: parse(cells[at])
                for name, at, parse in columns
                if cells[at] and (parse is str or not _MISSING.fullmatch(cells[at]))
            }
            for _, cells in rows
        ]

    def empty_rows(self) -> list[Row]:
        return self._sheet.empty_rows()

    def groups(self, empty: Iterable[Row] = ()) -> Iterator[tuple[int, list[Row]]]:
        """The rows in runs, with those of `empty` in their places."""
        return grouped(heapq.merge(self, empty), lambda row: sum(map(len, row[1])) + 16 * len(row[1]))


def _refuse_totals(row: Row, vector: np.ndarray, sums: np.ndarray, count: int) -> None:
    """The label is not enough: `total` is also a word that has a vector."""
    line, cells = row
    if count and (label := next(filter(_SUMMARY.fullmatch, cells), None)):
        for summary in (sums, sums / count):
            if np.linalg.norm(vector - summary) <= 0.05 * np.linalg.norm(summary):  # cells are rounded
                raise InputError(f"line {line} ({label!r}) sums up the rows above it; delete that row")


def read_delimited(path: Path, request: Request) -> Source:
    table = Delimited(path)
    if not any(islice(table, 1)):
        raise InputError("the file has a header and no rows")
    layout = choose_layout(table.kinds, request)
    position = {name: column for column, name in enumerate(table.names)}
    columns = [position[name] for name in layout.vector]
    rows, parsers = table.survey(
        layout.metadata if layout.id is None else [layout.id, *layout.metadata], layout.id
    )
    integer_ids = layout.id is not None and parsers.pop(layout.id) is whole

    def vector(line: int, cells: list[str]) -> np.ndarray:
        if layout.wide:
            return parse_numbers([table.pointed(cells[column]) for column in columns], f"line {line}")
        return parse_vector(cells[columns[0]], f"line {line}")

    def batches() -> Iterator[Batch]:
        sums = np.zeros(1)
        for start, group in table.groups():
            vectors, ids = as_matrix([vector(*row) for row in group], start), None
            if layout.wide:
                sums = sums + vectors.sum(axis=0, dtype=np.float64)
                if start + len(group) == rows:
                    _refuse_totals(group[-1], vectors[-1], sums - vectors[-1], rows - 1)
            if layout.id is not None:
                ids = string_array([typed_id(cells[position[layout.id]], line) for line, cells in group])
            yield Batch(vectors, ids, table.records(group, parsers) if parsers else None)

    return Source(batches, rows, integer_ids)
