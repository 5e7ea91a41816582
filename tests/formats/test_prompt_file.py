"""String literals under calls, in a Python `prompt_file`."""

import pytest

from gate.workspace import Workspace

LITERAL = '"""\n    Route it.\n      Be brief.\n    """'


def write_prompt(project, expression):
    project.write("app.py", f"import inspect, textwrap\nfrom textwrap import dedent\nPROMPT = {expression}\n")
    return project.write_policy().write_spec(prompt_file="../../app.py#PROMPT")


@pytest.mark.parametrize(
    "call",
    ["{}.strip()", "{}.lstrip('\\n').rstrip()", "textwrap.dedent({})", "dedent({}).strip()", "inspect.cleandoc({})"],
)
def test_prompt_equals_the_value_that_python_computes(project, call):
    write_prompt(project, call.format(LITERAL))
    exec((project.path / "app.py").read_text(), module := {})
    with Workspace(project.path) as workspace:
        assert workspace.project.modes["triage"].spec.system == module["PROMPT"]


@pytest.mark.parametrize(
    "expression", ["'a'.upper()", "text.strip()", "'a'.strip(chars)", "dedent(f'{a}')", "a.dedent('a')"]
)
def test_any_other_call_is_rejected(project, expression):
    assert "app.py:3: PROMPT is computed" in write_prompt(project, expression).run_check().stderr
