"""No edit draws a failure again, counts a response twice, or renews a trial."""

import json
import shutil
from datetime import timedelta

import pytest
from msgspec.structs import replace

from gate.core.trial import get_timestamp, get_today
from gate.workspace import Workspace
from tests.runner.replay.support import ask, build_answer
from tests.support.project import CORRECT, MODE, WRONG, get_day
from tests.support.provider import build_completion, build_error


def fail_calls(provider, *numbers):
    provider.script = lambda request: build_answer(request.number, request.number not in numbers)


def age_trials(agent, days):
    """Date every stored trial `days` earlier."""
    shift_date = lambda at: at and get_timestamp(get_today() - timedelta(days))[:10] + at[10:]  # noqa: E731
    with Workspace(agent.project.path, trials="aged") as workspace:
        trials = [replace(t, at=shift_date(t.at), replayed_at=shift_date(t.replayed_at)) for t in agent.read_trials()]
        workspace.store.append(MODE, trials)
    shutil.rmtree(agent.project.path / "eval/trials")
    (agent.project.path / "aged").rename(agent.project.path / "eval/trials")


def build_two_step_target(second_prompt):
    def answer(request):
        first = json.loads(ask(request))
        return first | {"second": json.loads(ask(request, f"{second_prompt} {first['call']}"))}

    return answer


def test_every_store_replays_without_storing_a_response_twice(agent, provider, location):
    agent.trials = location
    fail_calls(provider, 2)
    agent.run()
    expected_outputs = agent.read_outputs()
    for _ in range(2):
        agent.edit().run()
        assert agent.call_count == 0
        assert agent.read_outputs() == expected_outputs
    assert len(agent.read_trials()) == 9
    assert sum(trial.model_calls is not None for trial in agent.read_trials()) == 3


def test_a_different_first_request_runs_k_live_trials_until_it_is_reverted(agent, provider):
    fail_calls(provider, 1)
    agent.run(k=5)
    expected_outputs = agent.read_outputs()
    agent.edit().run(lambda request: ask(request, "reworded"))
    assert agent.call_count == 3
    assert agent.find_log_lines("request 1 of t0 is live. It first differs from the stored one in messages[0]")
    agent.edit().run()
    assert agent.call_count == 0
    assert agent.read_outputs() == expected_outputs


@pytest.mark.parametrize(("stored_k", "k", "expected_call_count"), [(7, None, 0), (7, 1, 0), (3, 5, 2), (2, None, 1)])
def test_all_stored_trials_replay_whatever_k_is(agent, provider, stored_k, k, expected_call_count):
    fail_calls(provider, stored_k)
    agent.run(k=stored_k, concurrency=1)
    stored_outputs = agent.read_outputs()
    agent.edit().run(k=k)
    assert agent.call_count == expected_call_count
    assert len(agent.read_outputs()) == stored_k + expected_call_count
    assert set(stored_outputs) <= set(agent.read_outputs())


def test_an_early_stop_allows_for_the_stored_trials_beyond_k(agent, provider):
    fail_calls(provider, *range(1, 5))
    assert agent.configure(cases=4, k=1, minimum_quality=0.2).run(k=6, concurrency=1).verdict == "pass"
    assert agent.edit().run(early_stop=True, concurrency=1).verdict == "pass"
    assert agent.call_count == 0


def test_a_later_difference_retains_the_earlier_responses_and_then_replays_too(agent, provider):
    fail_calls(provider, 3)
    agent.run(build_two_step_target("old"), concurrency=1)
    old_outputs = agent.read_outputs()
    agent.edit().run(build_two_step_target("new"))
    new_outputs = agent.read_outputs()
    assert agent.call_count == 3
    assert agent.find_log_lines("request 2 of t0 is live")
    assert [json.loads(output)["call"] for output in new_outputs if "other" in output] == [3]
    for prompt, expected_outputs in [("new", new_outputs), ("old", old_outputs)]:
        agent.edit().run(build_two_step_target(prompt))
        assert agent.call_count == 0
        assert agent.read_outputs() == expected_outputs


