"""Draws that a timeout, a limit, a crash or an early stop leaves without a result, and how the report shows them."""

import json

import pytest

from tests.runner.replay.support import ask, build_answer
from tests.runner.replay.test_draws import build_two_step_target, crash_on_failure, fail_calls
from tests.support.project import MODE, WRONG
from tests.support.provider import build_error

TWO_STEP_TARGET = build_two_step_target("next")


def fail_second_step(provider, status, first_numbers):
    """Give a wrong answer to each call in `first_numbers`, and an error to the request that follows from it."""
    prompts = [f"next {number}" for number in first_numbers]
    provider.script = lambda request: (
        build_error(status, "No")
        if request.prompt in prompts
        else build_answer(request.number, request.number not in first_numbers)
    )


def list_failed_calls(agent):
    return [json.loads(output)["call"] for output in agent.read_outputs() if "other" in output]


def test_the_repeat_of_a_program_that_timed_out_replays_its_response(agent, provider):
    fail_calls(provider, 1)
    agent.configure(k=1).run(lambda request: ask(request) and provider.closing.wait(), timeout=1)
    assert [trial.fault for trial in agent.read_trials()] == ["timeout"]
    agent.run()
    assert agent.call_count == 0
    assert list_failed_calls(agent) == [1]


@pytest.mark.parametrize("status", [504, 400])
@pytest.mark.parametrize("options", [{}, {"fresh": True}])
def test_a_trial_whose_later_call_failed_continues_from_its_responses(agent, provider, status, options):
    fail_second_step(provider, status, [3])
    agent.run(TWO_STEP_TARGET, concurrency=1)
    fail_calls(provider)
    agent.run(TWO_STEP_TARGET, concurrency=1, **options)
    assert list_failed_calls(agent) == [3]


def test_replays_that_complete_a_repeat_clear_its_timeouts(agent, provider):
    provider.script = lambda request: (
        build_error(504, "No") if request.prompt in ("next 3", "next 8") else build_answer(request.number)
    )
    agent.configure(cases=2, k=2, minimum_quality=0.3).run(TWO_STEP_TARGET, concurrency=1)
    assert [trial.case for trial in agent.read_trials() if trial.fault and trial.model_calls] == ["t1", "t1"]
    fail_calls(provider)
    assert agent.run(TWO_STEP_TARGET, concurrency=1).verdict == "pass"
    assert agent.call_count == 2


@pytest.mark.parametrize("has_edit", [True, False])
def test_a_recurring_timeout_replays_after_an_edit_or_with_a_longer_timeout(agent, provider, has_edit):
    fail_second_step(provider, 504, [3])
    agent.configure(cases=2, k=1, minimum_quality=0.01 if has_edit else 0.2)
    for _ in range(3):
        agent.run(TWO_STEP_TARGET, concurrency=1, timeout=30)
    assert len(agent.read_outputs()) == 2
    fail_calls(provider)
    (agent.edit() if has_edit else agent).run(TWO_STEP_TARGET, timeout=60)
    assert list_failed_calls(agent) == [3]


@pytest.mark.parametrize(("k", "case_count"), [(3, 2), (1, 6)])
def test_an_unfinished_replay_shows_no_improvement_over_the_base(agent, provider, k, case_count):
    fail_calls(provider, 9, 11)
    agent.configure(cases=case_count, k=k).run(TWO_STEP_TARGET, concurrency=1)
    agent.project.commit()
    agent.edit().run(build_two_step_target("new"), max_calls=4, concurrency=1)
    result = agent.check("--base", "main")
    assert result.get_codes() == ["incomplete_evidence"]
    change = result.json["modes"][0]["change"]
    assert (change["lower_bound"], change["newly_passing"]) == (None, [])
    agent.run(build_two_step_target("new"))
    assert agent.check("--base", "main").json["modes"][0]["change"]["lower_bound"] == 0


@pytest.mark.parametrize(("stored_k", "added_case_count"), [(3, 0), (5, 0), (5, 1)])
def test_replays_without_live_calls_do_not_stop_early(agent, provider, stored_k, added_case_count):
    fail_calls(provider, *range(1, 13))
    agent.configure(cases=4, minimum_quality=0.45).run(k=stored_k, concurrency=1)
    expected_outputs = agent.read_outputs()
    agent.configure(cases=4 + added_case_count, minimum_quality=0.45).run(early_stop=True, concurrency=1)
    assert set(expected_outputs) <= set(agent.read_outputs())
    assert agent.call_count <= 2 * added_case_count


def test_an_edit_after_an_early_stop_makes_no_call(agent, provider):
    provider.script = lambda request: WRONG
    agent.configure(cases=4, minimum_quality=0.45).run(early_stop=True, concurrency=1)
    expected_count = agent.call_count
    agent.edit().run(early_stop=True, concurrency=1)
    assert (agent.call_count, len(agent.read_outputs())) == (0, expected_count)
    assert agent.find_log_lines("stopped early")


@pytest.mark.parametrize("target", [lambda request: ask(request, "new"), build_two_step_target("new")])
def test_live_calls_after_an_edit_stop_early(agent, provider, target):
    provider.script = lambda request: build_answer(request.number, is_correct=False)
    agent.configure(cases=4, minimum_quality=0.45).run()
    agent.edit().run(target, early_stop=True, concurrency=1)
    assert agent.call_count == 5
    agent.run(target, early_stop=True)
    assert agent.call_count == 0


