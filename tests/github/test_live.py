"""Running trials in the job, and committing them from its artifact."""

import os
import shlex
import shutil
import signal
import threading

import pytest

from gate.github.context import Inputs
from gate.github.credentials import build_provider_env, build_secret_mask
from gate.providers.endpoints import find_endpoint
from tests.providers.wire_formats import ANTHROPIC
from tests.runner.replay.support import Agent
from tests.support.github import REPOSITORY, RUN_ID
from tests.support.project import CORRECT, WRONG, run_gate
from tests.support.provider import KEY, build_error


@pytest.fixture
def branch_without_trials(github):
    """A branch that adds a policy and a spec, but no trials."""
    return github.create_branch().write_policy().write_spec(k=1)


def count_trials(directory):
    return run_gate("db", "stats", "--format", "json", "-C", directory, "--trials", ".").json["trials"]


def test_new_trials_approve_only_after_the_fetch_command_and_a_commit(github, branch_without_trials, provider):
    step = github.create_pull_request_job().run(base_url=provider.url, api_key=KEY)
    assert step.exit_code == 1
    assert step.get_codes() == ["evidence_uncommitted"]
    assert count_trials(step.new_trials) == 30
    assert {request.headers["authorization"] for request in provider.requests} == {f"Bearer {KEY}"}

    (command,) = (shlex.split(line) for line in github.comment.splitlines() if line.startswith("gh run download"))
    options = dict(zip(command[4::2], command[5::2], strict=True))
    assert command[3] == RUN_ID
    assert options["--name"] == step.outputs["artifact"]
    assert options["--repo"] == f"{github.url.removeprefix('http://')}/{REPOSITORY}"
    shutil.copytree(step.new_trials, branch_without_trials.path / options["--dir"])

    second_step = github.create_pull_request_job().run(base_url=provider.url, api_key=KEY)
    assert second_step.exit_code == 0
    assert len(provider.requests) == 30
    assert list(second_step.new_trials.iterdir()) == []
    assert "gh run download" not in github.comment


def test_new_trials_approve_immediately_without_require_committed(github, branch_without_trials, provider):
    step = github.create_pull_request_job().run(env=provider.env, require_committed="false")
    assert step.exit_code == 0
    assert "evidence_uncommitted" in step.get_codes("warning")


def test_fresh_trials_can_block_a_mode_whose_committed_trials_pass(github, branch, provider):
    provider.script = lambda request: WRONG
    step = github.create_pull_request_job().run(base_url=provider.url, fresh="true")
    assert step.exit_code == 1
    assert count_trials(step.new_trials) == len(provider.requests) > 0


def test_artifact_includes_trials_from_an_earlier_step(github, branch_without_trials):
    job = github.create_pull_request_job()
    job.workspace.store_trials(k=1)
    step = job.run()
    assert step.get_codes() == ["evidence_uncommitted"]
    assert count_trials(step.new_trials) == 30


def test_artifact_includes_the_responses_that_replay_needs(github, provider):
    Agent(github.create_branch(), provider)
    job = github.create_pull_request_job()
    agent = Agent(job.workspace, provider)
    agent.run()
    agent.trials = str(job.run().new_trials)
    assert agent.edit().run().verdict == "pass"
    assert agent.call_count == 0


def test_fetch_command_copies_into_a_sqlite_store(github, branch_without_trials, provider):
    step = github.create_pull_request_job().run(base_url=provider.url, trials="eval/trials.db")
    assert step.get_codes() == ["evidence_uncommitted"]
    copy_command = next(line for line in github.comment.splitlines() if line.startswith("gh run")).partition(
        " && gate "
    )[2]
    shutil.copytree(step.new_trials, branch_without_trials.path / "new-trials")
    assert branch_without_trials.run_gate(*shlex.split(copy_command)).exit_code == 0
    assert github.create_pull_request_job().run(trials="eval/trials.db").exit_code == 0


@pytest.mark.parametrize(
    ("inputs", "max_request_count"), [({"max_calls": 5}, 5), ({"max_usd": 0.01}, 10), ({"live": "false"}, 0)]
)
def test_inputs_limit_provider_requests(github, branch_without_trials, provider, inputs, max_request_count):
    step = github.create_pull_request_job().run(base_url=provider.url, **inputs)
    assert step.exit_code == 1
    assert max_request_count / 2 <= len(provider.requests) <= max_request_count


def test_no_provider_request_is_sent_before_an_input_error(github, branch_without_trials, provider):
    assert github.create_pull_request_job(checkout="base").run(base_url=provider.url).exit_code == 2
    job = github.create_job("schedule")
    shutil.rmtree(job.workspace.path / ".git")
    assert job.run(base_url=provider.url).exit_code == 2
    assert provider.requests == []


def test_empty_api_key_checks_only_committed_trials(github, branch):
    step = github.create_pull_request_job().run(api_key="", fresh="true")
    assert step.exit_code == 0
    assert "no trials were run" in step.get_annotations("warning")[0][1]


