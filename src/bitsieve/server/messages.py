"""Bodies of requests and answers. One definition both checks a body and describes it in OpenAPI."""

import struct
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from msgspec import Meta, Struct

from bitsieve.errors import InputError
from bitsieve.search.filters import MAX_DEPTH
from bitsieve.server import settings as limits

Vector = Annotated[list[float] | bytes, Meta(description="Numbers, or little-endian float32 in base64.")]
Vectors = Annotated[list[Vector], Meta(max_length=limits.MAX_ROWS)]
Text = Annotated[str, Meta(max_length=limits.MAX_TEXT_LENGTH)]
Texts = Annotated[list[Text], Meta(max_length=limits.MAX_TEXTS)]
Ids = Annotated[list[int | str], Meta(max_length=limits.MAX_ROWS)]
Records = Annotated[list[dict[str, Any] | None], Meta(max_length=limits.MAX_ROWS)]
Where = Annotated[dict[str, Any], Meta(description=f"A filter, at most {MAX_DEPTH} deep.")]
Model = Annotated[str, Meta(description="The vectors' model. Required once the index has swapped models.")]
AsBase64 = Annotated[bool, Meta(description="Return vectors as little-endian float32 in base64.")]


class Body(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """A misspelt `where` must not pass for no filter."""


class Search(Body):
    """Give one of vector, vectors, text and texts."""

    vector: Vector | None = None
    vectors: Annotated[list[Vector], Meta(max_length=limits.MAX_QUERIES)] | None = None
    text: Text | None = None
    texts: Texts | None = None
    k: Annotated[int, Meta(ge=1, le=limits.MAX_K)] = 10
    where: Where | None = None
    model: Model | None = None
    recall: Annotated[float, Meta(gt=0, le=1)] | None = None
    shortlist: Annotated[int, Meta(ge=0, le=limits.MAX_SHORTLIST)] | None = None
    probes: Annotated[int, Meta(ge=1, le=2**20)] | None = None
    with_metadata: bool = False
    with_vectors: bool = False
    base64: AsBase64 = False


class Found(Body):
    """Best first. For a batch, each field has a list for each query."""

    ids: list[int | str | list[int | str]]
    scores: list[float | list[float]]
    metadata: list[Any] | None = None
    vectors: list[Any] | None = None


class Write(Body):
    """Give vectors, or texts if the index has an embedder."""

    vectors: Vectors | None = None
    texts: Texts | None = None
    ids: Ids | None = None
    metadata: Records | None = None
    model: Model | None = None


class Written(Body):
    ids: list[int | str]


class Delete(Body):
    """Give ids or where."""

    ids: Ids | None = None
    where: Where | None = None


class Count(Body):
    count: int


class Get(Body):
    ids: Ids
    with_vectors: bool = True
    base64: AsBase64 = False


class Rows(Body):
    vectors: list[Vector] | None
    metadata: list[dict[str, Any]]
    model: str | None


class Recompress(Body):
    """Without a plan, the present one is fitted again. The stored precision is never lowered."""

    plan: dict[str, Any] | None = None


class Migrate(Body):
    """Starts a migration, or without fields resumes the one under way."""

    model: str | None = None
    dim: int | None = None
    plan: dict[str, Any] | None = None


class Migrating(Body):
    model: str
    dim: int
    as_of: int


class Pending(Body):
    """The first of the ids that lack a vector. Pass `as_of` on to /migration/add."""

    ids: list[int | str]
    count: int
    as_of: int


class NewVectors(Body):
    """Ids that were rewritten after `as_of` stay pending."""

    vectors: Vectors
    ids: Ids
    as_of: Annotated[int, Meta(ge=0)]
    model: str | None = None


class DualWrite(Body):
    old_vectors: Vectors
    new_vectors: Vectors
    ids: Ids
    metadata: Records | None = None


class Problem(Body):
    """`type` names the class of a bitsieve error."""

    error: str
    type: str | None = None


def packed(vectors: Sequence[list[float] | bytes], dim: int) -> bytes:
    """Rows of float32. Only arrays reach the index, which would take a string for a path."""
    parts = []
    for number, vector in enumerate(vectors):
        try:
            data = vector if isinstance(vector, bytes) else struct.pack(f"<{len(vector)}f", *vector)
        except OverflowError:
            raise InputError(f"vector {number} has a value too large for float32") from None
        if len(data) != 4 * dim:
            raise InputError(f"vector {number} has {len(data) / 4:g} dimensions, but the index has {dim}")
        parts.append(data)
    return b"".join(parts)


def unpacked(data: bytes, dim: int) -> np.ndarray:
    return np.frombuffer(bytearray(data), "<f4").reshape(-1, dim)


def matrix(vectors: Sequence[list[float] | bytes], dim: int) -> np.ndarray:
    return unpacked(packed(vectors, dim), dim)


def listed(vectors: np.ndarray, base64: bool) -> list[Any]:
    """Nested lists in which each vector is a list of numbers, or the bytes that JSON gives as base64."""
    rows = vectors.astype("<f4", copy=False)
    return (rows.view(f"V{4 * rows.shape[-1]}")[..., 0] if base64 else rows).tolist()


def check_returned(rows: int, dim: int) -> None:
    if rows * dim > limits.MAX_RETURNED_VALUES:
        raise InputError(f"one answer holds at most {limits.MAX_RETURNED_VALUES // dim:,} vectors")


def shallow(records: list[Any] | None) -> list[Any] | None:
    """Refuse metadata that could be stored but might be too deep to send back."""
    level = records or []
    for _ in range(MAX_DEPTH + 1):
        level = [
            item
            for value in level
            if isinstance(value, dict | list)
            for item in (value.values() if isinstance(value, dict) else value)
        ]
    if level:
        raise InputError(f"metadata may nest {MAX_DEPTH} deep")
    return records
