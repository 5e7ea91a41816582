"""Parse server-sent events, and assemble a streamed reply into the body that its API returns without streaming."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec

from gate.core.json_values import get_by_path
from gate.providers.base import CallError, ErrorKind, get_string, parse_body
from gate.providers.endpoints import ApiFormat
from gate.providers.native import list_objects

type Body = dict[str, Any]

_EVENT_SEPARATOR = re.compile(rb"\r?\n\r?\n")
_FINAL_RESPONSE_EVENTS = ("response.completed", "response.incomplete", "response.failed")


class Event(msgspec.Struct, array_like=True):
    name: str
    data: Any  # a JSON object, or else the text of the event, such as "[DONE]"


def parse_events(content: bytes) -> list[Event]:
    """Return the events in `content` that have data. Comments are omitted."""
    events = []
    for block in _EVENT_SEPARATOR.split(content):
        fields = defaultdict[bytes, list[bytes]](list)
        for name, _, value in (line.partition(b":") for line in block.splitlines()):
            fields[name].append(value.removeprefix(b" "))
        if text := b"\n".join(fields[b"data"]):
            data = data if isinstance(data := parse_body(text), dict) else text.decode(errors="replace")
            events.append(Event(b"".join(fields[b"event"][-1:]).decode(errors="replace"), data))
    return events


def encode_events(events: Sequence[Event]) -> bytes:
    lines = []
    for event in events:
        text = event.data.encode() if isinstance(event.data, str) else msgspec.json.encode(event.data)
        lines += [b"event: " + event.name.encode()] if event.name else []
        lines += [*(b"data: " + line for line in text.splitlines()), b""]
    return b"\n".join([*lines, b""])


def _assemble_chat(chunks: list[Body], is_terminated: bool) -> Body | None:
    """Only the first choice is assembled, as only that one is parsed."""
    body, choice = dict[str, Any](), dict[str, Any]()
    message, functions = defaultdict[str, str](str), defaultdict[str, defaultdict[str, str]](lambda: defaultdict(str))
    for chunk in chunks:
        body |= {key: value for key, value in chunk.items() if value}
        for part in (part for part in list_objects(chunk.get("choices")) if not part.get("index")):
            choice |= {key: value for key, value in part.items() if value}
            for key in ("content", "refusal"):
                message[key] += get_string(part.get("delta"), key)
            calls = list_objects(get_by_path(part, "delta.tool_calls"))
            for call in calls or [{"function": get_by_path(part, "delta.function_call")}]:
                for key in ("name", "arguments") if isinstance(call.get("function"), dict) else ():
                    functions[str(call.get("index"))][key] += get_string(call["function"], key)
    parts = [*list_objects(chunk.get("choices")) for chunk in chunks]
    finished_indexes = {str(part.get("index") or 0) for part in parts if part.get("finish_reason")}
    is_finished = finished_indexes >= {"0", *(str(part.get("index") or 0) for part in parts)}
    if not (is_terminated or is_finished or choice.get("error")):
        return None
    tool_calls = [{"type": "function", "function": function} for function in functions.values()]
    return body | {"choices": [choice | {"message": {**message, "tool_calls": tool_calls}}]}


def _assemble_response(chunks: list[Body], is_terminated: bool) -> Body | None:
    responses = list_objects([chunk.get("response") for chunk in chunks if chunk.get("type") in _FINAL_RESPONSE_EVENTS])
    return responses[-1] if responses else None


def _assemble_message(chunks: list[Body], is_terminated: bool) -> Body | None:
    body, usage, blocks = dict[str, Any](), dict[str, Any](), defaultdict[str, Body](dict)
    for chunk in chunks:
        changes = [chunk.get("message"), chunk.get("delta") if chunk.get("type") == "message_delta" else None]
        for fields in list_objects(changes):
            body |= fields
        for counts in list_objects([get_by_path(chunk, "message.usage"), chunk.get("usage")]):
            usage |= {key: value for key, value in counts.items() if value is not None}
        for fields in list_objects([chunk.get("content_block")]):
            blocks[str(chunk.get("index"))] |= fields
        if chunk.get("type") == "content_block_delta":
            block = blocks[str(chunk.get("index"))]
            for key, delta_key in (("text", "text"), ("input", "partial_json")):
                block[key] = get_string(block, key) + get_string(chunk.get("delta"), delta_key)
    return body | {"content": list(blocks.values()), "usage": usage} if body.get("stop_reason") else None


_ASSEMBLERS: Mapping[ApiFormat, Callable[[list[Body], bool], Body | None]] = frozendict(
    {"openai-chat": _assemble_chat, "openai-responses": _assemble_response, "anthropic": _assemble_message}
)


def assemble_stream(api_format: ApiFormat, events: Sequence[Event]) -> bytes:
    """Return the JSON of the reply or the error in `events`. Raise CallError if the stream ends before either."""
    chunks = list_objects([event.data for event in events])
    if errors := [chunk for chunk in chunks if chunk.get("error") or chunk.get("type") == "error"]:
        return msgspec.json.encode({"error": errors[0].get("error") or errors[0], "usage": errors[0].get("usage")})
    if (body := _ASSEMBLERS[api_format](chunks, any(event.data == "[DONE]" for event in events))) is None:
        raise CallError(ErrorKind.TRANSIENT, "the stream ended before the reply was finished")
    return msgspec.json.encode(body)
