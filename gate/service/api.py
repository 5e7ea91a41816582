"""Build the HTTP server: its endpoints, error handlers and listening socket."""

import asyncio
import logging
import socket
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Any

import msgspec
import uvicorn
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from gate.core.errors import InputError
from gate.core.text import truncate_text
from gate.service import schemas
from gate.service.backend import Backend
from gate.service.middleware import HEALTH_PATH, Metrics, RequestMiddleware, TokenRegistry, build_error_response
from gate.stores.database import DatabaseError

_MAX_PROBLEMS = 10
_ERROR_DESCRIPTIONS = {
    400: "The body is not JSON text.",
    401: "The token is missing or invalid.",
    403: "The policy does not allow the request.",
    409: "This tenant, task, case, model and prompt version already has an outcome.",
    413: "The body is too large.",
    422: "The body is not valid.",
    429: "Too many runs are in progress.",
    502: "The model's endpoint decided no case.",
    503: "The database is unavailable, or the server has no model endpoint.",
}
_POST_ERRORS = (400, 401, 413, 422, 503)


def create_app(backend: Backend, tokens: TokenRegistry) -> FastAPI:
    title, metrics = "model-eval-gate", Metrics()
    app = FastAPI(title=title, version=version(title), docs_url=None, redoc_url=None, redirect_slashes=False)
    app.add_middleware(RequestMiddleware, tokens=tokens, metrics=metrics)
    _add_error_handlers(app)
    _add_api_routes(app, backend, metrics)
    _add_probe_routes(app, backend, metrics)
    # The middleware checks the token, so FastAPI cannot infer the security scheme.
    document = app.openapi()
    document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    document["security"] = [{"token": []}]
    return app


def _describe_errors(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {code: {"model": schemas.Failure, "description": _ERROR_DESCRIPTIONS[code]} for code in sorted(statuses)}


def _format_validation_error(error: Mapping[str, Any]) -> str:
    if error["type"] == "json_invalid":
        return f"The body is not valid JSON, at character {error['loc'][-1]}."
    # pydantic adds a path segment for each member of a union.
    segments = [segment for segment in map(str, error["loc"]) if not segment.startswith(("dict[", "constrained-"))]
    message = "It is blank, or has a character that is not allowed" if "pattern" in error["type"] else error["msg"]
    return f"{truncate_text('.'.join(segments))}: {message}."


def _add_error_handlers(app: FastAPI) -> None:
    @app.exception_handler(RequestValidationError)
    async def handle_validation_error(request: Request, error: RequestValidationError) -> Response:
        # FastAPI's default response echoes the input, which may be private or not serializable as JSON.
        messages = map(_format_validation_error, error.errors()[:_MAX_PROBLEMS])
        return build_error_response(422, " ".join(dict.fromkeys(messages)))

    @app.exception_handler(InputError)
    async def handle_input_error(request: Request, error: InputError) -> Response:
        messages = (f"{problem.cause}. {problem.fix}" for problem in error.problems[:_MAX_PROBLEMS])
        return build_error_response(422, " ".join(messages))

    @app.exception_handler(DatabaseError)
    async def handle_database_error(request: Request, error: DatabaseError) -> Response:
        logging.getLogger("uvicorn.error").error("%s", error)
        return build_error_response(503, "The database is unavailable. Try again.", {"Retry-After": "1"})

    @app.exception_handler(Exception)
    async def handle_unexpected_error(request: Request, error: Exception) -> Response:
        return build_error_response(500, "This is a bug in model-eval-gate. The server's log has the details.")


# A route's name, by default its function's, is part of its OpenAPI operationId and must not change.
def _add_api_routes(app: FastAPI, backend: Backend, metrics: Metrics) -> None:
    async def store_outcomes(request: Request, outcomes: Sequence[schemas.OutcomeBody]) -> schemas.Recorded:
        inserted = await asyncio.wrap_future(backend.record_outcomes(request.scope["tenant"], outcomes))
        duplicates = [index for index, is_inserted in enumerate(inserted) if not is_inserted]
        metrics.outcomes.labels("recorded").inc(sum(inserted))
        metrics.outcomes.labels("duplicate").inc(len(duplicates))
        return schemas.Recorded(recorded=sum(inserted), duplicates=duplicates)

    @app.post("/v1/outcomes", status_code=201, responses=_describe_errors(*_POST_ERRORS, 409))
    async def record_outcome(request: Request, body: schemas.OutcomeBody) -> schemas.Recorded:
        """Store one production outcome. It is committed before the response is sent."""
        if (result := await store_outcomes(request, [body])).duplicates:
            raise HTTPException(409, _ERROR_DESCRIPTIONS[409])
        return result

    @app.post("/v1/outcomes/batch", responses=_describe_errors(*_POST_ERRORS))
    async def record_outcomes(request: Request, body: schemas.BatchBody) -> schemas.Recorded:
        """Store many outcomes in one transaction. Duplicates are skipped and listed."""
        return await store_outcomes(request, body.outcomes)

    @app.post("/v1/route", name="route", response_model=schemas.Routed, responses=_describe_errors(*_POST_ERRORS))
    def route_request(request: Request, body: schemas.RouteBody) -> Response:
        """Return the model that may serve a request. If none may, the status is still 200 and `model` is null."""
        decision = backend.route_request(request.scope["tenant"], body)
        metrics.decisions.labels(decision.reason).inc()
        return Response(msgspec.json.encode(decision), media_type="application/json")

    @app.post("/v1/evaluation-runs", status_code=201, responses=_describe_errors(*_POST_ERRORS, 403, 429, 502))
    def run_evaluation(request: Request, body: schemas.EvaluationBody) -> schemas.Evaluated:
        """Run `cases` against `model` on the server's configured endpoint, and record the verdicts."""
        return backend.run_evaluation(request.scope["tenant"], body)


def _add_probe_routes(app: FastAPI, backend: Backend, metrics: Metrics) -> None:
    @app.get(HEALTH_PATH, name="health", openapi_extra={"security": []})
    async def check_health() -> schemas.Health:
        """Report that the process is running."""
        return schemas.Health()

    @app.get("/readyz", name="readiness", responses=_describe_errors(401, 503))
    def check_readiness() -> schemas.Health:
        """Report whether the database is available."""
        backend.ping_database()
        return schemas.Health()

    unauthorized = {"description": _ERROR_DESCRIPTIONS[401], "content": {"application/json": {}}}

    @app.get("/metrics", name="prometheus_metrics", response_class=PlainTextResponse, responses={401: unauthorized})
    async def get_metrics() -> Response:
        """Return this process's metrics in the Prometheus text format."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)


def create_listener(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:
        cause = f"cannot listen on {host!r}, port {port} ({error})"
        raise InputError(cause, "Choose another --host or --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def get_listener_url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def create_server(app: FastAPI) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        log_level="warning",
        access_log=False,
        server_header=False,
        ws="none",
        lifespan="off",
        timeout_keep_alive=75,  # over a load balancer's idle timeout, so that it never reuses a closing connection
        timeout_graceful_shutdown=30,
    )
    return uvicorn.Server(config)
