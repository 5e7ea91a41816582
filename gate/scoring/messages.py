"""The messages and remedies of the rules on pass rates and missing trials."""

from collections import Counter
from collections.abc import Callable, Iterator
from math import ceil

from gate.core.codes import CODES
from gate.core.report import FindingText, Remedy
from gate.core.statistics import TOLERANCE, count_cases_needed, is_at_least
from gate.core.text import format_command, format_count, format_list, format_percent
from gate.core.trial import SPEC_SOURCE
from gate.scoring import remedies
from gate.scoring.calibration import JudgeCalibration
from gate.scoring.quality import GAP_CODE_BY_LABEL, MIN_MINORITY_CASES, Quality
from gate.scoring.sample import (
    CaseHistogram,
    Sample,
    SampleStatistics,
    SliceResult,
    complete_with_passes,
    compute_statistics,
    compute_with_errors_failed,
    compute_with_unsettled_passed,
)
lazy from gate.config.project import LoadedMode
lazy from gate.core.trial import REJECTION_FAULTS
lazy from gate.graders.python import PYTHON_MODEL
lazy from gate.scoring.grading import GradedTrial


def _find_cases(sample: Sample, predicate: Callable[[GradedTrial], object]) -> dict[str, GradedTrial]:
    """Return, by case id, the newest trial of each case that satisfies `predicate`."""
    return {case.id: graded for case in sample.cases.values() for graded in case.trials if predicate(graded)}


def format_successes(statistics: SampleStatistics) -> str:
    return f"{round(statistics.successes, 1):g} of {format_count(statistics.case_count, 'case')}"


def _has_mixed_cases(histogram: CaseHistogram) -> bool:
    """If so, `successes` is a sum of rates, and not a count of cases."""
    return any(0 < counts.pass_count < counts.decided_count for counts in histogram)


def _format_pass_rate(statistics: SampleStatistics, histogram: CaseHistogram) -> str:
    rate = format_percent(statistics.pass_rate or 0)
    if _has_mixed_cases(histogram):
        return f"has a pass rate of {rate} over {format_count(statistics.case_count, 'case')}"
    return f"passes {format_successes(statistics)} ({rate})"


def describe_forbidden_call(data: Quality, mode: LoadedMode) -> Iterator[FindingText]:
    trials = _find_cases(data.sample, lambda graded: graded.result.label == "forbidden_tool")
    where = f"{format_count(data.sample.forbidden_call_count, 'trial')} ({format_list(list(trials))})"
    reason = next(iter(trials.values())).result.reason
    yield FindingText(f"{data.sample.model} called a forbidden tool in {where}. {reason}.")


def describe_missing_trajectory(data: Quality, mode: LoadedMode) -> Iterator[FindingText]:
    ids = list(data.sample.missing_trajectory_ids)
    yield FindingText(
        f"Missing recording: no trajectory of {data.sample.model} for {format_count(len(ids), 'case')} "
        f"({format_list(ids)}), so its tool calls cannot be checked. This is not a model regression."
    )


def _add_crashes(text: FindingText, data: Quality, mode: LoadedMode, code: str) -> FindingText:
    """Report the crashes in `text`, a finding of `code`: their trials are missing from its pass rate and its bound."""
    crashes = _find_cases(data.sample, lambda graded: graded.result.label == "crashed_on_response")
    if not crashes or "inconclusive" in data.gap_codes:
        return text
    where = f"{format_count(len(crashes), 'case')} ({format_list(list(crashes))})"
    message = f"{text.message} On {where}, {next(iter(crashes.values())).result.reason.rstrip('.')}."
    remedy = _build_crash_remedy(data, mode)
    advice = f"{remedy.advice} If it still blocks: {text.remedy or CODES[code].advice}"
    return text._replace(message=message, remedy=remedy._replace(advice=advice))


def _build_crash_remedy(data: Quality, mode: LoadedMode) -> Remedy:
    prefix = "Make the program handle those responses: they replay, and are not drawn again. "
    return remedies.build_run_remedy(remedies.build_sample_command(mode, data.sample), prefix)


def _describe_early_refusal(data: Quality, mode: LoadedMode) -> FindingText:
    assert data.early_refusal
    pass_count, case_count, required_rate = data.early_refusal
    command = format_command(*remedies.build_sample_command(mode, data.sample), "--no-early-stop")
    return FindingText(
        f"{data.sample.model} passes {pass_count:,} of the first {case_count:,} cases that were tried "
        f"({format_percent(pass_count / case_count)}), significantly under the {format_percent(required_rate)} that "
        f"the floor of {format_percent(data.floor)} requires. It was refused early.",
        f"{CODES['below_floor'].advice} A good model is refused this way in about 1 run of 1,000: `{command}`, or the "
        "action's `early-stop: false`, continues the measurement.",
    )


