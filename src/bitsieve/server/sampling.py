"""A uniform sample of the queries that all workers have answered since the monitor last asked."""

import threading
import uuid
from collections.abc import Callable
from pathlib import Path
from random import random
from typing import Any, NamedTuple

import numpy as np

from bitsieve.server import board

SAMPLE_SIZE = 128
HAND_OVER_SECONDS = 0.2


class Sample(NamedTuple):
    model: str | None
    settings: dict[str, Any]
    query: bytes


class Sampler:
    def __init__(self, folder: Path) -> None:
        self._folder, self._wanted = folder, folder / "wanted"
        self._own = folder / f"{uuid.uuid4().hex}.sample"
        self._kept: list[Sample] = []
        self._seen, self._lock = 0, threading.Lock()

    def offer(self, model: str | None, settings: dict[str, Any], queries: bytes, size: int) -> None:
        """Reservoir sampling, over queries of `size` bytes each."""
        with self._lock:
            for start in range(0, len(queries), size):
                self._seen += 1
                place = len(self._kept) if self._seen <= SAMPLE_SIZE else int(random() * self._seen)
                if place < SAMPLE_SIZE:
                    self._kept[place : place + 1] = [Sample(model, settings, queries[start : start + size])]

    def hand_over(self) -> None:
        """Every worker calls this every HAND_OVER_SECONDS."""
        if self._kept and self._wanted.exists() and not self._own.exists():
            with self._lock:
                sample, self._seen, self._kept = (self._seen, self._kept), 0, []
            board.post(self._own, sample)

    def collect(self, sleep: Callable[[float], None]) -> list[Sample]:
        """Wait for queries, then draw from each worker's in proportion to its traffic."""
        self._wanted.touch()
        while not any(self._folder.glob("*.sample")):
            sleep(HAND_OVER_SECONDS)
        sleep(1.5 * HAND_OVER_SECONDS)
        self._wanted.unlink()
        parts = []
        for path in self._folder.glob("*.sample"):
            parts.append(board.read(path, None, tuple[int, list[Sample]]))
            path.unlink()
        generator, traffic = np.random.default_rng(), [seen for seen, _ in parts]
        counts = generator.multivariate_hypergeometric(traffic, min(SAMPLE_SIZE, sum(traffic)))
        return [
            kept[i]
            for (_, kept), count in zip(parts, counts)
            for i in generator.permutation(len(kept))[:count]
        ]
