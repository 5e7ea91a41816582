"""The translation of messages and `params` into each format, and the replies that only one format has."""

import pytest
from ruamel.yaml import YAML

from tests.providers.wire_formats import (
    ANTHROPIC,
    GEMINI,
    NATIVE_FORMATS,
    RESPONSES,
    Call,
    get_test_id,
)
from tests.support.docs import extract_code_blocks
from tests.support.project import build_tasks
from tests.support.provider import RawResponse
from tests.support.runs import SERIAL, build_script, read_trials, write_one_case

PNG_URL, PDF_URL, HTTPS_URL = "data:image/png;base64,UE5H", "data:application/pdf;base64,UERG", "https://a.test/b.jpg"
HISTORY = [
    {
        "role": "user",
        "content": [
            {"type": "text", "text": "Read these."},
            {"type": "image_url", "image_url": {"url": PNG_URL}},
            {"type": "image_url", "image_url": {"url": HTTPS_URL}},
            {"type": "file", "file": {"filename": "a.pdf", "file_data": PDF_URL}},
        ],
    },
    {
        "role": "assistant",
        "content": None,
        "tool_calls": [
            {"id": "c1", "type": "function", "function": {"name": "find", "arguments": '{"id": 1}'}},
            {"id": "c2", "type": "function", "function": {"name": "list", "arguments": "{}"}},
        ],
    },
    {"role": "tool", "tool_call_id": "c1", "name": "find", "content": '{"late": true}'},
    {"role": "tool", "tool_call_id": "c2", "content": "none"},
    {"role": "assistant", "content": [{"type": "text", "text": "It is late."}]},
]
SCHEMA = {"type": "object"}
COMMON_PARAMS = {
    "max_completion_tokens": 99,
    "reasoning_effort": "low",
    "response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": SCHEMA, "strict": True}},
    "tool_choice": {"type": "function", "function": {"name": "find"}},
}


@pytest.fixture
def run_case(project, provider, run):
    """Run a one-case spec with `settings` in the format `api`. The endpoint returns `responses`, then a good answer."""

    def run_in_format(api, *responses, **settings):
        write_one_case(project, **settings)
        provider.script = build_script(*responses, api.build_response())
        return run(GATE_API_FORMAT=api.name)

    return run_in_format


@pytest.fixture
def send_request(provider, run_case):
    """Return the body that a spec with `settings` sends, validated against the SDK's type."""

    def send(api, **settings):
        assert run_case(api, **settings).exit_code == 0
        return api.validate_request(provider.requests[-1].body)

    return send


def test_messages_in_the_anthropic_format(send_request):
    def build_text(text):
        return [{"type": "text", "text": text}]

    body = send_request(ANTHROPIC, system="Be brief.", messages=HISTORY)
    assert body["system"] == build_text("Be brief.")
    assert [message["role"] for message in body["messages"]] == ["user", "assistant", "user", "assistant", "user"]
    assert [message["content"] for message in body["messages"]] == [
        [
            *build_text("Read these."),
            {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "UE5H"}},
            {"type": "image", "source": {"type": "url", "url": HTTPS_URL}},
            {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "UERG"}},
        ],
        [
            {"type": "tool_use", "id": "c1", "name": "find", "input": {"id": 1}},
            {"type": "tool_use", "id": "c2", "name": "list", "input": {}},
        ],
        [
            {"type": "tool_result", "tool_use_id": "c1", "content": build_text('{"late": true}')},
            {"type": "tool_result", "tool_use_id": "c2", "content": build_text("none")},
        ],
        build_text("It is late."),
        build_text("ticket 0"),
    ]


