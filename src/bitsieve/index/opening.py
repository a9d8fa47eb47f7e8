"""`build`, `create` and `open`."""

import itertools
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from bitsieve import threads as thread_pool
from bitsieve.codes.codec import Codec
from bitsieve.codes.registry import resolve
from bitsieve.errors import InputError
from bitsieve.index import writes
from bitsieve.index.filling import fill
from bitsieve.index.handle import Handle
from bitsieve.index.index import Index
from bitsieve.index.migration import new_space_key
from bitsieve.index.validation import MAX_DIM, check_metric, check_model, check_properties
from bitsieve.plan import Plan, as_plan, whole_number
from bitsieve.progress import Progress
from bitsieve.readers import Source, read
from bitsieve.store.store import Store, creating
from bitsieve.store.table import new_space

PathLike = str | os.PathLike[str]


def absolute(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path) or "\0" in str(path):
        raise InputError(f"a path is needed, not {path!r:.60}")
    return Path(path).expanduser().resolve()


def thread_count(threads: int | None) -> int:
    most = thread_pool.available()
    return most if threads is None else min(whole_number("threads", threads, 1), most)


def _handle(store: Store, threads: int | None, progress: bool | None, shards: int = 1) -> Handle:
    return Handle(store, thread_count(threads), Progress(progress), shards)


def open(
    path: PathLike, *, model: str | None = None, threads: int | None = None, progress: bool | None = None
) -> Index:
    """Open an index. With `model`, refuse one that holds another model's vectors."""
    return Index(_handle(Store(absolute(path)), threads, progress), model)


def open_shard(path: Path, shards: int, threads: int) -> Index:
    """One of `shards` indexes that divide their rows at random, and whose results will be merged."""
    return Index(_handle(Store(path), threads, False, shards))


def build(
    path: PathLike,
    vectors: Any,
    *,
    ids: Any = None,
    metadata: Any = None,
    metric: str = "cosine",
    model: str | None = None,
    plan: Plan | None = None,
    originals: PathLike | None = None,
    properties: dict[str, Any] | None = None,
    threads: int | None = None,
    progress: bool | None = None,
    vector_column: str | None = None,
    id_column: str | None = None,
) -> Index:
    """Make an index from an array, a file, or an iterator of batches, in bounded memory.

    `path` must not exist, and appears only when the index is complete. `originals` is a folder for
    the rescoring rows. `progress` defaults to a bar when stderr is a terminal.
    """
    source = read(vectors, ids=ids, metadata=metadata, vector_column=vector_column, id_column=id_column)
    rows = writes.from_source(source, Progress(progress))
    first = next(rows, None)
    if first is None:
        raise InputError("there are no vectors to build from; `create` makes an empty index")
    dim, rows = first.vectors.shape[1], itertools.chain([first], rows)
    return make(path, dim, rows, metric, model, plan, originals, properties, threads, progress, source)


def create(
    path: PathLike,
    dim: int,
    *,
    metric: str = "cosine",
    model: str | None = None,
    plan: Plan | None = None,
    originals: PathLike | None = None,
    properties: dict[str, Any] | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Index:
    """Make an empty index, with the options of `build`."""
    return make(path, dim, [], metric, model, plan, originals, properties, threads, progress)


def make(
    path: PathLike,
    dim: int,
    rows: Iterable[writes.NewRows],
    metric: str,
    model: str | None,
    plan: Plan | None,
    originals: PathLike | None,
    properties: dict[str, Any] | None,
    threads: int | None,
    progress: bool | None,
    known: Codec | Source | None = None,
) -> Index:
    """`known` is a cluster's shared fit, or the source of `rows`, which may allow fitting beforehand."""
    check_model(model)
    dim, plan, key = whole_number("dim", dim, 1, MAX_DIM), as_plan(plan), new_space_key()
    resolve(plan, dim, 0)
    spaces = {key: new_space(model, dim, plan.to_dict(), check_properties(properties))}
    state = {
        "metric": check_metric(metric),
        "id_type": None,
        "next_id": 0,
        "active": key,
        "migration": None,
        "swapped": False,
        "spaces": spaces,
    }
    with creating(absolute(path), state, absolute(originals) if originals else None) as store:
        fill(_handle(store, threads, progress), key, rows, known)
    return open(path, threads=threads, progress=progress)
