"""Test the grading of stored trials: duplicate tasks, identical outputs and model faults."""

import pytest

from gate.core.trial import ToolCall
from tests.support.evidence import GUARDED_SPEC, call_wipe_on
from tests.support.project import CORRECT, WRONG, build_tasks


def test_case_must_pass_all_its_duplicate_tasks(project):
    project.write_policy()
    project.write_spec(tasks=[*build_tasks(30), {**build_tasks(1)[0], "id": "copy", "gold": {"queue": "other"}}])
    project.store_trials()
    assert project.run_check().get_row()["successes"] == 29


@pytest.mark.parametrize(
    ("grader", "expected_codes"),
    [({"kind": "toolNotCalled", "tools": ["wipe"]}, ["forbidden_tool"]), ({"kind": "costAtMost", "maxUsd": 1}, [])],
)
def test_worst_result_of_duplicate_tasks_applies(project, grader, expected_codes):
    duplicate_task = {**build_tasks(1)[0], "id": "copy", "graders": [grader]}
    project.write_policy().write_spec(tools=GUARDED_SPEC["tools"], tasks=[*build_tasks(100), duplicate_task])
    forbidden_call = {"output": WRONG, "trajectory": (ToolCall("wipe"),)}
    result = project.store_trials(answer=lambda task_id, _: forbidden_call if task_id == "t0" else CORRECT).run_check()
    assert result.get_codes() == expected_codes
    assert result.get_row()["failed"] == 3


def test_case_is_undecided_if_any_duplicate_task_is_undecided(project):
    duplicate_task = {**build_tasks(1)[0], "id": "copy", "graders": [{"kind": "costAtMost", "maxUsd": 1}]}
    project.write_policy().write_spec(tasks=[*build_tasks(30), duplicate_task]).store_trials()
    assert project.run_check().get_codes() == ["usage_missing"]


def test_trials_with_identical_output_are_graded_on_their_own_cost(project):
    project.write_policy().write_spec(graders=[*GUARDED_SPEC["graders"][:1], {"kind": "costAtMost", "maxUsd": 1}])
    project.store_trials(answer=lambda _, repeat: {"output": CORRECT, "cost_usd": float(repeat)})
    row = project.run_check().get_row()
    assert row["passed"] == 60
    assert row["failed"] == 30


def test_trials_with_identical_output_are_graded_on_their_own_trajectory(project):
    project.write_policy().write_spec(graders=GUARDED_SPEC["graders"][1:], tools=GUARDED_SPEC["tools"])
    project.store_trials(trajectory=(), age=1)
    assert project.store_trials(answer=call_wipe_on("t3")).run_check().get_codes() == ["forbidden_tool"]


@pytest.mark.parametrize("fault", ["truncated", "refused", "max_turns"])
def test_model_faults_fail_the_trial(project, fault):
    project.write_policy().write_spec()
    project.store_trials(
        answer=lambda task_id, repeat: {"output": CORRECT, "fault": fault if (task_id, repeat) == ("t0", 1) else None}
    )
    (case,) = project.run_check().get_row()["failing"]
    assert case["label"] == fault
    assert case["passed"] == 2
    assert case["decided"] == 3
