"""Grade trials against their case."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache as cache_function
from functools import reduce

import msgspec
from msgspec import Struct

from gate.config.policy import Candidate
from gate.config.project import Case, GradedTask, LoadedSpec
from gate.core.json_values import ABSENT
from gate.core.statistics import is_at_least
from gate.core.text import compute_hash, format_value
from gate.core.trial import JUDGE_SOURCE, MODEL_FAULTS, ToolCall, Trial, Verdict
from gate.graders.answer import UNCLOSED_REASONING, Answer, parse_answer, split_reasoning
from gate.graders.base import CodeRequest, Grade, GradeFunction, Grader, JudgeRequest, Label, TrialField
from gate.graders.categories import get_answer_value, normalize_prediction
from gate.graders.extraction_types import Extract
lazy from gate.graders.extraction import extract_answer

type GradingSettings = tuple[float, str, Extract | None]
type _CachedTrials = dict[str | tuple[str, str | None], GradedTrial]  # by trial id, or by input and output
type _CacheLevel = tuple[Mapping[str, Case], GradingSettings, dict[str, _CachedTrials]]
type Trajectory = tuple[ToolCall, ...] | None  # None if it was not recorded

_FAULT_MESSAGES = {
    "truncated": "the answer was cut off at the token limit",
    "refused": "the model refused to answer",
    "max_turns": "the model was still calling tools at max_turns",
    "malformed_call": "the model wrote a malformed tool call",
    "unknown_finish": "the answer ended for an unknown reason",
    "masked": "the answer contained a credential, which was masked",
    "timeout": "the call timed out",
    "rejected": "the endpoint rejected the call",
    "empty_response": "the endpoint returned no answer",
    "provider_error": "the provider failed",
    "crashed": "the program failed",
    "crashed_on_response": "the program crashed on a stored response",
    "stopped": "the run stopped between two calls",
}
_FIELD_NAMES = {"output": "output", "trajectory": "trajectory", "cost_usd": "cost", "latency_ms": "latency"}


class GradeResult(Struct, frozen=True, gc=False):
    verdict: Verdict
    score: float = 0.0
    label: str = (
        ""  # wrong, unparseable, empty, forbidden_tool, grader_failure, unlabelled, missing_*, or the trial's fault
    )
    explanation: str = ""
    failed_grades: tuple[tuple[Grader, Grade], ...] = ()
    missing_fields: tuple[TrialField, ...] = ()  # required by a grader, and absent from the trial
    pending_requests: tuple[JudgeRequest, ...] = ()  # the judge requests whose scores would decide the trial
    judgements: tuple[tuple[str, Trial | None], ...] = ()  # the key of each score, with the trial that was read
    pending_code: tuple[CodeRequest, ...] = ()  # the calls of Python graders whose scores would decide the trial
    hint: str = ""

    @property
    def reason(self) -> str:
        grades = (f"{grader.label}: {grade.reason}" for grader, grade in self.failed_grades)
        return "; ".join(filter(None, (self.explanation, *grades, self.hint)))


_PASSED = GradeResult("pass", 1.0)


class GradedTrial(Struct, frozen=True, gc=False):
    trial: Trial
    result: GradeResult
    cost_usd: float | None
    fallback: Trajectory = None  # its case's recorded trajectory

    @property
    def trajectory(self) -> Trajectory:
        """The trajectory that was graded."""
        return _select_trajectory(self.trial, self.fallback)

    @property
    def is_recording(self) -> bool:
        return is_recording(self.trial)


def _select_trajectory(trial: Trial, fallback: Trajectory) -> Trajectory:
    return fallback if (trajectory := trial.trajectory) is None and trial.setup else trajectory


def is_recording(trial: Trial) -> bool:
    """A recording of a spec's task answers no request that the gate sent, so it has no `setup`."""
    return not trial.setup


