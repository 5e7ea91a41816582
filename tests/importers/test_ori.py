"""Import of Ori's history and `ori eval --json`."""

import json
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gate.importers import read_results
from tests.importers.conftest import get_counts, load_sample, to_jsonl
from tests.samples.truth import AS_OF, SAMPLES
from tests.support.project import MODE, MODEL

HISTORY = ".ori/eval/history.jsonl"


def build_history_entry(runs, passed, failed=0, *, crash_counts=None, minute=0, directory=MODE, **fields):
    runs = runs if isinstance(runs, dict) else {MODEL: runs}
    return {
        "recordedAt": f"2027-01-02T10:{minute:02}:00.000Z",
        "exitCode": int(failed > 0),
        "files": [f"evals/{directory}/a.eval.ts"],
        "models": [
            {"model": model, "runs": count, "failedRuns": (crash_counts or {}).get(model, 0)}
            for model, count in runs.items()
        ],
        "tests": {"passed": passed, "failed": failed, "skipped": 0},
        **fields,
    }


def build_json_output(runs, tests):
    """Each of `runs` is (model, outcome), where None means aborted. Each of `tests` is (name, status)."""
    completed = {"terminal": {"type": "turn.succeeded", "createdAt": "2027-01-02T09:59:00Z"}}
    results = [
        {
            "model": model,
            "runKey": f"k{i}",
            "outcome": outcome or "unknown",
            **(completed if outcome else {"cutOff": True}),
        }
        for i, (model, outcome) in enumerate(runs)
    ]
    failed = any(status == "fail" for _, status in tests)
    data = {"exitCode": int(failed), "files": [f"/home/me/app/evals/{MODE}/a.eval.ts"], "results": results}
    return {
        "ok": not failed,
        "command": "eval",
        "data": data | {"tests": [{"name": name, "status": status} for name, status in tests]},
    }


def get_pass_range(row):
    return row["successes"], row["successes_max"], row["cases"]


def test_ori_import_reads_default_history_path(project):
    missing = project.run_gate("ori", "import", "--mode", MODE)
    assert missing.exit_code == 2
    assert "ori eval --json" in missing.stderr
    project.write(HISTORY, to_jsonl([build_history_entry(30, 30)]))
    result = project.run_gate("ori", "import", "--mode", MODE, "--format", "json", "--as-of", AS_OF)
    assert result.exit_code == 0
    assert result.proposal["action"] == "adopt"
    assert result.proposal["model"] == MODEL


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        (build_history_entry(30, 27, 3), (27, 27, 30)),
        (build_history_entry(90, 3), (3, 3, 3)),  # thirty runs in each of three tests
        (build_history_entry(60, 28, 2), (28, 28, 30)),
        (build_history_entry(30, 30, 10), (20, 30, 30)),  # ten more runs were aborted
        (build_history_entry(30, 0, exitCode=1), (0, 1, 1)),
        (build_history_entry(30, 0), (0, 1, 1)),
        (build_history_entry(30, 30, exitCode=137), (0, 30, 30)),
        (build_history_entry(30, 30, crash_counts={MODEL: 10}), (20, 20, 20)),
        (build_history_entry(30, 25, 5, crash_counts={MODEL: 5}), (20, 25, 25)),
        (build_history_entry({MODEL: 50, "acme/b": 50}, 98, 2), (48, 50, 50)),
        (build_history_entry({MODEL: 90, "acme/b": 90}, 60), (30, 30, 30)),
    ],
)
def test_history_totals_bound_pass_count(run_import, entry, expected):
    assert get_pass_range(run_import(to_jsonl([entry])).get_row()) == pytest.approx(expected)


RUN_STRATEGY = st.tuples(st.sampled_from("abc"), st.sampled_from(["pass", "pass", "fail", "crash", "crash unnoticed"]))


@given(st.lists(st.lists(RUN_STRATEGY, min_size=1, max_size=3), min_size=1, max_size=8))
def test_pass_range_contains_true_pass_count(tests):
    runs = [run for test in tests for run in test]
    failed = sum(any(outcome in ("fail", "crash") for _, outcome in test) for test in tests)
    run_counts = Counter(model for model, _ in runs)
    crash_counts = Counter(model for model, outcome in runs if "crash" in outcome)
    content = to_jsonl([build_history_entry(run_counts, len(tests) - failed, failed, crash_counts=crash_counts)])
    verdict_counts = Counter(
        (record.model, record.verdict) for record in read_results(content.encode(), "history").records
    )
    for model in run_counts:
        true_pass_count = runs.count((model, "pass"))
        if len(run_counts) == 1 and failed and len(runs) > len(tests):
            true_pass_count = sum(all(outcome == "pass" for _, outcome in test) for test in tests)
        assert (
            verdict_counts[model, "pass"]
            <= true_pass_count
            <= verdict_counts[model, "pass"] + verdict_counts[model, "unsettled"]
        )


