import numpy as np
import pyarrow as pa
import pytest
from support import DATA, brute_top, embeddings, needs_data, real

import bitsieve
from bitsieve import ModelError, Plan
from bitsieve.index import migration as migration_module

OLD, NEW = embeddings(400, 16), embeddings(400, 8, 1)


@pytest.fixture
def index(path):
    with bitsieve.build(path, OLD, metadata=[{"n": i} for i in range(400)], model="old") as built:
        yield built


@pytest.fixture
def filled(index):
    migration = index.migrate("new", 8, properties={"prompt": "query: "})
    assert migration.add(NEW, ids=migration.pending()) == 400
    return migration


def test_the_old_model_serves_until_the_swap(index, filled):
    assert bitsieve.open(index.path).model == "old"
    filled.swap()
    with bitsieve.open(index.path, model="new") as new:
        assert (new.dim, new.properties, index.properties) == (8, {"prompt": "query: "}, {})
        assert new.search(NEW[7], metadata=True).metadata[0] == {"n": 7}
    with pytest.raises(ModelError):
        bitsieve.open(index.path, model="old")
    size = index.check()["bytes"]
    filled.finish()
    assert bitsieve.open(index.path).check()["bytes"] < 0.6 * size
    for call in (filled.rollback, filled.pending, lambda: index.search(OLD[0])):
        with pytest.raises(ModelError):
            call()


def test_an_old_handle_gets_old_results_or_a_refusal(index, filled):
    filled.swap()
    assert index.search(OLD[7]).ids[0] == 7
    for call in (lambda: index.upsert(OLD[:1], ids=[0]), index.compact, lambda: filled.add(NEW[:1], ids=[0])):
        with pytest.raises(ModelError):
            call()
    new = bitsieve.open(index.path)
    new.delete([7])
    assert 7 not in index.search(OLD[7]).ids
    new.upsert(NEW[:1], ids=[8])
    for call in (lambda: index.search(OLD[7]), filled.rollback):
        with pytest.raises(ModelError):
            call()
    filled.upsert(OLD[:1], NEW[:1], ids=filled.pending(), metadata=iter([{"n": -1}]))
    filled.rollback()
    assert np.array_equal(index.get(8), OLD[0])
    assert index.get_metadata([8]) == new.get_metadata([8]) == [{"n": -1}]


def test_a_rewritten_id_is_pending_until_it_is_listed_again(index, filled):
    index.upsert(OLD[:1], ids=[5])
    index.compact()
    assert filled.add(NEW[:2], ids=[5, 1000]) == 0
    with pytest.raises(ModelError, match="1 ids are pending"):
        filled.swap()
    later = bitsieve.open(index.path).migrate()
    assert later.add(NEW[:1], ids=[5], as_of=filled.as_of) == 0
    with pytest.raises(bitsieve.InputError, match="as_of"):
        later.add(NEW[:1], ids=[5], as_of=10**6)
    assert filled.pending().tolist() == [5]
    assert filled.add(NEW[:1], ids=[5]) == 1


def test_an_interrupted_backfill_resumes(index, monkeypatch):
    monkeypatch.setattr(migration_module, "_BACKFILL_BYTES", NEW[:100].nbytes)
    migration, broken = index.migrate("new", 8), NEW.copy()
    broken[270] = np.nan
    with pytest.raises(bitsieve.InputError, match="row 270"):
        migration.backfill(np.split(broken, 8), ids=range(400))
    assert migration.pending().tolist() == list(range(200, 400))
    assert index.migrate().backfill(np.split(NEW, 8), ids=range(400)) == 200
    migration.swap()
    assert np.array_equal(bitsieve.open(index.path).get(range(400)), NEW)


def test_a_bad_dual_write_reaches_neither_space(index, filled):
    with pytest.raises(bitsieve.InputError, match="dimensions"):
        filled.upsert(OLD[:1], OLD[:1], ids=[5])
    assert np.array_equal(index.get(5), OLD[5]) and not len(filled.pending())


def test_starting_and_abandoning(index):
    with pytest.raises(bitsieve.InputError, match="no migration"):
        index.migrate()
    with pytest.raises(ModelError, match="already"):
        index.migrate("old", 8)
    migration = index.migrate("new", 8)
    with pytest.raises(ModelError, match="under way"):
        index.migrate("third", 8)
    migration.finish()
    assert (index.info()["migration"], len(index)) == (None, 400)


def test_the_gate_refuses_a_worse_model(index, filled):
    qrels = {str(number): {str(best): 1} for number, best in enumerate(brute_top(OLD[:50], OLD, 1)[:, 0])}
    with pytest.raises(ModelError, match="would fall"):
        filled.swap(OLD[:50], NEW[50:100], qrels=qrels)
    for lacking in ({"qrels": qrels}, {"retain": 0.9}):
        with pytest.raises(bitsieve.InputError, match="needs"):
            filled.swap(**lacking)
    assert not filled.info()["swapped"]
    assert filled.swap(OLD[:50], NEW[:50], qrels=qrels) == {"old_ndcg": 1, "new_ndcg": 1}


@needs_data
def test_the_gate_does_not_refuse_on_search_noise(path):
    (rows, queries), folder = real("scifact"), DATA / "scifact"
    judged = {"qrels": folder / "qrels.tsv", "query_ids": folder / "query_ids.txt"}
    index = bitsieve.build(path, rows, ids=folder / "ids.txt", model="old", plan=Plan(encoding="float32"))
    migration = index.migrate("the same, with its dimensions reversed", 1024, plan=Plan(shortlist=12))
    migration.backfill(rows[:, ::-1], ids=folder / "ids.txt")
    quality = migration.swap(queries, queries[:, ::-1], **judged)
    assert quality["new_ndcg"] < 0.999 * quality["old_ndcg"]
    assert quality["old_ndcg"] == pytest.approx(0.737, abs=0.002)


def test_a_dual_write_from_a_table_keeps_its_metadata_in_both_spaces(path):
    old, new = embeddings(2, 8), embeddings(2, 16)
    migration = bitsieve.create(path, 8, model="old").migrate("new", 16)
    migration.upsert(pa.table({"vector": old.tolist(), "lang": ["bn", "en"]}), new, ids=[5, 6])
    migration.swap()
    assert bitsieve.open(path).get_metadata([5, 6]) == [{"lang": "bn"}, {"lang": "en"}]
