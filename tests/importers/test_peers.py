"""promptfoo, Inspect, pydantic-evals and JUnit, on modified samples and generated input."""

import io
import json
import struct
import subprocess
import sys
import zipfile

import pytest

from tests.importers.conftest import get_counts, load_sample
from tests.samples.truth import SAMPLES

PROMPTFOO_MODEL, INSPECT_MODEL = "openai:gpt-4o", "openai-api/mock/gpt-4o"


def build_promptfoo_document(mutation=lambda row: None):
    """Return the sample, with `mutation` applied to each of gpt-4o's 25 passing rows."""
    document = load_sample("peers/promptfoo-results.json")
    for row in document["results"]["results"]:
        if row["provider"]["id"] == PROMPTFOO_MODEL and row["success"]:
            mutation(row)
    return document


def add_failed_assertion(row, success, **fields):
    row["success"] = success
    row["gradingResult"]["componentResults"].append({"pass": False, **fields})


def add_crash(row, message):
    add_failed_assertion(row, False, reason=f"Custom function threw error: {message}")


@pytest.mark.parametrize(
    ("mutation", "expected"),
    [
        (lambda row: add_failed_assertion(row, True, reason="Expected a greeting"), (25, 1, 1)),
        (lambda row: add_failed_assertion(row, True, reason="Custom function threw error: x"), (0, 1, 26)),
        (lambda row: add_failed_assertion(row, True, metadata={"graderError": True}), (0, 1, 26)),
        (lambda row: add_failed_assertion(row, False, metadata={"graderError": True}), (0, 1, 26)),
        (lambda row: add_failed_assertion(row, False, reason="Expected a greeting"), (0, 26, 1)),
        (lambda row: add_crash(row, "Unexpected token 'return'\nStack Trace: SyntaxError"), (0, 1, 26)),
        (lambda row: add_crash(row, "Unexpected token 'S', \"Sorry\" is not valid JSON"), (0, 26, 1)),
        (lambda row: add_crash(row, "1 == 2\nStack Trace: AssertionError [ERR_ASSERTION]"), (0, 26, 1)),
        (lambda row: add_failed_assertion(row, False, reason="Python code execution failed: NameError"), (0, 1, 26)),
        (lambda row: row.update(gradingResult={"pass": True, "reason": "No assertions"}), (0, 1, 26)),
        (lambda row: row["response"].update(output="cut inside \ud83d"), (25, 1, 1)),
    ],
)
def test_promptfoo_verdict_distinguishes_failures_from_grader_errors(run_import, mutation, expected):
    assert get_counts(run_import(build_promptfoo_document(mutation)).get_row(PROMPTFOO_MODEL))[:3] == expected


def test_promptfoo_rows_without_failure_reason_are_read(run_import):
    document = build_promptfoo_document()
    for row in document["results"]["results"]:
        for key in ("failureReason", "id", "testCase", "promptId"):
            del row[key]
    assert get_counts(run_import(document["results"]).get_row(PROMPTFOO_MODEL)) == (25, 1, 1, 9)


def test_failing_cases_are_reported_by_name(run_import):
    assert [case["id"] for case in run_import(build_promptfoo_document()).get_row(PROMPTFOO_MODEL)["failing"]] == [
        "mail-05"
    ]


def test_promptfoo_json_and_jsonl_are_deduplicated(run_import):
    result = run_import(SAMPLES / "peers/promptfoo-results.json*")
    assert [row["trials"] for row in result.json["modes"][0]["models"]] == [27, 27]


@pytest.mark.parametrize(
    "overrides",
    [{"promptId": "other", "prompt": {"label": "B"}}, {"provider": {"id": PROMPTFOO_MODEL, "label": "hot"}}],
)
def test_each_prompt_and_configuration_is_its_own_series(run_import, overrides):
    result = run_import(build_promptfoo_document(lambda row: row.update(overrides if row["repeatIndex"] == 0 else {})))
    assert sorted(row["passed"] for row in result.json["modes"][0]["models"] if row["model"] == PROMPTFOO_MODEL) == [
        9,
        16,
    ]


