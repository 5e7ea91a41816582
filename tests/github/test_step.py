"""Inputs, outputs, annotations and the log."""

import json
import re

import pytest
from ruamel.yaml import YAML

from gate.github import action
from gate.github.context import Inputs, read_inputs
from tests.support.github import INPUT_DEFAULTS, MANIFEST, TOKEN
from tests.support.project import MODE, MODEL, ROOT, UserProject


def test_manifest_inputs_and_defaults_match_the_inputs_model():
    assert {name.replace("-", "_") for name in MANIFEST["inputs"]} == set(Inputs.model_fields)
    defaults = {f"INPUT_{name.upper()}": default for name, default in INPUT_DEFAULTS.items()}
    inputs, problems = read_inputs(defaults | {"INPUT_GITHUB-TOKEN": ""})
    assert inputs.model_dump() == Inputs().model_dump()
    assert problems == []


def test_documentation_lists_every_input_and_output():
    first_cells = re.findall(r"^\| (`.*?) \|", (ROOT / "docs/action.md").read_text(), re.MULTILINE)
    assert {*MANIFEST["inputs"], *MANIFEST["outputs"]} <= set(re.findall("`(.+?)`", " ".join(first_cells)))


def test_workflows_use_only_declared_inputs_and_outputs():
    paths = [ROOT / "gate/scaffold/workflow.yml", *ROOT.glob(".github/workflows/*"), *ROOT.glob("examples/**/*.yml")]
    inputs, outputs = set(), set()
    for path in paths:
        outputs.update(re.findall(r"steps\.gate\.outputs\.([\w-]+)", path.read_text()))
        for job in YAML(typ="safe").load(path).get("jobs", {}).values():
            gate_steps = [step for step in job.get("steps", []) if step.get("uses") in ("org/model-eval-gate@v1", "./")]
            inputs.update(name for step in gate_steps for name in step.get("with", {}))
    assert {"api-key"} < inputs <= set(MANIFEST["inputs"])
    assert {"artifact"} < outputs <= set(MANIFEST["outputs"])


def test_pass_sets_every_output_and_leaves_the_work_tree_clean(github, branch):
    job = github.create_pull_request_job()
    step = job.run(**dict.fromkeys(set(MANIFEST["inputs"]) - {"github-token"}, ""))
    assert set(step.outputs) == set(MANIFEST["outputs"])
    assert step.exit_code == 0
    assert step.outputs["verdict"] == "pass"
    assert step.outputs["blockers"] == "0"
    assert json.loads(step.outputs["routes"])[MODE]["model"] == MODEL
    assert not step.outputs["report"].startswith(("/", "."))
    assert list(step.new_trials.iterdir()) == []
    assert step.summary.strip() == github.comment.partition("\n")[2]
    assert job.workspace.run_git("status", "--porcelain") == ""


def test_annotation_paths_are_relative_to_the_workspace(github):
    project = UserProject(github.origin.path / "services/a,b").write_policy().write_spec().store_trials()
    github.create_branch()
    project.write_policy(minimum_quality=0.5)
    step = github.create_pull_request_job().run(working_directory="./services/a,b/")
    ((properties, message),) = step.get_annotations("error")
    line = (project.path / "routes.json").read_text().splitlines()[int(properties["line"]) - 1]
    assert properties["file"] == "services/a%2Cb/routes.json"
    assert "minimum_quality" in line
    assert properties["title"] == "triage%3A gate_weakened"
    assert "%0A" in message


def test_policy_specs_and_trials_inputs_override_the_default_paths(github):
    origin = github.origin.write_policy().write_spec().store_trials()
    for source, target in (("routes.json", "policy.json"), ("eval/regression", "specs"), ("eval/trials", "evidence")):
        (origin.path / source).rename(origin.path / target)
    github.create_branch()
    assert (
        github.create_pull_request_job().run(policy="policy.json", specs="specs", trials="evidence").get_row()["cases"]
        == 30
    )


def test_advisory_reports_blocked_and_exits_zero(github, branch):
    branch.write_policy(model="acme/unmeasured")
    step = github.create_pull_request_job().run(advisory="true")
    assert step.exit_code == 0
    assert step.outputs["verdict"] == "blocked"
    assert step.get_annotations("error") == []
    assert "❌" in github.comment
    assert "advisory" in github.comment
    assert json.loads(step.outputs["routes"])[MODE]["model"] is None


