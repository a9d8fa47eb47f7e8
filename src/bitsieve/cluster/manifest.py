"""A cluster's folder: `cluster.json`, which says what model is served, and one index a shard."""

import contextlib
import json
import os
import uuid
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from bitsieve.errors import CorruptionError, ModelError, StorageError, VersionError
from bitsieve.store import system

MANIFEST, FORMAT, MAX_SHARDS = "cluster.json", 1, 4096


def shard_path(path: Path, number: int) -> Path:
    return path / f"shard-{number:04}"


def can_write(path: Path) -> bool:
    return os.access(path, os.W_OK)


def write_whole(path: Path, *chunks: Any) -> None:
    """The file appears complete and durable, or not at all."""
    draft = path.with_name(f".{uuid.uuid4().hex}.partial")
    with draft.open("wb") as file:
        for chunk in chunks:
            system.write(file, chunk)
        system.sync(file)
    system.rename(draft, path)
    system.sync_folder(path.parent)


@contextlib.contextmanager
def turn(path: Path) -> Iterator[None]:
    """Exclude every other handle's writes and swaps."""
    if not can_write(path):
        raise StorageError(f"{path} is read-only")
    with system.locked(path / "lock"):
        yield


@dataclass(frozen=True)
class Manifest:
    name: str  # unique to one build
    shards: int
    metric: str
    id_type: str
    active: dict[str, Any]  # model, dim and properties
    standby: dict[str, Any] | None = None  # the same, of a migration's other model
    migration: dict[str, Any] | None = None  # its new model, dim and plan
    epoch: int = 0  # counts swaps and rollbacks
    format: int = FORMAT

    @property
    def swapped(self) -> bool:
        return self.migration is not None and self.migration["model"] == self.active["model"]

    @classmethod
    def load(cls, path: Path) -> "Manifest":
        try:
            fields = json.loads((path / MANIFEST).read_bytes())
            if fields["format"] != FORMAT:
                raise VersionError(
                    f"{path} has cluster format {fields['format']}; this release reads {FORMAT}"
                )
            return cls(**fields)
        except OSError as error:
            raise StorageError(
                f"{path} is not a cluster: cannot read {MANIFEST} ({error.strerror})"
            ) from None
        except (ValueError, TypeError, KeyError) as error:
            raise CorruptionError(f"{path / MANIFEST} is damaged: {error}") from None

    def check_name(self, name: str) -> None:
        if name != self.name:
            raise StorageError("the cluster has been built anew; open it again")

    def check_serves(self, model: str | None) -> None:
        if model != self.active["model"]:
            raise ModelError(f"the cluster serves {self.active['model']!r}, not {model!r}; open it again")

    def save(self, path: Path) -> None:
        write_whole(path / MANIFEST, json.dumps(asdict(self), indent=1).encode())
