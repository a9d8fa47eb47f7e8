"""`build`: stage the rows, fit once, build the shards in parallel, and rename the whole into place."""

import contextlib
import io
import shutil
import uuid
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import ray
from threadpoolctl import threadpool_limits

from bitsieve.cluster import calls
from bitsieve.cluster.cluster import Cluster, open
from bitsieve.cluster.crew import Options, cores_a_shard
from bitsieve.cluster.manifest import MAX_SHARDS, Manifest, shard_path, write_whole
from bitsieve.cluster.runtime import connect
from bitsieve.cluster.staging import Part, Staged, Staging, digest
from bitsieve.codes.codec import Codec
from bitsieve.codes.registry import resolve
from bitsieve.errors import InputError, RecallWarning, StorageError
from bitsieve.index.opening import PathLike, absolute, make
from bitsieve.index.upkeep import FIT_ROWS
from bitsieve.index.validation import check_metric, check_model, check_properties
from bitsieve.plan import Plan, as_plan, whole_number
from bitsieve.store import system


def build(
    path: PathLike,
    source: Any,
    *,
    shards: int,
    ids: Any = None,
    metadata: Any = None,
    metric: str = "cosine",
    model: str | None = None,
    plan: Plan | None = None,
    properties: dict[str, Any] | None = None,
    vector_column: str | None = None,
    id_column: str | None = None,
    address: str | None = None,
    replicas: int = 0,
    threads: int | None = None,
    timeout: float = 60.0,
    progress: bool = False,
) -> Cluster:
    """Make a cluster from files, a Ray Dataset, or anything else that `bitsieve.build` reads.

    `path` appears only when every shard is complete. After an interruption, the same call resumes.
    """
    path, plan, metric = absolute(path), as_plan(plan), check_metric(metric)
    shards, properties = whole_number("shards", shards, 1, MAX_SHARDS), check_properties(properties)
    check_model(model)
    Options(replicas, threads, timeout)
    with _drafting(path) as draft:
        connect(address)
        staging = Staging(
            draft / "parts", shards, metric, {"vector_column": vector_column, "id_column": id_column}
        )
        parts = staging.stage(source, ids, metadata, progress)
        if not parts:
            raise InputError("there are no vectors to build from")
        space = {"model": model, "dim": _shared(parts, "dim", "width"), "properties": properties}
        manifest = Manifest(uuid.uuid4().hex, shards, metric, _shared(parts, "id_type", "kind of id"), space)
        # Finished shards are kept only for the same rows under the same options.
        job = draft / digest([part["name"] for part in parts], shards, metric, space, plan.to_dict())
        job.mkdir(exist_ok=True)
        _build_shards(job, manifest, plan, staging.folder, parts, threads or cores_a_shard(shards))
        manifest.save(job)
        system.rename(job, path)
        system.sync_folder(path.parent)
    return open(path, replicas=replicas, threads=threads, timeout=timeout)


@contextlib.contextmanager
def _drafting(path: Path) -> Iterator[Path]:
    """A hidden folder that outlives an interruption, but neither success nor bad input."""
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise StorageError(f"{path} already exists; choose another path, or delete it first")
    draft = path.with_name(f".{path.name}.building")
    try:
        draft.mkdir(parents=True, exist_ok=True)
        with system.locked(draft / "lock", wait=False):
            resumed = (draft / "parts").exists()
            try:
                yield draft
            except InputError:
                if not resumed:  # a mistyped option must not cost an earlier run's work
                    shutil.rmtree(draft, ignore_errors=True)
                raise
    except BlockingIOError:
        raise StorageError(f"another process is building {path}") from None
    except OSError as error:
        raise StorageError(f"cannot build {path}: {error}") from error
    shutil.rmtree(draft, ignore_errors=True)


def _shared(parts: list[Part], field: str, name: str) -> Any:
    values = sorted({part[field] for part in parts})
    if len(values) > 1:
        raise InputError(f"the source has more than one {name}: {values[0]} and {values[1]}")
    return values[0]


def _build_shards(
    job: Path, manifest: Manifest, plan: Plan, folder: Path, parts: list[Part], threads: int
) -> None:
    rows, fit = Staged(folder, parts), job.with_suffix(".npz")
    share = len(rows) // manifest.shards
    # The lists must suit the size of a shard, though the sample comes from all of them.
    sized = replace(plan, partitions=resolve(plan, manifest.active["dim"], share).partitions)
    if share >= FIT_ROWS and not fit.exists():
        calls.result(_fit.remote(fit, sized, manifest.metric, rows, threads), "fitting")
    cores = min(threads, cores_a_shard(manifest.shards))
    building = {
        number: _build_shard.options(num_cpus=cores).remote(
            shard_path(job, number), manifest, plan, Staged(folder, parts, number), fit, threads
        )
        for number in range(manifest.shards)
    }
    try:
        shortfalls = [message for messages in calls.results(building).values() for message in messages]
    except KeyboardInterrupt:
        for task in building.values():
            ray.cancel(task, force=True)
        raise
    if shortfalls:
        warnings.warn(shortfalls[0], RecallWarning, stacklevel=3)


@ray.remote(max_retries=calls.RETRIES)
def _fit(file: Path, plan: Plan, metric: str, rows: Staged, threads: int) -> None:
    with threadpool_limits(threads):
        codec = Codec.fit(plan, metric, rows, threads)
    arrays: dict[str, Any] = {"plan": np.array(codec.plan.to_json()), **codec.state}
    np.savez(content := io.BytesIO(), **arrays)
    write_whole(file, content.getbuffer())


@ray.remote(max_retries=calls.RETRIES, scheduling_strategy="SPREAD")
def _build_shard(
    path: Path, manifest: Manifest, plan: Plan, rows: Staged, fit: Path, threads: int
) -> list[str]:
    """Return any warnings about recall. A shard appears atomically, so one that exists is complete."""
    if path.exists():
        return []
    codec, metric, space = None, manifest.metric, manifest.active
    if fit.exists():
        state = dict(np.load(fit))
        codec = Codec(Plan.from_json(state.pop("plan").item()), metric, space["dim"], state)
    with warnings.catch_warnings(record=True, action="always") as caught:
        options = metric, space["model"], plan, None, space["properties"], threads, False
        make(path, space["dim"], rows, *options, codec).close()
    return [str(warning.message) for warning in caught or [] if warning.category is RecallWarning]
