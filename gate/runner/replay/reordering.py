"""Recognize a request that quotes the responses to equal parallel requests, whatever order they arrived in."""

from collections import Counter
from collections.abc import Sequence

import msgspec

from gate.runner.replay.model_request import ModelRequest, hash_value
from gate.runner.replay.response_filters import list_texts
from gate.runner.replay.stored_calls import StoredCall


def _escape_text(text: str) -> str:
    return msgspec.json.encode(text).decode()[1:-1]


def compute_unordered_hash(request: ModelRequest, served_calls: Sequence[StoredCall]) -> str | None:
    """Hash `request` with a placeholder for each text of a response to a repeated request, and with their counts.

    Return None if `served_calls` has no repeated request.
    """
    if not (repeated_requests := {call.request for call in served_calls if call.occurrence}):
        return None
    calls = [call for call in served_calls if call.request in repeated_requests]
    text_counts = Counter(text for call in calls for text in {*map(str.strip, list_texts(call))} if text)
    # A text that every response has, such as the role, cannot show their order.
    texts = [text for text, count in text_counts.items() if count < len(calls)]
    # A prompt quotes a text verbatim, or inside JSON or a Python literal.
    quotations = {_escape_text(form) for text in texts for form in (text, _escape_text(text), repr(text)[1:-1])}
    content, counts = msgspec.json.encode([request.path, request.headers, request.sorted_body]).decode(), []
    for text in sorted(quotations, key=lambda text: (-len(text), text)):
        counts.append(content.count(text))
        content = content.replace(text, "\0")
    return hash_value([content, counts], 16)
