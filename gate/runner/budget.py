"""Track the calls and the cost of a run against `max_calls` and `max_usd`."""

from dataclasses import dataclass

from gate.core.report import Remedy
from gate.core.text import format_count, format_usd


@dataclass
class Budget:
    """Not thread-safe: the scheduler's lock guards it."""

    max_usd: float | None
    max_calls: int | None
    call_count: int = 0
    estimated_usd: float = 0.0  # for calls that timed out or crashed: probably billed, but with no reported cost
    _known_usd: float = 0.0
    _unpriced_model: str | None = None

    @property
    def cost_usd(self) -> float | None:
        return None if self._unpriced_model else self._known_usd

    def add_cost(self, model: str, cost_usd: float | None) -> None:
        if cost_usd is None:
            self._unpriced_model = model
        else:
            self._known_usd += cost_usd

    def has_calls_left(self, reserved_calls: int = 0) -> bool:
        return self.max_calls is None or self.call_count + reserved_calls < self.max_calls

    def has_usd_left(self, reserved_usd: float) -> bool:
        total_usd = self._known_usd + self.estimated_usd + reserved_usd
        return self.max_usd is None or (not self._unpriced_model and total_usd < self.max_usd * (1 - 1e-9))

    def explain_exhaustion(self, remedy: Remedy | str) -> tuple[str, Remedy | str]:
        """Return the cause of the stop, with `remedy` or, if a higher limit would not help, another."""
        if not self.has_calls_left():
            return f"--max-calls was reached after {format_count(self.call_count, 'call')}", remedy
        if self._unpriced_model:
            cause = f"{self._unpriced_model} has no price and reports no cost, so --max-usd cannot be enforced"
            return cause, "Set `priceIn` and `priceOut` in the policy, or limit the run with `--max-calls`."
        return f"--max-usd was reached at {format_usd(self._known_usd)}", remedy