def get_trial_cost(trial: Trial, prices: Candidate) -> float | None:
    """Return the reported cost, else the token counts at `prices`, else None."""
    return prices.compute_cost(trial.tokens_in, trial.tokens_out) if trial.cost_usd is None else trial.cost_usd


def get_trial_fields(trial: Trial, cost_usd: float | None, trajectory: Trajectory) -> dict[str, object]:
    """Return the value for each `Grader.required_field`, or None if it was not recorded."""
    latency = trial.latency_ms
    return {"output": trial.output, "trajectory": trajectory, "cost_usd": cost_usd, "latency_ms": latency, "gold": True}


def index_judgements(trials: Iterable[Trial]) -> dict[str, Trial]:
    """Index judge trials by request key. The lowest score wins, so that a repeated request cannot erase a failure."""
    judgements = [trial for trial in trials if trial.source == JUDGE_SOURCE]
    judgements.sort(key=lambda trial: (trial.score is not None, -(trial.score or 0), trial.at))
    return {trial.input: trial for trial in judgements}


def _get_grading_settings(spec: LoadedSpec) -> GradingSettings:
    return spec.settings.threshold, spec.settings.output_format, spec.settings.extract


class GradeCache:
    """The graded trials of the cases of `spec`, shared by assessments."""

    def __init__(self, spec: LoadedSpec, parent: GradeCache | None = None) -> None:
        """Cases that `parent` defines identically use its trials."""
        own_level = spec.cases, _get_grading_settings(spec), defaultdict[str, _CachedTrials](dict)  # by setup hash
        self._levels: list[_CacheLevel] = [*(parent._levels if parent else ()), own_level]

    def find_trials(self, case: Case, settings: GradingSettings, setup_hash: str) -> _CachedTrials:
        """Return the trials that are valid for `case` under `settings`: a new dict if no cache defines the case."""
        for cases, own_settings, trials in self._levels:
            if ((own_case := cases.get(case.input)) is case or own_case == case) and settings == own_settings:
                return trials[setup_hash]
        return {}


def _list_steps(graders: Sequence[Grader]) -> list[tuple[Grader, GradeFunction, TrialField, float | None]]:
    """Return what grading reads from each grader. Reading it from the pydantic model for every trial is slow."""
    return [(grader, grader.build_grade_function(), grader.required_field, grader.minimum_score) for grader in graders]


