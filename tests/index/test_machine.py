"""Random calls on an index and on a dict, with thresholds so low that all upkeep happens."""

import os
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from index import reference
from support import brute_scores, embeddings

import bitsieve
from bitsieve import Plan
from bitsieve.index import upkeep
from bitsieve.store import edits

RUNS = int(os.environ.get("BITSIEVE_MACHINE_RUNS", "20"))
DIMS = {"even": 12, "odd": 6}
_numbers, _seeds = st.integers(0, 119), st.integers(0, 2**16)
_batches = st.lists(_numbers, min_size=1, max_size=4, unique=True) | st.builds(
    lambda start, count: list(range(start, start + count)), _numbers, st.integers(5, 40)
)
_records = st.lists(reference.records, min_size=1, max_size=3)
_plans = st.sampled_from(
    [Plan(), Plan(partitions=3, spill=0.5), Plan(encoding="int8"), Plan(encoding="binary")]
)


class Machine(RuleBasedStateMachine):
    """`vectors` holds a dict for each model that has a space. Ids are numbers, shown as text if `text`."""

    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.path, self.handles = Path(self.folder.name, "index"), []
        self.model, self.other, self.vectors, self.records = "even", "odd", {"even": {}}, {}

    @initialize(metric=st.sampled_from(["cosine", "dot", "l2"]), text=st.booleans(), plan=_plans)
    def create(self, metric, text, plan):
        self.metric, self.text = metric, text
        bitsieve.create(self.path, DIMS[self.model], metric=metric, model=self.model, plan=plan).close()
        self.reopen()

    def teardown(self):
        for handle in self.handles:
            handle.close()
        self.folder.cleanup()

    def named(self, numbers):
        return [f"é{number}" if self.text else number for number in numbers]

    def rows(self, model, numbers, seed):
        return dict(zip(self.named(numbers), embeddings(len(numbers), DIMS[model], seed)))

    def forget(self, ids):
        for id in ids:
            for held in (*self.vectors.values(), self.records):
                held.pop(id, None)

    @rule()
    def reopen(self):
        for handle in self.handles:
            handle.close()
        self.handles = self.writer, self.reader = [bitsieve.open(self.path, threads=1) for _ in range(2)]

    def write(self, call, numbers, seed, records):
        rows = self.rows(self.model, numbers, seed)
        records = (records * len(rows))[: len(rows)]
        call(np.array(list(rows.values())), ids=list(rows), metadata=records)
        self.forget(rows)
        self.vectors[self.model] |= rows
        self.records |= zip(rows, records)

    @rule(numbers=_batches, seed=_seeds, records=_records, trade=st.booleans())
    def upsert(self, numbers, seed, records, trade):
        if trade:
            self.writer, self.reader = self.reader, self.writer
        self.write(self.writer.upsert, numbers, seed, records)

    @rule(numbers=_batches, seed=_seeds, records=_records)
    def add(self, numbers, seed, records):
        if self.records.keys().isdisjoint(self.named(numbers)):
            self.write(self.writer.add, numbers, seed, records)
        else:
            with pytest.raises(bitsieve.InputError, match="already"):
                self.write(self.writer.add, numbers, seed, records)

    @rule(start=_numbers, count=st.integers(2, 15), seed=_seeds)
    def trickle(self, start, count, seed):
        for number in range(start, start + count):
            self.write(self.writer.upsert, [number], seed + number, [{}])

    @rule(numbers=_batches)
    def delete(self, numbers):
        assert self.writer.delete(self.named(numbers) * 2) == len(self.records.keys() & self.named(numbers))
        self.forget(self.named(numbers))

    @rule(data=st.data(), delete=st.booleans())
    def filter(self, data, delete):
        where = data.draw(reference.filters(_numbers.map(lambda number: self.named([number])[0])))
        ids = [id for id, record in self.records.items() if reference.matches(where, id, record)]
        self.check_search(ids, where)
        if delete:
            assert self.writer.delete(where=where) == len(ids)
            self.forget(ids)

    @rule(plan=st.none() | _plans)
    def rewrite(self, plan):
        self.writer.recompress(plan) if plan else self.writer.compact()

    @rule(skipped=st.integers(0, 2), seed=_seeds, rewritten=_numbers)
    def backfill(self, skipped, seed, rewritten):
        if len(self.vectors) == 2 and self.writer.migrate().model == self.model:
            self.writer.migrate().finish()
            del self.vectors[self.other]
        migration = self.writer.migrate(self.other, DIMS[self.other])
        done, ids = self.vectors.setdefault(self.other, {}), migration.pending().tolist()
        assert set(ids) == self.records.keys() - done.keys()
        rows = dict(zip(ids[skipped // 2 :], embeddings(len(ids), DIMS[self.other], seed)))
        stale = self.named([rewritten] * (skipped == 1))
        if stale:
            self.write(self.reader.upsert, [rewritten], seed, [{}])
        taken = {id: row for id, row in rows.items() if id not in stale}
        assert migration.add(list(rows.values()), ids=list(rows)) == len(taken)
        done |= taken

    @precondition(lambda self: len(self.vectors) == 2)
    @rule(numbers=_batches, seed=_seeds, records=_records)
    def dual_write(self, numbers, seed, records):
        migration, others = self.writer.migrate(), self.rows(self.other, numbers, seed)

        def call(own, **rest):
            sides = own, list(others.values())
            migration.upsert(*(sides[::-1] if migration.model == self.model else sides), **rest)

        self.write(call, numbers, seed, records)
        self.vectors[self.other] |= others

    @precondition(lambda self: len(self.vectors) == 2)
    @rule()
    def swap_or_roll_back(self):
        migration = self.writer.migrate()
        call = migration.rollback if migration.model == self.model else migration.swap
        if len(self.vectors[self.other]) < len(self.records):
            with pytest.raises(bitsieve.ModelError, match="pending"):
                call()
        else:
            call()
            self.model, self.other = self.other, self.model
            self.reopen()

    def check_search(self, ids, where=None):
        query, held = embeddings(1, DIMS[self.model], len(ids))[0], self.vectors[self.model]
        truth = dict(zip(ids, brute_scores(query, [held[id] for id in ids], self.metric)[0])) if ids else {}
        for effort in ({}, {"recall": 1.0}):
            hits = self.reader.search(query, k=5, where=where, **effort)
            assert len(set(hits.ids.tolist())) == len(hits.ids) == min(5, len(ids))
            assert np.allclose(hits.scores, [truth[id] for id in hits.ids.tolist()], atol=1e-4)
        assert np.allclose(hits.scores, sorted(truth.values(), reverse=True)[:5], atol=1e-4)

    @invariant()
    def agrees_with_the_dict(self):
        ids, held = list(self.records), self.vectors[self.model]
        assert sorted(self.reader.ids().tolist()) == sorted(ids)
        assert len(self.reader) == len(ids)
        assert self.reader.get(ids).tolist() == [held[id].tolist() for id in ids]
        assert self.reader.get_metadata(ids) == list(self.records.values())
        self.check_search(ids)
        # Ranking by codes alone shows that each live row has one.
        assert sorted(self.reader.search(np.ones(self.reader.dim), 200, shortlist=0).ids.tolist()) == sorted(
            ids
        )


@pytest.mark.filterwarnings("ignore::bitsieve.RecallWarning", "error:the write is safe")
def test_an_index_behaves_like_a_dict(monkeypatch):
    limits = {edits: {"LOG_BYTES": 4000, "_LOG_ENTRIES": 4, "_MERGE_WIDTH": 3}}
    limits[upkeep] = {"FIT_ROWS": 24, "_LEAST_ROWS": 6}
    for module, values in limits.items():
        for name, value in values.items():
            monkeypatch.setattr(module, name, value)
    happened = Counter()

    def count(owner, name):
        real = getattr(owner, name)

        def counted(*arguments):
            result = real(*arguments)
            happened[name] += result is not arguments[0]
            return result

        monkeypatch.setattr(owner, name, counted)

    steps = {edits: ("flush", "merge_small", "purge"), upkeep.Upkeep: ("_pack", "_refit")}
    for owner, names in steps.items():
        for name in names:
            count(owner, name)
    options = {
        "derandomize": True,
        "deadline": None,
        "database": None,
        "suppress_health_check": list(HealthCheck),
    }
    run_state_machine_as_test(
        Machine, settings=settings(max_examples=RUNS, stateful_step_count=25, **options)
    )
    assert len(+happened) == 5, happened
