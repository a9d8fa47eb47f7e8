import json
import sys
import warnings
from typing import NamedTuple

import numpy as np
import pytest
from support import embeddings

from bitsieve.cli import main


class Result(NamedTuple):
    status: int | str  # what the process would exit with; a message stands for 1
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, (self.status, self.err)
        lines = [json.loads(line) for line in self.out.splitlines()]
        return lines[0] if len(lines) == 1 else lines


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command in a folder that holds base.npy, ids.txt, meta.jsonl and queries.npy."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(warnings, "formatwarning", warnings.formatwarning)  # `main` replaces it
    np.save("base.npy", rows := embeddings(300, 16))
    np.save("queries.npy", rows[:20])
    (tmp_path / "ids.txt").write_text("".join(f"doc-{i}\n" for i in range(300)))
    records = ({"n": i, "lang": ["bn", "en", "2"][i % 3], "new": i < 5} for i in range(300))
    (tmp_path / "meta.jsonl").write_text("\n".join(map(json.dumps, records)))

    def run(words, *more):
        monkeypatch.setattr(sys, "argv", ["bitsieve", *words.split(), *more])
        with pytest.raises(SystemExit) as stop:
            main()
        return Result(stop.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture
def built(run):
    assert run("build docs.idx base.npy --ids ids.txt --metadata meta.jsonl --model old").status == 0
    return run
