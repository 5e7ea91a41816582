"""How a judge's stored scores decide a trial."""

import uuid

import pytest

from gate.core.trial import JUDGE_SOURCE, Trial, get_timestamp
from gate.graders.base import JudgeRequest
from tests.support.evidence import (
    FIELD_GRADER,
    SWAP,
    append_trials,
    build_ids,
    check_against_base,
    list_weakened_subjects,
)
from tests.support.project import CORRECT, WRONG, build_tasks

RUBRIC = "Is it kind?"
JUDGE_GRADER = {"kind": "llmJudge", "model": "judge", "rubric": RUBRIC}


def store_scores(project, score, cases=("t0",), *, output=CORRECT, rubric=RUBRIC, model="judge", prompt="ticket {}"):
    keys = [JudgeRequest(model, rubric, prompt.format(case[1:]), output).key for case in cases]
    fields = {"model": model, "source": JUDGE_SOURCE, "score": score, "fault": "judge_error" if score is None else None}
    return append_trials(project, [Trial(id=uuid.uuid4().hex, at=get_timestamp(), input=key, **fields) for key in keys])


def store_one_trial(project, graders=(JUDGE_GRADER,), output=CORRECT, **spec):
    project.write_policy().write_spec(1, k=1, graders=list(graders), **spec)
    return project.store_trials(k=1, answer=lambda *_: output)


def assert_graded(project, verdict, mean_score):
    row = project.run_check().get_row()
    assert [name for name in ("passed", "failed", "undecided") if row[name]] == [verdict]
    assert row["mean_score"] == mean_score


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([], ("undecided", None)),
        ([None], ("undecided", None)),
        ([0.7], ("passed", 0.7)),
        ([0.69], ("failed", 0.69)),
        ([0.5, 1.0], ("failed", 0.5)),
        ([1.0, 0.5], ("failed", 0.5)),
        ([0.0, 0.9], ("failed", 0.0)),
        ([0.0, None], ("failed", 0.0)),
        ([0.9, None], ("passed", 0.9)),
        ([None, 0.9], ("passed", 0.9)),
    ],
)
def test_lowest_stored_score_is_used(project, scores, expected):
    store_one_trial(project, threshold=0.7)
    for score in scores:
        store_scores(project, score)
    assert_graded(project, *expected)


@pytest.mark.parametrize("overrides", [{"output": WRONG}, {"rubric": "Is it?"}, {"model": "other"}, {"cases": ["t1"]}])
def test_score_applies_only_to_an_identical_request(project, overrides):
    assert store_scores(store_one_trial(project), 1.0, **overrides).run_check().get_codes() == ["grader_failure"]


def test_judge_request_key_is_stable():
    assert JudgeRequest("judge", "Is it kind?", "ticket 0", CORRECT).key == "0b33616539907caa094be10d"


def test_rubric_interpolates_gold_and_vars(project):
    store_one_trial(project, [{**JUDGE_GRADER, "rubric": "Is {{prompt}} for {{gold.queue}}?"}])
    assert_graded(store_scores(project, 1.0, rubric="Is ticket 0 for billing?"), "passed", 1)


@pytest.mark.parametrize(
    ("output", "threshold", "score", "expected"),
    [
        (CORRECT, 0.75, 0.5, ("passed", 0.75)),
        (CORRECT, 0.76, 0.5, ("failed", 0.75)),
        (CORRECT, 1.0, None, ("undecided", None)),
        (WRONG, 0.5, 1.0, ("passed", 0.5)),
        (WRONG, 0.5, None, ("undecided", None)),
        (WRONG, 0.51, None, ("failed", 0)),
    ],
)
def test_missing_score_is_undecided_only_if_the_trial_can_pass(project, output, threshold, score, expected):
    store_one_trial(project, [FIELD_GRADER, JUDGE_GRADER], output, threshold=threshold)
    assert_graded(store_scores(project, score, output=output), *expected)


def test_failed_output_grader_decides_without_a_judge_score(project):
    store_one_trial(project, [JUDGE_GRADER, {"kind": "mentions", "substrings": "sorry"}])
    assert project.run_check().get_row()["failed"] == 1


def test_removing_a_case_that_the_judge_failed_weakens_the_gate(project):
    project.write_policy().write_spec(100, graders=[JUDGE_GRADER]).store_trials()
    store_scores(store_scores(project, 1.0, build_ids(100)), 0.0).commit()
    project.write_spec(graders=[JUDGE_GRADER], tasks=build_tasks(100, 1))
    assert check_against_base(project).get_codes() == ["gate_weakened"]


