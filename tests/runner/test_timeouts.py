"""Test the one repeat that distinguishes an outage from timeouts on particular cases."""

import re
import threading
from collections import Counter

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.evidence import GUARDED_SPEC, build_ids
from tests.support.project import CORRECT, WRONG, UserProject, build_tasks
from tests.support.provider import MockProvider, build_error, build_tool_calls
from tests.support.runs import SERIAL, parse_case_number, read_trials

TIMEOUT = build_error(504)


def store_timeouts(project, case_count, **settings):
    """Store two timeouts of each of the first `case_count` cases."""
    return project.store_trials(k=2, only=build_ids(case_count), answer=lambda *_: {"fault": "timeout"}, **settings)


@pytest.fixture
def blocked_project(project):
    """A model that passes 30 cases 3 times each, and is blocked by the timeouts of 8."""
    return store_timeouts(project.write_policy().write_spec(), 8).store_trials()


def count_calls(provider, run, *flags):
    """Run the gate, and return its result and its call count."""
    initial_count = len(provider.requests)
    return run(*flags), len(provider.requests) - initial_count


@settings(max_examples=20, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(start=st.integers(0, 90), length=st.sampled_from([1, 5, 16, 1000]), concurrency=st.sampled_from([1, 8]))
def test_one_more_run_clears_a_perfect_model_after_any_outage(tmp_path_factory, start, length, concurrency):
    project = UserProject(tmp_path_factory.mktemp("project")).write_policy().write_spec()
    with MockProvider(lambda request: TIMEOUT if start < request.number <= start + length else CORRECT) as provider:
        project.run_gate("run", "--concurrency", concurrency, env=provider.env)
        provider.script, initial_count = lambda request: CORRECT, len(provider.requests)
        planned_count = project.run_gate("run", "--dry-run", "--format", "json").json["calls"]
        assert project.run_gate("run", env=provider.env).exit_code == 0
        assert len(provider.requests) - initial_count == planned_count


def test_a_repeat_runs_k_trials_of_only_the_cases_with_timeouts(blocked_project, provider, run):
    assert blocked_project.run_check().get_codes() == ["provider_unavailable"]
    assert blocked_project.run_gate("run", "--dry-run", "--format", "json").json["models"][0]["trials"] == 24
    assert run().exit_code == 0
    assert Counter(map(parse_case_number, provider.requests)) == dict.fromkeys(range(8), 3)
    assert sum(trial.is_repeat for trial in read_trials(blocked_project)) == 24


def test_missing_trials_and_the_repeat_share_their_calls(project, provider, run):
    store_timeouts(project.write_policy().write_spec(), 8).store_trials(k=1)
    result, call_count = count_calls(provider, run)
    assert result.exit_code == 0
    assert call_count == 8 * 3 + 22 * 2


def test_a_repeat_follows_in_the_same_run_if_the_missing_trials_make_timeouts_block(project, provider, run):
    store_timeouts(project.write_policy().write_spec(100), 10).store_trials(only=build_ids(90))
    provider.script = lambda request: WRONG if parse_case_number(request) >= 94 else CORRECT
    result, call_count = count_calls(provider, run)
    assert result.exit_code == 0
    assert call_count == 30 + 30


def test_both_batches_of_a_run_share_max_calls(project, provider, run):
    store_timeouts(project.write_policy().write_spec(100), 10).store_trials(only=build_ids(90))
    provider.script = lambda request: WRONG if parse_case_number(request) >= 94 else CORRECT
    result, call_count = count_calls(provider, run, "--max-calls", 40)
    assert result.get_codes() == ["provider_unavailable"]
    assert call_count == 40
    assert count_calls(provider, run)[1] == 20


@pytest.mark.parametrize(("stored_k", "expected_call_count"), [(3, 0), (2, 100)])
def test_timeouts_that_do_not_block_cost_no_call(project, provider, run, stored_k, expected_call_count):
    store_timeouts(project.write_policy().write_spec(100), 3).store_trials(k=stored_k)
    result, call_count = count_calls(provider, run)
    assert result.exit_code == 0
    assert call_count == expected_call_count


def test_a_model_that_fails_without_its_timeouts_gets_no_repeat(project, provider, run):
    store_timeouts(project.write_policy().write_spec(), 8).store_trials(wrong=build_ids(10))
    assert run("--no-early-stop").get_codes() == ["below_floor"]
    assert provider.requests == []


def build_slow_case_script(period):
    """Return a script that answers only one in `period` calls for each of the first 8 cases."""
    call_counts, lock = Counter(), threading.Lock()

    def script(request):
        with lock:
            call_counts[case_number := parse_case_number(request)] += 1
            return TIMEOUT if case_number < 8 and call_counts[case_number] % period else CORRECT

    return script


@pytest.mark.parametrize("flags", [SERIAL, ()])
@pytest.mark.parametrize("period", [2, 1000])
def test_timeouts_on_particular_cases_stay_blocking_and_get_one_repeat(project, provider, run, flags, period):
    project.write_policy().write_spec().store_trials(only=build_ids(30)[8:])
    store_timeouts(project, 8)
    provider.script = build_slow_case_script(period)
    assert run(*flags).exit_code == 1
    assert {trial.case for trial in read_trials(project) if trial.is_repeat and trial.fault == "timeout"} == {
        *build_ids(8)
    }
    result, call_count = count_calls(provider, run, *flags)
    assert result.exit_code == 1
    assert call_count == 0


def test_a_later_timeout_does_not_start_a_second_repeat(blocked_project, provider, run):
    provider.script = build_slow_case_script(2)
    run(*SERIAL)
    run("--fresh", "--no-early-stop", *SERIAL)
    provider.script = lambda request: CORRECT
    result, call_count = count_calls(provider, run)
    assert result.get_codes() == ["provider_unavailable"]
    assert call_count == 0


def test_the_k_of_the_remedy_outweighs_recurring_timeouts(project, provider, run):
    store_timeouts(project.write_policy().write_spec(), 2).store_trials()
    store_timeouts(project, 2, is_repeat=True)
    [finding] = run().get_findings()
    assert run("--k", re.search(r"--k (\d+)", finding["remedy"])[1]).exit_code == 0


@pytest.mark.parametrize("flags", [SERIAL, ()])
@pytest.mark.parametrize("answer_count", [0, 10])
def test_an_outage_during_the_repeat_does_not_consume_it(blocked_project, provider, run, flags, answer_count):
    provider.script = lambda request: TIMEOUT if request.number > answer_count else CORRECT
    [finding] = run(*flags).get_findings()
    assert "which had no errors, fails too" in finding["message"]
    assert not any(trial.is_repeat and trial.fault == "timeout" for trial in read_trials(blocked_project))
    provider.script = lambda request: CORRECT
    assert run().exit_code == 0


def test_the_last_worker_probes_while_the_others_are_retrying(blocked_project, provider, run):
    probe_received = threading.Event()

    def script(request):
        if parse_case_number(request) >= 8:
            probe_received.set()
        elif request.number > 1:
            probe_received.wait(10)
        return TIMEOUT

    provider.script = script
    run("--concurrency", 2)
    assert any(parse_case_number(request) >= 8 for request in provider.requests[:3])


def test_a_limit_that_prevents_the_probe_does_not_consume_the_repeat(blocked_project, provider, run):
    provider.script = lambda request: TIMEOUT if request.number > 3 else CORRECT
    run("--max-calls", 5, *SERIAL)
    provider.script = lambda request: CORRECT
    assert run().exit_code == 0


def test_an_outage_during_a_repeat_of_every_case_does_not_consume_it(project, provider, run):
    store_timeouts(project.write_policy().write_spec(), 30).store_trials()
    provider.script = lambda request: TIMEOUT
    assert run().get_codes() == ["provider_unavailable"]
    provider.script = lambda request: CORRECT
    assert run().exit_code == 0


def test_a_probe_is_stored_only_if_it_makes_a_forbidden_call(project, provider, run):
    store_timeouts(project.write_policy().write_spec(**GUARDED_SPEC), 8).store_trials(trajectory=())
    provider.script = lambda request: TIMEOUT if parse_case_number(request) < 8 else CORRECT
    run("--max-calls", 3, *SERIAL)
    assert parse_case_number(provider.requests[-1]) >= 8
    assert sum(trial.case not in build_ids(8) for trial in read_trials(project)) == 22 * 3
    provider.script = lambda request: TIMEOUT if parse_case_number(request) < 8 else build_tool_calls(("wipe", {}))
    assert "forbidden_tool" in run(*SERIAL).get_codes()


def test_twice_the_timeout_allows_another_repeat(blocked_project, provider, run):
    provider.script = lambda request: TIMEOUT if parse_case_number(request) < 8 else CORRECT
    assert "--timeout 20`" in run("--timeout", "10").get_findings()[0]["remedy"]
    provider.script = lambda request: CORRECT
    assert count_calls(provider, run, "--timeout", "19")[1] == 0
    result, call_count = count_calls(provider, run, "--timeout", "20")
    assert result.exit_code == 0
    assert call_count == 8 * 3


def test_a_refusal_without_usage_does_not_make_the_mean_cost_unknown(project):
    project.write_policy(max_cost_usd=0.01).write_spec(60)
    project.store_trials(
        answer=lambda task, _: {"fault": "refused"} if task == "t0" else {"output": CORRECT, "cost_usd": 0.001}
    )
    assert project.run_check().exit_code == 0


def write_sliced_spec(project):
    """Write 100 cases, of which the first 30 form a declared slice."""
    tasks = [task | {"tags": {"language": "de" if index < 30 else "en"}} for index, task in enumerate(build_tasks(100))]
    return project.write_policy().write_spec(tasks=tasks, slices=[{"group_by": "tags.language", "values": ["de"]}])


@pytest.mark.parametrize(("stored_k", "expected_call_count"), [(3, 12), (0, 300)])
def test_timeouts_that_block_only_a_declared_slice_are_repeated(project, provider, run, stored_k, expected_call_count):
    store_timeouts(write_sliced_spec(project), 4).store_trials(k=stored_k)
    assert project.run_check().get_codes() == ["provider_unavailable"]
    result, call_count = count_calls(provider, run)
    assert result.exit_code == 0
    assert call_count == expected_call_count


def test_more_trials_outweigh_recurring_timeouts_in_a_slice(project, provider, run):
    store_timeouts(write_sliced_spec(project), 2, is_repeat=True).store_trials()
    result, call_count = count_calls(provider, run)
    assert call_count == 0
    assert run("--k", re.search(r"--k (\d+)", result.get_findings()[0]["remedy"])[1]).exit_code == 0
