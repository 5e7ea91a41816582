"""Grade each case's answers to the request that was measured before its current one."""

from collections import ChainMap, defaultdict
from collections.abc import Sequence
from operator import attrgetter

from gate.config.policy import Candidate
from gate.config.project import Case
from gate.core.text import compute_hash
from gate.core.trial import MODEL_FAULTS, Trial
from gate.graders.base import JudgeRequest
from gate.scoring.assessment import Assessment
from gate.scoring.grading import GradeCache, GradedTrial, TrialGrader, index_judgements, is_recording
from gate.scoring.sample import CaseResult, aggregate_trials
from gate.scoring.spec_series import SpecSource


def compute_answer_key(request: JudgeRequest, setup: str, trial: Trial) -> str:
    """Hash the judge of `request` and the answer of `trial`. Unlike `request.key`, it needs no text of the prompt."""
    prompt_hash = setup.partition("-")[0]
    calls = [(call.name, call.args) for call in trial.trajectory or ()]
    judge = request.model, request.rubric, request.params, request.endpoint
    return compute_hash([judge, prompt_hash, trial.input, request.answer, calls, trial.context])


class _EarlierGrader:
    """Applies the spec's current graders, with the scores that its judges gave under the earlier prompt."""

    def __init__(self, source: SpecSource, stored_trials: Sequence[Trial], candidate: Candidate) -> None:
        self._candidate, self._recovered_scores = candidate, dict[str, Trial]()
        scores = index_judgements(stored_trials).values()
        self._scores_by_answer = {score.answer_key: score for score in scores if score.answer_key}
        all_scores = ChainMap(self._recovered_scores, source.judgements)
        self._grader = TrialGrader(source.spec, all_scores, GradeCache(source.spec))

    def grade_trial(self, case: Case, trial: Trial) -> GradedTrial:
        graded = self._grader.grade_trial(case, trial, self._candidate)
        for request in graded.result.pending_requests:
            if score := self._scores_by_answer.get(compute_answer_key(request, trial.setup, trial)):
                self._recovered_scores[request.key] = score
        return self._grader.grade_trial(case, trial, self._candidate) if graded.result.pending_requests else graded


def _select_earlier_trials(assessment: Assessment, source: SpecSource, model: str) -> dict[str, list[Trial]]:
    """Return, by Case.input, the answers to the case's most recently measured request other than the current one."""
    trials_by_case: dict[str, list[Trial]] = defaultdict(list)
    for trial in source.trials_by_model.get(model, ()):
        is_current = trial.setup in assessment.mode.accepted_setups and trial.input in source.spec.cases
        is_answer = not is_recording(trial) and (trial.fault is None or trial.fault in MODEL_FAULTS)
        if not is_current and is_answer and assessment.window.contains(trial.at) and (case := source.find_case(trial)):
            trials_by_case[case.input].append(trial)
    for key, trials in trials_by_case.items():
        newest = max(trials, key=attrgetter("run_at"))
        trials_by_case[key] = [trial for trial in trials if (trial.setup, trial.input) == (newest.setup, newest.input)]
    return trials_by_case


def find_earlier_results(assessment: Assessment, model: str) -> dict[str, CaseResult]:
    """Return the previous result of each case of `model` that has one, by Case.input.

    Each case has its own previous request, because a run can measure a request on only some cases. If an input was
    edited after the setup, a case that was complete before that edit is its own previous result.
    """
    mode, source = assessment.mode, assessment.spec_source
    assert source
    earlier_trials, k = _select_earlier_trials(assessment, source, model), source.spec.settings.k
    current = source.build_series(model, assessment.window)[0].cases
    timestamps = {key: sorted(g.trial.run_at for g in case.trials) for key, case in current.items()}
    # When each edited input was first measured. "~" sorts after every timestamp.
    edited_keys = [key for key, trials in earlier_trials.items() if trials[0].setup in mode.accepted_setups]
    last_edit_timestamp = max((next(iter(timestamps[key]), "~") for key in edited_keys), default="")
    grader = _EarlierGrader(source, assessment.evidence.trials, mode.settings.get_candidate(model))
    results = {}
    for key, case in source.spec.cases.items():
        trials = earlier_trials.get(key, [])
        has_same_input = not trials or trials[0].input == key
        if has_same_input and len(timestamps[key]) >= k and timestamps[key][k - 1] < last_edit_timestamp:
            results[key] = current[key]
        elif trials:
            graded_trials = [grader.grade_trial(case, trial) for trial in trials]
            passes = tuple(g.result.verdict == "pass" for g in graded_trials if g.result.verdict != "undecided")
            results[key] = CaseResult(key, case.id, graded_trials, aggregate_trials(passes, k))
    return results
