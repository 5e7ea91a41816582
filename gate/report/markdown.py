"""Render a report as Markdown within a length limit, for the pull request comment and the job summary."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gate.core.errors import Problem
from gate.core.report import Change, Finding, Level, ModelRow, ModeReport, Remedy, Report
from gate.core.text import format_count, truncate_text
from gate.report import formatting, markup
from gate.report.excerpts import format_side_count, list_output_parts, shorten_diff
from gate.report.formatting import group_findings
from gate.report.markup import escape_text, format_bullets, format_code, format_details, format_prose, join_paragraphs
from gate.report.selected_cases import SELECTED_CASE_HEADERS, build_selection_tables
from gate.report.slices import MAX_FAILING_SLICES, SLICE_HEADERS, select_notable_slices

MAX_COMMENT_LENGTH = 65_000
_MAX_EXPANDED_MODES = 3
_MAX_EXPANDED_FINDINGS = 4
_MAX_CHANGED_CASES = 10
_MAX_OUTPUT_LENGTH = 300
_MAX_MODEL_ROWS = 20
_MAX_DOCUMENT_LENGTH = 6000
# A mode's state is that of the first key that applies to it. Modes are also sorted in this order.
_STATES = {"blocker": "blocked", "waived": "waived", "changed": "changed", "inherited": "inherited", "": "passed"}
_TRUNCATION_NOTICE = "_Trimmed to fit. `gate check` prints every finding, and `--format html` every case._"


class _ModeLimits(NamedTuple):
    max_cases: int
    max_slices: int
    max_outputs: int


class _SizeLimits(NamedTuple):
    """Maximum item counts, in the order in which they are reduced."""

    collapsed_cases: int = 25  # per model of a collapsed mode
    collapsed_slices: int = MAX_FAILING_SLICES  # per model of a collapsed mode
    collapsed_outputs: int = 5  # newly failing cases per collapsed mode
    collapsed_modes: int = 200
    expanded_cases: int = 25
    expanded_outputs: int = 5
    collapsed_findings: int = 200  # per code
    overview_rows: int = 500
    expanded_slices: int = MAX_FAILING_SLICES
    prominent_warnings: int = 200  # per code; at 0 they are counted with the other warnings
    expanded_findings: int = 500  # per code; at least _MAX_EXPANDED_FINDINGS until expanded_modes is 0
    expanded_modes: int = _MAX_EXPANDED_MODES
    expanded_groups: int = 64

    @property
    def expanded(self) -> _ModeLimits:
        return _ModeLimits(self.expanded_cases, self.expanded_slices, self.expanded_outputs)

    @property
    def collapsed(self) -> _ModeLimits:
        return _ModeLimits(self.collapsed_cases, self.collapsed_slices, self.collapsed_outputs)


def _generate_decreasing_limits() -> Iterator[_SizeLimits]:
    yield (limits := _SizeLimits())
    minimums = {"expanded_findings": _MAX_EXPANDED_FINDINGS, "expanded_groups": limits.expanded_groups}
    first_pass = [(name, minimums.get(name, 0)) for name in limits._fields]
    for name, minimum in [*first_pass, ("expanded_findings", 1), ("expanded_groups", 0)]:
        while (size := getattr(limits, name)) > minimum:
            yield (limits := limits._replace(**{name: max(minimum, size // 2)}))


def render_markdown(report: Report, *, max_length: int = MAX_COMMENT_LENGTH, footer: str = "") -> str:
    """Render at most `max_length` characters, but always include the verdict and `footer`, which is Markdown."""
    icon = "❌" if report.verdict == "blocked" else "⚠️" if group_findings(report, "waived") else "✅"
    heading = f"## {icon} {formatting.format_headline(report)}"
    subtitle = f"<sub>{formatting.format_subtitle(report)}</sub>"
    for limits in _generate_decreasing_limits():
        notice = "" if limits == _SizeLimits() else _TRUNCATION_NOTICE
        if len(text := join_paragraphs(heading, *_render_body(report, limits), notice, footer, subtitle)) <= max_length:
            return text
    return join_paragraphs(heading, footer)


def render_problems(problems: Sequence[Problem], *, max_length: int = MAX_COMMENT_LENGTH) -> str:
    """Render the `problems` that prevented a report, omitting those that exceed `max_length`."""
    heading = f"## ❌ Not checked: {format_count(len(problems), 'problem')} with the input"
    remaining_length = max_length - len(join_paragraphs(heading, _format_omitted_count(len(problems), "problem"))) - 2
    items = []
    for problem in problems:
        location = formatting.format_location(problem.file, problem.line)
        text = f"{escape_text(problem.cause.rstrip('.'))}.<br>**Fix:** {format_prose(problem.fix)}"
        item = format_bullets([f"{format_code(location)}: {text}" if location else text])
        if (remaining_length := remaining_length - len(item) - 1) < 0:
            break
        items.append(item)
    return join_paragraphs(heading, "\n".join(items), _format_omitted_count(len(problems) - len(items), "problem"))


def _format_omitted_count(count: int, noun: str) -> str:
    return f"_{format_count(count, f'more {noun}')} not shown._" if count > 0 else ""


def _format_docs_link(code: str) -> str:
    return f"[{format_code(code)}]({formatting.build_docs_url(code)})"


def _render_body(report: Report, limits: _SizeLimits) -> Iterator[str]:
    consequences = formatting.list_consequences(report)
    groups = group_findings(report, "blocker", "waived", excluded=consequences)
    yield from (_render_group(group, limits.expanded_findings) for group in groups[: limits.expanded_groups])
    yield _format_omitted_count(sum(map(len, groups[limits.expanded_groups :])), "finding")
    if consequences:
        grouped = [[f for f in consequences if f.code == code] for code in dict.fromkeys(f.code for f in consequences)]
        yield _render_collapsed_findings(grouped, limits.collapsed_findings, formatting.summarize_consequences(report))
    prominent, collapsed = formatting.partition_warnings(report)
    if limits.prominent_warnings:
        yield from (_render_group(group, limits.prominent_warnings, "**Warning:** ") for group in prominent)
    else:
        collapsed = [*prominent, *collapsed]
    yield from _render_modes(report, limits)
    yield _render_collapsed_findings(group_findings(report, "inherited"), limits.collapsed_findings)
    yield _render_collapsed_findings(collapsed, limits.collapsed_findings)


def _render_collapsed_findings(groups: list[list[Finding]], max_count: int, title: str = "") -> str:
    if not groups:
        return ""
    title = title or formatting.summarize_groups(groups)
    return format_details(title, *(_render_group(group, max_count) for group in groups)) if max_count else f"{title}."


def _render_group(group: list[Finding], max_count: int, prefix: str = "") -> str:
    first, listed = group[0], group[:max_count]
    title = {"blocker": "❌ ", "waived": "⚠️ **Waived:** "}.get(first.level, prefix)
    title += f"**{_format_docs_link(first.code)}**"
    if len(group) == 1:
        title += "".join(f" · {format_code(part)}" for part in formatting.list_location_parts(first))
        return f"{title}<br>{escape_text(first.message)}<br>{_render_remedy(first.structured_remedy, first.level)}"
    shared_remedy = formatting.merge_remedies(listed)
    items = [_render_finding(finding, include_remedy=shared_remedy is None) for finding in listed]
    collapsed_items = items[_MAX_EXPANDED_FINDINGS:]
    return join_paragraphs(
        f"{title} · {len(group):,} times",
        format_bullets(items[:_MAX_EXPANDED_FINDINGS]),
        format_details(f"{len(collapsed_items):,} more", format_bullets(collapsed_items)) if collapsed_items else "",
        _format_omitted_count(len(group) - len(listed), "finding"),
        _render_remedy(shared_remedy, first.level) if shared_remedy else "",
    )


def _render_finding(finding: Finding, *, include_remedy: bool) -> str:
    text = (f"{format_code(finding.mode)}: " if finding.mode else "") + escape_text(finding.message)
    return f"{text}<br>{_render_remedy(finding.structured_remedy, finding.level)}" if include_remedy else text


def _render_remedy(remedy: Remedy, level: Level) -> str:
    advice = format_prose(remedy.advice) if level == "waived" else f"**Fix:** {format_prose(remedy.advice)}"
    return join_paragraphs(advice, markup.format_code_block(remedy.snippet, "json") if remedy.snippet else "")


def _compute_mode_states(report: Report) -> dict[str, str]:
    applicable_keys = {(finding.mode, str(finding.level)) for finding in report.findings}
    applicable_keys |= {(mode.mode, "changed") for mode in report.modes if mode.change}
    return {
        mode.mode: next(state for key, state in _STATES.items() if not key or (mode.mode, key) in applicable_keys)
        for mode in report.modes
    }


def _render_modes(report: Report, limits: _SizeLimits) -> Iterator[str]:
    states, state_order = _compute_mode_states(report), list(_STATES.values())
    blocked_names = (finding.mode for group in group_findings(report, "blocker") for finding in group)
    blocker_order = {name: index for index, name in enumerate(dict.fromkeys(blocked_names))}

    def get_sort_key(mode: ModeReport) -> tuple[int, bool, int, bool]:
        state_index = state_order.index(states[mode.mode])
        return state_index, mode.change is None, blocker_order.get(mode.mode, 0), mode.proposal.action == "keep"

    modes = sorted(report.modes, key=get_sort_key)
    # If there are too many modes to expand, expand only those that the change affects.
    affected = [mode for mode in modes if states[mode.mode] not in ("inherited", "passed")]
    expanded = (affected if len(modes) > _MAX_EXPANDED_MODES else modes)[: limits.expanded_modes]
    for mode in expanded:
        yield join_paragraphs(*_render_mode(mode, report.findings, limits.expanded))
    if not (collapsed := modes[len(expanded) :]):
        return
    title = f"{format_count(len(collapsed), 'other mode' if expanded else 'mode')}: "
    title += ", ".join(f"{count:,} {state}" for state, count in Counter(states[m.mode] for m in collapsed).items())
    if swap_count := sum(mode.proposal.action == "swap" for mode in collapsed):
        title += f"; {format_count(swap_count, 'swap')} proposed"
    if not (rows := [_format_overview_row(mode, states[mode.mode]) for mode in collapsed[: limits.overview_rows]]):
        yield f"{title}."
        return
    detailed = collapsed[: limits.collapsed_modes]
    blocks = [*_render_mode(m, report.findings, limits.collapsed) for m in detailed]
    yield format_details(
        f"<b>{title}</b>",
        markup.format_table(["Mode", "State", "Model", "Lower bound", "Proposal"], rows, numeric_columns=[3]),
        _format_omitted_count(len(collapsed) - len(rows), "mode"),
        format_details(f"The models of {format_count(len(detailed), 'mode')}", *blocks) if detailed else "",
    )


def _format_overview_row(mode: ModeReport, state: str) -> list[str]:
    row, proposal = formatting.find_current_row(mode), mode.proposal
    bound = formatting.format_bound_cell(mode, row) if row else "unknown"
    model = format_code(mode.model) if mode.model else "none"
    proposed_model = f" {format_code(proposal.model)}" if proposal.model and proposal.model != mode.model else ""
    return [escape_text(mode.mode), state, model, _format_nowrap_cell(bound), proposal.action + proposed_model]


def _render_mode(mode: ModeReport, findings: Sequence[Finding], limits: _ModeLimits) -> Iterator[str]:
    max_cases, max_slices, max_outputs = limits
    yield f"### {escape_text(mode.mode)}"
    yield _render_model_table(mode)
    if notes := " ".join(formatting.generate_table_notes(mode)):
        yield f"<sub>{escape_text(notes)}</sub>"
    yield f"**Proposal:** {format_prose(mode.proposal.message)}"
    if change := mode.change:
        swap = formatting.format_model_swap(mode, change, format_code)
        yield f"**Against the base**{swap}: {formatting.format_metric_deltas(mode, change)}"
        yield format_bullets(formatting.format_changed_cases(change, _MAX_CHANGED_CASES, _format_case_id))
        yield _render_changed_outputs(mode.mode, change, max_outputs)
    if max_slices:
        yield from (_render_slices(mode, row, findings, max_slices) for row in mode.models)
    if max_cases:
        yield from _render_selected_cases(mode)
        yield from (_render_failing_cases(row, max_cases) for row in mode.models[:_MAX_MODEL_ROWS] if row.failing)
    if mode.not_established:
        yield from ("**This run does not establish:**", format_bullets(map(format_prose, mode.not_established)))
    for caption, document in formatting.format_proposed_documents(mode):
        block = markup.format_code_block(document, "json") if len(document) <= _MAX_DOCUMENT_LENGTH else ""
        yield format_details(caption, block or "Too long to show: `--write` saves it.")


def _format_case_id(case_id: str) -> str:
    return format_code(truncate_text(case_id, 80))


def _render_changed_outputs(mode_name: str, change: Change, max_count: int) -> str:
    rows = []
    for diff in (shorten_diff(diff, _MAX_OUTPUT_LENGTH) for diff in change.outputs[:max_count]):
        counts = _format_nowrap_cell(f"{format_side_count(diff.old)} → {format_side_count(diff.new)}")
        outputs = ("<br>".join(map(format_code, list_output_parts(side))) for side in (diff.old, diff.new))
        rows.append([f"{_format_case_id(diff.id)}<br><sub>{counts}</sub>", *outputs])
    table = markup.format_table(["Newly failing", "Old output", "New output"], rows)
    if not rows or len(rows) == len(change.newly_failing):
        return table
    command = format_code(f"gate diff {mode_name} --base BASE_BRANCH")
    return join_paragraphs(table, f"{command} shows the other {len(change.newly_failing) - len(rows):,}.")


def _render_selected_cases(mode: ModeReport) -> Iterator[str]:
    for title, rows, omitted_count, note in build_selection_tables(mode):
        cells = [[_format_case_id(case_id), *map(escape_text, others)] for case_id, *others in rows]
        yield from (f"{escape_text(title)}:", markup.format_table(SELECTED_CASE_HEADERS, cells, numeric_columns=[1, 2]))
        yield from (_format_omitted_count(omitted_count, "case"), format_prose(note))


def _render_model_table(mode: ModeReport) -> str:
    headers = ["Model", *map(_format_two_line_cell, formatting.list_metric_headers(mode)), "Eligible"]
    # An import can contain any number of models. List those in the policy first, then the rest by lower bound.
    ranked = sorted(mode.models, key=lambda row: (1, -(row.lower_bound or 0)) if row.role == "unlisted" else (0, 0))
    rows = [_format_model_row(mode, row) for row in ranked[:_MAX_MODEL_ROWS]]
    table = markup.format_table(headers, rows, numeric_columns=range(1, len(headers) - 1))
    return join_paragraphs(table, _format_omitted_count(len(ranked) - len(rows), "row"))


def _format_model_row(mode: ModeReport, row: ModelRow) -> list[str]:
    role = formatting.format_role_and_source(row)
    # Only an approved model can fail the check, so no other model gets the failure icon.
    icon = "✅ " if row.eligible else "❌ " if row.deciding and row.role in ("model", "alternate") else ""
    return [
        format_code(row.model) + (f"<br><sub>{escape_text(role)}</sub>" if role else ""),
        *map(_format_nowrap_cell, formatting.format_metrics(mode, row)),
        _format_nowrap_cell(icon) + formatting.format_eligibility(row, _format_docs_link),
    ]


def _format_nowrap_cell(trusted_text: str) -> str:
    """Format `trusted_text` so that it wraps only at its newline."""
    return _format_two_line_cell(trusted_text.replace(" ", "\N{NO-BREAK SPACE}").replace("<", "&lt;"))


def _format_two_line_cell(text: str) -> str:
    first_line, _, second_line = text.partition("\n")
    return f"{first_line}<br><sub>{second_line}</sub>" if second_line else first_line


def _render_slices(mode: ModeReport, row: ModelRow, findings: Sequence[Finding], max_count: int) -> str:
    entries, omitted_count = select_notable_slices(mode, row, findings, max_count)
    if not entries:
        return ""
    rows = [
        [format_code(e.label), *map(_format_nowrap_cell, e.format_metrics()), ", ".join(map(format_code, e.codes))]
        for e in entries
    ]
    return join_paragraphs(
        f"**Failing and weakest slices** of {format_code(row.model)}:",
        markup.format_table(SLICE_HEADERS, rows, numeric_columns=[1, 2, 3]),
        _format_omitted_count(omitted_count, "failing slice"),
    )


def _render_failing_cases(row: ModelRow, max_cases: int) -> str:
    rows = []
    for case in row.failing[:max_cases]:
        label = escape_text(formatting.format_failure_label(case))
        rows.append([format_code(case.id), f"{case.passed}/{case.decided}", label, escape_text(case.reason)])
    source = "" if row.deciding else f" in {markup.format_html_code(row.source)}"
    return format_details(
        f"{formatting.format_failing_count(row)} of {markup.format_html_code(row.model)}{source}",
        markup.format_table(["Case", "Passed", "Failure", "Why"], rows, numeric_columns=[1]),
        _format_omitted_count(row.failing_cases - len(rows), "case"),
    )
