"""Serve the requests of one running trial: from its stored draw where that has the response, and otherwise live."""

import threading
from collections import Counter
from time import monotonic
from typing import NamedTuple

import msgspec

from gate.config.pins import is_served_inside_pin
from gate.core.text import format_list
from gate.core.trial import Trial
from gate.providers.base import CallError, ErrorKind, RequestListener
from gate.providers.streams import encode_events
from gate.runner.replay.draw_pool import DrawPool, LoadedDraw, Selection, SourcedCall
from gate.runner.replay.model_request import API_FORMAT_BY_PATH, ModelRequest
from gate.runner.replay.reordering import compute_unordered_hash
from gate.runner.replay.response_filters import restore_echoes
from gate.runner.replay.server import ProxyRequest, ProxyResponse
from gate.runner.replay.stored_calls import StoredCall
from gate.runner.replay.upstream import RejectedError, Upstream

_ENDED_MESSAGE = "the trial has ended"


class ServedCall(NamedTuple):
    call: StoredCall
    request: ModelRequest
    source_id: str | None  # the trial whose response was replayed; None for a live call
    cost_usd: float | None  # as reported, or else at the policy's prices


class _TrialEndedError(Exception):
    """The program no longer awaits the call."""


class ReorderingError(Exception):
    """The trial needs a live call after a response to a reordered request, so it must restart without that response."""


def _encode_response(call: StoredCall) -> ProxyResponse:
    if call.events is None:
        return ProxyResponse(call.status, msgspec.json.encode(call.body))
    return ProxyResponse(call.status, encode_events(call.events), "text/event-stream")


