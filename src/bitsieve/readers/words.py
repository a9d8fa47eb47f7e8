"""word2vec, fastText and GloVe text: a word and its numbers on each line. Also bare rows of numbers."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from bitsieve.errors import InputError
from bitsieve.readers.arrays import as_matrix
from bitsieve.readers.batch import Batch, Request, Source, grouped
from bitsieve.readers.buffers import string_array
from bitsieve.readers.cells import NUMBER, parse_numbers
from bitsieve.readers.delimited import read_delimited
from bitsieve.readers.disk import text_lines
from bitsieve.readers.ids import spells_integer


def _fields(line: str) -> list[str]:
    # Not `split()`: a no-break space is a word in fastText's files.
    return list(filter(None, line.replace("\t", " ").split(" ")))


def _is_number(field: str) -> bool:
    return re.fullmatch(NUMBER, field) is not None


def read_words(path: Path, request: Request) -> Source:
    head = [_fields(line) for _, line in islice(text_lines(path), 50)]
    if not head:
        raise InputError("the file is empty")
    counted = len(head) > 1 and len(head[0]) == 2 and all(map(str.isdigit, head[0]))
    counted = counted and len(head[1]) > int(head[0][1])
    rows = int(head[0][0]) if counted else None
    if counted:
        dim, labelled = int(head[0][1]), True
    elif len(head[0]) < 2 or not all(map(_is_number, head[0][1:])):
        return read_delimited(path, request)  # spreadsheets save their tables as .txt too
    else:
        labels = [fields[0] for fields in head]
        whole = all(spells_integer(field) for fields in head for field in fields[1:2])
        labelled = not all(map(_is_number, labels)) or (all(map(str.isdigit, labels)) and not whole)
        dim = len(head[0]) - labelled

    def entries() -> Iterator[tuple[int, str, list[str]]]:
        for number, line in islice(text_lines(path), counted, None):
            fields = _fields(line)
            word, values = fields[:-dim], fields[-dim:]
            # A few of GloVe's words contain spaces, but a number there is one dimension too many.
            if len(fields) < dim + labelled or any(map(_is_number, word[labelled:])):
                raise InputError(f"line {number} has {len(fields) - labelled} numbers, not {dim}")
            yield number, " ".join(word), values

    def batches() -> Iterator[Batch]:
        seen = 0
        for start, group in grouped(entries(), lambda _: 24 * dim):
            vectors = as_matrix(
                [parse_numbers(values, f"line {number}") for number, _, values in group], start
            )
            yield Batch(vectors, string_array([word for _, word, _ in group]) if labelled else None)
            seen += len(group)
        if rows is not None and seen != rows:
            raise InputError(f"the first line promises {rows} rows, but the file has {seen}")

    return Source(batches, rows, labelled and all(spells_integer(word) for _, word, _ in entries()))
