"""The trials directory: one immutable file for each mode of each run, and a journal for the run in progress."""

import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from io import FileIO
from itertools import zip_longest
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from gate.core.errors import InputError
from gate.core.limits import MB
from gate.core.trial import Evidence, Trial
from gate.files import FileSource
from gate.files.background import BackgroundCall
from gate.files.worktree import WorkTree, replace_file
from gate.stores import TrialWriter
from gate.stores.offloading import locate_lines, offload_model_calls, offload_trials
from gate.stores.trials_file import Header, TrialsFile, decode_trials, encode_trial, encode_trials_file, parse_path_hash
lazy from gate.files.locking import acquire_file_lock

_JOURNAL_DIRECTORY = ".journal"
_MAX_TRIALS_FILE_BYTES = 50 * MB  # GitHub warns about larger files, and rejects those over twice this size
MAX_RESIDENT_BYTES = 40 * MB
MIN_READ_AHEAD_BYTES = MB

type VisitorFactory = Callable[[str], Callable[[Sequence[Trial]], None]]  # takes a mode name


def _read_journal(path: Path) -> list[Trial]:
    trials = []
    with suppress(FileNotFoundError, NotADirectoryError), path.open("rb") as lines:
        for line in lines:
            # A killed process or a full disk can truncate a line.
            with suppress(ValueError, RecursionError):
                trials += decode_trials(line)
    return trials


class _Journal:
    """Logs each trial as it arrives, until this run or the next one flushes the log to a trials file."""

    def __init__(self, resolve_path: Callable[[str], Path], write_file: Callable[[str, Sequence[Trial]], None]) -> None:
        self._resolve_path, self._write_file = resolve_path, write_file
        self._streams: dict[str, FileIO] = {}
        self._write_lock = threading.Lock()
        self._run_lock = ExitStack()

    def open(self, on_wait: Callable[[], None]) -> None:
        self._resolve_path("").mkdir(parents=True, exist_ok=True)
        self._resolve_path(".gitignore").write_text("*\n")
        with ExitStack() as stack:
            stack.enter_context(acquire_file_lock(self._resolve_path("lock"), on_wait))
            self._flush()
            self._run_lock = stack.pop_all()

    def write(self, mode: str, trial: Trial) -> None:
        # The newline comes first, so that a truncated line cannot corrupt the next.
        line = b"\n" + encode_trial(trial)
        with self._write_lock:
            if mode not in self._streams:
                self._streams[mode] = FileIO(self._resolve_path(f"{mode}.jsonl"), "a")
            while line:
                line = line[self._streams[mode].write(line) :]

    def close(self) -> None:
        with self._run_lock, self._write_lock:
            while self._streams:
                self._streams.popitem()[1].close()
            self._flush()

    def _flush(self) -> None:
        for name in sorted(path.name for path in self._resolve_path("").glob("*.jsonl")):
            path = self._resolve_path(name)
            self._write_file(name.removesuffix(".jsonl"), _read_journal(path))
            path.unlink()


class _VerifiedFile(NamedTuple):
    """A trials file whose content matches its hash."""

    header: Header
    trials: list[Trial] | None  # None until a read needs them


class _FileVersion(NamedTuple):
    """Changes with the content of a file."""

    path: str
    inode: int
    size: int
    modified_ns: int
    changed_ns: int


