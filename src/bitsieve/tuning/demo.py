"""The whole story on synthetic data: tune, build, search and write the report."""

import tempfile
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table

from bitsieve.index.opening import build
from bitsieve.relevance import mean_ndcg
from bitsieve.tuning import synthetic
from bitsieve.tuning.report import Report
from bitsieve.tuning.tuner import tune
from bitsieve.tuning.wording import percent
from bitsieve.units import format_bytes

ROWS = 10_000_000
RETAIN = 0.95  # 60 queries are too few to vouch for 0.99
_STORY = [(synthetic.DIM, 0), (synthetic.DIM, 20), (synthetic.DIM, 40), (128, 0)]  # dims and shortlist


def sign_bits_table(report: Report) -> Table:
    plain = {
        (plan.dims, trial.run.shortlist): trial
        for trial in report.trials
        if (plan := trial.run.plan).encoding == "binary" and not (plan.center or plan.rotate)
    }
    table = Table(
        "Plain sign bits", "Bytes", "Recall@10", "nDCG@10 kept", box=box.SIMPLE_HEAD, pad_edge=False
    )
    for dims, depth in _STORY:
        trial, rescoring = plain[dims, depth], f"rescoring {depth}" if depth else "no rescoring"
        cells = str(trial.run.code_bytes), percent(trial.recall), percent(trial.share)
        table.add_row(f"{dims} dims, {rescoring}", *cells)
    return table


def run(report_path: Path, console: Console) -> Report:
    data = synthetic.generate()
    console.print(
        f"[bold]1. Generate[/] {len(data.ids)} synthetic embeddings of {synthetic.DIM} dimensions, and "
        f"{len(data.queries)} judged queries.\n[bold]2. Tune[/] for {ROWS:,} rows. Recall and nDCG disagree:"
    )
    report = tune(
        data.vectors,
        data.queries,
        data.qrels,
        ids=data.ids,
        query_ids=data.query_ids,
        rows=ROWS,
        retain=RETAIN,
        encodings=("binary", "rabitq"),  # each further kind of scan would have to be compiled first
        name="demo",
        synthetic=True,
    )
    console.print(sign_bits_table(report))
    report.show(console)
    with (
        tempfile.TemporaryDirectory() as folder,
        build(Path(folder) / "demo.idx", data.vectors, ids=data.ids, plan=report.plan) as index,
    ):
        size, found = index.info()["code_bytes"], index.search(data.queries).ids
    console.print(
        f"\n[bold]3. Build[/] that plan: {size} bytes of code a row, in place of "
        f"{format_bytes(report.baseline.run.code_bytes)}.\n"
        f"[bold]4. Search[/] it: nDCG@10 is {mean_ndcg(found, data.qrels, data.query_ids):.3f}, against "
        f"{report.baseline.ndcg:.3f} for exact search. {data.query_ids[0]} finds {', '.join(found[0, :3])}."
    )
    report.save(report_path)
    return report
