"""Time each feature through each interface that has it, at 1x and 10x a typical size, next to a project without it.

python -m benchmarks.features [--cpu] [FEATURE ...] [INTERFACE ...]
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

import xlsxwriter

from benchmarks.mock_endpoint import BAD_WORD, JUDGE_MODEL
from benchmarks.peers import start_mock_endpoint
from benchmarks.service import measure_posts, start_server
from benchmarks.timing import GATE, Process, Timing, build_action_process
from benchmarks.workloads import LONG, commit_all, format_answer, generate_answer, generate_tickets, write_project

CASE_COUNT, IMAGE_BYTES = 100, 200_000
MAX_REPEATS, REPEAT_BUDGET_SECONDS = 3, 1.2
SPEC_PATH = "eval/regression/triage.json"
type Spec = dict[str, Any]

GRADER_SOURCE = """
def check_items(answer):
    return all(item["amount"] >= 0 for item in answer.json["items"])
"""
# `--exec` starts this once for each trial, so it uses a socket: importing an HTTP client would dominate the time.
AGENT_SOURCE = r"""
import _socket, json, os, sys

def answer_ticket(request):
    url = request.get("base_url") or os.environ.get("OPENAI_BASE_URL") or os.environ["GATE_BASE_URL"]
    _, _, host, path = url.split("/", 3)
    body = json.dumps({"model": "mock", "messages": [{"role": "user", "content": request["vars"]["prompt"]}]})
    head = f"POST /{path}/chat/completions HTTP/1.1\r\nHost: {host}\r\nContent-Length: {len(body)}\r\n\r\n"
    connection = _socket.socket()
    connection.connect(("127.0.0.1", int(host.split(":")[1])))
    connection.sendall((head + body).encode())
    with open(connection.detach(), "rb") as response:
        headers = dict(line.lower().split(None, 1) for line in iter(response.readline, b"\r\n"))
        completion = json.loads(response.read(int(headers[b"content-length:"])))
    return {"output": completion["choices"][0]["message"]["content"], "cost_usd": completion["usage"]["cost"]}

if __name__ == "__main__":
    print(json.dumps(answer_ticket(json.load(sys.stdin))))
