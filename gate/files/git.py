"""Run git commands in a repository."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import batched
from pathlib import Path
lazy import subprocess

# In a container, another user owns the checkout. Reading it must not run a hook or rewrite the index.
GIT_ARGV = ("git", "--no-optional-locks", "--literal-pathspecs", "-c", "safe.directory=*", "-c", "core.fsmonitor=false")

_TIMEOUT_SECONDS = 300


class GitError(Exception):
    pass


def _read_output(process: subprocess.Popen[bytes], stdin: str = "", timeout: float = _TIMEOUT_SECONDS) -> str:
    with process:
        try:
            stdout, stderr = process.communicate(os.fsencode(stdin), timeout)
        except (OSError, subprocess.TimeoutExpired) as error:
            raise GitError(f"git did not run: {error}") from None
        finally:
            process.kill()  # it does nothing after an exit
    if process.returncode:
        raise GitError(stderr.decode(errors="replace").strip() or f"git exited {process.returncode}")
    return os.fsdecode(stdout)


@dataclass(frozen=True)
class Repository:
    root: Path
    env: Mapping[str, str] = field(default=frozendict(), repr=False)  # for every command; may hold credentials

    @classmethod
    def find_enclosing(cls, directory: Path) -> Repository | None:
        return next((cls(root) for root in (directory, *directory.parents) if (root / ".git").exists()), None)

    def with_env(self, env: Mapping[str, str]) -> Repository:
        return replace(self, env=frozendict({**self.env, **env}))

    def disable_lazy_fetch(self) -> Repository:
        """Return a copy on which a command fails for an object that a partial clone lacks, and does not fetch it."""
        return self.with_env({"GIT_NO_LAZY_FETCH": "1"})

    def build_env(self) -> dict[str, str]:
        return {**os.environ, "GIT_TERMINAL_PROMPT": "0", **self.env}

    def run_git(
        self, *arguments: str, cwd: Path | None = None, stdin: str = "", timeout: float = _TIMEOUT_SECONDS
    ) -> str:
        return _read_output(self._start_git(arguments, cwd), stdin, timeout)

    def _start_git(self, arguments: Sequence[str], cwd: Path | None = None) -> subprocess.Popen[bytes]:
        command, pipe = [*GIT_ARGV, *arguments], subprocess.PIPE
        try:
            return subprocess.Popen(
                command, cwd=cwd or self.root, env=self.build_env(), stdin=pipe, stdout=pipe, stderr=pipe
            )
        except (OSError, ValueError) as error:
            raise GitError(f"git did not run: {error}") from None

    def _query_commit(self, *arguments: str) -> str | None:
        try:
            return self.run_git(*arguments).strip()
        except GitError:
            return None

    def resolve_commit(self, ref: str) -> str | None:
        """Return the commit id of `ref`, or None if it was not fetched: such a commit would appear to have no files."""
        return self._query_commit("rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")

    def find_merge_base(self, first_ref: str, second_ref: str) -> str | None:
        """Return the merge base of the two refs, or None if they are unrelated or the clone is too shallow."""
        return self._query_commit("merge-base", first_ref, second_ref)

    def list_unignored(self, directory: Path) -> list[str]:
        output = self.run_git("ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=directory)
        return sorted(set(output.split("\0")[:-1]))

    def find_ignore_rules(self, paths: Sequence[Path]) -> dict[Path, str]:
        """Return the rule, as `FILE:LINE:PATTERN`, that ignores each of the untracked `paths` that has one."""
        stdin = "".join(f"{path}\0" for path in paths)
        try:
            output = self.run_git("--no-literal-pathspecs", "check-ignore", "-z", "--verbose", "--stdin", stdin=stdin)
        except GitError:  # it exits 1 if no path is ignored
            return {}
        records = batched(output.split("\0")[:-1], 4, strict=True)
        return {Path(path): f"{file}:{line}:{rule}" for file, line, rule, path in records if not rule.startswith("!")}

    def list_uncommitted(self, *paths: Path) -> list[Path]:
        """Return the files at or under `paths` that differ from HEAD or are not in it, including ignored files."""
        return self.start_status(*paths)()

    def start_status(self, *paths: Path) -> Callable[[], list[Path]]:
        """Start git for `list_uncommitted`, and return a function that waits for the result."""
        external_paths = [path for path in paths if not path.is_relative_to(self.root)]
        if not (pathspecs := [str(path) for path in paths if path.is_relative_to(self.root)]):
            return lambda: external_paths
        process = self._start_git(
            ["status", "--porcelain", "-z", "--no-renames", "--ignored", "-uall", "--", *pathspecs]
        )
        return lambda: external_paths + [self.root / entry[3:] for entry in _read_output(process).split("\0")[:-1]]
