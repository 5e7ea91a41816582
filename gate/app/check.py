"""The check: read a project and its evidence, and evaluate each mode."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from gate.app.revisions import Base, open_base
from gate.app.uncommitted import CommittedEvidence
from gate.app.watch_history import WatchHistory
from gate.checks.verdict import (
    CheckSettings,
    ModeResult,
    Scope,
    check_mode,
    find_no_eligible_candidate,
    find_project_findings,
)
from gate.checks.waivers import apply_waivers, build_waiver_remedy, find_expired_waivers, select_active_waivers
from gate.config.project import LoadedMode
from gate.core.report import Finding, Report
from gate.core.trial import Trial
from gate.files import DEFAULT_LOCK_PATH, FileSource
from gate.scoring.assessment import Assessment
from gate.workspace import Workspace
lazy from gate.app.lock_check import find_lock_findings
lazy from gate.core.redaction import Redactor


class ImportedTrials(NamedTuple):
    """One file's results for one mode, which a check counts without storing them."""

    mode: str
    trials: Sequence[Trial]
    is_committed: bool = False


@dataclass(frozen=True)
class CheckOptions:
    modes: Sequence[str] = ()  # empty for all
    base: str | None = None
    base_is_exact: bool = False  # see open_base
    scope: Scope = "all"
    expiring_within: int | None = None
    require_committed: bool = False
    lock_blocks: bool = True  # False for a run, after which the lock file is exported
    imported: Sequence[ImportedTrials] = ()
    read_imports_in_commit: Callable[[FileSource], Sequence[ImportedTrials]] = (
        lambda files: ()
    )  # the same files in a commit
    findings: Sequence[Finding] = ()  # from a run or an import


class CheckResult(NamedTuple):
    report: Report
    assessments: Mapping[str, Assessment] = frozendict()  # by mode


def run_check(workspace: Workspace, options: CheckOptions | None = None) -> CheckResult:
    """Offline and read-only."""
    options = options or CheckOptions()
    workspace.read_ahead(options.modes)
    project, day, modes = workspace.project, workspace.day, workspace.select_modes(options.modes)
    workspace.enable_offloading()
    with ExitStack() as stack:
        base = (
            stack.enter_context(open_base(workspace, options.base, exact=options.base_is_exact))
            if options.base
            else None
        )
        base_project = base.project if base else None
        waivers = select_active_waivers(
            project.policy.waivers, base_project.policy.waivers if base_project else (), day
        )
        strictness = options.scope, options.expiring_within, options.require_committed
        settings = CheckSettings(waivers, project.policy.staleness_warn_days, *strictness)
        committed, base_imports = (
            CommittedEvidence(workspace, stack),
            options.read_imports_in_commit(base.files) if base else (),
        )
        results = [_check_mode(workspace, mode, options, settings, base, base_imports, committed) for mode in modes]
        history, lock_findings = WatchHistory(workspace, base), []
        findings = [history.add_changed_files(f, result.assessment) for result in results for f in result.findings]
        if (workspace.tree.directory / DEFAULT_LOCK_PATH).is_file():
            results_by_mode = {result.report.mode: result for result in results}
            lock_findings = find_lock_findings(workspace, results_by_mode, base if options.scope == "changed" else None)
            lock_findings = [f if options.lock_blocks else replace(f, level="warning") for f in lock_findings]
    general = [*find_project_findings(project, base_project, day, options.scope), *find_expired_waivers(project, day)]
    general = [finding for finding in general if not options.modes or finding.mode in options.modes]
    general += [finding for finding in options.findings if finding.mode not in {mode.name for mode in modes}]
    general += _find_base_findings(base, workspace, modes[0].name)
    general += [finding for finding in lock_findings if not options.modes or finding.mode in (None, *options.modes)]
    findings += apply_waivers(general, waivers)
    report = Report.from_findings(
        findings, [result.report for result in results], day.isoformat(), base.commit if base else None
    )
    if any(mode.change and mode.change.outputs for mode in report.modes):
        mask = Redactor(os.environ).mask_secrets
        report = report.map_outputs(lambda diff: diff.map_texts(mask))
    return CheckResult(report, {result.report.mode: result.assessment for result in results})


def _check_mode(
    workspace: Workspace,
    mode: LoadedMode,
    options: CheckOptions,
    settings: CheckSettings,
    base: Base | None,
    base_imports: Sequence[ImportedTrials],
    committed: CommittedEvidence,
) -> ModeResult:
    imports = [item for item in options.imported if item.mode == mode.name]
    base_mode = base.project.modes.get(mode.name) if base and base.project else None
    trials = [*item.trials for item in imports]
    assessment = workspace.assess(mode, imported=trials, base_mode=base_mode)
    extra = [finding for finding in options.findings if finding.mode == mode.name]
    if imports:
        extra += find_no_eligible_candidate(assessment, level="warning" if mode.spec else "blocker")
    uncommitted = None
    if committed.has_changes(mode) or not all(item.is_committed for item in imports):
        uncommitted = committed.assess(assessment, [*i.trials for i in imports if i.is_committed], base_mode)
    base_trials = tuple(*item.trials for item in base_imports if item.mode == mode.name)
    return check_mode(
        assessment,
        settings,
        base.read_mode(mode.name, workspace.day, base_trials) if base else None,
        uncommitted,
        extra,
    )


def _find_base_findings(base: Base | None, workspace: Workspace, waiver_mode_name: str) -> list[Finding]:
    if base is None or not (base.project or base.error):
        cause = "The base has no policy for this project" if base else "There is no base to compare with"
        return [
            Finding.create(
                "no_base", f"{cause}, so loosened rules and regressions were not looked for.", level="warning"
            )
        ]
    if base.error is None:
        return []
    message = f"The base ({base.commit[:7]}) does not load, so it cannot be compared: {base.error.problems[0]}"
    remedy = build_waiver_remedy("If this change repairs it,", waiver_mode_name, "base_unreadable", None, workspace.day)
    return [Finding.create("base_unreadable", message, remedy, file=workspace.project.source.file)]
