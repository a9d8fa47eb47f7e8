"""The sweep against real builds and brute force."""

from dataclasses import replace

import numpy as np
import pytest
from support import brute_top, embeddings, recall
from tuning.examples import shared_data

import bitsieve
from bitsieve import InputError, Plan
from bitsieve.relevance import mean_ndcg
from bitsieve.tuning import bench

ROWS, QUERIES = np.split(embeddings(1700, 64), [1500])
QRELS = {query: {int(row): 1} for query, row in enumerate(brute_top(QUERIES, ROWS, 1)[:, 0])}
SIGNS = {"encodings": ["binary", "rabitq"], "dims": [64]}


@pytest.mark.parametrize("metric", ["cosine", "dot", "l2"])
def test_what_was_measured_is_what_build_builds(tmp_path, metric):
    report = bitsieve.tune(ROWS, QUERIES, metric=metric, encodings=["binary", "rabitq", "pq"], dims=[48])
    exact = brute_top(QUERIES, ROWS, 10, metric)
    assert recall(report.baseline.run.ranked, exact) > 0.999
    trials = [trial for trial in report.trials if trial is not report.baseline]
    for number, code in enumerate({replace(trial.run.plan, shortlist=0) for trial in trials}):
        with bitsieve.build(tmp_path / str(number), ROWS, metric=metric, plan=code) as index:
            for trial in (trial for trial in trials if replace(trial.run.plan, shortlist=0) == code):
                found = index.search(QUERIES, shortlist=trial.run.shortlist).ids
                np.testing.assert_array_equal(trial.run.ranked, found)
                assert trial.recall == pytest.approx(recall(found, exact), abs=1e-3)
                assert trial.ram_bytes == pytest.approx(index.info()["ram_bytes"], rel=0.02)


def test_the_plan_keeps_what_the_report_promises(tmp_path):
    report = bitsieve.tune(ROWS, QUERIES, QRELS, retain=0.97, **SIGNS)
    assert report.plan.recall
    with bitsieve.build(tmp_path / "index", ROWS, plan=report.plan) as index:
        scores = bitsieve.evaluate(index, QUERIES, QRELS, exact=True)
    assert scores["share"] == pytest.approx(report.built.share)
    assert scores["share"] >= 0.97


def test_ram_and_disk_are_projected_to_a_partitioned_index(tmp_path):
    rows = embeddings(30_000, 64)
    ids = [f"doc-{row:06}" for row in range(len(rows))]
    report = bitsieve.tune(rows[:1000], QUERIES, ids=ids[:1000], rows=len(rows), retain=0.8, **SIGNS)
    with bitsieve.build(tmp_path / "index", rows, ids=ids, plan=report.plan) as index:
        info = index.info()
    assert info["plan"]["partitions"]
    assert report.built.ram_bytes == pytest.approx(info["ram_bytes"], rel=0.02)
    assert report.built.disk_bytes == pytest.approx(info["disk_bytes"], rel=0.02)


def test_a_stream_is_screened_on_a_subset_and_decided_on_all_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(bench, "SWEPT_ROWS", 600)
    monkeypatch.setattr(bench, "_UNIFORM_ROWS", 300)
    batches = iter(np.split(ROWS, 5))
    report = bitsieve.tune(batches, QUERIES[:40], retain=0.8, scratch=tmp_path, **SIGNS)
    assert any(trial.run.screened for trial in report.trials)
    assert not report.chosen.run.screened
    assert "screened on" in " ".join(report.cautions)
    assert report.built.recall == pytest.approx(
        recall(report.built.run.ranked, brute_top(QUERIES[:40], ROWS))
    )
    assert list(tmp_path.iterdir()) == []


def test_a_setting_that_fails_once_built_is_not_recommended(monkeypatch):
    honest = bench.Bench.built_run

    def broken_for_one_bit(self, plan, built):
        run = honest(self, plan, built)
        return run if plan.bits in (2, 4) else replace(run, ranked=run.ranked[::-1])

    monkeypatch.setattr(bench.Bench, "built_run", broken_for_one_bit)
    report = bitsieve.tune(ROWS, QUERIES, QRELS, retain=0.9, **SIGNS)
    assert report.plan.bits == 2
    assert ["built"] in [record["fails"] for record in report.to_dict()["trials"]]


