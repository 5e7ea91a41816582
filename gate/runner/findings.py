"""The findings of a run that a check cannot derive from the stored trials."""

from collections.abc import Iterator
from functools import partial

from gate.checks.model_findings import build_finding
from gate.config.project import LoadedMode
from gate.core.report import Finding, Level, Remedy
from gate.core.text import format_command, format_count, format_list
from gate.providers.base import ErrorKind
from gate.runner.audit import RETRY_AUDIT_REMEDY, build_skipped_finding
from gate.runner.budget import Budget
from gate.runner.options import RunOptions
from gate.runner.plan import ModelPlan
from gate.runner.queues import AbortReason, JudgeQueue, TrialQueue
from gate.scoring.remedies import build_sample_command

_UNFINISHED_WORK = {
    "measurement": "the trials of {} were complete",
    "extra_round": "the extra round of {} was complete",
    "audit": "the audit of {} was complete",
    "labels": "the judges had scored the labelled answers",
}


def find_retirement(queue: TrialQueue) -> Iterator[Finding]:
    mode, model = queue.plan.mode, queue.plan.model
    if queue.model and (last_date := queue.model.catalog.get_retirement_date(model)) and not queue.abort_reason:
        message = f"The catalog retires {model} on {last_date}."
        yield build_finding(mode, "model_retiring", message, model=model, level="warning")


def build_secret_finding(mode: LoadedMode, message: str) -> Finding:
    """Block the mode, whichever model's trial it was: every model runs in the same program."""
    return build_finding(mode, "secret_in_output", _add_final_period(f"The program was stopped: {message}"))


def explain_gaps(queue: TrialQueue, judge: JudgeQueue | None, budget: Budget, options: RunOptions) -> Iterator[Finding]:
    """`judge` is one that `queue` still awaits. An incomplete renewal or audit blocks: old trials would mask it."""
    plan, model, build = queue.plan, queue.plan.model, partial(_build_plan_finding, queue.plan)
    if plan.purpose == "audit" and options.is_job_audit and (_lacks_api_key(queue) or _lacks_api_key(judge)):
        yield build_skipped_finding(plan.mode, model, "the endpoint rejects the job, which has no API key for it")
        return
    is_renewal = plan.purpose == "measurement" and (options.fresh or options.expiring_within is not None)
    if (reason := queue.abort_reason) and queue.remaining_trial_count:
        case_ids = list(queue.failed_case_ids) if queue.has_answered else []
        suffix = f", on {format_list(case_ids)}" if case_ids else ""
        yield build(reason.code, f"{model} {_describe_abort(reason)}{suffix}", reason.remedy)
    elif queue.items or (judge and judge.items):
        cause, remedy = budget.explain_exhaustion(_build_budget_remedy(plan, options))
        message = f"The run stopped before {_UNFINISHED_WORK[plan.purpose].format(model)}: {cause}."
        if is_renewal or plan.purpose == "audit":
            yield build_finding(plan.mode, "incomplete_evidence", message, remedy, model=model, level=_get_level(plan))
        else:
            # With `model` unset, this finding accompanies the check's own blocker instead of replacing it.
            subject = "labels" if plan.purpose == "labels" else f"model:{model}"
            yield build_finding(plan.mode, "incomplete_evidence", message, remedy, subject=subject, level="warning")
    elif queue.remaining_trial_count and is_renewal:
        trials = f"{queue.remaining_trial_count:,} of the {format_count(plan.trial_count, 'new trial')}"
        yield build("provider_unavailable", f"{trials} of {model} could not be decided")
    if judge and (reason := judge.abort_reason):
        yield build("grader_failure", f"The judge {judge.candidate.model} {_describe_abort(reason)}", reason.remedy)
    elif judge and not judge.items and (is_renewal or plan.purpose == "labels"):
        answers = f"new trials of {model}" if is_renewal else "labelled answers"
        yield build("grader_failure", f"The judge {judge.candidate.model} left {answers} undecided")


def _lacks_api_key(queue: TrialQueue | JudgeQueue | None) -> bool:
    """A fork's job has the base URL without the key, and only a call shows whether the endpoint needs one."""
    if not (queue and queue.model and queue.abort_reason) or queue.has_answered:
        return False
    return queue.abort_reason.kind is ErrorKind.ENDPOINT_FATAL and not queue.model.client.endpoint.key


def _build_budget_remedy(plan: ModelPlan, options: RunOptions) -> Remedy | str:
    if plan.purpose == "audit":
        return "Raise the limit, or audit fewer cases. An audit does not resume: each run chooses its cases again."
    if options.fresh and not options.resume_fresh:
        return "Raise the limit: with `fresh`, a job trusts no stored trial, so it must run all of its own."
    if plan.purpose == "measurement":
        return "Raise the limit, or keep the new trials and repeat the same command, which resumes from them."
    # Repeating the same command could start another --fresh measurement or audit.
    renewal_flags = () if options.expiring_within is None else ("--expiring-within", str(options.expiring_within))
    command = (*build_sample_command(plan.mode, plan.series), *renewal_flags)
    return Remedy(f"Raise the limit, or keep the new trials and resume with `{format_command(*command)}`.", command)


def _get_level(plan: ModelPlan) -> Level:
    """The check itself decides whether unscored labelled answers block."""
    return "blocker" if plan.is_approved and plan.purpose != "labels" else "warning"


def _build_plan_finding(plan: ModelPlan, code: str, message: str, remedy: str | None = None) -> Finding:
    if plan.purpose == "audit":
        message, remedy = f"The audit is incomplete. {message}", remedy or RETRY_AUDIT_REMEDY
    return build_finding(plan.mode, code, _add_final_period(message), remedy, model=plan.model, level=_get_level(plan))


def _add_final_period(message: str) -> str:
    return message if message.endswith((".", "?")) else f"{message}."


def _describe_abort(reason: AbortReason) -> str:
    return f"{'is not live' if reason.code == 'model_not_live' else 'could not be called'}: {reason.cause}"
