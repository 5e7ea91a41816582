"""Resolve how a URL is reached. The environment's proxy and certificate variables have the meaning of `requests`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, urlsplit

import requests
from requests.utils import DEFAULT_CA_BUNDLE_PATH, get_environ_proxies, select_proxy

from gate.core.errors import InputError

_COMMON_HEADERS = {"Content-Type": "application/json", "User-Agent": "model-eval-gate"}
_PROXY_SCHEMES = ("http", "https", "socks4", "socks4a", "socks5", "socks5h")
_FIX = "Check the base URL, HTTPS_PROXY and REQUESTS_CA_BUNDLE."


class ConnectionSettings(NamedTuple):
    url: str  # ASCII
    headers: Mapping[str, str]  # with `Authorization` if the URL has credentials
    proxy_url: str  # empty for a direct connection
    ca_path: Path  # a file or a directory of trusted certificates


def _normalize_proxy_url(url: str) -> str:
    """libcurl requires escaped credentials, and its default port for http is 1080. Raise ValueError if invalid."""
    parts = urlsplit(url if "://" in url else f"http://{url}")
    if parts.scheme not in _PROXY_SCHEMES or not parts.hostname:
        raise ValueError("the proxy's URL has no host or an unknown scheme")
    credentials, separator, address = parts.netloc.rpartition("@")
    port = ":80" if parts.port is None and parts.scheme == "http" else ""
    return f"{parts.scheme}://{quote(os.fsencode(credentials), safe='%:')}{separator}{address.rstrip(':')}{port}"


def resolve_connection_settings(url: str) -> ConnectionSettings:
    ca_path = Path(os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("SSL_CERT_FILE") or DEFAULT_CA_BUNDLE_PATH)
    try:
        request = requests.Request("GET", url, _COMMON_HEADERS).prepare()
        url = str(request.url)
        proxy_url = _normalize_proxy_url(proxy) if (proxy := select_proxy(url, get_environ_proxies(url))) else ""
        if url.startswith("https:"):
            ca_path.stat()
    except (OSError, ValueError) as error:
        raise InputError(
            f"the connection to the endpoint cannot be configured ({type(error).__name__})", _FIX
        ) from None
    return ConnectionSettings(url, {name: str(value) for name, value in request.headers.items()}, proxy_url, ca_path)
