"""A cluster's actors: placing them, finding those that already run, and asking them."""

import contextlib
import itertools
import math
import time
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

import ray
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy
from xxhash import xxh3_64_hexdigest

from bitsieve.cluster import calls
from bitsieve.cluster.manifest import Manifest, can_write
from bitsieve.cluster.shard import Shard
from bitsieve.errors import Error, InputError, StorageError
from bitsieve.plan import whole_number
from bitsieve.store import system

MAX_REPLICAS = 16
_NAMESPACE = "bitsieve"
# Actors hold no CPUs, or a node's shards would keep builds and embedding from running there.
_Actor: Any = ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=calls.RETRIES)(Shard)


@dataclass(frozen=True)
class Options:
    replicas: int
    threads: int | None
    timeout: float

    def __post_init__(self) -> None:
        whole_number("replicas", self.replicas, 0, MAX_REPLICAS)
        if self.threads is not None:
            whole_number("threads", self.threads, 1)
        if not isinstance(self.timeout, Real) or not 0 < float(self.timeout) < math.inf:
            raise InputError(f"timeout must be a number of seconds above 0, not {self.timeout!r}")


def cores_a_shard(shards: int) -> int:
    """An equal share of all cores, but no more than the smallest working node has."""
    cores = [count for node in ray.nodes() if node["Alive"] and (count := node["Resources"].get("CPU"))]
    return max(1, int(min(sum(cores) // shards, min(cores, default=1))))


class Crew:
    """Actors are named after the cluster and outlive their callers, so handles share one owner a shard."""

    def __init__(self, path: Path, manifest: Manifest, options: Options) -> None:
        self._name = f"{manifest.name}-{xxh3_64_hexdigest(bytes(path))}"  # a copy is another cluster
        self._turns, self.timeout = itertools.count(), float(options.timeout)
        threads, writable = options.threads or cores_a_shard(manifest.shards), can_write(path)
        with system.locked(path / "starting") if writable else contextlib.nullcontext():
            # SQLite shares a changing index only within a host, so a shard's actors share one bundle.
            group = (self._group() or self._new_group(manifest.shards)) if writable else None
            self.actors = [
                [
                    _Actor.options(
                        name=f"{self._name}-{number}-{copy}",
                        namespace=_NAMESPACE,
                        lifetime="detached",
                        get_if_exists=True,
                        max_concurrency=16,  # threads, so that searches go on during a write
                        scheduling_strategy=PlacementGroupSchedulingStrategy(group, number)
                        if group
                        else "SPREAD",
                    ).remote(path, manifest.name, number, threads)
                    for copy in range(1 + options.replicas)
                ]
                for number in range(manifest.shards)
            ]
        self.owners = [actors[0] for actors in self.actors]
        # A first try fails at once, so that a replica can step in while Ray restarts the actor.
        self._first_tries = [
            [actor.search.options(max_task_retries=0) for actor in row] for row in self.actors
        ]

    def _group(self) -> PlacementGroup | None:
        # Lookup by name sees only the caller's namespace, which differs between drivers.
        for key, entry in ray.util.placement_group_table().items():
            if entry["name"] == self._name and entry["state"] != "REMOVED":
                return PlacementGroup(ray.PlacementGroupID.from_hex(key))
        return None

    def _new_group(self, shards: int) -> PlacementGroup:
        bundles = [{"memory": float(1 << 20)}] * shards  # a bundle must reserve something
        return ray.util.placement_group(bundles, "SPREAD", name=self._name, lifetime="detached")

    def ask(
        self, method: str, arguments: Mapping[int, tuple[Any, ...]], patient: bool = False
    ) -> dict[int, Any]:
        """Call the owners of these shards. A `patient` call has no timeout."""
        started = {
            number: getattr(self.owners[number], method).remote(*given) for number, given in arguments.items()
        }
        return calls.results(started, None if patient else self.timeout)

    def ask_all(self, method: str, *arguments: Any, patient: bool = False) -> list[Any]:
        return list(self.ask(method, dict.fromkeys(range(len(self.owners)), arguments), patient).values())

    def search(self, *arguments: Any) -> tuple[list[Any], dict[int, StorageError]]:
        """The answers in the order of their shards, and why each other shard gave none."""
        turn, copies, start = next(self._turns), len(self.actors[0]), time.monotonic()
        first = {n: row[turn % copies].remote(*arguments) for n, row in enumerate(self._first_tries)}
        answers = calls.outcomes(first, self.timeout / min(copies, 2))
        if (failed := _failures(answers)) and (left := start + self.timeout - time.monotonic()) > 0:
            again = {n: self.actors[n][(turn + 1) % copies].search.remote(*arguments) for n in failed}
            failed = _failures(answers := answers | calls.outcomes(again, left))
        return [answer for number, answer in answers.items() if number not in failed], failed

    def running(self) -> list[Any]:
        """Every actor of the cluster, including replicas that other handles asked for."""
        named: list[Any] = ray.util.list_named_actors(all_namespaces=True)
        return [ray.get_actor(**entry) for entry in named if entry["name"].startswith(self._name)]

    def stop(self) -> None:
        for actor in self.running():
            ray.kill(actor)
        if group := self._group():
            ray.util.remove_placement_group(group)


def _failures(answers: dict[int, Any]) -> dict[int, StorageError]:
    """The shards that are at fault. An error that is the caller's is raised."""
    errors = {number: answer for number, answer in answers.items() if isinstance(answer, Error)}
    faults = {number: error for number, error in errors.items() if isinstance(error, StorageError)}
    if others := errors.keys() - faults.keys():
        raise errors[min(others)]
    return faults
