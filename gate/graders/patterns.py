"""Compile and run the regular expressions of a spec, within limits on their size and their run time."""

import re
import unicodedata
from functools import lru_cache

lazy import regex  # unlike `re`, it supports a timeout

from gate.core.errors import InputError, InvalidValueError
from gate.core.limits import MAX_PATTERN_NODES, PATTERN_TIMEOUT_SECONDS
from gate.core.text import format_value

_PATTERN_TOKEN = re.compile(r"\\.|\[[^\]]{0,999}\]|\{(\d{1,12})(?:,\d*)?\}|.", re.DOTALL)


def _compute_pattern_size(pattern: str) -> int:
    """Return the length of `pattern` with its counted repeats expanded, as `regex` compiles it without any limit."""
    group_sizes, atom_size = [0], 0
    for token in _PATTERN_TOKEN.finditer(pattern):
        if token[0] == "(":
            group_sizes.append(0)
        elif token[1]:
            group_sizes[-1] += min(atom_size * int(token[1]), MAX_PATTERN_NODES + 1)
        else:
            atom_size = group_sizes.pop() if token[0] == ")" and len(group_sizes) > 1 else 1
            group_sizes[-1] += atom_size
    return sum(group_sizes)


@lru_cache(maxsize=256)
def compile_pattern(pattern: str) -> regex.Pattern[str]:
    if _compute_pattern_size(pattern) > MAX_PATTERN_NODES:
        cause = f"the pattern's counted repeats expand to over {MAX_PATTERN_NODES:,} steps"
        raise InvalidValueError(cause, "Use + or *.")
    try:
        return regex.compile(unicodedata.normalize("NFC", pattern))
    except (regex.error, RecursionError, OverflowError) as error:
        raise InvalidValueError(f"the pattern is not a regular expression ({error})", "Correct it.") from None


def has_match(pattern: str, text: str) -> bool:
    """Raise InputError if the search for `pattern` in `text` times out."""
    text = unicodedata.normalize("NFC", text)
    try:
        return bool(compile_pattern(pattern).search(text, timeout=PATTERN_TIMEOUT_SECONDS))
    except TimeoutError:
        raise _build_timeout_error(pattern) from None


def list_matches(pattern: str, text: str) -> list[str]:
    """Return each match of `pattern` in `text`, or of its only group. Raise InputError if the search times out."""
    try:
        return compile_pattern(pattern).findall(unicodedata.normalize("NFC", text), timeout=PATTERN_TIMEOUT_SECONDS)
    except TimeoutError:
        raise _build_timeout_error(pattern) from None


def _build_timeout_error(pattern: str) -> InputError:
    cause = f"the pattern {format_value(pattern)} took over {PATTERN_TIMEOUT_SECONDS:g} s on one answer"
    return InputError(cause, "Rewrite it without nested or overlapping repeats.")
