"""The steps from a series' trials to the result of each eligibility rule, for `gate explain`."""

from collections import Counter
from collections.abc import Iterator
from math import exp, inf

from gate.core.report import ModelRow
from gate.core.statistics import (
    Z_99,
    Z,
    compute_log_bayes_factor,
    compute_required_rate,
    count_cases_needed,
    is_at_least,
)
from gate.core.text import format_count, format_list, format_percent, format_usd, truncate_text
from gate.core.trial import INCONCLUSIVE_FAULTS, SPEC_SOURCE
from gate.report import formatting
from gate.report.formatting import format_floor_comparison, format_optional
from gate.report.slices import MAX_VALUE_LENGTH
from gate.scoring.eligibility import LOG_VETO_BAYES_FACTOR, MIN_VETO_CASES
from gate.scoring.messages import format_slice_result, format_successes
from gate.scoring.quality import (
    MAX_ROUNDS,
    MIN_MINORITY_CASES,
    compute_consistency_bound,
    compute_trial_noise,
)
from gate.scoring.sample import (
    SampleStatistics,
    SliceResult,
    compute_newest_statistics,
    compute_statistics,
    compute_with_errors_failed,
    compute_with_unsettled_passed,
    has_recent_drop,
)
from gate.scoring.series import Series

type Steps = Iterator[tuple[str, str]]  # a label, or "" to continue the last step, and a text

_MAX_SUM_TERMS = 12
_MAX_LOG_FACTOR = 700  # exp() overflows above 709


def explain_series(row: ModelRow, series: Series) -> Steps:
    yield from _explain_trials(row, series)
    if row.pass_rate is not None:
        yield from _explain_lower_bound(row, series)
        yield from _explain_extra_round(series)
        yield from _explain_judge(series)
        yield from _explain_majority_guard(series)
        yield from _explain_errors(series)
        yield from _explain_newest_trials(series)
        yield from _explain_other_thresholds(row, series)
    yield from _explain_veto(series)


def _explain_trials(row: ModelRow, series: Series) -> Steps:
    yield "Trials", f"{row.trials:,}: {row.passed:,} passed, {row.failed:,} failed, {row.undecided:,} undecided"
    results = (graded.result for case in series.counted_cases for graded in case.trials)
    if labels := Counter(result.label or "error" for result in results if result.verdict == "undecided"):
        counts = ", ".join(f"{count:,} {label}" for label, count in labels.most_common())
        yield "Undecided", f"{counts}; they are not in the pass rate"
    if series.source == SPEC_SOURCE and (inconclusive := sorted(labels.keys() & INCONCLUSIVE_FAULTS)):
        yield "", f"{' and '.join(inconclusive)} answers are inconclusive: they count toward k, and are not repeated"
    if audit := series.failed_audit:
        failures = f"{len(audit.failed_ids):,} of {format_count(audit.case_count, 'new trial')} failed"
        yield "Failed audit", f"on {audit.started_at[:10]}, {failures} ({format_list(audit.failed_ids)})"
        yield "", "that is significantly more than the earlier trials predict, so only trials from then on count"
    yield from (("Not counted", reason) for reason in series.stale_reasons)
    if known_failing_count := len(series.cases) - len(series.counted_cases):
        yield "Not counted", f"{format_count(known_failing_count, 'case')} marked known_failing"
    if row.cases and (incomplete := series.incomplete_cases):
        yield "Incomplete", f"{format_count(len(incomplete), 'case')} without enough decided trials"
        yield "", "the figures are provisional; only a floor that the missing trials cannot reach is reported"


def _format_bound_comparison(bound: float | None, series: Series) -> str:
    is_corrected = series.corrected_floor != series.thresholds.minimum_quality
    return format_floor_comparison(bound, series.corrected_floor) + ", the corrected floor" * is_corrected


def _explain_lower_bound(row: ModelRow, series: Series) -> Steps:
    floor, cases_by_ratio = series.thresholds.minimum_quality, Counter[str]()
    for counts, frequency in series.histogram.items():
        if counts.decided_count:
            cases_by_ratio[f"{counts.pass_count}/{counts.decided_count}"] += frequency * counts.case_count
    terms = [f"{count:,} * {ratio}" for ratio, count in cases_by_ratio.most_common(_MAX_SUM_TERMS)]
    terms += ["…"] if len(cases_by_ratio) > _MAX_SUM_TERMS else []
    yield "Cases", f"n = {row.cases:,} distinct cases with a decided trial; repeats do not add to n"
    yield "Successes", f"{' + '.join(terms)} = {round(row.successes, 4):,g}"
    if formatting.has_success_range(row):
        yield "", f"at most {round(row.successes_max, 4):,g}: the import allows a range, and the low end decides"
    yield "Pass rate", f"p = successes / n = {row.pass_rate:.4f}"
    yield "Lower bound", f"(p + z²/2n - z √(p(1-p)/n + z²/4n²)) / (1 + z²/n), with z = {Z}"
    yield "", f"= {row.lower_bound:.4f}; against minimum_quality, {format_floor_comparison(row.lower_bound, floor)}"
    if series.corrected_floor != floor:
        yield "", f"allowing for the judge's errors, {_format_bound_comparison(row.lower_bound, series)}"
    if needed_count := count_cases_needed(row.successes, row.cases, series.corrected_floor):
        formula = f"⌈z² f(1-f) / (p-f)²⌉ - n = {needed_count:,} more"
        yield "Cases needed", f"{formula}, with the floor f = {series.corrected_floor:.4g}"
    if row.selection_bound != row.lower_bound:
        yield "Best of many", f"{_format_bound_comparison(row.selection_bound, series)}, if it is to be newly approved"


