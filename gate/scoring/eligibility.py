"""The eligibility rules. The check, the proposal, the router, the lock file and the service all evaluate `RULES`."""

from collections.abc import Callable, Iterator
from functools import partial
from math import log
from typing import NamedTuple, Self

from gate.core.codes import CODES
from gate.core.report import FindingText, Remedy
from gate.core.statistics import compute_log_bayes_factor, is_at_least, is_at_most
from gate.core.text import format_percent, format_usd
from gate.scoring import messages
from gate.scoring.quality import Quality
from gate.scoring.sample import Sample, SampleStatistics, compute_with_unsettled_passed
lazy from gate.config.project import LoadedMode

MIN_VETO_CASES = 20
LOG_VETO_BAYES_FACTOR = log(100)  # a model at the floor is ever vetoed at most 1% of the time


class Thresholds(NamedTuple):
    """The settings that the rules compare a sample with. None disables a rule."""

    minimum_quality: float
    k: int | None = None  # None for imported results, where one decided trial for each case is enough
    consistency_floor: float | None = None
    is_consistency_explicit: bool = False  # the default floor is tested for significance; an explicit one is not
    minimum_score: float | None = None
    max_cost_usd: float | None = None
    max_latency_ms: float | None = None

    @classmethod
    def from_mode(cls, mode: LoadedMode) -> Self:
        """Copy each setting of `mode` that has the name of a threshold."""
        return cls(**{name: value for name, value in mode.settings if name in cls._fields})

    @classmethod
    def from_spec(cls, mode: LoadedMode) -> Self:
        assert mode.spec
        spec = mode.spec.settings
        baseline = spec.baseline.mean_score if spec.baseline else None
        score = None if baseline is None else baseline - spec.drift_tolerance
        return cls.from_mode(mode)._replace(
            k=spec.k,
            consistency_floor=mode.consistency_floor,
            is_consistency_explicit=spec.consistency_floor is not None,
            minimum_score=score,
        )


class RuleInput(Quality):
    """A sample and its thresholds, with the intermediate results that several rules share."""

    thresholds: Thresholds


type Describer = Callable[[RuleInput, LoadedMode], Iterator[FindingText]]


class Rule(NamedTuple):
    """One condition that makes a model ineligible."""

    code: str  # a key of CODES
    is_violated: Callable[[RuleInput], object]  # truthy if the model is ineligible
    describe: Describer  # yields at least one


def _awaits_round(data: RuleInput) -> bool:
    """Part of a round must not approve a model. Missing trials and clear failures have their own blockers."""
    is_open = set(data.quality_codes) <= {"insufficient_evidence"} and not data.sample.forbidden_call_count
    return data.sample.unfinished_round is not None and data.is_complete and is_open


def _has_drifted(data: RuleInput) -> bool:
    minimum = data.thresholds.minimum_score
    return data.is_complete and minimum is not None and not is_at_least(data.sample.mean_score or 0.0, minimum)


def _describe_drift(data: RuleInput, mode: LoadedMode) -> Iterator[FindingText]:
    yield FindingText(
        f"{data.sample.model} has a mean score of {data.sample.mean_score or 0:.3f}; "
        f"the baseline less drift_tolerance is {data.thresholds.minimum_score or 0:.3f}."
    )


def _list_unmet_caps(data: RuleInput, *, is_measured: bool) -> list[str]:
    """Describe each mean that exceeds its cap or, unless `is_measured`, each capped mean that is unknown."""
    usage = data.sample.usage
    caps = (
        ("cost", usage.complete_cost_usd, data.thresholds.max_cost_usd, format_usd, format_usd),
        ("latency", usage.complete_latency_ms, data.thresholds.max_latency_ms, "{:,.0f} ms".format, "{:,g} ms".format),
    )
    return [
        f"mean {name} is {'unknown' if mean is None else format_mean(mean)}, and the cap is {format_cap(cap)}"
        for name, mean, cap, format_mean, format_cap in caps
        if data.is_complete and cap is not None
        if (mean is not None and not is_at_most(mean, cap) if is_measured else mean is None)
    ]


def _build_cap_rule(code: str, *, is_measured: bool) -> Rule:
    list_caps = partial(_list_unmet_caps, is_measured=is_measured)
    return Rule(
        code,
        list_caps,
        lambda data, mode: iter([FindingText(f"For {data.sample.model}, {'; '.join(list_caps(data))}.")]),
    )


