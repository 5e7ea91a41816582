"""The loopback HTTP server of the proxy. Each trial has its own base URL, which contains its token."""

import re
import secrets
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple

import msgspec

from gate.core.errors import InputError
from gate.core.limits import MAX_FILE_BYTES, MB

# Anthropic's SDK appends /v1 to a base URL and OpenAI's does not, so one URL serves both.
_TARGET = re.compile(r"/(?P<token>[^/?]*)(?:/v1(?=/))*/?(?P<path>[^?]*)")
_SHUTDOWN_POLL_SECONDS = 0.01


class ProxyRequest(NamedTuple):
    method: str
    path: str  # relative to the base URL, without its query
    headers: Mapping[str, str]  # names are in lower case
    content: bytes


class ProxyResponse(NamedTuple):
    status: int
    content: bytes
    content_type: str = "application/json"

    @classmethod
    def from_error(cls, status: int, message: str) -> ProxyResponse:
        return cls(status, msgspec.json.encode({"error": {"message": f"gate: {message}", "type": "gate_proxy_error"}}))


class ProxyAccess(NamedTuple):
    base_url: str
    api_key: str


type RequestHandler = Callable[[ProxyRequest], ProxyResponse]


class _HttpHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1
    server: ProxyServer

    def log_message(self, format: str, *args: Any) -> None:
        """Log nothing: a request line contains a token."""

    def handle_expect_100(self) -> bool:
        super().handle_expect_100()
        self.wfile.flush()
        return True

    def do_POST(self) -> None:
        response = self._handle_request()
        self.send_response(response.status)
        self.send_header("Content-Type", response.content_type)
        self.send_header("Content-Length", str(len(response.content)))
        if response.status >= 400:
            self.send_header("X-Should-Retry", "false")  # the gate has already retried
            self.send_header("Connection", "close")  # the request's body may be unread
        self.end_headers()
        self.wfile.write(response.content)

    do_GET = do_PUT = do_PATCH = do_DELETE = do_POST

    def _handle_request(self) -> ProxyResponse:
        length = self.headers.get("Content-Length", "0")
        if "Transfer-Encoding" in self.headers or not length.isdecimal():
            return ProxyResponse.from_error(411, "the request needs a Content-Length")
        if int(length) > MAX_FILE_BYTES:
            return ProxyResponse.from_error(413, f"the request is over the limit of {MAX_FILE_BYTES // MB} MB")
        content, target = self.rfile.read(int(length)), _TARGET.match(self.path)
        if not (target and (handle_request := self.server.handlers.get(target["token"]))):
            return ProxyResponse.from_error(401, "this base URL belongs to no running trial. Each trial has its own")
        headers = {name.lower(): value for name, value in self.headers.items()}
        return handle_request(ProxyRequest(self.command, target["path"].rstrip("/"), headers, content))


class ProxyServer(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self) -> None:
        try:
            super().__init__(("127.0.0.1", 0), _HttpHandler)
        except OSError as error:
            cause = f"--replay cannot listen on 127.0.0.1 ({error.strerror})"
            raise InputError(cause, "Allow loopback connections, or omit --replay.") from None
        self.handlers: dict[str, RequestHandler] = {}  # by token
        threading.Thread(target=self.serve_forever, args=(_SHUTDOWN_POLL_SECONDS,), daemon=True).start()

    def finish_request(self, request: Any, client_address: Any) -> None:
        with suppress(ConnectionError):  # a program that times out is killed
            super().finish_request(request, client_address)

    @contextmanager
    def grant_access(self, handle_request: RequestHandler) -> Iterator[ProxyAccess]:
        """Route the requests with a new token to `handle_request`, until the block exits."""
        token = f"gate-{secrets.token_hex(16)}"
        self.handlers[token] = handle_request
        try:
            yield ProxyAccess(f"http://127.0.0.1:{self.server_port}/{token}/v1", token)
        finally:
            del self.handlers[token]

    def close(self) -> None:
        self.shutdown()
        self.server_close()
