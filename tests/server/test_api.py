import base64
import datetime
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from fastapi import FastAPI
from manual import run_page, stand_ins
from server.servers import Held, eventually, in_thread, metrics, running
from support import brute_scores, brute_top, embeddings

import bitsieve
from bitsieve.client import Client, ServerError
from bitsieve.server import service
from bitsieve.server.app import create_app
from bitsieve.server.settings import MAX_BODY_BYTES, Settings
from bitsieve.text import Embedder, build

QUERIES = embeddings(20, 32, seed=1)
ONE = QUERIES[0].tolist()


def test_search_matches_brute_force_in_every_form(http, client, rows):
    truth = brute_top(QUERIES, rows, 5)
    one = http.post("/search", json={"vector": ONE, "k": 5, "recall": 1, "model": "old"}).json()
    assert one.keys() == {"ids", "scores"} and one["ids"] == truth[0].tolist()
    np.testing.assert_allclose(one["scores"], brute_scores(QUERIES[0], rows)[0, truth[0]], atol=1e-5)
    assert http.post("/search", json={"vectors": [ONE], "k": 5, "recall": 1}).json()["ids"] == [one["ids"]]
    assert http.post("/search", json={"vectors": []}).json() == {"ids": [], "scores": []}
    np.testing.assert_array_equal(client.search(QUERIES, 5, recall=1).ids, truth)

    hits = client.search(QUERIES[0], 3, where={"group": 2}, recall=1, metadata=True, vectors=True)
    np.testing.assert_array_equal(hits.ids, 2 + 5 * brute_top(QUERIES[0], rows[2::5], 3)[0])
    np.testing.assert_array_equal(hits.vectors, rows[hits.ids])
    assert hits.metadata == [{"group": 2}] * 3
    assert client.search(QUERIES, where={"group": 9}, metadata=True).ids.shape == (20, 0)


def test_vectors_come_back_as_numbers_or_base64(http, client, rows):
    assert http.post("/get", json={"ids": [7]}).json()["vectors"] == [rows[7].tolist()]
    (text,) = http.post("/get", json={"ids": [7], "base64": True}).json()["vectors"]
    assert base64.b64decode(text) == rows[7].astype("<f4").tobytes()
    assert http.post("/get", json={"ids": [7], "with_vectors": False}).json()["vectors"] is None
    found = http.post("/search", json={"vector": ONE, "with_vectors": True}).json()
    assert found["vectors"] == rows[found["ids"]].tolist()
    hits = client.search(QUERIES, 3, vectors=True)
    np.testing.assert_array_equal(hits.vectors, rows[hits.ids])
    assert client.search(QUERIES, where={"group": 9}, vectors=True).vectors.shape[:2] == (20, 0)
    assert len(client.get([])) == 0


def test_writes_reach_the_index_and_errors_keep_their_class(client, index):
    big = 2**53 + 1
    assert client.add(QUERIES[:2]).tolist() == [3000, 3001]
    assert client.upsert(QUERIES[2:3], ids=[big], metadata=[{"day": datetime.date(2020, 1, 2)}]).tolist() == [
        big
    ]
    np.testing.assert_array_equal(index.get(big), QUERIES[2])
    np.testing.assert_array_equal(client.get(big), QUERIES[2])
    assert client.search(QUERIES[2], 1).ids.tolist() == [big]
    assert client.get_metadata([big]) == [{"day": datetime.date(2020, 1, 2)}]
    assert (client.delete([]), client.delete([big, -5]), client.delete(where={"group": 0})) == (0, 1, 600)
    assert len(client) == len(index) == 2402
    with pytest.raises(bitsieve.InputError):
        client.add(QUERIES[:1], ids=[1])
    with pytest.raises(bitsieve.UnknownIdError):
        client.get([big])
    with pytest.raises(bitsieve.ModelError, match=r"^the index holds"):
        client.search(QUERIES, model="other")


def nested(depth):
    return {"$not": nested(depth - 1)} if depth else {"group": 1}


