"""Find a failure that a row reports outside its verdict columns: in a nested object, a `failed` flag or a score."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from gate.formats.tables import normalize_header
from gate.importers.row_values import is_blank, iter_row_values
from gate.importers.verdict_columns import (
    GRADE_COLUMNS,
    SCORE_COLUMNS,
    VERDICT_COLUMNS,
    ColumnConflictError,
    RowVerdict,
    parse_verdict,
)

type _Role = Literal["grade", "status", "negated", "score"]

_WORD = re.compile(r"[A-Z]?[a-z\d]+|[A-Z]+(?![a-z])")
_NEGATED_NAME = re.compile(r"(is|has|did)?(fail|failed|failures?|incorrect|wrong)")
_EVALUATION_WORD = re.compile(
    r"(result|outcome|verdict|eval|evaluation|grade|grader|grading|judge|score|metric|check|assertion|test)s?"
)
# A column with one of these words describes the case or another run, as `should_pass` does.
_UNRELATED_WORDS = frozenset({"expected", "should", "gold", "reference", "target", "baseline", "previous", "prev"})
_FAILURE_WORDS = frozenset({"fail", "failed", "failure", "wrong", "incorrect"})
_LOWEST_SCORE = re.compile(r"(0*[.,]?0+|-\d*[.,]?\d+) ?%?|0/\d+|[FI]")  # also the letter grades
_PARTIAL_SCORE = re.compile(r"0?[.,]\d+")


class _Cell(NamedTuple):
    path: str
    value: Any
    role: _Role


@lru_cache(maxsize=1024)
def _find_role(path: str) -> _Role | None:
    """Return how the value at the dotted `path` can report a failure, or None if it cannot."""
    words = [word.lower() for word in _WORD.findall(path)]
    if normalize_header(path) in VERDICT_COLUMNS or not _UNRELATED_WORDS.isdisjoint(words):
        return None
    for index in range(max(0, len(words) - 2), len(words)):
        name = "".join(words[index:])
        is_evaluation = not index or _EVALUATION_WORD.fullmatch(words[index - 1])
        if name in GRADE_COLUMNS and (is_evaluation or name != "pass" or path.endswith(".pass")):
            return "grade"
        if name in SCORE_COLUMNS:
            return "score"
        if is_evaluation and name in VERDICT_COLUMNS:
            return "status"
        if is_evaluation and _NEGATED_NAME.fullmatch(name):
            return "negated"
    return "score" if words[:1] in (["scores"], ["score"]) and "." in path else None


def _is_explicit_failure(cell: _Cell) -> bool:
    if cell.role == "negated":  # true, a count or a message
        return parse_verdict(cell.value) != "fail"
    if cell.role == "score":
        return str(cell.value).strip().lower() in _FAILURE_WORDS
    return parse_verdict(cell.value) == "fail"


def _is_lowest_score(value: Any) -> bool:
    return parse_verdict(value) == "fail" or _LOWEST_SCORE.fullmatch(str(value).strip()) is not None


def apply_failure_columns(verdict: RowVerdict, row: Mapping[str, Any]) -> RowVerdict:
    """Return `verdict`, or a failure if `row` reports one. Raise ColumnConflictError if neither takes precedence."""
    if verdict.verdict == "fail":
        return verdict
    cells = [
        _Cell(path, value, role)
        for path, value in iter_row_values(row)
        if (role := _find_role(path)) and not is_blank(value)
    ]
    for cell in filter(_is_explicit_failure, cells):
        if verdict.column and verdict.is_explicit:
            raise ColumnConflictError(verdict.column, cell.path, cell.value)
        if verdict.column or cell.role == "grade":  # in an undecided row, `failed` may describe the request
            return RowVerdict("fail", cell.path)
    # A score has no threshold, so it cannot overrule a grade. It shows that a status is not the grade.
    if not verdict.column or verdict.is_explicit:
        return verdict
    for cell in (cell for cell in cells if cell.role == "score"):
        if _is_lowest_score(cell.value):
            raise ColumnConflictError(verdict.column, cell.path, cell.value)
        if _PARTIAL_SCORE.fullmatch(str(cell.value).strip()):
            verdict = verdict._replace(is_request_status=True)
    return verdict
