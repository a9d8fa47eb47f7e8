import datetime as dt
import random
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from index.reference import KEYS, VALUES, filters, matches
from support import brute_scores, brute_top, embeddings, needs_data, real, recall

import bitsieve
from bitsieve.store import ids as ids_module


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """Every kind under every key: in a segment, in one without metadata, in a later one and in the log."""
    chance, values = random.Random(0), [*VALUES, float("nan"), None, {"nested": 1}]

    def record():
        return {
            key: chance.choice(values)
            if chance.random() < 0.7
            else chance.sample(values, chance.randrange(4))
            for key in chance.sample(KEYS, chance.randrange(4))
        }

    rows, records = embeddings(500, 8), [{} if 300 <= id < 310 else record() for id in range(500)]
    index = bitsieve.build(tmp_path_factory.mktemp("mixed") / "index", rows[:300], metadata=records[:300])
    index.add(iter([rows[300:305], rows[305:310]]))
    index.add(iter([rows[310:400], rows[400:450]]), metadata=records[310:450])
    for start in range(450, 500, 10):
        index.add(rows[start : start + 10], metadata=records[start : start + 10])
    index.delete(range(0, 500, 7))
    return index, {id: record for id, record in enumerate(records) if id % 7}


def _expected(records, where):
    return [id for id, record in records.items() if matches(where, id, record)]


@pytest.mark.parametrize("operator", ["$eq", "$ne", "$gt", "$gte", "$lt", "$lte", "$in", "$nin"])
def test_each_operator_on_each_kind(mixed, operator):
    index, records = mixed
    for value in [*VALUES, float("nan"), 2**64]:
        # Long lists take another path than short ones.
        for operand in ([value], [value, *"qrstuvwxyz"]) if operator.endswith("in") else [value]:
            where = {"a": {operator: operand}}
            assert index.ids(where).tolist() == _expected(records, where), where


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(filters(st.integers(-1, 501)))
def test_any_filter_finds_what_plain_python_finds(mixed, where):
    index, records = mixed
    expected = _expected(records, where)
    assert index.ids(where).tolist() == expected
    found = index.search(np.ones(8), k=20, where=where).ids.tolist()
    assert len(set(found) & set(expected)) == len(found) == min(20, len(expected))


@pytest.mark.parametrize(
    "where",
    [
        {"a": {"$like": "x"}},
        {"$nor": []},
        {"a": {}},
        {"a": [1, 2]},
        {"a": {"$in": "bn"}},
        {"a": {"$lt": None}},
        {"a": {"$exists": 1}},
        {"a": b"bytes"},
        {"a": "\ud800"},
        {"a": lambda: 1},
        {1: 1},
        {"$and": {"a": 1}},
        {"$id": {"$gt": 1}},
        {"$id": ["text"]},
        {"$or": [{"a": 1}] * 10_001},
        "a=1",
        [],
    ],
    ids=lambda where: ascii(where)[:12],
)
def test_a_bad_filter_is_an_error(mixed, where):
    for call in (lambda: mixed[0].search(np.ones(8), where=where), lambda: mixed[0].delete(where=where)):
        with pytest.raises(bitsieve.InputError):
            call()


def test_a_filter_that_nests_without_end_is_refused(mixed):
    where = {}
    where["$and"] = [where]
    with pytest.raises(bitsieve.InputError, match="deep"):
        mixed[0].delete(where=where)


def test_a_repeated_filter_follows_writes_and_edits_to_the_dict(path):
    index = bitsieve.build(path, np.eye(3), metadata=[{"n": 1}, {"n": True}, {"n": 2}])
    where = {"n": 1}
    assert index.search([1, 1, 1], where=where).ids.tolist() == [0]
    where["n"] = True
    assert index.search([1, 1, 1], where=where).ids.tolist() == [1]
    index.upsert(np.eye(3)[:2], ids=[0, 1], metadata=[{"n": True}, None])
    assert index.search([1, 1, 1], where=where).ids.tolist() == [0]


def test_metadata_reads_back_as_written(path):
    records = [
        {"v": value} for value in [*VALUES, None, [], [1, "a", None], {"x": [1]}, [dt.date(2020, 1, 1)]]
    ]
    index = bitsieve.build(path, embeddings(len(records), 4), metadata=records)
    index.add(embeddings(len(records), 4, 1), metadata=records)
    for _ in range(2):
        stored = index.get_metadata(index.ids())
        assert stored == records * 2
        assert [type(record["v"]) for record in stored] == [type(record["v"]) for record in records * 2]
        index.compact()
    hits = index.search(embeddings(2, 4), k=3, metadata=True, vectors=True)
    assert hits.metadata == [index.get_metadata(ids) for ids in hits.ids]
    assert np.array_equal(hits.vectors[1], index.get(hits.ids[1]))


