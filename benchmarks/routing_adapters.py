"""Time what each adapter and a `Router` add to a model call, beside a bare request to the service.

python -m benchmarks.routing_adapters

The adapters are called as their hosts call them, by the drivers of their tests. Every call is a new turn.
"""

import json
import os
import statistics
import tempfile
from collections.abc import Callable
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from time import perf_counter

from gate import Router
from tests.adapters.drivers import Driver, HermesDriver, LiteLlmDriver, OpenClawDriver
from tests.support.adapters import HOST_MODEL, TOKEN, create_gated_project
from tests.support.project import GATE, MODE, MODEL
from tests.support.service import run_service_process

ROUNDS, REQUEST_COUNT, PROCESS_COUNT = 5, 200, 4
ROUTES = {HOST_MODEL: {"mode": MODE, "attributes": {"stakes": "low"}}}


def measure_calls(function: Callable[[], object], count: int) -> float:
    """Return the milliseconds per call, in the best of ROUNDS."""
    times = []
    for _ in range(ROUNDS):
        start_time = perf_counter()
        for _ in range(count):
            function()
        times.append((perf_counter() - start_time) * 1e3 / count)
    return min(times)


def measure_adapter(driver: Driver, count: int) -> float:
    """Return the milliseconds per turn, in the best of ROUNDS."""
    node_times = []

    def run_turns() -> None:
        assert {call.model for call in driver.run_calls(HOST_MODEL, list(map(str, range(count))))} == {MODEL}
        if isinstance(driver, OpenClawDriver):  # the driver's own time includes starting Node.js
            node_times.append(statistics.mean(result["milliseconds"] for result in driver.output["results"]))

    milliseconds = measure_calls(run_turns, 1) / count
    return min(node_times, default=milliseconds)


def measure_bare_request(url: str) -> float:
    body = json.dumps({"task": MODE, "stakes": "low"})
    with closing(HTTPConnection(url.removeprefix("http://"))) as connection:

        def post_request() -> None:
            connection.request("POST", "/v1/route", body, {"Authorization": f"Bearer {TOKEN}"})
            assert json.load(connection.getresponse())["model"] == MODEL

        return measure_calls(post_request, REQUEST_COUNT)


def main() -> None:
    os.environ["GATE_TOKEN"] = TOKEN
    with tempfile.TemporaryDirectory() as directory:
        lock_path = create_gated_project(Path(directory)).path / "routes.lock.json"
        command, router = [GATE, "route", "--lock", str(lock_path)], Router.load(lock_path, reload_seconds=60)
        print("| caller | with `url` | with `command` |\n|---|--:|--:|")
        with run_service_process(directory) as service:
            print(f"| a bare HTTP request | {measure_bare_request(service.url):.2f} ms | |")
            for name, driver in {"OpenClaw": OpenClawDriver, "Hermes": HermesDriver, "LiteLLM": LiteLlmDriver}.items():
                url_time = measure_adapter(driver(url=service.url, routes=ROUTES), REQUEST_COUNT)
                command_time = measure_adapter(driver(command=command, routes=ROUTES), PROCESS_COUNT)
                print(f"| {name} | {url_time:.2f} ms | {command_time:.0f} ms |", flush=True)
        route_time = measure_calls(lambda: router.route(MODE, stakes="low"), 20_000)
        arguments_time = measure_calls(lambda: router.route(MODE, stakes="low").openai_arguments(), 20_000)
        print(f"\nRouter.route: {route_time * 1e3:.2f} µs; with openai_arguments: {arguments_time * 1e3:.2f} µs")


if __name__ == "__main__":
    main()
