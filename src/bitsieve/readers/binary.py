"""Files that are one matrix: .npy, TEXMEX's .fvecs family and big-ann-benchmarks' .fbin family."""

import gzip
import math
from collections.abc import Iterator
from io import BufferedReader
from pathlib import Path
from typing import IO, Any

import numpy as np

from bitsieve.errors import InputError
from bitsieve.readers.arrays import as_matrix, read_array, width_error
from bitsieve.readers.batch import Batch, Request, Source, batch_rows
from bitsieve.readers.disk import is_gzip, suffix

VECS = {".fvecs": "<f4", ".ivecs": "<i4", ".bvecs": "u1"}
BINS = {".fbin": "<f4", ".f16bin": "<f2", ".ibin": "<i4", ".u8bin": "u1", ".i8bin": "i1"}
# Zip and gzip streams read through a copy of their own, which at this size stays in the cache.
_PIECE_BYTES = 256 << 10


def _open(path: Path) -> Any:
    return gzip.open(path) if is_gzip(path) else path.open("rb")


def _take(file: Any, shape: tuple[int, ...], dtype: np.dtype | str) -> np.ndarray:
    array = np.empty(shape, dtype)
    data = array.reshape(-1).view(np.uint8)
    step = max(len(data), 1) if isinstance(file, BufferedReader) else _PIECE_BYTES
    for start in range(0, len(data), step):
        piece = data[start : start + step]
        if file.readinto(piece) != len(piece):
            raise InputError("the file is cut short")
    return array


def npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Shape, whether in Fortran order, and type."""
    npy = np.lib.format
    return (npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0)(file)


def npy_chunks(file: IO[bytes], step: int) -> Iterator[np.ndarray]:
    """A .npy stream, `step` rows at a time."""
    shape, fortran, dtype = npy_header(file)
    if dtype.hasobject:
        raise InputError(
            "the array holds pickled Python objects, which are never loaded; "
            "save vectors with dtype='float32' and ids with dtype=str"
        )
    whole = _take(file, shape[::-1], dtype).T if fortran else None  # no row ends before the last column
    for start in range(0, shape[0] if shape else 1, step):
        if whole is not None:
            yield whole[start : start + step]
        else:
            yield _take(file, (min(step, shape[0] - start), *shape[1:]) if shape else (1,), dtype)


def load_npy(path: Path) -> np.ndarray:
    with _open(path) as file:
        return next(npy_chunks(file, 1 << 62), np.empty(0))


def read_npy(path: Path, request: Request) -> Source:
    with _open(path) as file:
        shape, fortran, dtype = npy_header(file)
        if not is_gzip(path) and not dtype.hasobject:
            _check_size(path, file.tell() + math.prod(shape) * dtype.itemsize, shape)
    if len(shape) < 2 or dtype.hasobject:
        return read_array(load_npy(path))
    if len(shape) > 2:
        raise InputError(f"vectors must have the shape (rows, dimensions), not {shape}")
    if fortran and not is_gzip(path):
        return read_array(np.load(path, mmap_mode="r"))

    def batches() -> Iterator[Batch]:
        with _open(path) as file:
            yield from (Batch(as_matrix(chunk)) for chunk in npy_chunks(file, batch_rows(shape[1])))

    return Source(batches, shape[0])


def _check_size(path: Path, expected: int, shape: tuple[int, ...]) -> None:
    if (size := path.stat().st_size) != expected:
        cause = "is cut short" if size < expected else "has more after them"
        raise InputError(
            f"the header promises {shape} values in {expected} bytes, but the file {cause} ({size})"
        )


def read_bin(path: Path, request: Request) -> Source:
    """Two uint32, rows and dimensions, then the values."""
    dtype = np.dtype(BINS[suffix(path)])
    with _open(path) as file:
        rows, dim = _take(file, (2,), "<u4").tolist()
    if not is_gzip(path):
        _check_size(path, 8 + rows * dim * dtype.itemsize, (rows, dim))

    def batches() -> Iterator[Batch]:
        step = batch_rows(dim)
        with _open(path) as file:
            file.seek(8)
            for start in range(0, rows, step):
                yield Batch(as_matrix(_take(file, (min(step, rows - start), dim), dtype)))

    return Source(batches, rows)


def read_vecs(path: Path, request: Request) -> Source:
    """Each row is an int32, its dimension, and then its values."""
    with _open(path) as file:
        dim = _take(file, (1,), "<i4").item()
    if not 0 < dim <= 1 << 20:
        raise InputError(f"not a {suffix(path)} file: it begins with a dimension of {dim}")
    record = np.dtype([("dim", "<i4"), ("values", VECS[suffix(path)], (dim,))])

    def batches() -> Iterator[Batch]:
        start, buffer = 0, np.empty(batch_rows(dim) * record.itemsize, np.uint8)
        with _open(path) as file:
            while size := file.readinto(buffer):
                rows = np.frombuffer(buffer, record, size // record.itemsize)
                for row in np.flatnonzero(rows["dim"] != dim)[:1]:
                    raise width_error(start + row, rows["dim"][row], dim)
                start += len(rows)
                if size % record.itemsize:
                    raise InputError(f"the file is cut short in row {start}")
                yield Batch(rows["values"].astype(np.float32, order="C"))  # a copy, as the buffer is reused

    return Source(batches, None if is_gzip(path) else path.stat().st_size // record.itemsize)
