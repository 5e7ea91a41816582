"""Render the changed cases of a mode in two columns, for `gate diff`."""

from collections.abc import Iterator
from itertools import zip_longest

from msgspec import Struct
lazy import wcwidth

from gate.core.report import CaseDiff, CaseOutput, ChangeKind
from gate.core.text import escape_control_characters, format_command, format_count, format_list, truncate_text
from gate.report.excerpts import format_side_count, list_output_parts, shorten_diff

MIN_WIDTH = 40
_MAX_TEXT_LENGTH = 600
_MAX_INPUT_LENGTH = 200
_MAX_LISTED_IDS = 10
_INDENT, _SEPARATOR = "  ", " │ "
KIND_LABELS: dict[ChangeKind, str] = {
    "newly_failing": "newly failing",
    "newly_passing": "newly passing",
    "still_failing": "still failing",
    "undecided": "undecided",
    "still_passing": "still passing",
    "added": "without an old result",
    "unmeasured": "not measured",
}


class ModeDiff(Struct, kw_only=True):
    schema: int = 1
    mode: str
    base: str | None  # the base's commit
    old_model: str
    new_model: str
    request_changes: list[str]  # the parts of the request that differ between the two sides
    case_ids: dict[ChangeKind, list[str]]  # of all cases
    cases: list[CaseDiff]  # those whose result or output changed, newly failing first
    inputs: dict[str, str]  # of `cases`, by id


def render_diff(diff: ModeDiff, width: int, *, max_cases: int, should_truncate: bool) -> list[str]:
    """Return lines of at most `width` terminal columns. The summary is last, where a terminal leaves it visible."""
    lines = _wrap_text(_format_title(diff), width)
    for case in diff.cases[:max_cases]:
        input_text = " ".join(diff.inputs[case.id].split())
        if should_truncate:
            case, input_text = shorten_diff(case, _MAX_TEXT_LENGTH), truncate_text(input_text, _MAX_INPUT_LENGTH)
        lines += ["", *_wrap_text(f"{' '.join(case.id.split())}: {KIND_LABELS[case.kind]}", width)]
        lines += _wrap_text(f"input: {input_text}", width, _INDENT)
        lines += _render_columns(diff, case, width)
    summary = (" ".join(line.split()) for line in _format_summary(diff, max_cases))
    return [*lines, "", *(*_wrap_text(line, width) for line in summary)]


def _wrap_text(text: str, width: int, indent: str = "") -> list[str]:
    """Wrap each line of `text` by display width, with its control characters escaped."""
    lines = escape_control_characters(text.replace("\r\n", "\n")).split("\n")
    wrapped = (wcwidth.wrap(line, width - len(indent), tabsize=4, break_on_hyphens=False) or [""] for line in lines)
    return [indent + line for parts in wrapped for line in parts]


def _get_side_names(diff: ModeDiff) -> tuple[str, str]:
    if diff.old_model != diff.new_model:
        return diff.old_model + (" on the base" if diff.base else ""), diff.new_model
    return "base" if diff.base else "previous", "current"


def _format_title(diff: ModeDiff) -> str:
    changes = f" Changed: {', '.join(diff.request_changes)}." if diff.request_changes else ""
    if diff.old_model != diff.new_model:
        return f"{diff.mode}: {' → '.join(_get_side_names(diff))}.{changes}"
    old_name = f"the base ({diff.base[:7]})" if diff.base else "the previous revision"
    return f"{diff.mode}, {diff.new_model}: {old_name} → the current one.{changes}"


def _render_columns(diff: ModeDiff, case: CaseDiff, width: int) -> Iterator[str]:
    column_width = (width - len(_INDENT) - len(_SEPARATOR)) // 2
    sides = case.old, case.new
    headers = [f"{name}: {format_side_count(side)}" for name, side in zip(_get_side_names(diff), sides, strict=True)]
    outputs = ["\n".join(list_output_parts(side)) for side in sides]
    for texts in (headers, ["─" * column_width] * 2, outputs):
        columns = (_wrap_text(text, column_width) for text in texts)
        for left, right in zip_longest(*columns, fillvalue=""):
            yield f"{_INDENT}{wcwidth.ljust(left, column_width)}{_SEPARATOR}{right}"
    yield from _wrap_text(reason, width, _INDENT) if (reason := _format_reason(*sides)) else ()


def _format_reason(old: CaseOutput | None, new: CaseOutput | None) -> str:
    """Return why `new` does not pass, or else why `old` did not."""
    prefix, side = ("", new) if new and new.reason else ("was ", old)
    return " ".join(f"{prefix}{side.label}: {side.reason}".split()) if side and side.reason else ""


def _format_summary(diff: ModeDiff, max_cases: int) -> Iterator[str]:
    if (omitted_count := len(diff.cases) - max_cases) > 0:
        yield f"{format_count(omitted_count, 'more changed case')} not shown: pass --limit {len(diff.cases)}."
    for kind, case_ids in diff.case_ids.items():
        is_named = kind in ("newly_failing", "newly_passing", "still_failing", "undecided")
        if case_ids:
            names = format_list([truncate_text(case_id, 80) for case_id in case_ids], _MAX_LISTED_IDS)
            yield f"{format_count(len(case_ids), 'case')} {KIND_LABELS[kind]}{f': {names}' if is_named else ''}"
    if diff.case_ids["unmeasured"]:
        yield f"To measure them: {format_command('gate', 'run', '--mode', diff.mode, '--model', diff.new_model)}"
    elif len(diff.case_ids["added"]) == sum(map(len, diff.case_ids.values())):
        yield "There is nothing to compare: the old side has no unexpired trials of these cases."
    elif not diff.cases:
        yield "No result or output changed."