def test_a_partitioned_corpus_is_held_to_the_latency_of_its_build():
    options = {"encodings": "rabitq", "dims": 32, "retain": 0.5, "latency": "0.1us"}
    report = bitsieve.tune(embeddings(21_000, 32), embeddings(30, 32, seed=1), **options)
    assert report.plan is None
    assert "does not hold once built" in " ".join(report.explanation)


def test_originals_are_dropped_only_when_allowed():
    options = {"retain": 0.5, "max_shortlist": 0, **SIGNS}
    assert bitsieve.tune(ROWS, QUERIES, QRELS, **options).plan.rescore == "float32"
    assert bitsieve.tune(ROWS, QUERIES, QRELS, allow_lossy=True, **options).plan.rescore is None


def test_self_matches_are_dropped_on_request():
    report = bitsieve.tune(ROWS, ROWS[:50], drop_self=True, retain=0.8, **SIGNS)
    np.testing.assert_array_equal(report.baseline.run.ranked, brute_top(ROWS[:50], ROWS, 11)[:, 1:])
    assert not any((trial.run.ranked == np.arange(50)[:, None]).any() for trial in report.trials)


@pytest.mark.parametrize(("rows", "dim", "k"), [(1, 6, 10), (3, 10, 10), (300, 33, 1), (300, 64, 100)])
def test_odd_sizes(rows, dim, k):
    report = bitsieve.tune(ROWS[:rows, :dim], QUERIES[:7, :dim], k=k, encodings=SIGNS["encodings"])
    assert {trial.run.ranked.shape for trial in report.trials} == {(7, min(k, rows))}
    assert isinstance(report.plan, Plan)
    assert report.headline in report.to_html()


def test_duplicates_do_not_count_against_recall():
    report = bitsieve.tune(np.tile(ROWS[:100], (4, 1)), QUERIES, **SIGNS)
    assert max(trial.recall for trial in report.trials if trial is not report.baseline) > 0.999


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"queries": QUERIES[:, :32]}, "queries have 32 dimensions"),
        ({"queries": QUERIES[:0]}, "no queries"),
        ({"queries": QUERIES * np.nan}, "query 0 contains NaN"),
        ({"vectors": ROWS[:0]}, "no vectors"),
        ({"vectors": ROWS * np.nan}, "row 0 contains NaN"),
        ({"query_ids": ["a"]}, "1 query ids"),
        ({"qrels": {0: {"other": 1}}}, "pass ids"),
        ({"encodings": ["zip"]}, "unknown encoding"),
        ({"dims": [65]}, "dims must be"),
        ({"texts": ["a"]}, "1 texts for 1500"),
        ({"k": 10**6}, "too many"),
    ],
)
def test_bad_input_is_explained_and_leaves_nothing(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        bitsieve.tune(**{"vectors": ROWS, "queries": QUERIES} | options, scratch=tmp_path)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", ["scifact", "squad"])
def test_a_plan_tuned_on_real_data_holds_among_many_more_rows(tmp_path, name):
    folder = shared_data(name)
    rows, queries = (np.load(folder / f"{part}.npy").astype(np.float32) for part in ("base", "queries"))
    ids = (folder / "ids.txt").read_text().split()
    judged = {"qrels": folder / "qrels.tsv", "query_ids": folder / "query_ids.txt"}
    report = bitsieve.tune(rows, queries, ids=ids, encodings="rabitq", dims=[256, 512], **judged)
    assert report.built.share >= 0.99
    assert report.built.run.code_bytes <= 1024 / 8

    rows = np.vstack([rows, np.load(shared_data("dictionary-1024") / "base.npy")])
    ids = np.array(ids + [f"word-{row}" for row in range(len(rows) - len(ids))])
    exact = mean_ndcg(ids[_top(queries, rows)], **judged)
    with bitsieve.build(tmp_path / "index", rows, ids=ids, plan=report.plan) as index:
        assert bitsieve.evaluate(index, queries, **judged)["ndcg"] >= 0.99 * exact


def _top(queries, rows):
    """Quicker than a full sort, for unit rows."""
    scores = queries @ rows.T
    best = np.argpartition(scores, -10, axis=1)[:, -10:]
    return np.take_along_axis(best, np.argsort(-np.take_along_axis(scores, best, 1), axis=1), 1)