def test_messages_in_the_responses_format(send_request):
    body = send_request(RESPONSES, system="Be brief.", messages=HISTORY)
    assert body["store"] is False
    assert body["input"] == [
        {"type": "message", "role": "system", "content": "Be brief."},
        {
            "type": "message",
            "role": "user",
            "content": [
                {"type": "input_text", "text": "Read these."},
                {"type": "input_image", "image_url": PNG_URL, "detail": "auto"},
                {"type": "input_image", "image_url": HTTPS_URL, "detail": "auto"},
                {"type": "input_file", "filename": "a.pdf", "file_data": PDF_URL},
            ],
        },
        {"type": "function_call", "call_id": "c1", "name": "find", "arguments": '{"id": 1}'},
        {"type": "function_call", "call_id": "c2", "name": "list", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c1", "output": '{"late": true}'},
        {"type": "function_call_output", "call_id": "c2", "output": "none"},
        {"type": "message", "role": "assistant", "content": "It is late."},
        {"type": "message", "role": "user", "content": "ticket 0"},
    ]


def test_messages_in_the_gemini_format(send_request):
    body = send_request(GEMINI, system="Be brief.", messages=HISTORY)
    assert body["systemInstruction"] == {"parts": [{"text": "Be brief."}]}
    assert [content["role"] for content in body["contents"]] == ["user", "model", "user", "model", "user"]
    assert [content["parts"] for content in body["contents"]] == [
        [
            {"text": "Read these."},
            {"inlineData": {"mimeType": "image/png", "data": "UE5H"}},
            {"fileData": {"fileUri": HTTPS_URL, "mimeType": "image/jpeg"}},
            {"inlineData": {"mimeType": "application/pdf", "data": "UERG"}},
        ],
        [
            {"functionCall": {"id": "c1", "name": "find", "args": {"id": 1}}},
            {"functionCall": {"id": "c2", "name": "list", "args": {}}},
        ],
        [
            {"functionResponse": {"id": "c1", "name": "find", "response": {"late": True}}},
            {"functionResponse": {"id": "c2", "name": "list", "response": {"output": "none"}}},
        ],
        [{"text": "It is late."}],
        [{"text": "ticket 0"}],
    ]


def test_params_in_the_anthropic_format(provider, send_request):
    body = send_request(ANTHROPIC, params=COMMON_PARAMS | {"stop": "END", "parallel_tool_calls": False})
    assert body["max_tokens"] == 99
    assert body["stop_sequences"] == ["END"]
    assert body["output_config"] == {"effort": "low", "format": {"type": "json_schema", "schema": SCHEMA}}
    assert body["tool_choice"] == {"type": "tool", "name": "find", "disable_parallel_tool_use": True}
    assert provider.requests[0].headers["anthropic-version"] == "2026-10-21"


def test_a_sampling_parameter_selects_the_anthropic_version_that_has_it(provider, run_case):
    run_case(ANTHROPIC, params={"temperature": 0})
    [request] = provider.requests
    assert request.body["temperature"] == 0
    assert request.headers["anthropic-version"] == "2023-06-01"


def test_the_documented_thinking_budget_raises_the_default_token_limit(send_request):
    settings = YAML(typ="safe").load(extract_code_blocks("docs/providers.md", "yaml")[0])
    assert send_request(ANTHROPIC, **settings)["max_tokens"] == 16_384 + 2048


def test_params_in_the_responses_format(send_request):
    body = send_request(RESPONSES, params=COMMON_PARAMS | {"verbosity": "low", "reasoning": {"summary": "auto"}})
    text_format = {"type": "json_schema", "name": "a", "schema": SCHEMA, "strict": True}
    assert body["max_output_tokens"] == 99
    assert body["reasoning"] == {"effort": "low", "summary": "auto"}
    assert body["text"] == {"format": text_format, "verbosity": "low"}
    assert body["tool_choice"] == {"type": "function", "name": "find"}


def test_params_in_the_gemini_format(send_request):
    safety_settings = [{"category": "HARM_CATEGORY_HARASSMENT", "threshold": "OFF"}]
    params = {"stop": ["END"], "top_p": 0.5, "generationConfig": {"topK": 3}, "safety_settings": safety_settings}
    body = send_request(GEMINI, params=COMMON_PARAMS | params)
    assert body["safetySettings"] == safety_settings
    assert body["toolConfig"] == {"functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": ["find"]}}
    assert body["generationConfig"] == {
        "maxOutputTokens": 99,
        "thinkingConfig": {"thinkingLevel": "LOW"},
        "responseMimeType": "application/json",
        "responseJsonSchema": SCHEMA,
        "stopSequences": ["END"],
        "topP": 0.5,
        "topK": 3,
    }


