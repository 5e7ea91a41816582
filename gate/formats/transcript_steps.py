"""Read a list of steps: plain calls, OpenAI chat messages and Responses items, or Anthropic messages."""

import re
from collections import Counter
from typing import Any

from gate.core.errors import InvalidValueError
from gate.core.json_values import get_by_path
from gate.formats.recorded_calls import (
    CALL_KEYWORD,
    ParsedField,
    RecordedCall,
    build_format_error,
    get_result_id,
    is_result_type,
    parse_call,
    require_list,
)
from gate.formats.tool_results import ToolResult, match_results, read_result_text

ASSISTANT_ROLES = ("assistant", "model", "ai")
_PROMPT_ROLES = ("user", "human", "system", "developer")
_TOOL_ROLES = ("tool", "function")
_TEXT_PARTS = ("text", "output_text", "refusal")
_MEDIA_PARTS = ("image", "image_url", "audio", "file", "blob", "uri")
_IGNORED_PARTS = ("thinking", "redacted_thinking", "reasoning", "compaction", *_MEDIA_PARTS)
_IGNORED_ITEMS = ("reasoning", "item_reference", "compaction", "mcp_list_tools", "mcp_approval_response")
_CALLS = (
    *("tool_use", "server_tool_use", "mcp_tool_use"),
    *("tool_call", "server_tool_call", "function_call", "custom_tool_call", "mcp_call"),
)
HOSTED_CALL_KEYS = ("executed_tools", "annotations")  # of a chat message
_ASSISTANT_KEYS = frozenset({"content", "parts", "refusal", "tool_calls", "function_call", "executed_tools"})
_TOOL_NAME = re.compile(r"[\w.:/@-]+")  # "refund(88)" or "I called refund" would hide the tool's name from a grader


class _StepParser:
    def __init__(self) -> None:
        self.calls: list[RecordedCall] = []
        self.results: list[ToolResult] = []
        self.hosted_results: list[ToolResult] = []  # inside an assistant message, where a call may be omitted
        self.output: str | None = None
        self.has_assistant_message = False
        self._turn = 0
        self._replies: list[str] = []  # the assistant's texts since the last call

    def has_result_without_call(self) -> bool:
        """A result pairs with the call that has its id. If either has no id, it pairs with any unanswered call."""
        result_ids = [result.call_id for result in self.results]
        call_counts, answered_ids = Counter(call.id for call in self.calls), set(result_ids) - {None}
        unknown_id_count = len(answered_ids - call_counts.keys())
        unanswered_count = sum(count for call_id, count in call_counts.items() if call_id not in answered_ids)
        return unknown_id_count > call_counts[None] or unknown_id_count + result_ids.count(None) > unanswered_count

    def list_calls_with_results(self) -> list[RecordedCall]:
        texts = match_results(self.calls, [*self.hosted_results, *self.results])
        return [call._replace(result=texts.get(index, call.result)) for index, call in enumerate(self.calls)]

    def _parse_result(self, item: dict[str, Any]) -> ToolResult:
        return ToolResult(get_result_id(item), item.get("name"), read_result_text(item), len(self.calls))

    def _add_call(self, item: Any) -> None:
        self.calls.append(parse_call(item, self._turn))
        self.output = None

    def attach_replies(self, first_index: int) -> None:
        """Move the assistant's texts to the call at `first_index`, if the last step added one."""
        if first_index < len(self.calls) and self._replies:
            self.calls[first_index] = self.calls[first_index]._replace(reply="\n".join(self._replies))
            self._replies = []

    def _advance_turn(self) -> None:
        if self.calls and self.calls[-1].turn == self._turn:
            self._turn += 1

    def parse_step(self, step: dict[str, Any]) -> bool:
        """Consume `step`, and return whether it is a message or an item of a known type."""
        step_type = step.get("type")
        role = str(step.get("role") or step_type).lower()
        if role in ASSISTANT_ROLES:
            self._parse_assistant_message(step)
        elif role in _PROMPT_ROLES or (role in _TOOL_ROLES and "content" in step) or step.get("role") in _TOOL_ROLES:
            self._parse_input_message(step, is_result=role in _TOOL_ROLES)
        elif is_result_type(step_type):
            self.results.append(self._parse_result(step))
            self.output = None
            self._advance_turn()
        elif "role" in step:
            return False
        elif step_type in _CALLS or step_type == "mcp_approval_request":
            self._add_call(step)
        elif isinstance(step_type, str) and step_type.endswith("_call"):
            # The name of a hosted tool, such as web_search_call, is in its type.
            self._add_call({"name": step_type.removesuffix("_call"), "args": step.get("action"), **step})
        elif step_type in (None, "function", "tool"):
            self._parse_plain_call(step)
        else:
            return step_type in _IGNORED_ITEMS
        return True

    def _parse_plain_call(self, step: dict[str, Any]) -> None:
        turn = step.get("turn")
        if (turn is not None and type(turn) is not int) or step.get("tool_calls") or step.get("children"):
            raise build_format_error("a step", step)
        self.calls.append(parse_call(step, turn))

    def _parse_input_message(self, message: dict[str, Any], *, is_result: bool) -> None:
        if message.get("tool_calls"):
            raise build_format_error("a non-assistant message", message)
        parts = message.get("content") or message.get("parts")
        parts = [part for part in parts if isinstance(part, dict)] if isinstance(parts, list) else []
        results = [part for part in parts if is_result_type(part.get("type"))]
        if results := results or ([message] if is_result else []):
            self.results += map(self._parse_result, results)
            self.output = None  # the text before a call is not the answer
        self._advance_turn()

    def _parse_assistant_message(self, message: dict[str, Any]) -> None:
        unknown_keys = (key for key in message.keys() - _ASSISTANT_KEYS if message[key])
        if _ASSISTANT_KEYS.isdisjoint(message) or any(map(CALL_KEYWORD.search, unknown_keys)):
            raise build_format_error("an assistant message", message)
        self.has_assistant_message = True
        self._advance_turn()
        for call in _list_hosted_calls(message):
            self._add_call(call)
            self._advance_turn()
        content = message.get("content") or message.get("refusal")
        parts = [content] if isinstance(content, str) else require_list(content, "`content`")
        text = "".join(self._parse_part(part) for part in [*parts, *require_list(message.get("parts"), "`parts`")])
        tool_calls = require_list(message.get("tool_calls"), "`tool_calls`")
        for call in [*tool_calls, *filter(None, [message.get("function_call")])]:
            self._add_call(call)
        self.output = None if message.get("phase") == "commentary" else text
        self._replies += [text] if text.strip() else []

    def _parse_part(self, part: Any) -> str:
        if isinstance(part, str):
            return part
        part_type = part.get("type") if isinstance(part, dict) else None
        if part_type in _TEXT_PARTS:
            return str(part.get("text") or part.get("content") or part.get("refusal") or "")
        if part_type in _CALLS:
            self._add_call(part)
        elif is_result_type(part_type):
            self.hosted_results.append(self._parse_result(part))
            self._advance_turn()
        elif part_type not in _IGNORED_PARTS:
            raise build_format_error("a part of an assistant message", part)
        return ""


