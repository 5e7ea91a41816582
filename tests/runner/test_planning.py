"""Test that `gate run` executes only the missing trials."""

import random
import re
import tempfile
from collections import Counter
from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gate
from gate.core.errors import InputError
from gate.core.trial import INCONCLUSIVE_FAULTS
from tests.support.project import CORRECT, MODE, MODEL, WRONG, UserProject, build_mode, build_tasks, get_day
from tests.support.provider import KEY, MockProvider, build_completion, build_error
from tests.support.runs import SERIAL, parse_case_number, read_trials


def test_the_first_run_executes_k_trials_per_case_and_the_second_needs_no_api_key(project, provider, run):
    project.write_policy().write_spec(system="Route it.", params={"temperature": 0})
    result = run()
    assert result.exit_code == 0
    assert result.get_row()["trials"] == 90
    assert len(project.list_trial_files()) == 1
    first_request = next(request for request in provider.requests if request.prompt == "ticket 0")
    messages = [{"role": "system", "content": "Route it."}, {"role": "user", "content": "ticket 0"}]
    assert first_request.body == {"model": MODEL, "messages": messages, "temperature": 0}
    assert first_request.path == "/v1/chat/completions"
    assert first_request.headers["authorization"] == f"Bearer {KEY}"
    assert len(provider.connections) <= 8
    assert len(result.stderr.splitlines()) == 2

    provider.lookups.clear()
    assert run().exit_code == 0
    assert project.run_gate("run").exit_code == 0
    assert len(provider.requests) == 90
    assert provider.lookups == []
    assert len(project.list_trial_files()) == 1


def test_trials_stored_in_a_database_are_reused(project, provider, run):
    project.write_policy().write_spec()
    assert [run("--trials", "trials.db").exit_code for _ in range(2)] == [0, 0]
    assert len(provider.requests) == 90


def test_grader_and_gold_edits_run_no_trials_and_an_input_edit_runs_k(project, provider, run):
    project.write_policy().write_spec(40).store_trials()
    tasks = build_tasks(40)
    tasks[0]["gold"] = {"queue": "other"}
    project.write_spec(tasks=tasks, graders=[{"kind": "jsonSubset"}])
    assert run().get_row()["failed"] == 3
    assert provider.requests == []
    tasks[1]["vars"]["prompt"] = "reworded"
    project.write_spec(tasks=tasks)
    run()
    assert [request.prompt for request in provider.requests] == ["reworded"] * 3


def test_every_case_runs_before_any_repeat_and_challengers_run_last(project, provider, run):
    project.write_policy(challengers=["acme/tiny"], alternates=["acme/other"]).write_spec(4, k=2)
    run(*SERIAL)
    expected_order = [
        (model, case_number) for model in (MODEL, "acme/other", "acme/tiny") for case_number in [0, 1, 2, 3] * 2
    ]
    assert [(request.model, parse_case_number(request)) for request in provider.requests] == expected_order


@pytest.mark.parametrize(
    ("flags", "expected_call_counts"),
    [
        (["--fresh"], {MODEL: 90}),
        (["--k", "4"], {MODEL: 30}),
        (["--fresh", "--k", "1"], {MODEL: 30}),
        (["--model", "acme/new", "--model", "acme/new"], {"acme/new": 90}),
        (["--expiring-within", "9"], {}),
        (["--expiring-within", "10"], {MODEL: 90}),
    ],
)
def test_flags_select_the_trials_to_run(project, provider, run, flags, expected_call_counts):
    project.write_policy().write_spec().store_trials(age=80)
    assert run(*flags).exit_code == 0
    assert Counter(request.model for request in provider.requests) == expected_call_counts


def test_expiring_within_excludes_trials_from_today(project, provider, run):
    project.write_policy(max_age_days=7).write_spec().store_trials(age=1)
    assert [run("--expiring-within", "30").exit_code for _ in range(2)] == [0, 0]
    assert len(provider.requests) == 90


def test_known_failing_cases_are_run(project, provider, run):
    tasks = build_tasks(31)
    tasks[30]["known_failing"] = {"reason": "hard", "expires": get_day(10)}
    project.write_policy().write_spec(tasks=tasks)
    provider.script = lambda request: WRONG if parse_case_number(request) == 30 else CORRECT
    assert run().exit_code == 0
    assert len(provider.requests) == 93


