"""Translate a spec's `params`, which have the names of OpenAI Chat Completions, into another format's fields."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

import msgspec
from msgspec import Struct

from gate.core.errors import InvalidValueError

type Fields = dict[str, Any]
type Translator = Callable[[Any], Fields]


class _JsonSchema(Struct, omit_defaults=True, forbid_unknown_fields=True):
    schema: dict[str, Any]
    name: str
    description: str | None = None
    strict: bool | None = None


class ResponseFormat(Struct, forbid_unknown_fields=True):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: _JsonSchema | None = None

    def __post_init__(self) -> None:
        if (self.type == "json_schema") != bool(self.json_schema):
            raise ValueError("`json_schema` is required with the type json_schema, and allowed with no other")


def get_chosen_tool(tool_choice: Any) -> str | None:
    """Return the name of the tool that `tool_choice` forces, or None if it has another shape."""
    match tool_choice:
        case {"type": "function", "function": {"name": str(name)}}:
            return name
    return None


def list_stop_sequences(stop: Any) -> Any:
    return [stop] if isinstance(stop, str) else stop


def merge_fields(body: Fields, fields: Mapping[str, Any]) -> Fields:
    """Return `body` with `fields` merged in recursively. Raise InvalidValueError if both set one field."""
    merged = dict(body)
    for key, value in fields.items():
        if isinstance(merged.get(key), dict) and isinstance(value, dict):
            merged[key] = merge_fields(merged[key], value)
        elif merged.setdefault(key, value) != value:
            raise InvalidValueError(f"`params` gives the field `{key}` a second value", "Set it once")
    return merged


def translate_params(params: Mapping[str, Any], translators: Mapping[str, Translator]) -> Fields:
    """Return the body fields for `params`. One without a translator is sent unchanged, for the server to validate."""
    body: Fields = {}
    for name, value in params.items():
        try:
            body = merge_fields(body, translators[name](value) if name in translators else {name: value})
        except msgspec.ValidationError as error:
            raise InvalidValueError(f"`params.{name}` is invalid ({error})", "Correct it") from None
    return body