def test_an_unchanged_request_after_a_changed_one_still_replays(agent, provider):
    provider.script = lambda request: WRONG
    agent.run(lambda request: [ask(request, prompt) for prompt in "abc"][-1])
    provider.script = lambda request: CORRECT
    agent.edit().run(lambda request: [ask(request, prompt) for prompt in "aXc"][-1])
    assert agent.call_count == 3
    assert agent.read_outputs() == [WRONG] * 3


@pytest.mark.parametrize("max_calls", [3, 4])
def test_a_run_that_stops_halfway_blocks_until_every_stored_trial_has_replayed(agent, provider, max_calls):
    fail_calls(provider, 9, 11)
    agent.run(build_two_step_target("old"), k=6, concurrency=1)
    agent.edit().run(build_two_step_target("new"), max_calls=max_calls)
    assert agent.call_count == max_calls
    [finding] = agent.check().get_findings()
    assert finding["code"] == "incomplete_evidence"
    assert "--replay" in finding["remedy"]
    assert agent.run(build_two_step_target("new")).verdict == "pass"
    assert agent.call_count == 6 - max_calls
    assert sum("other" in output for output in agent.read_outputs()) == 2


def test_the_responses_of_a_stopped_trial_are_not_drawn_again(agent, provider):
    fail_calls(provider, 1)
    agent.configure(k=1).run(build_two_step_target("a"), max_calls=1)
    assert agent.read_outputs() == []
    [finding] = agent.check().get_findings()
    assert finding["code"] == "incomplete_evidence"
    assert "--max-calls was reached after 1 call" in finding["message"]
    agent.run(build_two_step_target("a"))
    assert agent.call_count == 1
    assert json.loads(agent.read_outputs()[0])["queue"] == "other"


def crash_on_failure(request):
    answer = ask(request)
    assert "billing" in answer
    return answer


@pytest.mark.parametrize(("k", "expected_call_count"), [(None, 0), (6, 3)])
def test_a_crash_on_a_replayed_failure_blocks_until_it_is_fixed(agent, provider, k, expected_call_count):
    fail_calls(provider, 2)
    agent.run()
    agent.edit()
    for _ in range(2):
        assert agent.run(crash_on_failure, k=k).verdict == "blocked"
    assert len(provider.requests) == 3 + expected_call_count
    assert len(agent.read_trials()) == 6 + expected_call_count
    [finding] = agent.check().get_findings()
    assert "the program crashed on a stored response: AssertionError" in finding["message"]
    assert finding["remedy"].startswith("Make the program handle those responses")
    assert agent.edit().run().verdict == "pass"
    assert build_answer(2, False) in agent.read_outputs()


@pytest.mark.parametrize(("floor", "expected_verdict"), [(0.3, "pass"), (0.6, "blocked")])
def test_a_crash_on_a_live_response_counts_against_the_bound(agent, provider, floor, expected_verdict):
    fail_calls(provider, 1, 2, 3)
    agent.configure(cases=10, k=1, minimum_quality=floor)
    for _ in range(3):
        assert agent.run(crash_on_failure).verdict == expected_verdict
    assert len(provider.requests) == len(agent.read_trials()) == 10


def test_a_transient_crash_is_decided_by_the_next_run_without_a_call(agent):
    assert agent.run(lambda request: ask(request) / 0).verdict == "blocked"
    expected_dates = [trial.at for trial in agent.read_current_trials()]
    assert agent.run().verdict == "pass"
    assert agent.call_count == 0
    assert [(t.at, t.fault) for t in agent.read_current_trials()] == [(at, None) for at in expected_dates]


def test_consecutive_crashes_stop_live_calls_but_not_replays(agent):
    agent.configure(cases=30, k=1).run(lambda request: ask(request) / 0, concurrency=1)
    assert agent.call_count == 20
    agent.run(lambda request: ask(request) / 0, concurrency=1)
    assert agent.call_count == 10
    assert agent.edit().run().verdict == "pass"
    assert agent.call_count == 0