def _find_veto(data: RuleInput) -> tuple[Sample, SampleStatistics] | None:
    """Return another source that is significantly under the floor, even if its unsettled trials passed."""
    for other in data.sample.other_samples:
        best = compute_with_unsettled_passed(other.histogram)
        # Production outcomes are tested after each arrival, where a fixed-sample bound would reject good models.
        is_fixed_sample = not other.is_production and best.case_count >= MIN_VETO_CASES
        if compute_log_bayes_factor(best.successes, best.case_count, data.floor) >= LOG_VETO_BAYES_FACTOR or (
            is_fixed_sample and not is_at_least(best.upper_bound, data.floor)
        ):
            return other, best
    return None


def _describe_veto(data: RuleInput, mode: LoadedMode) -> Iterator[FindingText]:
    for other, best in filter(None, [_find_veto(data)]):
        yield FindingText(
            f"In {other.source}, {other.model} passes at most {messages.format_successes(best)} "
            f"({format_percent(best.pass_rate or 0)}), significantly under the floor of {format_percent(data.floor)}."
        )


def describe_future_date(future_date: str) -> FindingText:
    message = f"The mode has evidence dated {future_date}, which is in the future."
    return FindingText(
        message, Remedy(CODES["evidence_future_dated"].advice, ("gate", "db", "prune")), is_about_model=False
    )


def describe_tampered_file(path: str) -> FindingText:
    message = f"{path} is not as it was written for this mode, so its trials cannot be trusted."
    return FindingText(message, subject=f"file:{path.rpartition('/')[2]}", file=path, is_about_model=False)


def _build_quality_rule(code: str, describe: Describer) -> Rule:
    return Rule(code, lambda data: code in data.quality_codes, describe)


def _build_gap_rule(code: str, describe: Describer) -> Rule:
    return Rule(code, lambda data: code in data.gap_codes, describe)


# Violations are reported in this order.
RULES = [
    Rule("forbidden_tool", lambda data: data.sample.forbidden_call_count, messages.describe_forbidden_call),
    Rule("missing_trajectory", lambda data: data.sample.missing_trajectory_ids, messages.describe_missing_trajectory),
    _build_quality_rule("below_floor", messages.describe_bound),
    _build_quality_rule("insufficient_evidence", messages.describe_bound),
    _build_quality_rule("inconsistent", messages.describe_inconsistency),
    Rule("slice_below_floor", lambda data: data.failing_slices, messages.describe_failing_slices),
    Rule("majority_baseline", lambda data: data.failing_minorities, messages.describe_majority_baseline),
    _build_quality_rule("judge_unreliable", messages.describe_unreliable_judge),
    _build_gap_rule("evidence_not_reproduced", messages.describe_failed_audit),
    _build_gap_rule("no_evidence", messages.describe_no_evidence),
    _build_gap_rule("stale_evidence", messages.describe_stale_evidence),
    _build_gap_rule("incomplete_evidence", messages.describe_missing_trials),
    Rule("incomplete_evidence", _awaits_round, messages.describe_unfinished_round),
    _build_gap_rule("provider_unavailable", messages.describe_unavailable),
    _build_gap_rule("grader_failure", messages.describe_unjudged),
    _build_gap_rule("label_missing", messages.describe_unlabelled),
    _build_gap_rule("inconclusive", messages.describe_inconclusive),
    _build_gap_rule("usage_missing", messages.describe_missing_usage),
    Rule("quality_drift", _has_drifted, _describe_drift),
    _build_cap_rule("over_budget", is_measured=True),
    _build_cap_rule("usage_missing", is_measured=False),
    Rule("contradicted", _find_veto, _describe_veto),
    Rule(
        "evidence_tampered",
        lambda data: data.sample.tampered_paths,
        lambda data, mode: map(describe_tampered_file, data.sample.tampered_paths),
    ),
    Rule(
        "evidence_future_dated",
        lambda data: data.sample.future_date,
        lambda data, mode: iter([describe_future_date(data.sample.future_date)]),
    ),
]


class Eligibility(NamedTuple):
    statistics: SampleStatistics
    violations: tuple[Rule, ...]  # empty if the model is eligible
    reasons: tuple[str, ...]  # the distinct codes of `violations`
    newest_statistics: SampleStatistics | None
    needs_extra_round: bool


def evaluate_eligibility(sample: Sample, thresholds: Thresholds) -> Eligibility:
    """Evaluate every rule. Raise LookupError for a code that is unknown, or that no rule reports."""
    data = RuleInput(sample, thresholds)
    violations = tuple([rule for rule in RULES if rule.is_violated(data)])
    reasons = tuple(dict.fromkeys([rule.code for rule in violations]))
    for code in (*reasons, *data.gap_codes, *data.quality_codes):
        if code not in CODES or code not in reasons:
            raise LookupError(f"the blocker code {code!r} is missing from CODES or from RULES")
    return Eligibility(data.statistics, violations, reasons, data.newest_statistics, data.needs_extra_round)
