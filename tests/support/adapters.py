"""The project, the pin and the log records that the adapters' tests share."""

import json
import socket
from contextlib import contextmanager

import pytest

from tests.support.project import MODE, UserProject, build_mode
from tests.support.service import run_service

HOST_MODEL = "acme/large"
REFUSED_MODE = "unmeasured"
PIN = {"only": ["deepinfra"], "allow_fallbacks": False}
PARAMS = {"temperature": 0.25, "top_k": 5}
PROMPT = "I was charged twice."
TOKEN = "acme-token"
REFUSAL_PREFIX = "model-eval-gate refused this request"


def create_gated_project(path):
    """Return an exported project in which MODE is eligible for low stakes, and REFUSED_MODE has no evidence."""
    project = UserProject(path)
    mode = build_mode(provider={"only": ["deepinfra"], "allowFallbacks": False}, constraints={"max_stakes": "low"})
    project.write("routes.json", {"modes": {MODE: mode, REFUSED_MODE: build_mode()}})
    project.write_spec(params=PARAMS).store_trials(provider="deepinfra")
    assert project.run_gate("export").exit_code == 0
    return project


@pytest.fixture(scope="module")
def gated_project(tmp_path_factory):
    return create_gated_project(tmp_path_factory.mktemp("project"))


@pytest.fixture(scope="module")
def service_url(gated_project):
    with run_service(gated_project.path) as service:
        yield service.url


@contextmanager
def reserve_closed_url():
    """Yield the URL of a loopback port that is bound, so that no server can have it, and refuses connections."""
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{bound_socket.getsockname()[1]}"


def parse_decision_log(text):
    """Return the decision records in `text`, whose lines may have a prefix from the host's logger."""
    lines = [line for line in text.splitlines() if "model_eval_gate.decision" in line]
    assert not any(PROMPT in line for line in lines)
    return [json.JSONDecoder().raw_decode(line, line.index("{"))[0] for line in lines]
