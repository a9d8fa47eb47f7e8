"""With no address, bitsieve starts a Ray of its own."""

import os
import re
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from support import embeddings

import bitsieve
from bitsieve.cluster import runtime

pytest.importorskip("ray")
httpx, psutil = pytest.importorskip("httpx"), pytest.importorskip("psutil")
pytestmark = pytest.mark.xdist_group("ray")


def test_importing_the_package_leaves_ray_alone():
    script = "import sys, bitsieve; bitsieve.cluster, bitsieve.open; print('ray' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "False\n"


@pytest.mark.parametrize("address", ["local", "", "localhost", "ray://localhost:10001"])
def test_no_address_starts_a_ray_with_rays_own_defaults(nodes, address):
    with pytest.raises(bitsieve.InputError, match="HOST:PORT"):
        runtime.connect(address)


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere Ray ties nothing to a thread")
def test_what_a_thread_starts_outlives_the_thread():
    from ray._private.utils import set_kill_on_parent_death_linux as as_ray_does

    started = []

    def start():
        started.append(subprocess.Popen(["cat"], stdin=subprocess.PIPE, preexec_fn=as_ray_does))

    (thread := threading.Thread(target=runtime._on_a_lasting_thread, args=[start])).start()
    thread.join()
    time.sleep(0.1)
    started[0].communicate()
    assert started[0].returncode == 0


def check_private(processes):
    links = [link for process in processes for link in process.net_connections()]
    addresses = {end.ip for link in links for end in (link.laddr, link.raddr) if end}
    assert len(links) > 5 and addresses <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    (head,) = (process.environ() for process in processes if "dashboard.py" in " ".join(process.cmdline()))
    assert head["RAY_USAGE_STATS_ENABLED"] == "0" and head["RAY_AUTH_MODE"] == "token"
    assert Path(head["HOME"], "ray_bootstrap_config.yaml").exists()  # which spares the cloud probes


def test_serve_stays_on_loopback(nodes, tmp_path):
    rows = embeddings(3, 16)
    with bitsieve.cluster.build(tmp_path / "docs", rows[:1], shards=2) as cluster:
        cluster.stop()
    clean = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    command, options = [sys.executable, "-m", "bitsieve"], {"cwd": tmp_path, "env": clean, "text": True}
    server = psutil.Popen([*command, "serve", "docs", "--port", "0"], stderr=subprocess.PIPE, **options)
    try:
        url = next(found[1] for line in server.stderr if (found := re.match(r"Serving on (\S+)", line)))
        with httpx.Client(base_url=url, timeout=300, trust_env=False) as http:
            assert http.post("/search", json={"vector": rows[2].tolist()}).json()["ids"] == [0]
            assert http.post("/add", json={"vectors": rows[1:].tolist()}).json() == {"ids": [1, 2]}
            assert http.post("/search", json={"vector": rows[2].tolist(), "k": 1}).json()["ids"] == [2]
            assert http.post("/get", json={"ids": [9]}).status_code == 404
            http.post("/delete", json={"ids": [0]}).raise_for_status()
            assert http.get("/info").json()["rows"] == 2
        check_private(children := server.children(recursive=True))
    finally:
        server.terminate()
        server.communicate()
    assert server.returncode == 0
    _, left = psutil.wait_procs(children, timeout=15)
    assert [process for process in left if process.status() != psutil.STATUS_ZOMBIE] == []