def test_the_response_that_crashed_a_program_replays_after_the_fix(agent, provider):
    provider.script = lambda request: "not JSON" if request.number == 1 else CORRECT
    agent.run(lambda request: json.loads(ask(request)))
    agent.edit().run()
    assert agent.call_count == 0
    assert agent.read_outputs() == ["not JSON", CORRECT, CORRECT]


@pytest.mark.parametrize(
    ("response", "expected_fault"),
    [
        (build_error(400, "Blocked", code="content_filter"), "refused"),
        (build_completion('{"queue', finish="length"), "truncated"),
    ],
)
def test_a_crash_after_a_fault_of_the_model_fails_the_trial_and_replays(agent, provider, response, expected_fault):
    provider.script = lambda request: response
    for expected_call_count in (3, 0):
        agent.edit().run(lambda request: json.loads(ask(request)))
        assert agent.call_count == expected_call_count
        assert [trial.fault for trial in agent.read_current_trials()] == [expected_fault] * 3


def merge_branches(agent, run_branch):
    """Call `run_branch` with the index of each of two branches, and merge their trials."""
    project, base = agent.project, agent.project.commit()
    for index in range(2):
        project.run_git("checkout", "-q", "-b", f"branch{index}", base)
        run_branch(index)
        project.commit(f"branch {index}")
    project.run_git("merge", "-q", "-X", "ours", "branch0")


def test_merging_two_branches_with_the_same_edit_counts_each_draw_once(agent, provider):
    fail_calls(provider, 1)
    agent.run()
    expected_outputs = agent.read_outputs()
    merge_branches(agent, lambda index: agent.edit("the same edit").run())
    assert len(agent.read_trials()) == 9
    assert agent.check("--base", "main").get_row()["trials"] == 3
    agent.edit().run()
    assert agent.call_count == 0
    assert agent.read_outputs() == expected_outputs


@pytest.mark.parametrize("failing_index", [0, 1])
def test_of_two_merged_replays_the_failure_counts_and_replays(agent, provider, failing_index):
    def run_branch(index):
        provider.script = lambda request: WRONG if index == failing_index else CORRECT
        agent.edit("the same edit").run(lambda request: ask(request) and ask(request, "new"))

    agent.run()
    merge_branches(agent, run_branch)
    assert agent.read_outputs() == [WRONG] * 3
    run_branch(1 - failing_index)
    agent.edit().run(lambda request: ask(request) and ask(request, "new"))
    assert agent.call_count == 0
    assert agent.read_outputs() == [WRONG] * 3


@pytest.mark.parametrize("failing_index", [0, 1])
def test_a_failure_that_a_merged_branch_drew_under_other_files_counts(agent, provider, failing_index):
    target = lambda request: ask(request) and ask(request, "new")  # noqa: E731

    def run_branch(index):
        provider.script = lambda request: WRONG if index == failing_index else CORRECT
        agent.edit().run(target)

    agent.run()
    merge_branches(agent, run_branch)
    assert agent.check().exit_code == 1
    agent.run(target)
    assert agent.call_count == 0
    assert agent.read_outputs() == [WRONG] * 3
    assert agent.check().get_codes() == ["below_floor"]


def test_later_trials_of_another_version_block_until_they_replay(agent, provider):
    agent.edit("main").run()
    fail_calls(provider, 4)
    agent.edit("branch").run(fresh=True)
    [finding] = agent.edit("main").check().get_findings()
    assert "3 stored trials with the same first request must still replay (t0)" in finding["message"]
    assert agent.run(max_calls=0).verdict == "pass"
    assert build_answer(4, False) in agent.read_outputs()


def test_a_revert_does_not_clear_a_failed_audit(agent, provider):
    agent.configure(cases=8).edit("main").run()
    provider.script = lambda request: WRONG
    agent.edit().run()
    agent.run(audit=6)
    assert agent.edit("main").check().get_codes() == ["incomplete_evidence"]
    agent.run(max_calls=0)
    assert "evidence_not_reproduced" in agent.check().get_codes()


