"""The findings and the differences that a change causes in a mode, against the base."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import date
from math import ceil

from gate.checks.case_changes import CasePair, iter_base_cases, rank_case_worst_first
from gate.checks.comparison import MIN_SHARED_CASES, Comparison, PairedDifference
from gate.checks.model_findings import build_finding
from gate.checks.slice_findings import find_removed_slices, find_slice_regressions
from gate.checks.waivers import build_waiver_remedy
from gate.checks.weakening import Weakening, find_weakenings
from gate.core.codes import CODES
from gate.core.report import Change, Finding, Level, Remedy
from gate.core.statistics import Z, compute_wilson_interval, is_at_least
from gate.core.text import format_command, format_count, format_list, format_percent
from gate.scoring.remedies import build_record_remedy

MAX_CHANGED_OUTPUTS = 10


def build_weakened_finding(mode_name: str, weakening: Weakening, day: date) -> Finding:
    subject, message, source, path, pending_code = weakening
    command = format_command("gate", "run", "--mode", mode_name, "--allow-code", "--base", "BASE_BRANCH")
    prefix = f"Run `{command}` and commit the scores, or" if pending_code else "Undo it, or"
    remedy = build_waiver_remedy(prefix, mode_name, "gate_weakened", subject, day)
    location = {"file": source.file, "line": source.find_line(*path)} if source else {}
    return Finding.create("gate_weakened", message, remedy, mode=mode_name, subject=subject, **location)


def find_change_findings(comparison: Comparison) -> Iterator[Finding]:
    mode, base, day = comparison.head.mode, comparison.base_mode.settings, comparison.head.day
    yield from (build_weakened_finding(mode.name, weakening, day) for weakening in find_weakenings(comparison))
    if removed := [*comparison.removed_trials, *comparison.rewritten_trials]:
        models = format_list(sorted({trial.model for trial in removed}))
        message = f"The change removes or rewrites {format_count(len(removed), 'unexpired trial')} of {models}."
        yield build_finding(mode, "evidence_removed", message)
    model, new_entries = mode.settings.model, (entry for entry in mode.settings.replaced if entry not in base.replaced)
    if model != base.model and all(entry.model != base.model for entry in new_entries):
        entry = {"model": base.model, "date": day, "reason": f"Replaced by {model}"}
        remedy = Remedy.with_snippet("Add this to the mode's `replaced` list:", entry)
        message = f"The model changed from {base.model} to {model}, with no record of why."
        yield build_finding(mode, "swap_unrecorded", message, remedy, model=model, key="model")
    yield from _find_outdated_recordings(comparison)
    yield from _find_regressions(comparison)
    yield from find_removed_slices(comparison)
    yield from _find_earlier_attempts(comparison)


def _find_outdated_recordings(comparison: Comparison) -> Iterator[Finding]:
    """Once merged, nothing shows that these recordings are outdated, so a later change could approve their model."""
    head = comparison.head
    approved = {series.model for series in head.approved_series}
    for model in head.list_models() if head.mode.spec and head.mode.spec.recordings else ():
        if model not in approved and (series := head.get_deciding_series(model)).has_outdated_recordings:
            message = f"{model} has stale evidence: {'; '.join(series.stale_reasons)}."
            yield build_finding(
                head.mode, "stale_evidence", message, build_record_remedy(model), subject=f"model:{model}"
            )


def _find_earlier_attempts(comparison: Comparison) -> Iterator[Finding]:
    """Report the trials that the change adds for an approved model under other requests, if they failed the floor."""
    mode, source = comparison.head.mode, comparison.head.spec_source
    for series in comparison.head.approved_series if source else ():
        assert source
        rates_by_setup: dict[tuple[str, str | None], dict[str, list[bool]]] = defaultdict(lambda: defaultdict(list))
        for trial in source.trials_by_model.get(series.model, ()):
            is_earlier = trial.setup and (
                trial.setup not in mode.accepted_setups or trial.input not in source.spec.cases
            )
            if (
                is_earlier
                and trial.id not in comparison.base_ids
                and comparison.window.contains(trial.at)
                and (case := source.find_case(trial))
            ):
                result = source.grader.grade_trial(case, trial, mode.settings.get_candidate(trial.model)).result
                passes = rates_by_setup[trial.setup, trial.template][case.input]
                passes += [result.verdict == "pass"] * (result.verdict != "undecided")
        attempts = [
            [sum(passes) / len(passes) for passes in cases.values() if passes] for cases in rates_by_setup.values()
        ]
        failed = [
            f"{format_percent(sum(rates) / len(rates))} on {format_count(len(rates), 'case')}"
            for rates in attempts
            if sum(rates) < len(rates)
            and not is_at_least(compute_wilson_interval(sum(rates), len(rates))[0], series.corrected_floor)
        ]
        if failed:
            message = (
                f"The change also contains {format_count(len(failed), 'earlier attempt')} of {series.model}, "
                f"under other requests, that did not clear the floor: {format_list(failed, 5)}."
            )
            yield build_finding(mode, "earlier_attempts", message, model=series.model, level="warning")


def _find_regressions(comparison: Comparison) -> Iterator[Finding]:
    mode = comparison.head.mode
    for series in comparison.head.approved_series:
        # An outage or missing trials have their own blocker, and do not show that the model is worse.
        if any(CODES[code].needs_only_trials for code in series.reasons):
            continue
        if result := comparison.compare_model(series, is_primary=series.model == mode.settings.model):
            reference, paired = result
            if paired.is_blocking or paired.exceeds_tolerance:
                level: Level = "blocker" if paired.is_blocking else "warning"
                message, remedy = _describe_regression(comparison, series.model, reference, paired)
                yield build_finding(mode, "regression", message, remedy, model=series.model, level=level)
            yield from find_slice_regressions(comparison, series, reference)


def _format_points(proportion: float) -> str:
    return f"{100 * proportion:.1f} points"


def _describe_regression(
    comparison: Comparison, model: str, reference: str, paired: PairedDifference
) -> tuple[str, Remedy | str | None]:
    """Return the message and the remedy."""
    if paired.lower_bound is None:
        message = f"max_regression is set, but {reference} has no current trials on the base's request to compare with."
        prefix = f"Measure {reference} on the base and merge that first. If it can no longer be called,"
        return message, build_waiver_remedy(prefix, comparison.head.mode.name, "regression", model, comparison.head.day)
    subject = f"On {format_count(paired.shared_count, 'shared case')}, {model}"
    worse = f"worse than {'it did on the base' if reference == model else reference}"
    if paired.exceeds_tolerance:
        note = "" if paired.is_blocking else f" Under {MIN_SHARED_CASES} shared cases this only warns."
        limit = f"drift_tolerance allows {_format_points(paired.drift_tolerance)}"
        return f"{subject} does {_format_points(-paired.mean)} {worse}; {limit}.{note}", None
    margin = paired.max_regression or 0
    requirement = f"{ceil(Z * Z / margin):,} shared cases" if margin > 1e-6 else "a margin above 0"
    limit = f"max_regression allows {_format_points(margin)}"
    message = f"{subject} could be {_format_points(-paired.lower_bound)} {worse}; {limit}."
    return message, f"Add cases, or fix any that newly fail. Equal results need {requirement}."


def _subtract_if_known(head: float | None, base: float | None) -> float | None:
    return None if head is None or base is None else head - base


def describe_change(comparison: Comparison) -> Change:
    mode, base_model = comparison.head.mode, comparison.base_mode.settings.model
    head, base = (
        comparison.head.get_deciding_series(mode.settings.model),
        comparison.base.get_deciding_series(base_model),
    )
    matches = list(iter_base_cases(comparison, base_model, mode.settings.model))
    unmatched_ids = [old.id for old, new in matches if new is None]
    removed = [case_id for case_id in unmatched_ids if mode.spec and case_id not in mode.spec.tasks_by_id]
    pairs = [CasePair(old, new) for old, new in matches if new and old.key]
    newly_failing = [pair for pair in pairs if pair.kind == "newly_failing"]
    # An import stores no outputs.
    worst_first = sorted(newly_failing if mode.spec else [], key=lambda pair: rank_case_worst_first(pair.new))
    # The draws that have replayed so far are a subset of the base's, so a difference would not come from the change.
    subtract = (lambda *_: None) if head.uses_replay and head.incomplete_cases else _subtract_if_known
    bounds = [series.statistics.lower_bound if series.statistics.case_count else None for series in (head, base)]
    cost = subtract(head.usage.mean_cost_usd, base.usage.mean_cost_usd)
    # A subscription's cost does not depend on the model. The model's row has the cost of leaving it.
    call_count = mode.settings.monthly_calls if mode.settings.billing == "api" else None
    return Change(
        base_model=base_model,
        newly_failing=[pair.new.id for pair in newly_failing],
        newly_passing=[pair.new.id for pair in pairs if pair.kind == "newly_passing"],
        removed=removed,
        lower_bound=subtract(*bounds),
        mean_cost_usd=cost,
        mean_latency_ms=subtract(head.usage.mean_latency_ms, base.usage.mean_latency_ms),
        monthly_cost_usd=None if cost is None or call_count is None else cost * call_count,
        outputs=[pair.build_diff() for pair in worst_first[:MAX_CHANGED_OUTPUTS]],
    )
