"""The report's page, served on loopback, with any setting measured on request."""

import json
import threading
from dataclasses import replace
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import TYPE_CHECKING, Any

from bitsieve.errors import Error, InputError
from bitsieve.plan import Plan, whole_number

if TYPE_CHECKING:
    from bitsieve.tuning.bench import Bench
    from bitsieve.tuning.report import Report

MAX_BODY_BYTES = 4096
MAX_SHORTLIST = 10_000
_FIELDS = ("encoding", "dims", "bits", "code_bytes", "center", "rotate")


class LiveServer(ThreadingHTTPServer):
    """Port 0 takes any free one."""

    def __init__(self, report: "Report", bench: "Bench", port: int = 0) -> None:
        try:
            super().__init__(("127.0.0.1", whole_number("port", port, 0, 65535)), _Handler)
        except OSError as error:
            raise InputError(f"cannot listen on port {port}: {error.strerror}") from None
        self._report, self._bench, self._busy = report, bench, threading.Lock()
        self.page = report.to_html(live=True).encode(errors="backslashreplace")
        port_part = "" if self.server_port == 80 else f":{self.server_port}"
        self.hosts = [f"{name}{port_part}" for name in ("127.0.0.1", "localhost")]
        self.url = f"http://{self.hosts[0]}/"

    def measure(self, request: Any) -> dict[str, Any]:
        fields = request.get("plan") if isinstance(request, dict) else None
        if not isinstance(fields, dict) or not fields.keys() <= set(_FIELDS):
            raise InputError(f"send a shortlist and a plan with some of: {', '.join(_FIELDS)}")
        depth = whole_number("shortlist", request.get("shortlist", 0), 0, MAX_SHORTLIST)
        plan = replace(Plan.from_dict(fields), partitions=0)
        with self._busy:  # one at a time, or they would spoil each other's timings
            run = self._bench.on_all_rows(plan, [depth and max(depth, self._report.goal.k)])[0]
            return self._report.live_answer(run)


class _Handler(BaseHTTPRequestHandler):
    server: LiveServer
    timeout = 30

    def do_GET(self) -> None:
        if self._admitted("/"):
            self._send(HTTPStatus.OK, self.server.page, "text/html; charset=utf-8")

    def do_POST(self) -> None:
        if not self._admitted("/trial"):
            return
        length = self.headers.get("Content-Length", "")
        if self.headers.get_content_type() != "application/json":
            self._refuse(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "send application/json")
        elif not (length.isdecimal() and len(length) < 9 and int(length) <= MAX_BODY_BYTES):
            self._refuse(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"send at most {MAX_BODY_BYTES} bytes")
        else:
            try:
                answer = self.server.measure(json.loads(self.rfile.read(int(length))))
            except (Error, ValueError, RecursionError) as error:
                self._refuse(HTTPStatus.BAD_REQUEST, str(error))
            else:
                self._send(HTTPStatus.OK, json.dumps(answer).encode())

    def _admitted(self, path: str) -> bool:
        """Another site can reach loopback through the user's browser, even under a name of its own."""
        host = self.headers.get("Host", "").lower()
        if host not in self.server.hosts or self.headers.get("Origin") not in (None, f"http://{host}"):
            self._refuse(HTTPStatus.FORBIDDEN, f"open this page at {self.server.url}")
        elif self.path.partition("?")[0] != path:
            self._refuse(HTTPStatus.NOT_FOUND, "there is nothing at this address")
        else:
            return True
        return False

    def _refuse(self, status: HTTPStatus, message: str) -> None:
        self._send(status, json.dumps({"error": message}).encode())

    def _send(self, status: HTTPStatus, body: bytes, kind: str = "application/json") -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("X-Frame-Options", "DENY")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass
