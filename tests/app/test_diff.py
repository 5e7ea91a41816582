"""Test `gate diff`."""

import pytest
import wcwidth
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gate.core.trial import ToolCall
from tests.report.support import SPECIAL_TOKENS
from tests.support.evidence import GUARDED_SPEC
from tests.support.project import CORRECT, MODEL, WRONG, UserProject, build_tasks
from tests.support.revisions import read_diff, run_diff

TEXT_SPEC = {"output_format": "text", "graders": [{"kind": "mustNotContain", "substrings": ["WRONG"]}]}


def list_changes(diff):
    return [(case["id"], case["kind"]) for case in diff["cases"]]


def store_outputs(project, old, new):
    project.write_policy().write_spec(1, system="v1", **TEXT_SPEC).store_trials(answer=lambda *_: old)
    return project.write_spec(1, system="v2", **TEXT_SPEC).store_trials(answer=lambda *_: new)


@pytest.fixture
def measured(project):
    return project.write_policy().write_spec(system="v1").store_trials(wrong=["t1", "t2"])


def test_newly_failing_cases_come_first_with_both_outputs(measured):
    measured.write_spec(system="v2").store_trials(wrong=["t2", "t7"])
    diff = read_diff(measured)
    assert list_changes(diff) == [("t7", "newly_failing"), ("t1", "newly_passing")]
    assert diff["cases"][0]["old"]["output"] == CORRECT
    assert diff["cases"][0]["new"]["output"] == WRONG
    assert diff["case_ids"]["still_failing"] == ["t2"]
    assert diff["request_changes"] == ["the prompt"]
    result = run_diff(measured)
    assert result.exit_code == 0
    assert f"  {CORRECT:37} │ {WRONG}" in result.stdout.splitlines()
    assert "1 case still failing: t2\n27 cases still passing" in result.stdout


def test_each_case_is_compared_with_its_own_latest_revision(measured):
    measured.write_spec(system="v2").store_trials(only=["t1"])
    diff = read_diff(measured)
    assert list_changes(diff) == [("t1", "newly_passing")]
    assert len(diff["case_ids"]["unmeasured"]) == 29
    measured.write_spec(system="v3").store_trials(wrong=["t1"])
    assert list_changes(read_diff(measured)) == [("t1", "newly_failing"), ("t2", "newly_passing")]


def test_reverted_prompt_is_compared_with_the_abandoned_one(measured):
    measured.write_spec(system="v2").store_trials(wrong=["t1"]).write_spec(system="v1")
    assert list_changes(read_diff(measured)) == [("t2", "newly_failing")]


def test_edit_of_the_input_template(measured):
    measured.write_spec(system="v1", input_template="Ticket: {{prompt}}").store_trials(wrong=["t2", "t7"])
    diff = read_diff(measured)
    assert list_changes(diff) == [("t7", "newly_failing"), ("t1", "newly_passing")]
    assert diff["request_changes"] == ["the input"]


def test_edit_of_the_input_template_with_a_table_that_has_no_ids(project):
    project.write_policy().write("eval/cases.csv", "prompt,gold.queue\nfirst,billing\nsecond,billing\n")
    project.write_spec(tasks="../cases.csv").store_trials()
    project.write_spec(tasks="../cases.csv", input_template="Ticket: {{prompt}}").store_trials(answer=lambda *_: WRONG)
    assert len(read_diff(project)["case_ids"]["newly_failing"]) == 2


def test_edit_of_one_input_does_not_show_the_prompt_edit_before_it(measured):
    measured.write_spec(system="v2").store_trials(wrong=["t7"])
    tasks = build_tasks(30)
    tasks[3]["vars"]["prompt"] = "reworded"
    measured.write_spec(system="v2", tasks=tasks).store_trials(only=["t3"], wrong=["t3"])
    diff = read_diff(measured)
    assert list_changes(diff) == [("t3", "newly_failing")]
    assert diff["case_ids"]["still_failing"] == ["t7"]
    assert diff["request_changes"] == ["the input"]


def test_revision_with_only_errors_is_skipped(measured):
    measured.write_spec(system="v2").store_trials(answer=lambda *_: {"fault": "provider_error"})
    measured.write_spec(system="v3").store_trials(wrong=["t2"])
    assert list_changes(read_diff(measured)) == [("t1", "newly_passing")]


def test_base_skips_the_revisions_in_between_and_agrees_with_the_check(measured):
    commit = measured.commit()
    measured.write_spec(system="v2").store_trials(wrong=["t7"]).write_spec(system="v3").store_trials(wrong=["t7", "t2"])
    diff = read_diff(measured, "--base", "main")
    assert list_changes(diff) == [("t7", "newly_failing"), ("t1", "newly_passing")]
    assert diff["base"] == commit
    assert measured.run_check("--base", "main").json["modes"][0]["change"]["outputs"] == diff["cases"][:1]


