"""Holding background work to a share of a core and a rate of reading."""

import threading
import time
from collections.abc import Callable

# What may be spent at once, so that the first figures come quickly. Idle time earns it back.
BURST_SECONDS = 3.0
BURST_BYTES = 1_500_000_000


class Budget:
    """Two token buckets, which the monitor's threads share."""

    def __init__(self, cpu: float, disk: float, sleep: Callable[[float], None]) -> None:
        self._cpu, self._disk, self._sleep = cpu, disk, sleep
        self._cpu_paid_at = self._disk_paid_at = 0.0
        self._thread, self._lock = threading.local(), threading.Lock()
        self.cpu_seconds, self.bytes_read = 0.0, 0

    def pace(self, bytes_read: int, elsewhere: float = 0.0) -> None:
        """Charge this thread's CPU time since its last call, and seconds `elsewhere`. Sleep off any debt."""
        clock, now = time.thread_time(), time.monotonic()
        used, self._thread.clock = clock - getattr(self._thread, "clock", 0.0) + elsewhere, clock
        with self._lock:
            self.cpu_seconds, self.bytes_read = self.cpu_seconds + used, self.bytes_read + bytes_read
            self._cpu_paid_at = max(self._cpu_paid_at, now) + used / self._cpu
            self._disk_paid_at = max(self._disk_paid_at, now) + bytes_read / self._disk
            resume = max(
                self._cpu_paid_at - BURST_SECONDS / self._cpu, self._disk_paid_at - BURST_BYTES / self._disk
            )
        self._sleep(max(0.0, resume - now))
