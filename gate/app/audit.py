"""Select the models to audit, and report those that cannot be measured."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from gate.app.check import CheckOptions
from gate.app.revisions import open_base, open_trials_in_head, translate_git_errors
from gate.config.project import LoadedMode
from gate.core.report import Finding
from gate.core.trial import SPEC_SOURCE, Trial
from gate.providers.endpoints import find_endpoint
from gate.runner.audit import build_skipped_finding
from gate.runner.targets import list_judges
from gate.scoring.recordings import list_recorded_trials
from gate.scoring.series import DateWindow
from gate.workspace import Workspace


class AuditTarget(NamedTuple):
    mode: LoadedMode
    model: str


def list_approved_models(modes: Sequence[LoadedMode], models: Sequence[str] = ()) -> list[AuditTarget]:
    """Return the approved models of `modes`, limited to `models` unless that is empty."""
    targets = (AuditTarget(mode, candidate.model) for mode in modes for candidate in mode.settings.approved)
    return [target for target in targets if not models or target.model in models]


def _select_job_targets(workspace: Workspace, options: CheckOptions) -> list[AuditTarget]:
    """Return the approved models whose evidence the change adds or, without `options.base`, all of them.

    The change is HEAD, so trials that this job or an earlier step has measured are not part of it.
    """
    modes, targets = workspace.select_modes(options.modes), list[AuditTarget]()
    if not options.base:
        return list_approved_models(modes)
    with (
        translate_git_errors(),
        open_trials_in_head(workspace) as head,
        open_base(workspace, options.base, exact=options.base_is_exact) as base,
    ):
        base_imports = options.read_imports_in_commit(base.files)
        for mode in modes:
            base_mode = base.project.modes.get(mode.name) if base.project else None
            oldest = DateWindow.from_max_age(workspace.day, mode.settings.max_age_days).oldest
            old = [*base.trials.read(mode.name, oldest).trials, *(list_recorded_trials(base_mode) if base_mode else ())]
            new = [*(head.read(mode.name, oldest).trials if head else ()), *list_recorded_trials(mode, base_mode)]
            old += [*item.trials for item in base_imports if item.mode == mode.name]
            new += [*item.trials for item in options.imported if item.mode == mode.name]
            targets += [target for target in list_approved_models([mode]) if _has_added_trials(target, old, new)]
    return targets


def _has_added_trials(target: AuditTarget, old: Sequence[Trial], new: Sequence[Trial]) -> bool:
    """With a spec, only its own trials can approve a model, so imported ones are ignored."""
    old_ids = {trial.id for trial in old if trial.model == target.model}
    sources = (trial.source for trial in new if trial.model == target.model and trial.id not in old_ids)
    return any(source == SPEC_SOURCE or target.mode.spec is None for source in sources)


def split_measurable(
    targets: Sequence[AuditTarget], *, has_program: bool, allow_code: bool, has_endpoints: Callable[[LoadedMode], bool]
) -> tuple[list[AuditTarget], list[Finding]]:
    """Return those of `targets` that can be measured, and an `audit_skipped` warning for each of the others."""
    measurable, findings = [], []
    for target in targets:
        if target.mode.spec is None:
            cause = "the mode has no spec"
        elif target.mode.spec.settings.runner == "external" and not has_program:
            cause = "the mode has `runner: external`, and only `gate run --exec` runs its program"
        elif target.mode.has_python_graders and not allow_code:
            cause = "the mode has Python graders, and only `gate run --allow-code` runs them"
        elif not has_endpoints(target.mode):
            cause = "the job is not live, or has no API key for the mode or for its judge"
        else:
            measurable.append(target)
            continue
        findings.append(build_skipped_finding(target.mode, target.model, cause))
    return measurable, findings


def _has_endpoints(mode: LoadedMode, env: Mapping[str, str]) -> bool:
    """Return whether `env` configures the endpoints of `mode` and of its judges."""
    cases = mode.spec.cases.values() if mode.spec else ()
    names = {judge.endpoint or mode.settings.endpoint for case in cases for judge in list_judges(case)}
    return all(find_endpoint(env, name) for name in {mode.settings.endpoint, *names})


def plan_job_audit(
    workspace: Workspace, options: CheckOptions, env: Mapping[str, str] | None
) -> tuple[list[AuditTarget], CheckOptions]:
    """Return the models that a job audits, and `options` with the skipped ones. `env` is None unless it is live."""
    targets, findings = split_measurable(
        _select_job_targets(workspace, options),
        has_program=False,
        allow_code=False,
        has_endpoints=lambda mode: env is not None and _has_endpoints(mode, env),
    )
    return targets, replace(options, findings=[*options.findings, *findings])
