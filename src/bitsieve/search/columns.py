"""A metadata column as ranks into its sorted distinct values.

Any comparison is then a binary search and one pass over one, two or four bytes a row.
"""

import bisect
import datetime as dt
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bitsieve.store.metadata import kind_of

_EPOCH, _MICROSECOND = dt.datetime(1970, 1, 1, tzinfo=dt.UTC), dt.timedelta(microseconds=1)
_FAMILIES = {"int": "number", "float": "number", "date": "moment", "time": "moment", "utc": "moment"}
_SEARCHED_ONE_BY_ONE = 8


def _microseconds(moment: dt.date) -> int:
    """A date is its midnight, and a time without a zone is UTC."""
    if not isinstance(moment, dt.datetime):
        moment = dt.datetime.combine(moment, dt.time())
    return (moment.replace(tzinfo=moment.tzinfo or dt.UTC) - _EPOCH) // _MICROSECOND


class RankedColumn:
    def __init__(self, column: pa.ChunkedArray, kind: str) -> None:
        values, self._owners, self._rows = column.combine_chunks(), None, len(column)
        if kind.endswith("[]"):
            self._owners = pc.list_parent_indices(values).to_numpy().astype(np.uint32)
            values, kind = pc.list_flatten(values), kind.removesuffix("[]")
        self._family = _FAMILIES.get(kind, kind)
        if self._family == "moment":
            values = (values.cast(pa.timestamp("us")) if kind == "date" else values).cast(pa.int64())
        if kind == "float":  # NaN equals nothing, and -0.0 equals 0.0
            values = pc.if_else(pc.is_nan(values), None, pc.add(values, 0.0))
        distinct = pc.unique(values).drop_null()
        self._distinct = distinct.take(pc.sort_indices(distinct))
        ranks = pc.index_in(values, value_set=self._distinct).fill_null(len(distinct))
        self._ranks = ranks.to_numpy().astype(np.min_scalar_type(len(distinct)))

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

    def _by_row(self, hits: np.ndarray) -> np.ndarray:
        if self._owners is None:
            return hits
        mask = np.zeros(self._rows, bool)
        mask[self._owners[hits]] = True
        return mask

    def compare(self, operator: str, operand: Any) -> np.ndarray | None:
        """Which rows hold a value, or a list item, that passes. None when no row does."""
        if (operand := self._comparable(operand)) is None:
            return None
        # Python compares integers with floats exactly, which a cast to either would not.
        left = bisect.bisect_left(self._distinct, operand, key=lambda value: value.as_py())
        end = len(self._distinct)
        right = left + (left < end and self._distinct[left].as_py() == operand)
        low, high = {
            "$eq": (left, right),
            "$lt": (0, left),
            "$lte": (0, right),
            "$gt": (right, end),
            "$gte": (left, end),
        }[operator]
        if low == high:
            return None
        if high - low == 1:
            return self._by_row(self._ranks == low)
        return self._by_row(self._ranks < high if low == 0 else (self._ranks >= low) & (self._ranks < high))

    def among(self, operands: list[Any]) -> np.ndarray | None:
        if len(operands) <= _SEARCHED_ONE_BY_ONE:
            return either([self.compare("$eq", operand) for operand in operands])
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
        return (
            self._ranks.nbytes + self._distinct.nbytes + (0 if self._owners is None else self._owners.nbytes)
        )


def either(masks: list[np.ndarray | None]) -> np.ndarray | None:
    """The union of masks, where None matches nothing."""
    union = None
    for mask in masks:
        if mask is not None:
            union = mask if union is None else union | mask
    return union