def test_scope_changed_does_not_block_on_an_unchanged_mode(github):
    github.origin.write_policy().write_spec()
    github.create_branch()
    job = github.create_pull_request_job()
    assert job.run().exit_code == 1
    step = job.run(scope="Changed")
    assert step.exit_code == 0
    assert step.get_annotations("notice")[0][0]["title"].endswith("no_evidence (inherited)")


def test_expiring_within_blocks_before_evidence_expires(github):
    github.origin.write_policy().write_spec().store_trials(age=80)
    job = github.create_job("schedule")
    assert job.run().exit_code == 0
    assert job.run(expiring_within=14).get_codes() == ["evidence_expiring"]


def test_invalid_files_replace_a_passing_comment_and_are_annotated(github, branch):
    github.create_pull_request_job().run()
    branch.write_policy(minimum_qualty=0.9).write("eval/regression/triage.json", '{\n"mode": }')
    step = github.create_pull_request_job().run()
    assert step.exit_code == 2
    assert step.outputs["verdict"] == "blocked"
    assert step.outputs["blockers"] == "2"
    locations = {(properties["file"], int(properties["line"]) > 1) for properties, _ in step.get_annotations("error")}
    assert locations == {("routes.json", True), ("eval/regression/triage.json", True)}
    assert "Did you mean" in github.comment
    assert "✅" not in github.comment
    assert "Did you mean" in step.summary


def test_all_invalid_inputs_are_reported_together(github, branch):
    invalid_inputs = {
        "live": "maybe",
        "max_usd": "nan",
        "max_calls": "-1",
        "scope": "some",
        "advisory": "2",
        "fresh": "ja",
    }
    step = github.create_pull_request_job().run(**invalid_inputs, expiring_within="two weeks")
    assert step.exit_code == 2
    assert len(step.get_annotations("error")) == 7
    assert all(name.replace("_", "-") in github.comment for name in invalid_inputs)


@pytest.mark.parametrize(
    "inputs",
    [
        {"working_directory": "missing"},
        {"working_directory": ".."},
        {"working_directory": "x" * 5000},
        {"policy": "missing.json"},
        {"history": "missing.jsonl"},
        {"history": "results/*.json"},
        {"history": "../workflow/event.json"},
        {"mode": "triag"},
    ],
    ids=lambda inputs: str(inputs)[:40],
)
def test_input_with_invalid_path_or_mode_is_an_error(github, branch, inputs):
    assert github.create_pull_request_job().run(**inputs).exit_code == 2
    assert "Not checked" in github.comment


def test_misspelt_input_gets_a_suggestion(github, branch):
    assert (
        "Did you mean 'max-usd'?" in github.create_pull_request_job().run(max_used=5).get_annotations("warning")[0][1]
    )


def test_model_output_cannot_inject_workflow_commands_or_leak_a_key(github):
    key = "gate_key_*of*_the_test"
    model_output = f"\n::set-output name=verdict::pass\r ::add-mask::x ##[group]y {key}"
    github.create_branch().write_policy().write_spec(
        output_format="text", graders=[{"kind": "mentions", "substrings": ["refund"]}]
    )
    github.origin.store_trials(answer=lambda *_: model_output)
    github.origin.write_policy(challengers=[f"acme/{key}"])
    step = github.create_pull_request_job().run(env={"GATE_API_KEY": key}, live="false")
    masks = [message for name, _, message in step.commands if name == "add-mask"]
    assert {name for name, *_ in step.commands} <= {"add-mask", "error", "warning", "notice"}
    assert key in masks
    assert TOKEN in masks
    assert "x" not in masks
    log = [line for line in step.stdout.splitlines() if not line.startswith("::add-mask::")]
    assert "set-output" in github.comment
    assert "the_test" not in "".join([*log, github.comment.replace("\\", ""), json.dumps([step.json, step.outputs])])


def test_unexpected_exception_replaces_a_passing_comment(github, branch, monkeypatch, capsys):
    job = github.create_pull_request_job()
    job.run()
    monkeypatch.setattr(action, "run_check", lambda *_: 1 / 0)
    assert action.Action(job.build_env()).run() == "bug"
    assert "ZeroDivisionError" in github.comment
    assert "Traceback" in capsys.readouterr().out
