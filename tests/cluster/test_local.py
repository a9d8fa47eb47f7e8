"""The commands with no address, which start a Ray of their own."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import embeddings

pytest.importorskip("ray")
httpx, psutil = pytest.importorskip("httpx"), pytest.importorskip("psutil")
pytestmark = pytest.mark.xdist_group("ray")


def test_importing_the_package_leaves_ray_alone():
    script = "import sys, bitsieve; bitsieve.cluster, bitsieve.open; print('ray' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "False\n"


def check_private(processes):
    links = [link for process in processes for link in process.net_connections()]
    addresses = {end.ip for link in links for end in (link.laddr, link.raddr) if end}
    assert len(links) > 5 and addresses <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    (head,) = (process.environ() for process in processes if "dashboard.py" in " ".join(process.cmdline()))
    assert head["RAY_USAGE_STATS_ENABLED"] == "0" and head["RAY_AUTH_MODE"] == "token"
    assert Path(head["HOME"], "ray_bootstrap_config.yaml").exists()  # which spares the cloud probes


def test_build_and_serve_stay_on_loopback(tmp_path):
    rows = embeddings(3, 16)
    np.save(tmp_path / "rows.npy", rows[:1])
    clean = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    command, options = [sys.executable, "-m", "bitsieve"], {"cwd": tmp_path, "env": clean, "text": True}
    build = [*command, "cluster", "build", "docs", "rows.npy", "--shards", "2", "--json"]
    assert sorted(json.loads(subprocess.check_output(build, **options))["shard_rows"]) == [0, 1]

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
    _, left = psutil.wait_procs(children, timeout=15)
    assert [process for process in left if process.status() != psutil.STATUS_ZOMBIE] == []
