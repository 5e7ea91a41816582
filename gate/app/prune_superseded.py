"""Delete the uncommitted trials of abandoned setups, for `gate db prune --superseded`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack

from gate.app.db import ModeCount
from gate.app.revisions import Base, open_base, translate_git_errors
from gate.config.project import LoadedMode
from gate.core.errors import InputError
from gate.core.text import format_list
from gate.core.trial import JUDGE_SOURCE, SPEC_SOURCE
from gate.files.git import Repository
from gate.scoring.superseded import select_superseded_trials
from gate.stores import is_url
from gate.stores.sql import SqlStore
from gate.workspace import Workspace

_DEFAULT_BASE_REFS = ("origin/HEAD", "origin/main", "origin/master", "main", "master")


class SupersededCount(ModeCount, kw_only=True):
    scores: int  # included in `trials`
    setups: int


def _get_repository(workspace: Workspace) -> Repository:
    """Raise InputError unless the project's own repository tracks the store, as a submodule's parent does not."""
    tree, location = workspace.tree, workspace.layout.trials
    if (
        is_url(location)
        or not tree.repository
        or Repository.find_enclosing(tree.resolve_path(location)) != tree.repository
    ):
        cause = "the trials are not in the project's git repository, so --superseded cannot tell which are committed"
        raise InputError(cause, "Omit --superseded, to delete only expired trials.")
    return tree.repository


def _open_revisions(workspace: Workspace, base_ref: str | None, stack: ExitStack) -> Iterator[Base]:
    """Yield HEAD and the base, once each. Without `base_ref`, every usual name of a default branch is a base."""
    repository, commits = _get_repository(workspace), set[str]()
    refs = [ref for ref in ("HEAD", *(() if base_ref else _DEFAULT_BASE_REFS)) if repository.resolve_commit(ref)]
    if "HEAD" not in refs:
        with translate_git_errors():
            repository.run_git("status", "--porcelain", "-uno")  # distinguishes no commit from a failure of git
    for ref in [*refs, *filter(None, [base_ref])]:
        revision = stack.enter_context(open_base(workspace, ref))
        if revision.error:
            cause = f"the project does not load at '{ref}', so its setups are unknown: {revision.error.problems[0]}"
            raise InputError(cause, "Commit a project that loads, or name another base with --base.")
        if revision.commit not in commits:
            commits.add(revision.commit)
            yield revision


def _read_committed_ids(revisions: Sequence[Base], mode_name: str) -> set[str]:
    committed_ids = set[str]()
    for revision in revisions:
        evidence = revision.trials.read(mode_name)
        if evidence.tampered_paths:
            cause = f"some trials of {revision.commit[:7]} cannot be read ({format_list([*evidence.tampered_paths])})"
            raise InputError(f"{cause}, so nothing was deleted", "Restore those files, and commit them.")
        committed_ids.update(trial.id for trial in evidence.trials)
    return committed_ids


def _list_mode_revisions(mode: LoadedMode, revisions: Sequence[Base]) -> list[LoadedMode]:
    committed = (revision.project.modes.get(mode.name) for revision in revisions if revision.project)
    return [mode, *(other for other in committed if other and other.spec)]


def prune_superseded(
    workspace: Workspace, *, base_ref: str | None, dry_run: bool, on_wait: Callable[[], None]
) -> list[SupersededCount]:
    """Call `on_wait` before waiting for a run in progress. Every mode is evaluated before the first deletion."""
    store, modes = workspace.store, [mode for mode in workspace.project.modes.values() if mode.spec]
    with ExitStack() as stack:
        revisions = list(_open_revisions(workspace, base_ref, stack))
        if not dry_run and store.list_modes():
            stack.enter_context(store.open_writer(on_wait))  # also flushes the journal
        trials_by_mode = {
            mode.name: select_superseded_trials(
                _list_mode_revisions(mode, revisions),
                store.read(mode.name).trials,
                _read_committed_ids(revisions, mode.name),
                workspace.day,
            )
            for mode in modes
        }
        trials_by_mode = {name: trials for name, trials in trials_by_mode.items() if trials}
        for name, trials in () if dry_run else trials_by_mode.items():
            store.delete_trials(name, {trial.id for trial in trials})
    if isinstance(store, SqlStore) and trials_by_mode and not dry_run:
        store.database.reclaim_space()
    return [
        SupersededCount(
            tenant=None,
            mode=name,
            trials=len(trials),
            scores=sum(trial.source == JUDGE_SOURCE for trial in trials),
            setups=len({(trial.setup, trial.template) for trial in trials if trial.source == SPEC_SOURCE}),
        )
        for name, trials in trials_by_mode.items()
    ]
