"""Test that the comment and the other reports show the old and new output of newly failing cases."""

import json

from gate.report.markdown import MAX_COMMENT_LENGTH
from tests.report.support import RenderedMarkdown
from tests.support.evidence import build_ids, store_imported
from tests.support.project import CORRECT, WRONG, build_mode


def find_outputs_table(markdown):
    return next(table for table in RenderedMarkdown(markdown).tables if table[0][0] == "Newly failing")


def commit_new_prompt(branch, outputs):
    branch.write_spec(system="v2").store_trials(answer=lambda task, _: outputs.get(task, CORRECT)).commit()


def test_comment_shows_both_outputs_as_text(github, branch):
    output = "@octocat | <img src=x> [a](https://example.com) `#12`"
    commit_new_prompt(branch, {"t3": WRONG, "t4": output})
    step = github.create_pull_request_job().run()
    assert find_outputs_table(github.comment)[1:] == [
        ["t3 3/3 → 0/3", CORRECT, WRONG],
        ["t4 3/3 → 0/3", CORRECT, output],
    ]
    rendered = RenderedMarkdown(github.comment)
    assert CORRECT in rendered.visible_text
    assert "@octocat" not in rendered.text_outside_code
    assert "img" not in rendered.tags
    assert f"    t3  3/3 → 0/3\n      old: {CORRECT}\n      new: {WRONG}\n" in step.stdout
    assert step.json["modes"][0]["change"]["outputs"][0]["new"]["output"] == WRONG


def test_outputs_are_bounded_in_number_and_size(github, branch):
    commit_new_prompt(branch, dict.fromkeys(build_ids(30), "long " * 20_000))
    step = github.create_pull_request_job().run()
    rows = find_outputs_table(github.comment)[1:]
    assert len(rows) == 5
    assert max(len(row[2]) for row in rows) <= 300
    assert "shows the other 25." in github.comment
    change = step.json["modes"][0]["change"]
    assert len(change["newly_failing"]) == 30
    assert len(change["outputs"]) == 10
    assert len(change["outputs"][0]["new"]["output"]) <= 2000


def test_secret_is_masked_before_the_output_is_truncated(github, branch):
    api_key, other_secret = "sk-or-" + "0a1b" * 30, "ghp_" + "9z8y" * 30
    commit_new_prompt(
        branch, {"t3": f"{'x' * 200} {api_key} {other_secret} {'y' * 400}" * 2, "t4": "w " * 50 + api_key}
    )
    step = github.create_pull_request_job().run(api_key=api_key, live="false", env={"DEPLOY_TOKEN": other_secret})
    outputs = [case["new"]["output"] for case in step.json["modes"][0]["change"]["outputs"]]
    text = json.dumps([find_outputs_table(github.comment), outputs])
    assert "w w" in text
    assert "0a1b" not in text
    assert "9z8y" not in text


def test_many_modes_fit_in_the_comment(project):
    names = [f"mode-{index}" for index in range(40)]
    project.write("routes.json", {"modes": dict.fromkeys(names, build_mode())})
    for system, output in [("v1", CORRECT), ("v2", "`|" * 500)]:
        project.commit()
        for name in names:
            project.write_spec(6, mode=name, system=system, k=1)
        for name in names:
            project.store_trials(name=name, k=1, answer=lambda *_, output=output: output)
    markdown = project.run_gate("check", "--base", "main", "--format", "markdown").stdout
    assert len(markdown) <= MAX_COMMENT_LENGTH + 1
    assert len(find_outputs_table(markdown)) == 6


def test_imported_results_have_no_outputs(project):
    store_imported(project.write_policy(), "P" * 30).commit()
    change = store_imported(project, "F" + "P" * 29).run_check("--base", "main").json["modes"][0]["change"]
    assert change["newly_failing"] == ["t0"]
    assert change["outputs"] == []
