"""Our indexes, through the public interface only. Builds are cached by data set and plan."""

import hashlib
import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import bitsieve
from benchmarks.datasets import Dataset, K
from benchmarks.measure import CORES, Search, isolated, timed
from benchmarks.report import Row, note

Fields = dict[str, Any]  # of a Plan


def build(path: Path, vectors: Any, fields: Fields, **options: Any) -> dict[str, float]:
    """Replace the index at `path`, and return how long the build took."""
    shutil.rmtree(path, ignore_errors=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    plan = bitsieve.Plan.from_dict(fields)
    index, times = timed(
        lambda: bitsieve.build(path, vectors, plan=plan, threads=CORES, progress=False, **options)
    )
    index.close()
    return times


def _build_cached(
    path: Path, data: Dataset, fields: Fields, columns: Callable[[Dataset], Row] | None
) -> None:
    record = path.with_suffix(".json")
    record.unlink(missing_ok=True)
    times = build(path, data.base, fields, **(columns(data) if columns else {}))
    record.write_text(json.dumps(times | {"plan": fields}))


def index_path(
    data: Dataset, fields: Fields, rebuild: bool = False, columns: Callable[[Dataset], Row] | None = None
) -> Path:
    """Build the index unless it is cached. `columns` gives the `ids` and `metadata` of `build`."""
    key = json.dumps([fields, columns and columns.__name__], sort_keys=True)
    path = data.folder / "ours" / f"{hashlib.sha256(key.encode()).hexdigest()[:10]}.idx"
    if rebuild or not path.with_suffix(".json").exists():
        note(f"building {data.name} with {fields}")
        isolated(_build_cached, path, data, fields, columns)
    return path


def build_record(path: Path) -> Row:
    return json.loads(path.with_suffix(".json").read_text())


def searcher(index: Any, k: int = K, **settings: Any) -> Search:
    search = index.search
    return lambda queries: search(queries[0] if len(queries) == 1 else queries, k=k, **settings).ids
