"""Let concurrent searches return to Python one after another.

A thread that finds the GIL taken goes to sleep, and waking it takes longer than a search. A caller
that searches in a loop gives the GIL up within microseconds, so it is cheaper to wait for that awake.
"""

import numpy as np

from bitsieve.kernels.jit import Address, inline
from bitsieve.kernels.workspace import aligned_zeros
from bitsieve.simd.memory import nanoseconds

# When a search last returned to Python, or 0 if one has begun since. It has a cache line to itself.
LAST_RETURN = aligned_zeros(8, np.int64)
_PATIENCE_NANOSECONDS, _MOST_LOOKS = 8000, 1000


@inline
def note_release(last_return: Address) -> None:
    last_return[0] = 0


@inline
def await_release(last_return: Address) -> None:
    """Only a hint: a race here costs a sleep, and nothing else."""
    for _ in range(_MOST_LOOKS):
        now = nanoseconds()
        if last_return[0] == 0 or now - last_return[0] > _PATIENCE_NANOSECONDS:
            break
    last_return[0] = now
