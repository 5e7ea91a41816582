"""Drain the call queues on worker threads. One lock guards all state, and only the calls run outside it."""

import random
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from gate.config.project import Case
from gate.core.trial import REPEATED_FAULTS, Trial, get_timestamp
from gate.providers.base import CallError, ErrorKind, RequestListener
from gate.runner.budget import Budget
from gate.runner.queues import AbortReason, CallQueue, IncrementalGrader, JudgeQueue, TrialQueue
from gate.scoring.draws import has_crashed
from gate.scoring.grading import get_trial_cost
from gate.stores import TrialWriter

_PROGRESS_INTERVAL_SECONDS = 0.2


class _StoppedError(Exception):
    """The next request of a trial must not be sent."""


class _Task(RequestListener):
    def __init__(self, scheduler: Scheduler, queue: CallQueue[Any]) -> None:
        self._scheduler, self.queue = scheduler, queue
        self.item, self.trial = queue.pop_item()
        self.is_probe = isinstance(queue, TrialQueue) and self.trial is queue.outage.probe_trial
        self.call_count = 0
        self.call_index = 0  # of its latest call among all calls of the run, from 1
        self.is_metered = False  # whether the cost of each call was reported as it ended

    def run_item(self) -> CallError | _StoppedError | None:
        try:
            self.queue.run_item(self.item, self.trial, self)
        except (CallError, _StoppedError) as error:
            return error
        return None

    def notify_start(self) -> None:
        self._scheduler.admit_call(self)

    def notify_retry(self, error: CallError) -> None:
        self._scheduler.record_retry(self, error)

    def notify_cost(self, model: str, cost_usd: float | None) -> None:
        self._scheduler.record_cost(self, model, cost_usd)


