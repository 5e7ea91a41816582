"""The process that calls one Python grader. It reads one `GraderInput` per line, and writes one `Reply` per line.

An empty line only imports the function, and its `Reply` has a message if that fails.

Usage: python -m gate.runner.grader_worker FILE FUNCTION REPOSITORY_ROOT PROJECT_DIRECTORY COPY_ROOT
"""

import importlib.util
import inspect
import os
import reprlib
import sys
import traceback
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, SupportsFloat
lazy import asyncio

import msgspec

from gate.core.grader_input import GraderInput
from gate.core.text import format_list
from gate.runner.grader_imports import ImportMonitor

_WATCH_HINT = " (list the repository's files that it needs in `watch`)"


class Reply(msgspec.Struct):
    score: float | None  # None if the function failed
    message: str = ""  # the function's reason, or else the error


@cache
def _import_function(file: Path, name: str) -> Callable[[GraderInput], Any]:
    module_name = f"_{file.stem}" if file.stem in sys.modules else file.stem
    module_spec = importlib.util.spec_from_file_location(module_name, file)
    assert module_spec and module_spec.loader
    sys.modules[module_name] = module = importlib.util.module_from_spec(module_spec)
    try:
        module_spec.loader.exec_module(module)
        function: Callable[[GraderInput], Any] = getattr(module, name)
        if not callable(function):
            raise TypeError(f"'{name}' is not a function")
    except BaseException:
        del sys.modules[module_name]
        raise
    return function


def _convert_result(result: Any) -> Reply:
    score, reason = result if isinstance(result, tuple) and len(result) == 2 else (result, None)
    if isinstance(score, SupportsFloat) and 0 <= float(score) <= 1 and isinstance(reason, str | None):
        return Reply(float(score), reason or "")
    return Reply(None, f"it returned {reprlib.repr(result)}, not a bool, a score from 0 to 1, or (score, reason)")


def _describe_error(error: BaseException, file: Path) -> str:
    """Name the innermost line of `file` in the traceback of `error`."""
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)]
    location = f" at {file.name}:{lines[-1]}" if lines else ""
    hint = _WATCH_HINT if isinstance(error, ImportError | FileNotFoundError) else ""
    return f"{type(error).__name__}{location}: {error}{hint}"


def _call_function(file: Path, name: str, line: bytes) -> Reply:
    try:
        function = _import_function(file, name)
        if not line.strip():
            return Reply(None)
        result = function(msgspec.json.decode(line, type=GraderInput))
        return _convert_result(asyncio.run(result) if inspect.iscoroutine(result) else result)
    except (Exception, SystemExit) as error:
        return Reply(None, _describe_error(error, file))


def serve_requests(file: Path, name: str, monitor: ImportMonitor) -> None:
    # The function gets an empty stdin, and its stdout is stderr, so that it cannot disturb the protocol.
    with os.fdopen(os.dup(0), "rb") as requests, os.fdopen(os.dup(1), "wb") as replies:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        sys.path[:0] = [str(file.parent), str(Path.cwd()), *monitor.list_copied_search_paths()]
        for line in requests:
            reply = _call_function(file, name, line)
            if files := monitor.list_unwatched_files():
                reply = Reply(None, f"it loaded {format_list(files)} from the work tree{_WATCH_HINT}")
            reply.message = reply.message.encode(errors="replace").decode()
            replies.write(msgspec.json.encode(reply) + b"\n")
            replies.flush()


if __name__ == "__main__":
    serve_requests(Path(sys.argv[1]).resolve(), sys.argv[2], ImportMonitor(*map(Path, sys.argv[3:])))
