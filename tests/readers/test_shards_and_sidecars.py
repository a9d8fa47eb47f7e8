import gzip
import json

import h5py
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import bitsieve
from bitsieve.errors import InputError
from bitsieve.readers import batch, read, read_ids, read_matrix, read_qrels
from bitsieve.text.corpus import Corpus

X = np.arange(1, 49, dtype=np.float32).reshape(12, 4)
RECORDS = [{"page": n} if n < 6 else {"page": n, "lang": "de"} for n in range(12)]


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(batch, "BATCH_BYTES", 5 * X[0].nbytes)
    monkeypatch.setattr(batch, "PARSED_BATCH_BYTES", 700)


def ids_of(source):
    return [id for part in read(source) for id in part.ids.to_pylist()]


def test_tensors():
    torch = pytest.importorskip("torch")
    plain = torch.from_numpy(X)
    for tensor in (
        plain,
        plain.bfloat16(),
        plain.double(),
        plain.T.contiguous().T,
        plain.clone().requires_grad_(),
    ):
        for source in (
            tensor,
            list(tensor),
            tensor.split(5),
            iter(tensor.split(5)),
            [{"v": v} for v in tensor],
        ):
            np.testing.assert_array_equal(read_matrix(source), X)
        np.testing.assert_array_equal(read_matrix(tensor[0]), X[:1])
        np.testing.assert_array_equal(read_matrix(list(tensor[0])), X[:1])
    for ids in (torch.arange(3), list(torch.arange(3))):
        assert read_ids(ids).to_pylist() == [0, 1, 2]
    with pytest.raises(InputError, match="dense"):
        read_matrix(plain.to_sparse())


def test_contiguous_float32_is_not_copied():
    assert all(np.shares_memory(part.vectors, X) for part in read(X))
    assert np.shares_memory(read_matrix(X), X)


BINARY = {
    "c.npy": lambda path: np.save(path, X),
    "fortran.npy": lambda path: np.save(path, np.asfortranarray(X)),
    "a.bvecs": lambda path: path.write_bytes(b"".join(b"\4\0\0\0" + row.tobytes() for row in X.astype("u1"))),
    "a.fvecs": lambda path: path.write_bytes(b"".join(b"\4\0\0\0" + row.tobytes() for row in X)),
    "a.fbin": lambda path: path.write_bytes(np.array(X.shape, "<u4").tobytes() + X.tobytes()),
}
TEXT = {
    "a.jsonl": lambda path: path.write_text("\n".join(map(json.dumps, X.tolist()))),
    "a.txt": lambda path: np.savetxt(path, X),
    "a.csv": lambda path: np.savetxt(path, X, delimiter=","),
}


@pytest.mark.parametrize("name", BINARY | TEXT)
def test_plain_gzipped_and_cut_short(tmp_path, name):
    path, zipped = tmp_path / name, tmp_path / f"{name}.gz"
    (BINARY | TEXT)[name](path)
    zipped.write_bytes(gzip.compress(path.read_bytes()))
    for file in (path, zipped):
        np.testing.assert_array_equal(read_matrix(file), X)
    for file in (path, zipped) if name in BINARY else (zipped,):
        file.write_bytes(file.read_bytes()[:-14])
        with pytest.raises(InputError, match=r"cut short|ended before"):
            read_matrix(file)


def test_archives_of_several_batches(tmp_path):
    names = [f"é{n}" for n in range(12)]
    np.savez_compressed(tmp_path / "a.npz", vectors=X, ids=names)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["vectors"], file["ids"] = X.astype(">f8"), names
    for path in tmp_path.iterdir():
        np.testing.assert_array_equal(read_matrix(path), X)
        assert ids_of(path) == names


def test_shards_are_read_in_the_order_of_their_numbers(tmp_path):
    for n, row in enumerate(X):
        np.save(tmp_path / f"part-{n}.npy", row[None])
    (tmp_path / "manifest.json").write_text("{}")
    for source in (tmp_path, str(tmp_path / "part-*.npy"), str(tmp_path / "**/*.npy")):
        np.testing.assert_array_equal(read_matrix(source), X)
    np.save(tmp_path / "part-12.npy", X[:, :3])
    with pytest.raises(InputError, match="row 12 has 3 dimensions"):
        read_matrix(tmp_path)


@pytest.mark.parametrize("pattern", ["{}.npy", "{}-00000-of-00001.npy", "{}/0.npy"])
def test_splits_are_not_shards(tmp_path, pattern):
    for split in ("train", "test"):
        path = tmp_path / pattern.format(split)
        path.parent.mkdir(exist_ok=True)
        np.save(path, X)
    with pytest.raises(InputError, match="do not look like shards"):
        read(tmp_path)


