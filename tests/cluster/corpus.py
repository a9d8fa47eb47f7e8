"""The rows that the cluster tests share."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from support import embeddings

ROWS, QUERIES = embeddings(1200, 32), embeddings(20, 32, seed=1)
NEW_ROWS = embeddings(1200, 32, seed=5)  # the same width, so only the answers could tell
IDS = np.array([f"doc-{row}" for row in range(len(ROWS))], object)
PATIENT = {"timeout": 300}  # a cold Numba cache on a busy machine


def table(rows, **columns):
    return pa.table({"vector": pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1]), **columns})


def write_parts(folder, whole, count):
    folder.mkdir()
    step = -(-len(whole) // count)
    for part in range(count):
        pq.write_table(whole.slice(part * step, step), folder / f"part-{part}.parquet")
    return folder


def documents():
    return table(ROWS, id=IDS.tolist(), row=np.arange(len(ROWS)))
