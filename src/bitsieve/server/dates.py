"""Dates in JSON, as `{"$date": ISO text}`. As bare text, times in two zones would compare wrongly."""

import datetime as dt
from typing import Any

from bitsieve.errors import InputError
from bitsieve.store import metadata

_TAG = "$date"
MARK = _TAG.encode()  # JSON without this holds no date
_UNTAGGED = {str, int, float, bool}


def json_value(value: Any) -> Any:
    """For `json.dumps(default=...)`."""
    return tagged(value) if isinstance(value, dt.date) else metadata.json_value(value)


def tagged(value: Any) -> Any:
    if isinstance(value, dict):
        if _UNTAGGED.issuperset(map(type, value.values())):
            return value
        return {key: tagged(item) for key, item in value.items()}
    if isinstance(value, list):
        return [tagged(item) for item in value]
    return {_TAG: value.isoformat()} if isinstance(value, dt.date) else value


def untagged(value: Any, strict: bool = True) -> Any:
    """Unless `strict`, a tag without a date stays as it is, since stored metadata may hold one."""
    if isinstance(value, list):
        return [untagged(item, strict) for item in value]
    if not isinstance(value, dict):
        return value
    if len(value) != 1 or not isinstance(text := value.get(_TAG), str):
        return {key: untagged(item, strict) for key, item in value.items()}
    try:
        return (dt.date if len(text) <= len("2020-01-02") else dt.datetime).fromisoformat(text)
    except ValueError:
        if not strict:
            return value
        raise InputError(f"{_TAG} takes an ISO date or time, not {text!r:.60}") from None