def test_shards_with_differing_columns(tmp_path):
    (shards := tmp_path / "shards").mkdir()
    for start in (0, 6):
        frame = pd.DataFrame(RECORDS[start : start + 6]).assign(v=X[start : start + 6].tolist())
        frame.to_parquet(shards / f"{start}.parquet")
    with bitsieve.build(tmp_path / "index", shards) as index:
        assert index.get_metadata(range(12)) == RECORDS
        assert index.ids({"lang": "de"}).tolist() == list(range(6, 12))


@pytest.mark.parametrize("name", ["m.jsonl", "m.jsonl.gz", "m.csv", "m.parquet", "m.feather"])
def test_metadata_file(tmp_path, name):
    frame, path = pd.DataFrame(RECORDS), tmp_path / name
    if "jsonl" in name:
        with (gzip.open if name.endswith(".gz") else open)(path, "wt") as file:
            file.write("\n".join(map(json.dumps, RECORDS)))
    else:
        getattr(frame, f"to_{path.suffix[1:]}")(path, **({"index": False} if name == "m.csv" else {}))
    with bitsieve.build(tmp_path / "index", X, metadata=path) as index:
        assert index.get_metadata(range(12)) == RECORDS
    for rows in (X[:7], np.tile(X, (2, 1))):
        with pytest.raises(InputError, match=f"{len(rows)} vectors but 12 rows of metadata"):
            list(read(rows, metadata=path))


def test_click_log(tmp_path):
    log = pd.DataFrame(
        [(1, 12, 1, 0.3, 0), (1, 12, 1, 0.3, 3), (1, 7, 2, 0.2, None), (2, None, None, None, 0)],
        columns=["query_id", "doc_id", "rank", "score", "clicks"],
    )
    log.to_csv(tmp_path / "a.csv", index=False)
    (tmp_path / "twice.csv").write_text(2 * log.to_csv(index=False))
    log.to_parquet(tmp_path / "a.parquet")
    log.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    for source in (log, *tmp_path.iterdir()):
        assert read_qrels(source) == {"1": {"12": 1, "7": 0}}


@pytest.mark.parametrize(
    ("typed", "expected"),
    [(["12.0", "7"], [12, 7]), (["1.0", "1.1"], None), (["1.000", "2"], None), (["007", "1.0"], None)],
)
def test_whole_numbers_written_as_floats(tmp_path, typed, expected):
    (tmp_path / "ids.txt").write_text("\n".join(typed))
    pd.DataFrame({"id": typed, "v": X[:2].tolist()}).to_csv(tmp_path / "a.csv", index=False)
    assert read_ids(tmp_path / "ids.txt").to_pylist() == ids_of(tmp_path / "a.csv") == (expected or typed)


def test_totals_row(tmp_path):
    frame = pd.DataFrame(X, index=[f"d{n}" for n in range(12)])
    for label, row in (("Total", X.sum(axis=0)), ("Average", X.mean(axis=0))):
        pd.concat([frame, pd.DataFrame([row], index=[label])]).to_csv(tmp_path / "a.csv")
        with pytest.raises(InputError, match=f"line 14 .'{label}'"):
            read_matrix(tmp_path / "a.csv")
    frame.rename({"d11": "total"}).to_csv(tmp_path / "a.csv")
    assert ids_of(tmp_path / "a.csv")[-1] == "total"


