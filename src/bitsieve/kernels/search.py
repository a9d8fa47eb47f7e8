"""A whole search in one compiled call: transform, route, scan, rescore."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import float32, int64

from bitsieve.kernels.blocks import scan_type
from bitsieve.kernels.gil import await_release, note_release
from bitsieve.kernels.jit import Address, array, compile_kernel, inner
from bitsieve.kernels.keys import LOWEST_KEY, make_key, number_of, score_of, sort_into, threshold
from bitsieve.kernels.layout import (
    BAD_QUERY,
    BYTES,
    COSINE,
    DAMAGED_ROW,
    L2,
    MAX_SQUARED_LENGTH,
    MIN_SQUARED_LENGTH,
    NIBBLES,
    RANK,
    SCANS,
    SETTLED,
    SHORTLIST,
    TOO_FEW,
    Job,
    Work,
)
from bitsieve.kernels.rank import id_of, rescore
from bitsieve.kernels.route import VISITED, best_lists, estimate_lists, router_table
from bitsieve.kernels.scan import scan_for_many, scan_for_one
from bitsieve.kernels.shortlist import lengthen, shortlist_of, start_shortlist
from bitsieve.kernels.tables import make_table, project, table_source
from bitsieve.kernels.transform import dot, query_length, scale_into, transform
from bitsieve.simd.memory import F32S, I64S, cast, present
from bitsieve.simd.target import DOT_GROUP, LOOKUP_GROUP
from bitsieve.simd.vector import counting

_FAR_FROM_DONE = math.log(2)  # the query would scan twice the lists that were routed


@inner
def _route(job: Address, work: Address, first: int, queries: int, count: int) -> None:
    """Append the next best `count` lists to the probes of up to a group of queries, from `first` on."""
    for member in range(queries):
        router_table(job.router, work, work.vectors + (first + member) * work.vector_size, member)
    if queries == 1:
        estimate_lists(job.router, work, counting(1))
    else:
        estimate_lists(job.router, work, counting(LOOKUP_GROUP))
    for member in range(queries):
        query = first + member
        vector, probes = work.vectors + query * work.vector_size, work.probes + query * work.probe_room
        for i in range(1, work.routed[query]):
            work.estimates[member * work.estimate_size + number_of(probes[i])] = VISITED
        candidates, out = count + (count >> 2) + 24, probes + work.routed[query]
        work.routed[query] += best_lists(job.router, work, vector, member, candidates, count, out)
        work.wanted[query] = min(job.first_probes + 1, work.routed[query])


@inner
def _prepare(job: Address, work: Address, query: int, source: Address) -> bool:
    """Set a query up for its first round of probes. Return whether it is a usable vector."""
    frame, square = job.frame, dot(source, source, job.frame.dim)
    if not square <= MAX_SQUARED_LENGTH or (frame.metric == COSINE and square < MIN_SQUARED_LENGTH):
        return False
    length = math.sqrt(square)
    normalise = np.float32(1) / length if frame.metric == COSINE else np.float32(1)
    scale_into(work.originals + query * work.vector_size, frame.dim, source, frame.dim, normalise)
    work.scanned[query], work.wanted[query], work.routed[query] = 0, 0, 0
    if not present(job.code):
        return True

    vector, used_length = work.vectors + query * work.vector_size, query_length(frame, length)
    along_mean = transform(frame, source, used_length, vector, work.exact)
    square = dot(vector, vector, frame.width)
    gain = np.float32(2) if frame.metric == L2 else length * normalise / used_length
    work.gains[query], work.shifts[query] = gain, -square if frame.metric == L2 else along_mean * gain
    work.lengths[query] = math.sqrt(square)
    work.counts[query], work.floors[query], work.marks[query] = 0, -np.inf, LOWEST_KEY
    # Every query scans the last list: the strays, or everything when there are no partitions.
    last = job.router.lists if present(job.router) else 0
    work.probes[query * work.probe_room], work.routed[query] = make_key(np.float32(0), last), 1
    work.wanted[query] = 1
    return True


@inner
def _make_tables(code: Address, work: Address, first: int, queries: int) -> None:
    """For up to a group of queries, from `first` on."""
    if present(code.projection):
        at, size = first * work.vector_size, work.vector_size
        project(code.projection, work.vectors + at, size, queries, work.exact, work.projected + at, size)
    for query in range(first, first + queries):
        source, table = table_source(code, work, query), work.tables + query * work.table_size
        work.units[query], work.zeros[query] = make_table(code, source, work.exact, table)


@inner
def _kth_key(keys: Address, count: int, k: int) -> int:
    bar, least = threshold(keys, count, k, 0), ~LOWEST_KEY
    for i in range(count):
        least = min(least, keys[i] if keys[i] > bar else least)
    return least


@inner
def _plan_next_round(job: Address, work: Address, query: int) -> None:
    """Decide from the query's own candidates, and nothing else, which lists it scans next."""
    done, finished = work.wanted[query], work.wanted[query] == work.scanned[query]
    first_round = work.scanned[query] == 0
    work.scanned[query] = done
    if finished or not present(job.router):
        return
    keys, count = work.keys + query * work.room, work.counts[query]
    if job.newcomers >= 0:
        # Under a filter nothing is known in advance: go on while doubling the probes still pays.
        ahead_of_mark = 0
        for i in range(count):
            ahead_of_mark += keys[i] > work.marks[query]
        if count > job.watched:
            settled = work.marks[query] != LOWEST_KEY and ahead_of_mark - job.watched <= job.newcomers
            work.marks[query] = _kth_key(keys, count, job.watched) - 1
            if settled and count >= job.keep:
                return
        wanted = min(2 * done, job.router.lists + 1)
        if wanted > work.routed[query]:
            _route(job, work, query, np.int64(1), wanted - work.routed[query])
        work.wanted[query] = min(wanted, work.routed[query])
    elif first_round:
        # A list is worth less the later it comes and the further it lies below the k-th candidate.
        probes, kth = work.probes + query * work.probe_room, min(job.watched, count)
        bar = score_of(_kth_key(keys, count, kth)) if kth else score_of(probes[1])
        weight = job.gap_weight / max(work.lengths[query], np.float32(1e-20))
        cost = np.float32(np.inf)
        for i in range(done, work.routed[query]):
            cost = math.log(np.float32(i)) + weight * (bar - score_of(probes[i]))
            work.costs[query * work.trace_size + min(i, work.trace_size)] = cost
            if cost <= job.reach:
                work.wanted[query] = i + 1
            elif work.trace_size == 0:
                break
        product = score_of(probes[1]) - job.router.lifts[number_of(probes[1])]
        work.affinities[query] = product / max(work.lengths[query], np.float32(1e-20))
        far = cost + _FAR_FROM_DONE < job.reach and work.routed[query] <= job.router.lists
        if job.reach < np.inf and (far or work.affinities[query] < job.least_affinity):
            work.counts[query], work.wanted[query] = 0, done  # reported as TOO_FEW, so searched again


