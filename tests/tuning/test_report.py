import csv
import io
import json
import shlex

import pytest
from rich.console import Console
from tuning.examples import synthetic_report

from bitsieve.errors import InputError, StorageError
from bitsieve.plan import Plan
from bitsieve.tuning.command import build_command
from bitsieve.tuning.dataset import Dataset


@pytest.fixture(scope="module")
def report():
    return synthetic_report(goal={"rows": 10**7, "ram_price": 4})


def printed(report):
    console = Console(file=io.StringIO(), width=80)
    report.show(console)
    return console.file.getvalue()


def test_json_holds_the_plan_and_every_trial(report, tmp_path):
    report.save(tmp_path / "report.json")
    saved = json.loads((tmp_path / "report.json").read_text())
    assert Plan.from_dict(saved["plan"]) == report.plan
    assert [trial["share"] for trial in saved["trials"]] == [trial.share for trial in report.trials]
    [chosen] = [trial for trial in saved["trials"] if trial["chosen"]]
    assert chosen["fails"] == []
    assert chosen["share_low"] <= chosen["share"] <= chosen["share_high"]


def test_csv_has_a_line_a_setting(report, tmp_path):
    report.save(tmp_path / "report.CSV")
    lines = list(csv.DictReader((tmp_path / "report.CSV").read_text().splitlines()))
    assert [int(line["ram_bytes"]) for line in lines] == [trial.ram_bytes for trial in report.trials]
    assert lines[-1]["plan_encoding"] == "float32"


@pytest.mark.parametrize("start", ["=", "+", "-", "@", "\t", "\r", " ="])
def test_an_id_is_not_a_formula_in_the_csv(start):
    text = synthetic_report(lambda name: f'{start}SUM(1,"{name}")').to_csv()
    assert next(csv.DictReader(io.StringIO(text, newline="")))["worst_query"].startswith(f"'{start}SUM(1,")


def test_saving_explains_a_bad_path(report, tmp_path):
    with pytest.raises(InputError, match=r"\.html, \.json, \.csv"):
        report.save(tmp_path / "report.pdf")
    with pytest.raises(StorageError, match="cannot write"):
        report.save(tmp_path / "missing" / "report.html")


def test_the_terminal_fits_80_columns_and_the_command_stays_on_one_line(report):
    *lines, command = printed(report).splitlines()
    assert command == report.command
    assert report.headline in " ".join(" ".join(lines).split())
    assert "(chosen)" in "".join(lines)
    assert "\u2026" not in "".join(lines)


def test_a_path_is_neither_markup_nor_an_escape_sequence_in_the_terminal():
    assert r"[/red]\x1b[2J:smile:.npy" in printed(synthetic_report(vectors_path="[/red]\x1b[2J:smile:.npy"))


def test_the_command_quotes_paths_and_spells_out_the_plan():
    dataset = Dataset([], [], 8, metric="l2", vectors_path="$(it's) a.npy", ids_path="-ids.txt")
    plan = Plan(encoding="pq", code_bytes=32, center=False, rotate=True, recall=0.97)
    flags = "--ids ./-ids.txt --metric l2 --encoding pq --code-bytes 32 --no-center --rotate --recall 0.97"
    assert shlex.split(build_command(plan, dataset))[3:] == ["$(it's) a.npy", *flags.split()]
    assert build_command(plan, dataset, "my plan.json").endswith("--plan 'my plan.json'")


@pytest.mark.parametrize("plan", [Plan(rotate="learned"), Plan(rescore=None), Plan(partitions=0)])
def test_a_plan_that_flags_cannot_express_goes_through_a_file(plan):
    words = shlex.split(build_command(plan, Dataset([], [], 8)))
    assert Plan.from_json(words[1]) == plan
    assert words[-2:] == ["--plan", words[3]]
