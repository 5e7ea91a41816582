"""Each recording format gives a judge the result of each tool call."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gate.formats.transcripts import read_transcript
from tests.graders.test_judge_input import build_script, list_judge_inputs, write_recordings


def build_chat_calls(*ids):
    return {"role": "assistant", "tool_calls": [{"id": id_, "function": {"name": "find"}} for id_ in ids]}


def build_chat_result(call_id, content):
    return {"role": "tool", "tool_call_id": call_id, "content": content}


def build_anthropic_messages(**result_fields):
    return [
        {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "find", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", **result_fields}]},
    ]


def build_span(operation, **attributes):
    attributes = {f"gen_ai.{name.replace('_', '.')}": value for name, value in attributes.items()}
    return {"attributes": {"gen_ai.operation.name": operation, **attributes}}


IMAGE_PART = {"type": "image", "source": {"data": "AAAA"}}
RESPONSE_PART = {"type": "tool_call_response", "id": "a", "response": {"late": True}}
HOSTED_PARTS = [
    {"type": "server_tool_use", "id": "a", "name": "search", "input": {}},
    {"type": "web_search_tool_result", "tool_use_id": "a", "content": [{"title": "A"}]},
]


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        (["find", {"name": "find", "result": 0}, {"name": "find", "output": ""}], [None, "0", ""]),
        ([{"name": "find", "error": "down"}], ['{"error": "down"}']),
        ([{"name": "find", "result": {"type": "image", "size": 3}}], ['{"type": "image", "size": 3}']),
        ([build_chat_calls("a", "b"), build_chat_result("b", "2"), build_chat_result("a", "1")], ["1", "2"]),
        ([build_chat_calls("a"), build_chat_calls("a"), build_chat_result("a", "2")], [None, "2"]),
        ([build_chat_calls(None, None), build_chat_result(None, "1"), build_chat_result(None, "2")], ["1", "2"]),
        (["find", "refund", {"role": "function", "name": "refund", "content": "1"}], [None, "1"]),
        (build_anthropic_messages(content=[{"type": "text", "text": "late"}, IMAGE_PART]), ["late\n[image]"]),
        (build_anthropic_messages(content="down", is_error=True), ['{"error": "down"}']),
        ([{"role": "assistant", "content": HOSTED_PARTS}], ['[{"title": "A"}]']),
        (
            [
                {"type": "function_call", "call_id": "a", "name": "find", "arguments": "{}"},
                {"type": "function_call_output", "call_id": "a", "output": "late"},
                {"type": "mcp_call", "name": "find", "arguments": "{}", "output": "lost", "error": None},
                {"type": "image_generation_call", "result": "AAAA"},
            ],
            ["late", "lost", None],
        ),
        ([build_span("execute_tool", tool_name="find", tool_call_result="late")], ["late"]),
        (
            [
                build_span("execute_tool", tool_name="find", tool_call_id="a"),
                build_span("chat", input_messages=json.dumps([{"role": "tool", "parts": [RESPONSE_PART]}])),
            ],
            ['{"late": true}'],
        ),
    ],
)
def test_judge_receives_the_recorded_results(project, provider, run, steps, expected):
    provider.script = build_script()
    write_recordings(project, {"trajectory": steps})
    run()
    assert [call.get("result") for call in list_judge_inputs(provider)[0]["tool_calls"]] == expected


def test_result_from_messages_joins_the_call_in_trajectory():
    transcript = read_transcript(trajectory=["find"], messages=[build_chat_calls("a"), build_chat_result("a", "late")])
    assert [call.result for call in transcript.trajectory] == ["late"]


@given(turns=st.lists(st.integers(1, 4).flatmap(lambda size: st.permutations(range(size))), min_size=1, max_size=4))
def test_results_in_any_order_reach_their_calls_when_each_turn_reuses_ids(turns):
    messages, expected = [], []
    for turn, order in enumerate(turns):
        messages.append(build_chat_calls(*(f"call_{index}" for index in sorted(order))))
        messages += [build_chat_result(f"call_{index}", f"{turn}.{index}") for index in order]
        expected += [f"{turn}.{index}" for index in sorted(order)]
    assert [call.result for call in read_transcript(messages=messages).trajectory] == expected
