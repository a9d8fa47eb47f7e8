"""`Report`: what `tune` found, for people and for programs."""

import contextlib
import csv
import io
import json
import os
import sys
from collections.abc import Callable, Iterable
from dataclasses import asdict, replace
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.console import Console

from bitsieve import web
from bitsieve.errors import InputError, StorageError
from bitsieve.plan import Plan
from bitsieve.tuning import terminal, wording
from bitsieve.tuning.choice import Choice
from bitsieve.tuning.command import build_command
from bitsieve.tuning.dataset import Dataset
from bitsieve.tuning.diagnosis import Diagnosis
from bitsieve.tuning.equivalents import equivalents
from bitsieve.tuning.frontier import knee, pareto_frontier
from bitsieve.tuning.live import LiveServer
from bitsieve.tuning.losses import Losses, worst_queries
from bitsieve.tuning.trial import Run, Scorer, Trial

if TYPE_CHECKING:
    from bitsieve.tuning.bench import Bench

FORMATS = (".html", ".json", ".csv")
_BUILT_FIGURES = ("ndcg", "share", "recall", "p50_ms", "p95_ms", "ram_bytes", "disk_bytes")


def report_format(path: str | os.PathLike[str]) -> str:
    """Call it before a sweep, so that a mistyped name does not waste one."""
    if (suffix := Path(path).suffix.lower()) not in FORMATS:
        raise InputError(f"a report's name must end in one of {', '.join(FORMATS)}, not {os.fspath(path)!r}")
    return suffix


