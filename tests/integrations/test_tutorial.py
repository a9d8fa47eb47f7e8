"""Runs the code of docs/tutorial.md as it is printed, but on a free port."""

import json
import os
import re
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

import bitsieve

pytest.importorskip("fastapi")

TUTORIAL = Path(__file__).parents[2] / "docs" / "tutorial.md"


def wait_for(server, port):
    deadline = time.monotonic() + 120
    while server.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.1)
    pytest.fail("the server did not start")


def test_the_tutorial(tmp_path, monkeypatch, request):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    blocks = re.findall(r"```(\w+)\n(.*?)```", TUTORIAL.read_text().replace("8000", str(port)), re.DOTALL)
    *steps, (_, expected) = blocks
    for language, code in steps:
        if code.startswith("bitsieve serve"):
            server = subprocess.Popen(code.split())
            request.addfinalizer(server.wait)
            request.addfinalizer(server.terminate)
            wait_for(server, port)
        else:
            runner = {"python": [sys.executable], "sh": ["sh", "-e"]}[language]
            printed = subprocess.check_output([*runner, "-c", code], text=True)
    assert printed == expected
    assert "nDCG" in Path("report.html").read_text()
    assert bitsieve.open("docs.idx").plan == bitsieve.Plan(**json.loads(Path("plan.json").read_text()))
