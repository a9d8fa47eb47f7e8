"""One pool of threads for kernels, which release the GIL. A forked child starts its own."""

import functools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

CHUNK_BYTES = 1 << 20  # a chunk of float32 rows that stays in cache between NumPy calls


def available() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def around_fork(**hooks: Callable[[], object]) -> None:
    """`os.register_at_fork`, on systems that fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(available(), thread_name_prefix="bitsieve")


around_fork(after_in_child=_pool.cache_clear)


def spans(count: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def row_spans(count: int, dim: int, chunks: int = 1) -> list[slice]:
    return spans(count, max(16, chunks * CHUNK_BYTES // (4 * dim)))


def stream(work: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    """Like `map`, with results in order and only a few items in flight."""
    if threads == 1:
        yield from map(work, items)
        return
    running: deque[Future[Result]] = deque()
    for item in items:
        running.append(_pool().submit(work, item))
        if len(running) > (threads if threads < available() else 2 * threads) - 1:
            yield running.popleft().result()
    while running:
        yield running.popleft().result()


def overlapped(consume: Callable[[Item], object], items: Iterable[Item]) -> None:
    """Consume items in order, each on another thread while the next is being made."""
    with ThreadPoolExecutor(1) as helper:
        running = None
        for item in items:
            if running:
                running.result()
            running = helper.submit(consume, item)
        if running:
            running.result()


def together(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Run all items at once. The caller takes the first, and any that a busy pool has not started."""
    others = [_pool().submit(work, item) for item in items[1:]]
    results = [work(items[0])]
    return results + [
        work(item) if other.cancel() else other.result() for item, other in zip(items[1:], others)
    ]
