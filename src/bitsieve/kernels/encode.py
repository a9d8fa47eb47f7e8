"""Inner loops of training and encoding that NumPy would make slow."""

import numpy as np
from numba import float32, int32, int64, uint8, uint32

from bitsieve.kernels.jit import array, kernel
from bitsieve.kernels.layout import Code, Projection, Router
from bitsieve.kernels.tables import fill_tables, project
from bitsieve.simd.memory import F32S, U8, U32, cast
from bitsieve.simd.target import LOOKUP_GROUP
from bitsieve.simd.vector import (
    above,
    convert,
    largest,
    load,
    load_first,
    lowest_bit,
    maximum,
    multiply_add,
    store,
    total,
    zeros,
)


@kernel(int64, array(float32, 2), array(float32, 1), array(float32, 1), array(uint8, 2))
def nearest_entries(
    address: int, rows: np.ndarray, lifts: np.ndarray, spare: np.ndarray, out: np.ndarray
) -> None:
    """For each row and codebook, the entry with the highest <row, entry> + lift."""
    code = cast(address, Code)
    for i in range(len(rows)):
        fill_tables(code, cast(rows, F32S) + i * rows.shape[1], cast(spare, F32S))
        for table in range(code.tables):
            scores, lift = cast(spare, F32S) + table * code.entries, cast(lifts, F32S) + table * code.entries
            tops = load(scores, 16) + load(lift, 16)
            for entry in range(0, code.entries, 16):
                lifted = load(scores + entry, 16) + load(lift + entry, 16)
                store(scores + entry, lifted)
                tops = maximum(tops, lifted)
            best = largest(tops)
            for entry in range(0, code.entries, 16):
                reaching = above(best, load(scores + entry, 16)) ^ 0xFFFF
                if reaching:
                    cast(out, U8)[i * code.tables + table] = entry + lowest_bit(reaching)
                    break


@kernel(array(float32, 2), array(int32, 1), array(float32, 2))
def add_to_groups(rows: np.ndarray, groups: np.ndarray, sums: np.ndarray) -> None:
    width = rows.shape[1]
    for i in range(len(rows)):
        row, target = cast(rows, F32S) + i * width, cast(sums, F32S) + groups[i] * width
        for j in range(width):
            target[j] += row[j]


@kernel(array(float32, 2), array(uint8, 2), array(int64, 1), array(float32, 3), array(float32, 3))
def add_to_entries(
    rows: np.ndarray, chosen: np.ndarray, edges: np.ndarray, sums: np.ndarray, counts: np.ndarray
) -> None:
    """Add each row's values between two `edges` to its chosen entry of that book: (books, span, entries)."""
    span, entries = sums.shape[1:]
    for i in range(len(rows)):
        for book in range(len(edges) - 1):
            entry = book * span * entries + chosen[i, book]
            cast(counts, F32S)[book * entries + chosen[i, book]] += 1
            for place in range(edges[book + 1] - edges[book]):
                cast(sums, F32S)[entry + place * entries] += rows[i, edges[book] + place]


@kernel(array(uint32, 2), array(int64, 1), array(uint32, 3))
def place_codes(codes: np.ndarray, slots: np.ndarray, blocks: np.ndarray) -> None:
    """Scatter (n, words) codes into (blocks, words, 16)."""
    words = codes.shape[1]
    for i in range(len(codes)):
        lane = cast(blocks, U32) + ((slots[i] >> 4) * words * 16 + (slots[i] & 15))
        for word in range(words):
            lane[16 * word] = codes[i, word]


@kernel(int64, array(float32, 2), array(float32, 1), array(float32, 2))
def project_rows(address: int, rows: np.ndarray, spare: np.ndarray, out: np.ndarray) -> None:
    """`out` has room for whole groups of rows, and for whole blocks of components."""
    projection, width, size = cast(address, Projection), rows.shape[1], out.shape[1]
    for i in range(0, len(rows), LOOKUP_GROUP):
        count, source = min(LOOKUP_GROUP, len(rows) - i), cast(rows, F32S) + i * width
        project(projection, source, width, count, cast(spare, F32S), cast(out, F32S) + i * size, size)


@kernel(int64, array(float32, 2), array(int64, 1), array(int32, 1), array(float32, 2), array(float32, 1))
def subtract_centroids(
    address: int, rows: np.ndarray, owners: np.ndarray, homes: np.ndarray, out: np.ndarray, shifts: np.ndarray
) -> None:
    """Write each residual r of a row from its home c, and <c, r> - lift(c). `out` may be overrun by 15."""
    router, width = cast(address, Router), rows.shape[1]
    for i in range(len(owners)):
        row, residual = cast(rows, F32S) + owners[i] * width, cast(out, F32S) + i * width
        stray, sums = homes[i] == router.lists, zeros(np.float32, 16)
        home, scale = (0, np.float32(0)) if stray else (homes[i], router.scales[homes[i]])
        for j in range(0, width, 16):
            bytes_ = load(router.centroids + (home * router.stride + j), 16)
            centroid = convert(convert(bytes_, np.int32), np.float32) * scale
            left = load_first(row + j, width - j) - centroid
            store(residual + j, left)
            sums = multiply_add(centroid, left, sums)
        cast(shifts, F32S)[i] = total(sums) - (0 if stray else router.lifts[home])