@inner
def _report(scan: Any, job: Address, work: Address, query: int, ids: Address, scores: Address) -> int:
    state, best, cut_short = SETTLED, shortlist_of(work, query), work.counts[query] >= job.keep
    if present(job.code):
        start_shortlist(scan, job, work, query)
    if (lengthen(job, work, query, job.k) if present(job.code) else job.listed_count) < job.k:
        return TOO_FEW
    if job.rescore:
        state = rescore(job, work, query, cut_short)
        if state == DAMAGED_ROW:
            ids[0] = work.best[0]
            return state
        best = work.keys + query * work.room
        sort_into(best, job.k, work.best, job.k, work.cuts, work.sorting)
    for i in range(job.k):
        row, scores[i] = number_of(best[i]), score_of(best[i])
        ids[i] = id_of(job, row) if job.integer_ids else row
    return state


@functools.cache
def search_kernel(scan: int) -> Callable[..., int]:
    """The kernel for one kind of scan. It returns the worst state of any query."""
    group = {NIBBLES: LOOKUP_GROUP, BYTES: 1}.get(scan, DOT_GROUP)

    def search(
        job_address: int,
        work_address: int,
        stages: int,
        queries: np.ndarray,
        ids: np.ndarray,
        scores: np.ndarray,
    ) -> int:
        job, work = cast(job_address, Job), cast(work_address, Work)
        count, worst = queries.size // job.frame.dim, SETTLED
        note_release(job.last_return)
        if stages & SHORTLIST:
            for query in range(count):
                if not _prepare(job, work, query, cast(queries, F32S) + query * job.frame.dim):
                    return BAD_QUERY
                member = query % LOOKUP_GROUP
                if present(job.code) and (member == LOOKUP_GROUP - 1 or query == count - 1):
                    _make_tables(job.code, work, query - member, member + 1)
                    if present(job.router):
                        _route(job, work, query - member, member + 1, job.probes)
            busy = present(job.code)
            while busy:
                if count == 1:
                    scan_for_one(scan_type(scan), job, work)
                else:
                    scan_for_many(scan_type(scan), job, work, count, counting(group))
                busy = False
                for query in range(count):
                    _plan_next_round(job, work, query)
                    busy |= work.wanted[query] > work.scanned[query]
        if stages & RANK:
            for query in range(count):
                found, exact = cast(ids, I64S) + query * job.k, cast(scores, F32S) + query * job.k
                work.states[query] = _report(scan_type(scan), job, work, query, found, exact)
                worst = max(worst, work.states[query])
        await_release(job.last_return)
        return worst

    signature = (int64, int64, int64, array(float32, 1), array(int64, 1), array(float32, 1))
    return compile_kernel(search, signature, SCANS[scan])
