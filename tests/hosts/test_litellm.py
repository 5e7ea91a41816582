"""The ways in which a client of the LiteLLM proxy could reach another model, or change the measured request."""

import pytest
import requests

from tests.hosts.endpoint import ANSWER, fail_approved_model, list_model_calls
from tests.hosts.hosts import FALLBACK_MODEL, MASTER_KEY, LiteLlm
from tests.support.adapters import HOST_MODEL, PARAMS, PIN, PROMPT, REFUSAL_PREFIX, REFUSED_MODE
from tests.support.project import MODE, MODEL
from tests.support.provider import build_completion

MESSAGES = [{"role": "user", "content": PROMPT}]
QUEUE_PATH = "/queue/chat/completions"
# The proxy's endpoints that take a model, each with its required fields. `{}` is the model's name.
ENDPOINTS = {
    "/v1/chat/completions": {},
    "/openai/deployments/{}/chat/completions": {},
    "/engines/{}/chat/completions": {},
    QUEUE_PATH: {"priority": 0},
    "/cursor/chat/completions": {},
    "/v1/completions": {"prompt": PROMPT, "messages": None},
    "/v1/messages": {"max_tokens": 9},
    "/v1/responses": {"input": PROMPT, "messages": None},
    "/v1beta/models/{}:generateContent": {
        "contents": [{"role": "user", "parts": [{"text": PROMPT}]}],
        "messages": None,
    },
    "/v1/embeddings": {"input": PROMPT, "messages": None},
    "/v1/moderations": {"input": PROMPT, "messages": None},
    "/v1/images/generations": {"prompt": PROMPT, "messages": None},
    "/v1/audio/speech": {"input": PROMPT, "voice": "alloy", "messages": None},
}


@pytest.fixture
def litellm(create_host):
    host = create_host(LiteLlm)
    host.add_deployment(FALLBACK_MODEL)
    return host


def send_request(method, url, **options):
    with requests.Session() as session:
        session.trust_env, session.headers["Authorization"] = False, f"Bearer {MASTER_KEY}"
        return session.request(method, url, timeout=120, **options)


def post_request(url, path="/v1/chat/completions", **fields):
    """A field whose value is None is omitted, except `metadata`."""
    body = {"model": MODE, "messages": MESSAGES, **fields}
    body = {key: value for key, value in body.items() if value is not None or key == "metadata"}
    return send_request("POST", url + path.format(body.get("model")), json=body)


@pytest.mark.parametrize("prefix", ["openrouter", "openai"])
def test_the_measured_request_replaces_the_clients_fields(litellm, provider, prefix):
    litellm.config["model_list"][0]["litellm_params"]["model"] = f"{prefix}/{MODEL}"
    del litellm.config["model_list"][1]  # a route needs no entry of its own
    client_fields = {"temperature": 2, "top_k": 99, "provider": {"only": ["other"]}, "models": [FALLBACK_MODEL]}
    variants = [{}, {"stream": True}, client_fields, {"extra_body": client_fields}]
    variants += [{"metadata": {"a": "b"}}, {"metadata": None}, {"litellm_metadata": {"a": "b"}}]
    variants += [{"custom_llm_provider": "openai"}, {"deployment_id": "other"}, {"azure": True}]
    variants += [{"api_base": f"{provider.url}/other", "api_key": "sk-other"}, {"base_url": f"{provider.url}/other"}]
    litellm.config["general_settings"]["allow_client_side_credentials"] = True
    with litellm.run_proxy() as (url, _):
        assert "is active, with on_refusal: block" in litellm.run_documented_request(url, "4000/model-eval-gate")
        for fields in variants:
            assert ANSWER in post_request(url, **fields).text
    calls = list_model_calls(provider)
    assert len(calls) == len(variants)
    for request in calls:
        assert request.model == MODEL
        assert request.body["provider"] == PIN
        assert PARAMS.items() <= request.body.items()
        assert "models" not in request.body
        assert "other" not in request.path


def test_a_client_reaches_only_approved_and_ungated_models(litellm, provider):
    litellm.add_deployment("acme/chat")
    litellm.settings["ungated"], provider.script = ["acme/chat"], fail_approved_model
    with litellm.run_proxy() as (url, _):
        assert "(unmapped)" in post_request(url, model=FALLBACK_MODEL).text
        assert "(unsupported_api)" in post_request(url, "/v1/messages", max_tokens=9).text
        assert "(unsupported_api)" in post_request(url, "/v1/responses", input=PROMPT).text
        assert list_model_calls(provider) == []
        for fallback in (FALLBACK_MODEL, {"model": FALLBACK_MODEL}, {"model": FALLBACK_MODEL, "metadata": {}}):
            assert not post_request(url, fallbacks=[fallback], disable_fallbacks=False).ok
        assert {request.model for request in list_model_calls(provider)} == {MODEL}
        assert ANSWER in post_request(url, model="acme/chat").text