@dataclass
class Scheduler:
    queues: Sequence[CallQueue[Any]]  # in order of priority
    grader: IncrementalGrader
    budget: Budget
    write_trial: TrialWriter
    worker_count: int

    def __post_init__(self) -> None:
        self._condition, self._stopped = threading.Condition(), threading.Event()
        self._running: set[_Task] = set()
        self._worker_error: BaseException | None = None
        self._finished_count = 0
        # Seeded by the OS. A system call for each id would switch threads while the lock is held.
        self._id_generator = random.Random()
        # Their trials may need no call, so they start with no budget left, until one of them is refused a call.
        self._replaying_queues = {q for q in self.queues if isinstance(q, TrialQueue) and q.plan.unused_draws}

    def run_workers(self, report_progress: Callable[[int, int], None]) -> None:
        """Call `report_progress` with the finished and total item counts. An interrupt discards calls in flight."""
        try:
            for _ in range(self.worker_count):
                if not self._stopped.is_set():
                    threading.Thread(target=self._run_worker, daemon=True).start()
            while not self._stopped.wait(_PROGRESS_INTERVAL_SECONDS):
                remaining_count = len(self._running) + sum(len(queue.items) for queue in self.queues)
                report_progress(self._finished_count, self._finished_count + remaining_count)
        finally:
            with self._condition:
                self._stop_workers()
                for queue in self.queues:
                    self._flush_errors(queue)
        if self._worker_error:
            raise self._worker_error

    def admit_call(self, task: _Task) -> None:
        with self._condition:
            if self._stopped.is_set() or task.queue.abort_reason or not self.budget.has_calls_left():
                raise _StoppedError
            # A program's loop has no `max_turns`, so `max_usd` must also stop a running trial.
            if (task.is_metered or task.queue in self._replaying_queues) and not self.budget.has_usd_left(0):
                raise _StoppedError
            self.budget.call_count += 1
            task.call_count += 1
            task.call_index = self.budget.call_count

    def record_cost(self, task: _Task, model: str, cost_usd: float | None) -> None:
        with self._condition:
            self.budget.add_cost(model, cost_usd)
            task.is_metered = True

    def record_retry(self, task: _Task, error: CallError) -> None:
        with self._condition:
            self._add_failure_cost(task.queue, error)
            fault = task.queue.get_fault(error.kind)
            if fault not in REPEATED_FAULTS or not isinstance(task.queue, TrialQueue) or self._stopped.is_set():
                return
            if task.is_probe:
                task.queue.abort(_describe_probe_failure(task.trial, error))
            else:
                self._store_trial(task.queue, replace(task.trial, fault=fault, detail=error.message))
                self._condition.notify_all()  # an idle worker may now have to send a probe

    def _stop_workers(self) -> None:
        self._stopped.set()
        self._condition.notify_all()

    def _run_worker(self) -> None:
        try:
            with self._condition:
                task = self._wait_for_task()
            while task:
                error = task.run_item()
                with self._condition:
                    if not self._stopped.is_set():
                        self._finish_task(task, error)
                    task = self._wait_for_task()
        except BaseException as worker_error:
            with self._condition:
                self._worker_error = self._worker_error or worker_error
                self._stop_workers()

    def _wait_for_task(self) -> _Task | None:
        while not self._stopped.is_set():
            is_last_worker = 0 < len(self._running) == self.worker_count - 1
            queue = next((queue for queue in self.queues if queue.is_ready(is_last_worker=is_last_worker)), None)
            if queue and self._has_budget_for(queue):
                queue.in_flight_count += 1
                self._running.add(task := _Task(self, queue))
                return task
            if self._running:
                self._condition.wait()
            else:
                self._stop_workers()
        return None

    def _has_budget_for(self, queue: CallQueue[Any]) -> bool:
        """Reserve what the running tasks may still use, so that a limit interrupts at most one conversation."""
        budget, running = self.budget, self._running
        if queue in self._replaying_queues and not running:
            return True
        if budget.max_usd is not None:
            costs = [task.queue.max_trial_cost_usd for task in running]
            if None in costs or not budget.has_usd_left(sum(filter(None, costs))):
                return False
        if budget.max_calls is None or not running:
            return budget.has_calls_left()
        reserved_calls = sum(max(0, task.queue.max_calls - task.call_count) for task in running)
        return budget.has_calls_left(reserved_calls + queue.max_calls - 1)

    def _store_trial(self, queue: CallQueue[Any], trial: Trial) -> None:
        trial.id, trial.at = self._id_generator.randbytes(12).hex(), trial.at or get_timestamp()
        if not (
            trial.fault in REPEATED_FAULTS
            and isinstance(queue, TrialQueue)
            and queue.outage.defer_error(trial, self.budget.call_count, has_answered=queue.has_answered)
        ):
            self.write_trial(queue.mode_name, trial)

    def _record_answer(self, task: _Task) -> None:
        queue = task.queue
        queue.record_success()
        if isinstance(queue, TrialQueue) and not queue.abort_reason:
            for trial in queue.outage.confirm_errors(task.call_index):
                self.write_trial(queue.mode_name, trial)

    def _flush_errors(self, queue: CallQueue[Any]) -> None:
        if isinstance(queue, TrialQueue):
            is_aborted = queue.abort_reason is not None
            for trial in queue.outage.flush_errors(is_aborted=is_aborted, has_answered=queue.has_answered):
                self.write_trial(queue.mode_name, trial)

    def _add_failure_cost(self, queue: CallQueue[Any], error: CallError) -> None:
        if error.cost_usd is not None:
            self.budget.add_cost(queue.candidate.model, error.cost_usd)
        elif error.kind in (ErrorKind.TIMEOUT, ErrorKind.CRASHED):
            self.budget.estimated_usd += queue.max_trial_cost_usd or 0.0

    def _finish_task(self, task: _Task, error: CallError | _StoppedError | None) -> None:
        queue, trial = task.queue, task.trial
        self._running.remove(task)
        self._condition.notify_all()
        queue.in_flight_count -= 1
        self._finished_count += not task.is_probe
        if trial.latency_ms is not None:
            cost = get_trial_cost(trial, queue.candidate)
            self.budget.add_cost(trial.model, 0.0 if task.is_metered else cost)
            queue.max_trial_cost_usd = max(queue.max_trial_cost_usd or 0.0, cost or 0.0)
        if isinstance(error, CallError):
            if not (task.is_metered and error.kind is ErrorKind.CRASHED):
                self._add_failure_cost(queue, error)
            trial.fault, trial.detail = queue.get_fault(error.kind), error.message
        elif error and queue.abort_reason:
            trial.fault, trial.detail = "provider_error", "the run stopped between turns"
        elif error:
            trial.fault, trial.detail = "stopped", self.budget.explain_exhaustion("")[0]
        if isinstance(error, CallError) and error.kind is ErrorKind.SECRET_IN_OUTPUT:
            self._abort_mode(queue.mode_name, error.message)
        elif task.is_probe and isinstance(queue, TrialQueue):
            self._handle_probe(queue, task, error)
        elif isinstance(error, _StoppedError):
            self._handle_stop(queue, task.item, trial)
        elif error:
            self._handle_error(queue, task.item, trial, error)
        elif has_crashed(trial) and isinstance(queue, TrialQueue):
            self._handle_crash(queue, task.item, trial)
        else:
            self._record_answer(task)
            self._handle_result(queue, task.item, trial)

    def _handle_stop(self, queue: CallQueue[Any], item: Any, trial: Trial) -> None:
        self._replaying_queues -= {queue}
        if trial.trajectory or trial.model_calls:
            self._store_trial(queue, trial)
        if not queue.abort_reason:
            queue.items.appendleft(item)

    def _abort_mode(self, mode_name: str, secret_message: str) -> None:
        for queue in self.queues:
            if queue.mode_name == mode_name:
                queue.secret_message = queue.secret_message or secret_message
                queue.abort(AbortReason(secret_message))

    def _handle_probe(self, queue: TrialQueue, task: _Task, error: CallError | _StoppedError | None) -> None:
        """A probe is not one of the planned trials, so it is stored only if it made a forbidden call."""
        plan, trial = queue.plan, task.trial
        queue.outage.probe_trial = None
        if plan.source.grader.grade_trial(task.item, trial, plan.candidate).result.label == "forbidden_tool":
            self._store_trial(queue, trial)
        if error is None:
            self._record_answer(task)
        elif isinstance(error, CallError):
            queue.abort(_find_abort_reason(queue, error) or _describe_probe_failure(trial, error))
        else:
            self._replaying_queues -= {queue}  # the next probe would be stopped too

    def _handle_result(self, queue: CallQueue[Any], item: Any, trial: Trial) -> None:
        self._store_trial(queue, trial)
        if isinstance(queue, JudgeQueue):
            self.grader.apply_judgement(queue, item, trial)
        elif isinstance(queue, TrialQueue) and queue.enforce_pin(item, trial):
            queue.remaining_trial_count -= 1
            self.grader.grade_trial(queue, item, trial)

    def _handle_crash(self, queue: TrialQueue, case: Case, trial: Trial) -> None:
        """A crash on a response completes `trial`. Only one that made live calls counts toward aborting `queue`."""
        if queue.is_repeated_crash(trial):
            queue.remaining_trial_count -= 1
        else:
            self._handle_result(queue, case, trial)
        if trial.model_calls:
            queue.record_failure(ErrorKind.CRASHED)
            if reason := _find_abort_reason(queue, CallError(ErrorKind.CRASHED, trial.detail or "")):
                queue.abort(reason)

    def _handle_error(self, queue: CallQueue[Any], item: Any, trial: Trial, error: CallError) -> None:
        # An invalid API key or model slug is no evidence about the case, so it is not stored.
        if trial.trajectory or trial.model_calls or error.kind not in (ErrorKind.ENDPOINT_FATAL, ErrorKind.NOT_LIVE):
            self._store_trial(queue, trial)
            if isinstance(queue, TrialQueue):
                self.grader.grade_trial(queue, item, trial)  # it may contain a forbidden call, or complete a prefix
        queue.record_failure(error.kind)
        queue.failed_case_ids |= dict.fromkeys(filter(None, [trial.case]))
        if reason := _find_abort_reason(queue, error):
            for other in self.queues:
                if other is queue or _is_same_failure_domain(queue, other, error.kind):
                    other.abort(reason._replace(kind=error.kind))


