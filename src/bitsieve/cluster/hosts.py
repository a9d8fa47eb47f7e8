"""Keeping a shard to one host. SQLite's log is shared through memory, so a second host would damage it."""

import contextlib
import socket
import uuid
from collections.abc import Iterator
from pathlib import Path

from bitsieve.errors import ClusterError
from bitsieve.store import system


@contextlib.contextmanager
def claimed(shard: Path) -> Iterator[None]:
    """A claim is a locked file named after its host, so it ends with its process."""
    folder, host = shard.with_suffix(".hosts"), socket.gethostname()
    folder.mkdir(exist_ok=True)
    with contextlib.ExitStack() as held:
        with system.locked(folder / "lock"):
            for claim in folder.glob("*@*"):
                try:
                    with system.locked(claim, wait=False):
                        pass
                    claim.unlink()
                except BlockingIOError:
                    if (other := claim.name.partition("@")[2]) != host:
                        raise ClusterError(
                            f"{shard} is being served on {other}; give the address of that Ray, "
                            "or stop the cluster there"
                        ) from None
            held.enter_context(system.locked(folder / f"{uuid.uuid4().hex}@{host}"))
        yield
