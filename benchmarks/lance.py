"""LanceDB, the peer for filters and upserts."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from benchmarks.datasets import Dataset, K


def records(vectors: np.ndarray, ids: list[str], metadata: pa.Table) -> pa.Table:
    column = pa.FixedSizeListArray.from_arrays(pa.array(vectors.ravel()), vectors.shape[1])
    return metadata.append_column("id", pa.array(ids)).append_column("vector", column)


def open_table(path: Path) -> Any:
    import lancedb

    return lancedb.connect(path).open_table("rows")


def table_path(data: Dataset, ids: list[str], metadata: pa.Table) -> Path:
    """Build the table unless it is cached: RaBitQ lists, and a B-tree on every column that is looked up."""
    import lancedb
    from lancedb.index import BTree, IvfRq

    path = data.folder / "lancedb"
    if not (path / "done").exists():
        shutil.rmtree(path, ignore_errors=True)
        table = lancedb.connect(path).create_table("rows", records(data.base, ids, metadata))
        lists = round(data.rows**0.5)
        table.create_index(
            "vector", config=IvfRq("dot", num_partitions=lists, sample_rate=64, max_iterations=10)
        )
        for column in ("id", *metadata.column_names):
            table.create_index(column, config=BTree())
        (path / "done").touch()
    return path


def search(table: Any, query: np.ndarray, where: str, probes: int | None, refine: int = 1) -> list[str]:
    """With `probes` None, an exact search of the matching rows."""
    request = table.search(query).distance_type("dot").where(where, prefilter=True)
    request = request.nprobes(probes).refine_factor(refine) if probes else request.bypass_vector_index()
    return request.select(["id", "_distance"]).limit(K).to_arrow()["id"].to_pylist()


def upsert(table: Any, vectors: np.ndarray, ids: list[str], metadata: pa.Table) -> None:
    merge = table.merge_insert("id").when_matched_update_all().when_not_matched_insert_all()
    merge.execute(records(vectors, ids, metadata))
