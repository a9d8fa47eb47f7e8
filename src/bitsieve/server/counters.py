"""Request counts and latencies. Each worker adds to a mapped file of its own, and any worker sums them."""

import bisect
import mmap
import uuid
from pathlib import Path
from typing import Any

import numpy as np

KINDS = ("search", "data", "status")
STEPS = 8  # buckets for each doubling
BOUNDS = [25e-6 * 2 ** (step / STEPS) for step in range(20 * STEPS + 1)]  # seconds; one more lies beyond

_LAYOUT = np.dtype(
    [
        ("statuses", "f8", (len(KINDS), 600)),
        ("latencies", "f8", len(BOUNDS) + 1),
        ("seconds", "f8"),
        ("queries", "f8"),
        ("batches", "f8"),
    ]
)
_, _LATENCIES, _SECONDS, _QUERIES, _BATCHES = (field[1] // 8 for field in (_LAYOUT.fields or {}).values())
_STATUSES = {kind: 600 * number for number, kind in enumerate(KINDS)}


class Counters:
    """Only the event loop's thread counts. The file of a worker that has died still adds to the totals."""

    def __init__(self, folder: Path) -> None:
        self._folder, draft = folder, folder / uuid.uuid4().hex
        draft.write_bytes(bytes(_LAYOUT.itemsize))
        with open(draft.rename(draft.with_suffix(".counts")), "r+b") as file:
            self._values: Any = memoryview(mmap.mmap(file.fileno(), 0)).cast("d")

    def count(self, kind: str, status: int, seconds: float) -> None:
        self._values[_STATUSES[kind] + status] += 1
        if kind == "search" and status == 200:  # quick refusals would flatter the latency
            self._values[_LATENCIES + bisect.bisect_left(BOUNDS, seconds)] += 1
            self._values[_SECONDS] += seconds

    def count_batch(self, queries: int) -> None:
        self._values[_QUERIES] += queries
        self._values[_BATCHES] += 1

    def totals(self) -> Any:
        return np.sum([np.fromfile(path) for path in self._folder.glob("*.counts")], axis=0).view(_LAYOUT)[0]


def percentiles(latencies: np.ndarray) -> dict[str, float]:
    """In milliseconds, each the middle of its bucket, so within 5%."""
    if not latencies.any():
        return {}
    shares = np.cumsum(latencies) / latencies.sum()
    buckets = {f"p{rank}": int(np.searchsorted(shares, rank / 100)) for rank in (50, 95, 99)}
    return {name: 1000 * BOUNDS[0] * 2 ** ((bucket - 0.5) / STEPS) for name, bucket in buckets.items()}
