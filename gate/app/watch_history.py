"""Name the watched files that changed since a model's trials. Trials store only one hash of all those files."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import combinations, islice, takewhile
from operator import attrgetter

from msgspec import structs

from gate.app.revisions import Base
from gate.config.project import LoadedMode, Project
from gate.config.watched_files import FileDigests, WatchedFiles, compute_watch_hashes
from gate.core.errors import InputError
from gate.core.json_values import get_by_path
from gate.core.report import Finding
from gate.core.text import format_list
from gate.core.trial import JUDGE_SOURCE, SPEC_SOURCE, Trial
from gate.files import WILDCARDS, FileSource, resolve_relative
from gate.files.git import GitError
from gate.formats.documents import read_document
from gate.scoring.assessment import Assessment
from gate.workspace import Workspace
lazy from gate.files.commit import CommitFiles

type _Snapshot = Mapping[str, FileDigests]  # the watched files, by path

_SETUP_PART = "the watched files"  # as `LoadedMode.list_setup_changes` names it
_UNKNOWN_STATE_HINT = (
    "The measured files were not found in this checkout's commits. If they included an untracked file, `gate check` "
    "names it in the checkout that ran the trials."
)
_TIMEOUT_SECONDS = 3.0  # for all the searches of one check
_MAX_COMMITS = 50
_MAX_SUBSETS = 64  # of the differences from one snapshot
_MAX_LISTED_FILES = 10


class WatchHistory:
    """Searches the base, the work tree and recent commits for the files whose hash a trial has."""

    def __init__(self, workspace: Workspace, base: Base | None) -> None:
        self._workspace, self._tree, self._base = workspace, workspace.tree, base
        self._digest_cache: dict[str, FileDigests] = {}
        self._descriptions: dict[tuple[str, str], str] = {}  # by mode and `Trial.setup`

    def add_changed_files(self, finding: Finding, assessment: Assessment) -> Finding:
        """Return `finding`, with a sentence that names the files if it reports that the watched files changed."""
        if f"{_SETUP_PART} changed" not in finding.message or self._tree.repository is None:
            return finding
        mode = assessment.mode
        trials = [t for t in assessment.evidence.trials if t.model == finding.model and t.source != JUDGE_SOURCE]
        newest_trials = {trial.setup: trial for trial in sorted(trials, key=attrgetter("at")) if trial.setup}
        stale = [trial for trial in newest_trials.values() if not has_watch_hash(trial, mode)]
        trial = max(stale, key=attrgetter("at"), default=None)  # None if only recordings are stale
        key = mode.name, trial.setup if trial else ""
        if key not in self._descriptions:
            self._descriptions[key] = ""
            # The names only explain the finding, so a revision that cannot be read must not fail the check.
            with suppress(GitError, InputError):
                self._descriptions[key] = self._describe_changes(mode, trial)
        return structs.replace(finding, message=f"{finding.message} {self._descriptions[key]}".rstrip())

    def _describe_changes(self, mode: LoadedMode, trial: Trial | None) -> str:
        current = self._read_snapshot(self._tree, mode.settings.watch)
        base_mode = self._base.project.modes.get(mode.name) if self._base and self._base.project else None
        base = self._read_snapshot(self._base.files, base_mode.settings.watch) if self._base and base_mode else None
        if trial:
            for earlier in self._iter_snapshots(mode, current, base):
                if (
                    measured := self._find_measured_snapshot(current, earlier, _build_matcher(trial, mode))
                ) is not None:
                    return _format_changes("Changed since the trials", current, measured)
        if base is not None and (description := _format_changes("Changed since the base", current, base)):
            return description
        description = _format_changes("Changed since the last commit", current, self._read_commit("HEAD", mode))
        return description or (_UNKNOWN_STATE_HINT if trial else "")

    @cached_property
    def _deadline(self) -> float:
        return time.monotonic() + _TIMEOUT_SECONDS

    def _iter_snapshots(self, mode: LoadedMode, current: _Snapshot, base: _Snapshot | None) -> Iterator[_Snapshot]:
        """Yield `base`, then the watched files of recent commits, until the deadline."""
        assert self._tree.repository
        yield from [] if base is None else [base]
        yield {path: current[path] for path in current.keys() - self._tree.select_untracked(list(current))}
        paths = [*map(_get_literal_prefix, mode.settings.watch), self._workspace.project.source.file]
        arguments = "rev-list", f"--max-count={_MAX_COMMITS}", "HEAD", "--", *paths
        with suppress(GitError):
            repository, timeout = self._tree.repository.disable_lazy_fetch(), self._deadline - time.monotonic()
            commits = repository.run_git(*arguments, cwd=self._tree.directory, timeout=timeout).split()
            for commit in takewhile(lambda _: time.monotonic() < self._deadline, commits):
                with suppress(GitError, InputError):
                    yield self._read_commit(commit, mode)

    def _read_commit(self, commit: str, mode: LoadedMode) -> _Snapshot:
        """Use the patterns of the commit's own policy, if it has the mode."""
        assert self._tree.repository
        with CommitFiles(self._tree.repository.disable_lazy_fetch(), commit, self._tree.directory) as files:
            policy_path = self._workspace.project.source.file
            modes = get_by_path(read_document(files, policy_path).data, "modes") if files.is_file(policy_path) else {}
            if not isinstance(settings := get_by_path(modes, mode.name), dict):
                return self._read_snapshot(files, mode.settings.watch)
            patterns = watch if isinstance(watch := settings.get("watch", []), list) else [watch]
            return self._read_snapshot(files, [str(pattern) for pattern in patterns])

    def _read_snapshot(self, files: FileSource, patterns: list[str]) -> _Snapshot:
        ignored_paths, store_path = list_unwatched_paths(self._workspace.project), self._workspace.layout.trials
        return WatchedFiles(files, patterns, ignored_paths, store_path, self._digest_cache).digests

    def _find_measured_snapshot(
        self, current: _Snapshot, earlier: _Snapshot, is_measured: Callable[[_Snapshot], bool]
    ) -> _Snapshot | None:
        """Try `earlier`, then `current` with only some files as in `earlier`: trials may precede their commit."""
        if is_measured(earlier):
            return earlier
        paths = _list_changed_paths(current, earlier)
        subsets = (subset for size in range(1, len(paths)) for subset in combinations(paths, size))
        for subset in takewhile(lambda _: time.monotonic() < self._deadline, islice(subsets, _MAX_SUBSETS)):
            snapshot = {path: digests for path, digests in current.items() if path not in subset}
            snapshot |= {path: earlier[path] for path in subset if path in earlier}
            if is_measured(snapshot):
                return snapshot
        return None


