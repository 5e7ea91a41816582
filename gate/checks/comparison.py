"""Compare a mode in the change (the head) with the same mode on the base, and match their cases."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from math import fsum
from typing import NamedTuple

from msgspec.structs import replace as replace_struct

from gate.config.case_input import InputRenderer
from gate.config.project import Case, GradedTask, LoadedMode, LoadedSpec
from gate.config.spec import Spec
from gate.core.statistics import compute_paired_lower_bound, is_at_least
from gate.core.templates import list_placeholders
from gate.core.trial import Evidence, Trial
from gate.scoring.assessment import Assessment
from gate.scoring.grading import GradeCache
from gate.scoring.sample import CaseCounts, compute_pass_rates
from gate.scoring.series import DateWindow, Series, is_future_date

# With fewer shared cases, one or two would decide the comparison.
MIN_SHARED_CASES = 30


class PairedDifference(NamedTuple):
    """Two models, or two prompts, on the cases that they share."""

    shared_count: int
    mean: float  # new minus old
    lower_bound: float | None
    drift_tolerance: float
    max_regression: float | None

    @property
    def exceeds_tolerance(self) -> bool:
        return not is_at_least(self.mean, -self.drift_tolerance)

    @property
    def is_blocking(self) -> bool:
        bound, margin = self.lower_bound, self.max_regression
        misses_margin = margin is not None and (bound is None or not is_at_least(bound, -margin))
        return misses_margin or (self.exceeds_tolerance and self.shared_count >= MIN_SHARED_CASES)


def compare_pass_rates(mode: LoadedMode, new: Mapping[str, float], old: Mapping[str, float]) -> PairedDifference:
    """`new` and `old` are pass rates by case."""
    differences = [rate - old[key] for key, rate in new.items() if key in old]
    tolerance = mode.spec.settings.drift_tolerance if mode.spec else Spec.model_fields["drift_tolerance"].default
    mean, bound = (
        (fsum(differences) / len(differences), compute_paired_lower_bound(differences)) if differences else (0, None)
    )
    return PairedDifference(len(differences), mean, bound, tolerance, mode.settings.max_regression)


class BaseMode(NamedTuple):
    mode: LoadedMode | None  # None if the base does not have the mode
    evidence: Evidence = Evidence()
    imported: tuple[Trial, ...] = ()  # from the imported files, as the base has them


def _get_definition(mode: LoadedMode) -> tuple[object, ...]:
    spec = mode.spec
    # Compare a dump, because two pydantic models also differ when one sets a field to its default.
    return (
        mode.settings.model_dump(),
        mode.watch_hash,
        spec and (spec.settings, spec.system, spec.cases, spec.recordings),
    )


def _get_observation(trial: Trial) -> object:
    """Two imports of one file may differ in the values that they take from the time of import, such as the date."""
    return trial if trial.verdict is None else (trial.model, trial.source, trial.case, trial.verdict)


class Comparison:
    """A mode that both the base and the head have."""

    def __init__(self, head: Assessment, base: BaseMode) -> None:
        assert base.mode
        self.head, self.base_mode = head, base.mode
        self.window = DateWindow.from_max_age(head.day, base.mode.settings.max_age_days)
        # A newer run may replace a results file, but the file's failures must not disappear.
        head_ids = {trial.id for trial in head.evidence.trials} if base.imported else set()
        required = [trial for trial in base.imported if trial.verdict != "pass" or trial.id in head_ids]
        self.base_evidence = base.evidence.with_trials(required)
        head_cache = head.spec_source.cache if head.spec_source else None
        self.cache = GradeCache(base.mode.spec, head_cache) if base.mode.spec else None

    @cached_property
    def base_ids(self) -> set[str]:
        return {trial.id for trial in self.base_evidence.trials if trial.day >= self.window.oldest}

    @cached_property
    def _has_same_ids(self) -> bool:
        return self.base_ids == {trial.id for trial in self.head.evidence.trials if trial.day >= self.window.oldest}

    @cached_property
    def removed_trials(self) -> list[Trial]:
        removed_ids = set() if self._has_same_ids else self.base_ids - {trial.id for trial in self.head.evidence.trials}
        removed = [trial for trial in self.base_evidence.trials if trial.id in removed_ids] if removed_ids else []
        return [trial for trial in removed if not is_future_date(trial.day, self.head.today)]

    @cached_property
    def rewritten_trials(self) -> list[Trial]:
        """The trials whose id has other content on the base, as when a file is edited and renamed to its new hash."""
        base_trials = {trial.id: trial for trial in self.base_evidence.trials}
        return [
            trial
            for trial in self.head.evidence.trials
            if (old := base_trials.get(trial.id, trial)) is not trial and old != trial
            if trial.id in self.base_ids and _get_observation(trial) != _get_observation(old)
        ]

    @cached_property
    def has_same_definition(self) -> bool:
        return _get_definition(self.head.mode) == _get_definition(self.base_mode)

    @property
    def has_new_template(self) -> bool:
        """`input_template` is part of each case's input, so `LoadedMode.setup` does not reflect it."""
        head, base = self.head.mode.spec, self.base_mode.spec
        return bool(head and base and head.settings.input_template != base.settings.input_template)

    @property
    def has_same_watched_files(self) -> bool:
        return self.head.mode.accepts_watch_hash(self.base_mode.watch_hash)

    @property
    def has_new_request(self) -> bool:
        head, base = self.head.mode, self.base_mode
        has_same_setup = (
            base.setup in head.accepted_setups and base.settings.prompt_version == head.settings.prompt_version
        )
        return not (has_same_setup and self.has_same_watched_files) or self.has_new_template

    @cached_property
    def is_unchanged(self) -> bool:
        has_same_files = list(self.head.evidence.tampered_paths) == list(self.base_evidence.tampered_paths)
        return self.has_same_definition and has_same_files and self._has_same_ids and not self.rewritten_trials

    @cached_property
    def all_evidence(self) -> Evidence:
        return Evidence(self.base_evidence.with_trials(self.head.evidence.trials).trials)

    @cached_property
    def base(self) -> Assessment:
        return Assessment.from_evidence(self.base_mode, self.base_evidence, self.head.day, cache=self.cache)

    @cached_property
    def base_with_all_trials(self) -> Assessment:
        return Assessment.from_evidence(self.base_mode, self.all_evidence, self.head.day, cache=self.cache)

    @cached_property
    def _head_renderer(self) -> InputRenderer | None:
        spec = self.head.mode.spec
        return InputRenderer(spec.settings, list_placeholders(spec.system or "")) if spec else None

    def compute_head_input(self, task: GradedTask) -> str | None:
        """Return the `Case.input` of the base's `task` under the head's templates, or None if it lacks a variable."""
        try:
            return self._head_renderer.render_input(task)[1] if self._head_renderer else None
        except KeyError:
            return None

    @cached_property
    def matched_cases(self) -> dict[str, Case]:
        """By task id on the base: the head's case with the same input, under any id."""
        base, head = self.base_mode.spec, self.head.mode.spec
        pairs = base.tasks_by_id.values() if base else ()
        return {task.id: match for case, task in pairs if head and (match := self._match_case(head, case, task))}

    def _match_case(self, spec: LoadedSpec, case: Case, task: GradedTask) -> Case | None:
        if case.input in spec.cases:
            return spec.cases[case.input]
        if (head_input := self.compute_head_input(task)) is not None:
            return spec.cases.get(head_input)
        # The templates need a variable that `task` lacks. The task with its id matches if it retains every value.
        head_case, same_id_task = spec.tasks_by_id.get(task.id, (None, None))
        values = list(same_id_task.vars.values()) if same_id_task else []
        if same_id_task and (same_id_task.history, [*same_id_task.attachment_paths]) != (
            task.history,
            [*task.attachment_paths],
        ):
            return None
        return head_case if all(value in values for value in task.vars.values()) else None

    @cached_property
    def regraded_base(self) -> Assessment:
        """The base's requests with the head's graders."""
        base, head = self.base_mode.spec, self.head.mode.spec
        assert base and head
        # A judge's scores are stored under the prompt that was answered.
        cases = {
            key: Case(key, [replace_struct(task, prompt=case.prompt) for task in self.matched_cases[case.id].tasks])
            for key, case in base.cases.items()
            if case.id in self.matched_cases
        }
        grading = {key: getattr(head.settings, key) for key in ("threshold", "output_format", "extract")}
        spec = replace(base, settings=base.settings.model_copy(update=grading), cases=cases)
        mode = replace(self.base_mode, spec=spec)
        return Assessment.from_evidence(mode, self.all_evidence, self.head.day, cache=GradeCache(spec, self.cache))

    def compare_model(self, series: Series, *, is_primary: bool) -> tuple[str, PairedDifference] | None:
        """Compare `series` with the model whose role it takes, and return that model. None if nothing changed for it.

        `is_primary` says whether the model of `series` is the mode's `model`, and not an alternate.
        """
        mode, base = self.head.mode, self.base_mode
        is_base_model = series.model == base.settings.model
        if (mode.spec is None) != (base.spec is None) and mode.settings.model == base.settings.model:
            return None  # only the kind of evidence changed, and the two kinds share no cases
        has_same_role = is_base_model or (
            not is_primary and any(c.model == series.model for c in base.settings.alternates)
        )
        if has_same_role and not self.has_new_request:
            return None
        reference = series.model if has_same_role else base.settings.model
        return reference, compare_pass_rates(mode, series.pass_rates, self.compute_base_rates(reference, series.source))

    def compute_base_rates(self, model: str, source: str) -> dict[str, float]:
        return compute_pass_rates(self.count_base_trials(model, source))

    def count_base_trials(self, model: str, source: str) -> dict[str, CaseCounts]:
        """Return the counts of `model` under the base's request and the head's graders, by the head's case key."""
        all_series, base = self.base_with_all_trials.build_series(model, self.window), self.base_mode.spec
        if base is None or self.head.mode.spec is None:
            return next((series.case_counts for series in all_series if series.source == source), {})
        # If the head's graders cannot decide an old answer, as with a new judge, the old verdict applies.
        case_counts = all_series[0].case_counts | self.regraded_base.build_series(model, self.window)[0].case_counts
        matches = ((self.matched_cases.get(base.cases[key].id), counts) for key, counts in case_counts.items())
        return {case.input: counts for case, counts in matches if case}
