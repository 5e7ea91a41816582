"""Time each kind of input at 1x and 10x a typical size. Time and memory should grow at most linearly.

python -m benchmarks.scaling [--repeats 3]
"""

import argparse
import json
import random
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks.timing import GATE, Process, measure_medians
from benchmarks.workloads import generate_sentence, generate_tickets, store_answers, write_project
from gate.core.trial import get_timestamp

CASE_COUNT, K = 1000, 3
Results = list[tuple[str, int, bool]]  # case, repeat, passed


def prepare_check(directory: Path, case_count: int, task_format: str = "json", flags: tuple[str, ...] = ()) -> Process:
    tasks = generate_tickets(case_count)
    write_project(directory, tasks, task_format=task_format)
    store_answers(directory, tasks)
    return Process([GATE, "check", *flags], directory)


def prepare_router(directory: Path, case_count: int, *, from_lock: bool) -> Process:
    prepare_check(directory, case_count)
    if from_lock:
        Process([GATE, "export", "--out", "routes.lock.json"], directory).measure()
    source = "routes.lock.json" if from_lock else "."
    program = f"from gate import Router; assert Router.load({source!r}).route('triage').model"
    return Process([sys.executable, "-c", program], directory)


def prepare_python_run(directory: Path, case_count: int, trials: str) -> Process:
    write_project(directory, generate_tickets(case_count, queues=("billing",)))
    program = f"import gate\ngate.run('triage', lambda task: {{'queue': 'billing'}}, trials={trials!r})"
    (directory / "app.py").write_text(program)
    policy, spec = directory / "routes.json", directory / "eval/regression/triage.json"
    policy.write_text(policy.read_text().replace('"model":', '"watch": "app.py", "model":'))
    spec.write_text(json.dumps(json.loads(spec.read_text()) | {"runner": "external"}))
    return Process([sys.executable, "app.py"], directory, set_up=lambda: _clear_directory(directory / "store"))


def _clear_directory(directory: Path) -> None:
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir()


def _format_jsonl(items: Iterator[dict]) -> str:
    return "".join(json.dumps(item) + "\n" for item in items)


def write_jsonl_rows(path: Path, results: Results) -> None:
    path.write_text(_format_jsonl({"case_id": case, "model": "m", "passed": passed} for case, _, passed in results))


def write_csv_rows(path: Path, results: Results) -> None:
    path.write_text("case_id,model,passed\r\n" + "".join(f"{case},m,{passed}\r\n" for case, _, passed in results))


