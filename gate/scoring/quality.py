"""Evaluate a sample's pass rates against the floors of the spec and its slices, corrected for its judge."""

from collections.abc import Callable, Sequence
from math import fsum, sqrt
from typing import Protocol

from gate.core.statistics import TOLERANCE, Z_99, compute_required_rate, compute_wilson_interval, is_at_least
from gate.scoring.calibration import JudgeCalibration
from gate.scoring.sample import (
    CaseHistogram,
    Sample,
    SampleStatistics,
    SliceResult,
    complete_with_passes,
    compute_newest_statistics,
    compute_statistics,
    compute_with_errors_failed,
    has_recent_drop,
)
lazy from gate.scoring.early_refusal import EarlyRefusal, FirstTrials

MAX_ROUNDS = 5  # of k trials for each case
MIN_MINORITY_CASES = 9  # with fewer, even a few failures put the lower bound under 0.5
# The blocker code for an undecided trial, by the label of its result.
GAP_CODE_BY_LABEL = {
    "timeout": "provider_unavailable",
    "rejected": "provider_unavailable",
    "empty_response": "provider_unavailable",
    "provider_error": "provider_unavailable",
    "crashed": "provider_unavailable",
    "grader_failure": "grader_failure",
    "unlabelled": "label_missing",
    "unknown_finish": "inconclusive",
    "masked": "inconclusive",
    "crashed_on_response": "inconclusive",
    "stopped": "incomplete_evidence",
    "missing_trajectory": "missing_trajectory",
    "missing_cost": "usage_missing",
    "missing_latency": "usage_missing",
}


class QualityThresholds(Protocol):
    @property
    def minimum_quality(self) -> float: ...
    @property
    def k(self) -> int | None: ...
    @property
    def consistency_floor(self) -> float | None: ...
    @property
    def is_consistency_explicit(self) -> bool: ...


def compute_consistency_bound(pass_hat_k: float, case_count: int) -> float:
    """Return the upper bound of `pass_hat_k` that the default consistency floor is compared with."""
    return compute_wilson_interval(pass_hat_k * case_count, case_count, Z_99)[1]


def compute_trial_noise(histogram: CaseHistogram, case_count: int) -> float:
    """Return the standard error of the pass rate if the same `case_count` cases were measured again."""
    rates = [(c.pass_count / c.decided_count, c.decided_count, n) for c, n in histogram.items() if c.decided_count > 1]
    return sqrt(fsum(n * rate * (1 - rate) / (total - 1) for rate, total, n in rates)) / case_count


def _get_bound_code(statistics: SampleStatistics, floor: float) -> str:
    return "insufficient_evidence" if (statistics.pass_rate or 0.0) > floor + TOLERANCE else "below_floor"


def _find_quality_failures(statistics: SampleStatistics, thresholds: QualityThresholds) -> list[str]:
    floor, consistency, count = thresholds.minimum_quality, statistics.pass_hat_k or 0.0, statistics.case_count
    codes = [] if is_at_least(statistics.lower_bound, floor) else [_get_bound_code(statistics, floor)]
    if thresholds.consistency_floor is None:
        return codes
    if not thresholds.is_consistency_explicit:
        consistency = compute_consistency_bound(consistency, count)
    return codes if is_at_least(consistency, thresholds.consistency_floor) else [*codes, "inconsistent"]


def _is_within_noise(histogram: CaseHistogram, floor: float, k: int | None) -> bool:
    """Return whether the bound misses `floor` by no more than the noise of the trials themselves."""
    case_count, successes, _ = compute_statistics(histogram, None)
    if not k or not case_count or any(c.decided_count + c.error_count >= MAX_ROUNDS * k for c in histogram):
        return False
    standard_error = compute_trial_noise(histogram, case_count)
    rate, required_rate = successes / case_count, compute_required_rate(floor, case_count)
    is_marginal = floor + TOLERANCE < rate and not is_at_least(compute_wilson_interval(successes, case_count)[0], floor)
    # A required rate of 1 or more cannot be reached after a failure.
    return is_marginal and required_rate <= rate + 2 * standard_error and required_rate < 1


