"""Read the availability, retirement dates and prices of models from a router's catalog."""

from contextlib import suppress
from datetime import date
from typing import Any

from gate.config.policy import Candidate
from gate.core.errors import suggest_name
from gate.core.json_values import get_by_path, parse_amount
from gate.providers.base import Reply
from gate.providers.client import Client
from gate.providers.prices import compute_list_cost


def _get_entries(page: Any) -> list[dict[str, Any]]:
    entries = get_by_path(page, "data")
    return [entry for entry in entries if isinstance(entry, dict)] if isinstance(entries, list) else []


class Catalog:
    """Empty unless the model list has prices: many servers other than routers accept names that they do not list."""

    def __init__(self, client: Client) -> None:
        self._endpoint = client.endpoint
        entries = _get_entries(page := client.fetch_json("models"))
        if not any(isinstance(get_by_path(entry, "pricing.prompt"), str) for entry in entries):
            entries = []
        self._models = {str(entry[key]): entry for key in ("canonical_slug", "id") for entry in entries if key in entry}
        # OpenRouter also accepts a version that is written with a hyphen: `claude-3-5` for `claude-3.5`.
        self._aliases = {name.replace(".", "-"): entry for name, entry in self._models.items()}
        self._is_complete = bool(entries) and not isinstance(get_by_path(page, "links.next"), str)
        providers = _get_entries(client.fetch_json("providers")) if entries else []
        self._slugs_by_name = {str(entry.get("name")): str(entry["slug"]) for entry in providers if entry.get("slug")}

    def _find_entry(self, model: str) -> dict[str, Any] | None:
        # A suffix such as `:nitro` only affects routing, and is not listed.
        names = model, model.rpartition(":")[0]
        return next((index[name] for name in names for index in (self._models, self._aliases) if name in index), None)

    def get_retirement_date(self, model: str) -> date | None:
        with suppress(ValueError):
            return date.fromisoformat(str(get_by_path(self._find_entry(model), "expiration_date"))[:10])
        return None

    def explain_not_live(self, model: str, today: date) -> str | None:
        if (retirement_date := self.get_retirement_date(model)) and retirement_date < today:
            return f"its retirement date in the catalog is {retirement_date}"
        # Presets, which contain "@", belong to an account and are never listed.
        if self._is_complete and self._find_entry(model) is None and "@" not in model:
            hint = suggest_name(model, self._models)
            return "the catalog does not list it" + (f". {hint}" if hint.endswith("?") else "")
        return None

    def compute_cost(self, model: str, reply: Reply) -> float | None:
        """Return the cost of the tokens of `reply` at the catalog's prices, or else at the host's list prices."""
        entry = self._find_entry(model)
        token_prices = [parse_amount(get_by_path(entry, f"pricing.{key}")) for key in ("prompt", "completion")]
        price_in, price_out = (None if price is None else price * 1e6 for price in token_prices)
        prices = Candidate(model=model, priceIn=price_in, priceOut=price_out)
        cost_usd = prices.compute_cost(reply.tokens_in, reply.tokens_out)
        return compute_list_cost(self._endpoint, model, reply) if cost_usd is None else cost_usd

    def estimate_cost(self, model: str, tokens_in: int, tokens_out: int) -> float | None:
        return self.compute_cost(model, Reply(raw_message=None, text="", tokens_in=tokens_in, tokens_out=tokens_out))

    def get_provider_slug(self, provider: str | None) -> str | None:
        return self._slugs_by_name.get(provider, provider) if provider else None
