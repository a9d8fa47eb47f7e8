"""faiss indexes that hold their vectors uncompressed."""

import mmap
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bitsieve.errors import InputError
from bitsieve.extras import require
from bitsieve.readers.arrays import release
from bitsieve.readers.batch import Batch, Request, Source, batch_rows
from bitsieve.readers.buffers import int_array


def read_faiss(path: Path, request: Request) -> Source:
    faiss = require("faiss", "faiss")
    with path.open("rb") as file:
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    try:  # from our own mapping, so that its pages can be released
        reader = faiss.ZeroCopyIOReader(faiss.swig_ptr(np.frombuffer(mapping, np.uint8)), len(mapping))
        owner = faiss.read_index(reader)
    except RuntimeError as error:
        raise InputError(f"faiss cannot read it as an index of floats: {error}") from error
    index, labels = owner, None
    if isinstance(index, faiss.IndexIDMap | faiss.IndexIDMap2):
        index, labels = faiss.downcast_index(index.index), faiss.vector_to_array(index.id_map)
    if isinstance(index, faiss.IndexRefine):
        index = faiss.downcast_index(index.refine_index)
    if isinstance(index, faiss.IndexHNSW):
        index = faiss.downcast_index(index.storage)
    if isinstance(index, faiss.IndexIVFFlat):
        lists = index.invlists
        sizes = {n: size for n in range(index.nlist) if (size := lists.list_size(n))}
        parts = [faiss.rev_swig_ptr(lists.get_ids(n), size) for n, size in sizes.items()]
        keys = np.sort(np.concatenate([np.empty(0, np.int64), *parts]))
        index.set_direct_map_type(faiss.DirectMap.Hashtable)
    elif isinstance(index, faiss.IndexFlat):
        keys = np.arange(index.ntotal, dtype=np.int64)
    else:
        raise InputError(f"a faiss {type(index).__name__} does not hold the original vectors")

    def batches() -> Iterator[Batch]:
        step = batch_rows(owner.d)  # naming `owner` here keeps the indexes inside it alive
        for start in range(0, len(keys), step):
            some = keys[start : start + step]
            vectors = index.reconstruct_batch(some)
            release(mapping)
            yield Batch(vectors, int_array(some if labels is None else labels[some]))

    return Source(batches, len(keys))
