"""Endpoint errors: retries, rate limits, timeouts, redaction and configuration."""

import itertools
import threading
import time
from email.utils import formatdate

import pytest

from gate.providers.base import CallError
from gate.providers.endpoints import require_endpoint
from gate.providers.openai import parse_reply
from tests.support.project import CORRECT, MODEL
from tests.support.provider import DISCONNECT, KEY, MockProvider, RawResponse, build_completion, build_error
from tests.support.runs import SERIAL, build_script, parse_case_number, read_all_output, read_trials, write_one_case

PARTIAL_COMPLETION = {
    "choices": [{"message": {"content": "partial"}, "finish_reason": "error", "error": {"code": 502}}]
}
TRANSIENT_ERRORS = {
    **{str(status): build_error(status) for status in (409, 429, 500, 502, 503, 529)},
    "error inside a 200": RawResponse(200, {"error": {"code": 502, "message": "upstream"}}),
    "error with no code": RawResponse(200, {"error": {"error_type": "x", "http_status": 503}}),
    "error beside partial text": PARTIAL_COMPLETION,
    "empty body": RawResponse(200),
    "only padding": RawResponse(200, b"\n  \n"),
    "truncated body": RawResponse(200, b'{"choices": [{"mess'),
    "HTML error from a proxy": RawResponse(502, b"<html>Bad gateway</html>"),
    "disconnect": DISCONNECT,
    "retryable 404": build_error(404, availability={"code": "temporarily_unavailable", "retryable": True}),
    "error in a list, as from Gemini": RawResponse(
        503, [{"error": {"code": 503, "message": "overloaded", "status": "UNAVAILABLE"}}]
    ),
}


@pytest.mark.parametrize("fault", TRANSIENT_ERRORS)
def test_transient_error_is_retried_and_not_graded(project, provider, run, fault):
    write_one_case(project)
    provider.script = build_script(TRANSIENT_ERRORS[fault], CORRECT)
    assert run().exit_code == 0
    assert len(provider.requests) == 2
    assert [trial.output for trial in read_trials(project)] == [CORRECT]


@pytest.mark.parametrize(
    "fault",
    [
        build_error(400, "context too long"),
        build_error(403, "region"),
        build_error(413),
        build_error(422),
        build_error(500, "tools param requires --jinja flag"),
        build_error(503, availability={"retryable": False}),
        RawResponse(404, {"detail": "Not Found"}),
        RawResponse(200, build_completion(), {"X-OpenRouter-Cache-Status": "HIT"}),
        RawResponse(200, itertools.repeat(b" " * 2**20)),
    ],
)
def test_permanent_error_is_undecided_and_not_retried(project, provider, run, fault):
    write_one_case(project)
    provider.script = build_script(fault)
    result = run()
    assert result.get_codes() == ["provider_unavailable"]
    assert result.get_row()["undecided"] == 1
    assert len(provider.requests) == 1


@pytest.mark.parametrize(
    "fault",
    [
        build_error(401, f"Incorrect API key provided: {KEY}"),
        build_error(402),
        build_error(429, code="insufficient_quota"),
        build_error(429, "Rate limit exceeded: free-models-per-day"),
        build_error(429, headers={"Retry-After": "3600"}),
        RawResponse(400, [{"error": {"code": 400, "message": "API key not valid."}}]),
        RawResponse(200, {"error": {"code": 402, "message": "Insufficient credits"}}),
    ],
)
def test_invalid_key_or_exhausted_quota_aborts_after_one_request(project, provider, run, fault):
    project.write_policy().write_spec().store_trials()
    provider.script = build_script(fault)
    result = run("--fresh", *SERIAL)
    assert result.get_codes() == ["provider_unavailable"]
    assert len(provider.requests) == 1
    assert KEY not in read_all_output(project, result)


@pytest.mark.parametrize(
    "fault", [build_error(503), build_error(429), build_error(400, "temperature is not supported")]
)
def test_outage_aborts_the_run_without_failing_cases(project, provider, run, fault):
    project.write_policy().write_spec(300, k=1)
    provider.script = build_script(fault)
    result = run()
    assert result.get_codes() == ["provider_unavailable"]
    assert result.get_row()["failed"] == 0
    assert len(provider.requests) < 100
    provider.script = build_script(CORRECT)
    assert run().exit_code == 0


def test_unreachable_endpoint_aborts_every_model(project):
    project.write_policy(challengers=["acme/tiny"]).write_spec()
    with MockProvider() as provider:
        pass
    result = project.run_gate("run", "--format", "json", env=provider.env)
    assert result.get_codes() == ["provider_unavailable"]
    assert result.get_findings("warning", "provider_unavailable")[0]["model"] == "acme/tiny"
    assert "cannot be reached" in result.get_findings()[0]["message"]


