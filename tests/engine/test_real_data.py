"""The default plan on real embeddings, whose queries are unlike the documents."""

import numpy as np
import pytest
from support import brute_top, needs_data, real, recall

import bitsieve
from bitsieve.index.opening import open_shard

pytestmark = needs_data


@pytest.mark.parametrize(
    ("name", "partitions"),
    [("scifact", "auto"), ("squad", "auto"), ("dictionary-1024", "auto"), ("scifact", 64), ("squad", 32)],
)
def test_default_recall(tmp_path, name, partitions):
    rows, queries = real(name)
    index, truth = (
        bitsieve.build(tmp_path / "i", rows, plan=bitsieve.Plan(partitions=partitions)),
        brute_top(queries, rows, 100),
    )
    assert index.info()["code_bytes"] <= 140
    for k in (1, 10, 100):
        assert recall(index.search(queries, k).ids, truth[:, :k]) >= 0.95


@needs_data
@pytest.mark.parametrize("shards", [2, 12])
def test_shards_that_work_for_their_part_meet_the_target_together(tmp_path, shards):
    rows, queries = real("dictionary-1024")
    rows, queries, found = rows[:12_000], queries[:300], []
    for number in range(shards):
        ids, path = np.arange(number, len(rows), shards), tmp_path / str(number)
        bitsieve.build(path, rows[ids], ids=ids, plan=bitsieve.Plan(partitions=len(ids) // 80)).close()
        hits = open_shard(path, shards, 1).search(queries)
        found.append((hits.ids, hits.scores))
    ids, scores = (np.hstack(side) for side in zip(*found))
    best = np.take_along_axis(ids, np.argsort(-scores, axis=1)[:, :10], 1)
    assert recall(best, brute_top(queries, rows)) >= 0.95