def describe_bound(data: Quality, mode: LoadedMode) -> Iterator[FindingText]:
    if data.early_refusal:
        yield _describe_early_refusal(data, mode)
        return
    sample, statistics, floor = data.sample, data.newest_statistics or data.statistics, format_percent(data.floor)
    summary = _format_pass_rate(statistics, sample.histogram)
    if data.newest_statistics:
        summary = f"has got worse: in its newest trials it {summary}"
    elif (max_successes := compute_with_unsettled_passed(sample.histogram).successes) > statistics.successes:
        summary = f"is proven to pass {format_successes(statistics)}, and at most {round(max_successes, 1):g}"
    suffix = " The remaining trials could not make it eligible." if sample.incomplete_cases else ""
    if "below_floor" in data.quality_codes:
        message = f"{sample.model} {summary}, which is not above the floor of {floor}.{suffix}"
        yield FindingText(message, CODES["ambiguous_import"].advice if sample.has_unsettled_trials else None)
        return
    bound = format_percent(statistics.lower_bound)
    remedy: Remedy | str
    if data.needs_extra_round:
        prefix = "The difference is within the trials' own noise, so an extra round of trials may clear it. "
        remedy = remedies.build_run_remedy(remedies.build_sample_command(mode, sample), prefix)
    else:
        remedy = remedies.build_add_cases_remedy(
            count_cases_needed(statistics.successes, statistics.case_count, data.floor), statistics.case_count
        )
    message = f"{sample.model} {summary}, but the lower bound, {bound}, is under the floor of {floor}.{suffix}"
    yield _add_crashes(FindingText(message, remedy), data, mode, "insufficient_evidence")


def describe_inconsistency(data: Quality, mode: LoadedMode) -> Iterator[FindingText]:
    sample, k = data.sample, data.thresholds.k
    share = format_percent(
        (data.newest_statistics or compute_statistics(complete_with_passes(sample.histogram), k)).pass_hat_k or 0.0
    )
    prefix, suffix = "at most " * bool(sample.incomplete_cases), " in its newest trials" * bool(data.newest_statistics)
    yield FindingText(
        f"{sample.model} passes every trial (pass^{k}) on {prefix}{share} of cases{suffix}, "
        f"under the consistency floor of {format_percent(data.thresholds.consistency_floor or 0.0)}."
    )


def describe_no_evidence(data: Quality, mode: LoadedMode) -> Iterator[FindingText]:
    if data.sample.cases and not data.sample.counted_cases:
        yield FindingText("Every case is marked known_failing, so none counts.", "Add cases that are expected to pass.")
        return
    message = f"{data.sample.model} has no {'trials or recordings' if mode.spec else 'imported results'} for this mode."
    yield FindingText(message, remedies.build_measure_remedy(mode, data.sample))


def describe_stale_evidence(data: Quality, mode: LoadedMode) -> Iterator[FindingText]:
    sample = data.sample
    needs_recording = sample.has_outdated_recordings or (sample.has_stale_recordings and not sample.has_live_trials)
    remedy = (
        remedies.build_record_remedy(sample.model) if needs_recording else remedies.build_measure_remedy(mode, sample)
    )
    state = "has stale evidence" if data.statistics.case_count else "has no current evidence"
    yield FindingText(f"{sample.model} {state}: {'; '.join(sample.stale_reasons)}.", remedy)


