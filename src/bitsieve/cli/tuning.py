"""The `tune`, `eval` and `demo` commands."""

import signal
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

import bitsieve
from bitsieve.cli import embedding as e
from bitsieve.cli import options as o
from bitsieve.cli.output import print_fields, printable
from bitsieve.errors import InputError

Queries = Annotated[str, Argument(help="A file of query vectors.")]
QueryIds = Annotated[Path | None, Option(help="A file with one id a query. Default: row numbers.")]
K = Annotated[int, Option("-k", "--k", help="Results a query.")]
DropSelf = Annotated[bool, Option("--drop-self", help="Ignore a result whose id is the query's.")]
Price = Annotated[float | None, Option(help="The price of a GB for a month.")]
Texts = Annotated[Path | None, Option(help="JSON Lines with _id and text, to show in the report.")]
_QRELS = "Judgments: TREC or BEIR qrels, a CSV of ids, or a click log."


def _check_outputs(reports: list[Path], *others: Path | None) -> None:
    """Before the work, so that a mistyped name does not waste it."""
    from bitsieve.tuning.report import report_format

    for path in reports:
        report_format(path)
    for path in filter(None, (*reports, *others)):
        if path.is_dir() or not path.parent.is_dir():
            raise InputError(f"cannot write {path}: it is a folder, or its folder does not exist")


def tune(
    vectors: o.Vectors,
    queries: Annotated[str | None, Argument(help="A file of queries. A BEIR folder has its own.")] = None,
    qrels: Annotated[Path | None, Option(help=f"{_QRELS} Without them, recall decides.")] = None,
    ids: o.IdsFile = None,
    query_ids: QueryIds = None,
    metric: e.Metric = None,
    k: K = 10,
    retain: Annotated[float, Option(help="The share of exact search's nDCG to keep.")] = 0.99,
    memory: Annotated[str | None, Option(help="The RAM budget at --rows, such as 2GB.")] = None,
    latency: Annotated[str | None, Option(help="The budget for p95, such as 5ms.")] = None,
    rows: Annotated[int | None, Option(help="Project RAM and disk to this many rows.")] = None,
    max_shortlist: Annotated[int | None, Option(help="The most rows to rescore. Default: 20 x k.")] = None,
    allow_lossy: Annotated[
        bool, Option("--allow-lossy", help="Admit plans that drop the originals.")
    ] = False,
    ram_price: Price = None,
    disk_price: Price = None,
    encoding: Annotated[list[str] | None, Option(help="Sweep only this encoding. Repeatable.")] = None,
    dims: Annotated[list[int] | None, Option(help="Sweep only this prefix. Repeatable.")] = None,
    drop_self: DropSelf = False,
    texts: Texts = None,
    query_texts: Texts = None,
    report: Annotated[
        list[Path] | None, Option(help="Write a .html, .json or .csv file. Repeatable.")
    ] = None,
    save_plan: Annotated[Path | None, Option(help="Write the plan, for `build --plan`.")] = None,
    serve: Annotated[bool, Option("--serve", help="Then show the report live, on loopback.")] = False,
    port: Annotated[int, Option(min=0, max=65535, help="For --serve. Default: any free one.")] = 0,
    scratch: Annotated[Path | None, Option(help="A folder for the temporary copy of the rows.")] = None,
    vector_column: o.VectorColumn = None,
    id_column: o.IdColumn = None,
    embed: e.Embed = None,
    text_column: e.TextColumn = None,
    query_prompt: e.QueryPrompt = None,
    document_prompt: e.DocumentPrompt = None,
    embed_cache: e.EmbedCache = None,
    threads: o.Threads = None,
    as_json: o.Json = False,
) -> None:
    """Find the cheapest plan that keeps quality. Exits with 1 if none clears the budgets.

    Example: bitsieve tune base.npy queries.npy --qrels qrels.tsv --ids ids.txt --query-ids query_ids.txt
    """
    _check_outputs(report or [], save_plan)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that the copy is deleted
    inputs = e.TextOptions(embed, text_column, query_prompt, document_prompt, embed_cache).tuning_inputs(
        vectors,
        queries,
        qrels=qrels,
        metric=metric,
        ids=ids,
        query_ids=query_ids,
        texts=texts,
        query_texts=query_texts,
        vector_column=vector_column,
        id_column=id_column,
    )
    found = bitsieve.tune(
        **inputs,
        k=k,
        retain=retain,
        memory=memory,
        latency=latency,
        rows=rows,
        max_shortlist=max_shortlist,
        allow_lossy=allow_lossy,
        ram_price=ram_price,
        disk_price=disk_price,
        encodings=encoding and [name.lower() for name in encoding],
        dims=dims,
        drop_self=drop_self,
        live=serve,
        scratch=scratch,
        threads=threads,
        progress=True,
    )
    if save_plan and found.plan:
        found.save_plan(save_plan)
    for path in report or []:
        found.save(path)
    if as_json:
        print(found.to_json(), end="", flush=True)
    else:
        found.show()
    if serve:
        found.serve(port)
    if found.plan is None:
        raise Exit(1)


def evaluate(
    path: o.IndexPath,
    queries: Queries,
    qrels: Annotated[Path, Option(help=_QRELS)],
    query_ids: QueryIds = None,
    k: K = 10,
    min_ndcg: Annotated[float | None, Option(min=0, max=1, help="Exit with 1 under this nDCG.")] = None,
    min_share: Annotated[
        float | None, Option(min=0, max=1, help="Exit with 1 under this share of exact search's nDCG.")
    ] = None,
    exact: Annotated[
        bool, Option("--exact", help="Compare with exact search, which reads every row.")
    ] = False,
    drop_self: DropSelf = False,
    where: o.Where = None,
    recall: o.Recall = None,
    shortlist: o.Shortlist = None,
    probes: o.Probes = None,
    model: o.Model = None,
    vector_column: o.VectorColumn = None,
    threads: o.Threads = None,
    as_json: o.Json = False,
) -> None:
    """Score an index on judged queries, to gate a deployment.

    Example: bitsieve eval docs.idx queries.npy --qrels qrels.tsv --query-ids query_ids.txt --min-ndcg 0.7
    """
    from bitsieve.readers import read_matrix

    settings: dict[str, Any] = {"recall": recall, "shortlist": shortlist, "probes": probes}
    with o.open_index(path, model=model, threads=threads) as index:
        scores = bitsieve.evaluate(
            index,
            read_matrix(queries, vector_column=vector_column),
            qrels,
            query_ids=query_ids,
            k=k,
            exact=exact or min_share is not None,
            drop_self=drop_self,
            where=o.filter_from(index, where),
            **settings,
        )
    print_fields(scores if as_json else {name: round(value, 4) for name, value in scores.items()}, as_json)
    for name, least in {"ndcg": min_ndcg, "share": min_share}.items():
        if least is not None and not scores[name] >= least:
            sys.exit(f"failed: {name} is {scores[name]:.6g}, under {least:g}")


def demo(
    report: Annotated[Path, Option(help="Where to write the report.")] = Path("bitsieve-demo.html"),
) -> None:
    """Tune, build and search synthetic embeddings, with no download.

    Example: bitsieve demo
    """
    from rich.console import Console

    from bitsieve.tuning.demo import run

    _check_outputs([report])
    run(report, Console(highlight=False))
    print(f"5. Read the report: {printable(report)}")
