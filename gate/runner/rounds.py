"""Plan the extra rounds of a model whose lower bound misses the floor within the noise of its trials."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from gate.core.statistics import count_required_passes, is_at_least
from gate.core.text import compute_hash
from gate.runner.fresh import count_measurement_trials, find_resumable_id
from gate.runner.options import RunOptions
from gate.runner.plan import ModelPlan, get_renewal_window, is_awaiting_judge, is_completed
from gate.scoring.assessment import Assessment
from gate.scoring.quality import MAX_ROUNDS
from gate.scoring.rounds import ROUND_ID_PREFIX, find_unfinished_round
from gate.scoring.sample import CaseCounts, compute_statistics
from gate.scoring.series import Series


def plan_extra_round(plan: ModelPlan, assessment: Assessment, options: RunOptions) -> ModelPlan | None:
    """Return the rest of the unfinished round of `plan.model`, else a new round if one is due, else None.

    A round is a measurement like `--fresh`: its trials share a `fresh_id`. An unfinished one is resumed whatever its
    results so far, so that neither the cases nor the stopping point depend on them.
    """
    k = plan.spec.settings.k
    prefix = ROUND_ID_PREFIX + compute_hash([k, sorted(plan.spec.cases)], 8)
    round_id = find_resumable_id([plan], prefix, assessment.day)
    trial_counts = count_measurement_trials(plan.series, round_id, k) if round_id else {}
    # The check counts an unfinished round at any age, and also after the cases have changed.
    if not trial_counts and (unfinished := find_unfinished_round(plan.series.counted_cases, k)):
        round_id, trial_counts = unfinished
    if trial_counts and round_id == plan.fresh_id:
        return None  # `plan` has just run this round, so the trials that it lacks wait for the next run
    if not trial_counts:
        if plan.unjudged_trials:
            return None  # their scores determine whether a round is due
        windows = [assessment.window] if plan.series.eligibility.needs_extra_round else []
        # A renewal must also leave the model eligible once the expiring trials are gone.
        windows += {get_renewal_window(assessment, options)} - {assessment.window}
        if not any(_is_round_due(assessment.build_series(plan.model, window)[0]) for window in windows):
            return None
        round_id, trial_counts = prefix + os.urandom(4).hex(), dict.fromkeys(plan.series.cases, k)
    return replace(
        plan, purpose="extra_round", trial_counts=trial_counts, fresh_id=round_id, omitted_repeat_keys=frozenset()
    )


def _is_round_due(series: Series) -> bool:
    """Return whether an extra round could make `series` eligible: no other rule blocks it, or would after the round."""
    is_only_reason = series.eligibility.needs_extra_round and series.reasons == ("insufficient_evidence",)
    return is_only_reason and _count_rounds_left(series, {}) > 0


def _count_rounds_left(series: Series, trial_counts: Mapping[str, int]) -> int:
    """Return how many rounds may start after `trial_counts`. Answers that stay undecided count toward the limit."""
    k = series.thresholds.k or 1
    counts = (sum(map(is_completed, case.trials)) + trial_counts.get(case.key, 0) for case in series.counted_cases)
    return max(0, MAX_ROUNDS - max(counts, default=0) // k)


def count_possible_round_trials(series: Series, plans: Sequence[ModelPlan], options: RunOptions) -> int:
    """Return the maximum trial count of the rounds that may follow `plans`, which add trials to `series`."""
    planned, worst = sum((Counter(plan.trial_counts) for plan in plans), Counter[str]()), Counter[CaseCounts]()
    for case in series.counted_cases:
        pending_count = planned[case.key] + sum(is_awaiting_judge(graded.result) for graded in case.trials)
        worst[CaseCounts(case.counts.pass_count, case.counts.decided_count + pending_count)] += 1
    floor, round_size = series.thresholds.minimum_quality, (series.thresholds.k or 1) * len(series.cases)
    # Without new trials, only the scores of labelled answers can make a round due.
    awaits_labels = series.calibration and series.calibration.pending_count and series.eligibility.needs_extra_round
    has_noise = any(counts.decided_count > 1 for counts in worst)
    if not ((plans or awaits_labels) and has_noise and count_required_passes(len(series.counted_cases), floor)):
        return 0
    if options.expiring_within is not None:
        return (MAX_ROUNDS - 1) * round_size  # the expiring trials count toward neither the bound nor the limit
    is_certain = is_at_least(compute_statistics(worst, None).lower_bound, floor)
    return 0 if is_certain else _count_rounds_left(series, planned) * round_size
