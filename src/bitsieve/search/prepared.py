"""A search whose settings are fixed, ready to run on one query or a batch."""

import functools
import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bitsieve.codes.codec import Codec
from bitsieve.errors import CorruptionError, InputError
from bitsieve.kernels.gil import LAST_RETURN
from bitsieve.kernels.keys import TAKEN, numbers_of
from bitsieve.kernels.layout import (
    BAD_QUERY,
    DAMAGED_ROW,
    INT8,
    LONG_FACTORS,
    NIBBLES,
    RANK,
    SHORTLIST,
    TOO_FEW,
    UNSETTLED,
    Job,
    Work,
)
from bitsieve.kernels.rank import copy_text_ids
from bitsieve.kernels.search import search_kernel
from bitsieve.kernels.workspace import Sizes, idle_workspaces, make_workspace, take_workspace
from bitsieve.search.effort import Effort
from bitsieve.threads import spans, stream, together

_BATCH_BYTES = 24 << 20  # of scratch memory a thread
_BATCH_QUERIES, _TRACED_QUERIES = 1024, 100
_SHARED_SCAN_BYTES = 4 << 20  # from here, handing half of a scan to another thread pays
_GAP_WEIGHT = 10
_USUAL_COPIES = 1.25
_DEEPER, _MOST_RETRIES = 5, 3


def _refined(k: int, codec: Codec | None) -> int:
    """How many candidates surely hold the k best estimates, given that the scan rounds its table."""
    if codec is None or codec.code.scan not in (NIBBLES, INT8):
        return k
    return 2 * k + 8 if codec.code.scan == NIBBLES and codec.factors == LONG_FACTORS else k + k // 2 + 2


class DamagedRow(Exception):
    """Carries the row's number to the snapshot, which knows its file."""


class Trace(NamedTuple):
    work: Work
    ids: np.ndarray
    shortlists: np.ndarray  # of rows, as far as `work.counts`
    states: np.ndarray


