"""Validate and display a task's turns, which have the shape of OpenAI Chat Completions messages."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from gate.core.errors import InvalidValueError
from gate.core.json_values import get_by_path
from gate.core.text import format_value, to_text, truncate_text

type Message = dict[str, Any]

SYSTEM_ROLES = ("system", "developer")
# A part of this type has only `sha256`. The runner replaces it with the content of that attachment.
ATTACHMENT_TYPE = "attachment"

_ROLES = (*SYSTEM_ROLES, "user", "assistant", "tool")
_PAYLOAD_PATHS = {"text": "text", "image_url": "image_url.url", "file": "file.file_data"}
# The keys that identify a part of each type, including the types of other APIs, which are errors.
_PART_KEYS = {
    "text": ("text",),
    "input_text": ("text",),
    "image_url": ("image_url",),
    "input_image": ("image_url", "file_id"),
    "image": ("source", "image", "base64", "source_type"),
    "file": ("file",),
    "input_file": ("file_data", "file_id", "file_url"),
    "document": ("source",),
    "input_audio": ("input_audio",),
}
_DATA_URL = re.compile(r"data:([\w.+-]+/[\w.+-]+);base64,([A-Za-z0-9+/]+={0,2})")
_PARTS_FIX = (
    "Write {type: text, text}, {type: image_url, image_url: {url}} or {type: file, file: {filename, file_data}}. "
    "A file on disk belongs in `attachments`."
)


def is_message_list(value: Any) -> bool:
    return isinstance(value, list) and any(
        isinstance(item, dict) and "role" in item and ("content" in item or "parts" in item) for item in value
    )


def is_part_list(value: Any) -> bool:
    """A list of records that have a `type` is not one, unless each has the keys of a content part."""
    items = [item for item in value if not isinstance(item, str)] if isinstance(value, list) else []
    return bool(items) and all(
        isinstance(item, dict) and any(key in item for key in _PART_KEYS.get(str(item.get("type")), ()))
        for item in items
    )


def validate_messages(messages: list[Any]) -> list[Message]:
    """Return `messages`. Raise InvalidValueError for the first that is not a chat message."""
    for index, message in enumerate(messages):
        if not isinstance(message, dict) or "role" not in message:
            raise InvalidValueError(f"the message at index {index} has no `role`", "Write {role, content}.")
        if message["role"] not in _ROLES:
            cause = f"the message at index {index} has the role {format_value(message['role'])}"
            raise InvalidValueError(cause, f"The roles are: {', '.join(_ROLES)}.")
        content = message.get("content")
        if isinstance(content, list) and content:
            for part in content:
                _validate_part(part)
        elif not (isinstance(content, str) or (not content and message.get("tool_calls"))):
            cause = f"the `content` of the message at index {index} is {format_value(content)}"
            raise InvalidValueError(cause, "Write text in quotes, or a list of content parts.")
    return messages


def validate_tool_turns(turns: Sequence[Message]) -> None:
    """Raise InvalidValueError unless each tool call in `turns` is well-formed, and is followed by its one result."""
    pending_ids: list[str] = []
    for index, turn in enumerate(turns):
        if turn["role"] == "tool":
            if (call_id := turn.get("tool_call_id")) not in pending_ids:
                cause = f"the tool message at index {index} answers no call of the preceding assistant message"
                raise InvalidValueError(cause, "Add the call, and give its `id` as `tool_call_id`.")
            pending_ids.remove(call_id)
        elif pending_ids:
            break
        if calls := turn.get("tool_calls"):
            if turn["role"] != "assistant" or not isinstance(calls, list) or not all(map(_is_tool_call, calls)):
                fix = "In an assistant message, write a list of {id, type: function, function: {name, arguments}}."
                raise InvalidValueError(f"the message at index {index} has invalid `tool_calls`", fix)
            pending_ids = [call["id"] for call in calls]
    if pending_ids:
        fix = "Follow it with {role: tool, tool_call_id, content}."
        raise InvalidValueError(f"the tool call {format_value(pending_ids[0])} has no result", fix)


def _is_tool_call(call: Any) -> bool:
    return all(isinstance(value := get_by_path(call, path), str) and value for path in ("id", "function.name"))


def _validate_part(part: Any) -> None:
    part_type = part.get("type") if isinstance(part, dict) else None
    if not (path := _PAYLOAD_PATHS.get(str(part_type))):
        raise InvalidValueError(f"a content part has the unsupported type {format_value(part_type)}", _PARTS_FIX)
    if not isinstance(payload := get_by_path(part, path), str):
        raise InvalidValueError(f"a content part of the type {part_type} has no text in `{path}`", _PARTS_FIX)
    is_link = part_type == "image_url" and payload.startswith(("https://", "http://"))
    if part_type != "text" and not is_link and not _DATA_URL.fullmatch(payload):
        expected = "an https URL or a base64 data URL" if part_type == "image_url" else "a base64 data URL"
        raise InvalidValueError(f"`{path}` is {format_value(truncate_text(payload, 40))}, not {expected}", _PARTS_FIX)


def remove_history(messages: Any, history: Sequence[Message]) -> Any:
    """Return a recording's `messages` without the `history` that they repeat, whose calls and replies were given."""
    if history and isinstance(messages, list):
        for start in range(len(messages) - len(history) + 1):
            if messages[start : start + len(history)] == list(history):
                return messages[:start] + messages[start + len(history) :]
    return messages


