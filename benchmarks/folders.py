"""Where things are kept. The settings live in the environment so that child processes share them."""

import os
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]


def cache() -> Path:
    return Path(os.environ.get("BITSIEVE_BENCH_CACHE", CHECKOUT / ".bench")).resolve()


def real_data() -> Path:
    return Path(os.environ.get("BITSIEVE_DATA", CHECKOUT.parent / "shared" / "data"))


def disk_bytes(path: Path) -> int:
    return sum(file.stat().st_size for file in path.rglob("*") if file.is_file())
