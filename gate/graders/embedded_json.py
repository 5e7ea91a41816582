"""Find the JSON value in a model's text: the whole text, a code fence, or a part of its prose."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from gate.core.json_values import ABSENT, parse_json

_FENCE_OPENING = re.compile(r"```[\w+-]{0,20}")
_JSON_START = re.compile(r'\{\s{0,200}["}]|\[\s{0,200}[]"{[\d-]')
_MAX_JSON_STARTS = 100


def _list_fenced_values(text: str) -> list[Any]:
    """Return the value of each code fence in `text` whose content, without its language, is JSON."""
    values, offset, length = [], 0, len(text)
    while offset < length and (opening := _FENCE_OPENING.search(text, offset)):
        # Skip to a backtick first: that search is ten times as fast as one for three.
        if (end := text.find("`", start := opening.end())) < 0 or (end := text.find("```", end)) < 0:
            break
        if (data := parse_json(text[start:end])) is not ABSENT:
            values.append(data)
        offset = end + 3
    return values


def extract_json(text: str) -> tuple[Any, tuple[str, ...]]:
    """Return the only JSON value in `text`, or ABSENT, and the notes for `Answer.notes`."""
    fenced_values = _list_fenced_values(text)
    if len(fenced_values) == 1:
        return fenced_values[0], ("json_in_fence",)
    values = fenced_values or list(_iter_json_in_prose(text))
    # "[1]" beside an object is a citation.
    values = [data for data in values if isinstance(data, dict)] or values
    if not values:
        return ABSENT, ()
    if any(data != values[0] for data in values):
        # Choosing one would reward an output that gives several answers.
        return ABSENT, ("several_json_values",)
    return values[0], ("json_in_fence" if fenced_values else "json_in_prose",)


def _iter_json_in_prose(text: str) -> Iterator[Any]:
    decoder, offset = json.JSONDecoder(), 0
    with suppress(RecursionError):
        for _ in range(_MAX_JSON_STARTS):
            if not (start := _JSON_START.search(text, offset)):
                return
            try:
                offset = decoder.raw_decode(text, start.start())[1]
            except ValueError as error:
                # Skip the consumed text, so that a fragment of an invalid value is not parsed as the answer.
                offset = max(getattr(error, "pos", len(text)), start.end())
            else:
                if (data := parse_json(text[start.start() : offset])) is not ABSENT:
                    yield data