def test_cases_option_caps_unnamed_runs(run_import):
    result = run_import(to_jsonl([build_history_entry(30, 30)]), "--cases", "10")
    assert result.exit_code == 1
    assert result.get_row()["cases"] == 10


def test_appended_history_adds_only_new_entries(run_import):
    run_import(to_jsonl([build_history_entry(4, 4)]), "--record")
    result = run_import(
        to_jsonl([build_history_entry(4, 4), build_history_entry(4, 4), build_history_entry(4, 4, minute=1)]),
        "--record",
    )
    assert "Recorded 4 new trials" in result.stderr
    assert get_counts(result.get_row()) == (8, 0, 0, 4)


@pytest.mark.parametrize(
    "invalid_line",
    [
        '{"models": [{"model": "acme/sm',
        "<<<<<<< HEAD",
        "[1]",
        json.dumps(build_history_entry(3, 3) | {"runs": 9}),
        json.dumps(build_history_entry(3, 3, crash_counts={MODEL: 4})),
        json.dumps(build_history_entry(-3, 3)),
        json.dumps(build_history_entry(3, 3, recordedAt="last week")),
    ],
)
def test_unreadable_line_is_counted_and_blocks(run_import, invalid_line):
    result = run_import(f"{to_jsonl([build_history_entry(30, 30)])}{invalid_line}\n{invalid_line}\n")
    [finding] = result.get_findings()
    assert result.exit_code == 1
    assert finding["code"] == "import_partial"
    assert finding["file"] == "results.out"
    assert finding["line"] == 2
    assert "2 lines cannot be read" in finding["message"]
    assert result.proposal["action"] == "refuse"


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        (build_history_entry(3, 3) | {"runs": 9}, "`runs` is 9, but `models[].runs` sums to 3"),
        (build_history_entry(3, 3, failedRuns=1), "`failedRuns` is 1, but `models[].failedRuns` sums to 0"),
        (build_history_entry(3, 3, crash_counts={MODEL: 4}), "`failedRuns` is 4, but its `runs` is 3"),
    ],
)
def test_inconsistent_totals_are_quoted(run_import, entry, cause):
    assert cause in run_import(to_jsonl([entry])).stderr


def test_run_count_over_limit_is_rejected(run_import):
    assert "over 1,000,000 results" in run_import(to_jsonl([build_history_entry(10**12, 1)])).stderr


@pytest.mark.parametrize("json_first", [True, False])
def test_json_output_supersedes_its_history_entry(project, run_import, json_first):
    history, json_output = (SAMPLES / "ori/03-bakeoff-mixed" / name for name in ("history.jsonl", "run1.json"))
    if json_first:
        run_import(json_output, "--record")
    result = run_import(history) if json_first else run_import(history, json_output)
    assert [row["source"] for row in result.json["modes"][0]["models"]] == ["ori:triage"] * 3
    assert get_counts(result.get_row("acme/good")) == (4, 0, 0, 4)


def test_json_output_keeps_other_history_entries_and_case_count(run_import):
    directory = SAMPLES / "ori/01-single-all-pass"
    result = run_import(directory / "history.jsonl", directory / "run2.json")
    assert get_counts(result.get_row("acme/good", "ori-history:")) == (8, 0, 0, 4)
    assert get_counts(result.get_row("acme/good", "ori:")) == (4, 0, 0, 4)


def test_repeated_invocations_do_not_add_cases(run_import):
    assert get_counts(run_import(SAMPLES / "ori/01-single-all-pass/run?.json").get_row("acme/good")) == (12, 0, 0, 4)


def test_aborted_run_is_undecided(run_import):
    result = run_import(build_json_output([(MODEL, "passed"), (MODEL, None)], [("one", "pass"), ("two", "fail")]))
    assert get_counts(result.get_row()) == (1, 0, 1, 1)
    assert result.get_row()["mean_cost_usd"] is None


@pytest.mark.parametrize(("name", "expected_other"), [(f"three [{MODEL}]", (2, 2, 2)), ("three", (1, 2, 2))])
def test_failed_test_without_failed_run_gives_pass_range(run_import, name, expected_other):
    runs = [(MODEL, "passed")] * 2 + [("acme/b", "passed")] * 2
    result = run_import(build_json_output(runs, [(f"t{i}", "pass") for i in range(4)] + [(name, "fail")]))
    assert get_pass_range(result.get_row()) == (1, 2, 2)
    assert get_pass_range(result.get_row("acme/b")) == expected_other


