"""The Anthropic Messages wire format."""

from collections.abc import Sequence
from typing import Any

import msgspec

from gate.core.errors import InvalidValueError
from gate.core.json_values import get_by_path, parse_amount
from gate.core.trial import ToolCall
from gate.providers.base import ChatRequest, HttpRequest, Reply, describe_tool, get_string, list_hosted_items
from gate.providers.messages import (
    ImagePart,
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
from gate.providers.usage import parse_cache_tokens, parse_price_context, parse_token_count

# The current version answers 400 to the sampling parameters.
_API_VERSION, _SAMPLING_API_VERSION = "2026-10-21", "2023-06-01"
_SAMPLING_PARAMS = frozenset({"temperature", "top_p", "top_k"})
# The API requires a limit. Reaching it fails the trial, so the default is high.
_DEFAULT_MAX_TOKENS = 16_384


def _translate_response_format(value: Any) -> Fields:
    response_format = msgspec.convert(value, ResponseFormat)
    if response_format.type == "json_object":
        raise InvalidValueError("it has no `response_format` of type json_object", "Use the type json_schema")
    json_schema = response_format.json_schema
    return {"output_config": {"format": {"type": "json_schema", "schema": json_schema.schema}}} if json_schema else {}


def _translate_tool_choice(value: Any) -> Fields:
    if name := get_chosen_tool(value):
        value = {"type": "tool", "name": name}
    elif isinstance(value, str):
        value = {"type": "any" if value == "required" else value}
    return {"tool_choice": value}


_TRANSLATORS: dict[str, Translator] = {
    "max_completion_tokens": lambda value: {"max_tokens": value},
    "stop": lambda value: {"stop_sequences": list_stop_sequences(value)},
    "reasoning_effort": lambda value: {"output_config": {"effort": value}},
    "response_format": _translate_response_format,
    "tool_choice": _translate_tool_choice,
    "parallel_tool_calls": lambda value: {} if value else {"tool_choice": {"disable_parallel_tool_use": True}},
}


class AnthropicProvider(NativeProvider):
    complete_finish_reasons = ("end_turn", "stop_sequence", "tool_use")

    def build_request(self, request: ChatRequest) -> HttpRequest:
        version = _API_VERSION if _SAMPLING_PARAMS.isdisjoint(request.params) else _SAMPLING_API_VERSION
        return super().build_request(request)._replace(headers={**self.headers, "anthropic-version": version})

    def _encode_request(self, request: ChatRequest) -> tuple[str, Fields]:
        system_messages, messages = split_system_messages(parse_messages(request.messages))
        turns = merge_adjacent_turns([_encode_message(message) for message in messages], "content")
        body: Fields = {"model": request.candidate.model, "messages": [*turns, *request.tool_history]}
        if system := [_encode_part(part) for message in system_messages for part in message.parts]:
            body["system"] = system
        if request.tools:
            body["tools"] = [describe_tool(tool, "input_schema") for tool in request.tools]
        body = merge_fields(body, translate_params(request.params, _TRANSLATORS))
        if isinstance(tool_choice := body.get("tool_choice"), dict):
            body["tool_choice"] = {"type": "auto", **tool_choice}
        thinking_budget = int(parse_amount(get_by_path(body, "thinking.budget_tokens")) or 0)
        return "messages", {"max_tokens": _DEFAULT_MAX_TOKENS + thinking_budget, **body}

    def _decode_reply(self, body: dict[str, Any]) -> tuple[Reply, str]:
        blocks, usage = list_objects(body.get("content")), body.get("usage")
        cache_tokens = parse_cache_tokens(
            usage,
            cache_read_tokens="cache_read_input_tokens",
            cache_write_tokens="cache_creation_input_tokens",
            cache_write_1h_tokens="cache_creation.ephemeral_1h_input_tokens",
        )
        if (tokens_in := parse_token_count(usage, "input_tokens")) is not None:
            tokens_in += cache_tokens.get("cache_read_tokens", 0) + cache_tokens.get("cache_write_tokens", 0)
        reply = Reply(
            raw_message=blocks,
            hosted_steps=[{"role": "assistant", "content": list_hosted_items(blocks, "tool_use")}],
            text="".join(get_string(block, "text") for block in list_objects(blocks, "text")),
            tokens_in=tokens_in,
            tokens_out=parse_token_count(usage, "output_tokens"),
            cache_tokens=cache_tokens,
            price_context=parse_price_context(usage),
            model=get_string(body, "model") or None,
        )
        return reply, get_string(body, "stop_reason")

    def _list_raw_calls(self, raw_message: Any) -> list[RawCall]:
        blocks = list_objects(raw_message, "tool_use")
        return [RawCall(get_string(block, "name"), block.get("input", {})) for block in blocks]

    def build_tool_results(self, reply: Reply, calls: Sequence[ToolCall], results: Sequence[str]) -> list[Any]:
        result_blocks = []
        for index, (block, result) in enumerate(zip(list_objects(reply.raw_message, "tool_use"), results, strict=True)):
            block["id"] = block.get("id") or f"call_{calls[index].turn}_{index}"
            if not isinstance(block.get("input"), dict):
                block["input"] = {}
            result_blocks.append({"type": "tool_result", "tool_use_id": block["id"], "content": result})
        # Thinking blocks are signed, and must be sent back unchanged.
        return [{"role": "assistant", "content": reply.raw_message}, {"role": "user", "content": result_blocks}]


def _encode_message(message: Message) -> Fields:
    blocks = [_encode_part(part) for part in message.parts]
    if message.role == "tool":
        result = {"type": "tool_result", "tool_use_id": message.tool_call_id, "content": blocks}
        return {"role": "user", "content": [result]}
    for call in message.tool_calls:
        blocks.append({"type": "tool_use", "id": call.id, "name": call.function.name, "input": call.parse_arguments()})
    return {"role": message.role, "content": blocks}


def _encode_part(part: Part) -> Fields:
    if isinstance(part, TextPart):
        cache_control = {"cache_control": part.cache_control} if part.cache_control else {}
        return {"type": "text", "text": part.text, **cache_control}
    mime_type, data = parse_media(part)
    source = {"type": "base64", "media_type": mime_type, "data": data} if mime_type else {"type": "url", "url": data}
    return {"type": "image" if isinstance(part, ImagePart) else "document", "source": source}
