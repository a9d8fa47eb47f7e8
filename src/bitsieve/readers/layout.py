"""Which columns hold the vectors and the ids. One set of rules for every format that has columns."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from fnmatch import fnmatchcase

from bitsieve.errors import InputError
from bitsieve.readers.batch import Request

# The name given to row labels that have none, such as the index that pandas writes.
UNNAMED = "index"

_ID_NAMES = (
    {"id", "ids"},
    {"docid", "docids", "docno", "documentid", "queryid", "queryids", "qid", "pid", "uuid"},
)


class Kind(Enum):
    FLOAT_LIST = auto()
    INT_LIST = auto()
    FLOAT = auto()
    INT = auto()
    TEXT = auto()
    OTHER = auto()


@dataclass(frozen=True)
class Layout:
    vector: list[str]  # one column of lists, or one column a dimension
    wide: bool
    id: str | None
    metadata: list[str]


def folded(name: str) -> str:
    """A name without its letter case and punctuation: `Doc ID`, `doc_id` and `docid` are the same."""
    return re.sub(r"[\W_]", "", name).casefold()


def listed(names: Iterable[str]) -> str:
    shown = [repr(name) for name in names]
    return ", ".join(shown if len(shown) <= 12 else [*shown[:10], "...", shown[-1]]) or "none"


def by_number(name: object) -> str:
    """A sort key that puts part-2 before part-10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(name))


def named(name: str, names: Iterable[str]) -> str:
    """The column that the user means by `name`."""
    names = list(names)
    matches = [name] if name in names else [other for other in names if folded(other) == folded(name)]
    if len(matches) != 1:
        raise InputError(f"there is no column {name!r}; the columns are {listed(names)}")
    return matches[0]


def is_usual_id_name(name: str) -> bool:
    return any(folded(name) in tier for tier in _ID_NAMES)


def is_id_name(name: str) -> bool:
    return is_usual_id_name(name) or re.search(r"[ _-](?i:id)$|[a-z](Id|ID)$", name) is not None


def choose_layout(kinds: Mapping[str, Kind], request: Request, key: str | None = None) -> Layout:
    """`key` is the column that the source itself declares to identify rows."""
    chosen = named(request.id_column, kinds) if request.id_column else None
    vector = _vector_columns({name: kind for name, kind in kinds.items() if name != chosen}, request)
    taken = set(vector)
    rest = {name: kind for name, kind in kinds.items() if name not in taken}
    if request.id_column is None:
        chosen = choose_id(rest, key)
    wide = kinds[vector[0]] in (Kind.FLOAT, Kind.INT) or len(vector) > 1
    return Layout(vector, wide, chosen, [name for name in rest if name != chosen])


def choose_id(kinds: Mapping[str, Kind], key: str | None = None) -> str | None:
    if key in kinds:
        return key
    candidates = [name for name in kinds if is_id_name(name)]
    for tier in _ID_NAMES:
        found = [name for name in candidates if folded(name) in tier]
        # Beside `chunk_id`, a `doc_id` may well be the parent's.
        if len(found) == 1 and (tier is _ID_NAMES[0] or len(candidates) == 1):
            return found[0]
    # A lone `product_id` names the row when it leads; further right it is as likely a reference.
    if candidates and candidates != [name for name in kinds if name != UNNAMED][:1]:
        raise InputError(
            f"the ids could be in {listed(candidates)}; choose with id_column (--id-column), "
            "or set it to '' to number the rows"
        )
    return candidates[0] if candidates else UNNAMED if kinds.get(UNNAMED) is Kind.TEXT else None


def _vector_columns(kinds: Mapping[str, Kind], request: Request) -> list[str]:
    if (wanted := request.vector_column) is not None:
        if wanted in kinds:
            return [wanted]
        matches = [name for name in kinds if fnmatchcase(name, wanted)]
        if len({re.sub(r"\d+", "", name) for name in matches}) == 1:  # JSON often has dim_10 before dim_2
            matches.sort(key=by_number)
        return matches or [named(name.strip(), kinds) for name in wanted.split(",")]
    numeric = [name for name, kind in kinds.items() if kind in (Kind.FLOAT, Kind.INT)]
    # Lists of integers come last: beside floats they are tokens or labels.
    candidates = (
        [[name] for name, kind in kinds.items() if kind is Kind.FLOAT_LIST]
        or _numbered_runs(kinds, numeric)
        or [[name] for name, kind in kinds.items() if kind is Kind.INT_LIST]
    )
    if len(candidates) == 1:
        return candidates[0]
    if candidates:
        names = (run[0] if len(run) == 1 else re.sub(r"\d+$", "*", run[0]) for run in candidates)
        raise InputError(
            f"the vectors could be in {listed(names)}; choose with vector_column (--vector-column)"
        )
    rest = [name for name in kinds if not is_id_name(name) and name != UNNAMED]
    if len(rest) > 1 and all(kinds[name] is Kind.FLOAT for name in rest):
        return rest
    raise InputError(
        f"found no vectors among the columns {listed(kinds)}; name a column of lists, or one column a "
        "dimension as 'x,y,z' or 'dim_*', with vector_column (--vector-column)"
    )


def _numbered_runs(names: Iterable[str], numeric: list[str]) -> list[list[str]]:
    """Families such as dim_0, dim_1, ..., in the order of their numbers."""
    families: dict[str, list[tuple[int, str]]] = defaultdict(list)
    for name in names:
        if match := re.fullmatch(r"(.*?)(\d+)", name):
            families[folded(match[1])].append((int(match[2]), name))
    runs = [[name for _, name in sorted(family)] for family in families.values() if len(family) > 1]
    # A family keeps a column that has a stray word in it, so that the word is reported and not dropped.
    return [run for run in runs if not set(run).isdisjoint(numeric)]
