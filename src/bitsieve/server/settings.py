"""What an operator chooses, and the limits that every request meets."""

import ipaddress
import re
from dataclasses import dataclass
from pathlib import Path

from bitsieve.errors import InputError

MAX_BODY_BYTES = 16 << 20
MAX_HELD_BYTES = 256 << 20  # of all bodies in one worker
MAX_QUERIES = 1024
MAX_ROWS = 10_000
MAX_K = 1000
MAX_SHORTLIST = 100_000
MAX_RESULTS = 100_000  # queries times k
MAX_RETURNED_VALUES = 4 << 20  # components of the vectors in one answer
MAX_FILTER_BYTES = 256 << 10
MAX_TEXTS = 256
MAX_TEXT_LENGTH = 32_768
BODY_SECONDS = 30


def address_of(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def is_loopback(host: str) -> bool:
    return host == "localhost" or bool((address := address_of(host)) and address.is_loopback)


@dataclass(frozen=True)
class Settings:
    host: str = "127.0.0.1"
    token: str | None = None
    allowed_hosts: tuple[str, ...] = ()
    read_only: bool = False
    max_pending: int = 256  # searches in one worker; other requests get a quarter as many places
    monitor_cpu: float = 0.02  # share of one core; 0 turns the quality monitor off
    monitor_disk: int = 50_000_000  # bytes a second
    queries: Path | None = None  # judged, for nDCG
    qrels: Path | None = None
    query_ids: Path | None = None

    def __post_init__(self) -> None:
        if self.token is not None and not re.fullmatch(r"[!-~]+", self.token):
            raise InputError("the token must be printable ASCII without spaces, and not empty")
        if self.token is None and not is_loopback(self.host):
            raise InputError(f"other machines could reach {self.host!r}, so set BITSIEVE_TOKEN or --token")
        if self.max_pending < 1 or self.monitor_disk < 1 or not 0 <= self.monitor_cpu <= 1:
            raise InputError("max_pending and monitor_disk must be above 0, and monitor_cpu from 0 to 1")
        if (self.queries is None) != (self.qrels is None):
            raise InputError("to track nDCG, give both --queries and --qrels")
        if self.queries and not self.monitor_cpu:
            raise InputError("nDCG is tracked by the monitor, which --monitor-cpu 0 turns off")
