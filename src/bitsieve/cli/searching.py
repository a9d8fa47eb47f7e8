"""The `search` command."""

from typing import Annotated, Any

from typer import Argument, Option

from bitsieve.cli import options as o
from bitsieve.cli.output import print_json, printable


def search(
    path: o.IndexPath,
    queries: Annotated[str, Argument(help="A file of query vectors.")],
    k: Annotated[int, Option("-k", "--k", help="Results a query.")] = 10,
    where: o.Where = None,
    recall: o.Recall = None,
    shortlist: o.Shortlist = None,
    probes: o.Probes = None,
    model: o.Model = None,
    metadata: Annotated[bool, Option("--metadata", help="Also print each result's metadata.")] = False,
    vector_column: o.VectorColumn = None,
    threads: o.Threads = None,
    as_json: o.Json = False,
) -> None:
    """Find each query's nearest rows. With --json, prints a line a query.

    Example: bitsieve search docs.idx queries.npy -k 10 --where lang=bn --json
    """
    from bitsieve.readers import read_matrix

    with o.open_index(path, model=model, threads=threads) as index:
        vectors = read_matrix(queries, vector_column=vector_column)
        settings: dict[str, Any] = {"recall": recall, "shortlist": shortlist, "probes": probes}
        hits = index.search(vectors, k, where=o.filter_from(where), metadata=metadata, **settings)
    if not as_json:
        print("query", "rank", "id", "score", *["metadata"][:metadata], sep="\t")
    for number, (ids, scores) in enumerate(zip(hits.ids.tolist(), hits.scores.tolist())):
        records = {"metadata": hits.metadata[number]} if hits.metadata else {}
        if as_json:
            print_json({"ids": ids, "scores": scores, **records})
            continue
        for rank, (id, score, *record) in enumerate(zip(ids, scores, *records.values()), 1):
            print(number, rank, printable(id), f"{score:.6g}", *map(printable, record), sep="\t")
