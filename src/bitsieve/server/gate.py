"""The outermost ASGI layer: admits, measures, and answers `POST /search` without the framework."""

import asyncio
from collections.abc import Callable
from time import perf_counter

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from bitsieve.server.access import Access
from bitsieve.server.service import Service
from bitsieve.server.settings import BODY_SECONDS, MAX_BODY_BYTES, MAX_HELD_BYTES
from bitsieve.server.wire import Refusal, log, problem

_JSON = (b"content-type", b"application/json")
_SAFETY = [(b"x-content-type-options", b"nosniff"), (b"x-frame-options", b"DENY")]
_ADVICE = {401: [(b"www-authenticate", b"Bearer")], 429: [(b"retry-after", b"1")]}
_TOO_LARGE = f"a body may have {MAX_BODY_BYTES:,} bytes"
_BUSY = "the server is busy; try again shortly"


class Gate:
    def __init__(self, app: ASGIApp, service: Service, start_monitor: Callable[[], None]) -> None:
        self._app, self._service, self._access = app, service, Access(service.settings)
        # Apart, so that writes that wait for a compaction shut out neither searches nor health checks.
        most = service.settings.max_pending
        self._places = {"search": most, "data": max(1, most // 4), "status": max(16, most // 4)}
        self._room, self._start_monitor = MAX_HELD_BYTES, start_monitor

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        start, path, headers = perf_counter(), scope["path"], dict(scope["headers"])
        if scope.get("root_path"):  # mounted in another application, which passes on no lifespan
            path = path.removeprefix(scope["root_path"])
            self._start_monitor()
        kind = "status" if scope["method"] != "POST" else "search" if path == "/search" else "data"
        held, answer = 0, None
        self._places[kind] -= 1
        try:
            self._access.check(scope["method"], path, headers)
            size = 0 if kind == "status" else _declared_size(headers)
            if size > MAX_BODY_BYTES:
                raise Refusal(413, _TOO_LARGE)
            # Large bodies leave half of the room to small ones.
            if self._places[kind] < 0 or self._room - size < (size > 1 << 20) * MAX_HELD_BYTES // 2:
                raise Refusal(429, _BUSY)
            held, self._room = size, self._room - size
            body = await _read(receive) if size else b""
            held, self._room = len(body), self._room + size - len(body)
            if kind == "search":
                status, answer = 200, await self._service.search(body)
            else:
                status = await self._delegate({**scope, "body": body}, receive, send)
        except Exception as error:
            status, answer = problem(error, self._service.opened)
        finally:
            self._places[kind] += 1
            self._room += held
        self._service.counters.count(kind, status, perf_counter() - start)
        if answer is not None:
            fields = [_JSON, (b"content-length", b"%d" % len(answer)), *_ADVICE.get(status, ())]
            await send({"type": "http.response.start", "status": status, "headers": fields})
            await send({"type": "http.response.body", "body": answer})

    async def _delegate(self, scope: Scope, receive: Receive, send: Send) -> int:
        status = 500

        async def watched(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status, message["headers"] = message["status"], [*message["headers"], *_SAFETY]
            await send(message)

        try:
            await self._app(scope, receive, watched)
        except Exception:  # Starlette has answered 500, and raises again for the log
            log.exception("a request failed")
        return status


def _declared_size(headers: dict[bytes, bytes]) -> int:
    return MAX_BODY_BYTES if b"transfer-encoding" in headers else int(headers.get(b"content-length", 0))


async def _read(receive: Receive) -> bytes:
    parts, size = [], 0
    try:
        async with asyncio.timeout(BODY_SECONDS):
            while (message := await receive())["type"] == "http.request":
                parts.append(message.get("body", b""))
                if (size := size + len(parts[-1])) > MAX_BODY_BYTES:
                    raise Refusal(413, _TOO_LARGE)
                if not message.get("more_body"):
                    return b"".join(parts)
    except TimeoutError:
        raise Refusal(408, f"the body did not arrive within {BODY_SECONDS} seconds") from None
    raise Refusal(400, "the connection closed before the body ended")
