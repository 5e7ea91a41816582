"""Build the tables of slices, classes and graders that `gate explain` and the HTML page share."""

from typing import NamedTuple

from gate.checks.model_findings import find_model_blockers
from gate.core.report import ModelRow, ModeReport, Report
from gate.core.text import format_count, format_percent, truncate_text
from gate.core.trial import SPEC_SOURCE
from gate.report.formatting import format_optional
from gate.report.slices import MAX_VALUE_LENGTH, SliceEntry, list_slice_entries
from gate.scoring.assessment import Assessment
from gate.scoring.breakdown import (
    ConfusionMatrix,
    GraderCounts,
    build_confusion_matrices,
    count_grader_results,
    select_trials,
)

_MAX_HEADER_LENGTH = 70  # of all class names together; longer ones are replaced by numbers


class Table(NamedTuple):
    """Plain text. The first cell of each row is its label."""

    title: str
    headers: list[str]
    rows: list[list[str]]


class Breakdown(NamedTuple):
    slices: list[SliceEntry]
    matrices: list[ConfusionMatrix]
    graders: list[GraderCounts]
    newest_trial_count: int | None  # the trials of each case that `matrices` and `graders` count, or None for all

    @property
    def unit(self) -> str:
        count = self.newest_trial_count
        return "trials" if count is None else f"each case's newest {format_count(count, 'trial')}"


def build_breakdown(report: Report, mode: ModeReport, row: ModelRow, assessment: Assessment) -> Breakdown | None:
    """Return None unless `row` has decided trials of the mode's spec."""
    if (source := assessment.spec_source) is None or row.source != SPEC_SOURCE or not row.cases:
        return None
    series = assessment.get_deciding_series(row.model)
    # The report has findings only for approved models.
    findings = [*find_model_blockers(assessment.mode, series), *report.findings]
    slices = list_slice_entries(mode, row, findings)
    selection = select_trials(source, series)
    matrices, graders = build_confusion_matrices(source, selection), count_grader_results(source, selection)
    return Breakdown(slices, matrices, graders, selection.newest_count)


def build_matrix_table(matrix: ConfusionMatrix, unit: str) -> Table:
    labels = headers = [truncate_text(name, MAX_VALUE_LENGTH) or '""' for name in matrix.classes]
    if sum(map(len, labels)) > _MAX_HEADER_LENGTH:
        headers = [str(number) for number in range(1, len(labels) + 1)]
        labels = [f"{number}. {label}" for number, label in zip(headers, labels, strict=True)]
    title = f"Confusion matrix of {matrix.group_by}, in {unit}"
    extra_columns = {"(no class)": matrix.no_class_counts}
    if matrix.omitted_classes:
        title += f" (omits {format_count(matrix.omitted_classes, 'gold value')} with the fewest errors)"
        extra_columns = {"(omitted)": matrix.omitted_class_counts} | extra_columns
    rows = [
        [label, *(f"{count:,}" for count in (*counts, *extra_counts))]
        for label, counts, *extra_counts in zip(labels, matrix.counts, *extra_columns.values(), strict=True)
    ]
    return Table(title, ["Gold \\ answer", *headers, *extra_columns], rows)


def build_grader_table(graders: list[GraderCounts], unit: str) -> Table:
    rows = []
    for counts in graders:
        rate = counts.passed / total if (total := counts.passed + counts.failed) else None
        numbers = (f"{count:,}" for count in (counts.passed, counts.failed, counts.not_graded))
        rows.append([truncate_text(counts.grader, MAX_VALUE_LENGTH), format_optional(rate, format_percent), *numbers])
    return Table(f"Graders, in {unit}", ["Grader", "Pass rate", "Passed", "Failed", "Not graded"], rows)
