"""The LiteLLM adapter sends the measured request, and lets a call leave only if it is approved or ungated."""

from types import SimpleNamespace

import pytest

from adapters.common.settings import SettingsError
from adapters.litellm.deployments import LiteLlmSettings, validate_deployments
from tests.adapters.drivers import BASE_URL, LiteLlmDriver
from tests.adapters.test_contract import ROUTE, ROUTES
from tests.support.adapters import HOST_MODEL, PARAMS, PIN, reserve_closed_url
from tests.support.project import GATE, MODEL, ROOT
from tests.support.service import run_service


def test_the_adapter_applies_the_measured_params(service_url):
    request = {"temperature": 2, "extra_body": {"top_k": 99}, "provider": "other", "models": ["b"], "stream": True}
    sent = LiteLlmDriver(url=service_url, routes=ROUTES).run_call(request=request).request
    litellm_keys = {"metadata", "litellm_call_id", "disable_fallbacks"}
    assert sent.keys() == {"model", "messages", "stream", "extra_body", *PARAMS, *litellm_keys}
    assert PARAMS.items() <= sent.items()
    assert sent["extra_body"] == {"provider": PIN}


def test_the_adapter_sends_only_the_measured_token_limit(project):
    project.write_policy().write_spec(params={"max_tokens": 16}).store_trials()
    with run_service(project.path) as service:
        sent = LiteLlmDriver(url=service.url, routes=ROUTES).run_call(request={"max_completion_tokens": 999}).request
    assert sent["max_tokens"] == 16
    assert "max_completion_tokens" not in sent


@pytest.mark.parametrize(("on_refusal", "expected_model"), [("block", None), ("keep_host_model", "acme/fallback")])
def test_a_fallback_is_a_refusal(service_url, on_refusal, expected_model):
    driver = LiteLlmDriver(url=service_url, routes=ROUTES, on_refusal=on_refusal)
    assert driver.run_call(deployment="acme/fallback").model == expected_model
    assert [record["reason"] for record in driver.decisions] == ["eligible", "unapproved_model"]


def test_the_adapter_ignores_a_decision_in_the_clients_metadata(service_url):
    metadata = {"model_eval_gate_decision": {"model": HOST_MODEL, "params": {"temperature": 2}}}
    result = LiteLlmDriver(url=service_url, ungated=["*"]).run_call(request={"metadata": metadata})
    assert "temperature" not in result.request


def test_the_adapter_answers_503_only_if_the_gate_is_unavailable(service_url):
    assert LiteLlmDriver(url=service_url, routes=ROUTES).run_call(call_type="aresponses").refusal.endswith("HTTP 403")
    with reserve_closed_url() as url:
        assert LiteLlmDriver(url=url, routes=ROUTES).run_call().refusal.endswith("HTTP 503")


@pytest.mark.parametrize(("name", "reason"), [(HOST_MODEL, "missing_decision"), (MODEL, "unmapped"), ("chat", None)])
@pytest.mark.parametrize("on_refusal", ["block", "keep_host_model", "monitor"])
def test_a_call_that_skips_the_first_hook_is_refused_unless_ungated(service_url, name, reason, on_refusal):
    driver = LiteLlmDriver(url=service_url, routes=ROUTES, ungated=["chat"], on_refusal=on_refusal)
    assert driver.run_call(name, is_queued=True).model == (None if reason and on_refusal == "block" else name)
    assert [record["reason"] for record in driver.decisions] == ([reason] if reason else [])


@pytest.mark.parametrize("ungated", ["*", "chat"])
@pytest.mark.parametrize("deployment", [HOST_MODEL, "alias_target"])
@pytest.mark.parametrize("metadata", [{}, {"deployment_model_name": "chat", "model_group": "chat"}])
def test_an_ungated_name_reaches_no_deployment_of_a_route(service_url, ungated, deployment, metadata):
    driver = LiteLlmDriver(url=service_url, routes=ROUTES | {"alias": ROUTE}, ungated=[ungated])
    driver.group_aliases = {"alias": {"model": "alias_target", "hidden": True}}
    result = driver.run_call("chat", deployment=deployment, request={"litellm_metadata": metadata})
    assert "(missing_decision)" in result.refusal


def test_an_ungated_name_reaches_a_wildcard_deployment(service_url):
    driver = LiteLlmDriver(url=service_url, routes=ROUTES, ungated=["acme/chat"])
    assert driver.run_call("acme/chat", deployment="acme/*").model == "acme/*"


