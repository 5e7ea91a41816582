"""Build and render the sections of `gate explain`, for a finding code, a mode or a case."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from textwrap import wrap

from msgspec import Struct

from gate.config.policy import Retired
from gate.config.project import Case
from gate.config.turns import elide_base64, format_content
from gate.core.codes import CODES
from gate.core.errors import InputError, suggest_name
from gate.core.json_values import ABSENT
from gate.core.report import Finding, ModelRow, Report, SliceRow
from gate.core.text import format_command, format_count, format_list, format_value, to_text, truncate_text
from gate.core.trial import SPEC_SOURCE
from gate.graders.base import Grade
from gate.report import formatting, render_json
from gate.report.arithmetic import explain_series
from gate.report.breakdown import Breakdown, build_breakdown, build_grader_table, build_matrix_table
from gate.report.calibration import JudgeSummary, list_judge_figures, summarize_judge
from gate.report.markup import escape_text, format_code_block, join_paragraphs
from gate.report.slices import SLICE_HEADERS
from gate.report.text import align_columns, join_lines
from gate.report.trial_details import format_metadata, group_identical_trials, list_trial_blocks
from gate.scoring.assessment import Assessment
from gate.scoring.breakdown import ConfusionMatrix, GraderCounts, find_failing_cases
from gate.scoring.grading import GradedTrial, get_trial_fields
from gate.scoring.sample import CaseResult
from gate.scoring.series import Series

_MAX_FAILING_CASES = 10
_MAX_GROUPS = 2  # of identical trials, for each failing case
_MAX_JUDGE_ERRORS = 10  # of each kind


class Section(Struct, omit_defaults=True):
    """Only the JSON format has the fields after `lines`, which repeat its tables as data."""

    title: str
    lines: list[str]
    model: str | None = None
    slices: list[SliceRow] | None = None
    confusion_matrices: list[ConfusionMatrix] | None = None
    graders: list[GraderCounts] | None = None
    newest_trials: int | None = None  # of each case, if the two tables count no others
    judge: JudgeSummary | None = None


def render_sections(sections: Sequence[Section], output_format: str) -> str:
    if output_format == "json":
        return render_json({"schema": 1, "sections": sections})
    if output_format == "markdown":
        blocks = (f"### {escape_text(s.title)}\n\n{format_code_block(join_lines(s.lines))}" for s in sections)
        return join_paragraphs(*blocks)
    return join_paragraphs(*(join_lines([s.title, *(f"  {line}" for line in s.lines)]) for s in sections))


def explain_codes() -> list[Section]:
    rows = [[name, code.meaning.partition(". ")[0].rstrip(".")] for name, code in CODES.items()]
    return [Section("Name one of these codes, or a mode of the policy", [row[2:] for row in align_columns(rows)])]


def explain_code(name: str) -> list[Section]:
    code = CODES[name]
    lines = [*wrap(code.meaning, 110), *wrap(f"Fix: {code.advice}", 110), formatting.build_docs_url(name)]
    return [Section(f"{name}: {formatting.describe_code_kind(code)}", lines)]


def explain_retirement(name: str, entry: Retired) -> list[Section]:
    title = f"{name}: retired on {entry.retired_date}" if entry.retired_date else f"{name}: retired"
    return [Section(title, [f"Reason: {' '.join(entry.reason.split())}", "The router refuses every request for it."])]


def explain_mode(report: Report, assessment: Assessment, model: str | None, case_id: str | None) -> list[Section]:
    """Explain the only mode of `report`, restricted to `model` and `case_id` if they are set."""
    mode, window, series_by_model = report.modes[0], assessment.window, assessment.series_by_model
    if model is not None and model not in series_by_model:
        cause = f"the mode '{mode.mode}' neither lists '{model}' nor has current evidence for it"
        raise InputError(cause, suggest_name(model, series_by_model, "models"))
    selected_series = [*series_list for name, series_list in series_by_model.items() if model in (None, name)]
    if case_id is not None:
        return _explain_case(assessment, selected_series, case_id)
    settings = assessment.mode.settings
    guidance = {"Use when": settings.use_when, "Do not use when": settings.do_not_use_when}
    lines = [f"{label}: {' '.join(prose.split())}" for label, prose in guidance.items() if prose]
    lines += [f"Trials from {window.oldest} to {window.newest} count.", f"Proposal: {mode.proposal.message}"]
    lines += _format_findings(finding for finding in report.findings if finding.mode and finding.model is None)
    sections = [Section(f"{mode.mode}: {formatting.format_headline(report)}", lines)]
    if judge := summarize_judge(assessment):
        lines = _align_steps(list_judge_figures(judge, mode.mode, mode.minimum_quality))
        sections.append(Section("The judge against the labels", [*lines, *_format_judge_errors(judge)], judge=judge))
    rows = {(row.model, row.source): row for row in mode.models}
    return sections + [_explain_model(report, assessment, rows[s.model, s.source], s) for s in selected_series]


def _explain_model(report: Report, assessment: Assessment, row: ModelRow, series: Series) -> Section:
    verdict = "eligible" if row.eligible else f"not eligible ({', '.join(row.reasons)})"
    lines = _align_steps(explain_series(row, series))
    lines += _format_findings(finding for finding in report.findings if finding.model == row.model and row.deciding)
    section = Section(f"{formatting.format_model_label(row)}: {verdict}", lines, row.model)
    # The cases that a finding about a slice refers to are listed first.
    priority_keys = {*result.definition.keys for result in series.minorities if "majority_baseline" in row.reasons}
    if assessment.spec_source and (breakdown := build_breakdown(report, report.modes[0], row, assessment)):
        section.slices, section.confusion_matrices, section.graders = row.slices, breakdown.matrices, breakdown.graders
        section.newest_trials = breakdown.newest_trial_count
        cases_by_slice = find_failing_cases(assessment.spec_source, series)
        pairs = [(entry, cases_by_slice[entry.row.group_by, entry.row.value]) for entry in breakdown.slices]
        priority_keys |= {case.key for entry, cases in pairs if entry.codes for case in cases}
        failing_ids = [[case.id for case in cases] for _, cases in pairs]
        lines += _format_breakdown(breakdown, failing_ids)
    lines += _format_failing_cases(assessment, series, priority_keys)
    return section


def _align_steps(steps: Iterable[tuple[str, str]]) -> list[str]:
    return [line[2:].rstrip() for line in align_columns(list(steps))]


def _format_breakdown(breakdown: Breakdown, failing_ids: list[list[str]]) -> Iterator[str]:
    """`failing_ids` has the failing cases of each of `breakdown.slices`."""
    if breakdown.slices:
        pairs = zip(breakdown.slices, failing_ids, strict=True)
        rows = [[*entry.format_cells(), format_list(ids)] for entry, ids in pairs]
        yield from ("", "Slices:", *align_columns([[*SLICE_HEADERS, "Failing cases"], *rows]))
    matrix_tables = (build_matrix_table(matrix, breakdown.unit) for matrix in breakdown.matrices)
    for table in (*matrix_tables, build_grader_table(breakdown.graders, breakdown.unit)):
        yield from ("", f"{table.title}:", *align_columns([table.headers, *table.rows]))


def _format_judge_errors(judge: JudgeSummary) -> Iterator[str]:
    for label, verb in (("fail", "passes"), ("pass", "fails")):
        if errors := [error for error in judge.errors if error.label == label]:
            yield from ("", f"The judge {verb} {format_count(len(errors), 'answer')} labelled {label}:")
        for error in errors[:_MAX_JUDGE_ERRORS]:
            yield f"  {error.case}  output: {format_value(error.output)}"
            yield from [f"    tool calls: {truncate_text(', '.join(error.calls))}"] if error.calls else []
            yield from (f"    the judge scores {truncate_text(reason)}" for reason in error.judge_reasons)
            yield from [f"    note: {truncate_text(error.note)}"] if error.note else []
        if omitted := errors[_MAX_JUDGE_ERRORS:]:
            yield f"{len(omitted):,} more are not shown. `--format json` lists all."


def _format_findings(findings: Iterable[Finding]) -> Iterator[str]:
    for finding in findings:
        yield from ("", f"{finding.level}: {finding.code}: {finding.message}", f"  {finding.remedy}")


def _format_failing_cases(assessment: Assessment, series: Series, priority_keys: Collection[str]) -> Iterator[str]:
    failing = [case for case in series.cases.values() if any(trial.result.verdict != "pass" for trial in case.trials)]
    if not failing:
        return
    failing.sort(key=lambda case: (case.key not in priority_keys, case.pass_rate or 0.0))
    yield from ("", f"{format_count(len(failing), 'case')} did not always pass:")
    spec = assessment.mode.spec if series.source == SPEC_SOURCE else None
    for case in failing[:_MAX_FAILING_CASES]:
        prompt = f"  {format_value(spec.cases[case.key].task.format_input())}" if spec else ""
        yield f"  {case.id}  {_format_pass_count(case)}{prompt}"
        for *_, graded in group_identical_trials(t for t in case.trials if t.result.verdict != "pass")[:_MAX_GROUPS]:
            yield f"    {graded.result.label}: {graded.result.reason}"
            yield from [] if (output := graded.trial.output) is None else [f"    output: {format_value(output)}"]
    command = format_command("gate", "explain", assessment.mode.name, "--model", series.model, "--case", failing[0].id)
    omitted = f"{len(failing) - _MAX_FAILING_CASES:,} more are not shown. " if len(failing) > _MAX_FAILING_CASES else ""
    yield f"{omitted}For one case in full: {command}"


def _format_pass_count(case_result: CaseResult) -> str:
    counts, suffix = case_result.counts, ", known failing" if case_result.is_known_failing else ""
    missing = f", needs {counts.missing_trial_count} more" if counts.missing_trial_count else ""
    return f"{counts.pass_count}/{counts.decided_count} passed{missing}{suffix}"


def _quote_text(label: str, text: str) -> list[str]:
    # The prefix prevents a line of `text` from spoofing a line of the gate's output.
    return [f"{label}:", *(f"  | {line}" for line in text.replace("\r\n", "\n").split("\n"))]


def _explain_case(assessment: Assessment, selected_series: list[Series], case_id: str) -> list[Section]:
    """Return a section for the request of `case_id`, and one for its outputs and grades in each series."""
    spec, sections = assessment.mode.spec, []
    case = spec.tasks_by_id[case_id][0] if spec and case_id in spec.tasks_by_id else None
    if spec and case:
        paths, turns = case.task.attachment_paths, spec.build_messages(case)
        lines = [*_quote_text(turn["role"], elide_base64(format_content(turn, paths))) for turn in turns]
        lines += [f"gold of {task.id}: {to_text(task.gold)}" for task in case.tasks]
        sections.append(Section(f"Case {case_id}", lines))
    for series in selected_series:
        is_spec_series = series.source == SPEC_SOURCE
        key = (case.input if case else None) if is_spec_series else case_id
        if key and (result := series.cases.get(key)):
            title = series.model if is_spec_series else f"{series.model} in {series.source}"
            lines = list(_format_trials(assessment, result, case if is_spec_series else None))
            sections.append(Section(f"{title}: {_format_pass_count(result)}", lines or ["It has no current trials."]))
    if not sections:
        result_ids = (result.id for series in selected_series for result in series.cases.values())
        suggestion = suggest_name(case_id, [*(spec.tasks_by_id if spec else ()), *result_ids], "cases")
        raise InputError(f"the mode '{assessment.mode.name}' has no case '{case_id}'", suggestion)
    return sections


def _format_trials(assessment: Assessment, case_result: CaseResult, case: Case | None) -> Iterator[str]:
    for group in group_identical_trials(case_result.trials):
        graded, result = group[-1], group[-1].result
        yield f"{result.verdict}{f' ({result.label})' if result.label else ''}: {format_metadata(group)}"
        blocks = list_trial_blocks(graded, assessment.mode.spec, case)
        lines = [*([f"{title}: none"] if text is None else _quote_text(title, text)) for title, text in blocks]
        lines += _format_grades(assessment, case, graded) if case else [result.reason]
        yield from (f"  {line}" for line in lines if line)


def _format_grades(assessment: Assessment, case: Case, graded: GradedTrial) -> Iterator[str]:
    trial, result = graded.trial, graded.result
    yield result.explanation
    if assessment.spec_source is None or trial.fault or result.label in ("empty", "unparseable"):
        yield from (_format_grade(grader.label, grade) for grader, grade in result.failed_grades)
        return
    answer = assessment.spec_source.grader.build_answer(trial, graded.cost_usd, graded.trajectory)
    if trial.output is not None:
        notes = f" ({', '.join(note.replace('_', ' ') for note in answer.notes)})" if answer.notes else ""
        value = f"text {format_value(answer.text)}" if answer.data is ABSENT else f"JSON {format_value(answer.data)}"
        yield f"read as {value}{notes}"
    trial_fields = get_trial_fields(trial, graded.cost_usd, graded.trajectory)
    for task in case.tasks:
        for grader in task.graders:
            if trial_fields[grader.required_field] is None:
                yield f"{grader.label}: not recorded"
            else:
                yield _format_grade(grader.label, grader.grade(answer, task))


def _format_grade(label: str, grade: Grade) -> str:
    score = "is undecided" if grade.score is None else f"scores {grade.score:.3g}"
    return f"{truncate_text(label)} {score}: {grade.reason}"
