"""Run the examples of docs/revisions.md."""

from tests.support.docs import extract_code_blocks, run_shell
from tests.support.revisions import answer_by_system, build_system

PAGE = "docs/revisions.md"


def test_documented_loop_prints_the_documented_output(project, provider):
    provider.script, model = answer_by_system, "vendor/small"
    project.write_policy(model=model).write_spec(60, system="base").store_trials(model, wrong=["t3"]).commit()
    project.write_spec(60, system="abandoned").store_trials(model, wrong=["t1", "t2", "t3"])
    project.write_spec(60, system=build_system(3))
    output = run_shell(extract_code_blocks(PAGE, "sh")[0], project.path, COLUMNS="80", **provider.env)
    selected_cases, diff, _ = extract_code_blocks(PAGE, "text")
    assert selected_cases in output
    assert diff in output
    assert "Deleted 180 superseded trials." in output
    assert len(provider.requests) == 180
    project.commit()
    assert project.run_check().exit_code == 0


def test_init_writes_the_documented_attribute(project):
    project.run_gate("init")
    assert (project.path / ".gitattributes").read_text() == extract_code_blocks(PAGE, "text")[-1]
