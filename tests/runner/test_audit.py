"""Test `gate run --audit`."""

import json
import random
from collections import Counter

import pytest
from msgspec.structs import replace

import gate
from tests.support.evidence import append_trials, build_ids
from tests.support.project import CORRECT, MODE, MODEL, WRONG, build_tasks, get_day
from tests.support.provider import build_completion, build_error
from tests.support.runs import SERIAL, parse_case_number, read_trials

JUDGE = {"kind": "llmJudge", "model": "judge", "rubric": "Is it right?"}


@pytest.fixture
def measured_project(project):
    return project.write_policy().write_spec(100).store_trials(age=1)


def list_audit_trials(project):
    return [trial for trial in read_trials(project) if trial.audit_id]


def test_audit_runs_one_trial_on_distinct_cases_of_each_approved_model(project, provider, run):
    project.write_policy(alternates=["acme/other"], challengers=["acme/tiny"]).write_spec(100)
    project.store_trials().store_trials("acme/other").store_trials("acme/tiny")
    assert project.run_gate("run", "--audit", 50, "--dry-run", "--format", "json").json["calls"] == 100
    result, trials = run("--audit", 50), list_audit_trials(project)
    assert result.exit_code == 0
    assert f"{MODEL}: the audit passed (50 of 50 new trials passed)" in result.stderr
    assert Counter(trial.model for trial in trials) == {MODEL: 50, "acme/other": 50}
    assert len({(trial.model, trial.case) for trial in trials}) == len(provider.requests) == 100
    assert len({(trial.model, trial.audit_id) for trial in trials}) == len({trial.audit_id for trial in trials}) == 2


def test_a_seed_does_not_determine_the_cases(measured_project, provider, run):
    for _ in range(2):
        random.seed(0)
        run("--audit", 50)
    assert len(set(map(parse_case_number, provider.requests))) > 50


def test_audit_omits_known_failing_cases_and_is_limited_to_the_case_count(project, provider, run):
    tasks = [build_tasks(1)[0] | {"known_failing": {"reason": "hard", "expires": get_day(5)}}, *build_tasks(31, 1)]
    project.write_policy().write_spec(tasks=tasks).store_trials()
    assert run("--audit", 50).exit_code == 0
    assert sorted(map(parse_case_number, provider.requests)) == list(range(1, 31))


@pytest.mark.parametrize(("failure_count", "expected_codes"), [(4, []), (5, ["evidence_not_reproduced"])])
def test_a_failing_audit_blocks_until_a_fresh_run(measured_project, provider, run, failure_count, expected_codes):
    provider.script = lambda request: WRONG if request.number <= failure_count else CORRECT
    assert run("--audit", 50).get_codes() == expected_codes
    assert len(provider.requests) == 50
    assert measured_project.run_check().get_codes() == expected_codes
    assert run("--fresh").exit_code == 0


def test_early_stop_does_not_shorten_an_audit(measured_project, provider, run):
    provider.script = lambda request: WRONG
    assert "evidence_not_reproduced" in run("--audit", 100, *SERIAL).get_codes()
    assert len(provider.requests) == 100


def test_the_missing_trials_of_the_same_run_do_not_replace_a_failing_audit(project, provider, run):
    project.write_policy().write_spec(100).store_trials(only=build_ids(99))
    provider.script = lambda request: WRONG if 3 < request.number <= 9 else CORRECT
    assert run("--audit", 50).get_codes() == ["evidence_not_reproduced"]
    assert "t99" not in {trial.case for trial in list_audit_trials(project)}


def test_a_stored_audit_that_makes_the_result_marginal_starts_a_round(project, provider, run):
    flaky_ids = build_ids(24)
    project.write_policy().write_spec(100)
    project.store_trials(answer=lambda task, repeat: WRONG if task in flaky_ids and not repeat else CORRECT)
    provider.script = lambda request: WRONG if request.number <= 100 and parse_case_number(request) < 9 else CORRECT
    assert run("--audit", 100).exit_code == 0
    assert len(provider.requests) == 100 + 300


