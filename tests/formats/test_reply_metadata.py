"""A recording's own finish reason and model."""

import pytest

import gate
from gate.config.model_names import validate_transcript_models
from gate.core.errors import InvalidValueError
from gate.formats.reply_metadata import read_reply_metadata
from gate.formats.transcripts import read_transcript
from tests.config.test_loading import read_check_error
from tests.config.test_recorded_messages import ANSWER, TOOL_RESULT, write_spec
from tests.formats.test_sdk_transcripts import TRANSCRIPTS
from tests.graders.test_graders import get_verdict
from tests.providers.wire_formats import ALL_FORMATS, get_test_id
from tests.support.project import CORRECT, MODE
from tests.support.runs import read_trials, write_one_case


def build_ai_message(content="ok", **metadata):
    return {"type": "ai", "content": content, "response_metadata": metadata}


def build_span(end_time, attributes):
    return {"end_time": end_time, "attributes": {"gen_ai.operation.name": "chat", **attributes}}


@pytest.mark.parametrize("api", ALL_FORMATS, ids=get_test_id)
def test_recorded_response_has_the_fault_of_a_live_one(api):
    assert read_reply_metadata(messages=api.build_response()) == (None, None, ("served-model",))
    assert read_reply_metadata(messages=api.build_response(finish=api.truncated)).fault == "truncated"
    assert read_reply_metadata(messages=api.build_response(finish=api.refused)).fault == "refused"


@pytest.mark.parametrize("name", TRANSCRIPTS)
def test_complete_sdk_transcript_has_no_fault(name):
    assert read_reply_metadata(messages=TRANSCRIPTS[name]).fault is None


@pytest.mark.parametrize(
    ("messages", "verdict"),
    [
        ([build_ai_message(finish_reason="stopstop")], "pass"),
        ([build_ai_message(finish_reason="length"), build_ai_message(finish_reason="stop")], "pass"),
        ([build_ai_message(finish_reason="length")], "truncated"),
        ([{"type": "ai", "data": build_ai_message(stop_reason="refusal")}], "refused"),
        ([build_ai_message(finish_reason="abort")], "undecided"),
        ([{"role": "assistant", "refusal": "ok"}], "refused"),
        ([{"type": "message", "status": "incomplete", **ANSWER}], "undecided"),
        ({"candidates": [{"content": {"parts": [{"text": "ok"}]}, "finish_reason": "MAX_TOKENS"}]}, "truncated"),
        ([build_span(1, {"gen_ai.response.finish_reasons": ["length"]}), build_span(2, {})], "truncated"),
        ([{**ANSWER, "tool_calls": [{"name": "find"}]}, TOOL_RESULT], "undecided"),
        ([ANSWER, {"type": "function_call", "name": "find"}, {"type": "function_call_output"}], "undecided"),
    ],
)
def test_last_reply_decides_the_verdict(project, messages, verdict):
    assert get_verdict(write_spec(project, {"messages": messages}, is_inline=False).run_check()) == verdict


def test_trace_that_ends_in_a_tool_span_has_no_answer():
    tool_span = build_span(3, {"gen_ai.tool.name": "find"}) | {"start_time": 2}
    reply_span = build_span(1, {"gen_ai.output.messages": [ANSWER | {"tool_calls": [{"name": "find"}]}]})
    assert read_transcript(messages=[reply_span, tool_span]).output is None


def test_transcript_of_another_model_is_an_error(project):
    recording = {"messages": [build_ai_message(model_name="acme/large")]}
    error = read_check_error(write_spec(project, recording, is_inline=False))
    assert "a.jsonl:1: the recording is attributed to acme/small, but its transcript names acme/large" in error
    assert write_spec(project, recording | {"model": "acme/large"}, is_inline=False).run_check().exit_code == 1


@pytest.mark.parametrize(
    ("metadata", "fault"),
    [({"model": "small-0613"}, None), ({"finish_reason": "length"}, "truncated"), ({"model": "large"}, "crashed")],
)
def test_program_transcript_has_the_same_rules(project, metadata, fault):
    project.write("app.py", "")
    write_one_case(project, runner="external").write_policy(minimum_quality=0.2, watch=["app.py"])
    recording = {"messages": [build_ai_message(CORRECT, **metadata)]}
    gate.run(MODE, target=lambda request: recording, directory=project.path)
    assert {trial.fault for trial in read_trials(project)} == {fault}


@pytest.mark.parametrize(
    ("model", "name"),
    [
        ("openai/gpt-4o", "gpt-4o-2024-08-06"),
        ("openai:gpt-4", "gpt-4-0613"),
        ("anthropic/claude-haiku-4.5", "us.anthropic.claude-haiku-4-5-20251001-v1:0"),
        ("claude-sonnet-4-0", "claude-4-sonnet@20250514"),
        ("gemini-flash-latest", "models/gemini-2.5-flash-preview-05-20"),
        ("meta-llama/llama-3.1-8b-instruct:free", "/models/Meta-Llama-3.1-8B-Instruct-Q4_K_M.gguf"),
        ("llama3.1:8b", "llama-3.1-8b"),
    ],
)
def test_vendor_and_snapshot_are_ignored(model, name):
    validate_transcript_models(model, ["text-embedding-3-small", name])
    with pytest.raises(InvalidValueError):
        validate_transcript_models(model, ["text-embedding-3-small"])


@pytest.mark.parametrize(
    ("model", "name"),
    [
        ("gpt-4o", "gpt-4o-mini-2024-07-18"),
        ("gpt-4", "gpt-4o"),
        ("gpt-5", "gpt-5.1"),
        ("llama-3.1-8b", "llama-3.1-405b"),
        ("claude-haiku-4-5", "claude-opus-4-5"),
    ],
)
def test_size_and_version_distinguish_models(model, name):
    with pytest.raises(InvalidValueError):
        validate_transcript_models(model, [name])
