"""Embeddings saved as they are made, so that an interrupted run repeats none of them."""

import contextlib
import json
import sqlite3
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np
import xxhash

from bitsieve.errors import StorageError
from bitsieve.progress import Progress
from bitsieve.text.corpus import Corpus
from bitsieve.text.embedder import Embedder, same_vectors

STEP = 256  # texts a commit; the model sorts each step by length, so a larger one pads less

_SCHEMA = """
CREATE TABLE IF NOT EXISTS embedders (id INTEGER PRIMARY KEY, description TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS embeddings (
    embedder INTEGER, digest BLOB, vector BLOB NOT NULL, PRIMARY KEY (embedder, digest)
);
"""


def _digest(text: str) -> bytes:
    return xxhash.xxh3_128_digest(text.encode())


class Checkpoint:
    """Vectors are found by their text, so a corpus may be edited or reordered between runs."""

    def __init__(self, database: sqlite3.Connection, embedder: Embedder) -> None:
        self._database, self._embedder = database, embedder
        database.executescript(_SCHEMA)
        self._key = self._key_for(embedder)

    def _key_for(self, embedder: Embedder) -> int | None:
        ours = embedder.description
        for key, saved in self._database.execute("SELECT id, description FROM embedders").fetchall():
            theirs = json.loads(saved)
            if theirs["name"] == ours["name"] and same_vectors(ours, theirs):
                return key
        with self._database:
            return self._database.execute(
                "INSERT INTO embedders VALUES (NULL, ?)", [json.dumps(ours)]
            ).lastrowid

    def documents(self, texts: list[str]) -> np.ndarray:
        return np.concatenate([self._step(step) for step in steps(texts)])

    def _step(self, texts: list[str]) -> np.ndarray:
        digests, marks = list(map(_digest, texts)), ",".join("?" * len(texts))
        saved = dict(
            self._database.execute(
                f"SELECT digest, vector FROM embeddings WHERE embedder = ? AND digest IN ({marks})",
                [self._key, *digests],
            )
        )
        if missing := {digest: text for digest, text in zip(digests, texts) if digest not in saved}:
            vectors = self._embedder.documents(missing.values()).astype("<f4")
            saved.update(zip(missing, map(np.ndarray.tobytes, vectors)))
            # The index will refuse the others, and a second try may give a sound vector.
            sound = np.isfinite(vectors).all(axis=1) & vectors.any(axis=1)
            with self._database:
                self._database.executemany(
                    "INSERT OR IGNORE INTO embeddings VALUES (?, ?, ?)",
                    [(self._key, digest, saved[digest]) for digest, keep in zip(missing, sound) if keep],
                )
        return np.frombuffer(b"".join(map(saved.__getitem__, digests)), "<f4").reshape(len(texts), -1)


def steps(texts: Iterable[str]) -> Iterator[list[str]]:
    remaining = iter(texts)
    while step := list(islice(remaining, STEP)):
        yield step


@contextlib.contextmanager
def embedded(
    corpus: Corpus, embedder: Embedder, beside: Path, cache: Path | None, progress: Progress
) -> Iterator[tuple[Checkpoint, int | None]]:
    """Embed the corpus before any index is locked, and give the checkpoint and the number of rows.

    The checkpoint is `cache`, or else a file next to `beside` that is removed when the block succeeds.
    """

    def texts() -> Iterator[str]:
        return chain.from_iterable(part.texts for part in corpus)

    # Reading it all first finds a bad last line before hours of embedding.
    rows = sum(1 for _ in texts()) if corpus.repeatable else None
    path = Path(cache).expanduser() if cache else None
    if path is None and rows is not None and rows > STEP:
        # Named for the corpus, so that two writers to one index do not remove each other's.
        path = beside.with_name(f"{beside.name}.{_digest(next(texts())).hex()[:8]}.embeddings")
    _ = embedder.description  # a model that cannot be loaded should leave no file
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with contextlib.closing(sqlite3.connect(path or "", timeout=60)) as database:
            checkpoint = Checkpoint(database, embedder)
            if rows:
                for step in progress.track("Embedding", steps(texts()), rows, len):
                    checkpoint.documents(step)
            yield checkpoint, rows
    except sqlite3.Error as error:
        raise StorageError(
            f"embeddings cannot be saved in {path or 'a temporary file'}: {error}; "
            "choose another file with cache (--embed-cache)"
        ) from error
    if path and not cache:
        path.unlink(missing_ok=True)
