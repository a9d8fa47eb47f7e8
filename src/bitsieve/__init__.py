"""A vector index 32x smaller in RAM, tuned by what your users find."""

import importlib
from typing import TYPE_CHECKING, Any

from bitsieve.errors import (
    ClusterError,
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
    from bitsieve.tuning.evaluation import evaluate
    from bitsieve.tuning.report import Report
    from bitsieve.tuning.tuner import tune

# Loaded on first use, so that `bitsieve --help` does not wait for NumPy and Numba.
_HOMES = {
    "Hits": "index.hits",
    "Index": "index.index",
    "Migration": "index.migration",
    "build": "index.opening",
    "create": "index.opening",
    "evaluate": "tuning.evaluation",
    "tune": "tuning.tuner",
    "Report": "tuning.report",
    "open": "index.opening",
}

__all__ = [
    "ClusterError",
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
    "Report",
    "StorageError",
    "UnknownIdError",
    "VersionError",
    "build",
    "create",
    "evaluate",
    "open",
    "tune",
]


def __getattr__(name: str) -> Any:
    if name == "cluster":
        return importlib.import_module("bitsieve.cluster")
    if name not in _HOMES:
        raise AttributeError(f"module 'bitsieve' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"bitsieve.{_HOMES[name]}"), name)
    return globals()[name]
