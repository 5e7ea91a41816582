"""Price a call from the table that genai-prices bundles. The table is never downloaded."""

import re
from contextlib import suppress
from urllib.parse import urlsplit

lazy from genai_prices import Usage, calc_price

from gate.providers.base import Reply
from gate.providers.endpoints import Endpoint


def compute_list_cost(endpoint: Endpoint, model: str, reply: Reply) -> float | None:
    """Return the cost of `reply` at the list price of `model` on the host of `endpoint`, or None if it has none."""
    parts = urlsplit(endpoint.base_url)
    # Every host in the table uses TLS, so a local server does not load the table.
    if reply.tokens_in is None or reply.tokens_out is None or parts.scheme != "https":
        return None
    origin = f"https://{endpoint.host}"
    url = origin + parts.path
    # The served model takes precedence: the requested name may be an alias, or an Azure deployment.
    for name in filter(None, (reply.model, model)):
        with suppress(LookupError, ValueError):  # ValueError: the token counts contradict each other
            usage = Usage(input_tokens=reply.tokens_in, output_tokens=reply.tokens_out, **reply.cache_tokens)
            price = calc_price(usage, name, provider_api_url=url, price_context=reply.price_context)
            # Some of the table's patterns also match a longer host name, such as api.openai.com.proxy.example.
            match = re.match(price.provider.api_pattern, url)
            return float(price.total_price) if match and "." not in origin[match.end() :] else None
    return None
