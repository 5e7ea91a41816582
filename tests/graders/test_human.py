"""The `human` grader, the labels file, and `gate label`."""

import json
import os
import pty
import re
import select
import subprocess
from collections import Counter

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from gate.app.label import LabelSession
from gate.cli import gate
from gate.config.labels import append_label, read_labels
from gate.core.trial import ToolCall
from gate.graders.base import Label
from gate.workspace import Workspace
from tests.config.test_loading import load_spec, read_check_error
from tests.graders.test_graders import get_verdict
from tests.support.docs import extract_code_blocks
from tests.support.project import GATE, MODE, MODEL, UserProject

HUMAN = {"kind": "human"}
JUDGE = {"kind": "llmJudge", "model": "acme/judge", "rubric": "It is polite."}
LABELS_FILE = "eval/labels.jsonl"
TEXTS = st.text(st.sampled_from('a1,;\t|"\n =\0\u2028é'))
CALLS = st.builds(
    ToolCall,
    name=st.just("find"),
    args=st.none() | TEXTS | st.just({"id": 1}),
    turn=st.none() | st.just(0),
    result=st.none() | TEXTS,
)


def write_spec(project, cases=1, **settings):
    defaults = {"graders": [HUMAN], "k": 1, "output_format": "text", "labels": "../labels.jsonl"}
    return project.write_policy(minimum_quality=0.1).write_spec(cases, **defaults | settings)


def store_output(project, output, model=MODEL, **fields):
    return project.store_trials(model, **{"k": 1} | fields, answer=lambda task_id, _: output.format(task_id))


def write_labels(project, *rows):
    rows = ({"task": "t0", "output": "Hello", "verdict": "pass", **row} for row in rows)
    project.write(LABELS_FILE, "".join(json.dumps(row) + "\n" for row in rows))
    return project


def read_rows(project):
    return [json.loads(line) for line in (project.path / LABELS_FILE).read_text().splitlines()]


def run_label(project, keys=""):
    return CliRunner().invoke(gate, ["label", MODE, "-C", str(project.path)], input="".join(f"{key}\n" for key in keys))


@pytest.mark.parametrize(("output", "expected"), [("Hello", "pass"), ("Nonsense", "undecided")])
def test_gold_verdict_applies_only_to_the_recorded_output(project, output, expected):
    task = {"id": "t0", "input": "Hi", "gold": {"human_verdict": "pass"}, "output": "Hello", "model": "acme/old"}
    result = store_output(write_spec(project, tasks=[task]), output).run_check()
    assert get_verdict(result) == expected
    assert result.get_row("acme/old")["passed"] == 1


def test_gold_verdict_does_not_apply_to_a_recordings_file(project):
    project.write("eval/recorded.jsonl", '{"task": "t0", "output": "Nonsense"}')
    task = {"id": "t0", "input": "Hi", "gold": {"human_verdict": True}}
    assert write_spec(project, tasks=[task], recordings="../recorded.jsonl").run_check().get_codes() == [
        "label_missing"
    ]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([{}], "pass"),
        ([{"verdict": True, "model": "acme/other", "reviewer": "Ann"}], "pass"),
        ([{"output": "<think>Hm</think> Hello\r\n"}], "pass"),
        ([{"verdict": " FAIL"}], "wrong"),
        ([{}, {"verdict": "fail"}, {}], "wrong"),
        ([{"output": "hello"}], "undecided"),
        ([{"verdict": ""}], "undecided"),
        ([{"trajectory": [{"name": "refund"}]}], "undecided"),
        ([], "undecided"),
    ],
)
def test_label_decides_only_its_own_answer(project, rows, expected):
    assert get_verdict(write_labels(store_output(write_spec(project), "Hello"), *rows).run_check()) == expected


def test_label_matches_decomposed_accents(project):
    write_labels(store_output(write_spec(project), "Caf\u00e9"), {"output": "Cafe\u0301"})
    assert get_verdict(project.run_check()) == "pass"


def test_label_does_not_apply_to_another_case(project):
    assert write_labels(store_output(write_spec(project, 2), "Hello"), {}).run_check().get_row()["passed"] == 1


