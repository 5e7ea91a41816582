"""Determine which trials a model still needs, and whether they could make it eligible. Performs no I/O."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from gate.config.policy import Candidate
from gate.config.project import Case, LoadedMode, LoadedSpec
from gate.core.statistics import count_cases_needed, count_required_passes
from gate.core.text import format_count, format_list, format_percent
from gate.core.trial import INCONCLUSIVE_FAULTS, Trial
from gate.runner.options import RunOptions
from gate.runner.repeats import is_blocked_by_recurring_errors, plan_repeats, reopen_repeats
from gate.scoring.assessment import Assessment
from gate.scoring.draws import Draw, find_crashed_draw_ids, has_crashed, index_draws
from gate.scoring.early_refusal import MIN_CASE_COUNT, FirstTrials
from gate.scoring.grading import GradedTrial, GradeResult, is_recording
from gate.scoring.quality import find_unrecoverable_failures
from gate.scoring.sample import CaseCounts
from gate.scoring.scores import Scores
from gate.scoring.series import DateWindow, Series, add_days
from gate.scoring.spec_series import SpecSource

# "labels" runs no trial: the judges score the answers that people labelled.
type Purpose = Literal["measurement", "extra_round", "audit", "labels"]


class EarlyStopTracker:
    """Stops a model that fails a rule whatever its remaining trials show, or whose first trials refuse it."""

    def __init__(self, series: Series, trial_counts: Mapping[str, int], *, checks_rates: bool) -> None:
        """Without `checks_rates`, only a forbidden call stops the model."""
        self._thresholds, self._has_forbidden_call = series.thresholds, series.forbidden_call_count > 0
        self._counts: dict[str, CaseCounts] = {}
        for case in series.counted_cases if checks_rates else ():
            # Planned trials can still pass, and so can those that await a score.
            pending_count = trial_counts.get(case.key, 0) + sum(g.result.label == "grader_failure" for g in case.trials)
            missing = max(case.counts.missing_trial_count, pending_count)
            self._counts[case.key] = CaseCounts(
                case.counts.pass_count, case.counts.decided_count, missing_trial_count=missing
            )
        self._histogram = Counter(self._counts.values())
        cases, floor = series.counted_cases if checks_rates else (), series.thresholds.minimum_quality
        is_incomplete = any(case.counts.missing_trial_count for case in cases)
        self._first_trials = FirstTrials.from_sample(series, floor) if is_incomplete else None
        self._started_keys = {case.key for case in cases if case.counts.decided_count}

    @property
    def is_refused(self) -> bool:
        return self._first_trials is not None and self._first_trials.refusal is not None

    @property
    def should_stop(self) -> bool:
        if self._has_forbidden_call or self.is_refused:
            return True
        return bool(find_unrecoverable_failures(self._histogram, self._thresholds))

    def should_wait_before(self, case: Case) -> bool:
        """Return whether a trial of `case` would be a second one, and so prevent a refusal that is still possible."""
        return case.input in self._started_keys and self._first_trials is not None and self._first_trials.can_refuse()

    def record_start(self, case: Case) -> None:
        if case.input in self._started_keys:
            self._first_trials = None
        elif self._first_trials and case.input in self._first_trials:
            self._started_keys.add(case.input)

    def record_result(self, case: Case, trial: Trial, result: GradeResult) -> bool:
        """Return whether the model should now stop. Passes are already assumed, so only failures change the counts."""
        if self._first_trials and case.input in self._first_trials and not trial.is_partial_repeat:
            self._first_trials.record_trial(case.input, has_failed=result.verdict == "fail")
        if result.verdict != "fail":
            return self.is_refused
        self._has_forbidden_call |= result.label == "forbidden_tool"
        if old := self._counts.get(case.input):
            new = self._counts[case.input] = old._replace(
                decided_count=old.decided_count + 1, missing_trial_count=max(0, old.missing_trial_count - 1)
            )
            self._histogram -= Counter([old])
            self._histogram[new] += 1
        return self.should_stop


@dataclass(eq=False)
class ModelPlan:
    """The trials to run for one model in one mode, which must have a spec."""

    mode: LoadedMode
    source: SpecSource
    series: Series
    trial_counts: dict[str, int]  # new trials, by Case.input
    k: int
    timeout: float | None
    fresh_id: str | None = None
    omitted_repeat_keys: frozenset[str] = frozenset()  # cases whose repeat is needed only if planned trials fail
    purpose: Purpose = "measurement"
    audit_id: str | None = None
    replay_window: DateWindow | None = None  # with `--replay`, the dates of the trials that may replay
    is_for_pending_draws: bool = False  # planned by plan_remaining_replays()
    selected_keys: frozenset[str] | None = None  # the cases of a partial run; None for all cases

    def __post_init__(self) -> None:
        assert self.mode.spec
        self.spec: LoadedSpec = self.mode.spec
        self.model: str = self.series.model
        self.key = self.mode.name, self.model
        self.candidate: Candidate = self.mode.settings.get_candidate(self.model)
        self.is_approved = any(candidate.model == self.model for candidate in self.mode.settings.approved)
        self.is_external = self.spec.settings.runner == "external"
        self.is_partial = self.selected_keys is not None
        self.trial_count = sum(self.trial_counts.values())
        has_tool_loop = self.spec.settings.tools and not self.is_external
        self.max_calls_per_trial = self.spec.settings.max_turns if has_tool_loop else 1

    @cached_property
    def scores(self) -> Scores:
        """The scores that grade this plan's answers. An audit trusts no stored one."""
        if self.purpose == "audit":
            return Scores.from_trials(self.spec, ())
        return self.source.get_scores(None if self.purpose == "labels" else self.series.failed_audit)

    @cached_property
    def unjudged_trials(self) -> list[tuple[Case, GradedTrial]]:
        """The stored trials, or the labelled answers, that await a judge."""
        if self.purpose == "labels":
            answers = [(answer.case, answer.graded) for answer in self.source.labelled_answers]
        else:
            cases, keys = self.series.cases if self.purpose != "audit" else {}, self.selected_keys
            answers = [(self.spec.cases[k], g) for k in cases if keys is None or k in keys for g in cases[k].trials]
        return [(case, graded) for case, graded in answers if is_awaiting_judge(graded.result)]

    @cached_property
    def replayable_draws(self) -> dict[str, list[Draw]]:
        """By Case.input. Empty without `--replay`."""
        if not self.replay_window:
            return {}
        trials, audit = self.source.trials_by_model.get(self.model, ()), self.series.failed_audit
        return index_draws(trials, self.candidate.provider, self.replay_window, audit.started_at if audit else "")

    @property
    def is_live(self) -> bool:
        """Whether the purpose of this plan is new responses. Stored draws then replay in a later batch."""
        return self.purpose != "measurement" or self.fresh_id is not None

    def _list_current_trials(self, key: str) -> list[Trial]:
        """Include the trials that a worse one of the same draw replaces in `series`."""
        trials = [*draw.trials for draw in self.replayable_draws[key]]
        return [trial for trial in trials if trial.setup in self.mode.accepted_setups]

    def _select_unused_draws(self, key: str) -> list[Draw]:
        """Return the pending draws, then those that crashed the program, then those that have only ended in an error.

        The last replay in each repeat, which could otherwise clear their errors with new responses.
        """
        draws, trials, case = self.replayable_draws[key], self._list_current_trials(key), self.series.cases[key]
        pending = [draw for draw in draws if draw.is_pending(trials, has_cleared_errors=case.has_cleared_errors)]
        crashed_ids, pending_ids = find_crashed_draw_ids(trials), {draw.id for draw in pending}
        others = [draw for draw in draws if draw.id not in pending_ids]
        return [
            *pending,
            *(draw for draw in others if draw.id in crashed_ids),
            *(draw for draw in others if not draw.is_answered and case.repeat_trial_count),
        ]

    def _index_unused_draws(self) -> dict[str, list[Draw]]:
        keys = self.trial_counts.keys() & self.replayable_draws.keys()
        return {key: draws for key in keys if (draws := self._select_unused_draws(key))}

    @cached_property
    def unused_draws(self) -> dict[str, list[Draw]]:
        """The draws that may replay, by Case.input. A live plan continues only its own unanswered ones."""
        if not self.is_live:
            return self._index_unused_draws()
        return {
            key: own_draws
            for key, draws in (self._index_unused_draws().items() if self.fresh_id else ())
            if (own_draws := [d for d in draws if d.original.fresh_id == self.fresh_id and not d.is_answered])
        }

    @property
    def has_work(self) -> bool:
        return bool(self.trial_counts or self.unjudged_trials)

    @cached_property
    def early_stop_tracker(self) -> EarlyStopTracker:
        """Pass rates do not stop a round or an audit, whose purpose is to test them, or a partial run."""
        # Every draw that begins with the program's first request replays, even beyond the planned count.
        counts = dict(self.trial_counts)
        for key, draws in (self._index_unused_draws() if self.is_live else self.unused_draws).items():
            draw_count = max(Counter(request for draw in draws for request in draw.first_requests).values())
            if any(graded.trial.first_requests for graded in self.series.cases[key].trials):
                draw_count = self.series.cases[key].pending_draw_count  # the first request is known
            counts[key] = counts[key] + draw_count if self.is_live else max(counts[key], draw_count)
        return EarlyStopTracker(self.series, counts, checks_rates=self.purpose == "measurement" and not self.is_partial)

    @property
    def _is_replay_only(self) -> bool:
        """Whether every planned trial replays a pending draw, and no current replay has needed a live call."""
        cases = self.series.cases
        return (
            bool(self.unused_draws)
            and all(count <= cases[key].pending_draw_count for key, count in self.trial_counts.items())
            and not any(g.trial.replay_of and g.trial.model_calls for case in cases.values() for g in case.trials)
        )

    @property
    def should_stop(self) -> bool:
        """Whether the model would be ineligible even if every planned trial passed, and stopping saves calls."""
        if self._is_replay_only and not self.series.forbidden_call_count:
            return False
        if self.purpose != "measurement" or self.is_partial:
            return self.purpose in ("measurement", "extra_round") and self.early_stop_tracker.should_stop
        is_blocked = is_blocked_by_recurring_errors(self.series, self.trial_counts) and not self._has_required_replays
        return is_blocked or self.early_stop_tracker.should_stop

    @property
    def _has_required_replays(self) -> bool:
        """Whether a finding asks for a planned replay: that of a pending draw, or of one that crashed the program."""
        cases = (self.series.cases[key] for key in self.unused_draws)
        return any(case.pending_draw_count or any(has_crashed(g.trial) for g in case.trials) for case in cases)

    def interleave_cases(self) -> list[Case]:
        """Order the trials round-robin, with the least attempted case first, so a broken one cannot block the rest."""
        # An early refusal tests the cases in hash order.
        keys = sorted(self.trial_counts) if len(self.series.cases) >= MIN_CASE_COUNT else list(self.trial_counts)
        keys.sort(key=lambda key: len(self.series.cases[key].trials))
        repeats = range(max(self.trial_counts.values(), default=0))
        return [self.spec.cases[key] for repeat in repeats for key in keys if self.trial_counts[key] > repeat]


