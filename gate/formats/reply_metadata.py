"""Read what a transcript says about its own replies: how the last one ended, and which models wrote them."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from gate.core.json_values import get_by_path
from gate.core.trial import Fault
from gate.formats.finish_reasons import (
    COMPLETE_FINISH_REASONS,
    FAULT_BY_FINISH_REASON,
    UNFINISHED_STATUSES,
    normalize_finish_reason,
)
from gate.formats.gemini_contents import is_gemini_exchange
from gate.formats.langchain_messages import get_ai_fields
from gate.formats.transcript_spans import is_span, list_reply_fields
from gate.formats.transcript_steps import ASSISTANT_ROLES
from gate.formats.transcripts import list_raw_steps

_MODEL_KEYS = ("model", "model_name", "model_id", "modelVersion", "model_version")
_REASON_PATHS = (
    *("finish_reason", "finishReason", "stop_reason", "stopReason", "done_reason", "incomplete_details.reason"),
    *("native_finish_reason", "choices.0.finish_reason", "choices.0.native_finish_reason"),
    *("candidates.0.finishReason", "candidates.0.finish_reason"),
)
_REFUSAL_PATHS = ("refusal", "choices.0.message.refusal", "promptFeedback.blockReason", "prompt_feedback.block_reason")
_REPETITION = re.compile(r"(.{3,100}?)\1+")


class ReplyMetadata(NamedTuple):
    fault: Fault | None
    detail: str | None  # the finish reason, if `fault` is unknown_finish
    models: tuple[str, ...]


def read_reply_metadata(*, trajectory: Any = None, messages: Any = None) -> ReplyMetadata:
    """Return the metadata in a recording's keys, which `read_transcript` has accepted."""
    models, faults = list[str](), list[tuple[Fault, str | None]]()
    for key, value in (("messages", messages), ("trajectory", trajectory)):
        if value and (replies := list(_iter_replies(value, key))):
            models += [*_list_strings(reply, _MODEL_KEYS) for reply in replies]
            faults += filter(None, [_find_fault(replies[-1])])
    fault, detail = faults[0] if faults else (None, None)
    return ReplyMetadata(fault, detail, tuple(dict.fromkeys(models)))


def _iter_replies(value: Any, key: str) -> Iterator[dict[str, Any]]:
    """Yield the fields of each reply in `value`, in order."""
    steps = list_raw_steps(value, key)
    if any(map(is_span, steps)):
        yield from list_reply_fields(steps)
        return
    replies = list(filter(None, map(_get_reply_fields, steps)))
    if isinstance(value, dict) and steps != [value]:  # a response object describes its last message
        last_reply = replies.pop() if replies else {}
        statuses = [fields["status"] for fields in (value, last_reply) if fields.get("status") in UNFINISHED_STATUSES]
        replies.append(value | last_reply | {"status": next(iter(statuses), None)})
    yield from replies


def _get_reply_fields(step: Any) -> dict[str, Any] | None:
    if not isinstance(step, dict):
        return None
    is_reply = is_gemini_exchange(step) or str(step.get("role") or step.get("type")).lower() in ASSISTANT_ROLES
    if not (fields := get_ai_fields(step) or (step if is_reply else None)):
        return None
    containers = [fields.get(key) for key in ("additional_kwargs", "response_metadata")]
    return {**container for container in [fields, *containers] if isinstance(container, dict)}


def _list_strings(fields: dict[str, Any], paths: tuple[str, ...]) -> list[str]:
    """LangChain concatenates the metadata of a stream's chunks, as in "stopstop". Each value is returned once."""
    values = [value for path in paths if isinstance(value := get_by_path(fields, path), str) and value.strip()]
    return [match[1] if (match := _REPETITION.fullmatch(value)) else value for value in values]


def _find_fault(reply: dict[str, Any]) -> tuple[Fault, str | None] | None:
    parts = reply["content"] if isinstance(reply.get("content"), list) else []
    if _list_strings(reply, _REFUSAL_PATHS) or any(get_by_path(part, "type") == "refusal" for part in parts):
        return "refused", None
    for reason in _list_strings(reply, _REASON_PATHS):
        if fault := FAULT_BY_FINISH_REASON.get(normalize_finish_reason(reason)):
            return fault, None
    # Each upstream provider has its own native reasons for a complete answer.
    reasons = _list_strings(reply, tuple(path for path in _REASON_PATHS if "native" not in path))
    reasons += [reply["status"]] if reply.get("status") in UNFINISHED_STATUSES else []
    for reason in reasons:
        if normalize_finish_reason(reason) not in (*COMPLETE_FINISH_REASONS, "completed", "complete"):
            return "unknown_finish", f"the finish reason is {reason[:40]!r}"
    return None
