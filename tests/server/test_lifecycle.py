import itertools
import json
import platform
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest
from server.servers import connect, eventually, in_process, in_thread, metrics
from support import brute_scores, embeddings

import bitsieve
from bitsieve.client import Client, ServerError
from bitsieve.server.board import private_folder


def test_killing_the_server_loses_no_acknowledged_write(index, monkeypatch):
    vectors, acknowledged = embeddings(2000, 32, seed=2), []
    with in_process(index.path) as (process, http), Client(str(http.base_url)) as client:

        def write(first):
            with pytest.raises(ServerError, match="did not answer"):
                for row in range(first, len(vectors), 4):
                    client.add(vectors[row : row + 1], ids=[10_000 + row])
                    acknowledged.append(row)

        with ThreadPoolExecutor(4) as pool:
            writers = pool.map(write, range(4))
            eventually(lambda: len(acknowledged) >= 60)
            process.kill()
            list(writers)
    with bitsieve.open(index.path) as reopened:
        np.testing.assert_array_equal(
            reopened.get([10_000 + row for row in acknowledged]), vectors[acknowledged]
        )
        assert reopened.check()["ok"]

    monkeypatch.setattr("tempfile.tempdir", str(index.path.parent))
    (left,) = index.path.parent.glob("bitsieve-*")
    with private_folder() as first, private_folder():
        assert first.exists() and not left.exists()


def is_closed(http):
    try:
        socket.create_connection((http.base_url.host, http.base_url.port)).close()
    except ConnectionError:
        return True


def test_sigterm_finishes_a_request_in_flight(index, rows):
    body = json.dumps({"vectors": rows[:1].tolist(), "ids": [-1]}).encode()
    with in_process(index.path) as (process, http):

        def slowly():
            yield body[:10]
            with connect(http.base_url) as other:  # once this is answered, the first request has been read
                other.get("/health")
            process.send_signal(signal.SIGTERM)
            eventually(lambda: is_closed(http))
            yield body[10:]

        assert http.post("/add", content=slowly()).json() == {"ids": [-1]}
        assert process.wait(60) == 0
    assert -1 in index
    assert not list(index.path.parent.glob("bitsieve-*"))


def test_workers_share_their_metrics_and_end_with_their_supervisor(index, rows):
    with in_process(index.path, "--workers", 2) as (process, http):
        http.headers["Connection"] = "close"
        eventually(lambda: len(list(index.path.parent.glob("bitsieve-*/*.counts"))) == 2)
        sent = 0

        def both_have_answered():
            nonlocal sent
            with ThreadPoolExecutor(8) as pool:
                answers = pool.map(lambda row: http.post("/search", json={"vector": row.tolist()}), rows[:16])
            sent += sum(answer.is_success for answer in answers)
            return all(np.fromfile(path)[200] for path in index.path.parent.glob("bitsieve-*/*.counts"))

        eventually(both_have_answered)
        eventually(lambda: "bitsieve_recall" in metrics(http))
        for seen in (metrics(http) for _ in range(10)):
            assert seen["bitsieve_queries_total"] == seen["bitsieve_search_seconds_count"] == sent
            assert seen["bitsieve_recall"] > 0.8
        process.kill()
        eventually(lambda: is_closed(http))


def test_workers_that_cannot_start_end_the_server_with_an_error(index):
    next(index.path.glob("*.codes")).write_bytes(b"")
    command = [sys.executable, "-m", "bitsieve", "serve", index.path, "--port", "0", "--workers", "2"]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert ended.returncode == 1 and ".codes has 0 bytes" in ended.stderr


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="this is about glibc's heaps")
def test_threads_that_take_turns_do_not_each_keep_their_peak():
    script = """if True:
        from concurrent.futures import ThreadPoolExecutor
        from bitsieve.server import memory
        memory.keep_flat()
        resident = lambda: int(open("/proc/self/status").read().partition("RssAnon:")[2].split()[0])
        before, pools = resident(), [ThreadPoolExecutor(1) for _ in range(6)]
        for pool in pools:
            pool.submit(lambda: len(b"x" * 20_000_000)).result()
        print(1024 * (resident() - before))
    """
    assert int(subprocess.check_output([sys.executable, "-c", script])) < 20_000_000


def test_searches_stay_right_through_compaction_recompression_and_a_swap(client, http, rows):
    spaces = {"old": rows, "new": embeddings(len(rows), 32, seed=3)}  # of one width, so a mix-up could pass
    query, stop, answers = embeddings(1, 32, seed=4)[0], threading.Event(), []
    models = ["old"]

    def search():
        for turn in itertools.takewhile(lambda _: not stop.is_set(), range(100_000)):
            model = models[turn % len(models)] if turn % 3 else None
            answers.append((model, http.post("/search", json={"vector": query.tolist(), "model": model})))

    def after(step):
        step()
        count = len(answers)
        eventually(lambda: len(answers) > count + 12)

    with ThreadPoolExecutor(2) as pool:
        searchers = [pool.submit(search) for _ in range(2)]
        try:
            after(lambda: client.delete(range(2500, 3000)))
            after(client.compact)
            after(lambda: client.recompress(bitsieve.Plan(encoding="int8")))
            migration = client.migrate("new", 32)
            pending = migration.pending()
            client.upsert(rows[:1], ids=[0])  # so that the new vector of row 0 is stale
            assert migration.add(spaces["new"][pending], ids=pending) == 2499
            with pytest.raises(bitsieve.ModelError, match="pending"):
                migration.swap()
            migration.upsert(rows[:1], spaces["new"][:1], ids=[0])
            after(lambda: models.append("new"))
            assert all(answer.is_success for _, answer in answers)
            after(migration.swap)
        finally:
            stop.set()
        for searcher in searchers:
            searcher.result()

    truth = {model: brute_scores(query, vectors)[0] for model, vectors in spaces.items()}
    for model, answer in answers:
        if model is None and answer.status_code == 409:
            continue
        found = answer.raise_for_status().json()
        np.testing.assert_allclose(found["scores"], truth[model or "old"][found["ids"]], atol=1e-5)
    assert client.info()["model"] == "new"
    migration.finish()
    for refused in (
        lambda: client.search(query),
        lambda: client.search(query, model="old"),
        lambda: client.add(query),
    ):
        with pytest.raises(bitsieve.ModelError):
            refused()
    assert len(client.search(query, model="new").ids) == 10


@pytest.mark.parametrize("finished", [False, True])
def test_a_server_started_after_a_swap_still_asks_for_the_model(index, rows, finished):
    migration = index.migrate("new", 32)
    migration.add(rows[::-1], ids=range(len(rows)))
    migration.swap()
    if finished:
        migration.finish()
    with bitsieve.open(index.path) as reopened, in_thread(reopened) as http:
        query = {"vector": rows[0].tolist(), "k": 1}
        assert http.post("/search", json=query).status_code == 409
        assert http.post("/search", json=query | {"model": "new"}).json()["ids"] == [len(rows) - 1]
        old = http.post("/search", json=query | {"model": "old"})
        assert old.status_code == httpx.codes.CONFLICT if finished else old.json()["ids"] == [0]
