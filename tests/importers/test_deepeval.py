"""Import of DeepEval's test runs. DeepEval 4.3.7 wrote data/deepeval-*.json, from fixed answers."""

import json

import pytest

from gate.importers import read_results
from tests.importers.conftest import get_counts
from tests.importers.test_series import DATA, list_rows

PASSED, FAILED = {"name": "A", "success": True}, {"name": "A", "success": False}


def build_run(*test_cases, **hyperparameters):
    tests = [{"name": "test_a", "input": "2+2?", **fields} for fields in test_cases]
    return {"testCases": tests, "testPassed": 0, "hyperparameters": {"Model": "m", **hyperparameters}}


@pytest.mark.parametrize(
    ("name", "source", "expected"),
    [("test-run", "deepeval:test_triage", (2, 2, 1, 4)), ("evaluate", "deepeval:run", (1, 2, 1, 3))],
)
def test_real_run_is_read(run_import, name, source, expected):
    row = run_import(DATA / f"deepeval-{name}.json").get_row("acme/small")
    assert get_counts(row) == expected
    assert row["source"] == source
    assert row["mean_cost_usd"] == pytest.approx(0.002)
    assert row["mean_latency_ms"] == pytest.approx(400)


def test_both_files_of_one_run_are_the_same_trials(run_import):
    document = json.loads((DATA / "deepeval-test-run.json").read_text())
    run_import(document, "--record", as_of="")
    assert "Recorded 0 new trials; 5 were" in run_import(document["testRunData"], "--record", as_of="").stderr


def test_spec_has_the_inputs_and_expected_outputs(run_import):
    tasks = run_import(DATA / "deepeval-evaluate.json").json["modes"][0]["spec"]["tasks"]
    assert tasks[1] == {"id": "test_case_1", "vars": {"prompt": "double charge"}, "gold": "billing"}


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"success": True}, (1, 0, 0)),
        ({"success": True, "metricsData": []}, (0, 0, 1)),
        ({"success": True, "metricsData": [FAILED]}, (0, 1, 0)),
        ({"success": False, "metricsData": [PASSED]}, (0, 1, 0)),
        ({"success": True, "metricsData": [PASSED, FAILED | {"flaky": True}, {"name": "score only"}]}, (1, 0, 0)),
        ({"success": False, "metricsData": [FAILED | {"error": "'actual_output' cannot be empty"}]}, (0, 1, 0)),
        ({"success": False, "metricsData": [], "expectationsData": {"error": "Connection error."}}, (0, 0, 1)),
        ({"success": True, "metricsData": [], "classifications": [PASSED]}, (1, 0, 0)),
    ],
)
def test_verdict_comes_from_the_checks(run_import, fields, expected):
    assert get_counts(run_import(build_run(fields)).get_row("m"))[:3] == expected


@pytest.mark.parametrize(("second_metric", "expected"), [("A", (1, 1, 0, 1)), ("B", (0, 1, 0, 1))])
def test_tests_of_one_input_are_repeats_only_with_equal_metrics(run_import, second_metric, expected):
    run = build_run({"metricsData": [PASSED]}, {"metricsData": [FAILED | {"name": second_metric}]})
    assert get_counts(run_import(run).get_row("m")) == expected


def test_hyperparameters_and_metadata_separate_series(run_import):
    runs = [build_run({"success": True}, chunk_size=size) | {"runDuration": size} for size in (1, 2)]
    assert len(list_rows(run_import(runs))) == 2
    run = build_run(*({"success": True, "metadata": {"model": model}} for model in "ab"))
    assert sorted(row["model"] for row in list_rows(run_import(run))) == ["a", "b"]


def test_unfinished_run_blocks(run_import):
    result = run_import(build_run({"success": True}) | {"testPassed": None})
    assert "did not finish" in result.get_findings(code="import_partial")[0]["message"]


@pytest.mark.parametrize(("threshold", "verdict"), [(0.5, "undecided"), (None, "pass")])
def test_metric_with_a_threshold_and_no_success_is_undecided(threshold, verdict):
    metrics = [{"name": "A", "success": True}, {"name": "B", "success": None, "score": 0, "threshold": threshold}]
    run = {"testCases": [{"name": "t", "input": "q", "success": True, "metricsData": metrics}], "testPassed": 1}
    assert read_results(json.dumps(run).encode(), "run.json").records[0].verdict == verdict
