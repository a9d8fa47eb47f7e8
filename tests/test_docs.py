"""The manual's links lead somewhere, what it names exists, and its examples run."""

import re

import pytest
from manual import PAGES, run_page, stand_ins

import bitsieve


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES.values(), ids=PAGES)
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), anchor


def test_readme(tmp_path):
    run_page("README.md", tmp_path, stand_ins, apart=True)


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
