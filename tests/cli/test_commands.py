import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import DATA, brute_top, needs_data, real, recall


def test_help_loads_neither_numpy_nor_numba():
    command = [sys.executable, "-X", "importtime", "-m", "bitsieve", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "migrate" in done.stdout
    assert not {"numpy", "numba"} & {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


@needs_data
def test_build_and_search_real_embeddings_without_options(run):
    folder, (rows, queries) = DATA / "scifact", real("scifact")
    assert run("build docs.idx --json", str(folder / "base.npy")).json["code_bytes"] <= 140
    found = np.array([hit["ids"] for hit in run("search docs.idx --json", str(folder / "queries.npy")).json])
    assert recall(found, brute_top(queries, rows)) >= 0.95


def test_an_index_through_its_life(run):
    assert run("create docs.idx --dim 16 --metric l2 --json").json["rows"] == 0
    assert run("search docs.idx queries.npy --json").json == [{"ids": [], "scores": []}] * 20
    assert run("add docs.idx base.npy --ids ids.txt --json").json == {"written": 300, "rows": 300}
    assert "already in the index" in run("add docs.idx base.npy --ids ids.txt").status
    assert run("upsert docs.idx base.npy --ids ids.txt --metadata meta.jsonl --json").json["rows"] == 300
    assert run("delete docs.idx doc-0 unknown --json").json == {"deleted": 1, "rows": 299}
    assert run("delete docs.idx --where n>=290 --json").json["deleted"] == 10
    assert run("compact docs.idx --json").json["deleted_rows"] == 0
    assert run("recompress docs.idx --encoding int8 --json").json["plan"]["encoding"] == "int8"
    assert run("calibrate docs.idx queries.npy").status == 0
    row = run("get docs.idx doc-1 --json").json
    assert row["vector"] == np.load("base.npy")[1].tolist() and row["metadata"]["lang"] == "en"
    assert run("search docs.idx queries.npy -k 1").out.splitlines()[2].split("\t")[:3] == ["1", "1", "doc-1"]
    assert run("check docs.idx --json").json["ok"]
    assert run("info docs.idx").out.split()[:2] == ["rows", "289"]


@pytest.mark.parametrize(
    ("conditions", "expected"),
    [
        (["lang=bn", "n<7"], [0, 3, 6]),
        (["lang=2", "n <= 5"], [2, 5]),
        (["n=2"], [2]),
        (["n=2.5"], []),
        (["new=true", "lang!=bn"], [1, 2, 4]),
        (['{"$or": [{"n": 9}, {"$id": ["doc-1"]}]}'], [1, 9]),
        (['lang!="bn"', "n<3"], [1, 2]),
        (["n='2'"], []),
        (["n>.5", "n<+3"], [1, 2]),
    ],
)
def test_where(built, conditions, expected):
    options = [word for condition in conditions for word in ("--where", condition)]
    hit = built("search docs.idx queries.npy --json --metadata", *options).json[0]
    assert sorted(record["n"] for record in hit["metadata"]) == expected


def test_numbers_in_a_file_can_name_text_ids(built):
    Path("numbers.txt").write_text("\n".join(map(str, range(20))))
    assert built("add docs.idx queries.npy --ids numbers.txt --json").json["rows"] == 320
    assert built("get docs.idx --ids numbers.txt --json").json[7]["id"] == "7"
    assert built("delete docs.idx --ids numbers.txt --json").json["deleted"] == 20
    Path("none.txt").write_text("")
    assert built("delete docs.idx --ids none.txt --json").json["deleted"] == 0


def test_stored_text_cannot_drive_the_terminal(run):
    row = {"id": "a\x1b[2J\n", "vector": [1, 2], "note\x1b": "\x1b[2J"}
    Path("rows.jsonl").write_text(json.dumps(row))
    for words in ("build docs.idx rows.jsonl", "info docs.idx", "search docs.idx rows.jsonl --metadata"):
        result = run(words)
        assert result.status == 0 and "\x1b" not in result.out


def test_stored_text_outside_the_terminals_encoding(run, monkeypatch):
    Path("rows.jsonl").write_text(json.dumps({"id": "café", "vector": [1, 2]}))
    assert run("build docs.idx rows.jsonl").status == 0
    monkeypatch.setattr(sys, "stdout", out := io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    assert run("search docs.idx rows.jsonl").status == 0
    assert rb"caf\xe9" in out.buffer.getvalue()


def test_mistakes_get_one_clear_line_and_change_nothing(built):
    Path("plan.json").write_text("{")
    mistakes = {
        "build docs.idx base.npy": "already exists",
        "build new.idx missing.npy": "missing.npy",
        "build new.idx base.npy --plan plan.json": "not valid JSON",
        "build new.idx base.npy --plan missing.json": "missing.json",
        "build new.idx base.npy --encoding zip": "zip",
        "build new.idx base.npy --partitions many": "partitions",
        "info missing.idx": "no bitsieve index",
        "info base.npy": "no bitsieve index",
        "search docs.idx queries.npy --model other": "not of 'other'",
        "search docs.idx queries.npy --where lang": "key=value",
        "search docs.idx queries.npy --where {": "not valid JSON",
        "search docs.idx queries.npy -k 0": "k must",
        "delete docs.idx": "either ids or where",
        "delete docs.idx --where {}": "every row",
        "delete docs.idx --where {} --where {}": "every row",
        "delete docs.idx --where n=>5": "key=value",
        "delete docs.idx --where n<>5": "key=value",
        "delete docs.idx --where lang!=bn,n<5": "one condition",
        "delete docs.idx --where Lang!=bn": "no row has the key 'Lang'",
        "delete docs.idx --where 1<n<5": "one condition",
        "delete docs.idx --where n<2,5": "1234.5",
        "delete docs.idx --where day>01/02/2024": "2024-01-31",
        "delete docs.idx --where day<2024-1-5": "2024-01-31",
        "get docs.idx unknown": "not in the index",
        "recompress docs.idx --rescore int8": "--allow-lossy",
        "migrate status docs.idx": "no migration",
    }
    for words, message in mistakes.items():
        result = built(words)
        assert str(result.status).startswith("error: ") and message in result.status, words
        assert "\n" not in result.status and not result.out
    assert built("info docs.idx --json").json["version"] == 2 and not Path("new.idx").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("search docs.idx queries.npy --where Lang=bn", "the keys are 'lang', 'n', 'new'"),
        ("delete docs.idx ids.txt", "--ids"),
        ("eval docs.idx queries.npy --qrels from_one.txt", "fits only 19 of the 20"),
    ],
)
def test_likely_slips_get_a_warning(built, words, message):
    Path("from_one.txt").write_text("".join(f"{n + 1} 0 doc-{n} 1\n" for n in range(20)))
    with pytest.warns(UserWarning, match=message):
        assert built(words).status == 0


def test_tune_takes_an_encoding_in_capitals(run):
    assert "unknown encoding" not in str(run("tune base.npy queries.npy --encoding INT8 --dims 99").status)


def test_check_names_damaged_codes_and_recompress_repairs_them(built):
    codes = next(Path("docs.idx").glob("*.codes"))
    codes.write_bytes(b"")
    assert codes.name in built("check docs.idx").status
    assert built("recompress docs.idx").status == built("check docs.idx").status == 0
