"""Read access to the files of a git commit."""

import os
import posixpath
import subprocess
from bisect import bisect_left
from collections.abc import Collection, Iterable
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Self

from gate.core.limits import MAX_FILE_BYTES
from gate.files import FileSource, build_not_found_error, build_outside_repository_error, build_size_error
from gate.files.git import GIT_ARGV, GitError, Repository

_SYMLINK_MODE = "120000"
_MAX_SYMLINK_DEPTH = 40


class CommitFiles(FileSource):
    """The files of `commit`, relative to `directory`. Use as a context manager: one git process serves every read."""

    def __init__(self, repository: Repository, commit: str, directory: Path) -> None:
        self._repository = repository
        self._project_directory = directory.relative_to(repository.root).as_posix()
        self._blob_ids: dict[str, str] = {}
        self._symlinks: set[str] = set()
        for entry in repository.run_git("ls-tree", "-r", "-z", "--full-tree", commit).split("\0")[:-1]:
            metadata, path = entry.split("\t", 1)
            file_mode, object_type, object_id = metadata.split()
            if object_type == "blob":
                self._blob_ids[path] = object_id
            if file_mode == _SYMLINK_MODE:
                self._symlinks.add(path)
        self._paths = sorted(self._blob_ids)

    @cached_property
    def _process(self) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [*GIT_ARGV, "cat-file", "--batch"],
            cwd=self._repository.root,
            env=self._repository.build_env(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if process := self.__dict__.pop("_process", None):
            process.kill()
            process.communicate()

    def _read_blob(self, path: str) -> bytes:
        stdin, stdout = self._process.stdin, self._process.stdout
        assert stdin and stdout
        stdin.write(f"{self._blob_ids[path]}\n".encode())
        stdin.flush()
        header = stdout.readline().split()
        if header[1:2] != [b"blob"]:
            self.__exit__()
            raise GitError(f"the content of {path} was not fetched")
        if int(header[2]) > MAX_FILE_BYTES:
            self.__exit__()
            raise build_size_error(path)
        content = stdout.read(int(header[2]))
        stdout.read(1)
        return content

    def resolve_path(self, path: str) -> str:
        """Return `path` relative to the repository root, with symlinks resolved."""
        resolved = posixpath.normpath(posixpath.join(self._project_directory, path))
        for _ in range(_MAX_SYMLINK_DEPTH):
            if (parts := resolved.split("/"))[0] in ("", ".."):
                break
            if not (symlink := next(filter(self._symlinks.__contains__, accumulate(parts, "{}/{}".format)), None)):
                return resolved
            target = posixpath.join(posixpath.dirname(symlink), os.fsdecode(self._read_blob(symlink)))
            resolved = posixpath.normpath(target + resolved.removeprefix(symlink))
        raise build_outside_repository_error(path)

    def read_bytes(self, path: str) -> bytes:
        if (resolved := self.resolve_path(path)) not in self._blob_ids:
            raise build_not_found_error(path)
        return self._read_blob(resolved)

    def get_content_id(self, path: str) -> str | None:
        return self._blob_ids.get(self.resolve_path(path))

    def is_file(self, path: str) -> bool:
        return self.resolve_path(path) in self._blob_ids

    def set_project_directory(self, directory: str) -> None:
        """Resolve later paths against `directory`, which is relative to the repository root."""
        self._project_directory = directory

    def find_by_name(self, names: Collection[str]) -> list[str]:
        """Return the commit's files whose base name is in `names`, relative to the repository root."""
        return [path for path in self._paths if posixpath.basename(path) in names]

    def list_directory(self, directory: str) -> list[str]:
        return sorted({path.partition("/")[0] for path in self.list_recursive(directory)})

    def list_recursive(self, directory: str, *, include_ignored: bool = True) -> Iterable[str]:
        if (resolved := self.resolve_path(directory)) == ".":
            return self._paths
        start, end = (bisect_left(self._paths, resolved + suffix) for suffix in "/0")  # "0" follows "/" in ASCII
        return [path[len(resolved) + 1 :] for path in self._paths[start:end]]
