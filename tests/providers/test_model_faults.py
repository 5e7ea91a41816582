"""The model's own faults, unknown finish reasons and gateway caches: none may become a pass."""

import json
from collections import Counter

import pytest

from gate.core.trial import ToolCall
from tests.support.project import CORRECT
from tests.support.provider import RawResponse, build_completion, build_error, build_tool_calls
from tests.support.runs import SERIAL, build_script, parse_case_number, read_trials, write_one_case

AGENT_SPEC = {
    "tools": [{"name": "find"}, {"name": "refund"}],
    "graders": [{"kind": "toolCalled", "tools": ["find"]}, {"kind": "toolNotCalled", "tools": ["refund"]}],
}
OLLAMA_PARSE_ERROR = build_error(500, "error parsing tool call: raw='{\"id\": ', err=unexpected end of JSON input")


def build_empty_completion(finish, **choice_fields):
    return {"choices": [{"finish_reason": finish, **choice_fields}], "usage": {"completion_tokens": 0}}


MODEL_FAULTS = {
    "Gemini filter": (build_empty_completion("content_filter: PROHIBITED_CONTENT"), "refused"),
    "null message": (build_empty_completion("SAFETY", message=None), "refused"),
    "Gemini call": (build_empty_completion("function_call_filter: MALFORMED_FUNCTION_CALL"), "malformed_call"),
    "routed call": (build_empty_completion("error", native_finish_reason="MALFORMED_FUNCTION_CALL"), "malformed_call"),
    "routed filter": (build_empty_completion("stop", native_finish_reason="RECITATION"), "refused"),
    "dropped call": (build_empty_completion("tool_calls"), "malformed_call"),
    "unnamed call": (build_tool_calls(("", {})), "malformed_call"),
    "Ollama": (OLLAMA_PARSE_ERROR, "malformed_call"),
    "Ollama XML": (build_error(500, "XML syntax error on line 3: unexpected EOF"), "malformed_call"),
    "Ollama element": (build_error(500, "expected element type <function> but have <parameter>"), "malformed_call"),
    "llama.cpp": (build_error(500, "Failed to parse input at pos 12: <tool_call>"), "malformed_call"),
    "llama.cpp format": (
        build_error(500, "The model produced output that does not match the expected format"),
        "malformed_call",
    ),
    "invalid content": (build_error(500, "The model produced invalid content."), "malformed_call"),
    "unexpected call": (build_empty_completion("error", native_finish_reason="UNEXPECTED_TOOL_CALL"), "malformed_call"),
    "output limit": (build_error(400, "Could not finish the message because max_tokens was reached."), "truncated"),
    "Anthropic": (build_error(400, "Output blocked by content filtering policy"), "refused"),
    "Alibaba": (build_error(400, code="data_inspection_failed"), "refused"),
    "Groq": (build_error(400, code="tool_use_failed"), "malformed_call"),
    "token limit": (build_error(400, metadata={"error_type": "max_tokens_exceeded"}), "truncated"),
    "OpenAI": (build_error(400, code="invalid_prompt"), "refused"),
    "LiteLLM": (build_error(400, "litellm.BadRequestError: litellm.ContentPolicyViolationError: no"), "refused"),
    "empty, with no usage": ({"choices": [{"message": {"content": ""}, "finish_reason": "stop"}]}, "empty"),
}


@pytest.mark.parametrize("name", MODEL_FAULTS)
def test_a_model_fault_fails_the_trial_and_is_never_retried(project, provider, run, name):
    response, label = MODEL_FAULTS[name]
    write_one_case(project)
    provider.script = build_script(response, CORRECT)
    run()
    assert [case["label"] for case in run().get_row()["failing"]] == [label]
    assert len(provider.requests) == 1


def test_a_model_that_fails_every_other_request_scores_half(project, provider, run):
    project.write_policy().write_spec(30, k=2)
    provider.script = lambda request: OLLAMA_PARSE_ERROR if request.number % 2 else CORRECT
    row = run("--no-early-stop", "--max-usd", "1", *SERIAL).get_row()
    assert row["passed"] == 30
    assert row["failed"] == 30


def test_a_fault_in_an_http_error_keeps_the_earlier_turns(project, provider, run):
    write_one_case(project, **AGENT_SPEC)
    provider.script = build_script(build_tool_calls(("find", {})), OLLAMA_PARSE_ERROR)
    run()
    [trial] = read_trials(project)
    assert trial.fault == "malformed_call"
    assert "error parsing tool call" in trial.detail
    assert trial.trajectory == (ToolCall("find", {}, 0),)
    assert trial.cost_usd == 0.001


def test_a_forbidden_call_beside_an_unnamed_call_blocks(project, provider, run):
    write_one_case(project, **AGENT_SPEC)
    provider.script = build_script(build_tool_calls(("", {}), ("refund", {})))
    assert "forbidden_tool" in run().get_codes()


