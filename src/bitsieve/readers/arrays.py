"""Arrays, tensors and nested lists, as float32 matrices."""

import mmap
import reprlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bitsieve.errors import InputError
from bitsieve.readers.batch import Batch, Source, batch_rows


def from_tensor(value: Any) -> Any:
    """A PyTorch tensor as a NumPy array; anything else unchanged."""
    if not hasattr(value, "detach"):
        return value
    tensor = value.detach().cpu()
    if tensor.is_nested or str(tensor.layout) != "torch.strided":
        raise InputError("the tensor must be dense, with rows of one length")
    # NumPy has no bfloat16 or float8.
    return (tensor.float() if tensor.is_floating_point() and tensor.element_size() < 4 else tensor).numpy()


def as_matrix(rows: Any, start: int = 0) -> np.ndarray:
    """`rows` as (n, dim) float32. `start` is the number of its first row, for messages."""
    try:
        array = np.asarray(rows)
    except (ValueError, TypeError, RuntimeError):  # ragged, or tensors that NumPy cannot view
        array = None
    if array is None or array.ndim != 2 or not _is_real(array.dtype):
        array = _row_by_row(rows, start)
    if array.shape[1] == 0:
        raise InputError(f"row {start} is an empty vector")
    if array.dtype == np.float32:
        return np.ascontiguousarray(array)
    with np.errstate(over="ignore"):  # the index refuses the infinity, naming the row
        return np.ascontiguousarray(array, dtype=np.float32)


def _is_real(dtype: np.dtype) -> bool:
    return np.can_cast(dtype, np.longdouble) or dtype.name == "bfloat16"


def _row_by_row(rows: Any, start: int) -> np.ndarray:
    vectors: list[np.ndarray] = []
    for number, row in enumerate(rows, start):
        if row is None:
            raise InputError(f"row {number} has no vector")
        row = from_tensor(row)
        try:
            vector = np.asarray(row.tolist() if getattr(row, "dtype", None) == np.dtype(object) else row)
        except ValueError:
            vector = np.empty(())
        if vector.ndim != 1 or not _is_real(vector.dtype):
            raise InputError(f"row {number} is not a vector of real numbers: {reprlib.repr(row)}")
        if vectors and len(vector) != len(vectors[0]):
            raise width_error(number, len(vector), len(vectors[0]))
        vectors.append(vector)
    return np.stack(vectors)


def width_error(row: int, width: int, expected: int) -> InputError:
    return InputError(f"row {row} has {width} dimensions, but the rows before it have {expected}")


def release(mapping: mmap.mmap) -> None:
    """Drop a read-only mapping's pages from the resident set. They come back if they are read again."""
    if hasattr(mmap, "MADV_DONTNEED"):
        mapping.madvise(mmap.MADV_DONTNEED)


def _read_only_mapping(array: Any) -> mmap.mmap | None:
    # Only a read-only one: releasing a copy-on-write mapping would discard the caller's edits.
    while isinstance(array, np.ndarray):
        array = array.base
    return array if isinstance(array, mmap.mmap) and memoryview(array).readonly else None


def read_array(array: np.ndarray) -> Source:
    if array.ndim == 1 and array.dtype == object:
        return read_rows(array.tolist())
    if array.ndim == 1:
        array = array[None] if len(array) else array.reshape(0, 0)
    if array.ndim != 2:
        raise InputError(f"vectors must have the shape (rows, dimensions), not {array.shape}")
    if type(array) is not np.ndarray and hasattr(array, "filled"):  # masked values are missing values
        array = np.ma.filled(array.astype(np.float32), np.nan)
    mapping = _read_only_mapping(array)

    def vectors_at(positions: np.ndarray) -> np.ndarray:
        if mapping is None:
            return as_matrix(array[positions])
        # Touching one row can make megabytes around it resident, so go a batch's stretch at a time.
        parts, stretches = [], positions // batch_rows(array.shape[1])
        for near in np.split(positions, np.flatnonzero(np.diff(stretches)) + 1):
            parts.append(array[near])
            release(mapping)
        return as_matrix(np.concatenate(parts))

    return replace(_sliced(array, array.shape[1]), vectors_at=vectors_at)


def read_rows(rows: Sequence[Any]) -> Source:
    """A list of vectors, or one vector."""
    if len(rows) and np.isscalar(rows[0]):
        rows = [rows]
    elif len(rows) and getattr(rows[0], "ndim", None) == 0:
        rows = [list(map(from_tensor, rows))]
    return _sliced(rows, as_matrix(rows[:1]).shape[1] if len(rows) else 0)


def _sliced(rows: Any, dim: int) -> Source:
    def batches() -> Iterator[Batch]:
        step, mapping = batch_rows(dim), _read_only_mapping(rows)
        for start in range(0, len(rows), step):
            vectors = as_matrix(rows[start : start + step], start)
            if vectors.shape[1] != dim:
                raise width_error(start, vectors.shape[1], dim)
            if mapping is not None:
                vectors = np.require(vectors, requirements="O")
                release(mapping)
            yield Batch(vectors)

    return Source(batches, len(rows))
