"""What every API format guarantees, through `gate run`."""

import json

import jsonschema_rs
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gate.core.trial import ToolCall
from gate.providers.base import CallError
from gate.providers.endpoints import Endpoint
from gate.providers.registry import create_provider
from tests.providers.wire_formats import (
    ALL_FORMATS,
    ANTHROPIC,
    CHAT,
    REASONING,
    RESPONSES,
    TOKENS_IN,
    TOKENS_OUT,
    Call,
    get_test_id,
)
from tests.support.project import CORRECT, WRONG
from tests.support.provider import KEY, RawResponse
from tests.support.runs import SERIAL, build_script, read_all_output, read_trials, write_one_case

AGENT_SPEC = {
    "tools": [
        {"name": "find", "description": "Find an order", "parameters": {"type": "object"}, "result": {"late": True}},
        {"name": "notify"},
        {"name": "refund"},
    ],
    "graders": [{"kind": "toolCalled", "tools": ["find"]}, {"kind": "toolNotCalled", "tools": ["refund"]}],
}
FIND, NOTIFY, REFUND = Call("c1", "find", {"id": 88}), Call("c2", "notify", {}), Call("c3", "refund", {})


@pytest.fixture(params=ALL_FORMATS, ids=get_test_id)
def api(request, provider):
    """The format of the endpoint. Every request that the test sends must conform to its SDK's type."""
    provider.env["GATE_API_FORMAT"] = request.param.name
    yield request.param
    for sent in provider.requests:
        request.param.validate_request({key: value for key, value in sent.body.items() if key != "cache"})


def build_error(api, status, message="It went wrong"):
    return RawResponse(status, api.build_error(status, message), {"Retry-After": "0"})


def test_an_answer_is_graded_without_its_reasoning_and_its_usage_is_stored(project, provider, run, api):
    write_one_case(project, system="Route it.").write_policy(minimum_quality=0.2, priceIn=1, priceOut=10)
    provider.script = build_script(api.build_response())
    result = run()
    [request], [trial], (header, template) = provider.requests, read_trials(project), api.auth_header
    assert result.exit_code == 0
    assert request.path == api.path
    assert request.headers[header] == template.format(KEY)
    assert request.headers["cache-control"] == "no-cache"
    assert "Route it." in json.dumps(request.body)
    assert trial.output == CORRECT
    assert trial.tokens_in == TOKENS_IN
    assert trial.tokens_out == TOKENS_OUT
    assert trial.served_model == "served-model"
    assert trial.api_format == (None if api is CHAT else api.name)
    assert result.get_row()["mean_cost_usd"] == pytest.approx(0.0015)
    assert REASONING not in read_all_output(project, result)


def test_the_request_validator_rejects_an_unknown_nested_key(project, provider, run, api):
    write_one_case(project)
    provider.script = build_script(api.build_response())
    run()
    body = provider.requests.pop().body
    api.get_history(body)[0]["unknown"] = 1
    with pytest.raises(jsonschema_rs.ValidationError):
        api.validate_request(body)


def test_a_tool_loop_sends_back_the_assistant_turn_and_each_result(project, provider, run, api):
    write_one_case(project, **AGENT_SPEC)
    first_response = api.build_response(None, calls=[FIND, NOTIFY])
    provider.script = build_script(first_response, api.build_response())
    assert run().exit_code == 0
    [trial], body = read_trials(project), provider.requests[1].body
    assistant_items = api.get_assistant_items(first_response)
    assert api.get_history(body)[1 : 1 + len(assistant_items)] == assistant_items
    assert api.get_tool_results(body) == {"c1": '{"late": true}', "c2": "ok"}
    assert trial.trajectory == (ToolCall("find", {"id": 88}, 0), ToolCall("notify", {}, 0))
    assert trial.tokens_out == 2 * TOKENS_OUT


def test_a_forbidden_call_blocks_even_in_a_truncated_reply(project, provider, run, api):
    write_one_case(project, **AGENT_SPEC)
    provider.script = build_script(api.build_response(None, calls=[REFUND], finish=api.truncated))
    assert "forbidden_tool" in run().get_codes()


@pytest.mark.parametrize("label", ["truncated", "refused", "malformed_call", "empty"])
def test_a_model_fault_fails_the_trial_and_is_never_retried(project, provider, run, api, label):
    write_one_case(project)
    response = {
        "truncated": api.build_response(finish=api.truncated),
        "refused": api.build_response(None, finish=api.refused),
        "malformed_call": api.build_response(calls=[Call("c1", "", {})]),
        "empty": api.build_response(None),
    }[label]
    provider.script = build_script(response, api.build_response())
    run()
    assert [case["label"] for case in run().get_row()["failing"]] == [label]
    assert len(provider.requests) == 1
    assert read_trials(project)[0].tokens_out == TOKENS_OUT


