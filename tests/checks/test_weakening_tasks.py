"""Test the detection of removed, rewritten and weakened tasks, in real git repositories."""

import json

import pytest

from tests.support.evidence import FIELD_GRADER, check_against_base, list_weakened_subjects
from tests.support.project import CORRECT, MODEL, WRONG, build_tasks, get_day


def build_edited_tasks(**changes):
    """Return 100 tasks, with `changes` applied to t0."""
    return [{**build_tasks(1)[0], **changes}, *build_tasks(100, 1)]


@pytest.mark.parametrize(
    ("edited_tasks", "expected_message"),
    [
        (build_tasks(100, 1), "dropped"),
        (build_edited_tasks(gold={"queue": "other"}), "gold was rewritten"),
        (build_edited_tasks(vars={"prompt": "easier"}), "input was rewritten"),
        (build_edited_tasks(id="renamed"), None),
        (build_edited_tasks(vars={"prompt": "ticket 0", "unused": 1}, gold={"queue": "billing", "extra": 1}), None),
    ],
)
@pytest.mark.parametrize("is_failing", [True, False])
def test_removing_or_rewriting_a_failing_case_is_weakening(project, edited_tasks, expected_message, is_failing):
    project.write_policy().write_spec(100).store_trials(wrong=["t0"] if is_failing else []).commit()
    findings = check_against_base(project.write_spec(tasks=edited_tasks)).get_findings(code="gate_weakened")
    assert [finding["subject"] for finding in findings] == (["task:t0"] if is_failing and expected_message else [])
    for finding in findings:
        assert expected_message in finding["message"]


@pytest.mark.parametrize(
    ("gold", "expected"), [("billing", []), ("other", ["task:t0"]), ({"queue": "other"}, ["task:t0"])]
)
def test_rewriting_a_scalar_gold_is_weakening(project, gold, expected):
    project.write_policy()
    project.write_spec(tasks=[{**build_tasks(1)[0], "gold": "billing"}], graders=[{"kind": "exactMatch"}])
    project.store_trials().commit()
    project.write_spec(tasks=[{**build_tasks(1)[0], "gold": gold}], graders=[{"kind": "exactMatch"}], title="Edited")
    assert list_weakened_subjects(check_against_base(project)) == expected


@pytest.mark.parametrize("edit", [{"id": "renamed"}, {"vars": {"prompt": "reworded"}}])
def test_edited_case_must_retain_its_graders(project, edit):
    project.write_policy().write_spec(tasks=build_edited_tasks(graders=[{"kind": "human"}])).commit()
    project.write_spec(tasks=build_edited_tasks(**edit))
    assert list_weakened_subjects(check_against_base(project)) == ["task:t0"]


def test_expired_known_failing_mark_is_not_weakening(project):
    project.write_policy().write_spec(100).commit()
    project.write_spec(tasks=build_edited_tasks(known_failing={"reason": "r", "expires": get_day(-1)}))
    assert list_weakened_subjects(check_against_base(project)) == []


@pytest.mark.parametrize(("age_days", "expected"), [(90, ["task:t0"]), (91, [])])
def test_only_an_unexpired_failure_prevents_case_removal(project, age_days, expected):
    project.write_policy().write_spec(tasks=build_edited_tasks(output=WRONG, recorded_at=get_day(-age_days))).commit()
    assert list_weakened_subjects(check_against_base(project.write_spec(tasks=build_tasks(100, 1)))) == expected


def test_removing_a_case_that_fails_on_cost_is_weakening(project):
    capped_spec = {"graders": [FIELD_GRADER, {"kind": "costAtMost", "maxUsd": 0}]}
    project.write_policy(priceIn=1, priceOut=1).write_spec(2, **capped_spec).store_trials(tokens_in=1, tokens_out=1)
    project.commit()
    assert list_weakened_subjects(check_against_base(project.write_spec(1, **capped_spec))) == ["task:t1"]


@pytest.mark.parametrize("edited_tasks", [[], [{"id": "t0", "vars": {"text": "easier"}, "gold": {"queue": "billing"}}]])
def test_renaming_a_variable_does_not_mask_a_removed_case(project, edited_tasks):
    project.write_policy().write_spec(3).store_trials(wrong=["t0"]).commit()
    renamed_tasks = [{**task, "vars": {"text": task["vars"]["prompt"]}} for task in build_tasks(3, 1)]
    project.write_spec(tasks=[*edited_tasks, *renamed_tasks], input_template="Q: {{text}}")
    assert list_weakened_subjects(check_against_base(project)) == ["task:t0"]


