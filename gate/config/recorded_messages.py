"""Distinguish a recording's `messages` from conversation history, which would be graded with no call made."""

import re
from collections.abc import Iterator
from typing import Any

from gate.config.project import GradedTask
from gate.config.spec import Recorded, Spec, Task
from gate.config.turns import list_parts
from gate.core.errors import InvalidValueError
from gate.core.json_values import ABSENT, get_by_path
from gate.core.templates import list_placeholders
from gate.core.text import to_text
from gate.formats.transcripts import extract_steps, read_transcript
from gate.graders.answer import parse_answer
from gate.graders.normalization import fold_typography

_USER_ROLES = ("user", "human")
_PROMPT_ROLES = (*_USER_ROLES, "system", "developer")
_METADATA_KEYS = ("role", "type", "id")
# Anthropic and Gemini send a tool's result in a message that has the user's role.
_TOOL_RESULT_TYPE = re.compile(r"tool_?result|tool_call_response", re.IGNORECASE)
_FIX = (
    "A recording contains the task's input and ends with the model's answer. "
    "Turns to send before the input are `history`, not `messages`."
)
_UNMARKED_FIX = (
    "Turns to send before the input are `history`, not `messages`. "
    "If they are a recording, add `model` or `recorded_at` to the task."
)
# The text on each side of an input that a program's template encloses, without quotes and spaces.
_SENTENCE_START = re.compile(r"(?:^|[:.!?>\]}=#\n。-])[\"'` ]*\Z")
_SENTENCE_END = re.compile(r"[\"'` ]*(?:\Z|[.!?<\[}\n。])")


def validate_recorded_messages(entry: Recorded, task: GradedTask, spec: Spec) -> None:
    """Raise InvalidValueError if the `messages` of `entry` are not a recording of the answer to `task`."""
    turns = [turn for turn in extract_steps(entry.messages, "messages") if isinstance(turn, dict)]
    subject = f"the `messages` of task '{task.id}'"
    if user_turns := list(filter(_is_user_turn, turns)):
        if _is_user_turn(turns[-1]):
            raise InvalidValueError(f"{subject} end in a user turn", _FIX)
        prompt_turns = [turn for turn in turns if _get_role(turn) in _PROMPT_ROLES]
        if not _contains_input(_join_text(user_turns), _join_text(prompt_turns), task, spec):
            raise InvalidValueError(f"no user turn in {subject} contains its input", _FIX)
    if _may_be_history(entry) and not (user_turns and _turn_has_input(user_turns[-1], task)):
        raise InvalidValueError(f"{subject} have no answer that directly follows its input", _UNMARKED_FIX)


def _may_be_history(entry: Recorded) -> bool:
    """Return whether `entry` is a task with only what a person would write as history: it ends in a plain reply."""
    has_recording_key = any(getattr(entry, key) is not None for key in Recorded.model_fields.keys() - {"messages"})
    if not isinstance(entry, Task) or has_recording_key or not entry.messages:
        return False
    messages = entry.messages if isinstance(entry.messages, list) else [entry.messages]
    if not isinstance(messages[-1], dict) or messages[-1].keys() - {"role", "type", "content", "parts"}:
        return False
    output, calls, _ = read_transcript(messages=messages)
    # With no user turn, history is a greeting, which calls no tool.
    has_user_turn = any(isinstance(turn, dict) and _is_user_turn(turn) for turn in extract_steps(messages, "messages"))
    return output is not None and (has_user_turn or not calls)


def _get_input_text(task: GradedTask) -> str:
    """Return the normalized text of the last turn of `task`. Each format records an image differently."""
    return _normalize_text(" ".join(part.get("text", "") for part in list_parts(task.list_turns()[-1])))


def _turn_has_input(turn: dict[str, Any], task: GradedTask) -> bool:
    """Return whether `turn` has the prompt or a variable of `task`, other than as part of a longer sentence."""
    texts = ["\n".join(map(_normalize_text, text.splitlines())) for text in _list_texts([turn])]
    for phrase in filter(
        None, map(_normalize_text, [_get_input_text(task), *_iter_scalar_texts(list(task.vars.values()))])
    ):
        is_sentence = phrase[-1] in ".!?。"
        for text in texts:
            flat_text, start = text.replace("\n", " "), -1
            while (start := flat_text.find(phrase, start + 1)) >= 0:
                has_start = _SENTENCE_START.search(text, max(start - 20, 0), start)
                if has_start and (is_sentence or _SENTENCE_END.match(text, start + len(phrase))):
                    return True
    return False


def _get_role(turn: dict[str, Any]) -> str:
    return str(turn.get("role") or turn.get("type")).lower()


def _is_user_turn(turn: dict[str, Any]) -> bool:
    if _get_role(turn) not in _USER_ROLES:
        return False
    parts = turn.get("content") or turn.get("parts")
    return not (isinstance(parts, list) and parts and all(map(_is_tool_result, parts)))


def _is_tool_result(part: Any) -> bool:
    names = [part.get("type"), *(key for key in part if part[key] is not None)] if isinstance(part, dict) else []
    return any(_TOOL_RESULT_TYPE.search(str(name)) for name in names)


def _iter_scalar_texts(data: Any) -> Iterator[str]:
    if isinstance(data, dict):
        yield from _iter_scalar_texts([value for key, value in data.items() if key not in _METADATA_KEYS])
    elif isinstance(data, list):
        for item in data:
            yield from _iter_scalar_texts(item)
    elif data is not None and data is not ABSENT:
        yield to_text(data)


def _normalize_text(text: str) -> str:
    return " ".join(fold_typography(text).split())


def _list_texts(turns: list[dict[str, Any]]) -> list[str]:
    """Return the strings of `turns`, with the decoded strings of any JSON in them."""
    texts = list(_iter_scalar_texts(turns))
    return [*texts, *_iter_scalar_texts([parse_answer(text).data for text in texts if '"' in text])]


def _join_text(turns: list[dict[str, Any]]) -> str:
    return _normalize_text(" ".join(_list_texts(turns)))


def _contains_phrase(text: str, phrase: str) -> bool:
    """Return whether `phrase` is in `text`, other than inside a longer ASCII word or number."""
    start = text.find(phrase)  # 0 for an input that has no text
    while start >= 0:
        end = start + len(phrase)
        edges = (text[max(start - 1, 0) : start + 1] if start else "", text[end - 1 : end + 1])
        if not any(len(edge) == 2 and edge.isascii() and edge.isalnum() for edge in edges):
            return True
        start = text.find(phrase, start + 1)
    return False


def _contains_input(user_text: str, prompt_text: str, task: GradedTask, spec: Spec) -> bool:
    """The recorded program may have its own template, so the variables' values suffice in place of the prompt."""
    if _contains_phrase(user_text, _get_input_text(task)):
        return True
    variables = [get_by_path(task.vars, name) for name in list_placeholders(spec.input_template)]
    # An external program with no template receives all variables, and may send only some of them.
    is_untemplated = ABSENT in variables
    texts = _iter_scalar_texts(list(task.vars.values()) if is_untemplated else variables)
    phrases = list(filter(None, map(_normalize_text, texts)))
    if not any(_contains_phrase(user_text, phrase) for phrase in phrases):
        return False
    return is_untemplated or all(_contains_phrase(prompt_text, phrase) for phrase in phrases)
