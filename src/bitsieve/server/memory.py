"""Process-wide settings that stop a long-running server from keeping memory that it has freed."""

import ctypes
import gc
import platform

import pyarrow as pa

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # from glibc's malloc.h


def keep_flat() -> None:
    """Call it before any thread starts.

    glibc gives each thread a heap that stays at its own peak, and once a large block has been freed, it
    takes blocks of up to 32 MiB from those heaps too. Arrow's allocator adds a second set.
    """
    if platform.libc_ver()[0] == "glibc":
        # The thresholds lie above the chunks that rows are read in, which would otherwise fault in afresh.
        for option, value in {
            _M_ARENA_MAX: 1,
            _M_MMAP_THRESHOLD: 4 << 20,
            _M_TRIM_THRESHOLD: 8 << 20,
        }.items():
            ctypes.CDLL(None).mallopt(option, value)
    pa.set_memory_pool(pa.system_memory_pool())


def collect_promptly() -> None:
    """Call it once all is loaded. Commands start with collection all but off."""
    gc.freeze()  # a full collection of Numba's objects would stall a request for a tenth of a second
    gc.set_threshold(2000)  # a failed search leaves a cycle, which holds its body and its commit
