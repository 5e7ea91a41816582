"""Read token counts and reported costs from a response."""

from collections.abc import Mapping
from typing import Any

from gate.core.json_values import ABSENT, get_by_path, parse_amount
from gate.providers.base import Reply


def parse_token_count(usage: Any, path: str) -> int | None:
    return None if (count := parse_amount(get_by_path(usage, path))) is None else int(count)


def parse_output_tokens(usage: Any, key: str) -> int | None:
    """Return `usage[key]`, plus the reasoning tokens if they exceed it and so cannot be a part of it."""
    count, details = parse_token_count(usage, key), get_by_path(usage, f"{key}_details")
    reasoning_count = max([parse_token_count(data, "reasoning_tokens") or 0 for data in (details, usage)])
    return count + reasoning_count if count is not None and reasoning_count > count else count


def clear_unreported_usage(reply: Reply) -> None:
    """Set each impossible zero in `reply` to None: servers that do not count tokens report 0."""
    if reply.tokens_in == 0:
        if not reply.tokens_out:
            reply.tokens_out, reply.cost_usd = None, reply.cost_usd or None
        reply.tokens_in = None
    if reply.tokens_out == 0 and reply.text:
        reply.tokens_out = None


def parse_cache_tokens(usage: Any, **path_by_unit: str) -> dict[str, int]:
    """Return the non-zero counts in `usage`, for `Reply.cache_tokens`."""
    return {unit: count for unit, path in path_by_unit.items() if (count := parse_token_count(usage, path))}


def parse_openai_cache_tokens(usage: Any, details_key: str) -> dict[str, int]:
    if (details := get_by_path(usage, details_key)) is ABSENT:
        return {}
    return parse_cache_tokens(details, cache_read_tokens="cached_tokens", cache_write_tokens="cache_write_tokens")


def parse_price_context(data: Any) -> dict[str, str]:
    """Return the settings in `data` that select a model's price, for `Reply.price_context`."""
    return {key: value for key in ("service_tier", "speed") if isinstance(value := get_by_path(data, key), str)}


def parse_reported_cost(usage: Any, headers: Mapping[str, str]) -> float | None:
    if (cost := parse_amount(get_by_path(usage, "cost"))) is None:
        # A cost of 0 from LiteLLM may mean that it has no price for the model.
        return parse_amount(headers.get("x-litellm-response-cost")) or None
    if not usage.get("is_byok"):
        return cost
    # With the user's own provider key, `cost` is only the router's fee.
    upstream_cost = parse_amount(get_by_path(usage, "cost_details.upstream_inference_cost"))
    return None if upstream_cost is None else cost + upstream_cost
