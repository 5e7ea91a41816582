"""Forward a program's request to the mode's endpoint, and turn the response into a StoredCall."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import msgspec

from gate.config.policy import Candidate, Mode
from gate.core.errors import InputError
from gate.core.json_values import get_by_path, iter_strings, map_strings
from gate.core.text import format_list
from gate.providers.base import CallError, ErrorKind, HttpRequest, Provider, Reply, RequestListener, parse_body
from gate.providers.caching import LITELLM_NO_CACHE_FIELDS, is_litellm_response, reject_cache_hit
from gate.providers.openai import encode_pin
from gate.providers.registry import create_provider
from gate.providers.streams import Event, assemble_stream, parse_events
from gate.providers.usage import parse_reported_cost, parse_token_count
from gate.runner.model_target import Model
from gate.runner.replay.model_request import API_FORMAT_BY_PATH, EMBEDDINGS_PATH, ModelRequest
from gate.runner.replay.response_filters import list_texts, mask_fragments, remove_echoes
from gate.runner.replay.stored_calls import StoredCall


class RejectedError(CallError):
    """The endpoint rejected one request. The program receives `call`, and may recover."""

    def __init__(self, error: CallError, call: StoredCall) -> None:
        super().__init__(error.kind, error.message)
        self.call, self.cost_usd = call, error.cost_usd


class Upstream:
    def __init__(self, model: Model, mode: Mode) -> None:
        self._client, self._catalog, self._mode = model.client, model.catalog, mode
        self.candidate, self.redactor, endpoint = model.candidate, model.client.redactor, model.client.endpoint
        if endpoint.api_format not in API_FORMAT_BY_PATH.values():
            cause = f"--replay cannot forward requests in the API format {endpoint.api_format}"
            raise InputError(cause, "Set GATE_BASE_URL and GATE_API_KEY to an OpenAI-compatible endpoint.")
        formats = API_FORMAT_BY_PATH.values()
        self._providers = {name: create_provider(replace(endpoint, api_format=name)) for name in formats}
        self._is_litellm = False

    def get_prices(self, model: str) -> Candidate:
        return self._mode.get_candidate(model)

    def _build_request(self, request: ModelRequest) -> HttpRequest:
        body = request.body | (LITELLM_NO_CACHE_FIELDS if self._is_litellm else {})
        if request.model == self.candidate.model and (pin := self.candidate.provider):
            if request.api_format == "openai-chat" and (fields := encode_pin(pin)):
                preferences = body.get("provider")
                body["provider"] = (preferences if isinstance(preferences, dict) else {}) | fields
            elif pin.model_dump(exclude_defaults=True):
                cause = f"the program calls {request.model} on /{request.path}, which has no provider pins"
                raise InputError(cause, "Remove the model's `provider`, or call /chat/completions.")
        if _lacks_stream_usage(request):
            body["stream_options"] = {"include_usage": True}
        headers = {**request.headers, **self._providers[request.api_format].headers}
        return HttpRequest(request.path, headers, msgspec.json.encode(body))

    def forward_request(self, request: ModelRequest, listener: RequestListener) -> StoredCall:
        """Return the response, which may be a fault of the model. Raise CallError once no retry can help."""
        call = StoredCall(request=request.hash, part_hashes=request.part_hashes)

        def parse_response(status: int, headers: Mapping[str, str], content: bytes) -> Reply:
            self._is_litellm |= is_litellm_response(headers)
            return _read_response(self._providers[request.api_format], request, call, status, headers, content)

        try:
            reply = self._client.send_request(
                request.model, lambda: self._build_request(request), parse_response, listener
            )
        except CallError as error:
            if error.kind is ErrorKind.REJECTED and call.status >= 400:
                raise RejectedError(error, self._reduce_error(call, error.message)) from None
            raise
        if reply.raw_message is None:
            self._reduce_error(call, reply.detail or "")
        self._add_usage(call, request, reply)
        self._mask_credentials(call, request, reply)
        call = remove_echoes(call, request)
        if variables := self.redactor.find_secret_variables("\0".join(list_texts(call))):
            raise CallError(ErrorKind.SECRET_IN_OUTPUT, f"a response contains the value of {format_list(variables)}")
        return call

    def _reduce_error(self, call: StoredCall, message: str) -> StoredCall:
        """Retain only the type and the code of the error in `call`: its other fields can quote the request."""
        error = get_by_path(call.body, "error")
        fields = {key: value for key in ("type", "code") if isinstance(value := get_by_path(error, key), str | int)}
        fields = map_strings(fields, self.redactor.redact_error)
        call.status, call.body, call.events = max(call.status, 400), {"error": {"message": message, **fields}}, None
        return call

    def _add_usage(self, call: StoredCall, request: ModelRequest, reply: Reply) -> None:
        prices = self.get_prices(request.model)
        call.cost_usd, call.tokens_in, call.tokens_out = reply.cost_usd, reply.tokens_in, reply.tokens_out
        if reply.raw_message is None:
            call.cost_usd, call.tokens_in, call.tokens_out = reply.cost_usd or 0.0, 0, 0  # an error has no usage
        elif call.cost_usd is None and (prices.price_in is None or prices.price_out is None):
            call.cost_usd = self._catalog.compute_cost(request.model, reply)
        call.duration_ms, call.fault, call.routed = reply.latency_ms, reply.fault, reply.routed
        call.served_model = None if reply.model == request.model else reply.model
        call.provider = self._catalog.get_provider_slug(reply.provider)

    def _mask_credentials(self, call: StoredCall, request: ModelRequest, reply: Reply) -> None:
        mask = self._client.mask_credentials
        call.is_masked = any(mask(text) != text for text in iter_strings([reply.text, reply.raw_message]))
        call.body = map_strings(call.body, mask, mask)
        call.events = call.events and [
            Event(mask(event.name), map_strings(event.data, mask, mask))
            for event in call.events
            if not (_lacks_stream_usage(request) and _has_only_usage(event.data))
        ]
        mask_fragments(call, mask)


def _lacks_stream_usage(request: ModelRequest) -> bool:
    """A chat stream reports its usage only on request. The proxy then requests it, and removes the extra chunk."""
    return (
        request.path == "chat/completions" and bool(request.body.get("stream")) and "stream_options" not in request.body
    )


def _has_only_usage(chunk: Any) -> bool:
    return isinstance(chunk, dict) and bool(chunk.get("usage")) and not chunk.get("choices")


def _read_response(
    provider: Provider, request: ModelRequest, call: StoredCall, status: int, headers: Mapping[str, str], content: bytes
) -> Reply:
    """Store the response in `call`, and return it as a reply. Raise CallError for a failure or a cache hit."""
    call.status, call.body, call.events = status, None, None
    if status < 300:
        reject_cache_hit(headers)
        if "text/event-stream" in headers.get("content-type", ""):
            call.events = parse_events(content)
            return provider.parse_response(status, headers, assemble_stream(request.api_format, call.events))
    call.body = parse_body(content)
    if request.path == EMBEDDINGS_PATH and status < 300 and isinstance(get_by_path(call.body, "data"), list):
        usage = get_by_path(call.body, "usage")
        cost_usd, token_count = parse_reported_cost(usage, headers), parse_token_count(usage, "prompt_tokens")
        return Reply(raw_message={}, text="", cost_usd=cost_usd, tokens_in=token_count, tokens_out=0)
    return provider.parse_response(status, headers, content)
