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
TAKEN = 32  # the most keys that one step of a sort puts in order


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


@inline
def _split(keys: Address, count: int, spare: Address) -> int:
    """Move the larger keys behind the smaller ones, and return how many are smaller. Neither is none."""
    a, b, c = keys[0], keys[count >> 1], keys[count - 1]
    bar, smaller, larger = min(max(min(a, b), min(max(a, b), c)), max(max(a, b), c) - 1), 0, 0
    for i in range(0, count, 8):
        some, valid = load(keys + i, 8), 255 >> max(i + 8 - count, 0)
        mask = above(some, bar) & valid
        larger += append(spare + larger, some, mask)
        smaller += append(keys + smaller, some, mask ^ valid)
    for i in range(0, larger, 8):
        store(keys + (smaller + i), load(spare + i, 8))
    return smaller


@inline
def start_taking(cuts: Address, count: int) -> None:
    """`cuts` is a stack of places that no key crosses as the sort goes on. It starts with its height."""
    cuts[0], cuts[1], cuts[2] = 2, 0, count


@inner
def take_largest(keys: Address, cuts: Address, spare: Address, out: Address) -> int:
    """One step of a quicksort: remove a few of the largest keys, write them in order, and count them.

    A key may occur twice, and its second place then holds LOWEST_KEY. Keys must be left, and each array
    needs room for TAKEN more than all of them.
    """
    top = cuts[0]
    start, end = cuts[top - 1], cuts[top]
    while end - start > TAKEN:
        start += _split(keys + start, end - start, spare)
        cuts[top] = start
        top += 1
    cuts[0] = top - 1
    store(keys + end, zeros(np.int64, TAKEN) + LOWEST_KEY)
    some = load(keys + start, TAKEN)
    store(out, zeros(np.int64, TAKEN) + LOWEST_KEY)
    for i in range(start, end):  # for so few, counting the larger keys beats splitting
        out[popcount(above(some, keys[i]))] = keys[i]
    return end - start


@inner
def sort_into(out: Address, wanted: int, keys: Address, count: int, cuts: Address, spare: Address) -> None:
    """Write the largest `wanted` of `count` distinct keys in order. It overwrites up to TAKEN more places."""
    start_taking(cuts, count)
    done = 0
    while done < wanted:
        done += take_largest(keys, cuts, spare, out + done)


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