def test_promptfoo_zero_cost_is_unknown(run_import):
    document = build_promptfoo_document()
    for row in document["results"]["results"]:
        row["cost"] = 0
        row["response"].pop("cost", None)
    assert run_import(document).get_row(PROMPTFOO_MODEL)["mean_cost_usd"] is None
    assert run_import(build_promptfoo_document()).get_row(PROMPTFOO_MODEL)["mean_cost_usd"] == pytest.approx(0.00023)


def build_cached_document():
    document = build_promptfoo_document()
    rows = [row for row in document["results"]["results"] if row["failureReason"] != 2]
    document["results"] |= {"results": rows, "stats": {}}
    for row in rows:
        row["id"] += "-again"
        row["response"]["cached"] = True
    return document


def test_cached_results_add_no_trials(run_import):
    run_import(build_promptfoo_document(), "--record")
    result = run_import(build_cached_document(), "--record")
    assert get_counts(result.get_row(PROMPTFOO_MODEL)) == (25, 1, 1, 9)
    assert "import_partial" in set(result.get_codes("warning")) - set(result.get_codes())


def test_cached_failures_without_original_block(run_import):
    [finding] = run_import(build_cached_document()).get_findings(code="import_partial")
    assert "8 did not pass" in finding["message"]


def test_rows_removed_from_promptfoo_results_block(run_import):
    document = build_promptfoo_document()
    document["results"]["results"] = [row for row in document["results"]["results"] if row["success"]]
    assert "lacks 12 results" in run_import(document).get_findings(code="import_partial")[0]["message"]


def test_no_key_header_path_or_text_is_stored(project, run_import):
    def add_secrets(row):
        row["provider"] = {"id": "https://api.example.com/v1?key=SECRET", "config": {"apiKey": "SECRET"}}
        row["vars"] |= {"api_key": "SECRET", "headers": {"x": "SECRET"}, "note": "use sk-SECRETSECRETSECRET"}

    result = run_import(build_promptfoo_document(add_secrets), "--record", "--write", "--model", "acme/mine")
    assert result.get_row("acme/mine")["passed"] == 25
    trials = "".join(path.read_text() for path in project.list_trial_files())
    stubs = "".join(path.read_text() for path in (project.path / "eval/proposals").iterdir())
    assert "invoice please" in stubs
    assert "invoice please" not in trials
    for secret in ("SECRET", "content-type", "/home/runner", str(project.path)):
        assert secret not in trials + stubs + result.stdout


@pytest.mark.parametrize(
    ("name", "model"), [("promptfoo-results.json", "openai/gpt-4o"), ("inspect-gpt-4o.eval", "gpt-4o")]
)
def test_model_alias_resolves_to_policy_name(project, run_import, name, model):
    project.write_policy(model=model, minimum_quality=0.5, verified_date="2027-01-01")
    result = run_import(SAMPLES / "peers" / name)
    assert result.exit_code == 0
    assert result.proposal["action"] == "keep"
    assert result.proposal["model"] == model


def build_inspect_log(**fields):
    log = load_sample("peers/inspect-gpt-4o.json")
    return log | {"samples": [sample | fields for sample in log["samples"]]}


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["C", True, 1, "yes"], (18, 0, 0)),
        (["C", "I"], (0, 18, 0)),
        (["P"], (0, 18, 0)),
        ([0.9], (0, 18, 0)),
        ([{"right": "C", "polite": False}], (0, 18, 0)),
        (["C", float("nan")], (0, 0, 18)),
        (["C", {}], (0, 0, 18)),
        (["excellent"], (0, 0, 18)),
        ([], (0, 0, 18)),
    ],
)
def test_inspect_pass_requires_every_scorer(run_import, values, expected):
    log = build_inspect_log(scores={f"s{i}": {"value": value} for i, value in enumerate(values)})
    assert get_counts(run_import(log).get_row(INSPECT_MODEL))[:3] == expected


def test_inspect_scorer_outside_unit_range_is_undecided(run_import):
    log = build_inspect_log(scores={"stars": {"value": 1}})
    log["samples"][0]["scores"] = {"stars": {"value": 5}}
    assert run_import(log).get_row(INSPECT_MODEL)["undecided"] == 18


