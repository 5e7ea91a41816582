"""Run trials against the user's own program: a shell command, or a sync or async Python function."""

import inspect
import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile
from time import monotonic
from typing import IO, Any, Protocol
lazy import asyncio

from msgspec.structs import replace
from pydantic import ValidationError
from pydantic_core import to_json

from gate.config.model_names import validate_transcript_models
from gate.config.project import Case
from gate.config.spec import Recorded
from gate.config.turns import remove_history
from gate.core.errors import suggest_name
from gate.core.json_values import iter_strings
from gate.core.limits import MAX_RESPONSE_BYTES, MB
from gate.core.redaction import Redactor
from gate.core.text import format_list, format_value
from gate.core.trial import ToolCall, Trial
from gate.formats.reply_metadata import read_reply_metadata
from gate.formats.transcripts import read_transcript
from gate.providers.base import CallError, ErrorKind, RequestListener, parse_body
from gate.runner.attachments import AttachmentReader
from gate.runner.options import TargetFunction
from gate.runner.reasoning import remove_reasoning

_RECORDING_KEYS = ("output", "trajectory", "messages")
_KNOWN_KEYS = (*Recorded.model_fields, "task")  # with `task`, the same object is a line of a recordings file
_POLL_INTERVAL_SECONDS = 0.05

type CostFunction = Callable[[int, int], float | None]  # prices input and output tokens


class Program(Protocol):
    def run_request(self, request: bytes, env: Mapping[str, str]) -> bytes:
        """Return the program's output for the JSON `request`, or raise CallError. `env` is for a new process."""

    def close(self) -> None: ...


class Command:
    """Starts one shell process per trial."""

    def __init__(self, command: str, directory: Path, timeout: float) -> None:
        self._command, self._directory, self._timeout = command, directory, timeout
        self._running: set[subprocess.Popen[bytes]] = set()
        self._start_lock = threading.Lock()
        self._is_closed = False

    def run_request(self, request: bytes, env: Mapping[str, str]) -> bytes:
        # Use files, because a background process that the program leaves running would keep a pipe open.
        try:
            with TemporaryFile() as stdin, TemporaryFile() as stdout, TemporaryFile() as stderr:
                stdin.write(request + b"\n")
                stdin.seek(0)
                deadline = monotonic() + self._timeout
                process = self._start_process(env, stdin, stdout, stderr)
                status = self._wait_for_exit(process, deadline, (stdout, stderr))
                if _is_over_size_limit((stdout, stderr)):
                    raise CallError(ErrorKind.CRASHED, f"its output exceeds {MAX_RESPONSE_BYTES // MB} MB")
                if status and monotonic() >= deadline:
                    raise CallError(ErrorKind.TIMEOUT, f"no answer within {self._timeout:g} s")
                if status:
                    last_line = _read_output(stderr).decode(errors="replace").strip().rpartition("\n")[2]
                    raise CallError(ErrorKind.CRASHED, f"exit status {status}: {last_line}".rstrip(": "))
                return _read_output(stdout)
        except OSError as error:
            raise CallError(ErrorKind.CRASHED, f"it could not be started ({error.strerror})") from None

    def _start_process(
        self, env: Mapping[str, str], stdin: IO[bytes], stdout: IO[bytes], stderr: IO[bytes]
    ) -> subprocess.Popen[bytes]:
        with self._start_lock:
            if self._is_closed:
                raise CallError(ErrorKind.CRASHED, "the run has stopped")
            process = subprocess.Popen(
                self._command,
                shell=True,
                cwd=self._directory,
                env=env,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )
            self._running.add(process)
            return process

    def _wait_for_exit(self, process: subprocess.Popen[bytes], deadline: float, outputs: Sequence[IO[bytes]]) -> int:
        """Enforce the limits from another thread: `process.wait` polls if given a timeout, which adds latency."""
        exited = threading.Event()

        def enforce_limits() -> None:
            while not exited.wait(_POLL_INTERVAL_SECONDS):
                if monotonic() >= deadline or _is_over_size_limit(outputs):
                    _kill_process_group(process)

        watchdog = threading.Thread(target=enforce_limits, daemon=True)
        watchdog.start()
        status = process.wait()
        exited.set()
        watchdog.join()
        self._running.discard(process)
        return status

    def close(self) -> None:
        with self._start_lock:
            self._is_closed = True
            for process in list(self._running):
                _kill_process_group(process)