def _explain_extra_round(series: Series) -> Steps:
    statistics, floor, k = series.statistics, series.thresholds.minimum_quality, series.thresholds.k
    rate = statistics.pass_rate or 0.0
    if not k or series.incomplete_cases or is_at_least(statistics.lower_bound, floor) or is_at_least(floor, rate):
        return
    required_rate = compute_required_rate(floor, statistics.case_count)
    noise = compute_trial_noise(series.histogram, statistics.case_count)
    yield "Extra round", f"the bound clears from p = f + z √(f(1-f)/n) = {required_rate:.4f}, with f = {floor:g}"
    yield "", f"the trials' noise is se = √(Σ r(1-r)/(N-1)) / n = {noise:.4f}, for a case with rate r in N trials"
    if series.eligibility.needs_extra_round:
        outcome = f"reaches it, so `gate run` adds {format_count(k, 'trial')} to every case"
    elif required_rate >= 1:
        outcome = "is irrelevant: on so few cases, no rate with a failure clears"
    elif rate + 2 * noise < required_rate:
        outcome = "does not reach it, so there is no extra round"
    elif series.has_live_trials:
        outcome = f"reaches it, but a case already has the maximum of {MAX_ROUNDS * k} trials"
    else:
        outcome = "reaches it, but recordings get no extra round"
    yield "", f"p + 2 se = {rate + 2 * noise:.4f} {outcome}"


def _explain_judge(series: Series) -> Steps:
    """With too few labels for a corrected floor, the rule compares detection rates instead."""
    calibration, floor = series.calibration, series.thresholds.minimum_quality
    bound = min(statistics.lower_bound for statistics in filter(None, [series.statistics, _find_recent_drop(series)]))
    if labelled := series.with_labels_applied:
        comparison = format_floor_comparison(compute_statistics(labelled.histogram, None).lower_bound, floor)
        yield "Labels", f"with the trials labelled fail as failures, lower bound {comparison}"
    if calibration is None or not is_at_least(bound, floor):
        return
    if not calibration.is_sufficient_on_own_answers(bound, floor):
        rates = calibration.max_own_detection_rate, calibration.compute_required_rate(bound, floor)
        yield "Own answers", "the judge detects at most {}, and the bound needs {}".format(*map(format_percent, rates))
    if calibration.can_correct:
        return
    required_rate = calibration.compute_required_rate(bound, floor)
    formula = f"(1 - {bound:.4f}) / (1 - {floor:g}) = {format_percent(required_rate)}"
    yield "Judge", f"the bound holds if the judge detects {formula} of bad answers"
    if calibration.failing_count:
        outcome = "does not exclude" if calibration.is_sufficient(bound, floor) else "excludes"
        yield "", f"it detects at most {format_percent(calibration.detection_interval[1])}, which {outcome} that"


def _format_minority_comparison(result: SliceResult) -> str:
    if result.case_count >= MIN_MINORITY_CASES:
        return f"lower bound {format_floor_comparison(result.lower_bound, result.definition.floor)}"
    comparison = format_floor_comparison(result.pass_rate, result.definition.floor)
    return f"pass rate {comparison} (the bound applies from {MIN_MINORITY_CASES} cases)"


def _format_slice_comparison(result: SliceResult) -> str:
    return f"lower bound {format_floor_comparison(result.lower_bound, result.definition.floor)}"


def _explain_majority_guard(series: Series) -> Steps:
    for result in series.minorities:
        name = truncate_text(result.definition.name, 2 * MAX_VALUE_LENGTH)
        yield "Majority guard", f"{name} is frequent enough that a constant answer could clear the floor"
        yield "", f"the other cases pass {format_slice_result(result)}: {_format_minority_comparison(result)}"


def _list_floored_slices(series: Series) -> Iterator[tuple[SliceResult, bool]]:
    """Yield each set of cases that has its own floor, and whether it is a minority."""
    yield from ((result, False) for result in series.declared_slices)
    yield from ((result, True) for result in series.minorities)


