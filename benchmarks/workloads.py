"""Generate seeded projects for the benchmarks."""

import csv
import json
import random
import subprocess
from collections.abc import Mapping, Sequence
from datetime import timedelta
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from ruamel.yaml import YAML

from gate.core.trial import ToolCall, Trial, get_timestamp, get_today
from gate.workspace import Workspace

QUEUES = ("billing", "shipping", "account", "bug")
WORDS = ("my", "order", "card", "parcel", "login", "refund", "page", "never", "arrived", "twice", "broken", "please")
SYSTEM = 'Sort the ticket. Reply with JSON: {"queue": "..."}'
TOOLS = [
    {"name": "find_customer", "description": "Look up a customer.", "result": {"plan": "basic"}},
    {"name": "list_orders", "description": "List a customer's orders.", "result": {"orders": []}},
    {"name": "delete_account", "description": "Delete an account.", "result": "deleted"},
]
CALLED_TOOLS = ("find_customer", "list_orders")
FIELD_GRADER = {"kind": "fieldAgreement", "fields": ["queue"]}
COST_GRADER = {"kind": "costAtMost", "maxUsd": 0.01}
TOOL_GRADERS = [
    {"kind": "toolCalled", "tools": ["find_customer"]},
    {"kind": "toolNotCalled", "tools": ["delete_account"]},
]


class Workload(NamedTuple):
    """The size of each case, and the spec's settings. No two answers have the same text."""

    name: str
    input_word_count: int
    item_counts: range | None  # of the list in a fenced answer; None for a bare answer with no list
    spec: Mapping[str, Any]

    @property
    def has_tools(self) -> bool:
        return "tools" in self.spec


TINY = Workload("tiny answers", 14, None, {"graders": [FIELD_GRADER]})
# Inputs of 2 KB, and answers of 1 to 4 KB.
LONG = Workload("1 to 4 KB answers", 320, range(4, 19), {"graders": [FIELD_GRADER, COST_GRADER]})
AGENT = LONG._replace(
    name="1 to 4 KB answers and tool calls", spec={"tools": TOOLS, "graders": [*LONG.spec["graders"], *TOOL_GRADERS]}
)


def generate_sentence(rng: random.Random, word_count: int) -> str:
    return " ".join(rng.choices(WORDS, k=word_count))


def generate_tickets(count: int, workload: Workload = TINY, queues: tuple[str, ...] = QUEUES) -> list[dict]:
    rng = random.Random(count)
    prompts = ((i, f"Ticket {i}: {generate_sentence(rng, workload.input_word_count)}") for i in range(count))
    return [{"id": f"t{i}", "vars": {"prompt": prompt}, "gold": {"queue": rng.choice(queues)}} for i, prompt in prompts]


def generate_answer(rng: random.Random, queue: str, workload: Workload, accuracy: float = 0.97) -> dict:
    """Return an answer that names `queue` with the probability `accuracy`."""
    answer = {"queue": queue if rng.random() < accuracy else "other", "why": generate_sentence(rng, 8)}
    if workload.item_counts:
        answer["items"] = [
            {
                "sku": f"{rng.getrandbits(32):08X}",
                "amount": rng.randrange(9999) / 100,
                "note": generate_sentence(rng, 21),
            }
            for _ in range(rng.choice(workload.item_counts))
        ]
    return answer


def format_answer(answer: dict) -> str:
    return f"```json\n{json.dumps(answer, indent=2)}\n```" if "items" in answer else json.dumps(answer)


def write_project(
    directory: Path,
    tasks: list[dict],
    workload: Workload = TINY,
    *,
    modes: Sequence[str] = ("triage",),
    models: Sequence[str] = ("mock",),
    k: int = 3,
    task_format: str = "json",
) -> None:
    """Write a policy and its specs. `task_format` is json or yaml for inline tasks, or csv for a separate table."""
    prose = dict.fromkeys(("purpose", "use_when", "do_not_use_when"), "Benchmark")
    settings = {"model": models[0], "challengers": list(models[1:]), "verified_date": str(get_today()), **prose}
    spec_directory = directory / "eval/regression"
    spec_directory.mkdir(parents=True)
    (directory / "routes.json").write_text(json.dumps({"modes": dict.fromkeys(modes, settings)}, indent=2))
    for name in modes:
        spec = {"mode": name, "k": k, "system": SYSTEM, **workload.spec, "tasks": tasks}
        if task_format == "csv":
            spec["tasks"] = f"{name}.csv"
            with (spec_directory / spec["tasks"]).open("w", newline="") as table:
                rows = [(task["id"], task["vars"]["prompt"], task["gold"]["queue"]) for task in tasks]
                csv.writer(table).writerows([("id", "prompt", "gold.queue"), *rows])
        if task_format == "yaml":
            YAML(typ="safe").dump(spec, spec_directory / f"{name}.yaml")
        else:
            (spec_directory / f"{name}.json").write_text(json.dumps(spec))


def _generate_trial(rng: random.Random, task: dict, workload: Workload, accuracy: float, **fields: Any) -> Trial:
    output = format_answer(generate_answer(rng, task["gold"]["queue"], workload, accuracy))
    arguments = {"customer": task["id"], "query": generate_sentence(rng, 4)} if workload.has_tools else None
    return Trial(
        id=f"{rng.getrandbits(96):024x}",
        output=output,
        trajectory=tuple(ToolCall(name, arguments, turn) for turn, name in enumerate(CALLED_TOOLS))
        if arguments
        else None,
        cost_usd=round(rng.uniform(0.0001, 0.0003), 7),
        latency_ms=round(rng.uniform(200, 900), 1),
        tokens_in=4 * workload.input_word_count,
        tokens_out=len(output) // 4,
        **fields,
    )


def store_answers(
    directory: Path, tasks: list[dict], workload: Workload = TINY, ages: Sequence[int] = (0,), modes: Sequence[str] = ()
) -> None:
    """Store k trials for each case and model, at each of `ages` in days."""
    rng, tasks_by_id = random.Random(sum(ages)), {task["id"]: task for task in tasks}
    accuracy = 0.99 if len(ages) > 1 else 0.97
    with Workspace(directory) as workspace:
        for mode, age in product(workspace.select_modes(modes), ages):
            fields = {"at": get_timestamp(get_today() - timedelta(age)), "setup": mode.setup}
            cases = product(mode.settings.candidates, mode.spec.cases.values(), range(mode.spec.settings.k))
            with workspace.store.open_writer() as write_trial:
                for candidate, case, _ in cases:
                    fields |= {"model": candidate.model, "case": case.id, "input": case.input}
                    write_trial(mode.name, _generate_trial(rng, tasks_by_id[case.id], workload, accuracy, **fields))


def commit_all(directory: Path) -> str:
    git = ["git", "-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.com", "-c", "gc.auto=0"]
    for arguments in (["init", "-q"], ["add", "-A"], ["commit", "-q", "-m", "Benchmark"]):
        subprocess.run([*git, *arguments], cwd=directory, check=True)
    return subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=directory, text=True).strip()
