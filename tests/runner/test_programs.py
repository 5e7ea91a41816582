"""Test `runner: external`, which runs the user's command or function."""

import asyncio
import json
import shlex
import sys
import threading

import pytest

import gate
from tests.support.project import CORRECT, MODE, MODEL
from tests.support.provider import KEY
from tests.support.runs import read_all_output, read_trials, write_one_case

RECORDING = {"output": {"queue": "billing"}, "trajectory": ["search"], "cost_usd": 0.25}


@pytest.fixture
def external_project(project):
    project.write("app.py", "")
    return write_one_case(project, runner="external").write_policy(minimum_quality=0.2, watch=["app.py"])


def build_print_command(output):
    return f"printf %s {shlex.quote(output if isinstance(output, str) else json.dumps(output))}"


def run_command(project, command, *flags):
    return project.run_gate("run", "--format", "json", "--exec", command, *flags, env={"ACME_API_KEY": KEY})


def test_the_command_receives_the_vars_without_the_gold(external_project):
    assert run_command(external_project, f"cat >> request.json; {build_print_command(CORRECT)}").exit_code == 0
    assert run_command(external_project, "cat >> request.json").exit_code == 0
    request = json.loads((external_project.path / "request.json").read_text())
    assert request == {"mode": MODE, "task": "t0", "model": MODEL, "vars": {"prompt": "ticket 0"}}
    [trial] = read_trials(external_project)
    assert trial.trajectory is None
    assert trial.cost_usd is None


def test_a_recording_is_parsed_and_a_modified_program_is_rerun(external_project):
    run_command(external_project, build_print_command(RECORDING))
    external_project.write("app.py", "# changed")
    messages = [{"role": "assistant", "content": CORRECT}]
    assert run_command(external_project, build_print_command({"messages": messages, "latency_ms": 7})).exit_code == 0
    first_trial, second_trial = read_trials(external_project)
    assert first_trial.trajectory[0].name == "search"
    assert first_trial.cost_usd == 0.25
    assert second_trial.trajectory == ()
    assert second_trial.latency_ms == 7


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        (
            f"{build_print_command(CORRECT)}; echo Traceback >&2; echo $ACME_API_KEY $PWD/a /opt/lib/b.py >&2; exit 3",
            "[redacted] ./a",
        ),
        ("no-such-program", "exit status 127"),
        ("kill -9 $$", "exit status -9"),
        (build_print_command({"output": "x", "trajectory": [{"what": 1}]}), "not a known form"),
        (build_print_command({"output": "x", "cost_usd": -1}), "invalid `cost_usd`"),
        ("yes", "its output exceeds 16 MB"),
    ],
)
def test_a_failed_command_is_an_undecided_trial(external_project, command, expected_message):
    result = run_command(external_project, command)
    assert result.get_codes() == ["provider_unavailable"]
    assert result.get_row()["undecided"] == 1
    assert expected_message in result.get_findings()[0]["message"]
    all_output = read_all_output(external_project, result)
    assert KEY not in all_output
    assert str(external_project.path) not in all_output
    assert "/opt/lib" not in all_output
    assert run_command(external_project, build_print_command(CORRECT)).exit_code == 0


def test_a_slow_command_times_out(external_project):
    run_command(external_project, "sleep 60; sleep 60", "--timeout", "0.1")
    assert [trial.fault for trial in read_trials(external_project)] == ["timeout"]


def test_a_background_child_process_does_not_block_the_response(external_project):
    assert run_command(external_project, f"sleep 3 & {build_print_command(CORRECT)}", "--timeout", "2").exit_code == 0


def test_repeated_command_failures_abort_the_run(external_project):
    external_project.write_spec(100, runner="external")
    assert "too many consecutive calls failed" in run_command(external_project, "exit 1").get_findings()[0]["message"]
    assert len(read_trials(external_project)) < 40


def test_max_usd_applies_to_an_external_program(external_project):
    external_project.write_spec(runner="external")
    run_command(external_project, build_print_command(RECORDING), "--max-usd", "1")
    assert len(read_trials(external_project)) == 4


def test_a_mode_without_exec_is_skipped_by_default_and_is_an_error_if_selected(external_project):
    skipped, selected = external_project.run_gate("run"), external_project.run_gate("run", "--mode", MODE)
    assert skipped.exit_code == 1
    assert "skipped" in skipped.stderr
    assert selected.exit_code == 2
    assert "--exec" in selected.stderr


async def return_recording_async(request):
    await asyncio.sleep(0)
    return RECORDING


@pytest.mark.parametrize(
    "target", [lambda request: CORRECT, lambda request: {"queue": "billing"}, return_recording_async]
)
def test_a_target_function_runs_inside_a_running_event_loop(external_project, target):
    async def run_in_event_loop():
        return gate.run(MODE, target=target, directory=external_project.path, k=3)

    report = asyncio.run(run_in_event_loop())
    assert report.verdict == "pass"
    assert report.modes[0].models[0].trials == 3


