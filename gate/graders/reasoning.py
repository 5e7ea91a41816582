"""Find the reasoning blocks in a model's output."""

import re
from itertools import groupby, islice
from operator import itemgetter

from gate.core.json_values import ABSENT, iter_strings, parse_json
from gate.graders.embedded_json import extract_json

# A prompt asks for these tags, so no server removes them, and a user may see their content.
_PROMPTED_TAGS = ("thinking", "thought", "thoughts", "reasoning", "scratchpad")
_REASONING_TAGS = ("think", "seed:think", "mm:think", *_PROMPTED_TAGS)
# Each opening marker of a reasoning block, with its closing marker. They are lowercase, and match in any ASCII case.
_REASONING_MARKERS = {f"<{tag}>": f"</{tag}>" for tag in _REASONING_TAGS} | {
    "[think]": "[/think]",
    "◁think▷": "◁/think▷",
    "<|channel>thought": "<channel|>",
    "<|channel|>analysis<|message|>": "<|channel|>final<|message|>",
    "<|start_thinking|>": "<|end_thinking|>",
    "<|begin_of_thought|>": "<|end_of_thought|>",
}
_OPENING_BY_CLOSING_MARKER = {closing: opening for opening, closing in _REASONING_MARKERS.items()}
_MARKER_FLAGS = re.IGNORECASE | re.ASCII
_SPACE_OR_INVISIBLE = (
    r"(?u:[\s\u00ad\u034f\u061c\u180e\u200b-\u200f\u202a-\u202e\u2060-\u206f\ufe00-\ufe0f\ufeff\U000e0000-\U000e01ef])"
)
_OPENING_MARKER = re.compile(rf"{_SPACE_OR_INVISIBLE}*+({'|'.join(map(re.escape, _REASONING_MARKERS))})", _MARKER_FLAGS)
# One pattern for each first character, since `re` finds a case-sensitive prefix ten times as fast.
_CLOSING_MARKERS = [
    re.compile(f"{re.escape(first)}(?i:{'|'.join(re.escape(marker[1:]) for marker in markers)})", re.ASCII)
    for first, markers in groupby(sorted(_OPENING_BY_CLOSING_MARKER), itemgetter(0))
]


def starts_with_marker(text: str) -> bool:
    return bool(_OPENING_MARKER.match(text))


def split_marked_reasoning(output: str) -> tuple[str, str]:
    """Return the leading blocks in `_PROMPTED_TAGS`, and the text after all leading blocks that have both markers."""
    start, prompted_blocks = 0, list[str]()
    while opening := _OPENING_MARKER.match(output, start):
        closing_pattern = re.compile(re.escape(_REASONING_MARKERS[opening[1].lower()]), _MARKER_FLAGS)
        if not (closing := closing_pattern.search(output, opening.end())):
            break
        start = closing.end()
        if opening[1][1:-1].lower() in _PROMPTED_TAGS:
            prompted_blocks.append(output[opening.start(1) : start])
    return "\n".join(prompted_blocks), output[start:].lstrip() if start else output


def find_unmarked_reasoning_end(text: str) -> int:
    """Return the index after the last closing marker in `text` that has no opening marker and is not quoted, or 0.

    Some chat templates put the opening marker in the prompt, so the output has only the closing one.
    """
    end = 0
    for marker in {match[0].lower() for pattern in _CLOSING_MARKERS for match in pattern.finditer(text)}:
        opening = re.search(re.escape(_OPENING_BY_CLOSING_MARKER[marker]), text, _MARKER_FLAGS)
        pattern = re.compile(re.escape(marker), _MARKER_FLAGS)
        json_strings = iter_strings(data if (data := parse_json(text)) is not ABSENT else extract_json(text)[0])
        # The last occurrences of `marker` may be inside the JSON answer.
        unquoted_count = len(pattern.findall(text)) - sum(len(pattern.findall(string)) for string in json_strings)
        matches = pattern.finditer(text, 0, opening.start() if opening else len(text))
        for match in islice(matches, max(unquoted_count, 0)):
            if text[match.start() - 1 : match.start()] + text[match.end() : match.end() + 1] not in ("``", "''", '""'):
                end = max(end, match.end())
    return end
