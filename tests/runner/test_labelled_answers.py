"""Test that a run has the judges score the answers that people labelled."""

import json
from collections import Counter

import pytest

from tests.support.evidence import build_ids
from tests.support.project import CORRECT, WRONG
from tests.support.provider import build_error

JUDGE = {"kind": "llmJudge", "model": "judge", "rubric": "Is it right?"}


def score_answer(request):
    return json.dumps({"score": int("other" not in request.prompt)}) if request.model == "judge" else CORRECT


def write_labels(project, count, output=WRONG):
    rows = [json.dumps({"task": task, "output": output, "verdict": "fail"}) for task in build_ids(count)]
    project.write("eval/labels.jsonl", "\n".join(rows))
    return project


def write_judged_spec(project):
    return project.write_spec(100, graders=[JUDGE], labels="../labels.jsonl")


def count_planned_calls(project):
    return project.run_gate("run", "--dry-run", "--format", "json").json["calls"]


@pytest.fixture
def judged_project(project, provider, run):
    """Two approved models whose trials are complete and scored, and 40 labelled answers that are not scored."""
    write_judged_spec(write_labels(project, 0).write_policy(alternates=["acme/other"]))
    project.store_trials().store_trials("acme/other")
    provider.script = score_answer
    assert run().exit_code == 0
    provider.requests.clear()
    return write_labels(project, 40)


def test_labelled_answers_are_scored_once_although_no_trial_is_missing(judged_project, provider, run):
    assert judged_project.run_check().get_codes() == ["judge_unreliable"]
    assert count_planned_calls(judged_project) == 40
    assert [run().exit_code for _ in range(2)] == [0, 0]
    assert Counter(request.model for request in provider.requests) == {"judge": 40}


def test_scores_of_labelled_answers_count_toward_the_limit_and_resume(judged_project, provider, run):
    (finding,) = run("--max-calls", 15).get_findings("warning", "incomplete_evidence")
    assert "labelled answers" in finding["message"]
    assert count_planned_calls(judged_project) == 25
    assert run().exit_code == 0
    assert len(provider.requests) == 40


def test_a_judge_that_cannot_score_labelled_answers_is_reported(judged_project, provider, run):
    provider.script = lambda request: build_error(401)
    result = run()
    assert result.get_codes() == ["judge_unreliable"]
    assert "grader_failure" in result.get_codes("warning")


def test_an_answer_that_is_both_stored_and_labelled_is_scored_once(project, provider, run):
    write_judged_spec(write_labels(project, 2).write_policy()).store_trials(wrong=build_ids(2))
    provider.script = score_answer
    assert count_planned_calls(project) == 100
    assert run().exit_code == 0
    assert len(provider.requests) == 100


def test_no_extra_round_if_the_corrected_floor_is_out_of_reach(project, provider, run):
    flaky_ids = build_ids(25)
    write_judged_spec(write_labels(project, 40, '{"plausible": true}').write_policy())
    project.store_trials(answer=lambda task, repeat: WRONG if task in flaky_ids and not repeat else CORRECT)
    provider.script = score_answer
    (finding,) = run().get_findings()
    assert finding["code"] == "insufficient_evidence"
    assert "extra round" not in finding["remedy"]
    assert {request.model for request in provider.requests} == {"judge"}


def test_timeouts_that_block_only_the_corrected_floor_are_repeated(judged_project, provider, run):
    judged_project.store_trials(k=1, only=build_ids(28), answer=lambda *_: {"fault": "timeout"})
    assert run().exit_code == 0
    assert Counter(request.model == "judge" for request in provider.requests) == {True: 40, False: 28 * 3}