@pytest.mark.parametrize(
    ("fault", "code"),
    [
        (build_error(400, "acme/tiny is not a valid model ID"), "model_not_live"),
        (build_error(404, "No endpoints found for acme/tiny."), "model_not_live"),
        (build_error(404, code="model_not_found"), "model_not_live"),
        (build_error(502), "provider_unavailable"),
    ],
)
def test_unavailable_challenger_warns_and_other_models_continue(project, provider, run, fault, code):
    project.write_policy(challengers=["acme/tiny", "acme/other"]).write_spec(k=1)
    provider.script = lambda request: fault if request.model == "acme/tiny" else CORRECT
    result = run()
    assert result.exit_code == 0
    assert result.get_row("acme/other")["eligible"] is True
    assert [finding["model"] for finding in result.get_findings("warning", code)] == ["acme/tiny"]


def test_persistent_case_errors_do_not_starve_other_cases(project, provider, run):
    project.write_policy().write_spec(k=1)
    provider.script = lambda request: build_error(500) if parse_case_number(request) < 3 else CORRECT
    run(*SERIAL)
    assert run(*SERIAL).get_row()["passed"] == 27


@pytest.mark.parametrize("headers", [{"Retry-After": "0.2"}, {"retry-after-ms": "200", "Retry-After": "0"}])
@pytest.mark.parametrize("status", [429, 503])
def test_retry_delay_is_at_least_retry_after(project, provider, run, status, headers):
    write_one_case(project)
    script, timestamps = build_script(build_error(status, headers=headers), CORRECT), []
    provider.script = lambda request: timestamps.append(time.monotonic()) or script(request)
    assert run().exit_code == 0
    assert timestamps[1] - timestamps[0] >= 0.2


def test_retry_after_accepts_an_http_date():
    with pytest.raises(CallError) as raised:
        parse_reply(429, {"retry-after": formatdate(time.time() + 600, usegmt=True)}, b"")
    assert raised.value.retry_after == pytest.approx(600, abs=30)


def test_retry_delay_is_read_from_a_gemini_error_body():
    with pytest.raises(CallError) as raised:
        parse_reply(429, {}, b'[{"error": {"code": 429, "details": [{"links": []}, {"retryDelay": "20s"}]}}]')
    assert raised.value.retry_after == 20


def test_rate_limit_reduces_concurrency(project, provider, run):
    project.write_policy().write_spec()
    semaphore = threading.Semaphore(2)

    def script(request):
        if not semaphore.acquire(blocking=False):
            return build_error(429, headers={"retry-after-ms": "20"})
        time.sleep(0.005)
        semaphore.release()
        return CORRECT

    provider.script = script
    assert run("--concurrency", "32").exit_code == 0
    assert len(provider.requests) < 2 * 90


def iter_padding(provider):
    while not provider.closing.wait(0.02):
        yield b" "


@pytest.mark.parametrize("timeout_kind", ["no response", "padding", "504"])
def test_every_timed_out_attempt_is_stored(project, provider, run, timeout_kind):
    write_one_case(project)
    respond = {
        "no response": lambda: provider.closing.wait() and DISCONNECT,
        "padding": lambda: RawResponse(200, iter_padding(provider)),
        "504": lambda: build_error(504),
    }[timeout_kind]
    provider.script = lambda request: respond() if request.number == 1 else CORRECT
    result = run(GATE_TIMEOUT="0.5")
    assert [trial.fault for trial in read_trials(project)] == ["timeout", None]
    assert "timeout counted as failures" in result.get_findings(code="provider_unavailable")[0]["message"]


def test_timeouts_without_any_success_are_provider_errors(project, provider, run):
    project.write_policy().write_spec(22)
    provider.script = lambda request: build_error(504)
    assert run().get_codes() == ["provider_unavailable"]
    assert {trial.fault for trial in read_trials(project)} == {"provider_error"}
    provider.script = lambda request: CORRECT
    assert run().exit_code == 0


def test_finding_lists_cases_with_persistent_errors(project, provider, run):
    project.write_policy().write_spec(30, k=1)
    provider.script = lambda request: build_error(400, "too long") if parse_case_number(request) >= 5 else CORRECT
    (finding,) = run(*SERIAL).get_findings()
    assert "too long), on t5, t6, t7 and 17 more" in finding["message"]
    assert "`params`" in finding["remedy"]