class DirectoryReader:
    """Reads a trials directory from a work tree or a commit."""

    def __init__(self, files: FileSource, directory: str, cache: dict[str, _VerifiedFile] | None = None) -> None:
        self._files, self._directory = files, directory
        # Keyed by content hash. A commit shares most files with the work tree, so its reader skips cached ones.
        self._cache = {} if cache is None else cache

    def with_commit(self, files: FileSource) -> DirectoryReader:
        return DirectoryReader(files, self._directory, self._cache)

    def list_modes(self) -> list[str]:
        names = self._files.list_directory(self._directory)
        return [name for name in names if name[0] != "." and self.list_paths(name)]

    def list_paths(self, mode: str) -> list[str]:
        names = self._files.list_directory(f"{self._directory}/{mode}")
        return [f"{self._directory}/{mode}/{name}" for name in names if name.endswith(".jsonl") and name[0] != "."]

    def _get_cached_file(self, path: str, since: str) -> _VerifiedFile | None:
        entry = self._cache.get(parse_path_hash(path) or "")
        is_complete = entry and (entry.trials is not None or entry.header.last < since)
        return entry if is_complete and self._is_verified(path) else None

    def _read_file(self, path: str) -> TrialsFile:
        return TrialsFile(self._files.read_bytes(path), path)

    def _read_ahead(self, path: str) -> None:
        """Prepare for a call of `_read_file` with `path`."""

    def _load_file(self, file: TrialsFile, sibling_hashes: set[str | None], since: str) -> _VerifiedFile | None:
        """Return None if `file` was modified. A renamed copy of a file in `sibling_hashes` is valid."""
        if file.hash != (expected_hash := parse_path_hash(file.path)) and (
            expected_hash or file.hash not in sibling_hashes
        ):
            return None
        entry = self._cache.get(file.hash)
        if entry is None or (entry.trials is None and entry.header.last >= since):
            try:
                trials = self._decode_file(file) if file.header.last >= since else None
            except ValueError, RecursionError:
                return None
            entry = self._cache[file.hash] = _VerifiedFile(file.header, trials)
        return entry

    def _is_verified(self, path: str) -> bool:
        """Return whether `path` is known to have the hash in its name."""
        return True

    def _decode_file(self, file: TrialsFile) -> list[Trial]:
        return file.decode_trials()

    def _iter_files(self, mode: str, since: str) -> Iterator[tuple[str, _VerifiedFile | None]]:
        paths = self.list_paths(mode)
        hashes = set(map(parse_path_hash, paths))
        for path, next_path in zip_longest(paths, paths[1:]):
            if not (file := self._get_cached_file(path, since)):
                content = self._read_file(path)
                if next_path and not self._get_cached_file(next_path, since):
                    self._read_ahead(next_path)
                file = self._load_file(content, hashes, since)
            yield path, file if file and file.header.mode == mode else None

    def read(self, mode: str, since: str = "") -> Evidence:
        trials: dict[str, Trial] = {}
        tampered_paths, has_older_trials = [], False
        for path, file in self._iter_files(mode, since):
            if file is None:
                tampered_paths.append(path)
            elif file.trials is None:
                has_older_trials = True
            else:
                # File names sort by time, so the earlier of two imports of one undated file takes precedence.
                for trial in file.trials:
                    trials.setdefault(trial.id, trial)
        return Evidence(list(trials.values()), tampered_paths, has_older_trials)


