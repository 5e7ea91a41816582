"""Python graders, through `gate run --allow-code`, `gate check` and `gate.run`."""

import json
import os
import shlex

import pytest

import gate
from gate.core.trial import JUDGE_SOURCE
from tests.graders.test_graders import get_verdict
from tests.support.docs import extract_code_blocks, run_shell
from tests.support.evidence import check_against_base, list_weakened_subjects
from tests.support.project import CORRECT, MODE, WRONG, UserProject, build_mode, build_tasks, get_day
from tests.support.provider import KEY
from tests.support.runs import SERIAL, parse_case_number, read_all_output, read_trials

GRADER = {"kind": "python", "function": "checks.py#check_queue"}
JUDGE = {"kind": "llmJudge", "model": "judge", "rubric": "Is it polite?"}
COMPARE_QUEUE = 'return answer.json["queue"] == answer.gold["queue"]'
SOURCE_PATH = "eval/regression/checks.py"


def write_grader(project, body=COMPARE_QUEUE, header=""):
    project.write(SOURCE_PATH, f"{header}\ndef check_queue(answer):\n    {body}\n")
    return project


def write_project(project, body=COMPARE_QUEUE, header="", cases=30, **settings):
    return write_grader(project, body, header).write_policy().write_spec(cases, **{"graders": [GRADER], **settings})


def write_recording(project, body, header="", grader=GRADER, **task):
    tasks = [{**build_tasks(1)[0], "output": CORRECT, **task}]
    return write_project(project, body, header, graders=[grader], tasks=tasks, k=1)


def run_code(project, *flags, env=None):
    """Run with no endpoint, so that a model call would be an error."""
    return project.run_gate("run", "--allow-code", "--format", "json", *flags, env=env)


def list_scores(project):
    return [trial for trial in read_trials(project) if trial.source == JUDGE_SOURCE]


def test_run_scores_each_distinct_input_once_and_check_reads_the_scores(project, provider, run):
    write_project(project)
    result = run("--allow-code")
    assert result.exit_code == 0
    assert "judge_uncalibrated" not in result.get_codes("warning")
    assert len(provider.requests) == 90
    assert len(list_scores(project)) == 30
    assert project.run_check().exit_code == 0
    assert run_code(project).exit_code == 0
    assert len(list_scores(project)) == 30


def test_only_allow_code_runs_the_function(project, provider, run, tmp_path):
    marker = tmp_path / "marker"
    write_project(project, header=f"open({str(marker)!r}, 'w').close()").commit()
    run()
    run("--allow-code", "--dry-run")
    gate.run(MODE, directory=project.path, env=provider.env)
    for command in (["check", "--base", "HEAD"], ["explain", MODE], ["export"], ["route", MODE], ["db", "prune"]):
        project.run_gate(*command)
    assert not marker.exists()
    run_code(project)
    assert marker.exists()


def test_run_without_allow_code_keeps_the_answers_and_its_remedy_scores_them(project, provider, run):
    write_project(project)
    assert "--allow-code" in run().stderr
    (finding,) = run().get_findings()
    assert finding["code"] == "grader_failure"
    assert len(provider.requests) == 90
    assert project.run_gate(*shlex.split(finding["remedy"].split("Run `")[1].partition("`")[0])[1:]).exit_code == 0


def test_unscored_recording_is_not_replaced_by_a_call(project, provider, run):
    write_recording(project, "return True")
    assert get_verdict(run()) == "undecided"
    assert provider.requests == []
    assert get_verdict(run_code(project)) == "pass"


@pytest.mark.parametrize(
    ("body", "options", "expected"),
    [
        ("return False", {}, "wrong"),
        ("return 1", {}, "pass"),
        ("return 0.7", {}, "wrong"),
        ("return 0.7, 'close'", {"threshold": 0.7}, "pass"),
        ("return 0.6, 'far'", {"threshold": 0.7}, "wrong"),
        *(
            (f"return {value}", {}, "undecided")
            for value in ("None", "2", "-1", "'1'", "float('nan')", "(1, 2)", "[1]")
        ),
    ],
)
def test_return_values(project, body, options, expected):
    assert get_verdict(run_code(write_recording(project, body, grader=GRADER | options))) == expected


