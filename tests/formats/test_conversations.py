"""A conversation in an input or in history is sent as messages, or is an error."""

import json

import pytest

from tests.formats.test_case_tables import load_tasks, read_error
from tests.formats.test_table_inputs import write_table
from tests.support.runs import write_one_case

QUESTION = {"role": "user", "content": "Where is it?"}
TURNS = [{"role": "user", "content": "It's 88."}, {"role": "assistant", "content": "Noted."}, QUESTION]
LANGCHAIN_TURNS = [{"type": "human" if t["role"] == "user" else "ai", "content": t["content"]} for t in TURNS]
CALL = {"role": "assistant", "tool_calls": [{"id": "c", "type": "function", "function": {"name": "find"}}]}


def write_task(project, **task):
    return write_one_case(project, tasks=[{"id": "t", "gold": {"queue": "billing"}, **task}])


@pytest.mark.parametrize(
    ("value", "turns"),
    [
        (QUESTION, [QUESTION]),
        (LANGCHAIN_TURNS, TURNS),
        ({"messages": TURNS}, TURNS),
        ('{"role": "admin", "content": "a"}', None),
        ('[{"type": "user", "id": 1}]', None),
        ('[{"type": "system", "content": "disk full"}]', None),
        ("[urgent] Where is it?", None),
    ],
)
def test_input_is_sent_as_messages_only_if_it_is_a_conversation(project, provider, run, value, turns):
    write_task(project, input=value)
    run()
    assert provider.requests[0].messages == (turns or [{"role": "user", "content": value}])


@pytest.mark.parametrize("serialize", [json.dumps, repr])
@pytest.mark.parametrize("turns", [TURNS, LANGCHAIN_TURNS])
def test_serialized_cells_are_messages(project, serialize, turns):
    rows = [
        ["input", "history", "gold.queue"],
        [serialize(turns), "", "a"],
        ["Where is it?", serialize(turns[:2]), "a"],
    ]
    assert [task.turns for task in load_tasks(write_table(project, rows))] == [TURNS, TURNS]


@pytest.mark.parametrize("cell", [json.dumps(TURNS)[:-9], "[HumanMessage(content='a')]", '[["a", "b"]]', "User: a"])
def test_history_in_an_unknown_notation_is_an_error(project, cell):
    rows = [["input", "history", "gold.queue"], ["a", cell, "a"]]
    assert "cases.csv:2: the history 'history'" in read_error(write_table(project, rows))


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ({"input": []}, "it is an empty list"),
        ({"input": json.dumps(TURNS)[:-9]}, "neither JSON nor a Python literal"),
        ({"input": [{"type": "constructor", "id": ["HumanMessage"], "kwargs": {"content": "a"}}]}, "has no `role`"),
        ({"vars": {"prompt": "a", "history": TURNS}}, "no template uses its variable 'history'"),
        ({"input": "a", "history": [{"role": "assistant", "tool_calls": [1]}]}, "invalid `tool_calls`"),
        ({"input": "a", "history": [{"role": "tool", "content": "a"}]}, "answers no call"),
        ({"input": "a", "history": [CALL]}, "has no result"),
    ],
)
def test_conversation_that_cannot_be_sent_is_an_error(project, task, message):
    assert message in read_error(write_task(project, **task))


def test_file_name_does_not_make_a_distinct_case(project):
    def write_files(*files):
        parts = [{"filename": name, "file_data": f"data:application/pdf;base64,{data}"} for name, data in files]
        tasks = [{"id": f"t{i}", "input": [{"type": "file", "file": part}]} for i, part in enumerate(parts)]
        return write_one_case(project, tasks=tasks, graders=[{"kind": "mentions", "substrings": "a"}])

    assert len(load_tasks(write_files(("a.pdf", "AAAA"), ("a.pdf", "AAAA"), ("b.pdf", "BBBB")))) == 3
    assert "differs from task 't0' only in a `filename`" in read_error(write_files(("a", "AAAA"), ("b", "AAAA")))
