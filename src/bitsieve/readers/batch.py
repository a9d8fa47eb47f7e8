"""What every reader produces."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np
import pyarrow as pa

BATCH_BYTES = 16 << 20
# Parsed text and Python objects take several times the room of the vectors that they become.
PARSED_BATCH_BYTES = 4 << 20

T = TypeVar("T")
Metadata: TypeAlias = pa.Table | list[dict[str, Any] | None]


@dataclass(frozen=True)
class Batch:
    """Consecutive rows of a source."""

    vectors: np.ndarray  # (n, dim) C-contiguous float32; may be read-only, or the caller's own array
    ids: pa.Array | None = None  # int64 or large_string, no nulls
    metadata: Metadata | None = None


@dataclass(frozen=True)
class Source:
    """Batches, none of them empty. Can be iterated again unless it was made from an iterator."""

    batches: Callable[[], Iterable[Batch]]
    rows: int | None = None
    # Text readers yield ids as typed and set this when all spell integers, since other shards may not.
    integer_text_ids: bool = False
    vectors_at: Callable[[np.ndarray], np.ndarray] | None = None  # by position, which only arrays allow

    def __iter__(self) -> Iterator[Batch]:
        return iter(self.batches())


@dataclass(frozen=True)
class Request:
    """Which parts of a source the caller wants."""

    vector_column: str | None = None
    id_column: str | None = None  # "" takes no column as ids
    id_type: str | None = None  # of the index that the rows are for; with "str", a file's ids are text
    queries: bool = False  # of a benchmark file, the queries rather than the corpus


def batch_rows(dim: int) -> int:
    return max(1, BATCH_BYTES // (4 * max(dim, 1)))


def grouped(items: Iterable[T], size: Callable[[T], int]) -> Iterator[tuple[int, list[T]]]:
    """Runs of about `PARSED_BATCH_BYTES`, each with the position of its first item."""
    group: list[T] = []
    start = total = 0
    for item in items:
        group.append(item)
        total += size(item) + 200  # the objects around even the shortest row
        if total >= PARSED_BATCH_BYTES:
            yield start, group
            start, group, total = start + len(group), [], 0
    if group:
        yield start, group
