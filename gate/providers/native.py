"""What the formats other than Chat Completions share: errors, caches, and the faults that a reply can have."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import msgspec

from gate.core.errors import InputError, InvalidValueError
from gate.core.json_values import get_by_path
from gate.core.text import to_text
from gate.core.trial import ToolCall
from gate.formats.finish_reasons import FAULT_BY_FINISH_REASON
from gate.formats.transcripts import read_transcript
from gate.providers.base import CallError, ChatRequest, ErrorKind, HttpRequest, Provider, Reply, parse_body
from gate.providers.caching import LITELLM_NO_CACHE_FIELDS, NO_CACHE_HEADERS, is_litellm_response, reject_cache_hit
from gate.providers.endpoints import Endpoint
from gate.providers.http_errors import build_call_error
from gate.providers.params import Fields
from gate.providers.usage import parse_reported_cost


class RawCall(NamedTuple):
    name: str
    arguments: Any  # a JSON value, or its text


class NativeProvider(Provider):
    complete_finish_reasons: ClassVar[tuple[str, ...]]

    def __init__(self, endpoint: Endpoint) -> None:
        self.headers = {**NO_CACHE_HEADERS, **(self._build_auth_headers(endpoint) if endpoint.key else {})}
        self._endpoint, self._is_litellm = endpoint, False

    def _build_auth_headers(self, endpoint: Endpoint) -> dict[str, str]:
        return endpoint.bearer_headers

    def _get_token_limit(self, body: Fields) -> int | None:
        """Return the limit on output tokens in `body` if the server may not report that a reply reached it."""
        return None

    @abstractmethod
    def _encode_request(self, request: ChatRequest) -> tuple[str, Fields]:
        """Return the path and the body. Raise InvalidValueError for what the format cannot express."""

    @abstractmethod
    def _decode_reply(self, body: dict[str, Any]) -> tuple[Reply, str]:
        """Return the reply in `body` and its finish reason, which is empty if `body` has none."""

    @abstractmethod
    def _list_raw_calls(self, raw_message: Any) -> list[RawCall]: ...

    def build_request(self, request: ChatRequest) -> HttpRequest:
        subject = (
            f"the request for {request.candidate.model} cannot be sent in the API format {self._endpoint.api_format}"
        )
        alternative = "or use an endpoint with the format openai-chat."
        if (pin := request.candidate.provider) and pin.model_dump(exclude_defaults=True):
            raise InputError(f"{subject}: it has no provider pins", f"Remove the model's `provider`, {alternative}")
        try:
            path, body = self._encode_request(request)
        except InvalidValueError as error:
            raise InputError(f"{subject}: {error.cause}", f"{error.fix}, {alternative}") from None
        if self._is_litellm:
            body |= LITELLM_NO_CACHE_FIELDS
        return HttpRequest(path, self.headers, msgspec.json.encode(body), self._get_token_limit(body))

    def parse_response(self, status: int, headers: Mapping[str, str], content: bytes) -> Reply:
        if is_litellm_response(headers):
            self._is_litellm = True
        if status < 300:
            reject_cache_hit(headers)
        body = parse_body(content)
        cost_usd = parse_reported_cost(get_by_path(body, "usage"), headers)
        error_body = body.get("error") if isinstance(body, dict) else None
        if status >= 300 or error_body:
            error = build_call_error(status, error_body or body or content.decode(errors="replace"), headers)
        elif isinstance(body, dict) and (reply := self._read_reply(body)):
            reply.cost_usd = cost_usd
            return reply
        else:
            text = content.decode(errors="replace").strip()
            description = (
                f"not a finished reply in the API format {self._endpoint.api_format}: {text}" if text else "empty"
            )
            kind = ErrorKind.EMPTY if isinstance(body, dict) else ErrorKind.TRANSIENT
            error = CallError(kind, f"the response body is {description}")
        error.cost_usd = cost_usd
        raise error

    def _read_reply(self, body: dict[str, Any]) -> Reply | None:
        """Return the reply in `body` with its fault, or None if `body` shows no generation."""
        reply, finish_reason = self._decode_reply(body)
        raw_calls = self._list_raw_calls(reply.raw_message)
        reply.fault = reply.fault or FAULT_BY_FINISH_REASON.get(finish_reason.lower())
        if reply.fault:
            return reply
        if not (finish_reason or reply.text or reply.raw_message or reply.tokens_out):
            return None
        if any(not call.name.strip() for call in raw_calls) or (finish_reason == "tool_use" and not raw_calls):
            reply.fault = "malformed_call"
        elif finish_reason not in self.complete_finish_reasons:
            reply.fault = "unknown_finish"
            reply.detail = f"the finish reason is {repr(finish_reason) if finish_reason else 'missing'}"
        return reply

    def parse_tool_calls(self, reply: Reply) -> Sequence[ToolCall]:
        calls = [
            {"type": "function", "function": {"name": call.name, "arguments": to_text(call.arguments)}}
            for call in self._list_raw_calls(reply.raw_message)
            if call.name.strip()
        ]
        return read_transcript(messages=[{"role": "assistant", "tool_calls": calls}]).trajectory or ()


def list_objects(value: Any, type_name: str | None = None) -> list[dict[str, Any]]:
    """Return the JSON objects in the list `value`, or only those whose `type` is `type_name`."""
    items = value if isinstance(value, list) else ()
    return [item for item in items if isinstance(item, dict) and type_name in (None, item.get("type"))]
