"""Compare `gate serve` with a minimal reference service on the same web server, at 1x and 10x a typical size.

python -m benchmarks.service
"""

import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path

lazy from fastapi import FastAPI

from benchmarks.routing_baseline import TASK, TENANT, VERSION, OutcomeRequest, ReferenceStore, generate_outcomes
from benchmarks.timing import GATE

SIZES = (20_000, 200_000)
CLIENT_COUNT, UNBATCHED_COUNT, DECISION_COUNT, BATCH_SIZE = 16, 2000, 30, 1000
HEADERS = {"Authorization": "Bearer benchmark", "Content-Type": "application/json"}


def create_app() -> FastAPI:
    """Return the reference service."""
    app, store, lock = FastAPI(), ReferenceStore("reference.db"), threading.Lock()

    @app.post("/v1/outcomes")
    def record_outcome(body: dict) -> dict:
        return record_batch({"outcomes": [body]})

    @app.post("/v1/outcomes/batch")
    def record_batch(body: dict) -> dict:
        with lock, store.connection:
            for outcome in body["outcomes"]:
                store.insert_outcome(OutcomeRequest(**outcome))
        return {}

    @app.post("/v1/route")
    def route_request(body: dict) -> dict:
        with lock:
            return store.route_request()

    return app


@contextmanager
def start_server(command: Sequence[str]) -> Iterator[tuple[int, int]]:
    """Start `command` on a free port, and yield the port and the process id."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    env = {"PATH": os.environ["PATH"], "PYTHONPATH": str(Path.cwd()), "GATE_TOKENS": f"{TENANT}:benchmark"}
    with (
        tempfile.TemporaryDirectory() as directory,
        subprocess.Popen([*command, "--port", str(port)], cwd=directory, env=env, stderr=subprocess.DEVNULL) as server,
    ):
        try:
            while not _is_listening(port):
                if server.poll() is not None:
                    sys.exit(f"{command} exited {server.returncode}")
                time.sleep(0.05)
            yield port, server.pid
        finally:
            server.terminate()


def _is_listening(port: int) -> bool:
    with suppress(ConnectionError), closing(HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", "/healthz")
        return bool(connection.getresponse())
    return False


def measure_posts(port: int, path: str, bodies: Sequence[dict], client_count: int = 1) -> float:
    """Return the seconds that `client_count` concurrent clients take to post `bodies` to `path`."""

    def post_bodies(payloads: list[bytes]) -> None:
        with closing(HTTPConnection("127.0.0.1", port)) as connection:
            for body in payloads:
                connection.request("POST", path, body, HEADERS)
                response = connection.getresponse()
                assert (text := response.read()) and response.status < 300, text

    encoded = [json.dumps(body).encode() for body in bodies]
    start = time.perf_counter()
    with ThreadPoolExecutor(client_count) as pool:
        list(pool.map(post_bodies, [encoded[index::client_count] for index in range(client_count)]))
    return time.perf_counter() - start


def measure_service(command: Sequence[str], size: int) -> str:
    outcomes = [outcome._asdict() for outcome in generate_outcomes(size + UNBATCHED_COUNT + DECISION_COUNT)]
    batches = [{"outcomes": outcomes[start : start + BATCH_SIZE]} for start in range(0, size, BATCH_SIZE)]
    with start_server(command) as (port, pid):
        batched_rate = size / measure_posts(port, "/v1/outcomes/batch", batches)
        unbatched = outcomes[size : size + UNBATCHED_COUNT]
        unbatched_rate = UNBATCHED_COUNT / measure_posts(port, "/v1/outcomes", unbatched, CLIENT_COUNT)
        latencies = []
        for outcome in outcomes[size + UNBATCHED_COUNT :]:
            measure_posts(port, "/v1/outcomes", [outcome])
            latencies.append(measure_posts(port, "/v1/route", [{"task": TASK, "prompt_version": VERSION}]))
        kilobytes = int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(pid)]))
    median_ms = statistics.median(latencies) * 1e3
    return f"{batched_rate:,.0f}/s | {unbatched_rate:,.0f}/s | {median_ms:.1f} ms | {kilobytes >> 10} MB"


def main() -> None:
    reference = [sys.executable, "-m", "uvicorn", "--factory", "--no-access-log", "benchmarks.service:create_app"]
    print(f"| service | outcomes | in batches | unbatched, {CLIENT_COUNT} clients | decision after a write | memory |")
    print("|---|--:|--:|--:|--:|--:|")
    for size in SIZES:
        for name, command in (("reference", reference), ("gate", [GATE, "serve"])):
            print(f"| {name} | {size:,} | {measure_service(command, size)} |", flush=True)


if __name__ == "__main__":
    main()
