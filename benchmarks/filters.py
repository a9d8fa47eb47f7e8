"""Filtered search against LanceDB and faiss with a selector."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

import bitsieve
from benchmarks import lance, peers
from benchmarks.datasets import Dataset, K, recall
from benchmarks.metadata import columns, row_numbers
from benchmarks.report import Row, note, ratio

SHARES = (0.5, 0.05, 0.001, 0.00001)
TARGET = 0.95
LEAST_QUERIES = 10
Window = tuple[str, int, int]  # column, lowest rank kept, first rank left out
Filtered = Callable[[np.ndarray, Window], Any]
Ladder = list[tuple[str, Filtered]]  # one method at rising effort


@dataclass(frozen=True)
class Case:
    queries: np.ndarray
    windows: list[Window]  # one a query
    warm_up: Window
    truth: np.ndarray

    def trial(self, search: Filtered, budget: float) -> Row:
        """One pass only, since a second would find every filter cached."""
        search(self.queries[-1], self.warm_up)
        found, start = [], time.perf_counter()
        for query, window in zip(self.queries, self.windows):
            found.append(search(query, window))
            elapsed = time.perf_counter() - start
            if elapsed > budget and len(found) >= LEAST_QUERIES:
                break
        return {"ms": 1000 * elapsed / len(found), "recall": recall(map(row_numbers, found), self.truth)}

    def fastest(self, ladders: list[Ladder], budget: float) -> Row:
        best: Row = {}
        for ladder in ladders:
            for label, search in ladder:
                result = self.trial(search, budget)
                if result["ms"] > best.get("ms", np.inf):
                    break
                if result["recall"] >= TARGET:
                    best = result | {"how": label}
                    break
        return best


def cases(data: Dataset, ranks: dict[str, np.ndarray], count: int) -> Iterator[tuple[Row, Case]]:
    queries, rng = data.queries[:count], np.random.default_rng(0)
    scores = queries @ data.base.T
    for column, rank in ranks.items():
        by_rank = np.argsort(rank)
        for share in SHARES:
            width = max(1, round(share * data.rows))
            for kind in ("new", "repeated"):
                lows = rng.integers(data.rows - width, size=count + 1) * (kind == "new")
                *windows, warm_up = [(column, low, low + width) for low in lows.tolist()]
                truth = []
                for score, (_, low, high) in zip(scores, windows):
                    kept, k = by_rank[low:high], min(K, width)
                    truth.append(kept[np.argpartition(score[kept], -k)[-k:]])
                label = {"column": column, "kept": f"{100 * share:g}%", "filter": kind}
                yield label, Case(queries, windows, warm_up, np.array(truth))


def faiss_ladders(data: Dataset, ranks: dict[str, np.ndarray]) -> tuple[Ladder, list[Ladder]]:
    """An exact search of the matches, and the approximate indexes."""
    import faiss

    def load(name: str) -> Any:
        if not peers.built(name, data):
            peers.build_and_save(name, data)
        return peers.PEERS[name].load(peers.folder_of(name, data), data.base)

    ivf, hnsw = load("faiss-ivf-pq"), load("faiss-hnsw")

    @lru_cache(1)  # a repeated filter reuses its selector, and a new one pays for making it
    def selector(window: Window, listed: bool) -> Any:
        column, low, high = window
        mask = (ranks[column] >= low) & (ranks[column] < high)
        if listed:
            return faiss.IDSelectorArray(np.flatnonzero(mask))
        return faiss.IDSelectorBitmap(np.packbits(mask, bitorder="little"))

    def exact(query: np.ndarray, window: Window) -> Any:
        params = faiss.SearchParameters(sel=selector(window, True))
        return ivf.refine_index.search(query[None], K, params=params)[1][0]

    def lists(probes: int, query: np.ndarray, window: Window) -> Any:
        inner = faiss.SearchParametersIVF(sel=selector(window, False), nprobe=probes)
        params = faiss.IndexRefineSearchParameters(k_factor=8, base_index_params=inner)
        return ivf.search(query[None], K, params=params)[1][0]

    def graph(ef: int, query: np.ndarray, window: Window) -> Any:
        params = faiss.SearchParametersHNSW(sel=selector(window, False), efSearch=ef)
        return hnsw.search(query[None], K, params=params)[1][0]

    efforts = [2**power for power in range(6, 13)]
    ladders = [
        [(f"{name} {n}", partial(f, n)) for n in efforts] for name, f in (("IVF", lists), ("HNSW", graph))
    ]
    return [("exact", exact)], ladders


def lance_ladders(table: Any) -> tuple[Ladder, list[Ladder]]:
    def search(probes: int | None, refine: int, query: np.ndarray, window: Window) -> Any:
        column, low, high = window
        return lance.search(table, query, f"`{column}` >= {low} AND `{column}` < {high}", probes, refine)

    steps = [(32, 4), (96, 6), (256, 8), (1024, 16)]
    return [("exact", partial(search, None, 1))], [[(f"IVF {n}", partial(search, n, r)) for n, r in steps]]


def compare(path: Path, data: Dataset, count: int, budget: float) -> list[Row]:
    given = columns(data)
    ranks = {name: given["metadata"][name].to_numpy() for name in given["metadata"].column_names}
    rivals = {
        "faiss": faiss_ladders(data, ranks),
        "LanceDB": lance_ladders(lance.open_table(lance.table_path(data, **given))),
    }
    rows = []
    with bitsieve.open(path, threads=1) as index:

        def search(query: np.ndarray, window: Window) -> Any:
            column, low, high = window
            return index.search(query, k=K, where={column: {"$gte": low, "$lt": high}}).ids

        index.search(data.queries, k=K)
        for row, case in cases(data, ranks, count):
            note(f"filter {row}")
            # Compile and page in the rescoring rows, under filters that the timed pass does not use.
            for query, (column, low, high) in zip(case.queries, case.windows):
                search(query, (column, low + 1, high + 1))
            mine, times = case.trial(search, np.inf), []
            row |= {"recall": mine["recall"], "ours ms": mine["ms"]}
            few = case.warm_up[2] - case.warm_up[1] < 0.01 * data.rows
            for name, (exact, ladders) in rivals.items():
                # The likely winner goes first, so that the others are dropped as soon as they are slower.
                best = case.fastest([exact, *ladders] if few else [*ladders, exact], budget)
                row |= {f"{name} ms": best.get("ms"), f"{name} by": best.get("how")}
                times += [best["ms"]] if best else []
            rows.append(row | {"ratio": ratio(min(times, default=None), mine["ms"]), "goal": 2})
    return rows