@pytest.mark.parametrize(("prompt", "expected_failure_count"), [(None, 3), ("reworded", 0)])
def test_fresh_after_an_edit_adds_k_trials_to_those_that_replay(agent, provider, prompt, expected_failure_count):
    fail_calls(provider, 1, 2, 3)
    agent.run()
    agent.edit().run(lambda request: ask(request, prompt), fresh=True)
    assert agent.call_count == 3
    assert len(agent.read_outputs()) == 3 + expected_failure_count
    assert sum("other" in output for output in agent.read_outputs()) == expected_failure_count


def test_replay_renews_nothing(agent):
    agent.configure(max_age_days=30).run()
    age_trials(agent, 25)
    agent.edit().run(lambda request: ask(request) and ask(request, "new"))
    assert {trial.day for trial in agent.read_current_trials()} == {get_day(-25)}
    assert agent.check("--as-of", get_day(6)).exit_code == 1
    age_trials(agent, 31)
    agent.edit().run(lambda request: ask(request) and ask(request, "new"))
    assert agent.call_count == 6


def test_a_renewal_after_an_edit_adds_live_trials_to_the_replayed_ones(agent, provider):
    fail_calls(provider, 1)
    agent.configure(max_age_days=30).run()
    age_trials(agent, 25)
    agent.edit().run(expiring_within=10)
    assert agent.call_count == 3
    assert [trial.day for trial in agent.read_current_trials()] == [get_day(-25)] * 3 + [get_day()] * 3


def test_fresh_trials_and_audits_are_live_and_replay_later(agent):
    agent.run()
    agent.edit().run(fresh=True)
    assert agent.call_count == 3
    agent.run(audit=1)
    assert agent.call_count == 1
    agent.edit().run()
    assert agent.call_count == 0
    assert len(agent.read_outputs()) == 7


def test_extra_rounds_are_live_and_replay_later(agent, provider):
    provider.script = lambda request: build_answer(request.number, request.number > 60 or request.number % 7 != 0)
    assert agent.configure(cases=20, minimum_quality=0.7).run(concurrency=1).verdict == "pass"
    assert agent.find_log_lines("an extra round")
    expected_outputs = agent.read_outputs()
    assert len(set(expected_outputs)) == agent.call_count
    assert agent.edit().run(early_stop=True).verdict == "pass"
    assert agent.call_count == 0
    assert agent.read_outputs() == expected_outputs


@pytest.mark.parametrize("is_audit_recorded", [True, False])
def test_an_edit_does_not_clear_a_failed_audit(agent, provider, is_audit_recorded):
    agent.configure(cases=8).run()
    provider.script = lambda request: WRONG
    agent.run(ask if is_audit_recorded else lambda request: WRONG, audit=6, replay=is_audit_recorded)
    assert "evidence_not_reproduced" in agent.check().get_codes()
    assert agent.edit().run().verdict == "blocked"
    assert set(agent.read_outputs()) == {WRONG}


def test_trials_before_one_without_the_proxy_do_not_replay(agent, provider):
    agent.run()
    provider.script = lambda request: WRONG
    agent.run(lambda request: WRONG, fresh=True, replay=False)
    agent.edit().run()
    assert agent.read_outputs() == [WRONG] * 3


def test_a_field_at_its_default_equals_an_omitted_one(agent):
    agent.run(lambda request: ask(request, temperature=0))
    agent.edit().run(lambda request: ask(request, temperature=0.0, stream=False, n=1, seed=None, tools=[]))
    assert agent.call_count == 0
    agent.edit().run()
    assert agent.call_count == 3


def test_key_order_matters_only_in_a_schema(agent):
    def build_target(message_keys, property_names):
        message = {key: {"role": "user", "content": "a"}[key] for key in message_keys}
        schema = {"type": "object", "properties": {name: {} for name in property_names}}
        response_format = {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}
        return lambda request: ask(request, messages=[message], response_format=response_format)

    agent.run(build_target(["role", "content"], "ab"))
    agent.edit().run(build_target(["content", "role"], "ab"))
    assert agent.call_count == 0
    agent.edit().run(build_target(["content", "role"], "ba"))
    assert agent.call_count == 3