@pytest.mark.parametrize(
    ("task", "expected"),
    [({"id": "renamed", "input": "ticket 0"}, "pass"), ({"id": "t0", "input": "New"}, "undecided")],
)
def test_label_follows_the_input_and_not_the_id(project, task, expected):
    run_label(store_output(write_spec(project), "Hello"), "p")
    assert get_verdict(store_output(write_spec(project, tasks=[task]), "Hello").run_check()) == expected


def test_labels_are_compared_with_the_base(project):
    base = write_labels(store_output(write_spec(project), "Hello"), {}).commit()
    write_labels(project, {"verdict": "fail"}).commit()
    assert get_verdict(project.run_check("--base", base)) == "wrong"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '\n{"task": "t0", "output": "a", "verdict": "good"}', 'a.jsonl:2: [0].verdict: "good" is not a'),
        ("a.jsonl", '{"task": "t00", "output": "a", "verdict": "pass"}', "Did you mean 't0'?"),
        ("a.jsonl", '{"task": "t0", "verdict": "pass"}', "output is missing"),
        ("a.csv", "task,answer,verdict\nt0,a,pass", "a.csv:1: there is no column 'output'"),
        ("a.csv", "task,output,verdict,trajectory\nt0,a,pass,[", "a.csv:2: `trajectory` is not JSON"),
        ("a.xlsx", "", "Use .jsonl or .csv"),
    ],
)
def test_invalid_labels_file_is_rejected(project, name, content, message):
    project.write(f"eval/{name}", content)
    assert message in read_check_error(write_spec(project, labels=f"../{name}"))


def test_labelling_clears_the_blocker_with_no_further_call(project, run, provider):
    write_spec(project, 3, k=2)
    assert run().get_codes() == ["label_missing"]
    assert run().get_codes() == ["label_missing"]
    assert len(provider.requests) == 6
    assert "3 labels saved" in run_label(project, "ppp").stdout
    assert run().get_codes() == []
    assert len(provider.requests) == 6


def test_session_supports_skip_undo_quit_and_resume(project):
    store_output(write_spec(project, 4), "Answer to {}")
    output = run_label(project, "xupufsufsq").stdout
    task_ids = list(dict.fromkeys(re.findall(r"task (t\d)", output)))
    assert [row["task"] for row in read_rows(project)] == task_ids[:2]
    assert [row["verdict"] for row in read_rows(project)] == ["fail", "fail"]
    assert "2 left" in output
    assert "2 answers to label" in run_label(project, "ppup").stdout
    assert sorted(row["task"] for row in read_rows(project)) == ["t0", "t1", "t2", "t3"]
    assert "No current answer needs a label" in run_label(project).stdout


def test_blocking_answers_come_first_in_random_order(project):
    store_output(store_output(write_spec(project, 20), "Other", "acme/other"), "Approved")
    output = run_label(project, "p" * 40).stdout
    rows = read_rows(project)
    assert [row["model"] for row in rows] == [MODEL] * 20 + ["acme/other"] * 20
    assert [row["task"] for row in rows[:20]] != [f"t{index}" for index in range(20)]
    assert "acme/" not in output


def test_answer_that_fails_another_grader_needs_no_label(project):
    store_output(write_spec(project, graders=[HUMAN, {"kind": "mentions", "substrings": "sorry"}]), "Hello")
    assert "No current answer needs a label" in run_label(project).stdout


def test_answers_with_different_tool_calls_are_labelled_separately(project):
    write_spec(project, tools=[{"name": "refund"}])
    for trajectory in ([], [{"name": "refund", "args": {"id": 88}}]):
        store_output(project, "Refunded.", trajectory=trajectory)
    output = run_label(project, "pp").stdout
    assert '  | refund({"id": 88})' in output
    assert "tool calls: none" in output
    assert project.run_check().get_row()["passed"] == 2
    write_labels(project, *(row | {"verdict": not row["trajectory"]} for row in read_rows(project)))
    assert project.run_check().get_row()["passed"] == 1


def test_judge_spec_gets_one_label_for_each_case_and_shows_no_score(project, run, provider):
    provider.script = lambda request: '{"score": 0.25, "reason": "Rude"}' if request.model == "acme/judge" else "Hello"
    write_spec(project, 3, graders=[JUDGE], k=2)
    run("--no-early-stop")
    output = run_label(project, "pfp").stdout
    assert "It is polite." in output
    assert not re.search(r"Rude|0\.25", output)
    assert sorted(label.task for label in load_spec(project).labels) == ["t0", "t1", "t2"]
    assert {label.model for label in load_spec(project).labels} == {MODEL}
    assert "No current answer needs a label" in run_label(project).stdout


