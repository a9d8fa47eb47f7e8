"""SIMD registers, pointers and structs as Numba values. Only this package knows an instruction set."""
