"""Plan a run, and execute it in batches, each of which depends on the results of the earlier ones."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from gate.app.audit import AuditTarget
from gate.app.case_selection import Selection, find_case_keys, restrict_plan, select_cases
from gate.app.code_scores import CodeScorer
from gate.config.project import LoadedMode
from gate.core.errors import InputError
from gate.core.report import Finding
from gate.core.trial import Trial
from gate.runner.audit import AuditResult, plan_audit
from gate.runner.fresh import add_fresh_trials
from gate.runner.options import RunOptions, RunResult
from gate.runner.plan import (
    ModelPlan,
    plan_label_scores,
    plan_mode,
    plan_remaining_repeats,
    plan_remaining_replays,
    refresh_plan,
)
from gate.runner.rounds import plan_extra_round
from gate.runner.session import Session, is_runnable, log_plan_warnings, select_runnable_plans
from gate.runner.targets import TargetFactory
from gate.scoring.assessment import Assessment
from gate.stores import TrialWriter
from gate.workspace import Workspace


class RunPlan(NamedTuple):
    """The work that is known before the first call."""

    models: list[ModelPlan]  # one for each selected mode and model, even if it has no work
    labels: list[ModelPlan]
    audits: list[ModelPlan]
    findings: list[Finding]  # for the audits that cannot start

    @property
    def all_plans(self) -> list[ModelPlan]:
        return [*self.models, *self.labels, *self.audits]


class Planner:
    def __init__(
        self,
        workspace: Workspace,
        options: RunOptions,
        env: Mapping[str, str],
        base_modes: Mapping[str, LoadedMode] = frozendict(),
    ) -> None:
        """`base_modes`, by name, determine which recordings count, and for which model."""
        self.workspace, self.options = workspace, replace(options, timeout=options.resolve_timeout(env))
        self.base_modes = base_modes
        workspace.enable_offloading()
        self._assessments: dict[str, Assessment] = {}
        self.selections: dict[tuple[str, str], Selection] = {}  # of a partial run, by ModelPlan.key

    def assess_mode(self, mode: LoadedMode, unstored_trials: Sequence[Trial] = ()) -> Assessment:
        return self.workspace.assess(mode, imported=unstored_trials, base_mode=self.base_modes.get(mode.name))

    def _get_assessment(self, mode: LoadedMode) -> Assessment:
        if mode.name not in self._assessments:
            self._assessments[mode.name] = self.assess_mode(mode)
        return self._assessments[mode.name]

    def invalidate_mode(self, mode: LoadedMode) -> None:
        """Call this after each batch that has a plan for `mode`."""
        self._assessments.pop(mode.name, None)
        self.workspace.discard_assessment(mode)

    def plan_run(self, modes: Sequence[LoadedMode], audit_targets: Sequence[AuditTarget]) -> RunPlan:
        options, audited_keys = self.options, {(target.mode.name, target.model) for target in audit_targets}
        plans = [*plan_mode(self._get_assessment(mode), options) for mode in modes]
        if options.is_partial:
            return RunPlan(self._restrict_plans(plans, modes), labels=[], audits=[], findings=[])
        audits = [plan_audit(plan, options.audit) for plan in plans if plan.key in audited_keys]
        plans = add_fresh_trials(plans, options, self.workspace.day) if options.fresh else plans
        return RunPlan(
            models=[plan if plan.trial_counts else self.plan_next_batch(plan) or plan for plan in plans],
            labels=plan_label_scores(plans),
            audits=[audit for audit in audits if isinstance(audit, ModelPlan)],
            findings=[audit for audit in audits if isinstance(audit, Finding)],
        )

    def _restrict_plans(self, plans: Sequence[ModelPlan], modes: Sequence[LoadedMode]) -> list[ModelPlan]:
        named_keys = find_case_keys(modes, self.options.cases)
        self.selections = {
            plan.key: select_cases(plan, self._get_assessment(plan.mode), named_keys[plan.mode.name], self.options)
            for plan in plans
        }
        return [restrict_plan(plan, self.selections[plan.key]) for plan in plans]

    def refresh_plan(self, plan: ModelPlan) -> ModelPlan:
        return refresh_plan(plan, self._get_assessment(plan.mode))

    def plan_next_batch(self, completed: ModelPlan) -> ModelPlan | None:
        """Return the replays, the repeats or the extra round that the results of `completed` make necessary."""
        if completed.is_partial:
            return None
        plan, assessment = self.refresh_plan(completed), self._get_assessment(completed.mode)
        replays = plan_remaining_replays(plan, assessment, self.options)
        return replays or plan_remaining_repeats(plan) or plan_extra_round(plan, assessment, self.options)


def skip_modes_without_program(run_plan: RunPlan, options: RunOptions) -> RunPlan:
    """A skipped plan runs no new trials, but its stored answers are still judged."""
    skipped = [plan for plan in run_plan.models if _lacks_program(plan, options)]
    for mode_name in dict.fromkeys(plan.mode.name for plan in skipped):
        if mode_name in options.modes:
            fix = "Pass --exec CMD, or in Python call gate.run(mode, target=function)."
            raise InputError(f"the mode '{mode_name}' has `runner: external`, but no program is set", fix)
        options.log_message(f"{mode_name}: skipped, as it has `runner: external` and there is no --exec.")
    return run_plan._replace(models=[replace(p, trial_counts={}) if p in skipped else p for p in run_plan.models])


def _lacks_program(plan: ModelPlan, options: RunOptions) -> bool:
    return plan.is_external and bool(plan.trial_counts) and not options.has_program


@dataclass
class Executor:
    planner: Planner
    session: Session
    targets: TargetFactory
    write_trial: TrialWriter
    code_scorer: CodeScorer | None = None  # set if Python graders may run
    _findings: list[Finding] = field(default_factory=list)

    def execute_plan(self, run_plan: RunPlan) -> list[Finding]:
        """Run the challengers last, so that a budget limit affects them first. Return the findings of the run."""
        options = self.planner.options
        runnable = [plan for plan in run_plan.all_plans if is_runnable(plan, options)]
        log_plan_warnings(runnable, options)
        # Open every endpoint now, so that a missing one is an error before the first paid call.
        self.targets.create_judge_queues(runnable)
        for plan in runnable:
            self.targets.validate_requests(plan)
            self.targets.create_trial_queue(plan)
        if self.code_scorer:
            self.code_scorer.validate_imports(runnable)
        if run_plan.labels:
            self._run_batch(run_plan.labels, self.write_trial)
        self._run_until_complete([plan for plan in run_plan.models if plan.is_approved])
        # An audit follows its model's missing trials, which would otherwise replace those that it invalidates.
        for audit in run_plan.audits:
            self._run_audit(self.planner.refresh_plan(audit))
        self._run_until_complete([plan for plan in run_plan.models if not plan.is_approved])
        return list(dict.fromkeys([*run_plan.findings, *self._findings]))

    def _run_batch(self, plans: list[ModelPlan], write_trial: TrialWriter) -> RunResult:
        write_trial = self.code_scorer.wrap_writer(plans, write_trial) if self.code_scorer else write_trial
        result = self.session.run_plans(plans, self.targets, write_trial)
        self._findings += result.findings
        for plan in plans:
            self.planner.invalidate_mode(plan.mode)
        return result

    def _plan_next_batches(self, completed: Sequence[ModelPlan]) -> list[ModelPlan]:
        next_plans = filter(None, map(self.planner.plan_next_batch, completed))
        plans = [plan for plan in next_plans if not _lacks_program(plan, self.planner.options)]
        for plan in plans:
            self.targets.validate_requests(plan)
        return plans

    def _run_until_complete(self, initial_plans: Sequence[ModelPlan]) -> None:
        """Run `initial_plans`, and then the batches that their results make necessary."""
        plans = []
        for initial in initial_plans:
            plan = self.planner.refresh_plan(initial)
            # The judge scores of an earlier batch can complete a plan, or lower the corrected floor.
            plans += [plan] if plan.has_work or plan is initial else self._plan_next_batches([plan])
        while plans := select_runnable_plans(plans, self.planner.options):
            completed_keys = self._run_batch(plans, self.write_trial).completed_keys
            plans = self._plan_next_batches([plan for plan in plans if plan.key in completed_keys])

    def _run_audit(self, plan: ModelPlan) -> None:
        """With `is_job_audit`, buffer the trials and the judge scores, and store them only if they add a blocker."""
        buffer, is_buffered = list[Trial](), self.planner.options.is_job_audit
        write_trial: TrialWriter = (lambda _, trial: buffer.append(trial)) if is_buffered else self.write_trial
        try:
            findings = self._run_batch([plan], write_trial).findings
        finally:
            # Also after an interrupt: a partial audit can already contradict the stored trials.
            result = AuditResult(plan, refresh_plan(plan, self.planner.assess_mode(plan.mode, buffer)).series)
            for trial in buffer if result.adds_blocker else ():
                self.write_trial(plan.mode.name, trial)
        self.session.record_discarded(0 if result.adds_blocker else len(buffer))
        self.planner.options.log_message(result.summary)
        if not any(finding.level == "blocker" or finding.code == "audit_skipped" for finding in findings):
            self._findings += result.find_undecided_trials()
        if result.has_passed and (result.adds_blocker or not is_buffered):
            self._run_until_complete(self._plan_next_batches([replace(plan, purpose="measurement", audit_id=None)]))
