"""Run the service on a loopback port, in a thread or in a subprocess."""

import os
import re
import subprocess
import threading
from contextlib import closing, contextmanager

import requests

from gate.service.api import create_app, create_listener, create_server, get_listener_url
from gate.service.backend import Backend
from gate.service.middleware import TokenRegistry
from gate.workspace import Workspace
from tests.support.project import GATE, MODE, MODEL

TOKENS = "acme:acme-token,zeta:zeta-token"


def build_outcome(case, **fields):
    measurements = {"input_text": f"ticket {case}", "passed": True, "latency_ms": 100, "cost_microusd": 500}
    return {"task": MODE, "case_id": f"c{case}", "model": MODEL, "prompt_version": "v1", **measurements, **fields}


class ServiceClient(requests.Session):
    def __init__(self, url, tenant="acme"):
        super().__init__()
        self.url, self.trust_env = url, False
        if tenant:
            self.headers["Authorization"] = f"Bearer {tenant}-token"

    def request(self, method, path, *arguments, **options):
        return super().request(method, self.url + path, *arguments, **{"timeout": 60, **options})

    def post_outcomes(self, cases, **fields):
        response = self.post("/v1/outcomes/batch", json={"outcomes": [build_outcome(case, **fields) for case in cases]})
        assert response.status_code == 200, response.text
        return response.json()

    def get_route(self, **fields):
        response = self.post("/v1/route", json={"task": MODE, "prompt_version": "v1", **fields})
        assert response.status_code == 200, response.text
        return response.json()


@contextmanager
def run_service(directory, *, database=None, env=None, max_usd=None, **flags):
    with (
        Workspace(directory, **flags) as workspace,
        closing(Backend(workspace, database, env or {}, max_usd)) as backend,
        create_listener("127.0.0.1", 0) as listener,
    ):
        server = create_server(create_app(backend, TokenRegistry(TOKENS)))
        url = get_listener_url(listener)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            with ServiceClient(url) as client:
                yield client
        finally:
            server.should_exit = server.force_exit = True
            thread.join()


@contextmanager
def run_service_process(directory, *flags, env=None):
    command = [GATE, "serve", "--port", "0", "-C", directory, *flags]
    environment = os.environ | {"GATE_TOKENS": TOKENS} | (env or {})
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            process.banner = process.stderr.readline()
            assert process.banner.startswith("Listening"), process.banner + process.stderr.read()
            process.url = re.search(r"http://\S+", process.banner)[0]
            yield process
        finally:
            process.terminate()
