"""A spec's `tasks` from text tables, workbooks and JSON rows."""

import datetime
import io
import json
import random

import pytest
import xlsxwriter

from gate.formats.tables import read_table
from gate.workspace import Workspace
from tests.support.docs import extract_code_blocks
from tests.support.project import get_day

HEADERS = ["id", "input", "gold.queue"]


def write_cases(project, content, name="cases.csv", **settings):
    project.write_policy().write_spec(tasks=f"../{name}", **settings).write(f"eval/{name}", content)
    return project


def load_tasks(project):
    with Workspace(project.path) as workspace:
        return [task for _, task in workspace.project.modes["triage"].spec.tasks_by_id.values()]


def read_error(project):
    result = project.run_check()
    assert result.exit_code == 2
    return result.stderr


def build_workbook(**sheets):
    """Each table starts at B3. A cell that starts with `#` is a formula with that error."""
    with xlsxwriter.Workbook(stream := io.BytesIO(), {"default_date_format": "dd/mm/yyyy"}) as workbook:
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            for row_index, row in enumerate(rows, 2):
                for column_index, cell in enumerate(row, 1):
                    if str(cell).startswith("#"):
                        sheet.write_formula(row_index, column_index, "=NA()", None, cell)
                    else:
                        sheet.write(row_index, column_index, cell)
    return stream.getvalue()


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16"])
def test_table_is_decoded(project, encoding):
    prompt = "It hasn\u2019t come to the café for 5 €"
    write_cases(project, f"id,input,gold.queue\r\nt1,{prompt},a\r\n".encode(encoding))
    assert load_tasks(project)[0].prompt == prompt


def test_any_utf8_text_is_read_as_utf8():
    generator = random.Random(0)
    for _ in range(300):
        cell = "".join(generator.choices("aZ!§½©ÃÂé€ßЖ語\x01😀", k=generator.randint(1, 40)))
        assert read_table(f"charset=cp1252\n{cell}".encode(), "a.csv", "charset=cp1252".__eq__).rows == [(2, [cell])]


@pytest.mark.parametrize(("text", "encoding"), [("Где мой заказ", "cp1251"), ("商品が届きません", "shift_jis")])
def test_table_in_another_code_page_is_rejected(project, text, encoding):
    write_cases(project, f"id,input,gold.queue\n1,{text},a\n".encode(encoding))
    assert "cases.csv: the file is not UTF-8, UTF-16 or Windows-1252 text" in read_error(project)


def test_workbook_cells_are_read_as_text(project):
    rows = [["March"], HEADERS, ["007", "a\nb", 3], [], [2, 0.1 + 0.2, True], [3, "c", datetime.date(2027, 1, 2)]]
    tasks = load_tasks(write_cases(project, build_workbook(Notes=[["Read", "me"]], Cases=rows), "cases.xlsx"))
    assert [task.id for task in tasks] == ["007", "2", "3"]
    assert [task.prompt for task in tasks] == ["a\nb", "0.3", "c"]
    assert [task.gold["queue"] for task in tasks] == ["3", "TRUE", "2027-01-02"]


def test_workbook_with_two_tables_requires_a_sheet(project):
    content = build_workbook(Old=[HEADERS, [1, "old", "a"]], New=[HEADERS, [1, "new", "a"]])
    assert "the sheet of cases is ambiguous: Old, New" in read_error(write_cases(project, content, "cases.xlsx"))
    assert "Did you mean 'New'?" in read_error(write_cases(project, content, "cases.xlsx", columns={"sheet": "new"}))
    assert load_tasks(write_cases(project, content, "cases.xlsx", columns={"sheet": "New"}))[0].prompt == "new"


def test_init_records_the_sheet(project):
    project.write("triage.xlsx", build_workbook(Old=[HEADERS, [1, "old", "a"]], New=[HEADERS, [1, "new", "a"]]))
    assert "Sheet: New" in project.run_gate("init", "--cases", "triage.xlsx", "--sheet", "New").stdout
    assert load_tasks(project)[0].prompt == "new"


@pytest.mark.parametrize("error", ["#N/A", "#REF!", "#DIV/0!"])
def test_spreadsheet_error_is_not_a_gold(project, error):
    write_cases(project, f"id,input,gold\n1,a,N/A\n2,b,{error}\n")
    assert f"cases.csv:3: the gold 'gold' is the spreadsheet error {error}" in read_error(project)
    write_cases(project, build_workbook(Cases=[HEADERS, [1, "a", "x"], [2, "b", error]]), "cases.xlsx")
    assert f"cases.xlsx:5: the gold 'gold.queue' is the spreadsheet error {error}" in read_error(project)


