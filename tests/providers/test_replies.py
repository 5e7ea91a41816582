"""Response parsing, provider pins, the catalog and trial costs."""

import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gate.providers.base import CallError
from gate.providers.openai import parse_reply
from tests.support.project import CORRECT, MODEL, WRONG, get_day
from tests.support.provider import RawResponse, build_completion, build_error
from tests.support.runs import SERIAL, build_script, read_trials, write_one_case

PIN = {"only": ["deepinfra"], "allowFallbacks": False, "quantizations": ["fp8"]}


@pytest.mark.parametrize(
    "reply",
    [
        f"<think>Could it be {WRONG}?</think>\n{CORRECT}",
        f"```json\n{CORRECT}\n```",
        f"Here you are: {CORRECT} Anything else?",
        build_completion(message={"reasoning_content": WRONG, "reasoning": WRONG, "refusal": None, "tool_calls": []}),
        build_completion(
            [{"type": "thinking", "text": WRONG}, {"type": "text", "text": CORRECT[:5]}, {"text": CORRECT[5:]}]
        ),
        build_completion(finish=None),
        RawResponse(200, build_completion(), {"Connection": "close"}),
        RawResponse(200, gzip.compress(json.dumps(build_completion()).encode(), mtime=0), {"Content-Encoding": "gzip"}),
        RawResponse(200, iter([b"\n \n", json.dumps(build_completion()).encode()])),
        {"choices": [{"message": {"content": CORRECT}}], "usage": None, "error": None},
    ],
)
def test_correct_answer_passes_in_every_response_variant(project, provider, run, reply):
    write_one_case(project)
    provider.script = build_script(reply)
    assert run().exit_code == 0


@pytest.mark.parametrize(
    ("reply", "label"),
    [
        (WRONG, "wrong"),
        ("billing, I think", "unparseable"),
        (build_completion(""), "empty"),
        (build_completion(CORRECT, finish="length"), "truncated"),
        (build_completion(None, finish="length", message={"reasoning": "Hmm"}), "truncated"),
        (build_completion(None, message={"refusal": "I cannot"}), "refused"),
        (build_completion([{"type": "refusal", "refusal": "No"}]), "refused"),
        (build_completion(None, finish="content_filter"), "refused"),
        (build_error(400, code="content_filter"), "refused"),
        (build_error(403, metadata={"flagged_input": "ticket 0"}), "refused"),
    ],
)
def test_failed_answer_is_labeled_and_not_retried(project, provider, run, reply, label):
    write_one_case(project)
    provider.script = build_script(reply)
    assert [case["label"] for case in run().get_row()["failing"]] == [label]
    assert len(provider.requests) == 1


KEYS = "choices message content error code usage cost finish_reason refusal text type provider metadata tool_calls"
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=3),
    lambda children: (
        st.lists(children, max_size=2) | st.dictionaries(st.sampled_from(KEYS.split()), children, max_size=4)
    ),
)


@given(st.sampled_from([200, 302, 400, 429, 500]), JSON, JSON, JSON)
def test_any_body_parses_to_a_reply_or_raises_call_error(status, value, content, usage):
    for body in (value, {"error": value}, {"choices": [value]}, build_completion(content) | {"usage": usage}):
        try:
            reply = parse_reply(status, {}, json.dumps(body).encode())
        except CallError as error:
            assert error.message
        else:
            assert status == 200
            assert isinstance(reply.text, str)
            assert (reply.cost_usd or 0) >= 0


def build_catalog(**overrides):
    entry = {"id": MODEL, "pricing": {"prompt": "0.000001", "completion": "0.00001"}, **overrides}
    return {"models": {"data": [entry]}, "providers": {"data": [{"name": "DeepInfra", "slug": "deepinfra"}]}}


def build_routed_completion(provider_name):
    available = [{"provider": "Other", "selected": False}, {"provider": provider_name, "selected": True}]
    return build_completion(openrouter_metadata={"endpoints": {"available": available}}, model="acme/small-0104")


def test_pin_is_sent_and_upstream_provider_is_recorded(project, provider, run):
    write_one_case(project).write_policy(minimum_quality=0.2, provider=PIN)
    provider.pages, provider.script = build_catalog(), build_script(build_routed_completion("DeepInfra"))
    assert run().exit_code == 0
    [request], [trial] = provider.requests, read_trials(project)
    assert request.body["provider"] == {"only": ["deepinfra"], "allow_fallbacks": False, "quantizations": ["fp8"]}
    assert request.headers["x-openrouter-cache"] == "false"
    assert request.headers["x-openrouter-metadata"] == "enabled"
    assert trial.provider == "deepinfra"
    assert trial.routed is True
    assert trial.served_model == "acme/small-0104"


def test_an_answer_from_outside_the_pin_is_stored_but_is_not_evidence(project, provider, run):
    write_one_case(project).write_policy(minimum_quality=0.2, provider=PIN)
    provider.script = build_script(build_completion(WRONG, provider="Together"), build_completion(provider="DeepInfra"))
    result = run()
    assert result.exit_code == 0
    assert result.get_row()["trials"] == 1
    assert len(read_trials(project)) == 2


