"""Plan a `--fresh` measurement: resume the unfinished one, or start a new one."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date

from gate.core.text import compute_hash
from gate.core.trial import Trial
from gate.runner.options import RunOptions
from gate.runner.plan import ModelPlan, is_completed
from gate.scoring.series import Series, add_days

# A measurement that can never finish, such as one of a retired challenger, must not replace every later one.
_MAX_RESUME_AGE_DAYS = 6


def add_fresh_trials(plans: Sequence[ModelPlan], options: RunOptions, day: date) -> list[ModelPlan]:
    """Return `plans` with the trials that each case needs to have k in one measurement, which all of them share."""
    # Only the same request resumes: otherwise a new case or model would make a finished measurement look unfinished.
    requests = sorted((plan.mode.name, plan.mode.setup, plan.model, plan.k, sorted(plan.spec.cases)) for plan in plans)
    prefix = compute_hash([requests, options.has_program], 8)
    if options.resume_fresh and (fresh_id := find_resumable_id(plans, prefix, day)):
        resumed = [_plan_measurement(plan, fresh_id) for plan in plans]
        # On a later day, a challenger's missing trials must not take the place of measuring the approved models.
        is_same_day = all(trial.day == day.isoformat() for trial in _iter_trials(plans) if trial.fresh_id == fresh_id)
        if any(_is_unfinished(plan, options) for plan in resumed if plan.is_approved or is_same_day):
            options.log_message("Resuming the unfinished --fresh measurement.")
            return resumed
    fresh_id = prefix + os.urandom(4).hex()
    return [_plan_measurement(plan, fresh_id) for plan in plans]


def _iter_trials(plans: Sequence[ModelPlan]) -> Iterator[Trial]:
    return (graded.trial for plan in plans for case in plan.series.cases.values() for graded in case.trials)


def find_resumable_id(plans: Sequence[ModelPlan], prefix: str, day: date) -> str | None:
    """Return the newest `fresh_id` that starts with `prefix`, unless its measurement started too long before `day`."""
    trials = [trial for trial in _iter_trials(plans) if trial.fresh_id and trial.fresh_id.startswith(prefix)]
    if not trials:
        return None
    fresh_id = max(trials, key=lambda trial: trial.at).fresh_id
    start_date = min(trial.day for trial in trials if trial.fresh_id == fresh_id)
    return fresh_id if start_date >= add_days(day, -_MAX_RESUME_AGE_DAYS).isoformat() else None


def count_measurement_trials(series: Series, fresh_id: str, k: int) -> dict[str, int]:
    """Return, by Case.input, how many trials each case lacks to have `k` in the measurement `fresh_id`."""
    return {
        key: count
        for key, case in series.cases.items()
        if (count := k - sum(graded.trial.fresh_id == fresh_id and is_completed(graded) for graded in case.trials)) > 0
    }


def _plan_measurement(plan: ModelPlan, fresh_id: str) -> ModelPlan:
    counts = Counter(plan.trial_counts)
    if plan.replay_window:
        counts -= Counter({key: case.pending_draw_count for key, case in plan.series.cases.items()})
    counts |= Counter(count_measurement_trials(plan.series, fresh_id, plan.k))
    trial_counts = {key: counts[key] for key in plan.series.cases if counts[key]}
    return replace(plan, trial_counts=trial_counts, fresh_id=fresh_id)


def _is_unfinished(plan: ModelPlan, options: RunOptions) -> bool:
    if (plan.is_external and not options.has_program) or (options.early_stop and plan.should_stop):
        return False
    cases = plan.series.cases.values()
    trials_by_case = [[graded for graded in case.trials if graded.trial.fresh_id == plan.fresh_id] for case in cases]
    if plan.is_approved:
        is_unjudged = any(graded.trial.fresh_id == plan.fresh_id for _, graded in plan.unjudged_trials)
        return is_unjudged or any(sum(map(is_completed, trials)) < plan.k for trials in trials_by_case)
    # A challenger's errors only warn, so they must not prevent the next measurement of the approved models.
    has_answered = any(is_completed(graded) for trials in trials_by_case for graded in trials)
    return has_answered and any(len(trials) < plan.k for trials in trials_by_case)