class Prepared:
    """`fields` are the snapshot's part of the `Job`. Without a codec the search is exact."""

    uses_before_coding = 0  # counted down by the snapshot

    def __init__(
        self,
        fields: dict[str, Any],
        codec: Codec | None,
        k: int,
        effort: Effort,
        trace: int = 0,
        retries: int = 0,
    ) -> None:
        self.fields, self.codec, self.k, self.effort, self._retries = fields, codec, k, effort, retries
        self.dim, lists = fields["frame"].dim, codec.lists - 1 if codec else 0
        copies = 2 if codec and codec.plan.spill else 1
        shortlist = min(effort.shortlist if effort.rescore else _refined(k, codec), fields["rows"])
        doubling = effort.tolerance is not None
        keep = copies * shortlist
        if copies > 1 and effort.confidence < math.inf and shortlist < fields["rows"]:
            # Few rows come up twice, and a retry makes up for a shortlist that falls short.
            keep = max(math.ceil(_USUAL_COPIES * shortlist), 2 * max(k, 20))
        decisive = min(k, effort.decisive or k)
        watched = min(keep, copies * max(2 * decisive, 20)) if doubling else min(decisive, 10)
        self.job = Job(
            **fields,
            k=k,
            decisive=decisive,
            shortlist=shortlist,
            keep=keep,
            rescore=effort.rescore,
            confidence=effort.confidence,
            first_probes=effort.first_probes,
            probes=min(effort.probes, lists),
            reach=effort.reach,
            least_affinity=effort.least_affinity,
            gap_weight=_GAP_WEIGHT / max(codec.summary("spread"), 1e-18) if codec else 0,
            newcomers=int(watched * (effort.tolerance or 0)) if doubling else -1,
            watched=watched,
            last_return=LAST_RETURN,
        )
        width, table_bytes = (codec.transform.width, codec.code.table_bytes) if codec else (0, 0)
        probes = 1 + (lists if doubling else min(effort.probes, lists))
        self.sizes = Sizes(self.dim, width, table_bytes, lists, probes, keep, trace)
        self._kernel = search_kernel(codec.code.scan if codec else NIBBLES)
        self._address, self._idle = self.job.address, idle_workspaces(self.sizes, 1)
        filters = fields.get("allowed"), fields.get("listed")
        self.held_bytes = sum(array.nbytes for array in filters if array is not None)
        self._long_scan = bool(codec and not lists and fields["code_bytes"] > _SHARED_SCAN_BYTES)

    def one(self, query: np.ndarray, threads: int) -> tuple[np.ndarray, np.ndarray]:
        """The hot path: a contiguous float32 vector of the right width."""
        ids, scores = np.empty(self.k, np.int64), np.empty(self.k, np.float32)
        work = take_workspace(self._idle, self.sizes, 1)
        if self._long_scan and threads > 1:
            state = self._shared_scan(work, query, ids, scores, threads)
        else:
            state = self._kernel(self._address, work.address, SHORTLIST | RANK, query, ids, scores)
        self._idle.append(work)
        if state:
            self._follow_up(np.array([state]), query[None], ids[None], scores[None])
        return ids, scores

    def many(self, queries: np.ndarray, threads: int) -> tuple[np.ndarray, np.ndarray]:
        count = len(queries)
        if count == 1:
            found = self.one(queries[0], threads)
            return found[0][None], found[1][None]
        ids, scores = np.empty((count, self.k), np.int64), np.empty((count, self.k), np.float32)

        def run(span: slice) -> None:
            capacity = 1 << (span.stop - span.start - 1).bit_length()
            idle = idle_workspaces(self.sizes, capacity)
            work = take_workspace(idle, self.sizes, capacity)
            states = self._run(work, queries[span], ids[span], scores[span])
            idle.append(work)
            self._follow_up(states, queries[span], ids[span], scores[span])

        threads = max(1, min(threads, count if self._long_scan else count // 4))
        most = max(1, min(_BATCH_QUERIES, _BATCH_BYTES // self.sizes.bytes_a_query))
        parts = spans(
            count, math.ceil(count / (math.ceil(count / (most * threads)) * threads)) if count else 1
        )
        if 0 < len(parts) <= threads:
            together(run, parts)
        else:
            list(stream(run, parts, threads))
        return ids, scores

    def batches(self, count: int) -> list[slice]:
        return spans(count, max(1, min(_TRACED_QUERIES, _BATCH_BYTES // self.sizes.bytes_a_query)))

    def traced(self) -> "Prepared":
        """The same search, but it leaves each query's shortlist, margins and costs in its workspace."""
        size = max(self.job.shortlist, self.sizes.probes) + TAKEN
        return Prepared(self.fields, self.codec, self.k, self.effort, size, self._retries)

    def trace(self, queries: np.ndarray) -> "Trace":
        """For one of the `batches` of a `traced` search."""
        work, ids = make_workspace(self.sizes, len(queries)), np.empty((len(queries), self.k), np.int64)
        states = self._run(work, queries, ids, np.empty(ids.shape, np.float32))
        shortlists = work.shortlists[: len(queries) * self.sizes.trace].reshape(len(queries), -1)
        return Trace(work, ids, numbers_of(shortlists), states)

    def retry(self, state: int) -> "Prepared | None":
        """The harder search for queries that ended in this state."""
        return self._wider if state == TOO_FEW else self._deeper

    def _run(self, work: Work, queries: np.ndarray, ids: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """One kernel call. Returns each query's state."""
        worst = self._kernel(
            self._address, work.address, SHORTLIST | RANK, queries.ravel(), ids.ravel(), scores.ravel()
        )
        return np.full(len(queries), worst) if worst == BAD_QUERY else work.states[: len(queries)].copy()

    def _shared_scan(
        self, work: Work, query: np.ndarray, ids: np.ndarray, scores: np.ndarray, threads: int
    ) -> int:
        """Each thread scans a slice of the codes, and the first ranks their joint candidates."""
        works = [work, *(take_workspace(self._idle, self.sizes, 1) for _ in range(threads - 1))]

        def scan(share: int) -> int:
            works[share].set(share=share, shares=threads)
            state = self._kernel(self._address, works[share].address, SHORTLIST, query, ids, scores)
            works[share].set(share=0, shares=1)
            return state

        if state := max(together(scan, range(threads))):
            return state
        keys = np.sort(np.concatenate([each.keys[0, : each.counts[0]] for each in works]))[-self.sizes.keep :]
        work.keys[0, : len(keys)], work.counts[0] = keys, len(keys)
        self._idle += works[1:]
        return self._kernel(self._address, work.address, RANK, query, ids, scores)

    def _follow_up(
        self, states: np.ndarray, queries: np.ndarray, ids: np.ndarray, scores: np.ndarray
    ) -> None:
        """Search again, harder, for the queries that the usual effort did not settle."""
        if not states.any():
            return
        if (states == BAD_QUERY).any():
            raise InputError("a query is not a usable vector")
        if (states == DAMAGED_ROW).any():
            raise DamagedRow(int(ids[(states == DAMAGED_ROW).argmax(), 0]))
        for state in (TOO_FEW, UNSETTLED):
            again = np.flatnonzero(states == state)
            if len(again) and (retry := self.retry(state)):
                ids[again], scores[again] = retry.many(queries[again], 1)

    @functools.cached_property
    def _wider(self) -> "Prepared":
        if self.effort.tolerance is not None or not self.sizes.lists:
            raise CorruptionError("the codes hold fewer rows than the catalog lists; run `bitsieve check`")
        effort = self.effort.doubling(self.effort.probes / 2, 2 * self.effort.miss)
        return Prepared(self.fields, self.codec, self.k, effort, retries=self._retries)

    @functools.cached_property
    def _deeper(self) -> "Prepared | None":
        if self._retries == _MOST_RETRIES or self.effort.shortlist >= self.fields["rows"]:
            return None
        effort = replace(self.effort, shortlist=_DEEPER * self.effort.shortlist)
        return Prepared(self.fields, self.codec, self.k, effort, retries=self._retries + 1)

    def text_ids(self, rows: np.ndarray) -> np.ndarray:
        """The string ids of result rows. Arrow's take would cost about as much as the scan."""
        text, flat = np.empty(48 * rows.size + 1, np.uint8), rows.ravel()
        while (size := copy_text_ids(self._address, flat, text)) >= len(text):
            text = np.empty(size + 1, np.uint8)
        ids = np.fromiter(str(text.data[:size], "utf-8").split("\0"), object, len(flat))
        return ids if rows.ndim == 1 else ids.reshape(rows.shape)
