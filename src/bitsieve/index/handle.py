"""What an `Index` and its migrations share: the store, current snapshots, and the writers' turn."""

import contextlib
import warnings
from collections.abc import Iterator

from bitsieve.errors import CorruptionError, Error, StorageError
from bitsieve.index.upkeep import Upkeep
from bitsieve.index.writes import Write
from bitsieve.progress import Progress
from bitsieve.search.coded import Encoder
from bitsieve.search.snapshot import Snapshot
from bitsieve.store.store import Commit, Store


class Handle:
    """With `shards`, searches work only as hard as this index's part of the merged results needs."""

    def __init__(self, store: Store, threads: int, progress: Progress, shards: int = 1) -> None:
        self.store, self.threads, self.progress, self._shards = store, threads, progress, shards
        self.closed = False
        self._snapshots: dict[str, Snapshot] = {}

    def latest(self) -> Commit:
        self._check_open()
        return self.store.latest()

    def snapshot(self, commit: Commit, space: str) -> Snapshot:
        known = self._snapshots.get(space)
        if known is None or known.table is not commit.tables[space]:
            known = Snapshot(
                commit.tables[space], commit.state["metric"], self.threads, known, shards=self._shards
            )
            self._snapshots = {key: held for key, held in self._snapshots.items() if key in commit.tables} | {
                space: known
            }
        return known

    def upkeep(self, space: str, begun: Encoder | None = None) -> Upkeep:
        """Inside `turn`."""
        commit = self.store.latest()
        return Upkeep(self.snapshot(commit, space), commit.version + 1, self.progress, begun)

    @contextlib.contextmanager
    def turn(self) -> Iterator[Commit]:
        """Exclude other writers."""
        self._check_open()
        with self.store.writing():
            yield self.store.latest()

    @contextlib.contextmanager
    def writing(self) -> Iterator[Write]:
        """Commit what the block writes, then tidy the spaces that it changed."""
        with self.turn():
            yield (write := Write(self.store))
            for space in write.commit():
                flushed = write.tables[space].state["log_from"] == write.version
                try:
                    if (table := self.upkeep(space).as_needed(flushed)) is not write.tables[space]:
                        self.store.commit({space: table})
                except (OSError, Error, MemoryError) as error:
                    # The write is durable, so it must not look failed. A later one tidies up.
                    advice = (
                        ""
                        if isinstance(error, CorruptionError)
                        else "; searches may be slower until it can be"
                    )
                    warnings.warn(
                        f"the write is safe, but the index was not tidied{advice}: {error}", stacklevel=4
                    )

    def close(self) -> None:
        self.closed, self._snapshots = True, {}
        self.store.close()

    def _check_open(self) -> None:
        if self.closed:
            raise StorageError(f"{self.store.path} has been closed")
