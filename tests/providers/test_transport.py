"""Connections: TLS, proxies, keep-alive and headers."""

import base64
import gzip
import json
import resource
import select
import signal
import socket
import ssl
import subprocess
import sys
import threading
from contextlib import closing, contextmanager
from socketserver import StreamRequestHandler, ThreadingTCPServer

import pytest

import gate
from gate.providers.base import HttpRequest
from gate.providers.endpoints import Endpoint
from gate.providers.transport import Transport
from tests.support.programs import require_program
from tests.support.project import CORRECT, MODE
from tests.support.provider import DISCONNECT, MockProvider, RawResponse, build_completion
from tests.support.runs import SERIAL, build_script, read_trials, write_one_case

NO_PROXY_UNSET = {"no_proxy": None, "NO_PROXY": None}


@pytest.fixture
def certificate_path(tmp_path):
    directory = tmp_path / "certificates"
    directory.mkdir()
    subject = "-subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout ../key.pem"
    for arguments in (f"req -x509 {key} -out cert.pem {subject}", "rehash ."):
        subprocess.run([require_program("openssl"), *arguments.split()], cwd=directory, check=True, capture_output=True)
    return directory / "cert.pem"


@pytest.fixture
def tls_provider(certificate_path, tmp_path):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate_path, tmp_path / "key.pem")
    with MockProvider(tls=context) as provider:
        yield provider


class TunnelHandler(StreamRequestHandler):
    def handle(self):
        head = b"".join(iter(self.rfile.readline, b"\r\n")).decode()
        self.server.request_heads.append(head)
        if "Proxy-Authorization" not in head:
            self.wfile.write(b"HTTP/1.1 407 Denied\r\nContent-Length: 0\r\n\r\n")
            return
        host, port = head.split()[1].split(":")
        with socket.create_connection((host, int(port))) as upstream:
            self.wfile.write(b"HTTP/1.1 200 Connected\r\nX-Cache: HIT\r\n\r\n")
            peers = {self.connection: upstream, upstream: self.connection}
            while chunk := (source := select.select(peers, [], [])[0][0]).recv(65536):
                peers[source].sendall(chunk)


@contextmanager
def start_tunnel_proxy():
    with ThreadingTCPServer(("127.0.0.1", 0), TunnelHandler) as server:
        server.request_heads, server.daemon_threads = [], True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def test_an_untrusted_certificate_stops_the_run(project, tls_provider):
    assert "TLS failed" in write_one_case(project).run_gate("run", env=tls_provider.env).stderr
    assert tls_provider.requests == []
    assert read_trials(project) == []


@pytest.mark.parametrize(
    ("variable", "is_directory"),
    [("REQUESTS_CA_BUNDLE", False), ("SSL_CERT_FILE", False), ("REQUESTS_CA_BUNDLE", True)],
)
def test_a_variable_names_the_trusted_certificates(project, tls_provider, certificate_path, variable, is_directory):
    env = {"REQUESTS_CA_BUNDLE": None, variable: str(certificate_path.parent if is_directory else certificate_path)}
    assert write_one_case(project).run_gate("run", env=tls_provider.env | env).exit_code == 0


def test_a_trusted_certificate_of_another_host_is_rejected(project, tls_provider, certificate_path):
    url = tls_provider.url.replace("127.0.0.1", "localhost")
    env = {"GATE_BASE_URL": url, "REQUESTS_CA_BUNDLE": str(certificate_path), "no_proxy": "localhost"}
    assert "TLS failed" in write_one_case(project).run_gate("run", env=tls_provider.env | env).stderr
    assert tls_provider.requests == []


def test_a_missing_ca_bundle_is_invalid_input(project, tls_provider, tmp_path):
    env = tls_provider.env | {"REQUESTS_CA_BUNDLE": str(tmp_path / "missing.pem")}
    result = write_one_case(project).run_gate("run", env=env)
    assert result.exit_code == 2
    assert "REQUESTS_CA_BUNDLE" in result.stderr


def test_https_to_a_plain_server_is_not_retried(project, provider, run):
    write_one_case(project)
    assert "TLS failed" in run(GATE_BASE_URL=provider.url.replace("http:", "https:")).stdout
    assert read_trials(project) == []


@pytest.mark.parametrize("variable", ["http_proxy", "HTTP_PROXY"])
def test_an_http_proxy_receives_the_request(project, provider, variable):
    write_one_case(project)
    with MockProvider() as proxy:
        env = {"http_proxy": None, variable: proxy.url.removesuffix("/v1"), **NO_PROXY_UNSET}
        assert project.run_gate("run", env=provider.env | env).exit_code == 0
    assert [request.path for request in proxy.requests] == [f"{provider.url}/chat/completions"]
    assert provider.requests == []


def test_no_proxy_bypasses_the_proxy(project, provider):
    write_one_case(project)
    with MockProvider() as proxy:
        env = {"http_proxy": proxy.url.removesuffix("/v1"), "no_proxy": "127.0.0.0/8"}
        assert project.run_gate("run", env=provider.env | env).exit_code == 0
    assert (len(proxy.requests), len(provider.requests)) == (0, 1)


def test_an_https_proxy_sees_no_key_and_its_headers_are_not_the_endpoints(project, tls_provider, certificate_path):
    with start_tunnel_proxy() as proxy:
        proxy_url = f"http://user:p%40ß @s@127.0.0.1:{proxy.server_address[1]}"
        env = {"https_proxy": proxy_url, "REQUESTS_CA_BUNDLE": str(certificate_path), **NO_PROXY_UNSET}
        tls_provider.script = lambda request: RawResponse(200, build_completion(), {"Connection": "close"})
        assert project.write_policy().write_spec().run_gate("run", env=tls_provider.env | env).exit_code == 0
    assert len(proxy.request_heads) >= len(tls_provider.requests) > 1
    assert all(base64.b64encode("user:p@ß @s".encode()).decode() in head for head in proxy.request_heads)
    assert not any("Bearer" in head for head in proxy.request_heads)
    assert not any("proxy-authorization" in request.headers for request in tls_provider.requests)


