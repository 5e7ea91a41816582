"""Everything that one mode's evidence shows about its models on one day."""

from collections.abc import Sequence
from datetime import date
from functools import cached_property
from typing import Self

from msgspec.structs import replace

from gate.config.project import LoadedMode
from gate.core.statistics import compute_selection_bound, is_at_least
from gate.core.trial import SPEC_SOURCE, Evidence
from gate.scoring.eligibility import Thresholds
from gate.scoring.grading import GradeCache
from gate.scoring.imported_series import ImportedSource
from gate.scoring.sample import SliceResult
from gate.scoring.series import DateWindow, Series, SeriesSource, add_days, is_future_date
from gate.scoring.spec_series import SpecSource


def _rank_deciding_first(series: Series) -> tuple[bool, int, bool, bool, float, str]:
    """Prefer the spec, then the most cases, then exact counts, then the weaker: of many prompts, one is lucky."""
    case_count, successes, _ = series.statistics
    is_imported = series.source != SPEC_SOURCE
    return is_imported, -case_count, series.has_unsettled_trials, series.is_eligible, successes, series.source


class Assessment:
    def __init__(
        self,
        mode: LoadedMode,
        evidence: Evidence,
        day: date,
        sources: Sequence[SeriesSource],
        today: date | None = None,
    ) -> None:
        """`day` is the date to evaluate. `today` is the clock's date, without which no date counts as in the future."""
        self.mode, self.evidence, self.day, self.sources, self.today = mode, evidence, day, sources, today
        self.window = DateWindow.from_max_age(day, mode.settings.max_age_days)
        self.spec_source = next((source for source in sources if isinstance(source, SpecSource)), None)
        latest_date = max((*self.list_dates(model) for model in self.list_models()), default="") if today else ""
        self.future_date = latest_date if is_future_date(latest_date, today) else ""
        self._automatic_slices: dict[Series, list[SliceResult]] = {}  # a Series hashes by identity

    @classmethod
    def from_evidence(
        cls,
        mode: LoadedMode,
        evidence: Evidence,
        day: date,
        base_mode: LoadedMode | None = None,
        cache: GradeCache | None = None,
        today: date | None = None,
    ) -> Self:
        sources: list[SeriesSource] = [ImportedSource(mode, evidence.trials)]
        sources += [SpecSource(mode, evidence.trials, base_mode, cache)] if mode.spec else []
        return cls(mode, evidence, day, sources, today)

    def build_series(self, model: str, window: DateWindow) -> list[Series]:
        """Return the series that decides the eligibility of `model`, then its others that have current trials."""
        all_series = [*source.build_series(model, window) for source in self.sources]
        if not all_series:
            all_series = [Series(histogram={}, model=model, source="none", thresholds=Thresholds.from_mode(self.mode))]
        deciding, *others = sorted(all_series, key=_rank_deciding_first) if all_series[1:] else all_series
        others = [series for series in others if series.histogram]
        if others or self.evidence.tampered_paths or self.future_date:
            paths = self.evidence.tampered_paths
            deciding = replace(deciding, other_samples=others, tampered_paths=paths, future_date=self.future_date)
        if not self.mode.spec and window.oldest and deciding.has_only_expiry_reasons:
            is_sufficient = self.build_series(model, window._replace(oldest=""))[0].is_eligible
            deciding = replace(deciding, is_sufficient_with_expired=is_sufficient)
        return [deciding, *others]

    def list_models(self) -> list[str]:
        """Return the models that have any evidence, sorted."""
        return sorted({*source.list_models() for source in self.sources})

    def list_dates(self, model: str) -> set[str]:
        return {*source.list_dates(model) for source in self.sources}

    @cached_property
    def series_by_model(self) -> dict[str, list[Series]]:
        """The models that the policy lists, then any other that has current trials."""
        listed = [candidate.model for candidate in self.mode.settings.candidates] if self.mode.is_adopted else []
        series_by_model = {model: self.build_series(model, self.window) for model in listed}
        for model in self.list_models():
            if model not in listed and any(map(self.window.contains, self.list_dates(model))):
                all_series = self.build_series(model, self.window)
                if any(case.trials for series in all_series for case in series.cases.values()):
                    series_by_model[model] = all_series
        return series_by_model

    def get_deciding_series(self, model: str) -> Series:
        return (self.series_by_model.get(model) or self.build_series(model, self.window))[0]

    @property
    def approved_series(self) -> list[Series]:
        approved = self.mode.settings.approved if self.mode.is_adopted else []
        return [self.get_deciding_series(candidate.model) for candidate in approved]

    def list_automatic_slices(self, series: Series) -> list[SliceResult]:
        """Return the results of the slices that have no floor, and that have a decided trial in `series`."""
        if series not in self._automatic_slices:
            slices = self.spec_source.slices.automatic if self.spec_source and series.source == SPEC_SOURCE else []
            results = (SliceResult.from_cases(item, series.cases) for item in slices)
            self._automatic_slices[series] = [result for result in results if result.case_count]
        return self._automatic_slices[series]

    def count_candidates(self, current_model: str | None) -> int:
        """Count the models other than `current_model` that have a decided trial."""
        others = (all_series for model, all_series in self.series_by_model.items() if model != current_model)
        return sum(any(series.statistics.case_count for series in all_series) for all_series in others)

    def meets_selection_bound(self, series: Series, candidate_count: int) -> bool:
        bound = compute_selection_bound(series.statistics.successes, series.statistics.case_count, candidate_count)
        return is_at_least(bound, series.corrected_floor)

    def get_expiry_dates(self, model: str) -> list[date]:
        """Return each first date on which some evidence of `model`, or a `known_failing` mark, no longer counts."""
        dates = [date.fromisoformat(day) for day in self.list_dates(model) if day <= self.window.newest]
        tasks = self.mode.spec.marked_tasks if self.mode.spec else ()
        marks = {add_days(task.known_failing.expires, 1) for task in tasks if task.known_failing}
        return sorted(marks | {add_days(day, self.mode.settings.max_age_days + 1) for day in dates})

    def build_series_as_of(self, model: str, day: date) -> list[Series]:
        """Return the series of `model` with today's trials, aged as on `day`."""
        window = DateWindow.from_max_age(day, self.mode.settings.max_age_days)
        return self.build_series(model, window._replace(newest=self.window.newest))

    def find_last_eligible_date(self, model: str, horizon: date = date.max) -> date | None:
        """Return the last date on which `model` stays eligible with no new trials, or None if after `horizon`."""
        for expiry_date in self.get_expiry_dates(model):
            last_date = add_days(expiry_date, -1)
            if self.day <= last_date <= horizon and not self.build_series_as_of(model, expiry_date)[0].is_eligible:
                return last_date
        return None
