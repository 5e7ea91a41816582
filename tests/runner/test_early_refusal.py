"""A model whose first trials are far under the floor is refused, by the run and by the check alike."""

import pytest

from gate.scoring.early_refusal import find_early_refusal
from tests.runner.test_early_stop import run_with_script
from tests.support.project import CORRECT, WRONG
from tests.support.provider import MockProvider, build_error


@pytest.mark.parametrize(("length", "failure_count"), [(40, 10), (80, 16), (160, 28), (300, 47)])
def test_refusal_thresholds_for_300_cases(length, failure_count):
    def find_refusal(count):
        return find_early_refusal([False] * (length - count) + [True] * count, 300, 0.85)

    assert find_refusal(failure_count).case_count == length
    assert find_refusal(failure_count - 1) is None


@pytest.mark.parametrize(("case_count", "floor"), [(39, 0.85), (40, 0.95)], ids=["few cases", "unreachable floor"])
def test_no_refusal(case_count, floor):
    assert find_early_refusal([True] * case_count, case_count, floor) is None


def fail_first(count):
    return lambda request: WRONG if request.number <= count else CORRECT


def test_run_stops_and_check_derives_the_same_refusal(project):
    project.write_policy().write_spec(300)
    result, call_count = run_with_script(project, fail_first(10))
    assert call_count == 40
    assert result.get_codes() == ["below_floor"]
    (finding,) = project.run_check().get_findings()
    assert "passes 30 of the first 40 cases" in finding["message"]
    assert "--no-early-stop" in finding["remedy"]
    assert run_with_script(project, fail_first(0))[1] == 0

    result, call_count = run_with_script(project, fail_first(0), "--no-early-stop")
    assert call_count == 860
    assert result.exit_code == 0


def test_one_failure_fewer_is_not_refused(project):
    result, call_count = run_with_script(project.write_policy().write_spec(300), fail_first(9))
    assert call_count == 900
    assert result.exit_code == 0


def test_prompt_edit_does_not_change_the_order(project):
    def list_prompts(system):
        with MockProvider(fail_first(40)) as provider:
            project.write_policy().write_spec(300, system=system).run_gate("run", "--concurrency", 1, env=provider.env)
        return [request.prompt for request in provider.requests]

    assert list_prompts("Classify.") == list_prompts("Classify. ")


def test_failures_outside_the_order_do_not_refuse(project):
    ids = [f"t{index}" for index in range(40)]
    project.write_policy().write_spec(1000).store_trials(k=1, only=ids, wrong=ids)
    assert project.run_check().get_codes() == ["incomplete_evidence"]


def test_undecided_trial_counts_as_a_pass(project):
    def answer(request):
        return build_error(400) if request.number == 20 else fail_first(10)(request)

    result, call_count = run_with_script(project.write_policy().write_spec(300), answer)
    assert call_count == 40
    assert "below_floor" in result.get_codes()


def test_concurrent_run_starts_no_second_trial_before_the_last_test(project):
    project.write_policy().write_spec(60)
    with MockProvider(lambda request: WRONG if 49 <= request.number <= 60 else CORRECT) as provider:
        result = project.run_gate("run", "--format", "json", "--concurrency", 8, env=provider.env)
    assert len(provider.requests) == 60
    assert result.get_codes() == ["below_floor"]
