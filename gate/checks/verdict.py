"""Collect a mode's findings and its report, and the findings that belong to no active mode."""

from collections.abc import Iterator, Sequence
from datetime import date
from typing import Literal, NamedTuple

from msgspec.structs import replace

from gate.checks import mode_findings
from gate.checks.model_findings import build_finding, find_model_blockers
from gate.checks.model_rows import build_model_rows
from gate.checks.proposal import build_proposal
from gate.checks.slice_findings import find_slice_warnings
from gate.checks.waivers import apply_waivers
from gate.config.policy import Policy, Waiver
from gate.config.project import Project
from gate.core.codes import CODES
from gate.core.errors import suggest_name
from gate.core.report import Finding, Level, ModeReport, Remedy, has_blocker
from gate.core.trial import SPEC_SOURCE
from gate.scoring.assessment import Assessment
lazy from gate.checks.change_findings import build_weakened_finding, describe_change, find_change_findings
lazy from gate.checks.comparison import BaseMode, Comparison
lazy from gate.checks.weakening import Weakening

Scope = Literal["all", "changed"]


class CheckSettings(NamedTuple):
    waivers: Sequence[Waiver] = ()  # the active ones
    staleness_warn_days: int = Policy.model_fields["staleness_warn_days"].default
    scope: Scope = "all"
    expiring_within: int | None = None
    require_committed: bool = False


class Uncommitted(NamedTuple):
    """A mode that has evidence outside the commit."""

    committed: Assessment  # the mode without that evidence
    cause: str = ""  # sentences on why `git add` would not commit it
    remedy: Remedy | None = None


class ModeResult(NamedTuple):
    findings: list[Finding]
    report: ModeReport
    assessment: Assessment


def _count_candidates(assessment: Assessment, base: BaseMode | None) -> int:
    mode = base.mode if base else assessment.mode
    return assessment.count_candidates(mode.settings.model if mode and mode.is_adopted else None)


def _merge_run_findings(extra: Sequence[Finding], derived: list[Finding]) -> tuple[list[Finding], list[Finding]]:
    """A run's blocker replaces the one that is derived from its trials, and takes its remedy if it has none."""
    derived_by_key = {(finding.code, finding.model): finding for finding in derived}
    reported_keys = {(finding.code, finding.model) for finding in extra if finding.level == "blocker"}
    merged = [
        replace(other, message=finding.message)
        if finding.level == "blocker"
        and finding.remedy == CODES[finding.code].advice
        and (other := derived_by_key.get((finding.code, finding.model)))
        and other.command
        else finding
        for finding in extra
    ]
    return merged, [finding for finding in dict.fromkeys(derived) if (finding.code, finding.model) not in reported_keys]


def _collect_findings(
    assessment: Assessment, settings: CheckSettings, base: BaseMode | None, extra: Sequence[Finding]
) -> tuple[list[Finding], Comparison | None]:
    """Return the findings, and the comparison with `base` if the change modifies the mode."""
    mode, comparison = assessment.mode, Comparison(assessment, base) if base and base.mode else None
    newly_approved = {series.model for series in assessment.approved_series} if base else set()
    newly_approved -= {candidate.model for candidate in base.mode.settings.approved} if base and base.mode else set()
    derived = list(mode_findings.find_mode_blockers(assessment))
    expiry_findings = list(mode_findings.find_expiring_evidence(assessment, settings.expiring_within))
    candidate_count = _count_candidates(assessment, base)
    for series in assessment.approved_series:
        (expiry_findings if series.is_expired else derived).extend(find_model_blockers(mode, series))
        is_selected = series.model in newly_approved and series.is_eligible
        if is_selected and not assessment.meets_selection_bound(series, candidate_count):
            derived.append(mode_findings.build_selection_finding(mode, series, candidate_count))
    derived += mode_findings.find_unpinned_models(assessment, newly_approved)
    is_unchanged = comparison and comparison.is_unchanged
    derived += find_change_findings(comparison) if comparison and not is_unchanged else ()
    extra, derived = _merge_run_findings(extra, derived)
    findings = apply_waivers([*extra, *derived], settings.waivers)
    is_inherited = is_unchanged and (settings.scope == "changed" or not has_blocker(findings))
    findings += apply_waivers(expiry_findings, settings.waivers)
    if is_inherited:
        # A blocker in `extra`, such as an unreadable import, does not come from the base.
        findings = [replace(f, level="inherited") if f.level == "blocker" and f not in extra else f for f in findings]
    if mode.is_adopted:
        findings += mode_findings.find_maintenance_warnings(assessment, settings.staleness_warn_days)
    findings += [*find_slice_warnings(assessment), *mode_findings.find_uncalibrated_judge(assessment)]
    findings += mode_findings.find_recorded_trajectories(assessment)
    findings += [*mode_findings.find_copied_cases(mode), *mode_findings.find_ambiguous_imports(assessment)]
    return findings, None if is_unchanged else comparison


