"""Runs the examples of a page of the manual, in order and as they are printed."""

import contextlib
import io
import json
import re
import shlex
import signal
import socket
import subprocess
import sys
import time
import tomllib
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from support import embeddings

from bitsieve.cli import app

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
ROWS, DIM = 300, 16
_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.DOTALL | re.MULTILINE)


class Example(NamedTuple):
    language: str
    code: str
    output: str  # a `text` block that follows at once says what the example prints


def examples(text):
    return [Example(*found) for found in _BLOCK.findall(text) if found[0] != "text"]


def commands(code):
    """The words of each command in a shell block."""
    lines = code.replace("\\\n", " ").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def stand_ins(rows=ROWS, dim=DIM):
    """Write the files that examples take for granted, and return the variables that they do."""
    vectors, ids = embeddings(rows, dim), [f"doc-{n}" for n in range(rows)]
    queries, query_ids = vectors[:40] + 0.1 * embeddings(40, dim, seed=1), [f"q{n}" for n in range(40)]
    records = [{"lang": ["en", "bn"][n % 2], "year": 2015 + n % 10, "price": n % 40} for n in range(rows)]
    np.save("base.npy", vectors)
    np.save("queries.npy", queries)
    for name, lines in {
        "ids.txt": ids,
        "query_ids.txt": query_ids,
        "metadata.jsonl": map(json.dumps, records),
        "qrels.tsv": map("{}\t0\t{}\t1".format, query_ids, ids),
    }.items():
        Path(name).write_text("".join(f"{line}\n" for line in lines))
    rows = {"vectors": vectors, "ids": ids, "records": records}
    return rows | {"queries": queries, "query": queries[0], "query_ids": query_ids}


def run_page(name, folder, prepare=dict, *, apart=False, replace=()):
    """Run every example of a page in `folder`, and return the variables that its Python leaves.

    `prepare()` is called in the folder, makes the files that the page takes for granted and returns its
    variables. With `apart`, the shell and Python examples, which then show the same steps, get a folder
    each. `replace` holds (old, new) pairs of text. Port 8000 becomes a free one.
    """
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    text = PAGES[name].read_text()
    for old, new in replace:
        assert old in text, old
        text = text.replace(old, new)
    found = examples(re.sub(r"(?<=[: ])8000\b", str(port), text))
    assert found and {example.language for example in found} <= {"sh", "python"}
    for languages in [["sh"], ["python"]] if apart else [["sh", "python"]]:
        place = folder / languages[0] if apart else folder
        place.mkdir(exist_ok=True)
        with contextlib.chdir(place), contextlib.ExitStack() as stack:
            stack.enter_context(pytest.MonkeyPatch.context()).setenv("no_proxy", "127.0.0.1,localhost")
            stack.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))  # `tune` sets it
            names = prepare()
            for example in found:
                if example.language in languages:
                    _run_example(example, name, names, port, stack)
    return names


def _run_example(example, page, names, port, stack):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        if example.language == "python":
            exec(compile(example.code, page, "exec"), names)
        else:
            for words in commands(example.code):
                _run_command(words, port, stack)
    assert not example.output or printed.getvalue() == example.output


def _run_command(words, port, stack):
    """Commands that install or take minutes are not run; what they name must exist."""
    match words:
        case [*command, ">", file]:
            with open(file, "w") as output, contextlib.redirect_stdout(output):
                _run_command(command, port, stack)
        case ["bitsieve", "serve", *_]:
            server = stack.enter_context(subprocess.Popen([sys.executable, "-m", *words]))
            stack.callback(server.terminate)
            _wait_for(server, port)
        case ["bitsieve", *arguments]:
            assert not app(arguments, prog_name="bitsieve", standalone_mode=False), words
        case ["curl", *arguments]:
            print(subprocess.check_output(["curl", "--silent", "--fail-with-body", *arguments], text=True))
        case ["flock" | "cp" | "mkdir", *_]:
            subprocess.run(words, check=True)
        case _:
            check_names(words)


def check_names(words):
    match words:
        case ["pip", "install", *_] | ["python", "-m", "pip", "install", *_]:
            for extras in re.findall(r"\[(.*?)\]", " ".join(words)):
                assert set(extras.split(",")) <= EXTRAS.keys(), words
        case ["make", target, *_]:
            assert f"\n{target}:" in (ROOT / "Makefile").read_text(), words
        case ["python", "-m", "benchmarks", *arguments]:
            ask = [sys.executable, "-m", "benchmarks", *arguments[:1], "--help"]
            usage = subprocess.check_output(ask, cwd=ROOT, text=True).replace("[", " ").replace("]", " ")
            assert {word for word in arguments if word.startswith("--")} <= set(usage.split()), words
        case _:
            pytest.fail(f"the tests cannot run {shlex.join(words)}")


def _wait_for(server, port):
    deadline = time.monotonic() + 120
    while server.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.05)
    pytest.fail("the server did not start")
