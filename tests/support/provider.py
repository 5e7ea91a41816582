"""A scripted OpenAI-compatible endpoint on loopback.

    with MockProvider(lambda request: CORRECT) as provider:
        project.run_gate("run", env=provider.env)
    assert len(provider.requests) == 90

A script takes a Request. It returns the answer's text, a body from `build_completion`, or a RawResponse.
"""

import json
import threading
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from tests.support.project import CORRECT

KEY = "sk-test-0123456789abcdef"


@dataclass
class Request:
    number: int  # from 1, in order of arrival
    path: str
    headers: dict  # names in lower case
    body: dict

    @property
    def model(self):
        return self.body["model"]

    @property
    def messages(self):
        return self.body["messages"]

    @property
    def prompt(self):
        return next(message["content"] for message in reversed(self.messages) if message["role"] == "user")


@dataclass
class RawResponse:
    """A body of bytes is sent unchanged, a generator of bytes in chunks, and anything else as JSON."""

    status: int = 200
    body: object = b""
    headers: dict = field(default_factory=dict)


DISCONNECT = RawResponse(0)


def build_completion(content=CORRECT, *, finish="stop", cost=0.001, message=None, **body_fields):
    usage = {"prompt_tokens": 100, "completion_tokens": 10} | ({} if cost is None else {"cost": cost})
    choice = {"index": 0, "message": {"role": "assistant", "content": content, **(message or {})}}
    return {"id": "chatcmpl-1", "choices": [{**choice, "finish_reason": finish}], "usage": usage, **body_fields}


def build_tool_calls(*calls, **body_fields):
    """Return a completion with `calls`, each a (name, arguments) pair. String arguments are sent unchanged."""
    functions = [
        {"name": name, "arguments": args if isinstance(args, str) else json.dumps(args)} for name, args in calls
    ]
    tool_calls = [{"id": f"call_{i}", "type": "function", "function": value} for i, value in enumerate(functions)]
    return build_completion(None, finish="tool_calls", message={"tool_calls": tool_calls}, **body_fields)


def build_error(status, message="It went wrong", *, headers=None, **fields):
    """Return an error response. Without `headers`, it has `Retry-After: 0`."""
    body = {"error": {"code": status, "message": message, **fields}}
    return RawResponse(status, body, {"Retry-After": "0"} if headers is None else headers)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1

    def log_message(self, *_):
        pass

    def do_GET(self):
        provider = self.server.provider
        name = urlsplit(self.path).path.rpartition("/")[2]
        provider.lookups.append(name)
        self._send_response(RawResponse(200, provider.pages[name]) if name in provider.pages else RawResponse(404))

    def do_POST(self):
        provider = self.server.provider
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        with provider.lock:
            provider.requests.append(request := Request(len(provider.requests) + 1, self.path, headers, body))
            provider.connections.add(self.client_address)
        response = provider.script(request)
        if not isinstance(response, RawResponse):
            response = RawResponse(200, build_completion(response) if type(response) is str else response)
        self._send_response(response)

    def _send_response(self, response):
        if response is DISCONNECT:
            self.close_connection = True
            return
        self.send_response(response.status)
        for name, value in {"Content-Type": "application/json", **response.headers}.items():
            self.send_header(name, value)
        if isinstance(response.body, Iterable) and not isinstance(response.body, bytes | dict | list):
            self._send_chunks(response.body)
            return
        content = response.body if isinstance(response.body, bytes) else json.dumps(response.body).encode()
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def _send_chunks(self, chunks):
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for chunk in chunks:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
            self.wfile.flush()
        self.wfile.write(b"0\r\n\r\n")


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def finish_request(self, request, client_address):
        with suppress(ConnectionError):  # the gate disconnects on a timeout or an interrupt
            super().finish_request(request, client_address)


class MockProvider:
    def __init__(self, script=lambda request: CORRECT, *, pages=None, tls=None):
        """`pages` maps the last path segment of a GET request to its body, as in {"models": {"data": [...]}}.

        `tls` is a server's SSLContext.
        """
        self.script, self.pages = script, pages or {}
        self.requests, self.lookups, self.connections = [], [], set()
        self.lock = threading.Lock()
        self.closing = threading.Event()  # a script that waits on this blocks until the test ends
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}/v1"
        self.env = {"GATE_BASE_URL": self.url, "GATE_API_KEY": KEY}

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()
