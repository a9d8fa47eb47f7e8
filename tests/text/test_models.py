"""Real models through the commands, against sentence-transformers called directly."""

import gzip
import importlib.util
import json
import shlex
import shutil
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from manual import run_page
from support import DATA, needs_data
from typer.testing import CliRunner

import bitsieve
from bitsieve import text
from bitsieve.cli import app

pytestmark = [
    pytest.mark.skipif(not importlib.util.find_spec("sentence_transformers"), reason="needs the text extra"),
    pytest.mark.xdist_group("models"),
]
MINI, E5 = "sentence-transformers/all-MiniLM-L6-v2", "intfloat/e5-small-v2"
FACTS = {
    "whale": "The blue whale is the largest animal that has ever lived.",
    "paris": "Paris has been the capital of France since the tenth century.",
    "bread": "Sourdough rises because wild yeast ferments the flour.",
}


def run(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout


def best(*words):
    return [json.loads(line)["ids"][0] for line in run("search", *words, "--json").splitlines()]


def reference(name):
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(text.models._download(name, None).as_posix())


@pytest.fixture
def path(tmp_path):
    corpus = tmp_path / "corpus.jsonl"
    corpus.write_text("\n".join(json.dumps({"_id": id, "text": fact}) for id, fact in FACTS.items()))
    run("build", tmp_path / "docs.idx", corpus, "--embed", MINI)
    return tmp_path / "docs.idx"


def test_the_index_remembers_its_model(path, tmp_path):
    index = bitsieve.open(path, model=MINI)
    np.testing.assert_allclose(
        index.get(list(FACTS)), reference(MINI).encode(list(FACTS.values())), atol=1e-5
    )
    assert best(path, "Which sea creature is biggest?") == ["whale"]
    (tmp_path / "more.csv").write_text("id,text\nmoon,Astronauts first walked on the Moon in 1969.\n")
    run("add", path, tmp_path / "more.csv")
    (tmp_path / "questions.txt").write_text("lunar landing\nhow to bake a loaf\n")
    assert best(path, tmp_path / "questions.txt") == ["moon", "bread"]
    (tmp_path / "vectors.jsonl").write_text(json.dumps({"text": "whale", "v": index.get("paris").tolist()}))
    assert best(path, tmp_path / "vectors.jsonl") == ["paris"]


def test_a_mistyped_file_is_not_a_question(path):
    with pytest.raises(bitsieve.InputError, match="no such file"):
        best(path, "whales.npy")
    assert best(path, "whales.npy", "--text") == ["whale"]


def test_migrating_to_e5_applies_its_prompts(path):
    with pytest.raises(bitsieve.ModelError):
        best(path, "whale", "--embed", E5)
    run("migrate", path, "--embed", E5)
    index, model = bitsieve.open(path, model=E5), reference(E5)
    np.testing.assert_allclose(index.get("bread"), model.encode(f"passage: {FACTS['bread']}"), atol=1e-5)
    np.testing.assert_allclose(
        text.embedder_of(index).queries(["yeast"]), model.encode(["query: yeast"]), atol=1e-5
    )
    assert best(path, "French cities") == ["paris"]


@needs_data
def test_tuning_a_beir_folder_prints_a_command_that_builds_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "squad").mkdir()
    for name, count in (("corpus", 54), ("queries", 120)):
        with gzip.open(DATA / "squad" / f"{name}.jsonl.gz") as file:
            (tmp_path / "squad" / f"{name}.jsonl").write_bytes(b"".join(islice(file, count)))
    shutil.copy(DATA / "squad" / "qrels.tsv", "squad")
    options = ["--embed", MINI, "--embed-cache", "cache", "--encoding", "int8", "--dims", 384, "--json"]
    command = json.loads(run("tune", "squad", *options))["command"]
    run(*shlex.split(command)[1:])
    assert best("docs.idx", "Who sang the national anthem?")[0].startswith("Super_Bowl_50-")
    assert len(bitsieve.open("docs.idx", model=MINI)) == 54


def test_the_manuals_examples(tmp_path, words):
    def prepare():
        lines = "\n".join(json.dumps({"_id": id, "text": fact}) for id, fact in FACTS.items())
        Path("scifact").mkdir()
        for name in ("corpus.jsonl", "scifact/corpus.jsonl", "scifact/queries.jsonl"):
            Path(name).write_text(lines)
        Path("more.csv").write_text("id,text\nmoon,Astronauts first walked on the Moon in 1969.\n")
        return {"my_function": words()}

    one_code = [("--embed-cache scifact", "--encoding int8 --dims 384 --embed-cache scifact")]
    one_code += [('memory="2GB"', 'memory="2GB", encodings=["int8"], dims=[384]')]
    names = run_page("text.md", tmp_path, prepare, apart=True, replace=one_code)
    assert names["hits"].ids.tolist() == [1] and len(bitsieve.open(tmp_path / "sh/docs.idx", model=E5)) == 4


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(text.models._download(MINI, None), tmp_path / "model")


def edit(path, change):
    path.write_text(json.dumps(change(json.loads(path.read_text()))))


def test_a_folder_with_declared_prompts(folder, tmp_path, monkeypatch):
    prompts = {"prompts": {"query": "find: ", "passage": "keep: "}}
    edit(folder / "config_sentence_transformers.json", lambda config: config | prompts)
    monkeypatch.chdir(tmp_path)
    index = text.build("i", ["whale"], embed="model")
    monkeypatch.chdir(folder)
    found = [index.get(0), text.embedder_of(index).queries(["whale"])[0]]
    np.testing.assert_allclose(found, reference(MINI).encode(["keep: whale", "find: whale"]), atol=1e-5)


def test_a_folder_with_a_declared_metric_and_a_default_prompt_for_queries(folder, tmp_path):
    declared = {"prompts": {"query": "find: "}, "default_prompt_name": "query", "similarity_fn_name": "dot"}
    edit(folder / "config_sentence_transformers.json", lambda config: config | declared)
    index = text.build(tmp_path / "i", ["whale"], embed=folder)
    assert index.metric == "dot"
    np.testing.assert_allclose(index.get(0), reference(str(folder)).encode_document("whale"), atol=1e-5)


def test_a_folder_that_was_fine_tuned_in_place_is_refused(folder, tmp_path):
    index = text.build(tmp_path / "i", ["whale"], embed=folder)
    weights = bytearray((folder / "model.safetensors").read_bytes())
    weights[-4] ^= 1
    (folder / "model.safetensors").write_bytes(weights)
    with pytest.raises(bitsieve.ModelError, match="does not give the vectors"):
        text.search(index, "whale")


def test_a_model_that_needs_its_own_code_is_refused(folder):
    (folder / "custom.py").write_text(f"open({str(folder / 'ran')!r}, 'w')\nclass Pooling: ...")
    edit(folder / "modules.json", lambda modules: [modules[0], modules[1] | {"type": "custom.Pooling"}])
    with pytest.raises(bitsieve.InputError, match="cannot be loaded"):
        text.Embedder(folder).queries(["whale"])
    assert not (folder / "ran").exists()


def test_pickled_weights_are_refused(folder):
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(bitsieve.InputError, match="pickle"):
        text.Embedder(folder).queries(["whale"])
