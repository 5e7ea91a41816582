"""Substitute `{{name}}` placeholders in templates, and detect the syntax of other template languages."""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from gate.core.json_values import ABSENT, get_by_path
from gate.core.text import format_value, to_text

_PLACEHOLDER = re.compile(r"\{\{ *(\w[\w.-]*(?: [\w.-]+)*) *\}\}")
# The text after the backslash is literal. A doubled backslash is a literal one before a placeholder.
_ESCAPE = re.compile(r"\\(\\(?=\{\{)|\{[{%#])")
_TOKEN = re.compile(f"{_ESCAPE.pattern}|{_PLACEHOLDER.pattern}")
# Mustache's unescaped variable. After a LaTeX command, the outer braces are that command's.
_TRIPLE_BRACES = re.compile(r"(\\(?:boxed|sqrt|text|mathrm|mathbf))?(\{\0+\})")
_UNSUPPORTED_SYNTAX = re.compile(
    r"""
    \{\{
        # Double braces around a JSON example are text.
        (?! \s{0,200} (?: \\?["'][^"'\n]{0,200}["']\s{0,200}: | \w{1,200}:\s | (?:\.\.\.|…)?\s{0,200}\}\} ) )
        (?: [^{}]{1,999}\}\}
          | \ ?[\w.]{1,200}\ ?\|                      # a filter, whose arguments may contain braces
          | \ ?[^\W\d][\w.]{1,200}\ ?\}(?![^\s.,])    # a placeholder that lacks one closing brace
        )
    | \{%[-+]?\s{0,200}\w[^\n]{0,999}?%\}
    | \{\#[^{}]{1,999}\#\}
    """,
    re.VERBOSE,
)


@lru_cache(maxsize=1024)
def _split_template(template: str, *, keep_escapes: bool = False) -> tuple[str, ...]:
    """Split `template` into literal text (even indexes) and placeholder names (odd indexes)."""
    segments, offset = [""], 0
    for token in _TOKEN.finditer(template):
        segments[-1] += template[offset : token.start()]
        if token[2]:
            segments += token[2], ""
        else:
            segments[-1] += token[0] if keep_escapes else token[1]
        offset = token.end()
    segments[-1] += template[offset:]
    return tuple(segments)


def list_placeholders(*templates: str) -> list[str]:
    return list(dict.fromkeys(name for template in templates for name in _split_template(template)[1::2]))


def get_sole_placeholder(template: str) -> str | None:
    """Return the placeholder's name if `template` consists of one placeholder, else None."""
    return match[1] if (match := _PLACEHOLDER.fullmatch(template)) else None


def validate_template(template: str) -> tuple[str, str] | None:
    """Return a cause and a fix if `template` has syntax that would be rendered as text, else None."""
    masked = _TOKEN.sub(lambda token: ("\0" if token[2] else "_") * len(token[0]), template)
    if match := next((match for match in _TRIPLE_BRACES.finditer(masked) if not match[1]), None):
        syntax = template[match.start() : match.end()]
        fix = f"Write {syntax[1:-1]}, which escapes nothing. For braces around the value, write {{ {syntax[1:-1]} }}."
        return f"has the unsupported template syntax {format_value(syntax)}", fix
    # A token becomes word characters, so that the syntax around it is still found.
    if not (match := _UNSUPPORTED_SYNTAX.search(masked.replace("\0", "_"))):
        return None
    syntax = template[match.start() : match.end()]
    fix = rf"Only {{{{name}}}} and {{{{name.field}}}} are substituted. If it is text, write \{syntax[:2]}."
    return f"has the unsupported template syntax {format_value(syntax)}", fix


def get_variable(values: Mapping[str, Any], name: str) -> Any:
    """Return the value at `name`, a key or a dotted path in `values`. Raise KeyError if there is none."""
    if (value := get_by_path(values, name)) is ABSENT:
        raise KeyError(name)
    return value


def _join_segments(segments: tuple[str, ...], values: Mapping[str, Any], convert: Callable[[Any], str]) -> str:
    parts = list(segments)
    for index in range(1, len(parts), 2):
        parts[index] = convert(get_variable(values, parts[index]))
    return "".join(parts)


def render_template(template: str, values: Mapping[str, Any]) -> str:
    """Substitute `values` in one pass, so placeholders inside a value stay text. Raise KeyError for a missing name."""
    if len(segments := _split_template(template)) == 3 and type(value := values.get(segments[1])) is str:
        return segments[0] + value + segments[2]  # the usual input_template; adding "" does not copy `value`
    return _join_segments(segments, values, to_text)


def render_pattern(template: str, values: Mapping[str, Any]) -> str:
    """Render a regular expression, in which each of `values` matches itself. The expression reads its own escapes."""
    segments = _split_template(template, keep_escapes=True)
    return _join_segments(segments, values, lambda value: f"(?:{re.escape(to_text(value))})")


def map_templates(data: Any, convert: Callable[[str], Any]) -> Any:
    """Return the JSON value `data` with `convert` applied to each string, except to keys."""
    if isinstance(data, dict):
        return {key: map_templates(value, convert) for key, value in data.items()}
    if isinstance(data, list):
        return [map_templates(item, convert) for item in data]
    return convert(data) if isinstance(data, str) else data


def list_templates(data: Any) -> list[str]:
    """Return the strings of `data` that `map_templates` converts."""
    templates: list[str] = []
    map_templates(data, templates.append)
    return templates


def canonicalize_system_template(template: str) -> str | tuple[str, ...]:
    """Return the value to hash for `template`: its text without escapes, unless that text would render differently.

    Stored trials depend on this value. An escape that leaves the request unchanged does not change it.
    """
    segments, unescaped = _split_template(template), _ESCAPE.sub(r"\1", template)
    return unescaped if tuple(_PLACEHOLDER.split(unescaped)) == segments else segments


def canonicalize_turn_template(template: str) -> str | tuple[str, ...]:
    """Return the value to hash for a string in a few-shot turn. In stored hashes, a string is text that was sent."""
    segments = _split_template(template)
    return segments if segments[1:] else segments[0]
