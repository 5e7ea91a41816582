"""What the proxy forwards, withholds, stores, counts and reports."""

import itertools
import json
import threading
from contextlib import suppress

import openai
import pytest
import requests

from gate import InputError
from gate.runner.replay.stored_calls import decode_calls
from tests.providers.wire_formats import RESPONSES
from tests.runner.replay.support import (
    ask,
    ask_messages,
    build_arguments,
    build_stream,
    create_client,
    list_response_events,
)
from tests.support.project import CORRECT, MODEL
from tests.support.provider import KEY, RawResponse, build_completion, build_error
from tests.support.runs import build_script

PIN = {"only": ["deepinfra"]}


def read_stored_text(agent):
    return repr([(trial, decode_calls(trial)) for trial in agent.read_trials()])


def ask_or_guess(request):
    try:
        return ask(request)
    except openai.APIError:
        return CORRECT


def test_the_environment_of_a_command_has_no_real_key(agent, provider, project):
    env = provider.env | {"OPENAI_API_KEY": "sk-other-123456789", "GATE_JUDGE_API_KEY": "sk-judge-123456789"}
    env |= {"ALIAS": f"Bearer {KEY}", "SEARCH_API_KEY": "sk-search-123456789", "no_proxy": "127.0.0.1,internal"}
    result = project.run_gate("run", "--replay", "--k", "1", "--exec", "env > env.txt; echo {}", env=env)
    variables = dict(line.partition("=")[::2] for line in (project.path / "env.txt").read_text().splitlines())
    assert [value for value in variables.values() if KEY in value or "sk-other" in value or "sk-judge" in value] == []
    assert variables["SEARCH_API_KEY"] == env["SEARCH_API_KEY"]
    assert variables["OPENAI_BASE_URL"] == variables["ANTHROPIC_BASE_URL"]
    assert variables["OPENAI_BASE_URL"].startswith("http://127.0.0.1:")
    assert variables["OPENAI_API_KEY"] in variables["OPENAI_BASE_URL"]
    assert "in 1 of 1 trial, the program made no call through the proxy" in result.stderr


def test_a_token_works_only_while_its_trial_runs(agent):
    inputs, statuses = [], []

    def answer(request):
        urls = [earlier["base_url"] for earlier in inputs] + [request["base_url"].replace(request["api_key"], "other")]
        headers, body = {"Authorization": f"Bearer {request['api_key']}"}, build_arguments(request)
        statuses.extend(
            requests.post(f"{url}/chat/completions", json=body, headers=headers).status_code for url in urls
        )
        inputs.append(request)
        return ask(request)

    agent.run(answer, concurrency=1)
    assert statuses == [401] * 6
    assert agent.call_count == 3


@pytest.mark.parametrize(
    ("method", "path", "expected_status"),
    [
        ("GET", "models", 404),
        ("GET", "responses", 404),
        ("POST", "files", 404),
        ("POST", "messages/batches", 404),
        ("POST", "chat/completions/..%2F..%2Fkey", 404),
        ("DELETE", "responses/r1", 404),
        ("POST", "responses", 400),
    ],
)
def test_only_model_calls_are_forwarded(agent, provider, method, path, expected_status):
    def answer(request):
        assert requests.request(method, f"{request['base_url']}/{path}", data="[").status_code == expected_status
        return ask(request)

    assert agent.configure(k=1).run(answer).verdict == "pass"
    assert [request.path for request in provider.requests] == ["/v1/chat/completions"]
    assert provider.lookups == ["models"]  # the gate's own
    assert bool(agent.find_log_lines("the proxy answered 404")) == (expected_status == 404)


@pytest.mark.parametrize("is_stream", [False, True])
def test_no_header_or_request_text_is_stored_although_the_response_repeats_it(agent, provider, is_stream):
    tool = {"type": "function", "name": "private_tool", "parameters": {"properties": {"private_field": {}}}}

    def respond(request):
        body = RESPONSES.build_response(instructions=request.body["instructions"], tools=[tool | {"strict": True}])
        if is_stream:
            return build_stream(list_response_events(body, request.body))
        return RawResponse(200, body, {"Set-Cookie": "private"})

    def answer(request):
        arguments = {"model": request["model"], "input": "private input", "instructions": "private rules"}
        arguments |= {"tools": [tool], "extra_headers": {"X-User": "private"}, "extra_query": {"a": "private"}}
        with create_client(request) as client:
            response = client.responses.create(**arguments, stream=is_stream)
            response = list(response)[-1].response if is_stream else response
        assert response.instructions == "private rules"
        assert response.tools[0].parameters == tool["parameters"]
        return response.output[-1].content[0].text

    provider.script = respond
    for _ in range(2):
        assert agent.edit().run(answer).verdict == "pass"
    assert len(provider.requests) == 3
    assert "private" not in repr([provider.requests[0].path, provider.requests[0].headers])
    assert "private" not in read_stored_text(agent)


