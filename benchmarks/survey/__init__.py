"""Time every feature beside a peer or the hardware's limit, and rank the gaps."""

import tempfile
from argparse import Namespace
from pathlib import Path

from benchmarks import folders, inputs, report
from benchmarks.measure import isolated
from benchmarks.report import Row
from benchmarks.survey import interfaces, operations, searches

PARTS = {
    "shapes": searches.shapes,
    "sizes": searches.sizes,
    "states": searches.states,
    "operations": operations.measure,
    "interfaces": interfaces.measure,
    "readers": inputs.reader_gaps,
}


def run(args: Namespace) -> None:
    rows: list[Row] = []
    for part in args.parts:
        with tempfile.TemporaryDirectory(dir=folders.cache()) as folder:
            measured = isolated(PARTS[part], Path(folder), args.rows, args.budget)
        report.save(f"survey-{part}", measured)
        rows += measured
    rows.sort(key=lambda row: -row["gap"])
    report.show("Our time over the reference's, worst first", rows)
