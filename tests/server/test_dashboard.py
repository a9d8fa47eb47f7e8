import shutil

import pytest
from server.servers import in_thread

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
MARKUP = '<img src="x" onerror="document.title = 1"></script>'


@pytest.fixture
def page():
    """Fails the test on a script error, a blocked resource or a request to another host."""
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on PATH")
    with playwright.sync_playwright() as driver:
        page, faults = driver.chromium.launch(executable_path=chromium).new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on(
            "request", lambda request: request.url.startswith("http://127.0.0.1:") or faults.append(request)
        )
        yield page
    assert faults == []


def test_the_dashboard_shows_live_figures_and_stored_text_as_text(page, index, rows):
    big = 2**53 + 1
    index.upsert(-rows[:1], ids=[big], metadata=[{MARKUP: MARKUP}])
    index.migrate(MARKUP, 8).add(rows[:1000, :8], ids=range(1000))
    with in_thread(index, token="secret") as http:
        page.goto(str(http.base_url))
        page.fill("#token", "secret")
        page.click("#login button")
        expect(page.locator("#migration-text")).to_contain_text(f"{MARKUP}: 1,000 of 3,001", timeout=30_000)
        page.fill("#query", str(big))
        page.click("#search button")
        expect(page.locator("#results tbody td")).to_contain_text(
            [str(big), "1.0000", MARKUP * 2], timeout=30_000
        )
        assert page.locator("img").count() == 0
        expect(page.locator("#verdict")).to_contain_text("target", timeout=30_000)
        expect(page.locator("#stats")).to_contain_text("p95", timeout=30_000)
        labels = page.evaluate("Chart.getChart('latency').data.datasets.map((set) => set.label)")
        assert labels == ["p50", "p95", "p99"]

        page.fill("#where", '{"group": {"$near": 1}}')
        page.click("#search button")
        expect(page.locator("#search-error")).to_contain_text("unknown operator", timeout=30_000)
        page.set_viewport_size({"width": 360, "height": 700})
        page.wait_for_function("() => document.documentElement.scrollWidth <= 360")

        page.goto(str(http.base_url.join("/docs")))
        expect(page.locator('[data-path="/search"]').first).to_be_visible(timeout=30_000)
