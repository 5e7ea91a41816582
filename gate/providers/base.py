"""The `Provider` protocol, and the request, reply and error types that every wire format shares."""

import re
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple, Protocol

import msgspec

from gate.config.policy import Candidate
from gate.config.spec import Tool
from gate.core.json_values import ABSENT, parse_json
from gate.core.trial import Fault, ToolCall
from gate.formats.recorded_calls import CALL_KEYWORD

# Group 1 is an escaped backslash or a complete surrogate pair. Any other match is a lone surrogate.
_ESCAPE = re.compile(r"(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f]..", re.IGNORECASE)


class ErrorKind(Enum):
    TRANSIENT = auto()  # retry
    UNREACHABLE = auto()  # retry; if it persists, it affects every model of the endpoint
    THROTTLED = auto()  # retry at a lower rate
    TIMEOUT = auto()  # retry, and store the attempt
    EMPTY = auto()  # a response with no answer and no cause: retry, and store the attempt
    REJECTED = auto()  # for a cause that may be the request or the model's output: do not retry
    CACHED = auto()  # a gateway replayed a stored reply: retry only with a request that bypasses its cache
    OUTSIDE_PIN = auto()  # a provider outside the pin served a program's call
    REFUSED = auto()  # a content filter blocked the request
    TRUNCATED = auto()  # the model reached its token limit
    MALFORMED_CALL = auto()  # the server could not parse what the model generated
    NOT_LIVE = auto()  # no request for this model can succeed
    ENDPOINT_FATAL = auto()  # no request to this endpoint can succeed: invalid API key, quota or URL
    CRASHED = auto()  # the user's program returned no answer
    SECRET_IN_OUTPUT = auto()  # the user's program printed a secret: store nothing, and stop the mode


# The model caused these errors, so they are its reply, and are never retried.
FAULT_BY_ERROR_KIND: Mapping[ErrorKind, Fault] = frozendict(
    {ErrorKind.REFUSED: "refused", ErrorKind.TRUNCATED: "truncated", ErrorKind.MALFORMED_CALL: "malformed_call"}
)


class CallError(Exception):
    def __init__(self, kind: ErrorKind, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.kind, self.retry_after = kind, retry_after
        self.message: str = message
        self.cost_usd: float | None = None  # a failed call can still be billed


class RequestListener:
    """Receives an event for each HTTP request of one call. An exception from any method aborts the call."""

    is_probe = False  # the call only tests whether the endpoint answers, and its result is discarded

    def notify_start(self) -> None: ...

    def notify_retry(self, error: CallError) -> None: ...

    def notify_cost(self, model: str, cost_usd: float | None) -> None:
        """Report the cost of one call to this run. A trial's own total also includes its replayed calls."""


class ChatRequest(NamedTuple):
    candidate: Candidate  # the model and its pin
    messages: Sequence[Mapping[str, Any]]  # in the shape of OpenAI Chat Completions
    params: Mapping[str, Any] = frozendict()
    tools: Sequence[Tool] = ()
    tool_history: Sequence[Any] = ()  # the output of `Provider.build_tool_results` for every earlier turn


class HttpRequest(NamedTuple):
    path: str  # relative to the base URL
    headers: Mapping[str, str]
    body: bytes | None = None  # None for a GET request
    token_limit: int | None = None  # a reply with this many output tokens is truncated, whatever its finish reason


class Reply(msgspec.Struct, kw_only=True, gc=False):
    raw_message: Any  # in the wire format, for a tool loop to send back; None if the response was an error
    text: str  # not masked
    hosted_steps: Sequence[Any] = ()  # the tool calls that the server ran itself, in the format of a recording
    fault: Fault | None = None
    detail: str | None = None  # the error message or the finish reason that explains `fault`
    cost_usd: float | None = None
    tokens_in: int | None = None  # including cached tokens
    tokens_out: int | None = None  # including reasoning
    cache_tokens: Mapping[str, int] = {}  # the parts of `tokens_in` with their own price, by genai-prices' unit
    price_context: Mapping[str, str] = {}  # the service tier, as genai-prices takes it
    model: str | None = None
    provider: str | None = None  # the display name of the router's upstream provider
    routed: bool = False
    latency_ms: float = 0.0


class Provider(Protocol):
    """The wire format of one endpoint. An implementation does no I/O and is thread-safe."""

    headers: Mapping[str, str]  # for a GET request, including authentication

    def build_request(self, request: ChatRequest) -> HttpRequest:
        """Raise InputError if the format cannot express `request`."""

    def parse_response(self, status: int, headers: Mapping[str, str], content: bytes) -> Reply:
        """Return the reply in `content`. Raise CallError for a failure, even if `status` is 200.

        Raise InputError if the response shows that the endpoint cannot be measured in this format.
        """

    def parse_tool_calls(self, reply: Reply) -> Sequence[ToolCall]:
        """Return the calls of `reply` that await a result, in order. Raise ValueError if their format is unknown."""

    def build_tool_results(self, reply: Reply, calls: Sequence[ToolCall], results: Sequence[str]) -> list[Any]:
        """Return `reply` followed by the `results` of its `calls`, as conversation items in the wire format."""


def describe_tool(tool: Tool, schema_key: str = "parameters") -> dict[str, Any]:
    """Return the declaration of `tool`, with the JSON Schema of its arguments under `schema_key`."""
    description = {"description": tool.description} if tool.description else {}
    return {"name": tool.name, **description, schema_key: tool.parameters or {"type": "object", "properties": {}}}


def list_hosted_items(items: Any, client_call_type: str | None = None) -> list[dict[str, Any]]:
    """Return those of `items` that could be a tool call or its result, except the calls of `client_call_type`."""
    return [
        item
        for item in (items if isinstance(items, list) else ())
        if (item_type := get_string(item, "type")) not in ("", "message", client_call_type)
        and ("name" in item or CALL_KEYWORD.search(item_type))
    ]


def get_string(data: Any, key: str) -> str:
    """Return `data[key]` if `data` is an object and that value is a string, and otherwise an empty string."""
    return value if isinstance(data, dict) and isinstance(value := data.get(key), str) else ""


def parse_body(content: bytes) -> Any:
    """Return the JSON value in `content`, or None if it is invalid."""
    if (data := parse_json(content)) is ABSENT:
        # Truncated model output can end in a partial character, as bytes or as an escape.
        text = content.decode("utf-8-sig", "replace")
        data = parse_json(_ESCAPE.sub(lambda match: match[1] or "\N{REPLACEMENT CHARACTER}", text))
    return None if data is ABSENT else data
