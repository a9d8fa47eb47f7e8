"""The demo's data: synthetic embeddings that compress the way a Matryoshka model's do."""

from dataclasses import dataclass

import numpy as np

DOCUMENTS, QUERIES, DIM = 600, 60, 1024
TOPICS = 24


@dataclass(frozen=True, eq=False)
class Collection:
    vectors: np.ndarray
    queries: np.ndarray
    ids: list[str]
    query_ids: list[str]
    qrels: dict[str, dict[str, int]]


def generate(seed: int = 0) -> Collection:
    """Documents gather in topics, and a query is about one topic and the details of a few of its documents.

    The rest of the topic is nearly tied behind those few. Sign bits shuffle the tie, which costs recall and
    no nDCG, and a shortlist that covers the topic puts it back. A short prefix loses the details as well.
    """
    rng = np.random.default_rng(seed)
    scale = (1 + np.arange(DIM) / 64) ** -0.2  # earlier dimensions carry more

    def unit(rows: np.ndarray) -> np.ndarray:
        return rows / np.linalg.norm(rows, axis=-1, keepdims=True)

    def directions(count: int) -> np.ndarray:
        return unit(rng.standard_normal((count, DIM)) * scale)

    topics = 0.3 * directions(1) + 0.5 * directions(TOPICS)
    topic_of, details = rng.permutation(DOCUMENTS) % TOPICS, directions(DOCUMENTS)
    ids = [f"synthetic-doc-{row}" for row in range(DOCUMENTS)]
    queries, qrels = directions(QUERIES), {}
    for at, query in enumerate(queries):
        best, second = rng.choice(np.flatnonzero(topic_of == at % TOPICS), 2, replace=False)
        query += topics[at % TOPICS] + 0.28 * details[best] + 0.21 * details[second]
        grades = {ids[best]: 1, ids[second]: 1}
        if at % 2:  # as with a real model, some relevant documents are beyond exact search too
            grades[ids[rng.choice(np.flatnonzero(topic_of != at % TOPICS))]] = 1
        qrels[f"synthetic-query-{at}"] = grades
    vectors = unit(topics[topic_of] + details)
    return Collection(vectors.astype(np.float32), unit(queries).astype(np.float32), ids, list(qrels), qrels)
