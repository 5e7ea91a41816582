"""Apply the policy's waivers."""

from collections.abc import Iterator, Sequence
from datetime import date

from msgspec import UNSET
from msgspec.structs import replace

from gate.config.policy import Waiver
from gate.config.project import Project
from gate.core.codes import CODES
from gate.core.report import Finding, Remedy
from gate.scoring.series import add_days

_SUGGESTED_DAYS = 14


def build_waiver_remedy(prefix: str, mode_name: str, code: str, subject: str | None, day: date) -> Remedy:
    """`prefix` starts the sentence that offers the waiver."""
    waiver = {"mode": mode_name, "code": code, "subject": subject, "reason": "Intended"}
    fields = {key: value for key, value in waiver.items() if value} | {"expires": add_days(day, _SUGGESTED_DAYS)}
    return Remedy.with_snippet(f"{prefix} add this to the policy's `waivers` list:", fields)


def select_active_waivers(waivers: Sequence[Waiver], base_waivers: Sequence[Waiver], day: date) -> list[Waiver]:
    """A waiver for a comparison with the base applies only to the change that adds it."""
    used = {tuple(dict(waiver).values()) for waiver in base_waivers if CODES[waiver.code].against_base}
    return [waiver for waiver in waivers if waiver.expires >= day and tuple(dict(waiver).values()) not in used]


def _matches_finding(waiver: Waiver, finding: Finding) -> bool:
    if finding.level != "blocker" or waiver.code != finding.code or finding.mode not in (waiver.mode, None):
        return False
    if finding.code == "gate_weakened":
        return waiver.subject == finding.subject
    return waiver.subject in (None, finding.subject, finding.model)


def apply_waivers(findings: Sequence[Finding], waivers: Sequence[Waiver]) -> list[Finding]:
    def apply_waiver(finding: Finding) -> Finding:
        if waiver := next((waiver for waiver in waivers if _matches_finding(waiver, finding)), None):
            remedy = f"Waived until {waiver.expires}: {waiver.reason}"
            return replace(finding, level="waived", remedy=remedy, command=UNSET, snippet=UNSET)
        return finding

    return [apply_waiver(finding) for finding in findings]


def find_expired_waivers(project: Project, day: date) -> Iterator[Finding]:
    for index, waiver in enumerate(project.policy.waivers):
        if waiver.expires < day:
            message = f"The waiver for {waiver.code} expired on {waiver.expires}."
            fields = {
                "mode": waiver.mode,
                "subject": waiver.subject,
                "line": project.source.find_line("waivers", index),
            }
            yield Finding.create("exemption_expired", message, level="warning", file=project.source.file, **fields)
