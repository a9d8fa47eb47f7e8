"""What an `Index` and a `Cluster` share: both hold one model's vectors, and check input against it."""

import contextlib
from abc import ABC, abstractmethod
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import numpy as np
import pyarrow as pa

from bitsieve.errors import InputError, ModelError
from bitsieve.index.validation import check_id_type
from bitsieve.readers import read_ids, read_matrix


class Pinned(ABC):
    path: Path
    dim: int
    model: str | None

    @property
    @abstractmethod
    def id_type(self) -> str | None: ...

    @abstractmethod
    def contains(self, ids: Any) -> np.ndarray: ...

    @abstractmethod
    def close(self) -> None: ...

    def require_model(self, model: str | None) -> None:
        if model is not None and model != self.model:
            held = "an unnamed model" if self.model is None else f"model {self.model!r}"
            raise ModelError(f"{self.path} holds vectors of {held}, not of {model!r}")

    def _ids(self, ids: Any) -> pa.Array:
        expected = self.id_type
        column = read_ids(ids, expected)
        check_id_type(column, expected)
        return column

    def _queries(self, queries: Any) -> np.ndarray:
        """Contiguous float32: (dim,) for one bare query, and otherwise (n, dim)."""
        if type(queries) is list and queries and type(queries[0]) is float:  # as embedding services give them
            with contextlib.suppress(ValueError, TypeError):  # the readers say what is wrong
                queries = array if (array := np.array(queries)).dtype.kind == "f" else queries
        bare = type(queries) is np.ndarray and queries.ndim == 1 and queries.dtype.kind == "f"
        matrix = read_matrix(queries[None] if bare and len(queries) else queries)
        if matrix.shape[1] != self.dim and len(matrix):
            raise InputError(f"the query has {matrix.shape[1]} dimensions, but the index has {self.dim}")
        flat = isinstance(queries, list | tuple) and len(queries) > 0 and np.ndim(queries[0]) == 0
        matrix = matrix.reshape(-1, self.dim)
        matrix = matrix if matrix.flags.aligned and matrix.flags.c_contiguous else matrix.copy()
        return matrix[0] if len(matrix) == 1 and (flat or getattr(queries, "ndim", 2) == 1) else matrix

    def __bool__(self) -> bool:
        return True

    def __contains__(self, id: Any) -> bool:
        try:
            return bool(self.contains([id])[0])
        except InputError:  # not an id that this index could hold
            return False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self.close()
