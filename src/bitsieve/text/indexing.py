"""The index's verbs, for text."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from bitsieve.codes.registry import resolve
from bitsieve.errors import InputError, StorageError
from bitsieve.index import opening
from bitsieve.index.hits import Hits
from bitsieve.index.index import Index
from bitsieve.index.validation import check_metric
from bitsieve.plan import as_plan
from bitsieve.progress import Progress
from bitsieve.readers import Batch, Source, read
from bitsieve.text.checkpoint import Checkpoint, embedded
from bitsieve.text.corpus import TEXT_COLUMNS, Corpus
from bitsieve.text.embedder import PROPERTY, Embedder, as_embedder, embedder_for


def is_taken(path: Path) -> bool:
    """An index can be made where there is nothing, or an empty folder."""
    return path.exists() and (not path.is_dir() or any(path.iterdir()))


def remembered(embedder: Embedder, text_columns: list[str]) -> dict[str, Any]:
    """An index's properties."""
    return {PROPERTY: embedder.description, TEXT_COLUMNS: text_columns}


def open_corpus(
    texts: Any, ids: Any, text_column: str | None, id_column: str | None, id_type: str | None = None
) -> Corpus:
    if ids is not None and id_column:
        raise InputError("give ids or id_column, not both")
    return Corpus(texts, text_column, id_column if ids is None else "", id_type)


def _rows(
    corpus: Corpus, checkpoint: Checkpoint, count: int | None, ids: Any, metadata: Any, stored: dict[str, Any]
) -> Source:
    """`metadata` joins the corpus's own fields. `stored` holds the index's `id_type` and text columns."""
    columns = stored.get(TEXT_COLUMNS, corpus.text_columns)
    waiting: list[dict[str, Any]] = []

    def vectors() -> Iterator[Batch]:
        for part in corpus:
            if columns == corpus.text_columns:
                waiting.extend(part.records)
            else:
                waiting.extend(
                    _moved(*row, corpus.text_columns, columns) for row in zip(part.records, part.texts)
                )
            yield Batch(checkpoint.documents(part.texts), part.ids)

    def batches() -> Iterator[Batch]:
        for batch in read(Source(vectors, count), ids=ids, metadata=metadata, id_type=stored.get("id_type")):
            given = batch.metadata.to_pylist() if isinstance(batch.metadata, pa.Table) else batch.metadata
            records: list[Any] = waiting[:]
            waiting.clear()
            if given:
                records = [_joined(own, extra or {}, columns) for own, extra in zip(records, given)]
            yield Batch(batch.vectors, batch.ids, records)

    return Source(batches, count)


def _moved(record: dict[str, Any], text: str, found: list[str], kept: list[str]) -> dict[str, Any]:
    """Put the text where the index keeps it, so that `migrate` embeds the same text again."""
    if [name for name in kept if name in record] == [name for name in found if name in record]:
        return record
    if clash := [name for name in kept if name in record and name not in found]:
        raise InputError(
            f"this index embeds the column {clash[0]!r}; include it in text_column (--text-column)"
        )
    return {name: value for name, value in record.items() if name not in kept} | {kept[-1]: text}


def _joined(own: dict[str, Any], extra: dict[str, Any], columns: list[str]) -> dict[str, Any]:
    if clash := [name for name in columns if extra.get(name) not in (None, own.get(name))]:
        raise InputError(f"the metadata key {clash[0]!r} holds this index's text; give it with the text")
    return own | {name: value for name, value in extra.items() if name not in columns}


def build(
    path: opening.PathLike,
    texts: Any,
    *,
    embed: Any,
    ids: Any = None,
    metadata: Any = None,
    text_column: str | None = None,
    id_column: str | None = None,
    cache: Path | None = None,
    **options: Any,
) -> Index:
    """Embed `texts` and index them, with the other options of `bitsieve.build`. `metric` is the model's.

    `texts` is a file, a table, or a list of strings or dicts. Run it again to resume after an interruption.
    """
    path, embedder = Path(path).expanduser().resolve(), as_embedder(embed)
    # Whatever can be refused is refused before the embedding starts.
    if is_taken(path):
        raise StorageError(f"{path} already exists; choose another path, or delete it first")
    corpus = open_corpus(texts, ids, text_column, id_column)
    options["metric"] = check_metric(options.get("metric") or embedder.metric)
    resolve(as_plan(options.get("plan")), embedder.dim, 0)
    options["model"] = options.get("model") or embedder.name
    options["properties"] = (options.get("properties") or {}) | remembered(embedder, corpus.text_columns)
    with embedded(corpus, embedder, path, cache, Progress(options.get("progress"))) as (checkpoint, count):
        return opening.build(path, _rows(corpus, checkpoint, count, ids, metadata, {}), **options)


def _write(
    verb: str,
    index: Index,
    texts: Any,
    *,
    embed: Any = None,
    ids: Any = None,
    metadata: Any = None,
    text_column: str | None = None,
    id_column: str | None = None,
    cache: Path | None = None,
    progress: bool | None = None,
) -> Any:
    corpus = open_corpus(texts, ids, text_column, id_column, index.id_type)
    embedder = embedder_for(index, embed)
    with embedded(corpus, embedder, index.path, cache, Progress(progress)) as (checkpoint, count):
        stored = index.properties | {"id_type": index.id_type}
        return getattr(index, verb)(_rows(corpus, checkpoint, count, ids, metadata, stored))


def add(index: Index, texts: Any, **options: Any) -> Any:
    """`Index.add` for text, with the input options of `build`. `embed` defaults to the index's model."""
    return _write("add", index, texts, **options)


def upsert(index: Index, texts: Any, **options: Any) -> Any:
    """Like `add`, but replace any id that exists."""
    return _write("upsert", index, texts, **options)


def search(index: Index, questions: Any, k: int = 10, *, embed: Any = None, **options: Any) -> Hits:
    """`Index.search` for one string, or for a list of them."""
    vectors = embedder_for(index, embed).queries(questions)
    return index.search(vectors[0] if isinstance(questions, str) else vectors, k, **options)
