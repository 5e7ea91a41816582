"""Classify a column by the words of its name, as spreadsheets, eval tools and public data sets write them."""

import re
from collections.abc import Sequence

from gate.formats.tables import normalize_header

INPUT_WORDS = frozenset(
    "input inputs prompt text question query message messages ticket subject title body content context "  # noqa: SIM905
    "contexts review email description document sentence utterance request instruction problem passage article "
    "premise hypothesis ctx goal dialogue conversations".split()
)
# These input words also name categories, such as the `subject` of an exam question.
_AMBIGUOUS_INPUT_WORDS = frozenset({"subject", "title", "ticket", "content", "document", "email", "review", "request"})
# A header that starts or ends with one of LABEL_WORDS is a label. One that ends with one of LABEL_HINTS may be.
LABEL_WORDS = frozenset({"label", "labels", "gold", "expected", "correct", "required", "target", "truth", "ideal"})
LABEL_HINTS = frozenset({"answer", "category", "class", "intent", "output", "queue", "sentiment", "tag", "topic"})
# Beside one of QUESTION_KEYS, the first of ANSWER_KEYS that a data set has is its label.
QUESTION_KEYS = frozenset({"question", "instruction", "prompt", "problem", "query", "article", "dialogue", "document"})
ANSWER_KEYS = (
    "answer",
    "answers",
    "output",
    "response",
    "completion",
    "solution",
    "summary",
    "highlights",
    "reference",
)
# Beside a column of choices, in order of preference.
CHOICE_LABEL_KEYS = ("answerkey", "answeridx", "answer", "label", "target", "correct", "gold", "answerindex")
CHOICES_KEYS = ("choices", "options", "endings")
HISTORY_KEYS = ("history", "chathistory", "conversationhistory")
# In order of preference. The empty string matches a header without words, such as `#`.
ID_WORDS = ("id", "key", "ref", "reference", "no", "nr", "num", "number", "idx", "")

# The keys of an object under one of these headers are columns.
_INPUT_CONTAINERS = frozenset({"inputs", "input", "vars"})
_LABEL_CONTAINERS = frozenset({"outputs", "referenceoutputs"})
_METADATA_CONTAINERS = frozenset({"metadata", "additionalmetadata", "customcolumnkeyvalues"})
_METADATA_WORDS = frozenset({*ID_WORDS, "note", "notes", "comment", "comments", "date", "at", "by", "author"})
_USAGE_KEYS = frozenset({"tokencost", "inputtokencount", "outputtokencount"})
_METADATA_KEYS = frozenset({"sourcefile", "toolscalled", *_USAGE_KEYS})
# A column whose header starts with one of these contains model output, which is neither an input nor a label.
_PREDICTION_WORDS = frozenset({"predicted", "prediction", "model", "llm"})
# A column whose header starts with one of these reveals the answer.
_SOLUTION_WORDS = frozenset({"answer", "solution", "cot", "explanation", "rationale", "label", "expected", "output"})
_OPTION_KEY = re.compile(r"(?:choice|option|op|sol|ending)([a-z]|\d)|([a-z])")
_MAX_HEADER_LENGTH = 24


def split_words(header: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header).casefold()) or [""]


def to_identifier(header: str) -> str:
    return "_".join(split_words(header)) or "value"


def is_container(header: str) -> bool:
    return normalize_header(header) in _INPUT_CONTAINERS | _LABEL_CONTAINERS | _METADATA_CONTAINERS


def get_container_role(column: str) -> str | None:
    """Return `input`, `label` or `metadata` if `column` is a path into an object of such values."""
    container, separator, _ = normalize_header(column).partition(".")
    roles = {"input": _INPUT_CONTAINERS, "label": _LABEL_CONTAINERS, "metadata": _METADATA_CONTAINERS}
    return next((role for role, keys in roles.items() if separator and container in keys), None)


def get_short_name(column: str) -> str:
    """Return `column` without its container: `inputs.question` becomes `question`."""
    return column.partition(".")[2] if get_container_role(column) else column


def to_field_name(column: str) -> str:
    """Return the gold field for the label `column`: `Expected queue` becomes `queue`."""
    first_word, *other_words = split_words(name := get_short_name(column))
    return "_".join(other_words) if other_words and first_word in LABEL_WORDS else to_identifier(name)


def is_metadata(column: str) -> bool:
    words = split_words(name := get_short_name(column))
    if words[0] in _PREDICTION_WORDS or words == ["actual", "output"] or normalize_header(name) in _METADATA_KEYS:
        return True
    return words[-1] in _METADATA_WORDS or name.endswith("#")


def is_usage_column(column: str) -> bool:
    return normalize_header(column) in _USAGE_KEYS


def is_input_name(header: str) -> bool:
    words = split_words(header)
    return words[-1].rstrip("0123456789") in INPUT_WORDS and words[0] not in _SOLUTION_WORDS


def can_be_tag(header: str) -> bool:
    return not is_input_name(header) or split_words(header)[-1] in _AMBIGUOUS_INPUT_WORDS


def is_solution_column(column: str) -> bool:
    return split_words(get_short_name(column))[0] in _SOLUTION_WORDS


def is_likely_header(key: str) -> bool:
    prefixes, suffixes = tuple(LABEL_WORDS), (*INPUT_WORDS, *LABEL_WORDS, *LABEL_HINTS)
    return len(key) <= _MAX_HEADER_LENGTH and (key == "id" or key.startswith(prefixes) or key.endswith(suffixes))


def find_option_columns(headers: Sequence[str]) -> list[str]:
    """Return the headers that form a series of options, such as A, B, C or option1, option2, in order."""
    matches = {header: _OPTION_KEY.fullmatch(normalize_header(header)) for header in headers}
    options = sorted((match[1] or match[2], header) for header, match in matches.items() if match)
    suffixes = "".join(suffix for suffix, _ in options)
    is_series = any(series.startswith(suffixes) for series in ("abcdefghij", "0123456789", "123456789"))
    return [header for _, header in options] if is_series and len(options) > 1 else []