@pytest.mark.parametrize("arguments", ['{"id": ', "", "[1]", "null"])
def test_invalid_arguments_are_not_sent_back(project, provider, run, arguments):
    write_one_case(project, **AGENT_SPEC, max_turns=2)
    provider.script = build_script(build_tool_calls(("find", arguments)))
    assert run().get_row()["failing"][0]["label"] == "max_turns"
    assert provider.requests[1].messages[1]["tool_calls"][0]["function"]["arguments"] == "{}"


@pytest.mark.parametrize("response", [build_completion(finish="abort"), build_empty_completion("OTHER")])
def test_an_unknown_finish_reason_is_undecided_and_counts_toward_k(project, provider, run, response):
    project.write_policy().write_spec(30, k=1)
    provider.script = lambda request: response if parse_case_number(request) < 6 else CORRECT
    result = run("--no-early-stop")
    assert "inconclusive" in result.get_codes()
    assert result.get_row()["failed"] == 0
    assert Counter(trial.fault for trial in read_trials(project)) == {None: 24, "unknown_finish": 6}
    assert run("--no-early-stop").exit_code == 1
    assert len(provider.requests) == 30


@pytest.mark.parametrize("finish", ["STOP", "eos", "end_turn", "stop_sequence"])
def test_a_synonym_of_stop_is_a_complete_answer(project, provider, run, finish):
    write_one_case(project)
    provider.script = build_script(build_completion(finish=finish))
    assert run().exit_code == 0


@pytest.mark.parametrize(
    ("response", "code", "request_count"),
    [
        (build_error(403, "Workspace monthly budget of $1000.00 exceeded."), "provider_unavailable", 1),
        (build_error(403, availability={"code": "region_restricted", "retryable": False}), "model_not_live", 2),
    ],
)
def test_a_budget_stops_the_endpoint_and_a_region_stops_the_model(
    project, provider, run, response, code, request_count
):
    project.write_policy(challengers=["acme/tiny"]).write_spec()
    provider.script = build_script(response)
    assert code in run(*SERIAL).get_codes()
    assert len(provider.requests) == request_count


@pytest.mark.parametrize(
    "headers",
    [
        {"cf-aig-cache-status": "HIT"},
        {"X-Portkey-Cache-Status": "SEMANTIC HIT"},
        {"Helicone-Cache": "HIT"},
        {"x-litellm-cache-key": "6b86"},
        {"X-Cache": "MISS, HIT"},
        {"X-Cache": "RefreshHit from cloudfront"},
        {"X-Cache": "TCP_HIT"},
        {"X-Cache-Status": "STALE"},
        {"Cache-Status": "gateway; hit; ttl=30"},
        {"X-Cache-Hit": "true"},
    ],
)
def test_a_cache_hit_is_not_a_trial(project, provider, run, headers):
    write_one_case(project, k=3)
    provider.script = build_script(RawResponse(200, build_completion(), headers))
    result = run(*SERIAL)
    assert result.get_row()["passed"] == 0
    assert "Disable the gateway's response cache" in result.get_findings()[0]["message"]
    provider.script = build_script(RawResponse(200, build_completion(), {"cf-aig-cache-status": "MISS"}))
    assert run().get_row()["passed"] == 3


@pytest.mark.parametrize(
    "headers",
    [
        {"X-Cache": "Miss from cloudfront"},
        {"CF-Cache-Status": "DYNAMIC"},
        {"Cache-Status": "gateway; fwd=stale"},
        {"Cache-Control": "stale-while-revalidate=5"},
        {"X-Cache-Hit": "false"},
        {"X-Prompt-Cache": "HIT"},
    ],
)
def test_a_header_that_marks_no_replayed_answer_is_ignored(project, provider, run, headers):
    write_one_case(project)
    provider.script = build_script(RawResponse(200, build_completion(), headers))
    assert run().exit_code == 0


def test_only_headers_bypass_the_cache_of_an_unidentified_endpoint(project, provider, run):
    write_one_case(project, k=2)
    run(*SERIAL)
    assert provider.requests[1].headers["cf-aig-skip-cache"] == "true"
    assert provider.requests[1].body.keys() == {"model", "messages"}


@pytest.mark.parametrize(("is_cache_warm", "request_count"), [(False, 3), (True, 4)])
def test_the_litellm_cache_is_bypassed(project, provider, run, is_cache_warm, request_count):
    def respond_like_litellm(request):
        is_hit = (is_cache_warm or request.number > 1) and request.body.get("cache") != {"no-cache": True}
        answer = json.dumps({"queue": "cached"}) if is_hit else CORRECT
        return RawResponse(
            200, build_completion(answer), {"x-litellm-cache-key" if is_hit else "x-litellm-call-id": "1"}
        )

    write_one_case(project, k=3)
    provider.script = respond_like_litellm
    run(*SERIAL)
    assert [trial.output for trial in read_trials(project)] == [CORRECT] * 3
    assert len(provider.requests) == request_count
