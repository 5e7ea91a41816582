"""Test how the service records production outcomes and routes with them."""

from contextlib import closing
from datetime import date, timedelta
from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gate.config.policy import Mode, Policy
from gate.config.project import LoadedMode, Project
from gate.core.errors import Source
from gate.core.trial import get_timestamp, get_today
from gate.routing.decision import RequestAttributes, RequestLimits
from gate.routing.live import LiveRoutes
from gate.routing.selection import select_routes
from gate.routing.table_builder import build_mode_routes
from gate.scoring.assessment import Assessment
from gate.stores.outcomes import ProductionOutcome, insert_outcomes
from gate.stores.sql import Partition
from gate.stores.sqlite import Sqlite
from tests.routing.test_route import OTHER_MODEL, get_rejection_reasons
from tests.support.project import MODE, MODEL, build_mode, get_day
from tests.support.service import ServiceClient, build_outcome, run_service


def test_outcomes_qualify_a_model_only_for_their_tenant_and_prompt_version(project, database):
    with run_service(project.path, trials=database) as service:
        assert service.post("/v1/outcomes", json=build_outcome(0)).status_code == 201
        refusal = service.get_route()
        assert refusal["model"] is None
        assert refusal["quality_lower_bound"] is None
        assert refusal["reason"] == "no_eligible_candidate"
        assert get_rejection_reasons(refusal) == {MODEL: ["insufficient_evidence"]}
        assert service.get_route(minimum_quality=0.2)["quality_lower_bound"] == pytest.approx(0.2065, abs=1e-4)
        service.post_outcomes(range(1, 22))
        decision = service.get_route()
        assert decision["model"] == MODEL
        assert decision["cases"] == 22
        assert decision["valid_until"] == get_day(90)
        assert service.get_route(prompt_version="v2")["model"] is None
        assert service.get_route(task="other")["model"] is None
        assert ServiceClient(service.url, "zeta").get_route()["rejected"] == []


def test_a_duplicate_outcome_returns_409_and_is_not_counted(project, database):
    with run_service(project.path, trials=database) as service:
        service.post_outcomes([1], passed=False)
        assert service.post("/v1/outcomes", json=build_outcome(1, input_text="other")).status_code == 409
        for overrides in ({"task": "other"}, {"model": OTHER_MODEL, "passed": False}, {"prompt_version": "v2"}):
            assert service.post("/v1/outcomes", json=build_outcome(1, **overrides)).status_code == 201
        assert ServiceClient(service.url, "zeta").post("/v1/outcomes", json=build_outcome(1)).status_code == 201
        assert service.post_outcomes([2, 1, 3, 2]) == {"recorded": 2, "duplicates": [1, 3]}
        decision = service.get_route(minimum_quality=0.2, max_latency_ms=100)
        assert decision["model"] == MODEL
        assert decision["cases"] == 3
        assert decision["successes"] == 2


def test_input_text_is_not_stored(project, service):
    service.post_outcomes([1], input_text="my card is 4111")
    assert b"my card" not in (project.path / "outcomes.db").read_bytes()


def test_input_text_with_a_lone_surrogate_is_recorded(service):
    assert service.post_outcomes([1], input_text="Thanks \ud83d")["recorded"] == 1


def test_limits_apply_to_the_mean_and_an_unknown_cost_fails_the_cost_limit(service):
    service.post_outcomes(range(30))
    service.post_outcomes(range(30), model=OTHER_MODEL, cost_microusd=None, latency_ms=50)
    assert get_rejection_reasons(service.get_route(max_cost_microusd=500)) == {OTHER_MODEL: ["usage_missing"]}
    assert get_rejection_reasons(service.get_route(max_latency_ms=99)) == {MODEL: ["over_budget"]}
    assert service.get_route(max_cost_microusd=499)["model"] is None
    selected_models = [service.get_route(seed=seed % 10)["model"] for seed in range(20)]
    assert selected_models[:10] == selected_models[10:]
    assert set(selected_models) == {MODEL, OTHER_MODEL}


