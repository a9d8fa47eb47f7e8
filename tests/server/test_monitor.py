import time

import ir_measures
import numpy as np
import pytest
from server.servers import eventually, in_thread, metrics
from support import DATA, brute_top, embeddings, needs_data, real, recall

import bitsieve
from bitsieve.client import Client
from bitsieve.index.audit import audit
from bitsieve.server import budget, quality
from bitsieve.server.counters import Counters, percentiles
from bitsieve.server.sampling import SAMPLE_SIZE, Sampler


def reported(http, client, queries, **settings):
    """The monitor's figures once its whole window is of these queries."""
    times, start = set(), time.time()

    def refreshed():
        client.search(queries, **settings)
        times.add(metrics(http).get("bitsieve_recall_timestamp_seconds", 0))
        return sum(moment > start for moment in times) > 3

    eventually(refreshed, 120)
    return metrics(http)


@needs_data
def test_starving_the_shortlist_shows_in_the_reported_recall_and_ndcg_matches_trec_eval(tmp_path):
    rows, queries = real("scifact")
    folder, truth = DATA / "scifact", brute_top(queries, rows)
    ids, names = (np.array((folder / name).read_text().split()) for name in ("ids.txt", "query_ids.txt"))
    judged = {
        "queries": folder / "queries.npy",
        "qrels": folder / "qrels.tsv",
        "query_ids": folder / "query_ids.txt",
    }
    with (
        bitsieve.build(
            tmp_path / "i", rows, ids=ids.tolist(), plan=bitsieve.Plan("binary"), threads=1
        ) as index,
        in_thread(index, monitor_cpu=0.5, **judged) as http,
        Client(str(http.base_url)) as client,
    ):
        found = client.search(queries).ids
        healthy = reported(http, client, queries)
        assert healthy["bitsieve_recall"] == pytest.approx(recall(found, ids[truth]), abs=0.03)
        true = recall(client.search(queries, shortlist=10).ids, ids[truth])
        starved = reported(http, client, queries, shortlist=10)
        assert true < 0.85
        assert starved["bitsieve_recall"] == pytest.approx(true, abs=0.03)
        assert starved["bitsieve_shortlist_recall"] == pytest.approx(true, abs=0.03)

    lines = [line.split("\t") for line in judged["qrels"].read_text().splitlines()[1:]]
    qrels = [ir_measures.Qrel(query, document, int(grade)) for query, document, grade in lines]
    run = {str(name): {id: 10.0 - rank for rank, id in enumerate(row)} for name, row in zip(names, found)}
    assert healthy["bitsieve_ndcg"] == pytest.approx((ir_measures.nDCG @ 10).calc_aggregate(qrels, run))


@pytest.mark.parametrize("metric", ["cosine", "dot", "l2"])
def test_the_audit_equals_brute_force_with_filters_deletes_and_mixed_k(tmp_path, rows, metric):
    queries, records = embeddings(30, 32, seed=1), [{"odd": row % 2} for row in range(len(rows))]
    with bitsieve.build(
        tmp_path / "i", rows, metadata=records, metric=metric, plan=bitsieve.Plan("binary")
    ) as index:
        index.delete(range(500))
        index.upsert(rows[-4:], ids=range(2996, 3000), metadata=records[-4:])
        settings = [{"k": 10, "shortlist": 12}, {"k": 3, "shortlist": 0, "where": {"odd": 1}}] * 15
        expected = []
        for query, each in zip(queries, settings):
            live = np.arange(501, 3000, 2) if "where" in each else np.arange(500, 3000)
            truth = live[brute_top(query, rows[live], each["k"], metric)]
            expected.append(recall(index.search(query, **each).ids[None], truth))
        assert np.mean(expected) < 0.9
        np.testing.assert_allclose(np.array(audit(index, queries, settings, lambda _: None))[:, 1], expected)
        assert audit(index, queries[:1], [{"k": 5, "where": {"odd": 7}}], lambda _: None) == []


def test_a_large_index_gets_a_provisional_figure_while_the_budget_delays_the_exact_one(index, monkeypatch):
    monkeypatch.setattr(quality, "BURST_BYTES", 1000)
    monkeypatch.setattr(budget, "BURST_BYTES", 1000)
    with in_thread(index, monitor_disk=1000) as http, Client(str(http.base_url)) as client:
        client.search(embeddings(40, 32, seed=1), shortlist=10)
        eventually(lambda: metrics(http).get("bitsieve_recall_queries") == 32)
        assert metrics(http)["bitsieve_recall_exact"] == 0
        assert 0.2 < metrics(http)["bitsieve_recall"] < 0.9


def test_rows_unlike_the_fitted_ones_show_as_drift(index, rows):
    index.add(np.vstack([0.1 * rows[:30] - rows.mean(axis=0), embeddings(30, 32, seed=5)]))
    with in_thread(index) as http:
        assert eventually(lambda: metrics(http).get("bitsieve_drift")) == pytest.approx(0.5, abs=0.1)
        assert metrics(http)["bitsieve_unfitted"] == pytest.approx(60 / 3060)


def test_the_budget_sleeps_off_what_is_spent_beyond_the_burst():
    slept = []
    spending = budget.Budget(cpu=0.02, disk=1e6, sleep=slept.append)
    spending.pace(0, elsewhere=-time.thread_time())
    spending.pace(budget.BURST_BYTES + 5e6)
    spending.pace(0, elsewhere=budget.BURST_SECONDS + 1)
    assert slept == pytest.approx([0, 5, 50], abs=1)


def test_the_sample_weighs_workers_by_their_traffic(tmp_path):
    busy, quiet = Sampler(tmp_path), Sampler(tmp_path)
    busy.offer("busy", {}, np.arange(9000, dtype=np.int32).tobytes(), 4)
    quiet.offer("quiet", {}, bytes(4000), 4)
    samples = busy.collect(lambda _: (busy.hand_over(), quiet.hand_over()))
    numbers = [int.from_bytes(sample.query, "little") for sample in samples if sample.model == "busy"]
    assert len(samples) == SAMPLE_SIZE and 95 < len(numbers) < SAMPLE_SIZE
    assert np.mean(numbers) == pytest.approx(4500, abs=1300)


def test_percentiles_across_workers_match_numpy(tmp_path):
    workers, seconds = (
        [Counters(tmp_path), Counters(tmp_path)],
        np.random.default_rng(0).lognormal(-7, 1, 5000),
    )
    for number, value in enumerate(seconds):
        workers[number % 2].count("search", 200, value)
    found = list(percentiles(workers[0].totals()["latencies"]).values())
    np.testing.assert_allclose(found, 1000 * np.percentile(seconds, [50, 95, 99]), rtol=0.05)
