"""`bitsieve serve` under load from this process, on loopback: against FastAPI around faiss, or as a soak."""

import asyncio
import base64
import contextlib
import itertools
import json
import multiprocessing
import socket
import subprocess
import sys
import tempfile
import threading
import time
from argparse import Namespace
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import psutil
import uvloop

import bitsieve
from benchmarks import ours, peers, report, sweep
from benchmarks.datasets import Dataset, K, recall
from benchmarks.measure import isolated
from benchmarks.partitioned import RECALLS
from benchmarks.report import Row

TARGET = 0.95
SOAK_ROWS = 50_000
WRITE_ROWS = 20
SOAK_READINGS = 10


def request(path: str, **body: Any) -> bytes:
    data = json.dumps(body).encode()
    head = f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
    return f"{head}Content-Length: {len(data)}\r\n\r\n".encode() + data


def load(port: int, scripts: list[Iterator[bytes]], seconds: float) -> tuple[list[float], Counter[int]]:
    """A connection for each script, one request at a time. A full HTTP client would be the bottleneck."""
    latencies, statuses, end = [], Counter[int](), time.perf_counter() + seconds

    async def connection(script: Iterator[bytes]) -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        while (start := time.perf_counter()) < end:
            writer.write(next(script))
            head = await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(head.partition(b"content-length:")[2].partition(b"\r")[0]))
            latencies.append(time.perf_counter() - start)
            statuses[int(head[9:12])] += 1
        writer.close()

    async def connections() -> None:
        await asyncio.wait_for(asyncio.gather(*map(connection, scripts)), seconds + 120)

    uvloop.run(connections())
    return latencies, statuses


def cycles(requests: list[bytes], count: int) -> list[Iterator[bytes]]:
    return [itertools.cycle(requests[first::count]) for first in range(count)]


@contextlib.contextmanager
def our_server(path: Path, *options: str) -> Iterator[tuple[int, psutil.Process]]:
    command = [sys.executable, "-m", "bitsieve", "serve", str(path), "--port", "0", *options]
    with tempfile.NamedTemporaryFile() as file, subprocess.Popen(command, stderr=file) as process:
        log = Path(file.name)
        try:
            while not (lines := [line for line in log.read_text().splitlines() if "Serving on" in line]):
                if process.poll() is not None:
                    raise SystemExit(log.read_text())
                time.sleep(0.1)
            yield int(lines[0].rpartition(":")[2]), psutil.Process(process.pid)
        finally:
            process.terminate()
            process.wait()
            sys.stderr.write(log.read_text())


def serve_faiss(listener: socket.socket, name: str, data: Dataset, point: Row) -> None:
    """The usual wrapper, on the same Uvicorn. Both ways to write the handler get a turn."""
    import uvicorn
    from fastapi import FastAPI
    from pydantic import BaseModel

    peer, app = peers.PEERS[name], FastAPI()
    index = peer.load(peers.folder_of(name, data), data.base)
    peer.searcher(index, point["effort"], point["depth"])  # which sets the index's search parameters

    class Query(BaseModel):
        vector: list[float]
        k: int = K

    class Found(BaseModel):
        ids: list[int]
        scores: list[float]

    @app.post("/def")
    def search(query: Query) -> Found:
        scores, ids = index.search(np.array([query.vector], np.float32), query.k)
        return Found(ids=ids[0].tolist(), scores=scores[0].tolist())

    @app.post("/async")
    async def search_on_the_loop(query: Query) -> Found:
        return search(query)

    uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False)).run([listener])


@contextlib.contextmanager
def faiss_server(name: str, data: Dataset, point: Row) -> Iterator[tuple[int, psutil.Process]]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        process = multiprocessing.get_context("spawn").Process(
            target=serve_faiss, args=(listener, name, data, point)
        )
        process.start()
    try:
        yield port, psutil.Process(process.pid)
    finally:
        process.kill()
        process.join()


def fastest_faiss(data: Dataset) -> tuple[str, Row]:
    names = [name for name in peers.PEERS if name.startswith("faiss") and peers.built(name, data)]
    points = [
        (name, bracket[-1])
        for name in names
        for bracket in sweep.settings(name, data)[sweep.PLOTTED.index(TARGET)]
        if bracket[-1]["recall"] >= TARGET
    ]
    if not points:
        raise SystemExit(f"Build faiss first: python -m benchmarks prepare --data {data.name}")
    return min(points, key=lambda pair: pair[1]["cpu_seconds"])


def monitor_seconds(port: int) -> float:
    figures = httpx.get(f"http://127.0.0.1:{port}/stats", trust_env=False).json()["figures"]
    return figures.get("cpu_seconds", 0.0)


