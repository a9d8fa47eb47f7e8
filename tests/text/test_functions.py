"""Text through the Python interface, with a function as the embedder."""

import gzip
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import brute_scores

import bitsieve
from bitsieve import text
from bitsieve.text.collection import embed_collection

ROWS = [
    {"_id": "007", "title": "Bond", "text": "a spy, who drinks", "year": 1953},
    {"_id": "8", "title": "Ahab", "text": "a whale and a captain", "year": 1851},
    {"_id": "9", "title": "", "text": "42", "year": 1979},
]
JOINED = ["Bond a spy, who drinks", "Ahab a whale and a captain", "42"]
LINES = "\n".join(map(json.dumps, ROWS))
MANY = [f"document number {n}" for n in range(700)]


def saved(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def parquet(path):
    pq.write_table(pa.Table.from_pylist(ROWS), path)
    return path


def shards(folder):
    for n, row in enumerate(ROWS):
        saved(folder / f"shards/part-{n}.jsonl", json.dumps(row))
    return folder / "shards"


SOURCES = {
    "dicts": lambda _: ROWS,
    "iterator": lambda _: iter(ROWS),
    "arrow": lambda _: pa.Table.from_pylist(ROWS),
    "parquet": lambda folder: parquet(folder / "a.parquet"),
    "gzip": lambda folder: saved(folder / "a.jsonl.gz", gzip.compress(LINES.encode())),
    "shards": shards,
    "excel": lambda folder: saved(
        folder / "a.csv",
        "\ufeff_id;title;text;year\r\n007;Bond;a spy, who drinks;1953\r\n"
        "8;Ahab;a whale and a captain;1851\r\n9;;42;1979\r\n",
    ),
}


@pytest.mark.parametrize("source", SOURCES)
def test_every_source_gives_the_same_index(tmp_path, words, source):
    index = text.build(tmp_path / "i", SOURCES[source](tmp_path), embed=words())
    assert index.ids().tolist() == ["007", "8", "9"]
    np.testing.assert_allclose(index.get(index.ids()), words()(JOINED), rtol=1e-6)
    assert index.get_metadata("007") == [{"title": "Bond", "text": "a spy, who drinks", "year": 1953}]


def test_search_scores_match_brute_force(tmp_path, words):
    index = text.build(tmp_path / "i", JOINED, embed=words(), metadata=[{"n": n} for n in range(3)])
    hits = text.search(index, "whale captain", 3, embed=words(), metadata=True)
    expected = brute_scores(words()(["whale captain"]), words()(JOINED))[0]
    np.testing.assert_allclose(hits.scores, np.sort(expected)[::-1], atol=1e-5)
    assert hits.metadata[0] == {"text": JOINED[1], "n": 1}
    assert text.search(index, ["whale", "spy,"], 1, embed=words(), where={"n": 2}).ids.tolist() == [[2], [2]]


def test_prompts_are_remembered(tmp_path, words):
    text.build(tmp_path / "i", ["a"], embed=text.Embedder(words(), query_prompt="q: ", document_prompt="d: "))
    index, later = bitsieve.open(tmp_path / "i"), words()
    text.add(index, ["b"], embed=later)
    text.search(index, "c", embed=later)
    assert {"d: b", "q: c"} <= set(later.seen)


def test_another_embedder_of_the_same_name_and_width_is_refused(tmp_path, words):
    index = text.build(tmp_path / "i", JOINED, embed=words())
    for verb in (text.add, text.search):
        with pytest.raises(bitsieve.ModelError, match="does not give the vectors"):
            verb(index, ["more"], embed=words(seed=1))
    with pytest.raises(bitsieve.InputError, match="function 'Words'"):
        text.search(index, "more")
    assert len(index) == 3 and text.embedder_of(index) is None


def test_add_refuses_and_upsert_replaces(tmp_path, words):
    index = text.build(tmp_path / "i", ROWS, embed=words())
    changed = saved(tmp_path / "new.csv", "id,body\n8,a new story\n")
    with pytest.raises(bitsieve.InputError, match="already in the index"):
        text.add(index, changed, embed=words())
    text.upsert(index, changed, embed=words())
    text.migrate(index, words(dim=16), model="small")
    np.testing.assert_allclose(
        bitsieve.open(index.path).get("8"), words(dim=16)(["a new story"])[0], rtol=1e-6
    )


def test_an_interrupted_build_resumes(tmp_path, words):
    first, second = words(fail_after=500), words()
    with pytest.raises(KeyboardInterrupt):
        text.build(tmp_path / "i", MANY, embed=first)
    edited = [*MANY[:5], "rewritten", *MANY[6:]]
    index = text.build(tmp_path / "i", edited, embed=second)
    assert second.seen[1:] == ["rewritten", *MANY[512:]]
    np.testing.assert_allclose(index.get(range(700)), words()(edited), rtol=1e-6)
    assert [path.name for path in tmp_path.iterdir()] == ["i"]


def test_a_cache_is_shared_by_runs_but_not_by_embedders(tmp_path, words):
    text.build(tmp_path / "a", JOINED, embed=words(), cache=tmp_path / "cache")
    for name, embedder, embedded in (("b", words(), []), ("c", words(seed=1), JOINED)):
        text.build(tmp_path / name, JOINED, embed=embedder, cache=tmp_path / "cache")
        assert embedder.seen[1:] == embedded


def test_an_interrupted_migration_resumes_and_can_be_undone(tmp_path, words):
    index, second = text.build(tmp_path / "i", MANY, embed=words()), words(dim=16)
    with pytest.raises(KeyboardInterrupt):
        text.migrate(index, words(dim=16, fail_after=200), model="small")
    with pytest.raises(bitsieve.ModelError, match="does not give the vectors"):
        text.migrate(index, words(dim=16, seed=1), model="small")
    text.upsert(index, ["rewritten"], ids=[0], embed=words())
    migration = text.migrate(index, second, model="small")
    assert second.seen[1:] == [*MANY[256:], "rewritten"]
    assert text.search(bitsieve.open(index.path), "rewritten", 1, embed=second).ids.tolist() == [0]
    migration.rollback()
    assert text.search(bitsieve.open(index.path), MANY[9], 1, embed=words()).ids.tolist() == [9]


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ([*MANY, None], "row 700 is NoneType"),
        ([{"text": "a"}, {"other": "b"}], "row 1 has no text"),
        ([{"a": "x", "b": "y"}], "could be in 'a', 'b'"),
        ([{"text": ["a"]}], "row 0 has list"),
        (["\ud800"], "not valid Unicode"),
        ([], "no vectors"),
    ],
)
def test_bad_text_is_refused_before_any_is_embedded(tmp_path, words, texts, message):
    embedder = words()
    with pytest.raises(bitsieve.InputError, match=message):
        text.build(tmp_path / "i", texts, embed=embedder)
    assert embedder.seen[1:] == [] and list(tmp_path.iterdir()) == []