def test_trials_without_a_cost_are_not_rerun(project, provider, run):
    project.write_policy().write_spec(graders=[{"kind": "jsonSubset"}, {"kind": "costAtMost", "maxUsd": 1}])
    provider.script = lambda request: build_completion(cost=None)
    assert [run().get_codes() for _ in range(2)] == [["usage_missing"]] * 2
    project.write_policy(priceIn=1, priceOut=10)
    assert run().get_row()["mean_cost_usd"] == pytest.approx(0.0002)
    assert len(provider.requests) == 90


def test_a_spec_with_too_few_cases_warns_and_still_runs(project, provider, run):
    project.write_policy().write_spec(5)
    result = run()
    assert result.stderr.startswith("warning: triage: 5 cases cannot clear a floor of 85.0%, even if all pass: add 17")
    assert result.get_codes() == ["insufficient_evidence"]
    assert len(provider.requests) == 15


@pytest.mark.parametrize(
    ("spec_settings", "expected_warning"),
    [
        ({"slices": [{"group_by": "tags.language", "values": ["fr"]}]}, "the slice tags.language=fr is empty"),
        ({"slices": [{"group_by": "tags.language"}]}, "tags.language=de, 5 cases cannot clear a floor of 85.0%"),
        (
            {"precision": [{"field": "queue", "class": "billing", "minimum": 0.95}]},
            "30 cases cannot clear a floor of 95",
        ),
    ],
)
@pytest.mark.parametrize("flags", [["--dry-run"], ["--max-calls", 0]])
def test_a_slice_that_cannot_clear_its_floor_warns_before_any_cost(
    project, run, spec_settings, expected_warning, flags
):
    tasks = [task | {"tags": {"language": "de" if index < 5 else "en"}} for index, task in enumerate(build_tasks(30))]
    project.write_policy().write_spec(tasks=tasks, **spec_settings)
    stderr = run(*flags).stderr
    assert expected_warning in stderr.splitlines()[0]
    assert stderr.count("warning:") == 1


def test_early_stop_skips_two_thirds_of_a_failing_models_calls_and_all_on_rerun(project, provider, run):
    project.write_policy().write_spec(200)
    rng = random.Random(1)
    provider.script = lambda request: CORRECT if rng.random() < 0.6 else WRONG
    result = run()
    call_count = len(provider.requests)
    assert call_count <= 600 / 3
    assert "below_floor" in result.get_codes()
    assert "stopped early" in result.stderr
    assert project.run_gate("run").exit_code == 1
    assert len(provider.requests) == call_count
    assert run("--no-early-stop").get_row()["trials"] == 600


@settings(max_examples=25)
@given(
    failures=st.sets(st.tuples(st.integers(0, 9), st.integers(0, 1)), max_size=8),
    stored_failures=st.none() | st.sets(st.sampled_from([f"t{i}" for i in range(10)]), max_size=3),
    floor=st.sampled_from([0.3, 0.5, 0.6]),
    flags=st.sampled_from([(), ("--fresh",)]),
)
def test_early_stop_never_changes_a_verdict(failures, stored_failures, floor, flags):
    def run_and_get_exit_code(*extra_flags):
        call_counts = Counter()

        def script(request):
            call_counts[case_number := parse_case_number(request)] += 1
            return WRONG if (case_number, call_counts[case_number] - 1) in failures else CORRECT

        with tempfile.TemporaryDirectory() as directory, MockProvider(script) as provider:
            project = UserProject(directory).write_policy(minimum_quality=floor).write_spec(10, k=2)
            if stored_failures is not None:
                project.store_trials(k=1, wrong=stored_failures, age=1)
            return project.run_gate("run", *SERIAL, *flags, *extra_flags, env=provider.env).exit_code

    assert run_and_get_exit_code() == run_and_get_exit_code("--no-early-stop")


