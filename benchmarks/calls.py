"""Count the model calls that `gate.run` sends to a mock endpoint, and time the replay proxy.

python -m benchmarks.calls [year] [refusal] [proxy]
"""

import json
import random
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta, tzinfo
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import urllib3

import gate
from benchmarks.workloads import FIELD_GRADER, LONG, SYSTEM, format_answer, generate_answer, generate_tickets
from gate.core.trial import get_today

MODE, MODEL = "triage", "acme/small"
CHANGE_COUNT, PROMPT_CHANGE_COUNT, CASE_COUNT = 156, 39, 100
GOOD_RATE, BAD_RATE, BAD_PROMPT_SHARE = 0.97, 0.70, 0.2
REFUSAL_RUN_COUNT, PROXY_CALL_COUNT = 40, 1000

_http = urllib3.PoolManager(maxsize=16, retries=False)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1
    server: MockEndpoint

    def log_message(self, *_: object) -> None:
        pass

    def do_GET(self) -> None:
        self.send_error(404)

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        content = json.dumps(self.server.create_completion()).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)


class MockEndpoint(ThreadingHTTPServer):
    """Each answer has 1 to 4 KB, and is correct with the probability `pass_rate`."""

    request_queue_size = 128

    def __init__(self, seed: int, pass_rate: float = GOOD_RATE, max_delay: float = 0) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.pass_rate, self.call_count, self.url = pass_rate, 0, f"http://127.0.0.1:{self.server_port}/v1"
        self._rng, self._max_delay, self._lock = random.Random(seed), max_delay, threading.Lock()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def create_completion(self) -> dict[str, Any]:
        with self._lock:
            self.call_count += 1
            text = format_answer(generate_answer(self._rng, "billing", LONG, self.pass_rate))
            delay = self._rng.uniform(0, self._max_delay)
        time.sleep(delay)
        choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": text}}
        return {"choices": [choice], "usage": {"prompt_tokens": 500, "completion_tokens": 600, "cost": 0.0002}}

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class Project:
    def __init__(self, directory: Path, endpoint: MockEndpoint) -> None:
        self._directory, self._endpoint = directory, endpoint

    def write_spec(self, case_count: int, **settings: Any) -> None:
        tasks = generate_tickets(case_count, queues=("billing",))
        (self._directory / "eval/regression").mkdir(parents=True)
        spec = {"mode": MODE, "graders": [FIELD_GRADER], "tasks": tasks, **settings}
        (self._directory / "eval/regression/triage.json").write_text(json.dumps(spec))

    def run_revision(self, revision: int, **options: Any) -> str:
        """Edit the watched file, run, and return the verdict."""
        prose = {"purpose": "Route tickets", "use_when": "A ticket arrives", "do_not_use_when": "It is a legal notice"}
        mode = {"model": MODEL, **prose, "verified_date": get_today().isoformat(), "watch": ["agent.py"]}
        (self._directory / "routes.json").write_text(json.dumps({"modes": {MODE: mode}}))
        (self._directory / "agent.py").write_text(f"# revision {revision}\n")
        env = {"GATE_BASE_URL": self._endpoint.url}
        return gate.run(MODE, directory=self._directory, env=env, log=lambda line: None, **options).verdict


@contextmanager
def create_project(endpoint: MockEndpoint, case_count: int, **settings: Any) -> Iterator[Project]:
    with endpoint, tempfile.TemporaryDirectory() as directory:
        project = Project(Path(directory), endpoint)
        project.write_spec(case_count, **settings)
        yield project


@contextmanager
def shift_clock(offset: timedelta) -> Iterator[None]:
    class ShiftedDatetime(datetime):
        @classmethod
        def now(cls, tz: tzinfo | None = None) -> datetime:
            return datetime.now(tz) + offset

    with patch("gate.core.trial.datetime", ShiftedDatetime):
        yield


def send_chat(base_url: str, messages: list[dict[str, str]]) -> str:
    response = _http.request("POST", f"{base_url}/chat/completions", json={"model": MODEL, "messages": messages})
    return response.json()["choices"][0]["message"]["content"]


def run_agent(direct_url: str, system: str, request: dict[str, Any]) -> str:
    """Draft an answer, then revise it."""
    base_url = request.get("base_url", direct_url)
    messages = [{"role": "system", "content": system}, {"role": "user", "content": request["vars"]["prompt"]}]
    draft = {"role": "assistant", "content": send_chat(base_url, messages)}
    return send_chat(base_url, [*messages, draft, {"role": "user", "content": "Check it, and answer again."}])


class Revision(NamedTuple):
    prompt_index: int
    pass_rate: float


