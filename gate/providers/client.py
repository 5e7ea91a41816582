"""A thread-safe client for one endpoint, with retries and adaptive rate limiting."""

import random
import threading
from collections.abc import Callable, Mapping
from math import inf
from time import monotonic, sleep
from typing import Any

from gate.core.json_values import map_strings
from gate.core.redaction import Redactor, build_credential_mask
from gate.files.background import BackgroundCall
from gate.providers import base
from gate.providers.base import CallError, ChatRequest, ErrorKind, HttpRequest, Provider, Reply, RequestListener
from gate.providers.endpoints import Endpoint
from gate.providers.transport import Transport
from gate.providers.usage import clear_unreported_usage
lazy from gate.providers.http_errors import add_path_hint

DEFAULT_TIMEOUT = 120.0
_LOOKUP_TIMEOUT = 5.0
_MAX_WAIT_SECONDS = 60.0
_MAX_ATTEMPTS = {
    ErrorKind.TRANSIENT: 7,
    ErrorKind.UNREACHABLE: 5,
    ErrorKind.TIMEOUT: 2,
    ErrorKind.EMPTY: 2,
    ErrorKind.THROTTLED: 30,
}
# Consecutive backoffs with no success. Eleven outlast a per-minute rate limit; six take about five seconds.
_MAX_BACKOFFS, _MAX_BACKOFFS_BEFORE_FIRST_SUCCESS = 11, 6

type ResponseParser = Callable[[int, Mapping[str, str], bytes], Reply]  # takes the status, the headers and the body


def _compute_backoff(retry_index: int, retry_after: float | None, max_seconds: float) -> float:
    """Return a delay in seconds: at least `retry_after`, and jittered so that threads do not retry together."""
    if retry_after is not None:
        return retry_after * random.uniform(1, 1.1)
    return min(0.1 * 2.0**retry_index, max_seconds) * random.uniform(0.5, 1)


class _Throttle:
    """The concurrency limit of one model. Each backoff halves it, and each round of successes adds one."""

    def __init__(self) -> None:
        self._condition = threading.Condition()
        self._limit, self._in_flight = inf, 0
        self._first_backoff_at = self._last_backoff_at = self._resume_at = -inf
        self._backoff_count, self._max_backoff_count = 0, _MAX_BACKOFFS_BEFORE_FIRST_SUCCESS

    def __enter__(self) -> None:
        with self._condition:
            while (delay := self._resume_at - monotonic()) > 0 or self._in_flight + 1 > self._limit:
                self._condition.wait(delay if delay > 0 else None)
            self._in_flight += 1

    def __exit__(self, *_: object) -> None:
        with self._condition:
            self._in_flight -= 1
            self._condition.notify_all()

    def record_success(self) -> None:
        with self._condition:
            self._limit += 1 / self._limit
            self._backoff_count, self._max_backoff_count = 0, _MAX_BACKOFFS

    def record_rate_limit(self, sent_at: float, retry_after: float | None) -> bool:
        """Back off after a 429 response to the request sent at `sent_at`. Return whether to retry that request."""
        with self._condition:
            now = monotonic()
            if not self._backoff_count:
                self._first_backoff_at = now
            max_wait_seconds = min(_MAX_WAIT_SECONDS, self._first_backoff_at + 2 * _MAX_WAIT_SECONDS - now)
            if self._backoff_count >= self._max_backoff_count or (retry_after or 0) > max_wait_seconds:
                return False
            # A request that was already in flight at the last backoff does not reflect the new limit.
            if sent_at > self._last_backoff_at:
                self._limit = max(1.0, min(self._limit, self._in_flight) / 2)
                # After one `retry_after` has proved too short, use exponential backoff.
                delay = _compute_backoff(self._backoff_count, None if self._backoff_count else retry_after, 20)
                self._last_backoff_at, self._resume_at = now, max(self._resume_at, now + delay)
                self._backoff_count += 1
            self._resume_at = max(self._resume_at, now + (retry_after or 0))
            return True


