"""The finish reasons of live replies and recordings. Gateways pass on their upstream's, so all formats share them."""

from collections.abc import Mapping

from gate.core.trial import Fault

TOOL_FINISH_REASONS = ("tool_calls", "tool_call", "tool_use", "function_call")
# Many servers omit the finish reason of a complete answer.
COMPLETE_FINISH_REASONS = ("", "stop", "stop_sequence", "end_turn", "eos", "eos_token", *TOOL_FINISH_REASONS)
UNFINISHED_STATUSES = ("incomplete", "failed", "cancelled", "queued", "in_progress")  # of a Responses object or item
_REASONS_BY_FAULT: dict[Fault, tuple[str, ...]] = {
    "truncated": (
        "length",
        "max_tokens",
        "max_output_tokens",
        "model_length",
        "model_context_window_exceeded",
        "reasoning_deadline_exceeded",
    ),
    "refused": (
        "content_filter",
        "refusal",
        "safety",
        "recitation",
        "prohibited_content",
        "blocklist",
        "spii",
        "image_safety",
        "image_recitation",
        "image_prohibited_content",
    ),
    "malformed_call": (
        "function_call_filter",
        "malformed_function_call",
        "unexpected_tool_call",
        "too_many_tool_calls",
        "malformed_response",
        "schema_enforcement_failed",
    ),
}
# The keys are in lower case.
FAULT_BY_FINISH_REASON: Mapping[str, Fault] = frozendict(
    {reason: fault for fault, reasons in _REASONS_BY_FAULT.items() for reason in reasons}
)


def normalize_finish_reason(reason: object) -> str:
    """Return `reason` in lower case, without Gemini's detail ("content_filter: OTHER") or its SDK's enum name."""
    return str(reason or "").partition(":")[0].strip().lower().removeprefix("finishreason.")
