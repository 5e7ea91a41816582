"""Test `gate run --case`, `--failing` and `--base`."""

from collections import Counter

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import gate
from gate.workspace import Workspace
from tests.report.support import RenderedMarkdown
from tests.runner.test_extra_rounds import store_marginal
from tests.support.evidence import GUARDED_SPEC, build_ids, call_wipe_on
from tests.support.project import CORRECT, MODE, MODEL, WRONG, UserProject, build_mode
from tests.support.provider import MockProvider, build_tool_calls
from tests.support.revisions import JUDGE, answer_by_system, build_system, read_diff
from tests.support.runs import SERIAL, parse_case_number


def count_calls(provider):
    """Return the calls to the mode's model since the last count, by case number."""
    counts = Counter(parse_case_number(request) for request in provider.requests if request.model == MODEL)
    provider.requests.clear()
    return counts


def build_case_flags(case_ids):
    return [*("--case", case_id) for case_id in case_ids]


@pytest.fixture
def edited(project, provider):
    """t1, t2 and t3 failed under the earlier prompt. The current one, which has no trials, fails only t3."""
    provider.script = answer_by_system
    project.write_policy().write_spec(60, system="v1").store_trials(wrong=["t1", "t2", "t3"])
    return project.write_spec(60, system=build_system(3))


def test_failing_runs_only_the_earlier_failures_and_the_mode_stays_blocked(edited, provider, run):
    result = run("--failing")
    assert count_calls(provider) == {1: 3, 2: 3, 3: 3}
    assert result.exit_code == 1
    assert {case["id"]: case["passed"] for case in result.json["modes"][0]["selected_cases"]} == {
        "t1": 3,
        "t2": 3,
        "t3": 0,
    }
    assert edited.run_check().exit_code == 1
    run("--failing")
    assert not count_calls(provider)
    assert run().exit_code == 0
    assert sum(count_calls(provider).values()) == 57 * 3


def test_output_ends_with_the_selected_cases(edited, provider):
    lines = edited.run_gate("run", "--failing", env=provider.env).stdout.splitlines()
    assert lines[0].startswith("Blocked")
    assert sum("wrong:" in line for line in lines) == 1
    assert lines[-6] == f"{MODEL} passes 2 of 3 selected cases of triage:"
    assert lines[-4].split()[:4] == ["t3", "0/3", "0/3", "wrong:"]
    assert lines[-3].split() == ["t1", "0/3", "3/3", "passes"]
    assert lines[-1] == "  The verdict needs every case: `gate run --mode triage`."
    markdown = edited.run_gate("run", "--failing", "--format", "markdown", env=provider.env).stdout
    assert ["t1", "0/3", "3/3", "passes"] in RenderedMarkdown(markdown).tables[1]


def test_failing_follows_each_case_through_partial_revisions(edited, provider, run):
    run("--case", "t1")
    edited.write_spec(60, system=build_system())
    count_calls(provider)
    run("--failing", "--case", "t9")
    assert count_calls(provider).keys() == {2, 3, 9}


def test_failing_after_an_edit_of_the_input_template(project, provider, run):
    project.write_policy().write_spec().store_trials(wrong=["t4"]).write_spec(input_template="Ticket: {{prompt}}")
    run("--failing")
    assert count_calls(provider) == {4: 3}


def test_failing_with_no_earlier_revision_runs_nothing(project, provider, run):
    project.write_policy().write_spec()
    result = run("--failing")
    assert "--failing selects nothing, as it has no previous revision" in result.stderr
    assert result.get_codes() == ["no_evidence"]
    assert not provider.requests


def test_verdicts_of_a_judge_under_the_earlier_prompt_are_used(project, provider, run):
    provider.script = answer_by_system
    project.write_policy(minimum_quality=0.2).write_spec(5, system=build_system(1, 2), graders=[JUDGE])
    run()
    project.write_spec(5, system=build_system(4), graders=[JUDGE])
    count_calls(provider)
    run("--failing")
    assert count_calls(provider) == {1: 3, 2: 3}
    run()
    diff = read_diff(project)
    assert diff["case_ids"]["newly_failing"] == ["t4"]
    assert diff["case_ids"]["newly_passing"] == ["t1", "t2"]


def test_selected_cases_are_completed_although_the_model_cannot_pass(project, provider, run):
    provider.script = lambda request: WRONG
    project.write_policy().write_spec()
    assert "below_floor" in run(*build_case_flags(build_ids(10)), *SERIAL).get_codes()
    assert len(provider.requests) == 30