def test_routing_with_a_policy_matches_the_cli_until_outcomes_contradict_the_trials(project):
    project.write_policy(challengers=[OTHER_MODEL], constraints={"max_stakes": "low"}).write_spec().store_trials()
    with run_service(project.path) as service:
        service.post_outcomes(range(200), model=OTHER_MODEL)
        assert service.get_route(stakes="low") == project.run_gate("route", MODE, "--stakes=low", "--format=json").json
        assert service.get_route()["reason"] == "constraint_violation"
        assert service.get_route(task="other")["reason"] == "unknown_mode"
        service.post_outcomes(range(10), passed=False)
        assert get_rejection_reasons(service.get_route(stakes="low", minimum_quality=0)) == {MODEL: ["contradicted"]}
        assert ServiceClient(service.url, "zeta").get_route(stakes="low")["model"] == MODEL


def test_outcomes_never_approve_a_mode_that_has_a_spec(project):
    with run_service(project.write_policy().write_spec().path) as service:
        service.post_outcomes(range(100))
        assert get_rejection_reasons(service.get_route()) == {MODEL: ["no_evidence"]}


def test_trials_stored_after_startup_are_used(project, database):
    with run_service(project.write_policy(prompt_version="v1").write_spec().path, trials=database) as service:
        assert service.get_route()["model"] is None
        project.store_trials(trials=database)
        assert service.get_route()["model"] == MODEL
        assert service.get_route(prompt_version=None)["model"] == MODEL
        assert get_rejection_reasons(service.get_route(prompt_version="v2")) == {MODEL: ["stale_evidence"]}


def test_routing_a_mode_without_a_spec_matches_check(project, database):
    with run_service(project.write_policy().path, trials=database) as service:
        service.post_outcomes(range(21))
        assert service.get_route(minimum_quality=0.1)["model"] is None
        service.post_outcomes(range(21, 40))
        row = project.run_check("--trials", database).get_row()
        assert row["eligible"] is True
        assert row["lower_bound"] == service.get_route()["quality_lower_bound"]
        assert service.get_route(prompt_version="v2")["model"] is None
        service.post_outcomes(range(30), prompt_version="v2")
        assert service.get_route(prompt_version="v2")["cases"] == 30


def test_outcomes_expire(project):
    with run_service(project.path, as_of=date.fromisoformat(get_day(-91))) as past_service:
        past_service.post_outcomes(range(30))
    with run_service(project.path) as service:
        assert get_rejection_reasons(service.get_route()) == {MODEL: ["stale_evidence"]}


outcome_batches = st.tuples(
    st.sampled_from([MODEL, MODEL, OTHER_MODEL]),
    st.sampled_from(["v1", "v1", "v2"]),
    st.integers(-1, 16),
    st.sampled_from([(40, 0), (12, 0), (25, 1), (3, 0), (2, 4)]),
    st.sampled_from([10.0, 10.0, 300.0, None]),
)


@settings(max_examples=150)
@given(
    st.lists(outcome_batches, max_size=6),
    st.sampled_from([None, "v1"]),
    st.sampled_from([0, 4]),
    st.sampled_from([RequestLimits(), RequestLimits(0.9), RequestLimits(max_latency_ms=100)]),
)
def test_daily_counts_give_the_same_decisions_as_individual_trials(batches, prompt_version, grace_days, limits):
    mode_settings = build_mode(
        alternates=[OTHER_MODEL], max_age_days=10, serve_grace_days=grace_days, prompt_version=prompt_version
    )
    mode, case_numbers = LoadedMode(MODE, Mode.model_validate(mode_settings)), count()
    outcomes = [
        ProductionOutcome(
            "acme",
            MODE,
            model,
            batch_version,
            f"c{next(case_numbers)}",
            get_timestamp(get_today() - timedelta(age)),
            "",
            passed,
            latency_ms,
        )
        for model, batch_version, age, (pass_count, failure_count), latency_ms in batches
        for passed in [1] * pass_count + [0] * failure_count
    ]
    project = Project(Policy(modes={MODE: mode.settings}), Source("routes.json"), {MODE: mode})
    with closing(Sqlite(b"", "memory")) as database:
        with database.open_transaction() as query:
            insert_outcomes(query, outcomes)
        live_decisions = LiveRoutes(database, project, {}).get_decisions(
            "acme", MODE, get_today(), None, RequestAttributes(), limits
        )
        routes = build_mode_routes(Assessment.from_evidence(mode, Partition(database, "acme").read(MODE), get_today()))
    assert list(live_decisions.decisions) == select_routes(MODE, routes, get_today(), limits)
