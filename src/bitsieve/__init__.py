"""A vector index 32x smaller in RAM, tuned by what your users find."""

import importlib
from typing import TYPE_CHECKING, Any

from bitsieve.errors import (
    CorruptionError,
    Error,
    InputError,
    MissingExtraError,
    ModelError,
    RecallWarning,
    StorageError,
    UnknownIdError,
    VersionError,
)
from bitsieve.plan import Plan

if TYPE_CHECKING:
    from bitsieve.index.hits import Hits
    from bitsieve.index.index import Index
    from bitsieve.index.migration import Migration
    from bitsieve.index.opening import build, create, open

# Loaded on first use, so that `bitsieve --help` does not wait for NumPy and Numba.
_HOMES = {
    "Hits": "index.hits",
    "Index": "index.index",
    "Migration": "index.migration",
    "build": "index.opening",
    "create": "index.opening",
    "open": "index.opening",
}

__all__ = [
    "CorruptionError",
    "Error",
    "Hits",
    "Index",
    "InputError",
    "Migration",
    "MissingExtraError",
    "ModelError",
    "Plan",
    "RecallWarning",
    "StorageError",
    "UnknownIdError",
    "VersionError",
    "build",
    "create",
    "open",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'bitsieve' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"bitsieve.{_HOMES[name]}"), name)
    return globals()[name]
