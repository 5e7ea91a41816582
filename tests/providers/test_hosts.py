"""The selection of a host and an API format from the environment, and the list prices of each host."""

import subprocess
import sys

import pytest

from gate.providers.endpoints import Endpoint, find_endpoint
from tests.providers.wire_formats import ANTHROPIC, CHAT, GEMINI, RESPONSES, TOKENS_OUT, get_test_id
from tests.support.provider import KEY
from tests.support.runs import SERIAL, build_script, read_trials, write_one_case

ALL_KEYS = {f"{name}_API_KEY": name.lower() for name in ("OPENROUTER", "OPENAI", "ANTHROPIC", "GEMINI")}


@pytest.mark.parametrize(
    ("env", "key", "host", "api_format"),
    [
        (ALL_KEYS, "openrouter", "openrouter.ai", "openai-chat"),
        ({"OPENAI_API_KEY": "a", "ANTHROPIC_API_KEY": "b"}, "a", "api.openai.com", "openai-chat"),
        ({"ANTHROPIC_API_KEY": "a", "GEMINI_API_KEY": "b"}, "a", "api.anthropic.com", "anthropic"),
        ({"GEMINI_API_KEY": "a"}, "a", "generativelanguage.googleapis.com", "gemini"),
        (ALL_KEYS | {"GATE_API_FORMAT": "openai-responses"}, "openai", "api.openai.com", "openai-responses"),
        (ALL_KEYS | {"GATE_API_FORMAT": " Anthropic "}, "anthropic", "api.anthropic.com", "anthropic"),
        (ALL_KEYS | {"GATE_API_FORMAT": "gemini", "GATE_BASE_URL": "http://localhost/v1"}, "", "localhost", "gemini"),
    ],
)
def test_each_key_goes_only_to_its_own_host(env, key, host, api_format):
    endpoint = find_endpoint(env)
    assert endpoint.key == key
    assert endpoint.host == host
    assert endpoint.api_format == api_format


def test_a_named_endpoint_has_its_own_format(project, provider, run):
    write_one_case(project).write_policy(minimum_quality=0.2, endpoint="foo")
    provider.script = build_script(ANTHROPIC.build_response())
    result = run(
        GATE_API_FORMAT="gemini", GATE_FOO_API_FORMAT="anthropic", GATE_FOO_BASE_URL=f"{provider.url}/messages"
    )
    [request] = provider.requests
    assert result.exit_code == 0
    assert request.path == "/v1/messages"
    assert "authorization" not in request.headers


@pytest.fixture
def run_hosted(project, provider, monkeypatch):
    """`gate run` with only the given variables. The requests for every host go to the mock provider instead."""
    monkeypatch.setattr(Endpoint, "build_url", lambda self, path: f"{provider.url}/{path}")
    return lambda *flags, **env: project.run_gate("run", "--format", "json", *flags, env=env)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ({"GATE_API_FORMAT": KEY}, "GATE_API_FORMAT is not an API format"),
        ({"GATE_API_FORMAT": "gemini", "OPENAI_API_KEY": KEY}, "or else GEMINI_API_KEY."),
    ],
)
def test_an_unusable_format_is_an_error(project, run_hosted, env, message):
    write_one_case(project)
    result = run_hosted(**env)
    assert result.exit_code == 2
    assert message in result.stderr
    assert KEY not in result.stderr


@pytest.mark.parametrize(
    ("base_url", "token_limit", "fault"),
    [
        ("http://localhost/v1", TOKENS_OUT, "truncated"),
        ("http://localhost/v1", TOKENS_OUT + 1, None),
        ("https://api.openai.com/v1", TOKENS_OUT, None),
    ],
)
def test_only_openai_is_trusted_to_report_a_truncated_response(
    project, provider, run_hosted, base_url, token_limit, fault
):
    write_one_case(project, params={"max_tokens": token_limit})
    provider.script = build_script(RESPONSES.build_response())
    run_hosted(GATE_BASE_URL=base_url, GATE_API_FORMAT="openai-responses")
    assert read_trials(project)[0].fault == fault


CACHE_WRITES = {
    "cache_creation_input_tokens": 300,
    "cache_creation": {"ephemeral_5m_input_tokens": 200, "ephemeral_1h_input_tokens": 100},
}


