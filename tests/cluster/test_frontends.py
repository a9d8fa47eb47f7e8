"""The commands, the server and the manual's examples, on a Ray that already runs."""

import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from cluster.corpus import IDS, NEW_ROWS, QUERIES, ROWS, table, write_parts
from manual import run_page, stand_ins
from server.servers import eventually, in_process, metrics
from support import brute_scores, brute_top
from typer.testing import CliRunner

import bitsieve
from bitsieve.cli import app
from bitsieve.client import Client

ray = pytest.importorskip("ray")
pytestmark = [pytest.mark.xdist_group("ray"), pytest.mark.usefixtures("nodes")]

MODELS = """
import pathlib, numpy

def embed(ids, metadata):
    return numpy.load(pathlib.Path(__file__).with_name("new.npy"))[[record["row"] for record in metadata]]
"""


@pytest.fixture
def run(nodes, files, monkeypatch):
    monkeypatch.chdir(files.parent)

    def run(line):
        name, *rest = line.split()
        words = ["cluster", name, "docs", *rest, "--address", nodes.ray.address]
        result = CliRunner().invoke(app, words, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout.splitlines()[0]) if "--json" in rest else None

    others = len(ray.util.list_named_actors(all_namespaces=True))
    yield run
    run("stop")
    eventually(lambda: len(ray.util.list_named_actors(all_namespaces=True)) <= others)


def test_commands(run):
    np.save("queries.npy", QUERIES)
    Path("ids.txt").write_text("\n".join(map(str, range(20))))  # text, since the cluster's ids are
    assert (
        run("search queries.npy --where row<5 --json")["ids"] == IDS[brute_top(QUERIES, ROWS[:5])[0]].tolist()
    )
    assert run("add queries.npy --ids ids.txt --json") == {"written": 20, "rows": 1220}
    assert run("upsert queries.npy --ids ids.txt --model old --json") == {"written": 20, "rows": 1220}
    assert run("get --ids ids.txt --json") == {"id": "0", "vector": QUERIES[0].tolist(), "metadata": {}}
    assert run("delete --ids ids.txt --json") == {"deleted": 20, "rows": 1200}
    assert run("delete --where row>=1100 --json")["rows"] == 1100
    assert run("compact --json")["deleted_rows"] == 0
    assert run("recompress --encoding int8 --json")["plan"]["encoding"] == "int8"
    run("calibrate queries.npy")
    assert len(list(Path("docs").glob("*/*.sample"))) == 2
    assert run("check --json")["ok"] and sum(run("info --json")["shard_rows"]) == 1100


def test_a_server_answers_through_a_swap(nodes, files, run):
    Path("models.py").write_text(MODELS)
    np.save("new.npy", NEW_ROWS)
    run("info")  # so that the actors belong to a job that cannot import `models`
    query, models, answers, done = QUERIES[0], [None, "old"], [], threading.Event()
    address = ["--address", nodes.ray.address]
    with in_process(files, *address) as (process, http), Client(str(http.base_url)) as client:

        def search():
            while not done.wait(0.01):
                model = models[len(answers) % len(models)]
                body = {"vector": query.tolist(), "model": model, "with_metadata": True}
                answers.append((model, http.post("/search", json=body)))

        def after(step):
            run(step)
            count = len(answers)
            eventually(lambda: len(answers) > count + 6)

        with ThreadPoolExecutor() as pool:
            searching = pool.submit(search)
            try:
                # With -P, as from the installed command, the folder is not on Python's own path.
                command = [
                    sys.executable,
                    "-P",
                    "-m",
                    "bitsieve",
                    "cluster",
                    "reembed",
                    "docs",
                    "models:embed",
                ]
                printed = subprocess.check_output([*command, "--model=new", "--dim=32", "--json", *address])
                assert json.loads(printed)["done"] == 1200
                models.append("new")
                after("info")
                assert all(answer.is_success for _, answer in answers)
                for step, serving in (("swap", "new"), ("rollback", "old"), ("swap", "new")):
                    after(step)
                    assert client.info()["model"] == serving
                models[1] = "new"
                after("info")
                after("finish")
            finally:
                done.set()
            searching.result()

        truth = {"old": brute_scores(query, ROWS)[0], "new": brute_scores(query, NEW_ROWS)[0]}
        for model, answer in answers:
            if model is not None or answer.status_code != 409:
                found = answer.raise_for_status().json()
                rows = [record["row"] for record in found["metadata"]]
                np.testing.assert_allclose(found["scores"], truth[model or "old"][rows], atol=1e-5)
        for model in (None, "old"):
            with pytest.raises(bitsieve.ModelError):
                client.search(query, model=model)
            with pytest.raises(bitsieve.ModelError):
                client.upsert(query, ids=["late"], model=model)
        client.upsert(query, ids=["late"], model="new")
        assert client.search(query, 1, model="new").ids.tolist() == ["late"]
        assert eventually(lambda: metrics(http).get("bitsieve_recall")) > 0.8
        assert http.post("/migration/swap").status_code == 400
        process.terminate()
        assert process.wait(60) == 0


def test_the_manuals_examples(nodes, tmp_path):
    def prepare():
        names = stand_ins()
        names["records"] = [record | {"text": "words"} for record in names["records"]]
        write_parts(Path("parts"), table(names["vectors"], id=names["ids"], lang=["bn"] * 300), 1)
        return names | {"model": SimpleNamespace(encode=lambda texts: np.ones((len(texts), 768)))}

    edits = [("shards 16", "shards 1"), ("auto", nodes.ray.address), ("num_gpus=1", "num_gpus=0")]
    cluster = run_page("cluster.md", tmp_path, prepare, replace=edits)["cluster"]
    with bitsieve.open(cluster.path / "shard-0000") as shard:
        assert (shard.model, len(shard)) == ("new-model", 300)
    cluster.stop()
