"""Read a judge's score from its reply. A fragment of a malformed reply may be a quotation, so it is never read."""

import json
import re
from collections.abc import Sequence
from typing import NamedTuple

from gate.core.json_values import parse_amount
from gate.graders.answer import parse_answer
from gate.providers.base import parse_body

_CODE_FENCE = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)


class Judgement(NamedTuple):
    score: float
    reason: str | None = None


def parse_judgement(reply: str, answer: str, observed_texts: Sequence[str]) -> Judgement | None:
    """Return the judgement in `reply`, or None if `reply` is malformed or may have copied its score from its input.

    `observed_texts` are the strings of the tool calls, their results and the context.
    """
    text = parse_answer(reply, expects_json=False).text
    if fence := _CODE_FENCE.fullmatch(text):
        text = fence[1].strip()
    if "{" not in text:
        return None if text == answer.strip() else _build_judgement(parse_body(text.encode()), None)
    start, end = text.index("{"), text.rfind("}") + 1
    object_text = text[start:end]
    if not isinstance(data := parse_body(object_text.encode()), dict) or _has_duplicate_keys(object_text):
        return None
    if any(_remove_whitespace(object_text) in _remove_whitespace(source) for source in (answer, *observed_texts)):
        return None
    # An object inside prose must be complete, and neither `answer` nor the prose after it may give another score.
    if object_text != text and ("reason" not in data or "score" in f"{answer} {text[end:]}".casefold()):
        return None
    return _build_judgement(data.get("score"), data.get("reason"))


def _build_judgement(score: object, reason: object) -> Judgement | None:
    if (value := parse_amount(score)) is None or value > 1:
        return None
    return Judgement(value, reason if isinstance(reason, str) else None)


def _has_duplicate_keys(object_text: str) -> bool:
    """An unescaped quotation in `reason` can leave valid JSON that has a second `score`."""
    pairs = json.loads(object_text, object_pairs_hook=list)
    return len(pairs) != len(dict(pairs))


def _remove_whitespace(text: str) -> str:
    return "".join(text.split())