class TrialSession(RequestListener):
    """Thread-safe, because a program can make calls in parallel."""

    def __init__(
        self,
        trial: Trial,
        draws: list[LoadedDraw],
        pool: DrawPool,
        upstream: Upstream,
        listener: RequestListener,
        selection: Selection | None = None,
    ) -> None:
        """`selection` is that of an earlier session of `trial`. With it, only equal requests replay."""
        self._trial, self.draws, self._pool, self.upstream, self._listener = trial, draws, pool, upstream, listener
        self.requests: list[ModelRequest] = []
        self.served_calls: list[ServedCall] = []
        self.unsupported_targets: list[str] = []
        self.first_requests: set[str] = set()  # the hashes of the requests before the first response
        self.selection, self._allows_reordering = selection, selection is None
        self.has_race = self.is_reordered = False
        self.error: Exception | None = None  # decides the trial, whatever the program then prints
        self.rejection: CallError | None = None  # of the latest call, if the endpoint rejected it
        self._condition, self._start_time = threading.Condition(), monotonic()
        self._occurrences, self._live_counts = Counter[str](), Counter[str]()  # the latter are of calls in flight
        self._in_flight_count, self._has_responded, self._is_closed = 0, False, False

    def notify_start(self) -> None:
        if self._is_closed:
            raise _TrialEndedError
        self._listener.notify_start()

    def notify_retry(self, error: CallError) -> None:
        if self._is_closed:
            raise _TrialEndedError
        self._listener.notify_retry(error)

    def close(self, *, should_wait: bool) -> None:
        """Send no further request. With `should_wait`, wait for the calls in flight, so that their cost is known."""
        with self._condition:
            self._is_closed = True
            self._condition.wait_for(lambda: not (should_wait and self._in_flight_count))

    def handle_request(self, request: ProxyRequest) -> ProxyResponse:
        if request.method != "POST" or request.path not in API_FORMAT_BY_PATH:
            self.unsupported_targets.append(f"{request.method} /{request.path}")
            paths = format_list([f"/{path}" for path in API_FORMAT_BY_PATH], len(API_FORMAT_BY_PATH))
            return ProxyResponse.from_error(404, f"--replay forwards only POST requests to {paths}")
        with self._condition:
            if self.error or self._is_closed:
                return ProxyResponse.from_error(503, _ENDED_MESSAGE)
            self._in_flight_count += 1
        try:
            return self._serve_request(request)
        except Exception as error:  # the trial's own thread raises it
            with self._condition:
                self.error = self.error or (None if self._is_closed else error)
            return ProxyResponse.from_error(502, error.message if isinstance(error, CallError) else _ENDED_MESSAGE)
        finally:
            with self._condition:
                self._in_flight_count, self._has_responded = self._in_flight_count - 1, True
                self._condition.notify_all()

    def _serve_request(self, proxy_request: ProxyRequest) -> ProxyResponse:
        try:
            request = ModelRequest(proxy_request)
        except ValueError as error:
            return ProxyResponse.from_error(400, str(error))
        with self._condition:
            index, occurrence = len(self.requests), self._occurrences[request.hash]
            self.requests.append(request)
            self._occurrences[request.hash] += 1
            if not self._has_responded:
                self.first_requests.add(request.hash)
                self.selection = self.selection or self._pool.take_draw(self.draws, request.hash)
            unordered_hash = compute_unordered_hash(request, [served.call for served in self.served_calls])
            stored = self._find_stored_call(request, occurrence, unordered_hash)
        try:
            call, source_id = stored or (self._forward_request(request, index, occurrence, unordered_hash), None)
        except RejectedError as error:
            self.rejection = CallError(error.kind, error.message)
            return _encode_response(error.call)
        cost_usd, prices = call.cost_usd, self.upstream.get_prices(request.model)
        cost_usd = prices.compute_cost(call.tokens_in, call.tokens_out) if cost_usd is None else cost_usd
        self._listener.notify_cost(request.model, 0.0 if stored else cost_usd)
        if not self._is_inside_pin(request, call):
            cause = f"the endpoint ignores the pin: it was served by {call.provider}, which is not evidence"
            raise CallError(ErrorKind.OUTSIDE_PIN, cause)
        self.served_calls.append(ServedCall(call, request, source_id, cost_usd))
        self.rejection = None
        return _encode_response(restore_echoes(call, request))

    def _find_stored_call(
        self, request: ModelRequest, occurrence: int, unordered_hash: str | None
    ) -> SourcedCall | None:
        """Return None if the call must be live. A trial never combines live calls with a reordered request."""
        if loaded := self.selection.loaded if self.selection else None:
            stored = loaded.calls.get((request.hash, occurrence))
            if not stored and unordered_hash and self._allows_reordering:
                stored = loaded.find_reordered_call(unordered_hash, occurrence)
            if stored and self._is_inside_pin(request, stored.call):
                self.is_reordered |= stored.call.request != request.hash
                self.has_race |= self.is_reordered or (occurrence > 0 and any(t.has_race for t in loaded.draw.trials))
                return stored
        if self.is_reordered:
            raise ReorderingError
        self._allows_reordering = False
        return None

    def _forward_request(
        self, request: ModelRequest, index: int, occurrence: int, unordered_hash: str | None
    ) -> StoredCall:
        with self._condition:
            self.has_race |= self._live_counts[request.hash] > 0
            self._live_counts[request.hash] += 1
        try:
            call = self.upstream.forward_request(request, self)
        except CallError as error:
            if error.cost_usd is not None:
                self._listener.notify_cost(request.model, error.cost_usd)
                error.cost_usd = None
            raise
        finally:
            with self._condition:
                self._live_counts[request.hash] -= 1
        call.index, call.occurrence, call.unordered_request = index, occurrence, unordered_hash
        call.start_ms = round((monotonic() - self._start_time) * 1000 - call.duration_ms, 1)
        return call

    def _is_inside_pin(self, request: ModelRequest, call: StoredCall) -> bool:
        candidate, served_trial = self.upstream.candidate, msgspec.structs.replace(self._trial, provider=call.provider)
        return request.model != candidate.model or is_served_inside_pin(candidate.provider, served_trial)
