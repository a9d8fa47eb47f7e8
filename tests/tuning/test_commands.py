import json
import shlex
import subprocess
import sys

import numpy as np
import pytest

import bitsieve
from bitsieve.tuning import synthetic

TUNE = "tune base.npy queries.npy --qrels qrels.tsv --ids ids.txt --query-ids query_ids.txt --encoding binary"
EVAL = "eval docs.idx queries.npy --qrels qrels.tsv --query-ids query_ids.txt"
DATA = synthetic.generate()


@pytest.fixture
def command(tmp_path):
    np.save(tmp_path / "base.npy", DATA.vectors)
    np.save(tmp_path / "queries.npy", DATA.queries)
    (tmp_path / "ids.txt").write_text("\n".join(DATA.ids))
    (tmp_path / "query_ids.txt").write_text("\n".join(DATA.query_ids))
    lines = [f"{query} 0 {document} 1" for query, grades in DATA.qrels.items() for document in grades]
    (tmp_path / "qrels.tsv").write_text("\n".join(lines))

    def command(line, status=0):
        words = [sys.executable, "-m", "bitsieve", *shlex.split(line)]
        done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        return done

    return command


def test_tune_then_build_then_gate(command, tmp_path):
    (tmp_path / "texts.jsonl").write_text(
        "\n".join(json.dumps({"_id": name, "text": f"about {name}"}) for name in DATA.ids)
    )
    outputs = "--texts texts.jsonl --report r.html --report r.csv --save-plan plan.json --json"
    report = json.loads(command(f"{TUNE} --retain 0.95 --rows 1000000 {outputs}").stdout)
    assert json.loads((tmp_path / "plan.json").read_text()) == report["plan"]
    assert "about synthetic-doc" in (tmp_path / "r.html").read_text()
    command(report["command"].removeprefix("bitsieve "))
    scores = json.loads(command(f"{EVAL} --min-share 0.95 --json").stdout)
    assert scores["ndcg"] == pytest.approx(report["built"]["ndcg"])
    assert "under 0.99" in command(f"{EVAL} --min-ndcg 0.99", status=1).stderr


def test_nothing_clearing_fails_and_saves_no_plan(command, tmp_path):
    done = command(f"{TUNE} --dims 128 --memory 1kB --save-plan plan.json", status=1)
    assert "Nothing fits in memory" in done.stdout
    assert not (tmp_path / "plan.json").exists()


@pytest.mark.parametrize(("name", "message"), [("r.pdf", "must end in"), ("no/r.html", "cannot write")])
def test_a_bad_report_name_is_refused(command, name, message):
    assert message in command(f"{TUNE} --report {name}", status=1).stderr


def test_an_index_without_the_judged_ids_is_refused(tmp_path):
    with (
        bitsieve.build(tmp_path / "index", DATA.vectors[:50]) as index,
        pytest.raises(bitsieve.InputError, match="none of the judged documents"),
    ):
        bitsieve.evaluate(index, DATA.queries, DATA.qrels, query_ids=DATA.query_ids)


def test_the_demo_shows_recall_and_ndcg_disagreeing(command, tmp_path):
    assert "4. Search" in command("demo --report demo.json").stdout
    report = json.loads((tmp_path / "demo.json").read_text())
    trials = {trial["setting"]: trial for trial in report["trials"]}
    signs, short = trials["binary, 1024 dims, no rescoring"], trials["binary, 128 dims, no rescoring"]
    assert report["data"]["synthetic"]
    assert signs["recall"] < 0.75 < 0.99 < signs["share"]
    assert trials["binary, 1024 dims, rescoring 40"]["recall"] > 0.98
    assert max(short["recall"], short["share"]) < 0.6
