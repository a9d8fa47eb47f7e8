"""What the embeddings themselves say about how they will compress."""

from dataclasses import dataclass

import numpy as np

from bitsieve.relevance.measures import ratio, recall

SAMPLE_ROWS = 8192
SAMPLE_QUERIES = 256
RANDOM_SUBSETS = 3
NEAR_DUPLICATE = 0.999  # cosine
SHORTEST_PREFIX = 16


@dataclass(frozen=True)
class Truncation:
    dims: int
    prefix_recall: float
    random_recall: float  # of as many dimensions taken at random


@dataclass(frozen=True)
class Diagnosis:
    rows: int  # in the sample
    dim: int
    k: int
    truncations: list[Truncation]
    common_direction: float  # the squared length of the mean unit vector: the cosine of two random rows
    wasted_bits: float  # sign bits minus their entropy
    wasted_bits_centred: float
    top_tenth_variance: float  # held by the tenth of the dimensions that vary most
    directions_for_90: int  # principal components that hold 90% of the variance
    duplicates: int  # rows that repeat an earlier one exactly
    near_duplicates: float  # the share of distinct rows that have a near twin

    def sentences(self) -> dict[str, str]:
        """A heading and a finding for each topic."""
        cuts = [
            f"the first {cut.dims} dims keep {cut.prefix_recall:.0%} (at random, {cut.random_recall:.0%})"
            for cut in self.truncations
        ]
        found = {}
        if cuts:
            lead = 100 * np.mean([cut.prefix_recall - cut.random_recall for cut in self.truncations])
            found["Truncation"] = (
                f"Of the exact top {self.k}, without rescoring, {'; '.join(cuts)}. "
                f"On average a prefix is {abs(lead):.1f} points "
                f"{'ahead of' if lead >= 0 else 'behind'} random dimensions."
            )
        saved = self.wasted_bits - self.wasted_bits_centred
        found["Common direction"] = (
            f"Two rows taken at random have a cosine of about {self.common_direction:.2f}. Lopsided signs "
            f"waste {self.wasted_bits:.0f} of {self.dim:,} sign bits ({self.wasted_bits / self.dim:.0%}); "
            f"after centring they waste {self.wasted_bits_centred:.0f}."
            + (" Centre before taking signs." if saved > 0.05 * self.dim else "")
        )
        found["Variance"] = (
            f"The tenth of the dimensions that vary most hold {self.top_tenth_variance:.0%} of the variance, "
            f"and {self.directions_for_90:,} of {self.dim:,} principal directions hold 90% of it."
            + (" A rotation evens that out for sign bits." if self.top_tenth_variance > 0.2 else "")
        )
        found["Duplicates"] = (
            f"{self.duplicates:,} of {self.rows:,} rows repeat another exactly, and "
            f"{self.near_duplicates:.1%} of the rest have a twin at cosine {NEAR_DUPLICATE} or more. Twins "
            "crowd a shortlist, and swapping one for the other lowers recall without changing what is read."
            if self.duplicates or self.near_duplicates
            else f"None found among {self.rows:,} rows."
        )
        return found


def diagnose(
    vectors: np.ndarray, queries: np.ndarray, *, metric: str = "cosine", k: int = 10, seed: int = 0
) -> Diagnosis:
    """Examine a uniform sample of `vectors` (rows, dim), which may be a memory map."""
    rng = np.random.default_rng(seed)
    rows, queries = _sample(vectors, SAMPLE_ROWS, rng), _sample(queries, SAMPLE_QUERIES, rng)
    unit = _unit(rows)
    coded = unit if metric == "cosine" else rows
    centred = coded - coded.mean(axis=0)
    dim, k = rows.shape[1], min(k, len(rows))
    spectrum = np.linalg.eigvalsh(centred.T @ centred)[::-1].clip(min=0).cumsum()
    variance = np.sort(centred.var(axis=0))[::-1]
    distinct = list({row.tobytes(): at for at, row in enumerate(rows)}.values())
    return Diagnosis(
        rows=len(rows),
        dim=dim,
        k=k,
        truncations=_truncations(rows, queries, metric, k, rng),
        common_direction=float((unit.mean(axis=0) ** 2).sum()),
        wasted_bits=_wasted_bits(coded),
        wasted_bits_centred=_wasted_bits(centred),
        top_tenth_variance=float(ratio(variance[: max(round(dim / 10), 1)].sum(), variance.sum())),
        directions_for_90=int(np.searchsorted(spectrum, 0.9 * spectrum[-1])) + 1,
        duplicates=len(rows) - len(distinct),
        near_duplicates=_twinned(unit[distinct], rng),
    )


def _sample(rows: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    picked = np.sort(rng.choice(len(rows), min(most, len(rows)), replace=False))
    return np.ascontiguousarray(rows[picked], np.float32)


def _unit(rows: np.ndarray) -> np.ndarray:
    return ratio(rows, np.linalg.norm(rows, axis=1, keepdims=True))


def _truncations(
    rows: np.ndarray, queries: np.ndarray, metric: str, k: int, rng: np.random.Generator
) -> list[Truncation]:
    def nearest(columns: slice | np.ndarray) -> np.ndarray:
        part = rows[:, columns] if isinstance(columns, slice) else rows.take(columns, axis=1)
        scores = queries[:, columns] @ (_unit(part) if metric == "cosine" else part).T
        if metric == "l2":
            scores -= (part**2).sum(axis=1) / 2
        return np.argpartition(-scores, k - 1, axis=1)[:, :k]

    dim, exact = rows.shape[1], nearest(slice(None))
    found = []
    for dims in (dim >> halvings for halvings in range(1, 5) if dim >> halvings >= SHORTEST_PREFIX):
        subsets = [nearest(np.sort(rng.choice(dim, dims, replace=False))) for _ in range(RANDOM_SUBSETS)]
        prefix, random = recall(nearest(slice(dims)), exact), recall(np.array(subsets), exact)
        found.append(Truncation(dims, float(prefix.mean()), float(random.mean())))
    return found


def _wasted_bits(rows: np.ndarray) -> float:
    positive = (rows > 0).mean(axis=0).clip(1e-12, 1 - 1e-12)
    return float((1 + positive * np.log2(positive) + (1 - positive) * np.log2(1 - positive)).sum())


def _twinned(unit: np.ndarray, rng: np.random.Generator) -> float:
    close = _sample(unit, 2 * SAMPLE_QUERIES, rng) @ unit.T >= NEAR_DUPLICATE
    return float((close.sum(axis=1) > 1).mean())  # every row is close to itself
