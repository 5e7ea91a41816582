"""Render a report as plain text for a terminal or a log."""

from collections.abc import Iterable, Iterator, Sequence

from gate.core.report import Change, Finding, ModeReport, Remedy, Report
from gate.core.text import escape_control_characters, format_count, to_single_line
from gate.report import formatting
from gate.report.formatting import format_eligibility, format_metrics, format_model_label, group_findings
from gate.report.selected_cases import SELECTED_CASE_HEADERS, build_selection_tables
from gate.report.slices import SLICE_HEADERS, select_notable_slices
lazy from gate.report.excerpts import format_side_count, list_output_parts, shorten_diff

_MAX_FAILING_CASES = 5
_MAX_CHANGED_CASES = 10
_MAX_CHANGED_OUTPUTS = 3
_MAX_OUTPUT_LENGTH = 200
_MAX_COLUMN_WIDTH = 60  # so that one very long cell does not pad every row


def render_text(report: Report) -> str:
    lines = [formatting.format_headline(report), formatting.format_subtitle(report)]
    consequences = formatting.list_consequences(report)
    lines += [*_render_group(group) for group in group_findings(report, "blocker", "waived", excluded=consequences)]
    if consequences:
        lines += ["", formatting.summarize_consequences(report)]
        lines += [f"  {finding.mode}: {finding.message}" for finding in consequences]
    lines += [*_render_mode(mode, report.findings) for mode in report.modes]
    lines += [*_render_group(group) for group in group_findings(report, "inherited", "warning")]
    lines += [*_render_selected_cases(mode) for mode in report.modes]  # last, where a terminal leaves them visible
    return join_lines(lines)


def join_lines(lines: Iterable[str]) -> str:
    """Join `lines`, escaping each so that it stays one line."""
    return escape_control_characters("\n".join(to_single_line(line).rstrip() for line in lines))


def align_columns(rows: Sequence[Sequence[str]]) -> list[str]:
    """Return one line for each of `rows`, padded to the column widths and indented by two spaces."""
    cells = [[to_single_line(cell) for cell in row] for row in rows]
    widths = [min(_MAX_COLUMN_WIDTH, max(map(len, column))) for column in zip(*cells, strict=True)]
    return ["  " + "  ".join(map(str.ljust, row, widths, strict=False)) for row in cells]


def format_model_table(mode: ModeReport) -> list[str]:
    rows = [[format_model_label(row), *format_metrics(mode, row), format_eligibility(row)] for row in mode.models]
    return align_columns([["Model", *formatting.list_metric_headers(mode), "Eligible"], *rows]) if rows else []


def _render_group(group: list[Finding]) -> Iterator[str]:
    for findings in [group] if formatting.merge_remedies(group) else [[finding] for finding in group]:
        yield ""
        for finding in findings:
            yield "  ".join([f"{finding.level}: {finding.code}", *formatting.list_location_parts(finding)])
            yield f"  {finding.message}"
        remedy = formatting.merge_remedies(findings) or Remedy(findings[0].remedy)
        yield f"  {'' if findings[0].level == 'waived' else 'Fix: '}{remedy.advice}"
        yield from (f"    {line}" for line in remedy.snippet.split("\n") if line)


def _render_slices(mode: ModeReport, findings: Sequence[Finding]) -> Iterator[str]:
    for row in mode.models:
        entries, omitted_count = select_notable_slices(mode, row, findings)
        if entries:
            yield f"  Failing and weakest slices of {row.model}:"
            yield from (f"  {line}" for line in align_columns([SLICE_HEADERS, *(e.format_cells() for e in entries)]))
        if omitted_count:
            yield f"    {format_count(omitted_count, 'more failing slice')} not shown (see `gate explain {mode.mode}`)."


def _render_changed_outputs(mode_name: str, change: Change) -> Iterator[str]:
    if change.outputs:
        yield f"  Outputs of newly failing cases (see `gate diff {mode_name} --base BASE_BRANCH`):"
    for diff in (shorten_diff(diff, _MAX_OUTPUT_LENGTH) for diff in change.outputs[:_MAX_CHANGED_OUTPUTS]):
        yield f"    {diff.id}  {format_side_count(diff.old)} → {format_side_count(diff.new)}"
        yield f"      old: {'; '.join(list_output_parts(diff.old))}"
        yield f"      new: {'; '.join(list_output_parts(diff.new))}"


def _render_selected_cases(mode: ModeReport) -> Iterator[str]:
    for title, rows, omitted_count, note in build_selection_tables(mode):
        yield from ("", f"{title}:", *align_columns([SELECTED_CASE_HEADERS, *rows]))
        if omitted_count:
            yield f"  {format_count(omitted_count, 'more case')} not shown (see `gate diff {mode.mode}`)."
        if note:
            yield f"  {note}"


def _render_mode(mode: ModeReport, findings: Sequence[Finding]) -> Iterator[str]:
    yield from ("", mode.mode, *format_model_table(mode))
    yield from (f"  {note}" for note in formatting.generate_table_notes(mode))
    yield f"  Proposal: {mode.proposal.message}"
    if change := mode.change:
        deltas = formatting.format_metric_deltas(mode, change)
        yield f"  Against the base{formatting.format_model_swap(mode, change)}: {deltas}"
        yield from (f"    {line}" for line in formatting.format_changed_cases(change, _MAX_CHANGED_CASES))
        yield from _render_changed_outputs(mode.mode, change)
    yield from _render_slices(mode, findings)
    selected_ids = {(case.model, case.id) for case in mode.selected_cases}
    for row in mode.models:
        is_listed = all((row.model, case.id) in selected_ids for case in row.failing)
        if row.deciding and row.role in ("model", "alternate") and not row.eligible and not is_listed:
            failing_count = formatting.format_failing_count(row)
            yield f"  {row.model} has {failing_count} (see `gate explain {mode.mode}`):"
            for case in row.failing[:_MAX_FAILING_CASES]:
                label = formatting.format_failure_label(case)
                yield f"    {case.id}  {case.passed}/{case.decided}  {label}: {case.reason}"
    if mode.not_established:
        yield from ("", "This run does not establish:", *(f"  - {caveat}" for caveat in mode.not_established))
    for caption, document in formatting.format_proposed_documents(mode):
        yield from ("", f"{caption}:", *document.split("\n"))
