"""Recordings in each format, read through `gate check`."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gate.core.errors import InvalidValueError
from gate.formats.transcripts import read_transcript
from tests.support.project import build_tasks
from tests.support.runs import write_one_case


def build_function(name, **args):
    return {"name": name, "arguments": json.dumps(args)}


def build_span(name, start, end, **attributes):
    pairs = [{"key": f"gen_ai.{key}", "value": {"stringValue": value}} for key, value in attributes.items()]
    return {"traceId": "a", "name": name, "startTimeUnixNano": str(start), "endTimeUnixNano": end, "attributes": pairs}


def build_tool_span(name, start, end, **args):
    attributes = {"operation.name": "execute_tool", "tool.name": name, "tool.call.arguments": json.dumps(args)}
    return build_span(f"execute_tool {name}", start, end, **attributes)


# Each recording has `weather` and `find` in one turn, then `notify`, then the answer "Done".
CHAT = [
    {"role": "system", "content": "Help."},
    {"role": "user", "content": [{"type": "text", "text": "Order 88"}]},
    {
        "role": "assistant",
        "content": None,
        "tool_calls": [
            {"id": "1", "type": "custom", "custom": {"name": "weather", "input": "Oslo"}},
            {"id": "2", "type": "function", "function": build_function("find", id=88)},
        ],
    },
    {"role": "tool", "tool_call_id": "2", "content": "late"},
    {"role": "tool", "tool_call_id": "1", "content": "rain"},
    {"role": "assistant", "content": "One moment", "function_call": build_function("notify")},
    {"role": "function", "name": "notify", "content": "ok"},
    {"role": "assistant", "content": "Done", "refusal": None, "annotations": [], "tool_calls": None},
]
RESPONSES = [
    {"role": "user", "content": "Order 88"},
    {"type": "reasoning", "summary": []},
    {"type": "function_call", "call_id": "1", **build_function("weather")},
    {"type": "function_call", "call_id": "2", **build_function("find", id=88)},
    {"type": "function_call_output", "call_id": "1", "output": "rain"},
    {"type": "function_call_output", "call_id": "2", "output": "late"},
    {"type": "a_future_item", "id": "x"},
    {"type": "function_call", "call_id": "3", **build_function("notify")},
    {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done"}]},
]
ANTHROPIC = [
    {"role": "user", "content": "Order 88"},
    {
        "role": "assistant",
        "content": [
            {"type": "thinking", "thinking": "Hmm"},
            {"type": "tool_use", "id": "1", "name": "weather", "input": {}},
            {"type": "tool_use", "id": "2", "name": "find", "input": {"id": 88}},
        ],
    },
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": id} for id in "12"]},
    {
        "role": "assistant",
        "content": [
            {"type": "server_tool_use", "id": "3", "name": "notify", "input": {}},
            {"type": "web_search_tool_result", "tool_use_id": "3", "content": []},
            {"type": "text", "text": "Done"},
        ],
    },
]
OUTPUT_MESSAGES = json.dumps([{"role": "assistant", "parts": [{"type": "text", "content": "Done"}]}])
SPANS = [
    build_tool_span("notify", 30, 40),
    build_tool_span("find", 11, 15, id=88),
    build_tool_span("weather", 10, 20),
    build_span("invoke_agent", 1, 50, **{"operation.name": "invoke_agent", "output.messages": OUTPUT_MESSAGES}),
]
PLAIN = [{"name": "weather", "turn": 0}, {"name": "find", "args": {"id": 88}, "turn": 0}, "notify"]
FORMATS = {
    "chat": CHAT,
    "chat request": {"messages": CHAT[:-1], "choices": [{"message": CHAT[-1]}]},
    "responses": RESPONSES,
    "response": {"output": RESPONSES},
    "anthropic": ANTHROPIC,
    "spans": SPANS,
    "otlp": {"resourceSpans": [{"scopeSpans": [{"spans": SPANS}]}]},
    "plain": [*PLAIN, {"role": "assistant", "content": "Done"}],
}


def check_recording(project, graders, **recording):
    task = build_tasks(1)[0] | {"vars": {"prompt": "Order 88"}} | recording
    return write_one_case(project, output_format="text", graders=graders, tasks=[task]).run_check()


@pytest.mark.parametrize("key", ["trajectory", "messages"])
@pytest.mark.parametrize("name", FORMATS)
def test_every_format_yields_the_same_calls_and_answer(project, name, key):
    def get_blocker_codes(*graders):
        return check_recording(project, graders, **{key: FORMATS[name]}).get_codes()

    sequence_grader = {"kind": "toolSequence", "sequence": [{"name": "find", "args": {"id": 88}}, "weather", "notify"]}
    assert get_blocker_codes(sequence_grader, {"kind": "regexMatch", "pattern": "^Done$"}) == []
    assert "below_floor" in get_blocker_codes({"kind": "toolSequence", "sequence": ["notify", "find"]})
    assert "forbidden_tool" in get_blocker_codes({"kind": "toolNotCalled", "tools": ["weather"]})


NO_REFUND = [{"kind": "toolNotCalled", "tools": ["refund"]}]
CHAT_ATTRIBUTES = {"operation.name": "chat"}


@pytest.mark.parametrize(
    "messages",
    [
        "refund",
        {"steps": ["refund"]},
        ["refund(88)"],
        [["refund"]],
        [{"action": "refund"}],
        [{"role": "assistant", "content": "", "toolCalls": [{"name": "refund"}]}],
        [{"role": "assistant", "content": [{"toolUse": {"name": "refund"}}]}],
        [{"role": "assistant", "tool_calls": [{"id": "1"}]}],
        [{"role": "model", "parts": [{"functionCall": {"args": {}}}]}],
        [{"role": "assistant", "content": "Done"}, {"role": "tool", "content": "refunded"}],
        [{"role": "bot", "content": "Done"}],
        [RESPONSES[-1], {"type": "tool-invocation", "toolName": "refund"}],
        [{"name": "refund", "attributes": {"openinference.build_span.kind": "TOOL"}}],
        {"resourceSpans": []},
    ],
)
def test_unknown_format_is_rejected_with_its_location(project, messages):
    result = check_recording(project, NO_REFUND, messages=messages)
    assert result.exit_code == 2
    assert "eval/regression/triage.json:" in result.stderr


@pytest.mark.parametrize(
    ("recording", "code"),
    [
        ({"trajectory": []}, None),
        ({"messages": [CHAT[1], CHAT[-1]]}, None),
        ({"messages": [build_span("chat", 1, 2, **CHAT_ATTRIBUTES, **{"response.finish_reasons": "stop"})]}, None),
        ({"messages": []}, "missing_trajectory"),
        ({"messages": CHAT[:1]}, "missing_trajectory"),
        ({"messages": [build_span("chat", 1, 2, **CHAT_ATTRIBUTES)]}, "missing_trajectory"),
        (
            {"messages": [build_span("chat", 1, 2, **CHAT_ATTRIBUTES, **{"response.finish_reasons": "tool_calls"})]},
            "missing_trajectory",
        ),
        ({"trajectory": [], "messages": [{"type": "function_call", **build_function("refund")}]}, "forbidden_tool"),
        (
            {"messages": [{"type": "ai", "content": "", "tool_calls": [{"name": "refund", "args": {}}]}]},
            "forbidden_tool",
        ),
        ({"messages": [{"type": "refund_call", "id": "1"}]}, "forbidden_tool"),
    ],
)
def test_empty_trajectory_is_distinguished_from_missing_trajectory(project, recording, code):
    codes = check_recording(project, NO_REFUND, **recording).get_codes()
    assert code in codes if code else codes == []


def build_reply_span(start, end, *parts, operation="chat"):
    messages = json.dumps([{"role": "assistant", "parts": parts}])
    return build_span(operation, start, end, **{"operation.name": operation, "output.messages": messages})


def build_call_part(call_id, amount):
    return {"type": "tool_call", "id": call_id, "name": "refund", "arguments": {"amount": amount}}


def build_span_without_arguments(call_id, start, end):
    return build_span("execute_tool refund", start, end, **{"tool.call.id": call_id})


REQUESTS = build_call_part("a", 5), build_call_part("b", 900)
SMALL_REFUND, LARGE_REFUND = ({"name": "refund", "args": {"amount": amount}} for amount in (5, 900))


@pytest.mark.parametrize(
    ("recording", "amounts"),
    [
        (
            {
                "messages": [
                    build_reply_span(1, 2, *REQUESTS),
                    build_span_without_arguments("b", 3, 4),
                    build_span_without_arguments("a", 5, 6),
                ]
            },
            [900, 5],
        ),
        ({"messages": [build_reply_span(1, 2, *REQUESTS), build_span_without_arguments("a", 3, 4)]}, [900, 5]),
        ({"messages": [build_reply_span(1, 2, *REQUESTS), build_tool_span("refund", 3, 4, amount=5)]}, [900, 5]),
        (
            {
                "messages": [
                    build_reply_span(2, 3, *REQUESTS),
                    build_reply_span(1, 9, *REQUESTS, operation="invoke_agent"),
                ]
            },
            [5, 900],
        ),
        ({"messages": [build_reply_span(start, start + 1, build_call_part(None, 5)) for start in (1, 3)]}, [5, 5]),
        ({"trajectory": [SMALL_REFUND], "messages": [SMALL_REFUND, LARGE_REFUND]}, [5, 900]),
        ({"trajectory": ["refund"], "messages": [LARGE_REFUND]}, [900]),
    ],
)
def test_each_call_counts_once_with_its_own_arguments(project, recording, amounts):
    assert [call.args["amount"] for call in read_transcript(**recording).trajectory] == amounts
    codes = check_recording(project, [{"kind": "toolNotCalled", "tools": [LARGE_REFUND]}], **recording).get_codes()
    assert ("forbidden_tool" in codes) == (900 in amounts)


def test_server_tool_calls_are_read_and_media_parts_are_skipped(project):
    parts = [
        {"type": "server_tool_call", "id": "a", "name": "search", "server_tool_call": {"type": "search", "query": "x"}},
        {"type": "server_tool_call_response", "id": "a", "server_tool_call_response": {"type": "search"}},
        {"type": "blob", "modality": "image", "content": "aGk="},
        {"type": "uri", "modality": "image", "uri": "s3://bucket/a.png"},
        {"type": "text", "content": "Done"},
    ]
    graders = [
        {"kind": "toolSequence", "sequence": [{"name": "search", "args": {"query": "x"}}, "notify"]},
        {"kind": "regexMatch", "pattern": "^Done$"},
    ]
    messages = [build_tool_span("notify", 3, 4), build_reply_span(1, 2, *parts)]
    assert check_recording(project, graders, messages=messages).exit_code == 0


def test_a_tool_that_a_tool_search_lists_was_not_called(project):
    search_items = [
        {"type": "tool_search_call", "id": "a", "call_id": None, "arguments": {"paths": ["billing"]}},
        {"type": "tool_search_output", "id": "b", "call_id": None, "tools": [{"type": "function", "name": "refund"}]},
    ]
    assert check_recording(project, NO_REFUND, messages=[*search_items, *RESPONSES]).exit_code == 0


@pytest.mark.parametrize(
    "messages",
    [
        [CHAT[2], {"role": "tool", "tool_call_id": "9", "content": "refunded"}],
        [RESPONSES[2], {"type": "function_call_output", "id": "1", "call_id": "9", "output": "refunded"}],
        [ANTHROPIC[1], {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "9"}]}],
    ],
)
def test_a_result_whose_id_matches_no_call_is_rejected(project, messages):
    assert "a tool result without its call" in check_recording(project, NO_REFUND, messages=messages).stderr


KEYS = "role type content name tool_calls function attributes key value parts resourceSpans turn spanId arguments"
KEYS += " additional_kwargs kwargs data id candidates contents functionCall functionResponse text"
SCALARS = st.sampled_from([None, 1, True, "", "{", "assistant", "tool", "tool_use", "function_call", "execute_tool x"])
JSON_VALUES = st.recursive(
    SCALARS,
    lambda children: (
        st.lists(children, max_size=3) | st.dictionaries(st.sampled_from(KEYS.split()), children, max_size=4)
    ),
)


@given(JSON_VALUES)
def test_arbitrary_json_is_parsed_or_rejected_with_a_fix(value):
    for messages in (value, [value], [{"role": "assistant", "content": [value]}], [{"attributes": value}]):
        try:
            calls = read_transcript(messages=messages).trajectory
        except InvalidValueError as error:
            assert error.cause
            assert error.fix
        else:
            assert all(type(call.name) is str and type(call.turn) in (int, type(None)) for call in calls or ())
