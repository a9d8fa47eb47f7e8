"""Score one block of 16 rows against one query or a group of them.

`places` holds each query's offset in `tables`, and its length sets the size of the group at compile
time. Results have 16 lanes a query. `ahead` is a block to prefetch meanwhile.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic, models, overload, register_model

from bitsieve.kernels.jit import OPTIONS, Address, inline
from bitsieve.kernels.layout import LINE_BYTES, LONG_FACTORS, NO_FACTORS, SCALE, SCANS
from bitsieve.simd.memory import F32S, I32S, U16, cast, prefetch
from bitsieve.simd.native import add_dots, add_lookups, from_halves, lookup_totals, no_lookups
from bitsieve.simd.target import VNNI
from bitsieve.simd.vector import (
    Vector,
    convert,
    load,
    load_each,
    multiply_add,
    popcount,
    spread,
    total,
    view,
    zeros,
    zeros_each,
)


@inline
def group_size(group: Vector) -> int:
    """The number of lanes, which LLVM folds to a constant."""
    return total(group * 0 + 1)


@inline
def word_of_each(tables: Address, places: Vector, word: int) -> Vector:
    return spread(view(load_each(tables + 4 * word, places, 4), np.int32))


@inline
def _alternates(places: Vector) -> bool:
    """Whether two sums take turns. A lone query would otherwise wait for each dot product's latency."""
    return VNNI and group_size(places) == 1


def _nibbles(
    scan: Any, code: Address, block: Address, ahead: Address, tables: Address, places: Vector
) -> Vector:
    totals = zeros_each(np.float32, places)
    for plane in range(code.planes):
        sums = other = no_lookups(places)
        for line in range(code.lines):
            at = (plane * code.lines + line) * LINE_BYTES
            prefetch(ahead + at)
            sums = add_lookups(sums, load_each(tables + 128 * line, places, 128), load(block + at, 64))
            if _alternates(places):
                sums, other = other, sums
        totals = multiply_add(totals, 2, convert(lookup_totals(sums + other), np.float32))
    return totals


def _bytes(
    scan: Any, code: Address, block: Address, ahead: Address, tables: Address, places: Vector
) -> Vector:
    sums = zeros_each(np.float32, places)
    for line in range(code.lines):
        prefetch(ahead + line * LINE_BYTES)
        words = load(cast(block, I32S) + 16 * line, 16)
        for byte in range(4):
            entries = ((words >> 8 * byte) & 255) + 256 * (4 * line + byte)
            sums = sums + load_each(cast(tables, F32S), spread(convert(places >> 2, np.int32)) + entries, 1)
    return sums


def _hamming(
    scan: Any, code: Address, block: Address, ahead: Address, tables: Address, places: Vector
) -> Vector:
    sums = zeros_each(np.int32, places)
    for line in range(code.lines):
        prefetch(ahead + line * LINE_BYTES)
        sums = sums + popcount(word_of_each(tables, places, line) ^ load(cast(block, I32S) + 16 * line, 16))
    agreement = multiply_add(convert(sums, np.float32), np.float32(-2) / np.float32(code.width), 1)
    return agreement * multiply_add(agreement * agreement, -0.5, 1.5)  # within 0.02 of the angle's cosine


def _int8(
    scan: Any, code: Address, block: Address, ahead: Address, tables: Address, places: Vector
) -> Vector:
    sums = other = zeros_each(np.int32, places)
    for line in range(code.lines):
        prefetch(ahead + line * LINE_BYTES)
        sums = add_dots(sums, word_of_each(tables, places, line), load(block + line * LINE_BYTES, 64))
        if _alternates(places):
            sums, other = other, sums
    return convert(sums + other, np.float32)


def _float16(
    scan: Any, code: Address, block: Address, ahead: Address, tables: Address, places: Vector
) -> Vector:
    sums = zeros_each(np.float32, places)
    for line in range(code.lines):
        prefetch(ahead + line * LINE_BYTES)
        words = view(load(cast(block, U16) + 32 * line, 32), np.uint32)
        for half in range(2):
            values = from_halves(convert(words >> 16 * half, np.uint16))
            sums = multiply_add(view(word_of_each(tables, places, 2 * line + half), np.float32), values, sums)
    return sums


def _float32(
    scan: Any, code: Address, block: Address, ahead: Address, tables: Address, places: Vector
) -> Vector:
    sums = zeros_each(np.float32, places)
    for line in range(code.lines):
        prefetch(ahead + line * LINE_BYTES)
        values = load(cast(block, F32S) + 16 * line, 16)
        sums = multiply_add(view(word_of_each(tables, places, line), np.float32), values, sums)
    return sums


_LOOPS = dict(zip(SCANS, (_nibbles, _bytes, _hamming, _int8, _float16, _float32)))


class _Scan(types.Dummy):
    """Carries the choice of loop in a type, so that it is made at compile time."""


register_model(_Scan)(models.OpaqueModel)


@intrinsic(prefer_literal=True)
def scan_type(typing: Any, number: Any) -> Any:
    return _Scan(SCANS[number.literal_value])(number), lambda context, *_: context.get_dummy_value()


def block_sums(
    scan: Any, code: Address, block: Address, ahead: Address, tables: Address, places: Vector
) -> Vector:
    raise NotImplementedError("only kernels call this")


@overload(block_sums, jit_options={**OPTIONS, "forceinline": True}, strict=False)
def _choose_loop(scan: Any, code: Any, block: Any, ahead: Any, tables: Any, places: Any) -> Any:
    return _LOOPS[scan.name]


@inline
def block_factors(code: Address, block: Address) -> tuple[Vector, Vector]:
    """Each row's scale and offset."""
    words, nothing = cast(block, F32S) + 16 * code.planes * code.lines, zeros(np.float32, 16)
    if code.factors == NO_FACTORS:
        return nothing + code.scale, nothing + code.offset
    first = load(words, 16)
    if code.factors == SCALE:
        return first, nothing
    if code.factors == LONG_FACTORS:
        return first, load(words + 16, 16)
    halves = view(first, np.int32)
    return view(halves << 16, np.float32), view(halves & -65536, np.float32)
