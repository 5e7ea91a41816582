"""The spec key `extract`: take a label, a number or the match of a pattern out of a text reply."""

import re
from functools import partial
from typing import Any, Literal, NamedTuple

from gate.graders.extraction_types import Extract, Extraction, ExtractPattern
from gate.graders.normalization import fold_case, fold_typography
from gate.graders.numbers import is_modified, list_numbers, normalize_number_text
from gate.graders.patterns import list_matches
from gate.graders.qualifiers import CONTEXT_LENGTH, is_qualified, is_retracted, iter_restatements

_ANSWER_MARKER = re.compile(
    r"""
    (?P<explicit> (?: ^[ \t#>*_-]{0,9} | [.!?][ *_]{1,9} ) (?:(?:the|my|final|correct)\ ){0,3} )?
    (?<![^\W_]) answer [*_]{0,3} (?: \ is [*_]{0,3} (?P<verb_colon>:)? | \ ?(?P<colon>[:\uff1a]) )
    (?: [*_]{1,3}(?=\s) )? (?(colon)\s{0,20}|\s{1,20}) (?=(?P<value>\S.{0,999}))
    """,
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
_DELIMITED_ANSWER = re.compile(
    r"\\boxed\{((?:[^{}]|\{(?:[^{}]|\{[^{}]{0,200}+\}){0,200}+\}){1,999}+)\}"
    r"|<answer>([^<]{1,999}+)</answer>"
    r"|^#### ?([-$]{0,2}\d[\d,.]{0,99}+)\Z",
    re.IGNORECASE | re.MULTILINE,
)
_DECORATED = re.compile(
    r"""
    (?P<delimiter> \*{1,3} | _{1,3} | `{1,3} | \${1,2} | ["'] ) (?P<delimited>.+) (?P=delimiter)
    | [\u201c\u2018\u00ab] (.+) [\u201d\u2019\u00bb]
    | \( ([^,()]+) \) | \[ ([^,\[\]]+) \]       # with a comma it may be an interval
    | \\[(\[] (.+) \\[)\]]
    | \\(?:boxed|text|textbf|mathrm) \{ (.+) \}
    | (.+) [.\u3002] | (.*[^\W\d_]{2}) !        # 5! is a factorial
    """,
    re.DOTALL | re.VERBOSE,
)
_LETTERED_OPTION = re.compile(r"[*(]{0,3}(?P<letter>[A-Z])(?:\*{0,2}[.):]\*{0,2}|\*{0,2},?(?= because ))(?P<text> .+)")
_OTHER_OPTION = re.compile(r"\b[A-Z][.):]|\b(?:or|and) \W{0,3}[A-Z]\b|\b(?:wrong|incorrect)\b")
_MAX_DECORATION_DEPTH = 10


class _MarkedAnswer(NamedTuple):
    value: str
    start: int  # the index of the marker in the reply
    end: int  # the index after the value and its closing delimiter


def extract_answer(text: str, extract: Extract) -> Extraction:
    if isinstance(extract, ExtractPattern):
        return Extraction(_deduplicate_labels(list_matches(extract.pattern, text)), lambda gold: gold)
    segments = _list_answer_segments(text, extract)
    if extract == "label":
        labels = _deduplicate_labels([*map(_strip_decoration, segments)])
        return Extraction(labels, partial(_convert_gold_label, labels))
    numbers = [*dict.fromkeys(*list_numbers(segment) for segment in segments)]
    return Extraction([] if None in numbers else numbers, _convert_gold_number)


def _deduplicate_labels(labels: list[str]) -> list[str]:
    return [*{fold_case(label): label for label in map(str.strip, labels) if label}.values()]


def _list_answer_segments(text: str, extract: Literal["label", "number"]) -> list[str]:
    """Return the parts of `text` that state its answer, or [] if its last marked answer is qualified or retracted."""
    if not (answers := _list_marked_answers(text)):
        return [text]
    last = max(answers, key=lambda answer: (answer.end, -answer.start))
    prefix, suffix = text[max(last.start - CONTEXT_LENGTH, 0) : last.start], text[last.end :]
    is_delimited = not _ANSWER_MARKER.match(text, last.start)
    if is_qualified(fold_typography(prefix)) or is_retracted(fold_typography(suffix)):
        return []
    if extract == "number" and is_delimited and is_modified(*map(normalize_number_text, (prefix, suffix))):
        return []
    values = [answer.value for answer in answers]
    # After "Answer: B", "it is 42" explains the option.
    has_digits = extract == "number" or any(map(str.isdigit, last.value))
    return [*values, *(value for value in iter_restatements(suffix) if has_digits or not value[-1].isdigit())]


def _list_marked_answers(text: str) -> list[_MarkedAnswer]:
    explicit = [_MarkedAnswer("".join(match.groups("")), *match.span()) for match in _DELIMITED_ANSWER.finditer(text)]
    implicit = list[_MarkedAnswer]()
    for match in _ANSWER_MARKER.finditer(text):
        is_explicit = match["explicit"] is not None and (match["colon"] or match["verb_colon"])
        value = match["value"].strip()
        # In `**Answer: B**`, the opening delimiter precedes the marker.
        value = value.replace("**", "") if value.count("**") == 1 else value
        (explicit if is_explicit else implicit).append(_MarkedAnswer(value, match.start(), match.end("value")))
    # Beside an explicit marker, "the answer is not obvious" is prose, but "the answer is A" is a second candidate.
    return [*explicit, *(answer for answer in implicit if not explicit or len(answer.value.split()) == 1)]


def _strip_decoration(value: Any) -> Any:
    """Return `value` without the Markdown, LaTeX, quotes and final period around it, if it is a string."""
    if not isinstance(value, str):
        return value
    for _ in range(_MAX_DECORATION_DEPTH):
        if not (match := _DECORATED.fullmatch(value := value.strip())):
            break
        value = match[match.lastindex or 0]
    return value


def _convert_gold_label(labels: list[str], gold: Any) -> Any:
    """Return the only label if it starts with the option letter `gold`, and then names or explains that option."""
    gold = _strip_decoration(gold)
    if len(labels) != 1 or not (match := _LETTERED_OPTION.fullmatch(labels[0])) or match["letter"] != gold:
        return gold
    text = match["text"]
    return gold if _OTHER_OPTION.search(text) or is_retracted(fold_typography(text)) else labels[0]


def _convert_gold_number(gold: Any) -> Any:
    numbers = list_numbers(gold) if isinstance(gold, str) else []
    return numbers[0] if len(numbers) == 1 and numbers[0] is not None else gold