def list_parts(message: Mapping[str, Any]) -> list[Any]:
    content = message.get("content")
    return content if isinstance(content, list) else [{"type": "text", "text": to_text(content)}] if content else []


def get_media_url(part: Any) -> str | None:
    """Return the data URL or the link of an `image_url` or `file` part, and None for any other part."""
    part_type = part.get("type") if isinstance(part, dict) else None
    url = get_by_path(part, _PAYLOAD_PATHS[part_type]) if part_type in ("image_url", "file") else None
    return url if isinstance(url, str) else None


def is_media_part(part: Any) -> bool:
    return get_media_url(part) is not None or get_by_path(part, "type") == ATTACHMENT_TYPE


def elide_base64(text: str) -> str:
    """Replace each data URL in `text` with its media type and its size."""
    return _DATA_URL.sub(lambda match: f"{match[1]}, {len(match[2].rstrip('=')) * 3 // 4:,} bytes", text)


def format_content(message: Mapping[str, Any], attachment_paths: Mapping[str, str] = frozendict()) -> str:
    """Return the content and the tool calls of `message` as text. `attachment_paths` is keyed by SHA-256."""
    lines = []
    for part in list_parts(message):
        if url := get_media_url(part):
            lines.append(f"[{part['type'].removesuffix('_url')}: {elide_base64(url)}]")
        elif is_media_part(part):
            lines.append(f"[attachment: {attachment_paths.get(part.get('sha256'))}]")
        else:
            lines.append(text if isinstance(text := get_by_path(part, "text"), str) else to_text(part))
    calls = message.get("tool_calls")
    for call in calls if isinstance(calls, list) else ():
        name, arguments = (get_by_path(call, f"function.{key}") for key in ("name", "arguments"))
        lines.append(
            f"{name}({arguments if isinstance(arguments, str) else ''})" if isinstance(name, str) else to_text(call)
        )
    return "\n".join(lines)


def format_turns(turns: Sequence[Mapping[str, Any]], attachment_paths: Mapping[str, str] = frozendict()) -> str:
    """Return `turns` as text for a person, with no base64. A single user turn is shown without its role."""
    if [turn["role"] for turn in turns] == ["user"]:
        return elide_base64(format_content(turns[0], attachment_paths))
    return elide_base64("\n".join(f"{turn['role']}: {format_content(turn, attachment_paths)}" for turn in turns))
