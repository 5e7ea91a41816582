"""Test `gate run` as a subprocess: signals, write errors, concurrent runs and terminal output."""

import os
import pty
import signal
import subprocess
import termios
import threading
from contextlib import suppress

import pytest

from tests.support.project import CORRECT, GATE
from tests.support.provider import DISCONNECT
from tests.support.runs import read_trials, write_one_case


def start_run(project, provider, *flags, shell_prefix="", **streams):
    """Start `gate run` with `flags` after the shell commands in `shell_prefix`, and return the process."""
    gate_command = [GATE, "run", "-C", project.path, "--concurrency", "4", *flags]
    command = ["sh", "-c", f'{shell_prefix}exec "$@"', "sh", *gate_command]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    # A shell ignores SIGINT in background jobs, and the child process would inherit that disposition from pytest.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return subprocess.Popen(command, env=os.environ | provider.env, text=True, **streams)
    finally:
        signal.signal(signal.SIGINT, previous_handler)


@pytest.mark.parametrize(
    ("signal_number", "expected_exit_code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)]
)
def test_a_signal_loses_only_in_flight_calls(project, provider, run, signal_number, expected_exit_code):
    project.write_policy().write_spec()
    all_workers_blocked = threading.Event()

    def script(request):
        if request.number == 44:
            all_workers_blocked.set()
        return provider.closing.wait() and DISCONNECT if 40 < request.number <= 44 else CORRECT

    provider.script = script
    with start_run(project, provider) as process:
        assert all_workers_blocked.wait(30)
        process.send_signal(signal_number)
        assert "Traceback" not in process.communicate(timeout=30)[1]
    assert process.returncode == expected_exit_code
    assert len(read_trials(project)) == 40
    assert len(project.list_trial_files()) == (signal_number != signal.SIGKILL)
    assert run().exit_code == 0
    assert len(provider.requests) == 94


def test_sigterm_also_terminates_the_external_program(project, provider):
    write_one_case(project, runner="external").write_policy(watch=["app.py"]).write("app.py", "")
    os.mkfifo(pipe_path := project.path / "pipe")
    with start_run(project, provider, "--exec", "sleep 600 > pipe; true") as process, pipe_path.open() as pipe_reader:
        process.terminate()
        assert pipe_reader.read() == ""
        assert process.wait(30) == 143


def test_a_write_error_stops_the_run_and_preserves_stored_trials(project, provider, run):
    project.write_policy().write_spec()
    with start_run(project, provider, shell_prefix="ulimit -f 16; ") as process:
        stderr = process.communicate(timeout=30)[1]
    assert process.returncode == 2
    assert "cannot be written" in stderr
    assert 0 < len(read_trials(project)) < 90
    assert run().exit_code == 0
    assert len(provider.requests) <= 90 + 4


def test_concurrent_runs_execute_each_trial_once(project, provider):
    project.write_policy().write_spec()
    request_received, response_allowed = threading.Event(), threading.Event()
    provider.script = lambda request: request_received.set() or (response_allowed.wait(30) and CORRECT)
    with start_run(project, provider) as first_run:
        assert request_received.wait(30)
        with start_run(project, provider) as second_run:
            assert "Waiting for another run" in second_run.stderr.readline()
            response_allowed.set()
            assert first_run.wait(30) == 0
            assert second_run.wait(30) == 0
            assert len(provider.requests) == 90


def test_a_progress_bar_is_rendered_when_stderr_is_a_terminal(project, provider):
    write_one_case(project)
    bar_rendered = threading.Event()
    master_fd, slave_fd = pty.openpty()
    termios.tcsetwinsize(slave_fd, (24, 100))
    provider.script = lambda request: bar_rendered.wait(20) and CORRECT
    with (
        start_run(project, provider, stderr=slave_fd) as process,
        suppress(OSError),
        open(master_fd, "rb", 0) as reader,  # noqa: PTH123
    ):
        os.close(slave_fd)
        output = b""
        while not bar_rendered.is_set():
            if b"0/1" in (output := output + reader.read(1000)):
                bar_rendered.set()
        process.wait(30)
    assert bar_rendered.is_set()
    assert process.returncode == 0
