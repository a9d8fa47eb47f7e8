"""The `cluster` commands. Most are the single-machine commands, run on a cluster."""

import functools
import inspect
import os
import pkgutil
import sys
from collections.abc import Callable
from typing import Annotated, Any

from typer import Argument, Option, Typer

import bitsieve.cluster
from bitsieve.cli import inspecting, searching, writing
from bitsieve.cli import options as o
from bitsieve.cli.output import print_fields
from bitsieve.errors import InputError

app = Typer(help="Build and search an index in shards, on Ray.", no_args_is_help=True, rich_markup_mode=None)
Address = Annotated[str | None, Option(help="Ray's HOST:PORT, or auto. Default: start a local Ray.")]


@app.command()
@o.takes_plan
def build(
    plan: Any,
    path: o.IndexPath,
    vectors: o.Vectors,
    shards: Annotated[int, Option(help="How many shards. It cannot be changed later.")],
    ids: o.IdsFile = None,
    metadata: o.MetadataFile = None,
    vector_column: o.VectorColumn = None,
    id_column: o.IdColumn = None,
    address: Address = None,
    metric: o.Metric = "cosine",
    model: o.Model = None,
    as_json: o.Json = False,
) -> None:
    """Make a cluster from vectors. After an interruption, run it again to resume.

    Example: bitsieve cluster build docs.cluster parts/ --shards 16 --address auto
    """
    options: dict[str, Any] = {"vector_column": vector_column, "id_column": id_column, "address": address}
    with bitsieve.cluster.build(
        path,
        vectors,
        shards=shards,
        ids=ids,
        metadata=metadata,
        metric=metric,
        model=model,
        plan=plan,
        **options,
    ) as cluster:
        print_fields(cluster.info(), as_json)


def _on_cluster(command: Callable[..., None]) -> Callable[..., None]:
    """The same command, with --address, opening its path as a cluster."""

    @functools.wraps(command)
    def run(address: str | None, **arguments: Any) -> None:
        token = o.opener.set(functools.partial(bitsieve.cluster.open, address=address))
        try:
            command(**arguments)
        finally:
            o.opener.reset(token)

    extra = inspect.Parameter("address", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Address)
    run.__signature__ = inspect.Signature([*inspect.signature(command).parameters.values(), extra])  # type: ignore[attr-defined]
    run.__annotations__ = {**command.__annotations__, "address": Address}
    run.__doc__ = (command.__doc__ or "").partition("\n")[0].partition(". ")[0]
    return run


for _command in (
    searching.search,
    writing.add,
    writing.upsert,
    writing.delete,
    inspecting.get,
    inspecting.info,
    inspecting.check,
    writing.compact,
    writing.recompress,
    writing.calibrate,
):
    app.command()(_on_cluster(_command))


@app.command()
@o.takes_plan
def reembed(
    plan: Any,
    path: o.IndexPath,
    function: Annotated[str, Argument(help="MODULE:NAME of embed(ids, metadata), which returns vectors.")],
    model: Annotated[str | None, Option(help="The new model's name. Not needed to resume.")] = None,
    dim: Annotated[int | None, Option(help="The new vectors' width.")] = None,
    batch: Annotated[int, Option(help="Rows a task.")] = 1024,
    gpus: Annotated[float, Option(help="GPUs a task.")] = 0,
    address: Address = None,
    as_json: o.Json = False,
) -> None:
    """Embed every pending row with a new model, while the old one serves.

    Example: bitsieve cluster reembed docs.cluster models:embed --model new --dim 768
    """
    sys.path.insert(0, os.getcwd())  # as Ray does for its tasks
    try:
        embed = pkgutil.resolve_name(function)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"cannot import {function!r}: {error}") from None
    with bitsieve.cluster.open(path, address=address) as cluster:
        migration = cluster.migrate(model, dim, plan=bitsieve.Plan(**plan) if plan else None)
        migration.run(embed, batch=batch, num_gpus=gpus)
        print_fields(cluster.info()["migration"], as_json)


def _step(name: str, summary: str) -> None:
    @app.command(name, help=summary)
    def command(path: o.IndexPath, address: Address = None) -> None:
        with bitsieve.cluster.open(path, address=address) as cluster:
            getattr(cluster.migrate(), name)()


_step("swap", "Serve the new model on every shard at once.")
_step("rollback", "Serve the old model again.")
_step("finish", "End a migration, dropping the vectors that are not serving.")


@app.command()
def stop(path: o.IndexPath, address: Annotated[str, Option(help="Ray's HOST:PORT, or auto.")]) -> None:
    """End the cluster's actors. The files stay."""
    bitsieve.cluster.open(path, address=address).stop()
