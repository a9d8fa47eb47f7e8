"""Printing results, for people or as JSON."""

import json
import math
from typing import Any

from bitsieve.units import format_bytes


def _finite(value: Any) -> Any:
    """JSON has no NaN, which metadata may hold."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def print_json(value: Any) -> None:
    dump = json.JSONEncoder(allow_nan=False, default=lambda moment: moment.isoformat()).encode
    try:
        text = dump(value)
    except ValueError:  # rare, and walking every value is slow
        text = dump(_finite(value))
    print(text)


def printable(value: Any) -> str:
    """Stored text must not drive the terminal or break a line."""
    text = str(value)
    return text if text.isprintable() else repr(text)


def print_fields(fields: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(fields)
        return
    for name, value in fields.items():
        if isinstance(value, dict):
            value = ", ".join(f"{key}={item}" for key, item in value.items() if item is not None)
        elif name in ("ram_bytes", "disk_bytes", "bytes"):
            value = format_bytes(value)
        if value not in (None, []):
            print(f"{name:14} {printable(value)}")
