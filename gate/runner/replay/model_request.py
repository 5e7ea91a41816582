"""A program's request to a model: its validation, its hash, and where it differs from another."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from hashlib import sha256
from typing import Any

import msgspec

from gate.core.errors import InputError
from gate.core.json_values import ABSENT
from gate.providers.base import get_string, parse_body
from gate.providers.endpoints import ApiFormat
from gate.runner.replay.server import ProxyRequest

EMBEDDINGS_PATH = "embeddings"
API_FORMAT_BY_PATH: Mapping[str, ApiFormat] = frozendict(
    {
        "chat/completions": "openai-chat",
        "responses": "openai-responses",
        "messages": "anthropic",
        EMBEDDINGS_PATH: "openai-chat",
    }
)
# These select an API's behavior. Other headers, such as credentials and cache controls, are not forwarded.
_FORWARDED_HEADERS = ("anthropic-version", "anthropic-beta", "openai-beta")
# With these, the reply depends on the server's state, or arrives from another path.
_STATEFUL_FIELDS = ("conversation", "background")
# A field with this value, or null, equals an omitted one. The defaults of `temperature` and `top_p` vary by server.
_DEFAULTS: Mapping[str, Any] = frozendict(
    stream=False,
    background=False,
    logprobs=False,
    n=1,
    frequency_penalty=0,
    presence_penalty=0,
    logit_bias={},
    stop=[],
    stop_sequences=[],
    tools=[],
    tool_choice="auto",
    parallel_tool_calls=True,
    metadata={},
)


def _sort_keys(data: Any, *, is_ordered: bool = False) -> Any:
    """Sort every object's keys, except a JSON Schema's `properties`: a model generates those in their order."""
    if isinstance(data, dict):
        keys = data if is_ordered else sorted(data)
        return {key: _sort_keys(data[key], is_ordered=key == "properties") for key in keys}
    return [_sort_keys(item) for item in data] if isinstance(data, list) else data


def _remove_defaults(body: dict[str, Any]) -> dict[str, Any]:
    """Also convert each whole float, such as a `temperature` of 0.0, to an integer."""
    return {
        key: int(value) if isinstance(value, float) and value.is_integer() else value
        for key, value in body.items()
        if value not in (None, _DEFAULTS.get(key))
    }


def hash_value(value: Any, length: int) -> str:
    return sha256(msgspec.json.encode(value)).hexdigest()[:length]


class ModelRequest:
    def __init__(self, request: ProxyRequest) -> None:
        """Raise ValueError if the body is invalid, and InputError if the request could not be replayed."""
        self.path, self.api_format = request.path, API_FORMAT_BY_PATH[request.path]
        self.headers = {name: request.headers[name] for name in _FORWARDED_HEADERS if name in request.headers}
        self.body: dict[str, Any] = parse_body(request.content)
        if not (model := get_string(self.body, "model")):
            raise ValueError("the request's body must be a JSON object with a `model`")
        if field := next((field for field in _STATEFUL_FIELDS if self.body.get(field)), None):
            cause = f"the program's request sets `{field}`, so its reply cannot be replayed"
            raise InputError(cause, "Send the whole conversation in each request and await it, or omit --replay.")
        self.model = model
        self.sorted_body: dict[str, Any] = _sort_keys(_remove_defaults(self.body))
        self.hash = hash_value([self.path, self.headers, self.sorted_body], 16)

    @cached_property
    def parts(self) -> dict[str, Any]:
        """Each field and each item of a list, such as `messages[2]`, by its location."""
        parts: dict[str, Any] = {"the path": self.path, "the headers": self.headers}
        for key, value in self.sorted_body.items():
            items = enumerate(value) if isinstance(value, list) else ()
            parts |= {f"{key}[{index}]": item for index, item in items} or {key: value}
        return parts

    @cached_property
    def part_hashes(self) -> dict[str, str]:
        return {location: hash_value(value, 6) for location, value in self.parts.items()}


def iter_differences(left: Any, right: Any, location: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Yield the location and both values of each leaf at which the JSON values `left` and `right` differ."""
    if isinstance(left, dict) and isinstance(right, dict):
        for key in left | right:
            yield from iter_differences(left.get(key, ABSENT), right.get(key, ABSENT), f"{location}.{key}".lstrip("."))
    elif isinstance(left, list) and isinstance(right, list) and len(left) == len(right):
        for index, pair in enumerate(zip(left, right, strict=True)):
            yield from iter_differences(*pair, location=f"{location}[{index}]")
    elif left != right:
        yield location, left, right