@pytest.mark.parametrize("limit_flags", [("--max-calls", "20"), ("--max-usd", "0.02")])
def test_a_limit_stops_the_run_and_the_next_run_resumes(project, provider, run, limit_flags):
    project.write_policy().write_spec()
    result = run(*limit_flags)
    assert result.get_codes() == ["incomplete_evidence"]
    assert len(provider.requests) == 20
    assert len(read_trials(project)) == 20
    assert limit_flags[0] in result.get_findings("warning", "incomplete_evidence")[0]["message"]
    assert run().exit_code == 0
    assert len(provider.requests) == 90


def test_retries_count_toward_max_calls(project, provider, run):
    project.write_policy().write_spec()
    provider.script = lambda request: build_error(500) if request.number % 2 else CORRECT
    run("--max-calls", "11")
    assert len(provider.requests) == 11


def test_max_usd_stops_at_the_first_response_without_a_cost_unless_a_price_is_set(project, provider, run):
    project.write_policy().write_spec()
    provider.script = lambda request: build_completion(cost=None)
    assert "has no price" in run("--max-usd", "5").stderr
    assert len(provider.requests) == 1
    project.write_policy(priceIn=10, priceOut=0)
    run("--max-usd", "0.01")
    assert len(provider.requests) == 11


@pytest.mark.parametrize("renewal_flags", [("--fresh",), ("--expiring-within", "30")])
def test_existing_trials_do_not_mask_an_incomplete_renewal(project, provider, run, renewal_flags):
    project.write_policy().write_spec().store_trials(age=80)
    assert run(*renewal_flags, "--max-calls", "5").get_codes() == ["incomplete_evidence"]
    provider.script = lambda request: build_error(400) if parse_case_number(request) == 7 else CORRECT
    assert run(*renewal_flags).get_codes() == ["provider_unavailable"]


def test_a_dry_run_needs_no_api_key_and_writes_nothing(project):
    project.write_policy(priceIn=1, priceOut=2, challengers=["acme/tiny"]).write_spec(100, params={"max_tokens": 50})
    plan = project.run_gate("run", "--dry-run", "--format", "json").json
    priced_model, unpriced_model = plan["models"]
    assert plan["calls"] == 600
    assert plan["cost_usd"] is None
    assert unpriced_model["cost_usd"] is None
    assert priced_model["must_pass"] == 92
    assert priced_model["cost_usd"] == pytest.approx(300 * (10 + 50 * 2) / 1e6, rel=0.05)
    assert "300 calls, about $0.033; 92 of 100 cases must pass" in project.run_gate("run", "--dry-run").stdout
    assert not (project.path / "eval/trials").exists()


def test_a_dry_run_estimates_cost_from_stored_trials(project):
    project.write_policy().write_spec().store_trials(cost_usd=0.01).write_spec(system="A new prompt")
    assert project.run_gate("run", "--dry-run", "--format", "json").json["cost_usd"] == pytest.approx(0.9)


@pytest.mark.parametrize(
    "flags",
    [
        "--k=0",
        "--concurrency=0",
        "--max-usd=nan",
        "--max-calls=-1",
        "--model=",
        "--mode=x",
        "--exec=true",
        "--timeout=0",
    ],
)
def test_invalid_flags_exit_2_without_provider_calls(project, provider, run, flags):
    project.write_policy().write_spec()
    assert run(flags).exit_code == 2
    assert provider.requests == []


@pytest.mark.parametrize("command", [("run",), ("run", "--fresh"), ("check", "--live")])
@pytest.mark.parametrize("day_offset", [-100, 0, 100])
def test_as_of_is_rejected_before_any_call(project, provider, command, day_offset):
    result = project.write_policy().write_spec().run_gate(*command, "--as-of", get_day(day_offset), env=provider.env)
    assert result.exit_code == 2
    assert "Omit --as-of" in result.stderr
    assert provider.requests == []
    assert not (project.path / "eval/trials").exists()


def test_as_of_raises_input_error_in_python(project, provider):
    project.write_policy().write_spec()
    with pytest.raises(InputError, match="false date"):
        gate.run(MODE, directory=project.path, as_of=date.fromisoformat(get_day(1)), env=provider.env)


def test_a_dry_run_accepts_as_of(project):
    project.write_policy().write_spec().store_trials()
    assert project.run_gate("run", "--dry-run", "--format", "json", "--as-of", get_day(91)).json["calls"] == 90


