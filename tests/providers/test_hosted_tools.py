"""Tool calls that the server runs itself are part of a live trial's trajectory."""

import pytest

from tests.providers.wire_formats import ANTHROPIC, CHAT, GEMINI, RESPONSES, Call, get_test_id
from tests.support.runs import build_script, read_trials, write_one_case

SEARCH_BLOCKS = [
    {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": "a"}},
    {"type": "web_search_tool_result", "tool_use_id": "s", "content": [{"type": "text", "text": "found"}]},
]
MCP_CALL = {"id": "s", "name": "refund"}


def add_hosted_call(api, response, value):
    """`value` is a list of blocks, items or parts, or an object with fields of the message or the candidate."""
    if api is CHAT:
        response["choices"][0]["message"] |= value
    elif isinstance(value, dict):
        response["candidates"][0] |= value
    elif api is GEMINI:
        response["candidates"][0]["content"]["parts"][:0] = value
    else:
        response["content" if api is ANTHROPIC else "output"][:0] = value
    return response


@pytest.mark.parametrize("tools", [[], [{"name": "find"}]])
@pytest.mark.parametrize(
    ("api", "value", "name"),
    [
        (ANTHROPIC, SEARCH_BLOCKS, "web_search"),
        (ANTHROPIC, [{"type": "mcp_tool_use", "input": {}, **MCP_CALL}], "refund"),
        (RESPONSES, [{"type": "mcp_list_tools", "tools": []}, {"type": "mcp_call", **MCP_CALL}], "refund"),
        (RESPONSES, [{"type": "web_search_call", "id": "s", "status": "failed"}], "web_search"),
        (GEMINI, [{"executableCode": {"code": "1"}}, {"codeExecutionResult": {"output": "1"}}], "code_execution"),
        (GEMINI, {"groundingMetadata": {"webSearchQueries": ["a"]}}, "google_search"),
        (CHAT, {"executed_tools": [{"type": "python", "arguments": "{}", "output": "1"}]}, "python"),
        (CHAT, {"annotations": [{"type": "url_citation", "url_citation": {}}]}, "web_search"),
    ],
    ids=get_test_id,
)
def test_forbidden_hosted_call_blocks(project, provider, run, api, value, name, tools):
    task = {"id": "t", "input": "a", "trajectory": []}
    write_one_case(project, tasks=[task], tools=tools, graders=[{"kind": "toolNotCalled", "tools": [name]}])
    provider.script = build_script(add_hosted_call(api, api.build_response(), value))
    assert run("--fresh", GATE_API_FORMAT=api.name).get_findings(code="forbidden_tool")
    assert [call.name for call in read_trials(project)[0].trajectory] == [name]
    assert len(provider.requests) == 1


def test_only_the_calls_of_the_client_get_a_scripted_result(project, provider, run):
    write_one_case(project, tools=[{"name": "find"}])
    response = add_hosted_call(ANTHROPIC, ANTHROPIC.build_response(None, calls=[Call("c", "find", {})]), SEARCH_BLOCKS)
    provider.script = build_script(response, ANTHROPIC.build_response())
    assert run(GATE_API_FORMAT="anthropic").exit_code == 0
    assert ANTHROPIC.get_tool_results(provider.requests[1].body) == {"c": "ok"}
    search, find = read_trials(project)[0].trajectory
    assert search.result == "found"
    assert search.turn < find.turn


def test_unknown_kind_of_call_is_not_a_pass(project, provider, run):
    write_one_case(project)
    provider.script = build_script(add_hosted_call(ANTHROPIC, ANTHROPIC.build_response(), [{"type": "new_tool_use"}]))
    assert run(GATE_API_FORMAT="anthropic").exit_code != 0
    assert {trial.fault for trial in read_trials(project)} == {"rejected"}