def find_unrecoverable_failures(histogram: CaseHistogram, thresholds: QualityThresholds) -> list[str]:
    """Return the blocker codes that remain if every missing trial passes, unless an extra round would follow.

    Omit `insufficient_evidence` if the case count alone cannot reach `thresholds.minimum_quality`.
    """
    completed = complete_with_passes(histogram)
    best = compute_statistics(completed, thresholds.k)
    codes = _find_quality_failures(best, thresholds) if best.case_count else []
    if codes and _is_within_noise(completed, thresholds.minimum_quality, thresholds.k):
        return []
    if is_at_least(compute_wilson_interval(best.case_count, best.case_count)[0], thresholds.minimum_quality):
        return codes
    return [code for code in codes if code != "insufficient_evidence"]


def _get_lower_bound(result: SliceResult) -> float:
    return result.lower_bound


def _get_minority_score(result: SliceResult) -> float:
    return result.lower_bound if result.case_count >= MIN_MINORITY_CASES else result.pass_rate


def _find_failing_slices(
    results: Sequence[SliceResult], get_score: Callable[[SliceResult], float]
) -> list[SliceResult]:
    """Return each slice that is empty or under its floor, as its newest trials if only those are."""
    failing = []
    for result in results:
        views = [result]
        if has_recent_drop(result.histogram):
            views.append(result.with_statistics(compute_newest_statistics(result.histogram, None), is_newest=True))
        floor = result.definition.floor or 0.0
        failing += [view for view in views if not view.case_count or not is_at_least(get_score(view), floor)][:1]
    return failing


def fails_with_errors(sample: Sample, floor: float) -> bool:
    """Return whether any floor is missed with the errors counted as failures."""
    if not any(counts.error_count for counts in sample.histogram):
        return False
    floor = sample.correct_floor(floor)
    slices, minorities = (
        [result.with_statistics(compute_with_errors_failed(result.histogram)) for result in results]
        for results in (sample.declared_slices, sample.minorities)
    )
    return not is_at_least(compute_with_errors_failed(sample.histogram).lower_bound, floor) or bool(
        _find_failing_slices(slices, _get_lower_bound) or _find_failing_slices(minorities, _get_minority_score)
    )


