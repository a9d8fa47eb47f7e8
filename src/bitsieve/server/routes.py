"""Reading and writing rows, upkeep and migration."""

from typing import Any

from fastapi import Request, Response

from bitsieve.errors import InputError, ModelError
from bitsieve.index.index import Index
from bitsieve.index.migration import Migration
from bitsieve.plan import Plan
from bitsieve.server import dates
from bitsieve.server import messages as m
from bitsieve.server.api import JSON, Api
from bitsieve.server.messages import matrix, shallow
from bitsieve.server.service import Service
from bitsieve.server.settings import MAX_RESULTS
from bitsieve.text.indexing import TEXT_COLUMNS


def _plan(fields: dict[str, Any] | None) -> Plan | None:
    return None if fields is None else Plan.from_dict(fields)


def _with_texts(index: Any, texts: list[str], records: list[Any] | None) -> list[dict[str, Any]]:
    """Keep each text where a migration will look for it."""
    columns, records = index.properties[TEXT_COLUMNS], [None] * len(texts) if records is None else records
    if len(records) != len(texts):
        raise InputError(f"there are {len(texts)} texts but {len(records)} rows of metadata")
    if clash := [name for name in columns if any(name in (record or {}) for record in records)]:
        raise InputError(f"the metadata key {clash[0]!r} holds this index's text; give it in texts")
    return [(record or {}) | {columns[-1]: text} for record, text in zip(records, texts)]


def add_row_routes(api: Api, service: Service) -> None:
    async def search(request: Request) -> Response:
        """The nearest rows to one query or a batch, as vectors or as text."""
        return Response(await service.search(request.scope["body"]), media_type=JSON)

    api.describe("POST", "/search", search, search, m.Search, m.Found)  # the gate takes a shortcut to it

    def write(verb: str, body: m.Write) -> m.Written:
        if (body.vectors is None) == (body.texts is None):
            raise InputError("give either vectors or texts")

        def store(index: Any) -> m.Written:
            records = dates.untagged(shallow(body.metadata))
            if body.texts is None:
                vectors = matrix(body.vectors or [], index.dim)
            else:
                vectors = service.embed(index, body.texts, as_queries=False)
                records = _with_texts(index, body.texts, records)
            return m.Written(getattr(index, verb)(vectors, ids=body.ids, metadata=records).tolist())

        if body.texts is not None and body.model is None:
            return service.on_active(store)
        return store(service.spaces.of(body.model))

    @api.route("POST", "/add", writes=True)
    def add(body: m.Write) -> m.Written:
        """Add rows, refusing any id that exists. They are durable when the answer comes."""
        return write("add", body)

    @api.route("POST", "/upsert", writes=True)
    def upsert(body: m.Write) -> m.Written:
        """Add rows, replacing any id that exists."""
        return write("upsert", body)

    @api.route("POST", "/delete", writes=True)
    def delete(body: m.Delete) -> m.Count:
        """Delete by ids or by filter, and count the rows deleted."""
        return m.Count(
            service.on_active(lambda index: index.delete(body.ids, where=dates.untagged(body.where)))
        )

    @api.route("POST", "/get")
    def get(body: m.Get) -> m.Rows:
        """The stored vectors and metadata. An unknown id gets 404."""

        def rows(index: Any) -> m.Rows:
            m.check_returned(len(body.ids) * body.with_vectors, index.dim)
            vectors = m.listed(index.get(body.ids), body.base64) if body.with_vectors else None
            return m.Rows(vectors, dates.tagged(index.get_metadata(body.ids)), index.model)

        return service.on_active(rows)

    @api.route("GET", "/info")
    def info() -> dict[str, Any]:
        """Size, plan and model, and the progress of any migration."""
        return service.on_active(lambda index: index.info())

    @api.route("POST", "/compact", writes=True)
    def compact() -> dict[str, Any]:
        """Give back the space of deleted rows. Searches go on, and writes wait."""
        service.on_active(lambda index: index.compact())
        return info()

    @api.route("POST", "/recompress", writes=True)
    def recompress(body: m.Recompress) -> dict[str, Any]:
        """Encode the stored rows again. Searches go on, and writes wait."""
        service.on_active(lambda index: index.recompress(_plan(body.plan)))
        return info()


def add_migration_routes(api: Api, service: Service) -> None:
    def migration(*arguments: Any, **options: Any) -> Migration:
        if not isinstance(index := service.spaces.active(), Index):
            raise InputError("a sharded index migrates through `bitsieve cluster`, not over HTTP")
        return index.migrate(*arguments, **options)

    @api.route("POST", "/migration", writes=True)
    def migrate(body: m.Migrate) -> m.Migrating:
        """Start a change of embedding model, or resume the one under way."""
        started = migration(body.model, body.dim, plan=_plan(body.plan))
        return m.Migrating(started.model, started.dim, started.as_of)

    @api.route("GET", "/migration/pending")
    def pending() -> m.Pending:
        """Up to 100,000 of the ids that lack a current vector in the space that is not serving."""
        ids = (current := migration()).pending()
        return m.Pending(ids[:MAX_RESULTS].tolist(), len(ids), current.as_of)

    @api.route("POST", "/migration/add", writes=True)
    def add_new_vectors(body: m.NewVectors) -> m.Count:
        """Store the new model's vectors, and count those that were taken."""
        current = migration()
        if body.model not in (None, current.model):
            raise ModelError(f"the migration under way is to {current.model!r}, not to {body.model!r}")
        return m.Count(current.add(matrix(body.vectors, current.dim), ids=body.ids, as_of=body.as_of))

    @api.route("POST", "/migration/upsert", writes=True)
    def dual_write(body: m.DualWrite) -> m.Count:
        """Write both models' vectors in one commit."""
        current, first = migration(), next(iter(body.old_vectors), b"\0" * 4)
        old_dim = max(1, len(first) // 4 if isinstance(first, bytes) else len(first))  # the index checks it
        old, new = matrix(body.old_vectors, old_dim), matrix(body.new_vectors, current.dim)
        current.upsert(old, new, ids=body.ids, metadata=dates.untagged(shallow(body.metadata)))
        return m.Count(len(body.ids))

    def step(name: str) -> dict[str, Any]:
        getattr(migration(), name)()
        return service.on_active(lambda index: index.info())

    @api.route("POST", "/migration/swap", writes=True)
    def swap() -> dict[str, Any]:
        """Serve the new model. From now on, a request with a vector must name its model."""
        return step("swap")

    @api.route("POST", "/migration/rollback", writes=True)
    def rollback() -> dict[str, Any]:
        """Serve the old model again."""
        return step("rollback")

    @api.route("POST", "/migration/finish", writes=True)
    def finish() -> dict[str, Any]:
        """Drop the vectors of the model that is not serving."""
        return step("finish")
