"""Joining a Ray cluster, or starting a local Ray that contacts nothing and listens only on loopback."""

import atexit
import contextlib
import logging
import os
import re
import secrets
import shutil
import site
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from bitsieve.errors import ClusterError, InputError
from bitsieve.extras import require

_PRIVATE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # On every system, this makes a node's address 127.0.0.1 instead of that of its route to 8.8.8.8.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}
# A given count of TPUs spares their detection, which asks Google's metadata server.
PRIVATE_NODE: dict[str, Any] = {"include_dashboard": False, "resources": {"TPU": 0}}

_connecting = threading.Lock()


@contextlib.contextmanager
def private_start() -> Iterator[dict[str, Any]]:
    """Start nodes inside this, with `PRIVATE_NODE`. It yields the options for `ray.init`."""
    os.environ.update(_PRIVATE)
    # Loopback is open to every user of the machine, and whoever reaches Ray can run code.
    os.environ.setdefault("RAY_AUTH_MODE", "token")
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    ray = require("ray", "cluster")
    ray._private.ray_constants.ENABLE_RAY_CLUSTER = False  # read on import, which may have been earlier
    # Even with reporting and the dashboard off, the head asks three clouds' metadata servers where it
    # runs, unless its home folder has a cluster configuration. Workers get the real home back.
    home, real_home = tempfile.mkdtemp(prefix="bitsieve-ray-"), str(Path.home())
    Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    atexit.register(shutil.rmtree, home, ignore_errors=True)
    atexit.register(ray.shutdown)  # runs first
    os.environ.update(HOME=home, PYTHONUSERBASE=site.getuserbase())
    try:
        yield {"runtime_env": {"env_vars": {"HOME": real_home}}, "logging_level": logging.ERROR}
    finally:
        os.environ["HOME"] = real_home


def connect(address: str | None) -> None:
    """Use the Ray that this process has joined; or else join `address`; or else start one."""
    # Ray takes "local" as an order to start one with its own defaults, which are open to other machines.
    if address is not None and not re.fullmatch(r"auto|[^/\s]+:\d+", str(address)):
        raise InputError(f"address must be Ray's HOST:PORT, or auto, not {address!r}")
    with _connecting:
        ray = require("ray", "cluster")
        if ray.is_initialized():
            return
        # Workers' output would land on stdout, which is for results.
        try:
            if address is None:
                with private_start() as options:
                    _on_a_lasting_thread(
                        lambda: ray.init("local", log_to_driver=False, **PRIVATE_NODE, **options)
                    )
            else:
                ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
        except (ConnectionError, ValueError, RuntimeError) as error:
            cause = str(error).strip().rpartition("\n")[2]  # some hold a whole traceback
            raise ClusterError(f"cannot reach Ray at {address or 'this machine'}: {cause}") from error


def _on_a_lasting_thread(start: Callable[[], object]) -> None:
    """Linux kills Ray's processes when the thread that started them ends."""
    if threading.current_thread() is threading.main_thread():
        start()
        return
    started: Future[object] = Future()

    def run() -> None:
        try:
            started.set_result(start())
        except Exception as error:
            started.set_exception(error)
        else:
            threading.Event().wait()

    threading.Thread(target=run, name="bitsieve-ray", daemon=True).start()
    started.result()