@pytest.mark.parametrize("fields", [{"reason": "grader_failed"}, {"explanation": "Grade not found in model output: x"}])
def test_inspect_grader_failure_is_undecided(run_import, fields):
    log = build_inspect_log(scores={"judge": {"value": "I", **fields}})
    assert run_import(log).get_row(INSPECT_MODEL)["undecided"] == 18


def test_missing_inspect_score_is_undecided(run_import):
    log = build_inspect_log()
    log["eval"]["scorers"].append({"name": "second"})
    assert get_counts(run_import(log).get_row(INSPECT_MODEL))[:3] == (0, 1, 17)


def test_cached_inspect_samples_are_excluded(run_import):
    cached = run_import(build_inspect_log(events=[{"event": "model", "model": INSPECT_MODEL, "cache": "read"}]))
    assert cached.exit_code == 1
    assert cached.json["modes"][0]["models"] == []


def test_identical_inspect_inputs_are_one_case_and_judge_cost_is_excluded(run_import):
    usage = {INSPECT_MODEL: {"total_cost": 0.01}, "the/judge": {"total_cost": 5}}
    result = run_import(build_inspect_log(input="the same", model_usage=usage))
    row = result.get_row(INSPECT_MODEL)
    assert "5 cases with the same input" in result.get_findings("warning", "import_partial")[0]["message"]
    assert row["cases"] == 1
    assert row["mean_cost_usd"] == pytest.approx(0.01)


@pytest.mark.parametrize("overrides", [{"status": "cancelled"}, {"results": {"total_samples": 40}}])
def test_unfinished_inspect_log_blocks(run_import, overrides):
    assert "import_partial" in run_import(build_inspect_log() | overrides).get_codes()


def build_archive(members):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive_file:
        for name, data in members.items():
            archive_file.writestr(name, json.dumps(data))
    return content.getvalue()


def test_only_complete_inspect_archive_is_read(run_import):
    log = build_inspect_log()
    samples = {f"samples/{i}.json": sample for i, sample in enumerate(log.pop("samples"))}
    content = build_archive({"header.json": log, **samples})
    assert get_counts(run_import(content).get_row(INSPECT_MODEL)) == (17, 1, 0, 6)
    assert "unfinished" in run_import(build_archive({"_journal/start.json": log, **samples})).stderr
    assert "not an Inspect log" in run_import(build_archive({"xl/workbook.xml": ""})).stderr
    size_offset = content.index(b"PK\x01\x02") + 24
    for size, cause in ((2**31, "decompresses to over"), (10, "corrupt")):
        assert cause in run_import(content[:size_offset] + struct.pack("<I", size) + content[size_offset + 4 :]).stderr


def test_pydantic_model_comes_from_metadata_option_or_report_name(run_import):
    report = load_sample("peers/pydantic-evals-gpt-4o.json")
    assert run_import(report, "--model", "acme/mine").get_row("acme/mine")["passed"] == 34
    assert "36 records" in run_import(report | {"name": "classify"}).get_findings(code="import_partial")[0]["message"]
    assert run_import(report | {"experiment_metadata": {"model": "acme/x"}}).get_row("acme/x")["passed"] == 34


@pytest.mark.parametrize("overrides", [{"assertions": {}}, {"evaluator_failures": [{"name": "Judge"}]}])
def test_unevaluated_pydantic_case_does_not_pass(run_import, overrides):
    report = load_sample("peers/pydantic-evals-gpt-4o.json")
    result = run_import(report | {"cases": [case | overrides for case in report["cases"]]})
    assert result.get_row("gpt-4o")["passed"] == 0


PYTEST_MODULE = """
import pytest

class APIConnectionError(Exception): ...

@pytest.mark.parametrize("model", ["acme/a", "acme/b"])
@pytest.mark.parametrize("prompt", ["a private prompt", "short"])
def test_answer(prompt, model, record_property):
    record_property("model", model)
    record_property("cost_usd", 0.002)
    assert model == "acme/a" or prompt == "short"

def test_outage():
    raise APIConnectionError("refused")

def test_broken_setup(no_such_fixture): ...

@pytest.mark.xfail
def test_known_to_fail():
    assert False

@pytest.mark.skip
def test_skipped(): ...
"""


