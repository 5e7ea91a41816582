"""Run and store the missing trials, then check the result."""

import os
import signal
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any

from gate.app.audit import AuditTarget, list_approved_models, split_measurable
from gate.app.batches import Executor, Planner, skip_modes_without_program
from gate.app.case_selection import add_selected_cases
from gate.app.check import CheckOptions, CheckResult, run_check
from gate.app.code_scores import CodeScorer
from gate.app.revisions import open_base
from gate.config.project import LoadedMode
from gate.core.errors import InputError
from gate.core.report import Finding, Report
from gate.runner.options import RunOptions, TargetFunction
from gate.runner.python_graders import PythonGraderRunner
from gate.runner.session import Session, log_plan_warnings, select_runnable_plans
from gate.runner.targets import TargetFactory
from gate.workspace import Workspace
lazy from gate.runner.estimate import DryRun, estimate_model


def _select_modes(workspace: Workspace, options: RunOptions) -> list[LoadedMode]:
    modes = workspace.select_modes(options.modes)
    if options.has_program and not any(mode.spec and mode.spec.settings.runner == "external" for mode in modes):
        fix = "Set `runner: external` in the spec, and `watch` in the mode."
        raise InputError("--exec or `target` is set, but no selected mode has `runner: external`", fix)
    return modes


@contextmanager
def _exit_on_sigterm() -> Iterator[None]:
    """Raise SystemExit on SIGTERM, so that a cancelled CI job flushes its journal and kills its child processes."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    if should_handle := is_main_thread and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        signal.signal(signal.SIGTERM, lambda signal_number, _: sys.exit(128 + signal_number))
    try:
        yield
    finally:
        if should_handle:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _select_audit_targets(modes: Sequence[LoadedMode], options: RunOptions) -> tuple[list[AuditTarget], list[Finding]]:
    """The user asked for this audit, so a missing endpoint is an error later, and does not skip it."""
    targets = list_approved_models(modes, options.models) if options.audit else []
    return split_measurable(
        targets, has_program=options.has_program, allow_code=options.allow_code, has_endpoints=lambda mode: True
    )


def _load_base_modes(workspace: Workspace, ref: str | None, *, exact: bool = False) -> Mapping[str, LoadedMode]:
    if not ref:
        return {}
    with open_base(workspace, ref, exact=exact) as base:
        return base.project.modes if base.project else {}


def _run_trials(
    planner: Planner, modes: Sequence[LoadedMode], audit_targets: Sequence[AuditTarget], env: Mapping[str, str]
) -> list[Finding]:
    """Run and store the missing trials and the audits. If there are none, require no API key and send no request."""
    workspace, options = planner.workspace, planner.options
    session = Session(options, workspace.as_of)
    with (
        _exit_on_sigterm(),
        workspace.store.open_writer(lambda: options.log_message("Waiting for another run to finish.")) as write_trial,
        TargetFactory(workspace.tree, options, env) as targets,
        PythonGraderRunner(workspace.tree, options, env) as code_runner,
    ):
        scorer = CodeScorer(workspace, code_runner, write_trial) if options.allow_code else None
        for mode in (mode for mode in modes if mode.has_python_graders and not scorer):
            options.log_message(f"warning: {mode.name}: its Python graders run only with `gate run --allow-code`.")
        if scorer:
            scorer.score_stored_answers(modes, planner.base_modes)
        executor = Executor(planner, session, targets, write_trial, scorer)
        findings = executor.execute_plan(skip_modes_without_program(planner.plan_run(modes, audit_targets), options))
        if scorer and options.base:
            scorer.score_base_comparison(modes, options.base)
    code_runner.log_summary()
    session.log_summary()
    return findings


def estimate_run(workspace: Workspace, options: RunOptions, env: Mapping[str, str]) -> DryRun:
    """Run no trial and write nothing. Fetch the catalog only for a price that is otherwise unknown."""
    modes = _select_modes(workspace, options)
    planner = Planner(workspace, options, env, _load_base_modes(workspace, options.base))
    run_plan = planner.plan_run(modes, _select_audit_targets(modes, options)[0])
    runnable = select_runnable_plans(run_plan.all_plans, options)
    log_plan_warnings(runnable, options)
    with TargetFactory(workspace.tree, planner.options, env) as targets:
        return DryRun.from_estimates([estimate_model(plan, runnable, targets, options) for plan in run_plan.models])


def run_live_check(
    workspace: Workspace,
    check_options: CheckOptions,
    run_options: RunOptions,
    env: Mapping[str, str],
    audit_targets: Sequence[AuditTarget] = (),
) -> CheckResult:
    """Run trials, then check. Skip the modes with inherited findings: the change did not cause their cost.

    `run_options.fresh` distrusts the stored trials here, so it never resumes from them. A passing audit of
    `audit_targets` is discarded, so that it leaves nothing to commit.
    """
    modes = _select_modes(workspace, replace(run_options, modes=run_options.modes or check_options.modes))
    base_modes = _load_base_modes(workspace, check_options.base, exact=check_options.base_is_exact)
    if check_options.base:
        findings = run_check(workspace, check_options).report.findings
        inherited_modes = {finding.mode for finding in findings if finding.level == "inherited"}
        modes = [mode for mode in modes if mode.name not in inherited_modes]
    if run_options.expiring_within is None:
        run_options = replace(run_options, expiring_within=check_options.expiring_within)
    planner = Planner(workspace, replace(run_options, modes=(), resume_fresh=False, is_job_audit=True), env, base_modes)
    findings = _run_trials(planner, modes, audit_targets, env)
    return run_check(workspace, replace(check_options, findings=[*check_options.findings, *findings]))


def measure_and_check(workspace: Workspace, options: RunOptions, env: Mapping[str, str]) -> CheckResult:
    modes = _select_modes(workspace, options)
    audit_targets, findings = _select_audit_targets(modes, options)
    planner = Planner(workspace, options, env, _load_base_modes(workspace, options.base))
    findings += _run_trials(planner, modes, audit_targets, env)
    check_options = CheckOptions(modes=options.modes, base=options.base, findings=findings, lock_blocks=False)
    report, assessments = run_check(workspace, check_options)
    return CheckResult(add_selected_cases(report, assessments, planner.selections), assessments)


def run(
    mode: str,
    target: TargetFunction | None = None,
    *,
    directory: str | Path = ".",
    policy: str | None = None,
    specs: str | None = None,
    trials: str | None = None,
    as_of: date | None = None,
    env: Mapping[str, str] | None = None,
    **options: Any,
) -> Report:
    """Run and store the missing trials of `mode`, and return the report. Raise InputError for invalid input.

    `target`, sync or async, answers a mode with `runner: external`. It receives `{mode, task, model, vars}`, and
    returns text, a JSON value, or a recording such as `{"output": ..., "trajectory": [...], "cost_usd": ...}`.
    `options` are fields of RunOptions, such as `models`, `cases`, `failing`, `base`, `k`, `fresh` and `max_usd`.
    With `replay=True`, `target` also receives the `base_url` and `api_key` for its model calls.
    Python graders run only with `allow_code=True`.
    `as_of` is rejected, because trials are stored under the current date.
    """
    run_options = RunOptions(modes=[mode], target=target, **options)
    with Workspace(directory, policy=policy, specs=specs, trials=trials, as_of=as_of) as workspace:
        return measure_and_check(workspace, run_options, os.environ if env is None else env).report
