"""The Gemini generateContent wire format."""

from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote
lazy from mimetypes import guess_type

import msgspec
from pydantic.alias_generators import to_camel

from gate.core.errors import InputError, InvalidValueError
from gate.core.json_values import get_by_path
from gate.core.text import format_value
from gate.core.trial import ToolCall
from gate.formats.recorded_calls import CALL_KEYWORD
from gate.providers.base import ChatRequest, Reply, describe_tool, get_string, parse_body
from gate.providers.caching import is_litellm_response
from gate.providers.endpoints import Endpoint
from gate.providers.messages import (
    Message,
    Part,
    TextPart,
    merge_adjacent_turns,
    parse_media,
    parse_messages,
    split_system_messages,
)
from gate.providers.native import NativeProvider, RawCall, list_objects
from gate.providers.params import (
    Fields,
    ResponseFormat,
    Translator,
    get_chosen_tool,
    list_stop_sequences,
    merge_fields,
    translate_params,
)
from gate.providers.usage import parse_cache_tokens, parse_token_count

# Every other parameter is a field of `generationConfig`.
_TOP_LEVEL_FIELDS = ("generationConfig", "safetySettings", "toolConfig", "cachedContent", "serviceTier")


def _translate_response_format(value: Any) -> Fields:
    response_format = msgspec.convert(value, ResponseFormat)
    schema = {"responseJsonSchema": response_format.json_schema.schema} if response_format.json_schema else {}
    return {"responseMimeType": "text/plain" if response_format.type == "text" else "application/json", **schema}


def _translate_tool_choice(value: Any) -> Fields:
    config: Fields
    if name := get_chosen_tool(value):
        config = {"mode": "ANY", "allowedFunctionNames": [name]}
    else:
        config = {"mode": "ANY" if value == "required" else msgspec.convert(value, str).upper()}
    return {"toolConfig": {"functionCallingConfig": config}}


_TRANSLATORS: dict[str, Translator] = {
    "max_tokens": lambda value: {"maxOutputTokens": value},
    "max_completion_tokens": lambda value: {"maxOutputTokens": value},
    "stop": lambda value: {"stopSequences": list_stop_sequences(value)},
    "reasoning_effort": lambda value: {"thinkingConfig": {"thinkingLevel": msgspec.convert(value, str).upper()}},
    "response_format": _translate_response_format,
    "tool_choice": _translate_tool_choice,
}


class GeminiProvider(NativeProvider):
    complete_finish_reasons = ("STOP",)

    def _build_auth_headers(self, endpoint: Endpoint) -> dict[str, str]:
        return {"x-goog-api-key": endpoint.key}

    def _encode_request(self, request: ChatRequest) -> tuple[str, Fields]:
        system_messages, messages = split_system_messages(parse_messages(request.messages))
        body: Fields = {"contents": [*_encode_messages(messages), *request.tool_history]}
        if system := [_encode_part(part) for message in system_messages for part in message.parts]:
            body["systemInstruction"] = {"parts": system}
        if request.tools:
            declarations = [describe_tool(tool, "parametersJsonSchema") for tool in request.tools]
            body["tools"] = [{"functionDeclarations": declarations}]
        # The policy names the model, and quoting keeps it from changing the path that receives the API key.
        model = quote(request.candidate.model.removeprefix("models/"), safe="")
        return f"models/{model}:generateContent", _add_params(body, request.params)

    def parse_response(self, status: int, headers: Mapping[str, str], content: bytes) -> Reply:
        if is_litellm_response(headers):
            cause = "the endpoint is LiteLLM, whose cache cannot be bypassed or detected in the API format gemini"
            raise InputError(cause, "Use the format openai-chat with this endpoint.")
        return super().parse_response(status, headers, content)

    def _decode_reply(self, body: dict[str, Any]) -> tuple[Reply, str]:
        candidate, usage = get_by_path(body, "candidates.0"), body.get("usageMetadata")
        parts = list_objects(get_by_path(candidate, "content.parts"))
        reply = Reply(
            raw_message=parts,
            hosted_steps=_list_hosted_steps(candidate, parts),
            text="".join(get_string(part, "text") for part in parts if not part.get("thought")),
            cache_tokens=parse_cache_tokens(usage, cache_read_tokens="cachedContentTokenCount"),
            model=get_string(body, "modelVersion") or None,
        )
        # A count of zero is omitted.
        if (prompt_tokens := parse_token_count(usage, "promptTokenCount")) is not None:
            reply.tokens_in = prompt_tokens + (parse_token_count(usage, "toolUsePromptTokenCount") or 0)
            reply.tokens_out = sum(
                parse_token_count(usage, f"{key}TokenCount") or 0 for key in ("candidates", "thoughts")
            )
        if block_reason := get_string(body.get("promptFeedback"), "blockReason"):
            reply.fault, reply.detail = "refused", f"the prompt was blocked ({block_reason})"
        return reply, get_string(candidate, "finishReason")

    def _list_raw_calls(self, raw_message: Any) -> list[RawCall]:
        return [RawCall(get_string(call, "name"), call.get("args", {})) for call in _list_function_calls(raw_message)]

    def build_tool_results(self, reply: Reply, calls: Sequence[ToolCall], results: Sequence[str]) -> list[Any]:
        parts = []
        for call, result in zip(_list_function_calls(reply.raw_message), results, strict=True):
            if not isinstance(call.get("args", {}), dict):
                call["args"] = {}
            parts.append(_encode_result(call.get("id"), call["name"], result))
        # A part's `thoughtSignature` must be sent back unchanged.
        return [{"role": "model", "parts": reply.raw_message}, {"role": "user", "parts": parts}]


