"""Send HTTP requests to an endpoint, with keep-alive, no redirects, and limits on time and response size.

libcurl runs without the interpreter's lock. With urllib3, HTTP takes half of a run's CPU time.
"""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from io import BytesIO
from itertools import pairwise
from math import ceil
from queue import Empty, LifoQueue
from typing import NamedTuple
lazy import resource

import pycurl
import urllib3

from gate.core.limits import MAX_RESPONSE_BYTES, MB
from gate.providers.base import CallError, ErrorKind, HttpRequest
from gate.providers.connection_settings import ConnectionSettings, resolve_connection_settings
from gate.providers.endpoints import Endpoint

_CONNECT_TIMEOUT = 10.0  # includes name resolution, in which an unresponsive name server costs 5 s
_MAX_TIMEOUT_MS = 2**31 - 1
_MIN_OPEN_FILE_LIMIT = 8192  # a handle has up to five descriptors, and macOS allows a process 256 by default
_CERTIFICATE_ERRORS = (pycurl.E_PEER_FAILED_VERIFICATION, pycurl.E_SSL_CACERT_BADFILE)


class HttpResponse(NamedTuple):
    status: int
    headers: Mapping[str, str]  # names are in lower case
    content: bytes


class _Transfer:
    """The callbacks of one request."""

    def __init__(self) -> None:
        self.is_sent = False
        self.header_lines: list[bytes] = []
        self.content = bytearray()

    @property
    def is_delimited_by_close(self) -> bool:
        names = _decode_headers(self.header_lines).keys()
        return bool(self.content) and names.isdisjoint(("content-length", "transfer-encoding"))

    def allow_first_send(self, *_: object) -> int:
        """libcurl resends a request if a reused connection closes, which would be a paid call outside the budget."""
        is_resend, self.is_sent = self.is_sent, True
        return pycurl.PREREQFUNC_ABORT if is_resend else pycurl.PREREQFUNC_OK

    def append_content(self, chunk: bytes) -> int:
        """Return the number of bytes accepted. Fewer than `chunk` has abort the transfer."""
        self.content += chunk
        return len(chunk) if len(self.content) <= MAX_RESPONSE_BYTES else 0


class Transport:
    """Thread-safe. Each concurrent request has its own handle, which retains its connection for a later request."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        # Resolving the base URL now reports an invalid configuration before the first call.
        self._settings_by_path = {"": resolve_connection_settings(endpoint.build_url(""))}
        self._idle_handles: LifoQueue[pycurl.Curl] = LifoQueue()
        _raise_open_file_limit()

    def send_request(self, request: HttpRequest, timeout: float) -> HttpResponse:
        """Return the response to `request` within `timeout` seconds, or raise CallError."""
        if not (settings := self._settings_by_path.get(request.path)):
            settings = resolve_connection_settings(self._endpoint.build_url(request.path))
            self._settings_by_path[request.path] = settings
        transfer = _Transfer()
        with self._acquire_handle() as handle:
            handle.setopt(pycurl.URL, settings.url)
            handle.setopt(pycurl.HTTPHEADER, _encode_headers({**request.headers, **settings.headers}))
            handle.setopt(pycurl.TIMEOUT_MS, min(ceil(timeout * 1000), _MAX_TIMEOUT_MS))
            handle.setopt(pycurl.PREREQFUNCTION, transfer.allow_first_send)
            handle.setopt(pycurl.HEADERFUNCTION, transfer.header_lines.append)
            handle.setopt(pycurl.WRITEFUNCTION, transfer.append_content)
            if request.body is None:
                handle.setopt(pycurl.HTTPGET, True)
            else:
                handle.setopt(pycurl.POSTFIELDS, request.body)
            try:
                handle.perform()
            except pycurl.error as error:
                # Some TLS servers end a body by closing the connection without a notice. Parsing detects a truncation.
                if not (error.args[0] == pycurl.E_RECV_ERROR and transfer.is_delimited_by_close):
                    raise _translate_error(int(error.args[0]), handle, transfer, settings, timeout) from None
            status, headers = handle.getinfo(pycurl.RESPONSE_CODE), _decode_headers(transfer.header_lines)
        return HttpResponse(status, headers, _decompress_content(bytes(transfer.content), headers))

    @contextmanager
    def _acquire_handle(self) -> Iterator[pycurl.Curl]:
        try:
            handle = self._idle_handles.get_nowait()
        except Empty:
            handle = _create_handle(self._settings_by_path[""])
        try:
            yield handle
        finally:
            self._idle_handles.put(handle)

    def close(self) -> None:
        """A handle that an interrupted run still uses is closed when its thread releases it."""
        with suppress(Empty):
            while True:
                self._idle_handles.get_nowait().close()


def _raise_open_file_limit() -> None:
    if sys.platform != "win32":
        soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 < soft_limit < _MIN_OPEN_FILE_LIMIT:
            limit = hard_limit if 0 < hard_limit < _MIN_OPEN_FILE_LIMIT else _MIN_OPEN_FILE_LIMIT
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard_limit))


def _create_handle(settings: ConnectionSettings) -> pycurl.Curl:
    handle = pycurl.Curl()
    handle.setopt(pycurl.NOSIGNAL, True)
    handle.setopt(pycurl.HTTP_VERSION, pycurl.CURL_HTTP_VERSION_1_1)
    handle.setopt(pycurl.CONNECTTIMEOUT_MS, int(_CONNECT_TIMEOUT * 1000))
    # Setting both makes libcurl ignore the environment.
    handle.setopt(pycurl.PROXY, os.fsencode(settings.proxy_url))
    handle.setopt(pycurl.NOPROXY, "")
    ca_path = os.fsencode(settings.ca_path)
    ca_file, ca_directory = (None, ca_path) if settings.ca_path.is_dir() else (ca_path, None)
    for file_option, directory_option in ((pycurl.CAINFO, pycurl.CAPATH), (pycurl.PROXY_CAINFO, pycurl.PROXY_CAPATH)):
        handle.setopt(file_option, ca_file)
        handle.setopt(directory_option, ca_directory)
    return handle


def _encode_headers(headers: Mapping[str, str]) -> list[bytes]:
    """libcurl sends line breaks unchanged, and a program's header may be folded. It omits a header with no value."""
    lines = [f"{name}: {value}" for name, value in {**headers, "Accept-Encoding": "identity", "Expect": ""}.items()]
    return [line.encode("latin-1").translate(None, b"\r\n\0") for line in lines]


