"""The call queues of a run, one per mode and model, and the grader that routes each result between them."""

from abc import ABC, abstractmethod
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Mapping
from operator import itemgetter
from typing import NamedTuple

from gate.config.pins import is_served_inside_pin
from gate.config.policy import Candidate
from gate.config.project import Case
from gate.core.statistics import is_at_least
from gate.core.trial import JUDGE_SOURCE, Fault, Trial
from gate.graders.base import JudgeRequest
from gate.providers.base import ErrorKind, RequestListener
from gate.runner.model_target import Model, run_judge
from gate.runner.outage import OutageDetector
from gate.runner.plan import ModelPlan, is_awaiting_judge, is_completed
from gate.runner.repeats import has_counted_errors
from gate.scoring.draws import get_draw_id, has_crashed
from gate.scoring.earlier_results import compute_answer_key
from gate.scoring.grading import GradeResult

type TrialFunction = Callable[[Case, Trial, RequestListener], None]

# Consecutive failures raise a queue's failure score: by 1 if immediate, and by _THROTTLE_SCORE if retries ran out.
_THROTTLE_SCORE, _ABORT_SCORE = 7, 20
_MAX_PIN_VIOLATIONS = 3
MAX_AUDIT_JUDGE_CALLS = 4  # for one answer, while they contradict its stored score
_FAULTS: dict[ErrorKind, Fault] = {
    ErrorKind.TIMEOUT: "timeout",
    ErrorKind.REJECTED: "rejected",
    ErrorKind.EMPTY: "empty_response",
    ErrorKind.CRASHED: "crashed",
}


class AbortReason(NamedTuple):
    cause: str
    remedy: str | None = None
    code: str = "provider_unavailable"
    kind: ErrorKind | None = None  # of the call that caused it


class CallQueue[Item](ABC):
    def __init__(self, mode_name: str, candidate: Candidate, model: Model | None, max_calls: int = 1) -> None:
        """`model` is None for a program that has no proxy. `max_calls` is per item, and excludes retries."""
        self.mode_name, self.candidate, self.model, self.max_calls = mode_name, candidate, model, max_calls
        self.items: deque[Item] = deque()
        self.in_flight_count = self._failure_score = 0
        self.has_answered = False
        self.abort_reason: AbortReason | None = None
        self.max_trial_cost_usd: float | None = None  # None until a cost is known
        self.failed_case_ids: dict[str, None] = {}  # an ordered set
        self.secret_message: str | None = None  # set if the mode's program printed a secret

    @abstractmethod
    def create_trial(self, item: Item) -> Trial:
        """Return a trial that identifies the request for `item`, and has no result."""

    @abstractmethod
    def run_item(self, item: Item, trial: Trial, listener: RequestListener) -> None:
        """Store the result in `trial`, or raise CallError. Only this method runs outside the scheduler's lock."""

    def pop_item(self) -> tuple[Item, Trial]:
        return (item := self.items.popleft()), self.create_trial(item)

    def is_ready(self, *, is_last_worker: bool) -> bool:
        """While the target may be down, only one call is in flight at a time."""
        return bool(self.items) and not (self.in_flight_count and self._failure_score >= _THROTTLE_SCORE)

    @property
    def is_down(self) -> bool:
        """Errors return sooner than answers, so this is False while any call is in flight."""
        return self._failure_score >= _ABORT_SCORE and not self.in_flight_count

    def record_success(self) -> None:
        self._failure_score, self.has_answered = 0, True

    def record_failure(self, kind: ErrorKind) -> None:
        if kind is ErrorKind.TIMEOUT:
            # After an answer, a slow case is more likely than an outage. Before one, two trials abort the queue.
            self._failure_score += 2 if self.has_answered else _ABORT_SCORE // 2
        else:
            is_immediate = kind in (ErrorKind.REJECTED, ErrorKind.EMPTY, ErrorKind.CRASHED)
            self._failure_score += 1 if is_immediate else _THROTTLE_SCORE

    def get_fault(self, kind: ErrorKind) -> Fault:
        return _FAULTS.get(kind, "provider_error")

    def abort(self, reason: AbortReason) -> None:
        self.abort_reason = self.abort_reason or reason
        self.items.clear()


