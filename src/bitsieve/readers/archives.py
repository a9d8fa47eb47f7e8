"""Files of named arrays: .npz, safetensors and HDF5."""

from collections.abc import Callable, Iterator, Mapping
from itertools import repeat
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np

from bitsieve.errors import InputError
from bitsieve.extras import require
from bitsieve.readers.arrays import as_matrix
from bitsieve.readers.batch import Batch, Request, Source, batch_rows
from bitsieve.readers.binary import npy_chunks, npy_header
from bitsieve.readers.ids import as_ids
from bitsieve.readers.layout import Kind, choose_id, listed, named


def _read(
    shapes: Mapping[str, tuple[int, ...]],
    chunks: Callable[[str, int], Iterator[np.ndarray]],
    request: Request,
) -> Source:
    """`chunks(name, step)` streams one array."""
    matrices = [name for name, shape in shapes.items() if len(shape) == 2]
    if request.vector_column is not None:
        matrices = [named(request.vector_column, matrices)]
    elif {"train", "test"} <= set(matrices):  # ann-benchmarks
        matrices = ["test" if request.queries else "train"]
    if len(matrices) != 1:
        raise InputError(
            f"the vectors could be in {listed(matrices)}; choose with vector_column (--vector-column)"
            if matrices
            else f"none of the arrays {listed(shapes)} has the shape (rows, dimensions)"
        )
    rows, dim = shapes[matrices[0]]
    if request.id_column is None:
        id_name = choose_id({name: Kind.OTHER for name, shape in shapes.items() if len(shape) == 1})
    else:
        id_name = named(request.id_column, shapes) if request.id_column else None
    if id_name is not None and shapes[id_name] != (rows,):
        raise InputError(f"there are {rows} vectors, but {id_name!r} has the shape {shapes[id_name]}")

    def batches() -> Iterator[Batch]:
        step = batch_rows(dim)
        id_chunks = repeat(None) if id_name is None else chunks(id_name, step)
        for vectors, ids, start in zip(chunks(matrices[0], step), id_chunks, range(0, rows, step)):
            yield Batch(as_matrix(vectors, start), None if ids is None else as_ids(ids, start))

    return Source(batches, rows)


def read_npz(path: Path, request: Request) -> Source:
    with ZipFile(path) as archive:
        members = [name for name in archive.namelist() if name.endswith(".npy")]
        shapes = {name.removesuffix(".npy"): npy_header(archive.open(name))[0] for name in members}

    def chunks(name: str, step: int) -> Iterator[np.ndarray]:
        with ZipFile(path) as archive, archive.open(f"{name}.npy") as file:
            yield from npy_chunks(file, step)

    return _read(shapes, chunks, request)


def read_safetensors(path: Path, request: Request) -> Source:
    safetensors = require("safetensors", "safetensors")
    require("ml_dtypes", "safetensors")  # gives NumPy its bfloat16
    try:
        with safetensors.safe_open(path, "numpy") as file:
            names = file.keys()
            shapes = {name: tuple(file.get_slice(name).get_shape()) for name in names}
    except safetensors.SafetensorError as error:
        raise InputError(f"not a whole safetensors file: {error}") from error

    def chunks(name: str, step: int) -> Iterator[np.ndarray]:
        rows = shapes[name][0]
        for start in range(0, rows, step):
            with safetensors.safe_open(path, "numpy") as file:  # closing it unmaps the pages that were read
                chunk = file.get_slice(name)[start : min(start + step, rows)]
            yield chunk

    return _read(shapes, chunks, request)


def read_hdf5(path: Path, request: Request) -> Source:
    h5py = require("h5py", "hdf5")
    shapes: dict[str, tuple[int, ...]] = {}

    def note(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset):
            shapes[name] = item.shape or ()

    with h5py.File(path, "r") as file:
        file.visititems(note)

    def chunks(name: str, step: int) -> Iterator[np.ndarray]:
        with h5py.File(path, "r") as file:
            data = file[name]
            for start in range(0, len(data), step):
                rows = np.s_[start : min(start + step, len(data))]
                if h5py.check_string_dtype(data.dtype):
                    yield data.asstr("utf-8")[rows]
                else:  # slicing would first fill the array with zeros
                    chunk = np.empty((rows.stop - start, *data.shape[1:]), data.dtype)
                    data.read_direct(chunk, rows)
                    yield chunk

    return _read(shapes, chunks, request)