def test_base_compares_a_swapped_model_with_the_one_that_it_replaces(measured):
    measured.commit()
    measured.write_policy(model="new").store_trials("new", wrong=["t1", "t2", "t9"])
    assert list_changes(read_diff(measured, "--base", "main")) == [("t9", "newly_failing")]
    assert f"{MODEL} on the base → new" in run_diff(measured, "--base", "main").stdout


def test_two_models_under_the_current_setup(measured):
    measured.store_trials("other", wrong=["t2", "t5"])
    diff = read_diff(measured, "--model", MODEL, "--model", "other")
    assert list_changes(diff) == [("t5", "newly_failing"), ("t1", "newly_passing")]
    assert "nothing to compare" in run_diff(measured, "--model", "other").stdout


def test_forbidden_call_is_the_trial_that_is_shown(project):
    project.write_policy().write_spec(1, system="v1", **GUARDED_SPEC).store_trials(trajectory=())
    trials = [{"output": CORRECT, "trajectory": (ToolCall("wipe", {"all": True}),)}, WRONG, WRONG]
    project.write_spec(1, system="v2", **GUARDED_SPEC).store_trials(answer=lambda _, i: trials[i], trajectory=())
    assert 'tool calls: wipe({"all": true})' in run_diff(project).stdout


def test_limit_and_case_select_what_is_printed(measured):
    measured.write_spec(system="v2").store_trials(wrong=["t5", "t6", "t7"])
    limited = run_diff(measured, "--limit", "2").stdout
    assert limited.count("input:") == 2
    assert "3 more changed cases not shown: pass --limit 5." in limited
    assert list_changes(read_diff(measured, "--case", "t9")) == [("t9", "still_passing")]


def test_long_outputs_show_their_first_difference(project):
    store_outputs(project, f"{'a ' * 2000}ok{' z' * 2000}", f"{'a ' * 2000}WRONG{' z' * 2000}")
    output = run_diff(project, columns=200).stdout
    assert "WRONG" in output
    assert len(output.splitlines()) < 30
    assert run_diff(project, "--case", "t0", columns=200).stdout.count("z") >= 4000


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    tokens=st.lists(
        st.sampled_from([*SPECIAL_TOKENS, "日本語" * 9, "👩‍👩‍👧", "e\u0301", "\x1b[2J", "x" * 90]), max_size=30
    ),
    columns=st.sampled_from([80, 200]),
)
def test_columns_align_and_control_characters_are_escaped(tmp_path_factory, tokens, columns):
    text = "".join(tokens)
    project = store_outputs(UserProject(tmp_path_factory.mktemp("project")), f"ok{text}", text)
    lines = run_diff(project, columns=columns).stdout.split("\n")
    assert max(map(wcwidth.width, lines)) <= columns
    assert {wcwidth.width(line.partition("│")[0]) for line in lines if "│" in line} == {2 + (columns - 5) // 2 + 1}
    assert not set("\x00\x1b\r\t\x85\u2028\u202e") & set("".join(lines))
    assert not any(line.lstrip().startswith("::") or "##[" in line for line in lines)
    assert read_diff(project)["cases"][0]["new"]["output"] == text


@pytest.mark.parametrize("output_format", ["text", "json"])
def test_secret_of_the_environment_is_masked(project, output_format):
    secret = "ghp_0a1b2c3d4e5f6g7h8i9j"
    store_outputs(project, "ok", f"token {secret}")
    output = run_diff(project, "--format", output_format, columns=200, DEPLOY_TOKEN=secret).stdout
    assert "token [redacted]" in output
    assert secret not in output


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--model", "acme/smal"], f"Did you mean '{MODEL}'?"),
        (["--model", MODEL] * 3, "Pass one model or two"),
        (["--case", "t99"], "has the case 't99'"),
        (["--base", ""], "the value is empty"),
        (["--base", "missing"], "does not have that commit"),
        (["--base", "main~1"], "has no spec for 'triage'"),
    ],
)
def test_invalid_arguments(project, flags, message):
    project.commit()
    project.write_policy().write_spec().commit()
    result = run_diff(project, *flags)
    assert result.exit_code == 2
    assert message in result.stderr


def test_mode_without_a_spec_is_an_error(project):
    result = run_diff(project.write_policy())
    assert result.exit_code == 2
    assert "has no spec" in result.stderr