def test_arrow_columns_and_numpy_values(path):
    columns = {
        "lang": pa.array(["bn", None]).dictionary_encode(),
        "small": pa.array([1, 2], pa.int8()),
        "at": pa.array([0, 10**9], pa.timestamp("ns", "Asia/Dhaka")),
        "tags": [["x", None], []],
        "size": [{"w": 1}, None],
    }
    index = bitsieve.build(path, np.eye(2), metadata=pa.table(columns))
    index.add(
        [[1, 1]], metadata=[{"small": np.float32(2), "at": np.datetime64("1970-01-02"), "tags": ("x",)}]
    )
    assert index.ids({"lang": {"$exists": False}}).tolist() == [1, 2]
    assert index.ids({"small": {"$in": np.array([2])}}).tolist() == [1, 2]
    assert index.ids({"at": {"$gt": "1970-01-01"}}).tolist() == [1, 2]
    assert index.ids({"tags": "x"}).tolist() == [0, 2]
    assert index.get_metadata([0])[0]["size"] == {"w": 1}


def test_the_ten_farthest_rows_are_all_found(path):
    rows, query = embeddings(1000, 32), embeddings(1, 32, 1)[0]
    farthest = np.argsort(-brute_scores(query, rows)[0])[-10:]
    records = [{"far": id in farthest} for id in range(1000)]
    index = bitsieve.build(path, rows, metadata=records, plan=bitsieve.Plan(partitions=16))
    for effort in ({}, {"probes": 1}, {"shortlist": 10}):
        assert index.search(query, where={"far": True}, **effort).ids.tolist() == farthest.tolist()
    assert set(index.search(query, where={"far": True}, shortlist=0, probes=1).ids) == set(farthest)


@needs_data
@pytest.mark.parametrize("partitions", [0, 64])
def test_recall_on_real_rows_at_each_selectivity(path, partitions):
    rows, queries = real("scifact")
    ranks = {
        "topic": np.argsort(np.argsort(rows @ rows[0])),
        "random": np.random.default_rng(0).permutation(len(rows)),
    }
    index = bitsieve.build(path, rows, metadata=pa.table(ranks), plan=bitsieve.Plan(partitions=partitions))
    for key, rank in ranks.items():
        for count in (2600, 260, 5):
            kept = np.flatnonzero(rank < count)
            found = index.search(queries, where={key: {"$lt": count}}).ids
            assert found.shape[1] == min(10, count)
            assert recall(found, kept[brute_top(queries, rows[kept])]) >= 0.95, (key, count)


def test_decimals_match_the_numbers_that_they_spell(path):
    prices = pa.array([Decimal(cents) / 100 for cents in range(100)], pa.decimal128(10, 2))
    index = bitsieve.build(path, embeddings(100, 8), metadata=pa.table({"price": prices}))
    assert [index.ids({"price": cents / 100}).tolist() for cents in range(100)] == [[i] for i in range(100)]
    assert index.ids({"price": Decimal("0.35")}).tolist() == [35]


def test_a_time_that_cannot_be_stored_is_refused(path):
    with pytest.raises(bitsieve.InputError, match="when"):
        bitsieve.build(
            path, embeddings(1, 8), metadata=pa.table({"when": pa.array([2**62], pa.timestamp("s"))})
        )


def test_deleting_all_but_an_empty_choice_is_refused(path):
    index = bitsieve.build(path, embeddings(5, 8))
    with pytest.raises(bitsieve.InputError, match="every row"):
        index.delete(where={"$not": {"$or": []}})
    assert index.delete(where={"$not": {}}) == 0


@pytest.mark.parametrize("metric", ["cosine", "dot", "l2"])
def test_a_much_used_narrow_filter_still_finds_the_true_neighbours(path, metric):
    rows, queries = embeddings(20_000, 96), embeddings(300, 96, seed=1)
    index = bitsieve.build(path, rows, metadata=pa.table({"shelf": np.arange(20_000) % 80}), metric=metric)
    index.delete([3])
    kept, where = np.arange(83, 20_000, 80), {"shelf": 3}
    index.search(queries[0], where=where)
    before = index.info()["ram_bytes"]
    found = np.array([index.search(query, where=where).ids for query in queries])
    assert index.info()["ram_bytes"] > before  # it has been given codes
    assert recall(found, kept[brute_top(queries, rows[kept], 10, metric)]) > 0.998
    coded = index.info()["ram_bytes"]
    for query in queries:
        index.search(query, where=where, recall=0.999)
    assert index.info()["ram_bytes"] - coded < (coded - before) / 4  # so high a target stays exact


def test_ids_that_share_a_hash_stay_apart(path, monkeypatch):
    monkeypatch.setattr(ids_module, "xxh3_64_intdigest", len)
    rows, names = embeddings(4, 8), ["ab", "cd", "e", "fg"]
    index = bitsieve.build(path, rows, ids=names)
    np.testing.assert_array_equal(index.get(names[::-1]), rows[::-1])
    assert index.contains(["cd", "zz", "y", "long"]).tolist() == [True, False, False, False]
