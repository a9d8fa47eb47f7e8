"""Scan lists of codes and keep each query's best candidates."""

from typing import Any

import numpy as np

from bitsieve.kernels.blocks import block_factors, block_sums, group_size
from bitsieve.kernels.jit import Address, inline, inner
from bitsieve.kernels.keys import keep_above, make_key, make_keys, number_of, score_of, threshold
from bitsieve.kernels.layout import LINE_BYTES
from bitsieve.simd.memory import prefetch, present
from bitsieve.simd.native import append
from bitsieve.simd.vector import (
    Vector,
    above,
    convert,
    counting,
    load,
    load_each,
    lowest_bit,
    multiply_add,
    spread,
    store,
)

_PREFETCH_BYTES, _STREAM_AHEAD = 5000, 512
_TILE_BYTES = 192 * 1024  # stays in L2 while every query of a batch passes over it


@inline
def is_allowed(job: Address, row: int) -> bool:
    return not present(job.allowed) or job.allowed[row >> 3] >> (row & 7) & 1 != 0


@inline
def row_in(part: Address, slot: int) -> int:
    return np.int64(part.rows[slot]) if present(part.rows) else slot


@inline
def _collect(job: Address, work: Address, part: Address, block: int, queries: Address, group: int) -> None:
    """Add the rows of a block, whose scores are in `work.spare`, that beat each query's floor."""
    slots, end = counting(16) + 16 * block, job.rows if present(part.rows) else min(job.rows, part.count)
    rows = convert(load(part.rows + 16 * block, 16), np.int64) if present(part.rows) else slots
    usable = above(end, rows)  # which leaves out padding, and rows newer than this snapshot
    numbers = rows if job.rescore else slots + part.first_slot
    for member in range(group):
        query, scores = queries[member], load(work.spare + 16 * member, 16)
        mask = unchecked = above(scores, work.floors[query]) & usable
        if not mask:
            continue
        while present(job.allowed) and unchecked:
            lane = lowest_bit(unchecked)
            unchecked &= unchecked - 1
            mask ^= np.int64(not is_allowed(job, row_in(part, 16 * block + lane))) << lane
        keys, count = work.keys + query * work.room, work.counts[query]
        count += append(keys + count, make_keys(scores, numbers), mask)
        if count >= 2 * job.keep + 2:
            bar = threshold(keys, count, job.keep, job.keep >> 3)
            # A step below the bar's score, so that ties are settled by their keys.
            work.floors[query], count = score_of(bar - (2 << 32)), keep_above(keys, count, bar)
        work.counts[query] = count


@inner
def _scan(
    scan: Any,
    job: Address,
    work: Address,
    part: Address,
    first: int,
    end: int,
    following: int,
    at: int,
    group: Vector,
) -> None:
    """Scan blocks for the visitors from `at`, one for each lane of `group`. Block `following` is next."""
    code, size, queries = job.code, group_size(group), work.visitors + at
    places = group * work.table_size
    units, zeros = spread(load_each(work.units, group, 1)), spread(load_each(work.zeros, group, 1))
    biases, floors = spread(load_each(work.biases, group, 1)), spread(load_each(work.floors, group, 1))
    distance, code_bytes = _PREFETCH_BYTES // code.block_bytes + 1, code.planes * code.lines * LINE_BYTES
    # Memory delivers two streams faster than one, so a long scan alternates between its halves.
    half = (end - first + 1) >> 1 if (end - first) * code.block_bytes > 2 * _TILE_BYTES else 0
    for step in range(end - first):
        block = first + (step >> 1) + (step & 1) * half if half else first + step
        soon = block + distance
        if soon >= end:
            soon += following - end
        codes, ahead = part.blocks + block * code.block_bytes, part.blocks + soon * code.block_bytes
        if half:
            ahead = codes + _STREAM_AHEAD
        prefetch(ahead + code_bytes)
        if present(job.router):
            prefetch(part.rows + 16 * soon)
        products = multiply_add(block_sums(scan, code, codes, ahead, work.tables, places), units, zeros)
        scales, offsets = block_factors(code, codes)
        scores = multiply_add(products, scales, biases + offsets)
        if above(scores, floors):
            store(work.spare, scores)
            _collect(job, work, part, block, queries, size)
            floors = spread(load_each(work.floors, group, 1))


