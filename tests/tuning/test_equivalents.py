import json
import os

import numpy as np
import pytest
from tuning.examples import K, run, top

from bitsieve.relevance.measures import recall
from bitsieve.tuning.equivalents import equivalents

DIM = 32
METRICS = ["cosine", "dot", "l2"]
SETTINGS = {
    "float32": {"encoding": "float32"},
    "float32 prefix": {"encoding": "float32", "dims": 24, "shortlist": 100},
    "float16": {"encoding": "float16"},
    "int8": {"encoding": "int8", "shortlist": 20},
    "binary": {"encoding": "binary", "shortlist": 200},
    "binary prefix": {"encoding": "binary", "dims": 24, "center": True, "rotate": True, "shortlist": 200},
    "itq": {"encoding": "binary", "rotate": "learned", "shortlist": 200},
    "rabitq": {"encoding": "rabitq", "bits": 1, "rotate": True, "shortlist": 200},
    "rabitq prefix": {"encoding": "rabitq", "bits": 4, "dims": 24, "shortlist": 100},
    "pq": {"encoding": "pq", "bits": 4, "code_bytes": 5, "shortlist": 200},
    "opq": {"encoding": "pq", "bits": 8, "code_bytes": 2, "rotate": "learned", "shortlist": 200},
    "nested": {"encoding": "nested", "code_bytes": 4, "shortlist": 200},
}

_rng = np.random.default_rng(0)
_rows = _rng.standard_normal((420, DIM)) * 0.96 ** np.arange(DIM) * _rng.uniform(0.7, 1.3, (420, 1))
VECTORS, QUERIES = np.split(_rows.astype(np.float32), [400])


def equivalent(system, setting, metric="cosine", dim=DIM):
    found = equivalents(run(None, 4, **{"dims": dim} | SETTINGS[setting]), dim, metric, K)
    return next(one for one in found if one.system == system)


def assert_finds_the_neighbours(rows, setting, metric):
    lengths, products = np.linalg.norm(VECTORS, axis=1), QUERIES @ VECTORS.T
    scores = {"cosine": products / lengths, "dot": products, "l2": products - lengths**2 / 2}[metric]
    assert recall(np.array(rows), top(scores, K)).mean() >= (0.99 if setting.startswith("float") else 0.8)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("setting", SETTINGS)
def test_the_faiss_code_runs_and_finds_the_neighbours(setting, metric):
    pytest.importorskip("faiss")
    names = {"vectors": VECTORS.copy(), "queries": QUERIES.copy()}
    exec(equivalent("faiss", setting, metric).code, names)
    assert_finds_the_neighbours(names["rows"], setting, metric)


def test_faiss_stores_the_same_sign_bits():
    faiss = pytest.importorskip("faiss")
    names = {"vectors": VECTORS.copy(), "queries": QUERIES.copy()}
    exec(equivalent("faiss", "binary").code, names)
    codes = faiss.vector_to_array(faiss.downcast_index(names["index"].base_index).codes)
    assert np.array_equal(codes, np.packbits(VECTORS > 0, bitorder="little"))


@pytest.fixture
def postgres():
    if not (address := os.environ.get("BITSIEVE_TEST_POSTGRES")):
        pytest.skip("set BITSIEVE_TEST_POSTGRES to a database that has pgvector")
    psycopg = pytest.importorskip("psycopg")
    with psycopg.connect(address, cursor_factory=psycopg.RawCursor) as connection:
        connection.execute("CREATE EXTENSION IF NOT EXISTS vector")
        connection.execute(f"CREATE TEMPORARY TABLE items (id int, embedding vector({DIM}))")
        rows = [(row, str(vector.tolist())) for row, vector in enumerate(VECTORS)]
        connection.cursor().executemany("INSERT INTO items VALUES ($1, $2::vector)", rows)
        connection.execute("SET enable_seqscan = off")
        yield connection
        connection.rollback()


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("setting", ["float32", "float32 prefix", "float16", "binary", "binary prefix"])
def test_the_pgvector_sql_uses_its_index_and_finds_the_neighbours(postgres, setting, metric):
    *setup, select = equivalent("pgvector", setting, metric).code.rstrip(";").split(";")
    for statement in setup:
        postgres.execute(statement)
    queries = [[str(query.tolist())] for query in QUERIES]
    assert "Index Scan" in str(postgres.execute(f"EXPLAIN {select}", queries[0]).fetchall())
    rows = [[row for (row,) in postgres.execute(select, query)] for query in queries]
    assert_finds_the_neighbours(rows, setting, metric)


def test_pgvector_is_not_asked_for_an_index_that_it_refuses():
    wide = equivalent("pgvector", "float32", dim=3072)
    assert "CREATE INDEX" not in wide.code
    assert "at most 2,000 dimensions" in wide.note


@pytest.mark.parametrize("setting", SETTINGS)
def test_the_qdrant_requests_fit_its_schema(setting):
    models = pytest.importorskip("qdrant_client.models")
    code = equivalent("Qdrant", setting).code.replace('"QUERY"', "[1.0]").replace('"PREFIX"', "[1.0]")
    requests = [json.loads(request.split("\n", 1)[1]) for request in code.split("\n\n")]
    for model, request in zip([models.CreateCollection, models.QueryRequest], requests, strict=True):
        assert model(**request).model_dump(mode="json", exclude_unset=True) == request


def test_a_missing_equivalent_is_admitted():
    systems = ["faiss", "pgvector", "Qdrant"]
    assert [equivalent(system, "binary").match for system in systems] == ["same"] * 3
    assert [equivalent(system, "rabitq").match for system in systems] == ["close", "none", "close"]
    assert [equivalent(system, "nested").match for system in systems] == ["none"] * 3