"""


def add_slices(spec: Spec, directory: Path) -> None:
    """The languages, channels and gold queues form 20 automatic slices."""
    for index, task in enumerate(spec["tasks"]):
        task["tags"] = {"language": f"l{index % 9}", "channel": f"c{index % 7}", "tier": f"t{index % 4}"}
    spec["slices"] = [{"group_by": "tags.tier", "minimum_quality": 0.6}]
    spec["precision"] = [{"field": "queue", "class": "billing", "minimum": 0.6}]


def add_judge(spec: Spec, directory: Path) -> None:
    """Each case has one label, and half of the labels fail."""
    rng, spec["labels"] = random.Random(0), "labels.jsonl"
    spec["graders"].append({"kind": "llmJudge", "model": JUDGE_MODEL, "rubric": "It is polite.", "threshold": 0.8})
    with (directory / spec["labels"]).open("w") as labels:
        for index, task in enumerate(spec["tasks"]):
            answer = generate_answer(rng, task["gold"]["queue"], LONG, accuracy=1)
            output, verdict = (answer, "pass") if index % 2 else (answer | {"why": BAD_WORD}, "fail")
            print(json.dumps({"task": task["id"], "output": format_answer(output), "verdict": verdict}), file=labels)


def add_attachments(spec: Spec, directory: Path) -> None:
    rng = random.Random(0)
    for task in spec["tasks"]:
        task["attachments"] = [f"{task['id']}.jpg"]
        (directory / task["attachments"][0]).write_bytes(b"\xff\xd8\xff" + rng.randbytes(IMAGE_BYTES))


def move_tasks_to_xlsx(spec: Spec, directory: Path) -> None:
    rows = [(task["id"], task["vars"]["prompt"], task["gold"]["queue"]) for task in spec["tasks"]]
    spec["tasks"] = "cases.xlsx"
    with xlsxwriter.Workbook(directory / spec["tasks"]) as workbook:
        sheet = workbook.add_worksheet()
        for index, row in enumerate([("id", "prompt", "gold.queue"), *rows]):
            sheet.write_row(index, 0, row)


def add_python_grader(spec: Spec, directory: Path) -> None:
    (directory / "checks.py").write_text(GRADER_SOURCE)
    spec["graders"].append({"kind": "python", "function": "checks.py#check_items"})


def use_program(spec: Spec, directory: Path) -> None:
    spec["runner"] = "external"
    del spec["system"]


RUNNERS, READERS = ("run", "gate.run"), ("check", "Router.load", "serve", "action")


class Feature(NamedTuple):
    interfaces: Sequence[str] = RUNNERS + READERS
    edit_spec: Callable[[Spec, Path], None] = lambda spec, directory: None
    options: Mapping[str, bool] = frozendict()  # of `gate.run`
    baseline: str | None = "plain"  # the same project without the feature
    api_format: str = "openai-chat"
    has_trials: bool = False  # whether the timed runs start with stored trials
    audit_share: float = 0  # of the cases


FEATURES = {
    "plain": Feature((*RUNNERS, *READERS, "evaluation-runs", "diff"), baseline=None),
    "slices": Feature(edit_spec=add_slices),
    "judge": Feature(edit_spec=add_judge),
    "attachments": Feature(edit_spec=add_attachments),
    "xlsx": Feature(edit_spec=move_tasks_to_xlsx),
    "python-grader": Feature(edit_spec=add_python_grader, options={"allow_code": True}),
    **{
        name: Feature((*RUNNERS, "evaluation-runs"), api_format=name)
        for name in ("openai-responses", "anthropic", "gemini")
    },
    "up-to-date": Feature((*RUNNERS, "action"), baseline=None, has_trials=True),
    "audit": Feature((*RUNNERS, "action"), baseline="up-to-date", has_trials=True, audit_share=0.5),
    "program": Feature(edit_spec=use_program, baseline=None),
    "record": Feature(RUNNERS, use_program, {"replay": True}, "program"),
    "replay": Feature(RUNNERS + READERS, use_program, {"replay": True}, "program", has_trials=True),
}


class Project:
    """A git repository that uses `feature`. Each `measure_` method times one cold process."""

    def __init__(self, directory: Path, feature: Feature, case_count: int, url: str) -> None:
        self.directory, self.feature, self.is_program = directory, feature, feature.edit_spec is use_program
        self.env = {"GATE_BASE_URL": f"{url}/v1", "GATE_API_FORMAT": feature.api_format}
        self.audit_count, self.commits = int(feature.audit_share * case_count), list[str]()
        self.tasks = generate_tickets(case_count, LONG)
        for task in self.tasks:
            task["vars"]["prompt"] += f" Queue hint: {task['gold']['queue']}"
        write_project(directory, self.tasks, LONG)
        spec = json.loads((directory / SPEC_PATH).read_text())
        feature.edit_spec(spec, (directory / SPEC_PATH).parent)
        (directory / SPEC_PATH).write_text(json.dumps(spec))
        (directory / "agent.py").write_text(AGENT_SOURCE)
        settings = {"priceIn": 0.1, "priceOut": 0.4} | ({"watch": "agent.py"} if self.is_program else {})
        self.replace_text("routes.json", '"model":', f'{json.dumps(settings)[1:-1]}, "model":')
        if feature.has_trials:
            self.store_revisions(1)
            self.replace_text("agent.py", "\nimport", "\n# A comment.\nimport")
        commit_all(directory)

    def replace_text(self, path: str, old: str, new: str) -> None:
        (self.directory / path).write_text((self.directory / path).read_text().replace(old, new))

    def store_revisions(self, revision_count: int) -> None:
        """Commit trials until there are `revision_count` revisions. Each one after the first edits the prompt."""
        while len(self.commits) < revision_count:
            if self.commits:
                self.replace_text(SPEC_PATH, "Sort the ticket", "Sort this ticket")
                self.replace_text("agent.py", "\nimport", "\n# A revision.\nimport")
            self.build_python_run().measure()
            self.commits.append(commit_all(self.directory))

    def build_python_run(self, **options: int) -> Process:
        target = "__import__('agent').answer_ticket" if self.is_program else None
        program = (
            f"import gate; assert gate.run('triage', {target}, **{options | self.feature.options}).verdict == 'pass'"
        )
        return Process([sys.executable, "-c", program], self.directory, self.env)

    def delete_new_trials(self) -> None:
        subprocess.run(["git", "clean", "-dfq"], cwd=self.directory, check=True)

    def measure_python_run(self) -> Timing:
        return self.build_python_run(audit=self.audit_count)._replace(set_up=self.delete_new_trials).measure()

    def measure_run(self) -> Timing:
        flags = [f"--audit={self.audit_count}", *(f"--{name.replace('_', '-')}" for name in self.feature.options)]
        flags += [f"--exec={sys.executable} -S agent.py"] * self.is_program
        return Process([GATE, "run", *flags], self.directory, self.env, self.delete_new_trials).measure()

    def measure_command(self, *command: str) -> Timing:
        return Process(command, self.directory).measure()

    def measure_action(self) -> Timing:
        inputs = self.env | {"INPUT_AUDIT": str(self.audit_count)}
        return build_action_process(GATE, self.directory, self.commits[-2], self.commits[-1], inputs).measure()

    def measure_service(self, path: str, bodies: Sequence[dict]) -> Timing:
        """Time `gate serve` from its start until it has answered each of `bodies` on `path`."""
        start_time, variables = time.perf_counter(), map("=".join, self.env.items())
        with start_server(["env", *variables, GATE, "serve", "-C", str(self.directory)]) as (port, pid):
            measure_posts(port, path, bodies)
            seconds, status = time.perf_counter() - start_time, Path(f"/proc/{pid}/status").read_text()
        return Timing(seconds, int(status.split("VmHWM:")[1].split()[0]) / 1024)

    def measure_evaluation_runs(self) -> Timing:
        cases = [{"id": task["id"], "input": task["vars"]["prompt"], "required": task["gold"]} for task in self.tasks]
        run = {"task": "triage", "model": "mock", "prompt_version": "v1"}
        bodies = [run | {"cases": batch} for batch in batched(cases, CASE_COUNT, strict=True)]
        return self.measure_service("/v1/evaluation-runs", bodies)


ROUTER_SOURCE = "from gate import Router; assert Router.load('.').route('triage').model"
# The count of measured revisions that each interface needs, in ascending order, and how to time it.
INTERFACES: dict[str, tuple[int, Callable[[Project], Timing]]] = {
    "run": (0, Project.measure_run),
    "gate.run": (0, Project.measure_python_run),
    "check": (1, lambda project: project.measure_command(GATE, "check")),
    "Router.load": (1, lambda project: project.measure_command(sys.executable, "-c", ROUTER_SOURCE)),
    "serve": (1, lambda project: project.measure_service("/v1/route", [{"task": "triage"}])),
    "evaluation-runs": (1, Project.measure_evaluation_runs),
    "action": (2, Project.measure_action),
    "diff": (2, lambda project: project.measure_command(GATE, "diff", "triage")),
}


def measure_median(measure: Callable[[], Timing], use_cpu_time: bool) -> Timing:
    timings: list[Timing] = []
    while len(timings) < MAX_REPEATS and sum(timing.seconds for timing in timings) < REPEAT_BUDGET_SECONDS:
        before, timing, after = os.times(), measure(), os.times()
        cpu_seconds = after.children_user + after.children_system - before.children_user - before.children_system
        timings.append(timing._replace(seconds=cpu_seconds) if use_cpu_time else timing)
    return Timing(*map(statistics.median, zip(*timings, strict=True)))


def measure_project(project: Project, interfaces: Sequence[str], use_cpu_time: bool) -> Iterator[Timing]:
    for interface in interfaces:
        revision_count, measure = INTERFACES[interface]
        project.store_revisions(revision_count)
        yield measure_median(partial(measure, project), use_cpu_time)


def print_table(names: set[str], url: str, use_cpu_time: bool) -> None:
    """Print the features and interfaces in `names`, or all of a kind that it lacks, and the features' baselines."""
    features, selected = names & FEATURES.keys() or FEATURES.keys(), names & INTERFACES.keys() or INTERFACES.keys()
    results: dict[tuple[str | None, str], list[Timing]] = {}
    print(
        f"| feature | interface | {CASE_COUNT} cases x 3 | {10 * CASE_COUNT:,} cases x 3 | growth | to its baseline |"
    )
    print("|---|---|---|---|--:|---|")
    for name, feature in FEATURES.items():
        if name not in features and all(FEATURES[other].baseline != name for other in features):
            continue
        interfaces = [
            interface for interface in INTERFACES if interface in feature.interfaces and interface in selected
        ]
        for case_count in (CASE_COUNT, 10 * CASE_COUNT) if interfaces else ():
            with tempfile.TemporaryDirectory() as directory:
                project = Project(Path(directory, "repository"), feature, case_count, url)
                for interface, timing in zip(
                    interfaces, measure_project(project, interfaces, use_cpu_time), strict=True
                ):
                    results.setdefault((name, interface), []).append(timing)
        for interface in interfaces:
            typical, tenfold = timings = results[name, interface]
            baselines = results.get((name, "check") if interface == "diff" else (feature.baseline, interface), ())
            ratios = ", ".join(f"{a.seconds / b.seconds:.1f}x" for a, b in zip(timings, baselines, strict=False))
            growth = f"{tenfold.seconds / typical.seconds:.1f}x"
            print(f"| {name} | `{interface}` | {typical} | {tenfold} | {growth} | {ratios} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=[*FEATURES, *INTERFACES])
    parser.add_argument("--cpu", action="store_true", help="Show CPU time, which other processes affect less.")
    arguments = parser.parse_args()
    with start_mock_endpoint(0, LONG) as endpoint_url:
        print_table(set(arguments.names), endpoint_url, arguments.cpu)
