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


def _write(state, kind, number):
    """One call on an index, and the state that it leaves."""
    on_new = state["model"] == "new"
    if kind == "compact":
        return bitsieve.Index.compact, state
    if kind == "recompress":
        plan = bitsieve.Plan(encoding="int8" if state["encoding"] == "rabitq" else "rabitq")
        return lambda index: index.recompress(plan), state | {"encoding": plan.encoding}
    if kind == "swap":
        return lambda index: index.migrate().rollback() if on_new else index.migrate().swap(), None
    ids = [f"doc-{(7 * number + i) % 400}" for i in range(5)]
    sides = [embeddings(5, dim, number) for dim in (scenes.DIM, scenes.NEW_DIM)]
    given = [scenes.in_two(side) if number % 3 else side for side in sides]
    rows = {id: (bytes(row), {"write": number}) for id, row in zip(ids, sides[on_new])}
    return (
        lambda index: index.migrate().upsert(*given, ids=ids, metadata=[{"write": number}] * 5),
        state | {"rows": state["rows"] | rows},
    )


def _die_at(step):
    steps = iter(range(step, -1, -1))
    return lambda *_: next(steps) or os.kill(os.getpid(), signal.SIGKILL)


def _child(path, call, step, progress):
    with disk.watched(_die_at(step)):
        index = bitsieve.open(path)
        started = progress[0] = time.monotonic()
        call(index)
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
        seen = _state(index)
    seconds, outcomes = dict.fromkeys(_KINDS, 0.05), Counter()
    for number in range(KILLS):
        kind, progress = _KINDS[number % 4], _FORK.RawArray("d", 2)
        before = seen
        call, after = _write(before, kind, number)
        timed = chance.random() < 0.5  # otherwise, just before one of its disk operations
        step = 10**9 if timed else chance.randrange(8 if kind == "swap" else 45)
        child = _FORK.Process(target=_child, args=(path, call, step, progress))
        child.start()
        if timed:
            while not progress[0] and child.is_alive():
                time.sleep(0.001)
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
        index.compact()
        assert len([file for file in path.iterdir() if len(file.stem) == 16]) == index.check()["files"] - 1


def _records(state):
    return {id: record for id, (_, record) in state["rows"].items()}


def _check_seeded_rows(state):
    """After a swap, each dual-written row has the vector that went with its metadata."""
    for id, (vector, record) in state["rows"].items():
        if "write" in record:
            place = (int(id.removeprefix("doc-")) - 7 * record["write"]) % 400
            assert vector == bytes(embeddings(5, len(np.frombuffer(vector, "f4")), record["write"])[place])
