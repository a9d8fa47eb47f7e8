"""A new index's first write. Where the fit can come first, rows are encoded while they go to disk."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

from bitsieve.codes.codec import Codec
from bitsieve.errors import InputError
from bitsieve.index.handle import Handle
from bitsieve.index.upkeep import FIT_ROWS
from bitsieve.index.validation import check_vectors
from bitsieve.index.writes import NewRows, Write
from bitsieve.readers import Source
from bitsieve.search.coded import Encoder
from bitsieve.search.snapshot import Snapshot


def fill(handle: Handle, space: str, rows: Iterable[NewRows], known: Codec | Source | None) -> None:
    """Nothing here outlives the call, since Windows cannot rename a folder whose files are mapped."""
    with handle.turn() as commit:
        codec = _fit(handle, handle.snapshot(commit, space), known) if isinstance(known, Source) else known
        encoder = Encoder(codec, 0, handle.threads, handle.progress) if codec else None
        write = Write(handle.store)
        with threadpool_limits(1 if encoder else None):  # the threads are ours while it encodes
            write.add(space, _through(encoder, rows) if encoder else rows, replace=False)
        if write.commit():
            handle.store.commit({space: handle.upkeep(space, encoder).thoroughly()})


@dataclass
class _Checked:
    """A source's rows by position, which no write has checked yet."""

    vectors_at: Callable[[np.ndarray], np.ndarray]
    count: int
    empty: Snapshot

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, positions: np.ndarray) -> np.ndarray:
        check_vectors(vectors := self.vectors_at(positions), self.empty.table.dim, self.empty.metric)
        return vectors


def _fit(handle: Handle, empty: Snapshot, source: Source) -> Codec | None:
    if source.vectors_at is None or source.rows is None or source.rows < FIT_ROWS:
        return None
    rows = _Checked(source.vectors_at, source.rows, empty)
    try:
        with threadpool_limits(handle.threads):
            return Codec.fit(empty.plan, empty.metric, rows, handle.threads, handle.progress)
    except InputError:  # the write will name the first bad row
        return None


def _through(encoder: Encoder, batches: Iterable[NewRows]) -> Iterator[NewRows]:
    for batch in batches:
        yield batch
        encoder.take(batch.vectors)  # only now has the write checked them
