"""Compute every decision that one request can get on one date."""

from bisect import bisect
from datetime import date
from itertools import accumulate
from math import inf
from random import Random, random
from typing import Any

from gate.core.errors import suggest_name
from gate.core.text import format_count, format_percent, truncate_text
from gate.routing.decision import Decision, Rejection, RequestAttributes, RequestLimits, find_violations
from gate.routing.refusal import describe_refusal
from gate.routing.table import ModelRoute, ModeRoutes, RoutingTable
from gate.routing.thompson import compute_win_probabilities
from gate.scoring.eligibility import Thresholds, evaluate_eligibility
from gate.scoring.sample import SampleStatistics


class WeightedDecisions:
    """One refusal, or a decision for each model that may serve, in the policy's order."""

    __slots__ = ("_cumulative_weights", "decisions")

    def __init__(self, *decisions: Decision) -> None:
        self.decisions = decisions
        weights = compute_win_probabilities(tuple((item.successes or 0.0, item.cases or 0) for item in decisions))
        self._cumulative_weights = list(accumulate(weights[:-1]))

    def draw(self, seed: int | None = None) -> Decision:
        if not self._cumulative_weights:
            return self.decisions[0]
        return self.decisions[bisect(self._cumulative_weights, random() if seed is None else Random(seed).random())]


def build_decisions(
    table: RoutingTable,
    mode: str,
    day: date,
    attributes: RequestAttributes,
    limits: RequestLimits,
    remedy: str | None = None,
) -> WeightedDecisions:
    """`remedy` replaces the next step that a refusal for lack of evidence names."""
    attributes.validate()
    limits.validate()
    if mode in table.retired:
        message = f"The mode was retired on {table.retired[mode].rstrip('.')}. Use another mode, or no model."
        return WeightedDecisions(Decision(mode=mode, reason="retired", message=message))
    if (routes := table.modes.get(mode)) is None:
        message = (
            f"The policy has no mode '{truncate_text(str(mode))}'. {suggest_name(str(mode), table.modes, 'modes')}"
        )
        return WeightedDecisions(Decision(mode=mode, reason="unknown_mode", message=message))
    if violations := find_violations(routes.constraints, attributes):
        message = f"The request does not meet the mode's constraints: {'; '.join(violations.values())}."
        message += " State the attributes of a request that meets them, or use no model."
        details: dict[str, Any] = {"_constraints": routes.constraints, "violations": tuple(violations)}
        return WeightedDecisions(Decision(mode=mode, reason="constraint_violation", message=message, **details))
    return WeightedDecisions(*select_routes(mode, routes, day, limits, remedy))


def select_routes(
    mode: str, routes: ModeRoutes, day: date, limits: RequestLimits, remedy: str | None = None
) -> list[Decision]:
    """List the mode's constraints without enforcing them. A model in grace serves only if no other is eligible."""
    floor = max(routes.minimum_quality, limits.minimum_quality or 0.0)
    thresholds = Thresholds(floor, routes.k, max_cost_usd=limits.max_cost_usd, max_latency_ms=limits.max_latency_ms)
    passing, rejected = [], []
    for route in routes.models:
        period = route.find_period(day)
        eligibility = evaluate_eligibility(period.deciding.to_sample(period.others), thresholds) if period else None
        if eligibility is None or eligibility.violations:
            rejected.append(Rejection(route.model, eligibility.reasons if eligibility else route.refused_for))
        else:
            passing.append((route, eligibility.statistics))
    if current := [(route, statistics) for route, statistics in passing if not _is_in_grace(route, day)]:
        rejected += [Rejection(route.model, route.refused_for) for route, _ in passing if _is_in_grace(route, day)]
    applied = limits._replace(minimum_quality=None if limits.minimum_quality is None else floor)._asdict()
    constraints = routes.constraints | {key: value for key, value in applied.items() if value is not None}
    fields: dict[str, Any] = {"mode": mode, "_constraints": constraints, "rejected": tuple(rejected)}
    if not passing:
        message = describe_refusal(mode, routes, rejected, day, remedy)
        return [Decision(reason="no_eligible_candidate", message=message, **fields)]
    servable = current or passing
    if routes.prefer == "cost":
        lowest_cost = min(_get_cost(route, day) for route, _ in servable)
        servable = [(route, statistics) for route, statistics in servable if _get_cost(route, day) == lowest_cost]
    fields |= {"endpoint": routes.endpoint, "_params": routes.params}
    return [_build_decision(*pair, day, **fields) for pair in servable]


def _get_cost(route: ModelRoute, day: date) -> float:
    """Return the mean cost of a call in USD, without summation error. An unknown cost is infinite."""
    period = route.find_period(day)
    cost = period.deciding.mean_cost_usd if period else None
    return inf if cost is None else round(cost, 12)


def _is_in_grace(route: ModelRoute, day: date) -> bool:
    return route.valid_until is not None and route.valid_until < day


def _build_decision(route: ModelRoute, statistics: SampleStatistics, day: date, **fields: Any) -> Decision:
    bound, cases = statistics.lower_bound, format_count(statistics.case_count, "case")
    message = f"{route.model} has a lower bound of {format_percent(bound)} on {cases}."
    if is_in_grace := _is_in_grace(route, day):
        message += f" That evidence has expired, and its grace ends on {route.periods[-1].until}."
    return Decision(
        model=route.model,
        reason="grace" if is_in_grace else "eligible",
        message=message,
        quality_lower_bound=bound,
        cases=statistics.case_count,
        successes=statistics.successes,
        _provider=route.provider,
        valid_until=route.valid_until.isoformat() if route.valid_until else None,
        **fields,
    )