def test_changing_a_rubric_variable_weakens_the_gate(project):
    def build_reference_tasks(reference):
        return [{"id": "t0", "vars": {"prompt": "ticket 0", "reference": reference}}]

    graders = [{**JUDGE_GRADER, "rubric": "Like {{reference}}?"}]
    store_scores(
        store_one_trial(project, graders, tasks=build_reference_tasks("hard")), 0.0, rubric="Like hard?"
    ).commit()
    project.write_spec(k=1, graders=graders, tasks=build_reference_tasks("easy"))
    assert "gate_weakened" in check_against_base(project).get_codes()


def test_adding_a_judge_does_not_mask_a_regression(project):
    project.write_policy(minimum_quality=0.5).write_spec(100)
    project.store_trials(answer=lambda *_: '{"queue":"billing"}').commit()
    project.write_policy(minimum_quality=0.5, **SWAP).write_spec(100, graders=[FIELD_GRADER, JUDGE_GRADER])
    project.store_trials("new", wrong=build_ids(11))
    assert check_against_base(store_scores(project, 1.0, build_ids(100))).get_codes() == ["regression"]


def test_base_answers_are_judged_with_the_base_prompt(project):
    policy, spec = (
        {"minimum_quality": 0.5},
        {"graders": [FIELD_GRADER, JUDGE_GRADER], "input_template": "Q: {{prompt}}"},
    )
    project.write_policy(**policy).write_spec(100).store_trials().commit()
    project.write_spec(100, **spec).store_trials(wrong=build_ids(11))
    store_scores(project, 1.0, build_ids(100), prompt="Q: ticket {}")
    assert check_against_base(project).get_codes() == ["regression"]
    assert check_against_base(store_scores(project, 0.0, build_ids(11))).exit_code == 0


@pytest.mark.parametrize(
    ("output", "score", "verdict"),
    [(CORRECT, 0.7, "passed"), (CORRECT, 0.69, "failed"), (CORRECT, None, "undecided"), (WRONG, 1.0, "failed")],
)
@pytest.mark.parametrize("spec_threshold", [0.5, 1])
def test_judge_with_a_threshold_is_outside_the_mean(project, output, score, verdict, spec_threshold):
    store_one_trial(project, [FIELD_GRADER, JUDGE_GRADER | {"threshold": 0.7}], output, threshold=spec_threshold)
    assert store_scores(project, score, output=output).run_check().get_row()[verdict] == 1


@pytest.mark.parametrize(
    ("base", "head", "is_weakened"),
    [
        ({}, {"threshold": 0.7}, True),
        ({}, {"threshold": 1}, False),
        ({"threshold": 0.7}, {"threshold": 0.6}, True),
        ({"threshold": 0.7}, {"threshold": 0.8}, False),
        ({"threshold": 0.7}, {"threshold": 0.7, "name": "tone"}, False),
        ({}, {"params": {"seed": 1}}, True),
        ({}, {"endpoint": "other"}, True),
    ],
)
def test_laxer_judge_options_weaken_the_gate(project, base, head, is_weakened):
    project.write_policy().write_spec(graders=[JUDGE_GRADER | base]).commit()
    project.write_spec(graders=[JUDGE_GRADER | head])
    assert list_weakened_subjects(check_against_base(project)) == ["grader:llmJudge"] * is_weakened


@pytest.mark.parametrize(
    ("spec_threshold", "base", "head", "is_weakened"),
    [(0.7, None, 0.7, False), (0.7, None, 0.6, True), (0.7, 0.7, None, True), (1, 0.7, None, False)],
)
def test_judge_threshold_is_compared_with_that_of_the_spec(project, spec_threshold, base, head, is_weakened):
    project.write_policy().write_spec(threshold=spec_threshold, graders=[JUDGE_GRADER | {"threshold": base}]).commit()
    project.write_spec(threshold=spec_threshold, graders=[JUDGE_GRADER | {"threshold": head}])
    assert list_weakened_subjects(check_against_base(project)) == ["grader:llmJudge"] * is_weakened


@pytest.mark.parametrize(("score", "verdict"), [(0.8, "passed"), (0.2, "failed")])
def test_judge_with_a_threshold_gives_the_mean_score_if_no_grader_is_averaged(project, score, verdict):
    store_one_trial(project, [JUDGE_GRADER | {"threshold": 0.7}])
    store_scores(project, score)
    assert_graded(project, verdict, score)