@inline
def _visit(job: Address, work: Address, at: int, query: int, probe: int) -> None:
    work.visitors[at] = query
    work.biases[query] = score_of(probe) if job.residual else 0


@inner
def _has_matches(job: Address, part_number: int, number: int) -> bool:
    """Whether any row of a list passes the filter. The answer is kept for later queries."""
    part, known = job.parts + part_number, job.list_matches + (2 * number + part_number)
    if known[0] == 0:
        answer = 1
        for slot in range(16 * part.firsts[number], 16 * part.ends[number]):
            if part.rows[slot] < job.rows and is_allowed(job, np.int64(part.rows[slot])):
                answer = 2
                break
        known[0] = answer
    return known[0] == 2


@inner
def scan_for_one(scan: Any, job: Address, work: Address) -> None:
    """Scan the wanted probes of a lone query, best first."""
    start, stop, probes = work.scanned[0], work.wanted[0], work.visits
    for part_number in range(job.part_count):
        part, count = job.parts + part_number, 0
        for i in range(start, stop):
            number = number_of(work.probes[i])
            prefetch(part.rows + 16 * part.firsts[number_of(work.probes[min(i + 8, stop - 1)])])
            probes[count] = work.probes[i]
            if part.ends[number] > part.firsts[number]:
                count += not present(job.list_matches) or _has_matches(job, part_number, number)
        for i in range(count):
            number, following = number_of(probes[i]), number_of(probes[min(i + 1, count - 1)])
            first, blocks = part.firsts[number], part.ends[number] - part.firsts[number]
            end = first + blocks * (work.share + 1) // work.shares
            first += blocks * work.share // work.shares
            _visit(job, work, 0, 0, probes[i])
            _scan(scan, job, work, part, first, end, part.firsts[following], 0, load(work.visitors, 1))


@inner
def scan_for_many(scan: Any, job: Address, work: Address, queries: int, lanes: Vector) -> None:
    """Scan list by list, so that codes are read once and unpacked once for each group of queries."""
    lists, size = job.router.lists + 1 if present(job.router) else 1, group_size(lanes)
    ends, visits = work.list_ends, work.visits
    for number in range(lists + 1):
        ends[number] = 0
    for query in range(queries):
        for i in range(work.scanned[query], work.wanted[query]):
            ends[number_of(work.probes[query * work.probe_room + i]) + 1] += 1
    for number in range(lists):
        ends[number + 1] += ends[number]
    for query in range(queries):
        for i in range(work.scanned[query], work.wanted[query]):
            probe = work.probes[query * work.probe_room + i]
            visits[ends[number_of(probe)]] = make_key(score_of(probe), query)
            ends[number_of(probe)] += 1

    tile = _TILE_BYTES // job.code.block_bytes + 1
    for part_number in range(job.part_count):
        part, start = job.parts + part_number, 0
        for number in range(lists):
            count = ends[number] - start
            if count == 0:
                continue
            upcoming = number + 1
            while upcoming < lists - 1 and ends[upcoming] == ends[number]:
                upcoming += 1
            for i in range(count):
                _visit(job, work, i, number_of(visits[start + i]), visits[start + i])
            for i in range(size):  # the spare query fills the last group, and nothing beats its floor
                work.visitors[count + i] = work.capacity
            for first in range(part.firsts[number], part.ends[number], tile):
                end = min(first + tile, part.ends[number])
                following = end if end < part.ends[number] else part.firsts[min(upcoming, lists - 1)]
                for at in range(0, count, size):
                    if count - at > 1:
                        group = load_each(work.visitors + at, lanes, 1)
                        _scan(scan, job, work, part, first, end, following, at, group)
                    else:
                        _scan(scan, job, work, part, first, end, following, at, load(work.visitors + at, 1))
            start += count
