"""A model endpoint on loopback with minimal CPU cost, so that a benchmark measures the client.

It serves all four API formats. An answer names the queue in the request's "Queue hint: NAME", or else billing.
JUDGE_MODEL scores 0 if the request contains BAD_WORD, and otherwise 1.

python -m benchmarks.mock_endpoint DELAY_SECONDS WORKLOAD_NAME    prints its port; GET /calls returns the call count
"""

import asyncio
import json
import random
import re
import sys
from collections.abc import Iterator
from itertools import cycle

from benchmarks.workloads import LONG, TINY, Workload, format_answer, generate_answer

JUDGE_MODEL, BAD_WORD = "mock-judge", "whatever"
_HINT_ACCURACY = 0.99
_REPLY_COUNT = 4096  # more than any benchmark's trials, so that their answers all differ
_CONTENT_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
_QUEUE_HINT = re.compile(rb"Queue hint: (\w+)")
_MESSAGE = {"id": "mock", "type": "message", "role": "assistant"}
_USAGE = {"input_tokens": 40, "output_tokens": 6}
_BODY_BY_PATH_SUFFIX = {
    b"/completions": {
        "id": "mock",
        "object": "chat.completion",
        "created": 1,
        "model": "mock",
        "choices": [{"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "TEXT"}}],
        "usage": {"prompt_tokens": 40, "completion_tokens": 6, "total_tokens": 46, "cost": 0.0002},
    },
    b"/responses": {
        "status": "completed",
        "output": [_MESSAGE | {"status": "completed", "content": [{"type": "output_text", "text": "TEXT"}]}],
        "usage": _USAGE,
    },
    b"/messages": _MESSAGE
    | {"content": [{"type": "text", "text": "TEXT"}], "stop_reason": "end_turn", "usage": _USAGE},
    b":generateContent": {
        "candidates": [{"content": {"role": "model", "parts": [{"text": "TEXT"}]}, "finishReason": "STOP"}],
        "usageMetadata": {"promptTokenCount": 40, "candidatesTokenCount": 6},
    },
}
_TEMPLATES = {suffix: json.dumps(body).encode() for suffix, body in _BODY_BY_PATH_SUFFIX.items()}
_rng = random.Random(0)


def _encode_response(status: str, body: bytes) -> bytes:
    return f"HTTP/1.1 {status}\r\nContent-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body


def _generate_text(body: bytes, answers: Iterator[bytes]) -> bytes:
    """Return the text that replies to the request `body`, as a JSON string."""
    if JUDGE_MODEL.encode() in body:
        return json.dumps(
            json.dumps({"reason": "By the rubric.", "score": int(BAD_WORD.encode() not in body)})
        ).encode()
    if hint := _QUEUE_HINT.search(body):
        return next(answers).replace(b"billing", hint[1] if _rng.random() < _HINT_ACCURACY else b"other", 1)
    return next(answers)


class _Connection(asyncio.Protocol):
    call_count = 0

    def __init__(self, delay: float, answers: Iterator[bytes]) -> None:
        self._delay, self._answers, self._buffer = delay, answers, b""

    def connection_made(self, transport: asyncio.Transport) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        self._buffer += data
        head, separator, body = self._buffer.partition(b"\r\n\r\n")
        length = int(match[1]) if (match := _CONTENT_LENGTH.search(head)) else 0
        if not separator or len(body) < length:
            return
        self._buffer = body[length:]
        if head.startswith(b"POST"):
            _Connection.call_count += 1
            template = next(template for suffix, template in _TEMPLATES.items() if suffix + b" HTTP/" in head)
            response = _encode_response("200 OK", template.replace(b'"TEXT"', _generate_text(body, self._answers)))
            asyncio.get_running_loop().call_later(self._delay, self._transport.write, response)
        elif head.startswith(b"GET /calls"):
            self._transport.write(_encode_response("200 OK", b"%d" % _Connection.call_count))
        else:
            self._transport.write(_encode_response("404 Not Found", b"{}"))


async def _serve(delay: float, workload: Workload) -> None:
    texts = (format_answer(generate_answer(_rng, "billing", workload, accuracy=1)) for _ in range(_REPLY_COUNT))
    answers, loop = cycle([json.dumps(text).encode() for text in texts]), asyncio.get_running_loop()
    server = await loop.create_server(lambda: _Connection(delay, answers), "127.0.0.1", 0, backlog=512)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(_serve(float(sys.argv[1]), {TINY.name: TINY, LONG.name: LONG}[sys.argv[2]]))