class Quality:
    """Why the pass rates of `sample` fail `thresholds`, or cannot be evaluated yet."""

    def __init__(self, sample: Sample, thresholds: QualityThresholds) -> None:
        self.sample, self.thresholds, self.floor = sample, thresholds, thresholds.minimum_quality
        histogram = sample.histogram
        self.statistics = statistics = compute_statistics(histogram, thresholds.k)
        self.lower_bound = statistics.lower_bound  # of the newest trials, if they dropped
        has_answers = statistics.case_count or "inconclusive" in sample.error_codes
        is_missing_trials = sample.has_outdated_recordings or any(counts.missing_trial_count for counts in histogram)
        self.is_complete = bool(has_answers) and not is_missing_trials
        self.newest_statistics: SampleStatistics | None = None  # set if the newest trials dropped, and fail
        self.quality_codes: list[str] = []
        self.gap_codes: list[str] = []  # why trials are missing or, if none is, why too many are undecided
        self.failing_slices: list[SliceResult] = []
        self.failing_minorities: list[SliceResult] = []
        # With the trials that are labelled as failing counted as failures: a bound under the floor, and failing slices.
        self.labelled_bound: float | None = None
        self.labelled_slices: list[SliceResult] = []
        self.needs_extra_round = False
        self.early_refusal: EarlyRefusal | None = None
        if not self.is_complete:
            self._evaluate_incomplete()
        elif thresholds.k and statistics.pass_hat_k is None:
            self.gap_codes = ["inconclusive"]  # no case has k decided trials
        else:
            self._evaluate_complete()

    def _evaluate_complete(self) -> None:
        sample, histogram, thresholds = self.sample, self.sample.histogram, self.thresholds
        self.quality_codes = _find_quality_failures(self.statistics, thresholds)
        newest = compute_newest_statistics(histogram, thresholds.k) if has_recent_drop(histogram) else None
        if newest and (codes := _find_quality_failures(newest, thresholds)):
            self.quality_codes, self.newest_statistics = codes, newest
        self.lower_bound = bound = min(self.lower_bound, newest.lower_bound if newest else 1.0)
        self.failing_slices = _find_failing_slices([*sample.declared_slices, *sample.precisions], _get_lower_bound)
        self.failing_minorities = _find_failing_slices(sample.minorities, _get_minority_score)
        if sample.calibration and not self.quality_codes:
            self._evaluate_judge(sample.calibration, bound)
        self.needs_extra_round = self._is_round_useful()
        if not (self.quality_codes or self.failing_slices or self.failing_minorities) and fails_with_errors(
            sample, self.floor
        ):
            default_code = "provider_unavailable" if thresholds.k else "incomplete_evidence"
            self.gap_codes = list(sample.error_codes) or [default_code]

    def _evaluate_judge(self, calibration: JudgeCalibration, bound: float) -> None:
        """Test applied labels against the uncorrected floors, so that no miss of the judge counts twice."""
        if labelled := self.sample.with_labels_applied:
            views = [compute_statistics(labelled.histogram, None)]
            views += (
                [compute_newest_statistics(labelled.histogram, None)] if has_recent_drop(labelled.histogram) else []
            )
            labelled_bound = min(view.lower_bound for view in views)
            self.labelled_bound = None if is_at_least(labelled_bound, self.floor) else labelled_bound
            if not (self.failing_slices or self.failing_minorities):
                self.labelled_slices = _find_failing_slices(labelled.declared_slices, _get_lower_bound)
                self.labelled_slices += _find_failing_slices(labelled.minorities, _get_minority_score)
        is_sufficient = calibration.is_sufficient(bound, self.floor) and calibration.is_sufficient_on_own_answers(
            bound, self.floor
        )
        if not is_sufficient or self.labelled_bound is not None or self.labelled_slices:
            self.quality_codes = ["judge_unreliable"]

    def _is_round_useful(self) -> bool:
        """Return whether only the bound fails, and an extra round could also bring it to the corrected floor."""
        sample, k = self.sample, self.thresholds.k
        if self.quality_codes != ["insufficient_evidence"] or self.failing_slices or self.failing_minorities:
            return False
        floors = {self.floor, sample.correct_floor(self.floor)}
        return sample.has_live_trials and all(_is_within_noise(sample.histogram, floor, k) for floor in floors)

    def _evaluate_incomplete(self) -> None:
        sample, statistics, thresholds = self.sample, self.statistics, self.thresholds
        self.gap_codes = list(sample.gap_codes) or ["incomplete_evidence" if statistics.case_count else "no_evidence"]
        if statistics.case_count and (unrecoverable := find_unrecoverable_failures(sample.histogram, thresholds)):
            bound_code = _get_bound_code(statistics, self.floor)
            self.quality_codes = [code for code in unrecoverable if code == "inconsistent"]
            self.quality_codes += [bound_code] * (bound_code == "below_floor" or unrecoverable != ["inconsistent"])
        elif thresholds.k and (first_trials := FirstTrials.from_sample(sample, self.floor)):
            self.early_refusal = first_trials.refusal
            self.quality_codes = ["below_floor"] if self.early_refusal else []
        if self.quality_codes or sample.forbidden_call_count:
            # More trials would waste calls, so report the cause that they cannot remove.
            self.gap_codes = [code for code in self.gap_codes if code != "incomplete_evidence"]