class TrialGrader:
    """Grades the trials of one spec. `judgements` may gain entries between calls."""

    def __init__(
        self, spec: LoadedSpec, judgements: Mapping[str, Trial], cache: GradeCache, cache_namespace: str = ""
    ) -> None:
        """Graders with different `judgements` evict each other's results from `cache`, if they share a namespace."""
        self._threshold, self._expects_json = spec.settings.threshold, spec.settings.output_format == "json"
        self._settings, self._extract = _get_grading_settings(spec), spec.settings.extract
        self.judgements, self.cache = judgements, cache
        self._setup = spec.request_setup
        self._setup_hash = compute_hash([self._setup, spec.settings.runner, cache_namespace])
        self._has_scripted_tools = spec.has_scripted_tools
        self._get_prediction = cache_function(self._parse_prediction)
        self._spec_graders, self._spec_traits = spec.settings.graders, _get_traits(spec.settings.graders)
        self._spec_steps = _list_steps(spec.settings.graders)

    def build_answer(self, trial: Trial, cost_usd: float | None, trajectory: Trajectory) -> Answer:
        answer = parse_answer(trial.output or "", self._expects_json, self._extract)
        return self._add_trial_fields(answer, trial, cost_usd, trajectory)

    def find_labels(self, case: Case, trial: Trial, trajectory: Trajectory) -> list[Label]:
        answer = split_reasoning(trial.output or "")
        return case.task.find_labels(self._add_trial_fields(answer, trial, None, trajectory))

    def _add_trial_fields(self, answer: Answer, trial: Trial, cost_usd: float | None, trajectory: Trajectory) -> Answer:
        if trajectory is not None:
            answer.trajectory, answer.has_trajectory = trajectory, True
        answer.judgements, answer.context, answer.setup = self.judgements, trial.context, self._setup
        answer.has_scripted_results = self._has_scripted_tools and not is_recording(trial)
        answer.cost_usd, answer.latency_ms = cost_usd or 0.0, trial.latency_ms or 0.0
        return answer

    def grade_trial(self, case: Case, trial: Trial, prices: Candidate, fallback: Trajectory = None) -> GradedTrial:
        return self.grade_cases([case], {case.input: [trial]}, prices, {case.input: fallback})[0][0]

    def grade_cases(
        self,
        cases: Iterable[Case],
        trials_by_input: Mapping[str, Sequence[Trial]],
        prices: Candidate,
        fallbacks: Mapping[str, Trajectory] = frozendict(),
    ) -> list[list[GradedTrial]]:
        """Return the graded trials of each of `cases`.

        `fallbacks` are recorded trajectories, by `Case.input`, which are graded for each live trial that has none.
        """
        graded_cases = []
        for case in cases:
            trials = trials_by_input.get(case.input, ())
            reads_only_output, reads_scores, reads_setup = self._inspect_graders(case)
            cached = self.cache.find_trials(case, self._settings, self._setup_hash if reads_setup else "")
            fallback = fallbacks.get(case.input) if fallbacks else None
            graded_trials = []
            # Repeated trials of a case often give the same answer.
            results_by_output: dict[str, GradeResult] | None = {} if reads_only_output and len(trials) > 1 else None
            for trial in trials:
                cost = get_trial_cost(trial, prices)
                # A labelled answer has no id.
                graded = cached.get(cache_key := trial.id or (case.input, trial.output))
                if not (
                    graded
                    and (graded.trial is trial or graded.trial == trial)
                    and graded.cost_usd == cost
                    and graded.fallback == fallback
                    and trial.input == case.input
                    and not (reads_scores and self._has_other_judgements(graded.result))
                ):
                    if results_by_output is None or trial.fault or (output := trial.output) is None:
                        result = self._grade(case, trial, cost, fallback, reads_scores)
                    elif output in results_by_output:
                        result = results_by_output[output]
                    else:
                        result = results_by_output[output] = self._grade(case, trial, cost, fallback, reads_scores)
                    graded = GradedTrial(trial, result, cost, fallback)
                    if trial.input == case.input:
                        cached[cache_key] = graded
                graded_trials.append(graded)
            graded_cases.append(graded_trials)
        return graded_cases

    def _grade(
        self, case: Case, trial: Trial, cost: float | None, fallback: Trajectory, reads_scores: bool
    ) -> GradeResult:
        trajectory = _select_trajectory(trial, fallback)
        answer, fields = self.build_answer(trial, cost, trajectory), get_trial_fields(trial, cost, trajectory)
        result = self._grade_task(case.tasks[0], trial, answer, fields)
        if len(case.tasks) > 1:
            others = (self._grade_task(task, trial, answer, fields) for task in case.tasks[1:])
            result = reduce(_merge_results, others, result)
        return self._attach_judgements(result, case, answer) if reads_scores else result

    def list_predictions(self, trials: Sequence[GradedTrial], field: str) -> list[str | None]:
        """Return the normalized value of `field` in each decided trial, or None where the answer has none."""
        outputs = [None if g.trial.fault else g.trial.output for g in trials if g.result.verdict != "undecided"]
        return [self._get_prediction(output, field) if output else None for output in outputs]

    def _parse_prediction(self, output: str, field: str) -> str | None:
        value = get_answer_value(parse_answer(output, expects_json=self._expects_json, extract=self._extract), field)
        return None if value is ABSENT else normalize_prediction(value)

    def reads_scores(self, case: Case) -> bool:
        return self._inspect_graders(case)[1]

    def _inspect_graders(self, case: Case) -> tuple[bool, bool, bool]:
        """Return whether the graders of `case` read only the output, any stored score, and the request's setup."""
        if len(case.tasks) == 1 and case.tasks[0].graders is self._spec_graders:
            return self._spec_traits
        return _get_traits([*task.graders for task in case.tasks])

    def _has_other_judgements(self, result: GradeResult) -> bool:
        return any(self.judgements.get(key) != judgement for key, judgement in result.judgements)

    def _attach_judgements(self, result: GradeResult, case: Case, answer: Answer) -> GradeResult:
        pairs = [(task, grader) for task in case.tasks for grader in task.graders if grader.reads_score]
        keys: Sequence[str] = answer.score_keys
        if len(keys) < len(pairs):  # no grader ran on an unusable answer, but pruning must retain its scores
            requests = [*grader.get_pending_requests(answer, task) for task, grader in pairs]
            keys = [*(request.key for request in requests), *(r.key for r in _list_code_requests(answer, pairs))]
        judgements = tuple((key, self.judgements.get(key)) for key in keys)
        return msgspec.structs.replace(result, judgements=judgements)

    def _grade_task(self, task: GradedTask, trial: Trial, answer: Answer, fields: Mapping[str, object]) -> GradeResult:
        is_readable = answer.data is not ABSENT if self._expects_json else answer.text and answer.value is not ABSENT
        if (trial.fault or not is_readable) and (unusable := _describe_unusable(trial, answer, task)):
            # A forbidden call counts even if the trial failed afterwards.
            grades = ((grader, grader.grade(answer, task)) for grader in task.graders if grader.is_guard)
            if violations := tuple(pair for pair in grades if not pair[1].score):
                return GradeResult("fail", 0.0, "forbidden_tool", failed_grades=violations)
            is_undecided = trial.fault and trial.fault not in MODEL_FAULTS
            return GradeResult("undecided" if is_undecided else "fail", 0.0, *unusable)
        scores: list[float | None] = []
        imperfect: list[tuple[Grader, Grade]] = []
        missing: list[TrialField] = []
        judged_scores: list[float] = []  # of the judges and Python graders that have their own threshold
        steps = self._spec_steps if task.graders is self._spec_graders else _list_steps(task.graders)
        for grader, grade_answer, required_field, minimum_score in steps:
            if fields[required_field] is None:
                missing.append(required_field)
                score = None
            elif (score := (grade := grade_answer(answer, task)).score) is None or score < (minimum_score or 1.0):
                imperfect.append((grader, grade))
            if minimum_score is None:
                scores.append(score)
            elif score is not None and score < 1.0 and grader.reads_score:
                judged_scores.append(score)
        if not (imperfect or missing or judged_scores):
            return _PASSED
        pending = (grader.get_pending_requests(answer, task) for grader, grade in imperfect if grade.score is None)
        code_requests = _list_code_requests(answer, [(task, grader) for grader, g in imperfect if g.score is None])
        result = self._combine_grades(scores, imperfect, tuple(dict.fromkeys(missing)), pending, code_requests)
        if judged_scores and not scores:  # otherwise the mean score would be 1 whatever they say
            result = msgspec.structs.replace(result, score=min(judged_scores))
        if result.label == "wrong" and not (self._expects_json or self._extract):
            return msgspec.structs.replace(result, hint=_suggest_extract(task, answer, result))
        return result

    def _combine_grades(
        self,
        scores: list[float | None],
        imperfect: list[tuple[Grader, Grade]],
        missing: tuple[TrialField, ...],
        pending: Iterable[Iterable[JudgeRequest]],
        code_requests: tuple[CodeRequest, ...],
    ) -> GradeResult:
        """`scores` are those of the averaged graders, with None for each that is undecided."""
        known = [score for score in scores if score is not None]
        score = sum(known) / len(known) if known else float(not scores)
        max_score = (sum(known) + scores.count(None)) / len(scores) if scores else 1.0
        failed = tuple(pair for pair in imperfect if pair[1].score is not None)
        if any(grader.is_guard for grader, _ in failed):
            return GradeResult("fail", score, "forbidden_tool", "", failed, missing)
        if not is_at_least(max_score, self._threshold) or any(grader.minimum_score for grader, _ in failed):
            return GradeResult("fail", score, "wrong", "", failed, missing)
        requests = tuple(*requests for requests in pending)
        if missing:
            names = [_FIELD_NAMES[field] for field in missing]
            explanation = f"missing recording: expected the {' and '.join(names)}, got none"
            return GradeResult("undecided", score, f"missing_{names[0]}", explanation, (), missing, requests)
        if len(failed) < len(imperfect):
            label = "grader_failure" if requests or code_requests else "unlabelled"
            return GradeResult(
                "undecided", score, label, "", tuple(imperfect), (), requests, pending_code=code_requests
            )
        return GradeResult("pass", score, failed_grades=failed)