class TrialQueue(CallQueue[Case]):
    def __init__(self, plan: ModelPlan, run_trial: TrialFunction, model: Model | None) -> None:
        super().__init__(plan.mode.name, plan.candidate, model, plan.max_calls_per_trial)
        self.plan, self._run_trial = plan, run_trial
        self.items.extend(plan.interleave_cases())
        self.remaining_trial_count = plan.trial_count
        self.is_stopped_early = False
        self.is_replay_only = False  # an early stop has retained only the trials that have a stored draw
        self.outage = OutageDetector(plan)
        self._pin_violation_count = 0
        self._started_keys: set[str] = set()

    @property
    def is_complete(self) -> bool:
        return not (self.remaining_trial_count or self.abort_reason)

    @property
    def _needs_probe(self) -> bool:
        return self.outage.needs_probe and not self.abort_reason

    @property
    def is_down(self) -> bool:
        return super().is_down and not self._needs_probe

    def is_ready(self, *, is_last_worker: bool) -> bool:
        """Reserve the last worker for a probe, which must be sent while the outage lasts."""
        if self._needs_probe:
            return True
        is_reserved = is_last_worker and bool(self.items) and self.outage.is_probe_possible(self.items[0])
        if is_reserved or not super().is_ready(is_last_worker=is_last_worker):
            return False
        return not (self.in_flight_count and self.plan.early_stop_tracker.should_wait_before(self.items[0]))

    def pop_item(self) -> tuple[Case, Trial]:
        if self._needs_probe and (case := self.outage.probe_case):
            self.outage.probe_trial = self.create_trial(case)
            return case, self.outage.probe_trial
        self.plan.early_stop_tracker.record_start(self.items[0])
        case, trial = super().pop_item()
        # Decided at the start, because the order in which trials finish can depend on their answers.
        if self.plan.is_partial:
            stored_trials = self.plan.series.cases[case.input].trials
            trial.is_partial_repeat = case.input in self._started_keys or any(map(is_completed, stored_trials))
            self._started_keys.add(case.input)
        return case, trial

    def create_trial(self, item: Case) -> Trial:
        """Every trial after a case's errors belongs to its repeat, so that no later error starts a second one."""
        plan = self.plan
        trial = Trial(id="", at="", model=plan.model, case=item.id, setup=plan.mode.setup, input=item.input)
        trial.template = plan.mode.template_hash
        trial.fresh_id, trial.audit_id = plan.fresh_id, plan.audit_id
        trial.is_repeat = has_counted_errors(plan.series.cases[item.input])
        trial.timeout_seconds = plan.timeout if trial.is_repeat else None
        return trial

    def run_item(self, item: Case, trial: Trial, listener: RequestListener) -> None:
        self._run_trial(item, trial, listener)

    def is_repeated_crash(self, trial: Trial) -> bool:
        """Return whether `trial` only repeats the stored crash of its draw. While draws are pending, it may not."""
        case = self.plan.series.cases[trial.input]
        crashed_ids = {get_draw_id(graded.trial) for graded in case.trials if has_crashed(graded.trial)}
        return trial.replay_of in crashed_ids and not (trial.model_calls or case.pending_draw_count)

    def stop_early(self, trial: Trial, result: GradeResult) -> None:
        """Remove the queued trials. Replays continue until one needs a live call, so that all their results count."""
        draws = self.plan.unused_draws
        has_live_call = trial.input in draws and (trial.model_calls or not trial.replay_of or is_awaiting_judge(result))
        if not draws or has_live_call or result.label == "forbidden_tool":
            self.is_stopped_early = True
            self.items.clear()
        elif not self.is_replay_only:
            self.is_replay_only = True
            live_counts = Counter(self.plan.trial_counts) - Counter({key: len(draws[key]) for key in draws})
            queued_cases, self.items = self.items, deque()
            for case in reversed(queued_cases):
                live_counts[case.input] -= 1
                if live_counts[case.input] < 0:
                    self.items.appendleft(case)
            self.is_stopped_early = len(self.items) < len(queued_cases)
            self.remaining_trial_count -= len(queued_cases) - len(self.items)  # the draws beyond k can then follow

    def enforce_pin(self, case: Case, trial: Trial) -> bool:
        """Return whether `trial` was served inside the pin. If not, requeue `case` or, at the limit, abort."""
        if self.plan.is_external or is_served_inside_pin(self.candidate.provider, trial):
            return True
        self._pin_violation_count += 1
        if self._pin_violation_count >= _MAX_PIN_VIOLATIONS:
            cause = f"the endpoint ignores the pin: it was served by {trial.provider}, which is not evidence"
            self.abort(AbortReason(cause, "Correct `provider`, or use an endpoint that supports it."))
        elif not (self.abort_reason or self.is_stopped_early):
            self.items.append(case)
        return False


class JudgeKey(NamedTuple):
    mode_name: str
    model: str
    endpoint: str  # empty for the mode's


