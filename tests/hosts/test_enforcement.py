"""What every host sends to the model's endpoint, for each decision and each `on_refusal`."""

import json

import pytest

from tests.hosts.endpoint import ANSWER, fail_approved_model, list_model_calls
from tests.hosts.hosts import find_code_block
from tests.support.adapters import HOST_MODEL, PIN, PROMPT, REFUSAL_PREFIX, REFUSED_MODE, reserve_closed_url
from tests.support.project import MODE, MODEL


@pytest.mark.parametrize("transport", ["url", "command"])
def test_an_eligible_mode_sends_the_approved_model_and_pin(host, provider, gated_project, transport):
    if transport == "command":
        del host.settings["url"]
        host.settings.update(json.loads(find_code_block("json", "--lock").replace("/srv/app", str(gated_project.path))))
    result = host.run_turn()
    (request,) = list_model_calls(provider)
    assert request.model == MODEL
    assert request.body["provider"] == PIN
    assert PROMPT in json.dumps(request.messages)
    assert ANSWER in result.output
    (record,) = result.decisions
    assert record["action"] == "serve"
    assert record.keys() == json.loads(find_code_block("json", "model_eval_gate.decision")).keys()


def test_a_refused_mode_sends_nothing(host, provider):
    host.route["mode"] = REFUSED_MODE
    host.add_fallback()
    result = host.run_turn()
    assert list_model_calls(provider) == []
    assert f"{REFUSAL_PREFIX} (no_eligible_candidate)" in result.output
    assert [record["action"] for record in result.decisions] == ["block"]


def test_an_unreachable_gate_sends_nothing(host, provider):
    with reserve_closed_url() as host.settings["url"]:
        result = host.run_turn()
    assert list_model_calls(provider) == []
    assert f"{REFUSAL_PREFIX} (gate_unavailable)" in result.output


def test_a_fallback_reaches_no_other_model(host, provider):
    provider.script = fail_approved_model
    host.add_fallback()
    result = host.run_turn()
    requests = list_model_calls(provider)
    assert {request.model for request in requests} == {MODEL}
    assert all(request.body["provider"] == PIN for request in requests)
    assert ANSWER not in result.output


@pytest.mark.parametrize(
    ("on_refusal", "mode", "logged_action"),
    [
        ("keep_host_model", REFUSED_MODE, "keep_host_model"),
        ("monitor", REFUSED_MODE, "block"),
        ("monitor", MODE, "serve"),
    ],
)
def test_the_host_keeps_its_own_request(host, provider, on_refusal, mode, logged_action):
    host.settings["on_refusal"], host.route["mode"] = on_refusal, mode
    result = host.run_turn()
    (request,) = list_model_calls(provider)
    assert request.model == HOST_MODEL
    assert "provider" not in request.body
    assert ANSWER in result.output
    (record,) = result.decisions
    assert record["action"] == logged_action
    assert record["enforced"] is (on_refusal != "monitor")
