"""The commands in docs/ori.md, docs/importing.md and the bake-off workflow, run by a shell."""

import os
import subprocess
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from tests.integrations.ori.test_emit import get_eval_path, write_spec
from tests.samples.truth import SAMPLES
from tests.support.docs import extract_code_blocks
from tests.support.project import GATE, MODE, ROOT


def run_shell(project, script, ori_output="ori/03-bakeoff-mixed/run1.json"):
    project.write("bin/ori", f"#!/bin/sh\ncat '{SAMPLES / ori_output}'\nexit 1\n").chmod(0o755)
    path = os.pathsep.join([str(project.path / "bin"), str(Path(GATE).parent), os.environ["PATH"]])
    env = {**os.environ, "PATH": path, "MODE": MODE, "GITHUB_STEP_SUMMARY": "summary.md"}
    return subprocess.run(["bash", "-c", script], cwd=project.path, env=env, capture_output=True, text=True)


def test_importing_page_example_reports_insufficient_evidence(project):
    project.write("results.csv", extract_code_blocks("docs/importing.md", "csv")[0])
    process = run_shell(project, extract_code_blocks("docs/importing.md", "sh")[0])
    assert process.returncode == 1
    assert "insufficient_evidence" in process.stdout
    assert "20 more distinct cases" in " ".join(process.stdout.split())


def test_ori_page_examples_record_trials_and_emit_evals(project):
    write_spec(project.write_policy()).commit()
    record_script, emit_script = extract_code_blocks("docs/ori.md", "sh")
    run_shell(project, record_script)
    assert project.run_git("diff", "--cached", "--name-only").startswith(f"eval/trials/{MODE}/")
    assert run_shell(project, f"set -e\n{emit_script}").returncode == 0
    assert get_eval_path(project, "bakeoff").exists()


@pytest.mark.parametrize(
    ("ori_output", "should_succeed"),
    [("ori/03-bakeoff-mixed/run1.json", True), ("ori/14-no-run-envelopes/run3.json", False)],
)
def test_workflow_fails_only_if_ori_ran_no_model(project, ori_output, should_succeed):
    steps = YAML(typ="safe").load(ROOT / "examples/ori-bakeoff/bakeoff.yml")["jobs"]["bakeoff"]["steps"]
    script = "\n".join(["set -e", *[step["run"] for step in steps if "run" in step][1:]])
    process = run_shell(write_spec(project.write_policy()), script, ori_output)
    assert (process.returncode == 0) == should_succeed
    assert bool(project.list_trial_files()) == should_succeed
    assert ("acme/good" in (project.path / "summary.md").read_text()) == should_succeed
