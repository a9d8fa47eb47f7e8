"""Progress bars on stderr."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

Item = TypeVar("Item")
_QUIET_SECONDS = 0.5  # shorter steps show no bar


class Progress:
    """`shown=None` shows bars when stderr is a terminal."""

    def __init__(self, shown: bool | None = None) -> None:
        self.shown = bool(sys.stderr and sys.stderr.isatty()) if shown is None else shown

    def track(
        self, label: str, items: Iterable[Item], total: int | None, size: Callable[[Any], int] = lambda _: 1
    ) -> Iterator[Item]:
        started, done, remaining = time.monotonic(), 0, iter(items)
        for item in remaining:
            yield item
            done += size(item)
            if self.shown and time.monotonic() - started > _QUIET_SECONDS:
                break
        else:
            return
        from rich import console, progress

        columns = (*progress.Progress.get_default_columns(), progress.MofNCompleteColumn())
        with progress.Progress(*columns, console=console.Console(stderr=True), redirect_stdout=False) as bar:
            task = bar.add_task(label, total=total, completed=done)
            for item in remaining:
                yield item
                bar.advance(task, size(item))


SILENT = Progress(False)
