"""Writers die by SIGKILL. BITSIEVE_KILLS sets how many."""

import multiprocessing
import os
import random
import signal
import time
from collections import Counter

import numpy as np
from store import disk, scenes
from support import embeddings

import bitsieve

KILLS = int(os.environ.get("BITSIEVE_KILLS", "24"))
_FORK = multiprocessing.get_context("fork")
_KINDS = ("add", "compact", "recompress", "swap")


def _write(index, kind, number):
    """One call, and what it does to the visible state."""
    if kind == "compact":
        return index.compact, lambda state: state
    if kind == "recompress":
        plan = bitsieve.Plan(encoding="int8" if index.plan.encoding == "rabitq" else "rabitq")
        return lambda: index.recompress(plan), lambda state: state | {"encoding": plan.encoding}
    migration = index.migrate()
    if kind == "swap":
        call = migration.rollback if index.model == "new" else migration.swap
        return call, lambda state: state | {"model": "old" if state["model"] == "new" else "new"}
    ids = [f"doc-{(7 * number + i) % 400}" for i in range(5)]
    sides = [embeddings(5, dim, number) for dim in (scenes.DIM, scenes.NEW_DIM)]
    given = [scenes.in_two(side) if number % 3 else side for side in sides]
    rows = {id: (bytes(row), {"write": number}) for id, row in zip(ids, sides[index.model == "new"])}
    return (
        lambda: migration.upsert(*given, ids=ids, metadata=[{"write": number}] * 5),
        lambda state: state | {"rows": state["rows"] | rows},
    )


def _die_at(step):
    steps = iter(range(step, -1, -1))
    return lambda *_: next(steps) or os.kill(os.getpid(), signal.SIGKILL)


def _child(path, kind, number, step, progress):
    with disk.watched(_die_at(step)):
        call, _ = _write(bitsieve.open(path), kind, number)
        started = progress[0] = time.monotonic()
        call()
        progress[1] = time.monotonic() - started
        os.kill(os.getpid(), signal.SIGKILL)


def _state(index):
    seen = scenes.visible(index)
    assert seen.pop("migration")["pending"] == 0
    return seen


def test_killed_writers_lose_nothing_and_leave_nothing_partial(tmp_path):
    path, chance = scenes.make(tmp_path / "index"), random.Random(0)
    with bitsieve.open(path) as index:
        for encoding in ("int8", "rabitq"):  # so that the children inherit every kernel
            index.recompress(bitsieve.Plan(encoding=encoding))
        scenes.backfill(index)
    seconds, outcomes = dict.fromkeys(_KINDS, 0.05), Counter()
    for number in range(KILLS):
        kind, progress = _KINDS[number % 4], _FORK.RawArray("d", 2)
        with bitsieve.open(path) as index:
            before = _state(index)
            after = _write(index, kind, number)[1](before)
        timed = chance.random() < 0.5  # otherwise, just before one of its disk operations
        step = 10**9 if timed else chance.randrange(8 if kind == "swap" else 45)
        child = _FORK.Process(target=_child, args=(path, kind, number, step, progress))
        child.start()
        if timed:
            while not progress[0] and child.is_alive():
                time.sleep(0.0002)
            time.sleep(chance.random() * seconds[kind])
            child.kill()
        child.join()
        assert child.exitcode == -signal.SIGKILL
        acknowledged = progress[1] > 0
        seconds[kind] = progress[1] or seconds[kind]
        outcomes[kind, acknowledged] += 1
        with bitsieve.open(path) as index:
            index.check()
            seen = _state(index)
        if seen["model"] != before["model"]:
            assert kind == "swap"
            assert _records(seen) == _records(before)
            _check_seeded_rows(seen)
        else:
            assert seen == after or (seen == before and not acknowledged)
    print(dict(outcomes))
    assert any(not acknowledged for _, acknowledged in outcomes)
    with bitsieve.open(path) as index:
        index.recompress()
        assert len([file for file in path.iterdir() if len(file.stem) == 16]) == index.check()["files"] - 1


def _records(state):
    return {id: record for id, (_, record) in state["rows"].items()}


def _check_seeded_rows(state):
    """After a swap, each dual-written row has the vector that went with its metadata."""
    for id, (vector, record) in state["rows"].items():
        if "write" in record:
            place = (int(id.removeprefix("doc-")) - 7 * record["write"]) % 400
            assert vector == bytes(embeddings(5, len(np.frombuffer(vector, "f4")), record["write"])[place])
