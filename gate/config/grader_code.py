"""Read the source files of a spec's Python graders, without running them."""

import posixpath
from collections.abc import Callable
from functools import cache

from gate.config.project import LoadedSpec
from gate.config.watched_files import WatchedFiles
from gate.core.errors import InputError
from gate.core.text import compute_hash
from gate.files import FileSource, resolve_relative
from gate.graders.base import GraderCode


def load_grader_code(files: FileSource, spec: LoadedSpec, read_watched_files: Callable[..., WatchedFiles]) -> None:
    """Call `set_code` on each Python grader of `spec`. `read_watched_files` takes patterns relative to the project."""
    source = spec.source

    def build_error(cause: str, fix: str) -> InputError:
        return InputError(cause, fix, source.file, source.find_line("graders"))

    @cache
    def read_code(function: str, *watch: str) -> GraderCode:
        file, _, function_name = function.rpartition("#")
        path, *patterns = (resolve_relative(source.file, entry) for entry in (file, *watch))
        watched = read_watched_files(path, *patterns)
        if path not in watched.digests:
            raise build_error(f"the grader {function} has no file {path}", "Its path is relative to the spec.")
        for index, _ in watched.unmatched_patterns:
            cause = f"watch '{watch[index - 1]}' of the grader {function} matches no file, or only git-ignored ones"
            raise build_error(cause, "The pattern is relative to the spec.")
        # Relative to the function's file, so that the scores survive a move of the project.
        directory = posixpath.dirname(path) or "."
        digests = {posixpath.relpath(name, directory): item.canonical for name, item in watched.digests.items()}
        code_hash = compute_hash([posixpath.basename(path), function_name, digests], 24)
        return GraderCode(code_hash, path, function_name, {name: files.read_bytes(name) for name in watched.digests})

    for grader in spec.python_graders:
        grader.set_code(read_code(grader.function, *grader.watch))
