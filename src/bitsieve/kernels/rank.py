"""Rescore candidates from the stored rows, and name the results."""

import math

import numpy as np
from numba import int64, uint8

from bitsieve.kernels.jit import Address, array, inline, inner, kernel
from bitsieve.kernels.keys import (
    LOWEST_KEY,
    make_key,
    number_of,
    replace_least,
    score_of,
)
from bitsieve.kernels.layout import (
    COSINE,
    DAMAGED_ROW,
    L2,
    SETTLED,
    UNSETTLED,
    Job,
)
from bitsieve.kernels.scan import is_allowed
from bitsieve.kernels.shortlist import lengthen, shortlist_of
from bitsieve.simd.memory import (
    I8S,
    I32S,
    I64S,
    U8,
    U16,
    cast,
    nanoseconds,
    prefetch,
    present,
    read_file,
    start_reading,
)
from bitsieve.simd.native import from_halves
from bitsieve.simd.vector import convert, load, multiply_add, total, view, zeros

_DISK_NANOSECONDS, _MEMORY_BYTES_A_NANOSECOND = 30_000, 4  # rows slower than these came from disk
_TIMED_ROWS, _READS_AT_ONCE = 8, 64
_PREFETCH_BYTES = 6144
_FAR_FROM_SURE = 0.6  # a shortlist that ends this far short of the confidence was too short
_LEAST_ERRORS = 12  # rows rescored before their errors say anything about the next ones


@inline
def run_of(job: Address, row: int) -> Address:
    run = job.runs
    while row >= run.end:
        run = run + 1
    return run


@inline
def _record(run: Address, row: int) -> Address:
    return run.records + (row - run.first) * run.record_bytes


@inner
def _exact_score(job: Address, spare: Address, query: Address, row: int, upcoming: int) -> float:
    """The row's score, or NaN if it fails its checksum. Prefetches the row `upcoming` meanwhile."""
    run, metric = run_of(job, row), job.frame.metric
    record, ahead = _record(run, row), _record(run_of(job, upcoming), upcoming)
    if job.copy_rows and run.descriptor >= 0:
        record, size = spare, run.record_bytes
        if read_file(run.descriptor, spare, size, (row - run.first) * size) != size:
            return np.float32(np.nan)
    trailer = cast(record + (run.record_bytes - 8), I32S)
    scale, subtract = view(trailer[0], np.float32), np.float32(-1 if metric == L2 else 0)
    products, squares, checksum = zeros(np.float32, 16), zeros(np.float32, 16), zeros(np.int32, 16)
    for i in range(0, job.frame.dim, 16):
        prefetch(ahead + i * run.item_bytes)
        if run.item_bytes == 4:
            bits = load(cast(record, I32S) + i, 16)
            values = view(bits, np.float32)
        elif run.item_bytes == 2:
            halves = load(cast(record, U16) + i, 16)
            bits, values = convert(halves, np.int32), from_halves(halves)
        else:
            bits = convert(load(cast(record, I8S) + i, 16), np.int32)
            values = convert(bits, np.float32)
        values, wanted = values * scale, load(query + i, 16)
        gaps = multiply_add(wanted, subtract, values)
        products, squares = multiply_add(values, wanted, products), multiply_add(gaps, gaps, squares)
        checksum = checksum + bits
    prefetch(ahead + (run.record_bytes - 8))
    prefetch(ahead + (run.record_bytes - 1))
    if np.int32(total(checksum) + trailer[0] + 1) != trailer[1]:
        return np.float32(np.nan)
    if metric == L2:
        return -total(squares)
    return total(products) / math.sqrt(total(squares)) if metric == COSINE else total(products)


@inline
def _candidate(job: Address, keys: Address, i: int) -> int:
    if present(job.code):
        return number_of(keys[i])
    return np.int64(job.listed[i]) if present(job.listed) else i