class DirectoryStore(DirectoryReader):
    def __init__(self, tree: WorkTree, directory: str) -> None:
        super().__init__(tree, directory)
        self._tree = tree
        self._create_visitor: VisitorFactory | None = None
        self._decoded_size = 0
        self._verified_versions: dict[str, _FileVersion | None] = {}  # by path
        self._pending_reads: dict[_FileVersion, BackgroundCall[TrialsFile]] = {}

    def enable_offloading(self, create_visitor: VisitorFactory) -> None:
        """Past a limit, leave the trials' text on disk, after passing the trials to their mode's visitor.

        The files must then outlive the trials that `read` returns.
        """
        self._create_visitor = create_visitor

    def _get_version(self, path: str) -> _FileVersion | None:
        with suppress(OSError):
            status = (self._tree.directory / path).stat()
            return _FileVersion(path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        return None

    def _is_verified(self, path: str) -> bool:
        return (version := self._verified_versions.get(path)) is not None and version == self._get_version(path)

    def read_ahead(self, modes: Sequence[str]) -> None:
        """Start reading the first file of the first of `modes`, or of any mode if it is empty."""
        for mode in (modes or super().list_modes())[:1]:
            for path in self.list_paths(mode)[:1]:
                self._read_ahead(path)

    def _read_ahead(self, path: str) -> None:
        version = self._get_version(path)
        if version and version.size >= MIN_READ_AHEAD_BYTES and version not in self._pending_reads:
            self._pending_reads[version] = BackgroundCall(partial(super()._read_file, path))

    def _read_file(self, path: str) -> TrialsFile:
        pending_read = self._pending_reads.pop(version, None) if (version := self._get_version(path)) else None
        file = pending_read.get_result() if pending_read else super()._read_file(path)
        self._verified_versions[path] = version if file.hash == parse_path_hash(path) else None
        return file

    def _decode_file(self, file: TrialsFile) -> list[Trial]:
        self._decoded_size += len(file.stored_content)
        trials, path = [], str(self._tree.directory / file.path)
        is_large = self._decoded_size > MAX_RESIDENT_BYTES
        visit_trials = self._create_visitor(file.header.mode) if self._create_visitor and is_large else None
        for start, end in file.iter_chunks():
            trials += (chunk := decode_trials(memoryview(file.stored_content)[start:end]))
            has_model_calls = any(map(attrgetter("model_calls"), chunk))
            lines = locate_lines(file.stored_content, start, end, path) if visit_trials or has_model_calls else ()
            if len(lines) != len(chunk):
                continue  # nothing is offloaded, or the gate did not write these lines
            if has_model_calls:
                offload_model_calls(chunk, lines)
            if visit_trials:
                visit_trials(chunk)
                offload_trials(chunk, lines)
        return trials

    def _resolve_path(self, *segments: str) -> Path:
        return self._tree.resolve_path("/".join((self._directory, *segments)))

    def list_modes(self) -> list[str]:
        return sorted({*super().list_modes(), *self.count_journal_trials()})

    def _read_journal_trials(self, mode: str) -> list[Trial]:
        return _read_journal(self._resolve_path(_JOURNAL_DIRECTORY, f"{mode}.jsonl"))

    def read(self, mode: str, since: str = "") -> Evidence:
        # Read the journal first: if a concurrent run flushes it, its trials are then in the files.
        journal_trials = self._read_journal_trials(mode)
        return super().read(mode, since).with_trials(journal_trials)

    def append(self, mode: str, trials: Sequence[Trial]) -> list[Trial]:
        evidence = self.read(mode)
        new_trials = list(evidence.with_trials(trials).trials[len(evidence.trials) :])
        with self._translate_write_errors():
            self._write_file(mode, new_trials)
        return new_trials

    def _write_file(self, mode: str, trials: Sequence[Trial]) -> None:
        if not trials:
            return
        name, content = encode_trials_file(mode, trials)
        if len(content) > _MAX_TRIALS_FILE_BYTES and (midpoint := len(trials) // 2):
            self._write_file(mode, trials[:midpoint])
            self._write_file(mode, trials[midpoint:])
        else:
            replace_file(self._resolve_path(mode, name), content)

    @contextmanager
    def _translate_write_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = f"the trials cannot be written ({error.strerror or error})"
            fix = "Free disk space or correct the directory's permissions, then run again. Stored trials are retained."
            raise InputError(cause, fix, self._directory) from None

    @contextmanager
    def open_writer(self, on_wait: Callable[[], None] = lambda: None) -> Iterator[TrialWriter]:
        journal = _Journal(partial(self._resolve_path, _JOURNAL_DIRECTORY), self._write_file)

        def write_trial(mode: str, trial: Trial) -> None:
            with self._translate_write_errors():
                journal.write(mode, trial)

        with self._translate_write_errors():
            journal.open(on_wait)
        try:
            yield write_trial
        finally:
            with self._translate_write_errors():
                journal.close()

    def prune(self, mode: str, before: str, retained_ids: Collection[str] = ()) -> int:
        """Files are immutable, so replace one only if all its trials are dated before `before`."""
        initial_count = len(self.read(mode).trials)
        with self._translate_write_errors():
            for path, file in list(self._iter_files(mode, "")):
                if file and file.trials and file.header.last < before:
                    self._replace_file(mode, path, file.trials, lambda trial: trial.id in retained_ids)
        return initial_count - len(self.read(mode).trials)

    def prune_since(self, mode: str, since: str) -> int:
        """Replace each file that has such trials with a file of its other trials."""
        self.flush_journal()
        initial_count = len(self.read(mode).trials)
        with self._translate_write_errors():
            for path, file in list(self._iter_files(mode, "")):
                if file and file.trials:
                    self._replace_file(mode, path, file.trials, lambda trial: trial.day < since)
        return initial_count - len(self.read(mode).trials)

    def delete_trials(self, mode: str, trial_ids: Collection[str]) -> None:
        with self._translate_write_errors():
            for path, file in list(self._iter_files(mode, "")):
                if file and file.trials:
                    self._replace_file(mode, path, file.trials, lambda trial: trial.id not in trial_ids)

    def _replace_file(
        self, mode: str, path: str, trials: Sequence[Trial], is_retained: Callable[[Trial], bool]
    ) -> None:
        """Write the retained `trials` of `path` first: after a crash, a trial that is in both files counts once."""
        if len(retained := list(filter(is_retained, trials))) < len(trials):
            self._write_file(mode, retained)
            (self._tree.directory / path).unlink()

    def count_journal_trials(self) -> dict[str, int]:
        """Return the number of trials in the journal, by mode."""
        names = self._tree.list_directory(f"{self._directory}/{_JOURNAL_DIRECTORY}")
        modes = [name.removesuffix(".jsonl") for name in names if name.endswith(".jsonl")]
        return {mode: count for mode in modes if (count := len(self._read_journal_trials(mode)))}

    def flush_journal(self, on_wait: Callable[[], None] = lambda: None) -> None:
        """Move the trials of a killed run to trials files. Call `on_wait` before waiting for a run in progress."""
        if self.count_journal_trials():
            with self.open_writer(on_wait):
                pass

    def close(self) -> None:
        self._cache.clear()
        self._pending_reads.clear()
