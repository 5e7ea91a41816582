"""Determine which evidence is not in HEAD, and what prevents committing it."""

import posixpath
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from msgspec import structs

from gate.app.revisions import open_trials_in_head, read_file_in_head, translate_git_errors
from gate.app.watch_history import has_watch_hash, list_unwatched_paths
from gate.checks.verdict import Uncommitted
from gate.config.project import LoadedMode, LoadedSpec
from gate.config.project_loader import DEFAULT_TRIALS
from gate.config.watched_files import WatchedFiles
from gate.core.errors import InputError
from gate.core.report import Remedy
from gate.core.text import format_command, format_count, format_list
from gate.core.trial import JUDGE_SOURCE, Evidence, Trial
from gate.graders.base import Label
from gate.scoring.assessment import Assessment
from gate.stores import is_url
from gate.stores.directory import DirectoryStore
from gate.workspace import TrialReader, Workspace
lazy from gate.config.labels import read_labels


class _EmptyReader:
    def read(self, mode: str, since: str = "") -> Evidence:
        return Evidence()


class CommittedEvidence:
    """Determines which evidence is in HEAD. Outside a git repository, all stored evidence counts as committed."""

    def __init__(self, workspace: Workspace, stack: ExitStack) -> None:
        self._workspace, self._stack, self._tree = workspace, stack, (tree := workspace.tree)
        self._store_path = None if is_url(workspace.layout.trials) else tree.resolve_path(workspace.layout.trials)
        evidence_files = {*_list_evidence_files(mode) for mode in workspace.project.modes.values()}
        paths = [*filter(None, [self._store_path]), *map(tree.resolve_path, evidence_files)]
        # Their directories: thousands of paths could exceed the size of a command line.
        paths += {
            tree.resolve_path(p).parent for mode in workspace.project.modes.values() for p in _list_attachments(mode)
        }
        with translate_git_errors():  # git runs while the trials are graded
            self._wait_for_status = tree.repository.start_status(*paths) if tree.repository else list[Path]
        self._untracked_by_patterns: dict[tuple[str, ...], list[str]] = {}

    @cached_property
    def _changed_paths(self) -> set[Path]:
        with translate_git_errors():
            return set(self._wait_for_status())

    def _list_changed_trials_files(self, mode_name: str) -> list[Path]:
        """Return the SQLite file or the files in the mode's directory, if they differ from HEAD."""
        store = self._store_path
        return [path for path in self._changed_paths if store and (path == store or path.parent == store / mode_name)]

    def _has_changed_trials(self, mode_name: str) -> bool:
        if self._store_path is None or not self._store_path.is_relative_to(self._tree.root):
            return False
        return bool(self._list_changed_trials_files(mode_name)) or mode_name in self._journal_counts

    @cached_property
    def _journal_counts(self) -> dict[str, int]:
        store = self._workspace.store
        return store.count_journal_trials() if self._changed_paths and isinstance(store, DirectoryStore) else {}

    def _list_changed_files(self, mode: LoadedMode) -> set[str]:
        """Return the files of recordings and labels that differ from HEAD."""
        paths = {file: self._tree.resolve_path(file) for file in _list_evidence_files(mode)}
        return {file for file, path in paths.items() if path in self._changed_paths and path.is_file()}

    @cached_property
    def _untracked_paths(self) -> set[Path]:
        with translate_git_errors():
            repository = self._tree.repository
            output = repository.run_git("ls-files", "-z", "--others", "--exclude-standard") if repository else ""
        return {self._tree.root / path for path in output.split("\0")[:-1]}

    def _read_watched_files(self, mode: LoadedMode, excluded_paths: Sequence[str] = ()) -> WatchedFiles:
        ignored_paths = {*list_unwatched_paths(self._workspace.project), *excluded_paths}
        return WatchedFiles(self._tree, mode.settings.watch, ignored_paths, self._workspace.layout.trials)

    def _list_untracked_watched_files(self, mode: LoadedMode) -> list[str]:
        if not (mode.settings.watch and self._untracked_paths):
            return []
        if (patterns := tuple(mode.settings.watch)) not in self._untracked_by_patterns:
            paths = self._read_watched_files(mode).digests
            # git lists a symlink to a file as itself.
            locations = {path: (self._tree.directory / path).parent.resolve() / Path(path).name for path in paths}
            self._untracked_by_patterns[patterns] = sorted(p for p in paths if locations[p] in self._untracked_paths)
        return self._untracked_by_patterns[patterns]

    def _list_changed_attachments(self, mode: LoadedMode) -> list[str]:
        paths = _list_attachments(mode) if self._changed_paths else ()
        return sorted(path for path in paths if self._tree.resolve_path(path) in self._changed_paths)

    def _has_changed_evidence(self, mode: LoadedMode) -> bool:
        return self._has_changed_trials(mode.name) or bool(self._list_changed_files(mode))

    def has_changes(self, mode: LoadedMode) -> bool:
        return self._has_changed_evidence(mode) or bool(
            self._list_untracked_watched_files(mode) or self._list_changed_attachments(mode)
        )

    def _restore_committed_labels(self, spec: LoadedSpec, path: str) -> LoadedSpec:
        """Return `spec` with the labels that the file `path` has in HEAD."""
        committed_labels: dict[str, list[Label]] = {input_hash: [] for input_hash in spec.cases}
        # A file that is missing or invalid in HEAD has no labels there.
        with translate_git_errors(), suppress(InputError):
            for label in read_labels(read_file_in_head(self._workspace, path), path, spec):
                committed_labels[label.input].append(label)
        file_counts = Counter(label.input for label in read_labels(self._tree.read_bytes(path), path, spec))
        cases = {}
        for input_hash, case in spec.cases.items():
            # The labels from `gold.human_verdict` precede those from the file.
            gold_labels = case.task.labels[: len(case.task.labels) - file_counts[input_hash]]
            labels = (*gold_labels, *committed_labels[input_hash])
            cases[input_hash] = structs.replace(case, tasks=[structs.replace(t, labels=labels) for t in case.tasks])
        return replace(spec, cases=cases)

    def _build_committed_mode(self, mode: LoadedMode) -> LoadedMode:
        """Return `mode` without its uncommitted recordings and labels, and its untracked watched files."""
        if mode.spec and (changed_files := self._list_changed_files(mode)):
            spec = replace(mode.spec, recordings=[r for r in mode.spec.recordings if r.file not in changed_files])
            if (path := spec.labels_path) and path in changed_files:
                spec = self._restore_committed_labels(spec, path)
            mode = replace(mode, spec=spec)
        if mode.spec and (changed_attachments := self._list_changed_attachments(mode)):
            mode = replace(mode, spec=_detach_evidence(mode.spec, set(changed_attachments)))
        if untracked_files := self._list_untracked_watched_files(mode):
            watched = self._read_watched_files(mode, untracked_files)
            mode = replace(mode, watch_hash=watched.hash, equivalent_watch_hashes=watched.equivalent_hashes)
        return mode

    @cached_property
    def _head_reader(self) -> TrialReader:
        return self._stack.enter_context(open_trials_in_head(self._workspace)) or _EmptyReader()

    def assess(self, full: Assessment, imported: Sequence[Trial], base_mode: LoadedMode | None) -> Uncommitted | None:
        """Assess the committed evidence, including `imported`. Return None if that is all the evidence of `full`."""
        mode = self._build_committed_mode(full.mode)
        with translate_git_errors():
            reader = self._head_reader if self._has_changed_trials(mode.name) else None
            committed = self._workspace.assess(mode, imported=imported, base_mode=base_mode, reader=reader)
        if (paths := self._list_changed_attachments(mode)) and _has_evidence_of_attachments(full, set(paths)):
            return Uncommitted(committed, *self._explain_changed_attachments(paths))
        is_measured = mode.watch_hash != full.mode.watch_hash and _has_trials_of_watched_files(full)
        untracked_files = self._list_untracked_watched_files(mode) if is_measured else []
        if self._list_changed_files(full.mode) or _get_unexpired_ids(full) - _get_unexpired_ids(committed):
            cause, remedy = self._explain_uncommitted(full.mode)
            if remedy or not untracked_files:
                return Uncommitted(committed, cause, remedy)
        return Uncommitted(committed, *_explain_untracked_files(untracked_files)) if untracked_files else None

    def _explain_changed_attachments(self, paths: list[str]) -> tuple[str, Remedy]:
        repository = self._tree.repository
        is_ignored = repository and repository.find_ignore_rules([*map(self._tree.resolve_path, paths)])
        directories = sorted({posixpath.dirname(path) or "." for path in paths})
        # Forcing a directory would also add the ignored files that no task attaches.
        is_directory_shorter = len(paths) > 10 and not is_ignored and "." not in directories
        command = (
            "git",
            "add",
            *(["--force"] if is_ignored else []),
            "--",
            *(directories if is_directory_shorter else paths),
        )
        advice = f"Run `{format_command(*command)}`, and commit them with any new trials."
        return f"It is for attachments that differ from the last commit: {format_list(paths, 10)}.", Remedy(
            advice, command
        )

    def _explain_uncommitted(self, mode: LoadedMode) -> tuple[str, Remedy | None]:
        """Return why `git add` would omit evidence of `mode`, and the remedy. Both are empty if it would not."""
        if not self._has_changed_evidence(mode):
            command = "gate", "import", "FILE", "--mode", mode.name, "--record"
            advice = f"Commit that file, or its trials, which `{format_command(*command)}` stores."
            return "It is in an imported file that is not committed.", Remedy(advice, command)
        # Flushing comes first: `git add --force` would omit the files that it creates.
        if count := self._journal_counts.get(mode.name):
            trials_option = ("--trials", trials) if (trials := self._workspace.layout.trials) != DEFAULT_TRIALS else ()
            flush = "gate", "db", "flush", *trials_option
            cause = f"The journal, which git ignores, has {format_count(count, 'trial')} of a run that did not finish."
            return cause, Remedy(
                f"Run `{format_command(*flush)}`, which calls no model, and commit the new files.", flush
            )
        files = [self._tree.resolve_path(file) for file in self._list_changed_files(mode)]
        paths = sorted([*self._list_changed_trials_files(mode.name), *files])
        if not (rules := self._tree.repository.find_ignore_rules(paths) if self._tree.repository else {}):
            labels_path = mode.spec.labels_path if mode.spec else None
            if labels_path and labels_path in self._list_changed_files(mode):
                add_labels = "git", "add", "--", labels_path
                advice = f"Run `{format_command(*add_labels)}`, and commit it with any new trials."
                return f"The labels in {labels_path} differ from the last commit.", Remedy(advice, add_labels)
            return "", None
        # The mode's directory, and not the store's, which contains the journal.
        targets = (path if path == self._store_path or path in files else path.parent for path in rules)
        add = "git", "add", "--force", "--", *dict.fromkeys(map(self._tree.to_relative_path, targets))
        advice = f"Run `{format_command(*add)}` and commit. Then narrow the rule, or later evidence is ignored too."
        return f"Git ignores it, because of {format_list(sorted(set(rules.values())))}.", Remedy(advice, add)


