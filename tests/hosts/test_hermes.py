"""Hermes's tool loop, its fallbacks to other endpoints, its other APIs, and the exceptions that it ignores."""

import pytest

from tests.hosts.endpoint import ANSWER, answer_request, build_reply, fail_approved_model, list_model_calls
from tests.hosts.hosts import Hermes
from tests.support.adapters import PIN, REFUSAL_PREFIX
from tests.support.project import MODEL
from tests.support.provider import MockProvider, build_tool_calls


@pytest.fixture
def hermes(create_host):
    return create_host(Hermes)


def test_one_decision_serves_a_tool_loop(hermes, provider):
    def call_tool_once(request):
        if request.body.get("tools") and request.messages[-1]["role"] == "user":
            return build_reply(request, build_tool_calls(("todo", {})))
        return answer_request(request)

    provider.script = call_tool_once
    result = hermes.run_turn()
    assert [request.model for request in list_model_calls(provider)] == [MODEL, MODEL]
    assert list_model_calls(provider)[1].body["provider"] == PIN
    assert ANSWER in result.output
    assert len(result.decisions) == 1


def test_a_fallback_to_another_endpoint_sends_nothing_there(hermes, provider):
    provider.script = fail_approved_model
    with MockProvider(answer_request) as other_provider:
        hermes.add_fallback(other_provider.url)
        result = hermes.run_turn()
    assert list_model_calls(other_provider) == []
    assert [record["reason"] for record in result.decisions] == ["eligible", "endpoint_mismatch"]


@pytest.mark.parametrize(("api_mode", "path"), [("anthropic_messages", "/messages"), ("codex_responses", "/responses")])
def test_another_api_serves_only_a_model_without_a_pin(hermes, provider, project, api_mode, path):
    entry = {"name": "other", "base_url": provider.url, "api_key": "sk-test", "api_mode": api_mode}
    hermes.config["custom_providers"], hermes.config["model"]["provider"] = [entry], "custom:other"
    assert f"{REFUSAL_PREFIX} (unsupported_api)" in hermes.run_turn().output
    assert list_model_calls(provider) == []
    project.write_policy().write_spec().store_trials()
    hermes.settings.update(url=None, command=["gate", "route", "-C", str(project.path)])
    hermes.run_turn()
    assert {request.model for request in list_model_calls(provider)} == {MODEL}
    assert list_model_calls(provider)[0].path.endswith(path)


def test_invalid_settings_send_nothing(hermes, provider):
    hermes.settings["on_refusal"] = "allow"
    result = hermes.run_turn()
    assert "plugins.entries.model-eval-gate.on_refusal" in result.output
    assert list_model_calls(provider) == []
    assert [record["reason"] for record in result.decisions] == ["invalid_configuration"]


@pytest.mark.parametrize(
    ("plugin_name", "on_refusal", "expected_exit_code"),
    [("model-eval-gate", "block", 0), ("model-eval-gate", "allow", 1), ("model_eval_gate", "block", 2)],
)
def test_the_status_command_succeeds_only_if_the_plugin_is_active(hermes, plugin_name, on_refusal, expected_exit_code):
    hermes.config["plugins"]["enabled"], hermes.settings["on_refusal"] = [plugin_name], on_refusal
    hermes.write_file(".hermes/config.yaml", hermes.config)
    output = hermes.run_documented_command("hermes model-eval-gate")
    assert hermes.exit_code == expected_exit_code
    assert ("is active, with on_refusal: block" in output) is (expected_exit_code == 0)
