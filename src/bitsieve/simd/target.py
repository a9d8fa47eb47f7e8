"""Pick the instruction set once, from the CPU or from BITSIEVE_SIMD."""

import os

import llvmlite.binding as llvm
from numba.core import config
from numba.core.codegen import get_host_cpu_features

from bitsieve.errors import InputError

# Best first, each with the LLVM features that it needs.
TARGETS = {
    "avx512": {"avx512f", "avx512bw", "avx512vl", "avx512dq"},
    "avx2": {"avx2", "fma", "f16c"},
    "neon": {"neon"},
    "portable": set(),
}


def _features() -> frozenset[str]:
    """What Numba compiles for, which NUMBA_CPU_FEATURES can narrow."""
    listed = config.CPU_FEATURES
    if listed is None:
        listed = get_host_cpu_features()
    features = {name[1:] for name in listed.split(",") if name.startswith("+")}
    if llvm.get_process_triple().startswith(("aarch64", "arm64")):
        features.add("neon")  # part of the architecture, so not every system lists it
    return frozenset(features)


FEATURES = _features()
AVAILABLE = [name for name, needed in TARGETS.items() if needed <= FEATURES]
TARGET = os.environ.get("BITSIEVE_SIMD", "").lower() or AVAILABLE[0]
if TARGET not in AVAILABLE:
    raise InputError(f"BITSIEVE_SIMD is {TARGET!r}, but this CPU runs only {', '.join(AVAILABLE)}")

REGISTER_BYTES = {"avx512": 64, "avx2": 32}.get(TARGET, 16)
VNNI = TARGET == "avx512" and "avx512vnni" in FEATURES
VBMI = VNNI and "avx512vbmi" in FEATURES
DOT_PRODUCT = TARGET == "neon" and "dotprod" in FEATURES

# How many queries share one pass over the codes before their running sums spill out of the registers.
LOOKUP_GROUP = 4 if TARGET == "avx512" else 2
DOT_GROUP = 8 if TARGET == "avx512" else 4
