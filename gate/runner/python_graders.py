"""Run Python graders, each in its own process and on a temporary copy of the files that its scores are keyed by.

The copy has no bytecode and no file outside `watch`, and `ImportMonitor` rejects a module from the work tree.
"""

import os
import subprocess
import sys
import threading
from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from tempfile import TemporaryDirectory

import msgspec

from gate.core.redaction import Redactor
from gate.core.text import format_count, truncate_text
from gate.core.trial import JUDGE_SOURCE, Trial, get_timestamp
from gate.files.worktree import WorkTree
from gate.graders.base import CodeRequest, GraderCode
from gate.graders.python import PYTHON_MODEL
from gate.runner import grader_worker
from gate.runner.grader_worker import Reply
from gate.runner.options import RunOptions

_MAX_CONSECUTIVE_TIMEOUTS = 3
_MAX_REASON_LENGTH = 1000
_MAX_LOGGED_LINES = 20  # for each call


class _GraderProcess(ExitStack):
    def __init__(self, code: GraderCode, tree: WorkTree, env: Mapping[str, str]) -> None:
        super().__init__()
        root = Path(self.enter_context(TemporaryDirectory(prefix="gate-grader-", ignore_cleanup_errors=True))).resolve()
        # A path may start with `..`, since a project may be a subdirectory of its repository.
        self.directory = root.joinpath(*["project"] * (1 + max(path.split("/").count("..") for path in code.files)))
        self.directory.mkdir(parents=True)
        self.redactor = Redactor(env, self.directory)
        for path, content in code.files.items():
            (target := (self.directory / path).resolve()).parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(content)
        arguments = code.path, code.function_name, tree.root, tree.directory, root
        with (root / "output").open("ab") as output:
            self._process = subprocess.Popen(
                [sys.executable, "-BPu", "-m", grader_worker.__name__, *arguments],
                cwd=self.directory,
                env=env,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=output,
            )
        self._output = self.enter_context((root / "output").open(encoding="utf-8", errors="replace"))
        self.callback(self._stop_process)
        self._inputs, self._replies = SimpleQueue[str | None](), SimpleQueue[bytes]()
        threading.Thread(target=self._relay_inputs, daemon=True).start()

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def call_function(self, grader_input: str, timeout: float) -> Reply:
        """Raise TimeoutError after `timeout` seconds. Then call `close`, because the reply may still arrive."""
        self._inputs.put(grader_input)
        try:
            line = self._replies.get(timeout=timeout)
        except Empty:
            raise TimeoutError from None
        if line.endswith(b"\n"):
            return msgspec.json.decode(line, type=Reply)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout)
        return Reply(None, f"its process exited with status {self._process.returncode}")

    def _relay_inputs(self) -> None:
        """Run in a thread, because a pipe has no timeout, until the input is None."""
        assert self._process.stdout
        with self._process.stdout:
            while (grader_input := self._inputs.get()) is not None:
                self._replies.put(self._exchange_lines(grader_input))

    def _exchange_lines(self, grader_input: str) -> bytes:
        """Return b"" if the process has exited."""
        assert self._process.stdin and self._process.stdout
        with suppress(OSError, ValueError):
            self._process.stdin.write(grader_input.encode() + b"\n")
            self._process.stdin.flush()
            return self._process.stdout.readline()
        return b""

    def read_output(self) -> str:
        """Return what the function has printed since the last call of this method."""
        return self._output.read()

    def _stop_process(self) -> None:
        self._process.kill()
        self._process.wait()
        self._inputs.put(None)
        assert self._process.stdin
        with suppress(OSError):
            self._process.stdin.close()


class PythonGraderRunner(ExitStack):
    """Not thread-safe."""

    def __init__(self, tree: WorkTree, options: RunOptions, env: Mapping[str, str]) -> None:
        super().__init__()
        self._tree = tree
        self._options, self._env, self._timeout = options, {**os.environ, **env}, options.resolve_timeout(env)
        self._processes: dict[GraderCode, _GraderProcess] = {}
        self._timeout_counts = Counter[GraderCode]()  # consecutive
        self._score_count = self._failure_count = 0

    def score_request(self, request: CodeRequest) -> Trial | None:
        """Return the score or the error as a trial, or None if the function keeps timing out and was not called."""
        if self._timeout_counts[request.code] >= _MAX_CONSECUTIVE_TIMEOUTS:
            return None
        return self._build_trial(request, *self._send_input(request.code, request.input))

    def find_import_error(self, code: GraderCode) -> str | None:
        """Import the function of `code` without calling it. Return the error, or None."""
        reply, redactor = self._send_input(code, "")
        return redactor.redact_error(reply.message) if reply.message else None

    def _send_input(self, code: GraderCode, grader_input: str) -> tuple[Reply, Redactor]:
        if code not in self._processes:
            self._processes[code] = self.enter_context(_GraderProcess(code, self._tree, self._env))
        process = self._processes[code]
        try:
            reply = process.call_function(grader_input, self._timeout)
            self._timeout_counts[code] = 0
        except TimeoutError:
            reply = Reply(None, f"it did not return within {self._timeout:g} s (--timeout)")
            self._timeout_counts[code] += 1
        redactor = process.redactor
        for line in redactor.mask_secrets(process.read_output()).splitlines()[:_MAX_LOGGED_LINES]:
            self._options.log_message(f"{code.function_name}: {truncate_text(line, _MAX_REASON_LENGTH)}")
        if self._timeout_counts[code] or not process.is_running:
            self._processes.pop(code).close()
        return reply, redactor

    def _build_trial(self, request: CodeRequest, reply: Reply, redactor: Redactor) -> Trial:
        trial = Trial(id=os.urandom(12).hex(), at=get_timestamp(), model=PYTHON_MODEL, source=JUDGE_SOURCE)
        trial.input, trial.score = request.key, reply.score
        if reply.score is None:
            trial.fault, trial.detail = "judge_error", redactor.redact_error(reply.message)
            self._failure_count += 1
        else:
            trial.output = truncate_text(redactor.mask_secrets(reply.message), _MAX_REASON_LENGTH) or None
            self._score_count += 1
        return trial

    def log_summary(self) -> None:
        if self._score_count or self._failure_count:
            failures = f", and failed on {self._failure_count:,}" if self._failure_count else ""
            self._options.log_message(f"Python graders scored {format_count(self._score_count, 'answer')}{failures}.")
