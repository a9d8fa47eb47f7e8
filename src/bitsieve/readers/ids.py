"""Ids as Arrow arrays: all int64 or all large_string."""

import re
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from itertools import filterfalse
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa

from bitsieve.errors import InputError
from bitsieve.readers.arrays import from_tensor
from bitsieve.readers.buffers import int_array, is_number, is_text, numbers, plain, string_array

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")
# Not three zeros, which may be a thousand, nor more digits than a float holds.
_POINTED = re.compile(r"(?:0|-?[1-9][0-9]{0,14})\.00?")
_GROUPED = re.compile("[1-9][0-9]{0,2}(?:[,\u00a0\u202f][0-9]{3})+")
_FAILED = re.compile(r"#N/A|#(?:DIV/0|REF|VALUE|NUM|NULL)!|#NAME\?")
_ROUNDED = re.compile(r"[0-9][.,][0-9]+E\+[0-9]+")


def spells_integer(text: str) -> bool:
    """Whether `text` is an int64 that prints back as typed, which `007` and `+7` are not."""
    return _INTEGER.fullmatch(text) is not None and (len(text) < 19 or -(2**63) <= int(text) < 2**63)


def spells_whole(text: str) -> bool:
    """Whether `text` is an integer id, which pandas and spreadsheets may write as `12.0`."""
    return spells_integer(text) or _POINTED.fullmatch(text) is not None


def whole(text: str) -> int:
    return int(text.partition(".")[0])


def typed_id(text: str, line: int) -> str:
    """An id from a text file, unless it is missing or a spreadsheet has rounded it."""
    if not text:
        raise InputError(f"line {line} has no id")
    if _FAILED.fullmatch(text):
        raise InputError(f"line {line}: the id is the spreadsheet error {text}")
    if _ROUNDED.fullmatch(text):
        raise InputError(f"line {line}: a spreadsheet rounded the id to {text}; save the column as text")
    return text


def text_ids(texts: Sequence[str]) -> pa.Array:
    """All the ids of a text file."""
    others = list(filterfalse(spells_whole, texts))
    if others and all(map(_GROUPED.fullmatch, others)):
        raise InputError(f"the id {others[0]} has a thousands separator; save the column without them")
    return as_ids(texts if others else list(map(whole, texts)))


def file_ids(ids: pa.Array, as_text: bool, all_integers: bool) -> pa.Array:
    """A batch of a file's ids: text for an index of string ids, or integers if all shards spell them."""
    if as_text:
        return ids.cast(pa.large_string())
    return text_ids(ids.to_pylist()) if all_integers else ids


def as_ids(values: Any, start: int = 0) -> pa.Array:
    """`start` is the number of the first row, for messages."""
    values = from_tensor(values)
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return _from_arrow(values, start)
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        return _from_list([values], start)
    if isinstance(values, Mapping):
        raise InputError("ids must be a sequence of integers or strings, not a dict")
    if hasattr(values, "__array__"):
        return _from_numpy(np.asarray(values), start)
    return _from_list(list(values), start)


def _from_arrow(column: pa.Array | pa.ChunkedArray, start: int) -> pa.Array:
    if getattr(column.type, "extension_name", None) == "arrow.uuid":
        return _from_list(column.to_pylist(), start)
    array = plain(column)
    if array.null_count == 0:
        if array.type in (pa.int64(), pa.large_string()):
            return array
        if is_text(array.type):
            return array.cast(pa.large_string())
        if is_number(array.type):
            return _from_numpy(numbers(array), start)
    return _from_list(array.to_pylist(), start)


def _from_numpy(array: np.ndarray, start: int) -> pa.Array:
    if array.ndim > 1 and array.size != len(array):
        raise InputError(f"ids must be one column, not an array of shape {array.shape}")
    array = array.reshape(-1)
    if array.dtype.kind == "i" or (array.dtype.kind == "u" and array.max(initial=0) < 2**63):
        return int_array(array)
    if array.dtype.kind == "S":  # how HDF5 and older NumPy files hold text
        array = np.char.decode(array, "utf-8")
    return _from_list(list(array) if array.dtype.kind in "fmM" else array.tolist(), start)


def _from_list(values: list[Any], start: int) -> pa.Array:
    types = set(map(type, values))
    if types != {str} and (types != {int} or not -(2**63) <= min(values) <= max(values) < 2**63):
        values = [_one(value, row) for row, value in enumerate(values, start)]
        for row, value in enumerate(values, start):
            if type(value) is not type(values[0]):
                raise InputError(
                    f"ids must be all integers or all strings: row {start} has {values[0]!r} "
                    f"and row {row} has {value!r}"
                )
    if not values or isinstance(values[0], int):
        return int_array(np.array(values, np.int64))
    try:
        return string_array(values)
    except UnicodeEncodeError as error:
        raise InputError(f"the id {error.object!r} is not valid Unicode") from None


def _one(value: Any, row: int) -> int | str:
    if hasattr(value, "detach") and value.ndim == 0:  # as iterating a tensor gives
        value = from_tensor(value)[()]
    if isinstance(value, str | UUID):
        return "".join(value) if isinstance(value, str) else str(value)  # str() of an enum is its name
    is_float = isinstance(value, float | np.floating)
    if value is None or (is_float and np.isnan(value)):
        raise InputError(f"row {row} has no id")
    if is_float:
        # Spreadsheets hold whole numbers as floats. Past the mantissa, digits may already be lost.
        if not float(value).is_integer() or abs(value) >= 2 ** (np.finfo(type(value)).nmant + 1):
            raise InputError(f"row {row}: the id {value} is a float; ids are integers or strings")
    elif isinstance(value, bool | np.timedelta64) or not isinstance(value, int | np.integer):
        raise InputError(f"row {row}: the id {reprlib.repr(value)} is neither an integer nor a string")
    if not -(2**63) <= int(value) < 2**63:
        raise InputError(f"row {row}: the id {value} does not fit a signed 64-bit integer; use strings")
    return int(value)
