"""Readers against their own libraries, their memory at ten times the size, and the adapters' overhead."""

import tempfile
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import faiss
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.numpy
from pyarrow import feather

import bitsieve
from benchmarks import report
from benchmarks.datasets import K
from benchmarks.measure import best_seconds, isolated, seconds
from benchmarks.report import Row
from bitsieve.readers import read

DIM = 384
QUERIES = 1000
TURNS = 3


def _rows(count: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal((count, DIM), np.float32)


def _table(rows: np.ndarray) -> pa.Table:
    return pa.table(
        {"id": np.arange(len(rows)), "vector": pa.FixedSizeListArray.from_arrays(rows.ravel(), DIM)}
    )


def _maxima(table: pa.Table) -> np.ndarray:
    """Chunk by chunk: joining them would charge the library for a copy that we do not make."""
    return np.array([chunk.flatten().to_numpy().max() for chunk in table["vector"].chunks])


def _write_hdf5(path: Path, rows: np.ndarray) -> None:
    with h5py.File(path, "w") as file:
        file["train"] = rows


def _read_hdf5(path: Path) -> np.ndarray:
    with h5py.File(path) as file:
        return file["train"][:]


def _write_faiss(path: Path, rows: np.ndarray) -> None:
    index = faiss.IndexFlatIP(DIM)
    index.add(rows)
    faiss.write_index(index, str(path))


def _read_faiss(path: Path) -> np.ndarray:
    index: Any = faiss.read_index(str(path))
    return faiss.rev_swig_ptr(index.get_xb(), index.ntotal * DIM).max(keepdims=True)


# For each extension: how to write it, and how its own library reads it.
FORMATS: dict[str, tuple[Callable[[Path, np.ndarray], Any], Callable[[Path], np.ndarray]]] = {
    "npy": (np.save, np.load),
    "npz": (np.savez, lambda path: np.load(path)["arr_0"]),
    "parquet": (
        lambda path, rows: pq.write_table(_table(rows), path, use_dictionary=False),
        lambda path: _maxima(pq.read_table(path)),
    ),
    "arrow": (
        lambda path, rows: feather.write_feather(_table(rows), path, chunksize=8192),
        lambda path: _maxima(feather.read_table(path)),
    ),
    "safetensors": (
        lambda path, rows: safetensors.numpy.save_file({"vectors": rows}, path),
        lambda path: safetensors.numpy.load_file(path)["vectors"],
    ),
    "hdf5": (_write_hdf5, _read_hdf5),
    "fvecs": (
        lambda path, rows: np.insert(rows.view(np.int32), 0, DIM, axis=1).tofile(path),
        lambda path: np.fromfile(path, np.float32).reshape(-1, DIM + 1)[:, 1:].copy(),
    ),
    "fbin": (
        lambda path, rows: path.write_bytes(np.array(rows.shape, np.int32).tobytes() + rows.tobytes()),
        lambda path: np.fromfile(path, np.float32, offset=8).reshape(-1, DIM),
    ),
    "faiss": (_write_faiss, _read_faiss),
}


def _stream(path: Path) -> float:
    """Both sides look at every value, or a memory map would cost nothing."""
    return max(batch.vectors.max() for batch in read(path))


def _peak_megabytes(path: Path) -> float:
    _stream(path)
    # Unlike ru_maxrss, this does not start from the parent's peak.
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) * 1024 / 1e6


def _peaks(*paths: Path) -> list[float]:
    """Smallest first, as a process's peak only rises."""
    return list(map(_peak_megabytes, paths))


def _reader(name: str, rows: np.ndarray, folder: Path, budget: float) -> Row:
    (write, load), tenth, path = FORMATS[name], folder / f"tenth.{name}", folder / f"rows.{name}"
    write(tenth, rows[: len(rows) // 10])
    write(path, rows)
    peaks = isolated(_peaks, tenth, path)
    tenth.unlink()
    if not _stream(path) == load(path).max() == rows.max():
        raise SystemExit(f"{name} was misread")
    # In turns, so that one slow run, which uses up a budget, decides nothing.
    sides = (lambda: _stream(path), lambda: load(path).max())
    turns = [[best_seconds(side, budget / TURNS) for side in sides] for _ in range(TURNS)]
    ours, theirs = map(min, zip(*turns))
    path.unlink()
    return {
        "format": name,
        "ours, ms": 1e3 * ours,
        "its library, ms": 1e3 * theirs,
        "ratio (goal: 1.2)": ours / theirs,
        "peak MB, a tenth of the rows": peaks[0],
        "peak MB, all rows": peaks[1],
    }


def reader_gaps(folder: Path, rows: int, budget: float) -> list[Row]:
    """For the survey."""
    vectors = _rows(rows // 10)
    return [
        report.gap(f"read {name}", row["ours, ms"] / 1e3, "its library", row["its library, ms"] / 1e3)
        for name in FORMATS
        for row in [_reader(name, vectors, folder, budget)]
    ]


def _adapters(count: int, folder: Path) -> list[Row]:
    from langchain_core.embeddings import FakeEmbeddings
    from llama_index.core.schema import NodeRelationship, RelatedNodeInfo, TextNode
    from llama_index.core.vector_stores import VectorStoreQuery

    from bitsieve.integrations import langchain, llama_index

    rows, queries, text = _rows(count), _rows(QUERIES, 1), "word " * 100
    ids, fields = list(map(str, range(count))), [{"page": n, "source": "a.pdf"} for n in range(count)]
    bitsieve.build(folder / "chain", rows, ids=ids, metadata=[row | {"page_content": text} for row in fields])
    chain = langchain.BitsieveVectorStore(folder / "chain", FakeEmbeddings(size=DIM), threads=1)
    llama = llama_index.BitsieveVectorStore(folder / "llama", threads=1)
    nodes = [
        TextNode(id_=i, text=text, metadata=m, embedding=v) for i, m, v in zip(ids, fields, rows.tolist())
    ]
    for node in nodes:  # as a node parser leaves them
        node.relationships[NodeRelationship.SOURCE] = RelatedNodeInfo(node_id="a.pdf", metadata=node.metadata)
    llama.add(nodes)

    def compared(name: str, index: Any, search: Callable[[list[float]], Any]) -> Row:
        def turn(query: np.ndarray) -> tuple[float, float]:
            listed = query.tolist()
            index.search(query, K, metadata=True)  # so that neither side pays for the other's cold rows
            return seconds(lambda: index.search(query, K, metadata=True)), seconds(lambda: search(listed))

        # In pairs, as a small difference between two separate runs is mostly noise.
        direct, adapted = 1e6 * np.array([turn(query) for query in queries]).T
        return {
            "adapter": name,
            "search with metadata, us": float(np.median(direct)),
            "adapter adds, us": float(np.median(adapted - direct)),
            "goal, us": max(100, 0.2 * np.median(direct)),
        }

    return [
        compared("LangChain", chain.index, lambda query: chain.similarity_search_by_vector(query, K)),
        compared("LlamaIndex", llama.client, lambda query: llama.query(VectorStoreQuery(query, K))),
    ]


def run(args: Namespace) -> None:
    with tempfile.TemporaryDirectory() as name:
        if "readers" in args.parts:
            rows = _rows(args.rows)
            results = [_reader(format, rows, Path(name), args.budget) for format in FORMATS]
            report.publish("readers", f"Reading {args.rows:,} x {DIM} float32 from the page cache", results)
        if "adapters" in args.parts:
            results = _adapters(args.nodes, Path(name))
            report.publish("adapters", f"One search for {K} of {args.nodes:,} documents", results)
