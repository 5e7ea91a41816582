"""Conversation history under `messages` is an error, and a recording of the task is not."""

import json

import pytest

from tests.config.test_loading import read_check_error
from tests.graders.test_graders import get_verdict
from tests.support.project import MODEL

ANSWER = {"role": "assistant", "content": "ok"}
TOOL_USE = {"role": "assistant", "content": [{"type": "tool_use", "name": "find", "input": {}}]}
TOOL_RESULT = {"role": "user", "content": [{"type": "tool_result", "content": "late"}]}


def build_user_turn(content):
    return {"role": "user", "content": content}


def write_spec(project, recording, *, is_inline=True, variables=None, **settings):
    task = {"id": "t", "vars": variables or {"prompt": 'Is "88" late'}}
    if is_inline:
        task |= recording
    else:
        project.write("eval/a.jsonl", json.dumps({"task": "t", **recording}))
        settings["recordings"] = "../a.jsonl"
    graders = [{"kind": "mentions", "substrings": "ok"}]
    return project.write_policy().write_spec(tasks=[task], graders=graders, k=1, output_format="text", **settings)


@pytest.mark.parametrize("is_inline", [True, False])
@pytest.mark.parametrize(
    "messages",
    [
        [build_user_turn("Hi"), ANSWER],
        [build_user_turn("Hi"), ANSWER, build_user_turn('Is "88" late')],
        [build_user_turn('Is "88" later'), ANSWER],
        [build_user_turn("Hi"), {"role": "assistant", "content": 'ok: Is "88" late'}],
        [{"type": "human", "content": "Hi"}, {"type": "ai", "content": "ok"}],
        {"messages": [build_user_turn("Hi")], "choices": [{"message": ANSWER}]},
        build_user_turn("Hi"),
    ],
)
def test_history_is_a_spec_error(project, messages, is_inline):
    error = read_check_error(write_spec(project, {"messages": messages}, is_inline=is_inline))
    assert "`history`" in error
    assert ("triage.json:" if is_inline else "a.jsonl:1:") in error


@pytest.mark.parametrize(
    "messages",
    [
        [ANSWER],
        [build_user_turn("Hi"), ANSWER, build_user_turn("Ticket: is \u201c88\u201d\nlate?"), ANSWER],
        [build_user_turn([{"type": "text", "text": 'Is "88" late'}]), TOOL_USE, TOOL_RESULT],
        [build_user_turn(json.dumps({"question": 'Is "88" late'})), ANSWER],
        {"messages": [build_user_turn('Is "88" late')], "choices": [{"message": ANSWER}]},
    ],
)
def test_recording_of_the_input_is_graded(project, messages):
    assert get_verdict(write_spec(project, {"messages": messages, "output": "ok"}).run_check()) == "pass"


@pytest.mark.parametrize(
    "messages",
    [
        [ANSWER],
        ANSWER,
        [{"role": "system", "content": "Be brief."}, {"role": "model", "parts": [{"text": "ok"}]}],
        [build_user_turn('Yesterday I said is "88" late and more'), ANSWER],
        [build_user_turn('Is "88" late or lost?'), ANSWER],
        [build_user_turn('Is "88" late'), ANSWER, build_user_turn("Thanks"), ANSWER],
    ],
)
def test_messages_that_could_be_history_need_another_recording_key(project, messages):
    assert "add `model` or `recorded_at`" in read_check_error(write_spec(project, {"messages": messages}))
    assert get_verdict(write_spec(project, {"messages": messages, "model": MODEL}).run_check()) == "pass"
    assert get_verdict(write_spec(project, {"messages": messages}, is_inline=False).run_check()) == "pass"


@pytest.mark.parametrize(
    "messages",
    [
        [build_user_turn("Hi"), ANSWER, build_user_turn('Is "88" late'), ANSWER],
        [build_user_turn('Ticket: "Is "88"\nlate". Be brief'), ANSWER],
        [build_user_turn('Answer this\nIs "88" late\nin one word'), ANSWER],
        [build_user_turn('<ticket>Is "88" late</ticket>'), ANSWER],
        [build_user_turn(json.dumps({"question": 'Is "88" late', "language": "en"})), ANSWER],
        [TOOL_USE, TOOL_RESULT, ANSWER],
        [ANSWER | {"id": "msg_1"}],
    ],
)
def test_unambiguous_recording_needs_no_other_key(project, messages):
    assert get_verdict(write_spec(project, {"messages": messages}).run_check()) == "pass"


@pytest.mark.parametrize(("question", "exit_code"), [("Ann asks: late?", 1), ("Ann says hello", 2)])
def test_recording_may_use_its_own_template(project, question, exit_code):
    messages = [{"role": "system", "content": "Order 88"}, build_user_turn(question), ANSWER]
    variables = {"name": "Ann", "text": "late?", "order": 88}
    write_spec(project, {"messages": messages}, variables=variables, input_template="{{name}}, {{order}}: {{text}}")
    assert project.run_check().exit_code == exit_code


def test_calls_in_repeated_history_are_not_graded(project):
    call = {"id": "c", "type": "function", "function": {"name": "find", "arguments": "{}"}}
    history = [build_user_turn("Hi"), {"role": "assistant", "tool_calls": [call]}]
    history.append({"role": "tool", "tool_call_id": "c", "content": "late"})
    recording = {"history": history, "messages": [*history, build_user_turn('Is "88" late'), ANSWER]}
    recording["graders"] = [{"kind": "toolCalled", "tools": ["find"]}]
    assert get_verdict(write_spec(project, recording).run_check()) == "wrong"
