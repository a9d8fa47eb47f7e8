"""`where`: which rows a filter matches."""

import functools
import pickle
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from bitsieve.errors import InputError
from bitsieve.readers import read_ids
from bitsieve.readers.buffers import is_unicode
from bitsieve.search.rowsets import NOTHING, RowSet, as_mask, intersection, is_mask, union
from bitsieve.store.ids import is_text, keys_of
from bitsieve.store.metadata import KINDS, kind_of, plain
from bitsieve.store.segment import Segment
from bitsieve.store.table import Table

MAX_DEPTH = 32
MAX_CONDITIONS = 10_000

_ORDERINGS = ("$gt", "$gte", "$lt", "$lte")
_OPERATORS = ("$eq", "$ne", *_ORDERINGS, "$in", "$nin", "$exists", "$not")
_KINDS = (*KINDS, *(f"{kind}[]" for kind in KINDS))

Test = Callable[[Segment], RowSet]


class Matches:
    """The live rows that pass, from a set of rows for each segment."""

    def __init__(self, table: Table, sets: list[RowSet]) -> None:
        self._table, self._sets = table, sets
        self._listed: np.ndarray | None = None
        if sum(map(len, sets)) * 16 > table.rows:
            self.count = int(np.bitwise_count(self.bits.view(np.uint64)).sum())
            return
        numbers = (np.flatnonzero(rows) if is_mask(rows) else rows for rows in sets)
        listed = np.concatenate([NOTHING, *(rows + start for rows, start in zip(numbers, table.starts))])
        self._listed = (listed if table.live_bits is None else listed[table.is_live(listed)]).astype(
            np.uint32
        )
        self._listed.sort()
        self.count = len(self._listed)

    @functools.cached_property
    def bits(self) -> np.ndarray:
        """A bit for each row, lowest first, padded to whole 64-bit words."""
        table, masks = (
            self._table,
            [as_mask(rows, s.count) for rows, s in zip(self._sets, self._table.segments)],
        )
        packed = np.packbits(masks[0] if len(masks) == 1 else np.concatenate(masks), bitorder="little")
        bits = np.zeros(table.rows // 64 * 8 + 8, np.uint8)
        bits[: len(packed)] = packed if table.live_bits is None else packed & table.live_bits[: len(packed)]
        return bits

    def rows(self) -> np.ndarray:
        """In order, as uint32."""
        if self._listed is not None:
            return self._listed
        return np.flatnonzero(np.unpackbits(self.bits, bitorder="little").view(bool)).astype(np.uint32)


def filter_key(where: Any) -> bytes:
    """Equal for the same filter, and unlike `repr` never abridged. It is never unpickled."""
    try:
        return pickle.dumps(where)
    except (pickle.PicklingError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(
            f"a filter holds only dicts, lists and plain values, at most {MAX_DEPTH} deep: {error}"
        ) from None


def is_empty(where: Any) -> bool:
    """Whether a filter passes every row for want of a condition, as `{}` and `{"$not": {"$or": []}}` do."""
    return _verdict(where, 0) is True


def _verdict(where: Any, depth: int) -> bool | None:
    """What a filter says of every row, or None if that depends on the row."""
    if not isinstance(where, Mapping) or depth > MAX_DEPTH:
        return None

    def joined(verdicts: list[bool | None], decisive: bool) -> bool | None:
        return decisive if decisive in verdicts else None if None in verdicts else not decisive

    def of_clause(key: Any, value: Any) -> bool | None:
        if key == "$not":
            return None if (inner := _verdict(value, depth + 1)) is None else not inner
        if key in ("$and", "$or") and isinstance(value, list | tuple):
            return joined([_verdict(part, depth + 1) for part in value], decisive=key == "$or")
        return None

    return joined([of_clause(*clause) for clause in where.items()], decisive=False)


def matching(table: Table, where: Any) -> Matches:
    test = _Parser().filter(where, 0)
    return Matches(table, [test(segment) for segment in table.segments])


def _combined(combine: Callable[[list[RowSet], int], RowSet], tests: list[Test]) -> Test:
    if len(tests) == 1:
        return tests[0]

    def test(segment: Segment) -> RowSet:
        sets: list[RowSet] = []
        for each in tests:  # joined as they come, so that a long filter holds two masks and not all
            sets = [combine([*sets, each(segment)], segment.count)]
        return combine(sets, segment.count)

    return test


def _negated(test: Test) -> Test:
    return lambda segment: ~as_mask(test(segment), segment.count)


def _columns(segment: Segment, key: str) -> dict[str, Any]:
    """The key's ranked columns by kind, made on first use."""
    table = segment.metadata
    if table is None or key not in segment.keys:
        return {}
    if key not in segment.caches:
        from bitsieve.search.columns import RankedColumn  # Arrow's compute functions load slowly

        held = [kind for kind in _KINDS if f"{kind}:{key}" in table.column_names]
        segment.caches[key] = {kind: RankedColumn(table[f"{kind}:{key}"], kind) for kind in held}
    return segment.caches[key]


def _ordered(key: str, conditions: list[tuple[str, Any]]) -> Test:
    """A single value must pass all the conditions; in a list, each may be passed by another item."""

    def test(segment: Segment) -> RowSet:
        columns, count = _columns(segment, key), segment.count
        sets = [column.compare(conditions) for kind, column in columns.items() if kind in KINDS]
        if lists := [column for kind, column in columns.items() if kind not in KINDS]:
            each = [
                union([column.compare([condition]) for column in lists], count) for condition in conditions
            ]
            sets.append(intersection(each, count))
        return union(sets, count)

    return test


def _exists(key: str, null_too: bool) -> Test:
    def test(segment: Segment) -> np.ndarray:
        mask, table = np.zeros(segment.count, bool), segment.metadata
        for kind in (*_KINDS, "json"):
            if table is not None and table.schema.get_field_index(f"{kind}:{key}") >= 0:
                column = table[f"{kind}:{key}"]
                mask |= column.is_valid().to_numpy()
                if kind == "json" and not null_too:
                    mask &= column.to_numpy() != "null"
        return mask

    return test


def _has_id(operands: list[Any]) -> Test:
    ids = read_ids(operands)
    keys = keys_of(ids)

    def test(segment: Segment) -> np.ndarray:
        if len(ids) and is_text(ids) != ("text" in segment.ids.arrays):
            raise InputError(
                f"$id is given {operands[0]!r}, but this index has {'int' if is_text(ids) else 'str'} ids"
            )
        rows = segment.ids.find(ids, keys)
        return np.unique(rows[rows >= 0])

    return test


def _scalar(key: str, operator: str, operand: Any) -> Any:
    operand = plain(operand)
    if kind_of(operand) is None and (operand is not None or operator in _ORDERINGS):
        hint = "; use $in to match any of several" if isinstance(operand, list) else ""
        raise InputError(
            f"{operator} on {key!r} needs text, a number, a boolean or a date, not {operand!r:.60}{hint}"
        )
    if isinstance(operand, int) and operand.bit_length() > 128:
        raise InputError(f"{operator} on {key!r} is given a number of more than 128 bits")
    if isinstance(operand, str) and not is_unicode(operand):
        raise InputError(f"{operator} on {key!r} is given text that is not valid Unicode")
    return operand


class _Parser:
    """Checks the whole filter before any row is looked at, so that errors do not depend on the data."""

    def __init__(self) -> None:
        self._conditions = 0

    def _enter(self, value: Any, depth: int, what: str) -> None:
        if not isinstance(value, Mapping):
            raise InputError(f"{what} must be a dict, not {value!r:.60}")
        self._conditions += max(len(value), 1)
        if depth > MAX_DEPTH or self._conditions > MAX_CONDITIONS:
            raise InputError(f"a filter may nest {MAX_DEPTH} deep and hold {MAX_CONDITIONS:,} conditions")

    def filter(self, where: Any, depth: int) -> Test:
        self._enter(where, depth, "a filter")
        return _combined(intersection, [self._clause(key, value, depth) for key, value in where.items()])

    def _clause(self, key: Any, value: Any, depth: int) -> Test:
        if key in ("$and", "$or"):
            if not isinstance(value, list | tuple):
                raise InputError(f"{key} takes a list of filters, not {value!r:.60}")
            combine = intersection if key == "$and" else union
            return _combined(combine, [self.filter(item, depth + 1) for item in value])
        if key == "$not":
            return _negated(self.filter(value, depth + 1))
        if not isinstance(key, str) or (key.startswith("$") and key != "$id"):
            raise InputError(f"unknown operator {key!r}; a filter has metadata keys, $id, $and, $or and $not")
        return self._conditions_on(_scalar(key, "a key", key), value, depth)

    def _conditions_on(self, key: str, value: Any, depth: int) -> Test:
        if not isinstance(value, Mapping):
            listed = key == "$id" and not isinstance(value, str | int | np.integer)
            value = {"$in" if listed else "$eq": value}
        self._enter(value, depth, f"the condition on {key!r}")
        if not value:
            raise InputError(f"the condition on {key!r} is empty")
        bounds = [
            (name, _scalar(key, name, value[name])) for name in _ORDERINGS if name in value and key != "$id"
        ]
        others = [(name, operand) for name, operand in value.items() if not bounds or name not in _ORDERINGS]
        tests = [self._condition(key, name, operand, depth) for name, operand in others]
        tests += [_ordered(key, bounds)] if bounds else []
        return _combined(intersection, tests)

    def _condition(self, key: str, operator: Any, operand: Any, depth: int) -> Test:
        if operator not in _OPERATORS or (key == "$id" and operator in (*_ORDERINGS, "$exists")):
            known = "$eq, $ne, $in, $nin, $not" if key == "$id" else ", ".join(_OPERATORS)
            raise InputError(f"unknown operator {operator!r} on {key!r}; use {known}")
        if operator == "$not":
            return _negated(self._conditions_on(key, operand, depth + 1))
        if operator == "$exists":
            if not isinstance(operand, bool | np.bool_):
                raise InputError(f"$exists on {key!r} takes true or false, not {operand!r:.60}")
            return _exists(key, null_too=True) if operand else _negated(_exists(key, null_too=True))
        operands = plain(operand) if operator in ("$in", "$nin") else [operand]
        if not isinstance(operands, list):
            raise InputError(f"{operator} on {key!r} takes a list, not {operand!r:.60}")
        test = (
            _has_id(operands)
            if key == "$id"
            else _among(key, [_scalar(key, operator, item) for item in operands])
        )
        return _negated(test) if operator in ("$ne", "$nin") else test


def _among(key: str, operands: list[Any]) -> Test:
    def test(segment: Segment) -> RowSet:
        return union([column.among(operands) for column in _columns(segment, key).values()], segment.count)

    if any(operand is None for operand in operands):
        return _combined(union, [test, _negated(_exists(key, null_too=False))])
    return test
