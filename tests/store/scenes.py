"""A small index, the writes to interrupt on it, and all that a user can see of it."""

import numpy as np
from support import embeddings

import bitsieve

DIM, NEW_DIM, ROWS = 16, 8, 300


def make(path, **options):
    """With codes, two segments, metadata, a deletions file and writes in the log."""
    ids, records = [f"doc-{i}" for i in range(ROWS)], [{"n": i} for i in range(ROWS)]
    with bitsieve.build(
        path, embeddings(ROWS, DIM), ids=ids, metadata=records, model="old", **options
    ) as index:
        index.delete(["doc-0"])
        index.upsert(in_two(embeddings(4, DIM, 1)), ids=["doc-1", "a", "b", "c"])
        index.upsert(embeddings(1, DIM, 2), ids=["doc-2"], metadata=[{"tags": ["x"]}])
    return path


def in_two(vectors):
    """Several batches go to a segment, not to the log."""
    return iter([vectors[:1], vectors[1:]])


def visible(index):
    ids = sorted(index.ids().tolist())
    found = index.search(np.ones(index.dim), k=max(len(ids), 1)).ids
    assert sorted(found.tolist()) == ids
    return {
        "model": index.model,
        "encoding": index.plan.encoding,
        "migration": index.info()["migration"],
        "rows": dict(zip(ids, zip(map(bytes, index.get(ids)), index.get_metadata(ids)))),
    }


def checked(path):
    with bitsieve.open(path) as index:
        index.check()
        return visible(index)


def backfill(index):
    migration = index.migrate("new", NEW_DIM)
    ids = migration.pending()
    migration.add(embeddings(len(ids), NEW_DIM), ids=ids)


def swapped(index):
    backfill(index)
    index.migrate().swap()


# For each name: what comes first, and the call under test.
WRITES = {
    "small upsert": (None, lambda index: index.upsert(embeddings(2, DIM, 3), ids=["doc-3", "d"])),
    "large upsert": (
        None,
        lambda index: index.upsert(
            in_two(embeddings(2, DIM, 3)), ids=["doc-3", "d"], metadata=[{"n": 1}] * 2
        ),
    ),
    "delete that purges": (None, lambda index: index.delete(where={"n": {"$gt": 20}})),
    "compact": (None, lambda index: index.compact()),
    "recompress": (None, lambda index: index.recompress(bitsieve.Plan(encoding="int8"))),
    "dual write": (
        backfill,
        lambda index: index.migrate().upsert(np.ones((1, DIM)), np.ones((1, NEW_DIM)), ids=["d"]),
    ),
    "swap": (backfill, lambda index: index.migrate().swap()),
    "finish": (swapped, lambda index: index.migrate().finish()),
}
