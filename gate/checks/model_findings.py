"""Build findings that point at a mode in the policy, and one for each rule that a model violates."""

from msgspec.structs import replace

from gate.config.project import LoadedMode
from gate.core.report import Finding, FindingText, Level, Remedy
from gate.scoring.eligibility import RuleInput
from gate.scoring.series import Series


def build_finding(
    mode: LoadedMode,
    code: str,
    message: str,
    remedy: Remedy | str | None = None,
    *,
    model: str | None = None,
    subject: str | None = None,
    level: Level = "blocker",
    key: str | None = None,
) -> Finding:
    """Return a finding located at `mode` in the policy, or at its `key`."""
    source = mode.policy_source
    location = (
        {"file": source.file, "line": source.find_line("modes", mode.name, *filter(None, [key]))} if source else {}
    )
    return Finding.create(code, message, remedy, level=level, mode=mode.name, model=model, subject=subject, **location)


def build_rule_finding(mode: LoadedMode, code: str, text: FindingText, model: str | None = None) -> Finding:
    finding = build_finding(
        mode, code, text.message, text.remedy, model=model if text.is_about_model else None, subject=text.subject
    )
    return replace(finding, file=text.file, line=None) if text.file else finding


def find_model_blockers(mode: LoadedMode, series: Series) -> list[Finding]:
    """Return at least one blocker for each rule that `series` violates."""
    findings = []
    for rule in series.eligibility.violations:
        first, *rest = rule.describe(RuleInput(series, series.thresholds), mode)
        findings += [build_rule_finding(mode, rule.code, text, series.model) for text in (first, *rest)]
    return findings