def write_ori_history(path: Path, results: Results) -> None:
    runs = {"runs": len(results) // K, "failedRuns": 0}
    line = {"exitCode": 0, **runs, "models": [{"model": "m", **runs}], "tests": {"passed": runs["runs"], "failed": 0}}
    path.write_text(_format_jsonl(line | {"recordedAt": get_timestamp()} for _ in range(K)))


def write_ori_json(path: Path, results: Results) -> None:
    terminal = {"type": "turn.succeeded", "createdAt": get_timestamp(), "payload": {"usage": {"costUsd": 0.001}}}
    rows = [
        {"model": "m", "runKey": f"{case}-{repeat}", "outcome": "passed" if passed else "failed", "terminal": terminal}
        for case, repeat, passed in results
    ]
    tests = [{"name": f"{case} {repeat}", "status": "pass" if passed else "fail"} for case, repeat, passed in results]
    data = {"exitCode": 1, "files": ["evals/triage.eval.ts"], "results": rows, "tests": tests}
    path.write_text(json.dumps({"ok": False, "command": "eval", "data": data}, indent=2))


def write_promptfoo(path: Path, results: Results) -> None:
    rng = random.Random(0)
    rows = [
        {
            "id": f"{case}-{repeat}",
            "provider": {"id": "m"},
            "promptId": "p",
            "promptIdx": 0,
            "testIdx": index,
            "vars": {"ticket": case},
            "success": passed,
            "failureReason": int(not passed),
            "gradingResult": {"pass": passed, "componentResults": [{"pass": passed, "assertion": {"type": "equals"}}]},
            "response": {"output": generate_sentence(rng, 60)},
        }
        for index, (case, repeat, passed) in enumerate(results)
    ]
    summary = {"version": 3, "timestamp": get_timestamp(), "results": rows}
    path.write_text(json.dumps({"evalId": "e", "results": summary}))


def _build_inspect_log(results: Results) -> tuple[dict, list[dict]]:
    metadata = {"task": "t", "model": "m", "run_id": "r", "created": get_timestamp()}
    return {"version": 2, "status": "success", "eval": metadata}, [
        {"id": case, "epoch": repeat + 1, "input": case, "scores": {"match": {"value": "C" if passed else "I"}}}
        for case, repeat, passed in results
    ]


def write_inspect_json(path: Path, results: Results) -> None:
    header, samples = _build_inspect_log(results)
    path.write_text(json.dumps(header | {"samples": samples}))


def write_inspect_eval(path: Path, results: Results) -> None:
    header, samples = _build_inspect_log(results)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("header.json", json.dumps(header))
        for sample in samples:
            archive.writestr(f"samples/{sample['id']}_epoch_{sample['epoch']}.json", json.dumps(sample))


def write_pydantic_evals(path: Path, results: Results) -> None:
    cases = [
        {
            "name": f"{case} [{repeat + 1}/{K}]",
            "source_case_name": case,
            "inputs": case,
            "assertions": {"right": {"name": "right", "value": passed}},
            "task_duration": 0.5,
        }
        for case, repeat, passed in results
    ]
    path.write_text(json.dumps({"name": "m", "cases": cases, "failures": []}))


def write_junit(path: Path, results: Results) -> None:
    cases = (
        f'<testcase classname="t" name="{case}[{i + 1}-3]">{"" if passed else "<failure/>"}</testcase>'
        for case, i, passed in results
    )
    path.write_text(f'<testsuites><testsuite name="pytest">{"".join(cases)}</testsuite></testsuites>')


def prepare_import(directory: Path, case_count: int, write: Callable[[Path, Results], None]) -> Process:
    rng = random.Random(case_count)
    write(directory / "results", [(f"t{i}", j, rng.random() < 0.97) for i in range(case_count) for j in range(K)])
    return Process([GATE, "import", "results", "--mode", "triage", "--model", "m"], directory)


WORKLOADS = {
    "`check`, JSON spec": prepare_check,
    "`check`, YAML spec": partial(prepare_check, task_format="yaml"),
    "`check`, CSV cases": partial(prepare_check, task_format="csv"),
    "`check --format html`": partial(prepare_check, flags=("--format", "html")),
    "`gate.run`, an instant function, into the directory": partial(prepare_python_run, trials="store"),
    "`gate.run`, the same, into SQLite": partial(prepare_python_run, trials="store/trials.db"),
    "`Router.load`, a project": partial(prepare_router, from_lock=False),
    "`Router.load`, an exported file": partial(prepare_router, from_lock=True),
    "`import`, Ori history": partial(prepare_import, write=write_ori_history),
    "`import`, `ori eval --json`": partial(prepare_import, write=write_ori_json),
    "`import`, promptfoo": partial(prepare_import, write=write_promptfoo),
    "`import`, Inspect JSON": partial(prepare_import, write=write_inspect_json),
    "`import`, Inspect `.eval`": partial(prepare_import, write=write_inspect_eval),
    "`import`, pydantic-evals": partial(prepare_import, write=write_pydantic_evals),
    "`import`, JUnit XML": partial(prepare_import, write=write_junit),
    "`import`, JSON Lines rows": partial(prepare_import, write=write_jsonl_rows),
    "`import`, CSV rows": partial(prepare_import, write=write_csv_rows),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    print(f"| work | {CASE_COUNT:,} cases x {K} | {10 * CASE_COUNT:,} cases x {K} | time | memory |")
    print("|---|---|---|---|---|")
    for title, prepare in WORKLOADS.items():
        with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
            processes = [prepare(Path(small), CASE_COUNT), prepare(Path(large), 10 * CASE_COUNT)]
            typical, tenfold = measure_medians(processes, repeats)
        growth = " | ".join(f"{after / before:.1f}x" for before, after in zip(typical, tenfold, strict=True))
        print(f"| {title} | {typical} | {tenfold} | {growth} |", flush=True)