class JudgeQueue(CallQueue[JudgeRequest]):
    model: Model

    def __init__(self, mode_name: str, candidate: Candidate, model: Model) -> None:
        super().__init__(mode_name, candidate, model)
        self.audit_id: str | None = None
        self.expected_scores: dict[JudgeRequest, float] = {}  # in an audit, a lower score contradicts a stored pass
        self.origins: dict[JudgeRequest, tuple[str, str]] = {}  # the `setup` and the `answer_key` of each score

    def create_trial(self, item: JudgeRequest) -> Trial:
        trial = Trial(id="", at="", model=item.model, source=JUDGE_SOURCE, input=item.key, audit_id=self.audit_id)
        trial.setup, trial.answer_key = self.origins[item]
        return trial

    def run_item(self, item: JudgeRequest, trial: Trial, listener: RequestListener) -> None:
        """A score under the expected one stands only if the judge repeats it.

        The lowest stored score wins, so a noisy judge would otherwise fail more answers with every audit.
        """
        replies = []
        for _ in range(MAX_AUDIT_JUDGE_CALLS):
            trial.score = trial.output = None  # a call that fails leaves the answer unscored
            run_judge(self.model, item, trial, listener)
            replies.append((trial.score or 0.0, trial.output))
            if is_at_least(replies[-1][0], self.expected_scores.get(item, 0.0)):
                break
        trial.score, trial.output = max(replies, key=itemgetter(0))

    def get_fault(self, kind: ErrorKind) -> Fault:
        return "judge_error"


def _get_expected_score(plan: ModelPlan, case: Case, trial: Trial, request: JudgeRequest) -> float:
    """Return a score for `request` that keeps `trial` passing, or 0 if the stored scores do not pass it."""
    stored, fallback = (
        plan.source.get_scores(plan.series.failed_audit),
        plan.series.cases[case.input].fallback_trajectory,
    )
    judgement = stored.by_key.get(request.key)
    if not judgement or stored.grader.grade_trial(case, trial, plan.candidate, fallback).result.verdict != "pass":
        return 0.0
    judges = (grader for task in case.tasks for grader in task.graders if grader.judge_settings)
    return min(judgement.score or 0.0, max(judge.minimum_score or plan.spec.settings.threshold for judge in judges))


class IncrementalGrader:
    """Grades each trial on arrival. Not thread-safe: the scheduler's lock guards it."""

    def __init__(self, judges: Mapping[JudgeKey, JudgeQueue], *, early_stop: bool) -> None:
        self._judges, self._early_stop = judges, early_stop
        # A request is sent to its judge once, however many trials have that answer.
        self._waiting: dict[tuple[JudgeQueue, JudgeRequest], list[tuple[TrialQueue, Case, Trial]]] = defaultdict(list)
        self._requested: set[tuple[JudgeQueue, JudgeRequest]] = set()

    def grade_trial(self, queue: TrialQueue, case: Case, trial: Trial) -> None:
        """Enqueue the judge request that `trial` needs, or stop `queue` if its model cannot become eligible."""
        plan = queue.plan
        fallback = None if plan.purpose == "labels" else plan.series.cases[case.input].fallback_trajectory
        result = plan.scores.grader.grade_trial(case, trial, plan.candidate, fallback).result
        if is_awaiting_judge(result):
            request = result.pending_requests[0]  # its score may decide the trial without the other requests
            judge = self._judges[JudgeKey(queue.mode_name, request.model, request.endpoint)]
            self._waiting[judge, request].append((queue, case, trial))
            if (judge, request) not in self._requested and not judge.abort_reason:
                self._requested.add((judge, request))
                judge.origins[request] = plan.mode.setup, compute_answer_key(request, plan.mode.setup, trial)
                if plan.purpose == "audit":
                    judge.audit_id = plan.audit_id
                    judge.expected_scores[request] = _get_expected_score(plan, case, trial, request)
                judge.items.append(request)
        should_stop = plan.early_stop_tracker.record_result(case, trial, result) or queue.is_replay_only
        if should_stop and self._early_stop and queue.items:
            queue.stop_early(trial, result)

    def apply_judgement(self, judge: JudgeQueue, request: JudgeRequest, judgement: Trial) -> None:
        self._requested.discard((judge, request))  # a plan that reads other scores may still need it
        for queue, case, trial in self._waiting.pop((judge, request)):
            queue.plan.scores.by_key[request.key] = judgement
            self.grade_trial(queue, case, trial)

    def get_awaited_judges(self) -> dict[TrialQueue, JudgeQueue]:
        """Map each queue that has unjudged trials to one of the judges that they await."""
        return {queue: judge for (judge, _), waiting in self._waiting.items() for queue, _, _ in waiting}
