"""LangChain and Gemini transcripts. langchain-core 1.9.9 and google-genai 3.12.0 serialized the sample."""

import json

import pytest
from google.genai import types as gemini_types

import gate
from gate.core.errors import InvalidValueError
from gate.formats.transcripts import read_transcript
from tests.support.project import MODE, ROOT
from tests.support.runs import write_one_case

SAMPLE_LINES = (ROOT / "tests/samples/sdk-transcripts.jsonl").read_text().splitlines()
TRANSCRIPTS = {line["format"]: line["messages"] for line in map(json.loads, SAMPLE_LINES)}
RAW_CALL = {"id": "c", "type": "function", "function": {"name": "refund", "arguments": "{"}}
PARSED_CALL = {"id": "c", "name": "refund", "args": {}}


def build_ai_message(content="", **fields):
    return {"type": "ai", "content": content, "additional_kwargs": {}, **fields}


def build_model_content(*parts):
    return {"role": "model", "parts": list(parts)}


@pytest.mark.parametrize("name", TRANSCRIPTS)
def test_calls_turns_results_and_answer_are_read(name):
    output, calls, _ = read_transcript(messages=TRANSCRIPTS[name])
    assert output == "Done"
    assert [call.name for call in calls] == ["weather", "find", "notify"]
    assert [call.turn for call in calls] == [0, 0, 1]
    assert calls[1].args == {"id": 88}
    assert "rain" in calls[0].result
    assert "late" in calls[1].result


@pytest.mark.parametrize("name", TRANSCRIPTS)
@pytest.mark.parametrize(("kind", "exit_code"), [("toolCalled", 0), ("toolNotCalled", 1)])
def test_recording_is_graded(project, name, kind, exit_code):
    task = {"id": "t", "input": "ticket 0", "messages": TRANSCRIPTS[name]}
    write_one_case(project, tasks=[task], output_format="text", graders=[{"kind": kind, "tools": ["notify"]}])
    assert project.run_check().exit_code == exit_code


@pytest.mark.parametrize("name", TRANSCRIPTS)
def test_recording_of_another_input_is_rejected(project, name):
    write_one_case(
        project, tasks=[{"id": "t", "input": "other", "gold": {"queue": "a"}, "messages": TRANSCRIPTS[name]}]
    )
    assert "contains its input" in project.run_check().stderr


def test_function_may_return_the_objects_of_the_gemini_sdk(project):
    project.write("app.py", "")
    graders = [{"kind": "toolCalled", "tools": ["find"]}, {"kind": "mentions", "substrings": ["Done"]}]
    write_one_case(project, runner="external", output_format="text", graders=graders)
    project.write_policy(minimum_quality=0.2, watch=["app.py"])
    response = gemini_types.GenerateContentResponse.model_validate_json(
        json.dumps(TRANSCRIPTS["gemini response by_alias"])
    )
    assert gate.run(MODE, directory=project.path, target=lambda request: {"messages": response}).verdict == "pass"


@pytest.mark.parametrize(
    ("message", "expected_name"),
    [
        (build_ai_message(invalid_tool_calls=[PARSED_CALL], additional_kwargs={"tool_calls": [RAW_CALL]}), "refund"),
        (build_ai_message(additional_kwargs={"tool_calls": [RAW_CALL]}), "refund"),
        (build_ai_message(additional_kwargs={"function_call": RAW_CALL["function"]}), "refund"),
        (build_ai_message(tool_calls=[PARSED_CALL], additional_kwargs={"function_call": {"name": "refund"}}), "refund"),
        (build_ai_message([{"type": "function_call", "call_id": "c", "id": "fc"}], tool_calls=[PARSED_CALL]), "refund"),
        (build_ai_message([{"type": "invalid_tool_call", **PARSED_CALL}]), "refund"),
        (build_ai_message([{"type": "web_search_call", "id": "w"}]), "web_search"),
        (build_ai_message(additional_kwargs={"tool_outputs": [{"type": "web_search_call"}]}), "web_search"),
        (
            build_model_content({"executableCode": {"code": "1"}}, {"codeExecutionResult": {"output": "1"}}),
            "code_execution",
        ),
        (build_model_content({"toolCall": {"toolType": "FILE_SEARCH"}}), "file_search"),
        ({"candidates": [{"groundingMetadata": {"webSearchQueries": ["a"]}}]}, "google_search"),
    ],
)
def test_each_call_counts_once(message, expected_name):
    assert [call.name for call in read_transcript(messages=message).trajectory] == [expected_name]


def test_failed_tool_is_an_error_result():
    result = {"type": "tool", "content": "denied", "tool_call_id": "c", "status": "error", "additional_kwargs": {}}
    [call] = read_transcript(messages=[build_ai_message(tool_calls=[PARSED_CALL]), result]).trajectory
    assert call.result == '{"error": "denied"}'


@pytest.mark.parametrize(
    "messages",
    [
        [build_ai_message(additional_kwargs={"actions": ["refund"]})],
        [build_ai_message([{"type": "non_standard", "value": {"name": "refund"}}])],
        [build_ai_message("Do", type="AIMessageChunk"), build_ai_message("ne", type="AIMessageChunk")],
        [build_model_content({"text": "Done", "browserCall": {"name": "refund"}})],
        [build_model_content({"invocation": {"name": "refund"}})],
        [build_model_content({"text": "Done"}), {"role": "user", "parts": [{"functionResponse": {"name": "refund"}}]}],
        [{"role": "user", "parts": [{"functionCall": {"name": "refund"}}]}, build_model_content({"text": "Done"})],
    ],
)
def test_shape_that_could_hide_a_call_or_part_of_the_answer_is_rejected(messages):
    with pytest.raises(InvalidValueError):
        read_transcript(messages=messages)
