"""Recommend a model for a mode. Nothing here changes the policy."""

from collections.abc import Mapping, Sequence
from math import inf

from gate.checks.model_findings import find_model_blockers
from gate.checks.slice_findings import find_regressed_slices, find_slice_regressions
from gate.config.policy import Mode
from gate.core.codes import CODES
from gate.core.report import Finding, Proposal
from gate.core.statistics import compute_selection_z, count_cases_needed, is_at_least
from gate.core.text import format_command, format_count, format_percent, format_usd
from gate.scoring.assessment import Assessment
from gate.scoring.remedies import MAX_SUGGESTED_CASES, build_measure_command
from gate.scoring.sample import compute_with_unsettled_passed
from gate.scoring.series import Series
lazy from gate.checks.comparison import Comparison, compare_pass_rates


def _get_bound(series: Series) -> float:
    return round(series.statistics.lower_bound, 9)


def _rank_series(settings: Mode, series: Series) -> tuple[float, float, str]:
    cost = inf if series.usage.mean_cost_usd is None else series.usage.mean_cost_usd
    return (
        (cost, -_get_bound(series), series.model)
        if settings.prefer == "cost"
        else (-_get_bound(series), cost, series.model)
    )


def _compute_extra_cost(series: Series, current: Series) -> float | None:
    new, old = series.usage.mean_cost_usd, current.usage.mean_cost_usd
    return None if new is None or old is None else round(new - old, 15)


def _is_better(settings: Mode, series: Series, current: Series) -> bool:
    # A subscription's calls are already paid for, and an unknown cost is neither higher nor lower.
    saving = -(_compute_extra_cost(series, current) or 0.0) if settings.billing == "api" else 0.0
    gain = _get_bound(series) - _get_bound(current)
    return ((saving, gain) if settings.prefer == "cost" else (gain, saving)) > (0, 0)


def build_proposal(
    assessment: Assessment, candidate_count: int, findings: Sequence[Finding], comparison: Comparison | None
) -> Proposal:
    """`findings` are those of the mode, and `comparison` is set if a change modifies it."""
    mode, settings = assessment.mode, assessment.mode.settings
    rejections = {
        finding.model: finding.code
        for finding in findings
        if CODES[finding.code].rejects_model and (finding.level == "blocker" or finding.code == "model_not_live")
    }
    current = assessment.get_deciding_series(settings.model) if mode.is_adopted else None
    eligible_current = current if current and current.is_eligible and current.model not in rejections else None
    # A model that was replaced, and is no longer listed, is proposed only if the current one is ineligible.
    replaced = {entry.model for entry in settings.replaced} - {candidate.model for candidate in settings.candidates}
    excluded = replaced if eligible_current else set()
    candidates = [
        all_series
        for model, all_series in assessment.series_by_model.items()
        if all_series[0] is not current and model not in excluded and model not in rejections
    ]

    def would_regress(series: Series) -> bool:
        """The swap is made either in the present change, or in one whose base has the current model."""
        result = comparison.compare_model(series, is_primary=True) if comparison else None
        if (
            comparison
            and result
            and (result[1].is_blocking or any(find_slice_regressions(comparison, series, result[0])))
        ):
            return True
        reference = eligible_current if comparison else current
        if reference is None:
            return False
        paired = compare_pass_rates(mode, series.pass_rates, reference.pass_rates)
        index = assessment.spec_source.slices if assessment.spec_source else None
        slices = [*index.declared, *index.automatic] if index else []
        return paired.is_blocking or any(
            find_regressed_slices(slices, series.case_counts, reference.case_counts, paired.drift_tolerance)
        )

    # Restoring a model that the base approves is no new selection.
    base_approved = {candidate.model for candidate in comparison.base_mode.settings.approved} if comparison else set()
    qualified = [
        series
        for series, *_ in candidates
        if series.is_eligible
        and (series.model in base_approved or assessment.meets_selection_bound(series, candidate_count))
        and (not eligible_current or _is_better(settings, series, eligible_current))
        and not would_regress(series)
    ]
    if qualified:
        best = min(qualified, key=lambda series: _rank_series(settings, series))
        blocked = [s.model for s in assessment.approved_series[1:] if not s.is_eligible or s.model in rejections]
        return _propose_change(settings, best, current, blocked)
    if proposal := _propose_measurement(assessment, candidates, current, eligible_current):
        return proposal
    if eligible_current:
        message = f"Keep {settings.model}: {_describe_bound(eligible_current)}, and no other is proven better."
        return Proposal("keep", settings.model, message)
    reason = _explain_refusal(assessment, candidate_count, rejections)
    return Proposal("refuse", None, f"No model qualifies for this job: {reason}.")


