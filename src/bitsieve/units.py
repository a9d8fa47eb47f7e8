"""Sizes and times as people write them."""

import math
import re
from numbers import Real
from typing import Any

from bitsieve.errors import InputError

GB = 10**9
_BYTES = {"": 1.0, "b": 1.0}
for _power, _prefix in enumerate("kmgt", start=1):
    _BYTES |= {_prefix: 1e3**_power, f"{_prefix}b": 1e3**_power}
    _BYTES |= {f"{_prefix}i": 1024.0**_power, f"{_prefix}ib": 1024.0**_power}
_MILLISECONDS = {"s": 1e3, "ms": 1.0, "us": 1e-3, "\u00b5s": 1e-3, "\u03bcs": 1e-3}


def is_positive(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and 0 < float(value) < math.inf


def _quantity(value: Any, units: dict[str, float], expected: str) -> float:
    match = re.fullmatch(r"(\d+\.?\d*(?:e[+-]?\d+)?|\.\d+)\s*(\D*)", str(value).strip().lower())
    if not match or match[2] not in units or not is_positive(amount := float(match[1]) * units[match[2]]):
        raise InputError(f"{expected}, not {value!r}")
    return amount


def parse_bytes(value: str | float) -> int:
    """Bytes in "2GB" (powers of 1000), "512MiB" (powers of 1024) or a plain number."""
    return round(_quantity(value, _BYTES, 'memory must be a size above 0 such as "2GB" or "512MiB"'))


def parse_milliseconds(value: str | float) -> float:
    """A bare number is refused: read in the wrong unit it would be off by a thousand."""
    return _quantity(value, _MILLISECONDS, 'latency must be a time above 0 with its unit, such as "5ms"')


def format_bytes(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.1f} PB"


def format_milliseconds(time: float) -> str:
    if time < 0.9995:
        return f"{time * 1000:.3g} \u00b5s"
    return f"{time:.3g} ms" if time < 999.5 else f"{time / 1000:.3g} s"
