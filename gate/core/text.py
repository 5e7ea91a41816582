"""Text utilities: hashing, formatting for messages, and escaping for terminals and CI logs."""

import json
import re
from hashlib import sha256
from math import floor, log10
from typing import Any
lazy from shlex import join as join_shell_words

import msgspec

NAME_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")  # of a mode or a tenant

_OMISSION_MARKER = "…[{:,} chars omitted]…"
_encode_canonical_json = msgspec.json.Encoder(order="sorted").encode


def compute_hash(value: Any, length: int = 16) -> str:
    """Return `length` hex digits of the SHA-256 of `value` as JSON with sorted keys. Stored trials depend on it."""
    return sha256(_encode_canonical_json(value)).hexdigest()[:length]


def to_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def truncate_text(text: str, max_length: int = 160) -> str:
    """Shorten `text` to `max_length` by replacing its middle with the count of omitted characters."""
    if len(text) <= max_length:
        return text
    end_length = max(1, (max_length - len(_OMISSION_MARKER.format(len(text)))) // 2)
    return text[:end_length] + _OMISSION_MARKER.format(len(text) - 2 * end_length) + text[-end_length:]


def format_value(value: Any) -> str:
    """Return `value` as one truncated line of JSON, for a message."""
    return truncate_text(json.dumps(value, ensure_ascii=False, default=str))


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_list(names: list[str], max_count: int = 3) -> str:
    """Join the first `max_count` of `names`, and append the count of omitted names."""
    suffix = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(names[:max_count]) + suffix


def format_snippet(value: Any) -> str:
    """Return `value` as inline code for a remedy: one line that is valid as both JSON and YAML."""
    return "`" + json.dumps(value, ensure_ascii=False, default=str).replace("`", "\\u0060") + "`"


def format_command(*arguments: str) -> str:
    """Return `arguments` as a quoted shell command, which is safe to paste for any model name."""
    return join_shell_words(arguments)


def format_percent(proportion: float) -> str:
    return f"{proportion:.1%}"


def format_usd(amount: float) -> str:
    """Format `amount` with two decimals, or with two significant digits if it is below $0.10."""
    if not 0 < amount < 0.1:
        return f"${amount:,.2f}"
    return f"${amount:.{1 - floor(log10(amount))}f}"


_UNSAFE_CHARACTER = re.compile(
    # Controls except tab and newline, invisible and bidirectional characters, and those invalid in UTF-8 or XML.
    # The pattern starts with one character class, which `re` scans for several times faster than for alternatives.
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ud800-\udfff\ufeff\ufffe\uffff:\[]"
    # A CI runner executes `::cmd` only after leading whitespace, so `test.py::name` is safe; `##[cmd]` anywhere.
    r"(?:(?<![:\[])|(?<=:)(?<![!-~]:)(?=:)|(?<=##\[)|(?<=##vso\[))"
)


def escape_control_characters(text: str) -> str:
    """Replace each unsafe character in `text` with a \\u escape, which preserves the values if `text` is JSON."""
    return _UNSAFE_CHARACTER.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def to_single_line(text: str) -> str:
    """Escape `text` and join its lines, so that it cannot spoof a line of the gate's output."""
    return escape_control_characters(re.sub(r"[\t\r\n]+", " ", text))
