"""The files that the action leaves in the workspace for upload, and the footer that explains how to fetch them."""

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

from gate.app.check import ImportedTrials
from gate.app.revisions import open_trials_in_head, translate_git_errors
from gate.core.errors import InputError
from gate.core.text import format_command, format_count
from gate.files.worktree import WorkTree
from gate.report.markup import format_code_block, join_paragraphs
from gate.stores import is_database, is_url
from gate.stores.directory import DirectoryReader, DirectoryStore
from gate.workspace import TrialReader, Workspace


class TrialsArtifact:
    """The job's uncommitted trials, copied to `directory` for the workflow to upload and a user to commit."""

    def __init__(self, directory: Path, fetch_command: str) -> None:
        self.directory, self.fetch_command, self.trial_count = directory, fetch_command, 0

    @property
    def notice(self) -> str:
        count = format_count(self.trial_count, "trial")
        return f"This job has {count} that the commit lacks. Fetch them from the repository's root:"

    @contextmanager
    def collect_new_trials(
        self, workspace: Workspace, imports: Sequence[ImportedTrials], *, is_live: bool
    ) -> Iterator[None]:
        """Copy the new trials on exit, even after an exception: a cancelled job's trials are evidence too."""
        # A database server persists its trials, so they need no commit.
        from_store = not is_url(workspace.layout.trials) and (is_live or _has_uncommitted_trials(workspace))
        imported_modes = {batch.mode for batch in imports}
        mode_names = [name for name in workspace.project.modes if from_store or name in imported_modes]
        with ExitStack() as stack:
            with translate_git_errors():
                head = stack.enter_context(open_trials_in_head(workspace)) if mode_names else None
                committed = head or workspace.store
                # A store with no history must be read before the job adds to it. A commit is read only if it differs.
                initial_ids = {name: _read_ids(committed, name) for name in mode_names if committed is workspace.store}
            try:
                yield
            finally:
                store = DirectoryStore(WorkTree(self.directory), ".")
                for name in mode_names:
                    imported = [trial for batch in imports if batch.mode == name for trial in batch.trials]
                    with translate_git_errors():
                        if (
                            not imported
                            and name not in initial_ids
                            and _has_same_files(workspace.store, committed, name)
                        ):
                            continue
                        trials = workspace.store.read(name).with_trials(imported).trials if from_store else imported
                        committed_ids = initial_ids[name] if name in initial_ids else _read_ids(committed, name)
                    self.trial_count += len(store.append(name, [t for t in trials if t.id not in committed_ids]))


def _has_uncommitted_trials(workspace: Workspace) -> bool:
    """Return whether an earlier step stored trials, as `gate run --exec` has to."""
    tree = workspace.tree
    with translate_git_errors():
        return bool(tree.repository and tree.repository.list_uncommitted(tree.resolve_path(workspace.layout.trials)))


def _read_ids(reader: TrialReader, mode_name: str) -> set[str]:
    return {trial.id for trial in reader.read(mode_name).trials}


def _has_same_files(store: TrialReader, head: TrialReader, mode_name: str) -> bool:
    """Return whether `head` has all trials of the mode, if that is known without reading them."""
    if not (isinstance(store, DirectoryStore) and isinstance(head, DirectoryReader)):
        return False
    return store.list_paths(mode_name) == head.list_paths(mode_name) and mode_name not in store.count_journal_trials()


@contextmanager
def translate_write_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = f"the action cannot write in the workspace ({error.strerror})"
        raise InputError(cause, "Check GITHUB_WORKSPACE, and the runner's disk.") from None


def create_trials_directory(root: Path) -> Path:
    """Create the step's output directory in `root`, and return its `new-trials` subdirectory."""
    with translate_write_errors():
        # A unique name, so that a pull request cannot plant files or symlinks. No leading dot: uploads skip those.
        output_directory = Path(tempfile.mkdtemp(prefix="gate-output-", dir=root))
        output_directory.chmod(0o755)
        (output_directory / ".gitignore").write_text("*\n")
        (trials_directory := output_directory / "new-trials").mkdir()
    return trials_directory


def restore_ownership(root: Path, paths: list[Path]) -> None:
    """Chown uid 0's files at, above and below `paths` to the owner of `root`, so that later steps can modify them."""
    if not paths or os.geteuid() != 0 or (owner := root.stat()).st_uid == 0:
        return
    for top in (path for path in paths if path.is_relative_to(root)):
        ancestors = [parent for parent in top.parents if parent.is_relative_to(root)]
        descendants = (Path(parent, name) for parent, subdirs, files in os.walk(top) for name in (*subdirs, *files))
        for path in (*ancestors, top, *descendants):
            with suppress(OSError):
                if path.lstat().st_uid == 0:
                    os.lchown(path, owner.st_uid, owner.st_gid)


def build_fetch_command(workspace: Workspace, env: Mapping[str, str], artifact: str) -> str:
    """Return the shell command that, run from a clone's root, adds the trials in `artifact` to its store."""
    tree, trials = workspace.tree, workspace.layout.trials
    host = urlsplit(env.get("GITHUB_SERVER_URL", "")).netloc
    repository = ("" if host in ("", "github.com") else f"{host}/") + env.get("GITHUB_REPOSITORY", "OWNER/REPO")
    download = ("gh", "run", "download", env.get("GITHUB_RUN_ID", "RUN"), "--repo", repository, "--name", artifact)
    # The URL may contain a password.
    store = "DATABASE_URL" if is_url(trials) else os.path.relpath(tree.directory / trials, tree.root)
    if not is_database(trials):
        return format_command(*download, "--dir", store)
    return f"{format_command(*download, '--dir', artifact)} && {format_command('gate', 'db', 'copy', artifact, store)}"


def render_footer(env: Mapping[str, str], artifact: TrialsArtifact | None, *, is_advisory: bool) -> str:
    """Return the Markdown that ends the comment and the summary."""
    paragraphs = []
    if artifact and artifact.trial_count:
        paragraphs = [f"**New evidence to commit.** {artifact.notice}", format_code_block(artifact.fetch_command, "sh")]
    if is_advisory:
        paragraphs.append("_This gate is advisory: the check succeeds although it is blocked._")
    if all(url_parts := [env.get(f"GITHUB_{name}") for name in ("SERVER_URL", "REPOSITORY", "RUN_ID")]):
        paragraphs.append("<sub>[The job's log and summary]({}/{}/actions/runs/{})</sub>".format(*url_parts))
    return join_paragraphs(*paragraphs)
