"""Vectors that are written as text or held as Python values, one to a cell."""

import re
import reprlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from bitsieve.errors import InputError
from bitsieve.readers.arrays import as_matrix, from_tensor
from bitsieve.readers.layout import Kind

NUMBER = r"[-+]?(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|(?i:nan|inf|infinity))"
# With separators or a unit, as in 1,200.5, 2,5, $20 and 5%.
FORMATTED_NUMBER = re.compile(
    r"[-+]?(\d{1,3}([.,\s]\d{3})+,\d+|\d+(,\d+|(,\d{3})+(\.\d+)?)|[$€£] ?\d[\d.,]*|\d[\d.,]* ?[%€])"
)

# What `str` puts around a list of NumPy scalars, an array or a tensor.
_WRAPPERS = re.compile(r"np\.\w+\(|^(?:array|tensor)\(|,\s*dtype=[\w.]+")
_PUNCTUATION = str.maketrans("[](){},;", " " * 8)


def _tokens(text: str) -> list[str]:
    return (_WRAPPERS.sub("", text) if "(" in text else text).translate(_PUNCTUATION).split()


def parse_vector(text: str, where: str) -> np.ndarray:
    """`[1, 2]`, `[1 2]`, `{1,2}` or `1 2`."""
    if "..." in text:
        raise InputError(f"{where}: the vector was saved abbreviated with '...'; export it with .tolist()")
    if text.count("[") != text.count("]"):
        raise InputError(f"{where}: the vector is cut short (a spreadsheet cell holds 32,767 characters)")
    if not (tokens := _tokens(text)):
        raise InputError(f"{where} has no vector")
    return parse_numbers(tokens, where)


def parse_numbers(tokens: Sequence[str], where: str) -> np.ndarray:
    try:
        return np.array(tokens, np.float64)
    except ValueError:
        bad = next(token for token in tokens if not re.fullmatch(NUMBER, token))
        raise InputError(f"{where}: expected a number in the vector, found {reprlib.repr(bad)}") from None


def stack_cells(cells: Sequence[Any], start: int) -> np.ndarray:
    rows = [
        parse_vector(cell, f"row {row}") if isinstance(cell, str) else cell
        for row, cell in enumerate(cells, start)
    ]
    return as_matrix(rows, start)


def kind_of(value: Any) -> Kind:
    value = from_tensor(value)
    if isinstance(value, str):
        return _kind_of_text(value)
    if isinstance(value, list | tuple) or np.ndim(value) == 1:
        kinds = {Kind.TEXT if isinstance(item, str) else kind_of(item) for item in value[:64]}
        return (
            Kind.FLOAT_LIST if Kind.FLOAT in kinds else Kind.INT_LIST if kinds == {Kind.INT} else Kind.OTHER
        )
    if isinstance(value, float | np.floating):
        return Kind.FLOAT
    return Kind.INT if isinstance(value, int | np.integer) and not isinstance(value, bool) else Kind.OTHER


def _kind_of_text(text: str) -> Kind:
    tokens = [token for token in _tokens(text[:2000])[:16] if token != "..."]
    # Without brackets, two numbers are more likely a decimal comma or a place on a map.
    shortest = 2 if "[" in text[:8] or text[:1] in "({" else 3
    if len(tokens) < shortest or not all(re.fullmatch(NUMBER, token) for token in tokens):
        return Kind.TEXT
    return Kind.FLOAT_LIST if "." in text else Kind.INT_LIST
