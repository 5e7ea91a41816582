"""Labels that calibrate a judge: how they are collected, and how they outlast their trials."""

import json
import re
from datetime import timedelta

import pytest
from msgspec.structs import replace

from gate.core.trial import JUDGE_SOURCE, ToolCall, Trial, get_timestamp, get_today
from gate.scoring.spec_series import SpecSource
from gate.workspace import Workspace
from tests.graders.test_graders import get_verdict
from tests.graders.test_human import JUDGE, read_rows, run_label, store_output, write_labels, write_spec
from tests.graders.test_judge import store_scores
from tests.support.evidence import build_ids
from tests.support.project import MODE

OBSERVED_FIELDS = {"trajectory": (ToolCall("refund", {"id": 88}, 0, "denied"),), "context": ("No refunds.", "Be kind.")}


def read_spec_source(workspace):
    """Include the expired trials."""
    return SpecSource(workspace.project.modes[MODE], workspace.store.read(MODE).trials)


def store_failing_scores(project, *, age=0, trials=None):
    """Store a score of 0 for each judge request that a stored trial needs."""
    with Workspace(project.path, trials=trials) as workspace:
        source = read_spec_source(workspace)
        graded = [
            source.grader.grade_trial(source.find_case(trial), trial, workspace.project.modes[MODE].settings)
            for model_trials in source.trials_by_model.values()
            for trial in model_trials
        ]
        keys = {request.key for item in graded for request in item.result.pending_requests}
        score = Trial(id="", model="acme/judge", at=get_timestamp(get_today() - timedelta(age)), source=JUDGE_SOURCE)
        workspace.store.append(MODE, [replace(score, id=key, input=key, score=0.0) for key in keys])


def read_calibration(project, trials=None):
    with Workspace(project.path, trials=trials) as workspace:
        return read_spec_source(workspace).calibration


def test_sixty_answers_take_one_key_each_and_show_the_failing_count(project):
    store_output(write_spec(project, 60, graders=[JUDGE], system="Be kind."), "Answer to {}", k=3)
    output = run_label(project, "fu" + "fpp" * 10 + "q").stdout
    assert re.findall(r"you have (\d+) of the 20", output)[:5] == ["0", "1", "0", "1", "1"]
    assert "errors, you have 10 of the 20 failing labels needed." in output
    assert output.count("Be kind.") == 1
    output = run_label(project, "fpp" * 10).stdout
    assert re.search(r"Answer 1 of 30, task t\d+; you have 10 of the 20 failing labels needed", output)
    assert "errors, you have 20 failing labels (20 needed)." in output
    assert len({row["task"] for row in read_rows(project)}) == 60
    assert read_calibration(project).failing_count == 20


def test_sample_ignores_scores_and_omits_answers_that_another_grader_fails(project):
    write_spec(project, 20, graders=[JUDGE, {"kind": "mustNotContain", "substrings": "Rude"}])
    store_failing_scores(store_output(project, "Hello"))
    store_output(project, "Rude", k=5)
    assert "need more cases" in run_label(project, "p" * 20).stdout
    assert [row["output"] for row in read_rows(project)] == ["Hello"] * 20


def test_a_new_models_answers_are_offered_after_every_case_has_a_label(project):
    store_output(write_spec(project, 3, graders=[JUDGE]), "Hello")
    run_label(project, "fpp")
    assert "stores answers" not in run_label(project, "").stdout
    project.store_trials("acme/new", answer=lambda task, repeat: f"Rude {repeat}")
    project.store_trials("acme/same", answer=lambda task, repeat: "Hello")
    assert "errors, you have 3 of the 20" in run_label(project, "fff").stdout
    assert [row["model"] for row in read_rows(project)[3:]] == ["acme/new"] * 3
    assert "No current answer needs a label." in run_label(project, "").stdout


def test_label_shows_history_tool_results_and_context(project):
    write_spec(project, graders=[JUDGE], messages=[{"role": "user", "content": "Earlier"}])
    output = run_label(store_output(project, "Refunded.", **OBSERVED_FIELDS), "f").stdout
    assert "  | user: Earlier" in output
    assert '  | refund({"id": 88}) -> denied' in output
    assert "  | [1] No refunds.\n  | [2] Be kind." in output


