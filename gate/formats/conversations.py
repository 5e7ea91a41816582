"""Recognize a conversation that is not written as a list of chat messages: serialized, or in LangChain's shape."""

import ast
import re
import warnings
from contextlib import suppress
from typing import Any

import msgspec

from gate.core.errors import InvalidValueError
from gate.core.json_values import is_nested_too_deeply
from gate.formats.langchain_messages import is_langchain_message

_ROLES = {"human": "user", "ai": "assistant", "gpt": "assistant", "system": "system"}
_CHAT_ROLES = ("system", "developer", "user", "assistant", "tool")
_SERIALIZED_START = re.compile(r"""\s*(\[\s*)?\{\s*["']""")
_USER_TURN = re.compile(r"""["'](role|type|from)["']\s*:\s*["'](user|human)["']|["']HumanMessage["']""")
_MESSAGE_LIST_START = re.compile(r"""\s*\[\s*(\{\s*["'](role|content)["']|(Human|System|AI)Message\()""")


def convert_text_messages(value: Any) -> Any:
    """Convert LangChain and ShareGPT text messages to `{role, content}`. Return any other `value` unchanged."""
    if isinstance(value, list):
        return [convert_text_messages(item) if isinstance(item, dict) else item for item in value]
    if not isinstance(value, dict) or not (role := _ROLES.get(str(value.get("type") or value.get("from")))):
        return value
    fields = value["data"] if isinstance(value.get("data"), dict) else value
    content = fields.get("content" if "type" in value else "value")
    return value if content is None or fields.get("tool_calls") else {"role": role, "content": content}


def parse_conversation(value: Any) -> list[Any] | None:
    """Return the unvalidated messages in `value`, or None if it is not a conversation.

    `value` may be a list, one message or `{messages}`, or the JSON or Python repr of one. Raise InvalidValueError for
    text that starts like a list of messages and cannot be parsed.
    """
    if isinstance(value, str):
        value = _parse_text(value)
    if isinstance(value, dict) and value.keys() == {"messages"}:
        value = value["messages"]
    elif isinstance(value, dict) and value.keys() <= {"role", "type", "content", "name"}:
        message = convert_text_messages(value)
        return [message] if message.get("role") in _CHAT_ROLES and "content" in message else None
    if not isinstance(value, list):
        return None
    messages = convert_text_messages(value)
    return messages if any(map(_is_message, value, messages, strict=True)) else None


def _is_message(item: Any, converted_item: Any) -> bool:
    """A record such as `{type: system, content}` may be a log entry, so only a converted user turn counts."""
    if not isinstance(item, dict):
        return False
    is_chat_message = "role" in item and ("content" in item or "parts" in item)
    return (
        is_chat_message or is_langchain_message(item) or (converted_item != item and converted_item["role"] == "user")
    )


def _parse_text(text: str) -> Any:
    has_user_turn = _SERIALIZED_START.match(text) and _USER_TURN.search(text)
    is_list = _MESSAGE_LIST_START.match(text)
    if not (has_user_turn or is_list):
        return None
    for parse in msgspec.json.decode, _parse_python_literal:
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            if not is_nested_too_deeply(data := parse(text)):
                return data
    if is_list and (has_user_turn or is_list[3]):
        cause = "it starts like a list of messages, but is neither JSON nor a Python literal"
        raise InvalidValueError(cause, "Write a JSON list of {role, content}.")
    return None


def _parse_python_literal(text: str) -> Any:
    with warnings.catch_warnings(action="ignore"):  # an invalid escape sequence is a SyntaxWarning
        return msgspec.json.decode(msgspec.json.encode(ast.literal_eval(text.strip())))
