"""Grade the answers that people labelled, and count how often a judge agrees with them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

from msgspec.structs import replace

from gate.config.project import Case, LoadedMode, LoadedSpec
from gate.core.trial import Trial
from gate.graders.base import Label
from gate.scoring.calibration import JudgeCalibration
from gate.scoring.grading import GradeCache, GradedTrial, GradeResult, Trajectory, TrialGrader
from gate.scoring.sample import CaseResult
lazy from gate.graders.python import PYTHON_MODEL


class LabelledAnswer(NamedTuple):
    case: Case
    label: Label
    graded: GradedTrial  # its `pending_requests` are the scores that `gate run` still has to get


type AttributedAnswer = tuple[LabelledAnswer, frozenset[str]]  # with the models that have it in a stored trial


def has_judge(case: Case) -> bool:
    """A judge cannot pass a bad answer that a `human` grader also decides."""
    graders = [*task.graders for task in case.tasks]
    return any(grader.judge_settings for grader in graders) and all(grader.kind != "human" for grader in graders)


def depends_on_judge(result: GradeResult) -> bool:
    """Return whether only a judge can still fail an answer. `result` is from `build_unjudged_grader`."""
    return bool(result.pending_requests) and not result.missing_fields


def build_unjudged_grader(
    spec: LoadedSpec, scores: Mapping[str, Trial], cache: GradeCache | None = None
) -> TrialGrader:
    """Return a grader with only the Python graders' `scores`, so that its results cannot depend on a judge."""
    code_scores = {key: trial for key, trial in scores.items() if trial.model == PYTHON_MODEL}
    return TrialGrader(spec, code_scores, cache or GradeCache(spec), cache_namespace="unjudged")


def grade_labelled_answers(
    mode: LoadedMode, grader: TrialGrader, trials: Sequence[Trial]
) -> Iterator[AttributedAnswer]:
    """Yield the labelled answers that only a judge can fail, and that `count_agreement` may select for some model.

    For each case, those are the first of each verdict, and the first failing one of each model that has stored `trials`
    of one. `trials` also supply what a label omits, such as the tool calls. Answers are in the order of their hash.
    """
    assert mode.spec
    cases = [case for case in mode.spec.cases.values() if case.task.labels and has_judge(case)]
    trials_by_input: dict[str, list[Trial]] = defaultdict(list)
    for trial in trials if cases else ():
        trials_by_input[trial.input] += [] if trial.fault else [trial]
    unjudged_grader = build_unjudged_grader(mode.spec, grader.judgements, grader.cache)
    for case in cases:
        verdicts, covered_models, trials_by_label = set(), set[str](), defaultdict(list)
        for trial in trials_by_input[case.input]:
            for label in grader.find_labels(case, trial, trial.trajectory):
                trials_by_label[id(label)].append(trial)
        for label in sorted(case.task.labels, key=attrgetter("answer_hash")):
            models = frozenset(trial.model for trial in trials_by_label[id(label)])
            if label.passed in verdicts and (label.passed or models <= covered_models):
                continue
            trial = _build_trial(case, label, grader, trials_by_label[id(label)])
            # Of contradictory labels, the failing one counts.
            matches = grader.find_labels(case, trial, trial.trajectory)
            if label.passed and not all(match.passed for match in matches):
                continue
            if depends_on_judge(unjudged_grader.grade_trial(case, trial, mode.settings).result):
                verdicts.add(label.passed)
                covered_models.update(() if label.passed else models)
                yield LabelledAnswer(case, label, grader.grade_trial(case, trial, mode.settings)), models


def _build_trial(case: Case, label: Label, grader: TrialGrader, trials: Sequence[Trial]) -> Trial:
    """Return the labelled answer as a recording with no usage. `trials` are those that `label` applies to.

    If the first of them shows more than `label` does, return that, under its own id.
    """
    recording = Trial(id="", model=label.model or "", at="", input=case.input, cost_usd=0.0, latency_ms=0.0)
    recording.output, recording.trajectory, recording.context = label.output, label.trajectory, label.context
    for trial in trials[:1]:
        recording.model = label.model or trial.model
        observation = case.task.build_observation(grader.build_answer(trial, None, trial.trajectory))
        if not label.is_complete and observation != (label.trajectory, label.context):
            recording.id, (recording.trajectory, recording.context) = trial.id, observation
    return recording


def count_agreement(answers: Sequence[AttributedAnswer], model: str) -> JudgeCalibration:
    """Of a case's failing answers, count one that `model` gave if there is one, so that no other can displace it."""
    failing_answers = [(answer, models) for answer, models in answers if not answer.label.passed]
    # For each case, the first answer is assigned last.
    own = {answer.case.input: answer.graded for answer, models in reversed(failing_answers) if model in models}
    failing = ({answer.case.input: answer.graded for answer, _ in reversed(failing_answers)} | own).values()
    passing = [answer.graded.result.verdict for answer, _ in answers if answer.label.passed]
    return JudgeCalibration(
        failing_count=len(failing),
        detected_count=sum(graded.result.verdict == "fail" for graded in failing),
        pending_count=sum(graded.result.verdict == "undecided" for graded in failing),
        passing_count=len(passing) - passing.count("undecided"),
        false_failure_count=passing.count("fail"),
        failing_models=tuple(sorted({graded.trial.model for graded in failing} - {""})),
        own_failing_count=len(own),
        own_detected_count=sum(graded.result.verdict == "fail" for graded in own.values()),
    )


def has_failing_label(case: Case, grader: TrialGrader, trial: Trial, trajectory: Trajectory) -> bool:
    return not all(label.passed for label in grader.find_labels(case, trial, trajectory))


def apply_failing_labels(case: Case, result: CaseResult, grader: TrialGrader, k: int) -> CaseResult:
    """Return `result` with the counts that it has if each of its trials that is labelled as failing is a failure."""
    passes = tuple(
        graded.result.verdict == "pass" and not has_failing_label(case, grader, graded.trial, graded.trajectory)
        for graded in result.trials
        if graded.result.verdict != "undecided"
    )
    return replace(result, counts=result.counts._replace(pass_count=sum(passes), newest_pass_count=sum(passes[-k:])))
