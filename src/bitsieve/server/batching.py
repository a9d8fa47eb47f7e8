"""Searches that arrive together, with the same settings, reach the engine as one batch."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter
from typing import Any, NamedTuple

from bitsieve.errors import InputError
from bitsieve.server import dates
from bitsieve.server.counters import Counters
from bitsieve.server.messages import Found, listed, unpacked
from bitsieve.server.settings import MAX_QUERIES

# Handing a quick search to a thread costs more than the search. A slow one must not hold up the loop.
_INLINE_SECONDS = 0.01
_KNOWN_COSTS = 256
_THREADS = 4


class Lane(NamedTuple):
    """What requests must share to be batched."""

    target: Any
    dim: int
    options: bytes
    base64: bool


class _Waiter(NamedTuple):
    queries: bytes
    rows: int
    answer: "asyncio.Future[Found]"


class Batcher:
    """Never waits for more: a batch is what came in this turn of the loop, or during the last batch."""

    def __init__(self, counters: Counters, local: bool) -> None:
        # However quick a cluster's last search was, the next may wait a minute for a shard.
        self._counters, self._inline_seconds = counters, _INLINE_SECONDS if local else 0
        self._waiting: dict[Lane, list[_Waiter]] = {}
        self._seconds_a_query: dict[int, float] = {}  # by hash, so as to keep no index or filter alive
        self._tasks: set[asyncio.Task[None]] = set()
        self._pool = ThreadPoolExecutor(_THREADS, thread_name_prefix="bitsieve-search")

    def submit(self, lane: Lane, options: dict[str, Any], queries: bytes) -> "asyncio.Future[Found]":
        """The answer has a list for each query."""
        loop = asyncio.get_running_loop()
        if lane not in self._waiting:
            self._waiting[lane] = []
            self._tasks.add(task := loop.create_task(self._drain(lane, options)))
            task.add_done_callback(self._tasks.discard)
        waiter = _Waiter(queries, len(queries) // (4 * lane.dim), loop.create_future())
        self._waiting[lane].append(waiter)
        return waiter.answer

    async def _drain(self, lane: Lane, options: dict[str, Any]) -> None:
        waiting, key = self._waiting[lane], hash(lane)
        while waiting:
            taken = count = 0
            while taken < len(waiting) and (not taken or count + waiting[taken].rows <= MAX_QUERIES):
                count, taken = count + waiting[taken].rows, taken + 1
            batch, waiting[:taken] = waiting[:taken], []
            if count * self._seconds_a_query.get(key, 1) < self._inline_seconds:
                outcomes = self._run(lane, options, batch)
            else:
                outcomes = await asyncio.wrap_future(self._pool.submit(self._run, lane, options, batch))
            self._counters.count_batch(count)
            for waiter, outcome in zip(batch, outcomes):
                if waiter.answer.cancelled():
                    continue
                if isinstance(outcome, Exception):
                    waiter.answer.set_exception(outcome)
                else:
                    waiter.answer.set_result(outcome)
        del self._waiting[lane]

    def _run(self, lane: Lane, options: dict[str, Any], batch: list[_Waiter]) -> list[Found | Exception]:
        queries, start = unpacked(b"".join([waiter.queries for waiter in batch]), lane.dim), perf_counter()
        try:
            hits = lane.target.search(queries[0] if len(queries) == 1 else queries, **options)
            vectors = None if hits.vectors is None else listed(hits.vectors, lane.base64)
            columns: list[Any] = [
                hits.ids.tolist(),
                hits.scores.tolist(),
                dates.tagged(hits.metadata),
                vectors,
            ]
        except Exception as error:
            if len(batch) > 1 and isinstance(error, InputError):  # one bad query must not fail the others
                return [self._run(lane, options, [waiter])[0] for waiter in batch]
            return [error] * len(batch)
        if len(self._seconds_a_query) > _KNOWN_COSTS:
            self._seconds_a_query.clear()
        self._seconds_a_query[hash(lane)] = (perf_counter() - start) / max(len(queries), 1)
        if len(queries) == 1:
            columns = [None if column is None else [column] for column in columns]
        outcomes: list[Found | Exception] = []
        first = 0
        for waiter in batch:
            own: list[Any] = [column and column[first : first + waiter.rows] for column in columns]
            outcomes.append(Found(*own))
            first += waiter.rows
        return outcomes

    def close(self) -> None:
        self._pool.shutdown()
