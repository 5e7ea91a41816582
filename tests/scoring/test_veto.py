"""When imported results and production outcomes veto a model, and when imported results cannot approve one."""

import random
from math import exp, log

import pytest

from gate.core.statistics import compute_log_bayes_factor
from tests.support.evidence import store_imported
from tests.support.project import MODE, MODEL, get_day
from tests.support.service import run_service


@pytest.mark.parametrize(
    ("successes", "count", "expected"), [(0, 3, 74.07), (0, 4, 395.06), (5, 10, 10.71), (10, 20, 227.03)]
)
def test_bayes_factor_matches_reference_values(successes, count, expected):
    assert exp(compute_log_bayes_factor(successes, count, 0.85)) == pytest.approx(expected, abs=0.005)


def test_model_at_the_floor_is_rarely_vetoed_at_any_arrival():
    rng, veto_count = random.Random(1), 0
    for _ in range(500):
        successes = 0
        for count in range(1, 301):
            successes += rng.random() < 0.85
            if compute_log_bayes_factor(successes, count, 0.85) >= log(100):
                veto_count += 1
                break
    assert veto_count <= 5


@pytest.mark.parametrize(
    ("pass_count", "fail_count", "vetoing_sources"),
    [(0, 1, ""), (0, 3, ""), (0, 4, "import production"), (5, 5, ""), (13, 7, "import"), (10, 10, "import production")],
)
@pytest.mark.parametrize("kind", ["import", "production"])
def test_veto_by_source(project, kind, pass_count, fail_count, vetoing_sources):
    project.write_policy().write_spec(100).store_trials()
    store_imported(project, "P" * pass_count + "F" * fail_count, source=f"{kind}:v1")
    is_vetoed = kind in vetoing_sources
    assert project.run_check().get_codes() == ["contradicted"] * is_vetoed
    project.run_gate("export")
    assert project.run_gate("route", MODE, "--lock", project.path / "routes.lock.json").exit_code == is_vetoed


def test_service_vetoes_only_on_the_fourth_failed_outcome(project):
    with run_service(project.write_policy().write_spec(100).store_trials().path) as service:
        service.post_outcomes(range(3), passed=False)
        assert service.get_route()["model"] == MODEL
        service.post_outcomes([3], passed=False)
        assert service.get_route()["model"] is None


def record_rows(project, age, *, passed):
    rows = "".join(f"c{index},{MODEL},{passed},{get_day(-age)}\n" for index in range(50))
    project.write("rows.csv", f"case_id,model,passed,recorded_at\n{rows}")
    project.run_gate("import", "rows.csv", "--mode", MODE, "--record")


@pytest.mark.parametrize(("age", "expected_codes"), [(30, ["stale_evidence"]), (1, [])])
def test_rows_that_predate_a_trial_of_other_watched_files_cannot_approve(project, age, expected_codes):
    project.write("app.py", "first")
    record_rows(project.write_policy(watch="app.py"), 2, passed=False)
    project.write("app.py", "second")
    record_rows(project, age, passed=True)
    assert project.run_check().get_codes() == expected_codes
