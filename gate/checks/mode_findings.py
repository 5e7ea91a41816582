"""Findings about a mode and its approved models, other than violations of the eligibility rules."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from datetime import date
from math import ceil

from gate.checks.model_findings import build_finding, build_rule_finding
from gate.config.policy import PROSE_FIELDS, is_placeholder
from gate.config.project import Case, LoadedMode
from gate.core.json_values import is_json_equal
from gate.core.report import Finding, Level, Remedy
from gate.core.statistics import compute_selection_bound, compute_selection_z, count_cases_needed
from gate.core.text import format_count, format_list, format_percent
from gate.scoring.assessment import Assessment
from gate.scoring.calibration import MIN_FAILING_LABELS
from gate.scoring.eligibility import describe_future_date, describe_tampered_file
from gate.scoring.remedies import (
    build_add_cases_remedy,
    build_label_remedy,
    build_record_remedy,
    build_run_remedy,
    build_sample_command,
)
from gate.scoring.sample import compute_with_unsettled_passed
from gate.scoring.series import DateWindow, Series, add_days

EXPIRY_WARNING_DAYS = 14
_MOVING_ALIAS = re.compile(r"^~|[-:@/]latest(:|$)|^openrouter/auto")


def find_mode_blockers(assessment: Assessment) -> Iterator[Finding]:
    """Yield the blockers that apply to every model of the mode."""
    mode = assessment.mode
    if mode.is_adopted and (keys := [key for key in PROSE_FIELDS if is_placeholder(getattr(mode.settings, key))]):
        yield build_finding(mode, "mode_incomplete", f"A person has yet to write {', '.join(keys)}.", key=keys[0])
    for path in assessment.evidence.tampered_paths:
        yield build_rule_finding(mode, "evidence_tampered", describe_tampered_file(path))
    if assessment.future_date:
        yield build_rule_finding(mode, "evidence_future_dated", describe_future_date(assessment.future_date))


def find_maintenance_warnings(assessment: Assessment, staleness_warn_days: int) -> Iterator[Finding]:
    mode, day = assessment.mode, assessment.day
    if (age := (day - mode.settings.verified_date).days) > staleness_warn_days:
        message = f"The mode was last verified {age} days ago, on {mode.settings.verified_date}."
        yield build_finding(mode, "verification_old", message, level="warning", key="verified_date")
    for candidate in mode.settings.approved:
        if _MOVING_ALIAS.search(candidate.model):
            message = f"{candidate.model} is an alias: it can resolve to another model at any time."
            yield build_finding(mode, "moving_alias", message, model=candidate.model, level="warning")
    tasks = mode.spec.marked_tasks if mode.spec else ()
    if expired_ids := [task.id for task in tasks if task.known_failing and task.known_failing.expires < day]:
        message = f"The known_failing mark has expired on {format_list(expired_ids)}, which now counts."
        yield build_finding(mode, "exemption_expired", message, level="warning")


def find_copied_cases(mode: LoadedMode) -> Iterator[Finding]:
    if cases := [case for case in mode.spec.cases.values() if len(case.tasks) > 1] if mode.spec else []:
        message = f"Tasks with the same input count as one case: {_format_task_groups(cases)}."
        if conflicts := [c for c in cases if not all(is_json_equal(task.gold, c.task.gold) for task in c.tasks)]:
            message += f" The gold differs for {_format_task_groups(conflicts)}, and an answer must satisfy all."
        yield build_finding(mode, "copied_cases", message, level="warning")


def _format_task_groups(cases: list[Case]) -> str:
    return format_list([" = ".join(task.id for task in case.tasks[:3]) for case in cases])


def find_expiring_evidence(assessment: Assessment, block_within_days: int | None) -> Iterator[Finding]:
    mode, day = assessment.mode, assessment.day
    horizon_days = max(EXPIRY_WARNING_DAYS, block_within_days or 0)
    for series in (series for series in assessment.approved_series if series.is_eligible):
        if last_date := assessment.find_last_eligible_date(series.model, add_days(day, horizon_days)):
            days_left = (last_date - day).days
            level: Level = "blocker" if block_within_days is not None and days_left <= block_within_days else "warning"
            message = (
                f"The evidence for {series.model} is valid until {last_date}, {format_count(days_left, 'more day')}."
            )
            cause, remedy = _explain_expiry(assessment, series, last_date, horizon_days)
            yield build_finding(mode, "evidence_expiring", message + cause, remedy, model=series.model, level=level)


def _explain_expiry(assessment: Assessment, series: Series, last_date: date, horizon_days: int) -> tuple[str, Remedy]:
    """Return a sentence on the cause, unless it is the age of the trials, and the remedy."""
    mode, expiry_date = assessment.mode, add_days(last_date, 1)
    if mode.spec is None:
        return "", Remedy("Evaluate again, and import the results.")
    # Today's trials, with the marks as they are on `expiry_date`.
    unmarked = assessment.build_series(series.model, assessment.window._replace(day=expiry_date))[0]
    if not unmarked.is_eligible:
        ids = format_list([case.id for case in unmarked.counted_cases if series.cases[case.key].is_known_failing])
        cause = (
            f" The known_failing mark on {ids} then expires, which makes the model ineligible "
            f"({', '.join(unmarked.reasons)}), and the router and exported lock files stop serving it."
        )
        return cause, Remedy(
            "New trials of the same request do not prevent this. Fix the prompt and measure again, add distinct cases, "
            "or set a later `expires` and waive `gate_weakened`. Then run `gate export` and deploy the lock file."
        )
    window = DateWindow.from_max_age(expiry_date, mode.settings.max_age_days)
    if any(g.is_recording and g.trial.day < window.oldest for case in series.counted_cases for g in case.trials):
        return "", build_record_remedy(series.model)
    return "", build_run_remedy((*build_sample_command(mode, series), "--expiring-within", str(horizon_days)))


def find_recorded_trajectories(assessment: Assessment) -> Iterator[Finding]:
    spec = assessment.mode.spec
    for series in assessment.approved_series if spec and spec.recordings else ():
        cases = [case for case in series.cases.values() if case.fallback_trajectory is not None]
        if ids := [
            c.id
            for c in cases
            if spec and spec.cases[c.key].needs_trajectory and not all(g.is_recording for g in c.trials)
        ]:
            message = (
                f"On {format_count(len(ids), 'case')} ({format_list(ids)}), the tool calls of {series.model} were "
                "recorded once, and not observed in its live trials."
            )
            yield build_finding(assessment.mode, "trajectory_recorded", message, model=series.model, level="warning")


def find_uncalibrated_judge(assessment: Assessment) -> Iterator[Finding]:
    mode = assessment.mode
    for series in assessment.approved_series:
        if not (calibration := series.calibration) or not series.is_eligible:
            continue
        if not calibration.can_correct:
            rate = calibration.compute_required_rate(series.statistics.lower_bound, mode.settings.minimum_quality)
            required = format_percent(ceil(rate * 1000) / 1000)
            message = (
                f"The verdict on {series.model} holds only if the judge fails at least {required} of bad answers. "
                f"Measuring that takes {MIN_FAILING_LABELS} failing labels; there are {calibration.failing_count}."
            )
        elif calibration.failing_models and series.model not in calibration.failing_models:
            message = (
                f"No failing label is of an answer of {series.model}, whose errors the judge may detect less often."
            )
        else:
            continue
        yield build_finding(
            mode, "judge_uncalibrated", message, build_label_remedy(mode), model=series.model, level="warning"
        )


def find_unpinned_models(assessment: Assessment, newly_approved: Collection[str]) -> Iterator[Finding]:
    mode = assessment.mode
    for series in assessment.approved_series:
        pin = mode.settings.get_candidate(series.model).provider
        routed = [graded.trial for case in series.cases.values() for graded in case.trials if graded.trial.routed]
        if not routed or (pin and pin.hosts):
            continue
        hosts = [host for host, _ in Counter(trial.provider for trial in routed if trial.provider).most_common()]
        # A display name cannot be converted to a slug without the router's catalog.
        are_slugs = hosts and all(re.fullmatch(r"[a-z0-9/._-]+", host) for host in hosts)
        advice = (
            f"Set its `provider` to this{'' if are_slugs else ', with the slugs that the router lists at /providers'}:"
        )
        remedy = Remedy.with_snippet(advice, {"only": hosts or ["PROVIDER"], "allowFallbacks": False})
        message = (
            f"{series.model} was measured through a router{f' (served by {format_list(hosts)})' if hosts else ''}, "
            "and no pin binds it, so production may get another host or quantization."
        )
        level: Level = "blocker" if series.model in newly_approved else "warning"
        yield build_finding(mode, "unpinned_provider", message, remedy, model=series.model, level=level)


def build_selection_finding(mode: LoadedMode, series: Series, candidate_count: int) -> Finding:
    """For a model that clears the floor, but not as the best of `candidate_count` models."""
    (case_count, successes, _), floor = series.statistics, series.corrected_floor
    bound = compute_selection_bound(successes, case_count, candidate_count)
    message = (
        f"{series.model} is newly approved as the best of {candidate_count} models, and one of so many often passes by "
        f"chance. Its selection_bound is {format_percent(bound)}; the floor is {format_percent(floor)}."
    )
    remedy = build_add_cases_remedy(
        count_cases_needed(successes, case_count, floor, compute_selection_z(candidate_count)), case_count
    )
    return build_finding(mode, "insufficient_evidence", message, remedy, model=series.model)


def find_ambiguous_imports(assessment: Assessment) -> Iterator[Finding]:
    ranges = [
        f"{series.model} {round(series.statistics.successes, 1):g} to "
        f"{round(compute_with_unsettled_passed(series.histogram).successes, 1):g} of {series.statistics.case_count}"
        for all_series in assessment.series_by_model.values()
        for series in all_series
        if series.has_unsettled_trials
    ]
    if ranges:
        message = f"The import proves only a range of passes ({format_list(ranges)}). The low end decides."
        yield build_finding(assessment.mode, "ambiguous_import", message, level="warning")
