"""`Plan`: how an index encodes, stores and searches its rows."""

import json
from dataclasses import asdict, dataclass, fields
from numbers import Integral, Real
from typing import Any, Literal

from bitsieve.errors import InputError

DEFAULT_RECALL = 0.95
RESCORE_FORMATS = ("float32", "float16", "int8", None)


def whole_number(name: str, value: Any, least: int, most: int = 2**31 - 1) -> int:
    if isinstance(value, bool) or not isinstance(value, (int, Integral)) or not least <= int(value) <= most:
        raise InputError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}")
    return int(value)


def check_search_settings(recall: Any, shortlist: Any, probes: Any) -> None:
    if recall is not None:
        if isinstance(recall, bool) or not isinstance(recall, Real) or not 0 < float(recall) <= 1:
            raise InputError(f"recall must be above 0 and at most 1, not {recall!r}")
        if shortlist is not None or probes is not None:
            raise InputError("give either recall, or shortlist and probes, not both")
    if shortlist is not None:
        whole_number("shortlist", shortlist, 0)
    if probes is not None:
        whole_number("probes", probes, 1)


@dataclass(frozen=True)
class Plan:
    """A frozen value that round-trips through JSON. A field left at None takes the encoding's default."""

    encoding: str = "auto"
    dims: int | None = None
    bits: int | None = None
    code_bytes: int | None = None
    center: bool | None = None
    rotate: bool | Literal["learned"] | None = None
    rescore: str | None = "float32"
    partitions: int | Literal["auto"] = "auto"
    spill: float | None = None
    recall: float | None = None
    shortlist: int | None = None
    probes: int | None = None

    def __post_init__(self) -> None:
        check_search_settings(self.recall, self.shortlist, self.probes)
        counts = {"dims": 1, "bits": 1, "code_bytes": 1, "shortlist": 0, "probes": 1}
        if self.partitions != "auto":
            object.__setattr__(self, "partitions", whole_number("partitions", self.partitions, 0, 2**20))
        for name, least in counts.items():
            if getattr(self, name) is not None:
                object.__setattr__(self, name, whole_number(name, getattr(self, name), least))
        if self.spill is not None and not (isinstance(self.spill, Real) and 0 <= self.spill <= 1):
            raise InputError(f"spill must be a share from 0 to 1, not {self.spill!r}")
        for name in ("recall", "spill"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, float(getattr(self, name)))
        choices: dict[str, tuple[Any, ...]] = {
            "center": (True, False, None),
            "rotate": (True, False, "learned", None),
            "rescore": RESCORE_FORMATS,
        }
        for name, allowed in choices.items():
            if getattr(self, name) not in allowed:
                raise InputError(f"{name} must be one of {allowed}, not {getattr(self, name)!r}")
        if not isinstance(self.encoding, str):
            raise InputError(f"encoding must be a name, not {self.encoding!r}")
        if self.rescore is None and self.shortlist:
            raise InputError("a shortlist needs rows to rescore, and rescore=None stores none")

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2)

    @classmethod
    def from_dict(cls, values: Any) -> "Plan":
        known = [field.name for field in fields(cls)]
        if not isinstance(values, dict):
            raise InputError(f"a plan is an object with some of these fields: {', '.join(known)}")
        if unknown := [name for name in values if name not in known]:
            raise InputError(f"unknown plan field {unknown[0]!r}; the fields are {', '.join(known)}")
        return cls(**values)

    @classmethod
    def from_json(cls, text: str | bytes) -> "Plan":
        try:
            values = json.loads(text)
        except ValueError as error:
            raise InputError(f"the plan is not valid JSON: {error}") from None
        return cls.from_dict(values)


def as_plan(plan: Plan | dict[str, Any] | None) -> Plan:
    """A plan from itself, from the dict in `info()`, or the default."""
    return plan if isinstance(plan, Plan) else Plan.from_dict({} if plan is None else plan)
