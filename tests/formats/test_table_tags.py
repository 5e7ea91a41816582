"""Tag columns in a table of cases."""

import pytest

from gate.workspace import Workspace

TABLE = "input,Tag.Language,Tier,gold.queue\nHallo,de,free,billing\nHello, ,paid,billing\n"


def load_cases(project, table=TABLE, **settings):
    project.write_policy(watch=["app.py"]).write_spec(tasks="../cases.csv", **settings)
    project.write("eval/cases.csv", table)
    project.write("app.py", "")
    with Workspace(project.path) as workspace:
        return list(workspace.project.modes["triage"].spec.cases.values())


def test_prefixed_and_mapped_columns_are_tags_and_blank_cells_are_none(project):
    german, english = load_cases(project, columns={"tags": {"plan": "tier"}})
    assert german.task.tags == {"language": "de", "plan": "free"}
    assert german.task.vars == {"prompt": "Hallo"}
    assert english.task.tags == {"plan": "paid"}


@pytest.mark.parametrize("settings", [{}, {"runner": "external", "columns": {"tags": {"language": "tag.language"}}}])
def test_editing_a_tag_keeps_the_id_and_the_input_hash(project, settings):
    before, after = (load_cases(project, table, **settings)[0] for table in (TABLE, TABLE.replace(",de,", ",at,")))
    assert after.task.tags == {"language": "at"}
    assert after.id == before.id
    assert after.input == before.input


@pytest.mark.parametrize(
    ("settings", "case_id", "input_hash"),
    [
        ({"input_template": "{{prompt}} in {{tag.language}}"}, "row-031e1706", "2a88ab506c9a4da3"),
        ({"runner": "external"}, "row-031e1706", "031e17068c35b9c6"),
    ],
)
def test_tag_column_used_as_a_variable_has_the_hashes_of_version_1(project, settings, case_id, input_hash):
    case = load_cases(project, **settings)[0]
    assert case.task.tags == {"language": "de"}
    assert case.id == case_id
    assert case.input == input_hash
