"""Iterate over the values of a row, including those in nested objects and in JSON cells."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec

from gate.core.limits import MAX_NESTING_DEPTH
from gate.formats.tables import normalize_header

_BLANK_VALUES = frozenset({"", "null", "none", "nan", "n/a", "na", "#n/a", "-"})
# These contain a case or a model's answer, whose keys say nothing about the trial.
_CONTENT_KEY = re.compile(
    r"(raw|model|actual|parsed)?(input|output|response|answer|completion|prediction|prompt|message)s?(json|text)?"
    r"|vars|variables|context|toolcalls|toolresults|trajectory|(expected|gold|reference|target|groundtruth|label).*"
)


def is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and value.strip().lower() in _BLANK_VALUES)


@lru_cache(maxsize=1024)
def _is_content_key(key: str) -> bool:
    return _CONTENT_KEY.fullmatch(normalize_header(key)) is not None


@lru_cache(maxsize=1024)
def _is_inside_content(path: str) -> bool:
    return any(map(_is_content_key, path.split(".")[:-1]))


def iter_row_values(row: Mapping[str, Any], prefix: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Yield the dotted path and the value of each scalar in `row`, except those inside a case or an answer."""
    for key, value in row.items():
        if not _is_inside_content(path := prefix + key):
            yield from _iter_scalars(path, value, depth)


def _iter_scalars(path: str, value: Any, depth: int) -> Iterator[tuple[str, Any]]:
    if isinstance(value, str) and value.startswith(('{"', "[{", "{\n", "{ ")):
        with suppress(msgspec.DecodeError, RecursionError):
            value = msgspec.json.decode(value)
    if not isinstance(value, dict | list):
        yield path, value
    elif depth < MAX_NESTING_DEPTH and not _is_inside_content(f"{path}."):
        if isinstance(value, dict):
            yield from iter_row_values(value, f"{path}.", depth + 1)
        else:
            for item in value:
                yield from _iter_scalars(path, item, depth + 1)
