"""Relevance judgments: TREC and BEIR qrels, tables of pairs, click logs and dicts."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from bitsieve.errors import InputError
from bitsieve.readers import files
from bitsieve.readers.disk import reading, suffix
from bitsieve.readers.ids import as_ids, text_ids, typed_id
from bitsieve.readers.layout import folded, listed
from bitsieve.readers.records import json_values
from bitsieve.readers.sheets import Sheet
from bitsieve.readers.tables import as_table, is_table, parquet_parts

# Folded column names, the likeliest first.
_QUERY = ("queryid", "qid", "topicid", "questionid", "topic", "query", "question", "q")
_DOCUMENT = (
    *("corpusid", "docid", "documentid", "docno", "passageid", "pid", "did", "itemid", "productid"),
    *("resultid", "clickeddocid", "clickedid", "clickeddoc", "document", "doc", "item", "url", "id"),
)
_GRADE = ("relevance", "rel", "grade", "score", "label", "judgment", "judgement", "rating", "relevant")
_CLICK = ("clicked", "click", "clicks", "isclick", "isclicked", "clickcount", "numclicks")
_TRUTH = {"true": 1, "yes": 1, "false": 0, "no": 0}

Judgment = tuple[str, str, int]


def read_qrels(source: Any) -> dict[str, dict[str, int]]:
    """{query id: {document id: grade}}, with ids as text so that 1 and "1" match.

    A pair without a grade has grade 1. A pair that is listed twice keeps its highest.
    """
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        with reading(path):
            return _collect(_from_file(path))
    if isinstance(source, Mapping):
        return _collect(_from_dict(source))
    if is_table(source):
        return _collect(_from_rows(as_table(source).to_pylist()))
    if isinstance(source, Iterable):
        return _collect(_from_rows(source))
    raise InputError(f"cannot read judgments from {type(source).__name__}")


def _collect(judgments: Iterable[Judgment]) -> dict[str, dict[str, int]]:
    qrels: dict[str, dict[str, int]] = {}
    for query, document, grade in judgments:
        grades = qrels.setdefault(query, {})
        grades[document] = max(grade, grades.get(document, grade))
    if not qrels:
        raise InputError("there are no judgments")
    return qrels


def _from_file(path: Path) -> Iterator[Judgment]:
    if suffix(path) in files.PARQUET:
        return _from_rows(row for part in parquet_parts(path) for row in part.to_pylist())
    if suffix(path) not in files.JSON:
        return _whole_ids(list(_from_sheet(Sheet(path, "\t;|, "))))
    values = list(json_values(path))
    nested = len(values) == 1 and isinstance(values[0], dict) and _columns(list(values[0])) is None
    return _from_dict(values[0]) if nested else _from_rows(values)


def _whole_ids(judgments: list[Judgment]) -> Iterator[Judgment]:
    """With a column of `12.0` spelled as `12`."""
    queries = text_ids([row[0] for row in judgments]).to_pylist()
    documents = text_ids([row[1] for row in judgments]).to_pylist()
    return zip(map(str, queries), map(str, documents), (row[2] for row in judgments))


def _id(value: Any, where: str) -> str:
    if type(value) in (str, int):
        return str(value)
    try:
        (one,) = as_ids([value]).to_pylist()
    except InputError:
        raise InputError(f"{where}: {value!r} is not an id") from None
    return str(one)


def _number(value: Any) -> float | None:
    try:
        return float(_TRUTH.get(value.lower(), value.replace(",", ".")) if isinstance(value, str) else value)
    except (TypeError, ValueError):
        return None


def _grade(value: Any, where: str, clicks: bool = False) -> int:
    number = 0.0 if clicks and value in ("", None) else _number(value)
    if number is None or not number.is_integer():
        raise InputError(f"{where}: the grade must be a whole number, not {value!r}")
    return int(number > 0) if clicks else int(number)


def _from_dict(qrels: Mapping[Any, Any]) -> Iterator[Judgment]:
    for query, documents in qrels.items():
        where = f"query {query!r}"
        if isinstance(documents, str) or not isinstance(documents, Iterable):
            documents = [documents]
        grades = documents if isinstance(documents, Mapping) else dict.fromkeys(documents, 1)
        for document, grade in grades.items():
            yield _id(query, where), _id(document, where), _grade(grade, where)


Columns = tuple[int, int, int | None, bool]  # query, document, grade, and whether that counts clicks


def _columns(header: Sequence[str]) -> Columns | None:
    names = [folded(str(name)) for name in header]
    query, document, grade, click = (
        next((names.index(name) for name in known if name in names), None)
        for known in (_QUERY, _DOCUMENT, _GRADE, _CLICK)
    )
    if query is None or document is None:
        return None
    if "rank" in names and click is None and (grade is None or names[grade] == "score"):
        raise InputError("ranks without grades or clicks are search results, not judgments")
    # In a click log, `score` is the ranker's.
    clicks = click is not None and (grade is None or names[grade] == "score")
    return query, document, click if clicks else grade, clicks


def _positions(width: int) -> Columns:
    if width == 6:
        raise InputError("six columns make a TREC run; qrels have four: query, 0, document, grade")
    if width not in (2, 3, 4):
        raise InputError(f"expected query id, document id and optionally a grade, but found {width} columns")
    return (0, 2, 3, False) if width == 4 else (0, 1, 2 if width == 3 else None, False)


def _judgment(cells: Sequence[Any], columns: Columns, where: str) -> Judgment:
    query, document, grade, clicks = columns
    value = 1 if grade is None else _grade(cells[grade], where, clicks)
    return _id(cells[query], where), _id(cells[document], where), value


def _is_unclicked(cells: Sequence[Any], columns: Columns) -> bool:
    """Whether this is a search that led to no click, and so names no document."""
    return columns[3] and cells[columns[1]] in ("", None)


def _unknown(names: Iterable[str]) -> InputError:
    return InputError(
        f"cannot tell the query and the document among {listed(names)}; "
        "name the columns query_id, doc_id and, if there is one, relevance or clicked"
    )


def _from_rows(rows: Iterable[Any]) -> Iterator[Judgment]:
    """Dicts, named tuples such as ir_measures' `Qrel`, or plain tuples."""
    for number, row in enumerate(rows):
        row = row._asdict() if hasattr(row, "_asdict") else row
        if isinstance(row, Mapping):
            if (columns := _columns(list(row))) is None:
                raise _unknown(row)
            if not _is_unclicked(cells := list(row.values()), columns):
                yield _judgment(cells, columns, f"row {number}")
        elif isinstance(row, str) or not hasattr(row, "__len__"):
            raise InputError(f"row {number} is not a (query id, document id) pair: {row!r}")
        else:
            yield _judgment(row, _positions(len(row)), f"row {number}")


def _from_sheet(sheet: Sheet) -> Iterator[Judgment]:
    if not sheet.head:
        return
    rows, first = iter(sheet), sheet.head[0][1]
    for position, (_, cells) in enumerate(sheet.head):  # notes may stand above the header
        if (columns := _columns(cells)) is not None:
            header = cells  # files joined with `cat` repeat it
            rows = (row for row in islice(rows, position + 1, None) if row[1] != header)
            break
    if columns is None:
        # Words above a column of numbers are a header, but not one that says which column is which.
        below = [cells for _, cells in sheet.head[1:]]
        numeric = [
            below and all(_number(cells[at]) is not None for cells in below) for at in range(sheet.width)
        ]
        if any(numeric) and all(_number(cell) is None for cell in first):
            raise _unknown(first)
        if sheet.width == 3 and below and {cells[1] for _, cells in sheet.head} in ({"0"}, {"Q0"}):
            raise InputError("a column is missing; TREC qrels have four: query, 0, document, grade")
        columns = _positions(sheet.width)
    for line, cells in rows:
        if _is_unclicked(cells, columns):
            continue
        for column in columns[:2]:
            typed_id(cells[column], line)
        yield _judgment(cells, columns, f"line {line}")