@pytest.mark.parametrize(
    ("settings", "expected_code"),
    [
        ({"minimum_quality": 0.7}, "insufficient_evidence"),
        ({"spec": {"slices": [{"group_by": "gold.queue", "minimum_quality": 0.7}]}}, "slice_below_floor"),
    ],
)
def test_a_finding_that_asks_for_more_cases_names_the_crashes(agent, provider, settings, expected_code):
    fail_calls(provider, 1, 2, 3)
    agent.configure(cases=10, k=1, **settings).run(crash_on_failure, concurrency=1)
    [finding] = agent.check().get_findings()
    assert finding["code"] == expected_code
    assert "3 cases (t0, t1, t2)" in finding["message"]
    assert "the program crashed on a stored response: AssertionError" in finding["message"]
    assert finding["remedy"].startswith("Make the program handle those responses")


@pytest.mark.parametrize("options", [{}, {"fresh": True}])
def test_a_stopped_trial_that_a_later_run_completed_is_not_undecided(agent, provider, options):
    fail_calls(provider)
    agent.configure(k=1).run(TWO_STEP_TARGET, max_calls=1, **options)
    assert agent.check().get_row()["undecided"] == 1
    agent.run(TWO_STEP_TARGET, **options)
    assert agent.call_count == 1
    row = agent.check().get_row()
    assert (row["trials"], row["undecided"]) == (1, 0)
    assert "stopped" not in agent.project.run_gate("explain", MODE).stdout


@pytest.mark.parametrize("options", [{"fresh": True}, {"audit": 1}, {"k": 2}])
@pytest.mark.parametrize("has_edit", [True, False])
@pytest.mark.parametrize("status", [None, 401])
def test_an_interrupted_draw_beyond_k_blocks_until_it_is_continued(agent, provider, options, has_edit, status):
    fail_calls(provider)
    assert agent.configure(k=1).run(TWO_STEP_TARGET).verdict == "pass"
    fail_second_step(provider, status, [3])
    agent.run(TWO_STEP_TARGET, max_calls=None if status else 1, **options)
    assert agent.check().get_codes() in (["incomplete_evidence"], ["provider_unavailable"])
    fail_calls(provider)
    (agent.edit() if has_edit else agent).run(TWO_STEP_TARGET)
    assert (list_failed_calls(agent), agent.call_count) == ([3], 1)


def test_fresh_continues_the_stopped_draw_of_an_ordinary_run(agent, provider):
    fail_calls(provider, 1)
    agent.configure(k=1).run(TWO_STEP_TARGET, max_calls=1)
    agent.run(TWO_STEP_TARGET, fresh=True)
    assert list_failed_calls(agent) == [1]


@pytest.mark.parametrize("status", [504, 400])
@pytest.mark.parametrize("is_corrected", [True, False])
def test_fresh_does_not_clear_a_recurring_error_without_its_draw(agent, provider, status, is_corrected):
    fail_second_step(provider, status, [3])
    agent.configure(cases=2, k=1, minimum_quality=0.3)
    for _ in range(2):
        agent.run(TWO_STEP_TARGET, concurrency=1, timeout=30)
    if is_corrected:
        fail_calls(provider)
    assert agent.run(TWO_STEP_TARGET, concurrency=1, timeout=60, fresh=True).verdict == "blocked"
    assert list_failed_calls(agent) == [3] * is_corrected


def test_a_probe_that_the_limit_stops_is_not_started_again(agent, provider):
    fail_second_step(provider, 400, [3])
    agent.configure(cases=2, k=1, minimum_quality=0.3).run(TWO_STEP_TARGET, concurrency=1)
    task_ids = []

    def record_start(request):
        task_ids.append(request["task"])
        if len(task_ids) > 5:
            raise KeyboardInterrupt
        return TWO_STEP_TARGET(request)

    assert agent.run(record_start, max_calls=1).verdict == "blocked"
    assert task_ids == ["t1", "t0"]


def test_recurring_errors_do_not_stop_the_replay_that_a_finding_asks_for(agent, provider):
    fail_second_step(provider, 400, [1])
    agent.configure(cases=4, k=1, minimum_quality=0.5)
    for _ in range(2):
        agent.run(TWO_STEP_TARGET, concurrency=1)
    agent.run(TWO_STEP_TARGET, concurrency=1, audit=4, max_calls=1, early_stop=True)
    assert "incomplete_evidence" in agent.check().get_codes()
    agent.run(TWO_STEP_TARGET, early_stop=True)
    assert agent.check().get_codes() == ["provider_unavailable"]


def test_a_probe_does_not_continue_a_pending_draw(agent, provider):
    def answer_in_two_steps(request):
        first = json.loads(ask(request))
        return json.loads(ask(request, f"{request['task']} {first['call']}"))

    def run_with_errors(status_by_task, **options):
        def respond(request):
            status = status_by_task.get(request.prompt.split()[0])
            return build_error(status, "No") if status else build_answer(request.number, request.prompt != "t1 7")

        provider.script = respond
        agent.run(answer_in_two_steps, concurrency=1, **options)

    agent.configure(cases=2, k=1, minimum_quality=0.33)
    run_with_errors({})
    run_with_errors({"t0": 400, "t1": 500}, fresh=True)
    initial_count = len(provider.requests)
    run_with_errors({"t0": 400})
    assert [request.prompt for request in provider.requests[initial_count:]].count("t1 7") == 1
    assert len(list_failed_calls(agent)) == 1


def test_the_fix_for_errors_runs_a_model_that_cannot_become_eligible(agent, provider):
    provider.script = lambda request: (
        build_error(500) if request.prompt == "next 3" else build_answer(request.number, is_correct=False)
    )
    agent.configure(cases=4, k=1, minimum_quality=0.5).run(TWO_STEP_TARGET, concurrency=1)
    [finding] = agent.check().get_findings(code="provider_unavailable")
    assert "--no-early-stop" in finding["remedy"]
    fail_calls(provider)
    agent.run(TWO_STEP_TARGET, early_stop=False)
    assert "provider_unavailable" not in agent.check().get_codes()