def test_spreadsheet_error_in_the_base_does_not_prevent_the_comparison(project):
    base = write_cases(project, "id,input,gold.queue\n1,a,#N/A\n", k=5).commit()
    write_cases(project, "id,input,gold.queue\n1,a,x\n").commit()
    assert "gate_weakened" in project.run_check("--base", base).get_codes()


@pytest.mark.parametrize(
    ("headers", "columns"),
    [
        ("known_failing.reason,known_failing.expires", None),
        ("Known failing,Known failing expires", None),
        ("Why,Until", {"known_failing": {"reason": "why", "expires": "until"}}),
    ],
)
def test_known_failing_columns_exclude_a_case(project, headers, columns):
    write_cases(project, f"input,gold.queue,{headers}\na,billing,Hard,{get_day(9)}\nb,billing,,\n", columns=columns)
    marked, unmarked = load_tasks(project)
    assert marked.known_failing.reason == "Hard"
    assert marked.vars == {"prompt": "a"}
    assert unmarked.known_failing is None
    assert project.store_trials().run_check().get_row()["cases"] == 1


@pytest.mark.parametrize(("cells", "message"), [("Hard,", "has only its `reason`"), (f"Hard,{get_day(99)}", "90 days")])
def test_invalid_known_failing_cells_are_rejected(project, cells, message):
    write_cases(project, f"input,gold.queue,known_failing.reason,known_failing.expires\na,billing,{cells}\n")
    assert message in read_error(project)


def test_attachment_column_that_a_template_names_is_a_variable(project):
    write_cases(project, "input,attachment,gold.queue\na,b,x\n", input_template="{{prompt}} {{attachment}}")
    assert load_tasks(project)[0].prompt == "a b"


def test_rows_that_are_not_tasks_require_columns(project):
    write_cases(project, '{"question": "a", "answer": "b"}', "cases.jsonl")
    assert "their keys are question, answer. Map them in the spec's `columns`" in read_error(project)


def test_unknown_path_suggests_a_nested_column(project):
    write_cases(project, '{"inputs": {"question": "a"}}', "cases.jsonl", columns={"vars": {"prompt": "inputs.qestion"}})
    assert "Did you mean 'inputs.question'?" in read_error(project)


def test_task_list_beside_a_mapped_table_is_read_as_tasks(project):
    project.write("eval/a.csv", "Text,Team\na,x\n")
    project.write("eval/b.jsonl", '{"id": "b", "input": "b", "gold": {"queue": "y"}}')
    columns = {"vars": {"prompt": "Text"}, "gold": {"queue": "Team"}}
    project.write_policy().write_spec(tasks=["../a.csv", "../b.jsonl"], columns=columns)
    assert [task.gold["queue"] for task in load_tasks(project)] == ["x", "y"]


def test_documented_mapping_reads_the_documented_row(project):
    project.write_policy().write("eval/regression/a.yaml", extract_code_blocks("docs/datasets.md", "yaml")[0])
    project.write("eval/tickets.jsonl", extract_code_blocks("docs/datasets.md", "json")[0])
    [task] = load_tasks(project)
    assert task.prompt == "I was charged twice."
    assert task.gold == {"queue": "billing"}
    assert task.tags == {"language": "en"}


def write_assertion(project, cell, header="__expected", **settings):
    quoted = cell.replace('"', '""')
    content = f'input,city,{header}\nWhere?,St. Ives,"{quoted}"\n'
    return write_cases(project, content, graders=[], output_format="text", **settings)


@pytest.mark.parametrize(
    ("cell", "right_answer", "wrong_answer"),
    [
        ("Paris", "Paris", "Paris, I think"),
        ("equals:note: a.b", "note: a.b", "note: axb"),
        ("not-equals:no", "not no", "no"),
        ("contains:Paris", "In Paris", "in paris"),
        ("contains:in {{city}}", "It is in St. Ives", "It is in Stx Ives"),
        ("icontains: paris", "In PARIS", "Lyon"),
        ("not-contains:Sorry", "sorry", "Well.\nSorry"),
        ("not-icontains:sorry", "Yes", "SORRY"),
        ("contains-all:a, B", "B\na", "a b"),
        ("contains-any:a,B", "B", "b"),
        ("icontains-all:x,y", "Y X", "x"),
        ("icontains-any:x,y", "Y", "z"),
        ("not-icontains-all:x,y", "X", "Y X"),
        ("not-icontains-any:x,y", "z", "Y"),
        ("starts-with:Dear", "Dear Ann", "Oh Dear"),
        (r"regex:\d{2}$", "No. 12", "12 it is"),
        ("not-regex:a|b", "c", "cb"),
        ("is-json", '{"a": 1}', 'Here: {"a": 1}'),
        ("latency(500)", {"output": "a", "latency_ms": 400}, {"output": "a", "latency_ms": 600}),
        ("cost(0.01)", {"output": "a", "cost_usd": 0.01}, {"output": "a", "cost_usd": 0.02}),
    ],
)
def test_promptfoo_assertion_becomes_the_equivalent_grader(project, cell, right_answer, wrong_answer):
    write_assertion(project, cell).store_trials(answer=lambda _, repeat: right_answer if repeat else wrong_answer)
    row = project.run_check().get_row()
    assert row["passed"] == 2
    assert row["failed"] == 1
    assert load_tasks(project)[0].gold == {}


