"""Classify an API's error response by how the caller should handle it."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit
lazy from email.utils import mktime_tz, parsedate_tz

from gate.core.json_values import get_by_path, parse_amount
from gate.providers.base import CallError, ErrorKind

_NO_QUOTA = re.compile(
    r"insufficient_quota|free-models-per-day|billing_hard_limit|credit balance is too low|budget_exceeded"
    r"|specified (?:workspace )?API usage limits",
    re.I,
)
_BUDGET_EXCEEDED = re.compile(r"budget\b.{0,80}\b(?:exceeded|reached)", re.I)
_INVALID_KEY = re.compile(r"invalid_api_key|api[ _]key[ _](?:not valid|invalid|expired)|key limit exceeded", re.I)
_FILTERED = re.compile(r"content_filter|content_policy|refusal|moderation|flagged_input", re.I)
# LiteLLM and Anthropic name the cause only in the message. A gateway moves Alibaba's code there too.
_FILTERED_MESSAGE = re.compile(
    r"ContentPolicyViolation|blocked by content filtering policy|(?i:data_?inspection_?failed)"
)
_TRUNCATED = re.compile(r"max_tokens_exceeded|could not finish the message because max_tokens", re.I)
_POLICY_CODES = frozenset({"invalid_prompt", "bio_policy", "misalignment_policy_violation"})
# Ollama, llama.cpp and OpenAI report these in the message of a 500, and Groq as the code of a 400.
_MALFORMED_CALL = re.compile(
    r"(?:error parsing|failed to parse) tool call|malformed_function_call|unexpected_tool_call"
    r"|XML syntax error on line|expected element type <|failed to parse input at pos"
    r"|model produced (?:invalid content|output that does not match)"
    r"|tool_use_failed|output_parse_failed|json_validate_failed",
    re.I,
)
_UNKNOWN_MODEL = re.compile(
    r"model_not_found|model_deprecated|no_endpoints|free_variant_ended|DeploymentNotFound|not a valid model"
    r"|(?:invalid|unknown) model|model\b.{0,200}(?:not found|not exist)",
    re.I,
)
_MODEL_TERMS = re.compile(r"model|endpoints|provider", re.I)
# The codes of a failed OpenAI response that no retry can fix.
_INVALID_INPUT_CODE = re.compile(r"image|data_residency_mismatch")
_STATUS_BY_CODE = {"rate_limit_exceeded": 429, "rate_limit_error": 429, "invalid_request_error": 400, "timeout": 408}


def build_call_error(status: int, error: Any, headers: Mapping[str, str]) -> CallError:
    """Return the CallError for a response. `error` is the error object in its body, or else the body's text."""
    status = _get_embedded_status(error) if status < 300 else status
    message = ": ".join(_get_strings(error, "message", "detail", "metadata.raw")) or str(error or "")
    kind = _classify_error(status, error, message)
    if status < 400:
        message = "redirects are not followed, so that no other host receives the API key. Correct the base URL"
    elif isinstance(fallback_model := get_by_path(error, "availability.fallback_models.0"), str):
        message += f" (the endpoint suggests {fallback_model})"
    return CallError(kind, f"HTTP {status}: {message}".rstrip(": "), _parse_retry_after(headers, error))


def add_path_hint(error: CallError, base_url: str) -> str:
    """Return the message of `error`, with the probable cause if the server does not have the requested path."""
    if error.kind is not ErrorKind.REJECTED or not error.message.startswith("HTTP 404"):
        return error.message
    has_version = re.search(r"/v\d", urlsplit(base_url).path)
    hint = "check the base URL's path and the API format" if has_version else "does the base URL lack its /v1?"
    return error.message.replace("HTTP 404", f"HTTP 404 ({hint})", 1)


def _get_strings(error: Any, *paths: str) -> list[str]:
    return [value for path in paths if isinstance(value := get_by_path(error, path), str)]


def _get_embedded_status(error: Any) -> int:
    """Return the HTTP status that `error` names inside a 200 response. Default to 502, an upstream failure."""
    for path in ("code", "http_status", "type", "error_type", "metadata.error_type"):
        value = get_by_path(error, path)
        if 400 <= (status := parse_amount(value) or _STATUS_BY_CODE.get(str(value), 0)) < 600:
            return int(status)
    return 400 if _INVALID_INPUT_CODE.search(" ".join(_get_strings(error, "code"))) else 502


def _classify_model_fault(error: Any, codes: str, text: str) -> ErrorKind | None:
    """Return the kind of `error` if the model caused it, whatever its HTTP status. `text` includes `codes`."""
    if _get_strings(error, "metadata.flagged_input") or _FILTERED.search(codes) or _FILTERED_MESSAGE.search(text):
        return ErrorKind.REFUSED
    if _POLICY_CODES.intersection(_get_strings(error, "code", "metadata.provider_code")):
        return ErrorKind.REFUSED
    if _TRUNCATED.search(text):
        return ErrorKind.TRUNCATED
    return ErrorKind.MALFORMED_CALL if _MALFORMED_CALL.search(text) else None


def _classify_error(status: int, error: Any, message: str) -> ErrorKind:
    codes = " ".join(_get_strings(error, "code", "type", "error_type", "metadata.error_type", "availability.code"))
    text = f"{codes} {message[:2000]}"
    if kind := _classify_model_fault(error, codes, text):
        return kind
    if status == 403 and _BUDGET_EXCEEDED.search(text):
        return ErrorKind.ENDPOINT_FATAL
    if "region_restricted" in codes:
        return ErrorKind.NOT_LIVE
    if status in (401, 402, 405, 407) or status < 400 or _NO_QUOTA.search(text) or _INVALID_KEY.search(text):
        return ErrorKind.ENDPOINT_FATAL
    if status in (408, 504, 524):
        return ErrorKind.TIMEOUT
    if status == 429:
        return ErrorKind.THROTTLED
    retryable = get_by_path(error, "availability.retryable")
    if retryable is True or (retryable is not False and (status == 409 or status >= 500) and "--jinja" not in text):
        return ErrorKind.TRANSIENT
    if _UNKNOWN_MODEL.search(text) or (status in (404, 410) and _MODEL_TERMS.search(text)):
        return ErrorKind.NOT_LIVE
    return ErrorKind.REJECTED


def _parse_retry_after(headers: Mapping[str, str], error: Any) -> float | None:
    if (milliseconds := parse_amount(headers.get("retry-after-ms"))) is not None:
        return milliseconds / 1000
    header = headers.get("retry-after")
    with suppress(ValueError, OverflowError):
        if header and parse_amount(header) is None and (timestamp := parsedate_tz(header)):
            return max(0.0, mktime_tz(timestamp) - time.time())
    details = get_by_path(error, "details")
    # Gemini gives the delay only in the body, as "20s".
    delays = [*_get_strings(detail, "retryDelay") for detail in details] if isinstance(details, list) else []
    return parse_amount(
        header or (delays[0].removesuffix("s") if delays else get_by_path(error, "availability.retry_after"))
    )