# Each response has 400 uncached and 600 cached input tokens, and 50 output tokens. Prices are per million tokens.
@pytest.mark.parametrize(
    ("api", "key_variable", "model", "fields", "cost"),
    [
        (CHAT, "OPENAI_API_KEY", "gpt-4o-mini", {}, 400 * 0.15 + 600 * 0.075 + 50 * 0.6),
        (RESPONSES, "OPENAI_API_KEY", "gpt-4o-mini", {}, 400 * 0.15 + 600 * 0.075 + 50 * 0.6),
        (RESPONSES, "OPENAI_API_KEY", "gpt-4o-mini", {"service_tier": "priority"}, 400 * 0.25 + 600 * 0.125 + 50),
        (ANTHROPIC, "ANTHROPIC_API_KEY", "claude-haiku-4-5", {}, 400 + 600 * 0.1 + 50 * 5),
        (ANTHROPIC, "ANTHROPIC_API_KEY", "claude-haiku-4-5", CACHE_WRITES, 710 + 200 * 1.25 + 100 * 2),
        (GEMINI, "GEMINI_API_KEY", "gemini-2.5-flash", {}, 400 * 0.3 + 600 * 0.03 + 50 * 2.5),
    ],
    ids=get_test_id,
)
def test_a_hosted_model_costs_its_list_price(project, provider, run_hosted, api, key_variable, model, fields, cost):
    write_one_case(project)
    provider.script = build_script(api.build_response(model=model, **fields))
    assert run_hosted(GATE_API_FORMAT=api.name, **{key_variable: KEY}).exit_code == 0
    assert read_trials(project)[0].cost_usd == pytest.approx(cost / 1e6)


def test_list_prices_apply_to_the_dry_run_and_the_budget(project, provider, run_hosted):
    project.write_policy(model="claude-haiku-4-5").write_spec(k=1)
    provider.script = build_script(ANTHROPIC.build_response())
    estimate = run_hosted("--dry-run", ANTHROPIC_API_KEY=KEY).json["cost_usd"]
    assert estimate == pytest.approx(30 * 200 * 5 / 1e6, rel=0.02)
    run_hosted("--max-usd", "0.002", *SERIAL, ANTHROPIC_API_KEY=KEY)
    assert len(provider.requests) == 3  # at $0.00071 each


def test_the_policy_price_precedes_the_list_price(project, provider, run_hosted):
    write_one_case(project).write_policy(model="gpt-4o-mini", minimum_quality=0.2, priceIn=1, priceOut=10)
    provider.script = build_script(CHAT.build_response(model="gpt-4o-mini"))
    assert run_hosted(OPENAI_API_KEY=KEY).get_row("gpt-4o-mini")["mean_cost_usd"] == pytest.approx(0.0015)


@pytest.mark.parametrize(
    ("base_url", "model"),
    [
        ("http://localhost:8080/v1", "gpt-4o-mini"),
        ("https://llm.example.com/api.openai.com/v1", "gpt-4o-mini"),
        ("https://api.openai.com.proxy.example/v1", "gpt-4o-mini"),
        ("https://api.openai.com/v1", "unreleased-model"),
    ],
)
def test_another_host_or_an_unknown_model_has_no_list_price(project, provider, run_hosted, base_url, model):
    write_one_case(project).write_policy(model=model, minimum_quality=0.2)
    provider.script = build_script(CHAT.build_response(model=model))
    assert run_hosted("--dry-run", GATE_BASE_URL=base_url).json["cost_usd"] is None
    assert run_hosted(GATE_BASE_URL=base_url).get_row(model)["mean_cost_usd"] is None


def test_a_run_on_a_local_server_does_not_load_the_price_table(project, provider, monkeypatch):
    write_one_case(project)
    provider.script = build_script(CHAT.build_response())
    monkeypatch.setenv("GATE_BASE_URL", provider.url)
    program = "import gate, sys; print(gate.run('triage').verdict, 'genai_prices' in sys.modules)"
    process = subprocess.run([sys.executable, "-c", program], cwd=project.path, capture_output=True, text=True)
    assert process.stdout == "pass False\n"
