"""Read access to a project's files, in the work tree or in a git commit. Paths are relative to the project."""

import posixpath
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from gate.core.errors import InputError
from gate.core.limits import MAX_FILE_BYTES, MB

DEFAULT_LOCK_PATH = "routes.lock.json"
WILDCARDS = frozenset("*?[")
_IGNORED_NAMES = frozenset({"__pycache__", ".DS_Store", ".git"})  # machine-specific, regardless of .gitignore


class FileSource(ABC):
    @abstractmethod
    def read_bytes(self, path: str) -> bytes:
        """Return the content of `path`. Raise InputError if it is missing, too large or outside the repository."""

    @abstractmethod
    def is_file(self, path: str) -> bool: ...

    @abstractmethod
    def list_directory(self, directory: str, /) -> list[str]:
        """Return the sorted names of the direct children of `directory`, or [] if it does not exist."""

    @abstractmethod
    def list_recursive(self, directory: str, /, *, include_ignored: bool) -> Iterable[str]:
        """Return every file under `directory`, relative to it. Include git-ignored files if `include_ignored`."""

    def get_content_id(self, path: str) -> str | None:
        """Return an id that only files with the content of `path` have, or None if that requires reading it."""
        return None

    def select_untracked(self, paths: Sequence[str]) -> list[str]:
        """Return those of `paths` that git does not track. Outside a repository, that is all of them."""
        return []

    def find_matches(self, pattern: str, *, include_ignored: bool = True) -> list[str]:
        """Return the sorted files that match `pattern`, or are at any depth under a directory that matches it."""
        if self.is_file(pattern := resolve_relative("", pattern)):
            return [pattern]
        # `**.py` means `**/*.py`, as in a workflow's path filter.
        segments = re.sub(r"(?<![^/])\*\*(?=[^/*])", "**/*", pattern).split("/")
        start = next((i for i, segment in enumerate(segments) if WILDCARDS.intersection(segment)), len(segments))
        directory, segments = "/".join(segments[:start]) or ".", segments[start:]
        paths = self.list_recursive(directory, include_ignored=include_ignored)
        return sorted(posixpath.normpath(f"{directory}/{path}") for path in paths if _is_match(segments, path))


def _is_match(segments: list[str], path: str) -> bool:
    """Return whether the glob `segments` match `path` or an ancestor. A single regex could take exponential time."""
    parts, offsets = path.split("/"), {0}
    for segment in segments:
        if segment == "**":
            offsets = set(range(min(offsets), len(parts) + 1))
        elif not (offsets := {i + 1 for i in offsets if i < len(parts) and fnmatchcase(parts[i], segment)}):
            return False
    return _IGNORED_NAMES.isdisjoint(parts)


def resolve_relative(file: str, path: str) -> str:
    """Convert `path`, which is relative to the directory of `file`, to a path relative to the project."""
    return posixpath.normpath(posixpath.join(posixpath.dirname(file), path.replace("\\", "/")))


def normalize_newlines(content: bytes) -> bytes:
    """Return `content` with LF line endings. Git on Windows rewrites them, which must not change a hash."""
    return content.replace(b"\r\n", b"\n") if b"\r" in content else content


def build_outside_repository_error(path: str) -> InputError:
    return InputError("the path leads out of the repository", "Keep the file in it, and use a relative path.", path)


def build_not_found_error(path: str) -> InputError:
    return InputError("there is no such file", "Check the path. A path in a spec is relative to that spec.", path)


def build_size_error(path: str) -> InputError:
    return InputError(f"the file is over the limit of {MAX_FILE_BYTES // MB} MB", "Split it into smaller files.", path)
