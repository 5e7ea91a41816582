"""The OpenAI Responses wire format."""

from collections.abc import Sequence
from typing import Any

import msgspec

from gate.core.json_values import get_by_path
from gate.core.text import to_text
from gate.core.trial import ToolCall
from gate.formats.finish_reasons import UNFINISHED_STATUSES
from gate.providers.base import ChatRequest, Reply, describe_tool, get_string, list_hosted_items, parse_body
from gate.providers.messages import ImagePart, Message, Part, TextPart, parse_messages
from gate.providers.native import NativeProvider, RawCall, list_objects
from gate.providers.params import Fields, ResponseFormat, Translator, get_chosen_tool, merge_fields, translate_params
from gate.providers.usage import parse_openai_cache_tokens, parse_output_tokens, parse_price_context, parse_token_count


def _translate_response_format(value: Any) -> Fields:
    response_format = msgspec.convert(value, ResponseFormat)
    json_schema = msgspec.to_builtins(response_format.json_schema or {})
    return {"text": {"format": {"type": response_format.type, **json_schema}}}


def _translate_tool_choice(value: Any) -> Fields:
    return {"tool_choice": {"type": "function", "name": name} if (name := get_chosen_tool(value)) else value}


_TRANSLATORS: dict[str, Translator] = {
    "max_tokens": lambda value: {"max_output_tokens": value},
    "max_completion_tokens": lambda value: {"max_output_tokens": value},
    "reasoning_effort": lambda value: {"reasoning": {"effort": value}},
    "verbosity": lambda value: {"text": {"verbosity": value}},
    "response_format": _translate_response_format,
    "tool_choice": _translate_tool_choice,
}


class OpenAIResponsesProvider(NativeProvider):
    complete_finish_reasons = ("completed",)

    def _encode_request(self, request: ChatRequest) -> tuple[str, Fields]:
        items = [*_encode_message(message) for message in parse_messages(request.messages)]
        body: Fields = {"model": request.candidate.model, "input": [*items, *request.tool_history]}
        if request.tools:
            # As in Chat Completions, the schema does not constrain the arguments.
            body["tools"] = [{"type": "function", **describe_tool(tool), "strict": False} for tool in request.tools]
        # OpenAI retains a response unless `store` is false.
        return "responses", {"store": False, **merge_fields(body, translate_params(request.params, _TRANSLATORS))}

    def _get_token_limit(self, body: Fields) -> int | None:
        # llama.cpp reports every reply as "completed", and a gateway passes that on.
        is_openai = self._endpoint.host == "api.openai.com" or self._endpoint.is_azure
        return None if is_openai else parse_token_count(body, "max_output_tokens")

    def _decode_reply(self, body: dict[str, Any]) -> tuple[Reply, str]:
        items, usage = list_objects(body.get("output")), body.get("usage")
        messages = [message for message in list_objects(items, "message") if message.get("phase") != "commentary"]
        parts = [*list_objects(message.get("content")) for message in messages]
        refusals = [get_string(part, "refusal") for part in list_objects(parts, "refusal")]
        reply = Reply(
            raw_message=items,
            hosted_steps=list_hosted_items(items, "function_call"),
            text="".join(refusals or [get_string(part, "text") for part in list_objects(parts, "output_text")]),
            fault="refused" if refusals else None,
            tokens_in=parse_token_count(usage, "input_tokens"),
            tokens_out=parse_output_tokens(usage, "output_tokens"),
            cache_tokens=parse_openai_cache_tokens(usage, "input_tokens_details"),
            price_context=parse_price_context(body),
            model=get_string(body, "model") or None,
        )
        status = get_string(body, "status")
        if status == "completed":  # a gateway may report an unfinished item in a completed response
            statuses = (get_string(item, "status") for item in [*messages, *list_objects(items, "function_call")])
            status = next(filter(UNFINISHED_STATUSES.__contains__, statuses), status)
        return reply, get_string(get_by_path(body, "incomplete_details"), "reason") or status

    def _list_raw_calls(self, raw_message: Any) -> list[RawCall]:
        items = list_objects(raw_message, "function_call")
        return [RawCall(get_string(item, "name"), item.get("arguments", {})) for item in items]

    def build_tool_results(self, reply: Reply, calls: Sequence[ToolCall], results: Sequence[str]) -> list[Any]:
        raw_calls, outputs = list_objects(reply.raw_message, "function_call"), []
        for index, (item, result) in enumerate(zip(raw_calls, results, strict=True)):
            item["call_id"] = item.get("call_id") or f"call_{calls[index].turn}_{index}"
            # Local servers answer 400 if a call in the history has arguments that are not a JSON object.
            if not isinstance(parse_body(to_text(item.get("arguments")).encode()), dict):
                item["arguments"] = "{}"
            outputs.append({"type": "function_call_output", "call_id": item["call_id"], "output": result})
        # Reasoning items and each message's `phase` must be sent back unchanged.
        return [*reply.raw_message, *outputs]


def _encode_message(message: Message) -> list[Fields]:
    content: str | list[Fields]
    if message.role != "assistant" and isinstance(message.content, list):
        content = [_encode_part(part) for part in message.parts]
    else:
        content = message.require_text()
    if message.role == "tool":
        return [{"type": "function_call_output", "call_id": message.tool_call_id, "output": content}]
    items: list[Fields] = []
    if content or not message.tool_calls:
        # OpenAI infers `type`, but llama.cpp requires it in an assistant message.
        items.append({"type": "message", "role": message.role, "content": content})
    for call in message.tool_calls:
        name, arguments = call.function.name, to_text(call.function.arguments)
        items.append({"type": "function_call", "call_id": call.id, "name": name, "arguments": arguments})
    return items


def _encode_part(part: Part) -> Fields:
    if isinstance(part, TextPart):
        return {"type": "input_text", "text": part.text}
    if isinstance(part, ImagePart):
        return {"type": "input_image", "image_url": part.image_url.url, "detail": part.image_url.detail}
    return {"type": "input_file", "filename": part.file.filename, "file_data": part.file.file_data}
