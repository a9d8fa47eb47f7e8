"""Following a cluster through a change of model, as `index.spaces` follows one index."""

import copy
from typing import TYPE_CHECKING, Any

from bitsieve.index.spaces import check_named

if TYPE_CHECKING:  # or serving one index would import Ray
    from bitsieve.cluster.cluster import Cluster


class ClusterSpaces:
    """A `Cluster` for each model in the manifest. They share `cluster`'s actors, so no call here waits."""

    def __init__(self, cluster: "Cluster") -> None:
        self._first, self._held = cluster, {cluster.model: cluster}

    def active(self) -> "Cluster":
        return self._handle(self._first._manifest().active)

    def of(self, model: str | None) -> "Cluster":
        """The handle for vectors of `model`, which may go unnamed only if there has been no swap."""
        manifest = self._first._manifest()
        check_named(model, manifest.active["model"], swapped=manifest.epoch > 0)
        if model is not None and manifest.standby and manifest.standby["model"] == model:
            return self._handle(manifest.standby)
        (active := self._handle(manifest.active)).require_model(model)
        return active

    def _handle(self, space: dict[str, Any]) -> "Cluster":
        held = self._held.get(space["model"])
        if held is None or (held.dim, held.properties) != (space["dim"], space["properties"]):
            held = self._held[space["model"]] = copy.copy(self._first)._pin(space)
        return held
