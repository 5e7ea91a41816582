"""Format the results of the cases that `gate run --case` or `--failing` selected, as plain text."""

from collections.abc import Iterator
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from gate.core.report import ModeReport, SelectedCase
from gate.core.text import format_command, format_count
lazy from gate.report.excerpts import format_pass_count

SELECTED_CASE_HEADERS = ("Case", "Before", "Now", "Result")
_MAX_ROWS = 25


class SelectionTable(NamedTuple):
    title: str
    rows: list[list[str]]  # passing cases last
    omitted_count: int
    note: str  # with commands between backticks; empty if the model has trials of every case


def _is_passing(case: SelectedCase) -> bool:
    return 0 < case.decided == case.passed


def _format_row(case: SelectedCase) -> list[str]:
    before = format_pass_count(case.previous_passed, case.previous_decided) if case.previous_decided else "unknown"
    result = "passes" if _is_passing(case) else case.reason or "not measured"
    return [case.id, before, format_pass_count(case.passed, case.decided), result]


def build_selection_tables(mode: ModeReport) -> Iterator[SelectionTable]:
    """Yield a table for each model that has selected cases."""
    for model, group in groupby(mode.selected_cases, attrgetter("model")):
        cases = sorted(group, key=_is_passing)
        pass_count = sum(map(_is_passing, cases))
        title = f"{model} passes {pass_count:,} of {format_count(len(cases), 'selected case')} of {mode.mode}"
        row = next((row for row in mode.models if row.model == model and row.deciding), None)
        is_incomplete = not row or not {"incomplete_evidence", "stale_evidence", "no_evidence"}.isdisjoint(row.reasons)
        command = format_command(
            "gate", "run", "--mode", mode.mode, *(("--model", model) if model != mode.model else ())
        )
        note = f"The verdict needs every case: `{command}`." if is_incomplete else ""
        yield SelectionTable(title, [*map(_format_row, cases[:_MAX_ROWS])], max(0, len(cases) - _MAX_ROWS), note)
