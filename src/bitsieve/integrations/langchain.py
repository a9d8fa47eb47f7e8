"""A LangChain vector store."""

import uuid
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import numpy as np

from bitsieve.errors import InputError
from bitsieve.extras import require
from bitsieve.index.hits import Hits
from bitsieve.index.index import Index, Where
from bitsieve.index.opening import PathLike
from bitsieve.integrations.documents import Documents, Record

require("langchain_core", "langchain")

from langchain_core.documents import Document  # noqa: E402
from langchain_core.embeddings import Embeddings  # noqa: E402
from langchain_core.vectorstores import VectorStore  # noqa: E402
from langchain_core.vectorstores.utils import maximal_marginal_relevance  # noqa: E402


class BitsieveVectorStore(VectorStore):
    """Opens the index at `path`, or makes it with the first documents.

    `options` are `metric`, `model`, `plan` and `threads`, as for `bitsieve.create`, and `text_key`.
    Searches take a `filter` in the form of `where`, and `recall`, `shortlist` or `probes`.
    """

    def __init__(
        self,
        path: PathLike,
        embedding: Embeddings,
        *,
        relevance_score_fn: Callable[[float], float] | None = None,
        **options: Any,
    ) -> None:
        self._rows = Documents(path, "page_content", **options)
        self._embedding, self._relevance = embedding, relevance_score_fn

    @classmethod
    def from_texts(
        cls,
        texts: list[str],
        embedding: Embeddings,
        metadatas: list[Record] | None = None,
        *,
        ids: list[str] | None = None,
        path: PathLike | None = None,
        **options: Any,
    ) -> Self:
        if path is None:
            raise InputError("say where the index goes with path=")
        store = cls(path, embedding, **options)
        store.add_texts(texts, metadatas, ids=ids)
        return store

    @property
    def embeddings(self) -> Embeddings:
        return self._embedding

    @property
    def index(self) -> Index | None:
        """None until the first documents are added."""
        return self._rows.index

    def close(self) -> None:
        self._rows.close()

    def add_texts(
        self,
        texts: Iterable[str],
        metadatas: list[Record] | None = None,
        *,
        ids: Sequence[str | None] | None = None,
        **_: Any,
    ) -> list[str]:
        """Replaces any document whose id exists. All are written, or none."""
        texts = list(texts)
        for name, given in (("ids", ids), ("metadatas", metadatas)):
            if given and len(given) != len(texts):
                raise InputError(f"there are {len(texts)} texts but {len(given)} {name}")
        if not texts:
            return []
        names = [str(uuid.uuid4() if id is None else id) for id in ids or [None] * len(texts)]
        records = [
            self._rows.with_text(fields or {}, text)
            for fields, text in zip(metadatas or [{}] * len(texts), texts)
        ]
        self._rows.upsert(self._embedding.embed_documents(texts), names, records)
        return names

    def delete(self, ids: list[str] | None = None, *, filter: Where | None = None, **unknown: Any) -> bool:
        """Delete by ids, by filter, or those of the ids that match the filter."""
        if unknown:  # ignoring a misspelt filter would delete too much
            raise InputError(f"delete takes ids and filter, not {min(unknown)!r}")
        self._rows.delete(ids, filter)
        return True

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        return [self._document(id, record) for id, record in self._rows.fetch(ids)]

    def similarity_search(self, query: str, k: int = 4, **options: Any) -> list[Document]:
        return self.similarity_search_by_vector(self._embedding.embed_query(query), k, **options)

    def similarity_search_by_vector(
        self, embedding: list[float], k: int = 4, filter: Where | None = None, **options: Any
    ) -> list[Document]:
        return self._documents(self._rows.search(embedding, k, filter, False, options))

    def similarity_search_with_score(
        self, query: str, k: int = 4, **options: Any
    ) -> list[tuple[Document, float]]:
        """With the index's scores, where higher is better."""
        return self.similarity_search_with_score_by_vector(self._embedding.embed_query(query), k, **options)

    def similarity_search_with_score_by_vector(
        self, embedding: list[float], k: int = 4, filter: Where | None = None, **options: Any
    ) -> list[tuple[Document, float]]:
        hits = self._rows.search(embedding, k, filter, False, options)
        return list(zip(self._documents(hits), hits.scores.tolist()))

    def max_marginal_relevance_search(
        self, query: str, k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, **options: Any
    ) -> list[Document]:
        vector = self._embedding.embed_query(query)
        return self.max_marginal_relevance_search_by_vector(vector, k, fetch_k, lambda_mult, **options)

    def max_marginal_relevance_search_by_vector(
        self,
        embedding: list[float],
        k: int = 4,
        fetch_k: int = 20,
        lambda_mult: float = 0.5,
        filter: Where | None = None,
        **options: Any,
    ) -> list[Document]:
        hits = self._rows.search(embedding, max(k, fetch_k), filter, True, options)
        documents, vectors = self._documents(hits), np.asarray(hits.vectors).tolist()
        return [
            documents[at] for at in maximal_marginal_relevance(np.asarray(embedding), vectors, lambda_mult, k)
        ]

    def _select_relevance_score_fn(self) -> Callable[[float], float]:
        return self._relevance or self._default_relevance

    def _default_relevance(self, score: float) -> float:
        if self.index is not None and self.index.metric == "l2":
            return 1 / (1 + max(-score, 0.0))
        return min(max(score, 0.0), 1.0)

    def _documents(self, hits: Hits) -> list[Document]:
        return list(map(self._document, hits.ids.tolist(), hits.metadata or []))

    def _document(self, id: Any, record: Record) -> Document:
        return Document(self._rows.take_text(record), id=str(id), metadata=record)
