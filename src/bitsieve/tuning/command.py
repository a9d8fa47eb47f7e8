"""The shell command that builds a plan."""

import json
import shlex

from bitsieve.plan import Plan
from bitsieve.tuning.dataset import Dataset

_FLAGS = ("encoding", "dims", "bits", "code_bytes", "center", "rotate", "spill", "recall", "shortlist")
_PLAN_FILE = "bitsieve-plan.json"


def _path(path: str) -> str:
    return f"./{path}" if path.startswith("-") else path  # or it would be read as an option


def _source(dataset: Dataset) -> list[str]:
    words = [_path(dataset.vectors_path)]
    if dataset.ids_path:
        words += ["--ids", _path(dataset.ids_path)]
    for option, column in {
        "--vector-column": dataset.vector_column,
        "--id-column": dataset.id_column,
    }.items():
        words += [f"{option}={column}"] if column is not None else []
    return words


def build_command(plan: Plan, dataset: Dataset, plan_path: str | None = None) -> str:
    """`plan_path` is a file that already holds `plan`."""
    words = ["bitsieve", "build", "docs.idx", *(dataset.build_from or _source(dataset))]
    if dataset.metric != "cosine":
        words += ["--metric", dataset.metric]
    if plan_path:
        return shlex.join([*words, "--plan", _path(plan_path)])

    defaults = Plan().to_dict()
    fields = {name: value for name, value in plan.to_dict().items() if value != defaults[name]}
    if plan.rotate == "learned" or not fields.keys() <= set(_FLAGS):
        write = f"echo {shlex.quote(json.dumps(fields))} > {_PLAN_FILE}"
        return f"{write} && {shlex.join([*words, '--plan', _PLAN_FILE])}"
    for name, value in fields.items():
        flag = name.replace("_", "-")
        words += (
            [f"--{'' if value else 'no-'}{flag}"] if isinstance(value, bool) else [f"--{flag}", str(value)]
        )
    return shlex.join(words)
