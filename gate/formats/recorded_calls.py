"""Parse one tool call of a recording, and join two records of the same calls."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from gate.core.errors import InvalidValueError
from gate.core.json_values import contains_json, is_nested_too_deeply
from gate.core.text import format_value
from gate.formats.tool_results import read_result_text

_RESULT_SUFFIXES = ("_call_output", "tool_search_output", "tool_result", "tool_call_response")
_ARGUMENT_KEYS = ("args", "arguments", "input", "parameters")
CALL_KEYWORD = re.compile(r"tool|call|function|action|steps|kwargs", re.IGNORECASE)


class RecordedCall(NamedTuple):
    name: str
    args: Any = None
    turn: int | None = None
    id: str | None = None
    result: str | None = None
    reply: str | None = None
    # Only a call from OpenTelemetry has these.
    trace_id: str = ""
    start_ns: int = 0
    end_ns: int = 0


class ParsedField(NamedTuple):
    output: str | None
    calls: list[RecordedCall] | None


def _has_same_id(call: RecordedCall, other: RecordedCall) -> bool:
    return call.id is not None and call.id == other.id


def _has_same_arguments(call: RecordedCall, other: RecordedCall) -> bool:
    """One record may have more arguments than the other, such as defaults. Different ids are different calls."""
    if (call.id and other.id) or call.args is None or other.args is None:
        return False
    return contains_json(call.args, other.args) or contains_json(other.args, call.args)


def _has_unknown_arguments(call: RecordedCall, other: RecordedCall) -> bool:
    return not (call.id and other.id) and (call.args is None or other.args is None)


def join_calls(
    calls: Sequence[RecordedCall], other_calls: Sequence[RecordedCall]
) -> tuple[list[RecordedCall], list[RecordedCall]]:
    """Pair two records of the same calls, one to one.

    Return `calls`, with the fields that only `other_calls` recorded, and the unpaired `other_calls`.
    """
    joined_calls, unpaired_calls = list(calls), list(other_calls)
    indexes_by_name = defaultdict[str, list[int]](list)
    for index, call in enumerate(calls):
        indexes_by_name[call.name].append(index)
    for is_same_call in _has_same_id, _has_same_arguments, _has_unknown_arguments:
        candidates, unpaired_calls = unpaired_calls, []
        for other in candidates:
            indexes = indexes_by_name[other.name]
            if (paired_index := next((i for i in indexes if is_same_call(calls[i], other)), None)) is None:
                unpaired_calls.append(other)
                continue
            indexes.remove(paired_index)
            call = calls[paired_index]
            joined_calls[paired_index] = call._replace(
                args=other.args if call.args is None else call.args,
                result=other.result if call.result is None else call.result,
                reply=call.reply or other.reply,
            )
    return joined_calls, unpaired_calls


def build_format_error(subject: str, value: Any) -> ValueError:
    # Only keys are quoted, because a value may be long or confidential.
    keys = [f"type: {value['type']}" if key == "type" else key for key in value] if isinstance(value, dict) else None
    description = f"a {type(value).__name__}" if keys is None else f"an object with {format_value(keys)}"
    fix = "Record a list of {name, args}, messages of OpenAI, Anthropic, Gemini or LangChain, or OpenTelemetry spans."
    return InvalidValueError(f"{subject} is {description}, which is not a known format of tool calls", fix)


def parse_embedded_json(value: Any) -> Any:
    """Decode `value` if it is a string of valid JSON, else return it unchanged."""
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            if not is_nested_too_deeply(data := msgspec.json.decode(value.strip() or "{}")):
                return data
    return value


def get_id(item: dict[str, Any], *keys: str) -> str | None:
    return next((str(item[key]) for key in keys if item.get(key)), None)


def parse_call(item: Any, turn: int | None) -> RecordedCall:
    if isinstance(item, dict):
        call = next((item[key] for key in ("function", "custom") if isinstance(item.get(key), dict)), item)
        name = call.get("name") or call.get("tool")
        if isinstance(name, str) and name.strip():
            arguments = next((call[key] for key in _ARGUMENT_KEYS if call.get(key) is not None), None)
            if arguments is None and isinstance(details := call.get("server_tool_call"), dict):
                arguments = {key: value for key, value in details.items() if key != "type"} or None
            call_id = get_id(item, "call_id", "id")
            return RecordedCall(name.strip(), parse_embedded_json(arguments), turn, call_id, read_result_text(item))
    raise build_format_error("a tool call", item)


def is_result_type(item_type: Any) -> bool:
    return isinstance(item_type, str) and item_type.endswith(_RESULT_SUFFIXES)


def get_result_id(result: dict[str, Any]) -> str | None:
    """Return the id of the call that `result` answers. Only in OpenTelemetry is that its `id`."""
    is_telemetry = str(result.get("type")).endswith("tool_call_response")
    return get_id(result, "tool_call_id", "tool_use_id", "call_id", *(["id"] if is_telemetry else []))


def require_list(value: Any, subject: str) -> list[Any]:
    if value is not None and not isinstance(value, list):
        raise build_format_error(subject, value)
    return value or []
