"""Detect the programs, API key and history file that Ori uses."""

import os
import shutil

from msgspec import Struct

from gate.app.imports import ORI_HISTORY_PATH
from gate.core.errors import InputError
from gate.core.text import format_count
from gate.files.worktree import read_file
from gate.importers import read_results
from gate.workspace import Workspace

STATUS_NOTE = "`gate check`, `gate run`, `gate import` and `gate ori emit` require neither Ori nor Bun."


class ComponentStatus(Struct, frozen=True):
    found: bool
    detail: str


def detect_components(workspace: Workspace) -> dict[str, ComponentStatus]:
    """Return the status of each component by name, without running a program or including the key's value."""
    has_key = bool(os.environ.get("OPENROUTER_API_KEY", "").strip())
    key_state = "is set" if has_key else "is not set. `ori eval` requires it, or `ori login`"
    return {
        "ori": _detect_program("ori", "Only `ori eval` requires it."),
        "bun": _detect_program("bun", "`ori eval` runs its tests with it."),
        "key": ComponentStatus(has_key, f"OPENROUTER_API_KEY {key_state}."),
        "history": _detect_history(workspace),
    }


def _detect_program(name: str, purpose: str) -> ComponentStatus:
    path = shutil.which(name)
    return ComponentStatus(path is not None, path or f"`{name}` is not on the PATH. {purpose}")


def _detect_history(workspace: Workspace) -> ComponentStatus:
    if not (path := workspace.tree.directory / ORI_HISTORY_PATH).is_file():
        return ComponentStatus(
            False, f"{ORI_HISTORY_PATH} is missing. `gate import` also reads `ori eval --json` output."
        )
    try:
        result = read_results(read_file(path, ORI_HISTORY_PATH), ORI_HISTORY_PATH)
    except InputError as error:
        return ComponentStatus(True, str(error.problems[0]))
    invocations = format_count(len({record.invocation for record in result.records}), "invocation")
    models = format_count(len({record.model for record in result.records}), "model")
    unreadable = (
        f", and {format_count(len(result.invalid_records), 'unreadable line')}" if result.invalid_records else ""
    )
    detail = (
        f"{ORI_HISTORY_PATH} has {invocations} of {models}{unreadable}. Import it with `gate ori import --mode MODE`."
    )
    return ComponentStatus(True, detail)
