"""Test the statistical formulas against SciPy and statsmodels."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats
from statsmodels.stats.proportion import proportion_confint

from benchmarks import calibration
from gate.core.statistics import (
    compute_paired_lower_bound,
    compute_pass_hat_k,
    compute_selection_z,
    compute_wilson_interval,
    count_cases_needed,
    count_required_passes,
    is_at_least,
)
from gate.scoring.sample import CaseCounts, aggregate_trials, has_recent_drop

ALPHA = 2 * stats.norm.sf(1.96)


@given(st.integers(1, 5000), st.floats(0, 1))
def test_wilson_interval_matches_statsmodels(case_count, rate):
    expected = proportion_confint(rate * case_count, case_count, alpha=ALPHA, method="wilson")
    assert compute_wilson_interval(rate * case_count, case_count) == pytest.approx(expected, abs=1e-9)


def test_wilson_interval_matches_known_values():
    assert compute_wilson_interval(1, 1)[0] == pytest.approx(0.2065, abs=1e-4)
    assert compute_wilson_interval(21, 21)[0] < 0.85 < compute_wilson_interval(22, 22)[0]
    assert compute_wilson_interval(0, 0) == (0.0, 1.0)


def test_is_at_least_tolerates_only_rounding_error():
    assert is_at_least(0.85 - 1e-9, 0.85)
    assert not is_at_least(0.85 - 1e-8, 0.85)


@given(st.data(), st.integers(1, 30))
def test_pass_hat_k_is_hypergeometric(data, trial_count):
    pass_count, k = data.draw(st.integers(0, trial_count)), data.draw(st.integers(1, trial_count))
    assert compute_pass_hat_k(pass_count, trial_count, k) == pytest.approx(
        stats.hypergeom.pmf(k, trial_count, pass_count, k)
    )


@pytest.mark.parametrize("candidate_count", [2, 3, 10, 400])
def test_selection_z_applies_the_bonferroni_correction(candidate_count):
    assert compute_selection_z(candidate_count) == pytest.approx(stats.norm.isf(0.025 / candidate_count))


def test_selection_z_is_uncorrected_for_at_most_one_candidate():
    assert compute_selection_z(0) == compute_selection_z(1) == 1.96


@pytest.mark.parametrize(
    ("successes", "case_count", "expected"),
    [(1, 1, 21), (27, 30, 166), (22, 22, 0), (17, 20, None), (5, 10, None), (0, 0, None)],
)
def test_cases_needed_matches_known_values(successes, case_count, expected):
    assert count_cases_needed(successes, case_count, 0.85) == expected


@given(st.integers(1, 200), st.floats(0.86, 1))
def test_cases_needed_is_the_minimum_that_meets_the_floor(case_count, rate):
    total_count = case_count + count_cases_needed(rate * case_count, case_count, 0.85)
    assert is_at_least(compute_wilson_interval(rate * total_count, total_count)[0], 0.85)
    assert total_count == case_count or compute_wilson_interval(rate * (total_count - 1), total_count - 1)[0] < 0.85


@pytest.mark.parametrize(("case_count", "pass_count"), [(21, None), (22, 22), (40, 39), (100, 92)])
def test_required_passes_matches_known_values(case_count, pass_count):
    assert count_required_passes(case_count, 0.85) == pass_count


def test_paired_lower_bound_matches_known_values():
    assert compute_paired_lower_bound([0] * 100) == pytest.approx(-0.038416)
    assert compute_paired_lower_bound([-1] * 5 + [1] * 2 + [0] * 93) == pytest.approx(-0.104194, abs=1e-6)


@given(st.lists(st.sampled_from([-1, -2 / 3, -1 / 3, 0, 1 / 3, 1]), min_size=2, max_size=80))
def test_paired_lower_bound_solves_its_equation(differences):
    """The bound is z standard errors below the mean, with the variance increased by that distance."""
    mean, case_count = stats.tmean(differences), len(differences)
    variance = stats.moment(differences, 2) if len(set(differences)) > 1 else 0
    distance = optimize.brentq(lambda d: d * d - 1.96**2 * (variance + d) / case_count, 1e-12, 10)
    assert compute_paired_lower_bound(differences) == pytest.approx(mean - distance, abs=1e-9)


@given(st.lists(st.lists(st.booleans(), min_size=3, max_size=9), min_size=1, max_size=30))
def test_drop_test_uses_hypergeometric_moments(case_verdicts):
    rerun_cases = [case for case in case_verdicts if len(case) > 3]
    shortfall = sum(3 * sum(case) / len(case) - sum(case[-3:]) for case in rerun_cases)
    variance = sum(stats.hypergeom.var(len(case), sum(case), 3) for case in rerun_cases if 0 < sum(case) < len(case))
    histogram = Counter(aggregate_trials(tuple(case), 3) for case in case_verdicts)
    assert has_recent_drop(histogram) == (shortfall > 0.5 + 2.576 * variance**0.5)


@pytest.mark.parametrize(
    ("case_counts", "min_case_count"),
    [(CaseCounts(3, 6, 3, 0), 2), (CaseCounts(5, 6, 3, 2), 9), (CaseCounts(4, 6, 3, 1), 4)],
)
def test_drop_is_detected_from_the_expected_case_count(case_counts, min_case_count):
    assert not has_recent_drop({case_counts: min_case_count - 1})
    assert has_recent_drop({case_counts: min_case_count})


def test_gate_has_a_lower_false_approval_rate_than_simpler_rules():
    rates = {
        name: calibration.estimate_rate(calibration.CLAIMS[0], name, 100, 0.7, 300, 1) for name in calibration.RULES
    }
    assert rates["gate"] <= 0.025 < rates["Wilson over trials"] < 0.3 < rates["plain pass rate"]


@pytest.mark.parametrize("claim", calibration.CLAIMS, ids=lambda claim: f"{claim.title} {claim.cadence}")
def test_calibration_claim_holds_within_the_noise_of_a_short_simulation(claim):
    rate = calibration.estimate_rate(claim, "gate", claim.case_counts[0], 0.3, 30, 1)
    assert abs(claim.select_worst(rate, claim.goal) - claim.goal) <= 0.1
