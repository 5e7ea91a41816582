"""The action's `audit` input, and extra rounds in a live job."""

import json
import random
import re
import shutil
from collections import Counter

import pytest

from tests.github.test_live import count_trials
from tests.support.evidence import GUARDED_SPEC, build_ids
from tests.support.project import CORRECT, MODEL, WRONG, build_mode, build_tasks
from tests.support.provider import KEY, build_error, build_tool_calls
from tests.support.runs import parse_case_number

JUDGE = {"kind": "llmJudge", "model": "judge", "rubric": "Is it right?"}


@pytest.fixture
def branch_with_trials(github):
    """A branch that adds a policy, a spec and passing trials."""
    return github.create_branch().write_policy().write_spec(100).store_trials()


def run_audit(github, provider, **inputs):
    return github.create_pull_request_job().run(base_url=provider.url, **{"audit": 50, **inputs})


def store_flaky(project, flaky_count):
    flaky_ids = build_ids(flaky_count)
    return project.store_trials(answer=lambda task, repeat: WRONG if task in flaky_ids and not repeat else CORRECT)


def test_a_passing_audit_is_discarded(github, branch_with_trials, provider):
    step = run_audit(github, provider)
    assert step.exit_code == 0
    assert len(provider.requests) == 50
    assert step.get_row()["trials"] == 300
    assert list(step.new_trials.iterdir()) == []
    assert "Stored 0 trials: 50 calls" in step.stderr


def test_a_failing_audit_blocks_and_is_uploaded_and_forgotten_unless_committed(github, branch_with_trials, provider):
    provider.script = lambda request: WRONG if request.number <= 5 else CORRECT
    step = run_audit(github, provider, scope="changed")
    assert step.get_codes() == ["evidence_not_reproduced"]
    assert count_trials(step.new_trials) == 50
    assert "gh run download" in github.comment
    assert github.create_pull_request_job().run().exit_code == 0
    shutil.copytree(step.new_trials, branch_with_trials.path / "eval/trials", dirs_exist_ok=True)
    assert github.create_pull_request_job().run().get_codes() == ["evidence_not_reproduced"]


@pytest.mark.parametrize(("score", "expected_trial_count"), [(1, 0), (0, 2 * 50)])
def test_judge_scores_are_kept_only_with_a_failing_audit(github, provider, score, expected_trial_count):
    branch = github.create_branch().write_policy().write_spec(100, graders=[JUDGE]).store_trials()
    provider.script = lambda request: '{"score": 1}'
    branch.run_gate("run", env=provider.env)
    provider.script = lambda request: json.dumps({"score": score}) if request.model == "judge" else WRONG
    assert count_trials(run_audit(github, provider).new_trials) == expected_trial_count
    assert len(provider.requests) == 100 + 2 * 50


def test_a_forbidden_call_in_an_audit_is_kept(github, provider):
    github.create_branch().write_policy().write_spec(100, **GUARDED_SPEC).store_trials(trajectory=())
    provider.script = lambda request: build_tool_calls(("wipe", {})) if request.number == 1 else CORRECT
    step = run_audit(github, provider)
    assert step.get_codes() == ["forbidden_tool"]
    assert count_trials(step.new_trials) > 0


def test_a_passing_audit_that_makes_the_model_marginal_is_discarded_and_starts_no_round(github, provider):
    store_flaky(github.create_branch().write_policy().write_spec(100), 24)
    provider.script = lambda request: WRONG if request.number <= 100 and parse_case_number(request) < 9 else CORRECT
    step = run_audit(github, provider, audit=100)
    assert step.exit_code == 0
    assert len(provider.requests) == 100
    assert count_trials(step.new_trials) == 0


def store_judged_trials(github, provider, case_count, wrong=()):
    branch = github.create_branch().write_policy().write_spec(case_count, graders=[JUDGE]).store_trials(wrong=wrong)
    provider.script = lambda request: json.dumps({"score": int("other" not in request.prompt)})
    assert branch.run_gate("run", env=provider.env).exit_code == 0
    provider.requests.clear()


def test_an_audit_whose_scores_make_the_model_ineligible_is_kept(github, provider):
    store_judged_trials(github, provider, 30)
    provider.script = lambda request: (
        json.dumps({"score": int(not re.search(r'ticket [01]"', request.prompt))})
        if request.model == "judge"
        else CORRECT
    )
    step = run_audit(github, provider)
    assert "the audit passed (28 of 30" in step.stderr
    assert step.get_codes() == ["insufficient_evidence"]
    assert count_trials(step.new_trials) == 2 * 30


def test_a_noisy_judge_does_not_block_a_model_at_its_floor(github, provider):
    """The model passes exactly the required 92 cases, and one in 20 of the judge's replies is wrong."""
    store_judged_trials(github, provider, 100, wrong=build_ids(8))
    rng = random.Random(1)

    def script(request):
        if request.model == "judge":
            return json.dumps({"score": int(("other" not in request.prompt) != (rng.random() < 0.05))})
        return WRONG if parse_case_number(request) < 8 else CORRECT

    provider.script = script
    step = run_audit(github, provider, audit=100)
    assert len(provider.requests) > 200
    assert step.exit_code == 0
    assert count_trials(step.new_trials) == 0


