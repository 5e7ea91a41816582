"""Pass each credential only to its own host, and mask it in all output."""

import re
from base64 import b64encode
from collections.abc import Mapping
from urllib.parse import urlsplit

import msgspec

from gate.core.errors import InputError
from gate.core.json_values import map_strings
from gate.core.redaction import SecretMask, extract_passwords
from gate.core.report import Report
from gate.github.context import Inputs
from gate.providers.endpoints import HOST_BY_KEY_VARIABLE, get_variable_prefix

_PREFIX = get_variable_prefix(None)
_KEY_VARIABLE, _URL_VARIABLE = f"{_PREFIX}_API_KEY", f"{_PREFIX}_BASE_URL"
_ANY_KEY_VARIABLE = re.compile("|".join([rf"{_PREFIX}_(\w+_)?API_KEY", *HOST_BY_KEY_VARIABLE]))
_ANY_URL_VARIABLE = re.compile(rf"{_PREFIX}_(\w+_)?BASE_URL")
# Several providers use the prefix `sk-`. OpenAI's legacy keys contain "OpenAI" in base64.
_KEY_FORMATS = {
    "OPENROUTER_API_KEY": r"sk-or-",
    "OPENAI_API_KEY": r"sk-(proj-|svcacct-|\w+T3BlbkFJ)",
    "ANTHROPIC_API_KEY": r"sk-ant-",
    "GEMINI_API_KEY": r"AIza",
}
# Local servers accept placeholder keys such as `x`, and masking those would corrupt every report.
_MIN_SECRET_LENGTH = 8


def build_provider_env(inputs: Inputs, env: Mapping[str, str]) -> dict[str, str] | None:
    """Return `env` with the endpoint from `inputs` taking precedence, or None if the job is not live."""
    set_names = [name for name, value in env.items() if value.strip()]
    has_endpoint = any(_ANY_KEY_VARIABLE.fullmatch(name) or _ANY_URL_VARIABLE.fullmatch(name) for name in set_names)
    if inputs.live is False or (inputs.live == "auto" and not (has_endpoint or inputs.api_key or inputs.base_url)):
        return None
    provider_env, env_url = dict(env), env.get(_URL_VARIABLE, "").strip()
    if inputs.base_url:
        provider_env[_URL_VARIABLE] = inputs.base_url
        if env_url not in ("", inputs.base_url):
            provider_env.pop(_KEY_VARIABLE, None)
    if inputs.api_key and (inputs.base_url or env_url):
        provider_env[_KEY_VARIABLE] = inputs.api_key
    elif inputs.api_key:
        provider_env = {
            name: value for name, value in env.items() if name not in (_KEY_VARIABLE, *HOST_BY_KEY_VARIABLE)
        }
        provider_env[_infer_key_variable(inputs.api_key)] = inputs.api_key
    if inputs.api_format:
        provider_env[f"{_PREFIX}_API_FORMAT"] = inputs.api_format
    return provider_env


def _infer_key_variable(api_key: str) -> str:
    for variable, pattern in _KEY_FORMATS.items():
        if re.match(pattern, api_key):
            return variable
    cause = "the input `api-key` is not a key of OpenRouter, OpenAI, Anthropic or Gemini, and there is no `base-url`"
    raise InputError(cause, "Set `base-url` to your provider's URL. The key was not sent.")


def build_git_auth_env(env: Mapping[str, str], token: str) -> dict[str, str]:
    """Return the GIT_CONFIG_* variables that make one git command send `token` to the GitHub server only."""
    server_url = env.get("GITHUB_SERVER_URL", "https://github.com").rstrip("/")
    settings = [
        # The empty value clears a header that the checkout may have persisted: GitHub rejects duplicates.
        (f"http.{server_url}/.extraheader", ""),
        (f"http.{server_url}/.extraheader", f"AUTHORIZATION: basic {_encode_git_credential(token)}"),
        # The image has no ssh client, and no access to the key of an SSH checkout.
        (f"url.{server_url}/.insteadOf", f"git@{urlsplit(server_url).hostname}:"),
    ]
    first_index = int(count) if (count := env.get("GIT_CONFIG_COUNT", "")).isdecimal() else 0
    auth_env = {"GIT_CONFIG_COUNT": str(first_index + len(settings))}
    for index, (key, value) in enumerate(settings, first_index):
        auth_env |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
    return auth_env


def _encode_git_credential(token: str) -> str:
    return b64encode(f"x-access-token:{token}".encode(errors="replace")).decode()


def build_secret_mask(inputs: Inputs, env: Mapping[str, str]) -> SecretMask:
    secrets = [inputs.api_key, *(env[name] for name in env if _ANY_KEY_VARIABLE.fullmatch(name))]
    if inputs.github_token:
        secrets += [inputs.github_token, _encode_git_credential(inputs.github_token)]
    for url in inputs.base_url, inputs.trials or "", *(env[name] for name in env if _ANY_URL_VARIABLE.fullmatch(name)):
        try:
            secrets += extract_passwords(url)
        except ValueError:
            secrets.append(url)
    lines = {line.strip() for secret in secrets for line in secret.splitlines()}
    return SecretMask((line for line in lines if len(line) >= _MIN_SECRET_LENGTH), "***")


def mask_report(report: Report, mask: SecretMask) -> Report:
    """Apply `mask` to `report`. Do so before rendering, because a key that a renderer has escaped no longer matches."""
    return msgspec.convert(map_strings(msgspec.to_builtins(report), mask), Report)