def is_awaiting_judge(result: GradeResult) -> bool:
    return bool(result.pending_requests) and not result.missing_fields


def is_completed(graded: GradedTrial) -> bool:
    """Return whether `graded` counts toward k. An answer that was received is never requested again.

    A new call cannot supply a missing price or trajectory, but it can supply the fields that a recording lacks.
    """
    trial, result = graded.trial, graded.result
    if result.verdict != "undecided" or result.label in ("grader_failure", "unlabelled"):
        return True
    return trial.fault in INCONCLUSIVE_FAULTS if trial.fault else not is_recording(trial)


def get_renewal_window(assessment: Assessment, options: RunOptions) -> DateWindow:
    """Return the dates of the trials that `options.expiring_within` does not renew."""
    if options.expiring_within is None:
        return assessment.window
    oldest = add_days(assessment.day, -max(0, assessment.mode.settings.max_age_days - options.expiring_within - 1))
    return assessment.window._replace(oldest=oldest.isoformat())


def plan_mode(assessment: Assessment, options: RunOptions, *, retry_crashes: bool = True) -> Iterator[ModelPlan]:
    """Yield a plan for each model that `options` selects, even if it needs no trial. It has no `--fresh` trials.

    With `retry_crashes`, the draws that crashed the program replay again, since the cause may have been transient.
    """
    mode, source, window = assessment.mode, assessment.spec_source, get_renewal_window(assessment, options)
    if mode.spec is None or source is None:
        return
    replay_window = assessment.window if options.replay else None
    spec_k, k = mode.spec.settings.k, options.k or mode.spec.settings.k
    for model in dict.fromkeys(options.models or [candidate.model for candidate in mode.settings.candidates]):
        series = reopen_repeats(source.build_series(model, assessment.window)[0], options.timeout)
        non_expiring = series if window == assessment.window else source.build_series(model, window)[0]
        repeat_counts = plan_repeats(series) | (plan_repeats(non_expiring) if non_expiring is not series else {})
        outdated_counts = _count_outdated_recordings(mode, source, non_expiring, window)
        trial_counts = {}
        for key, case in non_expiring.cases.items():
            required_count = max(k, case.required_trial_count) if case.required_trial_count > spec_k else k
            missing_count = required_count - sum(map(is_completed, case.trials)) - outdated_counts[key]
            count = max(missing_count, repeat_counts.get(key, 0))
            if retry_crashes and options.replay and not options.fresh:
                count += sum(has_crashed(graded.trial) for graded in case.trials)
            if count > 0:
                trial_counts[key] = count
        omitted = frozenset(c.key for c in series.counted_cases if c.repeat_trial_count > trial_counts.get(c.key, 0))
        yield ModelPlan(
            mode,
            source,
            series,
            trial_counts,
            k,
            options.timeout,
            omitted_repeat_keys=omitted,
            replay_window=replay_window,
        )


