"""Time whole processes, each from a cold start."""

import json
import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

GATE = str(Path(sys.executable).with_name("gate"))
_EXCLUDED_ENV_PREFIXES = ("GATE_", "OPENAI_", "OPENROUTER_", "ANTHROPIC_", "GEMINI_", "GITHUB_", "PYTHON")

# A child's peak memory starts at its parent's, so a minimal launcher process starts and measures it.
_LAUNCHER = """
import json, os, subprocess, sys, time
start = time.perf_counter()
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL)
_, status, usage = os.wait4(child.pid, 0)
print(json.dumps([time.perf_counter() - start, usage.ru_maxrss / 1024, os.waitstatus_to_exitcode(status)]))
"""


class Timing(NamedTuple):
    seconds: float
    megabytes: float
    time_ratio: float = 1.0  # to the first process of the same round

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.megabytes:.0f} MB"


class Process(NamedTuple):
    command: Sequence[str | Path]
    cwd: Path
    env: Mapping[str, str] = frozendict()
    set_up: Callable[[], None] = lambda: None
    exit_codes: tuple[int, ...] = (0,)

    def measure(self) -> Timing:
        self.set_up()
        env = {name: value for name, value in os.environ.items() if not name.startswith(_EXCLUDED_ENV_PREFIXES)}
        command = [sys.executable, "-S", "-c", _LAUNCHER, *map(str, self.command)]
        result = subprocess.run(command, cwd=self.cwd, env=env | dict(self.env), capture_output=True, text=True)
        seconds, megabytes, exit_code = json.loads(result.stdout)
        if exit_code not in self.exit_codes:
            sys.exit(f"{self.command} exited {exit_code}:\n{result.stderr[-2000:]}")
        return Timing(seconds, megabytes)


def measure_medians(processes: Sequence[Process], repeats: int) -> list[Timing]:
    """Return each process's medians over `repeats` rounds, after one warm-up round.

    The machine's speed drifts, so a ratio is computed within each round. Two medians could come from different speeds.
    """
    rounds = [[process.measure() for process in processes] for _ in range(1 + repeats)][1:]
    rounds = [[timing._replace(time_ratio=timing.seconds / row[0].seconds) for timing in row] for row in rounds]
    return [Timing(*map(statistics.median, zip(*timings, strict=True))) for timings in zip(*rounds, strict=True)]


def build_action_process(
    gate: str | Path, repository: Path, base: str, head: str, inputs: Mapping[str, str] = frozendict()
) -> Process:
    """Return the action on a push from the commit `base` to `head`. The runner's files go beside `repository`."""
    directory = repository.parent
    (directory / "event.json").write_text(json.dumps({"before": base, "after": head}))
    summary = directory / "summary.md"
    runner_env = {
        "GITHUB_EVENT_NAME": "push",
        "GITHUB_EVENT_PATH": directory / "event.json",
        "GITHUB_SHA": head,
        "GITHUB_WORKSPACE": repository,
        "GITHUB_OUTPUT": directory / "output.txt",
        "GITHUB_STEP_SUMMARY": summary,
    }
    env = {name: str(value) for name, value in runner_env.items()} | dict(inputs)
    return Process([gate, "action"], repository, env, set_up=lambda: summary.write_text(""))
