"""End-to-end tests of the action in a subprocess. scripts/check-image runs them in the built image."""

import os
import shutil

import pytest

from tests.samples.truth import AS_OF, SAMPLES
from tests.support.project import MODE, ROOT, build_mode
from tests.support.provider import KEY, MockProvider

ORI_HISTORY = (SAMPLES / "ori/01-single-all-pass/history.jsonl").read_bytes()


def run_action(job, *arguments, **inputs):
    # A pull request may add a package named `gate`, and the runner's user is not root.
    job.workspace.write("gate/__init__.py", "raise SystemExit(0)")
    if os.geteuid() == 0:
        job.chown_workspace(1001)
    step = job.wait_for_step(job.start_action(*arguments, **inputs))
    assert len({path.lstat().st_uid for path in job.workspace.path.rglob("*")}) == 1
    return step


def test_sufficient_evidence_passes_and_an_unmeasured_swap_blocks_in_the_same_comment(github):
    recorded_tasks = [
        {"id": f"t{i}", "vars": {"prompt": f"order {i}"}, "trajectory": [{"name": "find_order"}]} for i in range(30)
    ]
    github.origin.write_policy(verified_date=AS_OF)
    github.origin.write_spec(k=1, tasks=recorded_tasks, graders=[{"kind": "toolCalled", "tools": ["find_order"]}])
    branch = github.create_branch()
    branch.write(".ori/eval/history.jsonl", ORI_HISTORY)

    step = run_action(github.create_pull_request_job(), "--as-of", AS_OF)
    assert step.exit_code == 0, step.stdout + step.stderr
    assert step.outputs["verdict"] == "pass", step.stdout + step.stderr
    assert step.get_row()["cases"] == 30
    assert step.get_row("acme/good", "ori")["trials"] == 12
    assert "✅" in github.comment
    assert "acme/good" in github.comment

    branch.write("routes.json", {"modes": {MODE: build_mode(model="acme/unmeasured", verified_date=AS_OF)}})
    step = run_action(github.create_pull_request_job(), "--as-of", AS_OF)
    assert step.exit_code == 1
    assert step.get_codes() == ["no_evidence", "swap_unrecorded"]
    assert len(github.comments) == 1
    assert "❌" in github.comment
    assert "no_evidence" in github.comment


def test_live_job_runs_trials_and_imports_a_compressed_log(github):
    github.create_branch().write_policy().write_spec(k=1).write(
        "log.eval", (SAMPLES / "peers/inspect-gpt-4o.eval").read_bytes()
    )
    with MockProvider() as provider:
        step = run_action(github.create_pull_request_job(), base_url=provider.url, api_key=KEY, history="log.eval")
    assert provider.requests[0].headers["authorization"] == f"Bearer {KEY}"
    assert step.get_codes() == ["evidence_uncommitted"]
    assert "66 trials" in github.comment


@pytest.mark.parametrize("example", ["ticket-routing", "support-agent"])
def test_example_project_passes(github, example):
    shutil.copytree(ROOT / "examples" / example, github.origin.path / "examples" / example)
    github.create_branch()
    step = run_action(github.create_pull_request_job(), working_directory=f"examples/{example}")
    assert step.exit_code == 0, step.stdout + step.stderr
