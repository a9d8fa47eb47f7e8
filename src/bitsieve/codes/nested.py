"""Nested codes: overlapping 16-entry codebooks over the principal components, strongest first.

Nibble j adds one of 16 short vectors to the components from `starts[j]` on. Windows crowd where
variance is high and thin out where it is low. Because they overlap, a beam search finds better codes
than rounding each window alone. Decoding stays linear, so the scan is one table lookup a nibble.
"""

import functools
from typing import Any

import numpy as np

from bitsieve.codes import spectrum
from bitsieve.codes.encoding import Encoding, lengths, nibble_order, pad_columns, ratio, round_up
from bitsieve.codes.int8 import to_int8
from bitsieve.kernels.beam import BEAM, PATHS_SIZE, WINDOW, search_codes, sum_entries
from bitsieve.kernels.encode import project_rows
from bitsieve.kernels.layout import FACTOR_BYTES, LONG_FACTORS, NIBBLES, SHORT_FACTORS, Projection
from bitsieve.kernels.workspace import aligned_copy, aligned_zeros
from bitsieve.plan import Plan, whole_number
from bitsieve.simd.target import LOOKUP_GROUP

_ROUNDS, _ROUND_ROWS = 12, 2048
_WIDE_BEAM_BITS = 0.5  # a dimension; longer codes take half the beam, for twice the speed
_MOMENTUM = 0.5
_TRUST = 0.8  # discounts are raised to this power; at 1, searches derail at high rates


