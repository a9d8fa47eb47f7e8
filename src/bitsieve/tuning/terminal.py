"""The report in a terminal: the recommendation and a short table."""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from bitsieve.tuning import wording
from bitsieve.tuning.intervals import Z_INTERVAL
from bitsieve.tuning.trial import Trial
from bitsieve.units import format_bytes, format_milliseconds

if TYPE_CHECKING:
    from bitsieve.tuning.report import Report

FRONTIER_ROWS = 8


def _plain(text: str, style: str = "") -> Text:
    """Neither Rich markup nor a control character in a user's text may act on the terminal."""
    return Text(re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", lambda m: ascii(m[0])[1:-1], text), style=style)


def _table(report: "Report") -> Table:
    columns: dict[str, Callable[[Trial], str]] = {
        "Dims": lambda trial: str(trial.run.plan.dims or report.dataset.dim),
        "Rescore": lambda trial: str(trial.run.shortlist or "-"),
        "RAM": lambda trial: format_bytes(trial.ram_bytes),
        f"{report.measure}\nkept": lambda trial: wording.percent(trial.share),
        "95%\n+/-": lambda trial: f"{100 * Z_INTERVAL * trial.error:.1f}",
    }
    if report.baseline.ndcg is not None:
        columns["Recall"] = lambda trial: wording.percent(trial.recall)
    columns["p95"] = lambda trial: format_milliseconds(trial.p95_ms)
    if report.baseline.monthly_bill is not None:
        columns["A month"] = lambda trial: f"{trial.monthly_bill:,.2f}"
    table = Table("Encoding", box=box.SIMPLE_HEAD, pad_edge=False, padding=(0, 1, 0, 0))
    for header in columns:
        table.add_column(header, justify="right", no_wrap=True)

    shown = {*report.frontier[-FRONTIER_ROWS:], report.knee, report.baseline}
    shown |= {report.chosen} if report.chosen else set(report.choice.near_misses())
    marks = {report.knee: " (knee)", report.baseline: " (exact)", report.chosen: " (chosen)"}
    for trial in (trial for trial in report.trials if trial in shown):
        plan = trial.run.plan
        name = wording.encoding_name(plan) + (f", {plan.code_bytes} B" if plan.code_bytes else "")
        cells = [name + marks.get(trial, ""), *(cell(trial) for cell in columns.values())]
        table.add_row(*map(_plain, cells), style="bold green" if trial is report.chosen else "")
    return table


def render(report: "Report") -> RenderableType:
    """All but the command, which `Report.show` prints unwrapped so that it can be pasted."""
    return Group(
        _plain(report.headline, "bold" if report.chosen else "bold red"),
        _table(report),
        *(_plain(line) for line in report.explanation + report.disagreements),
        *(_plain(line, "yellow") for line in report.cautions),
    )


def render_command(command: str) -> Text:
    return _plain(command, "bold cyan")
