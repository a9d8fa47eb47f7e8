"""FastAPI routes whose bodies are msgspec messages."""

import asyncio
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
from fastapi import FastAPI, Request, Response

from bitsieve.server.messages import Problem
from bitsieve.server.service import Service
from bitsieve.server.wire import Refusal, decode, encode, problem

Handler = TypeVar("Handler", bound=Callable[..., Any])
JSON = "application/json"


class Api:
    """A handler takes its body, if it has one, and runs on a thread. Its annotations become its OpenAPI."""

    def __init__(self, app: FastAPI, service: Service) -> None:
        self._app, self._service = app, service
        self._schemas: dict[str, Any] = {}

    def route(self, method: str, path: str, writes: bool = False) -> Callable[[Handler], Handler]:
        def register(handler: Handler) -> Handler:
            signature = inspect.signature(handler)
            body = next((parameter.annotation for parameter in signature.parameters.values()), None)

            def answer(data: bytes) -> Response:
                try:
                    if writes and self._service.settings.read_only:
                        raise Refusal(403, "this server is read-only")
                    status, content = 200, encode(handler(decode(data, body)) if body else handler())
                except Exception as error:
                    status, content = problem(error, self._service.opened)
                return Response(content, status, media_type=JSON)

            async def endpoint(request: Request) -> Response:
                # Writes take turns anyway. On one thread, those that wait use up no thread of the readers'.
                pool = self._service.writer if writes else None
                return await asyncio.get_running_loop().run_in_executor(pool, answer, request.scope["body"])

            self.describe(method, path, endpoint, handler, body, signature.return_annotation)
            return handler

        return register

    def describe(self, method: str, path: str, endpoint: Any, handler: Any, body: Any, answer: Any) -> None:
        responses = {
            "200": {"description": "Done.", **self._content(answer)},
            "4XX": {"description": "Refused. Nothing was written.", **self._content(Problem)},
            "5XX": {"description": "The index could not be read or written.", **self._content(Problem)},
        }
        self._app.add_api_route(
            path,
            endpoint,
            methods=[method],
            name=handler.__name__,
            operation_id=handler.__name__,
            description=inspect.getdoc(handler),
            response_class=Response,
            response_model=None,
            openapi_extra={"responses": responses}
            | ({"requestBody": {"required": True, **self._content(body)}} if body else {}),
        )

    def _content(self, kind: Any) -> dict[str, Any]:
        (schema,), schemas = msgspec.json.schema_components(
            [kind], ref_template="#/components/schemas/{name}"
        )
        self._schemas |= schemas
        return {"content": {JSON: {"schema": schema}}}

    def openapi(self) -> dict[str, Any]:
        document = self._app.openapi() | {"components": {"schemas": self._schemas}}
        if self._service.settings.token:
            document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
            document["security"] = [{"token": []}]
        return document
