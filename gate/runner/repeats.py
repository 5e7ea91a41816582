"""Determine whether timeouts or rejections block a model, and which cases to repeat. Performs no I/O."""

from collections import Counter
from collections.abc import Mapping

from msgspec.structs import replace

from gate.scoring.sample import CaseCounts, CaseResult, SliceResult
from gate.scoring.series import Series


def has_recurring_timeouts(case: CaseResult) -> bool:
    """Return whether `case` also timed out in its repeat, after which its timeouts count until they expire."""
    return bool(case.counts.error_count and case.next_repeat_timeout)


def has_counted_errors(case: CaseResult) -> bool:
    """Return whether `case` has timeouts or rejections that count against the bound."""
    return bool(case.repeat_trial_count) or has_recurring_timeouts(case) or case.has_recurring_rejections


def reopen_repeats(series: Series, timeout: float | None) -> Series:
    """Return `series` with a new repeat for each case whose timeouts recurred under at most half of `timeout`."""
    reopened = {
        case.key: replace(case, repeat_trial_count=series.thresholds.k)
        for case in series.counted_cases
        if has_recurring_timeouts(case) and (case.next_repeat_timeout or 0) <= (timeout or 0)
    }
    return replace(series, cases={**series.cases, **reopened}) if reopened else series


def plan_repeats(series: Series) -> dict[str, int]:
    """Return the trial count of each unfinished repeat, by Case.input, if errors block a completed `series`."""
    counts = {case.key: case.repeat_trial_count for case in series.counted_cases if case.repeat_trial_count}
    return counts if counts and _is_blocked_by_errors(series, {}) else {}


def is_blocked_by_recurring_errors(series: Series, trial_counts: Mapping[str, int]) -> bool:
    """Return whether `series` has no repeat left, and its errors block it even if all of `trial_counts` pass."""
    cases = series.counted_cases
    is_whole_measurement = all(trial_counts.get(case.key, 0) >= (series.thresholds.k or 1) for case in cases)
    if is_whole_measurement and any(case.has_recurring_rejections for case in cases):
        return False  # it can resolve the rejections
    is_final = not any(case.repeat_trial_count for case in cases) and any(map(has_counted_errors, cases))
    return is_final and _is_blocked_by_errors(series, trial_counts)


def _is_blocked_by_errors(series: Series, trial_counts: Mapping[str, int]) -> bool:
    """Evaluate the rules on `series` as if its missing trials, and those in `trial_counts`, had passed."""
    k = series.thresholds.k or 1
    cases = {
        key: replace(case, counts=_add_passes(case, trial_counts.get(key, 0), k)) for key, case in series.cases.items()
    }
    completed = replace(
        series,
        histogram=Counter(case.counts for case in cases.values() if not case.is_known_failing),
        declared_slices=[SliceResult.from_cases(result.definition, cases) for result in series.declared_slices],
        minorities=[SliceResult.from_cases(result.definition, cases) for result in series.minorities],
        has_outdated_recordings=False,
    )
    return "provider_unavailable" in completed.reasons


def _add_passes(case: CaseResult, trial_count: int, k: int) -> CaseCounts:
    counts, added_count = case.counts, max(trial_count, case.counts.missing_trial_count)
    # An answer that awaits a judge or a label is both a missing trial and an error, until it passes.
    awaiting_count = sum(graded.result.label in ("grader_failure", "unlabelled") for graded in case.trials)
    newest_count = min(k, counts.newest_count + added_count)
    return CaseCounts(
        pass_count=counts.pass_count + added_count,
        decided_count=counts.decided_count + added_count,
        newest_count=newest_count,
        newest_pass_count=min(newest_count, counts.newest_pass_count + added_count),
        error_count=counts.error_count - min(awaiting_count, counts.missing_trial_count),
    )
