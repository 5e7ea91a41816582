import threading
from socketserver import StreamRequestHandler, ThreadingTCPServer

import pytest

from tests.hosts.endpoint import answer_request
from tests.hosts.hosts import Hermes, LiteLlm, OpenClaw
from tests.support.adapters import gated_project, service_url
from tests.support.provider import MockProvider

__all__ = ["gated_project", "service_url"]


@pytest.fixture
def provider():
    with MockProvider(answer_request) as mock_provider:
        yield mock_provider


@pytest.fixture
def proxy_url():
    """An HTTP proxy that forwards nothing, and fails the test if a host sends it a request for an outside address."""
    request_lines = []

    class Handler(StreamRequestHandler):
        def handle(self):
            request_lines.append(self.rfile.readline())

    with ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_address[1]}"
        server.shutdown()
    assert request_lines == []


@pytest.fixture
def create_host(tmp_path, provider, service_url, proxy_url):
    return lambda host_class: host_class(tmp_path / "home", provider.url, service_url, proxy_url)


@pytest.fixture(params=[LiteLlm, Hermes, OpenClaw], ids=lambda host_class: host_class.__name__.lower())
def host(request, create_host):
    return create_host(request.param)