def test_report_written_by_pytest_is_read(project, run_import):
    project.write("test_llm.py", PYTEST_MODULE)
    arguments = [sys.executable, "-m", "pytest", "--disable-plugin-autoload", "--junitxml=junit.xml", "test_llm.py"]
    subprocess.run(arguments, cwd=project.path, capture_output=True, check=False)
    result = run_import(project.path / "junit.xml", "--model", "acme/rest", "--record", as_of="")
    assert [get_counts(result.get_row(f"acme/{name}")) for name in ("a", "b", "rest")] == [
        (2, 0, 0, 2),
        (1, 1, 0, 2),
        (0, 1, 2, 1),
    ]
    assert result.get_row("acme/a")["mean_cost_usd"] == pytest.approx(0.002)
    assert "private" not in project.list_trial_files()[0].read_text()


@pytest.mark.parametrize(
    ("tests", "expected"),
    [
        ("".join(f'<testcase name="t[{case}-{i}-3]"/>' for case in "ab" for i in (1, 2, 3)), (6, 0, 0, 2)),
        ('<testcase name="add[1-3]"/><testcase name="add[2-3]"/>', (2, 0, 0, 2)),
        ('<testcase name="retried"/>' * 3, (1, 2, 0, 1)),
        ('<testcase name="t"><flakyFailure/><flakyError/></testcase>', (1, 1, 1, 1)),
        ('<testsuite name="inner"><testcase name="t"><failure/></testcase></testsuite>', (0, 1, 0, 1)),
    ],
)
def test_junit_repeats_and_retries_share_one_case(run_import, tests, expected):
    assert (
        get_counts(run_import(f'<testsuite name="pytest">{tests}</testsuite>', "--model", "m").get_row("m")) == expected
    )


CRASHED_METRIC = "Tone (score: None, threshold: 0.5, strict: False, error: Connection error., reason: None)"
FAILED_METRIC = "Bias (score: 0.1, threshold: 0.5, strict: False, error: None, reason: It is rude.)"


@pytest.mark.parametrize(
    ("message", "verdict"),
    [
        ("tenacity.RetryError: RetryError[&lt;Future state=finished raised RateLimitError&gt;]", "undecided"),
        ("tenacity.RetryError: RetryError[&lt;Future state=finished raised AssertionError&gt;]", "failed"),
        (f"AssertionError: Metrics: {CRASHED_METRIC} failed.", "undecided"),
        (f"AssertionError: Metrics: {CRASHED_METRIC}, {FAILED_METRIC} failed.", "failed"),
        ("ValueError: Evaluation LLM outputted an invalid JSON. Please use a better evaluation model.", "undecided"),
        ("AssertionError: assert 'RateLimitError' == 'billing'", "failed"),
    ],
)
def test_junit_grader_crash_is_undecided(run_import, message, verdict):
    report = f'<testsuite name="pytest"><testcase name="t"><failure message="{message}"/></testcase></testsuite>'
    assert run_import(report, "--model", "m").get_row("m")[verdict] == 1


def test_junit_warns_when_duplicate_counts_as_retry(run_import):
    result = run_import('<testsuite name="pytest">' + '<testcase name="t"/>' * 3 + "</testsuite>", "--model", "m")
    assert "after 2 results, counted as failed" in result.get_findings("warning", "import_partial")[0]["message"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('<!DOCTYPE t [<!ENTITY a "aa">]><testsuite><testcase name="&a;"/></testsuite>', "entities"),
        ("<testsuite>" * 2000 + "</testsuite>" * 2000, "nested"),
    ],
    ids=["entities", "depth"],
)
def test_xml_with_entities_or_deep_nesting_is_rejected(run_import, text, cause):
    result = run_import(text)
    assert result.exit_code == 2
    assert cause in result.stderr
