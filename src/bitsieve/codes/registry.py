"""The encodings by name, and what a plan's open choices become for given data."""

from dataclasses import replace

import numpy as np

from bitsieve.codes import spectrum
from bitsieve.codes.binary import Binary
from bitsieve.codes.encoding import Encoding, State, round_up
from bitsieve.codes.floats import Float16, Float32
from bitsieve.codes.int8 import Int8
from bitsieve.codes.nested import Nested
from bitsieve.codes.pq import ProductQuantizer
from bitsieve.codes.rabitq import Rabitq
from bitsieve.errors import InputError
from bitsieve.plan import Plan

ENCODINGS: dict[str, type[Encoding]] = {
    encoding.name: encoding for encoding in (Float32, Float16, Int8, Binary, Rabitq, ProductQuantizer, Nested)
}

_PARTITIONED_ROWS = 20_000  # below this a full scan is about as fast, and half the size
_NESTED_ROWS_A_DIMENSION = 100
_DEFAULT_SPILL = 0.75


def make_encoding(plan: Plan) -> Encoding:
    """The untrained encoding of a resolved plan."""
    return ENCODINGS[plan.encoding](round_up(plan.dims or 0, 32 if plan.rotate else 1), plan)


def list_count(rows: int) -> int:
    """Routing costs time for every list, so past a million rows the lists grow instead."""
    return round_up(int(min(4 * rows**0.5, 4000 * (rows / 1e6) ** 0.35, rows / 80)), 16)


def nested_if_better(plan: Plan, residuals: np.ndarray, rows: int) -> tuple[Plan, State] | None:
    """For `auto`: a fitted nested code in place of a resolved 1-bit `rabitq` plan, if it is clearly better.

    Each query reads the projection, so the index has to be large.
    """
    width = residuals.shape[1]
    if not 256 <= width <= 4096 or rows < _NESTED_ROWS_A_DIMENSION * width or plan.rescore is None:
        return None
    variances, axes = spectrum.principal_axes(residuals)
    size = spectrum.bytes_to_match_signs(variances)
    if size > 0.8 * width / 8:
        return None
    if size > 0.7 * width / 8:  # so small a saving is better spent on accuracy, which halves the rescoring
        size = width // 8
    plan = replace(plan, encoding=Nested.name, bits=None, code_bytes=size + 4)
    encoding = Nested(width, plan)
    encoding.fit_to(variances, axes)
    return plan, encoding.state


def resolve(plan: Plan, dim: int, rows: int) -> Plan:
    """Check a plan and fill in everything that it leaves open, except its search settings."""
    name = Rabitq.name if plan.encoding == "auto" else plan.encoding
    if name not in ENCODINGS:
        raise InputError(f"unknown encoding {name!r}; choose auto, {', '.join(ENCODINGS)}")
    kind = ENCODINGS[name]
    for option in ("bits", "code_bytes"):
        if getattr(plan, option) is not None and option not in kind.options:
            takers = " and ".join(other.name for other in ENCODINGS.values() if option in other.options)
            raise InputError(f"{option} applies to {takers}, not to {name}")
    if plan.dims is not None and plan.dims > dim:
        raise InputError(f"dims is {plan.dims}, but the vectors have only {dim} dimensions")
    lists = plan.partitions
    if lists == "auto":
        lists = 0 if kind.exact or rows < _PARTITIONED_ROWS else list_count(rows)
    lists = min(lists, rows // 8)
    plan = replace(
        plan,
        encoding=name,
        dims=plan.dims or dim,
        center=kind.centers if plan.center is None else plan.center,
        rotate=kind.rotates if plan.rotate is None else plan.rotate,
        partitions=lists if lists > 1 else 0,
        spill=0 if lists <= 1 else _DEFAULT_SPILL if plan.spill is None else plan.spill,
    )
    return replace(plan, **make_encoding(plan).sizes())  # type: ignore[arg-type]
