"""`bitsieve migrate`: change the embedding model while the old one keeps serving."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer

from bitsieve.cli import embedding
from bitsieve.cli import options as o
from bitsieve.cli.output import print_fields, print_json, printable
from bitsieve.errors import InputError

if TYPE_CHECKING:
    from bitsieve import Migration

app = Typer(
    help="Change the embedding model: start, backfill, swap, finish.",
    no_args_is_help=True,
    rich_markup_mode=None,
    cls=embedding.EmbedByDefault,
)
app.command("embed")(embedding.migrate)


@contextlib.contextmanager
def _under_way(path: Path, threads: int | None = None) -> Iterator["Migration"]:
    with o.open_index(path, threads=threads) as index:
        yield index.migrate()


def _print_status(migration: "Migration", as_json: bool, **more: Any) -> None:
    print_fields(more | migration.info(), as_json)


@app.command()
@o.takes_plan
def start(
    plan: Any,
    path: o.IndexPath,
    model: Annotated[str, Option(help="The new embedding model's name.")],
    dim: Annotated[int, Option(help="The new vectors' width.")],
    as_json: o.Json = False,
) -> None:
    """Make an empty space for the new model beside the old one.

    Example: bitsieve migrate start docs.idx --model e5-small-v2 --dim 384
    """
    with o.open_index(path) as index:
        _print_status(index.migrate(model, dim, plan=plan or None), as_json)


@app.command()
def pending(path: o.IndexPath, as_json: o.Json = False) -> None:
    """List the ids that lack a current vector, one a line.

    Example: bitsieve migrate pending docs.idx > todo.txt
    """
    with _under_way(path) as migration:
        ids = migration.pending().tolist()
    if as_json:
        print_json({"as_of": migration.as_of, "ids": ids})
        return
    sys.stdout.writelines(f"{printable(id)}\n" for id in ids)
    print(f"{len(ids):,} pending; backfill this list with --as-of {migration.as_of}", file=sys.stderr)


@app.command()
def backfill(
    path: o.IndexPath,
    vectors: o.Vectors,
    ids: o.IdsFile = None,
    as_of: Annotated[
        int | None,
        Option(help="The number that `pending` printed with this list. Default: the migration's start."),
    ] = None,
    vector_column: o.VectorColumn = None,
    id_column: o.IdColumn = None,
    threads: o.Threads = None,
    as_json: o.Json = False,
) -> None:
    """Store the new model's vectors for pending ids. Run it again to resume.

    An id that was rewritten after --as-of stays pending, because its vector may be of the old content.

    Example: bitsieve migrate backfill docs.idx new.npy --ids todo.txt --as-of 12
    """
    with _under_way(path, threads) as migration:
        as_of = migration.started if as_of is None else as_of
        stored = migration.backfill(
            vectors, ids=ids, as_of=as_of, vector_column=vector_column, id_column=id_column
        )
        _print_status(migration, as_json, stored=stored)
        if migration.info()["pending"]:
            print(
                "Some ids are still pending: list them with `bitsieve migrate pending`, embed their "
                "present content, and backfill with the --as-of that it prints",
                file=sys.stderr,
            )


@app.command()
def upsert(
    path: o.IndexPath,
    old_vectors: Annotated[str, Argument(help="The rows under the old model.")],
    new_vectors: Annotated[str, Argument(help="The same rows under the new model.")],
    ids: Annotated[Path, Option("--ids", help="A file with one id a row.")],
    metadata: o.MetadataFile = None,
    as_json: o.Json = False,
) -> None:
    """Write rows under both models in one commit, before or after the swap.

    Example: bitsieve migrate upsert docs.idx old.npy new.npy --ids ids.txt
    """
    with _under_way(path) as migration:
        migration.upsert(old_vectors, new_vectors, ids=ids, metadata=metadata)
        _print_status(migration, as_json)


@app.command()
def status(path: o.IndexPath, as_json: o.Json = False) -> None:
    """Print how many ids are done and pending, and whether the new model serves."""
    with _under_way(path) as migration:
        _print_status(migration, as_json)


@app.command()
def swap(
    path: o.IndexPath,
    old_queries: Annotated[str | None, Option(help="Judged queries under the old model.")] = None,
    new_queries: Annotated[str | None, Option(help="The same queries under the new model.")] = None,
    qrels: Annotated[Path | None, Option(help="The judgments.")] = None,
    query_ids: Annotated[Path | None, Option(help="A file with one id a query.")] = None,
    retain: Annotated[float, Option(help="The least share of the old nDCG@10 to accept.")] = 1.0,
    threads: o.Threads = None,
    as_json: o.Json = False,
) -> None:
    """Serve the new model. Refuses while ids are pending or, given judged queries, if quality falls.

    Example: bitsieve migrate swap docs.idx --old-queries old.npy --new-queries new.npy --qrels qrels.tsv
    """
    with _under_way(path, threads) as migration:
        quality = migration.swap(old_queries, new_queries, qrels=qrels, query_ids=query_ids, retain=retain)
        _print_status(migration, as_json, **quality)


@app.command()
def rollback(path: o.IndexPath, as_json: o.Json = False) -> None:
    """Serve the old model again."""
    with _under_way(path) as migration:
        migration.rollback()
        _print_status(migration, as_json)


@app.command()
def finish(
    path: o.IndexPath,
    abandon: Annotated[bool, Option("--abandon", help="Without a swap, drop the new vectors.")] = False,
    as_json: o.Json = False,
) -> None:
    """Drop for good the vectors that are not serving: the old ones after a swap."""
    with _under_way(path) as migration:
        state = migration.info()
        if abandon == state["swapped"]:
            raise InputError(
                "the new model is serving; to abandon it, roll back first"
                if abandon
                else "the new model is not serving; swap first, or drop its vectors with --abandon"
            )
        migration.finish()
    kept, dropped = ("model", "old_model") if state["swapped"] else ("old_model", "model")
    print_fields({"model": state[kept], "dropped": state[dropped]}, as_json)