def test_api_key_echoed_by_the_provider_is_masked_in_all_output(github, branch_without_trials, provider):
    provider.script = lambda request: build_error(401, f"Incorrect API key provided: {KEY}")
    step = github.create_pull_request_job().run(base_url=provider.url, api_key=KEY)
    output_files = [path.read_text() for path in step.new_trials.parent.rglob("*") if path.is_file()]
    log = (step.stdout + step.stderr).replace(f"::add-mask::{KEY}\n", "", 1)
    assert step.exit_code
    assert not any(KEY in text for text in [github.comment, step.summary, log, *output_files])


@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGTERM])
def test_cancelled_job_still_writes_its_trials(github, branch_without_trials, provider, stop_signal):
    job, provider_blocked = github.create_pull_request_job(), threading.Event()

    def respond(request):
        if request.number == 25:
            provider_blocked.set()
        if request.number >= 25:
            provider.closing.wait()
        return CORRECT

    provider.script = respond
    if os.geteuid() == 0:
        job.chown_workspace(1001)
    process = job.start_action(base_url=provider.url)
    assert provider_blocked.wait(60)
    process.send_signal(stop_signal)
    step = job.wait_for_step(process)
    assert step.exit_code
    assert "verdict" not in step.outputs
    assert 0 < count_trials(step.new_trials) < 25
    assert len({path.lstat().st_uid for path in job.workspace.path.rglob("*")}) == 1


OPENROUTER_KEY, OPENAI_KEY, CUSTOM_URL = "sk-or-v1-0123456789", "sk-proj-0123456789", "https://llm.example.com/v1"


# Only endpoint selection is tested: these hosts are never called.
@pytest.mark.parametrize(
    ("inputs", "env", "host", "key"),
    [
        ({"api_key": OPENROUTER_KEY}, {}, "openrouter.ai", OPENROUTER_KEY),
        ({"api_key": OPENAI_KEY}, {"OPENROUTER_API_KEY": OPENROUTER_KEY}, "api.openai.com", OPENAI_KEY),
        ({"api_key": "sk-ant-api03-01"}, {"OPENAI_API_KEY": OPENAI_KEY}, "api.anthropic.com", "sk-ant-api03-01"),
        ({"api_key": "AIzaSy01"}, {"ANTHROPIC_API_KEY": KEY}, "generativelanguage.googleapis.com", "AIzaSy01"),
        ({}, {"ANTHROPIC_API_KEY": KEY}, "api.anthropic.com", KEY),
        ({"api_key": "sk-abcT3BlbkFJdef"}, {}, "api.openai.com", "sk-abcT3BlbkFJdef"),
        ({"api_key": OPENAI_KEY, "base_url": CUSTOM_URL}, {}, "llm.example.com", OPENAI_KEY),
        ({"api_key": KEY}, {"GATE_BASE_URL": CUSTOM_URL}, "llm.example.com", KEY),
        ({"base_url": CUSTOM_URL}, {"OPENAI_API_KEY": OPENAI_KEY}, "llm.example.com", ""),
        (
            {"base_url": CUSTOM_URL},
            {"GATE_BASE_URL": "https://example.org", "GATE_API_KEY": KEY},
            "llm.example.com",
            "",
        ),
        ({}, {"OPENROUTER_API_KEY": OPENROUTER_KEY}, "openrouter.ai", OPENROUTER_KEY),
    ],
)
def test_api_key_is_paired_with_its_own_host(inputs, env, host, key):
    endpoint = find_endpoint(build_provider_env(Inputs.model_validate(inputs, by_name=True), env))
    assert endpoint.host == host
    assert endpoint.key == key


def test_api_format_input_selects_the_format(github, branch_without_trials, provider):
    provider.script = lambda request: ANTHROPIC.build_response()
    step = github.create_pull_request_job().run(base_url=provider.url, api_key=KEY, api_format="Anthropic")
    assert step.get_codes() == ["evidence_uncommitted"]
    assert {request.path for request in provider.requests} == {"/v1/messages"}


@pytest.mark.parametrize("variable", ["ANTHROPIC_API_KEY", "GEMINI_API_KEY"])
def test_key_variable_is_masked(variable):
    assert build_secret_mask(Inputs(), {variable: KEY})(f"It is {KEY}") == "It is ***"


@pytest.mark.parametrize("key", ["sk-0123456789abcdef", "gsk_0123456789"])
def test_api_key_of_unknown_format_requires_base_url(github, branch, key):
    assert github.create_pull_request_job().run(api_key=key).exit_code == 2
    assert "base-url" in github.comment
    assert key not in github.comment


@pytest.mark.parametrize(("early_stop", "is_complete"), [("true", False), ("false", True)])
def test_early_stop_input(github, branch_without_trials, provider, early_stop, is_complete):
    provider.script = lambda request: WRONG
    github.create_pull_request_job().run(base_url=provider.url, early_stop=early_stop)
    assert (len(provider.requests) == 30) == is_complete
