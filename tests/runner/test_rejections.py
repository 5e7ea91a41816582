"""Test that rejections and empty responses with no known cause count against the bound, unless they were an outage."""

import random
import shlex

import pytest

from tests.support.evidence import build_ids
from tests.support.project import CORRECT
from tests.support.provider import build_completion, build_error
from tests.support.runs import SERIAL, build_script, parse_case_number, read_trials, write_one_case

REJECTION = build_error(400, "An unknown cause")
EMPTY_RESPONSES = {
    "no choices": {"choices": []},
    "no finish reason": build_completion(None, finish=None),
    "no tokens": build_completion("") | {"usage": {"completion_tokens": 0}},
    "an error with no cause": build_completion("", finish="error"),
}
each_error = pytest.mark.parametrize("error", [REJECTION, EMPTY_RESPONSES["no tokens"]], ids=["rejected", "empty"])


def run_remedy(run, result):
    [finding] = result.get_findings()
    return run(*shlex.split(finding["remedy"].split("`")[1])[2:])


@pytest.mark.parametrize("name", EMPTY_RESPONSES)
def test_an_empty_response_is_stored_and_retried(project, provider, run, name):
    write_one_case(project)
    provider.script = build_script(EMPTY_RESPONSES[name], CORRECT)
    assert run().get_codes() == ["provider_unavailable"]
    assert [trial.fault for trial in read_trials(project)] == ["empty_response", None]


@each_error
@pytest.mark.parametrize(("k", "flags"), [(1, SERIAL), (3, ())])
def test_a_model_that_fails_half_of_its_calls_never_passes(project, provider, run, error, k, flags):
    project.write_policy().write_spec(k=k)
    generator = random.Random(0)
    provider.script = lambda request: error if generator.random() < 0.5 else CORRECT
    for index in range(10):
        result = run("--no-early-stop", "--timeout", 10 * 2**index, *flags, *["--fresh"] * (index > 6))
        assert "provider_unavailable" in result.get_codes()


@each_error
@pytest.mark.parametrize("flags", [SERIAL, ()])
@pytest.mark.parametrize(("case_count", "answer_count"), [(30, 0), (30, 40), (3, 0)])
def test_one_run_clears_an_outage_that_lasted_several(project, provider, run, error, flags, case_count, answer_count):
    project.write_policy(minimum_quality=0.85 if case_count > 3 else 0.4).write_spec(case_count)
    provider.script = lambda request: error if request.number > answer_count else CORRECT
    for _ in range(3):
        assert run(*flags).get_codes() == ["provider_unavailable"]
    provider.script = lambda request: CORRECT
    assert run().exit_code == 0


@each_error
def test_the_remedy_clears_recurring_errors_once_their_cause_is_corrected(project, provider, run, error):
    project.write_policy().write_spec()
    provider.script = lambda request: error if parse_case_number(request) % 4 == 1 else CORRECT
    result = run_remedy(run, run())
    assert "--fresh" in result.get_findings()[0]["remedy"]
    provider.script = lambda request: CORRECT
    assert run().exit_code == 1
    assert run_remedy(run, result).exit_code == 0


def test_a_later_rejection_or_a_new_case_does_not_restore_resolved_rejections(project, provider, run):
    project.write_policy().write_spec(60).store_trials(
        only=build_ids(30), answer=lambda *_: {"fault": "rejected"}, is_repeat=True
    )
    assert run().exit_code == 0
    project.write_spec(61)
    assert run().exit_code == 0
    provider.script = lambda request: REJECTION if request.number == 200 else CORRECT
    run("--fresh")
    assert sum(trial.fault == "rejected" for trial in read_trials(project)) == 91
    assert project.run_check().exit_code == 0


def test_a_stored_provider_error_lowers_no_bound(project):
    project.write_policy().write_spec().store_trials().store_trials(answer=lambda *_: {"fault": "provider_error"})
    assert project.run_check().exit_code == 0
