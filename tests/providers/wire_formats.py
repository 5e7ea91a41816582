"""For each API format, a builder of response bodies, and validators that use the official SDK's types."""

import json
from functools import cache
from typing import NamedTuple

import jsonschema_rs
from pydantic import TypeAdapter
lazy from anthropic.types import Message
lazy from anthropic.types.message_create_params import MessageCreateParamsNonStreaming
lazy from google.genai import types as gemini_types
lazy from openai.types.chat import ChatCompletion
lazy from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming
lazy from openai.types.responses import Response
lazy from openai.types.responses.response_create_params import ResponseCreateParamsNonStreaming

from tests.support.project import CORRECT

REASONING, SIGNATURE = "Let me reason about it.", "c2lnbmF0dXJl"
# The input includes the cached tokens, and the output includes the reasoning.
TOKENS_IN, CACHED_TOKENS, TOKENS_OUT, REASONING_TOKENS = 1000, 600, 50, 40


class Call(NamedTuple):
    id: str
    name: str
    args: dict


def _forbid_unknown_keys(schema):
    if isinstance(schema, list):
        return [_forbid_unknown_keys(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    is_struct = schema.get("type") == "object" and "properties" in schema
    children = {key: _forbid_unknown_keys(value) for key, value in schema.items() if key != "discriminator"}
    return children | ({"additionalProperties": False} if is_struct else {})


@cache
def _build_validator(sdk_type):
    """Pydantic validates the SDKs' `Iterable` fields lazily and allows unknown keys, so use the JSON Schema."""
    return jsonschema_rs.validator_for(_forbid_unknown_keys(TypeAdapter(sdk_type).json_schema()))


def _validate_body(sdk_type, body):
    _build_validator(sdk_type).validate(body)
    return body


class OpenAIChat:
    name, path, auth_header = "openai-chat", "/v1/chat/completions", ("authorization", "Bearer {}")
    truncated, refused = "length", "content_filter"

    def validate_request(self, body):
        return _validate_body(CompletionCreateParamsNonStreaming, body)

    def build_response(self, text=CORRECT, *, calls=(), finish=None, model="served-model"):
        message = {"role": "assistant", "content": text}
        if calls:
            message["tool_calls"] = [
                {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": json.dumps(call.args)}}
                for call in calls
            ]
        choice = {"index": 0, "message": message, "finish_reason": finish or ("tool_calls" if calls else "stop")}
        usage = {
            "prompt_tokens": TOKENS_IN,
            "prompt_tokens_details": {"cached_tokens": CACHED_TOKENS},
            "completion_tokens": TOKENS_OUT,
            "completion_tokens_details": {"reasoning_tokens": REASONING_TOKENS},
            "total_tokens": TOKENS_IN + TOKENS_OUT,
        }
        body = {"id": "c1", "object": "chat.completion", "created": 1, "model": model, "choices": [choice]}
        return _validate_body(ChatCompletion, body | {"usage": usage})

    def set_finish_reason(self, response, reason):
        response["choices"][0]["finish_reason"] = reason

    def build_error(self, status, message):
        return {"error": {"message": message, "type": "error", "param": None, "code": None}}

    def get_assistant_items(self, response):
        return [response["choices"][0]["message"]]

    def get_history(self, body):
        return body["messages"]

    def get_tool_results(self, body):
        return {item["tool_call_id"]: item["content"] for item in body["messages"] if item["role"] == "tool"}


class OpenAIResponses(OpenAIChat):
    name, path = "openai-responses", "/v1/responses"
    truncated, refused = "max_output_tokens", "content_filter"

    def validate_request(self, body):
        return _validate_body(ResponseCreateParamsNonStreaming, body)

    def build_message(self, text, phase="final_answer"):
        content = [{"type": "output_text", "text": text, "annotations": []}]
        return {
            "type": "message",
            "id": "m",
            "role": "assistant",
            "status": "completed",
            "phase": phase,
            "content": content,
        }

    def build_response(self, text=CORRECT, *, calls=(), finish=None, model="served-model", **fields):
        summary = [{"type": "summary_text", "text": REASONING}]
        output = [
            {"type": "reasoning", "id": "r", "summary": summary, "encrypted_content": SIGNATURE},
            self.build_message(REASONING, "commentary"),
            *([self.build_message(text)] if text else []),
            *(
                {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": json.dumps(call.args)}
                for call in calls
            ),
        ]
        usage = {
            "input_tokens": TOKENS_IN,
            "input_tokens_details": {"cached_tokens": CACHED_TOKENS, "cache_write_tokens": 0},
            "output_tokens": TOKENS_OUT,
            "output_tokens_details": {"reasoning_tokens": REASONING_TOKENS},
            "total_tokens": TOKENS_IN + TOKENS_OUT,
        }
        body = {"id": "r1", "object": "response", "created_at": 1, "model": model, "output": output, "usage": usage}
        body |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": [], "error": None}
        self.set_finish_reason(body, finish)
        return _validate_body(Response, body | fields)

    def set_finish_reason(self, response, reason):
        response["status"] = "incomplete" if reason else "completed"
        response["incomplete_details"] = reason and {"reason": reason}

    def get_assistant_items(self, response):
        return response["output"]

    def get_history(self, body):
        return body["input"]

    def get_tool_results(self, body):
        return {item["call_id"]: item["output"] for item in body["input"] if item.get("type") == "function_call_output"}


class Anthropic:
    name, path, auth_header = "anthropic", "/v1/messages", ("authorization", "Bearer {}")
    truncated, refused = "max_tokens", "refusal"

    def validate_request(self, body):
        return _validate_body(MessageCreateParamsNonStreaming, body)

    def build_response(self, text=CORRECT, *, calls=(), finish=None, model="served-model", **usage_fields):
        content = [
            {"type": "thinking", "thinking": REASONING, "signature": SIGNATURE},
            {"type": "redacted_thinking", "data": SIGNATURE},
            *([{"type": "text", "text": text}] if text else []),
            *({"type": "tool_use", "id": call.id, "name": call.name, "input": call.args} for call in calls),
        ]
        usage = {
            "input_tokens": TOKENS_IN - CACHED_TOKENS,
            "cache_read_input_tokens": CACHED_TOKENS,
            "output_tokens": TOKENS_OUT,
            **usage_fields,
        }
        body = {"id": "m1", "type": "message", "role": "assistant", "model": model, "content": content, "usage": usage}
        return _validate_body(Message, body | {"stop_reason": finish or ("tool_use" if calls else "end_turn")})

    def set_finish_reason(self, response, reason):
        response["stop_reason"] = reason

    def build_error(self, status, message):
        return {"type": "error", "error": {"type": "api_error", "message": message}}

    def get_assistant_items(self, response):
        return [{"role": "assistant", "content": response["content"]}]

    def get_history(self, body):
        return body["messages"]

    def get_tool_results(self, body):
        return {block["tool_use_id"]: block["content"] for block in body["messages"][-1]["content"]}


class Gemini:
    name, path, auth_header = "gemini", "/v1/models/acme%2Fsmall:generateContent", ("x-goog-api-key", "{}")
    truncated, refused = "MAX_TOKENS", "SAFETY"

    def validate_request(self, body):
        """The SDK has no type for the whole body, so validate each field."""
        type_by_field = {
            "contents": list[gemini_types.Content],
            "systemInstruction": gemini_types.Content,
            "tools": list[gemini_types.Tool],
            "toolConfig": gemini_types.ToolConfig,
            "generationConfig": gemini_types.GenerationConfig,
            "safetySettings": list[gemini_types.SafetySetting],
        }
        for field, value in body.items():
            _validate_body(type_by_field[field], value)
        return body

    def build_response(self, text=CORRECT, *, calls=(), finish=None, model="served-model", **fields):
        parts = [
            {"text": REASONING, "thought": True},
            *([{"text": text}] if text else []),
            *({"functionCall": call._asdict()} for call in calls),
        ]
        parts[min(1, len(parts) - 1)]["thoughtSignature"] = SIGNATURE
        candidate = {"content": {"role": "model", "parts": parts}, "finishReason": finish or "STOP"}
        usage = {
            "promptTokenCount": TOKENS_IN - 10,
            "toolUsePromptTokenCount": 10,
            "cachedContentTokenCount": CACHED_TOKENS,
            "candidatesTokenCount": TOKENS_OUT - REASONING_TOKENS,
            "thoughtsTokenCount": REASONING_TOKENS,
        }
        body = {"candidates": [candidate], "usageMetadata": usage, "modelVersion": model, **fields}
        gemini_types.GenerateContentResponse.model_validate_json(json.dumps(body))
        return body

    def set_finish_reason(self, response, reason):
        response["candidates"][0]["finishReason"] = reason

    def build_error(self, status, message):
        return {"error": {"code": status, "message": message, "status": "UNKNOWN"}}

    def get_assistant_items(self, response):
        return [response["candidates"][0]["content"]]

    def get_history(self, body):
        return body["contents"]

    def get_tool_results(self, body):
        results = [part["functionResponse"] for part in body["contents"][-1]["parts"]]
        return {result["id"]: result["response"].get("output") or json.dumps(result["response"]) for result in results}


CHAT, RESPONSES, ANTHROPIC, GEMINI = OpenAIChat(), OpenAIResponses(), Anthropic(), Gemini()
NATIVE_FORMATS = [RESPONSES, ANTHROPIC, GEMINI]
ALL_FORMATS = [CHAT, *NATIVE_FORMATS]


def get_test_id(value):
    return getattr(value, "name", None)
