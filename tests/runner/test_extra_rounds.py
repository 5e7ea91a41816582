"""Test that a run adds k trials of every case while the bound misses the floor within the trials' noise."""

import re
import shlex
from collections import Counter

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.evidence import GUARDED_SPEC, build_ids
from tests.support.project import CORRECT, MODE, MODEL, WRONG, UserProject, build_tasks
from tests.support.provider import MockProvider, build_completion, build_error, build_tool_calls
from tests.support.runs import SERIAL, parse_case_number, read_trials

JUDGE = {"kind": "llmJudge", "model": "judge", "rubric": "Is it right?"}


def store_marginal(project, flaky_count=25, **fields):
    """Store 3 trials of each case, of which `flaky_count` cases fail the first."""
    flaky_ids = build_ids(flaky_count)
    return project.store_trials(
        answer=lambda task, repeat: WRONG if task in flaky_ids and not repeat else CORRECT, **fields
    )


def build_flaky_script(flaky_count=25, round_count=1):
    """Return a script that fails `flaky_count` cases once in each of its first `round_count` rounds of 3 trials."""
    call_counts = Counter()

    def script(request):
        call_counts[key := (request.model, parse_case_number(request))] += 1
        round_index, repeat = divmod(call_counts[key] - 1, 3)
        return WRONG if key[1] < flaky_count and repeat == key[1] % 3 and round_index < round_count else CORRECT

    return script


def count_trials_by_case(project):
    return Counter(trial.case for trial in read_trials(project) if trial.case)


def get_dry_run(project, *flags):
    return project.run_gate("run", "--dry-run", "--format", "json", *flags).json


@pytest.fixture
def marginal_project(project):
    return store_marginal(project.write_policy().write_spec(100))


@pytest.mark.parametrize(
    ("flaky_count", "round_count", "expected_trial_count", "expected_codes"),
    [(24, 1, 3, []), (25, 1, 6, []), (25, 2, 9, []), (25, 9, 15, ["insufficient_evidence"])],
)
def test_rounds_follow_in_the_same_run_until_the_result_is_clear(
    project, provider, run, flaky_count, round_count, expected_trial_count, expected_codes
):
    project.write_policy().write_spec(100)
    provider.script = build_flaky_script(flaky_count, round_count)
    assert run().get_codes() == expected_codes
    assert set(count_trials_by_case(project).values()) == {expected_trial_count}
    assert run().get_codes() == expected_codes
    assert len(provider.requests) == 100 * expected_trial_count


def test_no_round_for_a_result_outside_the_noise(project, provider, run):
    store_marginal(project.write_policy().write_spec(100), 37)
    assert run("--no-early-stop").exit_code == 1
    assert provider.requests == []


@pytest.mark.parametrize(
    ("mode_settings", "spec_settings", "other_code"),
    [
        ({"max_latency_ms": 1}, {}, "over_budget"),
        ({}, {"consistency_floor": 0.8}, "inconsistent"),
        ({}, {"slices": [{"group_by": "gold.queue", "minimum_quality": 0.95}]}, "slice_below_floor"),
    ],
)
def test_no_round_for_a_model_that_another_rule_blocks(
    project, provider, run, mode_settings, spec_settings, other_code
):
    store_marginal(project.write_policy(**mode_settings).write_spec(100, **spec_settings))
    assert run("--no-early-stop").get_codes() == sorted(["insufficient_evidence", other_code])
    assert provider.requests == []


def test_no_round_on_recordings(project, provider, run):
    outputs = [[WRONG if index < 25 else CORRECT, CORRECT, CORRECT] for index in range(100)]
    tasks = [task | {"output": output} for task, own in zip(build_tasks(100), outputs, strict=True) for output in own]
    project.write_policy().write_spec(tasks=[task | {"id": f"r{i}", "latency_ms": i} for i, task in enumerate(tasks)])
    assert run().get_codes() == ["insufficient_evidence"]
    assert provider.requests == []


