"""Keep credentials, and the request's own text, out of a stored response."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from gate.core.redaction import SecretMask
from gate.runner.replay.model_request import ModelRequest
from gate.runner.replay.stored_calls import StoredCall

_REFERENCE_KEY = "$request"

type _Slot = tuple[Any, Any]  # a JSON container, and a key or an index in it


def _iter_string_slots(data: Any, path: tuple[object, ...] = ()) -> Iterator[tuple[tuple[object, ...], _Slot]]:
    """Yield the slot of each string in `data` with its path, which has a delta's `index` and omits list indexes."""
    if isinstance(data, dict):
        path = (*path, str(data.get("index")), str(data.get("output_index")))
    for key, value in data.items() if isinstance(data, dict) else enumerate(data):
        value_path = (*path, key) if isinstance(data, dict) else path
        if isinstance(value, str):
            yield value_path, (data, key)
        elif isinstance(value, dict | list):
            yield from _iter_string_slots(value, value_path)


def _group_fragments(call: StoredCall) -> list[list[_Slot]]:
    """Group the strings that a client concatenates, such as the deltas of one streamed text."""
    groups = defaultdict(list)
    for path, slot in _iter_string_slots([call.body, *(event.data for event in call.events or ())]):
        groups[path].append(slot)
    return list(groups.values())


def list_texts(call: StoredCall) -> list[str]:
    return ["".join(container[key] for container, key in slots) for slots in _group_fragments(call)]


def mask_fragments(call: StoredCall, mask: SecretMask) -> None:
    """Mask the secrets in `call` that span several strings. The first of those strings receives the whole text."""
    for slots in _group_fragments(call) if mask.secrets else ():
        text = "".join(container[key] for container, key in slots)
        if (masked_text := mask(text)) != text:
            for index, (container, key) in enumerate(slots):
                container[key] = "" if index else masked_text


def _iter_echoable_values(data: Any) -> Iterator[Any]:
    if data and isinstance(data, str | dict | list):
        yield data
        for item in data.values() if isinstance(data, dict) else data if isinstance(data, list) else ():
            yield from _iter_echoable_values(item)


def _list_echoable_values(request: ModelRequest) -> list[Any]:
    """Equal requests give equal lists."""
    return [*_iter_echoable_values(value) for key, value in request.sorted_body.items() if key != "input"]


def _map_settings(call: StoredCall, convert: Callable[[Any], Any]) -> StoredCall:
    """Return `call` with `convert` applied to each field of its response objects, except the model's `output`."""

    def convert_response(response: Any) -> Any:
        if not isinstance(response, dict):
            return response
        return {key: value if key == "output" else convert(value) for key, value in response.items()}

    events = call.events and [
        msgspec.structs.replace(event, data=event.data | {"response": convert_response(event.data["response"])})
        if isinstance(event.data, dict) and "response" in event.data
        else event
        for event in call.events
    ]
    return msgspec.structs.replace(call, body=convert_response(call.body), events=events)


def _map_items(data: Any, convert: Callable[[Any], Any]) -> Any:
    if isinstance(data, dict):
        return {key: convert(value) for key, value in data.items()}
    return list(map(convert, data)) if isinstance(data, list) else data


def remove_echoes(call: StoredCall, request: ModelRequest) -> StoredCall:
    """Replace what the Responses API repeats from `request`, such as `instructions` and `tools`, with references."""
    if request.api_format != "openai-responses":
        return call
    values = _list_echoable_values(request)
    indexes = {msgspec.json.encode(value, order="sorted"): index for index, value in enumerate(values)}

    def replace_value(value: Any) -> Any:
        index = indexes.get(msgspec.json.encode(value, order="sorted"))
        return _map_items(value, replace_value) if index is None else {_REFERENCE_KEY: index}

    return _map_settings(call, replace_value)


def restore_echoes(call: StoredCall, request: ModelRequest) -> StoredCall:
    if request.api_format != "openai-responses":
        return call
    values = _list_echoable_values(request)

    def restore_value(value: Any) -> Any:
        is_reference = isinstance(value, dict) and value.keys() == {_REFERENCE_KEY}
        return values[value[_REFERENCE_KEY]] if is_reference else _map_items(value, restore_value)

    return _map_settings(call, restore_value)
