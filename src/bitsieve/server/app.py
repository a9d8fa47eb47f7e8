"""The ASGI application."""

import contextlib
from collections.abc import AsyncIterator
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import HTMLResponse, JSONResponse, PlainTextResponse
from fastapi.staticfiles import StaticFiles
from prometheus_client import generate_latest
from starlette.exceptions import HTTPException

from bitsieve import web
from bitsieve.plan import DEFAULT_RECALL
from bitsieve.server import board
from bitsieve.server.api import Api
from bitsieve.server.gate import Gate
from bitsieve.server.metrics import Reading
from bitsieve.server.monitor import Monitor
from bitsieve.server.quality import Judged, load_judged
from bitsieve.server.routes import add_migration_routes, add_row_routes
from bitsieve.server.service import Service
from bitsieve.server.settings import Settings

_DOCS_POLICY = "default-src 'self' 'unsafe-inline' data:"


def create_app(
    index: Any, settings: Settings | None = None, folder: Path | None = None, judged: Judged | None = None
) -> Gate:
    """Serve an `Index` or a `Cluster`. The caller closes it.

    The workers of one server share a private `folder`, and the `judged` queries that were read for them.
    """
    settings, cleanup = settings or Settings(), contextlib.ExitStack()
    folder = folder or cleanup.enter_context(board.private_folder())
    service = Service(index, settings, folder)
    monitor = Monitor(service, judged or load_judged(settings, index))
    service.warm_up()

    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with cleanup:
            cleanup.callback(service.close)
            monitor.start()
            cleanup.callback(monitor.stop)
            yield

    app = FastAPI(title="bitsieve", version=version("bitsieve"), lifespan=lifespan, openapi_url=None)
    api = Api(app, service)
    add_row_routes(api, service)
    add_migration_routes(api, service)
    _add_status_routes(app, api, service, monitor)
    _add_pages(app, api)

    @app.exception_handler(HTTPException)
    async def refuse(_: Request, error: HTTPException) -> Response:
        return JSONResponse({"error": error.detail}, error.status_code, error.headers)

    return Gate(app, service, monitor.start)


def _add_status_routes(app: FastAPI, api: Api, service: Service, monitor: Monitor) -> None:
    def info() -> dict[str, Any]:
        return service.on_active(lambda index: index.info())

    @api.route("GET", "/health")
    def health() -> dict[str, str]:
        """Whether the index can be read. Needs no token."""
        service.on_active(len)
        return {"status": "ok"}

    @api.route("GET", "/stats")
    def stats() -> dict[str, Any]:
        """All that the dashboard shows."""
        now = info()
        return {
            "name": service.opened.path.name,
            "info": now,
            "target": now["plan"]["recall"] or (DEFAULT_RECALL if now["plan"]["shortlist"] is None else None),
            "read_only": service.settings.read_only,
            "monitored": service.settings.monitor_cpu > 0,
            "figures": monitor.figures(),
            "history": monitor.history(),
        }

    @app.get("/metrics", response_class=PlainTextResponse, operation_id="metrics")
    def metrics() -> Response:
        """For Prometheus, summed over all workers."""
        reading = Reading(service.counters.totals(), monitor.figures(), info())
        return Response(generate_latest(reading), media_type="text/plain; version=0.0.4")


def _add_pages(app: FastAPI, api: Api) -> None:
    dashboard = web.page("bitsieve serve", files("bitsieve.server") / "page", "dashboard", {}, live=True)
    docs = get_swagger_ui_html(
        openapi_url="openapi.json",
        title="bitsieve API",
        swagger_js_url="docs/swagger-ui-bundle.js",
        swagger_css_url="docs/swagger-ui.css",
        swagger_favicon_url="data:,",
        swagger_ui_parameters={"validatorUrl": None},
    ).body
    pages = {
        "/": lambda _: HTMLResponse(dashboard),
        "/docs": lambda _: HTMLResponse(docs, headers={"Content-Security-Policy": _DOCS_POLICY}),
        "/openapi.json": lambda _: JSONResponse(api.openapi()),
    }
    for path, page in pages.items():
        app.add_route(path, page, include_in_schema=False)
    app.mount("/docs", StaticFiles(packages=[("fastapi_swagger", "resources")]))
