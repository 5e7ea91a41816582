"""People's labels correct the floor for the bad answers that a judge passes."""

import json

import pytest

from gate.core.trial import JUDGE_SOURCE, Trial, get_timestamp
from gate.scoring.calibration import JudgeCalibration
from gate.workspace import Workspace
from tests.support.evidence import append_trials, build_ids, check_against_base, list_weakened_subjects
from tests.support.project import CORRECT, MODE, MODEL, WRONG, build_tasks
from tests.support.runs import read_trials

JUDGE = {"kind": "llmJudge", "model": "judge", "rubric": "Is it right?"}


def write_labels(project, missed_count, detected_count, *, verdict="fail", model=MODEL):
    outputs = [WRONG] * detected_count + ['{"plausible": true}'] * missed_count
    rows = [{"task": f"t{i}", "output": output, "verdict": verdict, "model": model} for i, output in enumerate(outputs)]
    project.write("eval/labels.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    return project


def store_scores(project, *, includes_labels=True):
    """Store the scores of a judge that fails only WRONG."""
    with Workspace(project.path) as workspace:
        assessment = workspace.assess(workspace.project.modes[MODE])
        graded = [*case.trials for case in assessment.approved_series[0].cases.values()]
        graded += [answer.graded for answer in assessment.spec_source.labelled_answers if includes_labels]
    scores = {
        request.key: float(item.trial.output != WRONG) for item in graded for request in item.result.pending_requests
    }
    fields = {"model": "judge", "at": get_timestamp(), "source": JUDGE_SOURCE}
    return append_trials(project, [Trial(id=key, input=key, score=score, **fields) for key, score in scores.items()])


def set_up(project, wrong_count, graders=(JUDGE,)):
    project.write_policy().write_spec(300, k=1, graders=list(graders), labels="../labels.jsonl")
    return project.store_trials(k=1, wrong=[f"t{299 - i}" for i in range(wrong_count)])


@pytest.mark.parametrize(
    ("detected", "failing", "expected"), [(35, 50, 0.9156), (15, 30, 0.9503), (0, 30, 1), (0, 19, 0.85)]
)
def test_corrected_floor_matches_reference_values(detected, failing, expected):
    assert JudgeCalibration(failing, detected).correct_floor(0.85) == pytest.approx(expected, abs=5e-5)


def test_without_labels_the_warning_gives_the_required_detection_rate(project):
    result = store_scores(set_up(project, 9)).run_check()
    assert result.exit_code == 0
    assert "37.4%" in result.get_findings("warning", "judge_uncalibrated")[0]["message"]


@pytest.mark.parametrize(("wrong_count", "expected_codes"), [(15, []), (16, ["judge_unreliable"])])
def test_bound_must_clear_the_corrected_floor(project, wrong_count, expected_codes):
    result = store_scores(write_labels(set_up(project, wrong_count), 15, 35)).run_check()
    assert result.get_codes() == expected_codes
    assert "judge_uncalibrated" not in result.get_codes("warning")
    assert project.run_gate("route", MODE).exit_code == len(expected_codes)


def test_a_request_floor_is_corrected_too(project):
    store_scores(write_labels(set_up(project, 9), 15, 35)).run_gate("export")
    flags = ["--lock", project.path / "routes.lock.json", "--format", "json", "--minimum-quality", "0.93"]
    assert project.run_gate("route", MODE, *flags).json["rejected"] == [
        {"model": MODEL, "reasons": ["judge_unreliable"]}
    ]


@pytest.mark.parametrize(("missed_count", "expected_codes"), [(6, []), (7, ["judge_unreliable"])])
def test_few_labels_block_only_if_they_exclude_the_required_rate(project, missed_count, expected_codes):
    assert store_scores(write_labels(set_up(project, 9), missed_count, 0)).run_check().get_codes() == expected_codes


def test_unscored_labels_count_as_missed(project):
    result = store_scores(write_labels(set_up(project, 0), 0, 50), includes_labels=False).run_check()
    assert "`gate run --mode triage`" in result.get_findings(code="judge_unreliable")[0]["remedy"]


def test_answers_that_another_grader_fails_say_nothing_about_the_judge(project):
    set_up(project, 0, [JUDGE, {"kind": "mustNotContain", "substrings": ["other"]}])
    result = store_scores(write_labels(project, 25, 200)).run_check()
    assert "fails 0 of 25 answers" in result.get_findings(code="judge_unreliable")[0]["message"]


def test_labels_of_only_other_models_warn(project):
    result = store_scores(write_labels(set_up(project, 0), 0, 50, model="acme/old")).run_check()
    assert f"of an answer of {MODEL}" in result.get_findings("warning", "judge_uncalibrated")[0]["message"]


@pytest.mark.parametrize(
    ("change", "is_weakened"),
    [
        (lambda project: write_labels(project, 4, 0), True),
        (lambda project: write_labels(project, 5, 0, verdict="pass"), True),
        (lambda project: project.write_spec(300, k=1, graders=[JUDGE]), True),
        (lambda project: write_labels(project, 6, 0), False),
    ],
    ids=["removed", "flipped", "file unlinked", "added"],
)
def test_losing_labels_weakens_the_gate(project, change, is_weakened):
    store_scores(write_labels(set_up(project, 0), 5, 0)).commit()
    change(project)
    assert list_weakened_subjects(check_against_base(project)) == ["key:labels"] * is_weakened


def test_label_does_not_move_to_an_edited_input_silently(project):
    store_scores(write_labels(set_up(project, 0), 1, 0, verdict="pass")).commit()
    first, *tasks = build_tasks(300)
    project.write_spec(
        k=1, graders=[JUDGE], labels="../labels.jsonl", tasks=[first | {"vars": {"prompt": "New"}}, *tasks]
    )
    assert list_weakened_subjects(check_against_base(project)) == ["key:labels"]


@pytest.mark.parametrize(("verdict", "is_weakened"), [("fail", True), ("pass", False)])
@pytest.mark.parametrize("edited_tasks", [[], [build_tasks(1)[0] | {"vars": {"prompt": "New"}}]])
def test_losing_a_failing_label_with_its_task_or_input_weakens_the_gate(project, edited_tasks, verdict, is_weakened):
    store_scores(write_labels(set_up(project, 0), 1, 0, verdict=verdict)).commit()
    write_labels(project, 0, 0)
    project.write_spec(k=1, graders=[JUDGE], labels="../labels.jsonl", tasks=[*edited_tasks, *build_tasks(299, 1)])
    assert list_weakened_subjects(check_against_base(project)) == ["key:labels"] * is_weakened


def write_failing_labels(project, outputs_by_task):
    rows = [{"task": task, "output": output, "verdict": "fail"} for task, output in outputs_by_task]
    project.write("eval/labels.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    return project


@pytest.mark.parametrize(("context", "is_weakened"), [(("A passage.",), True), (None, False)])
def test_an_input_hash_that_detaches_a_failing_label_weakens_the_gate(project, context, is_weakened):
    write_failing_labels(set_up(project, 0), [("t0", "Bad")])
    project.store_trials(k=1, only=["t0"], answer=lambda *_: "Bad", context=context).commit()
    input_hash = next(trial.input for trial in read_trials(project) if trial.case == "t0")
    row = {"task": "t0", "output": "Bad", "verdict": "fail", "input_hash": input_hash}
    project.write("eval/labels.jsonl", json.dumps(row))
    assert list_weakened_subjects(check_against_base(project)) == ["key:labels"] * is_weakened


def write_own_labels(project, missed_count, detected_count):
    """Label the answers of the model of `set_up`. 200 other labels are of answers that the judge fails."""
    own_labels = [(f"t{i}", CORRECT) for i in range(missed_count)]
    own_labels += [(f"t{299 - i}", WRONG) for i in range(detected_count)]
    return write_failing_labels(project, [*own_labels, *((f"t{i}", WRONG) for i in range(50, 250))])


@pytest.mark.parametrize(("missed_count", "expected_codes"), [(6, []), (7, ["judge_unreliable"])])
def test_labels_of_other_answers_do_not_outweigh_the_models_own(project, missed_count, expected_codes):
    result = store_scores(write_own_labels(set_up(project, 9), missed_count, 0)).run_check()
    assert result.get_codes() == expected_codes
    assert all(f"fails 0 of 7 answers of {MODEL}" in finding["message"] for finding in result.get_findings())
    assert ("Own answers" in project.run_gate("explain", MODE).stdout) == bool(expected_codes)


@pytest.mark.parametrize(("missed_count", "expected_codes"), [(17, []), (18, ["judge_unreliable"])])
def test_bound_must_meet_the_uncorrected_floor_with_labelled_trials_as_failures(project, missed_count, expected_codes):
    result = store_scores(write_own_labels(set_up(project, 15), missed_count, 15)).run_check()
    assert result.get_codes() == expected_codes
    assert all("With those as failures" in finding["message"] for finding in result.get_findings())
    assert "labelled fail as failures" in project.run_gate("explain", MODE).stdout
    assert project.run_gate("route", MODE).exit_code == len(expected_codes)


@pytest.mark.parametrize(("counts", "floor"), [((15, 17, 15), 0.86), ((9, 6, 0), 0.87)])
def test_a_lock_file_applies_the_models_own_labels_to_a_request_floor(project, counts, floor):
    store_scores(write_own_labels(set_up(project, counts[0]), *counts[1:])).run_gate("export")
    command = "route", MODE, "--lock", project.path / "routes.lock.json", "--format", "json"
    assert project.run_gate(*command).exit_code == 0
    rejected = project.run_gate(*command, "--minimum-quality", floor).json["rejected"]
    assert rejected == [{"model": MODEL, "reasons": ["judge_unreliable"]}]


def test_a_declared_slice_must_meet_its_floor_with_labelled_trials_as_failures(project):
    tasks = [task | {"tags": {"language": "de" if i < 22 else "en"}} for i, task in enumerate(build_tasks(300))]
    set_up(project, 0).write_spec(
        k=1, graders=[JUDGE], labels="../labels.jsonl", tasks=tasks, slices=[{"group_by": "tags.language"}]
    )
    (finding,) = store_scores(write_own_labels(project, 1, 0)).run_check().get_findings()
    assert finding["code"] == "judge_unreliable"
    assert "21 of 22 cases (95.5%) in the slice tags.language=de" in finding["message"]


def test_invented_answers_do_not_displace_the_label_of_a_models_own_answer(project):
    outputs = [CORRECT, *(f"Invented {index}" for index in range(12))]
    write_failing_labels(set_up(project, 0), [(task, output) for task in build_ids(25) for output in outputs])
    with Workspace(project.path) as workspace:
        calibration = workspace.assess(workspace.project.modes[MODE]).approved_series[0].calibration
    assert calibration.failing_count == 25
    assert calibration.own_failing_count == 25
