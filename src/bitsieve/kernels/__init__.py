"""Numba loops, each written once over `bitsieve.simd`. None allocates, and all release the GIL."""
