import zlib

import numpy as np
import pytest


class Words:
    """An embedder that needs no model: the sum of a fixed random vector for each word."""

    def __init__(self, dim=48, seed=0, fail_after=None):
        self.dim, self.seed, self.fail_after, self.seen = dim, seed, fail_after, []

    def __call__(self, texts):
        if self.fail_after is not None and len(self.seen) > self.fail_after:
            raise KeyboardInterrupt
        self.seen += texts
        return [sum(map(self._word, text.lower().split() or ["empty"])) for text in texts]

    def _word(self, word):
        return np.random.default_rng([self.seed, zlib.crc32(word.encode())]).standard_normal(self.dim)


@pytest.fixture
def words():
    return Words
