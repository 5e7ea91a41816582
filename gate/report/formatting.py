"""Format the parts of a report that several renderers share, as plain text."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import filterfalse

from gate.core.codes import DOCS_URL, Code
from gate.core.report import Change, FailingCase, Finding, Level, ModelRow, ModeReport, Remedy, Report
from gate.core.statistics import is_at_least
from gate.core.text import format_command, format_count, format_list, format_percent, format_usd
from gate.core.trial import SPEC_SOURCE
lazy from gate.scoring.quality import compute_consistency_bound

_UNKNOWN = "unknown"
# By the code of a blocker, the codes of the same model's blockers that follow from it.
_CONSEQUENCE_CODES = {
    "below_floor": (
        "inconsistent",
        "quality_drift",
        "regression",
        "slice_regression",
        "slice_below_floor",
        "majority_baseline",
    ),
    "regression": ("quality_drift", "slice_regression"),
}
# Warnings that qualify a passing verdict, and so are not collapsed.
_PROMINENT_WARNING_CODES = ("earlier_attempts", "judge_uncalibrated")
_MAX_SPEC_TASKS = 2
_MAX_MERGED_COMMAND_LENGTH = 1200


def format_optional(value: float | None, formatter: Callable[[float], str]) -> str:
    return _UNKNOWN if value is None else formatter(value)


def format_duration(milliseconds: float) -> str:
    return f"{milliseconds:,.0f} ms" if milliseconds < 999.5 else f"{milliseconds / 1000:,.2f} s"


def format_floor_comparison(value: float | None, floor: float | None) -> str:
    """Format `value` against `floor` as percentages, with enough digits to distinguish them."""
    if value is None or floor is None:
        return format_optional(value, format_percent)
    # `floor` is rounded too, because a corrected floor has many digits.
    is_cleared = is_at_least(value, floor)
    for digit_count in range(1, 9):
        percent, floor_percent = round(100 * value, digit_count), round(100 * floor, max(2, digit_count))
        if (percent >= floor_percent) == is_cleared:
            break
    return f"{percent:.{digit_count}f}% {'≥' if is_cleared else '<'} {floor_percent:.10g}%"


def format_rule_comparison(value: float | None, floor: float | None, *, is_violated: bool) -> str:
    """Omit the comparison if `value` clears `floor` although the rule `is_violated`, as by the newest trials alone."""
    if is_violated and value is not None and floor is not None and is_at_least(value, floor):
        return f"{format_percent(value)}\n(fails a stricter test)"
    return format_floor_comparison(value, floor)


def format_bound_cell(mode: ModeReport, row: ModelRow) -> str:
    if "judge_unreliable" in row.reasons and row.corrected_floor is None:
        return f"{format_optional(row.lower_bound, format_percent)}\n(too low for its judge)"
    is_violated = not {"below_floor", "insufficient_evidence", "judge_unreliable"}.isdisjoint(row.reasons)
    cell = format_rule_comparison(row.lower_bound, row.corrected_floor or mode.minimum_quality, is_violated=is_violated)
    return f"{cell}\n(corrected floor)" if row.corrected_floor and row.cases and "\n" not in cell else cell


def _format_consistency_cell(mode: ModeReport, row: ModelRow) -> str:
    value, floor = row.pass_hat_k, mode.consistency_floor if row.source == SPEC_SOURCE else None
    is_violated = "inconsistent" in row.reasons
    is_tolerated = value is not None and floor is not None and not is_violated and not is_at_least(value, floor)
    if is_tolerated and is_at_least(compute_consistency_bound(value or 0.0, row.cases), floor or 0.0):
        return f"{format_optional(value, format_percent)}\n(within noise of {100 * (floor or 0.0):g}%)"
    return format_rule_comparison(value, floor, is_violated=is_violated)


def format_headline(report: Report) -> str:
    """Format the verdict, with the counts of waived and inherited blockers."""
    counts = Counter(finding.level for finding in report.findings)
    exempt = " and ".join(f"{counts[level]:,} {level}" for level in ("waived", "inherited") if counts[level])
    if report.verdict == "blocked":
        modes = {finding.mode for finding in report.blockers} & {mode.mode for mode in report.modes}
        scope = f" in {len(modes):,} of {len(report.modes):,} modes" if modes and len(report.modes) > 1 else ""
        return f"Blocked: {format_count(counts['blocker'], 'blocker')}{scope}" + (f", plus {exempt}" if exempt else "")
    if exempt:
        return f"Passed, with {exempt} blocker{'' if counts['waived'] + counts['inherited'] == 1 else 's'}"
    if any(mode.stub is not None for mode in report.modes):
        return "Passed: the proposal is fit to act on"
    return "Passed: every approved model has enough evidence"


def format_subtitle(report: Report) -> str:
    base = f", against {report.base[:7]}" if report.base else ""
    return f"model-eval-gate, {format_count(len(report.modes), 'mode')}, as of {report.as_of}{base}"


def build_docs_url(code: str) -> str:
    return f"{DOCS_URL}/findings.md#{code}"


def describe_code_kind(code: Code) -> str:
    if not code.blocks:
        return "a warning"
    return "can block, in a comparison with the base" if code.against_base else "can block"


def format_location(file: str | None, line: int | None) -> str:
    return f"{file}:{line}" if file and line else file or ""


def list_location_parts(finding: Finding) -> list[str]:
    return list(filter(None, [finding.mode, format_location(finding.file, finding.line)]))


def list_consequences(report: Report) -> list[Finding]:
    """Return the blockers that restate another blocker of their model, and that its remedy usually clears too."""
    keys = {
        (cause.mode, cause.model, code) for cause in report.blockers for code in _CONSEQUENCE_CODES.get(cause.code, ())
    }
    return [finding for finding in report.blockers if (finding.mode, finding.model, finding.code) in keys]


def summarize_consequences(report: Report) -> str:
    findings = list_consequences(report)
    causes = {(f.mode, f.model, f.code) for f in report.blockers} - {(f.mode, f.model, f.code) for f in findings}
    cause_codes = [code for code in _CONSEQUENCE_CODES if any((f.mode, f.model, code) in causes for f in findings)]
    codes = ", ".join(dict.fromkeys(finding.code for finding in findings))
    return f"{format_count(len(findings), 'more blocker')} following from {' and '.join(cause_codes)}: {codes}"


def group_findings(report: Report, *levels: Level, excluded: Collection[Finding] = ()) -> list[list[Finding]]:
    """Group the findings of `levels` by level and code. Smaller groups sort first, so large ones cannot hide them."""
    groups: dict[tuple[int, str], list[Finding]] = defaultdict(list)
    for finding in filterfalse(set(excluded).__contains__, report.findings):
        if finding.level in levels:
            groups[levels.index(finding.level), finding.code].append(finding)
    return [groups[key] for key in sorted(groups, key=lambda key: (key[0], len(groups[key])))]


def partition_warnings(report: Report) -> tuple[list[list[Finding]], list[list[Finding]]]:
    """Return the groups of warnings that stay visible, and those that are collapsed."""
    groups = group_findings(report, "warning")
    prominent = [group for group in groups if group[0].code in _PROMINENT_WARNING_CODES]
    return prominent, [group for group in groups if group[0].code not in _PROMINENT_WARNING_CODES]


def summarize_groups(groups: list[list[Finding]]) -> str:
    """Return the finding count and the codes of `groups`, which are all warnings or all inherited."""
    finding_count, codes = sum(map(len, groups)), ", ".join(group[0].code for group in groups)
    if groups[0][0].level == "warning":
        return f"{format_count(finding_count, 'warning')}: {codes}"
    return f"{finding_count:,} inherited from the base, not blocking: {codes}"


def merge_remedies(findings: Sequence[Finding]) -> Remedy | None:
    """Return one remedy that applies to all of `findings`, if there is one."""
    remedies = list(dict.fromkeys(finding.structured_remedy for finding in findings))
    if len(remedies) == 1:
        return remedies[0]
    # Findings with a subject are waived one by one, but their waivers all go into the same list.
    if len({remedy.advice for remedy in remedies}) == 1 and all(finding.subject for finding in findings):
        return Remedy(remedies[0].advice, snippet=",\n".join(remedy.snippet for remedy in remedies))
    # Commands that differ only in `gate run --mode NAME` merge into one.
    if any(remedy.command[:3] != ("gate", "run", "--mode") for remedy in remedies):
        return None
    mode_flags = [*("--mode", name) for name in dict.fromkeys(remedy.command[3] for remedy in remedies)]
    if len(format_command("gate", "run", *mode_flags, *remedies[0].command[4:])) > _MAX_MERGED_COMMAND_LENGTH:
        return None
    commands = [format_command("gate", "run", *mode_flags, *remedy.command[4:]) for remedy in remedies]
    merged = {r.advice.replace(format_command(*r.command), text) for r, text in zip(remedies, commands, strict=True)}
    return Remedy(merged.pop()) if len(merged) == 1 else None


def find_current_row(mode: ModeReport) -> ModelRow | None:
    return next((row for row in mode.models if row.role == "model" and row.deciding), None)


def has_success_range(row: ModelRow) -> bool:
    return not is_at_least(row.successes, row.successes_max)


def format_role_and_source(row: ModelRow) -> str:
    role = {"model": "current", "unlisted": ""}.get(row.role, row.role)
    return ", ".join(filter(None, [role, "" if row.source in (SPEC_SOURCE, "none") else f"from {row.source}"]))


def format_model_label(row: ModelRow) -> str:
    return f"{row.model} ({suffix})" if (suffix := format_role_and_source(row)) else row.model


def get_cost_header(mode: ModeReport) -> str:
    return "Cost of leaving" if mode.billing == "subscription" else "Cost"


def list_metric_headers(mode: ModeReport) -> list[str]:
    return ["Cases", "Pass rate", "Lower bound\nvs floor", f"pass^{mode.k or 3}", get_cost_header(mode), "Latency"]


def format_metrics(mode: ModeReport, row: ModelRow) -> list[str]:
    """Return one cell of `row` for each of `list_metric_headers`. A newline marks an optional line break."""
    max_rate = f" to {format_percent(row.successes_max / row.cases)}" if row.cases and has_success_range(row) else ""
    monthly_cost = "" if row.monthly_cost_usd is None else f"\n{format_usd(row.monthly_cost_usd)}/month"
    return [
        f"{row.cases:,} of {row.cases_attempted:,}" if row.cases < row.cases_attempted else f"{row.cases:,}",
        format_optional(row.pass_rate, format_percent) + max_rate,
        format_bound_cell(mode, row),
        _format_consistency_cell(mode, row),
        format_optional(row.mean_cost_usd, format_usd) + monthly_cost,
        format_optional(row.mean_latency_ms, format_duration),
    ]


def format_eligibility(row: ModelRow, format_reason: Callable[[str], str] = str) -> str:
    return "yes" if row.eligible else f"no: {', '.join(map(format_reason, row.reasons))}"


def generate_table_notes(mode: ModeReport) -> Iterator[str]:
    for row in mode.models:
        if row.undecided:
            yield f"{row.model}: {row.undecided:,} of {format_count(row.trials, 'trial')} undecided, and not rated."
        if row.cases_needed and row.reasons == ["insufficient_evidence"]:
            yield f"{row.model} needs {format_count(row.cases_needed, 'more case')} at its pass rate."
        is_candidate, bound = row.eligible and row.role in ("challenger", "unlisted"), row.selection_bound
        floor = row.corrected_floor or mode.minimum_quality
        if is_candidate and bound is not None and not is_at_least(bound, floor):
            comparison = format_floor_comparison(bound, floor)
            yield f"As the best of several, {row.model} is held to a stricter bound, and misses it: {comparison}."
    if mode.billing == "subscription":
        yield "Calls are paid by subscription, so API dollars are the cost of leaving it."
    if mode.monthly_calls is not None:
        yield f"Costs are for one call, and for {mode.monthly_calls:,} a month."


def format_failure_label(case: FailingCase) -> str:
    return f"{case.label}, known failing" if case.known_failing else case.label


def format_model_swap(mode: ModeReport, change: Change, format_model: Callable[[str], str] = str) -> str:
    base_model, head_model = change.base_model, mode.model
    return "" if base_model == head_model else f" ({format_model(base_model)} → {format_model(head_model or '')})"


def _format_delta(delta: float | None, formatter: Callable[[float], str]) -> str:
    if delta is None:
        return _UNKNOWN
    magnitude = formatter(round(abs(delta), 12))
    return "unchanged" if magnitude == formatter(0) else f"{'+' if delta > 0 else '-'}{magnitude}"


def _format_cost_delta(mode: ModeReport, change: Change) -> str:
    if mode.billing == "subscription":
        # The calls are prepaid, so a difference in API cost would imply a saving that does not exist.
        if (row := find_current_row(mode)) and row.monthly_cost_usd is not None:
            return f"leaving the subscription would cost {format_usd(row.monthly_cost_usd)} a month"
        return "cost covered by the subscription"
    cost = _format_delta(change.mean_cost_usd, lambda amount: f"{format_usd(amount)} a call")
    if change.monthly_cost_usd and cost != "unchanged":
        cost += f" ({_format_delta(change.monthly_cost_usd, format_usd)} a month)"
    return f"cost {cost}"


def format_metric_deltas(mode: ModeReport, change: Change) -> str:
    bound = _format_delta(change.lower_bound, lambda delta: f"{100 * delta:.1f} points")
    latency = _format_delta(change.mean_latency_ms, format_duration)
    return f"lower bound {bound}, {_format_cost_delta(mode, change)}, latency {latency}."


def format_changed_cases(change: Change, max_count: int, format_id: Callable[[str], str] = str) -> Iterator[str]:
    kinds = {"newly failing": change.newly_failing, "newly passing": change.newly_passing, "removed": change.removed}
    for kind, case_ids in kinds.items():
        if labels := [*map(format_id, case_ids[:max_count]), *case_ids[max_count:]]:
            yield f"{format_count(len(labels), 'case')} {kind}: {format_list(labels, max_count)}"


def format_proposed_documents(mode: ModeReport) -> Iterator[tuple[str, str]]:
    """Yield the caption and JSON of each document that an import proposes. Truncate the tasks of a long spec."""
    spec_caption, spec = "Spec", mode.spec
    if spec and isinstance(tasks := spec.get("tasks"), list) and len(tasks) > _MAX_SPEC_TASKS:
        spec_caption = f"Spec, with {_MAX_SPEC_TASKS} of its {len(tasks):,} tasks (--write saves them all)"
        spec = spec | {"tasks": tasks[:_MAX_SPEC_TASKS]}
    for caption, document in (("Mode stub, for a person to complete", mode.stub), (spec_caption, spec)):
        if document:
            yield caption, json.dumps(document, indent=2, ensure_ascii=False, default=str)


def format_failing_count(row: ModelRow) -> str:
    """A case counts if any of its trials failed, so with repeats this is not the complement of the pass rate."""
    if is_at_least(row.cases - row.successes, row.failing_cases):
        return format_count(row.failing_cases, "failing case")
    return f"{format_count(row.failing_cases, 'case')} with a failing trial"
