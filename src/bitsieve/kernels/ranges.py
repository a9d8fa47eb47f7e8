"""Test a column of ranks against a range in one pass, where NumPy would take three."""

import functools
from collections.abc import Callable

import numpy as np
from numba import from_dtype, int64, uint8

from bitsieve.kernels.jit import array, compile_kernel
from bitsieve.simd.memory import U8, cast


def _mark(ranks: np.ndarray, low: int, high: int, out: np.ndarray) -> None:
    marks, first, span = cast(out, U8), np.uint32(low), np.uint32(high - low)
    for i in range(len(ranks)):
        marks[i] = np.uint32(np.uint32(ranks[i]) - first) < span


@functools.cache
def _marker(dtype: np.dtype) -> Callable[..., None]:
    return compile_kernel(_mark, (array(from_dtype(dtype), 1), int64, int64, array(uint8, 1)), dtype.name)


def between(ranks: np.ndarray, low: int, high: int) -> np.ndarray:
    """`(low <= ranks) & (ranks < high)`"""
    out = np.empty(len(ranks), np.uint8)
    _marker(ranks.dtype)(ranks, low, high, out)
    return out.view(bool)