def _count_outdated_recordings(
    mode: LoadedMode, source: SpecSource, series: Series, window: DateWindow
) -> Counter[str]:
    """Count them by Case.input. No live trial removes their blocker, and recording them again supplies these trials."""
    if not (mode.spec and series.has_outdated_recordings):
        return Counter()
    current_ids = {graded.trial.id for case in series.cases.values() for graded in case.trials}
    candidate = mode.settings.get_candidate(series.model)
    return Counter(
        trial.input
        for trial in source.trials_by_model[series.model]
        if is_recording(trial) and trial.id not in current_ids and window.contains(trial.at)
        if is_completed(source.grader.grade_trial(mode.spec.cases[trial.input], trial, candidate))
    )


def plan_label_scores(plans: Sequence[ModelPlan]) -> list[ModelPlan]:
    """Return one plan for each mode of `plans` whose labelled answers await a judge."""
    first_plans = {plan.mode.name: plan for plan in reversed(plans)}
    label_plans = [replace(plan, purpose="labels", trial_counts={}) for plan in reversed(first_plans.values())]
    return [plan for plan in label_plans if plan.has_work]


def refresh_plan(plan: ModelPlan, assessment: Assessment) -> ModelPlan:
    """Return `plan` with the same trial counts, and with the trials and judge scores of `assessment`."""
    source = assessment.spec_source
    assert source
    if source is plan.source:
        return plan
    series = reopen_repeats(source.build_series(plan.model, assessment.window)[0], plan.timeout)
    return replace(plan, source=source, series=series)


