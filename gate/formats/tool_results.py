"""Read the tool results of a recording, and find the call that each one answers."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from gate.core.text import to_text

_VALUE_KEYS = ("result", "output", "response", "results", "outputs", "content")
_TEXT_PARTS = ("text", "input_text", "output_text")
_MEDIA_PARTS = ("image", "image_url", "input_image", "computer_screenshot", "audio", "input_audio", "input_file")


class ToolResult(NamedTuple):
    call_id: str | None
    tool_name: Any
    text: str | None
    call_count: int  # how many calls precede it in the recording


class Call(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def turn(self) -> int | None: ...
    @property
    def id(self) -> str | None: ...


def read_result_text(item: dict[str, Any]) -> str | None:
    """Return the result in `item`, a tool result or a call that includes its own. None if it has none."""
    if item.get("type") == "image_generation_call":
        return None
    value = next((item[key] for key in _VALUE_KEYS if item.get(key) is not None), None)
    text = None if value is None else _format_content(value)
    if item.get("error") or item.get("is_error") is True:
        return to_text({"error": text or item.get("error")})
    return text


def _format_content(content: Any) -> str:
    """Join a list of content parts. Any other value is data, which stays JSON."""
    parts = [_format_part(part) for part in (content if isinstance(content, list) else [content])]
    if all(text is None for text in parts):
        return to_text(content)
    return "\n".join(to_text(content[index]) if text is None else text for index, text in enumerate(parts))


def _format_part(part: Any) -> str | None:
    """Return the text of a content part, with its type in place of encoded media. None if `part` is not one."""
    part_type = part.get("type") if isinstance(part, dict) else None
    if part_type in _TEXT_PARTS and part.keys() <= {"type", "text", "cache_control", "annotations", "citations"}:
        return to_text(part.get("text", ""))
    is_media = part_type in _MEDIA_PARTS and part.keys() & {"source", "data", "image_url", "input_audio", "file_data"}
    return f"[{part_type}]" if is_media else None


def match_results(calls: Sequence[Call], results: Sequence[ToolResult]) -> dict[int, str | None]:
    """Return the text of each result, by the index of its call.

    A result answers a call with its id, else with its tool's name, else any. Of several, it answers the first
    unanswered one in the latest turn before it, because some providers reuse ids in each turn.
    """
    indexes_by_id = defaultdict[str | None, list[int]](list)
    for index, call in enumerate(calls):
        indexes_by_id[call.id].append(index)
    texts: dict[int, str | None] = {}
    for result in sorted(results, key=lambda result: result.call_id is None):
        indexes = (indexes_by_id.get(result.call_id) or indexes_by_id[None]) if result.call_id else range(len(calls))
        ranks = [
            (calls[index].name != result.tool_name, index >= result.call_count, -(calls[index].turn or 0), index)
            for index in indexes
            if index not in texts
        ]
        if ranks:
            texts[min(ranks)[-1]] = result.text
    return texts
