"""Explain why no model may serve a mode: the date, each model's cause, and the next step."""

from collections.abc import Sequence
from datetime import date

from gate.core.text import format_command, format_list
from gate.routing.decision import Rejection
from gate.routing.table import ModelRoute, ModeRoutes
lazy from gate.core.codes import CODES

_MAX_LISTED_MODELS = 5
REDEPLOY_STEP = "If you route from a lock file, then run `gate export` and deploy the file."


def describe_refusal(
    mode: str, routes: ModeRoutes, rejected: Sequence[Rejection], day: date, remedy: str | None
) -> str:
    """`rejected` has one entry for each of `routes.models`, in the same order."""
    causes = [_describe_cause(route, entry, day) for route, entry in zip(routes.models, rejected, strict=True)]
    if any(route.find_period(day) for route in routes.models):
        remedy = "Relax the request's limits, or approve a model that meets them."
    elif remedy is None:
        needs_only_trials = any(all(map(_needs_only_trials, entry.reasons)) for entry in rejected)
        run, explain = format_command("gate", "run", "--mode", mode), format_command("gate", "explain", mode)
        remedy = f"Measure it with `{run}`." if needs_only_trials else f"Do what `{explain}` advises."
        remedy += f" {REDEPLOY_STEP}"
    cause = format_list(causes, _MAX_LISTED_MODELS) if causes else "none has evidence"
    return f"No model may serve {mode} on {day}: {cause}. {remedy}"


def _needs_only_trials(code: str) -> bool:
    return code in CODES and CODES[code].needs_only_trials  # a newer release may have exported the lock file


def _describe_cause(route: ModelRoute, rejection: Rejection, day: date) -> str:
    codes = ", ".join(rejection.reasons)
    if route.find_period(day):
        return f"{route.model} does not meet the request's limits ({codes})"
    if route.valid_until:
        return f"the evidence for {route.model} expired after {route.valid_until} ({codes})"
    return f"{route.model} is not eligible ({codes})"
