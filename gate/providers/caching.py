"""Bypass and detect the response caches of gateways. A cached reply would count one answer as several trials."""

import re
from collections.abc import Mapping

from gate.providers.base import CallError, ErrorKind

# Servers ignore unknown headers, so every endpoint receives these.
NO_CACHE_HEADERS = frozendict(
    {
        "Cache-Control": "no-cache",
        "X-OpenRouter-Cache": "false",
        "cf-aig-skip-cache": "true",
        "x-portkey-cache-force-refresh": "true",
    }
)
# OpenAI and Gemini reject an unknown body field, so only an endpoint that `is_litellm_response` identifies gets this.
LITELLM_NO_CACHE_FIELDS = frozendict({"cache": {"no-cache": True}})
# A hit in a prompt cache reuses only the input's computation, so its answer is a new one.
_STATUS_HEADER = re.compile(r"(?!.*(?:prompt|prefix|context|kv)).*cache(?:d|-?status|-result|-hit)?", re.I)
# Such as "HIT", "TCP_HIT", "RefreshHit from cloudfront", "gateway; hit" (RFC 9211) and nginx's "STALE".
_HIT_STATUS = re.compile(r"(?<![a-z])(?:refresh)?hit(?![a-z-])|^(?:stale|updating|revalidated)$", re.I)
_LITELLM_HIT_HEADER = "x-litellm-cache-key"


def is_litellm_response(headers: Mapping[str, str]) -> bool:
    return any(name.startswith("x-litellm-") for name in headers)


def _is_hit_header(name: str, value: str) -> bool:
    if "cache" not in name:
        return False
    if name == _LITELLM_HIT_HEADER:
        return bool(value)
    is_true_flag = name.endswith(("cached", "hit")) and value.lower() in ("true", "1")
    return bool(_STATUS_HEADER.fullmatch(name) and (is_true_flag or _HIT_STATUS.search(value)))


def reject_cache_hit(headers: Mapping[str, str]) -> None:
    """Raise CallError if the response `headers` mark a cache hit."""
    if hit_headers := [name for name, value in headers.items() if _is_hit_header(name, value)]:
        cause = f"the response came from a cache ({hit_headers[0]}), so it is not a new trial"
        raise CallError(ErrorKind.CACHED, f"{cause}. Disable the gateway's response cache")
