"""Run batches of plans under one budget, and log the progress."""

from collections.abc import Sequence
from datetime import date
from time import monotonic
from typing import Any

lazy from tqdm import tqdm

from gate.core.errors import InputError
from gate.core.report import Finding
from gate.core.text import format_count, format_usd
from gate.core.trial import Trial, get_today
from gate.runner.budget import Budget
from gate.runner.findings import build_secret_finding, explain_gaps, find_retirement
from gate.runner.options import RunOptions, RunResult
from gate.runner.plan import ModelPlan, get_plan_warnings
from gate.runner.queues import AbortReason, CallQueue, IncrementalGrader, TrialQueue
from gate.runner.scheduler import Scheduler, inherit_aborts
from gate.runner.targets import TargetFactory
from gate.stores import TrialWriter

_LOG_INTERVAL_SECONDS = 30
_START_MESSAGES = {
    "extra_round": "{mode}, {model}: an extra round, as the lower bound misses the floor within the trials' noise.",
    "audit": "{mode}, {model}: auditing the stored trials.",
    "labels": "{mode}: scoring the labelled answers.",
}


def is_runnable(plan: ModelPlan, options: RunOptions) -> bool:
    return plan.has_work and not (options.early_stop and plan.should_stop)


def select_runnable_plans(plans: Sequence[ModelPlan], options: RunOptions) -> list[ModelPlan]:
    """Log each plan that is stopped early, and return the others that have work."""
    runnable = [plan for plan in plans if is_runnable(plan, options)]
    for plan in plans:
        if plan.has_work and plan not in runnable:
            _log_early_stop(plan, options)
    return runnable


def log_plan_warnings(plans: Sequence[ModelPlan], options: RunOptions) -> None:
    for warning in dict.fromkeys([*get_plan_warnings(plan) for plan in plans]):
        options.log_message(f"warning: {warning}")


def _log_early_stop(plan: ModelPlan, options: RunOptions) -> None:
    is_refused = plan.early_stop_tracker.is_refused
    reason = "its first trials are far under the floor" if is_refused else "no further trial could make it eligible"
    options.log_message(f"{plan.mode.name}, {plan.model}: stopped early, as {reason} (--no-early-stop).")


class Session:
    """Call `run_plans` once for each batch, and then `log_summary`."""

    def __init__(self, options: RunOptions, as_of: date | None) -> None:
        """Raise InputError if `as_of` is set: a trial always has the date on which it was run."""
        if as_of:
            cause = f"trials cannot be run with --as-of {as_of}, because they would be stored under a false date"
            raise InputError(cause, "Omit --as-of. To evaluate that date, use `gate check` or `gate run --dry-run`.")
        self._options, self._budget = options, Budget(options.max_usd, options.max_calls)
        self._batch_count = self._stored_count = 0
        self._last_log_time = monotonic()
        self._progress_bar: Any = None
        self._aborted_queues: list[CallQueue[Any]] = []

    def run_plans(self, plans: list[ModelPlan], targets: TargetFactory, write_trial: TrialWriter) -> RunResult:
        self._batch_count += 1
        trial_queues, judges = [targets.create_trial_queue(plan) for plan in plans], targets.create_judge_queues(plans)
        queues: list[CallQueue[Any]] = [*judges.values(), *trial_queues]
        for plan in plans:
            if template := _START_MESSAGES.get(plan.purpose):
                self._options.log_message(template.format(mode=plan.mode.name, model=plan.model))
        for queue in queues:
            inherit_aborts(queue, self._aborted_queues)
            if queue.model and (cause := queue.model.catalog.explain_not_live(queue.candidate.model, get_today())):
                queue.abort(AbortReason(cause, code="model_not_live"))
        grader = IncrementalGrader(judges, early_stop=self._options.early_stop)
        for queue in trial_queues:
            for case, graded in queue.plan.unjudged_trials:
                grader.grade_trial(queue, case, graded.trial)
        new_trials = self._drain_queues(queues, grader, write_trial)
        self._aborted_queues += [queue for queue in queues if queue.abort_reason]
        awaited_judges = grader.get_awaited_judges()
        completed = {queue.plan.key for queue in trial_queues if queue.is_complete and queue not in awaited_judges}
        return RunResult(self._collect_findings(trial_queues, grader), new_trials, self._budget.cost_usd, completed)

    def record_discarded(self, trial_count: int) -> None:
        """Exclude `trial_count` trials, which a `write_trial` received and did not store, from the summary."""
        self._stored_count -= trial_count

    def log_summary(self) -> None:
        summary = f"Stored {format_count(self._stored_count, 'trial')}: {self._format_usage()}."
        self._options.log_message(summary if self._batch_count else "Nothing to measure.")

    def _drain_queues(
        self, queues: list[CallQueue[Any]], grader: IncrementalGrader, write_trial: TrialWriter
    ) -> dict[str, list[Trial]]:
        new_trials: dict[str, list[Trial]] = {}

        def store_trial(mode_name: str, trial: Trial) -> None:
            write_trial(mode_name, trial)
            new_trials.setdefault(mode_name, []).append(trial)
            self._stored_count += 1

        if item_count := sum(len(queue.items) for queue in queues):
            probe_count = sum(isinstance(queue, TrialQueue) and bool(queue.outage.probe_case) for queue in queues)
            worker_count = min(self._options.concurrency, item_count + probe_count)
            trials = format_count(item_count, "trial")
            self._options.log_message(f"Measuring {trials}, {min(worker_count, item_count)} at a time.")
            try:
                Scheduler(queues, grader, self._budget, store_trial, worker_count).run_workers(self._report_progress)
            finally:
                if self._progress_bar is not None:
                    self._progress_bar.close()
                    self._progress_bar = None
        return new_trials

    def _collect_findings(self, queues: list[TrialQueue], grader: IncrementalGrader) -> list[Finding]:
        judges, findings = grader.get_awaited_judges(), list[Finding]()
        for queue in queues:
            if queue.secret_message:
                findings.append(build_secret_finding(queue.plan.mode, queue.secret_message))
            elif queue.is_stopped_early:
                _log_early_stop(queue.plan, self._options)
            else:
                findings += explain_gaps(queue, judges.get(queue), self._budget, self._options)
            findings += find_retirement(queue)
        findings = list(dict.fromkeys(findings))
        for finding in findings:
            self._options.log_message(f"{finding.mode}: {finding.message}")
        return findings

    def _report_progress(self, finished_count: int, total_count: int) -> None:
        if self._options.progress_bar:
            if self._progress_bar is None:
                self._progress_bar = tqdm(total=total_count, unit="trial", leave=False, dynamic_ncols=True)
            self._progress_bar.total, self._progress_bar.n = total_count, finished_count
            self._progress_bar.set_postfix_str(self._format_usage())
        elif monotonic() - self._last_log_time >= _LOG_INTERVAL_SECONDS:
            self._last_log_time = monotonic()
            self._options.log_message(f"{finished_count:,} of {total_count:,} done: {self._format_usage()}.")

    def _format_usage(self) -> str:
        cost = "cost unknown" if self._budget.cost_usd is None else format_usd(self._budget.cost_usd)
        return f"{format_count(self._budget.call_count, 'call')}, {cost}"
