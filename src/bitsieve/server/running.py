"""Running the application under Uvicorn, in one process or several."""

import contextlib
import functools
import multiprocessing
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import uvicorn
from threadpoolctl import threadpool_limits
from uvicorn.config import STARTUP_FAILURE
from uvicorn.supervisors import Multiprocess

from bitsieve.errors import Error, InputError
from bitsieve.server import board, memory
from bitsieve.server.app import create_app
from bitsieve.server.gate import Gate
from bitsieve.server.quality import Judged, load_judged
from bitsieve.server.settings import Settings

SHUTDOWN_SECONDS = 60


def serve(open_index: Callable[[], Any], settings: Settings, port: int = 8000, workers: int = 1) -> None:
    """Serve until SIGTERM or SIGINT. Each worker calls `open_index`, which must be picklable."""
    memory.keep_flat()
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(_listen(settings.host, port))
        index = stack.enter_context(contextlib.closing(open_index()))
        # Uvicorn raises the signal again once it has drained. The default action would skip our cleanup,
        # and the one that opening a cluster installs would exit with an error.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        folder = stack.enter_context(board.private_folder())
        shared = settings, folder, load_judged(settings, index)
        config = uvicorn.Config(
            functools.partial(_app, index, *shared)
            if workers == 1
            else functools.partial(_worker_app, open_index, *shared),
            factory=True,
            workers=workers,
            ws="none",
            lifespan="on",
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=75,  # longer than clients and load balancers keep an idle connection
            timeout_graceful_shutdown=SHUTDOWN_SECONDS,
            timeout_worker_healthcheck=60,
        )
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        print(f"Serving on http://{host}:{listener.getsockname()[1]}", file=sys.stderr, flush=True)
        if workers > 1:
            index.close()  # or this process would keep files that compaction has replaced
            (supervisor := Multiprocess(config, sockets=[listener])).run()
            if any(worker.exitcode == STARTUP_FAILURE for worker in supervisor.processes):
                raise Error("a worker could not start")
        else:
            with contextlib.suppress(KeyboardInterrupt):
                uvicorn.Server(config).run([listener])


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(f"cannot listen on {host}, port {port}: {error.strerror}") from None


def _app(index: Any, settings: Settings, folder: Path, judged: Judged | None) -> Gate:
    threadpool_limits(1)  # BLAS threads would spend CPU time that the monitor's budget cannot see
    app = create_app(index, settings, folder, judged)
    memory.collect_promptly()
    return app


def _worker_app(open_index: Callable[[], Any], *shared: Any) -> Gate:
    def follow_parent() -> None:
        """Even a supervisor that is killed outright leaves no worker holding the port."""
        if parent := multiprocessing.parent_process():
            parent.join()
            os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=follow_parent, daemon=True).start()
    memory.keep_flat()
    try:
        return _app(open_index(), *shared)
    except Error as error:  # after any other exit, Uvicorn would start this worker again for ever
        print(f"error: {error}", file=sys.stderr, flush=True)
        os._exit(STARTUP_FAILURE)  # at once: a health check that it missed would wait out its timeout
