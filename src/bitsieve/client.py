"""A client for `bitsieve serve`, with the methods of `Index`."""

import base64
import json
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pyarrow as pa

from bitsieve import errors
from bitsieve.extras import require
from bitsieve.index.hits import Hits
from bitsieve.plan import Plan, as_plan
from bitsieve.readers import read, read_ids, read_matrix
from bitsieve.server import dates


class ServerError(errors.Error):
    """The server refused for a reason of its own, such as overload. No `status` means no answer."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


def _encoded(vectors: np.ndarray) -> list[str]:
    return [base64.b64encode(row.tobytes()).decode() for row in vectors.astype("<f4", copy=False)]


def _decoded(encoded: list[Any]) -> np.ndarray:
    """From nested lists of base64 vectors."""
    texts = np.array(encoded, object)
    data = bytearray().join(map(base64.b64decode, texts.flat))
    return np.frombuffer(data, "<f4").reshape(*texts.shape, -1 if data else 0)


def _rows(vectors: Any, ids: Any, metadata: Any = None, **columns: Any) -> dict[str, Any]:
    """Files are read here, never by the server."""
    rows: dict[str, list[Any]] = {"vectors": [], "ids": [], "metadata": []}
    for batch in read(vectors, ids=ids, metadata=metadata, **columns):
        records = batch.metadata
        if isinstance(records, pa.Table):  # where null means missing
            records = [{k: v for k, v in row.items() if v is not None} for row in records.to_pylist()]
        rows["vectors"] += _encoded(batch.vectors)
        rows["ids"] += [] if batch.ids is None else batch.ids.to_pylist()
        rows["metadata"] += records or [None] * len(batch.vectors)
    unnamed = rows["vectors"] and not rows["ids"]
    return rows | {
        "ids": None if unnamed else rows["ids"],
        "metadata": rows["metadata"] if any(rows["metadata"]) else None,
    }


def _id_array(ids: list[Any]) -> np.ndarray:
    array = np.array(ids, object)
    return array if array.size and isinstance(array.flat[0], str) else array.astype(np.int64)


def _plan(plan: Plan | None) -> dict[str, Any] | None:
    return None if plan is None else as_plan(plan).to_dict()


class Client:
    """`model` names the model of the vectors that it sends. Threads may share a client.

    Each call is one request, so a write is all or nothing, and must keep to the server's limits.
    """

    def __init__(
        self, url: str, *, token: str | None = None, model: str | None = None, timeout: float | None = 300
    ) -> None:
        self._httpx, self.model = require("httpx", "client"), model
        self._decode = require("msgspec", "client").json.decode
        headers = {"Content-Type": "application/json"} | (
            {"Authorization": f"Bearer {token}"} if token else {}
        )
        self._http = self._httpx.Client(base_url=url, headers=headers, timeout=timeout)

    def _call(self, method: str, path: str, **fields: Any) -> Any:
        given = {name: value for name, value in fields.items() if value is not None}
        try:
            body = json.dumps(given, default=dates.json_value, allow_nan=False) if method == "POST" else None
        except (TypeError, ValueError, RecursionError) as error:
            raise errors.InputError(f"this cannot be sent as JSON: {error}") from None
        try:
            response = self._http.request(method, path, content=body)
        except self._httpx.HTTPError as error:
            raise ServerError(f"the server did not answer: {error}") from error
        if response.headers.get("content-type") != "application/json":
            raise ServerError(
                f"the answer ({response.status_code}) is not from bitsieve", response.status_code
            )
        answer = self._decode(response.content)
        if response.is_success:
            return dates.untagged(answer, strict=False) if dates.MARK in response.content else answer
        kind = getattr(errors, answer.get("type", ""), None)
        if isinstance(kind, type) and issubclass(kind, errors.Error):
            raise kind(answer["error"])
        raise ServerError(answer.get("error", response.reason_phrase), response.status_code)

    def search(self, queries: Any, k: int = 10, **options: Any) -> Hits:
        """As `Index.search`, with its where, recall, shortlist, probes, model, metadata and vectors."""
        encoded = _encoded(read_matrix(queries))
        flat = isinstance(queries, list | tuple) and len(queries) > 0 and np.isscalar(queries[0])
        single = len(encoded) == 1 and (flat or getattr(queries, "ndim", 2) == 1)
        return self._search({"vector": encoded[0]} if single else {"vectors": encoded}, k, **options)

    def search_text(self, texts: str | list[str], k: int = 10, **options: Any) -> Hits:
        """The server embeds the text, if its index has an embedder."""
        return self._search({"text" if isinstance(texts, str) else "texts": texts}, k, **options)

    def _search(
        self,
        query: dict[str, Any],
        k: int,
        model: str | None = None,
        metadata: bool = False,
        vectors: bool = False,
        **settings: Any,
    ) -> Hits:
        wanted = {"with_metadata": metadata, "with_vectors": vectors, "base64": vectors}
        found = self._call("POST", "/search", **query, k=k, model=model or self.model, **wanted, **settings)
        hits = Hits(_id_array(found["ids"]), np.array(found["scores"], np.float32), found.get("metadata"))
        hits.vectors = _decoded(found["vectors"]) if vectors else None
        return hits

    def add(self, vectors: Any, *, ids: Any = None, model: str | None = None, **options: Any) -> np.ndarray:
        return self._write("/add", _rows(vectors, ids, **options), model)

    def upsert(
        self, vectors: Any, *, ids: Any = None, model: str | None = None, **options: Any
    ) -> np.ndarray:
        return self._write("/upsert", _rows(vectors, ids, **options), model)

    def _write(self, path: str, rows: dict[str, Any], model: str | None) -> np.ndarray:
        return _id_array(self._call("POST", path, **rows, model=model or self.model)["ids"])

    def delete(self, ids: Any = None, *, where: Mapping[str, Any] | None = None) -> int:
        listed = None if ids is None else read_ids(ids).to_pylist()
        return self._call("POST", "/delete", ids=listed, where=where)["count"]

    def get(self, ids: Any) -> np.ndarray:
        rows = self._call("POST", "/get", ids=read_ids(ids).to_pylist(), base64=True)
        if self.model not in (None, rows["model"]):
            raise errors.ModelError(f"the index holds vectors of {rows['model']!r}, not of {self.model!r}")
        vectors = _decoded(rows["vectors"])
        return vectors[0] if isinstance(ids, str | int | np.integer) else vectors

    def get_metadata(self, ids: Any) -> list[dict[str, Any]]:
        return self._call("POST", "/get", ids=read_ids(ids).to_pylist(), with_vectors=False)["metadata"]

    def info(self) -> dict[str, Any]:
        return self._call("GET", "/info")

    def compact(self) -> None:
        self._call("POST", "/compact")

    def recompress(self, plan: Plan | None = None) -> None:
        self._call("POST", "/recompress", plan=_plan(plan))

    def migrate(
        self, model: str | None = None, dim: int | None = None, *, plan: Plan | None = None
    ) -> "RemoteMigration":
        return RemoteMigration(
            self, **self._call("POST", "/migration", model=model, dim=dim, plan=_plan(plan))
        )

    def close(self) -> None:
        self._http.close()

    def __len__(self) -> int:
        return self.info()["rows"]

    def __bool__(self) -> bool:
        return True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class RemoteMigration:
    """Made by `Client.migrate`, with the methods of `Migration`."""

    def __init__(self, client: Client, model: str, dim: int, as_of: int) -> None:
        self._call, self.model, self.dim, self.as_of = client._call, model, dim, as_of

    def pending(self) -> np.ndarray:
        """At most 100,000 ids: ask again until there are none."""
        answer = self._call("GET", "/migration/pending")
        self.as_of = answer["as_of"]
        return _id_array(answer["ids"])

    def add(self, vectors: Any, *, ids: Any = None, **columns: Any) -> int:
        rows = _rows(vectors, ids, **columns) | {"metadata": None}
        return self._call("POST", "/migration/add", **rows, as_of=self.as_of, model=self.model)["count"]

    def upsert(self, old_vectors: Any, new_vectors: Any, *, ids: Any, metadata: Any = None) -> None:
        rows = _rows(old_vectors, ids, metadata)
        both = {"old_vectors": rows.pop("vectors"), "new_vectors": _encoded(read_matrix(new_vectors))}
        self._call("POST", "/migration/upsert", **both, **rows)

    def swap(self) -> None:
        self._call("POST", "/migration/swap")

    def rollback(self) -> None:
        self._call("POST", "/migration/rollback")

    def finish(self) -> None:
        self._call("POST", "/migration/finish")
