"""Aggregate a model's trials into cases, and the cases into the statistics that the eligibility rules read."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property, lru_cache
from math import fsum, inf, sqrt
from operator import attrgetter
from typing import NamedTuple, Self

from msgspec import Struct

from gate.core.statistics import Z_99, compute_mean, compute_pass_hat_k, compute_wilson_interval
from gate.core.trial import MODEL_FAULTS, PRODUCTION_PREFIX, ToolCall, Trial
from gate.scoring.calibration import JudgeCalibration
lazy from gate.scoring.grading import GradedTrial


class CaseCounts(NamedTuple):
    """The trial counts of one case. The lock file serializes them in this field order."""

    pass_count: int
    decided_count: int
    newest_count: int = 0  # the decided trials among the newest k
    newest_pass_count: int = 0
    missing_trial_count: int = 0  # decided trials that the case still needs
    error_count: int = 0  # undecided trials; the bound must also clear with them counted as failures
    unsettled_count: int = 0  # decided trials that may have passed, and are not counted as passes
    case_count: int = 1  # above 1 for a pool of imported records that name no case


type CaseHistogram = Mapping[CaseCounts, int]  # the number of cases that have each CaseCounts


def compute_pass_rates(case_counts: Mapping[str, CaseCounts]) -> dict[str, float]:
    return {key: counts.pass_count / counts.decided_count for key, counts in case_counts.items()}


@lru_cache(maxsize=4096)
def aggregate_trials(passes: tuple[bool, ...], k: int) -> CaseCounts:
    """Count one case's decided trials. `passes` is oldest first, and the case needs `k`."""
    return CaseCounts(sum(passes), len(passes), min(k, len(passes)), sum(passes[-k:]), max(0, k - len(passes)))


# A Struct or NamedTuple evaluates its annotations. The alias defers the import, which a lock file's Router avoids.
type GradedTrials = Sequence[GradedTrial]


def get_next_repeat_timeout(trials: Sequence[Trial]) -> float | None:
    """Return twice the longest limit under which a repeat timed out. Slow answers are then graded, and not redrawn."""
    limits = [trial.timeout_seconds or inf for trial in trials if trial.is_repeat and trial.fault == "timeout"]
    return 2 * max(limits) if limits else None


class CaseResult(Struct, frozen=True, gc=False):
    """One model's current trials of one case."""

    key: str  # Case.input, or the name of an imported case
    id: str
    trials: GradedTrials  # oldest first
    counts: CaseCounts
    required_trial_count: int = 1
    is_known_failing: bool = False  # reported, but excluded from the statistics
    had_forbidden_call: bool = False  # under an earlier request
    score: float | None = None  # the mean of the newest k decided trials
    fallback_trajectory: tuple[ToolCall, ...] | None = None  # recorded; graded for live trials that have none
    repeat_trial_count: int = 0  # trials that would complete the one repeat after the case's timeouts or rejections
    has_recurring_rejections: bool = False  # its repeat also had a rejection, and they still count
    pending_draw_count: int = 0  # stored draws that must still replay; included in `required_trial_count`
    has_cleared_errors: bool = True  # none of its timeouts or rejections still counts against the bound

    @property
    def pass_rate(self) -> float | None:
        return self.counts.pass_count / self.counts.decided_count if self.counts.decided_count else None

    @property
    def next_repeat_timeout(self) -> float | None:
        """The `--timeout` that allows another repeat, if the case also timed out in its last one."""
        return None if self.repeat_trial_count else get_next_repeat_timeout([graded.trial for graded in self.trials])

    @property
    def is_incomplete(self) -> bool:
        """A `known_failing` mark does not exempt a case that had a forbidden call."""
        return bool(self.counts.missing_trial_count) and (self.had_forbidden_call or not self.is_known_failing)


class Usage(NamedTuple):
    """Mean cost and latency. A mean that omits some cases is reported, but cannot satisfy a cap."""

    mean_cost_usd: float | None = None
    mean_latency_ms: float | None = None
    has_all_costs: bool = True
    has_all_latencies: bool = True

    @property
    def complete_cost_usd(self) -> float | None:
        return self.mean_cost_usd if self.has_all_costs else None

    @property
    def complete_latency_ms(self) -> float | None:
        return self.mean_latency_ms if self.has_all_latencies else None


