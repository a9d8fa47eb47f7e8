"""Delimited text as people and spreadsheets save it: finding the separator and the table."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from bitsieve.errors import InputError
from bitsieve.readers.disk import open_text

Row = tuple[int, list[str]]  # line number, cells

_HEAD_ROWS = 50


def _all_rows(path: Path, separator: str, quoted: bool) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), 1 << 26))  # a vector or a document is one cell
    with open_text(path) as file:
        lines: Iterable[str] = (" ".join(line.split()) for line in file) if separator == " " else file
        reader = csv.reader(
            lines, delimiter=separator, skipinitialspace=True, quotechar='"' if quoted else None
        )
        for raw in reader:
            yield reader.line_num, [cell.strip() for cell in raw]


def _rows(path: Path, separator: str, quoted: bool = True) -> Iterator[Row]:
    """Trimmed cells of the rows that have any."""
    for line, cells in _all_rows(path, separator, quoted):
        fence = len(cells) == 1 and re.fullmatch(r"```\w*", cells[0])  # pasted from Markdown
        if any(cells) and not fence and not (line == 1 and re.fullmatch("sep=.?", cells[0])):
            yield line, cells


def _stray_quote(path: Path, separator: str) -> int | None:
    """The first line whose quotes do not enclose whole cells, and so could swallow the rows after it."""
    padded, line = re.compile(f'" +(?=[{re.escape(separator)}\r\n]|$)'), 0
    with open_text(path) as file:
        lines = (padded.sub('"', text) for text in file)
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
        try:
            for _ in reader:
                line = reader.line_num
        except csv.Error:
            return line + 1
    return None


def _filled(cells: list[str]) -> int:
    """The width without the empty cells that pad a row."""
    return next(width for width in range(len(cells), 0, -1) if cells[width - 1])


def _usual_width(rows: list[Row]) -> tuple[int, int]:
    """How many rows have the commonest width, and that width."""
    widths = Counter(len(cells) for _, cells in rows)
    return max(((count, width) for width, count in widths.items()), default=(0, 0))


class Sheet:
    """The rows of the table in a file, all of one width, without any title above them."""

    def __init__(self, path: Path, separators: str = "\t;|,") -> None:
        self.path = path
        heads = {separator: list(islice(_rows(path, separator), _HEAD_ROWS)) for separator in separators}

        def fit(separator: str) -> float:
            count, width = _usual_width(heads[separator])
            return count / len(heads[separator]) if width > 1 else 0

        # `csv.Sniffer` is misled by the commas in vectors. Of the separators that split most rows
        # evenly, take the first: commas and spaces also occur inside cells.
        best = max(map(fit, separators))
        likely = [s for s in separators if fit(s) >= 0.7 * best] if best else ["\t"]
        if "," in likely and fit(",") == 1 and not any(" " in cell for cell in heads[","][0][1]):
            # The first row is a header and no title, so a separator that it lacks is part of the cells.
            likely = [s for s in likely if len(heads[s][0][1]) > 1]
        self.separator = likely[0]
        stray = None if self.separator == " " else _stray_quote(path, self.separator)
        # Tab-separated text, such as MS MARCO, is often written with no quoting at all.
        if stray and self.separator != "\t":
            raise InputError(
                f'line {stray} has a stray quote; quote the whole value, and write " in it as ""'
            )
        self._quoted = stray is None
        head = list(islice(_rows(path, self.separator, self._quoted), _HEAD_ROWS))
        usual = _usual_width(head)[1]
        self.width = max((_filled(cells) for _, cells in head if len(cells) == usual), default=0)
        titles = 0
        while titles < len(head) - 1 and self._is_title(head[titles][1]):
            titles += 1
        self._titles = titles
        self.head = [self._fitted(row) for row in head[titles:]]

    def _is_title(self, cells: list[str]) -> bool:
        used = sum(map(bool, cells))
        if cells[0].startswith("#") and len(cells) != self.width:
            return True
        # A number marks a short row of data, and an empty first cell the header that pandas writes.
        wordy = bool(cells[0]) and not any(re.fullmatch(r"[-+.,\deE]+", cell) for cell in cells[1:])
        return wordy and used < self.width and (used == 1 or 2 * used <= self.width)

    def _fitted(self, row: Row) -> Row:
        line, cells = row
        if len(cells) > self.width and any(cells[self.width :]):
            raise InputError(
                f"line {line} has {_filled(cells)} fields, but most rows have {self.width}; "
                f"quote any value that contains {self.separator!r}"
            )
        return line, cells[: self.width] + [""] * (self.width - len(cells))

    def empty_rows(self) -> list[Row]:
        """Those below the first row. A blank line is one only where the table has a single column."""
        return [
            (line, [""] * self.width)
            for line, cells in _all_rows(self.path, self.separator, self._quoted)
            if not any(cells) and line > self.head[0][0] and (len(cells) > 1 or self.width == 1)
        ]

    def __iter__(self) -> Iterator[Row]:
        rows = _rows(self.path, self.separator, self._quoted)
        return map(self._fitted, islice(rows, self._titles, None))