def _list_hosted_calls(message: dict[str, Any]) -> list[Any]:
    """Groq lists the tools that it ran in a chat message. Other servers show a web search only by its citations."""
    if calls := require_list(message.get("executed_tools"), "`executed_tools`"):
        return [
            call | {"name": call.get("name") or call.get("type")} if isinstance(call, dict) else call for call in calls
        ]
    annotations = message["annotations"] if isinstance(message.get("annotations"), list) else []
    return [{"name": "web_search"}] if any(get_by_path(item, "type") == "url_citation" for item in annotations) else []


def parse_steps(steps: list[Any], key: str) -> ParsedField:
    parser = _StepParser()
    # The Responses API often adds item types. An unknown item there is ignored unless it could be a tool call.
    is_responses = any(isinstance(step, dict) and step.get("type") in ("message", "function_call") for step in steps)
    for number, step in enumerate(steps, 1):
        call_count = len(parser.calls)
        if isinstance(step, str) and _TOOL_NAME.fullmatch(step.strip()):
            parser.calls.append(RecordedCall(step.strip()))
        elif not isinstance(step, dict) or not (parser.parse_step(step) or (is_responses and _is_ignorable(step))):
            raise build_format_error(f"step {number} of `{key}`", step)
        parser.attach_replies(call_count)
    if parser.has_result_without_call():
        raise InvalidValueError(f"`{key}` contains a tool result without its call", "Record the calls as well.")
    # With only prompt messages, the trajectory is unknown.
    is_known = parser.calls or parser.has_assistant_message
    return ParsedField(parser.output, parser.list_calls_with_results() if is_known else None)


def _is_ignorable(item: dict[str, Any]) -> bool:
    return not ({"name", "role"} & item.keys() or CALL_KEYWORD.search(" ".join([str(item.get("type")), *item])))
