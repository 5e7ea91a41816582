"""Read OpenTelemetry GenAI spans, as OTLP JSON or as a flat list."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

from gate.core.errors import InvalidValueError
from gate.core.json_values import get_by_path
from gate.formats.recorded_calls import (
    ParsedField,
    RecordedCall,
    build_format_error,
    get_result_id,
    is_result_type,
    join_calls,
    parse_call,
    parse_embedded_json,
)
from gate.formats.tool_results import read_result_text
from gate.formats.transcript_steps import parse_steps

_SPAN_KEYS = frozenset({"resourceSpans", "attributes", "spanId", "span_id", "traceId", "startTimeUnixNano"})
_TOOL_OPERATION = "execute_tool"
_MODEL_SOURCES = ("request", "response")


class _Span(NamedTuple):
    name: str
    trace_id: str
    start_ns: int
    end_ns: int
    attributes: dict[str, Any]

    @property
    def is_tool(self) -> bool:
        operation = self.attributes.get("gen_ai.operation.name") or self.name.partition(" ")[0]
        return operation == _TOOL_OPERATION or "gen_ai.tool.name" in self.attributes


def is_span(step: Any) -> bool:
    return isinstance(step, dict) and not _SPAN_KEYS.isdisjoint(step)


def _get_objects(parent: Any, key: str) -> list[dict[str, Any]]:
    children = parent.get(key, []) if isinstance(parent, dict) else None
    if not isinstance(children, list) or not all(isinstance(child, dict) for child in children):
        raise build_format_error(f"the parent of `{key}`", parent)
    return children


def _decode_value(wrapper: Any) -> Any:
    """Decode `wrapper`, an OTLP AnyValue: an object whose only key is the value's type. Integers are strings."""
    if not isinstance(wrapper, dict) or len(wrapper) != 1:
        return wrapper or None
    [(value_type, value)] = wrapper.items()
    if value_type == "arrayValue":
        return [_decode_value(item) for item in _get_objects(value, "values")]
    if value_type == "kvlistValue":
        return _decode_pairs(value, "values")
    return parse_embedded_json(value) if value_type == "intValue" else value


def _decode_pairs(parent: Any, key: str) -> dict[str, Any]:
    return {str(pair.get("key")): _decode_value(pair.get("value")) for pair in _get_objects(parent, key)}


def _parse_time_ns(span: dict[str, Any], prefix: str) -> int:
    time = span.get(f"{prefix}TimeUnixNano") or span.get(f"{prefix}_time_unix_nano") or span.get(f"{prefix}_time") or 0
    with suppress(ValueError, TypeError, OverflowError):
        return int(time)
    with suppress(ValueError, TypeError, OverflowError):
        return int(datetime.fromisoformat(str(time)).timestamp() * 1e9)
    raise InvalidValueError(f"a span's {prefix} time is not a timestamp", "Write it in nanoseconds, or as ISO 8601.")


def _iter_spans(steps: list[Any]) -> Iterator[_Span]:
    for step in steps:
        if not is_span(step):
            raise build_format_error("a step in a list of spans", step)
        resources = _get_objects(step, "resourceSpans")
        scopes = [scope for resource in resources for scope in _get_objects(resource, "scopeSpans")]
        for span in [span for scope in scopes for span in _get_objects(scope, "spans")] if scopes else [step]:
            if span.get("children"):
                raise build_format_error("a span with `children`", span)
            if not isinstance(attributes := span.get("attributes"), dict):
                attributes = _decode_pairs(span, "attributes")
            trace_id = span.get("traceId") or span.get("trace_id") or get_by_path(span, "context.trace_id")
            start_ns, end_ns = _parse_time_ns(span, "start"), _parse_time_ns(span, "end")
            yield _Span(str(span.get("name", "")), str(trace_id), start_ns, end_ns, attributes)


def _parse_tool_span(span: _Span) -> RecordedCall:
    attributes = span.attributes
    name = attributes.get("gen_ai.tool.name") or span.name.removeprefix(_TOOL_OPERATION)
    item = {
        "name": name,
        "args": attributes.get("gen_ai.tool.call.arguments"),
        "id": attributes.get("gen_ai.tool.call.id"),
        "result": attributes.get("gen_ai.tool.call.result"),
        "error": attributes.get("error.type"),
    }
    return parse_call(item, None)._replace(start_ns=span.start_ns, end_ns=span.end_ns, trace_id=span.trace_id)


def _iter_replies(spans: list[_Span]) -> Iterator[tuple[_Span, ParsedField]]:
    for span in spans:
        if messages := parse_embedded_json(span.attributes.get("gen_ai.output.messages") or None):
            yield span, parse_steps(messages if isinstance(messages, list) else [messages], "gen_ai.output.messages")