@pytest.mark.parametrize("fault", sorted(INCONCLUSIVE_FAULTS - {"crashed_on_response"}))
def test_inconclusive_trials_are_not_rerun_and_the_k_of_their_remedy_outweighs_them(project, provider, run, fault):
    project.write_policy().write_spec().store_trials(
        answer=lambda case_id, _: {"fault": fault, "output": CORRECT} if case_id in ("t0", "t1") else CORRECT
    )
    [finding] = run().get_findings()
    assert finding["code"] == "inconclusive"
    assert provider.requests == []
    k = int(re.search(r"--k (\d+)", finding["remedy"])[1])
    assert run("--k", k).exit_code == 0
    assert len(provider.requests) == 30 * (k - 3)


def test_inconclusive_answers_do_not_abort_the_run(project, provider, run):
    project.write_policy().write_spec()
    provider.script = lambda request: build_completion(finish="unheard_of")
    assert [run().get_codes() for _ in range(2)] == [["inconclusive"]] * 2
    assert len(provider.requests) == 90


@pytest.mark.parametrize("recording", [{}, {"output": CORRECT}])
def test_answers_that_await_a_label_are_not_rerun(project, provider, run, recording):
    tasks = [task | recording for task in build_tasks(30)]
    project.write_policy().write_spec(k=1, tasks=tasks, graders=[{"kind": "human"}])
    assert [run().get_codes() for _ in range(2)] == [["label_missing"]] * 2
    assert len(provider.requests) == (0 if recording else 30)


def write_recorded_spec(project, output=CORRECT, recording=(), **settings):
    tasks = [task | {"output": output} | dict(recording) for task in build_tasks(30)]
    return project.write_spec(tasks=tasks, **settings)


def test_a_live_check_measures_a_model_that_replaces_the_recorded_one(project, provider):
    write_recorded_spec(project.write_policy(), k=1).commit()
    project.write_policy(model="acme/new")
    result = project.run_check("--base", "HEAD", "--live", env=provider.env)
    assert Counter(request.model for request in provider.requests) == {"acme/new": 30}
    assert result.get_row("acme/new")["eligible"] is True


@pytest.mark.parametrize(("old_output", "k"), [(CORRECT, 1), (CORRECT, 3), (WRONG, 3)])
def test_a_live_check_runs_exactly_the_trials_that_new_recordings_cannot_supply(project, provider, old_output, k):
    write_recorded_spec(project.write_policy(), old_output, k=k).commit()
    write_recorded_spec(project, old_output, k=k, system="A new prompt")
    assert project.run_check("--base", "HEAD", "--live", env=provider.env).get_codes() == ["stale_evidence"]
    assert len(provider.requests) == 30 * (k - 1)
    write_recorded_spec(project, recording={"recorded_at": get_day()}, k=k, system="A new prompt")
    assert project.run_check("--base", "HEAD").exit_code == 0


def test_a_live_check_runs_no_trials_for_inherited_modes(project, provider):
    modes = {MODE: build_mode(), "labels": build_mode(), "search": build_mode(watch=["app.py"])}
    project.write("app.py", "")
    project.write("routes.json", {"modes": modes})
    project.write_spec().write_spec(mode="labels").write_spec(mode="search", runner="external")
    project.store_trials(age=100).commit()
    result = project.run_check("--base", "HEAD", "--live", env=provider.env)
    assert [len(project.list_trial_files(mode_name)) for mode_name in modes] == [1, 1, 0]
    assert len(read_trials(project)) == 90
    assert len(read_trials(project, "labels")) == 90
    assert len(provider.requests) == 90
    assert "90 calls, $0.090" in result.stderr
    [blocker] = result.get_findings()
    assert blocker["mode"] == "search"
    assert blocker["code"] == "no_evidence"


@pytest.mark.parametrize("output_format", ["text", "json", "markdown"])
def test_dry_run_output_escapes_workflow_commands(project, output_format):
    project.write_policy(model="acme/##[error]x").write_spec()
    stdout = project.run_gate("run", "--dry-run", "--format", output_format).stdout
    assert "acme/" in stdout
    assert "##[" not in stdout