def _kill_process_group(process: subprocess.Popen[bytes]) -> None:
    """Kill the children too, because `process` is only the shell."""
    with suppress(ProcessLookupError, PermissionError):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL)


def _is_over_size_limit(outputs: Sequence[IO[bytes]]) -> bool:
    return any(os.fstat(output.fileno()).st_size > MAX_RESPONSE_BYTES for output in outputs)


def _read_output(output: IO[bytes]) -> bytes:
    output.seek(0)
    return output.read(MAX_RESPONSE_BYTES)


class ProgramRunner:
    def __init__(
        self,
        program: Program,
        env: Mapping[str, str],
        mode_name: str,
        redactor: Redactor,
        attachments: AttachmentReader,
        compute_cost: CostFunction,
    ) -> None:
        self._program, self._env, self._mode_name, self._redactor = program, dict(env), mode_name, redactor
        self._attachments, self._compute_cost = attachments, compute_cost

    def run_trial(self, case: Case, trial: Trial, listener: RequestListener) -> None:
        listener.notify_start()
        self.run_program(case, trial, self._env)

    def run_program(
        self, case: Case, trial: Trial, env: Mapping[str, str], extra_fields: Mapping[str, str] = frozendict()
    ) -> None:
        """Store the answer in `trial`, or raise CallError. The program's request also has `extra_fields`."""
        request: dict[str, Any] = {
            "mode": self._mode_name,
            "task": case.id,
            "model": trial.model,
            "vars": case.task.vars,
            **extra_fields,
        }
        inputs = {"history": case.task.history, "attachments": self._attachments.list_verified_paths(case.task)}
        request |= {key: value for key, value in inputs.items() if value}
        start_time = monotonic()
        try:
            content = self._program.run_request(json.dumps(request).encode(), env)
            latency_ms = round((monotonic() - start_time) * 1000, 1)
            self._attachments.list_verified_paths(case.task)  # the program may have read a file after an edit
            self._parse_output(case, trial, content, latency_ms)
        except CallError as error:
            raise CallError(error.kind, self._redactor.redact_error(error.message)) from None

    def _parse_output(self, case: Case, trial: Trial, content: bytes, latency_ms: float) -> None:
        text, data = content.decode("utf-8-sig", "replace").strip(), parse_body(content)
        self._reject_secrets([text, *iter_strings(data)])
        if not isinstance(data, dict) or data.keys().isdisjoint(_RECORDING_KEYS):
            data = {"output": text}
        _reject_unknown_keys(data)
        try:
            recorded = Recorded.model_validate({key: data[key] for key in data.keys() & Recorded.model_fields.keys()})
            fields = {key: getattr(recorded, key) for key in _RECORDING_KEYS}
            fields["messages"] = remove_history(recorded.messages, case.task.turns[:-1])
            output, calls, context = read_transcript(**fields, context=recorded.context)
            metadata = read_reply_metadata(trajectory=recorded.trajectory, messages=fields["messages"])
            validate_transcript_models(recorded.model or trial.model, metadata.models)
        except ValidationError as error:
            key, cause = error.errors()[0]["loc"][0], error.errors()[0]["msg"]
            raise CallError(ErrorKind.CRASHED, f"its recording has an invalid `{key}`: {cause}") from None
        except ValueError as error:
            raise CallError(ErrorKind.CRASHED, f"its recording cannot be read: {error}") from None
        # Text parts are joined and arguments are decoded, which can reveal a secret that `text` does not contain.
        self._reject_secrets(iter_strings([output, *([call.args, call.result, call.reply] for call in calls or ())]))
        trial.trajectory, trial.context = calls and tuple(map(_remove_call_reasoning, calls)), context
        if output is not None:
            trial.output, is_truncated = remove_reasoning(output)
            trial.fault = "truncated" if is_truncated else None
        if metadata.fault:
            trial.fault, trial.detail = metadata.fault, metadata.detail
        trial.cost_usd, trial.tokens_in, trial.tokens_out = recorded.cost_usd, recorded.tokens_in, recorded.tokens_out
        if trial.cost_usd is None and trial.tokens_in is not None and trial.tokens_out is not None:
            trial.cost_usd = self._compute_cost(trial.tokens_in, trial.tokens_out)
        trial.latency_ms = latency_ms if recorded.latency_ms is None else recorded.latency_ms
        if recorded.model and recorded.model != trial.model:
            trial.served_model = self._redactor.redact_label(recorded.model)

    def _reject_secrets(self, texts: Iterable[str]) -> None:
        """Raise CallError if `texts` contain a secret. Masking it instead would change what the graders read."""
        if variables := self._redactor.find_secret_variables("\0".join(texts)):
            raise CallError(ErrorKind.SECRET_IN_OUTPUT, f"its output contains the value of {format_list(variables)}")


