"""Read and write files on disk, confined to the repository."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from gate.core.errors import InputError
from gate.core.limits import MAX_FILE_BYTES
from gate.files import FileSource, build_not_found_error, build_outside_repository_error, build_size_error
from gate.files.git import GitError, Repository

_PERMISSIONS_FIX = "Check the path and its permissions."


def read_file(path: Path, display_path: str) -> bytes:
    """Return the content of `path`, which may be outside the repository. Errors name it as `display_path`."""
    try:
        with path.open("rb") as stream:
            size = os.fstat(stream.fileno()).st_size  # 0 for a pipe or a device
            content = b"" if size > MAX_FILE_BYTES else stream.read(size or MAX_FILE_BYTES + 1)
    except FileNotFoundError:
        raise build_not_found_error(display_path) from None
    except OSError as error:
        raise InputError(f"the file cannot be read ({error.strerror})", _PERMISSIONS_FIX, display_path) from None
    if max(size, len(content)) > MAX_FILE_BYTES:
        raise build_size_error(display_path)
    return content


def replace_file(path: Path, content: bytes) -> None:
    """Write `content` to `path` atomically and durably: no reader or crash sees a partial file. May raise OSError."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.parent / f".{os.urandom(8).hex()}.tmp"  # unpredictable, to prevent a symlink attack
    try:
        with temporary_path.open("xb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        if path.exists():
            temporary_path.chmod(path.stat().st_mode)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def translate_write_errors(display_path: str, fix: str = _PERMISSIONS_FIX) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"the file cannot be written ({error.strerror})", fix, display_path) from None


@contextmanager
def _translate_listing_errors(display_path: str) -> Iterator[None]:
    try:
        yield
    except GitError as error:
        raise InputError(f"git could not list the files ({error})", "Install or repair git.", display_path) from None


class WorkTree(FileSource):
    def __init__(self, directory: Path, extra_roots: Sequence[Path] = ()) -> None:
        """Allow access to the repository of `directory`, and to `extra_roots`, which come from the command line."""
        self.directory = directory.resolve()
        self.repository = Repository.find_enclosing(self.directory)
        self.root = self.repository.root if self.repository else self.directory
        self._allowed_root_parts = [root.resolve().parts for root in (self.root, *extra_roots)]

    def resolve_path(self, path: str) -> Path:
        """Return `path` as an absolute path with symlinks resolved. Raise InputError outside the allowed roots."""
        try:
            resolved = (self.directory / path).resolve()
        except ValueError:
            raise InputError("the path contains an invalid character", "Remove it.", ascii(path)) from None
        parts = resolved.parts  # `is_relative_to` is slower than resolving the path
        for root_parts in self._allowed_root_parts:
            # .git contains the checkout's credentials.
            if parts[: len(root_parts)] == root_parts and ".git" not in map(str.casefold, parts[len(root_parts) :]):
                return resolved
        raise build_outside_repository_error(path)

    def to_relative_path(self, path: Path) -> str:
        return Path(os.path.relpath(path, self.directory)).as_posix()

    def write_bytes(self, path: str, content: bytes) -> None:
        with translate_write_errors(path):
            replace_file(self.resolve_path(path), content)

    def read_bytes(self, path: str) -> bytes:
        return read_file(self.resolve_path(path), path)

    def is_file(self, path: str) -> bool:
        return self.resolve_path(path).is_file()

    def list_directory(self, directory: str) -> list[str]:
        try:
            return sorted(entry.name for entry in self.resolve_path(directory).iterdir())
        except FileNotFoundError, NotADirectoryError:
            return []
        except OSError as error:
            raise InputError(f"the directory cannot be read ({error.strerror})", _PERMISSIONS_FIX, directory) from None

    def list_recursive(self, directory: str, *, include_ignored: bool) -> Iterable[str]:
        if not (root := self.resolve_path(directory)).is_dir():
            return []
        if include_ignored or not self.repository:
            return [Path(path, name).relative_to(root).as_posix() for path, _, names in os.walk(root) for name in names]
        with _translate_listing_errors(directory):
            return [path for path in self.repository.list_unignored(root) if (root / path).is_file()]

    def select_untracked(self, paths: Sequence[str]) -> list[str]:
        if not (paths and self.repository):
            return list(paths)
        with _translate_listing_errors(paths[0]):
            tracked = set(self.repository.run_git("ls-files", "-z").split("\0"))
        # A path can lead through a symlink to a directory, and git lists a symlink to a file as itself.
        locations = {path: (self.directory / path).parent.resolve() / Path(path).name for path in paths}
        return [path for path in paths if Path(os.path.relpath(locations[path], self.root)).as_posix() not in tracked]