@settings(max_examples=8, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(limit=st.integers(0, 299), flags=st.sampled_from([(), ("--expiring-within", "14")]))
def test_the_remedy_of_a_limited_round_gives_every_case_the_same_k_trials(tmp_path_factory, limit, flags):
    project = store_marginal(UserProject(tmp_path_factory.mktemp("project")).write_policy().write_spec(100))
    with MockProvider() as provider:
        result = project.run_gate("run", "--format", "json", "--max-calls", limit, *flags, env=provider.env)
        (finding,) = result.get_findings("warning", "incomplete_evidence")
        assert f"the extra round of {MODEL} was complete: --max-calls" in finding["message"]
        assert get_dry_run(project)["calls"] == 300 - limit
        command = shlex.split(re.search("`gate (.*)`", finding["remedy"])[1])
        assert project.run_gate(*command, env=provider.env).exit_code == 0
    assert set(count_trials_by_case(project).values()) == {6}


def test_a_round_whose_first_trials_fail_is_neither_stopped_nor_abandoned(marginal_project, provider, run):
    provider.script = lambda request: WRONG
    run("--max-calls", 90)
    assert run().get_codes() == ["below_floor", "inconsistent"]
    assert set(count_trials_by_case(marginal_project).values()) == {6}


@pytest.mark.parametrize(("age", "case_count"), [(0, 100), (30, 100), (0, 99)])
def test_part_of_a_round_approves_no_model(project, provider, run, age, case_count):
    store_marginal(project.write_policy().write_spec(100), age=age + 1)
    project.store_trials(k=1, age=age, fresh_id="round-0123456789abcdef").write_spec(case_count)
    (finding,) = project.run_check().get_findings()
    assert finding["code"] == "incomplete_evidence"
    assert f"lacks {2 * case_count} trials" in finding["message"]
    assert project.run_gate("route", MODE).exit_code == 1
    assert run().exit_code == 0
    assert len(provider.requests) == 2 * case_count


def test_a_limited_round_blocks_the_run_and_the_check(marginal_project, provider, run):
    assert run("--max-calls", 100).get_codes() == ["incomplete_evidence"]
    assert marginal_project.run_check().get_codes() == ["incomplete_evidence"]


def test_an_unfinished_round_does_not_block_a_model_whose_other_trials_suffice(marginal_project, provider, run):
    run("--max-calls", 100)
    assert marginal_project.store_trials().run_check().exit_code == 0


def test_a_new_case_does_not_make_a_round_unfinished(marginal_project, provider, run):
    run()
    marginal_project.write_spec(101)
    assert run().exit_code == 0
    assert len(provider.requests) == 300 + 3


def test_a_forbidden_call_stops_a_round(project, provider, run):
    store_marginal(project.write_policy().write_spec(100, **GUARDED_SPEC), trajectory=())
    provider.script = lambda request: build_tool_calls(("wipe", {})) if request.number == 1 else CORRECT
    assert "forbidden_tool" in run(*SERIAL).get_codes()
    run()
    assert len(provider.requests) == 2


def test_a_case_that_always_fails_to_run_does_not_repeat_the_round(marginal_project, provider, run):
    provider.script = lambda request: build_error(400) if parse_case_number(request) == 99 else CORRECT
    run(*SERIAL)
    run(*SERIAL)
    assert len(provider.requests) == 300 + 3 + 1  # the round, the case's repeat, and the probe


def test_rounds_end_although_their_trials_stay_undecided(project, provider, run):
    graders = [{"kind": "jsonSubset"}, {"kind": "costAtMost", "maxUsd": 1}]
    store_marginal(project.write_policy().write_spec(100, graders=graders), cost_usd=0.001)
    provider.script = lambda request: build_completion(cost=None)
    assert [run().exit_code for _ in range(2)] == [1, 1]
    assert len(provider.requests) == 4 * 300


def test_a_judged_round_resumes_with_its_missing_scores(project, provider, run):
    project.write_policy().write_spec(100, graders=[JUDGE])
    answer = build_flaky_script()

    def script(request):
        if request.model == "judge":
            return f'{{"score": {int("other" not in request.prompt)}}}'
        return answer(request).replace("}", f', "call": {request.number}}}')

    provider.script = script
    assert (
        "extra round" in run(*SERIAL, "--max-calls", 621).get_findings("warning", "incomplete_evidence")[0]["message"]
    )
    assert get_dry_run(project)["calls"] == 1200 - 621
    assert run().exit_code == 0
    assert len(provider.requests) == 1200


def test_an_approved_models_round_precedes_the_challengers(project, provider, run):
    project.write_policy(challengers=["acme/tiny"]).write_spec(100)
    provider.script = build_flaky_script()
    assert run("--max-calls", 610).exit_code == 0
    assert Counter(request.model for request in provider.requests) == {MODEL: 600, "acme/tiny": 10}


def test_a_renewal_that_is_marginal_without_the_expiring_trials_gets_a_round(project, provider, run):
    project.write_policy().write_spec(100).store_trials(age=80)
    provider.script = build_flaky_script()
    assert get_dry_run(project, "--expiring-within", 14)["most_calls"] == 1500
    run("--expiring-within", 14)
    assert project.run_check("--expiring-within", 14).exit_code == 0
    assert len(provider.requests) == 600


def test_a_round_of_an_external_mode_needs_its_program(project, provider, run):
    project.write("app.py", "")
    store_marginal(project.write_policy(watch=["app.py"]).write_spec(100, runner="external"))
    assert "there is no --exec" in run().stderr
    assert run("--exec", f"echo '{CORRECT}'").exit_code == 0


def test_a_dry_run_counts_a_due_round_and_the_possible_ones(project):
    project.write_policy().write_spec(100)
    assert get_dry_run(project)["calls"] == 300
    assert get_dry_run(project)["most_calls"] == 1500
    assert "extra rounds of up to 1,200 calls" in project.run_gate("run", "--dry-run").stdout
    store_marginal(project)
    assert get_dry_run(project)["calls"] == 300
    assert get_dry_run(project)["most_calls"] == 1200


@pytest.mark.parametrize(
    ("stored_count", "spec_settings", "expected_call_count"), [(100, {}, 0), (99, {}, 3), (0, {"k": 1}, 100)]
)
def test_a_dry_run_counts_no_round_that_cannot_happen(project, stored_count, spec_settings, expected_call_count):
    project.write_policy().write_spec(100, **spec_settings).store_trials(only=build_ids(stored_count))
    assert get_dry_run(project)["most_calls"] == expected_call_count
    assert "extra round" not in project.run_gate("run", "--dry-run").stdout