def _decode_headers(lines: Iterable[bytes]) -> dict[str, str]:
    """Return the headers of the last response in `lines`. A proxy's response or a 1xx response may precede it."""
    headers: dict[str, str] = {}
    for previous_line, line in pairwise((b"", *lines)):
        name, separator, value = line.decode("latin-1").partition(":")
        if name.startswith("HTTP/") and not previous_line.strip():
            headers.clear()
        elif separator:
            name, value = name.strip().lower(), value.strip()
            headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return headers


def _build_size_error() -> CallError:
    return CallError(ErrorKind.REJECTED, f"the response is over the limit of {MAX_RESPONSE_BYTES // MB} MB")


def _decompress_content(content: bytes, headers: Mapping[str, str]) -> bytes:
    """Some gateways compress unasked. Others put a charset in `Content-Encoding`, which libcurl would reject."""
    if encoding := headers.get("content-encoding"):
        response = urllib3.HTTPResponse(BytesIO(content), {"content-encoding": encoding}, preload_content=False)
        try:
            content = response.read(MAX_RESPONSE_BYTES + 1)
        except urllib3.exceptions.DecodeError:
            raise CallError(ErrorKind.TRANSIENT, "the response cannot be decompressed") from None
        if len(content) > MAX_RESPONSE_BYTES:
            raise _build_size_error()
    return content


def _translate_error(
    code: int, handle: pycurl.Curl, transfer: _Transfer, settings: ConnectionSettings, timeout: float
) -> CallError:
    """libcurl's message names the host, so only a TLS failure, which needs its detail, includes it."""
    if len(transfer.content) > MAX_RESPONSE_BYTES:
        return _build_size_error()
    if code in (*_CERTIFICATE_ERRORS, pycurl.E_SSL_CONNECT_ERROR):
        message = handle.errstr_raw().decode(errors="replace")
        is_permanent = code in _CERTIFICATE_ERRORS or "wrong version number" in message
        return CallError(ErrorKind.ENDPOINT_FATAL if is_permanent else ErrorKind.TRANSIENT, f"TLS failed: {message}")
    cause = pycurl.easy_strerror(pycurl.E_GOT_NOTHING if code == pycurl.E_ABORTED_BY_CALLBACK else code)
    if not transfer.is_sent:
        if (proxy_status := handle.getinfo(pycurl.HTTP_CONNECTCODE)) >= 300:
            cause = f"HTTP {proxy_status}"
        elif code == pycurl.E_COULDNT_CONNECT and (os_error_code := handle.getinfo(pycurl.OS_ERRNO)):
            cause = os.strerror(os_error_code)
        route = " through the proxy" if settings.proxy_url else ""
        return CallError(ErrorKind.UNREACHABLE, f"the endpoint cannot be reached{route} ({cause})")
    if code == pycurl.E_OPERATION_TIMEDOUT:
        return CallError(ErrorKind.TIMEOUT, f"no response within {timeout:g} s")
    return CallError(ErrorKind.TRANSIENT, f"the connection failed ({cause})")
