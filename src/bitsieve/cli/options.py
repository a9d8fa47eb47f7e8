"""Arguments and options that several commands share, and their conversion for the Python interface."""

import functools
import inspect
import json
import re
import warnings
from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from bitsieve.errors import InputError
from bitsieve.plan import Plan

if TYPE_CHECKING:
    from bitsieve import Index

IndexPath = Annotated[Path, Argument(metavar="INDEX", help="The index's folder.")]
Vectors = Annotated[str, Argument(help="A file, folder, glob or URL; docs/inputs.md lists the formats.")]
IdsFile = Annotated[Path | None, Option("--ids", help="A file with one id a row.")]
IdList = Annotated[list[str] | None, Argument(metavar="[ID]...", help="Ids.")]
MetadataFile = Annotated[
    Path | None, Option("--metadata", help="JSON Lines, CSV or Parquet with one record a row.")
]
VectorColumn = Annotated[str | None, Option(help="The column that holds the vectors.")]
IdColumn = Annotated[str | None, Option(help="The column that holds the ids.")]
Metric = Annotated[str, Option(help="cosine, dot or l2.")]
Model = Annotated[str | None, Option(help="The embedding model's name. An index refuses any but its own.")]
Originals = Annotated[Path | None, Option(help="A folder for the rescoring rows, such as on another volume.")]
Threads = Annotated[int | None, Option(help="Default: every core.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Where = Annotated[
    list[str] | None, Option(help="key=value (or != < <= > >=), or a JSON filter. Repeat it to require all.")
]

PlanFile = Annotated[Path | None, Option("--plan", help="A plan saved by `tune`. Other options override it.")]
Encoding = Annotated[str | None, Option(help="auto, float32, float16, int8, binary, rabitq, pq or nested.")]
Dims = Annotated[int | None, Option(help="Code only the first so many dimensions.")]
Bits = Annotated[
    int | None, Option(help="Bits a dimension for rabitq (1 to 8), or a codebook for pq (4 or 8).")
]
CodeBytes = Annotated[int | None, Option(help="Bytes of code a row.")]
Center = Annotated[bool | None, Option("--center/--no-center", help="Subtract the corpus mean.")]
Rotate = Annotated[bool | None, Option("--rotate/--no-rotate", help="Rotate before quantizing.")]
LearnRotation = Annotated[bool, Option("--learn-rotation", help="Learn the rotation (ITQ, or OPQ for pq).")]
Rescore = Annotated[str | None, Option(help="How rows are stored: float32, float16, int8 or none.")]
Partitions = Annotated[str | None, Option(help="auto, a number of lists, or 0 for a full scan.")]
Spill = Annotated[float | None, Option(help="The share of rows that are also put in a second list.")]
Recall = Annotated[float | None, Option(help="The recall to aim for. Default: 0.95.")]
Shortlist = Annotated[int | None, Option(help="Rescore this many rows instead; 0 ranks by the codes alone.")]
Probes = Annotated[int | None, Option(help="Scan this many lists instead.")]

_COMPARISONS = {"=": "$in", "==": "$in", "!=": "$nin", "<": "$lt", "<=": "$lte", ">": "$gt", ">=": "$gte"}
_NUMBER = re.compile(r"[-+]?((0|[1-9]\d{0,30})(\.\d+)?|\.\d+)([eE][-+]?\d+)?")
# As text, 1/2/2024 and 2024-1-2 do not sort by date.
_LOCAL_DATE = re.compile(r"\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d|\d{4}-(\d-\d\d?|\d\d-\d)")
_QUOTED = re.compile(r"""(["'])((?:(?!\1).)*)\1""", re.DOTALL)
_JOINED = re.compile(r"(\s(and|or)\s|&&|\|\||,)\s*[\w.-]+\s*(!=|[=<>])", re.IGNORECASE)

# Set by the `cluster` commands, which are these commands on another kind of index.
opener: ContextVar[Callable[..., Any]] = ContextVar("opener")


def open_index(path: Path, **options: Any) -> "Index":
    import bitsieve

    return opener.get(functools.partial(bitsieve.open, progress=True))(path, **options)


def _plan_from(
    plan: PlanFile = None,
    encoding: Encoding = None,
    dims: Dims = None,
    bits: Bits = None,
    code_bytes: CodeBytes = None,
    center: Center = None,
    rotate: Rotate = None,
    learn_rotation: LearnRotation = False,
    rescore: Rescore = None,
    partitions: Partitions = None,
    spill: Spill = None,
    recall: Recall = None,
    shortlist: Shortlist = None,
    probes: Probes = None,
) -> dict[str, Any]:
    """The fields of a plan that the options set."""
    given = {
        name: value for name, value in locals().items() if value is not None and name in Plan().to_dict()
    }
    given = {name: value.lower() if isinstance(value, str) else value for name, value in given.items()}
    if given.get("rescore") == "none":
        given["rescore"] = None
    if partitions and partitions.isdecimal():
        given["partitions"] = int(partitions)
    if learn_rotation:
        given["rotate"] = "learned"
    if given.keys() & {"recall", "shortlist", "probes"}:
        given = {"recall": None, "shortlist": None, "probes": None} | given
    return (Plan.from_json(plan.read_bytes()).to_dict() if plan else {}) | given


def takes_plan(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command every plan option. Its `plan` parameter gets the fields that they set."""
    options = inspect.signature(_plan_from).parameters

    @functools.wraps(command)
    def with_options(**arguments: Any) -> None:
        plan = _plan_from(**{name: arguments.pop(name) for name in options})
        command(plan=plan, **arguments)

    own = [parameter for name, parameter in inspect.signature(command).parameters.items() if name != "plan"]
    parameters = [*own, *options.values()]
    with_options.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_options.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_options


def filter_from(
    index: "Index", conditions: list[str] | None, deleting: bool = False
) -> dict[str, Any] | None:
    from bitsieve.readers.layout import listed

    filters = [_condition(text.strip()) for text in conditions or []]
    for key, test in (clause for each in filters for clause in each.items()):
        negated = isinstance(test, dict) and bool(test.keys() & {"$ne", "$nin"})
        # `info` reads the codes, which a delete must otherwise do without: they may be damaged.
        if key.startswith("$") or (deleting and not negated):
            continue
        if key not in (known := index.info()["metadata_keys"]):
            problem = f"no row has the key {key!r}; the keys are {listed(known)}"
            if deleting:
                raise InputError(f"that condition holds for every row, since {problem}")
            warnings.warn(problem, stacklevel=2)
    return None if not filters else filters[0] if len(filters) == 1 else {"$and": filters}


def _condition(text: str) -> dict[str, Any]:
    from bitsieve.readers.cells import FORMATTED_NUMBER

    if text.startswith("{"):
        try:
            return json.loads(text)
        except (ValueError, RecursionError) as error:
            raise InputError(f"--where is not valid JSON: {error}") from None
    if not (parts := re.fullmatch(r"([^=!<>]+?)\s*(==|!=|<=|>=|=|<|>)(?![=<>])\s*(.*)", text, re.DOTALL)):
        raise InputError(f"--where takes key=value or a JSON filter, not {text!r}")
    key, operator, typed = parts[1], _COMPARISONS[parts[2]], parts[3]
    value: Any = typed
    ordered = operator not in ("$in", "$nin")
    if quoted := _QUOTED.fullmatch(typed):
        value = typed = quoted[2]
    # As one value, a second condition would make != match every row.
    elif _JOINED.search(typed) or (ordered and re.search("[<=>]", typed)):
        raise InputError(f"--where takes one condition; repeat it, use JSON, or quote the value in {text!r}")
    elif ordered and (FORMATTED_NUMBER.fullmatch(typed) or _LOCAL_DATE.fullmatch(typed)):
        raise InputError(f"in {text!r}, write a number as 1234.5 or a date as 2024-01-31, or quote text")
    elif _NUMBER.fullmatch(typed):
        value = int(typed) if typed.lstrip("+-").isdigit() else float(typed)
    elif typed.lower() in ("true", "false"):
        value = typed.lower() == "true"
    # A shell does not say whether 2 is a number or text, so equality matches either.
    return {key: {operator: value if ordered else [value, typed]}}


def ids_from(index: "Index", typed: list[str] | None, file: Path | None) -> Any:
    if typed and file:
        raise InputError("give ids either as arguments or with --ids")
    if file:
        from bitsieve.readers import read_ids

        return read_ids(file, index.id_type).to_pylist()
    if not typed or index.id_type != "int":
        return typed or None
    if bad := [text for text in typed if not re.fullmatch(r"\s*[-+]?\d{1,30}\s*", text)]:
        raise InputError(f"the ids of this index are whole numbers, not {bad[0]!r}; a file goes after --ids")
    return list(map(int, typed))
