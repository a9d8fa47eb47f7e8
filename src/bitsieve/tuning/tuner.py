"""`tune`: from vectors and queries to a report."""

import contextlib
import functools
import os
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from bitsieve.errors import InputError
from bitsieve.index.opening import thread_count
from bitsieve.index.validation import check_metric
from bitsieve.progress import Progress
from bitsieve.readers import read, read_matrix, read_qrels, redact
from bitsieve.relevance.evaluation import name_queries
from bitsieve.relevance.judgments import Judgments, own_rows
from bitsieve.tuning import grid
from bitsieve.tuning.bench import Bench
from bitsieve.tuning.corpus import stored
from bitsieve.tuning.dataset import Dataset
from bitsieve.tuning.diagnosis import diagnose
from bitsieve.tuning.finalists import settle
from bitsieve.tuning.goal import Goal
from bitsieve.tuning.report import Report
from bitsieve.tuning.texts import texts_for
from bitsieve.tuning.trial import Scorer

MAX_RESULTS = 500_000  # queries x k, which are held for every setting
MAX_CANDIDATES = 20_000_000  # queries x the deepest shortlist


def _location(source: Any) -> str | None:
    if not isinstance(source, str | os.PathLike):
        return None
    return redact(text) if "://" in (text := os.fspath(source)) else text


def _check_size(queries: int, goal: Goal) -> None:
    if not queries:
        raise InputError("there are no queries")
    if queries * goal.k > MAX_RESULTS or queries * grid.depths(goal)[-1] > MAX_CANDIDATES:
        raise InputError(
            f"{queries:,} queries are too many: queries x k may be {MAX_RESULTS:,}, and queries x "
            f"max_shortlist {MAX_CANDIDATES:,}. A few hundred queries are usually enough"
        )


def tune(
    vectors: Any,
    queries: Any,
    qrels: Any = None,
    *,
    ids: Any = None,
    query_ids: Any = None,
    metric: str = "cosine",
    k: int = 10,
    retain: float = 0.99,
    memory: str | float | None = None,
    latency: str | None = None,
    rows: int | None = None,
    max_shortlist: int | None = None,
    allow_lossy: bool = False,
    ram_price: float | None = None,
    disk_price: float | None = None,
    encodings: Iterable[str] | None = None,
    dims: Iterable[int] | None = None,
    drop_self: bool = False,
    texts: Any = None,
    query_texts: Any = None,
    name: str | None = None,
    build_from: Sequence[str] = (),
    synthetic: bool = False,
    live: bool = False,
    scratch: str | os.PathLike[str] | None = None,
    threads: int | None = None,
    progress: bool | None = None,
    vector_column: str | None = None,
    id_column: str | None = None,
) -> Report:
    """Find the plan with the least RAM at `rows` that keeps `retain` of exact search's nDCG@k.

    Without `qrels`, recall@k decides. The rows are copied to a temporary folder in `scratch`; with `live`
    it lasts as long as the report, for `report.serve()`. docs/tuning.md has every option.
    """
    goal = Goal.parse(
        rows=1 if rows is None else rows,
        k=k,
        retain=retain,
        memory=memory,
        latency=latency,
        max_shortlist=max_shortlist,
        allow_lossy=allow_lossy,
        ram_price=ram_price,
        disk_price=disk_price,
    )
    metric, threads = check_metric(metric), thread_count(threads)
    queries = read_matrix(queries, vector_column=vector_column).copy()
    _check_size(len(queries), goal)
    query_ids, qrels = name_queries(query_ids, len(queries)), None if qrels is None else read_qrels(qrels)
    plans, query_texts = (
        grid.codes(queries.shape[1], encodings, dims),
        texts_for(query_ids, query_texts, "query_texts"),
    )
    source, path = (
        read(vectors, ids=ids, vector_column=vector_column, id_column=id_column),
        _location(vectors),
    )

    with contextlib.ExitStack() as stack:
        corpus = stack.enter_context(stored(source, queries, metric, threads, Progress(progress), scratch))
        goal = replace(goal, rows=corpus.table.rows) if rows is None else goal
        judgments = None if qrels is None else Judgments(qrels, corpus.ids, query_ids, goal.k)
        texts = texts_for(corpus.ids, texts, "texts")
        bench = Bench(corpus, queries, goal, own_rows(corpus.ids, query_ids) if drop_self else None)
        dataset = Dataset(
            corpus.ids,
            query_ids,
            corpus.table.dim,
            metric,
            name=Path(path or "").name if name is None else name,
            synthetic=synthetic,
            texts=texts,
            query_texts=query_texts,
            vectors_path=path or Dataset.vectors_path,
            ids_path=_location(ids) if isinstance(ids, os.PathLike) else None,
            vector_column=vector_column,
            id_column=id_column,
            build_from=build_from,
            swept_rows=len(bench.swept_rows),
        )
        scorer = Scorer(bench.baseline(), goal, judgments)
        diagnosis = diagnose(bench.sample, queries, metric=metric, k=goal.k)
        finish = functools.partial(settle, bench=bench, scorer=scorer)
        report = Report(dataset, scorer, bench.sweep(plans), diagnosis, finish, bench if live else None)
        if live:
            weakref.finalize(report, stack.pop_all().close)
    return report
