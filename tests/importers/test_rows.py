"""Import of generic JSONL and CSV rows."""

import pytest

from tests.importers.conftest import build_rows, get_counts, to_jsonl
from tests.support.project import MODE, MODEL

TABLE = [
    ["task", "case_id", "model", "prompt_version", "passed", "latency_ms", "cost_microusd"],
    [MODE, "a", MODEL, "v1", "true", "1200.5", "1500"],
    [MODE, "a", MODEL, "v1", "true", "1200.5", "1500"],
    [MODE, "b", MODEL, "v1", "false", "1200.5", "1500"],
]


def build_csv(separator=",", transform=str):
    return "".join(separator.join(map(transform, row)) + "\n" for row in TABLE)


@pytest.mark.parametrize(
    "content",
    [
        build_csv(),
        build_csv("\t").encode("utf-16"),
        build_csv(";", lambda cell: cell.replace(".", ",")),
        build_csv(",", lambda cell: f'"{cell.replace("1200", "1,200")}"'),
        build_csv(";", lambda cell: cell.replace("1200.5", "1.200,5 ms").replace("1500", "1\xa0500")),
        build_csv(";", lambda cell: cell.replace("1200.5", "1200,5").replace("1500", "1.500")),
        build_csv(", ", lambda cell: cell.upper() if cell in ("true", "false", "passed") else cell.replace("_", " ")),
        "Results for January\n\n" + build_csv().replace("\n", "\r\n,,,,,,\r\n"),
        [dict(zip(TABLE[0], row, strict=True)) for row in TABLE[1:]],
    ],
    ids=range(9),
)
def test_same_rows_in_any_format_are_deduplicated(run_import, content):
    run_import(build_csv(), "--record", as_of="")
    result = run_import(content, "--record", as_of="")
    row = result.get_row()
    assert "Recorded 0 new trials; 3 were already there" in result.stderr
    assert get_counts(row) == (2, 1, 0, 2)
    assert row["source"] == f"rows:{MODE}@v1"
    assert row["mean_cost_usd"] == pytest.approx(0.0015)
    assert row["mean_latency_ms"] == pytest.approx(1200.5)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"pass": True}, (1, 0, 0)),
        ({"status": "Passed"}, (1, 0, 0)),
        ({"outcome": "failed"}, (0, 1, 0)),
        ({"passed": "false"}, (0, 1, 0)),
        ({"passed": 0, "status": "ok"}, (0, 1, 0)),
        ({"passed": True, "status": 200, "error": None}, (1, 0, 0)),
        ({"passed": None}, (0, 0, 1)),
        ({"status": "timeout"}, (0, 0, 1)),
        ({"passed": False, "error": "expected billing"}, (0, 1, 0)),
        ({"passed": False, "status": "error"}, (0, 1, 0)),
        ({"success": False, "error": "expected billing"}, (0, 1, 0)),
        ({"passed": None, "error": "HTTP 500"}, (0, 0, 1)),
        ({"passed": None, "success": False, "error": "HTTP 500"}, (0, 0, 1)),
        ({"passed": True, "error": "HTTP 500"}, (0, 0, 1)),
        ({"status": "success", "is_correct": False}, (0, 1, 0)),
        ({"status": "success", "is_correct": None}, (0, 0, 1)),
        ({"status": 200, "correct": True}, (1, 0, 0)),
        ({"outcome": "success", "passed": False}, (0, 1, 0)),
        ({"success": True, "result": "fail"}, (0, 1, 0)),
        ({"passed": True, "score": 0}, (1, 0, 0)),
        ({"success": True, "score": 1}, (1, 0, 0)),
        ({"status": "success", "result": {"passed": False}}, (0, 1, 0)),
        ({"status": "success", "result": '{"passed": false}'}, (0, 1, 0)),
        ({"status": "success", "result.success": "false"}, (0, 1, 0)),
        ({"ok": True, "grading": {"checks": [{"pass": True}, {"pass": False}]}}, (0, 1, 0)),
        ({"ok": True, "answerCorrect": False}, (0, 1, 0)),
        ({"ok": True, "judge_verdict": "FAIL"}, (0, 1, 0)),
        ({"ok": True, "grade": "incorrect"}, (0, 1, 0)),
        ({"status": "success", "failed": True}, (0, 1, 0)),
        ({"status": "success", "Is Wrong": "yes"}, (0, 1, 0)),
        ({"status": "success", "failures": ["expected billing"]}, (0, 1, 0)),
        ({"status": "error", "result": {"passed": False}}, (0, 1, 0)),
        ({"status": "error", "failed": True}, (0, 0, 1)),
        ({"passed": True, "failed": False, "failures": [], "failure": ""}, (1, 0, 0)),
        ({"passed": True, "output": {"passed": False}, "expected.passed": False, "should_pass": False}, (1, 0, 0)),
        ({"passed": True, "cache": {"ok": False}, "retries": [{"status": "failed"}]}, (1, 0, 0)),
        ({"status": "pass", "result": "billing"}, (1, 0, 0)),
        ({"passed": True, "correct": "billing"}, (1, 0, 0)),
    ],
)
def test_field_aliases_are_recognized(run_import, fields, expected):
    row = run_import(to_jsonl([{"modelId": MODEL, "test": "one", **fields}])).get_row()
    assert get_counts(row)[:3] == expected
    assert row["mean_cost_usd"] is None
    assert row["mean_latency_ms"] is None