def check_mode(
    assessment: Assessment,
    settings: CheckSettings,
    base: BaseMode | None = None,
    uncommitted: Uncommitted | None = None,
    extra: Sequence[Finding] = (),
) -> ModeResult:
    """`extra` are the findings of a run or an import."""
    mode = assessment.mode
    findings, comparison = _collect_findings(assessment, settings, base, extra)
    if uncommitted:
        committed, cause, remedy = uncommitted
        is_required = not has_blocker(findings) and has_blocker(_collect_findings(committed, settings, base, ())[0])
        subject = "The mode passes only because of evidence that" if is_required else "Some of the mode's evidence"
        level: Level = "blocker" if is_required and settings.require_committed else "warning"
        message = f"{subject} is not in the commit. {cause}".rstrip()
        finding = build_finding(mode, "evidence_uncommitted", message, remedy, level=level)
        findings += apply_waivers([finding], settings.waivers)
    candidate_count = _count_candidates(assessment, base)
    report = ModeReport(
        mode=mode.name,
        model=mode.settings.model if mode.is_adopted else None,
        minimum_quality=mode.settings.minimum_quality,
        consistency_floor=mode.consistency_floor,
        k=mode.spec.settings.k if mode.spec else None,
        billing=mode.settings.billing,
        monthly_calls=mode.settings.monthly_calls,
        proposal=build_proposal(assessment, candidate_count, findings, comparison),
        models=build_model_rows(assessment, candidate_count, findings),
        change=describe_change(comparison) if comparison else None,
    )
    return ModeResult(findings, report, assessment)


def find_no_eligible_candidate(assessment: Assessment, *, level: Level) -> list[Finding]:
    """Return a finding if the imported results of the mode make no model eligible."""
    for deciding, *others in assessment.series_by_model.values():
        if any(series.is_eligible for series in (others if deciding.source == SPEC_SOURCE else [deciding])):
            return []
    message = "No model in the imported results has enough evidence to be proposed."
    return [build_finding(assessment.mode, "no_eligible_candidate", message, level=level)]


def find_project_findings(project: Project, base: Project | None, day: date, scope: Scope) -> Iterator[Finding]:
    base_orphans = [spec.settings for spec in base.orphan_specs] if base and scope == "changed" else []
    for spec in project.orphan_specs:
        name = spec.settings.mode
        state, remedy = (
            "is not in the policy",
            f"{CODES['unknown_mode'].advice} {suggest_name(name, project.modes, 'modes')}",
        )
        if name in project.policy.retired:
            state, remedy = "is retired", "Delete the spec."
        level = "inherited" if spec.settings in base_orphans else "blocker"
        fields = {"level": level, "mode": name, "file": spec.source.file, "line": spec.source.find_line("mode")}
        yield Finding.create("unknown_mode", f"The spec's mode, '{name}', {state}.", remedy, **fields)
    for name in base.modes if base else ():
        if name not in project.modes and name not in project.policy.retired:
            message = f"The mode {name} was deleted without being listed as retired."
            yield build_weakened_finding(name, Weakening(f"mode:{name}", message, project.source, ("modes",)), day)
