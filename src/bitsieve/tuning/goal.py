"""What the user asks of a plan."""

from dataclasses import dataclass

from bitsieve.errors import InputError
from bitsieve.plan import whole_number
from bitsieve.units import GB, is_positive, parse_bytes, parse_milliseconds

SHORTLIST_PER_RESULT = 20  # each entry of a shortlist is a disk read


@dataclass(frozen=True)
class Goal:
    rows: int  # the corpus size that RAM, disk and the bill are projected to
    k: int
    retain: float
    memory_bytes: int | None
    latency_ms: float | None  # for the 95th percentile
    max_shortlist: int
    allow_lossy: bool
    ram_price: float | None  # for a GB for a month
    disk_price: float | None

    @classmethod
    def parse(
        cls,
        *,
        rows: int,
        k: int = 10,
        retain: float = 0.99,
        memory: str | float | None = None,
        latency: str | None = None,
        max_shortlist: int | None = None,
        allow_lossy: bool = False,
        ram_price: float | None = None,
        disk_price: float | None = None,
    ) -> "Goal":
        k = whole_number("k", k, 1)
        if not is_positive(retain) or retain > 1:
            raise InputError(f"retain must be a share above 0 and at most 1, such as 0.99, not {retain!r}")
        for name, price in (("ram_price", ram_price), ("disk_price", disk_price)):
            if price is not None and price != 0 and not is_positive(price):
                raise InputError(f"{name} must be the price of a GB for a month, not {price!r}")
        deepest = SHORTLIST_PER_RESULT * k if max_shortlist is None else max_shortlist
        return cls(
            rows=whole_number("rows", rows, 1, 10**12),
            k=k,
            retain=float(retain),
            memory_bytes=None if memory is None else parse_bytes(memory),
            latency_ms=None if latency is None else parse_milliseconds(latency),
            max_shortlist=whole_number("max_shortlist", deepest, 0),
            allow_lossy=bool(allow_lossy),
            ram_price=None if ram_price is None else float(ram_price),
            disk_price=None if disk_price is None else float(disk_price),
        )

    def monthly_bill(self, ram_bytes: int, disk_bytes: int) -> float | None:
        if self.ram_price is None and self.disk_price is None:
            return None
        return (ram_bytes * (self.ram_price or 0) + disk_bytes * (self.disk_price or 0)) / GB
