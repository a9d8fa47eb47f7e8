"""Small values that workers pass to each other through the server's private folder."""

from pathlib import Path
from typing import Any

import msgspec


def post(path: Path, value: Any) -> None:
    """Readers see the old value or the new. Each path has one writer."""
    draft = path.with_name(f"{path.name}.draft")
    draft.write_bytes(msgspec.json.encode(value))
    draft.replace(path)


def read(path: Path, default: Any, kind: Any = Any) -> Any:
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except FileNotFoundError:
        return default
