"""Tell the user when replay cannot work as they expect, once for each mode, model and cause."""

import re
import threading
from collections.abc import Callable
from itertools import takewhile

from gate.config.project import Case
from gate.core.json_values import iter_strings
from gate.core.redaction import Redactor
from gate.core.text import format_count, format_value
from gate.runner.replay.model_request import ModelRequest, iter_differences
from gate.runner.replay.trial_session import TrialSession

_MAX_COMPARED_CASES = 20  # their first requests stay in memory
_EXCERPT_RADIUS = 24
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d|\d\d:\d\d|\d{10}")


class Notices:
    def __init__(self, mode_name: str, model: str, redactor: Redactor, log_message: Callable[[str], None]) -> None:
        self._subject, self._model, self._redactor, self._log = f"{mode_name}, {model}", model, redactor, log_message
        self._lock, self._messages = threading.Lock(), dict[str, str]()
        self._first_requests: dict[str, ModelRequest] = {}  # by Case.input
        self._trial_count = self._unproxied_count = self._replayed_count = self._call_count = 0

    def record_trial(self, case: Case, session: TrialSession) -> None:
        with self._lock:
            self._trial_count += 1
            self._unproxied_count += not (session.requests or session.error)
            self._call_count += len(session.served_calls)
            self._replayed_count += sum(served.source_id is not None for served in session.served_calls)
            for target in session.unsupported_targets[:1]:
                self._log_warning("path", f"the proxy answered 404 to {format_value(target)}, which is no model call")
            for model in {request.model for request in session.requests} - {self._model}:
                message = f"the program also requests {format_value(model)}, so its trials measure that model too"
                self._log_warning("model", message)
            if session.has_race:
                fix = "To replay them exactly, make them differ, as by a `seed`"
                message = "the program sends equal requests in parallel, so a replay cannot improve on a stored result"
                self._log_warning("race", f"{message}. {fix}")
            if session.requests:
                self._compare_with_earlier_trial(case, session)
                self._compare_with_stored_draw(case, session)

    def _log_warning(self, cause: str, message: str) -> None:
        if cause not in self._messages:
            self._messages[cause] = message
            self._log(f"warning: {self._subject}: {self._redactor.mask_secrets(message)}.")

    def _compare_with_earlier_trial(self, case: Case, session: TrialSession) -> None:
        if len(self._first_requests) < _MAX_COMPARED_CASES:
            self._first_requests.setdefault(case.input, session.requests[0])
        earlier = self._first_requests.get(case.input)
        if earlier is None or any(request.hash == earlier.hash for request in session.requests):
            return
        for location, left, right in iter_differences(earlier.parts, session.requests[0].parts):
            if isinstance(left, str) and isinstance(right, str):
                left, right = map(self._redactor.mask_secrets, (left, right))  # an excerpt could split a secret
                offset = sum(takewhile(bool, map(str.__eq__, left, right, strict=False)))
                left, right = (t[max(0, offset - _EXCERPT_RADIUS) : offset + _EXCERPT_RADIUS] for t in (left, right))
                location += f", at character {offset + 1:,} ({format_value(left)} and {format_value(right)})"
            message = f"two trials of {case.id} begin with different requests, so they cannot replay"
            self._log_warning("unstable", f"{message}. The first difference is in {location}")
            return

    def _compare_with_stored_draw(self, case: Case, session: TrialSession) -> None:
        live = next((served for served in session.served_calls if served.source_id is None), None)
        if live is None or not session.draws or "changed" in self._messages:
            return
        draw = session.selection.loaded if session.selection else max(session.draws, key=lambda d: d.draw.original.at)
        stored = [call for call, _ in draw.calls.values() if call.index == live.call.index]
        if stored and not any(live.call.key in other.calls for other in session.draws):
            for location, _, _ in iter_differences(live.call.part_hashes, stored[-1].part_hashes):
                message = f"request {live.call.index + 1} of {case.id} is live. It first differs from the stored one"
                self._messages["changed"] = message
                excerpt = self._format_excerpt(live.request.parts.get(location))
                hint = "A timestamp or a random id in a request prevents its replay"
                self._log(f"{self._subject}: {message} in {self._redactor.mask_secrets(location)}{excerpt}. {hint}.")
                return

    def _format_excerpt(self, part: object) -> str:
        """Quote the text of `part` around its first timestamp, or else the start of its longest text."""
        texts = sorted(map(self._redactor.mask_secrets, iter_strings(part)), key=len, reverse=True)
        if match := next(filter(None, map(_TIMESTAMP.search, texts)), None):
            texts = [match.string[max(0, match.start() - _EXCERPT_RADIUS) :]]
        return f", which now has {format_value(texts[0][: 2 * _EXCERPT_RADIUS])}" if texts else ""

    def close(self) -> None:
        with self._lock:
            if self._unproxied_count:
                trials = f"{self._unproxied_count:,} of {format_count(self._trial_count, 'trial')}"
                fix = "Have it use OPENAI_BASE_URL or ANTHROPIC_BASE_URL, or the `base_url` of its input"
                self._log_warning("unproxied", f"in {trials}, the program made no call through the proxy. {fix}")
            if self._replayed_count:
                calls = format_count(self._call_count, "model call")
                self._log(f"{self._subject}: replayed {self._replayed_count:,} of {calls}.")
