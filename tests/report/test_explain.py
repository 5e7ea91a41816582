import pytest

from gate.core.codes import CODES
from gate.core.trial import ToolCall
from gate.scoring.recordings import hash_observation
from gate.workspace import Workspace
from tests.report.scenarios import JUDGE, run_explain
from tests.samples.truth import AS_OF
from tests.support.project import CORRECT, MODE, MODEL, ROOT, WRONG, build_tasks


def test_every_code_is_explained_even_if_project_fails_to_load(project):
    project.write("routes.json", "{")
    listing = run_explain(project)
    for code, entry in CODES.items():
        assert code in listing
        assert f"{entry.meaning} Fix: {entry.advice}" in run_explain(project, code)


def test_mode_explanation_includes_statistics_and_failing_outputs(project):
    project.write_policy(challengers=["acme/tiny"], max_latency_ms=500).write_spec(30).store_trials(
        wrong=["t1", "t2", "t3"]
    )
    output = run_explain(project, MODE)
    assert "Successes 27 * 3/3 + 3 * 0/3 = 27 Pass rate p = successes / n = 0.9000" in output
    assert "= 0.7438; against minimum_quality, 74.4% < 85%" in output
    assert "= 166 more" in output
    assert "Mean cost unknown Mean latency 100 ms; the cap is 500 ms" in output
    assert 't1 0/3 passed "ticket 1" wrong: fieldAgreement' in output
    assert "acme/tiny (challenger): not eligible (no_evidence)" in output
    assert "acme/tiny (challenger)" not in run_explain(project, MODE, "--model", MODEL)


def test_stale_trials_are_reported_with_reason(project):
    project.write_policy().write_spec().store_trials().write_spec(system="Be brief.")
    assert "Not counted the prompt changed" in run_explain(project, MODE)


def test_case_explanation_includes_request_outputs_parsed_values_and_grades(project):
    graders = [{"kind": "fieldAgreement", "fields": ["queue"]}, {"kind": "toolCalled", "tools": ["find"]}]
    trajectory = (ToolCall("find", {"order": 88}),)
    answers = [
        {"output": f"<think>hm</think>```json\n{CORRECT}\n```", "trajectory": trajectory},
        {"output": WRONG, "trajectory": ()},
        {"output": CORRECT},
        {"fault": "timeout"},
        {"output": "no idea\n::error::x\x1b[2J", "trajectory": ()},
    ]
    project.write_policy().write_spec(2, graders=graders, system="Route it.").store_trials(
        k=5, answer=lambda _, repeat: answers[repeat]
    )
    output = run_explain(project, MODE, "--case", "t1")
    assert output.startswith('Case t1 system: | Route it. user: | ticket 1 gold of t1: {"queue": "billing"}')
    assert 'tool call 1: | find({"order": 88}) output: | <think>' in output
    assert f"read as JSON {CORRECT} (reasoning removed, json in fence)" in output
    for expected in (
        "fieldAgreement scores 1",
        "fieldAgreement scores 0",
        "tool calls: none",
        "toolCalled: not recorded",
    ):
        assert expected in output
    assert "undecided (timeout): 1 trial" in output
    assert "fail (unparseable)" in output
    assert "\x1b" not in output
    assert " ::error" not in output


def test_imported_results_are_explained(project):
    project.write_policy()
    rows = "".join(f'{{"model": "{MODEL}", "case": "c{i}", "pass": {"true" if i else "false"}}}\n' for i in range(60))
    project.run_gate("import", project.write("results.jsonl", rows), "--mode", MODE, "--record")
    assert "59 * 1/1 + 1 * 0/1 = 59" in run_explain(project, MODE)
    assert "the source reported a failure" in run_explain(project, MODE, "--case", "c0")


def test_imported_success_range_is_explained(project):
    project.write_policy()
    project.run_gate("import", ROOT / "tests/samples/ori/03-bakeoff-mixed/history.jsonl", "--mode", MODE, "--record")
    output = run_explain(project, MODE, "--as-of", AS_OF, "--format", "markdown")
    assert "the import allows a range, and the low end decides" in output


def test_json_format_contains_sections(project):
    project.write_policy().write_spec().store_trials()
    sections = project.run_gate("explain", MODE, "--format", "json").json["sections"]
    assert [section["title"] for section in sections][1:] == ["acme/small (current): eligible"]


@pytest.mark.parametrize(
    ("arguments", "expected_hint"),
    [
        (["stale-evidence"], "Did you mean 'stale_evidence'?"),
        (["triag"], "Did you mean 'triage'?"),
        ([MODE, "--model", "acme/smal"], "Did you mean 'acme/small'?"),
        ([MODE, "--case", "T29x"], "Did you mean 't29'?"),
        (["--case", "t1"], "Name the mode"),
    ],
)
def test_unknown_name_error_includes_suggestion(project, arguments, expected_hint):
    result = project.write_policy().write_spec().run_gate("explain", *arguments)
    assert result.exit_code == 2
    assert result.stdout == ""
    assert expected_hint in result.stderr


def test_mode_explanation_says_when_to_use_the_mode(project):
    output = run_explain(project.write_policy().write_spec(), MODE)
    assert "Use when: A ticket arrives" in output
    assert "Do not use when: It is a legal notice" in output


def test_a_retired_mode_is_explained_by_its_date_and_reason(project):
    project.write_policy({"retired": {"old": {"retired_date": "2020-01-01", "reason": "It invented totals"}}})
    assert "old: retired on 2020-01-01 Reason: It invented totals" in run_explain(project, "old")


def build_recorded_messages(reply):
    call = {"id": "a", "type": "function", "function": {"name": "find", "arguments": '{"order": 88}'}}
    return [
        {"role": "assistant", "content": reply, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "a", "content": "shipped\n::error::x"},
        {"role": "assistant", "content": CORRECT},
    ]


RESPONSES_ITEMS = [
    {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "One moment."}]},
    {"type": "function_call", "call_id": "a", "name": "find", "arguments": '{"order": 88}'},
    {"type": "function_call_output", "call_id": "a", "output": "shipped\n::error::x"},
    {"type": "message", "role": "assistant", "content": CORRECT},
]


@pytest.mark.parametrize(
    "messages", [build_recorded_messages("One moment."), RESPONSES_ITEMS], ids=["chat", "responses"]
)
def test_case_explanation_includes_recorded_replies_results_and_passages(project, messages):
    task = build_tasks(1)[0] | {"messages": messages, "context": ["Orders ship daily."]}
    project.write_policy().write_spec(tasks=[task], tools=[{"name": "find", "result": "scripted"}])
    assert (
        'passage 1: | Orders ship daily. intermediate reply: | One moment. tool call 1: | find({"order": 88}) '
        f"result 1: | shipped | \\u003a:error::x output: | {CORRECT}"
    ) in run_explain(project, MODE, "--case", "t0")


def test_intermediate_reply_changes_no_recording_id_or_judge_key(project):
    identities = set()
    for reply in (None, "One moment."):
        task = build_tasks(1)[0] | {"messages": build_recorded_messages(reply)}
        with Workspace(project.write_policy().write_spec(tasks=[task], graders=[JUDGE]).path) as workspace:
            (case,) = workspace.assess(workspace.project.modes[MODE]).approved_series[0].cases.values()
        (graded,) = case.trials
        assert graded.trajectory[0].reply == reply
        identities.add((graded.trial.id, hash_observation(graded.trial), graded.result.pending_requests[0].key))
    assert len(identities) == 1
