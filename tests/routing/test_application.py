"""What a long-running application needs of a `Router`: SDK arguments, cost, warnings, reloading and refusals."""

import inspect
import re
import shlex
import time

import pytest
from openai.resources.chat import Completions

from gate import InputError, Router
from gate.routing.decision import OPENAI_KEYWORDS
from tests.routing.test_router import OTHER_MODEL, export_lock_file
from tests.support.project import MODE, MODEL, get_day
from tests.support.service import run_service

DAY_SECONDS = 86_400


class Clock:
    def __init__(self):
        self.timestamp = time.time()

    def __call__(self):
        return self.timestamp


def test_openai_arguments_put_what_the_sdk_lacks_under_extra_body(project):
    project.write_policy(provider={"only": ["a"]}).write_spec(params={"temperature": 0, "stop": ["x"], "top_k": 5})
    router = Router.load(export_lock_file(project.store_trials(provider="a")))
    router.route(MODE).openai_arguments()["stop"].append("y")
    assert router.route(MODE).openai_arguments() == {
        "model": MODEL,
        "temperature": 0,
        "stop": ["x"],
        "extra_body": {"provider": {"only": ["a"]}, "top_k": 5},
    }


def test_openai_arguments_without_params_or_a_pin_have_only_the_model(approved_project):
    router = Router.load(export_lock_file(approved_project))
    assert router.route(MODE).openai_arguments() == {"model": MODEL}
    with pytest.raises(LookupError, match="no mode"):
        router.route("nothing").openai_arguments()


def test_the_sdk_accepts_every_top_level_keyword():
    assert set(inspect.signature(Completions.create).parameters) >= OPENAI_KEYWORDS


@pytest.mark.parametrize(
    ("settings", "costs", "expected_models"),
    [
        ({"prefer": "cost"}, (0.05, 0.001), {OTHER_MODEL}),
        ({"prefer": "cost"}, (0.001, 0.05), {MODEL}),
        ({"prefer": "cost"}, (None, 0.05), {OTHER_MODEL}),
        ({"prefer": "cost"}, (0.001, 0.001), {MODEL, OTHER_MODEL}),
        ({"prefer": "cost"}, (None, None), {MODEL, OTHER_MODEL}),
        ({"prefer": "cost", "billing": "subscription"}, (0.05, 0.001), {MODEL, OTHER_MODEL}),
        ({}, (0.05, 0.001), {MODEL, OTHER_MODEL}),
    ],
)
def test_prefer_cost_serves_the_cheapest_eligible_model(project, settings, costs, expected_models):
    project.write_policy(alternates=[OTHER_MODEL], **settings).write_spec()
    project.store_trials(cost_usd=costs[0]).store_trials(OTHER_MODEL, cost_usd=costs[1])
    for router in (Router.load(project.path), Router.load(export_lock_file(project))):
        assert {router.route(MODE, seed=seed).model for seed in range(20)} == expected_models
    with run_service(project.path) as service:
        assert {service.get_route(seed=seed)["model"] for seed in range(20)} == expected_models


def test_prefer_cost_skips_a_cheaper_model_that_misses_the_request_limits(project):
    project.write_policy(alternates=[OTHER_MODEL], prefer="cost").write_spec()
    project.store_trials(cost_usd=0.001, latency_ms=900.0).store_trials(OTHER_MODEL, cost_usd=0.05)
    assert Router.load(project.path).route(MODE, max_latency_ms=500).model == OTHER_MODEL


def test_a_router_warns_once_a_day_from_14_days_before_it_refuses(project, caplog):
    project.write_policy(max_age_days=13, serve_grace_days=2).write_spec().store_trials()
    clock, warning_counts = Clock(), []
    router = Router.load(export_lock_file(project), clock=clock)
    for _ in range(4):
        for rows in (1, 2):
            assert router.route(MODE, rows=rows)
        warning_counts.append(len(caplog.records))
        clock.timestamp += DAY_SECONDS
    assert warning_counts == [0, 0, 1, 2]
    assert caplog.records[0].name == "gate.router"
    assert f"refuses {MODE} from {get_day(16)}" in caplog.messages[0]


def test_the_command_in_the_expiry_warning_removes_it(project, provider, caplog):
    Router.load(export_lock_file(project.write_policy().write_spec().store_trials(age=80)))
    (message,) = caplog.messages
    command = shlex.split(re.search("`gate (.*?)`", message)[1])
    assert project.run_gate(*command, env=provider.env).exit_code == 0
    Router.load(export_lock_file(project))
    assert caplog.messages == [message]


def test_reload_reads_a_changed_lock_file_and_keeps_the_routes_if_it_is_invalid(project, monkeypatch):
    lock_path = export_lock_file(project.write_policy().write_spec())
    monkeypatch.chdir(project.path)
    router = Router.load(lock_path.name)
    monkeypatch.chdir(project.path.parent)
    assert router.reload() is False
    export_lock_file(project.store_trials())
    assert not router.route(MODE)
    assert router.reload() is True
    lock_path.write_text("{")
    with pytest.raises(InputError, match="not a lock file"):
        router.reload()
    assert router.route(MODE).model == MODEL


def test_reload_seconds_reloads_on_schedule_and_logs_a_failure(project, caplog):
    lock_path, clock = export_lock_file(project.write_policy().write_spec()), Clock()
    router = Router.load(lock_path, clock=clock, reload_seconds=60)
    export_lock_file(project.store_trials())
    clock.timestamp += 59
    assert not router.route(MODE)
    clock.timestamp += 2
    assert router.route(MODE)
    lock_path.unlink()
    clock.timestamp += 61
    assert router.route(MODE)
    assert router.route(MODE)
    (message,) = caplog.messages
    assert "cannot reload" in message


@pytest.mark.parametrize("seconds", [-1, "60", float("nan")])
def test_an_invalid_reload_interval_raises_input_error(approved_project, seconds):
    with pytest.raises(InputError, match="reload_seconds"):
        Router.load(approved_project.path, reload_seconds=seconds)


def test_a_refusal_after_expiry_names_the_dates_the_cause_and_the_next_step(approved_project):
    clock = Clock()
    router = Router.load(export_lock_file(approved_project), clock=clock)
    clock.timestamp += 100 * DAY_SECONDS
    assert router.route(MODE).message == (
        f"No model may serve {MODE} on {get_day(100)}: the evidence for {MODEL} expired after {get_day(90)} "
        f"(stale_evidence). Measure it with `gate run --mode {MODE}`. "
        "If you route from a lock file, then run `gate export` and deploy the file."
    )


def test_the_next_step_of_a_refusal_follows_its_cause(approved_project):
    message = Router.load(approved_project.path).route(MODE, max_latency_ms=1).message
    assert "does not meet the request's limits (over_budget). Relax" in message
    approved_project.store_trials(wrong=[f"t{i}" for i in range(30)])
    assert f"`gate explain {MODE}`" in Router.load(approved_project.path).route(MODE).message


def test_a_refusal_by_a_service_without_a_policy_asks_for_outcomes(project):
    with run_service(project.path) as service:
        assert "none has evidence. Post more outcomes" in service.get_route()["message"]
