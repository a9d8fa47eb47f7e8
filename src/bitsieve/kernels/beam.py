"""Encode and decode nested codes. Sixteen rows are searched side by side, one in each lane."""

import numpy as np
from numba import float32, int32, int64, uint8

from bitsieve.kernels.jit import Address, array, inline, kernel
from bitsieve.simd.memory import F32S, I32S, U8, cast
from bitsieve.simd.native import permute
from bitsieve.simd.vector import (
    Vector,
    choose,
    convert,
    load,
    maximum,
    minimum,
    multiply_add,
    store,
    view,
    zeros,
)

WINDOW = 8  # components that a nibble's codebook covers
BEAM = 8  # the most paths kept; a search may also keep four
_PATH = 16 * (WINDOW + 1)  # floats in one path: the error left in the window, then its gain so far
PATHS_SIZE = 2 * BEAM * _PATH
_WORST = -1e30


@inline
def _of_four(paths: Address, keys: Vector) -> Vector:
    low = choose(keys & 16, load(paths + _PATH, 16), load(paths, 16))
    return choose(keys & 32, choose(keys & 16, load(paths + 3 * _PATH, 16), load(paths + 2 * _PATH, 16)), low)


@inline
def _of_parent(paths: Address, keys: Vector, beam: int) -> Vector:
    """In each lane, the value of the path that the key names."""
    low = _of_four(paths, keys)
    return choose(keys & 64, _of_four(paths + 4 * _PATH, keys), low) if beam > 4 else low


@inline
def _extend(paths: Address, pulls: Address, weights: Address, best: Address, beam: int) -> None:
    """Write the best extensions' keys: floats whose low byte holds (path, entry)."""
    worst = zeros(np.float32, 16) + _WORST
    for rank in range(beam):
        store(best + 16 * rank, worst)
    for path in range(beam):
        errors = paths + path * _PATH
        gain, first, second, third = load(errors + 16 * WINDOW, 16), worst, worst, worst
        for i in range(WINDOW):
            gain = multiply_add(load(errors + 16 * i, 16) * -weights[i], load(errors + 16 * i, 16), gain)
        for entry in range(16):
            pull = pulls + entry * (WINDOW + 1)
            sums = gain + pull[WINDOW]
            for i in range(WINDOW):
                sums = multiply_add(load(errors + 16 * i, 16), pull[i], sums)
            key = view((view(sums, np.int32) & -256) ^ (16 * path + entry), np.float32)
            first, key = maximum(first, key), minimum(first, key)
            second, third = maximum(second, key), maximum(third, minimum(second, key))
        # Merge the path's best three into the beam; its other extensions seldom make it.
        one_up, two_up, three_up = worst * -1, worst, worst
        for rank in range(beam):
            held = load(best + 16 * rank, 16)
            merged = maximum(maximum(held, minimum(one_up, first)), minimum(two_up, second))
            store(best + 16 * rank, maximum(merged, minimum(three_up, third)))
            one_up, two_up, three_up = held, one_up, two_up


@inline
def _advance(
    paths: Address,
    following: Address,
    best: Address,
    book: Address,
    weights: Address,
    fresh: Address,
    shift: int,
    beam: int,
) -> None:
    """Apply the best extensions, and move the window on by `shift` to take in `fresh` values."""
    for rank in range(beam):
        key, target = load(cast(best, I32S) + 16 * rank, 16), following + rank * _PATH
        gain = _of_parent(paths + 16 * WINDOW, key, beam) - load(paths + 16 * WINDOW, 16)
        for i in range(WINDOW):
            error = _of_parent(paths + 16 * i, key, beam) - permute(load(book + 16 * i, 16), key & 15)
            if i < shift:  # it leaves the window, so it is final
                gain = multiply_add(error * -weights[i], error, gain)
                store(target + 16 * (WINDOW - shift + i), load(fresh + 16 * i, 16))
            else:
                store(target + 16 * (i - shift), error)
        store(target + 16 * WINDOW, gain)


@kernel(
    array(float32, 3),
    array(int32, 1),
    array(float32, 3),
    array(float32, 3),
    array(float32, 2),
    int64,
    array(float32, 1),
    array(uint8, 1),
    array(uint8, 3),
)
def search_codes(
    tiles: np.ndarray,
    starts: np.ndarray,
    books: np.ndarray,
    pulls: np.ndarray,
    weights: np.ndarray,
    beam: int,
    spare: np.ndarray,
    trail: np.ndarray,
    out: np.ndarray,
) -> None:
    """Beam search from (tiles, components, 16) values to (tiles, nibbles, 16) entries.

    `pulls` is (nibbles, 16, WINDOW + 1): 2 * weight * entry, then the entry's negated weighted square.
    """
    nibbles, best = len(starts), cast(spare, F32S) + PATHS_SIZE
    for tile in range(len(tiles)):
        values = cast(tiles, F32S) + 16 * tile * tiles.shape[1]
        paths, following = cast(spare, F32S), cast(spare, F32S) + BEAM * _PATH
        for path in range(BEAM):
            for i in range(WINDOW):
                store(paths + (path * _PATH + 16 * i), load(values + 16 * i, 16))
            store(paths + (path * _PATH + 16 * WINDOW), zeros(np.float32, 16) + (_WORST if path else 0))
        for j in range(nibbles):
            weight, book = cast(weights, F32S) + j * WINDOW, cast(books, F32S) + j * WINDOW * 16
            pull, fresh = cast(pulls, F32S) + j * 16 * (WINDOW + 1), values + 16 * (starts[j] + WINDOW)
            shift = starts[j + 1] - starts[j] if j + 1 < nibbles else 0
            _extend(paths, pull, weight, best, beam)
            _advance(paths, following, best, book, weight, fresh, shift, beam)
            for rank in range(beam):
                keys = load(cast(best, I32S) + 16 * rank, 16)
                store(cast(trail, U8) + 16 * (j * BEAM + rank), convert(keys, np.uint8))
            paths, following = following, paths
        ranks = zeros(np.int32, 16)
        for j in range(nibbles - 1, -1, -1):
            steps = convert(load(cast(trail, U8) + 16 * j * BEAM, 16), np.int32)
            for rank in range(1, beam):
                other = convert(load(cast(trail, U8) + 16 * (j * BEAM + rank), 16), np.int32)
                steps = choose(ranks ^ rank, steps, other)
            store(cast(out, U8) + 16 * (tile * nibbles + j), convert(steps & 15, np.uint8))
            ranks = steps >> 4 & (BEAM - 1)


@kernel(array(uint8, 2), array(int32, 1), array(float32, 3), array(float32, 2))
def sum_entries(codes: np.ndarray, starts: np.ndarray, entries: np.ndarray, out: np.ndarray) -> None:
    """Add to each row of `out` the (nibbles, 16, WINDOW) entries that its code names."""
    for j in range(len(starts)):  # rows inside, so that a load never waits for an overlapping store
        for i in range(len(codes)):
            window = cast(out, F32S) + (i * out.shape[1] + starts[j])
            entry = 16 * j + (codes[i, j >> 1] >> 4 * (j & 1) & 15)
            store(window, load(window, WINDOW) + load(cast(entries, F32S) + entry * WINDOW, WINDOW))