def test_id_list_under_a_title(tmp_path):
    for text, expected in {
        "Sales report\n\nid\n12\n7\n": [12, 7],
        "# Exported: today\n# Source: shop\nid\n12\n": [12],
        "the\nid\nof\n": ["the", "id", "of"],
        "Sales report\nOrder ID\n12\n": [12],
        "video_id\nabc\n": ["abc"],
        "dQw4w9WgxId\nabc\n": ["dQw4w9WgxId", "abc"],
        "New York\nBoise ID\nParis\n": ["New York", "Boise ID", "Paris"],
    }.items():
        (tmp_path / "ids.csv").write_text(text)
        assert read_ids(tmp_path / "ids.csv").to_pylist() == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1\t0\t12\t\n2\t0\t7\t\n", "a column is missing"),
        ("1\t0\t1,200\t1\n2\t0\t7\t1\n", "1,200 has a thousands separator"),
        ("1\t0\t12\t1\n2\t0\t#N/A\t1\n", "line 2: the id is the spreadsheet error"),
    ],
)
def test_qrels_that_a_spreadsheet_damaged(tmp_path, text, message):
    (tmp_path / "qrels.tsv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_qrels(tmp_path / "qrels.tsv")


def test_evenly_spaced_pandas_labels_are_ids(tmp_path):
    frame = pd.DataFrame({"v": list(X), "text": "a"}, index=pd.RangeIndex(100, 124, 2, name="sku"))
    frame.to_parquet(tmp_path / "a.parquet", row_group_size=5)
    frame.to_feather(tmp_path / "a.feather", chunksize=5)
    table = pq.read_table(tmp_path / "a.parquet")
    for source in (frame, table, *tmp_path.iterdir()):
        assert ids_of(source) == list(frame.index)
        assert [id for part in Corpus(source) for id in part.ids.to_pylist()] == list(frame.index)
    assert all(part.ids is None for part in read(table[3:]))
    assert ids_of(frame.rename(str)) == list(map(str, frame.index))
    assert ids_of(frame.assign(id=range(12))) == list(range(12))


def test_partition_folders_are_columns(tmp_path):
    records = [{"lang": ["en", "pt/BR"][n % 2], "year": 2000 + n % 3} for n in range(12)]
    frame = pd.DataFrame(records).assign(id=range(12), v=list(X))
    frame.to_parquet(tmp_path / "table", partition_cols=["lang", "year"])
    assert bitsieve.build(tmp_path / "index", tmp_path / "table").get_metadata(range(12)) == records
    (tmp_path / "table/_delta_log").mkdir()
    with pytest.raises(InputError, match="deleted rows"):
        read(tmp_path / "table")


def test_a_pattern_takes_dimensions_in_the_order_of_their_numbers():
    record = dict(sorted((f"dim_{n}", float(n)) for n in range(12)))
    assert read_matrix([record], vector_column="dim_*").tolist() == [list(range(12))]


def test_a_bar_in_every_row_is_not_the_separator(tmp_path):
    records = [{"page": n, "title": f"Page {n} | Site"} for n in range(12)]
    pd.DataFrame(records).to_csv(tmp_path / "a.csv", index=False)
    assert [record for part in read(X, metadata=tmp_path / "a.csv") for record in part.metadata] == records


def test_a_file_names_string_ids_as_typed(tmp_path):
    (tmp_path / "ids.txt").write_text("1.0\n")
    (tmp_path / "a.csv").write_text('id,v,text\n1.0,"[1.5, 2]",a\n')
    (beside,) = read(X[:1], ids=tmp_path / "ids.txt", id_type="str")
    (inside,) = read(tmp_path / "a.csv", id_type="str")
    (texts,) = Corpus(tmp_path / "a.csv", id_type="str")
    assert [part.ids.to_pylist() for part in (beside, inside, texts)] == [["1.0"]] * 3


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a,b\n1,\n,\n3,\n", [1, None, 3]),
        ("Title\n;\na;b\n;\n2;\n\n;\n\n", [None, 2, None]),
        ("a,b\n1,\n,\n3,\n,\n,\n", [1, None, 3]),
        ("a,b\n1,\n,\n2,\n3,\n,\n", [1, 2, 3]),
        ('a\n""\n\n3\n', [None, None, 3]),
        ("a\tb\n\t\n\t\n\t\n", [None] * 3),
    ],
)
@pytest.mark.parametrize("name", ["m.csv", "m.txt"])
def test_empty_metadata_rows_count_where_that_fits(tmp_path, name, text, expected):
    (path := tmp_path / name).write_text(text)
    for source in (read(X[:3], metadata=path), read(iter([X[:3]]), ids=[4, 5, 6], metadata=path)):
        assert [record.get("a") for part in source for record in part.metadata] == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [("a,b\n1,\n,\n,\n3,\n", "2 empty, first on line 3"), ("en,1\nde,2\nfr,3\n", "header 'en', '1'")],
)
def test_a_count_of_metadata_says_what_it_left_out(tmp_path, text, message):
    (tmp_path / "m.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        list(read(X[:3], metadata=tmp_path / "m.csv"))


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_metadata_that_was_sorted_apart_from_its_vectors(tmp_path, kind):
    path = tmp_path / f"m.{kind}"
    getattr(pd.DataFrame({"ID": range(12), "lang": "en"}), f"to_{kind}")(path, index=False)
    for ids in (range(12), range(1, 13)):
        assert list(read(X, ids=ids, metadata=path))
    with pytest.raises(InputError, match="'11' would get the metadata of '0'"):
        list(read(X, ids=range(11, -1, -1), metadata=path))


def test_id_column_of_a_file_without_columns(tmp_path):
    np.save(tmp_path / "a.npy", X)
    with pytest.raises(InputError, match="no column 'sku'"):
        list(read(tmp_path / "a.npy", id_column="sku"))


@pytest.mark.parametrize("typed", ["1,200.5", "1.200,5", "1 200,5", "$12"])
def test_a_formatted_number_stays_text_with_a_warning(tmp_path, typed):
    (tmp_path / "m.csv").write_text(f"name;price\na;7\nb;{typed}\n")
    with pytest.warns(UserWarning, match="line 3 .* 'price' is text"):
        (part,) = read(X[:2], metadata=tmp_path / "m.csv")
    assert [record["price"] for record in part.metadata] == ["7", typed]
