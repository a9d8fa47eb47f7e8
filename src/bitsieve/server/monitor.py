"""The background threads. One worker leads: it measures quality and keeps the history for all."""

import contextlib
import threading
import time
from collections.abc import Callable
from typing import Any

from bitsieve.errors import ModelError
from bitsieve.server import board
from bitsieve.server.budget import Budget
from bitsieve.server.counters import percentiles
from bitsieve.server.quality import Judged, Quality
from bitsieve.server.sampling import HAND_OVER_SECONDS
from bitsieve.server.service import Service
from bitsieve.server.wire import log
from bitsieve.store import system

POINT_SECONDS = 2.0
MAX_POINTS = 600

_CHARTED = ("recall", "shortlist_recall", "ndcg", "drift", "unfitted")


class _Stopped(Exception):
    pass


class Monitor:
    def __init__(self, service: Service, judged: Judged | None) -> None:
        self._service, self._judged, self._folder = service, judged, service.folder
        self._budget = Budget(service.settings.monitor_cpu, service.settings.monitor_disk, self._sleep)
        self._stop, self._lock = threading.Event(), threading.Lock()
        self._threads: list[threading.Thread] = []
        self._quality: Quality | None = None
        self._history: list[dict[str, Any]] = []
        self._leading = False

    def figures(self) -> dict[str, Any]:
        """The leader's latest, unless they are of a model that has been swapped out."""
        figures = board.read(self._folder / "figures", {})
        return figures if figures.get("model") == self._service.spaces.active().model else {}

    def history(self) -> list[dict[str, Any]]:
        return board.read(self._folder / "history", [])

    def start(self) -> None:
        if not self._threads:
            self._lead = open(self._folder / "lead", "ab")  # noqa: SIM115  (held until `stop`)
            self._repeat(self._take_part, HAND_OVER_SECONDS)

    def stop(self) -> None:
        self._stop.set()
        for thread in self._threads:
            thread.join()
        self._lead.close()

    def _sleep(self, seconds: float) -> None:
        if self._stop.wait(seconds):
            raise _Stopped

    def _repeat(self, job: Callable[[], None], seconds: float) -> None:
        def run() -> None:
            while not self._stop.is_set():
                try:
                    with contextlib.suppress(_Stopped, ModelError):  # after a swap, the next round follows it
                        job()
                except Exception:
                    log.exception("the monitor failed, and will try again")
                    self._stop.wait(10)
                self._stop.wait(seconds)

        self._threads.append(thread := threading.Thread(target=run, name="bitsieve-monitor", daemon=True))
        thread.start()

    def _take_part(self) -> None:
        self._service.sampler.hand_over()
        if not self._leading and system.lock(self._lead, wait=False):  # freed when the leader dies
            self._take_lead()

    def _take_lead(self) -> None:
        self._leading, self._history = True, self.history()
        self._last = time.time(), self._service.counters.totals()
        self._repeat(self._record, POINT_SECONDS)
        if self._service.settings.monitor_cpu:
            self._repeat(self._measure_recall, 0.5)
            self._repeat(lambda: self._current().measure_rows(), 5)
            self._repeat(self._publish, 0.5)

    def _current(self) -> Quality:
        with self._lock:
            index = self._service.spaces.active()
            if self._quality is None or self._quality.index is not index:
                self._quality = Quality(index, self._budget, self._judged)
            return self._quality

    def _measure_recall(self) -> None:
        samples = self._service.sampler.collect(self._sleep)
        self._current().measure_recall(samples)

    def _publish(self) -> None:
        quality = self._current()
        spent = {"cpu_seconds": self._budget.cpu_seconds, "bytes_read": self._budget.bytes_read}
        board.post(self._folder / "figures", quality.figures | spent | {"model": quality.index.model})

    def _record(self) -> None:
        (then, before), now, totals = self._last, time.time(), self._service.counters.totals()
        info, figures = self._service.on_active(lambda index: index.info()), self.figures()
        self._last = now, totals
        self._history.append(
            {
                "time": now,
                "rate": float(totals["queries"] - before["queries"]) / max(now - then, POINT_SECONDS),
            }
            | percentiles(totals["latencies"] - before["latencies"])
            | {name: info[name] for name in ("ram_bytes", "disk_bytes")}
            | {name: figures[name] for name in _CHARTED if name in figures}
        )
        if len(self._history) > MAX_POINTS:  # the recent past stays whole, and the rest thins out evenly
            times = [point["time"] for point in self._history]
            del self._history[min(range(1, MAX_POINTS // 2), key=lambda i: times[i + 1] - times[i - 1])]
        board.post(self._folder / "history", self._history)