def test_removing_a_case_that_times_out_is_weakening(project):
    project.write_policy().write_spec(100)
    project.store_trials(answer=lambda task_id, _: {"fault": "timeout"} if task_id == "t0" else CORRECT).commit()
    assert list_weakened_subjects(check_against_base(project.write_spec(tasks=build_tasks(100, 1)))) == ["task:t0"]


def test_dotted_key_that_shadows_the_gold_is_a_rewrite(project):
    nested_spec = {"graders": [{"kind": "fieldAgreement", "fields": ["a.b"]}]}
    project.write_policy().write_spec(**nested_spec, tasks=[{**build_tasks(1)[0], "gold": {"a": {"b": "x"}}}])
    project.store_trials().commit()
    project.write_spec(**nested_spec, tasks=[{**build_tasks(1)[0], "gold": {"a": {"b": "x"}, "a.b": "y"}}])
    assert list_weakened_subjects(check_against_base(project)) == ["task:t0"]


@pytest.mark.parametrize(
    ("base_answers", "head_answers", "expected"),
    [
        ([(CORRECT, MODEL), (WRONG, MODEL)], [(CORRECT, MODEL)], ["task:t0"]),
        ([(WRONG, MODEL), (CORRECT, "candidate")], [(CORRECT, "candidate")], ["task:t0"]),
        ([(CORRECT, None), (WRONG, None)], [(CORRECT, None)], ["task:t0"]),
        ([(CORRECT, MODEL), (WRONG, MODEL)], [(WRONG, MODEL)], []),
        ([(CORRECT, MODEL), (WRONG, "candidate")], [(CORRECT, MODEL)], []),
        ([(WRONG, MODEL)], [(CORRECT, MODEL)], []),
        ([(WRONG, None)], [(CORRECT, None)], []),
    ],
)
def test_failing_recording_may_be_replaced_but_not_deleted(project, base_answers, head_answers, expected):
    def write_recordings(answers):
        lines = (json.dumps({"task": "t0", "output": output, "model": model}) for output, model in answers)
        project.write("eval/runs.jsonl", "\n".join(lines))
        return project

    write_recordings(base_answers).write_policy().write_spec(1, recordings="../runs.jsonl").commit()
    assert list_weakened_subjects(check_against_base(write_recordings(head_answers))) == expected


def test_failure_added_by_the_change_prevents_case_removal(project):
    project.write_policy().write_spec(100).store_trials().commit()
    template = {"input_template": "Q: {{prompt}}"}
    project.write_spec(100, **template, system="a").store_trials(wrong=["t0"])
    project.write_spec(tasks=build_tasks(100, 1), **template, system="b").store_trials()
    assert list_weakened_subjects(check_against_base(project)) == ["task:t0"]


def test_failure_of_any_model_prevents_case_removal_unless_its_prompt_is_outdated(project):
    project.write_policy().write_spec(100, system="old").store_trials(wrong=["t0"]).write_spec(100).store_trials()
    project.store_trials("candidate", wrong=["t1"]).commit()
    assert list_weakened_subjects(check_against_base(project.write_spec(tasks=build_tasks(100, 2)))) == ["task:t1"]


def test_renaming_a_variable_is_not_case_removal(project):
    project.write_policy().write_spec(100).store_trials(wrong=["t0"]).commit()
    renamed_tasks = [{**task, "vars": {"text": task["vars"]["prompt"]}} for task in build_tasks(100)]
    project.write_spec(tasks=renamed_tasks, input_template="Q: {{text}}").store_trials(wrong=["t0"])
    assert check_against_base(project).exit_code == 0


def test_new_known_failing_case_is_allowed_but_extending_its_expiry_is_weakening(project):
    project.write_policy().write_spec().store_trials().commit()
    known_failing_task = {**build_tasks(31, 30)[0], "known_failing": {"reason": "hard", "expires": get_day(30)}}
    project.write_spec(tasks=[*build_tasks(30), known_failing_task]).store_trials(only=["t30"], wrong=["t30"])
    assert check_against_base(project).exit_code == 0
    project.commit()
    known_failing_task["known_failing"]["expires"] = get_day(31)
    project.write_spec(tasks=[*build_tasks(30), known_failing_task])
    assert list_weakened_subjects(check_against_base(project)) == ["task:t30"]
