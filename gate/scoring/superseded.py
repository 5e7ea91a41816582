"""Select the trials of abandoned setups that no decision depends on."""

from collections.abc import Collection, Sequence
from datetime import date

from gate.config.project import LoadedMode
from gate.core.trial import JUDGE_SOURCE, SPEC_SOURCE, Trial
from gate.scoring.draws import add_dependencies, group_draws, is_answered
from gate.scoring.grading import GradedTrial
from gate.scoring.series import DateWindow
from gate.scoring.spec_series import SpecSource


class _TrialInspector:
    """Grades trials of any setup with the graders of `mode`."""

    def __init__(self, mode: LoadedMode, trials: Sequence[Trial]) -> None:
        self._mode, self._source = mode, SpecSource(mode, trials)

    @property
    def labelled_trials(self) -> list[GradedTrial]:
        return [answer.graded for answer in self._source.labelled_answers]

    def grade_trial(self, trial: Trial) -> GradedTrial | None:
        """Return None if the spec does not have the case of `trial`."""
        if (case := self._source.find_case(trial)) is None:
            return None
        return self._source.grader.grade_trial(case, trial, self._mode.settings.get_candidate(trial.model))

    def list_current_trials(self, day: date) -> list[GradedTrial]:
        """Include the recordings, and grade with their trajectories where a check does."""
        source, window = self._source, DateWindow.from_max_age(day, self._mode.settings.retention_days)
        cases = (*source.build_series(model, window)[0].cases.values() for model in source.list_models())
        return [*case.trials for case in cases]


def _grade_with_all(inspectors: Sequence[_TrialInspector], trials: Sequence[Trial]) -> list[GradedTrial]:
    return [graded for inspector in inspectors for trial in trials if (graded := inspector.grade_trial(trial))]


def _collect_score_keys(graded_trials: Sequence[GradedTrial]) -> set[str]:
    return {key for graded in graded_trials for key, _ in graded.result.judgements}


def _may_have_forbidden_call(inspectors: Sequence[_TrialInspector], trial: Trial) -> bool:
    """The graders of a case that no spec has are unknown, so any call of it may be forbidden."""
    graded_trials = _grade_with_all(inspectors, [trial]) if trial.trajectory else None
    return graded_trials == [] or any(graded.result.label == "forbidden_tool" for graded in graded_trials or ())


def _has_setup_and_template(trial: Trial, mode: LoadedMode) -> bool:
    """The trials of an edited or removed task qualify too: deleting only those would select the passing ones."""
    has_input = mode.spec is not None and trial.input in mode.spec.cases
    return trial.setup in mode.accepted_setups and (has_input or trial.template in (None, mode.template_hash))


def _select_replayable_ids(mode: LoadedMode, answers: Sequence[Trial], current_answers: Sequence[Trial]) -> set[str]:
    """Return the trials that define each draw which may still have to replay.

    It begins like one of `current_answers`, or its case has no answer under `mode` to show the first request.
    That includes a removed case, which may be restored.
    """
    first_requests = {*(trial.first_requests or ()) for trial in current_answers}
    measured = {(t.model, t.input) for t in current_answers if t.setup in mode.accepted_setups and is_answered(t)}
    return {
        trial.id
        for draw in group_draws(answers, {trial.id for trial in answers})
        if not first_requests.isdisjoint(draw.first_requests)
        or (draw.original.model, draw.original.input) not in measured
        for trial in draw.list_defining_trials()
    }


def select_superseded_trials(
    modes: Sequence[LoadedMode], trials: Sequence[Trial], committed_ids: Collection[str], day: date
) -> list[Trial]:
    """Return the uncommitted answers and scores among `trials` whose request is that of none of `modes`.

    `modes` are revisions of one mode, starting with that of the work tree, and each has a spec.
    """
    setups, inspectors = {*mode.accepted_setups for mode in modes}, [_TrialInspector(mode, trials) for mode in modes]
    answers = [trial for trial in trials if trial.source == SPEC_SOURCE]
    labelled = [*inspector.labelled_trials for inspector in inspectors]
    # A labelled trial can supply the tool calls that its label omits.
    retained_ids = {*committed_ids, *(graded.trial.id for graded in labelled)}
    current_answers = [trial for trial in answers if any(_has_setup_and_template(trial, mode) for mode in modes)]
    retained_ids |= {trial.id for trial in current_answers}
    retained_ids |= {
        t.id for t in answers if t.id not in retained_ids and (not t.setup or _may_have_forbidden_call(inspectors, t))
    }
    retained_ids |= _select_replayable_ids(modes[0], answers, current_answers)
    retained_ids = add_dependencies(retained_ids, answers)
    superseded = [trial for trial in answers if trial.id not in retained_ids]
    retained = _grade_with_all(inspectors, [trial for trial in answers if trial.id in retained_ids])
    current = [*inspector.list_current_trials(day) for inspector in inspectors]
    required_keys = _collect_score_keys([*labelled, *retained, *current])
    # A Python grader's score has no setup, and neither has a judge's from release 1.0.0.
    superseded_keys = _collect_score_keys(_grade_with_all(inspectors, superseded))
    return superseded + [
        score
        for score in trials
        if score.source == JUDGE_SOURCE and score.id not in committed_ids and score.input not in required_keys
        if (score.setup not in setups if score.setup else score.input in superseded_keys)
    ]
