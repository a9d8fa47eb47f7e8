"""Bad input is refused whole, and unusual input works."""

import numpy as np
import pytest
from support import brute_scores, brute_top, embeddings

import bitsieve
from bitsieve import InputError, Plan

ROWS = embeddings(300, 10)


@pytest.fixture
def index(path):
    with bitsieve.build(path, ROWS[:3], ids=["a", "b", "abc"], model="m") as built:
        yield built


def _with(value):
    return np.array([ROWS[0], np.full(10, value)])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"vectors": _with(np.nan)}, "row 1 contains NaN"),
        ({"vectors": _with(np.inf)}, "row 1 contains infinity"),
        ({"vectors": _with(1e300)}, "row 1 contains infinity"),
        ({"vectors": _with(1e30)}, "row 1 is too long"),
        ({"vectors": _with(0)}, "row 1 is a zero vector"),
        ({"vectors": [ROWS[:1], ROWS[:1], _with(np.nan)], "ids": [*"awxy"]}, "row 3 contains NaN"),
        ({"vectors": ROWS[:2, :9]}, "9 dimensions"),
        ({"ids": ["x", "x"]}, "given twice"),
        ({"vectors": [ROWS[:1], ROWS[:1]], "ids": ["x", "x"]}, "given twice"),
        ({"ids": [1, 2]}, "ids of this index are str"),
        ({"ids": ["a"]}, "2 vectors but 1 ids"),
        ({"ids": None}, "ids are needed"),
        ({"ids": ["a", "x" * 5000]}, "longer than"),
        ({"ids": ["a", "x\0"]}, "NUL"),
        ({"metadata": [{}, {"k": object()}]}, "'k' of row 1"),
        ({"metadata": [{}, {"k": 2**64}]}, "64 bits"),
        ({"metadata": [{}, {"k": "\ud800"}]}, "'k'"),
        ({"metadata": [{}, {"k": {"inner": "\ud800"}}]}, "'k' of row 1"),
        ({"metadata": [{}, {"\ud800": 1}]}, "key"),
        ({"metadata": [{}, {"$k": 1}]}, "does not start with"),
        ({"metadata": [{}, {1: 1}]}, "must be text"),
        ({"metadata": [{}, "text"]}, "dict"),
        ({"metadata": [{}, dict.fromkeys(map(str, range(1001)))]}, "limit is 1,000"),
    ],
)
def test_a_bad_batch_writes_nothing(index, change, message):
    files = set(index.path.iterdir())
    with pytest.raises(InputError, match=message):
        index.upsert(**{"vectors": ROWS[5:7], "ids": ["a", "x"], **change})
    assert index.ids().tolist() == ["a", "b", "abc"]
    assert np.array_equal(index.get("a"), ROWS[0])
    assert {file for file in set(index.path.iterdir()) - files if "sqlite" not in file.name} == set()


def test_a_build_names_the_first_bad_row_though_it_samples_first(path):
    rows = embeddings(20_000, 10)
    rows[[12_345, *range(15_000, 20_000)]] = np.nan
    with pytest.raises(InputError, match="row 12345 contains NaN"):
        bitsieve.build(path, rows)
    assert list(path.parent.iterdir()) == []


@pytest.mark.parametrize("held", [0, 100_000, 2**30])
@pytest.mark.parametrize("partitions", [0, 16])
def test_an_array_and_a_stream_build_the_same_index(tmp_path, monkeypatch, held, partitions):
    monkeypatch.setattr("bitsieve.search.coded._HELD_BYTES", held)
    monkeypatch.setattr("bitsieve.readers.batch.BATCH_BYTES", 40_000)
    rows, plan = embeddings(4500, 10), Plan(partitions=partitions)
    np.save(tmp_path / "rows.npy", rows)
    sources = iter([rows]), rows, np.load(tmp_path / "rows.npy", mmap_mode="r")
    stream, *arrays = (
        bitsieve.build(tmp_path / str(number), source, plan=plan).search(ROWS, shortlist=0)
        for number, source in enumerate(sources)
    )
    for array in arrays:
        assert np.array_equal(array.ids, stream.ids) and np.array_equal(array.scores, stream.scores)