def test_coroutines_run_concurrently_on_one_event_loop(external_project):
    barrier = asyncio.Barrier(4)

    async def target(request):
        await barrier.wait()
        return CORRECT

    assert gate.run(MODE, target=target, directory=external_project.path, k=4, timeout=10).verdict == "pass"


async def exit_async(request):
    sys.exit(1)


@pytest.mark.parametrize(
    ("target", "expected_fault"),
    [
        (lambda request: 1 / 0, "crashed"),
        (lambda request: sys.exit(1), "crashed"),
        (exit_async, "crashed"),
        (lambda request: None, "crashed"),
        (lambda request: object(), "crashed"),
        (lambda request: asyncio.sleep(60), "timeout"),
        (lambda request: threading.Event().wait(3), "timeout"),
    ],
)
def test_a_failed_target_function_is_an_undecided_trial(external_project, target, expected_fault):
    report = gate.run(
        MODE, target=target, directory=external_project.path, timeout=0.2 if expected_fault == "timeout" else 10
    )
    assert [blocker.code for blocker in report.blockers] == ["provider_unavailable"]
    assert read_trials(external_project)[0].fault == expected_fault


def test_models_rejects_a_string(external_project):
    with pytest.raises(gate.InputError, match="list of model slugs"):
        gate.run(MODE, target=return_recording_async, directory=external_project.path, models=MODEL)


def test_target_is_rejected_for_a_mode_without_an_external_runner(project):
    with pytest.raises(gate.InputError, match="runner: external"):
        gate.run(MODE, target=return_recording_async, directory=write_one_case(project).path)


def assert_secret_is_reported(project, result, variable_name):
    assert variable_name in result.get_findings(code="secret_in_output")[0]["message"]
    assert not read_trials(project)


@pytest.mark.parametrize(
    ("variable_name", "value"),
    [
        *((name, KEY) for name in ("PGPASSWORD", "GITHUBTOKEN", "CLIENTSECRET", "MYAPIKEY", "ACME_KEY", "API_KEY_2")),
        ("MASTER_KEY", "correct-horse-battery"),
        ("ACME_KEY", "sk-live-abcdefgh"),
        ("PRIVATE_KEY", "first-line\nsecond-line"),
    ],
)
def test_an_output_with_a_secret_is_not_stored(external_project, variable_name, value):
    command = build_print_command({"queue": "billing", "note": value})
    result = external_project.run_gate("run", "--format", "json", "--exec", command, env={variable_name: value})
    assert_secret_is_reported(external_project, result, variable_name)
    assert value not in read_all_output(external_project, result)


ESCAPED_KEY = KEY.replace("-", "\\u002d")


@pytest.mark.parametrize(
    ("output", "variable_name"),
    [
        (f'{{"note": "{ESCAPED_KEY}"}}', "ACME_API_KEY"),
        ({"output": CORRECT, "trajectory": [{"name": "find", "args": f'{{"id": "{ESCAPED_KEY}"}}'}]}, "ACME_API_KEY"),
        ({"messages": [{"role": "assistant", "content": [KEY[:9], KEY[9:]]}]}, "ACME_API_KEY"),
        ("The password is p@ss-word-1", "DATABASE_URL"),
    ],
)
def test_an_encoded_secret_is_detected(external_project, output, variable_name):
    env = {"ACME_API_KEY": KEY, "DATABASE_URL": "postgresql://app:p%40ss-word-1@localhost/app"}
    result = external_project.run_gate("run", "--format", "json", "--exec", build_print_command(output), env=env)
    assert_secret_is_reported(external_project, result, variable_name)


def test_settings_placeholders_and_paths_in_an_output_are_stored_unchanged(external_project):
    env = {
        "PARTITION_KEY": "order_id",
        "PRIMARY_KEY": "customerId2",
        "S3_KEY": "reports/2027/q1.csv",
        "JIRA_KEY": "PROJ-1234",
        "EOS_TOKEN": "<|endoftext|>",
        "DB_PASSWORD": "postgres",
    }
    output = json.dumps({"queue": "billing", "notes": [*env.values(), str(external_project.path)]})
    assert external_project.run_gate("run", "--exec", build_print_command(output), env=env).exit_code == 0
    assert read_trials(external_project)[0].output == output


@pytest.mark.parametrize(
    ("output", "stored_output", "fault"),
    [(f"<think>Ann</think>{CORRECT}", CORRECT, None), (f"<think>Ann says {CORRECT}", "", "truncated")],
)
def test_marked_reasoning_in_an_output_is_not_stored(external_project, output, stored_output, fault):
    run_command(external_project, build_print_command(output))
    [trial] = read_trials(external_project)
    assert trial.output == stored_output
    assert trial.fault == fault
