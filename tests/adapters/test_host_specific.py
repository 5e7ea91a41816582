"""The behavior that is specific to one adapter."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from adapters.common.settings import Settings, SettingsError
from tests.adapters.drivers import HermesDriver, LiteLlmDriver, OpenClawDriver
from tests.adapters.test_contract import ROUTE, ROUTES
from tests.support.adapters import HOST_MODEL, PIN, REFUSED_MODE
from tests.support.project import MODEL


@pytest.mark.parametrize(
    ("section", "expected_message"),
    [
        (None, "exactly one of `url` and `command`"),
        ({"url": "http://127.0.0.1", "command": ["gate"]}, "exactly one of"),
        ({"url": "http://user:secret@127.0.0.1"}, "adapter.url"),
        ({"command": ["gate"], "token": "secret"}, "adapter.token"),
        ({"command": ["gate"], "on_refusal": "allow"}, "'keep_host_model'"),
        ({"command": ["gate"], "routes": {"a": {"mod": "b"}}}, "adapter.routes.a.mode"),
        ({"command": ["gate"], "routes": {"a": {"mode": "b"}}, "ungated": ["a"]}, "'a' is in both"),
    ],
)
def test_invalid_settings_name_the_key_and_not_its_value(section, expected_message):
    with pytest.raises(SettingsError, match=expected_message) as error:
        Settings.parse_section(section, "adapter")
    assert "secret" not in str(error.value)


@pytest.mark.parametrize("create_driver", [HermesDriver, LiteLlmDriver])
def test_the_pin_replaces_the_hosts_and_no_field_selects_another_model(create_driver, service_url):
    extra_body = {"provider": {"only": ["other"], "zdr": True}, "model": "a", "models": ["b"], "tag": 1}
    result = create_driver(url=service_url, routes=ROUTES).run_call(request={"extra_body": extra_body})
    assert result.request["extra_body"] == {"provider": PIN | {"zdr": True}, "tag": 1}


@pytest.mark.parametrize(
    ("create_driver", "context"),
    [(HermesDriver, {"session_id": "cron_a_1_20270108_093000"}), (OpenClawDriver, {"jobId": "a_1"})],
)
def test_a_jobs_route_takes_precedence(create_driver, service_url, context):
    driver = create_driver(url=service_url, routes={HOST_MODEL: {"mode": REFUSED_MODE}, "job:a_1": ROUTE})
    assert driver.run_call(**context).model == MODEL
    assert driver.run_call().model is None


@pytest.mark.parametrize(
    ("context", "reason"),
    [
        ({"base_url": "http://127.0.0.1:2/v1"}, "endpoint_mismatch"),
        ({"api_mode": "bedrock_converse"}, "unsupported_api"),
    ],
)
def test_hermes_refuses_a_destination_that_it_cannot_control(service_url, context, reason):
    assert f"({reason})" in HermesDriver(url=service_url, routes=ROUTES).run_call(**context).refusal


def test_hermes_gets_a_logged_refusal_in_place_of_an_exception(service_url):
    driver = HermesDriver(url=service_url, routes=ROUTES, on_refusal="monitor")
    assert "(adapter_error)" in driver.run_call(session_id=None).refusal
    (record,) = driver.decisions
    assert record["reason"] == "adapter_error"
    assert record["action"] == "block"


def test_hermes_blocks_a_turn_that_cannot_be_logged(service_url):
    driver = HermesDriver(url=service_url, routes=ROUTES)
    driver.lines = SimpleNamespace(append=Mock(side_effect=OSError("No space left on device")))
    assert "No space left on device" in driver.run_call().refusal


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        ({"agents": {}}, "pin_mismatch"),
        ({"agents": {"defaults": {"params": {"extraBody": {"provider": PIN | {"zdr": True}}}}}}, "eligible"),
        ({"agents": {"defaults": {"params": {"extra_body": {"provider": PIN | {"only": ["a"]}}}}}}, "pin_mismatch"),
        ({"agents": {"defaults": {"params": {"extra_body": {"provider": PIN, "models": ["a"]}}}}}, "unapproved_model"),
        ({"agents": {"entries": {HOST_MODEL: {"params": {"extra_body": {"provider": PIN}}}}}}, "eligible"),
        ({"models": {"providers": {"measured": {"api": "anthropic-messages"}}}}, "unsupported_api"),
    ],
)
def test_openclaw_serves_only_if_its_configuration_sends_the_pin(service_url, config, reason):
    driver = OpenClawDriver(url=service_url, routes=ROUTES)
    driver.config |= config
    assert driver.run_call().model == (MODEL if reason == "eligible" else None)
    assert driver.decisions[0]["reason"] == reason


def test_openclaw_blocks_a_session_that_is_locked_to_another_model(service_url):
    driver = OpenClawDriver(url=service_url, routes=ROUTES)
    assert "(unapproved_model)" in driver.run_call(isLocked=True).refusal
    assert driver.run_call(isLocked=True, modelId=MODEL).model == MODEL


def test_openclaw_reports_a_missing_permission(service_url):
    driver = OpenClawDriver(url=service_url, routes=ROUTES)
    driver.run_calls(HOST_MODEL, [])
    assert driver.output["errors"] == []
    del driver.config["plugins"]
    driver.run_calls(HOST_MODEL, [])
    assert "allowConversationAccess" in driver.output["errors"][0]