def test_judges_score_the_answers_of_an_audit(project, provider, run):
    project.write_policy().write_spec(100, graders=[JUDGE]).store_trials()
    provider.script = lambda request: '{"score": 1}'
    assert run().exit_code == 0
    provider.script = lambda request: '{"score": 0}' if request.model == "judge" else WRONG
    assert "evidence_not_reproduced" in run("--audit", 10).get_codes()
    assert len(provider.requests) == 100 + 2 * 10


def build_judged_script(failing_count):
    """Return a script whose model always gives one answer, and whose judge fails the first `failing_count` cases."""

    def script(request):
        if request.model != "judge":
            return CORRECT
        return json.dumps({"score": int(int(json.loads(request.prompt)["task"].split()[-1]) >= failing_count)})

    return script


@pytest.fixture
def judged_project(project, provider, run):
    """100 cases whose stored scores all pass."""
    project.write_policy().write_spec(100, graders=[JUDGE]).store_trials()
    provider.script = build_judged_script(0)
    assert run().exit_code == 0
    provider.requests.clear()
    return project


def test_an_audit_judges_answers_that_have_a_stored_score(judged_project, provider, run):
    estimate = judged_project.run_gate("run", "--audit", 50, "--dry-run", "--format", "json").json
    assert estimate["calls"] == 100
    assert estimate["most_calls"] - estimate["extra_round_calls"] == 50 + 4 * 50
    assert run("--audit", 50).exit_code == 0
    assert len(provider.requests) == 100
    assert Counter(trial.model for trial in list_audit_trials(judged_project)) == {MODEL: 50, "judge": 50}
    assert run("--audit", 50, "--max-calls", 99).get_codes() == ["incomplete_evidence"]


@pytest.mark.parametrize(("failing_count", "expected_codes"), [(4, []), (5, ["evidence_not_reproduced"])])
def test_wrong_stored_scores_fail_an_audit(judged_project, provider, run, failing_count, expected_codes):
    provider.script = build_judged_script(failing_count)
    assert run("--audit", 100).get_codes() == expected_codes
    assert len(provider.requests) == 200 + 3 * failing_count
    result = judged_project.run_check()
    assert result.get_codes() == expected_codes
    assert result.get_row()["successes"] == 100 - failing_count


@pytest.mark.parametrize(("failing_count", "expected_successes"), [(100, 0), (0, 90)])
def test_a_fresh_run_after_a_failed_audit_uses_no_earlier_score(
    judged_project, provider, run, failing_count, expected_successes
):
    provider.script = build_judged_script(100)
    assert "evidence_not_reproduced" in run("--audit", 10).get_codes()
    provider.script = build_judged_script(failing_count)
    provider.requests.clear()
    run("--fresh", "--no-early-stop")
    assert sum(request.model == "judge" for request in provider.requests) == 90
    assert judged_project.run_check().get_row()["successes"] == expected_successes


def test_a_stored_score_does_not_complete_an_audit_whose_judge_fails(judged_project, provider, run):
    provider.script = lambda request: "No score" if request.model == "judge" else CORRECT
    assert run("--audit", 2).get_codes() == ["grader_failure"]


def test_postdated_scores_do_not_escape_an_audit(judged_project, provider, run):
    scores = [trial for trial in read_trials(judged_project) if trial.model == "judge"]
    append_trials(judged_project, [replace(t, id=f"x{t.id}", at=f"{get_day()}T23:59:59.999999Z") for t in scores])
    assert "ahead of the clock" in run("--audit", 50).get_findings()[0]["message"]


