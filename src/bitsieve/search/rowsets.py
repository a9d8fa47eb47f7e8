"""Sets of a segment's rows: a boolean mask or, for a few rows, their distinct numbers in any order."""

import functools

import numpy as np

RowSet = np.ndarray
NOTHING: RowSet = np.empty(0, np.uint32)


def is_mask(rows: RowSet) -> bool:
    return rows.dtype == bool


def as_mask(rows: RowSet, count: int) -> np.ndarray:
    if is_mask(rows):
        return rows
    mask = np.zeros(count, bool)
    mask[rows] = True
    return mask


def intersection(sets: list[RowSet], count: int) -> RowSet:
    def both(a: RowSet, b: RowSet) -> RowSet:
        return a & b if is_mask(a) else a[as_mask(b, count)[a]]

    return functools.reduce(both, sorted(sets, key=is_mask)) if sets else np.ones(count, bool)


def union(sets: list[RowSet], count: int) -> RowSet:
    sets = [rows for rows in sets if len(rows)] or [NOTHING]
    if len(sets) == 1:
        return sets[0]
    return functools.reduce(np.logical_or, (as_mask(rows, count) for rows in sets))
