"""Hash the files that a mode watches, ignoring the differences that cannot change an answer."""

import posixpath
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from hashlib import sha256
from itertools import combinations, islice, product
from typing import NamedTuple, Self

from gate.core.errors import InputError
from gate.core.text import compute_hash
from gate.files import DEFAULT_LOCK_PATH, FileSource, normalize_newlines

_EDITOR_FILE_NAME = re.compile(
    r"""
    \..*\.sw[a-px] | .*\.sw[op] | 4913                      # Vim
    | \#.*\# | \.\#.*                                       # Emacs
    | .*~ | .*\.(bak|orig)                                  # backups
    | .*___jb_(tmp|old|bak)___ | .*\.(kate-swp|crswap) | \.goutputstream-.*
    | ~\$.* | \.~lock\..*\#                                 # office suites
    """,
    re.VERBOSE,
)
_MIN_NEWLINE_VARIANTS = 64  # every subset of 6 files
_NEWLINE_COUNTS = (2, 3, 1, 0)  # in the order of the search
_MIN_COUNT_VARIANTS = 256  # every combination of _NEWLINE_COUNTS in 4 files
_MAX_HASHED_ENTRIES = 65_536  # files times variants


class FileDigests(NamedTuple):
    """The SHA-256 digests of one file."""

    canonical: str  # of a text file with exactly one final newline
    exact: str
    toggled: str  # with the final newline added if the file lacks it, and removed otherwise
    alternatives: tuple[str, ...]  # of a text file with three other numbers of final newlines

    @classmethod
    def from_content(cls, content: bytes) -> Self:
        content = normalize_newlines(content)
        body = content if (is_binary := b"\0" in content) else content.rstrip(b"\n")
        hasher, newline_count = sha256(body), len(content) - len(body)

        def compute_digest(count: int) -> str:
            copy = hasher.copy()
            copy.update(b"\n" * count)
            return copy.hexdigest()

        counts = (0, 0, 0) if is_binary else (1 if body else 0, newline_count, 0 if newline_count else 1)
        canonical, exact, toggled = map(compute_digest, counts)
        other_counts = [] if is_binary else [count for count in _NEWLINE_COUNTS if count != newline_count][:3]
        return cls(canonical, exact, toggled, tuple(map(compute_digest, other_counts)))


def compute_watch_hashes(digests: Mapping[str, FileDigests]) -> tuple[str, str]:
    """Return the hash that trials of these files get, and the hash of their exact contents, which older trials have."""
    if not digests:
        return "", ""
    canonical = compute_hash({path: file.canonical for path, file in digests.items()})
    return canonical, compute_hash({path: file.exact for path, file in digests.items()})


class WatchedFiles:
    """The files in `files` that `patterns` match. `cache` has digests by `FileSource.get_content_id`."""

    def __init__(
        self,
        files: FileSource,
        patterns: Sequence[str],
        ignored_paths: Collection[str],
        store_path: str,
        cache: dict[str, FileDigests] | None = None,
    ) -> None:
        self._files, self._cache = files, {} if cache is None else cache
        self.digests: dict[str, FileDigests] = {}
        self.unmatched_patterns: list[tuple[int, str]] = []  # each with its index
        self._excluded_paths: set[str] = set()
        for index, pattern in enumerate(patterns):
            # Storing trials, labels or a verdict must not make the trials stale.
            matches = files.find_matches(pattern, include_ignored=False)
            paths = [path for path in matches if path not in ignored_paths and not _is_in_store(path, store_path)]
            excluded = self._select_excluded(paths, pattern)
            self._excluded_paths |= excluded
            self.digests |= {path: self._read_digests(path) for path in paths if path not in excluded}
            self.unmatched_patterns += [] if len(paths) > len(excluded) else [(index, pattern)]
        self.hash = compute_watch_hashes(self.digests)[0]

    def _select_excluded(self, paths: Sequence[str], pattern: str) -> set[str]:
        """Return the lock file and the editors' untracked files in `paths`, unless `pattern` asks for such a file."""
        if pattern == DEFAULT_LOCK_PATH or _is_editor_file(pattern):
            return set()
        return {
            *self._files.select_untracked([*filter(_is_editor_file, paths)]),
            *{DEFAULT_LOCK_PATH}.intersection(paths),
        }

    def _read_digests(self, path: str) -> FileDigests:
        if (content_id := self._files.get_content_id(path)) is None:
            return FileDigests.from_content(self._files.read_bytes(path))
        if content_id not in self._cache:
            self._cache[content_id] = FileDigests.from_content(self._files.read_bytes(path))
        return self._cache[content_id]

    @cached_property
    def equivalent_hashes(self) -> tuple[str, ...]:
        """The other hashes that stored trials of these files can have: of exact contents, and with excluded files."""
        excluded = {}
        for path in self._excluded_paths:
            with suppress(InputError):  # an editor may delete its file at any time
                excluded[path] = self._read_digests(path)
        lock_file = {path: digests for path, digests in excluded.items() if path == DEFAULT_LOCK_PATH}
        hashes = [*self._iter_newline_variants(), *self._iter_newline_count_variants()]
        for included in filter(None, (lock_file, excluded)):
            hashes += compute_watch_hashes(self.digests | included)
        return tuple(value for value in dict.fromkeys(hashes) if value != self.hash)

    def _iter_newline_variants(self) -> Iterator[str]:
        """Yield the exact hash with the final newline toggled in no file, in all, then in the smallest subsets."""
        if not self.digests:
            return
        exact = {path: file.exact for path, file in self.digests.items()}
        toggled = [(path, file.toggled) for path, file in self.digests.items() if file.toggled != file.exact]
        count = min(max(_MIN_NEWLINE_VARIANTS, len(toggled)), _MAX_HASHED_ENTRIES // len(exact))
        subsets = (subset for size in range(1, len(toggled)) for subset in combinations(toggled, size))
        for subset in ((), toggled, *islice(subsets, count)):
            yield compute_hash(exact | dict(subset))

    def _iter_newline_count_variants(self) -> Iterator[str]:
        """Yield the exact hash with other numbers of final newlines in the smallest subsets of the text files."""
        if not (paths := [path for path, file in self.digests.items() if file.alternatives]):
            return
        exact = {path: file.exact for path, file in self.digests.items()}
        count = min(max(_MIN_COUNT_VARIANTS, 3 * len(paths)), _MAX_HASHED_ENTRIES // len(exact))
        variants = (
            {path: self.digests[path].alternatives[index] for path, index in zip(subset, indexes, strict=True)}
            for size in range(1, len(paths) + 1)
            for indexes in product(range(3), repeat=size)
            for subset in combinations(paths, size)
        )
        for variant in islice(variants, count):
            yield compute_hash(exact | variant)


def _is_editor_file(path: str) -> bool:
    return _EDITOR_FILE_NAME.fullmatch(posixpath.basename(path)) is not None


def _is_in_store(path: str, store: str) -> bool:
    """Return whether `path` is in the trials directory `store`, or is that SQLite file or one of its journals."""
    return path == store or path.startswith((f"{store}/", f"{store}-"))