def generate_revisions() -> list[Revision]:
    """Return the initial revision and one for each change. A change of the prompt alters every request."""
    rng, revisions = random.Random(0), [Revision(0, GOOD_RATE)]
    prompt_changes = set(rng.sample(range(1, CHANGE_COUNT + 1), PROMPT_CHANGE_COUNT))
    for index in range(1, CHANGE_COUNT + 1):
        pass_rate = BAD_RATE if rng.random() < BAD_PROMPT_SHARE else GOOD_RATE
        revisions.append(Revision(index, pass_rate) if index in prompt_changes else revisions[-1])
    return revisions


def simulate_year(revisions: list[Revision], *, replay: bool) -> tuple[int, list[str]]:
    """Return the call count and each revision's verdict. Trials expire after the default 90 days."""
    endpoint, verdicts = MockEndpoint(seed=int(replay)), []
    with create_project(endpoint, CASE_COUNT, runner="external") as project:
        for index, revision in enumerate(revisions):
            endpoint.pass_rate = revision.pass_rate
            target = partial(run_agent, endpoint.url, f"{SYSTEM} Version {revision.prompt_index}.")
            with shift_clock(timedelta(days=365 * index / CHANGE_COUNT)):
                verdicts.append(project.run_revision(index, target=target, replay=replay))
    return endpoint.call_count, verdicts


def measure_year() -> None:
    revisions = generate_revisions()
    print(
        f"A year of {CHANGE_COUNT} changes, {PROMPT_CHANGE_COUNT} of the prompt; {CASE_COUNT} cases x 3, 2 calls each"
    )
    results = [simulate_year(revisions, replay=replay) for replay in (False, True)]
    for name, (call_count, verdicts) in zip(("without replay", "with replay"), results, strict=True):
        outcomes = Counter(zip((revision.pass_rate for revision in revisions), verdicts, strict=True))
        summary = ", ".join(f"{count} {verdict} at {rate:.2f}" for (rate, verdict), count in sorted(outcomes.items()))
        print(f"  {name}: {call_count:,} calls; {summary}")
    (live_count, live_verdicts), (replay_count, replay_verdicts) = results
    equal_count = sum(map(str.__eq__, live_verdicts, replay_verdicts, strict=True))
    print(f"  {live_count / replay_count:.2f}x fewer calls; {equal_count} of {len(revisions)} verdicts are equal")


def measure_refusal() -> None:
    print(f"Calls on a {BAD_RATE:.2f} model at the default concurrency, over {REFUSAL_RUN_COUNT} runs")
    for case_count in (100, 300, 1000):
        call_counts, verdicts = [], []
        for seed in range(REFUSAL_RUN_COUNT):
            endpoint = MockEndpoint(seed, BAD_RATE, max_delay=0.04)
            with create_project(endpoint, case_count, system=SYSTEM) as project:
                verdicts.append(project.run_revision(0))
            call_counts.append(endpoint.call_count)
        mean, error = statistics.mean(call_counts), statistics.stdev(call_counts) / REFUSAL_RUN_COUNT**0.5
        summary = f"mean {mean:.0f} (standard error {error:.0f}), maximum {max(call_counts)}"
        print(f"  {case_count:,} cases: {summary}; {verdicts.count('blocked')} blocked")


def measure_proxy() -> None:
    endpoint, medians = MockEndpoint(seed=0), {}

    def time_calls(name: str, request: dict[str, Any]) -> str:
        base_url, durations = request.get("base_url", endpoint.url), []
        for ticket in generate_tickets(PROXY_CALL_COUNT, LONG):
            start_time = time.perf_counter()
            answer = send_chat(base_url, [{"role": "user", "content": ticket["vars"]["prompt"]}])
            durations.append(time.perf_counter() - start_time)
        medians[name] = statistics.median(durations) * 1000
        return answer

    with create_project(endpoint, 1, runner="external", k=1) as project:
        for revision, name in enumerate(("direct", "live", "replayed")):
            project.run_revision(revision, target=partial(time_calls, name), replay=name != "direct", early_stop=False)
    print(f"Median of {PROXY_CALL_COUNT:,} calls of 2 KB; the endpoint received {endpoint.call_count:,} in three runs")
    print(f"  direct: {medians['direct']:.2f} ms")
    print(f"  live: {medians['live']:.2f} ms, of which the proxy adds {medians['live'] - medians['direct']:.2f} ms")
    print(f"  replayed: {medians['replayed']:.2f} ms")


BENCHMARKS: dict[str, Callable[[], None]] = {"year": measure_year, "refusal": measure_refusal, "proxy": measure_proxy}

if __name__ == "__main__":
    if unknown_names := set(sys.argv[1:]) - BENCHMARKS.keys():
        sys.exit(f"Unknown benchmark {min(unknown_names)!r}. Choose from: {', '.join(BENCHMARKS)}.")
    for benchmark_name in sys.argv[1:] or BENCHMARKS:
        BENCHMARKS[benchmark_name]()
