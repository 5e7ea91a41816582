"""Convert Gemini's contents and responses to chat messages. The REST API has camelCase keys, and the SDK snake_case."""

from typing import Any

from gate.formats.recorded_calls import CALL_KEYWORD, build_format_error, require_list

_MEDIA_KEYS = frozenset({"inlinedata", "filedata"})
_METADATA_KEYS = frozenset({"thought", "thoughtsignature"})


def _normalize_keys(value: Any, subject: str) -> dict[str, Any]:
    """Return the fields of `value` that are set, with keys in lower case and without underscores."""
    if not isinstance(value, dict):
        raise build_format_error(subject, value)
    return {key.replace("_", "").lower(): item for key, item in value.items() if item is not None}


def is_gemini_exchange(value: Any) -> bool:
    """Return whether `value` is a request, a response, or one object with the keys of both."""
    return isinstance(value, dict) and any(isinstance(value.get(key), list) for key in ("contents", "candidates"))


def _is_content(step: Any) -> bool:
    """OpenTelemetry's messages also have `parts`, each with a `type`."""
    if not isinstance(step, dict) or step.keys() - {"role", "parts"} or not isinstance(step.get("parts"), list):
        return False
    return all(isinstance(part, dict) and "type" not in part for part in step["parts"])


def convert_gemini_contents(steps: list[Any]) -> list[Any]:
    """Return `steps` with each Gemini content, request and response converted, and any other step unchanged."""
    converted_steps: list[Any] = []
    reply_parts: list[Any] | None = None  # of the previous step, if that is the model's
    for step in [*(_list_contents(step) if is_gemini_exchange(step) else [step]) for step in steps]:
        if not _is_content(step):
            converted_steps.append(step)
            reply_parts = None
            continue
        role, parts = step.get("role") or "user", [*_convert_part(part) for part in step["parts"]]
        if role not in ("model", "assistant") and any(part["type"] == "tool_call" for part in parts):
            raise build_format_error("a tool call whose role is not `model`", step)
        if role == "model" and reply_parts is not None:
            reply_parts += parts  # a streamed reply has one content for each chunk
        else:
            converted_steps.append({"role": role, "content": parts})
            reply_parts = parts if role == "model" else None
    return converted_steps


def _list_contents(exchange: dict[str, Any]) -> list[Any]:
    fields = _normalize_keys(exchange, "a response")
    # The history of automatic function calling starts with the contents of the request.
    contents = require_list(fields.get("automaticfunctioncallinghistory") or fields.get("contents"), "`contents`")
    if not (candidates := require_list(fields.get("candidates"), "`candidates`")):
        return contents
    candidate = _normalize_keys(candidates[0], "a candidate")
    parts = require_list(_normalize_keys(candidate.get("content", {}), "`content`").get("parts"), "`parts`")
    # A hosted tool may appear only in the metadata.
    queries = _normalize_keys(candidate.get("groundingmetadata", {}), "`groundingMetadata`").get("websearchqueries")
    hosted_calls = [{"name": "google_search", "args": {"queries": queries}}] if queries else []
    hosted_calls += [{"name": "url_context"}] if candidate.get("urlcontextmetadata") else []
    return [*contents, {"role": "model", "parts": [*({"functionCall": call} for call in hosted_calls), *parts]}]


def _convert_part(part: dict[str, Any]) -> list[dict[str, Any]]:
    fields, converted_parts = _normalize_keys(part, "a part"), []
    for key, value in fields.items():
        if key in ("functioncall", "toolcall"):
            call = _normalize_keys(value, "a tool call")
            name = call.get("name") or call.get("toolname") or str(call.get("tooltype", "")).lower()
            converted_parts.append({"type": "tool_call", "id": call.get("id"), "name": name, "args": call.get("args")})
        elif key == "executablecode":
            arguments = _normalize_keys(value, "`executableCode`")
            call_id = arguments.pop("id", None)
            converted_parts.append({"type": "tool_call", "id": call_id, "name": "code_execution", "args": arguments})
        elif key in ("functionresponse", "toolresponse", "codeexecutionresult"):
            result = _normalize_keys(value, "a tool result")
            name = "code_execution" if key == "codeexecutionresult" else result.get("name")
            converted_parts.append({**result, "type": "tool_result", "tool_call_id": result.get("id"), "name": name})
        elif key == "text":
            converted_parts += [] if fields.get("thought") else [{"type": "text", "text": value}]
        elif CALL_KEYWORD.search(key):
            raise build_format_error("a part of a message", part)
    if not converted_parts and fields.keys() - _METADATA_KEYS - {"text"} and _MEDIA_KEYS.isdisjoint(fields):
        raise build_format_error("a part of a message", part)
    return converted_parts
