"""Find the best lists for a vector: estimate them all from sign codes, then score the best as int8."""

import numpy as np
from numba import float32, int32, int64

from bitsieve.kernels.blocks import block_sums, group_size, scan_type
from bitsieve.kernels.jit import Address, array, inline, inner, kernel
from bitsieve.kernels.keys import make_key, number_of, score_of, sort_into
from bitsieve.kernels.layout import NIBBLES, Router, Work
from bitsieve.kernels.tables import byte_dot, make_table, quantize
from bitsieve.kernels.transform import dot, scale_into
from bitsieve.simd.memory import F32S, I8S, I32S, cast, prefetch
from bitsieve.simd.native import BYTE_BIAS, append
from bitsieve.simd.target import LOOKUP_GROUP
from bitsieve.simd.vector import (
    Vector,
    above,
    counting,
    largest,
    load,
    load_each,
    maximum,
    multiply_add,
    popcount,
    spread,
    store,
)

VISITED = np.float32(-np.inf)


@inner
def router_table(router: Address, work: Address, vector: Address, member: int) -> None:
    table = work.router_tables + member * 4 * work.vector_size
    work.router_units[member], work.router_zeros[member] = make_table(router.code, vector, work.exact, table)


@inner
def estimate_lists(router: Address, work: Address, members: Vector) -> None:
    """Fill a row of `work.estimates` for each member of a group, from its router table."""
    code, places = router.code, members * (4 * work.vector_size)
    units, zeros = (
        spread(load_each(work.router_units, members, 1)),
        spread(load_each(work.router_zeros, members, 1)),
    )
    for first in range(0, router.lists, 16):
        block = router.blocks + (first >> 4) * code.block_bytes
        sums = block_sums(scan_type(NIBBLES), code, block, block + 4096, work.router_tables, places)
        scales, lifts = load(router.sign_scales + first, 16), load(router.lifts + first, 16)
        store(work.spare, multiply_add(multiply_add(sums, units, zeros), scales, lifts))
        for member in range(group_size(members)):
            store(work.estimates + (member * work.estimate_size + first), load(work.spare + 16 * member, 16))


@inner
def _bar(estimates: Address, count: int, wanted: int) -> float:
    """A value that at least `wanted` estimates exceed, and not many more."""
    tops = load(estimates, 16)
    for i in range(16, count, 16):
        tops = maximum(tops, load(estimates + i, 16))
    low, high, guess = VISITED, largest(tops), -largest(tops * -1)  # 16 lists reach the guess
    step = high - guess
    for _ in range(12):
        found = 0
        for i in range(0, count, 16):
            found += popcount(above(load(estimates + i, 16), guess))
        if found < wanted:
            high = guess
        else:
            low = guess
            if found <= wanted + (wanted >> 2):
                break
        guess = high - step if low == VISITED else (low + high) * np.float32(0.5)
        step += step
    return low


@inner
def best_lists(
    router: Address, work: Address, vector: Address, member: int, candidates: int, count: int, out: Address
) -> int:
    """Write the keys of up to `count` lists in order, chosen among the best `candidates` estimates."""
    keys, found, estimates = work.spare_keys, 0, work.estimates + member * work.estimate_size
    bar = _bar(estimates, router.lists, candidates)
    for first in range(0, router.lists, 16):
        found += append(keys + found, counting(16) + first, above(load(estimates + first, 16), bar))
    scale_into(work.exact, router.stride, vector, router.code.width, np.float32(1))
    step, sum_of_bytes = quantize(work.exact, router.stride, 127, 0, work.rounded)
    for i in range(found):
        ahead = router.centroids + keys[min(i + 6, found - 1)] * router.stride
        for at in range(0, router.stride, 64):
            prefetch(ahead + at)
        number = keys[i]
        whole = byte_dot(cast(work.rounded, I8S), router.centroids + number * router.stride, router.stride)
        product = np.float32(whole - BYTE_BIAS * sum_of_bytes) * step * router.scales[number]
        keys[i] = make_key(product + router.lifts[number], number)
    sort_into(out, min(count, found), keys, found, work.cuts, work.sorting)
    return min(count, found)


@inline
def _centroid_dot(router: Address, a: int, b: int, sum_of_a: int) -> float:
    whole = byte_dot(
        router.centroids + a * router.stride, router.centroids + b * router.stride, router.stride
    )
    return np.float32(whole - BYTE_BIAS * sum_of_a) * router.scales[a] * router.scales[b]


@kernel(int64, int64, array(float32, 2), int64, array(int32, 2), array(float32, 2))
def assign_rows(
    router_address: int,
    work_address: int,
    rows: np.ndarray,
    choices: int,
    lists: np.ndarray,
    losses: np.ndarray,
) -> None:
    """Give each row its nearest list and, among the next `choices`, the best list to spill into.

    The second list's residual should be short and orthogonal to the first's (SOAR, Sun et al. 2023).
    `losses` gets the squared residual and that loss. The router's lifts must be -|centroid|^2 / 2.
    """
    router, work, width = cast(router_address, Router), cast(work_address, Work), rows.shape[1]
    for i in range(len(rows)):
        chosen, loss = cast(lists, I32S) + 2 * i, cast(losses, F32S) + 2 * i
        member = i % LOOKUP_GROUP
        if member == 0:
            for j in range(min(LOOKUP_GROUP, len(rows) - i)):
                vector = work.vectors + j * work.vector_size
                scale_into(vector, width, cast(rows, F32S) + (i + j) * width, width, np.float32(1))
                router_table(router, work, vector, j)
            estimate_lists(router, work, counting(LOOKUP_GROUP))
        row = work.vectors + member * work.vector_size
        count = best_lists(router, work, row, member, choices + choices // 2 + 12, choices + 1, work.probes)
        first, first_score, square = number_of(work.probes[0]), score_of(work.probes[0]), dot(row, row, width)
        chosen[0], chosen[1] = first, first
        loss[0], loss[1] = max(square - 2 * first_score, 1e-30), np.inf
        sum_of_first = 0
        for j in range(router.stride):
            sum_of_first += router.centroids[first * router.stride + j]
        along_first = square - (first_score - router.lifts[first])
        for j in range(1, count):
            other, score = number_of(work.probes[j]), score_of(work.probes[j])
            overlap = (
                along_first
                - (score - router.lifts[other])
                + _centroid_dot(router, first, other, sum_of_first)
            )
            spill_loss = square - 2 * score + overlap * (overlap / loss[0])
            if spill_loss < loss[1]:
                chosen[1], loss[1] = other, spill_loss
