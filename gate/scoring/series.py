"""A series is a sample with the thresholds that apply to it. A series source builds them from one kind of evidence."""

from collections.abc import Callable, Collection, Sequence
from datetime import date
from functools import cache, cached_property
from typing import NamedTuple, Protocol, Self

from gate.core.trial import SPEC_SOURCE
from gate.scoring.eligibility import Eligibility, Thresholds, evaluate_eligibility
from gate.scoring.sample import Sample, SampleStatistics


def add_days(day: date, day_count: int) -> date:
    """Clamp the result to the range of `date`."""
    return date.fromordinal(min(max(1, day.toordinal() + day_count), date.max.toordinal()))


def is_future_date(iso_date: str, today: date | None) -> bool:
    """Allow one day, for time zones and clock skew."""
    return today is not None and iso_date > add_days(today, 1).isoformat()


class DateWindow(NamedTuple):
    """The ISO dates whose trials count, and the date on which `known_failing` marks are evaluated."""

    oldest: str
    newest: str
    day: date

    @classmethod
    def from_max_age(cls, day: date, max_age_days: int) -> Self:
        return cls(add_days(day, -max_age_days).isoformat(), day.isoformat(), day)

    def contains(self, timestamp: str) -> bool:
        return self.oldest <= timestamp[:10] <= self.newest


class Series(Sample, frozen=True, kw_only=True):
    """Immutable: its eligibility is derived from its fields."""

    thresholds: Thresholds
    is_sufficient_with_expired: bool = False  # whether the expired trials would supply what is missing

    @cached_property
    def eligibility(self) -> Eligibility:
        return evaluate_eligibility(self, self.thresholds)

    @property
    def statistics(self) -> SampleStatistics:
        return self.eligibility.statistics

    @property
    def reasons(self) -> tuple[str, ...]:
        return self.eligibility.reasons

    @property
    def is_eligible(self) -> bool:
        return not self.eligibility.violations

    @property
    def corrected_floor(self) -> float:
        return self.correct_floor(self.thresholds.minimum_quality)

    @property
    def has_only_expiry_reasons(self) -> bool:
        """Expiry removes trials from a spec's cases, and whole cases from imported results."""
        partial_code = "incomplete_evidence" if self.source == SPEC_SOURCE else "insufficient_evidence"
        return bool(self.reasons) and {"stale_evidence", partial_code}.issuperset(self.reasons)

    @property
    def is_expired(self) -> bool:
        """Whether the model is ineligible only because trials have expired."""
        return self.is_sufficient_with_expired and self.has_only_expiry_reasons


class SeriesSource(Protocol):
    """One kind of evidence for one mode: spec trials, imported trials, or daily counts of production outcomes."""

    def list_models(self) -> Collection[str]: ...

    def list_dates(self, model: str) -> Collection[str]:
        """Return the ISO dates of the evidence for `model`."""

    def build_series(self, model: str, window: DateWindow) -> Sequence[Series]: ...


class CachedSource:
    """A SeriesSource that memoizes another, for a process that evaluates the same evidence repeatedly."""

    def __init__(self, source: SeriesSource) -> None:
        self.list_models = source.list_models
        self.list_dates: Callable[..., Collection[str]] = cache(source.list_dates)
        self.build_series: Callable[..., Sequence[Series]] = cache(source.build_series)