def compute_usage(cases: Collection[CaseResult]) -> Usage:
    """Average the cost and latency of the decided trials of `cases`."""
    decided = [graded for case in cases for graded in case.trials if graded.result.verdict != "undecided"]
    costs = [graded.cost_usd for graded in decided if graded.cost_usd is not None]
    latencies = [graded.trial.latency_ms for graded in decided if graded.trial.latency_ms is not None]
    return Usage(
        compute_mean(costs),
        compute_mean(latencies),
        len(costs) == len(decided) or not any(_lacks_usage(case, attrgetter("cost_usd")) for case in cases),
        len(latencies) == len(decided) or not any(_lacks_usage(case, attrgetter("trial.latency_ms")) for case in cases),
    )


def _lacks_usage(case: CaseResult, get_value: Callable[[GradedTrial], float | None]) -> bool:
    """A refusal that arrives as an HTTP error has no usage to report, so a case with only those lacks none."""
    decided = [graded for graded in case.trials if graded.result.verdict != "undecided"]
    has_answer = any(graded.trial.fault not in MODEL_FAULTS for graded in decided)
    return has_answer and all(get_value(graded) is None for graded in decided)


class SampleStatistics(NamedTuple):
    case_count: int
    successes: float  # the sum of the cases' pass rates
    pass_hat_k: float | None  # over the cases that have k decided trials

    @property
    def pass_rate(self) -> float | None:
        return self.successes / self.case_count if self.case_count else None

    @property
    def lower_bound(self) -> float:
        return compute_wilson_interval(self.successes, self.case_count)[0]

    @property
    def upper_bound(self) -> float:
        return compute_wilson_interval(self.successes, self.case_count)[1]


class Slice(NamedTuple):
    """A subset of a spec's cases."""

    group_by: str  # tags.NAME, gold.FIELD, gold, or precision.FIELD
    value: str
    keys: Collection[str]  # `Case.input`
    floor: float | None = None  # None for an automatic slice

    @property
    def name(self) -> str:
        return f"{self.group_by}={self.value}"

    @property
    def key(self) -> tuple[str, str]:
        """Equal for one slice in two revisions of a spec."""
        return self.group_by, self.value.casefold()

    @property
    def subject(self) -> str:
        return f"slice:{self.name}"


class SliceResult(NamedTuple):
    definition: Slice
    histogram: CaseHistogram
    case_count: float  # fractional for a precision
    successes: float
    is_newest: bool = False  # the figures are those of each case's newest k trials

    @classmethod
    def from_cases(cls, definition: Slice, cases: Mapping[str, CaseResult]) -> Self:
        histogram = Counter([case.counts for key in definition.keys if not (case := cases[key]).is_known_failing])
        return cls(definition, histogram, *compute_statistics(histogram, None)[:2])

    def with_statistics(self, statistics: SampleStatistics, *, is_newest: bool = False) -> Self:
        return self._replace(
            histogram={}, case_count=statistics.case_count, successes=statistics.successes, is_newest=is_newest
        )

    @property
    def pass_rate(self) -> float:
        return self.successes / self.case_count if self.case_count else 0.0

    @property
    def lower_bound(self) -> float:
        return compute_wilson_interval(self.successes, self.case_count)[0]


class FailedAudit(NamedTuple):
    started_at: str  # earlier trials no longer count
    case_count: int
    failed_ids: list[str]


class UnfinishedRound(NamedTuple):
    fresh_id: str
    missing_counts: dict[str, int]  # by `Case.input`