def test_an_audit_runs_python_graders_on_answers_that_have_a_stored_score(project, provider, run):
    project.write("eval/regression/checks.py", "import os\ndef check(answer):\n    return 'IS_LENIENT' in os.environ\n")
    project.write_policy().write_spec(graders=[{"kind": "python", "function": "checks.py#check"}]).store_trials()
    assert run("--allow-code", IS_LENIENT="1").exit_code == 0
    assert "evidence_not_reproduced" in run("--allow-code", "--audit", 10).get_codes()
    assert sum(trial.score == 0 for trial in list_audit_trials(project)) > 0
    assert run("--allow-code", "--fresh", "--no-early-stop").get_row()["successes"] == 0


@pytest.mark.parametrize(
    ("response", "flags", "expected_code"),
    [
        (CORRECT, ["--max-calls", 49], "incomplete_evidence"),
        (CORRECT, ["--max-usd", 0], "incomplete_evidence"),
        (build_error(401), [], "provider_unavailable"),
        (build_error(400), [], "provider_unavailable"),
        (build_completion(finish="unheard_of"), [], "inconclusive"),
    ],
)
def test_an_incomplete_audit_blocks(measured_project, provider, run, response, flags, expected_code):
    provider.script = lambda request: response if request.number == 1 else CORRECT
    (finding,) = run("--audit", 50, *SERIAL, *flags).get_findings()
    assert finding["code"] == expected_code
    assert "audit" in finding["message"]


def test_an_audit_whose_judge_fails_blocks(project, provider, run):
    project.write_policy().write_spec(graders=[JUDGE]).store_trials()
    provider.script = lambda request: '{"score": 1}'
    run()
    provider.script = lambda request: "No score" if request.model == "judge" else WRONG
    assert run("--audit", 2).get_codes() == ["grader_failure"]


def test_an_endpoint_that_rejects_the_key_gets_no_call_from_a_later_batch(project, provider, run):
    project.write_policy(challengers=["acme/tiny"]).write_spec(100).store_trials(only=build_ids(99))
    provider.script = lambda request: build_error(401)
    assert run("--audit", 50, *SERIAL).exit_code == 1
    assert len(provider.requests) == 1


def test_postdated_trials_do_not_escape_an_audit(measured_project, provider, run):
    postdated = [replace(t, id=f"x{t.id}", at=f"{get_day()}T23:59:59.999999Z") for t in read_trials(measured_project)]
    append_trials(measured_project, postdated)
    assert "ahead of the clock" in run("--audit", 50).get_findings()[0]["message"]
    assert provider.requests == []


def test_trials_of_the_same_run_are_not_audited(project, provider, run):
    project.write_policy().write_spec()
    assert "audit_skipped" in run("--audit", 50).get_codes("warning")
    assert len(provider.requests) == 90


@pytest.mark.parametrize(
    ("spec_settings", "expected_cause"),
    [
        (None, "no spec"),
        ({"runner": "external"}, "runner: external"),
        ({"graders": [{"kind": "human"}], "labels": "../labels.jsonl"}, "`human` grader"),
    ],
)
def test_a_mode_that_cannot_be_measured_is_skipped(project, provider, run, spec_settings, expected_cause):
    project.write("app.py", "")
    project.write("eval/labels.jsonl", json.dumps({"task": "t0", "output": CORRECT, "verdict": "pass"}))
    project.write_policy(watch=["app.py"])
    if spec_settings:
        project.write_spec(**spec_settings).store_trials()
    (finding,) = run("--audit", 50).get_findings("warning", "audit_skipped")
    assert expected_cause in finding["message"]
    assert provider.requests == []


def test_audit_needs_an_endpoint_and_a_valid_count(measured_project, run):
    assert "no endpoint is set" in measured_project.run_gate("run", "--audit", 50).stderr
    assert "--audit cannot be -1" in run("--audit", -1).stderr


def test_python_audits_a_function(project):
    project.write("app.py", "")
    project.write_policy(watch=["app.py"]).write_spec(100, runner="external").store_trials()
    report = gate.run(MODE, lambda request: WRONG, directory=project.path, audit=5)
    assert [finding.code for finding in report.blockers if "audit" in finding.message] == ["evidence_not_reproduced"]
