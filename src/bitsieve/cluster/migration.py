"""Changing a cluster's embedding model. Rewriting `cluster.json` is the one commit point of a swap."""

from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from bitsieve.cluster import calls
from bitsieve.cluster.crew import Crew
from bitsieve.cluster.manifest import Manifest, turn
from bitsieve.cluster.reembedding import Embed, reembed
from bitsieve.codes.registry import resolve
from bitsieve.errors import InputError, ModelError
from bitsieve.index.validation import MAX_DIM, check_model, check_properties
from bitsieve.plan import Plan, as_plan, whole_number


class ClusterMigration:
    """Made by `Cluster.migrate`."""

    def __init__(
        self, path: Path, crew: Crew, model: str | None, dim: int | None, plan: Plan | None, properties: Any
    ) -> None:
        check_model(model)
        self._path, self._crew = path, crew
        with turn(path):
            manifest = Manifest.load(path)
            self._target = manifest.migration or self._start(manifest, model, dim, plan, properties)
        self.model: str = self._target["model"]
        self.dim: int = self._target["dim"]
        if model not in (None, self.model) or dim not in (None, self.dim):
            raise ModelError(f"finish the migration to {self.model!r} ({self.dim} dimensions) first")

    def _start(
        self, manifest: Manifest, model: Any, dim: Any, plan: Plan | None, properties: Any
    ) -> dict[str, Any]:
        if model is None or dim is None:
            raise InputError("no migration is under way; to start one, give the new model and its dim")
        if model == manifest.active["model"]:
            raise ModelError(f"the cluster already holds vectors of {model!r}")
        space = {
            "model": model,
            "dim": whole_number("dim", dim, 1, MAX_DIM),
            "properties": check_properties(properties),
        }
        resolve(as_plan(plan), dim, 0)
        target = space | {"plan": None if plan is None else as_plan(plan).to_dict()}
        replace(manifest, standby=space, migration=target).save(self._path)
        return target

    def _manifest(self) -> Manifest:
        if (manifest := Manifest.load(self._path)).migration != self._target:
            raise ModelError(f"the migration to {self.model!r} has been finished")
        return manifest

    def pending(self) -> np.ndarray:
        """The ids that lack a current vector of the model that is not serving."""
        answers = self._crew.ask_all("pending", self._manifest().active["model"], patient=True)
        found = [ids for ids, _ in answers]
        return np.concatenate([ids for ids in found if len(ids)] or found)

    def run(self, embed: Embed, *, batch: int = 1024, num_cpus: float = 1, num_gpus: float = 0) -> int:
        """Call `embed(ids, metadata)` in Ray tasks for all pending rows, and return how many were stored.

        Searches and writes go on meanwhile. Rows written meanwhile stay pending, for the next run.
        """
        manifest, resources = self._manifest(), {"num_cpus": num_cpus, "num_gpus": num_gpus}
        if not callable(embed):
            raise InputError("embed must be a function of ids and metadata that returns vectors")
        if manifest.swapped:
            raise ModelError(f"the cluster has swapped to {self.model!r}; open it again and use upsert")
        if not all(isinstance(count, Real) and float(count) >= 0 for count in resources.values()):
            raise InputError(
                f"a task's CPUs and GPUs must be numbers from 0, not {num_cpus!r} and {num_gpus!r}"
            )
        batch = whole_number("batch", batch, 1)
        return reembed(self._crew.owners, manifest.active["model"], self.model, embed, batch, resources)

    def swap(self) -> None:
        """Make the new model the one that `open` serves."""
        self._activate(swapped=True)

    def rollback(self) -> None:
        """Serve the old model again, if no row has been written since the swap."""
        self._activate(swapped=False)

    def _activate(self, swapped: bool) -> None:
        with turn(self._path):
            manifest = self._manifest()
            if manifest.swapped != swapped and (standby := manifest.standby):
                if lacking := sum(
                    self._crew.ask_all("count_pending", manifest.active["model"], patient=True)
                ):
                    raise ModelError(
                        f"{lacking:,} ids are pending: they lack a vector of {standby['model']!r}"
                    )
                manifest = replace(
                    manifest, active=standby, standby=manifest.active, epoch=manifest.epoch + 1
                )
                manifest.save(self._path)
            # A shard that misses this catches up before its next write.
            self._crew.ask_all("catch_up", manifest.active["model"], patient=True)

    def finish(self) -> None:
        """Drop the vectors that are not serving: the old after a swap, and otherwise the new."""
        with turn(self._path):
            manifest = self._manifest()
            self._crew.ask_all("finish", manifest.active["model"], patient=True)
            replace(manifest, standby=None, migration=None).save(self._path)
        for actor in self._crew.running():
            calls.result(actor.forget.remote(), "a replica", self._crew.timeout)
