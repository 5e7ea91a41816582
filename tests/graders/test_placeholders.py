"""Placeholders in tool names, and in the options that are not templates."""

import pytest

from tests.graders.test_alternatives import any_of
from tests.graders.test_graders import build_grader, check_recording, get_verdict
from tests.support.evidence import check_against_base


@pytest.mark.parametrize("gold", ["refund", any_of("delete", "refund")])
@pytest.mark.parametrize(
    ("grader", "verdict_if_called", "verdict_otherwise"),
    [
        (build_grader("toolNotCalled", tools=["{{gold}}"]), "forbidden_tool", "pass"),
        (build_grader("toolNotCalled", tools=[{"name": "{{gold}}", "args": {"id": 1}}]), "forbidden_tool", "pass"),
        (build_grader("toolCalled", tools=["{{gold}}"]), "pass", "wrong"),
        (build_grader("toolSequence", sequence=["{{gold}}"]), "pass", "wrong"),
    ],
)
def test_tool_name_is_rendered(project, gold, grader, verdict_if_called, verdict_otherwise):
    for name, expected in {"refund": verdict_if_called, "find": verdict_otherwise}.items():
        result = check_recording(project, grader, gold, trajectory=[{"name": name, "args": {"id": 1}}])
        assert get_verdict(result) == expected


@pytest.mark.parametrize("value", ["", "refund, delete", "refund;delete", ["refund"], {"name": "refund"}, None, False])
def test_value_that_is_not_one_tool_name_is_an_error(project, value):
    grader = build_grader("toolNotCalled", tools=["{{gold.tool}}"])
    result = check_recording(project, grader, {"tool": value}, trajectory=["refund"])
    assert result.exit_code == 2
    assert "not the name of one tool" in result.stderr


@pytest.mark.parametrize(
    "grader",
    [
        build_grader("jsonSchema", schema={"not": {"const": "{{gold.a}}"}}),
        build_grader("jsonSchema", schema={"properties": {"{{gold.a}}": False}}),
        build_grader("enumMatch", field="a", allowed=["x", "{{ other | lower }}"]),
        build_grader("fieldAgreement", fields=["{{key}}"]),
        build_grader("regexMatch", field="{{gold.a}}", pattern="{{gold.a}}"),
        build_grader("toolNotCalled", tools=[{"name": "refund", "args": {"{{gold.a}}": 1}}]),
        build_grader("llmJudge", model="judge", rubric="Is it {{gold}}?", params={"stop": ["{{gold}}"]}),
    ],
)
def test_placeholder_in_a_literal_option_is_an_error(project, grader):
    result = check_recording(project, grader, {"a": "x"}, output={"a": "x"})
    assert result.exit_code == 2
    assert "where it is not rendered" in result.stderr


@pytest.mark.parametrize(
    ("schema", "passing", "failing"),
    [({"const": r"\{{name}}"}, "{{name}}", r"\{{name}}"), ({"pattern": r"^\{{2}$"}, "{{", "{")],
)
@pytest.mark.parametrize("is_per_task", [False, True])
def test_escaped_placeholder_is_literal(project, schema, passing, failing, is_per_task):
    graders = [build_grader("jsonSchema", schema={"properties": {"a": schema}})]
    for value, expected in {passing: "pass", failing: "wrong"}.items():
        task = {"id": "t", "input": "p", "output": {"a": value}, "graders": graders if is_per_task else []}
        project.write_policy().write_spec(graders=[] if is_per_task else graders, tasks=[task], k=1)
        assert get_verdict(project.run_check()) == expected


def test_escaping_a_placeholder_of_the_base_weakens_nothing(project):
    project.write_policy().write_spec(graders=[build_grader("jsonSchema", schema={"title": "{{name}}"})])
    project.commit()
    project.write_spec(graders=[build_grader("jsonSchema", schema={"title": r"\{{name}}"})]).store_trials()
    assert check_against_base(project).exit_code == 0
