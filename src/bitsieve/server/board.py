"""Small values that workers pass to each other through the server's private folder."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from bitsieve.store import system

_PREFIX = "bitsieve-serve-"


@contextlib.contextmanager
def private_folder() -> Iterator[Path]:
    """First deletes those of killed servers, which may hold sampled queries. A live one holds its lock."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):
            if (folder / "locked").exists():  # or its server is only just starting
                with system.locked(folder / "lock", wait=False):
                    pass
                shutil.rmtree(folder)
    with tempfile.TemporaryDirectory(prefix=_PREFIX) as name, system.locked(Path(name, "lock")):
        Path(name, "locked").touch()
        yield Path(name)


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
