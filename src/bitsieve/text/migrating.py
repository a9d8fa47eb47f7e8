"""Moving an index to another embedding model, from the text that it holds."""

from typing import Any

from bitsieve.errors import InputError, ModelError, UnknownIdError
from bitsieve.index.index import Index
from bitsieve.index.migration import Migration
from bitsieve.plan import Plan
from bitsieve.progress import Progress
from bitsieve.text.checkpoint import STEP
from bitsieve.text.corpus import TEXT_COLUMNS, choose_text, text_of
from bitsieve.text.embedder import PROPERTY, Embedder, as_embedder
from bitsieve.text.indexing import remembered
from bitsieve.threads import spans


def migrate(
    index: Index,
    embed: Any,
    *,
    model: str | None = None,
    text_column: str | None = None,
    plan: Plan | None = None,
    swap: bool = True,
    progress: bool | None = None,
) -> Migration:
    """Start or resume a migration and embed every pending row while the old model serves.

    After the swap, open the index again. The old vectors stay until `finish()`.
    """
    embedder, info = as_embedder(embed), index.info()
    model = model or embedder.name
    if info["migration"] is None:
        columns = _columns(index, info["metadata_keys"], text_column)
        index.migrate(model, embedder.dim, plan=plan, properties=remembered(embedder, columns))
    migration = index.migrate(model)
    if PROPERTY not in migration.properties:
        raise ModelError(f"the migration to {model!r} was started from vectors; continue it with vectors")
    if migration.info()["swapped"]:
        return migration
    embedder, columns = (
        embedder.continuing(migration.properties[PROPERTY]),
        migration.properties[TEXT_COLUMNS],
    )
    while len(pending := migration.pending()):  # again, for rows written meanwhile
        parts = (pending[span] for span in spans(len(pending), STEP))
        for ids in Progress(progress).track("Embedding", parts, len(pending), len):
            _embed(index, migration, embedder, columns, ids)
    if swap:
        migration.swap()
    return migration


def _columns(index: Index, keys: list[str], text_column: str | None) -> list[str]:
    if text_column is None and TEXT_COLUMNS in index.properties:
        return index.properties[TEXT_COLUMNS]
    if not keys:
        raise InputError(f"{index.path} holds no text to embed; give migrate the new model's vectors")
    return choose_text(keys, text_column)


def _embed(index: Index, migration: Migration, embedder: Embedder, columns: list[str], ids: Any) -> None:
    ids = ids[index.contains(ids)]
    try:
        records = index.get_metadata(ids)
    except UnknownIdError:  # deleted this moment; the others stay pending
        return
    texts = [text_of(record, columns, f"id {id!r}") for id, record in zip(ids.tolist(), records)]
    if texts:
        migration.add(embedder.documents(texts), ids=ids)
