"""Read a project and its evidence from git: as the base has them, and as HEAD has them."""

import posixpath
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import date
from typing import NamedTuple

from gate.config.project import Project
from gate.config.project_loader import DEFAULT_SPECS, POLICY_NAMES, ProjectLayout, find_policy, load_project
from gate.core.errors import InputError
from gate.core.json_values import get_by_path
from gate.core.trial import Trial
from gate.files import FileSource
from gate.files.git import GitError
from gate.formats.documents import read_document
from gate.scoring.series import DateWindow
from gate.workspace import TrialReader, Workspace
lazy from gate.checks.comparison import BaseMode
lazy from gate.files.commit import CommitFiles

# A NamedTuple evaluates its annotations. The alias defers the import, which a check with no base avoids.
type _CommitFiles = CommitFiles


class Base(NamedTuple):
    commit: str
    project: Project | None  # None if it has no policy, or one that does not load
    trials: TrialReader
    files: _CommitFiles
    error: InputError | None = None

    def read_mode(self, name: str, day: date, imported: tuple[Trial, ...]) -> BaseMode | None:
        """Return None if the base does not load."""
        if (mode := self.project.modes.get(name) if self.project else None) is None:
            return None if self.error else BaseMode(None)
        return BaseMode(
            mode, self.trials.read(name, DateWindow.from_max_age(day, mode.settings.max_age_days).oldest), imported
        )


def build_base_error(ref: str, cause: str) -> InputError:
    fix = "Fetch it (`git fetch origin REF`; in a workflow, check out with `fetch-depth: 2`), or correct its name."
    return InputError(f"the base '{ref}' cannot be read: {cause}", fix)


@contextmanager
def open_base(workspace: Workspace, ref: str, *, exact: bool = False) -> Iterator[Base]:
    """Unless `exact`, use the merge base of `ref` and HEAD, so that later merges into `ref` do not count as removed."""
    if (repository := workspace.tree.repository) is None:
        raise InputError(
            f"the base '{ref}' cannot be read outside a git repository", "Run the check in a git checkout."
        )
    if (commit := repository.resolve_commit(ref)) is None:
        raise build_base_error(ref, "this checkout does not have that commit")
    commit = commit if exact else repository.find_merge_base(commit, "HEAD") or commit
    try:
        with CommitFiles(repository, commit, workspace.tree.directory) as files:
            _locate_moved_project(files, workspace)
            with workspace.open_trials_in_commit(files) as trials:
                try:
                    if commit not in workspace.base_projects:
                        workspace.base_projects[commit] = _load_base_project(files, workspace.layout)
                    base = Base(commit, workspace.base_projects[commit], trials, files)
                except InputError as error:
                    base = Base(commit, None, trials, files, error)
                yield base
    except GitError as error:
        raise build_base_error(ref, str(error)) from None


def _locate_moved_project(files: CommitFiles, workspace: Workspace) -> None:
    """Point `files` at the directory of a policy that the change deletes, and that shares a mode with this project."""
    if any(files.is_file(name) for name in (*POLICY_NAMES, *filter(None, [workspace.layout.policy]))):
        return
    for path in files.find_by_name({*POLICY_NAMES, posixpath.basename(workspace.layout.policy or "")}):
        if not (old_path := workspace.tree.root / path).exists():
            with suppress(InputError):
                modes = get_by_path(read_document(files, workspace.tree.to_relative_path(old_path)).data, "modes")
                if isinstance(modes, dict) and modes.keys() & workspace.project.modes.keys():
                    files.set_project_directory(posixpath.dirname(path))
                    return


def _load_base_project(files: FileSource, layout: ProjectLayout) -> Project | None:
    # Fall back to the default paths, so that moving the policy or the specs does not count as a first set-up.
    if not find_policy(files, layout):
        layout = replace(layout, policy=None)
    if not files.list_directory(layout.specs) and not files.is_file(layout.specs):
        layout = replace(layout, specs=DEFAULT_SPECS)
    return load_project(files, layout, None) if find_policy(files, layout) else None


@contextmanager
def translate_git_errors() -> Iterator[None]:
    try:
        yield
    except GitError as error:
        cause = f"git could not determine which evidence is committed ({error})"
        raise InputError(cause, "Install git, or repair the checkout.") from None


@contextmanager
def open_trials_in_head(workspace: Workspace) -> Iterator[TrialReader | None]:
    """Yield None if there is no commit. This function and the reader raise GitError."""
    tree = workspace.tree
    if tree.repository and (head := tree.repository.resolve_commit("HEAD")):
        with (
            CommitFiles(tree.repository, head, tree.directory) as files,
            workspace.open_trials_in_commit(files) as trials,
        ):
            yield trials
    else:
        yield None


def read_file_in_head(workspace: Workspace, path: str) -> bytes:
    """Return the content of `path` in HEAD, which is empty if HEAD lacks it. May raise GitError."""
    tree = workspace.tree
    if tree.repository and (head := tree.repository.resolve_commit("HEAD")):
        with CommitFiles(tree.repository, head, tree.directory) as files:
            return files.read_bytes(path) if files.is_file(path) else b""
    return b""