def test_no_endpoint_reaches_a_gated_deployment_without_a_decision(litellm, provider):
    litellm.add_deployment("acme/chat")
    litellm.add_deployment("refused")
    litellm.settings["routes"]["refused"], litellm.settings["ungated"] = {"mode": REFUSED_MODE}, ["acme/chat"]
    pass_through = {"path": "/direct", "target": f"{provider.url}/chat/completions"}
    litellm.config["general_settings"]["pass_through_endpoints"] = [pass_through]
    litellm.config["router_settings"] = {"num_retries": 0, "disable_cooldowns": True}
    with litellm.run_proxy() as (url, _):
        for path, fields in ENDPOINTS.items():
            for name in ("refused", FALLBACK_MODEL):
                assert REFUSAL_PREFIX in post_request(url, path, model=name, **fields).text, path
        for stream in (False, True):
            response = post_request(url, QUEUE_PATH, priority=0, stream=stream)
            assert "(missing_decision)" in response.text
            assert response.status_code == 403
        for name in (None, "acme/chat"):
            assert "api:pass_through_endpoint" in post_request(url, "/direct", model=name).text
        batch = {"input_file_id": "file-1", "endpoint": "/v1/chat/completions", "completion_window": "24h"}
        assert "api:acreate_batch" in post_request(url, "/v1/batches", model=None, messages=None, **batch).text
        assert provider.requests == []
        for path, fields in ENDPOINTS.items():
            request_count = len(provider.requests)
            assert REFUSAL_PREFIX not in post_request(url, path, model="acme/chat", **fields).text, path
            assert len(provider.requests) > request_count, path
        assert send_request("GET", f"{url}/health").json()["unhealthy_count"] == 0


def test_an_ungated_name_reaches_no_deployment_of_a_route(litellm, provider):
    litellm.add_deployment("refused")["model_info"] = {"id": "refused-id"}
    litellm.add_deployment("chat", model=f"openai/{MODEL}")
    litellm.add_deployment("mirrored", model=f"openai/{MODEL}", silent_model="refused")
    litellm.settings["routes"] |= {name: {"mode": REFUSED_MODE} for name in ("refused", "routed_alias")}
    litellm.settings["ungated"], provider.script = ["*"], fail_approved_model
    aliases = {"alias": "refused", "routed_alias": FALLBACK_MODEL}
    litellm.config["router_settings"] = {"model_group_alias": aliases, "fallbacks": [{"chat": ["refused"]}]}
    with litellm.run_proxy() as (url, _):
        for name in ("alias", "refused-id", "openai/refused", FALLBACK_MODEL):
            assert "(missing_decision)" in post_request(url, model=name).text, name
        for name in ("mirrored", "refused,", f"refused,{MODE}", "chat"):
            assert ANSWER not in post_request(url, model=name).text, name
    assert {request.model for request in provider.requests} == {MODEL}


@pytest.mark.parametrize(
    ("fault", "reason"),
    [("model", "unapproved_model"), ("alias", "unapproved_model"), ("api_base", "endpoint_mismatch")],
)
def test_a_deployment_that_is_not_the_approved_one_gets_no_call(litellm, provider, fault, reason):
    if fault == "alias":
        litellm.config["router_settings"] = {"model_group_alias": {MODEL: FALLBACK_MODEL}}
        del litellm.config["model_list"][0]
    else:
        values = {"model": f"openrouter/{HOST_MODEL}", "api_base": f"{provider.url}/other"}
        litellm.config["model_list"][0]["litellm_params"][fault] = values[fault]
    result = litellm.run_turn()
    assert f"{REFUSAL_PREFIX} ({reason})" in result.output
    assert provider.requests == []
    assert result.decisions[-1]["action"] == "block"


def test_deployment_models_names_the_model_of_an_azure_deployment(litellm, provider):
    litellm.config["model_list"][0]["litellm_params"] |= {"model": "azure/small-eu", "api_version": "2024-10-21"}
    litellm.settings["deployment_models"] = {"azure/small-eu": MODEL}
    provider.script = lambda request: build_completion(ANSWER)
    assert ANSWER in litellm.run_turn().output
    (request,) = provider.requests
    assert "/deployments/small-eu/" in request.path


def test_a_second_model_under_an_approved_name_stops_the_proxy(litellm):
    litellm.add_deployment(MODEL, model=f"openai/{HOST_MODEL}")
    with pytest.raises(ChildProcessError, match=f"{MODEL} calls {HOST_MODEL}"), litellm.run_proxy():
        pass


def test_a_handler_under_success_callback_stops_the_proxy(litellm):
    litellm.config["litellm_settings"] = {"success_callback": litellm.config["litellm_settings"]["callbacks"]}
    with pytest.raises(ChildProcessError, match=r"under litellm_settings\.callbacks"), litellm.run_proxy():
        pass


def test_keep_host_model_logs_a_fallback_and_sends_it_without_the_pin(create_host, provider):
    host, provider.script = create_host(LiteLlm), fail_approved_model
    host.settings["on_refusal"] = "keep_host_model"
    host.add_fallback()
    assert [record["reason"] for record in host.run_turn().decisions] == ["eligible", "unapproved_model"]
    assert list_model_calls(provider)[-1].model == FALLBACK_MODEL
    assert "provider" not in list_model_calls(provider)[-1].body


def test_invalid_settings_stop_the_proxy(litellm):
    litellm.settings["on_refusal"] = "allow"
    with pytest.raises(ChildProcessError, match=r"model_eval_gate\.on_refusal"), litellm.run_proxy():
        pass