def test_a_proxy_that_denies_access_is_named(project, tls_provider):
    with start_tunnel_proxy() as proxy:
        env = {"https_proxy": f"127.0.0.1:{proxy.server_address[1]}", **NO_PROXY_UNSET}
        result = write_one_case(project).run_gate("run", env=tls_provider.env | env)
    assert "through the proxy (HTTP 407)" in result.stdout


@pytest.mark.parametrize("proxy_url", ["http://127.0.0.1:abc", "htp://127.0.0.1:1", "http://"])
def test_an_invalid_proxy_url_is_invalid_input(project, run, proxy_url):
    write_one_case(project)
    result = run(http_proxy=proxy_url, **NO_PROXY_UNSET)
    assert result.exit_code == 2
    assert "HTTPS_PROXY" in result.stderr


def test_a_body_that_ends_with_the_tls_connection_is_complete(project, tls_provider, certificate_path, monkeypatch):
    def send_without_length(handler, response):
        handler.close_connection = True
        handler.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + json.dumps(build_completion()).encode())

    monkeypatch.setattr("tests.support.provider._Handler._send_response", send_without_length)
    env = tls_provider.env | {"REQUESTS_CA_BUNDLE": str(certificate_path)}
    assert write_one_case(project).run_gate("run", env=env).exit_code == 0
    assert len(tls_provider.requests) == 1


def test_a_charset_as_the_content_encoding_is_ignored(project, provider, run):
    write_one_case(project)
    provider.script = build_script(RawResponse(200, build_completion(), {"Content-Encoding": "UTF-8"}))
    assert run().exit_code == 0


@pytest.mark.parametrize("headers", [{"X-Cache ": "HIT"}, {"X-Cache": "HIT", "HTTP/1.1 200 OK": "x"}])
def test_a_malformed_header_hides_no_cache_hit(project, provider, run, headers):
    write_one_case(project)
    provider.script = lambda request: RawResponse(200, build_completion(), headers)
    assert "came from a cache" in run().stdout


def test_an_interrupt_ends_a_catalog_lookup_in_a_stalled_handshake(project, monkeypatch):
    def accept_and_interrupt():
        connections.append(listener.accept()[0])
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    monkeypatch.setattr("gate.providers.client._LOOKUP_TIMEOUT", 86_400)
    monkeypatch.setattr("gate.providers.transport._CONNECT_TIMEOUT", 86_400)
    connections = []
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept_and_interrupt).start()
        env = {"GATE_BASE_URL": f"https://127.0.0.1:{listener.getsockname()[1]}/v1"}
        with pytest.raises(KeyboardInterrupt):
            gate.run(MODE, directory=write_one_case(project).path, env=env, timeout=86_400)
        connections[0].close()


def test_credentials_in_the_url_are_sent_as_basic_authentication(project, provider, run):
    write_one_case(project)
    assert run(GATE_BASE_URL=provider.url.replace("//", "//user:secret@")).exit_code == 0
    assert provider.requests[0].headers["authorization"] == f"Basic {base64.b64encode(b'user:secret').decode()}"


def test_serial_calls_share_one_connection(project, provider, run):
    project.write_policy().write_spec()
    assert run(*SERIAL).exit_code == 0
    assert len(provider.connections) == 1


def test_a_call_that_a_reused_connection_drops_counts_against_the_budget(project, provider, run):
    project.write_policy().write_spec()
    provider.script = lambda request: CORRECT if request.number % 2 else DISCONNECT
    run(*SERIAL, "--max-calls", "6")
    assert len(provider.requests) == 6


def test_a_compressed_response_is_decoded_within_the_size_limit(project, provider, run):
    write_one_case(project)
    bodies = (b" " * 2**25, json.dumps(build_completion()).encode())
    responses = [RawResponse(200, gzip.compress(body), {"Content-Encoding": "gzip"}) for body in bodies]
    provider.script = build_script(*responses)
    run()
    assert "over the limit" in read_trials(project)[0].detail
    run()
    assert read_trials(project)[1].output == CORRECT


def test_a_line_break_in_a_value_adds_no_header_and_a_large_body_does_not_wait(provider):
    request = HttpRequest("chat/completions", {"anthropic-beta": "a,\r\nX-Added: b"}, b'"%s"' % (b"x" * 2**21))
    with closing(Transport(Endpoint(provider.url, "", "GATE_API_KEY"))) as transport:
        assert transport.send_request(request, timeout=1e12).status == 200
    assert provider.requests[0].headers["anthropic-beta"] == "a,X-Added: b"
    assert not {"x-added", "expect"} & provider.requests[0].headers.keys()


def test_the_default_limit_on_open_files_of_macos_allows_high_concurrency(project, provider):
    barrier = threading.Barrier(120, timeout=30)

    def answer_together(request):
        barrier.wait()
        return CORRECT

    provider.script = answer_together
    project.write_policy().write_spec(120, k=1)
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    program = f"import resource, gate; resource.setrlimit(resource.RLIMIT_NOFILE, (256, {hard_limit})); "
    program += "gate.run('triage', concurrency=120)"
    subprocess.run([sys.executable, "-c", program], cwd=project.path, env=provider.env, check=True)
    assert [trial.output for trial in read_trials(project)] == [CORRECT] * 120
