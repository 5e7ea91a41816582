"""Build the report's row for each model and series."""

from collections import Counter
from collections.abc import Sequence

from gate.checks.case_changes import rank_case_worst_first, select_representative_trial
from gate.config.project import LoadedMode
from gate.core.codes import CODES
from gate.core.report import FailingCase, Finding, ModelRow, Role, SliceRow
from gate.core.statistics import compute_any_pass_probability, compute_selection_bound, count_cases_needed
from gate.core.trial import SPEC_SOURCE
from gate.scoring.assessment import Assessment
from gate.scoring.sample import (
    CaseResult,
    SliceResult,
    compute_pass_at_k,
    compute_statistics,
    compute_with_unsettled_passed,
)
from gate.scoring.series import Series

MAX_FAILING_CASES = 25
# A mode without a spec has no k. If every case ran this often, pass^k is displayed, but no rule reads it.
_DISPLAYED_K = 3


def build_model_rows(assessment: Assessment, candidate_count: int, findings: Sequence[Finding]) -> list[ModelRow]:
    """A deciding row also lists those blockers among `findings` that reject its model."""
    rows = []
    blockers = [finding for finding in findings if finding.level == "blocker" and CODES[finding.code].rejects_model]
    for model, (deciding, *others) in assessment.series_by_model.items():
        codes = [finding.code for finding in blockers if finding.model == model]
        rows.append(_build_row(assessment, deciding, candidate_count, codes, is_deciding=True))
        codes = ["advisory_only"] if assessment.mode.spec else []
        rows += [_build_row(assessment, series, candidate_count, codes, is_deciding=False) for series in others]
    return rows


def _get_role(mode: LoadedMode, model: str) -> Role:
    roles: dict[str, Role] = {candidate.model: "challenger" for candidate in mode.settings.challengers}
    roles |= {candidate.model: "alternate" for candidate in mode.settings.alternates}
    roles[mode.settings.model] = "model"
    return roles.get(model, "unlisted") if mode.is_adopted else "unlisted"


def _build_failing_case(case: CaseResult) -> FailingCase:
    result = select_representative_trial(case).result
    return FailingCase(
        id=case.id,
        passed=case.counts.pass_count,
        decided=case.counts.decided_count,
        label=result.label,
        reason=result.reason,
        known_failing=case.is_known_failing,
    )


def _build_slice_row(result: SliceResult) -> SliceRow:
    group_by, value, _, floor = result.definition
    bound = result.lower_bound if result.case_count else None
    return SliceRow(
        group_by=group_by,
        value=value,
        cases=result.case_count,
        successes=result.successes,
        lower_bound=bound,
        minimum_quality=floor,
    )


def _compute_pass_at_k(series: Series, k: int) -> float | None:
    """Imported cases have any number of trials, so average over each draw of `k` of them."""
    if series.source == SPEC_SOURCE:
        return compute_pass_at_k(series.histogram)
    decided = ((counts, count) for counts, count in series.histogram.items() if counts.decided_count)
    total = sum(count * compute_any_pass_probability(c.pass_count, c.decided_count, k) for c, count in decided)
    return total / series.statistics.case_count


def _build_row(
    assessment: Assessment, series: Series, candidate_count: int, codes: list[str], *, is_deciding: bool
) -> ModelRow:
    mode, slices = (
        assessment.mode,
        [*series.declared_slices, *series.precisions, *assessment.list_automatic_slices(series)],
    )
    statistics, histogram, cases = series.statistics, series.histogram, series.cases.values()
    case_count, successes, _ = statistics
    attempted = [case for case in series.counted_cases if case.trials]
    verdicts = Counter([graded.result.verdict for case in attempted for graded in case.trials])
    failing = [c for c in cases if c.counts.decided_count > c.counts.pass_count + c.counts.unsettled_count]
    k = mode.spec.settings.k if mode.spec else _DISPLAYED_K
    has_repeats = series.source == SPEC_SOURCE or (
        case_count > 0 and "" not in series.cases and all(c.decided_count >= k for c in histogram if c.decided_count)
    )
    best, cost, call_count = (
        compute_with_unsettled_passed(histogram),
        series.usage.mean_cost_usd,
        mode.settings.monthly_calls,
    )
    return ModelRow(
        model=series.model,
        source=series.source,
        role=_get_role(mode, series.model),
        deciding=is_deciding,
        cases=case_count,
        cases_attempted=sum([case.counts.case_count for case in attempted]),
        trials=verdicts.total(),
        passed=verdicts["pass"],
        failed=verdicts["fail"],
        undecided=verdicts["undecided"],
        successes=successes,
        successes_max=best.successes,
        pass_rate=statistics.pass_rate,
        lower_bound=statistics.lower_bound if case_count else None,
        upper_bound=best.upper_bound if case_count else None,
        selection_bound=compute_selection_bound(successes, case_count, candidate_count) if case_count else None,
        corrected_floor=series.corrected_floor if series.calibration and series.calibration.can_correct else None,
        k=k if has_repeats else None,
        pass_at_k=_compute_pass_at_k(series, k) if has_repeats else None,
        pass_hat_k=compute_statistics(histogram, k).pass_hat_k if has_repeats else None,
        mean_score=series.mean_score,
        mean_cost_usd=cost,
        mean_latency_ms=series.usage.mean_latency_ms,
        monthly_cost_usd=None if cost is None or call_count is None else cost * call_count,
        eligible=series.is_eligible and not codes,
        reasons=list(dict.fromkeys([*series.reasons, *codes])),
        cases_needed=count_cases_needed(successes, case_count, series.corrected_floor),
        failing=[_build_failing_case(case) for case in sorted(failing, key=rank_case_worst_first)[:MAX_FAILING_CASES]],
        failing_cases=len(failing),
        slices=[_build_slice_row(result) for result in slices],
    )
