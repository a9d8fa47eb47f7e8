"""Recall and nDCG for the bytes, on rows and queries that no code was fitted on, and the cost of encoding."""

import time
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

import faiss
import numpy as np
import rabitqlib
import turbovec
from threadpoolctl import threadpool_limits

import bitsieve
from benchmarks import folders, report
from benchmarks.datasets import Dataset, recall
from benchmarks.report import Row
from bitsieve.codes.codec import Codec, code_bytes
from bitsieve.relevance import mean_ndcg

HALF_ROWS, QUERIES, SHORTLIST = 8000, 1000, 40
NESTED_BYTES = (16, 32, 44, 64, 76)
JUDGED = ("scifact", "squad")

Scores = Callable[[np.ndarray, np.ndarray], np.ndarray]  # (queries, rows) to estimated scores
Fit = Callable[[np.ndarray], tuple[Scores, int]]  # from training rows, with the bytes a row


def ours(**fields: object) -> Fit:
    def fit(train: np.ndarray) -> tuple[Scores, int]:
        codec = Codec.fit(bitsieve.Plan.from_dict({"partitions": 0} | fields), "cosine", train)
        mean = codec.transform.state["mean"]

        def scores(queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
            """What the scan estimates; tests/engine/test_scans.py holds it to this."""
            decoded = codec.decode(codec.encode(rows), np.zeros(len(rows), int))
            return (queries - mean) @ decoded.T + rows @ mean

        return scores, code_bytes(codec.plan, "cosine")

    return fit


def signs(train: np.ndarray) -> tuple[Scores, int]:
    return lambda queries, rows: np.sign(queries) @ np.sign(rows).T, train.shape[1] // 8


def scattered(scores: np.ndarray, ids: np.ndarray, rows: int) -> np.ndarray:
    full = np.full((len(ids), rows), -np.inf, np.float32)
    np.put_along_axis(full, ids.astype(np.int64), scores, axis=1)
    return full


def balanced_axes(train: np.ndarray, parts: int) -> np.ndarray:
    """Parametric OPQ (Ge et al. 2013): principal axes dealt back and forth to the subspaces."""
    axes = np.linalg.eigh(np.cov(train.T))[1].T[::-1]
    deal = np.arange(len(axes)).reshape(-1, parts)
    deal[1::2] = deal[1::2, ::-1].copy()
    return axes[deal.T.ravel()].astype(np.float32)


def faiss_codes(factory: str) -> Fit:
    def fit(train: np.ndarray) -> tuple[Scores, int]:
        index = faiss.index_factory(train.shape[1], factory)
        if factory.startswith("OPQ"):  # 50 rounds from a random start, the default, take many minutes
            rotation, codes = (
                faiss.downcast_VectorTransform(index.chain.at(0)),
                faiss.downcast_index(index.index),
            )
            faiss.copy_array_to_vector(balanced_axes(train, rotation.M).ravel(), rotation.A)
            rotation.niter, rotation.niter_pq_0, rotation.niter_pq, codes.pq.cp.niter = 3, 4, 2, 10
        index.train(train)

        def scores(queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
            index.add(rows)
            distances, ids = index.search(queries, SHORTLIST)
            return scattered(1 - distances / 2, ids, len(rows))

        return scores, index.sa_code_size()

    return fit


def rabitqlib_codes(bits: int) -> Fit:
    def fit(train: np.ndarray) -> tuple[Scores, int]:
        def scores(queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
            index = rabitqlib.IvfIndex(train.shape[1], 1, nbits=bits, seed=0)
            index.train(train)
            index.add(rows)
            ids, distances = index.search(queries, SHORTLIST, 1)
            return scattered(1 - distances / 2, ids, len(rows))

        return scores, bits * train.shape[1] // 8

    return fit


def turbovec_codes(bits: int) -> Fit:
    def fit(train: np.ndarray) -> tuple[Scores, int]:
        def scores(queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
            index = turbovec.TurboQuantIndex(dim=train.shape[1], bit_width=bits)
            index.add(rows)
            return scattered(*index.search(queries, SHORTLIST), len(rows))

        return scores, bits * train.shape[1] // 8

    return fit


def methods(dim: int, parts: list[str]) -> list[tuple[str, Fit]]:
    chosen = [("sign bits", signs), ("rabitq", ours(encoding="rabitq"))]
    chosen += [
        ("nested", ours(encoding="nested", code_bytes=size)) for size in NESTED_BYTES if size < dim // 8
    ]
    for bits in (1, 2, 4) if "peers" in parts else ():
        size = bits * dim // 8
        chosen += [("nested", ours(encoding="nested", code_bytes=size)), ("rabitqlib", rabitqlib_codes(bits))]
        chosen += [("faiss RaBitQ", faiss_codes(f"RR,RaBitQ{bits}"))]
        chosen += [("turbovec", turbovec_codes(bits))] * (bits > 1)
        chosen += [("faiss OPQ+PQ", faiss_codes(f"OPQ{size},PQ{size}np"))]
    return chosen


def measure(folder: Path, parts: list[str]) -> list[Row]:
    """Judged sets are scored whole, each half by a code fitted on the other; the rest, on one half."""
    base, queries = (np.load(folder / f"{part}.npy", mmap_mode="r") for part in ("base", "queries"))
    base, queries = base[: 2 * HALF_ROWS].astype(np.float32), queries[:QUERIES].astype(np.float32)
    qrels, halves = folder / "qrels.tsv", np.array_split(np.random.default_rng(0).permutation(len(base)), 2)
    folds = [halves, halves[::-1]] if qrels.exists() else [halves]
    scored = np.concatenate([held_out for _, held_out in folds])
    exact = queries @ base[scored].T
    truth = np.argsort(-exact, axis=1)[:, :10]

    def ndcg(ranked: np.ndarray) -> float:
        ids, query_ids = ((folder / f"{name}.txt").read_text().split() for name in ("ids", "query_ids"))
        return mean_ndcg(np.array(ids, object)[scored[ranked]], qrels, query_ids[: len(queries)])

    rows = []
    for name, fit in methods(base.shape[1], parts):
        fitted = [(*fit(base[train]), held_out) for train, held_out in folds]
        estimates = np.hstack([scores(queries, base[held_out]) for scores, _, held_out in fitted])
        best = np.argsort(-estimates, axis=1, kind="stable")[:, :SHORTLIST]
        rescored = np.take_along_axis(
            best, np.argsort(-np.take_along_axis(exact, best, 1), axis=1)[:, :10], 1
        )
        row = {"code": name, "bytes": fitted[0][1], "recall": recall(best[:, :10], truth)}
        if qrels.exists():
            row |= {
                "nDCG share": ndcg(best[:, :10]) / ndcg(truth),
                "rescoring 40": ndcg(rescored) / ndcg(truth),
            }
        rows.append(row)
    return rows


def costs() -> list[Row]:
    """One thread. faiss's time to encode does not depend on how well its rotation is trained."""
    base, rows = np.load(folders.real_data() / "dictionary-1024" / "base.npy").astype(np.float32), []

    def seconds(call: Callable[[], object]) -> float:
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    with threadpool_limits(1):
        for size in (32, 64, 128, 256):
            plan = bitsieve.Plan("nested", code_bytes=size, partitions=0)
            codec, peer = Codec.fit(plan, "cosine", base[:300]), faiss.index_factory(1024, f"RR,PQ{size}np")
            peer.train(base[:512])
            parts = np.array_split(base[:8000], 16)
            mine = seconds(lambda: [codec.encode(part) for part in parts])  # noqa: B023
            theirs = seconds(lambda: peer.sa_encode(base[:8000]))  # noqa: B023
            fit = seconds(lambda: Codec.fit(plan, "cosine", base))  # noqa: B023
            rows.append(
                {
                    "bytes": size,
                    "fit s": fit,
                    "state KB": codec.nbytes / 1e3,
                    "encode vs faiss": theirs / mine,
                }
            )
    return rows


def run(args: Namespace) -> None:
    real = {name: folders.real_data() / name for name in (*JUDGED, "dictionary-1024")}
    sets = real | {"minilm": Dataset.named("dictionary").folder} | {path.name: path for path in args.more}
    for name in [*args.sets, *(path.name for path in args.more)]:
        report.publish(f"codes-{name}", f"{name}: by the codes alone", measure(sets[name], args.parts))
    if "costs" in args.parts:
        report.publish("codes-costs", "Nested codes at 1,024 dimensions", costs())
