"""Authenticate every request, limit its body size and record its metrics."""

from hashlib import sha256
from time import perf_counter

from fastapi.responses import JSONResponse
from prometheus_client import CollectorRegistry, Counter, Histogram
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gate.core.errors import InputError
from gate.core.limits import MB
from gate.core.text import NAME_PATTERN

MAX_BODY_BYTES = MB
HEALTH_PATH = "/healthz"
_TOKENS_FIX = 'Set GATE_TOKENS="tenant:token,...", with a long random token for each, as from `openssl rand -hex 32`.'


class TokenRegistry:
    def __init__(self, setting: str) -> None:
        """Parse `setting`, the value of GATE_TOKENS. No error quotes it, because a malformed entry may be a token."""
        # Keyed by hash, so that lookup time reveals nothing about a token.
        self._tenants: dict[bytes, str] = {}
        for number, entry in enumerate(filter(str.strip, setting.replace("\n", ",").split(",")), 1):
            tenant, _, token = map(str.strip, entry.partition(":"))
            if not (NAME_PATTERN.fullmatch(tenant) and token and all("!" <= character <= "~" for character in token)):
                raise InputError(f"entry {number} of GATE_TOKENS is not tenant:token in printable ASCII", _TOKENS_FIX)
            if self._tenants.setdefault(sha256(token.encode()).digest(), tenant) != tenant:
                raise InputError(f"entry {number} of GATE_TOKENS has the token of another tenant", _TOKENS_FIX)
        if not self._tenants:
            raise InputError("GATE_TOKENS is empty, and the service has no default token", _TOKENS_FIX)

    def find_tenant(self, authorization: bytes) -> str | None:
        scheme, _, token = authorization.partition(b" ")
        return self._tenants.get(sha256(token.strip()).digest()) if scheme.lower() == b"bearer" else None


class Metrics:
    """Every tenant can read the metrics, so no label names a tenant, a task or a model."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        self.requests = Counter("gate_requests", "Requests handled.", ["path", "status"], registry=registry)
        self.duration = Histogram("gate_request_seconds", "Request duration.", ["path"], registry=registry)
        self.outcomes = Counter("gate_outcomes", "Outcomes posted.", ["result"], registry=registry)
        self.decisions = Counter("gate_decisions", "Routing decisions.", ["reason"], registry=registry)


class RequestMiddleware:
    def __init__(self, app: ASGIApp, tokens: TokenRegistry, metrics: Metrics) -> None:
        self._app, self._tokens, self._metrics = app, tokens, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start_time, status = perf_counter(), 500

        async def send_and_record_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._handle_request(scope, receive, send_and_record_status)
        finally:
            # The route's path, not the request's, so that a client cannot create arbitrary labels.
            path = getattr(scope.get("route"), "path", "other")
            self._metrics.requests.labels(path, status).inc()
            self._metrics.duration.labels(path).observe(perf_counter() - start_time)

    async def _handle_request(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, app = dict(scope["headers"]), self._app
        scope["tenant"] = self._tokens.find_tenant(headers.get(b"authorization", b""))
        if scope["tenant"] is None and scope["path"] != HEALTH_PATH:
            detail = "The token is missing or invalid. Send Authorization: Bearer TOKEN."
            app = build_error_response(401, detail, {"WWW-Authenticate": "Bearer"})
        elif int(headers.get(b"content-length", 0)) > MAX_BODY_BYTES or (body := await _read_body(receive)) is None:
            app = build_error_response(413, f"The body is over the limit of {MAX_BODY_BYTES // MB} MB. Split it.")
        else:
            # JSON is the only format, and `curl -d` sends a form's content type.
            scope["headers"] = [*(headers | {b"content-type": b"application/json"}).items()]
            receive = _prepend_message(body, receive)
        await app(scope, receive, send)


def build_error_response(status: int, detail: str, headers: dict[str, str] | None = None) -> JSONResponse:
    return JSONResponse({"detail": detail.encode(errors="replace").decode()}, status, headers)


async def _read_body(receive: Receive) -> Message | None:
    """Return the whole body as one message, or the disconnect message. Return None as soon as it is too large."""
    body = bytearray()
    while (message := await receive())["type"] == "http.request":
        body += message.get("body", b"")
        if len(body) > MAX_BODY_BYTES:
            return None
        if not message.get("more_body"):
            return {**message, "body": bytes(body)}
    return message


def _prepend_message(message: Message, receive: Receive) -> Receive:
    pending = [message]

    async def receive_next() -> Message:
        return pending.pop() if pending else await receive()

    return receive_next