def _list_hosted_steps(candidate: Any, parts: list[Fields]) -> list[Fields]:
    """Return a response with the metadata of `candidate`, and only those `parts` that a hosted tool could write."""
    hosted_parts = [
        part
        for part in parts
        if not part.get("functionCall") and any(CALL_KEYWORD.search(key) or "code" in key.lower() for key in part)
    ]
    return [{"candidates": [candidate | {"content": {"parts": hosted_parts}}]}] if isinstance(candidate, dict) else []


def _list_function_calls(parts: Any) -> list[Fields]:
    return list_objects([part.get("functionCall") for part in list_objects(parts)])


def _add_params(body: Fields, params: Mapping[str, Any]) -> Fields:
    for name, value in translate_params(params, _TRANSLATORS).items():
        field = to_camel(name)
        body = merge_fields(
            body, {field: value} if field in _TOP_LEVEL_FIELDS else {"generationConfig": {field: value}}
        )
    return body


def _encode_messages(messages: list[Message]) -> list[Fields]:
    tool_name_by_call_id: dict[str, str] = {}
    turns = []
    for message in messages:
        if message.role != "tool":
            parts = [_encode_part(part) for part in message.parts]
        elif tool_name := tool_name_by_call_id.get(message.tool_call_id):
            parts = [_encode_result(message.tool_call_id, tool_name, message.require_text())]
        else:
            cause = f"the tool result {format_value(message.tool_call_id)} matches no earlier call"
            raise InvalidValueError(cause, "Correct its `tool_call_id`")
        for call in message.tool_calls:
            tool_name_by_call_id[call.id] = call.function.name
            parts.append({"functionCall": {"id": call.id, "name": call.function.name, "args": call.parse_arguments()}})
        turns.append({"role": "model" if message.role == "assistant" else "user", "parts": parts})
    return merge_adjacent_turns(turns, "parts")


def _encode_result(call_id: str | None, tool_name: str, result: str) -> Fields:
    response = value if isinstance(value := parse_body(result.encode()), dict) else {"output": result}
    return {"functionResponse": {**({"id": call_id} if call_id else {}), "name": tool_name, "response": response}}


def _encode_part(part: Part) -> Fields:
    if isinstance(part, TextPart):
        return {"text": part.text}
    mime_type, data = parse_media(part)
    if mime_type:
        return {"inlineData": {"mimeType": mime_type, "data": data}}
    mime_type = guess_type(data)[0]
    return {"fileData": {"fileUri": data, **({"mimeType": mime_type} if mime_type else {})}}