class Nested(Encoding):
    """`plan.code_bytes` counts the factors too, and is rounded down to a multiple of four."""

    name, scan, options, training_rows = "nested", NIBBLES, ("code_bytes",), 12288
    centers = rotates = residual = projects = True

    def __init__(self, width: int, plan: Plan) -> None:
        super().__init__(width, plan)
        wanted = plan.code_bytes or max(8, 3 * width // 32 + 4)
        self._row_bytes = whole_number("code_bytes of nested", wanted, 8, max(8, width + 4)) // 4 * 4
        self._factors = SHORT_FACTORS if 4 * (self._row_bytes - 8) <= width else LONG_FACTORS
        self.code_bytes = self._row_bytes - FACTOR_BYTES[self._factors]

    def sizes(self) -> dict[str, int]:
        return {"code_bytes": self._row_bytes}

    def factors(self, metric: str, offsets: bool) -> int:
        return self._factors

    def fit(self, rows: np.ndarray) -> None:
        self.fit_to(*spectrum.principal_axes(rows))

    def fit_to(self, variances: np.ndarray, axes: np.ndarray) -> None:
        """Train on Gaussian rows, which leaves nothing of the sample to overfit but its covariance."""
        random, spare = np.random.default_rng(0), max(0, WINDOW - len(variances))
        variances, axes = (
            np.pad(variances, (0, spare), constant_values=1e-3),
            np.pad(axes, ((0, spare), (0, 0))),
        )
        importance = spectrum.importance(variances)
        starts, bits = spectrum.windows(variances * importance, 2 * self.code_bytes, WINDOW)
        kept = starts[-1] + WINDOW
        books, errors = _first_books(variances[:kept], starts, bits, random)
        vars(self).pop("_projection", None)
        self.state = state = {
            **dict(zip(("projection", "projection_scales"), to_int8(axes[:kept]))),
            "starts": starts.astype(np.int32),
            "books": books,
            "importance": importance[:kept],
            "tail_importance": ratio(
                variances[kept:] @ importance[kept:], variances[kept:].sum(keepdims=True)
            ),
            "length": lengths(np.sqrt(variances * importance)[None, :kept]),
        }
        state["weights"], step = self._weights(errors), np.zeros_like(books)
        for rounds_left in reversed(range(_ROUNDS)):
            rows = random.standard_normal((_ROUND_ROWS, kept), np.float32) * np.sqrt(variances[:kept])
            rows *= ratio(state["length"], np.sqrt(np.vecdot(rows * state["importance"], rows)))[:, None]
            chosen = self._search(rows)
            missed = rows - self._components(_packed(chosen))
            centred = np.lib.stride_tricks.sliding_window_view(
                (missed - missed.mean(axis=0)).T.copy(), WINDOW, 0
            )
            members = [(entries[:, None] == np.arange(16)).astype(np.float32) for entries in chosen.T]
            pull = np.stack(
                [centred[start].T @ each / (each.sum(axis=0) + 1) for start, each in zip(starts, members)]
            )
            step = pull + _MOMENTUM * step if rounds_left > 2 else pull / 2
            state["books"] = state["books"] + step
            state["weights"] = self._weights(missed.var(axis=0) + 1e-9)

    def encode(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._encode(rows)[:2]

    def encode_along(
        self, rows: np.ndarray, directions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        codes, scales, components = self._encode(rows)
        return codes, scales, np.vecdot(directions, components) * scales

    def _encode(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Codes, scales, and the unscaled components that the codes stand for."""
        state, projected = self.state, self.project(rows)
        weighted = projected * state["importance"]
        energy, left_out = (
            np.vecdot(weighted, projected),
            np.vecdot(rows, rows) - np.vecdot(projected, projected),
        )
        # Give every row the weighted length that the books expect; its scale undoes that.
        projected *= ratio(state["length"], np.sqrt(energy))[:, None]
        codes = _packed(self._search(projected))
        components, energy = self._components(codes), energy + state["tail_importance"] * left_out.clip(min=0)
        # RaBitQ's unbiased scale, but in the weighted inner product. The floor bounds it for odd rows.
        along = np.maximum(np.vecdot(weighted, components), 0.1 * np.sqrt(energy) * state["length"])
        return codes, ratio(energy, along), components

    def decode(self, codes: np.ndarray, scales: np.ndarray) -> np.ndarray:
        """Also decodes a prefix of each code."""
        axes = self.state["projection"] * self.state["projection_scales"][:, None]
        return (self._components(np.ascontiguousarray(codes)) * scales[:, None]) @ axes

    def project(self, rows: np.ndarray) -> np.ndarray:
        projection = self._projection
        out = np.empty((round_up(len(rows), LOOKUP_GROUP), len(projection.scales)), np.float32)
        spare = aligned_zeros(2 * projection.stride + 128, np.float32)
        project_rows(projection.address, np.ascontiguousarray(rows), spare, out)
        return out[: len(rows), : projection.components]

    def table_fields(self) -> dict[str, Any]:
        state, order = self.state, nibble_order(2 * self.code_bytes)
        return {
            "table_bytes": 16 * len(order),
            "tables": len(order),
            "entries": 16,
            "span": WINDOW,
            "starts": state["starts"][order],
            "book": aligned_copy(state["books"][order]),
            "book_stride": 16 * WINDOW,
            "projection": self._projection,
        }

    @functools.cached_property
    def _projection(self) -> Projection:
        matrix, scales = self.state["projection"], self.state["projection_scales"]
        lines = pad_columns(pad_columns(matrix, 64).view(np.uint32).T, 32)
        return Projection(
            components=len(matrix),
            width=self.width,
            stride=4 * len(lines),
            blocks=aligned_copy(lines.reshape(len(lines), -1, 32).transpose(1, 0, 2)),
            scales=pad_columns(scales[None], 32)[0],
        )

    def _search(self, projected: np.ndarray) -> np.ndarray:
        """(n, nibbles) entries."""
        starts, books, weights = (self.state[name] for name in ("starts", "books", "weights"))
        weighted = books * weights[:, :, None]
        pulls = np.concatenate([2 * weighted, -(weighted * books).sum(axis=1, keepdims=True)], axis=1)
        if spare_rows := -len(projected) % 16:
            projected = np.vstack([projected, np.zeros((spare_rows, projected.shape[1]), np.float32)])
        tiles = projected.reshape(-1, 16, projected.shape[1]).transpose(0, 2, 1).copy()
        chosen, trail = (
            np.empty((len(tiles), len(starts), 16), np.uint8),
            np.empty(16 * BEAM * len(starts), np.uint8),
        )
        spare = aligned_zeros(PATHS_SIZE + 16 * BEAM, np.float32)
        beam = BEAM if 8 * self.code_bytes <= _WIDE_BEAM_BITS * self.width else BEAM // 2
        search_codes(
            tiles, starts, books, pulls.transpose(0, 2, 1).copy(), weights, beam, spare, trail, chosen
        )
        return chosen.transpose(0, 2, 1).reshape(-1, len(starts))[: len(projected) - spare_rows]

    def _components(self, codes: np.ndarray) -> np.ndarray:
        components = np.zeros((len(codes), len(self.state["importance"])), np.float32)
        starts = self.state["starts"][: 2 * codes.shape[1]]
        sum_entries(codes, starts, self.state["books"].transpose(0, 2, 1).copy(), components)
        return components

    def _weights(self, errors: np.ndarray) -> np.ndarray:
        """What an error costs once nibble j is chosen: less where later nibbles can still repair it."""
        starts, variances = self.state["starts"], self.state["books"].var(axis=2)
        weights, still_open = np.empty_like(variances), errors.copy()
        for j in reversed(range(len(starts))):
            window = slice(starts[j], starts[j] + WINDOW)
            weights[j] = self.state["importance"][window] * (errors[window] / still_open[window]) ** _TRUST
            still_open[window] += variances[j]
        return weights


def _packed(chosen: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(chosen[:, ::2] | chosen[:, 1::2] << 4)


def _first_books(
    variances: np.ndarray, starts: np.ndarray, bits: np.ndarray, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Random books as large as the variance that they should remove, and the variance that they leave."""
    noise = random.standard_normal((len(starts), 16, WINDOW))
    books = 4 * np.linalg.qr(noise - noise.mean(axis=1, keepdims=True))[0].transpose(0, 2, 1)
    left = variances.copy()
    for book, start, spent in zip(books, starts, bits):
        window, share = left[start : start + WINDOW], spectrum.share_left(spent)
        book *= np.sqrt(window * (1 - share))[:, None]
        window *= share
    return np.ascontiguousarray(books, np.float32), left + 1e-9
