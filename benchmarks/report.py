"""Results as tables on stdout and as JSON in the cache."""

import json
import sys
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from benchmarks import folders

Row = dict[str, Any]


def note(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def ratio(a: float | None, b: float | None) -> float | None:
    return a / b if a and b else None


def gap(case: str, ours: float, reference: str, theirs: float) -> Row:
    """Two times in seconds. Under 1, we are the faster."""
    times = {"ours ms": 1000 * ours, "reference": reference, "its ms": 1000 * theirs}
    return {"case": case, "gap": ours / theirs} | times


def _cell(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, bool | str):
        return str(value)
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def show(title: str, rows: list[Row]) -> None:
    columns = list(dict.fromkeys(key for row in rows for key in row))
    table = Table(*columns, box=box.MARKDOWN)
    for row in rows:
        table.add_row(*(_cell(row.get(column)) for column in columns))
    print(f"\n{title}")
    Console(width=220, markup=False).print(table)


def path_of(name: str) -> Path:
    return folders.cache() / "results" / f"{name}.json"


def save(name: str, results: Any) -> None:
    path_of(name).parent.mkdir(parents=True, exist_ok=True)
    path_of(name).write_text(json.dumps(results, indent=1))


def load(name: str) -> Any:
    return json.loads(path_of(name).read_text()) if path_of(name).exists() else None


def publish(name: str, title: str, rows: list[Row]) -> None:
    save(name, rows)
    show(title, rows)


def listing(values: Row) -> list[Row]:
    return [{"measure": key, "value": value} for key, value in values.items()]