def test_a_function_must_give_a_vector_a_text(tmp_path):
    with pytest.raises(bitsieve.InputError, match="1 vectors for 3 texts"):
        text.build(tmp_path / "i", JOINED, embed=lambda texts: [[1.0, 2.0]])


def test_a_beir_folder_embeds_the_judged_queries_of_its_test_split(tmp_path, words, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(tmp_path / "corpus.jsonl", LINES)
    saved(tmp_path / "queries.jsonl", '{"_id": "q1", "text": "spy"}\n{"_id": "q2", "text": "whale"}')
    saved(tmp_path / "qrels/train.tsv", "query-id\tcorpus-id\tscore\nq1\t007\t1\n")
    saved(tmp_path / "qrels/test.tsv", "query-id\tcorpus-id\tscore\nq2\t8\t1\n")
    found = embed_collection(tmp_path, embed=words())
    assert (found["ids"], found["query_ids"], found["qrels"]) == (["007", "8", "9"], ["q2"], {"q2": {"8": 1}})
    np.testing.assert_allclose(found["queries"], words()(["whale"]), rtol=1e-6)


def test_quotes_in_text_never_swallow_rows(tmp_path, words):
    passages = ['"An open quote', 'a "middle" one', '"Whole" word first', "plain"]
    lines = "".join(f"{n}\t{passage}\n" for n, passage in enumerate(passages))
    index = text.build(tmp_path / "i", saved(tmp_path / "a.tsv", lines), embed=words())
    np.testing.assert_allclose(index.get(range(4)), words()(passages), rtol=1e-6)
    with pytest.raises(bitsieve.InputError, match="line 3 has a stray quote"):
        text.add(index, saved(tmp_path / "a.csv", 'id,text\n5,a\n6,"open\n7,b\n'), embed=words())
    fenced = saved(tmp_path / "b.csv", '```csv\nid,text\n5,"two\nlines" \n6,b\n```\n')
    assert text.add(index, fenced, embed=words()).tolist() == [5, 6]


def test_titles_may_be_missing(tmp_path, words):
    late = pa.table({"title": [None] * 60 + ["Late"], "text": ["a"] * 61})
    for source, last in ((late, "Late a"), ([{"title": float("nan"), "text": "a"}], "a")):
        text.build(tmp_path / last, source, embed=(embedder := words()))
        assert embedder.seen[-1] == last
