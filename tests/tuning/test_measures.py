import numpy as np
import pytest
from tuning.examples import shared_data

from bitsieve.errors import InputError
from bitsieve.relevance import mean_ndcg, measures
from bitsieve.relevance.judgments import Judgments, own_rows
from bitsieve.relevance.measures import NO_ROW
from bitsieve.tuning.intervals import Z_INTERVAL, paired_share


def assert_agrees_with_ir_measures(qrels, ids, query_ids, ranked, k):
    ir = pytest.importorskip("ir_measures")
    judgments = Judgments(qrels, ids, query_ids, k)
    scores = judgments.score(ranked)
    # Scores derived from ranks, so that trec_eval keeps the order returned.
    run = {
        query: {ids[row]: -float(rank) for rank, row in enumerate(rows) if row != NO_ROW}
        for query, rows in zip(query_ids, ranked)
    }
    for name, measure in {"ndcg": ir.nDCG @ k, "rr": ir.RR @ k, "r": ir.R @ k}.items():
        theirs = {result.query_id: result.value for result in ir.iter_calc([measure], qrels, run)}
        ours = {query_ids[query]: score for query, score in zip(judgments.queries, scores[name])}
        assert ours == pytest.approx(theirs, abs=1e-6)


@pytest.mark.parametrize("k", [1, 3, 10, 40])
def test_graded_judgments_agree_with_ir_measures(k):
    rng = np.random.default_rng(k)
    ids, query_ids = [f"d{row}" for row in range(50)], [f"q{at}" for at in range(80)]
    qrels = {  # some documents have no vector, and some queries nothing relevant
        query: {f"d{row}": int(rng.integers(-1, 4)) for row in rng.choice(60, rng.integers(1, 20))}
        for query in query_ids[5:]
    }
    ranked = np.array([rng.permutation(50)[:30] for _ in query_ids])
    ranked[10, 2:] = ranked[11] = NO_ROW
    assert_agrees_with_ir_measures(qrels, ids, query_ids, ranked, k)


@pytest.mark.parametrize("k", [10, 100])
def test_trec_eval_files_agree_with_ir_measures(k):
    qrels, results = {}, {}
    for line in shared_data("files/trec_eval_qrels.test").read_text().splitlines():
        query, _, document, grade = line.split()
        qrels.setdefault(query, {})[document] = int(grade)
    for line in shared_data("files/trec_eval_results.test").read_text().splitlines():
        query, _, document, _, score, _ = line.split()
        results.setdefault(query, {})[document] = float(score)
    ids = sorted({document for scores in results.values() for document in scores})
    best = [sorted(scores, key=scores.get, reverse=True)[:k] for scores in results.values()]
    assert_agrees_with_ir_measures(qrels, ids, list(results), np.searchsorted(ids, best), k)


def test_the_order_returned_is_scored_and_settings_stack():
    judgments = Judgments({"q": {"b": 1}}, ["a", "b"], ["q"], 2)
    assert judgments.score(np.array([[[0, 1]], [[1, 0]]]))["rr"].tolist() == [[0.5], [1.0]]


def test_a_judged_query_with_no_result_counts_as_zero():
    judgments = Judgments({0: {2: 1}, 1: {2: 1}}, range(3), range(2), 2)
    assert judgments.score(np.array([[2, 0], [NO_ROW, NO_ROW]]))["ndcg"].tolist() == [1, 0]


def test_what_cannot_be_scored_is_left_out_and_counted():
    qrels = {"judged": {"a": 1, "gone": 1}, "no vector": {"a": 1}}
    judgments = Judgments(qrels, ["a"], ["unjudged", "judged"], 1)
    assert (judgments.unjudged_queries, judgments.missing_queries, judgments.missing_documents) == (1, 1, 1)
    assert judgments.score(np.array([[0], [0]]))["r"].tolist() == [0.5]


def test_integer_and_text_ids_match_without_passing_through_a_float():
    ids = np.array([2**53, 2**53 + 1])
    judgments = Judgments({1: {str(2**53 + 1): 1}}, ids, np.array(["1"]), 2)
    assert judgments.score(np.array([[0, 1]]))["rr"].tolist() == [0.5]


def test_self_matches_are_dropped_only_on_request():
    ids, query_ids, ranked = ["a", "b", "c"], ["a", "z"], np.array([[0, 1, 2], [0, 1, 2]])
    judgments = Judgments({"a": {"b": 1}, "z": {"b": 1}}, ids, query_ids, 2)
    assert judgments.score(ranked)["rr"].tolist() == [0.5, 0.5]
    assert judgments.score(measures.without_self(ranked, own_rows(ids, query_ids)))["rr"].tolist() == [1, 0.5]


@pytest.mark.parametrize(
    ("qrels", "ids", "message"),
    [
        ({"other": {"a": 1}}, ["a"], "pass query_ids"),
        ({"q": {"other": 1}}, ["a"], "pass ids"),
        ({"q": {"a": 0}}, ["a"], "no document as relevant"),
        ({"q": {"a": 1}}, ["a", "a"], "more than one vector"),
    ],
)
def test_unusable_judgments_are_explained(qrels, ids, message):
    with pytest.raises(InputError, match=message):
        Judgments(qrels, ids, ["q"], 10)


def test_recall_ignores_order_and_padding():
    exact = np.array([[1, 2], [3, NO_ROW], [NO_ROW, NO_ROW]])
    found = np.array([[9, 2, 8], [NO_ROW, 7, 3], [NO_ROW] * 3])
    assert measures.recall(found, exact).tolist() == [0.5, 1, 1]


@pytest.mark.parametrize("loss_rate", [0.003, 0.02, 0.3])
def test_the_interval_covers_the_truth_even_when_losses_are_rare(loss_rate):
    rng = np.random.default_rng(0)
    baseline = rng.random(300)
    lost = rng.random((2000, 300)) < loss_rate
    share, error = paired_share(np.where(lost, 0, baseline), baseline, np.ones_like(lost))
    assert (abs(share - (1 - loss_rate)) <= Z_INTERVAL * error).mean() > 0.93


def test_pairing_removes_the_spread_between_queries():
    baseline = np.random.default_rng(0).random(100)
    share, error = paired_share(0.9 * baseline, baseline, np.zeros(100, bool))
    assert (share, error) == pytest.approx((0.9, 0), abs=1e-7)


def test_counts_act_as_repeated_queries():
    rng = np.random.default_rng(0)
    scores, baseline, counts = rng.random(20), rng.random(20), rng.integers(0, 4, 20)
    repeated = [values.repeat(counts) for values in (scores, baseline, scores < 0.5)]
    assert paired_share(scores, baseline, scores < 0.5, counts) == pytest.approx(paired_share(*repeated))


def test_results_given_as_ids_are_scored():
    qrels = {"p": {7: 1}, "q": {"9": 1}}
    assert mean_ndcg([[3, 7], [3, 4]], qrels, ["p", "q"]) == pytest.approx(1 / np.log2(3) / 2)
    assert mean_ndcg(np.empty((2, 0), int), qrels, ["p", "q"]) == 0
    with pytest.raises(InputError, match="2 queries but 1 query ids"):
        mean_ndcg([[3], [4]], qrels, ["p"])
