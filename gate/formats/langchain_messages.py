"""Convert a serialized LangChain message to a chat message: `model_dump()`, `dumpd()` or `message_to_dict()`."""

from typing import Any

from gate.core.json_values import get_by_path
from gate.formats.recorded_calls import build_format_error, get_id, require_list

_ROLES = {"ai": "assistant", "human": "user", "system": "system", "tool": "tool", "function": "function", "chat": None}
_CALL_BLOCKS = ("tool_use", "tool_call", "invalid_tool_call", "tool_call_chunk", "function_call", "custom_tool_call")
_IGNORED_BLOCKS = ("video", "text-plain")


def _unwrap_message(step: Any) -> dict[str, Any] | None:
    """Return the fields of `step` with its `type`, or None if it is not a LangChain message."""
    if not isinstance(step, dict):
        return None
    class_path, fields = step.get("id"), step.get("kwargs")
    if step.get("type") == "constructor" and isinstance(class_path, list) and class_path and isinstance(fields, dict):
        message = fields | {"type": class_path[-1]}
    elif step.keys() == {"type", "data"} and isinstance(step["data"], dict):
        message = step["data"] | {"type": step["type"]}
    else:
        message = step if {"additional_kwargs", "invalid_tool_calls"} & step.keys() else {}
    return message if _get_kind(message) in _ROLES else None


def _get_kind(message: dict[str, Any]) -> str:
    return str(message.get("type")).lower().removesuffix("chunk").removesuffix("message")


def is_langchain_message(step: Any) -> bool:
    return _unwrap_message(step) is not None


def get_ai_fields(step: Any) -> dict[str, Any] | None:
    """Return the fields of `step` if it is a LangChain message of the model, or else None."""
    return message if (message := _unwrap_message(step)) and _get_kind(message) == "ai" else None


def convert_langchain_messages(steps: list[Any]) -> list[Any]:
    """Return `steps` with each LangChain message converted, and any other step unchanged."""
    converted_steps, follows_chunk = [], False
    for step in steps:
        message = _unwrap_message(step)
        is_chunk = message is not None and message["type"] == "AIMessageChunk"
        if is_chunk and follows_chunk:  # only the last fragment of the answer would be graded
            raise build_format_error("a chunk of a stream, which must be added to the other chunks,", step)
        converted_steps.append(step if message is None else _convert_message(message))
        follows_chunk = is_chunk
    return converted_steps


def _convert_message(message: dict[str, Any]) -> dict[str, Any]:
    role = _ROLES[_get_kind(message)] or message.get("role")
    if role == "assistant":
        return _convert_ai_message(message)
    fields = {key: message.get(key) for key in ("content", "name", "tool_call_id", "tool_calls")}
    return {"role": role, **fields, "is_error": message.get("status") == "error"}


def _convert_ai_message(message: dict[str, Any]) -> dict[str, Any]:
    """LangChain repeats a call in `tool_calls`, in `content` and in `additional_kwargs`. Each counts once."""
    extras = message.get("additional_kwargs") or {}
    if not isinstance(extras, dict):
        raise build_format_error("`additional_kwargs`", extras)
    extras = {key: value for key, value in extras.items() if not key.startswith("__")}  # signatures and id maps
    calls = [*require_list(message.get(key), f"`{key}`") for key in ("tool_calls", "invalid_tool_calls")]
    call_ids = [get_id(call, "id") for call in calls if isinstance(call, dict)]

    def is_repeated(item: Any) -> bool:
        return isinstance(item, dict) and get_id(item, "call_id", "id") in call_ids

    if get_by_path(extras, "function_call.name") in [get_by_path(call, "name") for call in calls]:
        extras.pop("function_call", None)
    raw_calls = [call for call in require_list(extras.pop("tool_calls", None), "`tool_calls`") if not is_repeated(call)]
    content = message.get("content") or extras.get("refusal")
    blocks = [content] if isinstance(content, str) else require_list(content, "`content`")
    parts = [
        _convert_block(block)
        for block in [*require_list(extras.pop("tool_outputs", None), "`tool_outputs`"), *blocks]
        if (block_type := get_by_path(block, "type")) not in _IGNORED_BLOCKS
        and not (block_type in _CALL_BLOCKS and is_repeated(block))
    ]
    # The parser rejects a remaining key of `extras` that could contain a call.
    return {**extras, "role": "assistant", "content": parts, "tool_calls": [*calls, *raw_calls]}


def _convert_block(block: Any) -> Any:
    block_type = get_by_path(block, "type")
    if isinstance(block_type, str) and block_type.endswith("_call") and "name" not in block:
        # The name of a hosted tool, such as web_search_call, is in its type.
        return {"args": block.get("action"), **block, "type": "tool_call", "name": block_type.removesuffix("_call")}
    return block | {"type": "tool_call"} if block_type in _CALL_BLOCKS else block
