"""String ids and metadata for a data set.

Each metadata column is a ranking of the rows, so a range of it keeps an exact share of them. `random` is
shuffled; `topic` orders the rows by similarity to one of them, so a range is correlated with meaning.
"""

from typing import Any

import numpy as np
import pyarrow as pa

from benchmarks.datasets import Dataset
from benchmarks.report import Row


def columns(data: Dataset) -> Row:
    """String ids and metadata, as keyword arguments of `build`."""
    ranks = {
        "random": np.random.default_rng(0).permutation(data.rows),
        "topic": np.argsort(np.argsort(-(data.base @ data.base[data.rows // 2]))),
    }
    metadata = pa.table({name: rank.astype(np.int32) for name, rank in ranks.items()})
    return {"ids": [f"doc-{row:08}" for row in range(data.rows)], "metadata": metadata}


def row_numbers(ids: Any) -> np.ndarray:
    return np.array([int(str(name).removeprefix("doc-")) for name in ids], np.int64)
