"""Conversions through Arrow's buffers, because `pa.array` and `to_numpy` import pandas (0.3 s)."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import pyarrow as pa


def int_array(values: np.ndarray) -> pa.Array:
    data = pa.py_buffer(values.astype(np.int64))
    return pa.Array.from_buffers(pa.int64(), len(values), [None, data])


def string_array(values: Sequence[str]) -> pa.Array:
    encoded = [value.encode() for value in values]
    offsets = np.fromiter(accumulate(map(len, encoded), initial=0), np.int64, len(encoded) + 1)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.large_string(), len(encoded), buffers)


def numbers(array: pa.Array) -> np.ndarray:
    """A view of an integer or floating-point array that has no nulls."""
    kind = "f" if pa.types.is_floating(array.type) else "i" if pa.types.is_signed_integer(array.type) else "u"
    dtype = np.dtype(f"{kind}{array.type.byte_width}")
    return np.frombuffer(array.buffers()[1] or b"", dtype, len(array), array.offset * dtype.itemsize)


def plain(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """One array, without chunks, dictionary encoding or an extension type around it."""
    if isinstance(column, pa.ChunkedArray):
        chunks = column.chunks or [pa.nulls(0, column.type)]
        column = chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks)
    if isinstance(column, pa.DictionaryArray):
        return column.dictionary_decode()
    return column.storage if isinstance(column, pa.ExtensionArray) else column


def is_text(type_: pa.DataType) -> bool:
    return pa.types.is_string(type_) or pa.types.is_large_string(type_) or pa.types.is_string_view(type_)


def is_unicode(text: str) -> bool:
    """False for a lone surrogate, which UTF-8 cannot hold."""
    return text.isascii() or text.encode(errors="replace").decode() == text


def is_number(type_: pa.DataType) -> bool:
    return pa.types.is_floating(type_) or pa.types.is_integer(type_)
