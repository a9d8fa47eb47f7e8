"""Selection over keys: a score and a 32-bit number packed so that integer order is rank order.

Ties break the same way whatever the order of scanning: the lower number wins.
"""

import numpy as np

from bitsieve.kernels.jit import Address, inline, inner
from bitsieve.simd.native import append
from bitsieve.simd.vector import (
    Vector,
    above,
    convert,
    largest,
    load,
    maximum,
    minimum,
    popcount,
    store,
    view,
    zeros,
)

LOWEST_KEY = -(2**63)
_COUNTED = 128  # up to here, counting the larger keys beats partitioning


@inline
def make_key(score: float, number: int) -> int:
    bits = np.int64(view(np.float32(score + np.float32(0)), np.int32))  # adding zero turns -0.0 into 0.0
    return (bits ^ (bits >> 31 & 0x7FFFFFFF)) << 32 | (0xFFFFFFFF - number)


@inline
def score_of(key: int) -> float:
    return view(np.int32(key >> 32 ^ (key >> 63 & 0x7FFFFFFF)), np.float32)


@inline
def number_of(key: int) -> int:
    return 0xFFFFFFFF - (key & 0xFFFFFFFF)


numbers_of = number_of.py_func  # for arrays of keys, outside kernels


@inline
def make_keys(scores: Vector, numbers: Vector) -> Vector:
    bits = view(scores + 0, np.int32)
    return (convert(bits ^ (bits >> 31 & 0x7FFFFFFF), np.int64) << 32) + (numbers ^ 0xFFFFFFFF)


@inner
def threshold(keys: Address, count: int, keep: int, slack: int) -> int:
    """A key that `keep` keys exceed, or up to `slack` more. Overwrites the eight places after them."""
    if count <= keep + slack:
        return LOWEST_KEY
    store(keys + count, zeros(np.int64, 8) + keys[0])
    least = most = load(keys, 8)
    for i in range(8, count, 8):
        least, most = minimum(least, load(keys + i, 8)), maximum(most, load(keys + i, 8))
    store(keys + count, zeros(np.int64, 8) + LOWEST_KEY)
    low, high = ~largest(least ^ -1) - 1, largest(most)
    while low + 1 < high:  # counting is so cheap that bisection beats partitioning
        middle, found = (low >> 1) + (high >> 1) + (low & high & 1), 0
        for i in range(0, count, 8):
            found += popcount(above(load(keys + i, 8), middle))
        if keep <= found <= keep + slack:
            return middle
        low, high = (middle, high) if found > keep else (low, middle)
    return low


@inner
def keep_above(keys: Address, count: int, bar: int) -> int:
    """Drop the keys that do not exceed `bar`, and return how many stay."""
    store(keys + count, zeros(np.int64, 8) + LOWEST_KEY)
    kept = 0
    for i in range(0, count, 8):
        some = load(keys + i, 8)
        kept += append(keys + kept, some, above(some, bar))
    return kept


@inner
def _partition(keys: Address, count: int, keep: int) -> None:
    """Move the `keep` largest keys to the front."""
    low, high = 0, count - 1
    while low < high:
        a, b, c = low, (low + high) >> 1, high
        if keys[a] > keys[b]:
            a, b = b, a
        middle = a if keys[c] < keys[a] else (c if keys[c] < keys[b] else b)
        pivot, cut = keys[middle], low
        keys[middle] = keys[high]
        for i in range(low, high):  # no branch to mispredict
            key = keys[i]
            keys[i] = keys[cut]
            keys[cut] = key
            cut += key > pivot
        keys[high] = keys[cut]
        keys[cut] = pivot
        if cut >= keep - 1:
            high = cut - 1
        if cut <= keep - 1:
            low = cut + 1


@inner
def sort(keys: Address, count: int, spare: Address) -> None:
    """Distinct keys, largest first. `spare` holds 136 keys."""
    size = _COUNTED
    while size < count:
        size *= 2
    while size > _COUNTED:
        for start in range(0, count - size // 2, size):
            _partition(keys + start, min(size, count - start), size // 2)
        size //= 2
    for start in range(0, count, size):
        length = min(size, count - start)
        for i in range(length + 8):
            spare[i] = keys[start + i] if i < length else LOWEST_KEY
        for i in range(length):
            rank = start
            for j in range(0, length, 8):
                rank += popcount(above(load(spare + j, 8), spare[i]))
            keys[rank] = spare[i]


@inner
def replace_least(heap: Address, count: int, key: int) -> None:
    """Put `key` in place of the root of a min-heap."""
    i = 0
    while 2 * i + 1 < count:
        child = 2 * i + 1
        if child + 1 < count:
            child += heap[child + 1] < heap[child]
        if heap[child] >= key:
            break
        heap[i] = heap[child]
        i = child
    heap[i] = key
