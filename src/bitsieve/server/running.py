"""Running the application under Uvicorn, in one process or several."""

import contextlib
import functools
import gc
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import uvicorn
from threadpoolctl import threadpool_limits
from uvicorn.supervisors import Multiprocess

from bitsieve.errors import Error, InputError
from bitsieve.server.app import create_app
from bitsieve.server.gate import Gate
from bitsieve.server.quality import Judged, load_judged
from bitsieve.server.settings import Settings

SHUTDOWN_SECONDS = 60


def serve(open_index: Callable[[], Any], settings: Settings, port: int = 8000, workers: int = 1) -> None:
    """Serve until SIGTERM or SIGINT. Each worker calls `open_index`, which must be picklable."""
    # Uvicorn raises the signal again once it has drained, and the default action would skip our cleanup.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(_listen(settings.host, port))
        index = stack.enter_context(contextlib.closing(open_index()))
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="bitsieve-")))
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
            Multiprocess(config, sockets=[listener]).run()
            return
        server = uvicorn.Server(config)
        with contextlib.suppress(KeyboardInterrupt):
            server.run([listener])
        if not server.started:
            raise Error("the server did not start")


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(f"cannot listen on {host}, port {port}: {error.strerror}") from None


def _app(index: Any, settings: Settings, folder: Path, judged: Judged | None) -> Gate:
    threadpool_limits(1)  # BLAS threads would spend CPU time that the monitor's budget cannot see
    app = create_app(index, settings, folder, judged)
    gc.freeze()  # a full collection of Numba's objects would stall a request for a tenth of a second
    return app


def _worker_app(open_index: Callable[[], Any], *shared: Any) -> Gate:
    def follow_parent() -> None:
        """Even a supervisor that is killed outright leaves no worker holding the port."""
        if parent := multiprocessing.parent_process():
            parent.join()
            os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=follow_parent, daemon=True).start()
    return _app(open_index(), *shared)
