import numpy as np
import pytest
from tuning.examples import Ladder, exact_run, report_of, run, shared_data, sign_runs

from bitsieve.errors import InputError
from bitsieve.plan import Plan
from bitsieve.tuning.dataset import Dataset
from bitsieve.tuning.goal import Goal
from bitsieve.units import format_bytes, format_milliseconds, parse_bytes, parse_milliseconds

ladder = Ladder()
perfect, poor = ladder.ranking(), ladder.ranking(lost=30)


def test_budgets_are_read_and_written_with_their_units():
    sizes = {"2GB": 2 * 10**9, " 1.5 gib": 3 * 2**29, "500M": 5 * 10**8, 4096: 4096, 2e18: 2 * 10**18}
    assert {text: parse_bytes(text) for text in sizes} == sizes
    assert [parse_milliseconds(text) for text in ("5ms", "0.5 s", "250us")] == [5, 500, 0.25]
    assert [format_bytes(size) for size in (12, 999_900, 1.28e9)] == ["12 B", "1 MB", "1.28 GB"]
    assert [format_milliseconds(time) for time in (0.08, 5, 2500)] == ["80 \u00b5s", "5 ms", "2.5 s"]


@pytest.mark.parametrize(
    ("name", "values"),
    {
        "memory": ["lots", "-1GB", "0", "5ms", "1e999GB", True, ""],
        "latency": [5, "2GB", "0ms"],
        "retain": [99, 0, float("nan"), "0.99"],
        "rows": [0, 1.5],
        "ram_price": [-1, "4"],
    }.items(),
)
def test_an_unusable_goal_is_refused_by_name(name, values):
    for value in values:
        with pytest.raises(InputError, match=name):
            Goal.parse(**{"rows": 10, name: value})


def test_the_least_ram_wins_and_then_the_lowest_latency():
    slow, fast = run(perfect, 32, ms=3, shortlist=80), run(perfect, 32, ms=2, shortlist=40)
    assert ladder.report(run(perfect, 64, ms=1), slow, fast, run(poor, 16)).chosen.run is fast


def test_ram_is_projected_with_fitted_state():
    fitted, plain = run(perfect, 32, fixed=10**6), run(perfect, 64)
    assert ladder.report(fitted, plain).chosen.run is plain
    chosen = ladder.report(fitted, plain, rows=10**9, ram_price=4, disk_price=0.1).chosen
    assert (chosen.run, chosen.ram_bytes, chosen.disk_bytes) == (fitted, 32_001_000_000, 4_128_001_000_000)
    assert chosen.monthly_bill == pytest.approx(32.001 * 4 + 412.8001)


def test_deep_shortlists_and_lossy_rows_need_permission():
    runs = run(perfect, 8, shortlist=201), run(perfect, 16, rescore="int8"), run(perfect, 32, shortlist=200)
    assert ladder.report(*runs, max_shortlist=400).chosen.run is runs[0]
    assert ladder.report(*runs, allow_lossy=True).chosen.run is runs[1]
    assert ladder.report(*runs).chosen.run is runs[2]


def test_a_passing_average_is_not_enough():
    report = ladder.report(run(ladder.ranking(lost=2, shuffled=3), 16), run(perfect, 32))
    assert report.trials[0].share > 0.99
    assert report.choice.failures(report.trials[0]) == ["luck"]
    assert report.chosen is report.trials[1]


def test_among_hundreds_of_settings_none_passes_by_luck():
    rng, runs = np.random.default_rng(0), []
    for size in range(1, 301):  # each truly keeps 98.5%
        ranked = ladder.ranking(shuffled=2)
        ranked[rng.random(len(ranked)) < 0.015, 0] = 99
        runs.append(run(ranked, size))
    report = ladder.report(*runs)
    assert max(trial.share for trial in report.trials[:-1]) == 1
    assert report.chosen is report.baseline
    assert report.headline.startswith("Stay with exact")
    assert report.holdout.held > 0.95 > 0.5 > report.holdout.unguarded_held