def test_a_source_that_raises_writes_nothing(path):
    def batches():
        yield from (ROWS, ROWS, ROWS)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        bitsieve.build(path, batches())
    assert list(path.parent.iterdir()) == []
    index = bitsieve.create(path, 10)
    with pytest.raises(KeyboardInterrupt):
        index.add(batches())
    assert index.add(ROWS[:2]).tolist() == [0, 1]


def test_an_iterator_may_fill_one_array_again(path):
    def batches(ids):
        vectors = np.empty((1, 10), np.float32)
        for row in range(4):
            vectors[0], ids[0] = ROWS[row], 10 * row
            yield bitsieve.readers.Batch(vectors, ids)

    index = bitsieve.build(path, batches(np.zeros(1, np.int64)))
    assert np.array_equal(index.get([0, 10, 20, 30]), ROWS[:4])


def test_deletes_take_only_what_was_named(index):
    assert index.delete([]) == index.delete(["unknown"]) == 0
    for where in ({}, {"$and": []}, {"$or": [{"$and": [{}]}]}):
        with pytest.raises(InputError, match="every row"):
            index.delete(where=where)
    with pytest.raises(InputError):
        index.delete()
    assert index.delete("abc") == 1
    assert index.ids().tolist() == ["a", "b"]
    with pytest.raises(bitsieve.UnknownIdError, match="abc"):
        index.get(["a", "abc"])
    assert [id in index for id in ("a", "abc", 1, None)] == [True, False, False, False]


@pytest.mark.parametrize(
    "ids", [[2**63 - 1, -(2**63), 2**53 + 1, -1], range(2**63 - 4, 2**63), range(-(2**63), 4 - 2**63)]
)
def test_extreme_integer_ids(path, ids):
    ids, index = list(ids), bitsieve.create(path, 10)
    index.add(ROWS[:4], ids=ids)
    for _ in range(2):
        assert index.search(ROWS[:4], k=1).ids.ravel().tolist() == index.ids().tolist() == ids
        probes = [2**53, 0, 2**63 - 1, -(2**63)]
        assert index.contains(probes).tolist() == [id in ids for id in probes]
        index.compact()
    with pytest.raises(InputError):
        index.add(ROWS[:1], ids=[2**63])
    if 2**63 - 1 in ids:
        with pytest.raises(InputError, match="need ids"):
            index.add(ROWS[:1])


def test_unusual_text_ids(path):
    ids = ["", " ", "7", "007", "a\nb", '"],[', "বাংলা", "x" * 4096]
    index = bitsieve.create(path, 10)
    index.add(ROWS[:8], ids=ids)
    for _ in range(2):
        assert index.search(ROWS[:8], k=1).ids.ravel().tolist() == ids
        index.compact()


@pytest.mark.parametrize(
    "convert",
    [
        lambda rows: np.repeat(rows, 2, axis=1)[:, ::2],
        np.asfortranarray,
        lambda rows: rows.astype(np.float16),
        lambda rows: rows.astype(np.float64),
        lambda rows: rows.astype(">f4"),
        lambda rows: rows.tolist(),
    ],
)
def test_arrays_are_converted_by_value(path, convert):
    rows = ROWS[:50].astype(np.float16).astype(np.float32)
    index, truth = bitsieve.build(path, convert(rows)), brute_top(rows, rows)
    assert np.array_equal(index.get(range(50)), rows)
    assert np.array_equal(index.search(convert(rows)).ids, truth)
    assert np.array_equal(index.search(convert(rows)[3]).ids, truth[3])


@pytest.mark.parametrize(
    "call",
    [
        {"queries": np.full(10, np.nan, np.float32)},
        {"queries": np.zeros((2, 10))},
        {"queries": np.ones(9)},
        {"queries": np.ones((2, 2, 10))},
        {"queries": None},
        {"k": 0},
        {"k": 1.0},
        {"k": True},
        {"recall": 0.9, "shortlist": 20},
        {"recall": [0.9]},
        {"probes": 0},
    ],
)
def test_a_bad_search_is_refused(index, call):
    index.search(ROWS[0], k=1)  # so that a remembered search cannot stand in for the check
    with pytest.raises(InputError):
        index.search(**{"queries": ROWS[0], **call})


