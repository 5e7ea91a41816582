"""The behavior that every adapter shares."""

import json
import sys

import pytest

from adapters.common.settings import Route, Settings
from tests.adapters.drivers import HermesDriver, LiteLlmDriver, OpenClawDriver
from tests.support.adapters import HOST_MODEL, REFUSED_MODE, reserve_closed_url
from tests.support.project import GATE, MODE, MODEL, ROOT
from tests.support.provider import DISCONNECT, MockProvider, RawResponse
from tests.support.service import run_service

ROUTE = {"mode": MODE, "attributes": {"stakes": "low", "rows": 3, "single_row": False, "human_reviewed": True}}
ROUTES = {HOST_MODEL: ROUTE}


@pytest.fixture(params=[HermesDriver, LiteLlmDriver, OpenClawDriver])
def create_driver(request):
    return request.param


@pytest.fixture(params=["url", "command"])
def connection(request, gated_project, service_url):
    command = [GATE, "route", "--lock", str(gated_project.path / "routes.lock.json")]
    return {"url": f"{service_url}/"} if request.param == "url" else {"command": command}


def test_the_gate_decides_from_the_routes_attributes(create_driver, connection):
    routes = {**ROUTES, "risky": {"mode": MODE, "attributes": {"stakes": "high"}}}
    driver = create_driver(routes=routes | {"typo": {"mode": MODE, "attributes": {"stake": "low"}}}, **connection)
    assert driver.run_call().model == MODEL
    assert "(constraint_violation)" in driver.run_call("risky").refusal
    assert "stake" in driver.run_call("typo").refusal
    assert [record["reason"] for record in driver.decisions] == ["eligible", "constraint_violation", "gate_unavailable"]


@pytest.mark.parametrize(
    ("on_refusal", "mode", "expected_model", "logged_action"),
    [
        ("block", MODE, MODEL, "serve"),
        ("block", REFUSED_MODE, None, "block"),
        ("keep_host_model", MODE, MODEL, "serve"),
        ("keep_host_model", REFUSED_MODE, HOST_MODEL, "keep_host_model"),
        ("monitor", MODE, HOST_MODEL, "serve"),
        ("monitor", REFUSED_MODE, HOST_MODEL, "block"),
    ],
)
def test_on_refusal_selects_the_action(create_driver, service_url, on_refusal, mode, expected_model, logged_action):
    driver = create_driver(url=service_url, on_refusal=on_refusal, routes={HOST_MODEL: ROUTE | {"mode": mode}})
    assert driver.run_call().model == expected_model
    (record,) = driver.decisions
    assert record["action"] == logged_action
    assert record["enforced"] is (on_refusal != "monitor")
    assert record["mode"] == mode


@pytest.mark.parametrize(
    ("settings", "expected_model"),
    [
        ({"routes": {"other": ROUTE}}, None),
        ({"routes": {"*": ROUTE}}, MODEL),
        ({"routes": {"*": ROUTE}, "ungated": ["constructor"]}, "host"),
        ({"routes": {"constructor": ROUTE}, "ungated": ["*"]}, MODEL),
        ({"ungated": ["*"]}, "host"),
    ],
)
def test_a_name_is_refused_unless_it_is_routed_or_ungated(create_driver, service_url, settings, expected_model):
    driver = create_driver(url=service_url, **settings)
    result = driver.run_call("constructor")  # also a property of every JavaScript object
    if expected_model == "host":
        assert result.model in (HOST_MODEL, "constructor")
        assert driver.decisions == []
    else:
        assert result.model == expected_model
        assert driver.decisions[0]["reason"] == ("eligible" if expected_model else "unmapped")


@pytest.mark.parametrize(
    "reply", [DISCONNECT, RawResponse(503), RawResponse(200, b"<html>"), RawResponse(200, {"model": 1}), None]
)
def test_a_reply_that_is_no_decision_is_a_refusal(create_driver, reply):
    with MockProvider(lambda request: reply or (gate.closing.wait() and DISCONNECT)) as gate:
        driver = create_driver(url=gate.url, routes=ROUTES, timeout_seconds=10 if reply else 0.1)
        assert "(gate_unavailable)" in driver.run_call().refusal


def test_a_redirect_is_not_followed(create_driver, provider):
    with MockProvider(lambda request: RawResponse(307, headers={"Location": provider.url})) as gate:
        assert "answered 307" in create_driver(url=gate.url, routes=ROUTES).run_call().refusal
    assert provider.requests == []


def test_an_unreachable_gate_follows_on_refusal(create_driver):
    with reserve_closed_url() as url:
        assert "(gate_unavailable)" in create_driver(url=url, routes=ROUTES).run_call().refusal
        assert create_driver(url=url, routes=ROUTES, on_refusal="keep_host_model").run_call().model == HOST_MODEL


@pytest.mark.parametrize(
    ("command", "timeout_seconds", "expected_message"),
    [
        (["no-such-program"], 10, "cannot be run"),
        ([GATE, "route", "--lock", "missing.json"], 30, "exited 2"),
        ([sys.executable, "-c", "raise ImportError('no click')"], 10, "no click"),
        ([sys.executable, "-c", "import time; time.sleep(60)"], 0.1, "did not finish in 0.1 seconds"),
    ],
)
def test_a_failing_command_is_a_refusal(create_driver, command, timeout_seconds, expected_message):
    driver = create_driver(command=command, timeout_seconds=timeout_seconds, routes=ROUTES)
    assert expected_message in driver.run_call().refusal


@pytest.mark.parametrize(
    ("token", "expected_message"), [("", "APP_TOKEN"), ("secret\nvalue", "APP_TOKEN"), ("secret", "answered 401")]
)
def test_a_bad_token_is_a_refusal_that_omits_it(create_driver, service_url, monkeypatch, token, expected_message):
    monkeypatch.setenv("APP_TOKEN", token)
    driver = create_driver(url=service_url, token_env="APP_TOKEN", routes=ROUTES)
    assert expected_message in driver.run_call().refusal
    assert "secret" not in "".join(driver.lines)


def test_a_route_must_name_the_modes_endpoint(create_driver, project):
    project.write_policy(endpoint="eu").write_spec().store_trials()
    with run_service(project.path) as service:
        driver = create_driver(url=service.url, routes={**ROUTES, "eu": ROUTE | {"endpoint": "eu"}})
        assert "(endpoint_mismatch)" in driver.run_call().refusal
        assert driver.run_call("eu").model == MODEL


def test_one_model_serves_a_whole_turn(create_driver, project):
    project.write_policy(alternates=["acme/other"]).write_spec().store_trials().store_trials("acme/other")
    turns = [f"turn {index}" for index in range(40)]
    with run_service(project.path) as service:
        models = [call.model for call in create_driver(url=service.url, routes=ROUTES).run_calls(HOST_MODEL, turns * 2)]
    assert models[:40] == models[40:]
    assert set(models) == {MODEL, "acme/other"}


def test_every_adapter_has_the_same_documented_settings():
    schema = json.loads((ROOT / "adapters/openclaw/openclaw.plugin.json").read_text())["configSchema"]["properties"]
    assert schema.keys() == Settings.model_fields.keys()
    assert schema["routes"]["additionalProperties"]["properties"].keys() == {*Route.model_fields, "provider"}
    page = (ROOT / "docs/adapters.md").read_text()
    assert [key for key in (*schema, *Route.model_fields) if f"| `{key}` |" not in page] == []
