"""One worker's view of the index: which model a request means, and how its search is run."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
from msgspec.structs import astuple

from bitsieve.cluster.spaces import ClusterSpaces
from bitsieve.errors import InputError, ModelError
from bitsieve.index.index import Index
from bitsieve.index.spaces import Spaces
from bitsieve.server import dates
from bitsieve.server.batching import Batcher, Lane
from bitsieve.server.counters import Counters
from bitsieve.server.messages import Found, Search, check_returned, packed
from bitsieve.server.sampling import Sampler
from bitsieve.server.settings import MAX_FILTER_BYTES, MAX_RESULTS, Settings
from bitsieve.server.wire import decode, encode
from bitsieve.text import embedder_of

Result = TypeVar("Result")


class Service:
    def __init__(self, index: Any, settings: Settings, folder: Path) -> None:
        self.opened, self.settings, self.folder = index, settings, folder
        self.spaces = Spaces(index) if isinstance(index, Index) else ClusterSpaces(index)
        self.counters, self.sampler = Counters(folder), Sampler(folder)
        self._batcher = Batcher(self.counters, local=isinstance(index, Index))
        self._embedding = ThreadPoolExecutor(1, thread_name_prefix="bitsieve-embed")
        self.writer = ThreadPoolExecutor(1, thread_name_prefix="bitsieve-write")
        self._embedders: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()

    def on_active(self, work: Callable[[Any], Result]) -> Result:
        """For work that suits any model: if a swap gets in its way, it runs again."""
        index = self.spaces.active()
        try:
            return work(index)
        except ModelError:
            if self.spaces.active() is index:
                raise
            return self.on_active(work)

    def embed(self, index: Any, texts: list[str], as_queries: bool) -> np.ndarray:
        if index not in self._embedders:  # two models serve during a migration
            self._embedders[index] = embedder_of(index)
        if (embedder := self._embedders[index]) is None:
            raise InputError("this index has no embedder, so send vectors and not text")
        if not texts:
            return np.empty((0, index.dim), "<f4")
        return np.asarray((embedder.queries if as_queries else embedder.documents)(texts), "<f4")

    def warm_up(self) -> None:
        """Compile the kernel and load the codes before the first request has to."""
        self.on_active(lambda index: index.search(np.ones(index.dim, np.float32), k=10))

    async def search(self, body: bytes) -> bytes:
        request = decode(body, Search)
        if (request.vector, request.vectors, request.text, request.texts).count(None) != 3:
            raise InputError("give one of vector, vectors, text and texts")
        vectors = request.vectors if request.vector is None else [request.vector]
        if vectors is None:
            found = await self._search_text(request)
        else:
            index = self.spaces.of(request.model)
            found = await self._submit(index, request, packed(vectors, index.dim))
        if request.vectors is None and request.texts is None:
            found = Found(*[column and column[0] for column in astuple(found)])
        return encode(found)

    async def _search_text(self, request: Search) -> Found:
        texts = request.texts or [] if request.text is None else [request.text]
        index = self.spaces.active() if request.model is None else self.spaces.of(request.model)
        vectors = await asyncio.wrap_future(self._embedding.submit(self.embed, index, texts, True))
        try:
            return await self._submit(index, request, vectors.tobytes())
        except ModelError:
            if request.model is not None or self.spaces.active() is index:
                raise
            return await self._search_text(request)

    async def _submit(self, index: Any, request: Search, queries: bytes) -> Found:
        model, dim = index.model, index.dim
        if request.where is not None and len(encode(request.where)) > MAX_FILTER_BYTES:
            raise InputError(f"a search's filter may have {MAX_FILTER_BYTES:,} bytes")
        results = len(queries) // (4 * dim) * request.k
        if results > MAX_RESULTS:
            raise InputError(f"queries times k may be {MAX_RESULTS:,}, not {results:,}")
        settings: dict[str, Any] = {"k": request.k}
        for name in ("where", "recall", "shortlist", "probes"):
            if (value := getattr(request, name)) is not None:
                settings[name] = value
        options = settings | {"metadata": True} if request.with_metadata else settings
        if request.with_vectors:
            check_returned(results, dim)
            options = options | {"vectors": True}
        lane = Lane(index, dim, encode(options), request.base64)
        if dates.MARK in lane.options:
            options = dates.untagged(options)
        found = await self._batcher.submit(lane, options, queries)
        if self.settings.monitor_cpu:
            self.sampler.offer(model, settings, queries, 4 * dim)
        return found

    def close(self) -> None:
        self._batcher.close()
        self._embedding.shutdown()
        self.writer.shutdown()
