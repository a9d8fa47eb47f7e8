"""Clocks, and fresh processes to run them in."""

import multiprocessing
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")
# Takes (n, dim) queries and returns their row numbers.
Search = Callable[[np.ndarray], Any]
CORES = len(os.sched_getaffinity(0))


def isolated(function: Callable[..., T], *args: Any) -> T:
    """Run in a new process, so that no library inherits another's memory or spinning threads."""
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def timed(work: Callable[[], T]) -> tuple[T, dict[str, float]]:
    wall, cpu = time.perf_counter(), time.process_time()
    result = work()
    return result, {"wall_seconds": time.perf_counter() - wall, "cpu_seconds": time.process_time() - cpu}


def seconds(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def best_seconds(work: Callable[[], Any], budget: float, repeats: int = 50) -> float:
    """The fastest run; no run starts once `budget` seconds are spent."""
    times = [seconds(work)]
    while len(times) < repeats and sum(times) < budget:
        times.append(seconds(work))
    return min(times)


def one_by_one(search: Search, queries: np.ndarray) -> list[Any]:
    return [search(query) for query in queries[:, None]]


def single_rate(search: Search, queries: np.ndarray, budget: float) -> float:
    """Queries a second, one a call. A slow index gets fewer queries, so that it fits the budget."""
    search(queries[-1:])
    each = seconds(lambda: one_by_one(search, queries[-3:])) / 3
    queries = queries[: max(3, int(budget / 3 / each))]
    # The machine's speed changes within a pass, so each tenth of the queries counts with its best time.
    parts, passes = np.array_split(queries, min(10, len(queries))), []
    while not passes or (len(passes) < 50 and np.sum(passes) < budget):
        passes.append([seconds(partial(one_by_one, search, part)) for part in parts])
    return len(queries) / float(np.min(passes, axis=0).sum())


def batch_rate(search: Search, queries: np.ndarray, budget: float) -> float:
    return len(queries) / best_seconds(lambda: search(queries), budget)


def parallel_seconds(work: Callable[[T], Any], shares: Sequence[T], budget: float) -> float:
    """The time for one thread a share to finish them all."""
    with ThreadPoolExecutor(len(shares)) as pool:
        return best_seconds(lambda: list(pool.map(work, shares)), budget)
