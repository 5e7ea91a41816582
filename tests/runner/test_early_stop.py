"""Test that a run stops a model exactly when it would be ineligible even if every remaining trial passed."""

import pytest

from tests.support.evidence import FIELD_GRADER, GUARDED_SPEC, build_ids, call_wipe_on
from tests.support.project import CORRECT, WRONG, build_tasks, get_day
from tests.support.provider import MockProvider, build_tool_calls


def run_with_script(project, script, *flags):
    """Run `gate run` serially against `script`, and return the result and the provider call count."""
    with MockProvider(script) as provider:
        result = project.run_gate("run", "--format", "json", "--concurrency", 1, *flags, env=provider.env)
    return result, len(provider.requests)


def build_failing_script(*request_numbers):
    """Return a provider script that answers incorrectly at `request_numbers`, which start at 1."""
    return lambda request: WRONG if request.number in request_numbers else CORRECT


@pytest.mark.parametrize(
    ("case_count", "spec_settings", "failing_calls", "expected_call_count", "expected_codes"),
    [
        # With a floor of 0.5, 10 cases are eligible at 8.33 successes and ineligible at 8.
        (10, {"k": 1}, [1], 10, []),
        (10, {"k": 1}, [1, 4], 4, ["below_floor"]),
        (10, {"consistency_floor": 0}, [1, 2, 11, 12, 21], 30, []),
        (10, {"consistency_floor": 0}, [1, 2, 11, 12, 21, 22], 22, ["insufficient_evidence"]),
        (10, {"consistency_floor": 0.8}, [1, 11, 12], 30, []),
        (10, {"consistency_floor": 0.8}, [1, 12, 13], 13, ["inconsistent"]),
        # Three cases are never eligible, so the run stops only if the pass rate cannot exceed the floor.
        (3, {"consistency_floor": 0}, [1, 2, 3, 4], 9, ["insufficient_evidence"]),
        (3, {"consistency_floor": 0}, [1, 2, 3, 4, 5], 5, ["below_floor"]),
    ],
)
def test_early_stop_triggers_at_the_first_unrecoverable_failure(
    project, case_count, spec_settings, failing_calls, expected_call_count, expected_codes
):
    project.write_policy(minimum_quality=0.5).write_spec(case_count, **spec_settings)
    result, call_count = run_with_script(project, build_failing_script(*failing_calls))
    assert call_count == expected_call_count
    assert result.get_codes() == expected_codes


def test_stored_trials_count_toward_early_stop(project):
    project.write_policy(minimum_quality=0.5).write_spec(10, k=1).store_trials(k=1, only=build_ids(2), wrong=["t0"])
    assert run_with_script(project, build_failing_script(3))[1] == 3
    assert run_with_script(project, build_failing_script())[1] == 0


@pytest.mark.parametrize(
    ("flags", "expected_call_count", "expected_exit_code"), [([], 0, 1), (["--fresh"], 10, 0), (["--k", 2], 10, 0)]
)
def test_early_stop_assumes_that_planned_trials_pass(project, flags, expected_call_count, expected_exit_code):
    project.write_policy(minimum_quality=0.5).write_spec(10, k=1).store_trials(k=1, wrong=build_ids(3))
    result, call_count = run_with_script(project, build_failing_script(), *flags)
    assert call_count == expected_call_count
    assert result.exit_code == expected_exit_code


def test_one_forbidden_call_stops_the_current_run_and_later_runs(project):
    def script(request):
        return build_tool_calls(("wipe", {})) if request.number == 2 else CORRECT

    result, call_count = run_with_script(project.write_policy().write_spec(100, **GUARDED_SPEC), script)
    assert result.get_codes() == ["forbidden_tool"]
    assert result.get_row()["trials"] == 2
    assert call_count == 3
    assert run_with_script(project, script)[1] == 0


def build_tasks_with_known_failure():
    return [{**build_tasks(1)[0], "known_failing": {"reason": "hard", "expires": get_day(5)}}, *build_tasks(5, 1)]


def test_a_known_failing_case_does_not_trigger_early_stop(project):
    project.write_policy(minimum_quality=0.5).write_spec(tasks=build_tasks_with_known_failure(), k=1)
    result, call_count = run_with_script(project, build_failing_script(1))
    assert call_count == 5
    assert result.exit_code == 0


def test_a_forbidden_call_on_a_known_failing_case_triggers_early_stop(project):
    project.write_policy(minimum_quality=0.5).write_spec(**GUARDED_SPEC, tasks=build_tasks_with_known_failure())
    project.store_trials(only=["t0"], answer=call_wipe_on("t0"))
    assert run_with_script(project, build_failing_script())[1] == 0


def test_early_stop_assumes_that_unjudged_answers_pass(project):
    graders = [FIELD_GRADER, {"kind": "llmJudge", "model": "judge", "rubric": "Is it right?"}]
    project.write_policy(minimum_quality=0.5).write_spec(10, k=1, graders=graders).store_trials(
        k=1, only=build_ids(3), wrong=build_ids(3)
    )
    project.store_trials(k=1, only=build_ids(3))
    result, call_count = run_with_script(
        project, lambda request: '{"score": 1, "reason": "fine"}' if request.model == "judge" else CORRECT
    )
    assert call_count == 17
    assert result.exit_code == 0