def test_promptfoo_rubric_is_graded_by_the_named_judge(project):
    [judge] = load_tasks(write_assertion(project, "llm-rubric: Is polite", columns={"judge": "a/judge"}))[0].graders
    assert judge.model == "a/judge"
    assert judge.rubric == "Is polite"


@pytest.mark.parametrize(
    ("header", "cell", "message"),
    [
        ("__expected", "similar(0.8):Hello", "assertion 'similar' has no equivalent"),
        ("__expected2", "javascript:output.length < 9", "assertion 'javascript' has no equivalent"),
        ("__expected", "is-refusal", "assertion 'is-refusal' has no equivalent"),
        ("__expected", "not-is-json", "assertion 'not-is-json' has no equivalent"),
        ("__expected", "file://check.py", "assertion 'file' has no equivalent"),
        ("__expected", "equals:file://a.txt", "assertion 'equals' reads file://a.txt"),
        ("__expected", "llm-rubric:Is polite", "assertion 'llm-rubric' requires a judge"),
        ("__prefix", "Be brief.", "setting '__prefix' has no equivalent"),
    ],
)
def test_promptfoo_feature_without_an_equivalent_is_refused_by_name(project, header, cell, message):
    assert f"cases.csv:2: the promptfoo {message}" in read_error(write_assertion(project, cell, header))


ROW_COLUMNS = {"vars": {"prompt": "q"}, "gold": {"queue": "answer"}}


@pytest.mark.parametrize("serialize", [json.dumps, lambda value: value])
def test_task_keys_of_a_mapped_row_are_kept(project, serialize):
    keys = {"graders": [{"kind": "mustNotContain", "substrings": ["a"]}], "tags": {"language": "de"}}
    keys |= {"tool_results": {"find": "late"}, "known_failing": {"reason": "a", "expires": get_day(1)}}
    row = json.dumps({"q": "x", "answer": "a", **{key: serialize(value) for key, value in keys.items()}})
    [task] = load_tasks(write_cases(project, row, "cases.jsonl", columns=ROW_COLUMNS, tools=[{"name": "find"}]))
    assert [grader.kind for grader in task.own_graders] == ["mustNotContain"]
    assert task.tags == keys["tags"]
    assert task.tool_results == keys["tool_results"]
    assert task.known_failing.reason == "a"


@pytest.mark.parametrize("header", ["graders", "tool_results", "trajectory"])
def test_task_key_that_cannot_be_applied_is_an_error(project, header):
    write_cases(project, f"q,answer,{header}\nx,a,\ny,a,refund\n", columns=ROW_COLUMNS)
    assert f"cases.csv:3: the column '{header}'" in read_error(project)


def test_spreadsheet_error_is_rejected_only_in_a_column_that_is_sent(project):
    content = build_workbook(Cases=[[*HEADERS, "note"], ["t1", "a", "a", "#REF!"], ["t2", "#REF!", "a", ""]])
    error = read_error(write_cases(project, content, "cases.xlsx"))
    assert "cases.xlsx:5: the input 'input' is the spreadsheet error #REF!" in error
    assert "cases.xlsx:4" not in error


@pytest.mark.parametrize("column_index", [1, 2])
def test_formula_with_no_saved_result_is_rejected(project, column_index):
    with xlsxwriter.Workbook(stream := io.BytesIO()) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, [*HEADERS, "note"])
        sheet.write_row(1, 0, ["t1", "a", "a"])
        sheet.write_formula(1, 3, "=1+1", None, "")
        sheet.write_row(2, 0, ["t2", "b", "a"])
        sheet.write_formula(2, column_index, "=1+1", None, "")
    error = read_error(write_cases(project, stream.getvalue(), "cases.xlsx"))
    assert f"'{HEADERS[column_index]}' is a formula with no saved result" in error
    assert "cases.xlsx:2" not in error