@pytest.mark.parametrize(
    "other_fields",
    [
        {"context": ("Refunds are free.",)},
        {"context": None},
        {"trajectory": (ToolCall("refund", {"id": 88}, 0, "ok"),)},
    ],
)
def test_label_does_not_apply_to_another_context_or_tool_result(project, other_fields):
    run_label(store_output(write_spec(project), "Refunded.", **OBSERVED_FIELDS), "p")
    row = store_output(project, "Refunded.", **OBSERVED_FIELDS | other_fields).run_check().get_row()
    assert row["passed"] == 1
    assert row["undecided"] == 1


def test_label_of_unrecorded_calls_does_not_apply_to_a_later_call(project):
    run_label(store_output(write_spec(project), "Refunded."), "p")
    assert store_output(project, "Refunded.", **OBSERVED_FIELDS).run_check().get_row()["undecided"] == 1


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({}, "pass"),
        ({"trajectory": [{"name": "refund", "args": {"id": 88}}], "context": ["No refunds.", "Be kind."]}, "pass"),
        ({"trajectory": [{"name": "refund", "args": {"id": 88}, "result": "ok"}]}, "undecided"),
        ({"context": "No refunds."}, "undecided"),
    ],
)
def test_written_label_matches_on_what_it_states(project, row, expected):
    write_labels(store_output(write_spec(project), "Hello", **OBSERVED_FIELDS), row)
    assert get_verdict(project.run_check()) == expected


@pytest.mark.parametrize("trials", ["eval/trials", "trials.db"])
@pytest.mark.parametrize(
    ("settings", "fields"),
    [
        ({}, {}),
        ({"labels": "../labels.csv"}, OBSERVED_FIELDS),
        ({"tools": [{"name": "find", "result": "late"}]}, {"trajectory": (ToolCall("find", {}, 0),)}),
        ({"tools": [{"name": "find"}], "labels": "../labels.csv"}, {"trajectory": ()}),
    ],
)
def test_prune_deletes_a_labelled_trial_and_retains_its_score(project, trials, settings, fields):
    write_spec(project, 3, graders=[JUDGE], system="Be kind.", **settings)
    store_failing_scores(store_output(project, "Hello", age=400, trials=trials, **fields), age=400, trials=trials)
    as_of = get_today() - timedelta(400)
    project.run_gate("label", MODE, "--trials", trials, "--as-of", as_of, input="f\nf\n")
    prune_command = ("db", "prune", "--format", "json", "--trials", trials)
    assert project.run_gate(*prune_command, "--dry-run").json["trials"] == 4
    assert project.run_gate(*prune_command).json["trials"] == 4
    assert project.run_gate(*prune_command).json["trials"] == 0
    with Workspace(project.path, trials=trials) as workspace:
        assert [trial.source for trial in workspace.store.read(MODE).trials] == [JUDGE_SOURCE] * 2
    assert read_calibration(project, trials).detected_count == 2


def test_expired_score_of_a_label_is_read_while_the_model_is_eligible(project):
    write_spec(project, 10, graders=[JUDGE])
    store_failing_scores(store_output(project, "Rude", only=["t0"], age=400), age=400)
    write_labels(project, {"output": "Rude", "verdict": "fail"})
    store_scores(
        store_output(project, "Hello"), 1.0, build_ids(10), output="Hello", rubric=JUDGE["rubric"], model=JUDGE["model"]
    )
    assert project.run_check().exit_code == 0
    with Workspace(project.path) as workspace:
        assert workspace.assess(workspace.project.modes[MODE]).spec_source.calibration.detected_count == 1


def test_prune_retains_the_trial_that_supplies_what_a_written_label_omits(project):
    write_spec(project, 2, graders=[JUDGE])
    store_failing_scores(store_output(project, "Hello", age=400, **OBSERVED_FIELDS), age=400)
    assert write_labels(project, {"verdict": "fail"}).run_gate("db", "prune", "--format", "json").json["trials"] == 2
    assert read_calibration(project).detected_count == 1


def test_labelled_answer_is_scored_again_after_its_trial_is_deleted(project, provider, run):
    write_spec(project, graders=[JUDGE])
    run_label(store_output(project, "Refunded.", **OBSERVED_FIELDS), "f")
    for path in project.list_trial_files():
        path.unlink()
    provider.script = lambda request: '{"score": 1}' if request.model == JUDGE["model"] else "Hello"
    run()
    judge_inputs = [json.loads(request.prompt) for request in provider.requests if request.model == JUDGE["model"]]
    assert {
        "task": "ticket 0",
        "tool_calls": [{"name": "refund", "args": {"id": 88}, "turn": 0, "result": "denied"}],
        "context": ["No refunds.", "Be kind."],
        "answer": "Refunded.",
    } in judge_inputs
