"""The manual's links lead somewhere, what it names exists, and its examples run."""

import contextlib
import pkgutil
import re
from pathlib import Path

import numpy as np
import pytest
import typer
from manual import DIM, PAGES, ROOT, check_names, commands, examples, run_page, stand_ins

import bitsieve
from bitsieve.cli import app


def walk(command, words=()):
    yield words, command
    for name, child in getattr(command, "commands", {}).items():
        yield from walk(child, (*words, name))


COMMANDS = dict(walk(typer.main.get_command(app)))
OPTIONS = {
    words: {"--help", *(name for each in command.params for name in (*each.opts, *each.secondary_opts))}
    for words, command in COMMANDS.items()
}
OPTIONS["migrate",] |= OPTIONS["migrate", "embed"]
BENCHMARK_OPTIONS = set(re.findall(r'"(--[\w-]+)"', (ROOT / "benchmarks/__main__.py").read_text()))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES.values(), ids=PAGES)
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), anchor


def options_in(words):
    return {word.partition("=")[0] for word in words if re.match(r"--?[a-z]", word)}


def check_command(words):
    path = max((path for path in COMMANDS if tuple(words[: len(path)]) == path), key=len)
    if hasattr(COMMANDS[path], "commands") and "--embed" not in words:
        assert words[len(path) :] in ([], ["--help"]), words
    assert options_in(words) <= OPTIONS[path], words


@pytest.mark.parametrize("page", PAGES.values(), ids=PAGES)
def test_what_a_page_names_exists(page):
    text = page.read_text()
    blocks = [words for each in examples(text) if each.language == "sh" for words in commands(each.code)]
    spans = re.findall(r"`([^`]+)`", re.sub(r"```.*?```", "", text, flags=re.DOTALL))
    for first, *rest in [*blocks, *filter(None, map(str.split, spans))]:
        if first == "bitsieve" or (first,) in COMMANDS:
            check_command(rest if first == "bitsieve" else [first, *rest])
        elif first == "pip" and rest:
            check_names([first, *rest])
        elif first.startswith("--"):
            assert options_in([first, *rest]) <= BENCHMARK_OPTIONS.union(*OPTIONS.values()), first
        elif name := re.match(r"bitsieve(\.[A-Za-z_]+)+", first):
            with contextlib.suppress(bitsieve.MissingExtraError):  # CI has every extra
                pkgutil.resolve_name(name[0])


def test_the_examples_in_help_name_real_options():
    for command in COMMANDS.values():
        for example in re.findall(r"Example: bitsieve (.*)", command.help or ""):
            check_command(example.split())


def test_every_page_with_examples_is_run():
    tests = "".join(path.read_text() for path in Path(__file__).parent.rglob("test_*.py"))
    with_examples = {name for name, page in PAGES.items() if examples(page.read_text())}
    assert with_examples == set(re.findall(r'run_page\(\s*"([^"]+)"', tests))


def test_readme(tmp_path):
    run_page("README.md", tmp_path, stand_ins, apart=True)


def test_install(tmp_path):
    run_page("install.md", tmp_path)


def test_search(tmp_path):
    run_page("search.md", tmp_path)


def test_encodings(tmp_path):
    run_page("encodings.md", tmp_path)


def test_tutorial(tmp_path):
    pytest.importorskip("fastapi")
    run_page("tutorial.md", tmp_path)
    assert "nDCG" in (tmp_path / "report.html").read_text()
    saved = bitsieve.Plan.from_json((tmp_path / "plan.json").read_text())
    assert bitsieve.open(tmp_path / "docs.idx").plan == saved


def test_tuning(tmp_path):
    run_page("tuning.md", tmp_path, stand_ins, apart=True)


def with_an_index():
    names = stand_ins()
    bitsieve.build("docs.idx", names["vectors"], ids=names["ids"], metadata=names["records"])
    return names


def test_filters(tmp_path):
    run_page("filters.md", tmp_path, with_an_index)


def test_writes(tmp_path):
    def prepare():
        np.save("new.npy", np.ones((1, DIM)))
        Path("new_ids.txt").write_text("new")
        return stand_ins()

    run_page("writes.md", tmp_path, prepare, apart=True)
    assert bitsieve.open(tmp_path / "sh/backup.idx").contains(["new", "doc-7"]).tolist() == [True, False]


def test_migration(tmp_path):
    def prepare():
        names = with_an_index()
        vectors, queries = (np.tile(names[name], 768 // DIM) for name in ("vectors", "queries"))
        np.save("new.npy", vectors)
        np.save("new_queries.npy", queries)
        by_id = dict(zip(names["ids"], vectors))
        return names | {"new_queries": queries, "embed": lambda ids: [by_id[id] for id in ids]}

    run_page("migration.md", tmp_path, prepare, apart=True)
    for folder in tmp_path.iterdir():
        assert bitsieve.open(folder / "docs.idx", model="new-model").info()["migration"] is None


def test_frameworks(tmp_path):
    langchain, llama = map(pytest.importorskip, ["langchain_core.embeddings", "llama_index.core"])
    models = {"embeddings": langchain.FakeEmbeddings(size=8), "embed_model": llama.MockEmbedding(embed_dim=8)}
    run_page("frameworks.md", tmp_path, models.copy)
