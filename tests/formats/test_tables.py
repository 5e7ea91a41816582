"""Quotes in CSV and TSV, which spreadsheets use as quoting and other programs write as text."""

import csv
import io
import random

import pytest

from gate.core.errors import InputError
from gate.formats.tables import read_table

HEADERS = ["id", "input", "gold"]
STRAY_QUOTES = 'id\tinput\tgold.queue\nt1\t"Where is it\tb\nt2\tlate\ta\nt3\tthe screen is 15"\tb\nt4\tbroken\ta\n'


def read_cells(text, file="cases.tsv"):
    return [cells for _, cells in read_table(text.encode(), file, HEADERS.__contains__).rows]


def generate_rows(generator, texts):
    return [[f"t{index}", *generator.choices(texts, k=2)] for index in range(generator.randint(1, 5))]


def test_unquoted_tsv_keeps_every_row_and_quote():
    generator = random.Random(0)
    for _ in range(300):
        rows = generate_rows(generator, ["plain", '"opens', 'closes"', '"Hi" she said', 'a 15" screen', ""])
        assert read_cells("".join("\t".join(row) + "\r\n" for row in [HEADERS, *rows])) == rows


def test_quoted_tsv_is_read_as_a_spreadsheet_wrote_it():
    generator = random.Random(0)
    for _ in range(300):
        rows = generate_rows(generator, ["plain", '"opens', "a\tb", "two\nlines", "if x:\n\treturn\n\t\ty", ""])
        csv.writer(stream := io.StringIO(), dialect="excel-tab").writerows([HEADERS, *rows])
        assert read_cells(stream.getvalue()) == rows


def test_tsv_with_quoted_header_may_have_rows_inside_a_cell():
    assert read_cells('"id"\t"input"\t"gold"\n"t1"\t"a\tb\nc\td"\t"e"\n') == [["t1", "a\tb\nc\td", "e"]]


def test_stray_quotes_among_short_rows_are_rejected():
    with pytest.raises(InputError, match=r"cases.tsv:2: a quote starts a cell that contains the next lines"):
        read_cells(STRAY_QUOTES.replace("late\ta", "late"))


def test_case_table_with_stray_quotes_has_every_case(project):
    project.write_policy().write_spec(tasks="../cases.tsv").write(
        "eval/cases.tsv", STRAY_QUOTES.replace("input", "prompt")
    )
    assert project.store_trials().run_check().get_row()["cases"] == 4


def test_imported_tsv_with_stray_quotes_has_every_failure(project):
    path = project.write("a.tsv", 'model\tnote\tpassed\nm\t"a\tfalse\nm\tb\tfalse\nm\tc"\ttrue\n')
    assert project.run_gate("import", path, "--mode", "triage", "--format", "json").get_row("m")["failed"] == 2


@pytest.mark.parametrize("separator", [",", ";", "|", ", "])
def test_stray_quotes_in_csv_are_rejected_with_their_lines(separator):
    generator = random.Random(0)
    for _ in range(200):
        rows = generate_rows(generator, ["plain", "two words", "7"]) + generate_rows(generator, ["a", "b"])
        first, last = sorted(generator.sample(range(len(rows)), 2))
        rows[first][generator.randrange(3)] = '"truncated'
        rows[last][generator.randrange(3)] = 'a 27"'
        with pytest.raises(InputError, match=rf"cases.csv:{first + 2}: (.* ends on line {last + 2},|the row has 5)"):
            read_cells("\n".join(map(separator.join, [HEADERS, *rows])), "cases.csv")


@pytest.mark.parametrize("first_row", ['t1,"Hello, where is,a', 't1,"truncated'])
def test_stray_quote_in_prose_or_in_a_truncated_row_is_rejected(first_row):
    with pytest.raises(InputError, match=r"cases.csv:2:"):
        read_cells(f'id,input,gold\n{first_row}\nt2,late,b\nt3,a 27",a\n', "cases.csv")


@pytest.mark.parametrize("headers", [HEADERS, HEADERS[1:]])
def test_multiline_csv_cells_are_read_as_written(headers):
    texts = ["a", "Hi,\nwhere is it, please", "Hi,\nit cost 1,200\nThanks", "a,b,c\n1,2,3", '{\n "a": 1,\n "b": 2\n}']
    generator = random.Random(0)
    for _ in range(300):
        rows = [row[-len(headers) :] for row in generate_rows(generator, texts)]
        csv.writer(stream := io.StringIO()).writerows([headers, *rows])
        assert read_cells(stream.getvalue(), "cases.csv") == rows


def test_csv_with_all_text_quoted_may_have_rows_inside_a_cell():
    assert read_cells('"id","input","gold"\n"t1","a,b\nc,d","e"\n', "cases.csv") == [["t1", "a,b\nc,d", "e"]]


def test_imported_csv_with_stray_quotes_is_rejected(project):
    path = project.write("a.csv", 'model,note,passed\nm,"a,false\nm,b,false\nm,c",true\n')
    result = project.run_gate("import", path, "--mode", "triage")
    assert result.exit_code == 2
    assert "a.csv:2: a quote starts a cell that ends on line 4" in result.stderr


@pytest.mark.parametrize(
    ("key", "content"),
    [
        ("tasks", STRAY_QUOTES.replace("\t", ",")),
        ("labels", 'task,output,verdict\nt0,"a,fail\nt1,b,fail\nt2,c",pass\n'),
    ],
)
def test_stray_quotes_in_a_table_of_the_spec_are_rejected(project, key, content):
    project.write_policy().write_spec(**{key: "../a.csv"}).write("eval/a.csv", content)
    assert "eval/a.csv:2: a quote starts a cell" in project.run_check().stderr


@pytest.mark.parametrize(
    ("header", "middle", "last"),
    [
        ("case_id,model,passed,note", ",", ',5"'),
        ("case_id,model,passed,note", "", ',5"'),
        ("case_id,model,passed,note", ",x", ',"'),
        ('"case_id","model","passed","note"', ",x", ',5"'),
    ],
    ids=["empty last cells", "omitted last cells", "lone closing quote", "quoted header"],
)
def test_stray_quotes_around_irregular_rows_are_an_error(project, header, middle, last):
    notes = [",x"] * 40 + [',"open'] + [middle] * 18 + [last]
    rows = [f"c{index},acme/small,{index <= 40}{note}" for index, note in enumerate(notes)]
    result = project.run_gate("import", project.write("rows.csv", "\n".join([header, *rows, ""])), "--mode", "triage")
    assert result.exit_code == 2
    assert "rows.csv:42: a quote starts a cell that ends on line 61" in result.stderr
