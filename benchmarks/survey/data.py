"""Rows of any width that nothing in bitsieve was tuned on."""

import numpy as np

from benchmarks.datasets import chunks

QUERIES = 200
_LATENT, _TOPICS = 48, 300


def vectors(count: int, dim: int, seed: int = 0, unit: bool = True) -> np.ndarray:
    """A curved surface with topics of unequal size, plus noise. The seed picks rows, not the surface."""
    fixed, random = np.random.default_rng(dim), np.random.default_rng(seed)
    centres = fixed.standard_normal((_TOPICS, _LATENT), np.float32)
    bend = fixed.standard_normal((_LATENT, dim), np.float32) / np.float32(_LATENT**0.5)
    phases, spectrum = fixed.uniform(0, 6, dim), np.arange(1, dim + 1) ** -0.3
    rows = np.empty((count, dim), np.float32)
    for part in chunks(rows):
        topics = (random.random(len(part)) ** 2 * _TOPICS).astype(int)
        latent = centres[topics] + random.standard_normal((len(part), _LATENT), np.float32)
        np.sin(0.8 * latent @ bend + phases.astype(np.float32), out=part)
        part += random.random(part.shape, np.float32) - np.float32(0.4)
        part *= spectrum.astype(np.float32)
        part /= np.linalg.norm(part, axis=1, keepdims=True)
        if not unit:
            part *= random.uniform(0.8, 1.25, (len(part), 1)).astype(np.float32)
    return rows


def queries(dim: int) -> np.ndarray:
    return vectors(QUERIES, dim, seed=1)
