"""The OpenAI Chat Completions wire format, with the variants that compatible servers and routers use."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from gate.config.policy import Pin
from gate.core.json_values import get_by_path
from gate.core.text import to_text
from gate.core.trial import Fault, ToolCall
from gate.formats.finish_reasons import (
    COMPLETE_FINISH_REASONS,
    FAULT_BY_FINISH_REASON,
    TOOL_FINISH_REASONS,
    normalize_finish_reason,
)
from gate.formats.transcript_steps import HOSTED_CALL_KEYS
from gate.formats.transcripts import read_transcript
from gate.providers.base import (
    CallError,
    ChatRequest,
    ErrorKind,
    HttpRequest,
    Provider,
    Reply,
    describe_tool,
    get_string,
    list_hosted_items,
    parse_body,
)
from gate.providers.caching import LITELLM_NO_CACHE_FIELDS, NO_CACHE_HEADERS, is_litellm_response, reject_cache_hit
from gate.providers.endpoints import Endpoint
from gate.providers.http_errors import build_call_error
from gate.providers.usage import (
    parse_openai_cache_tokens,
    parse_output_tokens,
    parse_price_context,
    parse_reported_cost,
    parse_token_count,
)


class OpenAIProvider(Provider):
    def __init__(self, endpoint: Endpoint) -> None:
        self.headers = {"X-OpenRouter-Metadata": "enabled", **NO_CACHE_HEADERS, **endpoint.bearer_headers}
        self._is_litellm = False

    def build_request(self, request: ChatRequest) -> HttpRequest:
        body: dict[str, Any] = {"model": request.candidate.model}
        if (pin := request.candidate.provider) and (fields := encode_pin(pin)):
            body["provider"] = fields
        body |= {"messages": [*request.messages, *request.tool_history], **request.params}
        if request.tools:
            body["tools"] = [{"type": "function", "function": describe_tool(tool)} for tool in request.tools]
        if self._is_litellm:
            body |= LITELLM_NO_CACHE_FIELDS
        return HttpRequest("chat/completions", self.headers, msgspec.json.encode(body))

    def parse_response(self, status: int, headers: Mapping[str, str], content: bytes) -> Reply:
        if is_litellm_response(headers):
            self._is_litellm = True
        return parse_reply(status, headers, content)

    def parse_tool_calls(self, reply: Reply) -> Sequence[ToolCall]:
        calls = [call for call in _list_raw_calls(reply.raw_message or {}) if not _is_unnamed_call(call)]
        return read_transcript(messages=[{"role": "assistant", "tool_calls": calls}]).trajectory or ()

    def build_tool_results(self, reply: Reply, calls: Sequence[ToolCall], results: Sequence[str]) -> list[Any]:
        # Keep every field of the assistant's message: some providers sign its reasoning.
        messages = [{**reply.raw_message, "role": "assistant"}]
        for raw_call in _list_raw_calls(reply.raw_message):
            _replace_invalid_arguments(raw_call)
        if not (raw_calls := reply.raw_message.get("tool_calls")):
            return [*messages, {"role": "function", "name": calls[0].name, "content": results[0]}]
        for index, (raw_call, call, result) in enumerate(zip(raw_calls, calls, results, strict=False)):
            raw_call["id"] = raw_call.get("id") or f"call_{call.turn}_{index}"
            messages.append({"role": "tool", "tool_call_id": raw_call["id"], "content": result})
        return messages


def encode_pin(pin: Pin) -> dict[str, Any]:
    """Return the `provider` field of a request. The field names of Pin are OpenRouter's."""
    return pin.model_dump(exclude_unset=True, exclude_none=True)


def _list_raw_calls(message: dict[str, Any]) -> list[Any]:
    calls, legacy_call = message.get("tool_calls") or [], message.get("function_call")
    return [*(calls if isinstance(calls, list) else [calls]), *([{"function": legacy_call}] if legacy_call else [])]


def _is_unnamed_call(raw_call: Any) -> bool:
    function = get_by_path(raw_call, "function")
    return isinstance(function, dict) and not get_string(function, "name").strip()


def _replace_invalid_arguments(raw_call: Any) -> None:
    """vLLM and Ollama answer 400 if a call in the history has arguments that are not a JSON object."""
    arguments = get_by_path(raw_call, "function.arguments")
    if isinstance(arguments, str) and not isinstance(parse_body(arguments.encode()), dict):
        raw_call["function"]["arguments"] = "{}"


def parse_reply(status: int, headers: Mapping[str, str], content: bytes) -> Reply:
    if status < 300:
        reject_cache_hit(headers)
    body = parse_body(content)
    if isinstance(body, list) and body:
        body = body[0]  # Gemini wraps an error in a list
    try:
        return _build_reply(body, _require_choice(status, body, content, headers), headers)
    except CallError as error:
        error.cost_usd = parse_reported_cost(get_by_path(body, "usage"), headers)
        raise


