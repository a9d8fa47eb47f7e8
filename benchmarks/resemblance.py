"""How closely the generated rows resemble the real ones, at the real set's size."""

from argparse import Namespace
from typing import Any

import numpy as np

from benchmarks import generator, report
from benchmarks.datasets import QUERIES, K, chunks, nearest, recall

LISTS = 256


def probes_needed(base: np.ndarray, queries: np.ndarray, truth: np.ndarray) -> float:
    """How many of LISTS k-means lists hold 95% of the true neighbours."""
    import faiss

    kmeans = faiss.Kmeans(base.shape[1], LISTS, niter=8, max_points_per_centroid=64, spherical=True, seed=0)
    kmeans.train(base)
    ranks = np.argsort(np.argsort(-queries @ kmeans.centroids.T))
    homes = (base @ kmeans.centroids.T).argmax(1)
    return float(np.quantile(np.take_along_axis(ranks, homes[truth], 1), 0.95)) + 1


def describe(base: np.ndarray, queries: np.ndarray) -> dict[str, Any]:
    centred = base - base.mean(0)
    spectrum = np.linalg.eigvalsh(centred.T @ centred)[::-1]
    share = np.cumsum(spectrum) / spectrum.sum()
    best = nearest(queries, chunks(base))
    own = nearest(base[:: len(base) // 500], chunks(base), K + 1).scores
    signs = nearest(np.sign(queries), map(np.sign, chunks(base)), 4 * K).ids
    return {
        "length of the mean": float(np.linalg.norm(base.mean(0))),
        **{f"variance in {n} directions": float(share[n - 1]) for n in (10, 100, 300)},
        "query to 1st": float(best.scores[:, 0].mean()),
        "query to 10th": float(best.scores[:, -1].mean()),
        "row to 1st": float(own[:, 1].mean()),
        "row to 10th": float(own[:, -1].mean()),
        f"probes of {LISTS} for 0.95": probes_needed(base, queries, best.ids),
        "sign-bit recall": recall(signs[:, :K], best.ids),
        "the same, rescoring 40": recall(signs, best.ids),
    }


def run(args: Namespace) -> None:
    base, queries = generator.real("base"), generator.real("queries")
    rng = np.random.default_rng(0)
    noise = [rng.standard_normal(rows.shape, np.float32) for rows in (base, queries)]
    sets = {
        "real": describe(base, queries),
        "generated": describe(
            generator.fitted("base").take(len(base)), generator.fitted("queries").take(QUERIES)
        ),
        "Gaussian noise": describe(*(x / np.linalg.norm(x, axis=1, keepdims=True) for x in noise)),
    }
    rows = [{"measure": key} | {name: sets[name][key] for name in sets} for key in sets["real"]]
    report.publish("resemblance", f"Real and generated data at {len(base):,} rows", rows)