def _format_slice_view(result: SliceResult, statistics: SampleStatistics, *, is_minority: bool) -> str:
    """Compare `statistics`, which count the trials of `result` differently, with its floor."""
    name, view = truncate_text(result.definition.name, 2 * MAX_VALUE_LENGTH), result.with_statistics(statistics)
    if is_minority:
        return f"outside {name}, {_format_minority_comparison(view)}"
    return f"in {name}, {_format_slice_comparison(view)}"


def _explain_errors(series: Series) -> Steps:
    if not (error_count := sum(counts.error_count * count for counts, count in series.histogram.items())):
        return
    comparison = _format_bound_comparison(compute_with_errors_failed(series.histogram).lower_bound, series)
    errors = format_count(error_count, "undecided trial" if series.source == SPEC_SOURCE else "error")
    yield "If errors failed", f"with {errors} counted as failed, lower bound {comparison}"
    for result, is_minority in _list_floored_slices(series):
        if any(counts.error_count for counts in result.histogram):
            yield "", _format_slice_view(result, compute_with_errors_failed(result.histogram), is_minority=is_minority)


def _find_recent_drop(series: Series) -> SampleStatistics | None:
    """Return the statistics of the newest trials, if they are significantly worse than all trials."""
    histogram = series.histogram
    return compute_newest_statistics(histogram, series.thresholds.k) if has_recent_drop(histogram) else None


def _explain_newest_trials(series: Series) -> Steps:
    if newest := _find_recent_drop(series):
        comparison = _format_bound_comparison(newest.lower_bound, series)
        yield "Newest trials", f"significantly worse; their own bound is {comparison}"
        if series.thresholds.k:
            yield "", f"their own pass^{series.thresholds.k} is {_format_consistency_test(newest, series)}"
    for result, is_minority in _list_floored_slices(series):
        if has_recent_drop(result.histogram):
            view = _format_slice_view(
                result, compute_newest_statistics(result.histogram, None), is_minority=is_minority
            )
            yield "Newest trials", f"significantly worse {view}"


def _format_consistency_test(statistics: SampleStatistics, series: Series) -> str:
    pass_hat_k, floor = statistics.pass_hat_k, series.thresholds.consistency_floor
    if pass_hat_k is None or floor is None:
        return format_optional(pass_hat_k, format_percent)
    if series.thresholds.is_consistency_explicit or is_at_least(pass_hat_k, floor):
        return f"{format_floor_comparison(pass_hat_k, floor)}, the consistency_floor"
    comparison = format_floor_comparison(compute_consistency_bound(pass_hat_k, statistics.case_count), floor)
    return f"{format_percent(pass_hat_k)}; the default floor applies to its upper bound at z = {Z_99}: {comparison}"


def _explain_other_thresholds(row: ModelRow, series: Series) -> Steps:
    thresholds, min_score = series.thresholds, series.thresholds.minimum_score
    if k := thresholds.k:
        yield f"pass^{k}", f"mean over cases of C(passes, {k}) / C(trials, {k})"
        yield "", f"= {_format_consistency_test(series.statistics, series)}"
        yield f"pass@{k}", format_optional(row.pass_at_k, format_percent)
        drift = "" if min_score is None else f"; the baseline less drift_tolerance is {min_score:.3f}"
        yield "Mean score", format_optional(row.mean_score, "{:.3f}".format) + drift
    for label, mean, cap, formatter in (
        ("Mean cost", row.mean_cost_usd, thresholds.max_cost_usd, format_usd),
        ("Mean latency", row.mean_latency_ms, thresholds.max_latency_ms, formatting.format_duration),
    ):
        yield label, format_optional(mean, formatter) + ("" if cap is None else f"; the cap is {formatter(cap)}")


def _explain_veto(series: Series) -> Steps:
    floor = series.thresholds.minimum_quality
    for other in series.other_samples:
        best = compute_with_unsettled_passed(other.histogram)
        log_factor = compute_log_bayes_factor(best.successes, best.case_count, floor)
        summary = f"in {other.source} it passes at most {format_successes(best)}"
        if log_factor == -inf:
            yield "Veto test", f"{summary}, which is not under the floor: no veto"
            continue
        factor = f"{exp(log_factor):,.5g}" if log_factor < _MAX_LOG_FACTOR else "∞"
        relation, outcome = ("≥", "veto") if log_factor >= LOG_VETO_BAYES_FACTOR else ("<", "no veto")
        comparison = f"{factor} {relation} {exp(LOG_VETO_BAYES_FACTOR):g}"
        yield "Veto test", f"{summary} (s of n), with the floor f = {floor:g}"
        yield "", f"sequential: B(s+1, n-s+1) / (f^s (1-f)^(n-s)) = {comparison}: {outcome}"
        if not other.is_production and best.case_count >= MIN_VETO_CASES:
            outcome = "no veto" if is_at_least(best.upper_bound, floor) else "veto"
            yield "", f"fixed sample: upper bound {format_floor_comparison(best.upper_bound, floor)}: {outcome}"