def describe_missing_trials(data: Quality, mode: LoadedMode) -> Iterator[FindingText]:
    sample, cases = data.sample, data.sample.incomplete_cases
    if sample.source != SPEC_SOURCE:
        yield FindingText(_explain_errors(data, "error"), "Fix what caused the errors, then evaluate and import again.")
        return
    message = (
        f"{sample.model} needs {format_count(data.thresholds.k or 1, 'decided trial')} a case, and has fewer on "
        f"{len(cases):,} of {format_count(len(sample.counted_cases), 'case')} ({format_list([c.id for c in cases])})"
        f"{': ' * bool(sample.stale_reasons)}{'; '.join(sample.stale_reasons)}."
    )
    if pending_count := sum(case.pending_draw_count for case in cases):
        pending = f"{format_count(pending_count, 'stored trial')} with the same first request must still replay"
        if all(case.counts.decided_count >= (data.thresholds.k or 1) for case in cases):
            message = f"For {sample.model}, {pending} ({format_list([case.id for case in cases])})."
        else:
            message += f" Also, {pending}."
    if stopped := [case.trials[-1] for case in cases if case.trials and case.trials[-1].result.label == "stopped"]:
        message += f" In {format_count(len(stopped), 'case')}, {stopped[-1].result.reason}."
    if retested := [case for case in cases if case.had_forbidden_call]:
        ids = format_list([case.id for case in retested])
        message += f" After an earlier forbidden call, {ids} must have {retested[0].required_trial_count}."
    command = remedies.build_sample_command(mode, sample)
    if _find_cases(sample, lambda graded: graded.result.label == "missing_output" and graded.is_recording):
        prefix = "The recordings have no `output` to grade. Add it. Or: "
        yield FindingText(message, remedies.build_run_remedy(command, prefix))
    elif not all(graded.is_recording for case in sample.counted_cases for graded in case.trials):
        yield FindingText(message, remedies.build_run_remedy(command))
    elif sample.has_stale_recordings:
        yield FindingText(message, remedies.build_record_remedy(sample.model))
    elif retested or not all(case.counts.decided_count for case in cases):
        yield FindingText(message, remedies.build_measure_remedy(mode, sample))
    else:
        yield FindingText(message, "A recording is one trial. Set `k: 1` in the spec, or record each task k times.")


def describe_unfinished_round(data: Quality, mode: LoadedMode) -> Iterator[FindingText]:
    sample = data.sample
    assert sample.unfinished_round
    missing_counts = sample.unfinished_round.missing_counts
    yield FindingText(
        f"The extra round of {sample.model} lacks {format_count(sum(missing_counts.values()), 'trial')} on "
        f"{format_count(len(missing_counts), 'case')}, and the model is not eligible without that round.",
        remedies.build_run_remedy(remedies.build_sample_command(mode, sample)),
    )


def _explain_errors(data: Quality, noun: str) -> str:
    histogram = data.sample.histogram
    errors = format_count(sum(counts.error_count * count for counts, count in histogram.items()), noun)
    if is_at_least(bound := compute_with_errors_failed(histogram).lower_bound, data.floor):
        if data.statistics.pass_hat_k is None:
            return f"{data.sample.model} has {errors}, and no case with {data.thresholds.k} decided trials."
        return f"With its {errors} counted as failures, {data.sample.model} misses a slice's or the corrected floor."
    return (
        f"With its {errors} counted as failures, {data.sample.model} has a lower bound of {format_percent(bound)}, "
        f"under the floor of {format_percent(data.floor)}."
    )


def _explain_undecided(data: Quality, code: str) -> str:
    """Name the cases whose undecided trials `code` explains, and their most frequent reason."""
    sample = data.sample
    cases = sample.counted_cases if data.is_complete else sample.incomplete_cases
    pairs = ((case.id, graded.result) for case in cases for graded in case.trials)
    reasons = {case_id: result.reason for case_id, result in pairs if GAP_CODE_BY_LABEL.get(result.label) == code}
    cause = Counter(reasons.values()).most_common(1)[0][0].rstrip(".")
    where = f"{format_count(len(reasons), 'case')} ({format_list(list(reasons))})"
    message = f"{sample.model} could not be decided on {where}. Most often: {cause}."
    has_rejections = any(graded.trial.fault in REJECTION_FAULTS for case in cases for graded in case.trials)
    is_timeouts = list(sample.error_codes) == ["provider_unavailable"] and not has_rejections
    noun = "timeout" if is_timeouts else "undecided trial"
    return f"{_explain_errors(data, noun)} {message}" if data.is_complete else message


def _build_completing_command(data: Quality, mode: LoadedMode, *, needs_answers: bool = True) -> tuple[str, ...]:
    """A run skips a model that fails whatever its missing trials show, unless it has `--no-early-stop`."""
    command = remedies.build_sample_command(mode, data.sample, needs_answers=needs_answers)
    is_skipped = data.sample.forbidden_call_count or (data.quality_codes and not data.is_complete)
    return (*command, "--no-early-stop") if is_skipped and mode.spec else command


