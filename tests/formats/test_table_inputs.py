"""The `history` and `attachment` columns of a table."""

import csv
import io
import json

import pytest

from tests.runner.test_inputs import HISTORY, QUESTION, build_image_part, build_png
from tests.support.project import MODEL
from tests.support.runs import SERIAL, read_trials, write_one_case


def write_table(project, rows, **settings):
    csv.writer(stream := io.StringIO()).writerows(rows)
    project.write("eval/cases.csv", stream.getvalue())
    for index in range(3):
        project.write(f"eval/{index}.png", build_png(index))
    return write_one_case(project, tasks="../cases.csv", **settings)


@pytest.mark.parametrize(
    ("headers", "columns"),
    [
        (["History", "Attachment", "attachment_2"], {}),
        (["turns", "front", "back"], {"history": "turns", "attachments": ["front", "back"]}),
    ],
)
def test_columns_become_history_and_attachments(project, provider, run, headers, columns):
    rows = [
        ["input", "gold.queue", *headers],
        ["Where is it?", "billing", json.dumps(HISTORY), "", ""],
        ["Where is it?", "billing", "", "0.png", '["1.png", "2.png"]'],
    ]
    write_table(project, rows, columns=columns)
    assert run(*SERIAL).exit_code == 0
    parts = [{"type": "text", "text": "Where is it?"}, *(build_image_part(build_png(index)) for index in range(3))]
    assert [*HISTORY, QUESTION] in [request.messages for request in provider.requests]
    assert parts in [request.prompt for request in provider.requests]
    assert len({trial.case for trial in read_trials(project)}) == 2


def test_column_that_a_template_names_stays_a_variable(project, provider, run):
    rows = [["history", "attachment", "gold.queue"], [json.dumps(HISTORY), "yes", "billing"]]
    write_table(project, rows, input_template="{{attachment}} {{history}}")
    assert run().exit_code == 0
    assert provider.requests[0].messages == [{"role": "user", "content": f"yes {json.dumps(HISTORY)}"}]


def test_missing_attachment_is_an_error_with_its_row(project):
    write_table(project, [["attachment", "gold.queue"], ["0.png", "billing"], ["9.png", "billing"]])
    assert "eval/cases.csv:3:" in project.run_check().stderr


@pytest.mark.parametrize(
    ("row", "expected_turns"),
    [
        (
            {"attachment": "0.png"},
            [
                {
                    "role": "user",
                    "content": [{"type": "text", "text": "The input is attached."}, build_image_part(build_png())],
                }
            ],
        ),
        ({"question": "Where is it?", "chat_history": HISTORY}, [*HISTORY, QUESTION]),
        ({"input": [*HISTORY, QUESTION]}, [*HISTORY, QUESTION]),
        ({"messages": [*HISTORY, QUESTION]}, [*HISTORY, QUESTION]),
    ],
)
def test_init_writes_a_spec_that_sends_the_turns(project, provider, run, row, expected_turns):
    path = project.write("data/cases.jsonl", json.dumps(row | {"answer": "late"}))
    project.write("data/0.png", build_png())
    result = project.run_gate("init", "--cases", path, "--model", MODEL, "--mode", "triage")
    assert result.exit_code == 0, result.stderr
    project.write_policy(minimum_quality=0.2)
    run()
    assert provider.requests[0].messages[1:] == expected_turns
