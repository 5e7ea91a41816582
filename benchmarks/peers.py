"""Compare the gate with the fastest other tools, on the same workloads in the same run.

python -m benchmarks.peers [run] [check] [monorepo] [--repeats 5]

Each tool is installed into a separate virtual environment under .venv/peers, with telemetry disabled.
"""

import argparse
import json
import random
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import requests

from benchmarks.timing import Process, Timing, build_action_process, measure_medians
from benchmarks.workloads import (
    LONG,
    TINY,
    Workload,
    commit_all,
    generate_answer,
    generate_tickets,
    store_answers,
    write_project,
)

BENCHMARKS = Path(__file__).parent
TOOLS = {
    "gate": (str(BENCHMARKS.parent),),
    "pydantic-evals": ("pydantic-evals==2.85.0", "openai==3.80.0"),
    "evalgate": ("evalgate==0.3.0",),
}
NO_TELEMETRY = {"LOGFIRE_SEND_TO_LOGFIRE": "false", "LOGFIRE_IGNORE_NO_CONFIG": "1", "DO_NOT_TRACK": "1"}
CONCURRENCY = 32


@cache
def install_tool(name: str) -> Path:
    """Install the tool `name` into a new virtual environment, and return its bin directory."""
    venv, uv = BENCHMARKS.parent / ".venv/peers" / name, [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, venv], check=True)
    options = ["--compile-bytecode", "--reinstall-package", "model-eval-gate", "--python", venv]
    subprocess.run([*uv, "pip", "install", *options, *TOOLS[name]], check=True)
    return venv / "bin"


@contextmanager
def start_mock_endpoint(delay: float, workload: Workload) -> Iterator[str]:
    command = [sys.executable, "-m", "benchmarks.mock_endpoint", str(delay), workload.name]
    with subprocess.Popen(command, cwd=BENCHMARKS.parent, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        finally:
            server.kill()


def format_row(workload: str, peer_name: str, gate: Timing, peer: Timing) -> str:
    return f"| {workload} | {gate} | {peer_name}: {peer} | {peer.time_ratio:.2f}x |"


def measure_run(directory: Path, workload: Workload, case_count: int, delay: float, repeats: int) -> str:
    write_project(directory, generate_tickets(case_count, workload, queues=("billing",)), workload)
    with start_mock_endpoint(delay, workload) as url:
        gate = Process(
            [install_tool("gate") / "gate", "run", "--concurrency", str(CONCURRENCY)],
            directory,
            {"GATE_BASE_URL": f"{url}/v1"},
            set_up=lambda: shutil.rmtree(directory / "eval/trials", ignore_errors=True),
        )
        script = [BENCHMARKS / "peer_pydantic_evals.py", "eval/regression/triage.json", f"{url}/v1", str(CONCURRENCY)]
        peer = Process([install_tool("pydantic-evals") / "python", *script], directory, NO_TELEMETRY)
        timings = measure_medians([gate, peer], repeats)
        call_count = requests.get(f"{url}/calls", timeout=5).json()
    if call_count != (expected_count := 2 * (1 + repeats) * 3 * case_count):
        sys.exit(f"the two tools made {call_count} calls in total, expected {expected_count}")
    latency = f"{delay * 1000:.0f} ms per call" if delay else "instant replies"
    return format_row(f"`run`, {case_count:,} cases x 3, {workload.name}, {latency}", "pydantic-evals", *timings)


def write_evalgate_project(directory: Path, tasks: list[dict], workload: Workload, k: int) -> None:
    """Write a fixture and an output file for each of a task's `k` answers, since evalgate has no repeats.

    It reads an answer only as a JSON file, so it gets the answers without their code fence.
    """
    rng = random.Random(0)
    for part in ("fixtures", "outputs"):
        (directory / part).mkdir(parents=True)
    for task in tasks:
        for name in (f"{task['id']}-{repeat}.json" for repeat in range(k)):
            fixture = {"input": task["vars"], "expected": task["gold"], "meta": {"cost_usd": 0.0002, "latency_ms": 500}}
            answer = generate_answer(rng, task["gold"]["queue"], workload)
            (directory / "fixtures" / name).write_text(json.dumps(fixture))
            (directory / "outputs" / name).write_text(json.dumps(answer, indent=2 if workload is LONG else None))
    evaluators = [{"name": "queue", "type": "category", "expected_field": "queue"}]
    evaluators += [{"name": "cost", "type": "budgets"}] * (workload is LONG)
    config = {
        "budgets": {"p95_latency_ms": 1000, "max_cost_usd_per_item": 1},
        "fixtures": {"path": "fixtures/*.json"},
        "outputs": {"path": "outputs/*.json"},
        "evaluators": evaluators,
        "telemetry": {"mode": "local_only"},
    }
    (directory / "evalgate.yml").write_text(json.dumps(config))


def measure_check(directory: Path, workload: Workload, case_count: int, k: int, repeats: int) -> str:
    tasks = generate_tickets(case_count, workload)
    write_project(directory / "gate", tasks, workload, k=k)
    store_answers(directory / "gate", tasks, workload)
    commit_all(directory / "gate")
    write_evalgate_project(directory / "evalgate", tasks, workload, k)
    evalgate = [install_tool("evalgate") / "evalgate", "run", "--config", "evalgate.yml"]
    gate = Process([install_tool("gate") / "gate", "check"], directory / "gate")
    timings = measure_medians([gate, Process(evalgate, directory / "evalgate", NO_TELEMETRY)], repeats)
    return format_row(f"`check`, {case_count:,} cases x {k}, {workload.name}", "evalgate", *timings)


def measure_monorepo(directory: Path, repeats: int) -> str:
    """Time the action on a push that changes one mode's spec and adds its evidence."""
    repository, tasks, modes = directory / "repository", generate_tickets(100), [f"task-{i}" for i in range(40)]
    models = ("acme/large", "acme/medium", "acme/small")
    write_project(repository, tasks, modes=modes, models=models, task_format="yaml")
    store_answers(repository, tasks, ages=tuple(range(5, 365, 30)))
    base = commit_all(repository)
    spec = repository / "eval/regression/task-0.yaml"
    spec.write_text(spec.read_text().replace("Sort the ticket", "Route the ticket"))
    store_answers(repository, tasks, ages=(1, 0), modes=("task-0",))
    action = build_action_process(install_tool("gate") / "gate", repository, base, commit_all(repository))
    (timing,) = measure_medians([action], repeats)
    return f"| `action` with a base: 40 modes, 100 cases x 3, 3 models, 12 refreshes | {timing} | none | |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["run", "check", "monorepo"])
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    workloads = {
        "run": [(measure_run, LONG, *size) for size in ((1000, 0), (30, 0), (200, 0.2))],
        "check": [
            *((measure_check, LONG, *size) for size in ((100, 3), (3334, 3), (10_000, 1))),
            *((measure_check, TINY, case_count, 1) for case_count in (10_000, 100_000)),
        ],
        "monorepo": [(measure_monorepo,)],
    }
    print("| work | gate | fastest peer | ratio |\n|---|---|---|---|")
    for measure, *arguments in (entry for part in options.parts for entry in workloads[part]):
        with tempfile.TemporaryDirectory() as directory:
            print(measure(Path(directory), *arguments, options.repeats), flush=True)


if __name__ == "__main__":
    main()