def test_a_refusal_is_stored_without_the_prompt_that_it_quotes(agent, provider):
    provider.script = lambda request: build_error(403, f"Flagged {KEY}", metadata={"flagged_input": request.prompt})
    agent.run()
    assert {trial.fault for trial in agent.read_trials()} == {"refused"}
    assert "ticket 0" not in read_stored_text(agent)
    assert KEY not in read_stored_text(agent)


def test_another_secret_in_a_response_stops_the_mode(agent, provider):
    password = "c9f0f895fb98ab9159f51fd0297e236d"
    provider.script = lambda request: f"Connect with {password}"
    report = agent.run(lambda request: ask_or_guess(request) and CORRECT, env={"DB_PASSWORD": password})
    assert "secret_in_output" in [finding.code for finding in report.findings]
    assert agent.read_trials() == []


def test_a_trial_that_requests_only_another_model_is_no_evidence(agent):
    assert agent.run(lambda request: ask(request, model="acme/large")).verdict == "blocked"
    assert {trial.fault for trial in agent.read_trials()} == {"crashed"}
    assert f"no response from {MODEL}, and requested acme/large" in agent.read_trials()[0].detail


def test_another_model_has_its_own_price_and_no_pin(agent, provider):
    provider.script = lambda request: build_completion(cost=None)
    answer = lambda request: ask(request, model="acme/large") and ask(request)  # noqa: E731
    settings = {"k": 1, "provider": PIN, "priceIn": 1, "priceOut": 1}
    agent.configure(**settings).run(answer)
    assert [request.body.get("provider") for request in provider.requests] == [None, PIN]
    assert agent.check().get_row()["mean_cost_usd"] is None
    agent.configure(**settings, challengers=[{"model": "acme/large", "priceIn": 9, "priceOut": 9}])
    agent.run(answer, models=[MODEL])
    assert agent.check().get_row()["mean_cost_usd"] == pytest.approx(0.0011)


def test_the_pin_is_added_and_checked(agent, provider):
    provider.script = lambda request: build_completion(provider="Together")
    report = agent.configure(provider=PIN).run(ask_or_guess)
    assert "ignores the pin" in report.blockers[0].message
    assert agent.read_outputs() == []
    provider.script = lambda request: build_completion(provider="DeepInfra")
    assert (
        agent.run(lambda request: ask(request, extra_body={"provider": {"only": ["x"], "zdr": True}})).verdict == "pass"
    )
    assert provider.requests[-1].body["provider"] == PIN | {"zdr": True}


def test_responses_replay_only_inside_the_current_pin(agent, provider):
    provider.script = lambda request: build_completion(provider=request.body["provider"]["only"][0])
    agent.configure(provider=PIN).run()
    agent.configure(provider={"only": ["together", "deepinfra"]}).run()
    assert agent.call_count == 0
    agent.project.write_policy(minimum_quality=0.01, watch=["agent.py"], provider={"only": ["together"]})
    assert agent.check().get_codes() == ["stale_evidence"]
    assert agent.run().verdict == "pass"
    assert agent.call_count == 3


@pytest.mark.parametrize(
    ("target", "env", "expected_message"),
    [
        (ask_messages, {}, "has no provider pins"),
        (lambda request: ask(request, extra_body={"conversation": "c1"}), {}, "sets `conversation`"),
        (ask, {"GATE_API_FORMAT": "gemini"}, "API format gemini"),
        (ask, {"GATE_BASE_URL": ""}, "GATE_BASE_URL"),
    ],
)
def test_a_request_that_cannot_be_forwarded_is_an_input_error(agent, provider, target, env, expected_message):
    with pytest.raises(InputError, match=expected_message):
        agent.configure(provider=PIN).run(target, env=env)
    assert provider.requests == []


