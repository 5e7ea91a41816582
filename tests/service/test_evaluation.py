"""POST /v1/evaluation-runs."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.routing.test_route import OTHER_MODEL, get_rejection_reasons
from tests.support.project import CORRECT, MODE, MODEL, WRONG
from tests.support.provider import KEY, MockProvider, build_error
from tests.support.service import ServiceClient, run_service


def build_cases(count, prefix="e"):
    return [{"id": f"{prefix}{i}", "input": f"private {i}", "required": {"queue": "billing"}} for i in range(count)]


def post_evaluation(service, cases, **fields):
    body = {"task": MODE, "model": MODEL, "prompt_version": "v1", "cases": cases, **fields}
    return service.post("/v1/evaluation-runs", data=json.dumps(body))


@pytest.fixture
def provider():
    with MockProvider(lambda request: WRONG if request.prompt == "private 0" else CORRECT) as mock_provider:
        yield mock_provider


def test_run_is_graded_stored_without_text_and_used_for_routing(project, provider):
    with run_service(project.path, env=provider.env) as service:
        response = post_evaluation(service, build_cases(50), system="Name the queue.")
        result = response.json()
        assert response.status_code == 201
        assert result["recorded"] == 50
        assert result["passed"] == 49
        assert result["failed"] == 1
        assert result["cost_microusd"] == 50_000
        assert result["results"][0]["verdict"] == "fail"
        assert provider.requests[0].messages[0] == {"role": "system", "content": "Name the queue."}
        assert service.get_route()["cases"] == 50
        assert service.get_route()["successes"] == 49
        assert ServiceClient(service.url, "zeta").get_route()["model"] is None
    stored = (project.path / "outcomes.db").read_bytes()
    assert not any(text in stored for text in (b"private", b"billing", KEY.encode()))


def test_duplicate_inputs_run_once_and_count_as_one_case(project, provider):
    with run_service(project.path, env=provider.env) as service:
        assert len(post_evaluation(service, build_cases(5) + build_cases(5, "copy")).json()["results"]) == 10
        assert len(provider.requests) == 5
        post_evaluation(service, build_cases(5, "again"))
        assert service.get_route(minimum_quality=0.1)["cases"] == 5


def test_provider_error_is_undecided_and_leaks_no_key(project, provider):
    with run_service(project.path, env=provider.env) as service:
        provider.script = lambda request: build_error(401, f"Bad key {KEY}")
        error_response = post_evaluation(service, build_cases(3))
        assert error_response.status_code == 502
        assert KEY not in error_response.text
        assert service.get_route()["rejected"] == []
        provider.script = lambda request: build_error(400) if request.prompt == "private 0" else CORRECT
        result = post_evaluation(service, build_cases(23)).json()
        assert result["passed"] == 22
        assert result["failed"] == 0
        assert result["undecided"] == 1
        assert get_rejection_reasons(service.get_route()) == {MODEL: ["incomplete_evidence"]}


def test_rejected_run_sends_no_provider_request(project, provider, service):
    assert post_evaluation(service, build_cases(1)).status_code == 503
    deeply_nested = json.loads('{"a":' * 150 + "1" + "}" * 150)
    with run_service(project.path, env=provider.env) as live_service:
        for cases in ([], build_cases(201), build_cases(1) * 2):
            assert post_evaluation(live_service, cases).status_code == 422
        for required in ({}, "", deeply_nested, {"a": float("nan")}, {"a": "\ud800"}):
            assert post_evaluation(live_service, [{"id": "a", "input": "b", "required": required}]).status_code == 422
        assert post_evaluation(live_service, build_cases(1), base_url=provider.url).status_code == 422
        assert post_evaluation(live_service, build_cases(1), model=" ").status_code == 422
    assert provider.requests == []


def test_run_stops_at_max_usd(project, provider):
    with run_service(project.path, env=provider.env, max_usd=0.005) as service:
        result = post_evaluation(service, build_cases(50)).json()
    assert len(provider.requests) == 5
    assert result["undecided"] == 45
    assert len(result["problems"]) == 1


def test_third_concurrent_run_gets_429(project, provider):
    started, may_respond = threading.Semaphore(0), threading.Event()
    provider.script = lambda request: started.release() or (may_respond.wait(30) and CORRECT)
    with run_service(project.path, env=provider.env) as service, ThreadPoolExecutor(2) as pool:
        runs = [pool.submit(post_evaluation, ServiceClient(service.url), build_cases(1)) for _ in range(2)]
        assert started.acquire(timeout=30)
        assert started.acquire(timeout=30)
        assert post_evaluation(service, build_cases(1)).status_code == 429
        may_respond.set()
        assert [run.result().status_code for run in runs] == [201, 201]


def test_run_with_a_policy_uses_the_mode_prompt_graders_and_pin(project, provider):
    project.write_policy(provider={"only": ["host"]}).write_spec(system="Triage.", params={"temperature": 0})
    provider.script = lambda request: '{"queue": " BILLING "}'
    with run_service(project.path, env=provider.env) as service:
        for overrides in ({"model": OTHER_MODEL}, {"task": "other"}, {"system": "Mine."}):
            assert post_evaluation(service, build_cases(1), **overrides).status_code == 403
        assert post_evaluation(service, build_cases(30)).json()["passed"] == 30
        assert get_rejection_reasons(service.get_route()) == {MODEL: ["no_evidence"]}
    request_body = provider.requests[0].body
    assert request_body["messages"][0]["content"] == "Triage."
    assert request_body["temperature"] == 0
    assert request_body["provider"] == {"only": ["host"]}


def test_different_system_prompts_are_separate_series(project, provider):
    with run_service(project.path, env=provider.env) as service:
        post_evaluation(service, build_cases(13)[1:], system="One")
        post_evaluation(service, build_cases(25)[13:], system="Two")
        assert service.get_route()["model"] is None


def test_required_is_graded_even_if_the_spec_ignores_gold(project, provider):
    project.write_policy().write_spec(graders=[{"kind": "mustNotContain", "substrings": "secret"}])
    with run_service(project.path, env=provider.env) as service:
        assert [case["verdict"] for case in post_evaluation(service, build_cases(2)).json()["results"]] == [
            "fail",
            "pass",
        ]


def test_model_name_is_accepted_in_place_of_model(project, provider):
    body = {"task": MODE, "model_name": MODEL, "prompt_version": "v1", "cases": build_cases(1)}
    with run_service(project.path, env=provider.env) as service:
        assert service.post("/v1/evaluation-runs", json=body).status_code == 201
        assert service.post("/v1/evaluation-runs", json=body | {"model": OTHER_MODEL}).status_code == 422
    assert [request.model for request in provider.requests] == [MODEL]


def test_run_applies_extract_and_omits_python_graders(project, provider):
    project.write("eval/regression/checks.py", "def check(answer):\n    return False\n")
    graders = [{"kind": "fieldAgreement", "fields": ["queue"]}, {"kind": "python", "function": "checks.py#check"}]
    project.write_policy().write_spec(graders=graders, extract="label")
    provider.script = lambda request: "ANSWER: billing"
    with run_service(project.path, env=provider.env) as service:
        assert post_evaluation(service, build_cases(2)).json()["passed"] == 2