def _remove_call_reasoning(call: ToolCall) -> ToolCall:
    return replace(call, reply=remove_reasoning(call.reply)[0] or None) if call.reply else call


def _reject_unknown_keys(recording: dict[str, Any]) -> None:
    for key in recording:
        if key not in _KNOWN_KEYS and not key.startswith("_"):
            fix = f"{suggest_name(key, _KNOWN_KEYS, 'keys')} A key that starts with _ is ignored"
            raise CallError(ErrorKind.CRASHED, f"its recording has the unknown key {format_value(key)}. {fix}")


class Function:
    """Coroutines share one event loop on a dedicated thread, so the caller may be running its own event loop."""

    def __init__(self, target: TargetFunction, timeout: float) -> None:
        self._target, self._timeout = target, timeout
        self._loop = asyncio.new_event_loop()
        self._closed = asyncio.Event()
        self._thread = threading.Thread(target=self._run_event_loop, daemon=True)
        self._thread.start()

    def _run_event_loop(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._closed.wait())

    def run_request(self, request: bytes, env: Mapping[str, str]) -> bytes:
        deadline, future = monotonic() + self._timeout, Future[Any]()
        # A thread cannot be killed on timeout, only abandoned, so each call has its own.
        threading.Thread(target=self._call_target, args=(json.loads(request), future), daemon=True).start()
        answer = self._wait_for_result(future, deadline)
        if inspect.isawaitable(answer):
            future = asyncio.run_coroutine_threadsafe(_await_answer(answer), self._loop)
            answer = self._wait_for_result(future, deadline)
        if answer is None:
            raise CallError(ErrorKind.CRASHED, "the function returned None")
        try:
            return answer.encode(errors="replace") if isinstance(answer, str) else to_json(answer)
        except ValueError as error:
            raise CallError(ErrorKind.CRASHED, f"the function's return value is not JSON: {error}") from None

    def _call_target(self, request: dict[str, Any], future: Future[Any]) -> None:
        future.set_running_or_notify_cancel()
        try:
            future.set_result(self._target(request))
        except BaseException as error:
            future.set_exception(error)

    def _wait_for_result(self, future: Future[Any], deadline: float) -> Any:
        if not wait([future], deadline - monotonic()).done:
            future.cancel()
            raise CallError(ErrorKind.TIMEOUT, f"no answer within {self._timeout:g} s")
        try:
            return future.result()
        except BaseException as error:
            raise CallError(ErrorKind.CRASHED, f"{type(error).__name__}: {error}") from None

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._closed.set)
        self._thread.join(1)


async def _await_answer(answer: Awaitable[Any]) -> Any:
    try:
        return await answer
    except SystemExit as error:  # it would stop the event loop that the other trials share
        raise RuntimeError(f"it called exit({error.code})") from None
