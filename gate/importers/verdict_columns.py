"""Read a row's verdict from its columns, of which some grade the answer and others may only describe the request."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from gate.core.text import format_value
from gate.core.trial import Verdict
from gate.formats.tables import normalize_header

# Column names are in the form that `normalize_header` returns.
_EXPLICIT_COLUMNS = ("passed", "pass", "ispassed", "ispass", "iscorrect")
GRADE_COLUMNS = (*_EXPLICIT_COLUMNS, "correct")
_GENERIC_COLUMNS = ("outcome", "verdict", "result")  # these may contain the model's answer instead of a grade
_STATUS_COLUMNS = ("status", "success", "ok")
VERDICT_COLUMNS = (*GRADE_COLUMNS, *_GENERIC_COLUMNS, *_STATUS_COLUMNS)
SCORE_COLUMNS = ("score", "grade", "accuracy", "reward", "match", "exactmatch", "correctness")

_VERDICT_WORDS: dict[Verdict, str] = {
    "pass": "true 1 1.0 yes y pass passed ok success succeeded correct",
    "fail": "false 0 0.0 no n fail failed failure wrong incorrect",
    "undecided": "error errored timeout timedout crashed cancelled undecided unknown skip skipped",
}
_VERDICTS = {word: verdict for verdict, words in _VERDICT_WORDS.items() for word in words.split()}
_GRADE_WORDS = frozenset({"pass", "passed", "correct", "wrong", "incorrect"})  # never the status of a request
_REQUEST_WORDS = frozenset({"ok", "success", "succeeded"})  # may be the status of a request in any generic column

_normalize_word = lru_cache(maxsize=1024)(normalize_header)


class ColumnConflictError(Exception):
    """`args` has the column that passes a row, the column that fails it, and the value of the latter."""


class RowVerdict(NamedTuple):
    verdict: Verdict
    column: str | None = None  # the column that gave a pass or a failure
    is_request_status: bool = False  # a pass from a value such as `status=success`
    is_explicit: bool = False  # a pass from a column or a word that can only be a grade


def _to_word(value: Any) -> str:
    # Normalizing removes hyphens, and would read "-1" as "1".
    return (
        _normalize_word(value) if isinstance(value, str) and not value.lstrip().startswith("-") else str(value).lower()
    )


def parse_verdict(value: Any) -> Verdict | None:
    return _VERDICTS.get(_to_word(value))


def _is_grade(column: str, value: Any) -> bool:
    """Return whether `value` in `column` says that the answer is right or wrong."""
    if (word := _to_word(value)) in _GRADE_WORDS:
        return True
    if _VERDICTS.get(word) not in ("pass", "fail") or column in _STATUS_COLUMNS:
        return False
    return column in GRADE_COLUMNS or word not in _REQUEST_WORDS


def find_grade_columns(rows: Iterable[Mapping[str, Any]]) -> set[str]:
    """Return the columns in which `rows` have their grades. A row without a value there was not graded."""
    return {
        column
        for row in rows
        for column, value in row.items()
        if column in GRADE_COLUMNS or (column in _GENERIC_COLUMNS and _is_grade(column, value))
    }


def read_verdict(values: Mapping[str, Any], grade_columns: set[str]) -> RowVerdict:
    """Return the verdict of a row whose non-blank cells are `values`. A grade takes precedence over a status.

    Raise ValueError for a verdict that is not recognized, and ColumnConflictError if two columns disagree.
    """
    verdicts = {column: parse_verdict(values[column]) for column in VERDICT_COLUMNS if column in values}
    grades = {column: verdict for column, verdict in verdicts.items() if _is_grade(column, values[column])}
    for column, verdict in verdicts.items():
        is_required = column in _EXPLICIT_COLUMNS or not any(verdicts.values())
        if verdict is None and (is_required or (not grades and (column in grade_columns or column == "status"))):
            raise ValueError(f"the verdict is {format_value(values[column])}, not true, false or error")
    pass_column = next((column for column, verdict in grades.items() if verdict == "pass"), None)
    fail_column = next((column for column, verdict in (grades | verdicts).items() if verdict == "fail"), None)
    if pass_column and fail_column:
        raise ColumnConflictError(pass_column, fail_column, values[fail_column])
    if fail_column in grades:
        return RowVerdict("fail", fail_column)
    has_error = bool(values.get("error")) and parse_verdict(values["error"]) != "fail"
    if not verdicts or "undecided" in verdicts.values():
        return RowVerdict("undecided")
    if fail_column:
        # Where another column has the grades, this one and the error describe the request.
        return RowVerdict("undecided") if has_error and grade_columns else RowVerdict("fail", fail_column)
    if has_error or not (pass_column or grade_columns <= verdicts.keys()):
        return RowVerdict("undecided")
    if pass_column:
        is_explicit = pass_column in GRADE_COLUMNS or _to_word(values[pass_column]) in _GRADE_WORDS
        return RowVerdict("pass", pass_column, is_explicit=is_explicit)
    column = next(column for column, verdict in verdicts.items() if verdict == "pass")
    is_request_status = not grade_columns and all(name in ("status", *_GENERIC_COLUMNS) for name in verdicts)
    return RowVerdict("pass", column, is_request_status)
