"""Everything but search, through Python, against the plainest code that moves the same bytes."""

import itertools
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

import bitsieve
from benchmarks.measure import best_seconds, seconds
from benchmarks.report import Row, gap
from benchmarks.survey import data


def build(path: Path, base: np.ndarray) -> bitsieve.Index:
    import pyarrow as pa

    ids, years = [f"doc-{row}" for row in range(len(base))], 2000 + np.arange(len(base)) % 25
    return bitsieve.build(path, base, ids=ids, metadata=pa.table({"year": years}), progress=False)


def _hash(files: list[Path]) -> None:
    for file in files:
        xxhash.xxh3_64(np.memmap(file, mode="r"))


def _write(path: Path, content: Any) -> None:
    with open(path, "ab") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def _operations(folder: Path, count: int, budget: float) -> list[Row]:
    base, query, path = data.vectors(count, 384), data.queries(384)[0], folder / f"{count}.idx"
    index, random = build(path, base), np.random.default_rng(0)
    names = index.ids().tolist()
    by_id, records = dict(zip(names, itertools.count())), index.get_metadata(names)
    files = [file for file in path.iterdir() if file.stat().st_size > 4096]
    results, text = [], "\0".join(names)

    def compare(name: str, ours: Callable[[], Any], reference: str, plain: Callable[[], Any]) -> None:
        mine, theirs = (best_seconds(work, budget, repeats=5) for work in (ours, plain))
        results.append(gap(f"{name}, {count:,} rows", mine, reference, theirs))

    def first_search() -> None:
        with bitsieve.open(path) as opened:
            opened.search(query)

    searched = [file for file in files if file.suffix in (".codes", ".fit", ".ids")]
    compare("open and search", first_search, "hashing its files", lambda: _hash(searched))
    compare("check", index.check, "hashing its files", lambda: _hash(files))
    compare("list ids", index.ids, "splitting text", lambda: text.split("\0"))
    for size in (1, 1000):
        ids = [names[row] for row in random.choice(count, size, replace=False)]

        def rows(ids: list[str] = ids) -> list[int]:
            return [by_id[name] for name in ids]

        compare(f"get {size:,}", lambda ids=ids: index.get(ids), "a dict and an array", lambda: base[rows()])
        compare(
            f"get_metadata {size:,}",
            lambda ids=ids: index.get_metadata(ids),
            "copying dicts",
            lambda: [dict(records[row]) for row in rows()],
        )
    for size in (1, 100):
        ids, vectors = iter(random.permutation(names)[: 10 * size].reshape(10, size).tolist()), base[:size]
        writes = {
            "upsert": lambda ids=ids, vectors=vectors: index.upsert(vectors, ids=next(ids)),
            "delete": lambda ids=ids: index.delete(next(ids)),
        }
        for name, write in writes.items():
            compare(f"{name} {size}", write, "a synced append", lambda v=vectors: _write(folder / "log", v))
    written = seconds(lambda: _write(folder / "copy", base))
    for name, rewrite in {"compact": index.compact, "recompress": index.recompress}.items():
        results.append(gap(f"{name}, {count:,} rows", seconds(rewrite), "writing the rows", written))
    shutil.rmtree(path)
    return results


def measure(folder: Path, rows: int, budget: float) -> list[Row]:
    return [row for count in (1000, rows) for row in _operations(folder, count, budget)]