def describe_unavailable(data: Quality, mode: LoadedMode) -> Iterator[FindingText]:
    command, cases = _build_completing_command(data, mode), data.sample.counted_cases
    timeouts = [case.next_repeat_timeout for case in cases if case.counts.error_count and case.next_repeat_timeout]
    has_rejections = any(case.has_recurring_rejections for case in cases)
    if any(case.repeat_trial_count for case in cases) and (data.is_complete or timeouts or has_rejections):
        prefix = "A case's timeouts and rejections stop counting if one repeat of it has none. "
        remedy = remedies.build_run_remedy(command, prefix)
    elif has_rejections:
        prefix = "The rejections recurred. Correct their cause: they stop counting after a measurement with none. "
        remedy = remedies.build_run_remedy((*command, "--fresh"), prefix)
    elif timeouts:
        prefix = "If the endpoint's own limit causes them, raise it"
        remedy = remedies.build_more_trials_remedy(mode, data.sample, data.floor, prefix)
        remedy = remedies.add_longer_timeout(remedy, command, max(timeouts))
    else:
        remedy = remedies.build_run_remedy(command, "Check the endpoint and the key. What was measured is kept. ")
    yield FindingText(_explain_undecided(data, "provider_unavailable"), remedy)


def describe_unjudged(data: Quality, mode: LoadedMode) -> Iterator[FindingText]:
    needs_answers = any(case.counts.missing_trial_count > case.counts.error_count for case in data.sample.counted_cases)
    command = _build_completing_command(data, mode, needs_answers=needs_answers)
    prefix = "Check the judge's model. The answers are kept, so only the judge is called. "
    if unscored := _find_cases(data.sample, lambda graded: graded.result.pending_code).values():
        stored = [trial for graded in unscored for _, trial in graded.result.judgements if trial]
        has_crashed = any(trial.fault and trial.model == PYTHON_MODEL for trial in stored)
        cause = "Correct the Python grader" if has_crashed else "A Python grader runs only with `--allow-code`"
        prefix = f"{cause}. The answers are kept, so the model is not called again. "
    yield FindingText(_explain_undecided(data, "grader_failure"), remedies.build_run_remedy(command, prefix))


def describe_unlabelled(data: Quality, mode: LoadedMode) -> Iterator[FindingText]:
    yield FindingText(_explain_undecided(data, "label_missing"), remedies.build_label_remedy(mode))


def describe_inconclusive(data: Quality, mode: LoadedMode) -> Iterator[FindingText]:
    if _find_cases(data.sample, lambda graded: graded.result.label == "crashed_on_response"):
        remedy = _build_crash_remedy(data, mode)
    else:
        remedy = remedies.build_more_trials_remedy(mode, data.sample, data.floor, "Correct the cause")
    yield FindingText(_explain_undecided(data, "inconclusive"), remedy)


def describe_missing_usage(data: Quality, mode: LoadedMode) -> Iterator[FindingText]:
    ids = list(_find_cases(data.sample, lambda graded: {"cost_usd", "latency_ms"} & {*graded.result.missing_fields}))
    yield FindingText(
        f"For {data.sample.model}, cost or latency was not recorded for {format_list(ids)}, and a grader caps it."
    )


def format_slice_result(result: SliceResult) -> str:
    scope, rate = " in its newest trials" * result.is_newest, format_percent(result.pass_rate)
    if result.histogram and not _has_mixed_cases(result.histogram):
        return f"{result.successes:,g} of {format_count(int(result.case_count), 'case')} ({rate}){scope}"
    return f"{rate} of the trials on {format_count(ceil(result.case_count - TOLERANCE), 'case')}{scope}"


def describe_failing_slices(data: Quality, mode: LoadedMode) -> Iterator[FindingText]:
    for result in data.failing_slices:
        definition, floor, model = result.definition, result.definition.floor or 0.0, data.sample.model
        is_precision = definition.group_by.startswith("precision.")
        if not result.case_count:
            cause = f"{model} never predicts {definition.value}" if is_precision else "no case that counts is in it"
            remedy = "Add cases for it, or correct its name in the spec."
            text = FindingText(f"The slice {definition.name} is empty: {cause}.", remedy, definition.subject)
            yield _add_crashes(text, data, mode, "slice_below_floor")
            continue
        summary = f"passes {format_slice_result(result)}"
        if is_precision:
            cases = format_count(round(result.case_count) or 1, "case")
            summary = f"predicts {definition.value} with a precision of {format_percent(result.pass_rate)} over {cases}"
        needed = count_cases_needed(result.successes, result.case_count, floor)
        text = FindingText(
            f"In the slice {definition.name}, {model} {summary}. The lower bound, "
            f"{format_percent(result.lower_bound)}, is under the slice's floor of {format_percent(floor)}.",
            f"Add {format_count(needed, 'more distinct case')} to the slice at this rate."
            if needed and needed <= remedies.MAX_SUGGESTED_CASES
            else None,
            definition.subject,
        )
        yield _add_crashes(text, data, mode, "slice_below_floor")