@inner
def rescore(job: Address, work: Address, query: int, cut_short: bool) -> int:
    """Leave the keys of the best k rows in `work.best`, and return the query's state.

    Each rescored row shows how wrong this query's estimates are. Rescoring stops at the first row
    that would need an error of `job.confidence` standard deviations to enter the results.
    """
    keys, vector, best = shortlist_of(work, query), work.originals + query * work.vector_size, work.best
    distance = _PREFETCH_BYTES // job.runs.record_bytes + 1
    count = lengthen(job, work, query, distance + 1) if present(job.code) else job.listed_count
    decisive = best + job.k if job.decisive < job.k else best
    for i in range(2 * job.k):
        best[i] = LOWEST_KEY
    errors, squared_errors, margin = 0.0, 0.0, np.inf
    requested, timed, clock = 0, 0, nanoseconds()
    for i in range(min(distance, count)):
        run = run_of(job, _candidate(job, keys, i))
        for at in range(0, run.record_bytes, 64):
            prefetch(_record(run, _candidate(job, keys, i)) + at)
    for i in range(job.shortlist if present(job.code) else count):
        if present(job.code) and i + distance >= count:
            count = lengthen(job, work, query, i + distance + 1)
            if i == count:
                break
        row, estimate = _candidate(job, keys, i), 0.0
        if present(job.code):
            estimate = score_of(keys[i])
            if i >= max(job.k, _LEAST_ERRORS):
                # Unbiased estimates look too high only because the highest were picked.
                bias = 0.0 if job.unbiased else errors / i
                deviation = math.sqrt(max(squared_errors / i - bias * bias, 1e-60))
                margin = (score_of(decisive[0]) - estimate - bias) / deviation
                work.margins[query * work.trace_size + min(i, work.trace_size)] = margin
                if margin > job.confidence:
                    return SETTLED
        elif not is_allowed(job, row):
            continue
        upcoming = _candidate(job, keys, min(i + distance, count - 1))
        score = _exact_score(job, cast(work.exact, U8), vector, row, upcoming)
        if score != score:
            best[0] = row
            return DAMAGED_ROW
        errors += score - estimate
        squared_errors += (score - estimate) * (score - estimate)
        key = make_key(score, row)
        if key > best[0]:
            replace_least(best, job.k, key)
            if job.decisive < job.k and key > decisive[0]:
                replace_least(decisive, job.decisive, key)
        if i >= requested and i & (_TIMED_ROWS - 1) == 0:
            allowed = _DISK_NANOSECONDS + (i - timed) * job.runs.record_bytes // _MEMORY_BYTES_A_NANOSECOND
            before, clock, timed = clock, nanoseconds(), i
            if clock - before > allowed:  # so read the next rows together, not one by one
                if present(job.code):
                    count = lengthen(job, work, query, i + 1 + _READS_AT_ONCE)
                requested = min(i + 1 + _READS_AT_ONCE, count)
                for j in range(i + 1, requested):
                    run = run_of(job, _candidate(job, keys, j))
                    start_reading(_record(run, _candidate(job, keys, j)), run.record_bytes)
                clock = nanoseconds()  # asking takes long enough to look like the disk
    return UNSETTLED if cut_short and margin + _FAR_FROM_SURE < job.confidence < np.inf else SETTLED


@inline
def id_of(job: Address, row: int) -> int:
    run = run_of(job, row)
    return run.ids[row - run.first] if present(run.ids) else run.first_id + (row - run.first)


@kernel(int64, array(int64, 1), array(uint8, 1))
def copy_text_ids(address: int, rows: np.ndarray, out: np.ndarray) -> int:
    """Write the rows' ids, each followed by a zero byte, as far as they fit. Return the size needed."""
    job, size = cast(address, Job), 0
    for i in range(rows.size):
        row = cast(rows, I64S)[i]
        prefetch(run_of(job, row).ids + (row - run_of(job, row).first))
    for i in range(rows.size):
        row = cast(rows, I64S)[i]
        prefetch(run_of(job, row).text + id_of(job, row))
    for i in range(rows.size):
        row = cast(rows, I64S)[i]
        run = run_of(job, row)
        start, end = max(run.ids[row - run.first], 0), min(run.ids[row - run.first + 1], run.text_bytes)
        length = max(end - start, 0)
        if size + length < len(out):
            for j in range(length):
                cast(out, U8)[size + j] = run.text[start + j]
            cast(out, U8)[size + length] = 0
        size += length + 1
    return size