def test_a_live_job_runs_extra_rounds(github, provider):
    store_flaky(github.create_branch().write_policy().write_spec(100), 25)
    step = github.create_pull_request_job().run(base_url=provider.url)
    assert step.get_codes() == ["evidence_uncommitted"]
    assert count_trials(step.new_trials) == 300


def test_only_approved_models_whose_trials_the_change_adds_are_audited(github, provider):
    github.origin.write_policy().write_spec().store_trials()
    branch = github.create_branch().write_policy(alternates=["committed", "earlier", "missing"], challengers=["tiny"])
    branch.store_trials("committed").store_trials("tiny")
    job = github.create_pull_request_job()
    job.workspace.store_trials("earlier")
    step = job.run(base_url=provider.url, audit=10)
    assert Counter(request.model for request in provider.requests) == {"committed": 10, "missing": 90}
    assert "audit_skipped" not in step.get_codes("warning")


def test_added_recordings_are_audited(github, provider):
    tasks = [task | {"output": CORRECT} for task in build_tasks(100)]
    github.create_branch().write_policy().write_spec(tasks=tasks, k=1)
    provider.script = lambda request: WRONG
    assert "evidence_not_reproduced" in run_audit(github, provider).get_codes()


@pytest.mark.parametrize(("answer", "expected_trial_count"), [(CORRECT, 0), (WRONG, 10)])
def test_a_job_with_no_base_audits_every_approved_model(github, provider, answer, expected_trial_count):
    github.origin.write_policy().write_spec(100).store_trials(age=30)
    provider.script = lambda request: answer
    step = github.create_job("schedule").run(base_url=provider.url, audit=10)
    assert Counter(request.model for request in provider.requests) == {MODEL: 10}
    assert ("evidence_not_reproduced" in step.get_codes()) == (answer == WRONG)
    assert count_trials(step.new_trials) == expected_trial_count


@pytest.mark.parametrize(
    ("response", "inputs", "expected_code"),
    [(CORRECT, {"max_calls": 20}, "incomplete_evidence"), (build_error(503), {}, "provider_unavailable")],
)
def test_an_incomplete_audit_blocks_and_is_discarded(
    github, branch_with_trials, provider, response, inputs, expected_code
):
    provider.script = lambda request: response
    step = run_audit(github, provider, **inputs)
    assert step.get_codes() == [expected_code]
    assert "audit" in step.get_findings()[0]["message"]
    assert list(step.new_trials.iterdir()) == []


def test_an_incomplete_audit_that_already_fails_is_kept(github, branch_with_trials, provider):
    provider.script = lambda request: WRONG
    step = run_audit(github, provider, max_calls=6)
    assert "evidence_not_reproduced" in step.get_codes()
    assert count_trials(step.new_trials) == 6


def test_a_job_with_no_key_reports_the_skipped_audit_only_if_the_change_adds_trials(github, branch):
    assert "audit_skipped" not in github.create_pull_request_job().run(audit=50).get_codes("warning")
    branch.store_trials()
    assert github.create_pull_request_job().run(audit=50).exit_code == 0
    assert "was not audited" in github.comment


def test_modes_that_the_job_cannot_measure_are_skipped(github, provider):
    modes = {
        "triage": build_mode(),
        "judged": build_mode(),
        "keyless": build_mode(endpoint="other"),
        "app": build_mode(watch=["app.py"]),
    }
    branch = github.create_branch()
    branch.write("app.py", "")
    branch.write("routes.json", {"modes": modes})
    branch.write_spec().write_spec(mode="keyless").write_spec(mode="app", runner="external")
    branch.write_spec(mode="judged", graders=[JUDGE | {"endpoint": "other"}])
    for name in modes:
        branch.store_trials(name=name)
    provider.script = lambda request: '{"score": 1}' if request.model == "judge" else CORRECT
    branch.run_gate("run", env={"GATE_OTHER_BASE_URL": provider.url})
    provider.requests.clear()
    step = run_audit(github, provider, audit=10)
    assert step.exit_code == 0
    assert {f["mode"] for f in step.get_findings("warning", "audit_skipped")} == {"judged", "keyless", "app"}
    assert len(provider.requests) == 10


@pytest.mark.parametrize(("api_key", "expected_codes"), [("", []), (KEY, ["provider_unavailable"])])
def test_a_withheld_key_skips_the_audit_and_a_rejected_key_blocks(
    github, branch_with_trials, provider, api_key, expected_codes
):
    provider.script = lambda request: build_error(401)
    step = run_audit(github, provider, api_key=api_key)
    assert step.get_codes() == expected_codes
    assert ("audit_skipped" in step.get_codes("warning")) == (not api_key)


@pytest.mark.parametrize("value", ["-1", "true", "1.5"])
def test_audit_input_must_be_a_case_count(github, branch, value):
    assert github.create_pull_request_job().run(audit=value).exit_code == 2
    assert "an integer number of cases" in github.comment
