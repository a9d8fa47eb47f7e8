"""Commands that make or change an index."""

import warnings
from collections.abc import Callable
from typing import Annotated, Any

from typer import Argument, Option

import bitsieve
from bitsieve.cli import embedding as e
from bitsieve.cli import options as o
from bitsieve.cli.output import print_fields

_SUMMARY = ("rows", "dim", "plan", "code_bytes", "ram_bytes", "disk_bytes", "simd")


def _print_summary(index: "bitsieve.Index", as_json: bool) -> None:
    info = index.info()
    print_fields(info if as_json else {name: info[name] for name in _SUMMARY}, as_json)


@o.takes_plan
def build(
    plan: Any,
    path: o.IndexPath,
    vectors: o.Vectors,
    ids: o.IdsFile = None,
    metadata: o.MetadataFile = None,
    vector_column: o.VectorColumn = None,
    id_column: o.IdColumn = None,
    embed: e.Embed = None,
    text_column: e.TextColumn = None,
    query_prompt: e.QueryPrompt = None,
    document_prompt: e.DocumentPrompt = None,
    embed_cache: e.EmbedCache = None,
    metric: e.Metric = None,
    model: o.Model = None,
    originals: o.Originals = None,
    threads: o.Threads = None,
    as_json: o.Json = False,
) -> None:
    """Make an index from vectors, or from text with --embed.

    Example: bitsieve build docs.idx base.npy --ids ids.txt
    """
    rows: dict[str, Any] = {
        "ids": ids,
        "metadata": metadata,
        "vector_column": vector_column,
        "id_column": id_column,
    }
    text = e.TextOptions(embed, text_column, query_prompt, document_prompt, embed_cache)
    with text.build(
        path,
        vectors,
        **rows,
        metric=metric,
        model=model,
        plan=plan,
        originals=originals,
        threads=threads,
        progress=True,
    ) as index:
        _print_summary(index, as_json)


@o.takes_plan
def create(
    plan: Any,
    path: o.IndexPath,
    dim: Annotated[int, Option(help="The vectors' width.")],
    metric: o.Metric = "cosine",
    model: o.Model = None,
    originals: o.Originals = None,
    as_json: o.Json = False,
) -> None:
    """Make an empty index.

    Example: bitsieve create docs.idx --dim 1024
    """
    with bitsieve.create(path, dim, metric=metric, model=model, plan=plan, originals=originals) as index:
        _print_summary(index, as_json)


def _row_command(name: str, summary: str) -> Callable[..., None]:
    def command(
        path: o.IndexPath,
        vectors: o.Vectors,
        ids: o.IdsFile = None,
        metadata: o.MetadataFile = None,
        vector_column: o.VectorColumn = None,
        id_column: o.IdColumn = None,
        embed: e.Embed = None,
        text_column: e.TextColumn = None,
        query_prompt: e.QueryPrompt = None,
        document_prompt: e.DocumentPrompt = None,
        embed_cache: e.EmbedCache = None,
        model: o.Model = None,
        threads: o.Threads = None,
        as_json: o.Json = False,
    ) -> None:
        with o.open_index(path, model=model, threads=threads) as index:
            text = e.TextOptions(embed, text_column, query_prompt, document_prompt, embed_cache)
            written = text.write(
                name,
                index,
                vectors,
                ids=ids,
                metadata=metadata,
                vector_column=vector_column,
                id_column=id_column,
            )
            print_fields({"written": len(written), "rows": len(index)}, as_json)

    command.__name__, command.__doc__ = (
        name,
        f"{summary}\n\nExample: bitsieve {name} docs.idx new.npy --ids new_ids.txt",
    )
    return command


add = _row_command("add", "Add rows. If any id exists, nothing is written.")
upsert = _row_command("upsert", "Add rows, replacing any whose id exists.")


def delete(
    path: o.IndexPath,
    unwanted: o.IdList = None,
    ids: o.IdsFile = None,
    where: o.Where = None,
    as_json: o.Json = False,
) -> None:
    """Delete rows by id or by filter.

    Example: bitsieve delete docs.idx --where 'year<2020'
    """
    with o.open_index(path) as index:
        deleted = index.delete(
            o.ids_from(index, unwanted, ids), where=o.filter_from(index, where, deleting=True)
        )
        if unwanted and not deleted:
            warnings.warn("no such id; separate ids with spaces, or give a file after --ids", stacklevel=2)
        print_fields({"deleted": deleted, "rows": len(index)}, as_json)


def compact(path: o.IndexPath, threads: o.Threads = None, as_json: o.Json = False) -> None:
    """Give back the space of deleted rows and merge segments."""
    with o.open_index(path, threads=threads) as index:
        index.compact()
        _print_summary(index, as_json)


@o.takes_plan
def recompress(
    plan: Any,
    path: o.IndexPath,
    allow_lossy: Annotated[
        bool, Option("--allow-lossy", help="Allow storing the rows less precisely.")
    ] = False,
    threads: o.Threads = None,
    as_json: o.Json = False,
) -> None:
    """Encode the stored rows under a new plan. With no options, rebuild the present codes.

    Example: bitsieve recompress docs.idx --encoding binary --dims 256
    """
    with o.open_index(path, threads=threads) as index:
        index.recompress(
            bitsieve.Plan(**{"rescore": index.plan.rescore, **plan}) if plan else None,
            allow_lossy=allow_lossy,
        )
        _print_summary(index, as_json)


def calibrate(
    path: o.IndexPath,
    queries: Annotated[str, Argument(help="A file of a few hundred real query vectors.")],
    vector_column: o.VectorColumn = None,
    threads: o.Threads = None,
) -> None:
    """Make the recall target hold for queries like these.

    Example: bitsieve calibrate docs.idx queries.npy
    """
    from bitsieve.readers import read_matrix

    with o.open_index(path, threads=threads) as index:
        index.calibrate(read_matrix(queries, vector_column=vector_column))