class Report:
    """`plan` is the recommendation, or None if nothing clears. `trials` has every setting, cheapest first."""

    def __init__(
        self,
        dataset: Dataset,
        scorer: Scorer,
        runs: Iterable[Run],
        diagnosis: Diagnosis | None = None,
        settle: Callable[[Choice], Choice] = lambda choice: choice,
        bench: "Bench | None" = None,
    ) -> None:
        self._bench = bench
        self.dataset, self.diagnosis, self._scorer = dataset, diagnosis, scorer
        self.goal, self.measure, self.baseline = scorer.goal, scorer.measure, scorer.baseline
        self.choice = settle(Choice(map(scorer.score, runs), self.baseline, self.goal))
        self.trials, self.chosen = self.choice.trials, self.choice.chosen
        self.plan: Plan | None = self.choice.plan_for(self.chosen) if self.chosen else None
        self.built = self.choice.built.get(self.chosen) if self.chosen else None
        self.frontier = pareto_frontier(self.choice.allowed)
        self.knee = knee(self.frontier)
        self.holdout = self.choice.holdout() if self.chosen else None
        self.headline = wording.headline(self.choice, self.measure)
        self.explanation = wording.explanation(self.choice, self.holdout)
        self.cautions = wording.cautions(scorer, dataset, self.trials)
        self.disagreements = wording.disagreements(self.choice, scorer)

    def __repr__(self) -> str:
        return f"<Report of {len(self.trials)} settings. {self.headline}>"

    @property
    def command(self) -> str | None:
        return build_command(self.plan, self.dataset, self.dataset.plan_path) if self.plan else None

    def show(self, console: Console | None = None) -> None:
        """Print the recommendation, a short table and the command."""
        console = console or Console()
        console.print(terminal.render(self))
        if self.command:
            console.print()
            console.print(terminal.render_command(self.command), soft_wrap=True)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a .html, .json or .csv file."""
        text = {".html": self.to_html, ".json": self.to_json, ".csv": self.to_csv}[report_format(path)]()
        _write(path, text, "report")

    def save_plan(self, path: str | os.PathLike[str]) -> None:
        """Write the plan as JSON. From then on, `command` names this file."""
        if self.plan is None:
            raise InputError(f"there is no plan to save. {self.headline}")
        _write(path, self.plan.to_json() + "\n", "plan")
        self.dataset = replace(self.dataset, plan_path=os.fspath(path))

    def server(self, port: int = 0) -> LiveServer:
        """A loopback server of the live page, not yet started."""
        if self._bench is None:
            raise InputError("serving needs the rows: pass live=True to tune")
        return LiveServer(self, self._bench, port)

    def serve(self, port: int = 0) -> None:
        """Show the live page until interrupted."""
        with self.server(port) as server, contextlib.suppress(KeyboardInterrupt):
            print(f"The report is live at {server.url} (Ctrl+C stops it)", file=sys.stderr, flush=True)
            server.serve_forever()

    def to_dict(self) -> dict[str, Any]:
        dataset, diagnosis = self.dataset, self.diagnosis
        return {
            "headline": self.headline,
            "plan": self.plan and self.plan.to_dict(),
            "command": self.command,
            "built": self.built
            and {name: getattr(self.built, name) for name in _BUILT_FIGURES}
            | {"mean_rescored": self.built.run.shortlist},
            "explanation": self.explanation,
            "cautions": self.cautions,
            "disagreements": self.disagreements,
            "measure": self.measure,
            "goal": asdict(self.goal),
            "data": {
                "name": dataset.name,
                "synthetic": dataset.synthetic,
                "rows": len(dataset.ids),
                "dim": dataset.dim,
                "metric": dataset.metric,
                "queries": len(dataset.query_ids),
                "judged_queries": len(self._scorer.queries) if self._scorer.judgments else 0,
            },
            "holdout": self.holdout and asdict(self.holdout),
            "diagnosis": diagnosis and asdict(diagnosis) | {"sentences": diagnosis.sentences()},
            "equivalents": self._equivalents(self.chosen) if self.chosen else [],
            "trials": [self._record(trial) for trial in self.trials],
        }

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2, allow_nan=False) + "\n"

    def to_csv(self) -> str:
        """A line for each setting, with the plan's fields as columns."""
        lines = []
        for record in map(self._record, self.trials):
            plan = {f"plan_{name}": value for name, value in record.pop("plan").items()}
            lines.append(record | plan | {"fails": " ".join(record["fails"])})
        text = io.StringIO()
        csv.writer(text).writerows([lines[0], *(map(_inert, line.values()) for line in lines)])
        return text.getvalue()

    def to_html(self, live: bool = False) -> str:
        """One page that loads nothing. A `live` one also POSTs settings to `trial`; see `live_answer`."""
        shown = self.chosen or next(iter(self.choice.near_misses()), self.baseline)
        data = (
            self.to_dict() | self._for_page(self.trials) | {"live": live, "shown": self.trials.index(shown)}
        )
        title = " \u00b7 ".join(filter(None, ["bitsieve tune", self.dataset.name]))
        return web.page(title, files("bitsieve.tuning") / "page", "report", data, live=live)

    def live_answer(self, run: Run) -> dict[str, Any]:
        """The JSON that a live page expects back for the setting that it asked for."""
        return self._for_page([self._scorer.score(run)])

    def _record(self, trial: Trial) -> dict[str, Any]:
        run, (low, high) = trial.run, trial.interval
        worst = self._scorer.queries[worst_queries(trial, self.baseline, 1)]
        return {
            "setting": wording.setting_name(trial),
            "plan": run.plan.to_dict(),
            "shortlist": run.shortlist,
            "code_bytes": run.code_bytes,
            **{name: getattr(trial, name) for name in ("ndcg", "rr", "r", "recall", "share")},
            "share_low": low,
            "share_high": high,
            "share_floor": self.choice.floor(trial),
            "shortlist_recall": run.shortlist_recall,
            **{name: getattr(trial, name) for name in ("p50_ms", "p95_ms", "ram_bytes", "disk_bytes")},
            "monthly_bill": trial.monthly_bill,
            "screened": run.screened,
            "fails": self.choice.failures(trial),
            "chosen": trial is self.chosen,
            "baseline": trial is self.baseline,
            "frontier": trial in self.frontier,
            "knee": trial is self.knee,
            "worst_query": str(self.dataset.query_ids[worst[0]]) if len(worst) else None,
        }

    def _equivalents(self, trial: Trial) -> list[dict[str, str]]:
        return list(map(asdict, equivalents(trial.run, self.dataset.dim, self.dataset.metric, self.goal.k)))

    def _for_page(self, trials: list[Trial]) -> dict[str, Any]:
        losses = Losses(self._scorer, self.dataset)
        records = [
            self._record(trial)
            | {
                "encoding": wording.encoding_name(trial.run.plan),
                "size": wording.size_name(trial.run.plan),
                "reasons": wording.reasons(self.choice, trial),
                "command": build_command(self.choice.plan_for(trial), self.dataset),
                "equivalents": self._equivalents(trial),
                "losses": losses.of(trial),
                "queries_worse": int((trial.scores < self.baseline.scores).sum()),
                "queries_better": int((trial.scores > self.baseline.scores).sum()),
            }
            for trial in trials
        ]
        return {"trials": records, "queries": losses.queries, "documents": losses.documents}


def _write(path: str | os.PathLike[str], text: str, what: str) -> None:
    try:
        Path(path).write_text(text, encoding="utf-8", errors="backslashreplace", newline="")
    except OSError as error:
        raise StorageError(f"cannot write the {what} to {os.fspath(path)!r}: {error.strerror}") from None


def _inert(cell: Any) -> Any:
    """Keep a spreadsheet from running a user's text as a formula."""
    risky = isinstance(cell, str) and (cell[:1] in ("\t", "\r") or cell.lstrip().startswith(tuple("=+-@")))
    return f"'{cell}" if risky else cell