def _require_choice(status: int, body: Any, content: bytes, headers: Mapping[str, str]) -> dict[str, Any]:
    error = body.get("error") if isinstance(body, dict) else None
    if status >= 300 or error:
        raise build_call_error(status, error or body or content.decode(errors="replace"), headers)
    choice = get_by_path(body, "choices.0")
    has_error = isinstance(choice, dict) and (choice.get("error") or _get_finish_reason(choice) == "error")
    if has_error and not _find_model_fault(choice):
        if choice.get("error"):
            raise build_call_error(status, choice["error"], headers)
        raise CallError(ErrorKind.EMPTY, "finish_reason is 'error', and the response gives no cause")
    if not isinstance(choice, dict) or not isinstance(choice.get("message") or {}, dict):
        description = f"not a chat completion: {content.decode(errors='replace')}" if content.strip() else "empty"
        kind = ErrorKind.EMPTY if isinstance(body, dict) else ErrorKind.TRANSIENT
        raise CallError(kind, f"the response body is {description}")
    return choice


def _get_finish_reason(choice: dict[str, Any], key: str = "finish_reason") -> str:
    return normalize_finish_reason(choice.get(key))


def _find_model_fault(choice: dict[str, Any]) -> Fault | None:
    """A router may report `stop` or `error`, and give the cause only in `native_finish_reason`."""
    fault = FAULT_BY_FINISH_REASON.get(_get_finish_reason(choice))
    return fault or FAULT_BY_FINISH_REASON.get(_get_finish_reason(choice, "native_finish_reason"))


def _build_reply(body: dict[str, Any], choice: dict[str, Any], headers: Mapping[str, str]) -> Reply:
    message, finish_reason, usage = choice.get("message") or {}, _get_finish_reason(choice), body.get("usage")
    text, is_refusal = _extract_text(message)
    raw_calls, tokens_out = _list_raw_calls(message), _count_billed_output(usage)
    is_empty, detail = not (text or raw_calls), None
    fault = "refused" if is_refusal else _find_model_fault(choice)
    if not fault and (any(map(_is_unnamed_call, raw_calls)) or (is_empty and finish_reason in TOOL_FINISH_REASONS)):
        fault = "malformed_call"
    if not fault and finish_reason not in COMPLETE_FINISH_REASONS:
        fault, detail = "unknown_finish", f"finish_reason is {choice['finish_reason']!r}"
    # A cold start and a silent filter both generate no tokens. Any other empty answer that finished is graded.
    if is_empty and not fault and (not finish_reason or tokens_out == 0):
        raise CallError(ErrorKind.EMPTY, "the response has no content, and reports no finished generation")
    upstream_provider = _get_upstream_provider(body)
    return Reply(
        raw_message=message,
        hosted_steps=_list_hosted_steps(message),
        text=text,
        fault=fault,
        detail=detail,
        cost_usd=parse_reported_cost(usage, headers),
        tokens_in=parse_token_count(usage, "prompt_tokens"),
        tokens_out=tokens_out,
        cache_tokens=parse_openai_cache_tokens(usage, "prompt_tokens_details"),
        price_context=parse_price_context(body),
        model=get_string(body, "model") or None,
        provider=upstream_provider or None,
        routed=bool(upstream_provider) or "openrouter_metadata" in body,
    )


def _list_hosted_steps(message: dict[str, Any]) -> list[Any]:
    fields = {key: message.get(key) for key in HOSTED_CALL_KEYS} | {
        "content": list_hosted_items(message.get("content"))
    }
    return [{"role": "assistant", **fields}] if any(fields.values()) else []


def _extract_text(message: dict[str, Any]) -> tuple[str, bool]:
    """Return the text of `message` without its reasoning parts, and whether it is a refusal."""
    content, refusal = message.get("content"), get_string(message, "refusal")
    if isinstance(content, list):
        parts = [part if isinstance(part, dict) else {"text": part} for part in content]
        refusal = refusal or "".join(get_string(part, "refusal") for part in parts)
        text_parts = (part for part in parts if part.get("type") in ("text", "output_text", None))
        content = "".join(get_string(part, "text") for part in text_parts)
    return refusal or ("" if content is None else to_text(content)), bool(refusal)


def _count_billed_output(usage: Any) -> int | None:
    """Gemini and xAI bill thinking tokens as output, and count them only in `total_tokens`."""
    completion = parse_output_tokens(usage, "completion_tokens")
    prompt, total = parse_token_count(usage, "prompt_tokens"), parse_token_count(usage, "total_tokens")
    if prompt is None or total is None or total < prompt:
        return completion
    return max(completion or 0, total - prompt)


def _get_upstream_provider(body: dict[str, Any]) -> str:
    endpoints = get_by_path(body.get("openrouter_metadata"), "endpoints.available")
    for endpoint in endpoints if isinstance(endpoints, list) else ():
        if get_by_path(endpoint, "selected") is True:
            return get_string(endpoint, "provider")
    return get_string(body, "provider")
