"""Test the retrieval app and the examples in docs/measuring.md."""

import json
import shutil

from tests.support.docs import extract_code_blocks, run_shell
from tests.support.project import ROOT, UserProject, build_mode
from tests.support.provider import build_tool_calls
from tests.support.runs import build_script, read_trials

APP_PATH = "examples/retrieval-app"


def test_the_retrieval_app_does_not_expire_and_its_commands_run_new_cases(tmp_path):
    app = UserProject(shutil.copytree(ROOT / APP_PATH, tmp_path / APP_PATH))
    result = app.run_check("--as-of", "2090-01-01")
    assert result.exit_code == 0
    assert result.get_row("keywords/full-text")["passed"] == 37
    assert result.get_row("keywords/titles")["reasons"] == ["below_floor"]

    _, exec_command, python_command = extract_code_blocks(f"{APP_PATH}/README.md", "sh")[0].splitlines()
    for case_id, command in {"by-command": exec_command, "by-function": python_command}.items():
        with (app.path / "eval/regression/questions.csv").open("a") as questions_file:
            questions_file.write(f"{case_id},Refund me {case_id},refunds\n")
        run_shell(command, tmp_path)
        outputs = {trial.output for trial in read_trials(app, "find-article") if trial.case == case_id}
        assert outputs == {'{"article": "refunds"}'}


def test_the_documented_commands_run_and_stage_trials(project, provider):
    project.write_policy().write_spec().commit()
    run_shell(extract_code_blocks("docs/measuring.md", "sh")[0], project.path, **provider.env)
    assert "eval/trials/triage/" in project.run_git("diff", "--cached", "--name-only")


def test_the_documented_tool_loop_spec_passes(project, provider, run):
    project.write_policy(minimum_quality=0.2).write(
        "eval/regression/triage.yaml", extract_code_blocks("docs/measuring.md", "yaml")[0]
    )
    provider.script = build_script(*[build_tool_calls(("find_order", {"id": 88})), "It is late."] * 3)
    assert run("--concurrency", "1").exit_code == 0


def test_the_documented_python_call_stores_trials(project, monkeypatch):
    project.write_policy(watch=["app.py"]).write_spec(runner="external").write("app.py", "")
    monkeypatch.chdir(project.path)
    exec(extract_code_blocks("docs/measuring.md", "python")[0], {})
    assert len(read_trials(project)) == 90


def test_the_documented_program_request_and_response_match_the_protocol(project):
    request_json, response_json = extract_code_blocks("docs/measuring.md", "json")
    request = json.loads(request_json)
    project.write("response.json", response_json)
    mode_settings = build_mode(model=request["model"], minimum_quality=0.2, watch=["response.json"])
    task = {"id": request["task"], "vars": request["vars"], "gold": {"article": "refunds"}}
    graders = [{"kind": "jsonSubset"}, {"kind": "toolCalled", "tools": ["search"]}]
    project.write("routes.json", {"modes": {request["mode"]: mode_settings}})
    project.write_spec(mode=request["mode"], runner="external", k=1, tasks=[task], graders=graders)
    assert project.run_gate("run", "--exec", "cat > request.json; cat response.json").exit_code == 0
    assert (project.path / "request.json").read_text() == request_json
