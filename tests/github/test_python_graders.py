"""The action with Python graders, and the recipe that runs them in an earlier step."""

import shlex
import shutil

from ruamel.yaml import YAML

from tests.github.test_live import count_trials
from tests.graders.test_python import run_code, write_project
from tests.support.project import ROOT

WORKFLOW = YAML(typ="safe").load(ROOT / "examples/workflows/python-graders.yml")
STEPS = WORKFLOW["jobs"]["model-eval-gate"]["steps"]
(CODE_STEP,) = (step for step in STEPS if "--allow-code" in step.get("run", ""))


def run_recipe(github, env=None):
    job = github.create_pull_request_job(depth=STEPS[0]["with"]["fetch-depth"])
    result = job.workspace.run_gate(*shlex.split(CODE_STEP["run"])[1:], env=env)
    assert result.exit_code == 0, result.stderr
    return job.run()


def test_live_action_runs_no_code_from_the_head_or_the_base(github, provider, tmp_path):
    marker = tmp_path / "marker"
    header = f"open({str(marker)!r}, 'w').close()"
    write_project(github.origin, header=header, cases=1)
    write_project(github.create_branch(), "return True", header)
    step = github.create_pull_request_job().run(base_url=provider.url, audit=10)
    assert "--allow-code" in step.get_findings(code="grader_failure")[0]["remedy"]
    assert len(provider.requests) == 90
    assert not marker.exists()


def test_action_reads_committed_scores_and_skips_the_audit(github, provider):
    run_code(write_project(github.create_branch()).store_trials())
    step = github.create_pull_request_job().run(base_url=provider.url, audit=10)
    assert step.exit_code == 0
    assert "Python graders" in step.get_findings("warning", "audit_skipped")[0]["message"]
    assert provider.requests == []


def test_recipe_uploads_trials_and_scores_that_pass_once_committed(github, provider):
    branch = write_project(github.create_branch())
    step = run_recipe(github, provider.env)
    assert step.get_codes() == ["evidence_uncommitted"]
    assert count_trials(step.new_trials) == 90 + 30
    shutil.copytree(step.new_trials, branch.path / "eval/trials", dirs_exist_ok=True)
    assert run_recipe(github).exit_code == 0


def test_recipe_scores_committed_answers_with_no_key(github):
    write_project(github.create_branch()).store_trials()
    assert count_trials(run_recipe(github).new_trials) == 30


def test_recipe_gives_no_secret_to_a_fork():
    assert list(WORKFLOW["on"]) == ["pull_request"]
    assert STEPS[0]["with"]["persist-credentials"] is False
    assert [step for step in STEPS if "secrets." in str(step)] == [CODE_STEP]
    (key,) = CODE_STEP["env"].values()
    assert key.startswith("${{ github.event.pull_request.head.repo.full_name == github.repository && secrets.")