def test_async_function_receives_every_field(project):
    recorded = {"trajectory": [{"name": "find", "args": {"id": 1}, "result": "ok"}], "context": ["passage"]}
    write_recording(project, "", output=f"<think>hm</think>{CORRECT}", **recorded)
    source = "async def check_queue(answer):\n    return 0, repr(answer) if type(answer) is gate.GraderInput else ''"
    project.write(SOURCE_PATH, f"import gate\n{source}")
    run_code(project)
    assert list_scores(project)[0].output == (
        f"GraderInput(output='{CORRECT}', json={{'queue': 'billing'}}, gold={{'queue': 'billing'}}, "
        "vars={'prompt': 'ticket 0'}, "
        "trajectory=(ToolCall(name='find', args={'id': 1}, turn=None, result='ok', reply=None),), context=('passage',))"
    )


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return answer.json['total']", "KeyError at checks.py:3: 'total'"),
        ("raise SystemExit(0)", "SystemExit"),
        ("import os; os._exit(7)", "exited with status 7"),
        ("return (", "SyntaxError"),
        ("import helper", "`watch`"),
        ("return input()", "EOFError"),
    ],
)
def test_crash_is_undecided_until_the_function_is_corrected(project, body, message):
    write_project(project, body, cases=2).write_policy(minimum_quality=0.2).store_trials()
    project.write("eval/regression/helper.py", "")
    (finding,) = run_code(project).get_findings()
    assert finding["code"] == "grader_failure"
    assert message in finding["message"]
    assert "Correct the Python grader" in finding["remedy"]
    run_code(project)
    assert len(list_scores(project)) == 2
    assert run_code(write_grader(project)).exit_code == 0


def test_timeouts_stop_the_function_and_a_later_run_scores_the_rest(project):
    write_project(project, "time.sleep(float(os.environ['DELAY'])); return True", "import os, time").store_trials()
    result = run_code(project, "--timeout", "0.1", env={"DELAY": "600"})
    assert result.get_codes() == ["grader_failure"]
    assert [score.detail for score in list_scores(project)] == ["it did not return within 0.1 s (--timeout)"] * 3
    assert run_code(project, env={"DELAY": "0"}).exit_code == 0


def test_printing_leaves_json_intact_and_secrets_are_masked(project):
    body = "print('key', key); os.system('echo child'); return False, f'bad {key}'"
    write_recording(project, body, "import os\nkey = os.environ['OPENAI_API_KEY']")
    result = project.run_gate("run", "--allow-code", "--format", "json", env={"OPENAI_API_KEY": KEY})
    assert "bad [redacted]" in result.get_row()["failing"][0]["reason"]
    assert "check_queue: key [redacted]\ncheck_queue: child" in result.stderr
    assert KEY not in read_all_output(project, result)


def test_python_api_sees_an_edit_with_the_same_size_and_mtime(project):
    write_recording(project, "return helper.SCORE", "import helper", GRADER | {"watch": "helper.py"})
    for score in (1, 0):
        os.utime(project.write("eval/regression/helper.py", f"SCORE = {score}\n"), (0, 0))
        report = gate.run(MODE, directory=project.path, allow_code=True, env={})
        assert report.modes[0].models[0].successes == score
    assert list(project.path.rglob("__pycache__")) == []


@pytest.mark.parametrize(
    "statement",
    [
        "import rules",
        "sys.path.append(os.environ['ROOT'] + '/lib'); import other",
        "runpy.run_path(os.environ['ROOT'] + '/lib/other.py')",
    ],
)
def test_unwatched_module_of_the_repository_is_undecided(project, statement):
    project.write("src/rules.py", "")
    project.write("lib/other.py", "")
    env = {"PYTHONPATH": str(project.path / "src"), "ROOT": str(project.path)}
    write_recording(project, f"{statement}; return True", "import os, runpy, sys")
    result = run_code(project, env=env)
    assert get_verdict(result) == "undecided"
    assert ".py from the work tree (list the repository's files that it needs in `watch`)" in result.stdout
    write_recording(project, f"{statement}; return True", "import os, runpy, sys", GRADER | {"watch": "../../*/*.py"})
    assert get_verdict(run_code(project, env=env)) == "pass"


