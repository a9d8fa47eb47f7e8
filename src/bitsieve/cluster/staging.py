"""A build's first pass: sort the source's rows by shard, into files that any node can read.

A part is named by its content and counts only if a finished task reports it, so a retry adds no rows.
"""

import json
import logging
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import ray.data
from xxhash import xxh3_128, xxh3_128_hexdigest

from bitsieve.cluster import routing
from bitsieve.cluster.manifest import write_whole
from bitsieve.errors import ClusterError, Error, InputError
from bitsieve.index import writes
from bitsieve.index.validation import id_type
from bitsieve.progress import SILENT
from bitsieve.readers import read
from bitsieve.readers.files import find_files

_PART_BYTES = 128 << 20
Part = dict[str, Any]  # name, dim, id_type, and pieces: each a shard, an offset, a size and a row count


def digest(*values: Any) -> str:
    return xxh3_128_hexdigest(json.dumps(values).encode())


@dataclass(frozen=True)
class Staging:
    folder: Path
    shards: int
    metric: str
    columns: dict[str, str | None]  # vector_column and id_column

    def stage(self, source: Any, ids: Any, metadata: Any, progress: bool) -> list[Part]:
        self.folder.mkdir(exist_ok=True)
        beside = ids is not None or metadata is not None
        if isinstance(source, ray.data.Dataset):
            if beside:
                raise InputError("a Ray Dataset's ids and metadata must be its own columns")
            work = source.map_batches(self._block, batch_format="pyarrow", batch_size=None)
        elif not beside and (files := _files(source)):
            items = ray.data.from_items(list(self._numbered(files)), override_num_blocks=len(files))
            work = items.map(self._file)
        else:  # only this process can read it, or line it up with its ids
            return self._parts(source, 0, ids=ids, metadata=metadata)
        log, work.context.enable_progress_bars = logging.getLogger("ray.data"), progress
        level = log.level
        try:
            log.setLevel(level if progress else logging.ERROR)
            reports = [json.loads(row["report"]) for row in work.iter_rows()]
        except ray.exceptions.RayError as error:
            raise ClusterError(f"the source could not be read: {error}") from error
        finally:
            log.setLevel(level)
        if problem := next((report for report in reports if isinstance(report, str)), None):
            raise InputError(problem)
        return sorted((part for report in reports for part in report), key=lambda part: part["name"])

    def _numbered(self, files: list[Path]) -> Iterator[dict[str, Any]]:
        """Each file with its first row's number, or -1 after a file that does not state its length."""
        first = 0
        for file in files:
            yield {"file": str(file.resolve()), "first": first}
            rows = read(file, **self.columns).rows
            first = -1 if first < 0 or rows is None else first + rows

    def _block(self, table: pa.Table) -> dict[str, list[str]]:
        return {"report": [_report("a block of the dataset", lambda: self._parts(table, None))]}

    def _file(self, item: dict[str, Any]) -> dict[str, str]:
        file, first = Path(item["file"]), int(item["first"])
        status = file.stat()
        key = digest(
            str(file), status.st_size, status.st_mtime_ns, first, self.shards, self.metric, self.columns
        )
        done = self.folder / f"{key}.json"
        if not done.exists():
            report = _report(str(file), lambda: self._parts(file, None if first < 0 else first))
            if isinstance(json.loads(report), str):
                return {"report": report}
            write_whole(done, report.encode())
        return {"report": done.read_text()}

    def _parts(self, source: Any, first_id: int | None, **beside: Any) -> list[Part]:
        rows = writes.from_source(read(source, **beside, **self.columns), SILENT)
        return [self._write(group) for group in _groups(routing.checked(rows, self.metric, first_id))]

    def _write(self, batches: list[writes.NewRows]) -> Part:
        content, chunks, pieces, offset = xxh3_128(), [], [], 0
        for shard, packed, count in routing.split(batches, self.shards):
            content.update(packed)
            chunks.append(packed)
            pieces.append((shard, offset, len(packed), count))
            offset += len(packed)
        name, first = content.hexdigest(), batches[0]
        write_whole(self.folder / name, *chunks)
        return {"name": name, "dim": first.vectors.shape[1], "id_type": id_type(first.ids), "pieces": pieces}


def _files(source: Any) -> list[Path]:
    locations = source if isinstance(source, list | tuple) else [source]
    if not all(isinstance(item, str | os.PathLike) and "://" not in str(item) for item in locations):
        return []
    return [file for location in locations for file in find_files(os.fspath(location))]


def _report(where: str, work: Callable[[], list[Part]]) -> str:
    """Parts or a message, as JSON. Ray Data would bury a raised error in logs and tracebacks."""
    try:
        return json.dumps(work())
    except Error as error:
        return json.dumps(str(error) if where in str(error) else f"{where}: {error}")


def _groups(batches: Iterable[writes.NewRows]) -> Iterator[list[writes.NewRows]]:
    group, size = [], 0
    for batch in batches:
        group.append(batch)
        size += batch.vectors.nbytes + (0 if batch.columns is None else batch.columns.nbytes)
        if size >= _PART_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group


class Staged:
    """The staged rows of one shard or of all: in batches, or their vectors by sorted position."""

    def __init__(self, folder: Path, parts: list[Part], shard: int | None = None) -> None:
        self._folder = folder
        self._pieces = [
            (part["name"], *piece[1:])
            for part in parts
            for piece in part["pieces"]
            if shard in (None, piece[0])
        ]
        self._starts = np.cumsum([0, *(piece[3] for piece in self._pieces)])

    def _load(self, number: int) -> writes.NewRows:
        name, offset, size, _ = self._pieces[number]
        with pa.memory_map(str(self._folder / name)) as file:
            file.seek(offset)
            return routing.unpack(file.read_buffer(size))

    def __iter__(self) -> Iterator[writes.NewRows]:
        return map(self._load, range(len(self._pieces)))

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __getitem__(self, positions: np.ndarray) -> np.ndarray:
        numbers, firsts = np.unique(np.searchsorted(self._starts, positions, "right") - 1, return_index=True)
        runs = zip(numbers, np.split(positions, firsts[1:]))
        return np.vstack([self._load(number).vectors[run - self._starts[number]] for number, run in runs])