def _describe_unusable(trial: Trial, answer: Answer, task: GradedTask) -> tuple[str, str] | None:
    """Return a label and an explanation of a fault or an unreadable `answer`, or None if no grader reads it."""
    if trial.fault:
        message = _FAULT_MESSAGES.get(trial.fault, trial.fault)
        return trial.fault, f"{message}: {trial.detail}" if trial.detail else message
    if trial.output is None or all(grader.required_field != "output" for grader in task.graders):
        return None
    if UNCLOSED_REASONING in answer.notes:
        return "truncated", "the output ends inside its reasoning block, before any answer"
    if not answer.text:
        return "empty", "expected an answer, got none"
    if answer.extraction:
        found = f" (it has {format_value(candidates)})" if (candidates := answer.extraction.candidates) else ""
        return "unparseable", f"expected one answer for `extract`, got {format_value(answer.text)}{found}"
    note = " (it contains several different JSON values)" if "several_json_values" in answer.notes else ""
    return "unparseable", f"expected JSON, as output_format is json, got {format_value(answer.text)}{note}"


def _list_code_requests(answer: Answer, pairs: Iterable[tuple[GradedTask, Grader]]) -> tuple[CodeRequest, ...]:
    return tuple(filter(None, (grader.build_code_request(answer, task) for task, grader in pairs)))