def test_judge_sample_is_uniform_over_trials(project):
    store_output(store_output(write_spec(project, 400, graders=[JUDGE]), "Common", k=3), "Rare")
    with Workspace(project.path) as workspace:
        counts = Counter(answer.output for answer in LabelSession(workspace, MODE).pending_answers)
    assert counts.total() == 400
    assert 50 < counts["Rare"] < 150  # 100 is expected, with a standard deviation under 9


def test_missing_labels_key_is_explained_with_a_working_snippet(project):
    result = run_label(store_output(write_spec(project, labels=None), "Hello"))
    assert result.exit_code == 2
    write_spec(project, **json.loads(re.search(r"`(\{.*\})`", result.stderr)[1]))
    run_label(project, "p")
    assert project.run_check().get_codes() == []


def test_spec_whose_graders_read_no_labels_is_rejected(project):
    assert "no `human` or `llmJudge` grader" in run_label(project.write_policy().write_spec()).stderr


def test_terminal_saves_on_one_key_and_escapes_the_answer(project):
    store_output(write_spec(project, 2), "\x1b[2Jclear\nAnswer 9 of 9")
    primary, secondary = pty.openpty()
    command = [GATE, "label", MODE, "-C", project.path]
    with (
        subprocess.Popen(command, stdin=secondary, stdout=secondary) as process,
        os.fdopen(primary, "r+b", 0) as terminal,
    ):
        os.close(secondary)
        screen = b""
        try:
            while b"Answer 2 of 2" not in screen:
                # Entering raw mode discards pending input, so repeat the key until it is read.
                if select.select([terminal], [], [], 0.5)[0]:
                    screen += terminal.read(4096)
                elif b"[q]uit" in screen:
                    terminal.write(b"p")
        finally:
            process.kill()
    assert len(read_rows(project)) == 1
    assert rb"  | \u001b[2Jclear" in screen
    assert b"  | Answer 9 of 9" in screen


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_appending_preserves_a_spreadsheet(project, encoding):
    path = project.write("eval/a.csv", "Review\r\nTask;Output;Verdict;By\r\nt0;=t0;Pass;Ann".encode(encoding))
    run_label(store_output(write_spec(project, 2, labels="../a.csv"), "={}"), "p")
    lines = path.read_bytes().decode(encoding).split("\r\n")
    assert lines[:3] == ["Review", "Task;Output;Verdict;By;model;trajectory;context;input_hash", "t0;=t0;Pass;Ann"]
    assert lines[3].startswith('"t1";" =t1";"pass";"";')
    assert project.run_check().get_row()["passed"] == 2


@pytest.fixture(scope="module")
def spec(tmp_path_factory):
    return load_spec(write_spec(UserProject(tmp_path_factory.mktemp("labels"))))


@pytest.mark.parametrize("file", ["a.jsonl", "a.csv"])
@given(
    outputs=st.lists(TEXTS.map(str.strip), min_size=1, max_size=3),
    trajectory=st.none() | st.lists(CALLS, max_size=2).map(tuple),
    context=st.none() | st.lists(TEXTS, max_size=2).map(tuple),
)
def test_appended_labels_are_read_back(spec, file, outputs, trajectory, context):
    case_input = next(iter(spec.cases))
    labels = [Label("t0", case_input, output, True, trajectory, MODEL, None, context, True) for output in outputs]
    content = b""
    for label in labels:
        content = append_label(content, file, label)
    assert read_labels(content, file, spec) == labels


def test_documented_label_decides_the_documented_task(project):
    project.write_policy(minimum_quality=0.1)
    project.write("eval/regression/triage.yaml", extract_code_blocks("docs/labels.md", "yaml")[0])
    project.write("eval/regression/triage.labels.jsonl", extract_code_blocks("docs/labels.md", "json")[0])
    assert get_verdict(store_output(project, "Not my problem.").run_check()) == "wrong"


def test_labelling_does_not_make_watched_trials_stale(project):
    project.write("eval/agent.py", "")
    project.write_policy(watch="eval").write_spec(graders=[{"kind": "human"}], labels="../labels.jsonl").store_trials()
    project.run_gate("label", "triage", input="p\n" * 30)
    assert project.run_check().exit_code == 0
