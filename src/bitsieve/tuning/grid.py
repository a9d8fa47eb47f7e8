"""The settings that a sweep tries."""

from collections.abc import Iterable, Iterator
from typing import Any

from bitsieve.codes.registry import ENCODINGS, resolve
from bitsieve.errors import InputError
from bitsieve.plan import Plan, whole_number
from bitsieve.tuning.goal import SHORTLIST_PER_RESULT, Goal

_SHORTEST_PREFIX = 32
_BITS_A_DIMENSION = {"pq": (1 / 4, 1 / 2), "nested": (1 / 8, 3 / 16, 1 / 4, 3 / 8, 5 / 8)}


def depths(goal: Goal) -> list[int]:
    """Rows to rescore; 0 ranks by the codes alone."""
    usual = [times * goal.k for times in (2, 4, 10, SHORTLIST_PER_RESULT)]
    return sorted({0, *usual, *([goal.max_shortlist] if goal.max_shortlist >= goal.k else [])})


def _prefixes(dim: int, eighths: Iterable[int]) -> list[int]:
    return sorted({dim, *(dims for part in eighths if (dims := dim * part // 8) >= _SHORTEST_PREFIX)})


def _codes(dim: int, asked: list[int] | None) -> Iterator[Plan]:
    halvings = asked or _prefixes(dim, (1, 2, 4))
    for dims in halvings:
        yield Plan("binary", dims, center=False, rotate=False)
        yield Plan("binary", dims, center=True, rotate=False)
        yield Plan("rabitq", dims, bits=2)
        yield Plan("int8", dims)
    for dims in asked or _prefixes(dim, (1, 2, 3, 4, 6)):
        yield Plan("binary", dims, center=True, rotate=True)
        yield Plan("rabitq", dims, bits=1)
    for dims in asked or [dim]:
        yield Plan("binary", dims, center=False, rotate=True)
        yield Plan("rabitq", dims, bits=4)
        yield Plan("float16", dims)
        for name, sizes in _BITS_A_DIMENSION.items():
            words = sorted({max(int(dims * bits) // 32, 2) for bits in sizes if dims >= _SHORTEST_PREFIX})
            yield from (Plan(name, dims, code_bytes=4 * count) for count in words)


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def codes(dim: int, encodings: Iterable[str] | None = None, dims: Iterable[int] | None = None) -> list[Plan]:
    """One plan for each code. Exact float32 search is always measured, as the baseline."""
    names = list(ENCODINGS) if encodings is None else _listed(encodings)
    for name in names:
        resolve(Plan(name), dim, 0)
    asked = None if dims is None else sorted({whole_number("dims", each, 1, dim) for each in _listed(dims)})
    plans = [plan for plan in _codes(dim, asked) if plan.encoding in names]
    if not plans:
        raise InputError(f"there is nothing to sweep for {dim} dimensions and the encodings {names}")
    return plans
