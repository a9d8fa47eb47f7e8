import shutil

import pytest
from tuning.examples import Ladder, live_server, run, synthetic_report

from bitsieve.tuning import synthetic, wording
from bitsieve.tuning.diagnosis import diagnose

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
DATA = synthetic.generate()


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """Fails the test on a script error, or on anything that the page's policy had to block."""
    page, errors = browser.new_page(), []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda line: "Content Security Policy" in line.text and errors.append(line.text))
    yield page
    page.close()
    assert errors == []


@pytest.fixture
def visit(page, tmp_path):
    def visit(report):
        report.save(tmp_path / "report.html")
        page.goto((tmp_path / "report.html").as_uri())

    return visit


@pytest.fixture(scope="module")
def report():
    goal = {"rows": 10**7, "memory": "2GB", "latency": "5ms", "ram_price": 4}
    return synthetic_report(diagnosis=diagnose(DATA.vectors, DATA.queries), goal=goal)


def plotted(page, canvas):
    return page.evaluate(
        "id => Object.fromEntries(Chart.getChart(id).data.datasets.map(set => [set.label, set.data]))", canvas
    )


def test_the_page_opens_with_the_recommendation_and_loads_nothing(page, visit, report):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    visit(report)
    expect(page.locator("h1")).to_have_text(report.headline)
    expect(page.locator("#command code")).to_have_text(report.command)
    expect(page.locator("#diagnosis dd")).to_have_text(list(report.diagnosis.sentences().values()))
    expect(page.locator("#live")).to_be_hidden()
    assert requests == [page.url]
    points = plotted(page, "frontier")
    assert points["Frontier"] == [{"x": trial.ram_bytes, "y": trial.share} for trial in report.frontier]
    assert points["Too slow"] == [{"x": report.baseline.ram_bytes, "y": 1}]


def test_the_controls_drive_the_figures_the_lines_and_the_losses(page, visit, report):
    visit(report)
    page.select_option("#size", "128 dims")
    page.select_option("#shortlist", "None")
    short = [trial for trial in report.trials if trial.run.plan.dims == 128]
    lines = plotted(page, "by-shortlist")
    assert lines["recall@10"] == [trial.recall for trial in short]
    assert lines["nDCG@10 kept"] == [trial.share for trial in short]
    expect(page.locator("#stats dd").first).to_have_text(wording.percent(short[0].share))
    expect(page.locator("#status")).to_contain_text("under the 99% target")

    worst = (report.baseline.scores - short[0].scores).argmax()
    sides = [DATA.ids[row] for trial in (report.baseline, short[0]) for row in trial.run.ranked[worst]]
    expect(page.locator("#losses details[open] .results .id")).to_have_text(sides)

    page.select_option("#encoding", "float32")
    expect(page.locator("#size option")).to_have_text(["1024 dims"])
    page.click("#reset")
    expect(page.locator("#status")).to_contain_text("Recommended")


def test_a_setting_that_loses_no_ndcg_shows_the_results_that_changed(page, visit):
    ladder = Ladder()
    visit(ladder.report(run(ladder.ranking(shuffled=2), 16), retain=0.9))
    expect(page.locator("#losses-summary")).to_contain_text("0 scored lower")
    expect(page.locator("#losses details[open] .badge", has_text="New")).to_have_count(2)


def test_a_point_of_the_frontier_can_be_picked(page, visit, report):
    visit(report)
    position = page.evaluate(
        """() => {
          const chart = Chart.getChart("frontier");
          const {x, y} = chart.getDatasetMeta(chart.data.datasets.findIndex(set => set.showLine)).data[0];
          return {x, y};
        }"""
    )
    page.click("#frontier", position=position)
    expect(page.locator("#losses-summary")).to_contain_text(wording.setting_name(report.frontier[0]))


def test_a_phone_needs_no_sideways_scrolling(page, visit, report):
    page.set_viewport_size({"width": 360, "height": 740})
    visit(report)
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_users_text_stays_text(page, visit):
    markup = "</title></script><!--<script><img src=x><b>&amp;\u2028"
    texts = {"texts": [markup] * 600, "query_texts": [markup] * 60}
    visit(synthetic_report(lambda name: markup + name, name=markup, vectors_path=markup, **texts))
    page.select_option("#shortlist", "None")
    assert page.locator("img, b").count() == 0
    assert markup.strip() in page.title()
    for place in ("#dataset", "#command code", "#losses summary", ".results .document"):
        assert markup in page.locator(place).first.text_content()


def test_without_judgments_or_a_plan_the_page_shows_the_closest(page, visit):
    ladder = Ladder()
    visit(ladder.report(run(ladder.ranking(shuffled=2), 16), judged=False, memory=2000))
    expect(page.locator("h1")).to_contain_text("No setting keeps 99% of recall@10")
    expect(page.locator("#command")).to_be_hidden()
    expect(page.locator("#status")).to_contain_text("keeps 80.0%")
    expect(page.locator("#losses details[open] .badge", has_text="Lost")).to_have_count(2)


@pytest.fixture
def live_address():
    with live_server() as server:
        yield server.url


def test_a_live_page_runs_any_setting_and_shows_a_refusal(page, live_address):
    page.goto(live_address)
    page.select_option("[name=encoding]", "rabitq")
    page.fill("[name=dims]", "200")
    page.fill("[name=shortlist]", "30")
    page.click("#run")
    expect(page.locator("#losses-summary")).to_contain_text(
        "rabitq, centred, rotated, 200 dims, rescoring 30"
    )
    expect(page.locator("#losses details[open] .results li")).to_have_count(20)
    page.select_option("[name=encoding]", "pq")
    page.fill("[name=bits]", "3")
    page.click("#run")
    expect(page.locator("#live-error")).to_have_text("bits of pq must be 4 or 8, not 3")
    expect(page.locator("#run")).to_be_enabled()