def _list_requested_calls(replies: list[tuple[_Span, ParsedField]]) -> list[RecordedCall]:
    """Return the calls in `replies`, which are sorted by end time. A call is timed at the end of its first reply."""
    requested_calls: list[RecordedCall] = []
    for span, reply in replies:
        # An agent's span repeats the calls of the spans inside it.
        known_calls = [call for call in requested_calls if call.id or call.start_ns > span.start_ns]
        for call in join_calls(known_calls, reply.calls or ())[1]:
            # One nanosecond for each turn keeps the turns of one reply in order, and makes its parallel calls overlap.
            start_ns = span.end_ns + (call.turn or 0)
            requested_calls.append(call._replace(trace_id=span.trace_id, start_ns=start_ns, end_ns=start_ns + 1))
    return requested_calls


def _add_input_results(calls: list[RecordedCall], spans: list[_Span]) -> list[RecordedCall]:
    """Give each call that has no result the one that a later request sent under its id, if the id is unique."""
    inputs = (parse_embedded_json(span.attributes.get("gen_ai.input.messages")) for span in spans)
    messages = [*value for value in inputs if isinstance(value, list)]
    parts = [*message["parts"] for message in messages if isinstance(get_by_path(message, "parts"), list)]
    results = (part for part in parts if is_result_type(get_by_path(part, "type")))
    id_counts = Counter(call.id for call in calls if call.id)
    texts = {
        call_id: read_result_text(part) for part in results if id_counts[call_id := get_result_id(part) or ""] == 1
    }
    return [call._replace(result=texts.get(call.id or "")) if call.result is None else call for call in calls]


def _assign_turns(calls: list[RecordedCall], trace_ids: list[str]) -> Iterator[RecordedCall]:
    """Yield `calls` by trace, in the order of `trace_ids`, and by start time. Calls that overlap share a turn."""
    trace_ranks = {trace_id: rank for rank, trace_id in enumerate(dict.fromkeys(trace_ids))}
    turn, trace_id, turn_end_ns = -1, "", 0
    for call in sorted(calls, key=lambda call: (trace_ranks[call.trace_id], call.start_ns)):
        if call.trace_id != trace_id or call.start_ns >= turn_end_ns:
            turn, trace_id, turn_end_ns = turn + 1, call.trace_id, 0
        turn_end_ns = max(turn_end_ns, call.end_ns)
        yield call._replace(turn=turn)


def _get_answer(span: _Span, reply: ParsedField, executed_calls: list[RecordedCall]) -> str | None:
    """Return the text of the last `reply`, or None if it requested a call that ran afterwards."""
    later_names = {call.name for call in executed_calls if call.start_ns >= span.end_ns}
    return None if any(call.name in later_names for call in reply.calls or ()) else reply.output


def list_reply_fields(steps: list[Any]) -> list[dict[str, Any]]:
    """Return the model and the finish reason of each span, in the order of their end times."""
    replies: list[dict[str, Any]] = []
    for span in sorted(_iter_spans(steps), key=lambda span: (span.end_ns, -span.start_ns)):
        attributes = span.attributes
        reasons = attributes.get("gen_ai.response.finish_reasons")
        reasons = parse_embedded_json(reasons) if reasons else None
        messages = parse_embedded_json(attributes.get("gen_ai.output.messages"))
        reason = get_by_path(messages[-1], "finish_reason") if isinstance(messages, list) and messages else None
        if not isinstance(reason, str):
            reason = reasons[-1] if isinstance(reasons, list) and reasons else reasons
        # An enclosing span with no finish reason must not hide that of the last model call.
        reason = reason or (replies[-1]["finish_reason"] if replies else None)
        replies += [{"model": attributes.get(f"gen_ai.{key}.model"), "finish_reason": reason} for key in _MODEL_SOURCES]
    return replies


def parse_trace(steps: list[Any]) -> ParsedField:
    # Exporters write a span when it ends, so file order is not call order.
    spans = sorted(_iter_spans(steps), key=lambda span: span.start_ns)
    if not any(span.is_tool or "gen_ai.operation.name" in span.attributes for span in spans):
        raise InvalidValueError("the spans have no `gen_ai.operation.name`", "Use OpenTelemetry's GenAI conventions.")
    # Of two spans that end together, the inner one comes first.
    replies = sorted(_iter_replies(spans), key=lambda pair: (pair[0].end_ns, -pair[0].start_ns))
    executed_calls = [_parse_tool_span(span) for span in spans if span.is_tool]
    # A call that the model requested counts even if no span records its execution.
    executed_calls, unexecuted_calls = join_calls(executed_calls, _list_requested_calls(replies))
    calls = _add_input_results(executed_calls + unexecuted_calls, spans)
    calls = list(_assign_turns(calls, [span.trace_id for span in spans]))
    output = _get_answer(*replies[-1], executed_calls) if replies else None
    finish_reasons = " ".join(str(span.attributes.get("gen_ai.response.finish_reasons", "")) for span in spans).strip()
    has_agent = any(span.attributes.get("gen_ai.operation.name") == "invoke_agent" for span in spans)
    # Without tool spans, the trajectory is empty only given evidence that tools were traced or were not requested.
    is_known = calls or ("tool" not in finish_reasons and (replies or finish_reasons or has_agent))
    return ParsedField(output, calls if is_known else None)
