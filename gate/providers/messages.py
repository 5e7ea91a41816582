"""Parse a request's messages, which have the shape of OpenAI Chat Completions, for translation to another format."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct

from gate.core.errors import InvalidValueError
from gate.core.text import format_value
from gate.providers.base import parse_body

_DATA_URL_PREFIX = re.compile(r"data:([\w.+-]+/[\w.+-]+);base64,")


class TextPart(Struct, tag="text", forbid_unknown_fields=True):
    text: str
    cache_control: dict[str, Any] | None = None  # Anthropic's. It affects only the price, so other formats omit it.


class _Image(Struct, forbid_unknown_fields=True):
    url: str
    detail: str = "auto"


class ImagePart(Struct, tag="image_url", forbid_unknown_fields=True):
    image_url: _Image


class _File(Struct, forbid_unknown_fields=True):
    file_data: str
    filename: str = "document.pdf"


class FilePart(Struct, tag="file", forbid_unknown_fields=True):
    file: _File


Part = TextPart | ImagePart | FilePart


class _Function(Struct):
    name: str
    arguments: str | dict[str, Any] = "{}"


class HistoryCall(Struct):
    id: str
    function: _Function

    def parse_arguments(self) -> dict[str, Any]:
        arguments = self.function.arguments
        if not isinstance(value := parse_body(arguments.encode()) if isinstance(arguments, str) else arguments, dict):
            cause = f"the arguments of the tool call {format_value(self.id)} are not a JSON object"
            raise InvalidValueError(cause, "Correct the message")
        return value


class Message(Struct, forbid_unknown_fields=True):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[Part] | None = None
    tool_calls: list[HistoryCall] = []
    tool_call_id: str = ""

    def __post_init__(self) -> None:
        if (self.role == "tool") != bool(self.tool_call_id):
            raise ValueError("`tool_call_id` is required in a tool message, and allowed in no other")
        if self.tool_calls and self.role != "assistant":
            raise ValueError("only an assistant message can have `tool_calls`")

    @property
    def is_system(self) -> bool:
        return self.role in ("system", "developer")

    @property
    def parts(self) -> list[Part]:
        """The content, without empty text, which Anthropic and Gemini reject."""
        parts: list[Part] = self.content if isinstance(self.content, list) else [TextPart(self.content or "")]
        return [part for part in parts if not isinstance(part, TextPart) or part.text]

    def require_text(self) -> str:
        """Return the content as one string. Raise InvalidValueError if it has an image or a file."""
        texts = [part.text for part in self.parts if isinstance(part, TextPart)]
        if len(texts) < len(self.parts):
            raise InvalidValueError(f"a message with the role {self.role} has an image or a file", "Remove it")
        return "".join(texts)


class Media(NamedTuple):
    mime_type: str | None  # None if `data` is a URL
    data: str  # in base64


def parse_messages(messages: Sequence[Mapping[str, Any]]) -> list[Message]:
    """Raise InvalidValueError for a role, key or content part that cannot be translated."""
    # SDKs write unset keys as null or [], and repeat the tool's `name` in its result.
    cleaned_messages = [
        {
            key: value
            for key, value in message.items()
            if value not in (None, []) and not (key == "name" and message.get("role") == "tool")
        }
        for message in messages
    ]
    try:
        return msgspec.convert(cleaned_messages, list[Message])
    except msgspec.ValidationError as error:
        raise InvalidValueError(str(error).replace("`$[", "`messages["), "Correct the message") from None


def split_system_messages(messages: list[Message]) -> tuple[list[Message], list[Message]]:
    """Return the leading system messages and the rest, for a format that takes the system prompt as a field."""
    system_count = next((index for index, message in enumerate(messages) if not message.is_system), len(messages))
    if any(message.is_system for message in messages[system_count:]):
        raise InvalidValueError("a system message follows another turn", "Move it to the start")
    return messages[:system_count], messages[system_count:]


def parse_media(part: ImagePart | FilePart) -> Media:
    """Return the content of `part`, for a format that has no data URLs and no `detail`."""
    if isinstance(part, ImagePart) and part.image_url.detail != "auto":
        raise InvalidValueError("an image sets `detail`", "Remove it")
    url = part.image_url.url if isinstance(part, ImagePart) else part.file.file_data
    if match := _DATA_URL_PREFIX.match(url):
        return Media(match[1], url[match.end() :])
    if not url.startswith(("https://", "http://")):
        raise InvalidValueError(f"{format_value(url[:40])} is not an http(s) URL or a base64 data URL", "Correct it")
    return Media(None, url)


def merge_adjacent_turns(turns: list[dict[str, Any]], parts_key: str) -> list[dict[str, Any]]:
    """Join consecutive `turns` of one role: the results of parallel tool calls must share a turn."""
    merged_turns: list[dict[str, Any]] = []
    for turn in turns:
        if merged_turns and merged_turns[-1]["role"] == turn["role"]:
            merged_turns[-1][parts_key] += turn[parts_key]
        else:
            merged_turns.append(turn)
    return merged_turns