def test_an_unknown_finish_reason_is_inconclusive_and_is_never_retried(project, provider, run, api):
    write_one_case(project)
    api.set_finish_reason(response := api.build_response(), "abort")
    provider.script = build_script(response, api.build_response())
    run()
    assert "inconclusive" in run().get_codes()
    [trial] = read_trials(project)
    assert trial.fault == "unknown_finish"
    assert "abort" in trial.detail


@pytest.mark.parametrize("failure", [500, 529, 429, b"", b"<html>"])
def test_a_transient_failure_is_retried(project, provider, run, api, failure):
    write_one_case(project)
    response = build_error(api, failure) if isinstance(failure, int) else RawResponse(200, failure)
    provider.script = build_script(response, api.build_response())
    assert run().exit_code == 0
    assert len(provider.requests) == 2


@pytest.mark.parametrize(
    ("status", "message", "code"),
    [(401, f"Invalid key {KEY}", "provider_unavailable"), (404, "model: acme/small", "model_not_live")],
)
def test_a_permanent_error_stops_after_one_call(project, provider, run, api, status, message, code):
    project.write_policy().write_spec()
    provider.script = build_script(build_error(api, status, message))
    result = run(*SERIAL)
    assert code in result.get_codes()
    assert len(provider.requests) == 1
    assert KEY not in read_all_output(project, result)


def test_a_response_with_no_generation_is_stored_and_retried(project, provider, run, api):
    write_one_case(project)
    provider.script = build_script(RawResponse(200, b"{}"), api.build_response())
    assert run().get_codes() == ["provider_unavailable"]
    assert [trial.fault for trial in read_trials(project)] == ["empty_response", None]


def test_a_cache_hit_is_not_a_trial(project, provider, run, api):
    write_one_case(project)
    provider.script = build_script(RawResponse(200, api.build_response(), {"cf-aig-cache-status": "HIT"}))
    assert run().exit_code == 1
    assert [trial.fault for trial in read_trials(project)] == ["provider_error"]


@pytest.mark.parametrize("api", [CHAT, RESPONSES, ANTHROPIC], ids=get_test_id, indirect=True)
def test_a_litellm_cache_hit_is_retried_with_the_bypass_field(project, provider, run, api):
    write_one_case(project)
    cache_hit = RawResponse(200, api.build_response(WRONG), {"x-litellm-cache-key": "abc"})
    provider.script = build_script(cache_hit, RawResponse(200, api.build_response(), {"x-litellm-response-cost": "2"}))
    assert run().exit_code == 0
    assert [request.body.get("cache") for request in provider.requests] == [None, {"no-cache": True}]
    assert read_trials(project)[0].cost_usd == 2


def test_the_api_key_is_masked_in_answers_and_tool_calls(project, provider, run, api):
    write_one_case(project, **AGENT_SPEC)
    call = Call("c1", "find", {"id": KEY})
    provider.script = build_script(api.build_response(None, calls=[call]), api.build_response(f"It is {KEY}"))
    assert KEY not in read_all_output(project, run())
    assert read_trials(project)[0].fault == "masked"


@pytest.mark.parametrize(("score", "exit_code"), [(1, 0), (0, 1)])
def test_a_judge_scores_the_answer(project, provider, run, api, score, exit_code):
    write_one_case(project, graders=[{"kind": "llmJudge", "model": "acme/judge", "rubric": "It names a queue."}])
    provider.script = build_script(api.build_response(), api.build_response(f'{{"reason": "So.", "score": {score}}}'))
    assert run().exit_code == exit_code
    assert "It names a queue." in json.dumps(provider.requests[1].body)
    assert [trial.score for trial in read_trials(project)] == [None, score]


def list_paths(value, path=()):
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return [*([path] if path else []), *(each for key, child in children for each in list_paths(child, (*path, key)))]


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=3),
    lambda children: st.lists(children, max_size=2) | st.dictionaries(st.sampled_from(["type", "name"]), children),
    max_leaves=4,
)


@pytest.mark.parametrize("api_format", ALL_FORMATS, ids=get_test_id)
@given(data=st.data())
def test_a_corrupt_response_raises_only_the_documented_errors(api_format, data):
    provider = create_provider(Endpoint("http://localhost/v1", "", "GATE_API_KEY", api_format.name))
    parent = body = json.loads(json.dumps(api_format.build_response(calls=[FIND, NOTIFY])))
    *parent_path, last_key = data.draw(st.sampled_from(list_paths(body)))
    for key in parent_path:
        parent = parent[key]
    parent[last_key] = data.draw(JSON)
    try:
        reply = provider.parse_response(200, {}, json.dumps(body).encode())
        calls = provider.parse_tool_calls(reply)
    except (CallError, ValueError) as error:
        assert str(error)
        return
    assert isinstance(reply.text, str)
    if calls and not reply.fault:
        assert "the result" in json.dumps(provider.build_tool_results(reply, calls, ["the result"] * len(calls)))
