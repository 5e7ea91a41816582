"""Time the check, the action and the HTML report on a quarter's evidence: 5 models, refreshed weekly 12 times.

python -m benchmarks.evidence [--repeats 3] [--baseline PATH_OF_ANOTHER_GATE]
"""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.timing import GATE, Process, build_action_process, measure_medians
from benchmarks.workloads import AGENT, commit_all, generate_tickets, store_answers, write_project

MODELS, AGES = [f"acme/model-{index}" for index in range(5)], range(1, 84, 7)


def measure_project(directory: Path, case_count: int, repeats: int, baseline: str | None) -> Iterator[str]:
    repository, tasks, page = directory / "repository", generate_tickets(case_count, AGENT), directory / "report.html"
    write_project(repository, tasks, AGENT, models=MODELS)
    store_answers(repository, tasks, AGENT, AGES)
    base = commit_all(repository)
    (repository / "README.md").write_text("An unrelated change.")
    # Nothing is missing, so the endpoint is never called.
    inputs = {"INPUT_BASE-URL": "http://127.0.0.1:9/v1"}
    processes = {
        "`check`": Process([GATE, "check"], repository),
        "a bare loop": Process([sys.executable, Path(__file__).with_name("bare_loop.py"), "eval/trials"], repository),
        "the live action with a base": build_action_process(GATE, repository, base, commit_all(repository), inputs),
        "`check --format html`": Process(["sh", "-c", 'exec "$0" check --format html >"$1"', GATE, page], repository),
    }
    processes |= {"the baseline's `check`": Process([baseline, "check"], repository)} if baseline else {}
    timings = measure_medians(list(processes.values()), repeats)
    trial_count = case_count * 3 * len(MODELS) * len(AGES)
    for title, timing in zip(processes, timings, strict=True):
        size = f", a {page.stat().st_size / 1e6:.1f} MB page" if "html" in title else ""
        yield f"| {trial_count:,} | {title} | {timing}{size} | {timing.time_ratio:.2f} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--baseline", help="the `gate` executable of another release")
    options = parser.parse_args()
    print("| trials | work | time, memory | time relative to `check` |\n|---|---|---|---|")
    for size in (250, 1000):
        with tempfile.TemporaryDirectory() as temporary:
            print(*measure_project(Path(temporary), size, options.repeats, options.baseline), sep="\n", flush=True)
