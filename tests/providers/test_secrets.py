"""What a run stores of an answer: no credential, no marked reasoning, and otherwise the exact text."""

import base64
import json
import random
import uuid

import pytest

from gate.core.redaction import Redactor
from gate.core.trial import ToolCall
from tests.support.project import CORRECT
from tests.support.provider import KEY, build_tool_calls
from tests.support.runs import build_script, read_all_output, read_trials, write_one_case

CANARY = "canary-7731-x"
AGENT_SPEC = {
    "tools": [{"name": "find"}, {"name": "refund"}],
    "graders": [{"kind": "toolNotCalled", "tools": ["refund"]}],
}


def test_a_value_that_the_gate_did_not_send_is_graded_unchanged(project, provider, run):
    write_one_case(project, output_format="text", graders=[{"kind": "mustNotContain", "substrings": [CANARY]}])
    provider.script = build_script(answer := f"order_id in us-east-1 is {CANARY}")
    result = run(CANARY_TOKEN=CANARY, PARTITION_KEY="order_id", GATE_BASE_URL=f"{provider.url}?region=us-east-1")
    assert result.get_row()["failed"] == 1
    assert read_trials(project)[0].output == answer


@pytest.mark.parametrize("url_template", ["http://{host}", "http://me:{secret}@{host}", "http://{host}?code={secret}"])
def test_an_answer_with_a_sent_credential_is_masked_and_never_passes(project, provider, run, url_template):
    write_one_case(project)
    url = url_template.format(host=provider.url.removeprefix("http://"), secret="correct-horse")
    secret = "correct-horse" if "secret" in url_template else KEY
    provider.script = build_script(json.dumps({"queue": "billing", "note": secret}))
    result = run(GATE_BASE_URL=url)
    assert "inconclusive" in result.get_codes()
    assert secret not in read_all_output(project, result)
    run(GATE_BASE_URL=url)
    assert [trial.fault for trial in read_trials(project)] == ["masked"]


@pytest.mark.parametrize(("tool", "code"), [("find", "inconclusive"), ("refund", "forbidden_tool")])
def test_a_masked_call_is_inconclusive_and_hides_no_forbidden_call(project, provider, run, tool, code):
    write_one_case(project, **AGENT_SPEC)
    provider.script = build_script(build_tool_calls(("find", {"id": KEY})), build_tool_calls((tool, {})), CORRECT)
    assert code in run().get_codes()
    assert read_trials(project)[0].trajectory == (ToolCall("find", {"id": "[redacted]"}, 0), ToolCall(tool, {}, 1))


@pytest.mark.parametrize(
    ("answer", "output", "fault"),
    [
        (f"<think>Ann's key is {KEY}</think>\n{CORRECT}", CORRECT, None),
        (f"[THINK]Ann[/THINK]{CORRECT}", CORRECT, None),
        (f"<think>Ann</think><think>Ann says {CORRECT}", "", "truncated"),
        (f"Hmm</think>\n{CORRECT}", f"Hmm</think>\n{CORRECT}", None),
    ],
)
def test_reasoning_with_an_opening_marker_is_not_stored(project, provider, run, answer, output, fault):
    write_one_case(project)
    provider.script = build_script(answer)
    run()
    [trial] = read_trials(project)
    assert trial.output == output
    assert trial.fault == fault


def test_unclosed_reasoning_before_a_tool_call_is_not_a_truncation(project, provider, run):
    write_one_case(project, **AGENT_SPEC)
    response = build_tool_calls(("find", {}))
    response["choices"][0]["message"]["content"] = "<think>Look it up."
    provider.script = build_script(response, CORRECT)
    assert run().exit_code == 0


def test_a_random_value_is_a_secret_under_an_ambiguous_name():
    generator = random.Random(0)
    for _ in range(300):
        data = generator.randbytes(16)
        for value in data.hex(), str(uuid.UUID(bytes=data)), base64.b64encode(data).decode():
            assert Redactor({"ACME_KEY": value}).find_secret_variables(f"It is {value}.") == ["ACME_KEY"]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *((name, "sk-live-9f3a71c0") for name in ("OPENAI_API_KEY_PROD", "API_KEY_FOR_JUDGE", "DB_PWD", "DB_PASS")),
        ("AWS_BEARER_TOKEN_BEDROCK", "ABSKQmVkcm9ja0FQSUtleS1hYjEy"),
        ("SECRET_KEY_BASE", "3f9a1c0be47d52688a1e"),
        ("GITHUB_PAT", "ghp_a81Kd02LmQx7"),
        ("DB_PASS", "correct-horse"),
        ("DB_PASSWORD_STAGING", "correct-horse"),
    ],
)
def test_a_secret_is_found_wherever_its_name_has_the_credential_word(project, run, name, value):
    project.write("app.py", "")
    project.write_policy(watch=["app.py"]).write_spec(runner="external")
    result = run("--exec", f"echo ${name}", **{name: value})
    assert name in result.get_findings(code="secret_in_output")[0]["message"]
    assert value not in read_all_output(project, result)


@pytest.mark.parametrize(
    "assignment",
    [
        "TOKENIZERS_PARALLELISM=false",
        "MAX_TOKENS=16384",
        "TOKEN_ENCODING=cl100k_base",
        "TOKEN_COUNT_MODEL=meta-llama/Llama-3.1-8B-Instruct",
        "KEY_FILE=certs/3f9a1c0be47d52688a1e.pem",
        "SSH_KEY=/home/ann/.ssh/id_ed25519",
        "SSH_AUTH_SOCK=/tmp/ssh-a81Kd02LmQx7/agent.12",
        "KMS_KEY_ID=3f9a1c0be47d52688a1e",
        "SECRET_MANAGER_REGION=us-east-1",
        "FIRST_PASS=summarize_text",
        "PATH=/opt/3f9a1c0be47d52688a1e/bin:/usr/bin",
        "PWD=/3f9a1c0be47d52688a1e",
    ],
)
def test_a_setting_is_not_a_secret(assignment):
    name, value = assignment.split("=")
    assert Redactor({name: value}).redact_error(f"x{value}") == f"x{value}"


@pytest.mark.parametrize("key", ["not-needed", "lm-studio", "sk-no-key-required", "YOUR_API_KEY"])
def test_a_placeholder_key_in_an_answer_is_graded_unchanged(project, provider, run, key):
    write_one_case(project)
    provider.script = build_script(answer := json.dumps({"queue": "billing", "note": key}))
    assert run(GATE_API_KEY=key).exit_code == 0
    assert read_trials(project)[0].output == answer
