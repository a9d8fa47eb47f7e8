"""Turn a transformed query into the table that a scan reads."""

import math

import numpy as np

from bitsieve.kernels.jit import Address, inline, inner
from bitsieve.kernels.layout import BYTES, HAMMING, INT8, NIBBLES
from bitsieve.kernels.transform import dot, scale_into
from bitsieve.simd.memory import F32S, I8S, U8, U16, cast
from bitsieve.simd.native import BYTE_BIAS, add_dots
from bitsieve.simd.vector import (
    above,
    convert,
    largest,
    load,
    maximum,
    multiply_add,
    store,
    swap,
    total,
    zeros,
)

_ROUNDER = np.float32(1.5 * 2**23)  # adding and removing it rounds to a whole number


@inner
def fill_tables(code: Address, query: Address, out: Address) -> None:
    """Write the dot product of every codebook entry with its part of the query."""
    for table in range(code.tables):
        part, book = query + code.starts[table], code.book + table * code.book_stride
        for entry in range(0, code.entries, 16):
            sums = zeros(np.float32, 16)
            for i in range(code.span):
                sums = multiply_add(load(book + (i * code.entries + entry), 16), part[i], sums)
            store(out + (table * code.entries + entry), sums)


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
def _project(code: Address, query: Address, spare: Address, whole: Address, out: Address) -> None:
    stride = (code.width + 63) & -64
    scale_into(spare, stride, query, code.width, np.float32(1))
    step, sum_of_bytes = quantize(spare, stride, 127, 0, whole)
    for i in range(code.components):
        product = byte_dot(cast(whole, I8S), code.projection + i * stride, stride) - BYTE_BIAS * sum_of_bytes
        out[i] = np.float32(product) * step * code.projection_scales[i]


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
    if code.components:  # the scratch space for this lies behind the float tables
        spare, size = exact + code.table_bytes, (code.width + 63) & -64
        _project(code, query, spare, cast(spare + size, U8), spare)
        query = spare
    if code.scan == NIBBLES or code.scan == BYTES:
        fill_tables(code, query, floats)
    else:
        scale_into(floats, code.width + 3, query, code.width, one)
    return round_table(code, exact, table) if rounded else (one, nothing)
