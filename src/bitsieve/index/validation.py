"""Checks on what users hand in. Each error names the cause and the row."""

import json
from typing import Any

import numpy as np
import pyarrow as pa

from bitsieve.errors import InputError
from bitsieve.kernels.layout import MAX_SQUARED_LENGTH, METRICS, MIN_SQUARED_LENGTH
from bitsieve.plan import Plan
from bitsieve.store.ids import is_text, text_of
from bitsieve.store.records import PRECISION
from bitsieve.store.table import Table

MAX_DIM = 65_536
MAX_ROWS = 1_000_000_000  # slots, two a row and padding, are numbered with 32 bits
MAX_ID_BYTES = 4096


def check_metric(metric: Any) -> str:
    if not isinstance(metric, str) or metric.lower() not in METRICS:
        raise InputError(f"metric must be one of {', '.join(METRICS)}, not {metric!r}")
    return metric.lower()


def check_model(model: Any) -> None:
    if model is not None and not (isinstance(model, str) and model):
        raise InputError(f"model must be a name, not {model!r}")


def check_properties(properties: Any) -> dict[str, Any]:
    """A copy, as it will read back."""
    if properties is not None and not isinstance(properties, dict):
        raise InputError(f"properties must be a dict, not {type(properties).__name__}")
    try:
        return json.loads(json.dumps(properties or {}, allow_nan=False))
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"properties must be JSON values: {error}") from None


def check_vectors(vectors: np.ndarray, dim: int, metric: str, first_row: int = 0, what: str = "row") -> None:
    if vectors.shape[1] != dim:
        raise InputError(f"{what} {first_row} has {vectors.shape[1]} dimensions, but the index has {dim}")
    with np.errstate(all="ignore"):
        squares = np.vecdot(vectors, vectors)
    # A little stricter than the kernel, whose sums round differently.
    bad = ~(squares <= 0.99 * MAX_SQUARED_LENGTH) | (
        (squares < 1.01 * MIN_SQUARED_LENGTH) & (metric == "cosine")
    )
    if not bad.any():
        return
    row = int(bad.argmax())
    if np.isnan(vectors[row]).any():
        problem = "contains NaN"
    elif np.isinf(vectors[row]).any():
        problem = "contains infinity, or a value too large for float32"
    elif squares[row] > 1:
        problem = f"is too long: the limit is {MAX_SQUARED_LENGTH**0.5:.0e}"
    else:
        problem = "is a zero vector, which has no direction under the cosine metric"
    raise InputError(f"{what} {first_row + row} {problem}")


def check_recompression(table: Table, plan: Plan, allow_lossy: bool) -> None:
    if not table.has_originals:
        raise InputError("this index was built with rescore=None, so it has no rows to encode again")
    lower = PRECISION[plan.rescore] < PRECISION[table.format.name]
    if lower and plan.rescore != table.state["plan"]["rescore"] and not allow_lossy:
        raise InputError(
            f"rescore={plan.rescore!r} would replace the stored {table.format.name} rows for good; "
            "pass allow_lossy=True (--allow-lossy) to do that"
        )


def id_type(ids: pa.Array) -> str:
    return "str" if is_text(ids) else "int"


def check_id_type(ids: pa.Array, expected: str | None) -> None:
    if len(ids) and expected not in (None, id_type(ids)):
        raise InputError(f"id {ids[0].as_py()!r} is {id_type(ids)}, but the ids of this index are {expected}")


def check_new_ids(ids: pa.Array, first_row: int) -> None:
    if not is_text(ids):
        return
    text, offsets = text_of(ids)
    sizes = np.diff(offsets)
    if sizes.max() > MAX_ID_BYTES:
        raise InputError(f"the id of row {first_row + sizes.argmax()} is longer than {MAX_ID_BYTES:,} bytes")
    if not text.all():
        row = np.searchsorted(offsets, text.argmin(), side="right") - 1
        raise InputError(f"the id of row {first_row + row} contains a NUL character")