def describe_majority_baseline(data: Quality, mode: LoadedMode) -> Iterator[FindingText]:
    for result in data.failing_minorities:
        group_by, value, _, floor = result.definition
        has_bound = result.case_count >= MIN_MINORITY_CASES
        measure = f"The lower bound, {format_percent(result.lower_bound)}," if has_bound else "That"
        yield FindingText(
            f"Always answering {value} for {group_by} would clear the floor. Of the cases with another value, "
            f"{data.sample.model} passes {format_slice_result(result)}. "
            f"{measure} is under {format_percent(floor or 0)}.",
            subject=result.definition.subject,
        )


def _explain_labelled_failures(data: Quality) -> str:
    prefix = f"The judge passes trials of {data.sample.model} that are labelled as failing. With those as failures, "
    if data.labelled_bound is not None:
        bound, floor = format_percent(data.labelled_bound), format_percent(data.floor)
        return f"{prefix}its lower bound is {bound}, under the floor of {floor}."
    result = data.labelled_slices[0]
    group_by, value, _, slice_floor = result.definition
    is_declared = any(result.definition == other.definition for other in data.sample.declared_slices)
    return (
        f"{prefix}it passes {format_slice_result(result)} {'in' if is_declared else 'outside'} the slice "
        f"{group_by}={value}, too few for the floor of {format_percent(slice_floor or 0.0)}."
    )


def _explain_detection_rate(data: Quality, calibration: JudgeCalibration, *, is_own: bool) -> str:
    """`is_own` limits the labels to those of the model's own answers."""
    bound, model = data.lower_bound, data.sample.model
    failing_count = calibration.own_failing_count if is_own else calibration.failing_count
    detected_count = calibration.own_detected_count if is_own else calibration.detected_count
    message = (
        f"The judge fails {detected_count:,} of {format_count(failing_count, 'answer')}{f' of {model}' * is_own} that "
        f"are labelled as failing. {model} has a lower bound of {format_percent(bound)}"
        f"{' in its newest trials' * (bound < data.statistics.lower_bound)}"
    )
    if calibration.can_correct and not is_own:
        corrected_floor = format_percent(calibration.correct_floor(data.floor))
        return f"{message}, and the floor corrected for the judge is {corrected_floor}."
    required = format_percent(calibration.compute_required_rate(bound, data.floor))
    return f"{message}, which holds only if the judge detects {required} of bad answers."


def describe_unreliable_judge(data: Quality, mode: LoadedMode) -> Iterator[FindingText]:
    calibration = data.sample.calibration
    assert calibration
    if not calibration.is_sufficient(data.lower_bound, data.floor):
        message = _explain_detection_rate(data, calibration, is_own=False)
    elif data.labelled_bound is not None or data.labelled_slices:
        advice = "Read those answers, and improve the prompt or the model. Also improve the judge's rubric or model."
        yield FindingText(_explain_labelled_failures(data), advice)
        return
    else:
        message = _explain_detection_rate(data, calibration, is_own=True)
    remedy: Remedy | None = None
    if calibration.pending_count:
        prefix = (
            f"The judge has not scored {calibration.pending_count:,} of the labelled answers, which count as missed. "
        )
        remedy = remedies.build_run_remedy(remedies.build_sample_command(mode, data.sample), prefix)
    yield FindingText(message, remedy)


def describe_failed_audit(data: Quality, mode: LoadedMode) -> Iterator[FindingText]:
    audit = data.sample.failed_audit
    assert audit
    command, prefix = (*remedies.build_sample_command(mode, data.sample), "--fresh"), ""
    if data.quality_codes:
        command += ("--no-early-stop",)
        prefix = "The audit's failures count until they expire or the request changes. Many passes can outweigh them. "
    yield FindingText(
        f"In the audit of {audit.started_at[:10]}, {data.sample.model} failed {len(audit.failed_ids):,} of "
        f"{format_count(audit.case_count, 'new trial')} ({format_list(audit.failed_ids)}). That contradicts its "
        "earlier trials, which no longer count.",
        remedies.build_run_remedy(command, prefix),
    )
