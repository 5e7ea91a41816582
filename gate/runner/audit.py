"""Plan the audit of one model, and evaluate its new trials."""

import os
from collections.abc import Iterator
from dataclasses import replace
from random import SystemRandom

from gate.checks.model_findings import build_finding
from gate.config.project import LoadedMode
from gate.core.codes import CODES
from gate.core.report import Finding
from gate.core.text import format_count, format_list
from gate.core.trial import get_timestamp
from gate.runner.plan import ModelPlan
from gate.scoring.quality import GAP_CODE_BY_LABEL
from gate.scoring.series import Series

RETRY_AUDIT_REMEDY = "Correct the cause, then run the audit again."


def build_skipped_finding(mode: LoadedMode, model: str, cause: str, remedy: str | None = None) -> Finding:
    message = f"{model} was not audited: {cause}."
    return build_finding(mode, "audit_skipped", message, remedy, model=model, level="warning")


def plan_audit(plan: ModelPlan, case_count: int) -> ModelPlan | Finding:
    """Plan one trial on each of `case_count` random cases that have a decided trial, or explain why that is impossible.

    The operating system's randomness chooses them, so the author of the stored trials cannot predict the choice.
    """
    mode, model = plan.mode, plan.model
    cases = [case for case in plan.series.counted_cases if case.counts.decided_count]
    if not cases:
        cause = "it had no current trials before this run"
        return build_skipped_finding(mode, model, cause, "A later audit tests the trials of this run.")
    # An audit trial is compared only with earlier ones, so postdated trials would escape the test.
    scores = (score for case in cases for graded in case.trials for _, score in graded.result.judgements if score)
    if (latest := max(trial.at for trial in (*(case.trials[-1].trial for case in cases), *scores))) > get_timestamp():
        message = f"The audit of {model} cannot start: it has trials dated {latest}, which is ahead of the clock."
        remedy = "Run the audit after that time, and correct the clock that dated the trials."
        return build_finding(mode, "incomplete_evidence", message, remedy, model=model)
    keys = [
        case.key
        for case in cases
        if all(grader.kind != "human" for task in plan.spec.cases[case.key].tasks for grader in task.graders)
    ]
    if not keys:
        remedy = "To test its trials, run `gate run --fresh` and label the new answers."
        return build_skipped_finding(mode, model, "a `human` grader would have to label the new answers", remedy)
    return replace(
        plan,
        purpose="audit",
        trial_counts=dict.fromkeys(SystemRandom().sample(keys, min(case_count, len(keys))), 1),
        audit_id=os.urandom(8).hex(),
        fresh_id=None,
        omitted_repeat_keys=frozenset(),
    )


def _count_failures(series: Series, excluded_audit_id: str | None) -> int:
    trials = (graded for case in series.counted_cases for graded in case.trials)
    return sum(graded.result.verdict == "fail" for graded in trials if graded.trial.audit_id != excluded_audit_id)


class AuditResult:
    def __init__(self, plan: ModelPlan, series: Series) -> None:
        """`series` includes the trials that `plan` ran. Only the audit's own scores decide them here."""
        self._plan = plan
        trials = [
            plan.scores.grader.grade_trial(plan.spec.cases[key], graded.trial, plan.candidate, graded.trajectory)
            for key in plan.trial_counts
            for graded in series.cases[key].trials
            if graded.trial.audit_id == plan.audit_id
        ]
        self._verdicts = {g.trial.input: g.result.verdict for g in trials if g.result.verdict != "undecided"}
        self._undecided = [graded for graded in trials if graded.trial.input not in self._verdicts]
        self.has_failed = (
            series.failed_audit != plan.series.failed_audit
            or series.forbidden_call_count > plan.series.forbidden_call_count
        )
        # The errors of an outage do not count: they leave the audit incomplete, which blocks by itself.
        new_reasons = set(series.reasons) - set(plan.series.reasons)
        is_ineligible = any(not CODES[code].needs_only_trials for code in new_reasons)
        # New trials alone must not block a marginal model by chance, but lower scores for its stored answers do.
        is_rescored = _count_failures(series, plan.audit_id) > _count_failures(plan.series, plan.audit_id)
        self.adds_blocker = self.has_failed or (is_ineligible and is_rescored)

    @property
    def has_passed(self) -> bool:
        return not self.has_failed and len(self._verdicts) == self._plan.trial_count

    @property
    def summary(self) -> str:
        plan, verdicts = self._plan, list(self._verdicts.values())
        state = "passed" if self.has_passed else "failed" if self.has_failed else "is incomplete"
        counts = f"{verdicts.count('pass'):,} of {format_count(plan.trial_count, 'new trial')} passed"
        return f"{plan.mode.name}, {plan.model}: the audit {state} ({counts})."

    def find_undecided_trials(self) -> Iterator[Finding]:
        """Block an audit whose calls all ended, if some cases got no verdict: those could be the failures."""
        plan = self._plan
        if not (self.has_failed or self.has_passed):
            case_ids = [plan.spec.cases[key].id for key in plan.trial_counts if key not in self._verdicts]
            cause = f" The last cause: {self._undecided[-1].result.reason.rstrip('.')}." if self._undecided else ""
            message = (
                f"The audit of {plan.model} is incomplete: {len(case_ids):,} of its "
                f"{format_count(plan.trial_count, 'trial')} could not be decided ({format_list(case_ids)}).{cause}"
            )
            code = GAP_CODE_BY_LABEL.get(self._undecided[-1].result.label) if self._undecided else None
            yield build_finding(plan.mode, code or "incomplete_evidence", message, RETRY_AUDIT_REMEDY, model=plan.model)