def test_forbidden_call_stops_a_partial_run(project, provider, run):
    provider.script = lambda request: (
        CORRECT if request.messages[-1]["role"] == "tool" else build_tool_calls(("wipe", {}))
    )
    project.write_policy().write_spec(**GUARDED_SPEC)
    assert "forbidden_tool" in run("--case", "t0", "--case", "t1", *SERIAL).get_codes()
    assert len(provider.requests) == 2


def test_case_that_needs_ten_trials_gets_only_k(project, provider, run):
    project.write_policy().write_spec(**GUARDED_SPEC).store_trials(answer=call_wipe_on("t5"))
    project.write_spec(system="v2", **GUARDED_SPEC)
    for _ in range(2):
        run("--failing")
    assert count_calls(provider) == {5: 3}


def test_extra_round_is_not_started(project, provider, run):
    store_marginal(project.write_policy().write_spec(100), only=build_ids(99))
    assert run("--case", "t99").get_codes() == ["insufficient_evidence"]
    assert count_calls(provider) == {99: 3}
    assert project.run_gate("run", "--dry-run", "--format", "json").json["calls"] == 300
    assert project.run_gate("run", "--dry-run", "--format", "json", "--case", "t99").json["most_calls"] == 0


def test_partial_run_that_completes_the_evidence_passes(project, provider):
    project.write_policy().write_spec().store_trials(only=build_ids(29))
    result = project.run_gate("run", "--case", "t29", env=provider.env)
    assert result.exit_code == 0
    assert "needs every case" not in result.stdout


@settings(max_examples=8, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(selected=st.sets(st.integers(0, 49), min_size=1, max_size=12), failure_count=st.sampled_from([8, 14]))
def test_partial_run_neither_causes_nor_hides_an_early_refusal(tmp_path_factory, selected, failure_count):
    project = UserProject(tmp_path_factory.mktemp("project")).write_policy().write_spec(300, k=2)
    with Workspace(project.path) as workspace:
        ids = [case.id for _, case in sorted(workspace.project.modes[MODE].spec.cases.items())]
    selected_ids, seen_ids = [ids[index] for index in selected], set()

    def script(request):
        """A first trial fails on the leading cases, and a repeat of a selected case has the opposite result."""
        case_id = f"t{parse_case_number(request)}"
        is_repeat = case_id in seen_ids
        seen_ids.add(case_id)
        return WRONG if (case_id in ids[:failure_count]) != is_repeat else CORRECT

    with MockProvider(script) as provider:
        project.run_gate("run", *build_case_flags(selected_ids), *SERIAL, env=provider.env)
        assert "below_floor" not in project.run_check().get_codes()
        result = project.run_gate("run", "--max-calls", "45", *SERIAL, env=provider.env)
    is_refused = failure_count >= 10  # of the first 40 cases
    assert ("first trials are far under the floor" in result.stderr) == is_refused
    assert ("below_floor" in project.run_check().get_codes()) == is_refused


def test_case_selects_the_modes_that_have_it(project, provider, run):
    project.write("routes.json", {"modes": dict.fromkeys([MODE, "other"], build_mode())})
    project.write_spec(30).write_spec(5, mode="other")
    run("--case", "t20")
    assert count_calls(provider) == {20: 3}


def test_base_is_compared_in_the_verdict(project, provider, run):
    provider.script = answer_by_system
    project.write_policy(minimum_quality=0.5).write_spec(system=build_system()).store_trials().commit()
    project.write_spec(system=build_system(*range(5)), consistency_floor=0.45)
    assert run().exit_code == 0
    result = run("--base", "main")
    assert "regression" in result.get_codes()
    assert result.get_findings() == project.run_check("--base", "main").get_findings()


def test_python_api_takes_the_same_options(edited, provider):
    edited.commit()
    report = gate.run(MODE, directory=edited.path, env=provider.env, failing=True, cases=["t9"], base="main")
    assert [case.id for case in report.modes[0].selected_cases] == ["t1", "t2", "t3", "t9"]
    assert report.verdict == "blocked"
    assert report.base
    with pytest.raises(gate.InputError, match="Pass a list of case ids"):
        gate.run(MODE, directory=edited.path, cases="t9")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--case", "t600"], "no selected mode has the case 't600'"),
        (["--failing", "--k", "4"], "--k 4 exceeds the k of triage"),
        (["--failing", "--fresh"], "cannot be combined"),
        (["--case", "t1", "--audit", "5"], "cannot be combined"),
        (["--case", "t1", "--expiring-within", "0"], "cannot be combined"),
        (["--base", ""], "the value is empty"),
    ],
)
def test_invalid_options_cost_no_call(edited, provider, run, flags, message):
    result = run(*flags)
    assert result.exit_code == 2
    assert message in result.stderr
    assert not provider.requests
