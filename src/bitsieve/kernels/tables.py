"""Turn a transformed query into the table that a scan reads."""

import math

import numpy as np

from bitsieve.kernels.blocks import group_size, word_of_each
from bitsieve.kernels.jit import Address, inline, inner
from bitsieve.kernels.layout import BYTES, HAMMING, INT8, NIBBLES
from bitsieve.kernels.transform import dot, scale_into
from bitsieve.simd.memory import F32S, U8, U16, cast, present
from bitsieve.simd.native import BYTE_BIAS, add_dots
from bitsieve.simd.target import LOOKUP_GROUP
from bitsieve.simd.vector import (
    Vector,
    above,
    convert,
    counting,
    largest,
    load,
    load_each,
    maximum,
    multiply_add,
    spread,
    store,
    swap,
    total,
    zeros,
    zeros_each,
)

_ROUNDER = np.float32(1.5 * 2**23)  # adding and removing it rounds to a whole number


@inline
def _fill(code: Address, query: Address, out: Address, entries: int, span: int) -> None:
    for table in range(code.tables):
        part, book = query + code.starts[table], code.book + table * code.book_stride
        for entry in range(0, entries, 16):
            sums = zeros(np.float32, 16)
            for i in range(span):
                sums = multiply_add(load(book + (i * entries + entry), 16), part[i], sums)
            store(out + (table * entries + entry), sums)


@inner
def fill_tables(code: Address, query: Address, out: Address) -> None:
    """Write the dot product of every codebook entry with its part of the query."""
    if code.entries == 16 and code.span == 4:  # the usual shapes, as constants, so that their loops unroll
        _fill(code, query, out, 16, 4)
    elif code.entries == 16 and code.span == 8:
        _fill(code, query, out, 16, 8)
    else:
        _fill(code, query, out, code.entries, code.span)


@inner
def quantize(values: Address, count: int, levels: int, bias: int, out: Address) -> tuple[float, int]:
    """Write `values` as bytes and leave the rounding errors behind. Return the step and the bytes' sum."""
    widest = zeros(np.float32, 16)
    for i in range(0, count, 16):
        x = load(values + i, 16)
        widest = maximum(widest, maximum(x, x * -1))
    step = max(largest(widest) / np.float32(levels), np.float32(1e-36))
    per_step, sums = np.float32(1) / step, zeros(np.int32, 16)
    for i in range(0, count, 16):
        x = load(values + i, 16)
        rounded = multiply_add(x, per_step, _ROUNDER) - _ROUNDER
        store(values + i, multiply_add(rounded, -step, x))
        whole = convert(rounded, np.int32)
        sums = sums + whole
        store(out + i, convert(whole + bias, np.uint8))
    return step, total(sums)


@inline
def byte_dot(a: Address, b: Address, count: int) -> int:
    sums = zeros(np.int32, 16)
    for i in range(0, count, 64):
        sums = add_dots(sums, load(a + i, 64), load(b + i, 64))
    return total(sums)


@inner
def _project_group(
    projection: Address, wholes: Address, members: Vector, factors: Address, out: Address, out_step: int
) -> None:
    """`factors` has each member's step, then each one's zero. Two blocks at once hide the latency."""
    places, size = members * projection.stride, group_size(members)
    steps = spread(load_each(factors, members, 1))
    offsets = spread(load_each(factors + LOOKUP_GROUP, members, 1))
    for first in range(0, projection.components, 32):
        lines, low = projection.blocks + first * projection.stride, zeros_each(np.int32, members)
        high = low
        for line in range(projection.stride >> 2):
            words = word_of_each(wholes, places, line)
            low = add_dots(low, words, load(lines + 128 * line, 64))
            high = add_dots(high, words, load(lines + (128 * line + 64), 64))
        for half in range(2):
            at, sums = first + 16 * half, convert(high if half else low, np.float32)
            store(factors + 16, multiply_add(sums, steps, offsets) * load(projection.scales + at, 16))
            for member in range(size):
                store(out + (member * out_step + at), load(factors + 16 * (member + 1), 16))


@inner
def project(
    projection: Address, rows: Address, step: int, count: int, spare: Address, out: Address, out_step: int
) -> None:
    """Project up to a group of rows, rounded to bytes. Unless there is just one, `out` gets a whole group."""
    stride = projection.stride
    wholes, factors = cast(spare + stride, U8), spare + 2 * stride
    for member in range(count):
        scale_into(spare, stride, rows + member * step, projection.width, np.float32(1))
        unit, sum_of_bytes = quantize(spare, stride, 127, 0, wholes + member * stride)
        factors[member], factors[LOOKUP_GROUP + member] = unit, -unit * np.float32(BYTE_BIAS * sum_of_bytes)
    if count == 1:
        _project_group(projection, wholes, counting(1), factors, out, out_step)
    else:
        _project_group(projection, wholes, counting(LOOKUP_GROUP), factors, out, out_step)


@inline
def table_source(code: Address, work: Address, query: int) -> Address:
    return (work.projected if present(code.projection) else work.vectors) + query * work.vector_size


@inner
def round_table(code: Address, exact: Address, table: Address) -> tuple[float, float]:
    """Round `exact` into `table` and return (unit, zero). A second call codes what the first one lost."""
    if code.scan == INT8:
        unit, sum_of_bytes = quantize(exact, 4 * code.lines, 127, 0, table)
        return unit, -unit * np.float32(BYTE_BIAS * sum_of_bytes)
    levels = min(63, 16383 // code.lines)  # keeps 16-bit running sums from overflowing
    unit, _ = quantize(exact, 16 * code.tables, levels, levels, table)
    return unit, -unit * np.float32(levels * code.tables * ((1 << code.planes) - 1))


@inner
def make_table(code: Address, query: Address, exact: Address, table: Address) -> tuple[float, float]:
    """Return (unit, zero), such that a block's sums * unit + zero are dot products with the query."""
    one, nothing = np.float32(1), np.float32(0)
    if code.scan == HAMMING:
        for i in range(2 * code.lines):  # the swap gives np.packbits' bit order
            cast(table, U16)[i] = above(swap(load(query + 16 * i, 16), 7), nothing)
        return math.sqrt(dot(query, query, code.width) * np.float32(code.width)), nothing
    rounded = code.scan == NIBBLES or code.scan == INT8
    floats = exact if rounded else cast(table, F32S)
    if code.scan == NIBBLES or code.scan == BYTES:
        fill_tables(code, query, floats)
    else:
        scale_into(floats, code.width + 3, query, code.width, one)
    return round_table(code, exact, table) if rounded else (one, nothing)