def _get_unexpired_ids(assessment: Assessment) -> set[str]:
    return {trial.id for trial in assessment.evidence.trials if assessment.window.contains(trial.at)}


def _has_trials_of_watched_files(assessment: Assessment) -> bool:
    """Return whether an unexpired trial was measured on the watched files as they are in the work tree."""
    trials = (t for t in assessment.evidence.trials if t.source != JUDGE_SOURCE and assessment.window.contains(t.at))
    trials_by_setup = {trial.setup: trial for trial in trials if trial.setup}
    return any(has_watch_hash(trial, assessment.mode) for trial in trials_by_setup.values())


def _explain_untracked_files(paths: list[str]) -> tuple[str, Remedy]:
    command = "git", "add", "--", *paths
    cause = f"The trials are stale without watched files that git does not track: {format_list(paths, 10)}."
    advice = f"Run `{format_command(*command)}` and commit. Or delete or git-ignore those files, and measure again."
    return cause, Remedy(advice, command)


def _list_attachments(mode: LoadedMode) -> set[str]:
    tasks = mode.spec.tasks if mode.spec and mode.spec.attachments else ()
    return {attachment.path for task in tasks for attachment in task.attachments}


def _select_inputs(spec: LoadedSpec, paths: set[str]) -> set[str]:
    """Return the `Case.input` of each case that attaches one of `paths`."""
    return {case.input for case, task in spec.tasks_by_id.values() if any(a.path in paths for a in task.attachments)}


def _has_evidence_of_attachments(assessment: Assessment, paths: set[str]) -> bool:
    spec = assessment.mode.spec
    assert spec
    trials = (*assessment.evidence.trials, *(recording.trial for recording in spec.recordings))
    return not _select_inputs(spec, paths).isdisjoint(trial.input for trial in trials)


def _detach_evidence(spec: LoadedSpec, paths: set[str]) -> LoadedSpec:
    """Return `spec` with a hash that no trial has for each case that attaches one of `paths`."""
    inputs = _select_inputs(spec, paths)
    cases = (structs.replace(c, input=f"uncommitted-{key}") if key in inputs else c for key, c in spec.cases.items())
    recordings = [recording for recording in spec.recordings if recording.trial.input not in inputs]
    return replace(spec, cases={case.input: case for case in cases}, recordings=recordings)


def _list_evidence_files(mode: LoadedMode) -> set[str]:
    """Return the paths of the recordings and the labels of `mode`."""
    if mode.spec is None:
        return set()
    return {*(recording.file for recording in mode.spec.recordings), *filter(None, [mode.spec.labels_path])}
