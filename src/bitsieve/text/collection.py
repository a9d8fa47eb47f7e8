"""A collection of text with its queries and judgments, embedded for `tune`."""

import os
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from bitsieve.errors import InputError
from bitsieve.progress import Progress
from bitsieve.readers import read_ids, read_qrels
from bitsieve.readers.disk import suffix
from bitsieve.text.checkpoint import embedded, steps
from bitsieve.text.corpus import FORMATS, Corpus
from bitsieve.text.embedder import as_embedder
from bitsieve.text.indexing import open_corpus

_SPLITS = ("test", "dev", "validation", "train")


def embed_collection(
    corpus: Any,
    queries: Any = None,
    *,
    embed: Any,
    qrels: Any = None,
    ids: Any = None,
    query_ids: Any = None,
    metric: str | None = None,
    text_column: str | None = None,
    id_column: str | None = None,
    cache: Path | None = None,
    progress: bool | None = None,
) -> dict[str, Any]:
    """Arguments for `bitsieve.tune`. Given judgments, only the judged queries are embedded.

    `corpus` with no `queries` is a folder in BEIR's layout.
    """
    name = Path(corpus).resolve().name if isinstance(corpus, str | os.PathLike) else ""
    if queries is None:
        corpus, queries, found = beir_files(corpus)
        qrels = found if qrels is None else qrels
    qrels = None if qrels is None else read_qrels(qrels)
    documents, embedder = open_corpus(corpus, ids, text_column, id_column), as_embedder(embed)
    ids, texts = _listed(documents, ids, "documents")
    query_ids, query_texts = _listed(open_corpus(queries, query_ids, None, None), query_ids, "queries")
    # With none judged, all are kept, and `tune` explains how the ids differ.
    if qrels and any(judged := [str(id) in qrels for id in query_ids]):
        query_ids, query_texts = list(compress(query_ids, judged)), list(compress(query_texts, judged))
    shown = Progress(progress)
    query_steps = shown.track("Embedding queries", steps(query_texts), len(query_texts), len)
    with embedded(Corpus(texts), embedder, Path.cwd() / "tune", cache, shown) as (checkpoint, _):
        query_vectors = np.concatenate([embedder.queries(step) for step in query_steps])
        vectors = checkpoint.documents(texts)
    return {"vectors": vectors, "ids": ids, "texts": texts, "name": name, "qrels": qrels} | {
        "metric": metric or embedder.metric,
        "queries": query_vectors,
        "query_ids": query_ids,
        "query_texts": query_texts,
    }


def _listed(corpus: Corpus, given: Any, what: str) -> tuple[list[Any], list[str]]:
    texts: list[str] = []
    own: list[pa.Array] = []
    for part in corpus:
        texts += part.texts
        own += [] if part.ids is None else [part.ids]
    if not texts:
        raise InputError(f"there are no {what} to embed")
    if given is None and not own:
        return list(range(len(texts))), texts
    ids = [id for column in (own if given is None else [read_ids(given)]) for id in column.to_pylist()]
    if len(ids) != len(texts):
        raise InputError(f"there are {len(texts)} {what} but {len(ids)} ids")
    return ids, texts


def beir_files(location: Any) -> tuple[Path, Path, Path | None]:
    """The corpus, the queries and the judgments."""
    if not isinstance(location, str | os.PathLike) or not Path(location).expanduser().is_dir():
        raise InputError("give the queries too, or one folder that holds corpus.jsonl and queries.jsonl")
    folder = Path(location).expanduser()

    def find(name: str) -> Path | None:
        files = [file for file in sorted(folder.glob(f"{name}.*")) if suffix(file) in FORMATS]
        return next(iter(files), None)

    corpus, queries = find("corpus"), find("queries")
    if corpus is None or queries is None:
        raise InputError(f"{folder} has no {'queries' if corpus else 'corpus'}.jsonl, as a BEIR folder does")
    return corpus, queries, next(filter(None, map(find, ["qrels", *(f"qrels/{s}" for s in _SPLITS)])), None)
