"""What another tool's file says about how a model was served: its provider, its pin and its generation settings."""

import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from pydantic import ValidationError

from gate.config.pins import normalize_vendor
from gate.config.policy import Pin
from gate.core.text import compute_hash, truncate_text

# These forward a request to a provider that they choose.
_GATEWAYS = frozenset({
    "openrouter", "litellm", "litellmproxy", "portkey", "helicone", "heliconegateway", "vercel", "cloudflaregateway",
    "truefoundry", "hfinferenceproviders", "huggingface", "openaiapi", "openaicompatible", "unknown",
})  # fmt: skip
# A base URL or a service name identifies only these. Any other may be the user's own gateway.
_KNOWN_VENDORS = frozenset({
    "anthropic", "azure", "baseten", "cerebras", "deepinfra", "deepseek", "fireworks", "groq", "hyperbolic", "mistral",
    "nebius", "novita", "openai", "perplexity", "sambanova", "together",
})  # fmt: skip
_URL_DOMAIN = re.compile(r"\w+://(?:[^/?#]*[.@])?([\w-]+)\.\w+(?::\d+)?(?:[/?#]|$)")
_CONNECTION_SETTING = re.compile(r"(?i)api_?(key|host)|base_?url|headers$|token$|secret|password|credential")
_MAX_LABEL_LENGTH = 60


class Serving(NamedTuple):
    """The values of a Trial's `provider`, `pinned_hosts` and `pinned_quantizations`. Empty is unknown."""

    provider: str | None = None
    hosts: tuple[str, ...] = ()
    quantizations: tuple[str, ...] = ()


def parse_provider(name: Any) -> str | None:
    """Return the provider in `name`: a slug, a display name, a `vendor:model` id or a base URL. None for a gateway."""
    if not isinstance(name, str):
        return None
    if "://" in name:
        return find_known_vendor(match[1]) if (match := _URL_DOMAIN.match(name)) else None
    provider = name.partition(":")[0].strip()
    return (
        truncate_text(provider, _MAX_LABEL_LENGTH) if provider and normalize_vendor(provider) not in _GATEWAYS else None
    )


def find_known_vendor(name: str) -> str | None:
    return vendor if (vendor := normalize_vendor(name)) in _KNOWN_VENDORS else None


def infer_provider(vendor: str, model: str, base_url: Any) -> str | None:
    """Return the provider of `model` from the prefix `vendor` of its id, which may name only the API's format."""
    if isinstance(base_url, str) and base_url:
        return parse_provider(base_url)
    if vendor == "openai" and "/" in model:  # OpenAI has no such model, so the environment set a base URL
        return None
    return "google-ai-studio" if vendor == "google" else parse_provider(vendor)


def build_serving(provider: str | None, preferences: Any = None) -> Serving:
    """`preferences` is the OpenRouter `provider` object that the request contained, if any."""
    if not isinstance(preferences, dict):
        return Serving(provider)
    fields = {key: preferences[key] for key in ("only", "order", "quantizations") if preferences.get(key)}
    try:
        pin = Pin.model_validate(fields | {"allowFallbacks": preferences.get("allow_fallbacks") is not False})
    except ValidationError:
        return Serving(provider)
    return Serving(provider, pin.hosts, tuple(pin.quantizations or ()))


def hash_configuration(settings: Mapping[str, Any], ignored_keys: Collection[str]) -> str:
    """Return a hash of the `settings` that can change an answer, or "" if there are none."""
    relevant = {
        key: value
        for key, value in settings.items()
        if value not in (None, {}) and key not in ignored_keys and not _CONNECTION_SETTING.search(key)
    }
    return compute_hash(relevant, 8) if relevant else ""
