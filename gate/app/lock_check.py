"""Report a committed lock file that serves what the project does not, or refuses what the project serves."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import date

from msgspec.json import decode

from gate.app.revisions import Base
from gate.checks.verdict import ModeResult
from gate.config.project_loader import DEFAULT_SPECS, DEFAULT_TRIALS, POLICY_NAMES
from gate.core.errors import InputError
from gate.core.report import Finding, Level, Remedy, has_blocker
from gate.core.text import format_command
from gate.core.trial import get_today
from gate.files import DEFAULT_LOCK_PATH, normalize_newlines
from gate.routing.lock_comparison import list_changed_settings, list_failure_codes
from gate.routing.table import (
    EXPIRY_WARNING_DAYS,
    ModelRoute,
    ModeRoutes,
    RoutingTable,
    get_last_serving_date,
    read_lock,
)
from gate.routing.table_builder import build_mode_routes
from gate.scoring.assessment import Assessment
from gate.stores import is_url
from gate.workspace import Workspace


def find_lock_findings(
    workspace: Workspace, results: Mapping[str, ModeResult], inherit_from: Base | None
) -> list[Finding]:
    """Check the modes in `results`, and those that the policy lacks.

    A finding is inherited if the change modifies neither its mode nor that mode's entry in `inherit_from`'s lock file.
    """
    findings = list(_LockCheck(workspace, results, inherit_from).find_outdated_routes())
    # Outside a repository, every file counts as committed.
    is_untracked = findings and workspace.tree.repository and workspace.tree.select_untracked([DEFAULT_LOCK_PATH])
    return [] if is_untracked else findings


def _format_end(last_date: date) -> str:
    return "with no end date" if last_date == date.max else f"until {last_date}"


class _LockCheck:
    def __init__(self, workspace: Workspace, results: Mapping[str, ModeResult], inherit_from: Base | None) -> None:
        self._workspace, self._project, self._results, self._base = workspace, workspace.project, results, inherit_from
        self._exports: dict[str, tuple[Assessment, ModeRoutes]] = {}  # by mode

    def find_outdated_routes(self) -> Iterator[Finding]:
        workspace, day = self._workspace, self._workspace.day
        has_default_name = self._project.source.file in POLICY_NAMES
        # Several policies can share a directory, and only one of them can own the lock file.
        if not has_default_name and any(map(workspace.tree.is_file, POLICY_NAMES)):
            return
        try:
            table = read_lock(workspace.tree.resolve_path(DEFAULT_LOCK_PATH))
        except InputError as error:
            yield self._build_finding(f"The router cannot load {DEFAULT_LOCK_PATH}: {error.problems[0].cause}.")
            return
        is_own = has_default_name or not table.modes.keys().isdisjoint(
            {*self._project.modes, *self._project.policy.retired}
        )
        if not is_own or day < min(table.as_of, get_today()):  # or --as-of precedes the export
            return
        reported_modes = set()
        for name, locked in table.modes.items():
            if name in self._results or name not in self._project.modes:
                for route in locked.models:
                    if route.find_period(day) and (cause := self._explain_route(name, locked, route)):
                        message = f"{DEFAULT_LOCK_PATH} serves {route.model} for {name}, but {cause}."
                        reported_modes.add(name)
                        yield self._build_finding(message, name, route.model, locked)
        for name, result in self._results.items():
            is_approved = name not in reported_modes and not has_blocker(result.findings)
            if is_approved and (refusal := self._explain_refusal(name, table.modes.get(name))):
                message = f"{DEFAULT_LOCK_PATH} {refusal}."
                fields = {"level": "warning", "mode": name, "file": DEFAULT_LOCK_PATH}
                yield Finding.create("lock_outdated", message, self._build_remedy(name), **fields)

    def _build_export(self, mode_name: str) -> tuple[Assessment, ModeRoutes]:
        """Return what `gate export` would use and write. It reads neither unstored imports nor the base."""
        if mode_name not in self._exports:
            assessment = self._workspace.assess(self._project.modes[mode_name])
            self._exports[mode_name] = assessment, build_mode_routes(assessment)
        return self._exports[mode_name]

    def _explain_refusal(self, mode_name: str, locked: ModeRoutes | None) -> str | None:
        """Return when `locked` refuses the mode, if that is soon and the project still serves it on that date."""
        day, locked_until = self._workspace.day, get_last_serving_date(*(locked.models if locked else ()))
        if (locked_until - day).days >= EXPIRY_WARNING_DAYS:
            return None
        current_until = get_last_serving_date(*self._build_export(mode_name)[1].models)
        if current_until < day or current_until <= locked_until:
            return None
        if locked_until < day:
            return f"refuses {mode_name}, although the project serves it"
        return f"refuses {mode_name} after {locked_until}, although the project serves it {_format_end(current_until)}"

    def _explain_route(self, name: str, locked: ModeRoutes, route: ModelRoute) -> str | None:
        """Return why `route` must not be served, or None if it may be."""
        if (mode := self._project.modes.get(name)) is None:
            return "the mode is retired" if name in self._project.policy.retired else "the mode is not in the policy"
        if all(candidate.model != route.model for candidate in mode.settings.approved):
            return "the policy no longer approves that model"
        assessment, current = self._build_export(name)
        if codes := list_failure_codes(assessment, route.model):
            return f"that model is no longer eligible ({', '.join(codes)})"
        if keys := list_changed_settings(mode, locked, route):
            return f"the project has changed its {' and '.join(f'`{key}`' for key in keys)}"
        locked_until = get_last_serving_date(route)
        current_until = get_last_serving_date(*(other for other in current.models if other.model == route.model))
        if self._workspace.day <= current_until < locked_until:
            return f"it does so {_format_end(locked_until)}, and the project only {_format_end(current_until)}"
        if current_until < self._workspace.day and assessment.get_deciding_series(route.model).is_expired:
            return f"it does so {_format_end(locked_until)}, and the evidence has expired under the current policy"
        return None

    def _build_finding(
        self, message: str, mode_name: str | None = None, model: str | None = None, locked: ModeRoutes | None = None
    ) -> Finding:
        level: Level = "inherited" if self._is_inherited(mode_name, locked) else "blocker"
        fields = {"level": level, "mode": mode_name, "model": model, "file": DEFAULT_LOCK_PATH}
        return Finding.create("lock_outdated", message, self._build_remedy(mode_name), **fields)

    def _is_inherited(self, mode_name: str | None, locked: ModeRoutes | None) -> bool:
        if (base := self._base) is None or base.project is None:
            return False
        with suppress(InputError, ValueError, RecursionError):
            content = base.files.read_bytes(DEFAULT_LOCK_PATH)
            if mode_name is None:
                return normalize_newlines(content) == normalize_newlines(
                    self._workspace.tree.read_bytes(DEFAULT_LOCK_PATH)
                )
            if result := self._results.get(mode_name):
                is_unchanged = mode_name in base.project.modes and result.report.change is None
            else:
                is_unchanged = mode_name not in base.project.modes
            return (
                is_unchanged and decode(content.decode("utf-8-sig"), type=RoutingTable).modes.get(mode_name) == locked
            )
        return False

    def _build_remedy(self, mode_name: str | None) -> Remedy:
        layout, tree = self._workspace.layout, self._workspace.tree
        command = ["gate", "export"]
        command += ["--policy", layout.policy] if layout.policy and layout.policy not in POLICY_NAMES else []
        command += ["--specs", layout.specs] if layout.specs != DEFAULT_SPECS else []
        if layout.trials != DEFAULT_TRIALS:
            command += ["--trials", "DATABASE_URL" if is_url(layout.trials) else layout.trials]  # may hold a password
        location = "" if tree.directory == tree.root else f" in {tree.directory.relative_to(tree.root).as_posix()}"
        advice = f"Run `{format_command(*command)}`{location}, commit the lock file, and deploy it."
        result = self._results.get(mode_name or "")
        if result and not any(series.is_eligible for series in result.assessment.approved_series):
            advice += " No approved model is eligible, so that file refuses the mode: export again once one is."
        return Remedy(advice, tuple(command))
