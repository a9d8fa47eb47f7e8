"""Truncate, normalise, centre and rotate. Rows and queries share this code, so they cannot disagree."""

import math

import numpy as np
from numba import float32, int64

from bitsieve.kernels.jit import Address, array, inline, inner, kernel
from bitsieve.kernels.layout import COSINE, DOT, Frame
from bitsieve.simd.memory import F32S, cast, present
from bitsieve.simd.vector import (
    alternating,
    load,
    load_each,
    load_first,
    multiply_add,
    store,
    swap,
    total,
    zeros,
)


@inner
def dot(a: Address, b: Address, count: int) -> float:
    sums = zeros(np.float32, 16)
    for i in range(0, count, 16):
        sums = multiply_add(load_first(a + i, count - i), load_first(b + i, count - i), sums)
    return total(sums)


@inner
def scale_into(out: Address, size: int, source: Address, count: int, scale: float) -> None:
    """Write `count` scaled values, then zeros up to `size`, rounded up to 16."""
    for i in range(0, size, 16):
        store(out + i, load_first(source + i, count - i) * scale)


@inner
def _rotate(frame: Address, values: Address, spare: Address) -> None:
    """Each round flips signs and transforms the largest power of two, at alternate ends."""
    width, size = frame.width, 32
    while 2 * size <= width:
        size *= 2
    scale = np.float32(1 / math.sqrt(size))
    for turn in range(frame.rounds):
        source = values
        if size < width and turn > 0 and turn & 1 == 0:  # the two ends may barely overlap, so shuffle
            source = spare
            for i in range(0, width, 16):
                store(spare + i, load_each(values, load(frame.order + i, 16), 1))
        for i in range(0, width, 16):
            store(values + i, load(source + i, 16) * load(frame.signs + (turn * width + i), 16))
        block = values + (width - size) * (turn & 1)
        for i in range(0, size, 16):
            x = load(block + i, 16) * scale
            x = multiply_add(x, alternating(1), swap(x, 1))
            x = multiply_add(x, alternating(2), swap(x, 2))
            x = multiply_add(x, alternating(4), swap(x, 4))
            store(block + i, multiply_add(x, alternating(8), swap(x, 8)))
        distance = 16
        while 2 * distance < size:  # two steps a pass, which halves the loads and stores
            for four in range(0, size >> 2, 16):
                at = block + (four + 3 * (four & -distance))
                a, b = load(at, 16), load(at + distance, 16)
                c, d = load(at + 2 * distance, 16), load(at + 3 * distance, 16)
                a, b, c, d = a + b, a - b, c + d, c - d
                store(at, a + c)
                store(at + distance, b + d)
                store(at + 2 * distance, a - c)
                store(at + 3 * distance, b - d)
            distance *= 4
        for i in range(0, distance if distance < size else 0, 16):
            a, b = load(block + i, 16), load(block + (i + distance), 16)
            store(block + i, a + b)
            store(block + (i + distance), a - b)


@inner
def transform(frame: Address, source: Address, length: float, out: Address, spare: Address) -> float:
    """Bring the kept dimensions to `length`, centre and rotate. Return their product with the mean."""
    kept = math.sqrt(dot(source, source, frame.dims))
    scale_into(out, frame.width, source, frame.dims, length / kept if kept > 0 else np.float32(0))
    along_mean = dot(out, frame.mean, frame.dims)
    for i in range(0, frame.dims, 16):
        store(out + i, load(out + i, 16) - load_first(frame.mean + i, frame.dims - i))
    _rotate(frame, out, spare)
    if present(frame.matrix):
        scale_into(spare, frame.width, out, frame.width, np.float32(1))
        for i in range(frame.width):
            out[i] = dot(frame.matrix + i * frame.width, spare, frame.width)
    return along_mean


@inline
def query_length(frame: Address, length: float) -> float:
    """Dot products rank alike at any query length, and centring helps most at the rows' own."""
    if frame.metric == COSINE:
        return np.float32(1)
    return frame.radius if frame.metric == DOT else length


@kernel(int64, array(float32, 2), array(float32, 2), array(float32, 1))
def transform_rows(address: int, rows: np.ndarray, out: np.ndarray, spare: np.ndarray) -> None:
    """`out` may be overrun by up to 15 values, so rows are written in order and it needs padding."""
    frame = cast(address, Frame)
    for i in range(len(rows)):
        row = cast(rows, F32S) + i * frame.dim
        length = np.float32(1) if frame.metric == COSINE else math.sqrt(dot(row, row, frame.dim))
        transform(frame, row, length, cast(out, F32S) + i * frame.width, cast(spare, F32S))
