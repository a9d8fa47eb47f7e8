"""Sharded build and search on Ray. Importing this package does not import Ray; using it does."""

import importlib
from typing import TYPE_CHECKING, Any

from bitsieve.extras import require

if TYPE_CHECKING:
    from bitsieve.cluster.building import build
    from bitsieve.cluster.cluster import Cluster, open
    from bitsieve.cluster.merging import ClusterHits
    from bitsieve.cluster.migration import ClusterMigration

_HOMES = {
    "Cluster": "cluster",
    "ClusterHits": "merging",
    "ClusterMigration": "migration",
    "build": "building",
    "open": "cluster",
}

__all__ = ["Cluster", "ClusterHits", "ClusterMigration", "build", "open"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'bitsieve.cluster' has no attribute {name!r}")
    require("ray", "cluster")
    return getattr(importlib.import_module(f"bitsieve.cluster.{_HOMES[name]}"), name)
