"""Check whether the provider that served a trial satisfies a pin."""

import re

from gate.config.policy import Pin
from gate.core.trial import Trial

# Names that do not normalize to their slug: display names recorded without a catalog, and other tools' names.
_SLUG_BY_NAME = {
    **dict.fromkeys(("google", "vertex", "vertexai"), "googlevertex"),
    **dict.fromkeys(("bedrock", "awsbedrock"), "amazonbedrock"),
    **dict.fromkeys(("azureai", "azureopenai"), "azure"),
    **{f"{slug}ai": slug for slug in ("together", "fireworks", "mistral", "novita")},
    "gemini": "googleaistudio",
    "grok": "xai",
}


def normalize_vendor(host: str) -> str:
    """Return the vendor of `host`, a slug or a display name, in a form that is equal for all of its names."""
    name = re.sub(r"[^a-z0-9]", "", host.partition("/")[0].casefold())
    return _SLUG_BY_NAME.get(name, name)


def _contains_slug(hosts: tuple[str, ...], slug: str) -> bool:
    """Return whether `hosts` includes `slug`. A base slug includes its variants: `deepinfra`, `deepinfra/turbo`."""
    return any(f"{slug}/".casefold().startswith(f"{host}/".casefold()) for host in hosts)


def _is_compatible_host(name: str, host: str) -> bool:
    """Return whether `name` and the slug `host` have the same vendor and, if both have a variant, the same variant."""
    variants = [text.partition("/")[2].casefold() for text in (name, host)]
    has_same_variant = not all(variants) or _contains_slug((variants[1],), variants[0])
    return has_same_variant and normalize_vendor(name) == normalize_vendor(host)


def _contradicts_pin(pin: Pin, trial: Trial) -> bool:
    """Return whether the imported `trial` names a provider, variant or quantization outside `pin`."""
    allowed_quantizations = {name.casefold() for name in pin.quantizations or ()}
    if pin.quantizations and any(name.casefold() not in allowed_quantizations for name in trial.pinned_quantizations):
        return True
    names = list(trial.pinned_hosts)
    if trial.provider:
        names = [trial.provider, *(name for name in names if _is_compatible_host(trial.provider, name))]
    hosts = pin.hosts
    return bool(hosts) and not all(any(_is_compatible_host(name, host) for host in hosts) for name in names)


def is_served_inside_pin(pin: Pin | None, trial: Trial) -> bool:
    """A reply names only the vendor, so check the variant and quantization against the pin that `trial` requested."""
    if pin is None:
        return True
    if trial.verdict is not None:
        return not _contradicts_pin(pin, trial)
    quantizations = trial.pinned_quantizations
    if pin.quantizations and not (quantizations and set(quantizations) <= set(pin.quantizations)):
        return False
    if not (hosts := pin.hosts):
        return True
    is_request_pinned = bool(trial.pinned_hosts) and all(_contains_slug(hosts, slug) for slug in trial.pinned_hosts)
    if trial.provider is None:
        return is_request_pinned
    vendor = normalize_vendor(trial.provider)
    vendor_hosts = [host for host in hosts if normalize_vendor(host) == vendor]
    return any(is_request_pinned or "/" not in host for host in vendor_hosts) or _contains_slug(hosts, trial.provider)