@pytest.mark.parametrize(
    "invalid_fields",
    [
        {"passed": "maybe"},
        {"passed": "-1"},
        {"passed": 0.7},
        {"cost": -1},
        {"latency_ms": "1,200"},
        {"date": "01/02/2027"},
    ],
)
def test_invalid_value_blocks_and_is_quoted(run_import, invalid_fields):
    result = run_import(to_jsonl([*build_rows(30), *build_rows(1, **invalid_fields)]))
    [finding] = result.get_findings()
    assert finding["code"] == "import_partial"
    assert finding["line"] == 31
    assert str(*invalid_fields.values()) in finding["message"]


def test_prompt_versions_are_never_pooled(run_import):
    v2_rows = [row | {"case_id": f"other-{row['case_id']}"} for row in build_rows(15, prompt_version="v2")]
    result = run_import(to_jsonl([*build_rows(15, prompt_version="v1"), *v2_rows]))
    assert result.exit_code == 1
    assert [row["cases"] for row in result.json["modes"][0]["models"]] == [15, 15]


def test_case_count_of_unnamed_rows_is_size_of_largest_run(run_import):
    result = run_import(to_jsonl({"model": MODEL, "passed": True, "run_id": i % 3} for i in range(30)))
    assert get_counts(result.get_row()) == (30, 0, 0, 10)


def test_error_rows_make_evidence_incomplete(run_import):
    errors = [{"case_id": f"e{i}", "model": MODEL, "status": "error"} for i in range(10)]
    assert "incomplete_evidence" in run_import(to_jsonl([*build_rows(30), *errors])).get_codes()


@pytest.mark.parametrize(
    "variant",
    [{"task": "Triage."}, {"task": "\uff54riage"}, {"task": ""}, {"prompt_version": None}, {"model": MODEL.upper()}],
)
def test_failure_with_label_variant_stays_in_its_series(run_import, variant):
    failing_row, *other_rows = build_rows(23, failure_count=1, task=MODE, prompt_version="v1")
    result = run_import(to_jsonl([failing_row | variant, *other_rows]))
    assert result.exit_code == 1
    assert get_counts(result.get_row()) == (22, 1, 0, 23)


@pytest.mark.parametrize(
    "fields",
    [
        {"passed": True, "is_correct": False},
        {"passed": True, "status": "failed"},
        {"passed": False, "status": "passed"},
        {"correct": 1, "success": False},
        {"status": "success", "score": 0},
        {"success": True, "score": 0},
        {"success": True, "accuracy": "0.00"},
        {"ok": True, "exact_match": False},
        {"ok": True, "judge_score": "0%"},
        {"ok": True, "reward": -1},
        {"ok": True, "metrics.accuracy": 0},
        {"result": "yes", "score": 0},
        {"passed": True, "failed": True},
        {"passed": True, "result.passed": False},
        {"passed": True, "grade": "fail"},
    ],
)
def test_verdict_columns_that_disagree_are_rejected(run_import, fields):
    result = run_import(to_jsonl([{"model": MODEL, **fields}]))
    assert result.exit_code == 2
    assert "results.out:1: the verdict columns disagree" in result.stderr
    assert all(f"'{column}'" in result.stderr for column in fields)


def test_row_without_grade_is_undecided_if_other_rows_have_one(run_import):
    rows = [{"model": MODEL, "status": "success", **fields} for fields in ({"is_correct": True}, {})]
    assert get_counts(run_import(to_jsonl(rows)).get_row())[:3] == (1, 0, 1)


@pytest.mark.parametrize("column", ["outcome", "status"])
def test_success_and_failure_in_the_only_verdict_column_are_verdicts(run_import, column):
    rows = [{"model": MODEL, column: word} for word in ("success", "success", "failure")]
    assert get_counts(run_import(to_jsonl(rows)).get_row())[:3] == (2, 1, 0)


def test_report_names_verdict_column(run_import):
    result = run_import(f"model,status,Is Correct\n{MODEL},success,false\n", "--format", "text")
    assert "read from the column 'Is Correct'" in " ".join(result.stdout.split())


def test_passed_column_gets_no_note(run_import):
    result = run_import(to_jsonl(build_rows(30, status="success")))
    assert result.json["findings"] == []
    assert "column" not in " ".join(result.json["modes"][0]["not_established"])


def test_request_status_as_verdict_warns(run_import):
    [finding] = run_import(f"model,status\n{MODEL},success\n").get_findings("warning", "import_partial")
    assert "'status' is \"success\"" in finding["message"]


def test_success_beside_a_partial_score_warns(run_import):
    [finding] = run_import(f"model,success,score\n{MODEL},true,0.2\n").get_findings("warning", "import_partial")
    assert "'success' is" in finding["message"]