def test_bad_requests_are_refused_and_write_nothing(http, index, tmp_path):
    np.save(tmp_path / "rows.npy", QUERIES)
    file, before = str(tmp_path / "rows.npy"), index.info()["version"]
    refused = [
        ("/search", {}),
        ("/search", {"vector": ONE, "filter": {"group": 1}}),
        ("/search", {"vector": ONE[:-1]}),
        ("/search", {"vector": [0] * 32}),
        ("/search", {"vector": [1e300] * 32}),
        ("/search", {"vector": ONE, "k": 1001}),
        ("/search", {"vectors": [ONE] * 1025}),
        ("/search", {"vectors": [ONE] * 101, "k": 1000}),
        ("/search", {"vector": ONE, "where": nested(40)}),
        ("/search", {"vector": ONE, "where": {"group": {"$in": list(range(60_000))}}}),
        ("/search", {"text": "no embedder"}),
        ("/search", {"vector": file}),
        ("/search", {"vector": ONE, "where": {"$id": file}}),
        ("/add", {"vectors": file}),
        ("/add", {"vectors": [file]}),
        ("/add", {"vectors": [ONE], "ids": [1.5]}),
        ("/add", {"vectors": [ONE], "metadata": [{"deep": nested(40)}]}),
        ("/add", {"vectors": [ONE], "metadata": [{"day": {"$date": "soon"}}]}),
        ("/delete", {"ids": file}),
        ("/delete", {"where": {}}),
    ]
    for path, body in refused:
        response = http.post(path, json=body)
        assert (response.status_code, "error" in response.json()) == (400, True), (path, str(body)[:80])
    for content in (b"", b"{", b'{"model": "\xff"}', b'{"where":{"a":' + b"[" * 50_000):
        assert http.post("/search", content=content).status_code == 400
    assert http.post("/add", content=b" " * (MAX_BODY_BYTES + 1)).status_code == 413
    assert http.post("/add", content=iter([b" " * MAX_BODY_BYTES, b" "])).status_code == 413
    assert index.info()["version"] == before


def test_foreign_hosts_and_origins_are_refused(index):
    with in_thread(index, allowed_hosts=("search.test",)) as http:
        own = str(http.base_url).rstrip("/")
        for headers, status in [
            ({"Host": "other.test"}, 403),
            ({"Host": "127.0.0.1.other.test"}, 403),
            ({"Origin": "http://other.test"}, 403),
            ({"Origin": "http://127.0.0.1:1"}, 403),
            ({"Origin": "null"}, 403),
            ({"Origin": own}, 200),
            ({"Host": "localhost:80"}, 200),
            ({"Host": "search.test", "Origin": "https://search.test"}, 200),
        ]:
            assert http.post("/search", json={"vector": ONE}, headers=headers).status_code == status, headers
            assert http.get("/info", headers=headers).status_code == status, headers


def test_token_and_read_only(index):
    with pytest.raises(bitsieve.InputError, match="BITSIEVE_TOKEN"):
        Settings(host="0.0.0.0")
    with in_thread(index, token="secret", read_only=True) as http:
        assert [http.get(path).status_code for path in ("/health", "/metrics", "/stats")] == [200, 401, 401]
        with Client(str(http.base_url), token="wrong") as stranger, pytest.raises(ServerError, match="token"):
            stranger.search(QUERIES)
        http.headers["Authorization"] = "Bearer secret"
        posts = [
            path for path, methods in http.get("/openapi.json").json()["paths"].items() if "post" in methods
        ]
        assert {path for path in posts if http.post(path, json={}).status_code != 403} == {"/search", "/get"}


def test_waiting_searches_share_a_batch_and_overload_is_refused(index):
    held = Held(index)
    with in_thread(index, max_pending=8, monitor_cpu=0) as http, ThreadPoolExecutor(12) as pool:

        def send(vector):
            return pool.submit(http.post, "/search", json={"vector": vector})

        held.open.clear()
        held.batches.clear()
        first = send(ONE)
        eventually(lambda: held.batches)
        others = [send(query.tolist()) for query in QUERIES[1:11]]
        eventually(lambda: sum(answer.done() for answer in others) == 3)
        assert http.get("/health").status_code == 200
        held.open.set()
        answers = [answer.result() for answer in (first, *others)]
        assert sorted(answer.status_code for answer in answers) == [200] * 8 + [429] * 3
        assert held.batches == [1, 7]
        for query, answer in zip(QUERIES, answers):
            assert answer.status_code == 429 or answer.json()["ids"] == index.search(query).ids.tolist()


