"""The `search` command."""

import os
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from bitsieve.cli import embedding
from bitsieve.cli import options as o
from bitsieve.cli.output import print_json, printable


def _is_question(queries: str) -> bool:
    """A mistyped file name must be an error, not a search for that name."""
    from bitsieve.readers.disk import suffix
    from bitsieve.readers.files import READERS

    one_word = len(queries.split()) == 1
    pathlike = suffix(Path(queries)) in READERS and (one_word or os.sep in queries)
    return not (os.path.exists(queries) or pathlike or (one_word and ("://" in queries or "/*" in queries)))


def _vectors(
    index: Any, queries: str, text: embedding.TextOptions, literal: bool, vector_column: str | None
) -> Any:
    from bitsieve.readers import read_matrix

    knows_text = text.embed is not None or bool(index.properties) or " " in queries
    literal = literal or (knows_text and _is_question(queries))
    if not literal and not text.applies(index, queries, vector_column):
        return read_matrix(queries, vector_column=vector_column)
    from bitsieve.text.corpus import Corpus
    from bitsieve.text.embedder import embedder_for

    embedding.quiet_loading()
    parts = Corpus([queries]) if literal else Corpus(queries, text.text_column, id_column="")
    return embedder_for(index, text.embedder()).queries(line for part in parts for line in part.texts)


def search(
    path: o.IndexPath,
    queries: Annotated[str, Argument(help="A question, or a file of questions or of query vectors.")],
    k: Annotated[int, Option("-k", "--k", help="Results a query.")] = 10,
    where: o.Where = None,
    recall: o.Recall = None,
    shortlist: o.Shortlist = None,
    probes: o.Probes = None,
    model: o.Model = None,
    metadata: Annotated[bool, Option("--metadata", help="Also print each result's metadata.")] = False,
    vector_column: o.VectorColumn = None,
    embed: embedding.Embed = None,
    text_column: embedding.TextColumn = None,
    literal: Annotated[
        bool, Option("--text", help="QUERIES is a question, even if it names a file.")
    ] = False,
    threads: o.Threads = None,
    as_json: o.Json = False,
) -> None:
    """Find each query's nearest rows. With --json, prints a line a query.

    Example: bitsieve search docs.idx "Who won Super Bowl 50?" --metadata

    Example: bitsieve search docs.idx queries.npy -k 10 --where lang=bn --json
    """
    with o.open_index(path, model=model, threads=threads) as index:
        vectors = _vectors(index, queries, embedding.TextOptions(embed, text_column), literal, vector_column)
        settings: dict[str, Any] = {"recall": recall, "shortlist": shortlist, "probes": probes}
        hits = index.search(vectors, k, where=o.filter_from(index, where), metadata=metadata, **settings)
    if not as_json:
        print("query", "rank", "id", "score", *["metadata"][:metadata], sep="\t")
    for number, (ids, scores) in enumerate(zip(hits.ids.tolist(), hits.scores.tolist())):
        records = {"metadata": hits.metadata[number]} if hits.metadata else {}
        if as_json:
            print_json({"ids": ids, "scores": scores, **records})
            continue
        for rank, (id, score, *record) in enumerate(zip(ids, scores, *records.values()), 1):
            print(number, rank, printable(id), f"{score:.6g}", *map(printable, record), sep="\t")
