"""Authentication, request validation, metrics and startup of the service."""

import json
import socket

import pytest
from prometheus_client.parser import text_string_to_metric_families

from gate.service.middleware import MAX_BODY_BYTES
from tests.support.project import run_gate
from tests.support.service import TOKENS, ServiceClient, build_outcome, run_service_process


def test_every_path_except_healthz_requires_a_token(service):
    anonymous_client = ServiceClient(service.url, None)
    assert anonymous_client.get("/healthz").json() == {"status": "ok"}
    paths = {*service.get("/openapi.json").json()["paths"], "/openapi.json", "/docs", "/healthz/"} - {"/healthz"}
    for header in (
        None,
        "Bearer",
        "Bearer wrong",
        "Basic acme-token",
        "acme-token",
        "Bearer acme:acme-token",
        "Bearer é",
    ):
        for path in paths:
            response = anonymous_client.post(path, headers={"Authorization": header}, json=build_outcome(1))
            assert response.status_code == 401
            assert response.headers["WWW-Authenticate"] == "Bearer"
            assert "token" in response.json()["detail"]
    assert anonymous_client.get("/readyz", headers={"Authorization": "bearer zeta-token"}).status_code == 200


def test_error_and_probe_responses_are_json(service):
    responses = [service.get(path) for path in ("/docs", "/v1/route", "/readyz/", "/readyz")]
    assert [response.status_code for response in responses] == [404, 405, 404, 200]
    assert [len(response.json()) for response in responses] == [1, 1, 1, 1]


def test_oversized_body_gets_413_with_or_without_content_length(service):
    oversized_body = json.dumps(build_outcome(1, input_text="x" * MAX_BODY_BYTES)).encode()
    assert service.post("/v1/outcomes", data=oversized_body).status_code == 413
    assert service.post("/v1/outcomes", data=iter([oversized_body[:1000], oversized_body[1000:]])).status_code == 413
    assert service.post("/v1/outcomes", data=json.dumps(build_outcome(1, input_text="x" * (MAX_BODY_BYTES - 300)))).ok


def test_invalid_body_is_rejected_and_not_echoed(service):
    valid_body = json.dumps(build_outcome(1, input_text="private"))
    changes = [
        {"passed": "false"},
        {"passed": None},
        {"latency_ms": -1},
        {"latency_ms": float("nan")},
        {"cost_microusd": 10**400},
        {"case_id": ""},
        {"case_id": "a\0b"},
        {"case_id": "\ud800"},
        {"model": "m" * 201},
        {"task": "../elsewhere"},
        {"task": "triage\n"},
        {"tenant": "zeta"},
        {"\ud800": 1},
    ]
    bodies = [json.dumps(json.loads(valid_body) | change) for change in changes]
    for body in [
        *bodies,
        "",
        "[]",
        valid_body[:-1],
        "[" * 100_000,
        b"\xff\xfe\xfd",
        '{"latency_ms": ' + "9" * 5000 + "}",
    ]:
        response = service.post("/v1/outcomes", data=body)
        assert response.status_code in (400, 422), body
        assert "private" not in response.json()["detail"]
    assert service.post("/v1/route", json={"task": "triage", "minimum_qualty": 0.99}).status_code == 422
    assert service.get_route()["rejected"] == []


def test_metrics_count_requests_and_name_no_tenant_or_task(service):
    service.post_outcomes([1, 1, 2])
    service.get_route()
    service.get("/made-up")
    text = service.get("/metrics").text
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    values = {(sample.name, *sample.labels.values()): sample.value for sample in samples}
    assert values["gate_outcomes_total", "recorded"] == 2
    assert values["gate_outcomes_total", "duplicate"] == 1
    assert values["gate_decisions_total", "no_eligible_candidate"] == 1
    assert values["gate_requests_total", "/v1/route", "200"] == values["gate_requests_total", "other", "404"] == 1
    assert not any(word in text for word in ("acme", "triage", "made-up"))


def test_openapi_document_matches_requests_and_responses(service):
    schemas = service.get("/openapi.json").json()["components"]["schemas"]
    assert list(service.get_route()) == schemas["Routed"]["required"]
    assert schemas["PostedCase"]["properties"]["input"]["minLength"] == 1


@pytest.mark.parametrize("tokens", ["", " , ", "hunter2", "acme:", ":hunter2", "a:hunter2,b:hunter2", "a:hunter2 b:c"])
def test_startup_fails_with_invalid_tokens(project, tokens):
    result = run_gate("serve", "--port=0", "-C", project.path, env={"GATE_TOKENS": tokens})
    assert result.exit_code == 2
    assert "GATE_TOKENS" in result.stderr
    assert "hunter2" not in result.stderr
    assert list(project.path.iterdir()) == []


def test_startup_fails_with_invalid_options(project):
    with socket.create_server(("127.0.0.1", 0)) as bound_socket:
        for flag in (
            "--policy=missing.json",
            "--database=directory",
            "--max-usd=nan",
            f"--port={bound_socket.getsockname()[1]}",
        ):
            assert project.run_gate("serve", "--port=0", flag, env={"GATE_TOKENS": TOKENS}).exit_code == 2


def test_service_listens_on_loopback_and_outcomes_survive_sigkill(project):
    with run_service_process(project.path) as process:
        assert process.banner.startswith("Listening on http://127.0.0.1:")
        assert ServiceClient(process.url).post("/v1/outcomes", json=build_outcome(1)).status_code == 201
        process.kill()
    assert project.run_gate("db", "stats", "--trials", "outcomes.db", "--format", "json").json["trials"] == 1
