"""Expand import patterns, with one algorithm for the file system and for a git commit."""

import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatch
from functools import cache
from pathlib import Path

from gate.core.errors import InputError, ProblemList
from gate.files import WILDCARDS, FileSource
from gate.files.commit import CommitFiles
from gate.files.worktree import WorkTree


class PatternSearch:
    """The files that import `patterns` select. Unless `confined`, they may be relative to the current directory."""

    def __init__(self, tree: WorkTree, patterns: Sequence[str], *, confined: bool) -> None:
        self._tree, self._searched_roots, problems = tree, dict[str, list[Path]](), ProblemList()
        self.files: dict[Path, str] = {}  # each file's display path, which is relative if it is in the repository
        for pattern in patterns:
            with problems.collect_errors():
                if confined:
                    tree.resolve_path(pattern)
                for path in self._search_roots(pattern, [tree.directory] if confined else [tree.directory, Path.cwd()]):
                    relative = tree.to_relative_path(path)
                    resolved = tree.resolve_path(relative) if confined else path.resolve() if path.is_file() else path
                    self.files.setdefault(resolved, relative if resolved.is_relative_to(tree.root) else str(path))
        problems.raise_if_any()

    def _search_roots(self, pattern: str, roots: list[Path]) -> list[Path]:
        """Return the matches of `pattern` in the first of `roots` that has any, and record the roots searched."""
        for root_count, root in enumerate(roots if pattern.strip() and "\0" not in pattern else [], 1):
            is_literal = (path := root / pattern).exists() and not path.is_dir()  # also true of a pipe or a device
            if paths := [path] if is_literal else _Globber().expand_pattern(root, pattern):
                self._searched_roots[pattern] = roots[:root_count]
                return paths
        raise InputError("no file matches", "Check the path, and that the evaluation ran first.", pattern)

    def find_in_commit(self, commit: FileSource) -> list[str]:
        """Return the files that the same patterns select in `commit`, relative to the project."""
        globber, paths = _CommitGlobber(self._tree, commit), list[Path]()
        for pattern, roots in self._searched_roots.items():
            paths += next(filter(None, (globber.expand_pattern(root, pattern) for root in roots)), [])
        return list(dict.fromkeys(filter(None, map(globber.to_commit_path, paths))))


class _Globber:
    """Expands patterns on the file system. Unlike in `FileSource.find_matches`, wildcards follow the shell's rules."""

    def expand_pattern(self, root: Path, pattern: str) -> list[Path]:
        """Return the sorted files that `pattern` selects from `root`. A directory's path selects its children."""
        if self._is_file(root / pattern):
            return [root / pattern]
        if self._list_directory(root / pattern):
            root, pattern = root / pattern, "*"
        elif (pattern := pattern.replace("\\", "/")).endswith("/"):
            return []
        paths, segments = {root}, Path(pattern).parts
        for segment in (*segments, "*") if segments[-1:] == ("**",) else segments:
            if segment == "**":
                paths = set(self._walk_directories(paths))
            else:
                paths = {match for path in paths for match in self._expand_segment(path, segment)}
        return sorted(filter(self._is_file, paths), key=str)

    def _expand_segment(self, directory: Path, segment: str) -> Iterator[Path]:
        if WILDCARDS.isdisjoint(segment):
            yield directory / segment
        else:
            names = (name for name in self._list_directory(directory) if name[0] != "." or segment[0] == ".")
            yield from (directory / name for name in names if fnmatch(name, segment))

    def _walk_directories(self, roots: Iterable[Path]) -> Iterator[Path]:
        """Yield the directories in and below `roots`, each once: symlinks are followed, and may form cycles."""
        queue, visited = deque(sorted(roots)), set[Path]()
        while queue:
            names = self._list_directory(directory := queue.popleft())
            if names and (resolved := self._resolve_directory(directory)) not in visited:
                visited.add(resolved)
                queue.extend(directory / name for name in sorted(names) if name[0] != ".")
                yield directory

    def _resolve_directory(self, path: Path) -> Path:
        return path.resolve()

    def _is_file(self, path: Path) -> bool:
        return path.is_file()

    def _list_directory(self, path: Path) -> list[str]:
        with suppress(OSError):
            return os.listdir(path)  # noqa: PTH208 - only the names are needed
        return []


class _CommitGlobber(_Globber):
    """Expands patterns as if `commit` were checked out in `tree`. Selects no file outside the repository."""

    def __init__(self, tree: WorkTree, commit: FileSource) -> None:
        self._tree, self._commit, self.to_commit_path = tree, commit, cache(self._to_commit_path)

    def _to_commit_path(self, path: Path) -> str | None:
        """Return `path` relative to the project, or None if outside the repository. `commit` resolves its symlinks."""
        is_anchor = path.name in ("", "..") or path == self._tree.directory  # `commit` may have the project elsewhere
        if not is_anchor and (parent := self.to_commit_path(path.parent)):
            return f"{parent}/{path.name}"
        return self._tree.to_relative_path(real) if (real := path.resolve()).is_relative_to(self._tree.root) else None

    def _is_file(self, path: Path) -> bool:
        with suppress(InputError):
            return (commit_path := self.to_commit_path(path)) is not None and self._commit.is_file(commit_path)
        return False

    def _resolve_directory(self, path: Path) -> Path:
        if (commit_path := self.to_commit_path(path)) is None:
            return path.resolve()
        assert isinstance(self._commit, CommitFiles)
        return Path(self._commit.resolve_path(commit_path))

    def _list_directory(self, path: Path) -> list[str]:
        with suppress(InputError):
            commit_path = self.to_commit_path(path)
            return self._commit.list_directory(commit_path) if commit_path else super()._list_directory(path)
        return []