def build_user_turn(part):
    return {"messages": [{"role": "user", "content": [part]}]}


@pytest.mark.parametrize(
    ("api", "settings", "cause"),
    [
        (ANTHROPIC, {"params": {"response_format": {"type": "json_object"}}}, "json_object"),
        (GEMINI, {"params": {"response_format": "json"}}, "`params.response_format` is invalid"),
        (RESPONSES, {"params": {"max_tokens": 1, "max_output_tokens": 2}}, "`max_output_tokens` a second value"),
        (RESPONSES, {"params": {"input": "Another prompt"}}, "`input` a second value"),
        (RESPONSES, build_user_turn({"type": "input_audio", "input_audio": {}}), "input_audio"),
        (GEMINI, build_user_turn({"type": "image_url", "image_url": {"url": PNG_URL, "detail": "low"}}), "`detail`"),
        (ANTHROPIC, build_user_turn({"type": "image_url", "image_url": {"url": "a.png"}}), "a.png"),
        (ANTHROPIC, {"messages": [{"role": "user", "name": "Ann", "content": "Hi"}]}, "unknown field `name`"),
        (ANTHROPIC, {"messages": [HISTORY[0], {"role": "system", "content": "Hi"}]}, "a system message follows"),
        (GEMINI, {"messages": [HISTORY[2]]}, "matches no earlier call"),
    ],
    ids=get_test_id,
)
def test_what_a_format_cannot_send_is_an_error(provider, run_case, api, settings, cause):
    result = run_case(api, **settings)
    assert result.exit_code == 2
    assert cause in result.stderr
    assert provider.requests == []


@pytest.mark.parametrize("api", NATIVE_FORMATS, ids=get_test_id)
@pytest.mark.parametrize("pin", [{"only": ["deepinfra"]}, {"quantizations": ["fp8"]}, {"allowFallbacks": False}])
def test_a_pin_on_any_model_is_an_error_before_the_first_call(project, provider, run, api, pin):
    write_one_case(project).write_policy(minimum_quality=0.2, challengers=[{"model": "acme/new", "provider": pin}])
    result = run(*SERIAL, GATE_API_FORMAT=api.name)
    assert result.exit_code == 2
    assert f"acme/new cannot be sent in the API format {api.name}: it has no provider pins" in result.stderr
    assert provider.requests == []


@pytest.mark.parametrize(
    ("api", "finish", "fault"),
    [
        (ANTHROPIC, "stop_sequence", None),
        (ANTHROPIC, "model_context_window_exceeded", "truncated"),
        (ANTHROPIC, "schema_enforcement_failed", "malformed_call"),
        (ANTHROPIC, "tool_use", "malformed_call"),
        (ANTHROPIC, "pause_turn", "unknown_finish"),
        (RESPONSES, "reasoning_deadline_exceeded", "truncated"),
        (RESPONSES, "steered", "unknown_finish"),
        *((GEMINI, reason, "refused") for reason in ("RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII")),
        *((GEMINI, f"{kind}_CALL", "malformed_call") for kind in ("MALFORMED_FUNCTION", "UNEXPECTED_TOOL")),
        *((GEMINI, reason, "malformed_call") for reason in ("TOO_MANY_TOOL_CALLS", "MALFORMED_RESPONSE")),
        *((GEMINI, reason, "unknown_finish") for reason in ("OTHER", "MISSING_THOUGHT_SIGNATURE")),
    ],
    ids=get_test_id,
)
def test_finish_reason_gives_the_fault(project, run_case, api, finish, fault):
    run_case(api, api.build_response(finish=finish))
    assert [trial.fault for trial in read_trials(project)] == [fault]


def build_failed_response(code):
    return RESPONSES.build_response(status="failed", error={"code": code, "message": "No."})


def build_responses_refusal():
    message = RESPONSES.build_message("") | {"content": [{"type": "refusal", "refusal": "No."}]}
    return RESPONSES.build_response(output=[message])


