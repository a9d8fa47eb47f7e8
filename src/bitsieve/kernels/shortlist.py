"""Put a query's candidates in order, without repeats, only as far as they are asked for."""

from typing import Any

import numpy as np

from bitsieve.kernels.blocks import block_factors, block_sums
from bitsieve.kernels.jit import Address, inline, inner
from bitsieve.kernels.keys import (
    LOWEST_KEY,
    keep_above,
    make_key,
    number_of,
    score_of,
    start_taking,
    take_largest,
    threshold,
)
from bitsieve.kernels.layout import INT8, NIBBLES
from bitsieve.kernels.scan import row_in
from bitsieve.kernels.tables import make_table, round_table, table_source
from bitsieve.simd.memory import present
from bitsieve.simd.vector import multiply_add, store, zeros


@inline
def _part_of(job: Address, slot: int) -> Address:
    last = job.parts + (job.part_count - 1)
    return last if slot >= last.first_slot else job.parts


@inner
def _refine(scan: Any, job: Address, work: Address, query: int, count: int) -> None:
    """For a search without rescoring: add back what rounding the query lost, and turn slots into rows."""
    keys, code, table = work.keys + query * work.room, job.code, work.tables + query * work.table_size
    unit = zero = np.float32(0)
    if code.scan == NIBBLES or code.scan == INT8:
        make_table(code, table_source(code, work, query), work.exact, table)
        unit, zero = round_table(code, work.exact, table)
    for i in range(count):
        part, score = _part_of(job, number_of(keys[i])), score_of(keys[i])
        slot = number_of(keys[i]) - part.first_slot
        if unit:
            block = part.blocks + (slot >> 4) * code.block_bytes
            sums = block_sums(scan, code, block, block, table, zeros(np.int64, 1))
            store(work.spare, multiply_add(sums, unit, zero) * block_factors(code, block)[0])
            score += work.spare[slot & 15]
        keys[i] = make_key(score, row_in(part, slot))


@inline
def shortlist_of(work: Address, query: int) -> Address:
    return work.shortlists + query * work.trace_size


@inner
def start_shortlist(scan: Any, job: Address, work: Address, query: int) -> None:
    """From here on, `counts` has the shortlist's length and `marks` how many candidates are still unread."""
    keys, count = work.keys + query * work.room, work.counts[query]
    if not job.rescore:
        count = keep_above(keys, count, threshold(keys, count, job.keep, 0))
        _refine(scan, job, work, query, count)
    if present(job.router):
        for i in range(0, work.seen_size, 16):
            store(work.seen + i, zeros(np.int32, 16) - 1)
    start_taking(work.cuts, count)
    work.counts[query], work.marks[query] = 0, min(count, job.keep)


@inner
def lengthen(job: Address, work: Address, query: int, wanted: int) -> int:
    """Make the shortlist at least `wanted` long if it can be, and return its length."""
    ranked, length, unread = shortlist_of(work, query), work.counts[query], work.marks[query]
    seen, last, taken = work.seen, work.seen_size - 1, work.spare_keys
    while length < min(wanted, job.shortlist) and unread:
        count = min(take_largest(work.keys + query * work.room, work.cuts, work.sorting, taken), unread)
        unread -= count
        for i in range(count):
            key, row, new = taken[i], number_of(taken[i]), True
            if present(job.router):  # a row in two lists keeps its better estimate
                place = row * 0x9E3779B1 >> 12 & last
                while (seen[place] >= 0) & (seen[place] != row):
                    place = (place + 1) & last
                new, seen[place] = (seen[place] != row) & (key != LOWEST_KEY), row
            ranked[length] = make_key(score_of(key) * work.gains[query] + work.shifts[query], row)
            length += new
    work.counts[query], work.marks[query] = min(length, job.shortlist), unread
    return work.counts[query]
