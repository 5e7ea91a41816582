"""Scripts and queries for a MockProvider that real hosts call."""

import json

from tests.support.project import MODEL
from tests.support.provider import RawResponse, build_completion, build_error

ANSWER = "The billing queue."
_GENERATION_PATHS = ("/chat/completions", "/messages", "/responses")


def list_model_calls(provider):
    """Return the requests for an answer. Hermes also probes a loopback endpoint for its kind of server."""
    return [request for request in provider.requests if request.path.endswith(_GENERATION_PATHS)]


def build_reply(request, completion):
    """Return `completion`, as server-sent events if `request` streams."""
    completion |= {"model": request.model, "created": 1}
    if not request.body.get("stream"):
        return completion
    (choice,) = completion["choices"]
    for index, call in enumerate(choice["message"].get("tool_calls", [])):
        call["index"] = index
    choices = [{"delta": choice["message"]}, {"delta": {}, "finish_reason": choice["finish_reason"]}]
    chunks = [completion | {"object": "chat.completion.chunk", "choices": [{"index": 0, **item}]} for item in choices]
    events = "".join(f"data: {data}\n\n" for data in [*map(json.dumps, chunks), "[DONE]"])
    return RawResponse(200, events.encode(), {"Content-Type": "text/event-stream"})


def answer_request(request):
    if not request.path.endswith("/chat/completions"):
        return build_error(404)
    return build_reply(request, build_completion(ANSWER))


def fail_approved_model(request):
    if request.body.get("model") == MODEL:
        return build_error(404, f"The model {MODEL} does not exist", code="model_not_found")
    return answer_request(request)
