"""Route from a database that changes: each decision reflects every write that was acknowledged before it."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from datetime import date
from functools import lru_cache
from typing import NamedTuple

from gate.config.policy import Defaults, Mode
from gate.config.project import LoadedMode, Project
from gate.core.trial import DailyCounts, Evidence, get_today
from gate.routing.decision import RequestAttributes, RequestLimits
from gate.routing.selection import WeightedDecisions, build_decisions
from gate.routing.table import ModelRoute, RoutingTable
from gate.routing.table_builder import build_model_route, describe_retirements, wrap_routes
from gate.scoring.assessment import Assessment
from gate.scoring.imported_series import DailyCountsSource
from gate.scoring.series import CachedSource, DateWindow
from gate.stores.database import Database
from gate.stores.outcomes import parse_prompt_version, read_daily_counts
from gate.stores.sql import PROJECT_TENANT, Partition, merge_evidence, read_revision

_MODE_CACHE_SIZE = 256
_DECISION_CACHE_SIZE = 1024
_REMEDY_WITHOUT_POLICY = "Post more outcomes or an evaluation run, for a model that can meet the floor."


class _AssessmentKey(NamedTuple):
    """Everything that an assessment depends on, except the daily counts."""

    tenant: str
    mode: str
    revision: int
    day: date
    prompt_version: str | None
    minimum_quality: float | None  # only if there is no policy


def build_unlisted_mode(name: str, day: date, minimum_quality: float | None = None) -> LoadedMode:
    """Return a mode that no policy describes, for which any model may qualify."""
    floor = Defaults().minimum_quality if minimum_quality is None else minimum_quality
    return LoadedMode(name, Mode.model_construct(model="", verified_date=day, minimum_quality=floor), is_adopted=False)


class LiveRoutes:
    def __init__(self, database: Database, project: Project | None, committed: Mapping[str, Evidence]) -> None:
        """`committed` is the project's evidence by mode, if it is stored outside `database`."""
        self._database, self._project, self._committed = database, project, committed
        self._empty_routes = {name: wrap_routes(mode) for name, mode in project.modes.items()} if project else {}
        self._retired = describe_retirements(project.policy) if project else {}
        self._get_evidence = lru_cache(_MODE_CACHE_SIZE)(self._read_evidence)
        self._get_assessment = lru_cache(_MODE_CACHE_SIZE)(self._assess_trials)
        self._get_route = lru_cache(_DECISION_CACHE_SIZE)(self._build_route)
        self._get_decisions = lru_cache(_DECISION_CACHE_SIZE)(self._build_decisions)

    def get_decisions(
        self,
        tenant: str,
        mode: str,
        day: date,
        version: str | None,
        attributes: RequestAttributes,
        limits: RequestLimits,
    ) -> WeightedDecisions:
        """`version` is the request's `prompt_version`."""
        if self._project and mode not in self._project.modes:
            table = RoutingTable(as_of=day, modes=self._empty_routes, retired=self._retired)
            return build_decisions(table, mode, day, attributes, limits)
        age = self._project.modes[mode].settings.retention_days if self._project else Defaults().max_age_days
        with self._database.open_read() as query:
            revision = read_revision(query, tenant, mode)
            daily_counts = read_daily_counts(query, tenant, mode, DateWindow.from_max_age(day, age).oldest)
        key = _AssessmentKey(tenant, mode, revision, day, version, None if self._project else limits.minimum_quality)
        return self._get_decisions(key, tuple(daily_counts), attributes, limits)

    def _read_evidence(self, tenant: str, mode: str, revision: int) -> Evidence:
        """`revision` is only a part of the cache key."""
        shared, own = (Partition(self._database, name).read_without_outcomes(mode) for name in (PROJECT_TENANT, tenant))
        return merge_evidence(merge_evidence(self._committed.get(mode, Evidence()), shared), own)

    def _assess_trials(self, key: _AssessmentKey) -> Assessment:
        project = self._project
        mode = project.modes[key.mode] if project else build_unlisted_mode(key.mode, key.day, key.minimum_quality)
        if key.prompt_version is not None:
            mode = replace(mode, settings=mode.settings.model_copy(update={"prompt_version": key.prompt_version}))
        assessment = Assessment.from_evidence(mode, self._get_evidence(key.tenant, key.mode, key.revision), key.day)
        return Assessment(mode, assessment.evidence, key.day, [CachedSource(source) for source in assessment.sources])

    def _assess_with_outcomes(self, key: _AssessmentKey, daily_counts: tuple[DailyCounts, ...]) -> Assessment:
        assessment = self._get_assessment(key)
        outcomes = DailyCountsSource(assessment.mode, daily_counts, assessment.window.newest)
        return Assessment(assessment.mode, assessment.evidence, key.day, [*assessment.sources, outcomes], get_today())

    def _build_decisions(
        self, key: _AssessmentKey, rows: tuple[DailyCounts, ...], attributes: RequestAttributes, limits: RequestLimits
    ) -> WeightedDecisions:
        counts_by_model = defaultdict(list)
        for counts in rows:
            counts_by_model[counts.model].append(counts)
        assessment = self._get_assessment(key._replace(prompt_version=None) if self._project else key)
        approved = [candidate.model for candidate in assessment.mode.settings.approved]
        models = approved if self._project else sorted({*counts_by_model, *assessment.list_models()})
        routes = wrap_routes(assessment.mode, *(self._get_route(key, m, tuple(counts_by_model[m])) for m in models))
        table = RoutingTable(as_of=key.day, modes={key.mode: routes})
        remedy = None if self._project else _REMEDY_WITHOUT_POLICY
        return build_decisions(table, key.mode, key.day, attributes, limits, remedy)

    def _build_route(self, key: _AssessmentKey, model: str, daily_counts: tuple[DailyCounts, ...]) -> ModelRoute:
        if self._project:
            assessment = self._assess_with_outcomes(key._replace(prompt_version=None), daily_counts)
            route, policy_version = build_model_route(assessment, model), assessment.mode.settings.prompt_version
            if not route.periods or key.prompt_version in (None, policy_version):
                return route
            if policy_version is not None:
                return route.with_refusal(["stale_evidence"])
            # The policy names no version. Production outcomes of one version do not approve another.
            source = assessment.build_series_as_of(model, route.valid_until or key.day)[0].source
            if parse_prompt_version(source) in (None, key.prompt_version):
                return route
        return build_model_route(self._assess_with_outcomes(key, daily_counts), model)