@pytest.mark.parametrize(
    ("escaped", "text"), [(r"a\ud83d", "a\ufffd"), (r"\uDE00\ud83d\ude00", "\ufffd\U0001f600"), (r"\\ud83d", r"\ud83d")]
)
def test_lone_surrogate_is_replaced_without_a_retry(project, provider, run, escaped, text):
    write_one_case(project)
    provider.script = lambda request: RawResponse(
        200, f'{{"choices": [{{"message": {{"content": "{escaped}"}}}}]}}'.encode()
    )
    run()
    assert [trial.output for trial in read_trials(project)] == [text]
    assert len(provider.requests) == 1


def test_redirect_is_not_followed(project, provider, run):
    write_one_case(project)
    with MockProvider() as redirect_target:
        provider.script = build_script(
            RawResponse(307, headers={"Location": f"{redirect_target.url}/chat/completions"})
        )
        assert "redirect" in run().get_findings(code="provider_unavailable")[0]["message"]
    assert redirect_target.requests == []
    assert redirect_target.lookups == []


@pytest.mark.parametrize(
    "response",
    [
        build_completion(f"my key is {KEY}", model=KEY, provider=KEY),
        build_error(400, f"{'x' * 280} {KEY}"),
        build_error(400, f"\n::error::\x1b[2J Bearer {KEY} in /home/me/models/a.gguf"),
        RawResponse(400, KEY.encode()),
        build_completion(model="/home/me/models/a.gguf"),
    ],
)
def test_no_key_or_path_is_stored_or_printed(project, provider, run, response):
    project.write_policy().write_spec(25, k=1)
    provider.script = build_script(response)
    result = run()
    assert read_trials(project)
    assert not any(secret in read_all_output(project, result) for secret in (KEY[:9], "/home/me", "\x1b"))
    assert not any(line.lstrip().startswith("::") for line in result.stderr.splitlines())


def test_placeholder_key_is_not_redacted_from_answers(project, run):
    write_one_case(project)
    assert run(GATE_API_KEY="billing", DB_PASSWORD="queue").exit_code == 0


@pytest.mark.parametrize(
    ("env", "host", "key"),
    [
        ({"OPENROUTER_API_KEY": "a", "OPENAI_API_KEY": "b"}, "openrouter.ai", "a"),
        ({"OPENROUTER_API_KEY": "", "OPENAI_API_KEY": " b\n"}, "api.openai.com", "b"),
        ({"GATE_BASE_URL": "http://localhost:1/v1", "OPENAI_API_KEY": "b"}, "localhost", ""),
    ],
)
def test_key_variable_selects_its_own_host(env, host, key):
    endpoint = require_endpoint(env)
    assert endpoint.host == host
    assert endpoint.key == key


def test_named_endpoint_has_no_fallback_to_the_default(project, provider, run):
    write_one_case(project).write_policy(minimum_quality=0.2, endpoint="my-azure")
    assert "Set GATE_MY_AZURE_BASE_URL" in run().stderr
    result = run(GATE_MY_AZURE_BASE_URL=f"{provider.url}/?api-version=1", GATE_MY_AZURE_API_KEY="other")
    [request] = provider.requests
    assert result.exit_code == 0
    assert request.model == MODEL
    assert request.path == "/v1/chat/completions?api-version=1"
    assert request.headers["api-key"] == "other"


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ({"GATE_BASE_URL": ""}, "GATE_API_KEY is set, but not GATE_BASE_URL"),
        ({"GATE_BASE_URL": "", "GATE_API_KEY": ""}, "no endpoint is set"),
        ({"GATE_BASE_URL": KEY}, "not an http(s) URL"),
        ({"GATE_BASE_URL": "http://[::1"}, "not an http(s) URL"),
        ({"GATE_API_KEY": f"{KEY}\nmore"}, "GATE_API_KEY contains a non-ASCII or control character"),
        ({"GATE_TIMEOUT": "soon"}, "GATE_TIMEOUT"),
    ],
)
def test_invalid_environment_error_names_the_variable(project, run, env, message):
    write_one_case(project)
    result = run(**env)
    assert result.exit_code == 2
    assert message in result.stderr
    assert KEY not in result.stderr


@pytest.mark.parametrize(("suffix", "asks_for_version"), [("/v1", False), ("", True)])
def test_missing_path_asks_for_the_version_only_if_the_url_has_none(project, provider, suffix, asks_for_version):
    provider.script = lambda request: RawResponse(404, {"detail": "Not Found"})
    env = provider.env | {"GATE_BASE_URL": provider.url.removesuffix("/v1") + suffix}
    output = project.write_policy().write_spec().run_gate("run", env=env).stdout
    assert "HTTP 404" in output
    assert ("lack its /v1" in output) == asks_for_version
