"""Real servers on loopback, each started and ended by the test that uses it."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import threading
import time

import httpx
import uvicorn
from prometheus_client.parser import text_string_to_metric_families

from bitsieve.server.app import create_app
from bitsieve.server.settings import Settings


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.05)
    return result


def connect(url, **options):
    return httpx.Client(base_url=url, timeout=120, trust_env=False, **options)


@contextlib.contextmanager
def running(app):
    server = uvicorn.Server(uvicorn.Config(app, port=0, log_config=None, ws="none", timeout_keep_alive=75))
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    eventually(lambda: server.started)
    try:
        with connect(f"http://127.0.0.1:{server.servers[0].sockets[0].getsockname()[1]}") as http:
            yield http
    finally:
        server.should_exit = True
        thread.join()


def in_thread(index, **settings):
    return running(create_app(index, Settings(**settings)))


@contextlib.contextmanager
def in_process(path, *options):
    log = path.parent / "server.log"
    command = [sys.executable, "-m", "bitsieve", "serve", path, "--port", "0", *map(str, options)]
    environment = os.environ | {"TMPDIR": str(path.parent)}
    with open(log, "w") as errors:
        process = subprocess.Popen(command, stderr=errors, env=environment, start_new_session=True)
    try:
        eventually(lambda: process.poll() is not None or "Serving on" in log.read_text(), 120)
        assert process.poll() is None, log.read_text()
        with connect(re.search(r"http://\S+", log.read_text())[0]) as http:
            http.get("/health").raise_for_status()
            yield process, http
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def metrics(http):
    """Samples by name, summed over their labels."""
    values = {}
    for family in text_string_to_metric_families(http.get("/metrics").text):
        for sample in family.samples:
            values[sample.name] = values.get(sample.name, 0) + sample.value
    return values


class Held:
    """Makes an index's searches wait while `open` is clear."""

    def __init__(self, index):
        self._search, self._dim, self.batches, self.open = index.search, index.dim, [], threading.Event()
        index.search = self.search
        self.open.set()

    def search(self, queries, **options):
        self.batches.append(queries.size // self._dim)
        self.open.wait(60)
        return self._search(queries, **options)