def inherit_aborts(queue: CallQueue[Any], aborted_queues: Sequence[CallQueue[Any]]) -> None:
    """Abort `queue` if one of `aborted_queues`, from earlier batches of the run, would have aborted it."""
    for aborted in aborted_queues:
        assert aborted.abort_reason
        is_same_mode = aborted.mode_name == queue.mode_name
        if is_same_mode and aborted.secret_message:
            queue.secret_message = aborted.secret_message
        is_same_target = is_same_mode and _get_target(aborted) == _get_target(queue)
        if is_same_target or queue.secret_message or _is_same_failure_domain(aborted, queue, aborted.abort_reason.kind):
            queue.abort(aborted.abort_reason)


def _get_target(queue: CallQueue[Any]) -> tuple[object, ...]:
    return type(queue), queue.candidate, queue.model and queue.model.client


def _describe_probe_failure(trial: Trial, error: CallError) -> AbortReason:
    return AbortReason(f"the case {trial.case}, which had no errors, fails too ({error.message})")


def _find_abort_reason(queue: CallQueue[Any], error: CallError) -> AbortReason | None:
    if error.kind is ErrorKind.NOT_LIVE:
        return AbortReason(error.message, code="model_not_live")
    if error.kind is ErrorKind.ENDPOINT_FATAL and queue.model:
        key_variable = queue.model.client.endpoint.key_variable
        return AbortReason(error.message, f"Check {key_variable}, its credit and the base URL, then run again.")
    if error.kind is ErrorKind.THROTTLED:
        retry_note = f" The endpoint requests a delay of {error.retry_after:,.0f} s." if error.retry_after else ""
        remedy = f"Run again later, or with a lower `--concurrency`.{retry_note}"
        return AbortReason(f"the rate limit persists ({error.message})", remedy)
    if not queue.is_down:
        return None
    cause = f"too many consecutive calls failed ({error.message})"
    if not queue.model or error.kind is ErrorKind.CRASHED:
        return AbortReason(cause, "Fix the program, then run again. The completed trials are stored.")
    if error.kind is ErrorKind.OUTSIDE_PIN:
        return AbortReason(error.message, "Correct `provider`, or use an endpoint that supports it.")
    if error.kind is ErrorKind.CACHED:
        return AbortReason(cause, "Disable the gateway's response cache, then run again.")
    if error.kind is ErrorKind.REJECTED:
        return AbortReason(cause, "The endpoint rejects the request. Correct the spec's `params` or the failed cases.")
    return AbortReason(cause)


def _is_same_failure_domain(queue: CallQueue[Any], other: CallQueue[Any], kind: ErrorKind | None) -> bool:
    if not (queue.model and other.model and queue.model.client is other.model.client):
        return False
    # Any other error, such as a rejected request or a pin that matches no provider, is specific to one mode.
    if kind in (ErrorKind.TRANSIENT, ErrorKind.THROTTLED):
        return other.candidate.model == queue.candidate.model and other.candidate.provider == queue.candidate.provider
    return kind in (ErrorKind.ENDPOINT_FATAL, ErrorKind.UNREACHABLE)
