"""The rows under test, written once to a temporary store that every setting reads."""

import contextlib
import itertools
import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bitsieve.errors import InputError, StorageError
from bitsieve.index import opening, writes
from bitsieve.index.validation import check_vectors
from bitsieve.progress import Progress
from bitsieve.readers import Source
from bitsieve.relevance.judgments import Ids
from bitsieve.store import edits
from bitsieve.store.ids import to_numpy
from bitsieve.store.store import Store
from bitsieve.store.table import Table


@dataclass(frozen=True, eq=False)
class Corpus:
    table: Table  # without codes
    ids: Ids
    metric: str
    threads: int
    progress: Progress


@contextlib.contextmanager
def stored(
    source: Source,
    queries: np.ndarray,
    metric: str,
    threads: int,
    progress: Progress,
    scratch: str | os.PathLike[str] | None,
) -> Iterator[Corpus]:
    """Rows are checked as `build` checks them, and the queries before any row is written."""
    batches = (rows._replace(columns=None) for rows in writes.from_source(source, progress))
    if (first := next(batches, None)) is None:
        raise InputError("there are no vectors to tune on")
    if queries.shape[1] != (dim := first.vectors.shape[1]):
        raise InputError(f"the queries have {queries.shape[1]} dimensions, but the vectors have {dim}")
    check_vectors(queries, dim, metric, what="query")
    try:
        folder = tempfile.TemporaryDirectory(prefix="bitsieve-tune-", dir=scratch, ignore_cleanup_errors=True)
    except OSError as error:
        raise StorageError(f"cannot make a temporary folder: {error}") from None
    with folder:
        path = Path(folder.name).resolve() / "rows"
        opening.create(path, dim, metric=metric).close()
        # Nothing is committed: the files only have to last until the folder goes.
        with contextlib.closing(Store(path)) as store, store.writing():
            write, space = writes.Write(store), store.latest().state["active"]
            ids = write.add(space, itertools.chain([first], batches), replace=False)
            table = edits.flush(write.tables[space], write.version)
            yield Corpus(table, to_numpy(ids), metric, threads, progress)