def throughput(args: Namespace) -> None:
    data, path = args.data, ours.index_path(args.data, args.plan, args.rebuild)
    name, point = isolated(fastest_faiss, data)
    with bitsieve.open(path) as index:
        for asked in RECALLS:
            if (reached := recall(index.search(data.queries, K, recall=asked).ids, data.truth)) >= point[
                "recall"
            ]:
                break
    numbers = data.queries.tolist()
    in_json = [request("/search", vector=query, recall=asked) for query in numbers]
    in_base64 = [
        request("/search", vector=base64.b64encode(q.tobytes()).decode(), recall=asked) for q in data.queries
    ]

    with (
        faiss_server(name, data, point) as faiss,
        our_server(path, "--threads", "1") as watched,
        our_server(path, "--threads", "1", "--monitor-cpu", "0") as unwatched,
    ):
        entries = {
            "bitsieve": (watched, in_json, reached),
            "bitsieve, no monitor": (unwatched, in_json, reached),
            "bitsieve, base64": (watched, in_base64, reached),
        } | {
            f"{name}, {style}": (
                faiss,
                [request(f"/{style}", vector=query) for query in numbers],
                point["recall"],
            )
            for style in ("def", "async")
        }
        for (port, _), requests, _ in entries.values():
            load(port, cycles(requests, args.connections), args.seconds / 2)
        # The monitor's opening burst is not its running cost.
        load(watched[0], cycles(in_json, args.connections), 5 * args.seconds)
        latencies, rates, spent, start = (
            defaultdict(list),
            defaultdict(list),
            monitor_seconds(watched[0]),
            time.time(),
        )
        for _, (label, ((port, _), requests, _)) in itertools.product(range(args.rounds), entries.items()):
            times, statuses = load(port, cycles(requests, args.connections), args.seconds)
            if set(statuses) != {200}:
                raise SystemExit(f"{label} answered {dict(statuses)}")
            latencies[label] += times
            rates[label].append(len(times) / args.seconds)
        share = (monitor_seconds(watched[0]) - spent) / (time.time() - start)

    rows = [
        {"server": label, "recall": entry[2], "requests/s": float(np.mean(rates[label]))}
        | {"spread": float(np.std(rates[label]))}
        | {f"p{rank} ms": 1000 * float(np.percentile(latencies[label], rank)) for rank in (50, 99)}
        for label, entry in entries.items()
    ]
    rival = max(rows[3:], key=lambda row: row["requests/s"])
    targets = {
        "throughput against the faster faiss (goal: 2)": rows[0]["requests/s"] / rival["requests/s"],
        "p99 against it (goal: at most 1)": rows[0]["p99 ms"] / rival["p99 ms"],
        "throughput lost to the monitor (goal: under 0.05)": 1
        - rows[0]["requests/s"] / rows[1]["requests/s"],
        "the monitor's share of a core": share,
    }
    report.publish(f"serving-{data.name}", f"{args.connections} connections, one worker each", rows)
    report.publish(f"serving-targets-{data.name}", "Targets", report.listing(targets))


def writes(vectors: np.ndarray) -> Iterator[bytes]:
    """Upserts and deletes within one range of ids, so that the index keeps its size."""
    random = np.random.default_rng(0)
    while True:
        ids, rows = (random.choice(len(vectors), WRITE_ROWS, replace=False) for _ in range(2))
        encoded = [base64.b64encode(row.tobytes()).decode() for row in vectors[rows]]
        yield request("/delete", ids=ids.tolist())
        yield request(
            "/upsert", ids=ids.tolist(), vectors=encoded, metadata=[{"n": int(id % 4)} for id in ids]
        )


@contextlib.contextmanager
def private_megabytes(process: psutil.Process) -> Iterator[list[float]]:
    """Read all through the block: upkeep lifts the most for a moment, and only a leak lifts the least."""
    readings, done = [], threading.Event()

    def watch() -> None:
        while not (readings and done.wait(0.25)):
            memory = [each.memory_info() for each in (process, *process.children())]
            readings.append(sum(each.rss - each.shared for each in memory) / 1e6)

    (thread := threading.Thread(target=watch)).start()
    try:
        yield readings
    finally:
        done.set()
        thread.join()


def soak(args: Namespace) -> None:
    vectors, rows = args.data.base[:SOAK_ROWS], []
    searches = [
        request("/search", vector=query, where={"n": {"$ne": 1}} if number % 7 == 0 else None)
        for number, query in enumerate(args.data.queries.tolist())
    ]
    scripts = [writes(vectors), *cycles(searches, args.connections)]
    with tempfile.TemporaryDirectory(dir=args.data.folder) as folder:
        ours.build(path := Path(folder) / "soak.idx", vectors, args.plan)
        with our_server(path, "--workers", str(args.workers)) as (port, process):
            load(port, [itertools.cycle(searches)], 0.1)  # so that no reading is of a server still loading
            for reading in range(1, SOAK_READINGS + 1):
                with private_megabytes(process) as private:
                    times, statuses = load(port, scripts, 60 * args.minutes / SOAK_READINGS)
                stats = httpx.get(f"http://127.0.0.1:{port}/stats", trust_env=False, timeout=60).json()
                rows.append(
                    {
                        "minute": args.minutes * reading / SOAK_READINGS,
                        "requests": len(times),
                        "4xx": sum(count for status, count in statuses.items() if status // 100 == 4),
                        "5xx": sum(count for status, count in statuses.items() if status >= 500),
                        "p99 ms": 1000 * float(np.percentile(times, 99)),
                        "commits": stats["info"]["version"],
                        "rows": stats["info"]["rows"],
                        "dead rows": stats["info"]["deleted_rows"],
                        "ram_bytes MB": stats["info"]["ram_bytes"] / 1e6,
                        "private MB least": min(private),
                        "private MB most": max(private),
                        "disk MB": stats["info"]["disk_bytes"] / 1e6,
                        "live recall": stats["figures"].get("recall"),
                    }
                )
    report.publish("serving-soak", f"Reads and writes on {len(vectors):,} rows", rows)


def run(args: Namespace) -> None:
    (soak if args.minutes else throughput)(args)
