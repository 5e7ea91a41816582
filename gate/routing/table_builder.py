"""Build the routing table by evaluating an assessment on each future date on which evidence expires."""

from collections.abc import Collection
from datetime import date

from msgspec.structs import replace

from gate.checks.mode_findings import find_mode_blockers
from gate.config.policy import Policy
from gate.config.project import LoadedMode
from gate.routing.table import ModelRoute, ModeRoutes, Period, RoutingTable, SampleSummary
from gate.scoring.assessment import Assessment
from gate.scoring.series import Series, add_days
from gate.workspace import Workspace


def build_routing_table(workspace: Workspace, mode_names: Collection[str] | None = None) -> RoutingTable:
    """If `mode_names` is given, the other modes are listed with no models."""
    day, project = workspace.day, workspace.project
    modes = {
        name: build_mode_routes(workspace.assess(mode))
        if mode_names is None or name in mode_names
        else wrap_routes(mode)
        for name, mode in project.modes.items()
    }
    return RoutingTable(as_of=day, modes=modes, retired=describe_retirements(project.policy))


def describe_retirements(policy: Policy) -> dict[str, str]:
    """Return "DATE: REASON" for each retired mode, as lock files store it. DATE is a phrase if the policy has none."""
    return {
        name: f"{entry.retired_date or 'an unrecorded date'}: {entry.reason}" for name, entry in policy.retired.items()
    }


def build_mode_routes(assessment: Assessment) -> ModeRoutes:
    mode = assessment.mode
    return wrap_routes(mode, *(build_model_route(assessment, candidate.model) for candidate in mode.settings.approved))


def wrap_routes(mode: LoadedMode, *routes: ModelRoute) -> ModeRoutes:
    """Combine `routes` with the settings of `mode` that the router reads."""
    settings = mode.settings
    return ModeRoutes(
        minimum_quality=settings.minimum_quality,
        k=mode.spec.settings.k if mode.spec else None,
        constraints=settings.constraints.model_dump(exclude_defaults=True) if settings.constraints else {},
        endpoint=settings.endpoint,
        params=mode.spec.settings.params if mode.spec else {},
        # As in the proposal, costs are not compared under a subscription, whose calls are already paid for.
        prefer=settings.prefer if settings.billing == "api" else "quality",
        models=routes,
    )


def build_model_route(assessment: Assessment, model: str) -> ModelRoute:
    route = _build_periods(assessment, model)
    if codes := [finding.code for finding in find_mode_blockers(assessment)]:
        return route.with_refusal(codes)
    pin = assessment.mode.settings.get_candidate(model).provider
    return replace(route, provider=pin and pin.model_dump(by_alias=True, exclude_unset=True, exclude_none=True))


def _build_period(until: date | None, deciding: Series) -> Period:
    return Period(
        until, SampleSummary.from_sample(deciding), tuple(map(SampleSummary.from_sample, deciding.other_samples))
    )


def _build_periods(assessment: Assessment, model: str) -> ModelRoute:
    expiry_dates = assessment.get_expiry_dates(model)
    start_dates = [assessment.day, *(day for day in expiry_dates if day > assessment.day)]
    periods: list[Period] = []
    for start_date, next_date in zip(start_dates, [*start_dates[1:], None], strict=True):
        series = assessment.build_series_as_of(model, start_date)[0]
        if not series.is_eligible:
            valid_until = periods[-1].until if periods else None
            route = ModelRoute(model=model, valid_until=valid_until, periods=tuple(periods), refused_for=series.reasons)
            return _add_grace_period(assessment, route, expiry_dates, start_date) if series.is_expired else route
        periods.append(_build_period(next_date and add_days(next_date, -1), series))
    return ModelRoute(model=model, periods=tuple(periods))


def _add_grace_period(
    assessment: Assessment, route: ModelRoute, expiry_dates: list[date], expired_on: date
) -> ModelRoute:
    """Grace counts from the last date on which the model is eligible with all of today's trials, failures included."""
    grace_days = assessment.mode.settings.serve_grace_days
    for last_date in (add_days(day, -1) for day in reversed(expiry_dates) if 0 <= (expired_on - day).days < grace_days):
        if (series := assessment.build_series_as_of(route.model, last_date)[0]).is_eligible:
            until = add_days(last_date, grace_days)
            # As more trials expire, the remaining ones may show that the model fails.
            for day in (day for day in expiry_dates if expired_on < day <= until):
                later = assessment.build_series_as_of(route.model, day)[0]
                if not later.is_eligible and not later.is_expired:
                    until = add_days(day, -1)
                    break
            return replace(route, valid_until=last_date, periods=(*route.periods, _build_period(until, series)))
    return route
