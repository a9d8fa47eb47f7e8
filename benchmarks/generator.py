"""Any number of 1024-dimension rows that resemble the real `dictionary-1024` set.

A row is a random blend of real rows ("seeds"): an anchor, one of the anchor's neighbours, and a little
of several unrelated seeds. The blend keeps the real set's topics and curved neighbourhoods, which Gaussian
noise lacks. The anchor gives under half of the variance, so rows that share one are not near-duplicates.
Blending is linear, so the map that restores the real covariance is applied once, to the seeds.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numba
import numpy as np

from benchmarks import folders
from benchmarks.datasets import chunks, nearest

CHUNK = 10_000


@dataclass(frozen=True)
class Recipe:
    """Weights were chosen with `python -m benchmarks resemblance`."""

    stream: int  # keeps the random numbers of rows and queries apart
    anchor: float
    reach: int = 32  # neighbours to draw from
    neighbours: int = 1
    strangers: int = 10
    noise: float = 0.42


RECIPES = {"base": Recipe(stream=0, anchor=1.3), "queries": Recipe(stream=1, anchor=6.0, noise=0.3)}


def real(part: str) -> np.ndarray:
    return np.load(folders.real_data() / "dictionary-1024" / f"{part}.npy").astype(np.float32)


@numba.njit(nogil=True, fastmath=True)
def _blend(table: np.ndarray, picks: np.ndarray, weights: np.ndarray) -> np.ndarray:
    rows = np.zeros((len(picks), table.shape[1]), np.float32)
    for i in range(len(picks)):
        row = rows[i]
        for j in range(picks.shape[1]):
            seed, weight = table[picks[i, j]], weights[i, j]
            for d in range(len(row)):
                row[d] += weight * seed[d]
    return rows


def _covariance_power(rows: np.ndarray, power: float) -> np.ndarray:
    values, vectors = np.linalg.eigh((rows.T @ rows / len(rows)).astype(np.float64))
    # The floor stops directions that the seeds barely span from being blown up.
    return (vectors * np.maximum(values, 1e-3 * values.mean()) ** power) @ vectors.T


@dataclass(frozen=True)
class Generator:
    recipe: Recipe
    mean: np.ndarray  # (dim,)
    table: np.ndarray  # (seeds, dim), centred
    graph: np.ndarray  # (seeds, reach)

    @classmethod
    def fit(cls, seeds: np.ndarray, graph: np.ndarray, recipe: Recipe) -> "Generator":
        mean = seeds.mean(0)
        centred = seeds - mean
        raw = cls(recipe, mean, centred, graph)
        blends = np.vstack([raw._offsets(i) for i in range(3)])
        recolour = _covariance_power(blends, -0.5) @ _covariance_power(centred, 0.5)
        return replace(raw, table=raw.table @ recolour.astype(np.float32))

    def _offsets(self, chunk: int) -> np.ndarray:
        recipe, seeds = self.recipe, len(self.graph)
        rng = np.random.default_rng([recipe.stream, chunk])
        anchors = rng.integers(seeds, size=(CHUNK, 1))
        near = self.graph[anchors, rng.integers(recipe.reach, size=(CHUNK, recipe.neighbours))]
        far = rng.integers(seeds, size=(CHUNK, recipe.strangers))
        weights = np.hstack(
            [
                np.full(anchors.shape, recipe.anchor),
                rng.uniform(0.5, 1.5, near.shape),
                rng.choice([-recipe.noise, recipe.noise], far.shape),
            ]
        )
        return _blend(self.table, np.hstack([anchors, near, far]), weights.astype(np.float32))

    def chunk(self, number: int) -> np.ndarray:
        """(CHUNK, dim) unit rows that depend only on `number`."""
        rows = self._offsets(number)
        rows += self.mean
        rows /= np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]
        return rows

    def stream(self, rows: int) -> Iterator[np.ndarray]:
        for start in range(0, rows, CHUNK):
            yield self.chunk(start // CHUNK)[: rows - start]

    def take(self, rows: int) -> np.ndarray:
        return np.vstack(list(self.stream(rows)))


@cache
def fitted(part: str) -> Generator:
    """The generator of "base" or "queries"."""
    recipe, path = RECIPES[part], folders.cache() / "generated" / f"generator-{part}.npz"
    if not path.exists():
        seeds = real(part)
        graph = np.vstack(
            [nearest(rows, [seeds], recipe.reach + 1).ids[:, 1:] for rows in chunks(seeds, 1000)]
        )
        made = Generator.fit(seeds, graph, recipe)
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, mean=made.mean, table=made.table, graph=made.graph)
    return Generator(recipe, **np.load(path))


def save(folder: Path, rows: int, queries: int) -> None:
    generator = fitted("base")
    np.save(folder / "queries.npy", fitted("queries").take(queries))
    with open(folder / "base.part", "wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (rows, len(generator.mean))}
        np.lib.format.write_array_header_1_0(file, header)
        for chunk in generator.stream(rows):
            chunk.tofile(file)
    (folder / "base.part").rename(folder / "base.npy")