def test_run_aborts_when_the_endpoint_ignores_the_pin(project, provider, run):
    project.write_policy(provider=PIN).write_spec()
    provider.script = build_script(build_routed_completion("Together"))
    [finding] = run(*SERIAL).get_findings(code="provider_unavailable")
    assert "ignores the pin: it was served by Together" in finding["message"]
    assert len(provider.requests) == 3


def test_unpinned_provider_warning_suggests_a_pin(project, provider, run):
    write_one_case(project)
    provider.pages, provider.script = build_catalog(), build_script(build_completion(provider="DeepInfra"))
    assert '{"only": ["deepinfra"]' in run().get_findings("warning", "unpinned_provider")[0]["remedy"]


@pytest.mark.parametrize("entry", [{"id": "acme/smal"}, {"expiration_date": get_day(-2)}])
def test_unlisted_or_retired_model_is_not_called(project, provider, run, entry):
    write_one_case(project)
    provider.pages = build_catalog(**entry)
    assert "model_not_live" in run().get_codes()
    assert provider.requests == []


@pytest.mark.parametrize(
    ("model", "pages"),
    [
        (f"{MODEL}:nitro", build_catalog()),
        ("acme/small-3-5", build_catalog(id="acme/small-3.5")),
        (MODEL, {"models": {"data": [{"id": "x"}]}}),
    ],
)
def test_routing_suffix_alias_or_unpriced_model_list_rejects_no_model(project, provider, run, model, pages):
    write_one_case(project).write_policy(model=model, minimum_quality=0.2)
    provider.pages = pages
    assert run().exit_code == 0


def test_future_retirement_date_warns(project, provider, run):
    write_one_case(project)
    provider.pages = build_catalog(expiration_date=(retirement_date := get_day(30)))
    result = run()
    assert result.exit_code == 0
    assert retirement_date in result.get_findings("warning", "model_retiring")[0]["message"]


THINKING_USAGE = {"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 2012}
REASONING_USAGE = {"prompt_tokens": 10, "completion_tokens_details": {"reasoning_tokens": 2000}}
ZERO_USAGE = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}
PRICES = {"priceIn": 1, "priceOut": 10}
BYOK_USAGE = {"cost": 0.1, "is_byok": True, "cost_details": {"upstream_inference_cost": 2}}


@pytest.mark.parametrize(
    ("reply", "prices", "catalog_entry", "cost"),
    [
        (build_completion(cost=0.5), {"priceIn": 1, "priceOut": 1}, {}, 0.5),
        (build_completion(cost=0), {}, {}, 0),
        (build_completion(cost=None), {"priceIn": 1, "priceOut": 1}, {}, 0.00011),
        (build_completion(cost=None), {}, {}, 0.0002),
        (build_completion(cost=-1), {}, {"pricing": {"prompt": "-1", "completion": "-1"}}, None),
        (build_completion(usage=THINKING_USAGE), {"priceIn": 1, "priceOut": 10}, {}, 0.02003),
        (RawResponse(200, build_completion(cost=None), {"x-litellm-response-cost": "1.5e-05"}), {}, {}, 0.000015),
        (RawResponse(200, build_completion(cost=None), {"x-litellm-response-cost": "0.0"}), {}, {}, 0.0002),
        (build_completion(usage=REASONING_USAGE | {"completion_tokens": 2}), PRICES, {}, 0.02003),
        (build_completion(usage=REASONING_USAGE | {"completion_tokens": 2002}), PRICES, {}, 0.02003),
        (build_completion(usage=ZERO_USAGE), PRICES, {}, None),
        (build_completion(usage=ZERO_USAGE | {"cost": 0}), {}, {}, None),
        (build_completion(usage=ZERO_USAGE | {"cost": 0.5}), {}, {}, 0.5),
        (build_completion(usage={"prompt_tokens": 10, "completion_tokens": 0}), PRICES, {}, None),
        (build_completion(usage=BYOK_USAGE), {}, {}, 2.1),
    ],
)
def test_cost_precedence_is_response_then_policy_then_catalog(
    project, provider, run, reply, prices, catalog_entry, cost
):
    write_one_case(project).write_policy(**prices)
    provider.pages, provider.script = build_catalog(**catalog_entry), build_script(reply)
    assert run().get_row()["mean_cost_usd"] == pytest.approx(cost)


def test_dry_run_uses_catalog_prices(project, provider, run):
    write_one_case(project)
    provider.pages = build_catalog()
    assert run("--dry-run").json["cost_usd"] == pytest.approx(0.002, rel=0.02)
    assert provider.requests == []


def test_zero_usage_does_not_satisfy_a_cost_cap(project, provider, run):
    write_one_case(project).write_policy(minimum_quality=0.2, max_cost_usd=1, **PRICES)
    provider.script = build_script(build_completion(usage=ZERO_USAGE))
    assert run().get_codes() == ["usage_missing"]


@pytest.mark.parametrize(("prices", "message"), [({}, "whose cost is unknown"), (PRICES, "is over --max-usd")])
def test_a_dry_run_without_an_endpoint_explains_max_usd(project, prices, message):
    project.write_policy(**prices).write_spec()
    result = project.run_gate("run", "--dry-run", "--max-usd", "0.01")
    assert result.exit_code == 0
    assert message in result.stdout