@pytest.mark.parametrize("metric", ["cosine", "dot", "l2"])
def test_degenerate_queries_and_one_scale_of_scores(path, metric):
    index = bitsieve.build(path, ROWS + 3, metric=metric, plan=Plan(encoding="rabitq", bits=8))
    queries = np.array([np.ones(10), (ROWS + 3).mean(axis=0), ROWS[0] + 3])
    truth = brute_scores(queries, ROWS + 3, metric)
    for shortlist, tolerance in ((None, 1e-4), (0, 0.02 * truth.std(axis=1).max() + 0.1)):
        hits = index.search(queries, shortlist=shortlist)
        assert np.allclose(hits.scores, np.take_along_axis(truth, hits.ids, 1), atol=tolerance)


@pytest.mark.parametrize(("encoding", "count"), [("pq", 100), ("int8", 1), ("auto", 3)])
def test_too_few_rows_to_train(path, encoding, count):
    index = bitsieve.build(path, ROWS[:count], plan=Plan(encoding=encoding))
    assert np.array_equal(index.search(ROWS[200:]).ids, brute_top(ROWS[200:], ROWS[:count]))


def test_another_model_is_refused(index):
    for call in (bitsieve.open, lambda _, model: index.search(ROWS[0], model=model)):
        with pytest.raises(bitsieve.ModelError, match="'m'"):
            call(index.path, model="other")
    with pytest.raises(bitsieve.ModelError):
        index.add(ROWS[:1], ids=["x"], model="other")


def test_an_existing_path_is_never_built_over(index, tmp_path):
    (file := tmp_path / "file").write_text("mine")
    for taken in (index.path, file, tmp_path, file / "below"):
        with pytest.raises(bitsieve.StorageError):
            bitsieve.build(taken, ROWS)
    assert (len(index), file.read_text()) == (3, "mine")
    (tmp_path / "empty").mkdir()
    assert len(bitsieve.build(tmp_path / "empty", ROWS[:2])) == 2
    assert len(bitsieve.build(tmp_path / "a b?c#d%20é", ROWS[:2])) == 2


@pytest.mark.parametrize(
    "options",
    [
        {"dim": 0},
        {"metric": "manhattan"},
        {"model": ""},
        {"plan": Plan(encoding="zip")},
        {"plan": Plan(dims=11)},
        {"properties": {"a": object()}},
        {"threads": 0},
        {"path": None},
        {"path": ""},
    ],
)
def test_bad_options_create_nothing(path, options):
    with pytest.raises(InputError):
        bitsieve.create(**{"path": path, "dim": 10, **options})
    assert list(path.parent.iterdir()) == []


def test_originals_inside_the_index_are_refused(path):
    with pytest.raises(bitsieve.Error, match="outside"):
        bitsieve.build(path, ROWS, originals=path / "rows")
    assert list(path.parent.iterdir()) == []


def test_properties_are_only_data(path):
    properties = {"model": {"name": "x", "size": 1, "checksum": "0"}}
    index = bitsieve.create(path, 4, properties=properties)
    index.properties["model"].clear()
    assert index.check()["ok"]
    assert index.properties == properties


def test_a_closed_index_says_so(index):
    index.search(ROWS[0])
    index.close()
    for call in (lambda: index.search(ROWS[0]), index.compact, index.info, lambda: index.delete("a")):
        with pytest.raises(bitsieve.StorageError, match="closed"):
            call()


def test_ids_in_a_file_are_text_as_typed_for_an_index_of_strings(path, tmp_path):
    index = bitsieve.build(path, embeddings(2, 8), ids=["1", "1.0"])
    (tmp_path / "ids.txt").write_text("1.0\n")
    assert index.delete(tmp_path / "ids.txt") == 1
    assert index.ids().tolist() == ["1"]