def test_replay_requires_a_program(agent, run):
    result = run("--replay")
    assert result.exit_code == 2
    assert "--replay is set without a program" in result.stdout + result.stderr


def test_a_cache_hit_is_no_trial(agent, provider):
    provider.script = lambda request: RawResponse(200, build_completion(), {"cf-aig-cache-status": "HIT"})
    assert agent.run(ask_or_guess).verdict == "blocked"
    assert provider.requests[0].headers["cf-aig-skip-cache"] == "true"
    assert [trial for trial in agent.read_trials() if trial.model_calls or not trial.fault] == []


def test_the_cache_of_litellm_is_bypassed(agent, provider):
    hit = RawResponse(200, build_completion(), {"x-litellm-cache-key": "a"})
    provider.script = lambda request: CORRECT if request.body.get("cache") == {"no-cache": True} else hit
    assert agent.configure(k=1).run().verdict == "pass"


@pytest.mark.parametrize("status", [400, 401, 500])
def test_an_error_that_the_program_hides_is_no_evidence(agent, provider, status):
    provider.script = lambda request: build_error(status)
    assert agent.configure(k=1).run(ask_or_guess).verdict == "blocked"
    assert agent.call_count == (7 if status == 500 else 1)
    assert agent.read_outputs() == []


def test_a_program_may_recover_from_a_rejection(agent, provider):
    def answer(request):
        with pytest.raises(openai.BadRequestError) as raised:
            ask(request, "too long")
        assert raised.value.code == "context_length_exceeded"
        return ask(request)

    provider.script = build_script(build_error(400, code="context_length_exceeded"), build_error(429), CORRECT)
    assert agent.configure(k=1).run(answer).verdict == "pass"


@pytest.mark.parametrize("limit", [{"max_calls": 5}, {"max_usd": 0.005}])
def test_a_budget_stops_a_loop_of_live_calls(agent, limit):
    report = agent.run(lambda request: [ask(request, str(turn)) for turn in range(50)], **limit)
    assert agent.call_count == 5
    assert [finding for finding in report.findings if "was reached" in finding.message]


@pytest.mark.parametrize("limit", ["max_calls", "max_usd"])
def test_replayed_calls_need_no_budget(agent, limit):
    agent.run()
    assert agent.edit().run(**{limit: 0}).verdict == "pass"
    assert agent.edit().run(lambda request: ask(request, "reworded"), **{limit: 0}).verdict == "blocked"
    assert agent.call_count == 0


def test_a_call_that_outlives_the_program_is_paid_for(agent, provider):
    received, returned = threading.Event(), threading.Event()
    provider.script = lambda request: received.set() or (returned.wait() and CORRECT)

    def answer(request):
        threading.Thread(target=ask, args=[request]).start()
        received.wait()
        threading.Timer(0.05, returned.set).start()
        return CORRECT

    agent.configure(k=1).run(answer)
    assert agent.read_trials()[0].cost_usd == 0.001


def test_a_program_that_timed_out_makes_no_further_call(agent, provider):
    provider.script = lambda request: provider.closing.wait() and CORRECT
    finished = threading.Event()

    def answer(request):
        for _ in range(3):
            with suppress(openai.APIError):
                ask(request)
        finished.set()

    agent.configure(k=1).run(answer, timeout=1)
    assert finished.wait(30)
    assert len(provider.requests) == 1
    assert agent.read_outputs() == []


def test_a_timestamp_is_quoted_when_a_case_has_one_trial(agent):
    agent.configure(k=1)
    for second in (10, 11):
        agent.edit().run(lambda request, second=second: ask(request, f"{'Route this. ' * 20}It is 09:30:{second}."))
    [line] = agent.find_log_lines("A timestamp")
    assert 'in messages[0], which now has "this. Route this. It is 09:30:11."' in line


def test_a_request_that_differs_on_every_run_is_located(agent):
    seconds = itertools.count(10)
    agent.run(lambda request: ask(request, f"It is 09:30:{next(seconds)}. Route this."), concurrency=1)
    [line] = agent.find_log_lines("cannot replay")
    assert "messages[0].content, at character 14" in line
    assert json.dumps("It is 09:30:11. Route this.") in line
