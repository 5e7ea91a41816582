"""Extract the tool calls, their results, the retrieved context and the final answer from a recording.

An unknown format is an error: treating it as "no tool call" would hide a forbidden one.
"""

from typing import Any, NamedTuple

from gate.core.text import to_text
from gate.core.trial import ToolCall
from gate.formats.gemini_contents import convert_gemini_contents, is_gemini_exchange
from gate.formats.langchain_messages import convert_langchain_messages, is_langchain_message
from gate.formats.recorded_calls import ParsedField, build_format_error, join_calls
from gate.formats.transcript_spans import is_span, parse_trace
from gate.formats.transcript_steps import parse_steps


class Transcript(NamedTuple):
    output: str | None
    trajectory: tuple[ToolCall, ...] | None
    context: tuple[str, ...] | None = None


def read_transcript(
    *, output: Any = None, trajectory: Any = None, messages: Any = None, context: Any = None
) -> Transcript:
    """Merge the keys of a recording. Raise `InvalidValueError` for an unknown format."""
    from_trajectory = ParsedField(None, []) if trajectory == [] else _parse_field(trajectory, "trajectory")
    from_messages = _parse_field(messages, "messages")
    calls = from_messages.calls
    if from_trajectory.calls is not None:
        # A call counts even if only one of the two fields contains it.
        calls, remaining_calls = join_calls(from_trajectory.calls, calls or ())
        calls += remaining_calls
    final_answer = from_trajectory.output if from_messages.output is None else from_messages.output
    tool_calls = None if calls is None else tuple(ToolCall(c.name, c.args, c.turn, c.result, c.reply) for c in calls)
    passages = None if context is None else tuple(map(to_text, context if isinstance(context, list) else [context]))
    return Transcript(final_answer if output is None else to_text(output), tool_calls, passages)


def _parse_field(value: Any, key: str) -> ParsedField:
    if value is None:
        return ParsedField(None, None)
    steps = extract_steps(value, key)
    return parse_trace(steps) if any(map(is_span, steps)) else parse_steps(steps, key)


def extract_steps(value: Any, key: str) -> list[Any]:
    """Return the steps of `value`, the recording's `key`, with those of LangChain and Gemini as chat messages."""
    return convert_gemini_contents(convert_langchain_messages(list_raw_steps(value, key)))


def list_raw_steps(value: Any, key: str) -> list[Any]:
    """Return `value` if it is a list, else the steps inside it: a request, a response or a trace export."""
    if isinstance(value, list):
        return value
    if isinstance(value, dict):
        if "resourceSpans" in value or "role" in value or is_langchain_message(value) or is_gemini_exchange(value):
            return [value]
        lists = [value[name] for name in ("messages", "input", "output", "spans") if isinstance(value.get(name), list)]
        if isinstance(choices := value.get("choices"), list) and choices and isinstance(choices[0], dict):
            lists.append([choices[0].get("message")])
        if lists and not value.get("tool_calls"):
            return [step for steps in lists for step in steps]
    raise build_format_error(f"`{key}`", value)
