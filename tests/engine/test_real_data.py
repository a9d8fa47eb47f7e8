"""The default plan on real embeddings, whose queries are unlike the documents."""

import pytest
from support import brute_top, needs_data, real, recall

import bitsieve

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
