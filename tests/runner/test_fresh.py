"""Test that `--fresh` resumes an unfinished measurement, and starts a new one otherwise."""

from collections import Counter

import pytest

from gate.app.check import CheckOptions
from gate.app.run import run_live_check
from gate.runner.options import RunOptions
from gate.workspace import Workspace
from tests.support.project import CORRECT, MODEL, WRONG
from tests.support.provider import build_error
from tests.support.runs import SERIAL, parse_case_number, read_trials

CHALLENGER = "acme/tiny"


@pytest.fixture
def run_fresh(provider, run):
    """Run `gate run --fresh`, and return its call counts by model."""

    def run_and_count_calls(*flags):
        initial_count = len(provider.requests)
        run("--fresh", *SERIAL, *flags)
        return Counter(request.model for request in provider.requests[initial_count:])

    return run_and_count_calls


@pytest.mark.parametrize("trials", ["eval/trials", "trials.db"])
def test_fresh_resumes_until_it_is_complete_and_then_starts_again(project, provider, run, trials):
    project.write_policy().write_spec().store_trials(trials=trials)
    flags = "--fresh", "--max-calls", 40, "--trials", trials
    [finding] = run(*flags).get_findings()
    assert "repeat the same command" in finding["remedy"]
    assert project.run_gate("run", *flags, "--dry-run", "--format", "json").json["calls"] == 50
    assert [run(*flags).exit_code for _ in range(2)] == [1, 0]
    assert Counter(map(parse_case_number, provider.requests)) == dict.fromkeys(range(30), 3)
    assert run("--fresh", "--trials", trials).exit_code == 0
    assert len(provider.requests) == 180


@pytest.mark.parametrize("role", ["alternates", "challengers"])
def test_resuming_does_not_rerun_a_model_that_is_complete(project, run_fresh, role):
    project.write_policy(**{role: [CHALLENGER]}).write_spec()
    assert run_fresh("--max-calls", 100) == {MODEL: 90, CHALLENGER: 10}
    assert run_fresh() == {CHALLENGER: 80}
    assert len({trial.fresh_id for trial in read_trials(project)}) == 1


def test_resuming_reruns_only_the_trials_that_had_errors(project, provider, run_fresh):
    project.write_policy().write_spec().store_trials()
    provider.script = lambda request: build_error(400) if parse_case_number(request) == 7 else CORRECT
    run_fresh()
    provider.script = lambda request: CORRECT
    assert run_fresh() == {MODEL: 3}


def test_resuming_judges_the_stored_answers_without_new_trials(project, provider, run_fresh):
    project.write_policy().write_spec(k=1, graders=[{"kind": "llmJudge", "model": "judge", "rubric": "Is it right?"}])
    provider.script = lambda request: build_error(404, code="model_not_found") if request.model == "judge" else CORRECT
    run_fresh()
    provider.script = lambda request: '{"score": 1, "reason": "Yes"}'
    assert run_fresh() == {"judge": 30}


def test_a_new_case_does_not_reopen_a_complete_measurement(project, run_fresh):
    project.write_policy().write_spec()
    run_fresh()
    project.write_spec(31)
    assert run_fresh() == {MODEL: 93}


@pytest.mark.parametrize("first_flags", [("--k", 1), ("--model", MODEL)])
def test_a_smaller_complete_measurement_is_not_resumed(project, run_fresh, first_flags):
    project.write_policy(alternates=[CHALLENGER]).write_spec()
    run_fresh(*first_flags)
    assert run_fresh() == {MODEL: 90, CHALLENGER: 90}


@pytest.mark.parametrize(
    "respond",
    [
        lambda request: WRONG,
        lambda request: build_error(404, code="model_not_found"),
        lambda request: build_error(400),
        lambda request: build_error(400) if parse_case_number(request) == 7 else CORRECT,
    ],
    ids=["stopped early", "not live", "always rejected", "one case rejected"],
)
def test_a_challenger_that_cannot_finish_does_not_prevent_the_next_measurement(project, provider, run_fresh, respond):
    project.write_policy(challengers=[CHALLENGER]).write_spec()
    provider.script = lambda request: respond(request) if request.model == CHALLENGER else CORRECT
    assert [run_fresh()[MODEL] for _ in range(2)] == [90, 90]


@pytest.mark.parametrize(("age", "expected_call_count"), [(6, 59), (7, 90)])
def test_a_measurement_that_started_a_week_ago_is_not_resumed(project, run_fresh, age, expected_call_count):
    project.write_policy().write_spec()
    run_fresh("--max-calls", 1)
    project.store_trials(k=1, age=age, fresh_id=read_trials(project)[0].fresh_id)
    assert run_fresh() == {MODEL: expected_call_count}


def test_a_live_check_never_resumes_from_stored_trials(project, provider, run_fresh):
    project.write_policy().write_spec().store_trials()
    run_fresh("--max-calls", 80)
    project.commit()
    with Workspace(project.path) as workspace:
        result = run_live_check(workspace, CheckOptions(), RunOptions(fresh=True, max_calls=89), provider.env)
    [blocker] = result.report.blockers
    assert "trusts no stored trial" in blocker.remedy
    assert len(provider.requests) == 80 + 89


def test_an_unfinished_challenger_is_not_resumed_on_a_later_day(project, run_fresh):
    project.write_policy(challengers=[CHALLENGER]).write_spec()
    run_fresh("--max-calls", 100)
    project.store_trials(k=1, age=1, fresh_id=read_trials(project)[0].fresh_id)
    assert run_fresh() == {MODEL: 90, CHALLENGER: 90}
