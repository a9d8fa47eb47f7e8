"""What every encoding provides."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np

from bitsieve.kernels.layout import BLOCK_ROWS, FACTOR_BYTES, LONG_FACTORS, NO_FACTORS, SCALE, Code
from bitsieve.plan import Plan

State = dict[str, np.ndarray]


def round_up(value: int, step: int) -> int:
    return -(-value // step) * step


def pad_columns(rows: np.ndarray, step: int) -> np.ndarray:
    """Contiguous rows, widened with zeros to a multiple of `step`."""
    extra = -rows.shape[1] % step
    return np.pad(rows, ((0, 0), (0, extra))) if extra else np.ascontiguousarray(rows)


def lengths(rows: np.ndarray) -> np.ndarray:
    return np.sqrt(np.vecdot(rows, rows))


def ratio(above: Any, below: np.ndarray) -> np.ndarray:
    """`above / below`, and zero where `below` is."""
    return np.divide(above, below, out=np.zeros_like(below), where=below > 1e-37)


class Encoding(ABC):
    """Codes rows of `width` values. A code stands for `scale * direction`, with one scale a row.

    To add one, subclass this in a new file and list it in `registry.ENCODINGS`.
    """

    name: ClassVar[str]
    scan: int  # which loop scores it
    code_bytes: int  # without factors
    planes = 1
    options: ClassVar[tuple[str, ...]] = ()  # the sizes in a Plan that apply
    centers: ClassVar[bool] = False  # defaults of Plan.center and Plan.rotate
    rotates: ClassVar[bool] = False
    residual: ClassVar[bool] = False  # whether it codes a row relative to its list's centroid
    exact: ClassVar[bool] = False  # whether users choose it for exact search
    projects: ClassVar[bool] = False
    scaled: ClassVar[bool] = True
    training_rows: ClassVar[int] = 0

    def __init__(self, width: int, plan: Plan) -> None:
        self.width = width
        self.state: State = {}

    def fit(self, rows: np.ndarray) -> None:  # noqa: B027
        """Learn `self.state` from a sample of up to `training_rows` rows."""

    @abstractmethod
    def encode(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(n, width) float32 to codes, (n, code_bytes) uint8, and scales, (n,) float32."""

    @abstractmethod
    def decode(self, codes: np.ndarray, scales: np.ndarray) -> np.ndarray:
        """The (n, width) rows whose dot products with a query the scan estimates."""

    def project(self, rows: np.ndarray) -> np.ndarray:
        """With `projects`: rows in the encoding's own basis, which is cheaper to decode into."""
        return rows

    def encode_along(
        self, rows: np.ndarray, directions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """As `encode`, and each decoded row's product with its projected direction."""
        codes, scales = self.encode(rows)
        return codes, scales, np.vecdot(directions, self.decode(codes, scales))

    def sizes(self) -> dict[str, int]:
        """The values of `options`, with defaults filled in."""
        return {option: getattr(self, option) for option in self.options}

    def factors(self, metric: str, offsets: bool) -> int:
        """How a row's scale and, if there are any, offset are stored."""
        if offsets:
            return LONG_FACTORS
        return SCALE if self.scaled else NO_FACTORS

    def table_fields(self) -> dict[str, Any]:
        """The fields of `Code` that say how a query becomes its table."""
        return {"table_bytes": 4 * round_up(self.width + 3, 16)}

    @property
    def words(self) -> int:
        return round_up(self.code_bytes, 4) // 4

    def describe(self, factors: int = NO_FACTORS, scale: float = 1, offset: float = 0) -> Code:
        return Code(
            scan=self.scan,
            width=self.width,
            lines=self.words // self.planes,
            planes=self.planes,
            factors=factors,
            scale=scale,
            offset=offset,
            block_bytes=BLOCK_ROWS * (4 * self.words + FACTOR_BYTES[factors]),
            **self.table_fields(),
        )


def nibble_order(nibbles: int) -> np.ndarray:
    """For each table, in the order that the scan reads them, its nibble. Byte i holds 2i (low) and 2i + 1."""
    return np.arange(nibbles).reshape(-1, 4, 2).transpose(0, 2, 1).ravel()
