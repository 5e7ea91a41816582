"""Resolve API endpoints. Only environment variables configure them, so a pull request cannot redirect an API key."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple, get_args
from urllib.parse import urlsplit

from gate.core.errors import InputError

ApiFormat = Literal["openai-chat", "openai-responses", "anthropic", "gemini"]
API_FORMATS: tuple[ApiFormat, ...] = get_args(ApiFormat)
DEFAULT_API_FORMAT: ApiFormat = "openai-chat"
_REQUEST_PATH = re.compile(r"/(?:chat/completions|responses|messages|models/[^/]+:generateContent)$")
_OPENROUTER_URL = "https://openrouter.ai/api/v1"


class _Host(NamedTuple):
    base_url: str
    api_formats: tuple[ApiFormat, ...]  # the first is the default


# In order of precedence.
HOST_BY_KEY_VARIABLE = {
    "OPENROUTER_API_KEY": _Host(_OPENROUTER_URL, ("openai-chat",)),
    "OPENAI_API_KEY": _Host("https://api.openai.com/v1", ("openai-chat", "openai-responses")),
    "ANTHROPIC_API_KEY": _Host("https://api.anthropic.com/v1", ("anthropic",)),
    "GEMINI_API_KEY": _Host("https://generativelanguage.googleapis.com/v1beta", ("gemini",)),
}


@dataclass(frozen=True)
class Endpoint:
    base_url: str = field(repr=False)
    key: str = field(repr=False)
    key_variable: str
    api_format: ApiFormat = DEFAULT_API_FORMAT

    @property
    def host(self) -> str:
        return urlsplit(self.base_url).hostname or ""

    @cached_property
    def is_router(self) -> bool:
        return f".{self.host}".endswith(".openrouter.ai")

    @property
    def is_azure(self) -> bool:
        return self.host.endswith(".azure.com") or "api-version=" in urlsplit(self.base_url).query

    @property
    def bearer_headers(self) -> dict[str, str]:
        if not self.key:
            return {}
        return {"Authorization": f"Bearer {self.key}"} | ({"api-key": self.key} if self.is_azure else {})

    def build_url(self, path: str) -> str:
        """Append `path` to the base URL, keeping the query string, which Azure requires."""
        parts = urlsplit(self.base_url)
        base_path = _REQUEST_PATH.sub("", parts.path.rstrip("/"))  # users paste the full request URL
        return parts._replace(path=f"{base_path}/{path}", fragment="").geturl()


def get_variable_prefix(name: str | None) -> str:
    return f"GATE_{name.upper().replace('-', '_')}" if name else "GATE"


def is_endpoint_variable(name: str) -> bool:
    """Return whether the environment variable `name` has the API key or the base URL of some endpoint."""
    return name in HOST_BY_KEY_VARIABLE or (name.startswith("GATE_") and name.endswith(("_API_KEY", "_BASE_URL")))


def find_endpoint(env: Mapping[str, str], name: str | None = None) -> Endpoint | None:
    """Return the endpoint that `env` configures for `name`, which is a mode's `endpoint` setting, or None."""
    prefix = get_variable_prefix(name)
    api_format = _read_api_format(env, f"{prefix}_API_FORMAT")
    if url := env.get(f"{prefix}_BASE_URL", "").strip():
        if not _is_http_url(url):
            # The message omits the value, which may be an API key in the wrong variable.
            raise InputError(f"{prefix}_BASE_URL is not an http(s) URL", "Use a URL such as http://localhost:8000/v1.")
        key_variable = f"{prefix}_API_KEY"
        return Endpoint(url, _read_api_key(env, key_variable), key_variable, api_format or DEFAULT_API_FORMAT)
    for key_variable in () if name else _list_key_variables(api_format):
        if key := _read_api_key(env, key_variable):
            host = HOST_BY_KEY_VARIABLE[key_variable]
            return Endpoint(host.base_url, key, key_variable, api_format or host.api_formats[0])
    return None


def require_endpoint(env: Mapping[str, str], name: str | None = None) -> Endpoint:
    if endpoint := find_endpoint(env, name):
        return endpoint
    prefix = get_variable_prefix(name)
    if env.get(f"{prefix}_API_KEY", "").strip():
        cause = f"{prefix}_API_KEY is set, but not {prefix}_BASE_URL"
        raise InputError(cause, f"Set it to the endpoint that the key is for, such as {_OPENROUTER_URL}.")
    api_format = _read_api_format(env, f"{prefix}_API_FORMAT")
    alternatives = "" if name else f", or else {' or '.join(_list_key_variables(api_format))}"
    fix = f"Set {prefix}_BASE_URL (with {prefix}_API_KEY, if it needs a key){alternatives}."
    qualifier = f" for the API format {api_format}" if api_format else ""
    raise InputError(f"the run requires API calls, and no endpoint is set{qualifier}", fix)


def _list_key_variables(api_format: ApiFormat | None) -> list[str]:
    return [name for name, host in HOST_BY_KEY_VARIABLE.items() if api_format in (None, *host.api_formats)]


def _read_api_format(env: Mapping[str, str], variable: str) -> ApiFormat | None:
    value = env.get(variable, "").strip().lower()
    api_format = next((api_format for api_format in API_FORMATS if api_format == value), None)
    if value and not api_format:
        # The message omits the value, which may be an API key in the wrong variable.
        raise InputError(f"{variable} is not an API format", f"Use one of: {', '.join(API_FORMATS)}.")
    return api_format


def _read_api_key(env: Mapping[str, str], variable: str) -> str:
    key = env.get(variable, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"{variable} contains a non-ASCII or control character", "Copy the key again, on one line.")
    return key


def _is_http_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
