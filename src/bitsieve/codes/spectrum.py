"""Where a sample's variance lies, and how a budget of bits is best spread over it."""

import numpy as np

from bitsieve.codes.encoding import lengths, ratio, round_up

_SHRINK = 0.1  # the share of variance spread evenly, for topics that the sample lacks
_EFFICIENCY = 0.85  # what a bit achieves, as a share of the ideal 6 dB
_SIGN_ERROR = np.pi / 2 - 1  # of 1-bit RaBitQ, as a share of a row's squared length


def principal_axes(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The variances, with mean 1, that unseen rows will have, and their axes as rows, strongest first."""
    unit = rows * ratio(1, lengths(rows))[:, None]
    # A sample exaggerates its own spectrum, so measure it on rows that did not choose the axes.
    unseen, seen = unit[::6], np.delete(unit, np.s_[::6], axis=0)
    axes = np.linalg.eigh(seen.T @ seen)[1].T[::-1]
    variances = np.sort(np.square(unseen @ axes.T).sum(axis=0))[::-1] + np.float32(1 / len(axes))
    return (1 - _SHRINK) * variances / variances.mean() + _SHRINK, axes


def importance(variances: np.ndarray) -> np.ndarray:
    """What an error along each axis costs. Queries resemble rows, but only in part."""
    return np.sqrt(variances)


def share_left(bits: np.ndarray) -> np.ndarray:
    """Of a component's variance, after spending so many bits on it."""
    return 4 ** (-_EFFICIENCY * bits)


def _rates(costs: np.ndarray, bits: int) -> np.ndarray:
    """Reverse water-filling: the bits for each component."""
    height = np.log2(costs, dtype=np.float64) / (2 * _EFFICIENCY)
    return np.maximum(height - np.max((np.cumsum(height) - bits) / np.arange(1, len(height) + 1)), 0)


def bytes_to_match_signs(variances: np.ndarray) -> int:
    """The code size at which nested codes should find neighbours as well as 1-bit RaBitQ.

    Equal error would allow less, but near neighbours differ along weak axes more than random rows do.
    The geometric mean of that size and RaBitQ's own fits what real embeddings show.
    """
    costs, size = variances * importance(variances), 4
    while size < len(variances) // 8:
        left = float(costs @ share_left(_rates(costs, 8 * size)))
        if left / (1 - left / costs.sum()) <= _SIGN_ERROR * importance(variances).sum():
            break
        size += 4
    return round_up(int((size * len(variances) / 8) ** 0.5), 4)


def windows(costs: np.ndarray, nibbles: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Where each nibble's window starts, and the bits that it spends on each place in it."""
    rates = _rates(costs, 4 * nibbles)
    ends, middles, stride = np.cumsum(rates) / 4, np.arange(nibbles) + 0.5, width * np.arange(nibbles)
    starts = np.clip(np.searchsorted(ends, middles) - width // 2 + 1, 0, len(rates) - width)
    starts = np.minimum.accumulate(np.minimum(starts - stride, 0)) + stride  # leave no gaps
    places = starts[:, None] + np.arange(width)
    distances = (ends - rates / 8)[places] - middles[:, None]
    bits = np.exp(-0.5 * (distances / np.maximum(rates[places] / 4, 0.6)) ** 2) + 1e-4
    for _ in range(30):  # Sinkhorn scaling: each component gets its rate, and each nibble has four bits
        bits *= rates[places] / (np.bincount(places.ravel(), bits.ravel())[places] + 1e-12)
        bits *= 4 / (bits.sum(axis=1, keepdims=True) + 1e-12)
    return starts, bits
