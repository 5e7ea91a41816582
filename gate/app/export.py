"""Export routing decisions: the action's `routes` output, and the lock file."""

from pathlib import Path
from typing import Any

from msgspec.structs import replace

from gate.app.check import CheckResult
from gate.core.codes import CODES
from gate.core.errors import InputError
from gate.core.report import Finding
from gate.core.text import format_list
from gate.files import DEFAULT_LOCK_PATH
from gate.files.worktree import replace_file, translate_write_errors
from gate.routing.decision import RequestLimits
from gate.routing.lock_comparison import list_changed_modes
from gate.routing.selection import select_routes
from gate.routing.table import LOCK_FORMAT, ModelRoute, RoutingTable, encode_lock, read_lock
from gate.routing.table_builder import build_mode_routes


def build_routes_output(result: CheckResult) -> dict[str, Any]:
    """Return, by mode, the first model in the policy's order that the check leaves routable, or a refusal."""
    output = {}
    for name, assessment in result.assessments.items():
        findings = [
            finding for finding in result.report.findings if finding.mode in (name, None) and _blocks_routing(finding)
        ]
        routes = build_mode_routes(assessment)
        routes = replace(routes, models=tuple(_apply_findings(route, findings) for route in routes.models))
        output[name] = select_routes(name, routes, assessment.day, RequestLimits())[0].as_dict()
    return output


def _blocks_routing(finding: Finding) -> bool:
    if finding.code == "lock_outdated":  # the output does not come from the lock file
        return False
    return finding.level == "blocker" or (finding.level != "warning" and not CODES[finding.code].is_metadata)


def _apply_findings(route: ModelRoute, findings: list[Finding]) -> ModelRoute:
    codes = [finding.code for finding in findings if finding.model in (route.model, None)]
    return route.with_refusal(codes) if codes else route


def describe_lock_difference(table: RoutingTable, path: Path) -> str | None:
    """Return how the lock file at `path` differs from `table`, apart from its date, or None if it does not."""
    try:
        mode_names = list_changed_modes(read_lock(path), table)
    except InputError as error:
        return error.problems[0].cause
    return f"an export would change {format_list(mode_names, 10)}" if mode_names else None


def write_lock(table: RoutingTable, path: Path) -> None:
    with translate_write_errors(str(path), "Check --out."):
        # A typo such as `--out routes.json` must not overwrite the policy.
        is_lock = path.is_file() and (
            path.name == DEFAULT_LOCK_PATH or not path.stat().st_size or LOCK_FORMAT.encode() in path.read_bytes()
        )
        if path.exists() and not is_lock:
            raise InputError("this exists, and is not a lock file", "Choose another --out, or delete it.", str(path))
        replace_file(path, encode_lock(table))