def list_unwatched_paths(project: Project) -> set[str]:
    """Return the policy and the labels files, which `watch` never matches."""
    policy_path = project.source.file
    return {policy_path, *(mode.spec.labels_path or policy_path for mode in project.modes.values() if mode.spec)}


def has_watch_hash(trial: Trial, mode: LoadedMode) -> bool:
    if trial.source == SPEC_SOURCE:
        return _SETUP_PART not in mode.list_setup_changes(trial.setup)
    return mode.accepts_watch_hash(trial.setup)


def _build_matcher(trial: Trial, mode: LoadedMode) -> Callable[[_Snapshot], bool]:
    def is_measured(snapshot: _Snapshot) -> bool:
        canonical, exact = compute_watch_hashes(snapshot)
        return has_watch_hash(trial, replace(mode, watch_hash=canonical, equivalent_watch_hashes=[exact]))

    return is_measured


def _get_literal_prefix(pattern: str) -> str:
    """Return the path under which every match of `pattern` is."""
    return "/".join(takewhile(WILDCARDS.isdisjoint, resolve_relative("", pattern).split("/"))) or "."


def _list_changed_paths(current: _Snapshot, earlier: _Snapshot) -> list[str]:
    edited = {path for path in current.keys() & earlier.keys() if current[path].canonical != earlier[path].canonical}
    return sorted(edited | (current.keys() ^ earlier.keys()))


def _format_changes(label: str, current: _Snapshot, earlier: _Snapshot) -> str:
    """Return a sentence that starts with `label`, or "" if no file differs."""
    changes = [
        path + (" (added)" if path not in earlier else " (removed)" if path not in current else "")
        # If only final newlines differ, there are more of them than `equivalent_watch_hashes` covers.
        for path in _list_changed_paths(current, earlier) or [p for p in current if current[p] != earlier[p]]
    ]
    return f"{label}: {format_list(changes, _MAX_LISTED_FILES)}." if changes else ""