def test_virtual_environment_in_the_repository_needs_no_watch(project):
    project.write(".venv/pyvenv.cfg", "")
    library = project.write(".venv/lib/site-packages/library.py", "")
    write_recording(project, "return True", "import library")
    assert get_verdict(run_code(project, env={"PYTHONPATH": str(library.parent)})) == "pass"


def test_watched_module_on_pythonpath_is_imported_from_the_copy(project):
    source = project.write("src/rules.py", "")
    write_recording(
        project, f"return rules.__file__ != {str(source)!r}", "import rules", GRADER | {"watch": "../../src"}
    )
    assert get_verdict(run_code(project, env={"PYTHONPATH": str(source.parent)})) == "pass"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def other(answer): ...", "no attribute 'check_queue'"),
        ("check_queue = 1", "not a function"),
        ("def check_queue(answer:", "SyntaxError"),
        ("import missing_module", "`watch`"),
        ("import os; os._exit(7)", "exited with status 7"),
    ],
)
def test_import_error_stops_the_run_before_the_first_call(project, provider, run, source, message):
    write_project(project).write(SOURCE_PATH, source)
    result = run("--allow-code")
    assert result.exit_code == 2
    assert message in result.stdout + result.stderr
    assert provider.requests == []


def test_watched_files_keep_their_relative_paths(project):
    project.write("shared/queues.txt", "billing")
    project.commit()
    nested = UserProject(project.path / "apps/support")
    nested.write("app/rules.py", "def read_queue():\n    return open('../../shared/queues.txt').read()\n")
    grader = GRADER | {"watch": ["../../app", "../../../../shared/*.txt"]}
    write_recording(nested, "return answer.json['queue'] == read_queue()", "from app.rules import read_queue", grader)
    assert get_verdict(run_code(nested)) == "pass"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"function": "checks.py"}, "FILE.py#NAME"),
        ({"function": "other.py#check"}, "has no file eval/regression/other.py"),
        ({"function": "/checks.py#check"}, "absolute path"),
        ({"function": "../../../checks.py#check"}, "out of the repository"),
        ({"watch": "*.csv"}, "matches no file"),
    ],
)
def test_invalid_options_are_input_errors(project, options, message):
    result = write_project(project, graders=[GRADER | options]).run_check()
    assert result.exit_code == 2
    assert message in result.stderr


def test_failing_scores_stop_a_run_early_and_cost_no_judge_call(project, provider, run):
    write_project(project, graders=[JUDGE, GRADER])
    provider.script = lambda request: WRONG
    assert "below_floor" in run("--allow-code", *SERIAL).get_codes()
    assert len(provider.requests) < 30
    assert "judge" not in {request.model for request in provider.requests}


def test_label_that_the_function_fails_does_not_calibrate_the_judge(project, provider, run):
    labels = [{"task": f"t{index}", "output": WRONG, "verdict": "fail"} for index in range(30)]
    project.write("eval/labels.jsonl", "\n".join(map(json.dumps, labels)))
    write_project(project, graders=[JUDGE, GRADER], labels="../labels.jsonl").store_trials()
    provider.script = lambda request: '{"score": 1}'
    result = run("--allow-code")
    assert result.exit_code == 0
    assert "judge_uncalibrated" in result.get_codes("warning")
    assert len(provider.requests) == 30


def test_audit_needs_allow_code(project, provider, run):
    run_code(write_project(project).store_trials())
    assert "audit_skipped" in run("--audit", "10").get_codes("warning")
    assert provider.requests == []
    provider.script = lambda request: WRONG
    assert "evidence_not_reproduced" in run("--audit", "10", "--allow-code").get_codes()


