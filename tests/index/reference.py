"""Filters in plain Python, as docs/filters.md describes them, and random records and filters."""

import datetime as dt
import operator

from hypothesis import strategies as st

_COMPARE = {
    "$eq": operator.eq,
    "$gt": operator.gt,
    "$gte": operator.ge,
    "$lt": operator.lt,
    "$lte": operator.le,
}


def _moment(value):
    if isinstance(value, str):
        try:
            value = dt.datetime.fromisoformat(value)
        except ValueError:
            return None
    if not isinstance(value, dt.date):
        return None
    if not isinstance(value, dt.datetime):
        value = dt.datetime(value.year, value.month, value.day)
    return value if value.tzinfo else value.replace(tzinfo=dt.UTC)


def _compares(value, name, operand):
    if isinstance(value, dt.date):
        return _moment(operand) is not None and _COMPARE[name](_moment(value), _moment(operand))
    same = any({type(value), type(operand)} <= kinds for kinds in ({bool}, {str}, {int, float}))
    return same and _COMPARE[name](value, operand)


def _holds(record, key, condition):
    if not isinstance(condition, dict):
        condition = {"$in" if isinstance(condition, list) else "$eq": condition}
    value = record.get(key)

    def passes(name, operand):
        if name == "$exists":
            return (key in record) == operand
        if name == "$not":
            return not _holds(record, key, operand)
        if name in ("$ne", "$nin"):
            return not passes({"$ne": "$eq", "$nin": "$in"}[name], operand)
        if name == "$in":
            return any(passes("$eq", item) for item in operand)
        if operand is None:
            return value is None
        return any(_compares(item, name, operand) for item in (value if isinstance(value, list) else [value]))

    return all(passes(*pair) for pair in condition.items())


def matches(where, id, record):
    def clause(key, value):
        if key in ("$and", "$or"):
            return (all if key == "$and" else any)(matches(part, id, record) for part in value)
        if key == "$not":
            return not matches(value, id, record)
        return _holds(record | {"$id": id}, key, value)

    return all(clause(*pair) for pair in where.items())


_DHAKA = dt.timezone(dt.timedelta(hours=6))
VALUES = [
    *(True, False),
    *(0, 1, 2, -3, 2**53, 2**53 + 1, 2**63 - 1, -(2**63)),
    *(0.0, -0.0, 2.0, 2.5, 2.0**53, 2.0**63, float("inf"), float("-inf")),
    *(
        "",
        "2",
        "bn",
        "BN",
        "null",
        "বাংলা",
        "\U0001f600",
        "\uffff",
        "a\0b",
        "2024-01-02",
        "2024-01-02T06:00+06:00",
    ),
    *(dt.date(2024, 1, 2), dt.date(1900, 1, 1), dt.datetime(2024, 1, 2), dt.datetime(2024, 1, 2, 0, 0, 0, 1)),
    *(dt.datetime(2024, 1, 2, 6, tzinfo=_DHAKA), dt.datetime(2024, 1, 2, tzinfo=_DHAKA)),
]
KEYS = ["a", "b", "int:c"]
_values, _keys = st.sampled_from(VALUES), st.sampled_from(KEYS)
_undated = st.sampled_from([value for value in VALUES if not isinstance(value, dt.date)])
records = st.dictionaries(_keys, _values | st.none() | st.lists(_undated, max_size=3), max_size=3)

_operands = _values | st.sampled_from([float("nan"), 2**64, -(2**63) - 1])
_conditions = st.recursive(
    st.dictionaries(st.sampled_from([*_COMPARE, "$ne"]), _operands, min_size=1, max_size=2)
    | st.dictionaries(
        st.sampled_from(["$in", "$nin"]), st.lists(_operands | st.none(), max_size=14), min_size=1
    )
    | st.builds(lambda flag: {"$exists": flag}, st.booleans())
    | _operands
    | st.none(),
    lambda inner: st.builds(lambda condition: {"$not": condition}, inner),
    max_leaves=2,
)


def _joined(inner):
    several = st.lists(inner, min_size=1, max_size=3)
    joined = st.dictionaries(st.sampled_from(["$and", "$or"]), several, min_size=1)
    return joined | st.fixed_dictionaries({"$not": inner})


def filters(ids):
    listed = st.lists(ids, max_size=20)
    return st.recursive(
        st.dictionaries(_keys, _conditions, min_size=1, max_size=2)
        | st.fixed_dictionaries({"$id": ids | listed | st.fixed_dictionaries({"$nin": listed})}),
        _joined,
        max_leaves=4,
    )