def test_hopeless_settings_do_not_widen_the_margin():
    good = run(ladder.ranking(shuffled=1), 64)
    alone = ladder.report(good, retain=0.98)
    crowded = ladder.report(good, *(run(poor, size) for size in range(1, 60)), retain=0.98)
    assert alone.choice.floor(alone.chosen) == crowded.choice.floor(crowded.chosen) < 1


def test_the_plan_has_a_recall_target_in_place_of_the_shortlist():
    report = ladder.report(run(ladder.ranking(shuffled=1), 32, shortlist=40), retain=0.95)
    assert report.plan == Plan(encoding="binary", dims=256, recall=0.9)
    assert ladder.report(run(perfect, 32, shortlist=40)).plan.recall == 0.999
    no_rows = run(perfect, 32, rescore=None)
    assert ladder.report(no_rows, allow_lossy=True).plan == no_rows.plan


def test_without_judgments_recall_decides_and_the_report_says_so():
    runs = run(ladder.ranking(shuffled=3), 16), run(perfect, 32)
    assert ladder.report(*runs, retain=0.95).chosen.run is runs[0]
    report = ladder.report(*runs, retain=0.95, judged=False)
    assert (report.chosen.run, report.measure) == (runs[1], "recall@10")
    assert "stricter" in report.cautions[0]


@pytest.mark.parametrize("queries", [1, 2, 199])
def test_too_few_queries_are_pointed_out(queries):
    few = Ladder(queries)
    assert f"Too few judged queries ({queries})" in few.report(run(few.ranking(lost=1), 8)).to_json()


@pytest.mark.parametrize(
    ("budgets", "expected"),
    [
        ({"memory": 100}, ["Nothing fits in memory", "512 dims", "over the memory budget of 100 B"]),
        ({"latency": "1us"}, ["Nothing is fast enough", "over the latency budget"]),
        ({"memory": 2000}, ["keeps 90.0%, under the 99% target", "needs 6.4 kB", "max_shortlist above 200"]),
    ],
)
def test_when_nothing_clears_the_budget_and_the_closest_are_named(budgets, expected):
    report = ladder.report(run(poor, 16), run(perfect, 16, shortlist=400), run(perfect, 64), **budgets)
    assert report.plan is report.command is None
    assert [text for text in expected if text not in " ".join(report.explanation)] == []


def test_judgments_that_exact_search_never_meets_are_refused():
    with pytest.raises(InputError, match="no relevant document"):
        report_of([exact_run(ladder.exact + 1)], ladder.qrels, ladder.dataset)


def test_frontier_and_knee():
    losses = {8: 150, 16: 12, 24: 40, 32: 6, 64: 0, 128: 0}
    report = ladder.report(*(run(ladder.ranking(lost), size) for size, lost in losses.items()))
    assert [trial.run.code_bytes for trial in report.frontier] == [8, 16, 32, 64]
    assert report.knee.run.code_bytes == 16


def test_disagreements_between_recall_and_ndcg_are_found():
    report = ladder.report(run(ladder.ranking(shuffled=4), 16), run(ladder.ranking(lost=270, shuffled=3), 8))
    undersold, lookalikes = report.disagreements
    assert "only 60.0% of the exact results, yet keeps 100.0%" in undersold
    assert "but 10.0% for binary, 64 dims" in lookalikes
    assert ladder.report(run(perfect, 16)).disagreements == []


def test_on_scifact_the_guard_admits_a_bit_a_dimension_and_the_choice_holds():
    folder, qrels = shared_data("scifact"), {}
    for line in (folder / "qrels.tsv").read_text().splitlines()[1:]:
        query, document, grade = line.split()
        qrels.setdefault(query, {})[document] = int(grade)
    vectors, queries = (np.load(folder / name).astype(np.float32) for name in ("base.npy", "queries.npy"))
    ids, query_ids = ((folder / name).read_text().split() for name in ("ids.txt", "query_ids.txt"))
    report = report_of(sign_runs(vectors, queries), qrels, Dataset(ids, query_ids, 1024))
    assert report.baseline.ndcg == pytest.approx(0.737, abs=1e-3)
    assert report.chosen.run.code_bytes <= 128
    assert report.holdout.share >= 0.99