@pytest.mark.parametrize(("name", "call_type"), [(None, "acreate_batch"), ("chat", "pass_through_endpoint")])
def test_a_call_with_no_deployment_is_named_by_its_api(service_url, name, call_type):
    result = LiteLlmDriver(url=service_url, ungated=["chat"]).run_call(name, call_type=call_type)
    assert f"'api:{call_type}' has no mode" in result.refusal
    assert (
        LiteLlmDriver(url=service_url, ungated=["chat", f"api:{call_type}"]).run_call(name, call_type=call_type).request
    )


def test_only_tool_calls_and_the_proxys_health_checks_are_exempt(service_url):
    driver, account = LiteLlmDriver(url=service_url), {"team_id": "litellm-internal-health-check"}
    assert driver.run_call(None, call_type="call_mcp_tool").request
    assert driver.run_call(
        is_queued=True, request={"metadata": {"user_api_key_auth": SimpleNamespace(**account)}}
    ).model
    assert driver.run_call(is_queued=True, request={"metadata": {"user_api_key_auth": account}}).model is None


@pytest.mark.parametrize(
    ("params", "reason"),
    [
        ({"model": f"openai/{MODEL}"}, "eligible"),
        ({"model": MODEL, "custom_llm_provider": "openai"}, "eligible"),
        ({"model": "azure/listed"}, "eligible"),
        ({"api_base": f"{BASE_URL}/"}, "eligible"),
        ({"model": "azure/unlisted"}, "unapproved_model"),
        ({"model": MODEL}, "unapproved_model"),  # LiteLLM reads the first segment as the provider
        ({"model": f"openrouter/{HOST_MODEL}"}, "unapproved_model"),
        ({"model": f"aliased/{MODEL}"}, "unapproved_model"),
        ({"custom_llm_provider": "openai"}, "unapproved_model"),
        ({"deployment_id": "other"}, "unapproved_model"),
        ({"api_base": None}, "endpoint_mismatch"),
        ({"base_url": f"{BASE_URL}/other"}, "endpoint_mismatch"),
    ],
)
def test_the_deployment_must_have_the_approved_model_and_the_routes_address(service_url, params, reason):
    routes = {"*": ROUTE | {"api_base": BASE_URL}}
    driver = LiteLlmDriver(url=service_url, routes=routes, deployment_models={"azure/listed": MODEL})
    driver.model_aliases = {f"aliased/{MODEL}": f"openrouter/{HOST_MODEL}"}
    assert driver.run_call(params={"api_base": BASE_URL} | params).model == (MODEL if reason == "eligible" else None)
    assert driver.decisions[-1]["reason"] == reason


@pytest.mark.parametrize(
    "field", ["custom_llm_provider", "api_base", "base_url", "api_version", "deployment_id", "azure"]
)
def test_a_client_cannot_select_the_destination(service_url, field):
    assert field not in LiteLlmDriver(url=service_url, routes=ROUTES).run_call(request={field: "other"}).request


def test_a_client_cannot_drop_the_pin_or_a_measured_parameter(project):
    project.write_policy().write_spec(params={"temperature": 0}).store_trials().run_gate("export")
    driver = LiteLlmDriver(command=[GATE, "route", "--lock", str(project.path / "routes.lock.json")], routes=ROUTES)
    request = {"additional_drop_params": ["temperature", "extra_body", "provider.only", "user"]}
    assert driver.run_call(request=request).request["additional_drop_params"] == ["user"]


def test_a_lock_file_of_version_1_is_a_refusal():
    command = [GATE, "route", "--lock", str(ROOT / "tests/stored/v1/routes.lock.json"), "--as-of", "2027-01-04"]
    assert "(missing_params)" in LiteLlmDriver(command=command, routes=ROUTES).run_call().refusal


def test_a_lock_file_with_empty_params_is_served(project):
    project.write_policy().write_spec(params={}).store_trials().run_gate("export")
    command = [GATE, "route", "--lock", str(project.path / "routes.lock.json")]
    assert LiteLlmDriver(command=command, routes=ROUTES).run_call().model == MODEL


def test_deployments_that_share_a_name_must_call_its_model():
    deployments = [{"model_name": MODEL, "litellm_params": {"model": name}} for name in (f"openai/{MODEL}", "azure/eu")]
    with pytest.raises(SettingsError, match=f"{MODEL} calls eu"):
        validate_deployments(deployments, LiteLlmSettings(command=["gate"]))
    for settings in ({"deployment_models": {"azure/eu": MODEL}}, {"ungated": ["*"]}, {"on_refusal": "monitor"}):
        validate_deployments(deployments, LiteLlmSettings(command=["gate"], **settings))