class Client:
    def __init__(self, endpoint: Endpoint, provider: Provider, redactor: Redactor, timeout: float) -> None:
        """`timeout` is the wall-clock limit of one HTTP request, in seconds."""
        self.endpoint, self.provider, self.redactor, self._timeout = endpoint, provider, redactor, timeout
        self.mask_credentials = build_credential_mask(endpoint.key, endpoint.base_url)
        self._transport = Transport(endpoint)
        self._throttles: dict[str, _Throttle] = {}

    def send_chat(self, request: ChatRequest, listener: RequestListener) -> Reply:
        provider, model = self.provider, request.candidate.model
        return self.send_request(model, lambda: provider.build_request(request), provider.parse_response, listener)

    def send_request(
        self,
        model: str,
        build_request: Callable[[], HttpRequest],
        parse_response: ResponseParser,
        listener: RequestListener,
    ) -> Reply:
        """Return the reply of `model`. Raise CallError, with a redacted message, once no retry can help."""
        http_request = build_request()
        throttle = self._throttles.get(model) or self._throttles.setdefault(model, _Throttle())
        error_kinds: list[ErrorKind] = []
        total_delay = 0.0
        while True:
            with throttle:
                listener.notify_start()
                sent_at = monotonic()
                try:
                    reply = self._send_once(http_request, parse_response, sent_at)
                except CallError as error:
                    error_kinds.append(error.kind)
                    delay = _compute_retry_delay(error, error_kinds.count(error.kind), throttle, sent_at)
                    if error.kind is ErrorKind.CACHED:
                        # The response may have told the provider how to bypass the cache.
                        cached_request, http_request = http_request, build_request()
                        delay = None if http_request == cached_request else 0.0
                    if delay is None or (total_delay := total_delay + delay) > 1.1 * _MAX_WAIT_SECONDS:
                        raise
                    listener.notify_retry(error)
                else:
                    throttle.record_success()
                    return reply
            sleep(delay)

    def _send_once(self, request: HttpRequest, parse_response: ResponseParser, sent_at: float) -> Reply:
        try:
            response = self._transport.send_request(request, self._timeout)
            latency = monotonic() - sent_at
            reply = parse_response(*response)
        except CallError as error:
            if not (fault := base.FAULT_BY_ERROR_KIND.get(error.kind)):
                error.message = self.redactor.redact_error(add_path_hint(error, self.endpoint.base_url))
                error.args = (error.message,)
                raise
            reply = Reply(raw_message=None, text="", fault=fault, detail=error.message, cost_usd=error.cost_usd)
        clear_unreported_usage(reply)
        if not reply.fault and (reply.tokens_out or 0) >= (request.token_limit or inf):
            reply.fault = "truncated"
        reply.latency_ms = round(latency * 1000, 1)
        reply.detail = reply.detail and self.redactor.redact_error(reply.detail)
        reply.routed |= self.endpoint.is_router
        # llama.cpp reports the model's file path as its name.
        reply.model = reply.model and self.redactor.redact_label(reply.model)
        reply.provider = reply.provider and self.redactor.redact_label(reply.provider)
        return reply

    def fetch_json(self, path: str) -> Any:
        """Return the JSON at `path` under the base URL, or None if the request fails, as it does on most endpoints."""
        request = HttpRequest(path, self.provider.headers)
        # libcurl would block the signal handlers of the main thread.
        lookup = BackgroundCall(lambda: self._transport.send_request(request, min(self._timeout, _LOOKUP_TIMEOUT)))
        try:
            response = lookup.get_result()
        except CallError:
            return None
        return map_strings(base.parse_body(response.content), self.mask_credentials) if response.status == 200 else None

    def close(self) -> None:
        self._transport.close()


def _compute_retry_delay(error: CallError, attempt_count: int, throttle: _Throttle, sent_at: float) -> float | None:
    """Return the delay in seconds after `attempt_count` errors of the kind of `error`, or None to stop retrying."""
    if attempt_count >= _MAX_ATTEMPTS.get(error.kind, 1):
        return None
    if error.kind is ErrorKind.THROTTLED:
        return 0.0 if throttle.record_rate_limit(sent_at, error.retry_after) else None
    return _compute_backoff(attempt_count - 1, error.retry_after, max_seconds=2)
