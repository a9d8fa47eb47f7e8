"""Allocate the scratch memory that the kernels work in."""

import functools
import math
from typing import NamedTuple

import numpy as np

from bitsieve.kernels.keys import TAKEN
from bitsieve.kernels.layout import Work
from bitsieve.simd.target import LOOKUP_GROUP


def _aligned(raw: np.ndarray, count: int) -> np.ndarray:
    """Starts on a cache line, so that no 64-byte load straddles two."""
    start = -raw.ctypes.data % 64 // raw.itemsize
    return raw[start : start + count]


def aligned_zeros(shape: int | tuple[int, ...], dtype: type) -> np.ndarray:
    count = math.prod(shape) if isinstance(shape, tuple) else shape
    return _aligned(np.zeros(count + 64, dtype), count).reshape(shape)


def aligned_copy(array: np.ndarray, step: int = 1) -> np.ndarray:
    """With the last axis padded to a multiple of `step`."""
    copy = aligned_zeros((*array.shape[:-1], -(-array.shape[-1] // step) * step), array.dtype.type)
    copy[..., : array.shape[-1]] = array
    return copy


def padded_rows(count: int, width: int) -> np.ndarray:
    """Empty float32 rows, which a kernel that writes 16 values at a time may overrun."""
    return _aligned(np.empty(count * width + 32, np.float32), count * width).reshape(count, width)


class Sizes(NamedTuple):
    """What a job needs for each query. Jobs with equal sizes can use the same workspace."""

    dim: int
    width: int
    table_bytes: int = 0
    lists: int = 0
    probes: int = 1
    keep: int = 0
    trace: int = 0

    @property
    def vector_size(self) -> int:
        return (max(self.dim, self.width) + 127) // 64 * 64

    @property
    def bytes_a_query(self) -> int:
        return 12 * self.vector_size + self.table_bytes + 16 * (self.keep + self.probes + self.trace) + 768


def make_workspace(sizes: Sizes, capacity: int) -> Work:
    room, lists, vector_size = 2 * sizes.keep + 24 + TAKEN, (sizes.lists + 47) // 16 * 16, sizes.vector_size
    seen_size = 1 << (3 * sizes.keep + 16).bit_length()
    each, longest = capacity + 1, max(room, lists + TAKEN)
    per_query = {
        name: np.zeros(each, np.int64)
        for name in ("counts", "marks", "routed", "scanned", "wanted", "states")
    }
    per_query |= {
        name: np.zeros(each, np.float32)
        for name in ("units", "zeros", "gains", "shifts", "lengths", "affinities", "biases")
    }
    return Work(
        capacity=capacity,
        shares=1,
        vector_size=vector_size,
        originals=aligned_zeros((capacity, vector_size), np.float32),
        # A codebook may read a whole width past the last query's start.
        vectors=aligned_zeros((each, vector_size), np.float32),
        projected=aligned_zeros((capacity + LOOKUP_GROUP, vector_size), np.float32),
        table_size=sizes.table_bytes,
        tables=aligned_zeros((each, sizes.table_bytes), np.uint8),
        room=room,
        keys=np.empty((each, room), np.int64),
        floors=np.full(each, np.inf, np.float32),
        probe_room=sizes.probes + TAKEN,
        probes=np.empty((capacity, sizes.probes + TAKEN), np.int64),
        trace_size=sizes.trace,
        shortlists=np.zeros(capacity * sizes.trace + room, np.int64),
        margins=np.full((each, max(sizes.trace, 1)), -np.inf, np.float32),
        costs=np.full((each, max(sizes.trace, 1)), -np.inf, np.float32),
        exact=aligned_zeros(4 * vector_size + sizes.table_bytes, np.float32),
        rounded=aligned_zeros(vector_size, np.uint8),
        router_tables=aligned_zeros((LOOKUP_GROUP, 4 * vector_size), np.uint8),
        router_units=np.zeros(LOOKUP_GROUP, np.float32),
        router_zeros=np.zeros(LOOKUP_GROUP, np.float32),
        estimate_size=lists,
        estimates=aligned_zeros((LOOKUP_GROUP, lists), np.float32),
        spare_keys=np.empty(lists + TAKEN, np.int64),
        cuts=np.empty(longest, np.int64),
        sorting=np.empty(longest, np.int64),
        best=np.empty(room, np.int64),
        spare=aligned_zeros(128, np.float32),
        seen_size=seen_size,
        seen=np.empty(seen_size, np.int32),
        list_ends=np.empty(lists, np.int64),
        visits=np.empty(capacity * sizes.probes, np.int64),
        visitors=np.zeros(capacity + 16, np.int64),
        **per_query,
    )


_small, _large = (functools.lru_cache(kept)(lambda *_: list[Work]()) for kept in (32, 3))


def idle_workspaces(sizes: Sizes, capacity: int) -> list[Work]:
    """A pool to take from and append to, since making a workspace costs more than a search."""
    return (_small if capacity <= LOOKUP_GROUP else _large)(sizes, capacity)


def take_workspace(idle: list[Work], sizes: Sizes, capacity: int) -> Work:
    try:
        return idle.pop()
    except IndexError:
        return make_workspace(sizes, capacity)
