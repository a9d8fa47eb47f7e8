"""Encode and decode nested codes. Sixteen rows are searched side by side, one in each lane."""

import numpy as np
from numba import float32, int32, uint8

from bitsieve.kernels.jit import Address, array, inline, inner, kernel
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
BEAM = 8
_PATH = 16 * (WINDOW + 1)  # floats in one path: the error left in the window, then its gain so far
PATHS_SIZE = 2 * BEAM * _PATH
_WORST = -1e30


@inline
def _of_four(paths: Address, keys: Vector) -> Vector:
    low = choose(keys & 16, load(paths + _PATH, 16), load(paths, 16))
    return choose(keys & 32, choose(keys & 16, load(paths + 3 * _PATH, 16), load(paths + 2 * _PATH, 16)), low)


@inline
def _of_parent(paths: Address, keys: Vector) -> Vector:
    """In each lane, the value of the path that the key names."""
    return choose(keys & 64, _of_four(paths + 4 * _PATH, keys), _of_four(paths, keys))


@inner
def _extend(paths: Address, pulls: Address, weights: Address, best: Address) -> None:
    """Write the best extensions' keys: floats whose low byte holds (path, entry)."""
    worst = zeros(np.float32, 16) + _WORST
    for rank in range(BEAM):
        store(best + 16 * rank, worst)
    for path in range(BEAM):
        errors = paths + path * _PATH
        gain, first, second, third = load(errors + 16 * WINDOW, 16), worst, worst, worst
        for i in range(WINDOW):
            gain = multiply_add(load(errors + 16 * i, 16) * -weights[i], load(errors + 16 * i, 16), gain)
        for entry in range(16):
            pull = pulls + entry * (WINDOW + 1)
            total = gain + pull[WINDOW]
            for i in range(WINDOW):
                total = multiply_add(load(errors + 16 * i, 16), pull[i], total)
            key = view((view(total, np.int32) & -256) ^ (16 * path + entry), np.float32)
            first, key = maximum(first, key), minimum(first, key)
            second, third = maximum(second, key), maximum(third, minimum(second, key))
        for key in (first, second, third):  # a path's other extensions seldom make the beam
            for rank in range(BEAM):
                held = load(best + 16 * rank, 16)
                store(best + 16 * rank, maximum(held, key))
                key = minimum(held, key)


@kernel(
    array(float32, 3),
    array(int32, 1),
    array(float32, 3),
    array(float32, 3),
    array(float32, 2),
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
            _extend(paths, cast(pulls, F32S) + j * 16 * (WINDOW + 1), weight, best)
            shift = starts[j + 1] - starts[j] if j + 1 < nibbles else 0
            for rank in range(BEAM):
                key, target = load(cast(best, I32S) + 16 * rank, 16), following + rank * _PATH
                store(cast(trail, U8) + 16 * (j * BEAM + rank), convert(key, np.uint8))
                gain = _of_parent(paths + 16 * WINDOW, key) - load(paths + 16 * WINDOW, 16)
                for i in range(WINDOW):
                    error = _of_parent(paths + 16 * i, key) - permute(load(book + 16 * i, 16), key & 15)
                    if i < shift:  # it leaves the window, so it is final
                        gain = multiply_add(error * -weight[i], error, gain)
                        store(
                            target + 16 * (WINDOW - shift + i),
                            load(values + 16 * (starts[j] + WINDOW + i), 16),
                        )
                    else:
                        store(target + 16 * (i - shift), error)
                store(target + 16 * WINDOW, gain)
            paths, following = following, paths
        for lane in range(16):
            rank = 0
            for j in range(nibbles - 1, -1, -1):
                step = trail[16 * (j * BEAM + rank) + lane]
                cast(out, U8)[16 * (tile * nibbles + j) + lane], rank = step & 15, step >> 4 & (BEAM - 1)


@kernel(array(uint8, 2), array(int32, 1), array(float32, 3), array(float32, 2))
def sum_entries(codes: np.ndarray, starts: np.ndarray, entries: np.ndarray, out: np.ndarray) -> None:
    """Add to each row of `out` the (nibbles, 16, WINDOW) entries that its code names."""
    for j in range(len(starts)):  # rows inside, so that a load never waits for an overlapping store
        for i in range(len(codes)):
            window = cast(out, F32S) + (i * out.shape[1] + starts[j])
            entry = 16 * j + (codes[i, j >> 1] >> 4 * (j & 1) & 15)
            store(window, load(window, WINDOW) + load(cast(entries, F32S) + entry * WINDOW, WINDOW))