def test_reordered_tests_are_not_paired_with_runs(run_import):
    result = run_import(
        build_json_output([(MODEL, "passed"), ("acme/b", "passed")], [("t acme/b", "fail"), (f"t {MODEL}", "pass")])
    )
    assert get_pass_range(result.get_row()) == (1, 1, 1)
    assert get_pass_range(result.get_row("acme/b")) == (0, 1, 1)


def test_crashed_test_runner_blocks(run_import):
    assert "import_partial" in run_import(SAMPLES / "ori/10-zero-tests/run4.json").get_codes()


@pytest.mark.parametrize("indent", [None, 2])
def test_log_lines_around_json_are_skipped(run_import, indent):
    text = json.dumps(load_sample("ori/02-single-failed-assertions/run1.json"), indent=indent)
    result = run_import(f'[10:00:00.000] ERROR failed {{"a": 1}}\n{{\n  code: 1\n}}\n{text}\n[10:00:01.000] done\n')
    assert get_counts(result.get_row("acme/mid")) == (3, 2, 0, 5)


def test_entries_of_other_mode_are_excluded(run_import):
    result = run_import(to_jsonl([build_history_entry(3, 3), build_history_entry(30, 30, directory="summaries")]))
    assert result.exit_code == 1
    assert [row["cases"] for row in result.json["modes"][0]["models"]] == [3]
    assert "30 results for summaries" in result.get_findings("warning", "import_partial")[0]["message"]


def test_json_output_supersedes_stored_history_entry(run_import):
    history = [build_history_entry({MODEL: 40, "acme/b": 40}, 40, 40)]
    runs = [(MODEL, "passed")] * 40 + [("acme/b", "failed")] * 40
    tests = [(f"t{i % 40} [{model}]", outcome[:4]) for i, (model, outcome) in enumerate(runs)]
    assert run_import(to_jsonl(history), "--record").proposal["command"] == "ori eval --json"
    assert run_import(build_json_output(runs, tests)).proposal["action"] == "adopt"


def test_reruns_of_one_test_do_not_mask_failures_of_full_invocation(run_import):
    reruns = [build_history_entry(1, 1, recordedAt=f"2027-01-02T11:{i // 60:02}:{i % 60:02}Z") for i in range(1000)]
    assert run_import(to_jsonl([build_history_entry(40, 20, 20), *reruns])).exit_code == 1


def build_tool_output(*runs, extra_tests=()):
    """Each of `runs` is a test name, a model, an outcome and tool calls."""
    results = [
        {"runKey": str(index), "model": model, "outcome": outcome, "toolCalls": calls}
        for index, (_, model, outcome, calls) in enumerate(runs)
    ]
    tests = [{"name": f"[{model}] {name}", "status": outcome[:4]} for name, model, outcome, _ in runs]
    return {"ok": True, "command": "eval", "data": {"results": results, "tests": [*tests, *extra_tests]}}


TOOL_RUNS = [
    ("refund", "a/one", "passed", ["search", "refund"]),
    ("refund", "a/two", "passed", ["refund"]),
    ("greeting", "a/one", "failed", ["delete"]),
]


def test_spec_has_test_names_and_tool_calls(run_import):
    spec = run_import(build_tool_output(*TOOL_RUNS)).json["modes"][0]["spec"]
    refund, greeting = spec["tasks"]
    assert [tool["name"] for tool in spec["tools"]] == ["delete", "refund", "search"]
    assert refund["id"] == "refund"
    assert refund["note"] == "Tool calls in Ori: search, refund (passed); refund (passed)."
    assert refund["graders"] == [{"kind": "toolCalled", "tools": [{"name": "refund"}]}]
    assert greeting["note"] == "Tool calls in Ori: delete (did not pass)."
    assert "graders" not in greeting


def test_spec_of_unpaired_runs_attributes_no_tool_call_to_a_task(run_import):
    output = build_tool_output(*TOOL_RUNS, extra_tests=[{"name": "extra", "status": "pass"}])
    spec = run_import(output).json["modes"][0]["spec"]
    assert [task["id"] for task in spec["tasks"]] == ["refund", "greeting", "extra"]
    assert {key for task in spec["tasks"] for key in task} == {"id", "vars", "gold"}
    assert len(spec["tools"]) == 3


def test_spec_loads_once_it_has_a_grader_and_is_not_evidence(project, run_import):
    spec = run_import(build_tool_output(*TOOL_RUNS)).json["modes"][0]["spec"]
    project.write_policy().write(f"eval/regression/{MODE}.json", spec | {"graders": [{"kind": "exactMatch"}]})
    assert project.run_check().get_codes() == ["no_evidence"]
