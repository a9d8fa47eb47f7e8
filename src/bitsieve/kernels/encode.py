"""Inner loops of training and encoding that NumPy would make slow."""

import numpy as np
from numba import float32, int32, int64, uint8, uint32

from bitsieve.kernels.jit import array, kernel
from bitsieve.kernels.layout import Code
from bitsieve.kernels.tables import fill_tables
from bitsieve.simd.memory import F32S, U8, U32, cast
from bitsieve.simd.vector import above, largest, load, lowest_bit, maximum, store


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


@kernel(array(uint32, 2), array(int64, 1), array(uint32, 3))
def place_codes(codes: np.ndarray, slots: np.ndarray, blocks: np.ndarray) -> None:
    """Scatter (n, words) codes into (blocks, words, 16)."""
    words = codes.shape[1]
    for i in range(len(codes)):
        lane = cast(blocks, U32) + ((slots[i] >> 4) * words * 16 + (slots[i] & 15))
        for word in range(words):
            lane[16 * word] = codes[i, word]