class Sample(Struct, frozen=True, kw_only=True, eq=False, dict=True):
    """One model's current evidence from one source: the input of every eligibility rule."""

    histogram: CaseHistogram
    model: str = ""
    source: str = ""
    cases: Mapping[str, CaseResult] = {}  # by key; empty if only counts are stored
    usage: Usage = Usage()
    gap_codes: Sequence[str] = ()  # why trials are missing, if they are
    error_codes: Sequence[str] = ()  # why the trials in `error_count` are undecided
    stale_reasons: Sequence[str] = ()  # why earlier trials do not count
    has_stale_recordings: bool = False
    has_outdated_recordings: bool = False  # the change modifies their request, and leaves them as they are
    forbidden_call_count: int = 0
    missing_trajectory_ids: Sequence[str] = ()
    mean_score: float | None = None
    declared_slices: Sequence[SliceResult] = ()
    precisions: Sequence[SliceResult] = ()
    minorities: Sequence[SliceResult] = ()  # the cases without a gold value that is frequent enough to clear the floor
    calibration: JudgeCalibration | None = None  # set if a judge decides trials
    # This sample with its trials that are labelled as failing counted as failures, if the graders pass any of them.
    with_labels_applied: Sample | None = None
    failed_audit: FailedAudit | None = None
    uses_replay: bool = False  # whether the mode has trials from `--replay`
    unfinished_round: UnfinishedRound | None = None  # set only if the model is ineligible without the round's trials
    other_samples: Sequence[Sample] = ()  # the model's other sources, which can veto it
    tampered_paths: Sequence[str] = ()
    future_date: str = ""  # the latest date of the mode's evidence, if it is ahead of the clock

    def correct_floor(self, floor: float) -> float:
        """Return `floor`, raised for the bad answers that the judge is known to pass."""
        return self.calibration.correct_floor(floor) if self.calibration else floor

    @cached_property
    def counted_cases(self) -> list[CaseResult]:
        return [case for case in self.cases.values() if not case.is_known_failing]

    @property
    def incomplete_cases(self) -> list[CaseResult]:
        return [case for case in self.cases.values() if case.is_incomplete]

    @property
    def case_counts(self) -> dict[str, CaseCounts]:
        """By key, for the counted cases that have a name and a decided trial."""
        return {case.key: case.counts for case in self.counted_cases if case.key and case.counts.decided_count}

    @property
    def pass_rates(self) -> dict[str, float]:
        return compute_pass_rates(self.case_counts)

    @property
    def has_live_trials(self) -> bool:
        return any(not graded.is_recording for case in self.cases.values() for graded in case.trials)

    @property
    def is_production(self) -> bool:
        return self.source.startswith(PRODUCTION_PREFIX)

    @property
    def has_unsettled_trials(self) -> bool:
        return any(counts.unsettled_count for counts in self.histogram)


def _summarize_rows(rows: list[tuple[int, int, int]], k: int | None) -> SampleStatistics:
    """Each row is a pass count, a trial count, and the number of cases that have them."""
    rows = [row for row in rows if row[1]]
    successes = fsum(cases * passes / trials for passes, trials, cases in rows)
    repeated = [row for row in rows if row[1] >= k] if k else []
    consistent = fsum(cases * compute_pass_hat_k(passes, trials, k or 1) for passes, trials, cases in repeated)
    pass_hat_k = consistent / total if (total := sum(row[2] for row in repeated)) else None
    return SampleStatistics(sum(row[2] for row in rows), successes, pass_hat_k)


def compute_statistics(histogram: CaseHistogram, k: int | None) -> SampleStatistics:
    return _summarize_rows([(c.pass_count, c.decided_count, n * c.case_count) for c, n in histogram.items()], k)


def compute_newest_statistics(histogram: CaseHistogram, k: int | None) -> SampleStatistics:
    return _summarize_rows([(c.newest_pass_count, c.newest_count, n * c.case_count) for c, n in histogram.items()], k)


def complete_with_passes(
    histogram: CaseHistogram, count_missing: Callable[[CaseCounts], int] = attrgetter("missing_trial_count")
) -> CaseHistogram:
    """Return the histogram if every missing trial passes. `count_missing` returns their number for one case."""
    completed = Counter[CaseCounts]()
    for counts, count in histogram.items():
        passes, decided, *_ = counts
        missing = count_missing(counts)
        completed[
            counts._replace(pass_count=passes + missing, decided_count=decided + missing, missing_trial_count=0)
        ] += count
    return completed


def compute_with_errors_failed(histogram: CaseHistogram) -> SampleStatistics:
    rows = [(c.pass_count, c.decided_count + c.error_count, n * c.case_count) for c, n in histogram.items()]
    return _summarize_rows(rows, None)


def compute_with_unsettled_passed(histogram: CaseHistogram) -> SampleStatistics:
    rows = [(c.pass_count + c.unsettled_count, c.decided_count, n * c.case_count) for c, n in histogram.items()]
    return _summarize_rows(rows, None)


def compute_pass_at_k(histogram: CaseHistogram) -> float | None:
    """Return the proportion of cases with a pass among their newest k trials."""
    case_count = sum(count for counts, count in histogram.items() if counts.newest_count)
    pass_count = sum(count for counts, count in histogram.items() if counts.newest_pass_count)
    return pass_count / case_count if case_count else None


def has_recent_drop(histogram: CaseHistogram) -> bool:
    """Test whether the newest trials are worse than a hypergeometric draw from all trials of each case.

    The level is one-sided 0.5%, because the test is repeated at every refresh.
    """
    deficit = variance = 0.0
    for counts, count in histogram.items():
        if (total := counts.decided_count) > (drawn := counts.newest_count):
            rate = counts.pass_count / total
            deficit += count * (drawn * rate - counts.newest_pass_count)
            variance += count * drawn * rate * (1 - rate) * (total - drawn) / (total - 1)
    return deficit > 0.5 + Z_99 * sqrt(variance)