def test_a_bad_query_does_not_fail_its_batch(http):
    vectors = [ONE, [0] * 32] * 40
    with ThreadPoolExecutor(16) as pool:
        statuses = pool.map(lambda vector: http.post("/search", json={"vector": vector}).status_code, vectors)
    assert list(statuses) == [200, 400] * 40


def test_times_compare_as_times_across_zones(client, http):
    noon = datetime.datetime(2020, 1, 2, 12, tzinfo=datetime.UTC)
    earlier = datetime.datetime.fromisoformat("2020-01-02T17:00+06:00")  # though later as text
    client.upsert(QUERIES[:2], ids=[0, 1], metadata=[{"at": earlier}, {"at": noon}])
    hits = client.search(ONE, where={"at": {"$lt": noon}}, metadata=True)
    assert hits.ids.tolist() == [0] and hits.metadata == [{"at": earlier}]
    assert eventually(lambda: metrics(http).get("bitsieve_recall")) == 1
    assert client.delete(where={"at": {"$gt": earlier}}) == 1


def test_stored_metadata_that_only_looks_like_a_date_comes_back(client, index):
    record = {"seen": {"$date": "yesterday"}}
    index.upsert(QUERIES[:1], ids=[0], metadata=[record])
    assert client.search(ONE, 1, metadata=True).metadata == [record]
    with pytest.raises(bitsieve.InputError, match="ISO date"):
        client.search(ONE, where=record)


def test_a_mounted_server_keeps_its_token_and_its_monitor(index):
    outer, inner = FastAPI(openapi_url=None), create_app(index, Settings(token="secret"))
    outer.mount("/docs", inner)  # the prefix of the pages that need no token
    with running(outer) as http:
        http.base_url = http.base_url.join("/docs")
        assert [http.get(path).status_code for path in ("/health", "/info")] == [200, 401]
        http.headers["Authorization"] = "Bearer secret"
        http.post("/search", json={"vector": ONE}).raise_for_status()
        assert metrics(http)["bitsieve_search_seconds_count"] == 1
        eventually(lambda: "bitsieve_recall" in metrics(http))
    with running(inner):  # whose lifespan ends the monitor
        pass


def test_the_manuals_examples(tmp_path):
    def prepare():
        names = stand_ins(dim=3)
        bitsieve.build(
            "docs.idx", "base.npy", ids=names["ids"], metadata=names["records"], model="mxbai-embed-large-v1"
        ).close()
        return names

    assert len(run_page("serving.md", tmp_path, prepare)["hits"].ids) == 10


def test_text_is_embedded_and_kept(tmp_path, monkeypatch):
    embedder = Embedder(lambda texts: [[text.count(letter) + 0.1 for letter in "abcd"] for text in texts])
    monkeypatch.setattr(service, "embedder_of", lambda _: embedder)
    with build(tmp_path / "text.idx", ["aaa", "bbb"], embed=embedder) as index, in_thread(index) as http:
        assert http.post("/add", json={"texts": ["ccc"], "metadata": [{"n": 1}]}).json() == {"ids": [2]}
        with Client(str(http.base_url)) as client:
            assert client.search_text("c", 1, metadata=True).metadata == [{"n": 1, "text": "ccc"}]
            assert client.search_text(["b", "a"], 1).ids.tolist() == [[1], [0]]


def test_schemathesis_finds_no_server_error_and_no_answer_off_the_schema(tmp_path):
    rows = embeddings(50, 2)
    with bitsieve.build(tmp_path / "tiny.idx", rows, threads=1) as index, in_thread(index) as http:
        checks = (
            "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
        )
        command = [sys.executable, "-m", "schemathesis.cli", "run", str(http.base_url.join("/openapi.json"))]
        command += ["--checks", checks, "--phases", "fuzzing", "--max-examples", "25", "--seed", "1"]
        command += ["--suppress-health-check", "all"]
        run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
        assert run.returncode == 0, run.stdout + run.stderr
        assert metrics(http)["bitsieve_requests_total"] > 150
        assert json.loads(http.get("/health").text) == {"status": "ok"}