def _describe_bound(series: Series) -> str:
    bound, floor = series.statistics.lower_bound, series.corrected_floor
    return f"its lower bound of {format_percent(bound)} clears the floor of {format_percent(floor)}"


def _propose_change(settings: Mode, best: Series, current: Series | None, blocked_alternates: list[str]) -> Proposal:
    if current is None:
        return Proposal("adopt", best.model, f"Adopt {best.model}: {_describe_bound(best)}.")
    cost_note = ""
    call_count, period = (settings.monthly_calls, "a month") if settings.monthly_calls else (1, "a call")
    if settings.billing == "subscription":
        if cost := best.usage.mean_cost_usd:
            cost_note = f"; leaving the subscription would cost {format_usd(cost * call_count)} {period}"
    elif extra := _compute_extra_cost(best, current):
        cost_note = f", and it costs {format_usd(abs(extra) * call_count)} {period} {'more' if extra > 0 else 'less'}"
    removal = f", and remove {', '.join(blocked_alternates)} from `alternates`" if blocked_alternates else ""
    message = f"Swap {current.model} for {best.model}{removal}: {_describe_bound(best)}{cost_note}."
    return Proposal("swap", best.model, message)


def _needs_only_trials(series: Series) -> bool:
    needs_round = series.eligibility.needs_extra_round
    return bool(series.reasons) and all(
        CODES[code].needs_only_trials or (needs_round and code == "insufficient_evidence") for code in series.reasons
    )


def _build_measure_proposal(assessment: Assessment, model: str, reason: str) -> Proposal:
    """Use the command of the model's own remedy, which may need more flags than a plain run."""
    remedy = find_model_blockers(assessment.mode, assessment.get_deciding_series(model))[0].structured_remedy
    if not remedy.command and assessment.mode.spec:
        return Proposal("measure", model, f"Measure {model}: {reason}. {remedy.advice}")
    command = format_command(*remedy.command or build_measure_command(assessment.mode, model))
    return Proposal("measure", model, f"Measure {model} with `{command}`: {reason}.", command)


def _propose_measurement(
    assessment: Assessment, candidates: list[list[Series]], current: Series | None, eligible_current: Series | None
) -> Proposal | None:
    spec, settings = assessment.mode.spec, assessment.mode.settings
    current_by_source = (
        {series.source: series for series in assessment.series_by_model[settings.model]} if current else {}
    )
    promising = [
        series
        for deciding, *imported in candidates
        if spec and _needs_only_trials(deciding)
        for series in imported
        if series.is_eligible
        if not eligible_current or _is_better(settings, series, current_by_source.get(series.source, eligible_current))
    ]
    if promising:
        best = min(promising, key=lambda series: _rank_series(settings, series))
        reason = f"it does well in {best.source}, but only the spec can approve it"
        return _build_measure_proposal(assessment, best.model, reason)
    if eligible_current:
        return None
    others = sorted((all_series[0] for all_series in candidates), key=lambda series: _rank_series(settings, series))
    for series in [current, *others] if current else others:
        max_bound = compute_with_unsettled_passed(series.histogram).lower_bound
        if series.has_unsettled_trials and is_at_least(max_bound, settings.minimum_quality):
            reason = "the history allows only a range of passes, and its high end would clear the floor"
            return Proposal(
                "measure", series.model, f"Run `ori eval --json` and import that: {reason}.", "ori eval --json"
            )
        reason = (
            "an extra round could decide it"
            if series.eligibility.needs_extra_round
            else "its evidence is missing or incomplete"
        )
        # Without a spec the gate cannot measure another model, and one that has only errors shows no promise.
        if _needs_only_trials(series) and (spec or series is current or series.statistics.case_count):
            return _build_measure_proposal(assessment, series.model, reason)
    return None


def _explain_refusal(assessment: Assessment, candidate_count: int, rejections: Mapping[str | None, str]) -> str:
    measured = [series for series, *_ in assessment.series_by_model.values() if series.statistics.case_count]
    if not measured:
        return "none has a decided trial"
    closest = max(measured, key=_get_bound)
    (case_count, successes, _), floor = closest.statistics, closest.corrected_floor
    needed = count_cases_needed(successes, case_count, floor, compute_selection_z(candidate_count))
    if needed and needed <= MAX_SUGGESTED_CASES and set(closest.reasons) <= {"insufficient_evidence"}:
        reason = f"needs {format_count(needed, 'more case')} at its pass rate"
        reason += f", as the best of {candidate_count} models" if candidate_count > 1 else ""
    elif closest.has_unsettled_trials:
        reason = "has only a range of passes, which `ori eval --json` would settle"
    else:
        codes = closest.reasons or [rejections.get(closest.model, "regression")]
        reason = f"is blocked by {', '.join(f'`{code}`' for code in codes)}"
    return f"the closest, {closest.model}, {reason}"