@pytest.mark.parametrize("path", [SOURCE_PATH, "eval/regression/helper.py"])
@pytest.mark.parametrize("is_per_task", [False, True])
def test_editing_the_source_or_a_watched_file_weakens_the_gate_and_calls_no_model(project, path, is_per_task):
    graders = [GRADER | {"watch": "helper.py"}]
    project.write("eval/regression/helper.py", "")
    per_task = {"graders": [], "tasks": [{**task, "graders": graders} for task in build_tasks(30)]}
    run_code(write_project(project, **per_task if is_per_task else {"graders": graders}).store_trials())
    project.commit()
    source = (project.path / path).read_text()
    project.write(path, source.replace("\n", "\r\n"))
    assert check_against_base(project).exit_code == 0
    project.write(path, f"{source}LIMIT = 2\n")
    assert check_against_base(project).get_codes() == ["gate_weakened", "grader_failure"]
    assert run_code(project).exit_code == 0
    assert list_weakened_subjects(check_against_base(project)) == ["grader:check_queue"]


def test_new_function_scores_the_answers_of_the_base_for_the_regression(project, provider, run):
    project.write_policy(minimum_quality=0.5).write_spec(60, graders=[{"kind": "mentions", "substrings": "queue"}])
    project.store_trials(answer=lambda task, _: CORRECT if int(task[1:]) < 45 else WRONG).commit()
    write_grader(project).write_spec(60, graders=[{"kind": "mentions", "substrings": "queue"}, GRADER], system="New")
    provider.script = lambda request: CORRECT if parse_case_number(request) < 45 else '{"queue": "sales"}'
    run("--allow-code")
    # By its old verdicts the base passes 100%. By the new function it passes 75%, as the head does.
    assert check_against_base(project).get_codes() == []


@pytest.mark.parametrize(("queue", "expected"), [("other", ["task:t0"]), ("billing", [])])
def test_function_of_the_base_scores_new_trials_of_a_rewritten_task(project, provider, run, queue, expected):
    run_code(write_project(project).store_trials())
    project.commit()
    tasks = build_tasks(30)
    tasks[0]["gold"] = {"queue": queue, "note": "edited"}
    write_grader(project, "return True").write_spec(graders=[GRADER], tasks=tasks, system="New")
    provider.script = lambda request: json.dumps(
        {"queue": "billing" if parse_case_number(request) else queue, "new": 1}
    )
    run("--allow-code")
    result = check_against_base(project)
    assert list_weakened_subjects(result) == ["grader:check_queue", "key:tasks"]
    command = result.get_findings()[-1]["remedy"].split("`")[1].replace("BASE_BRANCH", "main")
    project.run_gate(*shlex.split(command)[1:])
    assert list_weakened_subjects(check_against_base(project)) == ["grader:check_queue", *expected]


def test_prune_keeps_only_the_expired_scores_in_use(project, monkeypatch):
    monkeypatch.setattr("gate.runner.python_graders.get_timestamp", lambda: f"{get_day(-400)}T00:00:00.000000Z")
    run_code(write_project(project, "return True").store_trials())
    run_code(write_grader(project))
    assert len(list_scores(project)) == 60
    assert project.run_gate("db", "prune").exit_code == 0
    assert len(list_scores(project)) == 30
    assert project.run_check().exit_code == 0


@pytest.mark.parametrize(("total", "expected"), [(42.5, "pass"), (40, "wrong")])
def test_documented_example(project, total, expected):
    project.write("routes.json", {"modes": {"invoices": build_mode(minimum_quality=0.1)}})
    project.write("eval/regression/invoices.yaml", extract_code_blocks("docs/graders.md", "yaml")[0])
    project.write(SOURCE_PATH, extract_code_blocks("docs/graders.md", "python")[0])
    output = json.dumps({"city": "Mumbai", "items": [{"amount": 12.5}, {"amount": 30}], "total": total})
    project.store_trials(name="invoices", answer=lambda *_: output)
    run_shell(extract_code_blocks("docs/graders.md", "sh")[0].strip() + " || test $? = 1", project.path)
    assert get_verdict(project.run_check()) == expected
