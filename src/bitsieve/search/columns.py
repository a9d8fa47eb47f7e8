"""A metadata column as ranks into its sorted distinct values.

Any comparison is then a binary search and either a slice of the rows in order of rank or, when many
match, one pass over one, two or four bytes a row.
"""

import bisect
import datetime as dt
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bitsieve.kernels.ranges import between
from bitsieve.readers.buffers import int_array, numbers
from bitsieve.search.rowsets import NOTHING, RowSet, as_mask, union
from bitsieve.store.metadata import kind_of

_EPOCH, _MICROSECOND = dt.datetime(1970, 1, 1, tzinfo=dt.UTC), dt.timedelta(microseconds=1)
_FAMILIES = {"int": "number", "float": "number", "date": "moment", "time": "moment", "utc": "moment"}
_SEARCHED_ONE_BY_ONE = 8
_FEW = 48  # under one row in so many, listing the matches beats a pass over all


def _microseconds(moment: dt.date) -> int:
    """A date is its midnight, and a time without a zone is UTC."""
    if not isinstance(moment, dt.datetime):
        moment = dt.datetime.combine(moment, dt.time())
    return (moment.replace(tzinfo=moment.tzinfo or dt.UTC) - _EPOCH) // _MICROSECOND


def _scalar(number: int) -> pa.Scalar:
    return int_array(np.array([number]))[0]  # `pa.scalar` imports pandas


class RankedColumn:
    def __init__(self, column: pa.ChunkedArray, kind: str) -> None:
        values, self._owners, self._rows = column.combine_chunks(), None, len(column)
        if kind.endswith("[]"):
            self._owners = numbers(pc.list_parent_indices(values)).astype(np.uint32)
            values, kind = pc.list_flatten(values), kind.removesuffix("[]")
        self._family = _FAMILIES.get(kind, kind)
        if self._family == "moment":
            values = (values.cast(pa.timestamp("us")) if kind == "date" else values).cast(pa.int64())
        if kind == "float":  # NaN equals nothing, and -0.0 equals 0.0
            values = pc.if_else(pc.is_nan(values), pa.NA, pc.add(values, _scalar(0)))
        distinct = pc.unique(values).drop_null()
        self._distinct = distinct.take(pc.sort_indices(distinct))
        ranks = (
            pc.index_in(values, value_set=self._distinct).cast(pa.int64()).fill_null(_scalar(len(distinct)))
        )
        self._ranks = numbers(ranks).astype(np.min_scalar_type(len(distinct)))
        self._order = np.argsort(self._ranks, kind="stable").astype(np.uint32)
        counts = np.bincount(self._ranks, minlength=len(distinct))
        self._starts = np.append(0, np.cumsum(counts)).astype(np.uint32).data  # of each rank in `_order`
        numeric = self._family in ("number", "moment")
        self._values: Any = numbers(self._distinct).data if numeric else self._distinct
        self._key = None if numeric else lambda value: value.as_py()

    def _comparable(self, operand: Any) -> Any:
        """The operand as this column's values are held, or None if it cannot match them."""
        if self._family == "moment" and isinstance(operand, str):
            try:
                operand = dt.datetime.fromisoformat(operand)
            except ValueError:
                return None
        kind = kind_of(operand) or ""
        if _FAMILIES.get(kind, kind) != self._family or operand != operand:
            return None
        return _microseconds(operand) if self._family == "moment" else operand

    def _by_row(self, hits: RowSet) -> RowSet:
        return hits if self._owners is None else as_mask(self._owners[hits], self._rows)

    def _bounds(self, operand: Any) -> tuple[int, int]:
        """The ranks of the first value that is not below the operand, and of the first above it."""
        # Python compares integers with floats exactly, which a cast to either would not.
        left = bisect.bisect_left(self._values, operand, key=self._key)
        return left, bisect.bisect_right(
            self._values, operand, left, min(left + 1, len(self._values)), key=self._key
        )

    def compare(self, conditions: list[tuple[str, Any]]) -> RowSet:
        """The rows with a value, or a list item, that passes every (operator, operand)."""
        low, high = 0, len(self._distinct)
        for operator, given in conditions:
            if (operand := self._comparable(given)) is None:
                return NOTHING
            left, right = self._bounds(operand)
            low = max(low, {"$eq": left, "$gte": left, "$gt": right}.get(operator, 0))
            high = min(high, {"$eq": right, "$lte": right, "$lt": left}.get(operator, high))
        if low >= high:
            return NOTHING
        if (self._starts[high] - self._starts[low]) * _FEW < len(self._ranks):
            return self._by_row(self._order[self._starts[low] : self._starts[high]])
        if high - low == 1:
            return self._by_row(self._ranks == low)
        return self._by_row(self._ranks < high if low == 0 else between(self._ranks, low, high))

    def among(self, operands: list[Any]) -> RowSet:
        if len(operands) <= _SEARCHED_ONE_BY_ONE:
            return union([self.compare([("$eq", operand)]) for operand in operands], self._rows)
        values = [value for value in map(self._comparable, operands) if value is not None]
        if self._family == "number":
            if self._distinct.type == pa.float64():
                values = [value + 0.0 for value in values if float(value) == value]
            else:
                values = [int(value) for value in values if -(2**63) <= value < 2**63 and int(value) == value]
        wanted = pc.is_in(self._distinct, value_set=pa.array(values, self._distinct.type))
        return self._by_row(np.append(wanted.to_numpy(zero_copy_only=False), False).take(self._ranks))

    @property
    def nbytes(self) -> int:
        held = (self._ranks, self._distinct, self._order, self._starts, self._owners)
        return sum(array.nbytes for array in held if array is not None)