def _suggest_extract(task: GradedTask, answer: Answer, result: GradeResult) -> str:
    """Name the value of `extract` under which `answer` would equal the gold, if there is one."""
    graders = [g for g, _ in result.failed_grades if g.is_averaged and not g.reads_score]
    for extract in ("number", "label") if graders else ():
        extracted = msgspec.structs.replace(answer, extraction=extract_answer(answer.text, extract))
        if extracted.value is not ABSENT and all(grader.grade(extracted, task).score == 1 for grader in graders):
            return f"it matches with `extract: {extract}` in the spec"
    return ""


def _get_traits(graders: Sequence[Grader]) -> tuple[bool, bool, bool]:
    reads_scores = any(grader.reads_score for grader in graders)
    reads_only_output = not reads_scores and all(grader.required_field == "output" for grader in graders)
    return reads_only_output, reads_scores, any(grader.reads_setup for grader in graders)


def _merge_results(left: GradeResult, right: GradeResult) -> GradeResult:
    """Return the worse of the results of two tasks of one case. If it is undecided, it awaits the code of both."""
    worse, pending_code = min(left, right, key=rank_worst_first), left.pending_code + right.pending_code
    return msgspec.structs.replace(worse, pending_code=pending_code) if worse.verdict == "undecided" else worse


def rank_worst_first(result: GradeResult) -> tuple[bool, int, float]:
    return result.label != "forbidden_tool", ("fail", "undecided", "pass").index(result.verdict), result.score