@pytest.mark.parametrize(
    ("api", "build_response", "fault", "request_count"),
    [
        (RESPONSES, build_responses_refusal, "refused", 1),
        (RESPONSES, lambda: build_failed_response("bio_policy"), "refused", 1),
        (RESPONSES, lambda: build_failed_response("invalid_image"), "rejected", 1),
        (RESPONSES, lambda: build_failed_response("server_error"), None, 2),
        (RESPONSES, lambda: RESPONSES.build_response(status="cancelled"), "unknown_finish", 1),
        (GEMINI, lambda: GEMINI.build_response(candidates=[], promptFeedback={"blockReason": "OTHER"}), "refused", 1),
        (GEMINI, lambda: GEMINI.build_response(candidates=[]), "unknown_finish", 1),
        (
            ANTHROPIC,
            lambda: RawResponse(400, ANTHROPIC.build_error(400, "Output blocked by content filtering policy")),
            "refused",
            1,
        ),
    ],
    ids=get_test_id,
)
def test_only_a_server_failure_is_retried(project, provider, run_case, api, build_response, fault, request_count):
    run_case(api, build_response())
    assert [trial.fault for trial in read_trials(project)] == [fault]
    assert len(provider.requests) == request_count


def test_malformed_arguments_stay_in_the_trajectory_and_are_not_sent_back(project, provider, run_case):
    response = RESPONSES.build_response(None, calls=[Call("c1", "find", {})])
    response["output"][-1]["arguments"] = '{"id": '
    run_case(RESPONSES, response, tools=[{"name": "find"}])
    *_, call, result = provider.requests[1].body["input"]
    assert read_trials(project)[0].trajectory[0].args == '{"id": '
    assert call["arguments"] == "{}"
    assert "not a valid JSON object" in result["output"]


def test_a_gemini_reply_from_litellm_is_not_a_trial(project, run_case):
    result = run_case(GEMINI, RawResponse(200, GEMINI.build_response(), {"x-litellm-version": "1.116.0"}))
    assert result.exit_code == 2
    assert "Use the format openai-chat" in result.stderr
    assert read_trials(project) == []


def test_a_gemini_call_needs_no_id_and_no_arguments(project, provider, run_case):
    candidate = {"content": {"role": "model", "parts": [{"functionCall": {"name": "find"}}]}, "finishReason": "STOP"}
    run_case(GEMINI, GEMINI.build_response(candidates=[candidate]), tools=[{"name": "find"}])
    [result] = provider.requests[1].body["contents"][-1]["parts"]
    assert result == {"functionResponse": {"name": "find", "response": {"output": "ok"}}}
    assert read_trials(project)[0].trajectory[0].args == {}


@pytest.mark.parametrize(
    ("model", "segment"), [("models/gemini-x", "gemini-x"), ("../../files?a=#", "..%2F..%2Ffiles%3Fa%3D%23")]
)
def test_a_gemini_model_name_is_one_path_segment(project, provider, run, model, segment):
    write_one_case(project).write_policy(model=model, minimum_quality=0.2)
    provider.script = build_script(GEMINI.build_response())
    run(GATE_API_FORMAT="gemini")
    assert provider.requests[0].path == f"/v1/models/{segment}:generateContent"


@pytest.mark.parametrize("flags", [SERIAL, ("--dry-run",)])
def test_a_message_of_the_last_case_is_an_error_before_the_first_call(project, provider, run, flags):
    tasks = build_tasks(2)
    for task, url in zip(tasks, ["https://example.com/a.png", "a.png"], strict=True):
        task["vars"] = {**task.get("vars", {}), "url": url}
    turn = build_user_turn({"type": "image_url", "image_url": {"url": "{{url}}"}})
    project.write_policy(minimum_quality=0.2).write_spec(tasks=tasks, **turn)
    result = run(*flags, GATE_API_FORMAT="anthropic")
    assert result.exit_code == 2
    assert "task 't1': the request" in result.stderr
    assert provider.requests == []


def test_an_incomplete_message_in_a_completed_response_is_not_a_pass(project, run_case):
    response = RESPONSES.build_response()
    response["output"][-1]["status"] = "incomplete"
    assert run_case(RESPONSES, response).exit_code == 1
    assert [trial.fault for trial in read_trials(project)] == ["unknown_finish"]