def plan_remaining_repeats(plan: ModelPlan) -> ModelPlan | None:
    """Plan the repeats that `plan` omitted because it assumed passes. `plan.series` includes the trials of `plan`.

    Errors that are new in this run wait for the next, since their outage may not have ended.
    """
    keys = plan.omitted_repeat_keys
    counts = {key: count for key, count in plan_repeats(plan.series).items() if key in keys} if keys else {}
    return replace(plan, trial_counts=counts, omitted_repeat_keys=frozenset()) if counts else None


def plan_remaining_replays(plan: ModelPlan, assessment: Assessment, options: RunOptions) -> ModelPlan | None:
    """Plan the draws that match beyond the trials of `plan`, and then the renewal of those that replayed.

    Only a trial's first request shows which draws match. `plan.series` includes the trials of `plan`.
    """
    if not plan.replay_window:
        return None
    counts = {key: case.pending_draw_count for key, case in plan.series.cases.items() if case.pending_draw_count}
    # A draw that its own batch left pending waits for the next run, so that a mismatch cannot loop on live calls.
    if counts and not plan.is_for_pending_draws:
        return replace(plan, purpose="measurement", trial_counts=counts, fresh_id=None, is_for_pending_draws=True)
    if counts or plan.is_live or not plan.replayable_draws or options.expiring_within is None:
        return None
    counts = next(plan_mode(assessment, replace(options, models=[plan.model]), retry_crashes=False)).trial_counts
    return replace(plan, trial_counts=counts, is_for_pending_draws=False) if counts else None


def _explain_too_few_cases(case_count: int, floor: float) -> str | None:
    if count_required_passes(case_count, floor) is not None:
        return None
    needed_count = count_cases_needed(case_count or 1, case_count or 1, floor)
    cases, fix = format_count(case_count, "case"), f": add {needed_count:,} or more" if needed_count else ""
    return f"{cases} cannot clear a floor of {format_percent(floor)}, even if all pass{fix}"


def get_plan_warnings(plan: ModelPlan) -> Iterator[str]:
    """Yield the warnings to log before `plan` incurs any cost."""
    mode, series = plan.mode, plan.series
    if cause := _explain_too_few_cases(len(series.counted_cases), mode.settings.minimum_quality):
        yield f"{mode.name}: {cause}."
    for item in plan.source.slices.floored:
        if not (case_count := sum(not series.cases[key].is_known_failing for key in item.keys)):
            yield f"{mode.name}: the slice {item.name} is empty, so it blocks: add cases for it, or correct its name."
        elif cause := _explain_too_few_cases(case_count, item.floor or 0.0):
            yield f"{mode.name}: in the slice {item.name}, {cause}."
    unrecorded = (plan.spec.cases[k] for k in plan.trial_counts if plan.series.cases[k].fallback_trajectory is None)
    if not plan.spec.observes_tools and (case_ids := [case.id for case in unrecorded if case.needs_trajectory]):
        yield (
            f"{mode.name}: graders check the tool calls of {format_list(case_ids)}, but the spec has neither `tools` "
            f"nor recordings of {plan.model}, so those trials cannot pass (missing_trajectory)."
        )
