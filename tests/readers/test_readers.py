import os
from pathlib import Path

import faiss
import numpy as np
import pandas as pd
import polars as pl
import psycopg
import pytest

from bitsieve.errors import InputError
from bitsieve.readers import read, read_ids, read_matrix, read_qrels

X = np.arange(12, dtype=np.float32).reshape(3, 4) / 4
IDS = ["007", "8", "9"]
FRAME = pd.DataFrame({"id": IDS, "embedding": X.tolist()})
FILES = Path(__file__).parents[3] / "shared/data/files"


def check(source, ids=None):
    (batch,) = read(source)
    assert batch.vectors.dtype == np.float32 and batch.vectors.flags.c_contiguous
    np.testing.assert_array_equal(batch.vectors, X)
    assert (batch.ids and batch.ids.to_pylist()) == ids
    return batch


def test_objects():
    for source in (
        X.tolist(),
        np.asfortranarray(X),
        X.astype(">f8"),
        X.astype("f2"),
        pd.DataFrame(X),
        iter([X]),
    ):
        check(source)
    for source in (FRAME, FRAME.set_index("id"), pl.from_pandas(FRAME), FRAME.to_dict("records")):
        check(source, IDS)


WRITERS = {
    "a.parquet": FRAME.to_parquet,
    "a.feather": FRAME.to_feather,
    "a.csv.gz": FRAME.to_csv,
    "a.jsonl": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "a.json": lambda path: FRAME.to_json(path, orient="records"),
    "a.npz": lambda path: np.savez(path, vectors=X, ids=IDS),
    "wide.csv": lambda path: pd.DataFrame(X, index=IDS).to_csv(
        path, sep=";", decimal=",", encoding="utf-8-sig"
    ),
    "titled.csv": lambda path: path.write_text("Export\n\n" + FRAME.to_csv(index=False), newline="\r\n"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_files(tmp_path, name):
    WRITERS[name](tmp_path / name)
    check(tmp_path / name, IDS)


def test_refusals(tmp_path):
    np.save(tmp_path / "a.npy", X.astype(object))
    for source, options, message in [
        ([[1, 2], [1]], {}, "row 1 has 1 dimensions"),
        (iter(X), {"ids": [1, 2]}, "3 vectors but 2 ids"),
        (X, {"ids": [1, "a", 2]}, "all integers or all strings"),
        (tmp_path / "a.npy", {}, "pickled"),
        (FRAME.assign(other=X.tolist()), {}, "'embedding', 'other'"),
    ]:
        with pytest.raises(InputError, match=message):
            list(read(source, **options))


def test_ids_and_qrels(tmp_path):
    assert read_ids("abc").to_pylist() == ["abc"]
    assert read_ids([2**53 + 1]).to_pylist() == [2**53 + 1]
    for text in ("1 0 007 2\n", "query-id\tcorpus-id\tscore\n1\t007\t2\n", "1,007,2\n"):
        (tmp_path / "qrels").write_text(text)
        assert read_qrels(tmp_path / "qrels") == {"1": {"007": 2}}


@pytest.mark.skipif(not FILES.exists(), reason="needs ../shared/data")
def test_public_files():
    for name, shape in {
        "opensearch_knn_data.hdf5": (100, 16),
        "model2vec_float16.safetensors": (29528, 2),
        "siftsmall_query.fvecs": (100, 128),
        "siftsmall_learn_256pts.fbin": (256, 128),
        "lee_fasttext.vec": (1762, 10),
        "test_glove.txt": (76, 50),
    }.items():
        assert read_matrix(FILES / name).shape == shape


@pytest.mark.parametrize("factory", ["IDMap,Flat", "IDMap2,HNSW8", "IVF2,Flat"])
def test_faiss(tmp_path, factory):
    index = faiss.index_factory(4, factory)
    index.train(X)
    index.add_with_ids(X, np.array([5, 7, 9]))
    faiss.write_index(index, str(tmp_path / "a.faiss"))
    check(tmp_path / "a.faiss", [5, 7, 9])


@pytest.mark.skipif("BITSIEVE_TEST_POSTGRES" not in os.environ, reason="needs .ci/postgres")
@pytest.mark.parametrize("kind", ["vector", "halfvec"])
def test_pgvector(kind):
    url, table = os.environ["BITSIEVE_TEST_POSTGRES"], f"read_{kind}"
    with psycopg.connect(url) as db:
        db.execute("SELECT pg_advisory_xact_lock(1); CREATE EXTENSION IF NOT EXISTS vector")
        db.execute(
            f"DROP TABLE IF EXISTS {table}; CREATE TABLE {table} (sku text PRIMARY KEY, v {kind}, n int)"
        )
        for sku, vector in zip(IDS, X.tolist()):
            db.execute(f"INSERT INTO {table} VALUES (%s, %s, 2)", [sku, str(vector)])
    url += "&" if "?" in url else "?"
    assert check(f"{url}table={table}", IDS).metadata == [{"n": 2}] * 3
    with pytest.raises(InputError) as error:
        read(f"{url}password=hunter2&table=absent")
    assert "hunter2" not in str(error.value)


def test_missing_number_leaves_the_column_numeric(tmp_path):
    FRAME.assign(id=["NA", "8", "9"], price=["n/a", 2.5, 3]).to_csv(tmp_path / "a.csv", index=False)
    assert check(tmp_path / "a.csv", ["NA", "8", "9"]).metadata == [{}, {"price": 2.5}, {"price": 3.0}]
