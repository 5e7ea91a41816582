"""Extra rounds, the significance test of the default consistency floor, and the audit test."""

import random
from itertools import product
from math import prod

import pytest

from gate.core.statistics import compute_bernoulli_sum_tail
from gate.scoring.eligibility import Thresholds
from gate.scoring.quality import find_unrecoverable_failures
from gate.scoring.sample import CaseCounts
from tests.support.evidence import build_ids, check_against_base, list_weakened_subjects
from tests.support.project import CORRECT, MODE, WRONG


def store_flaky(project, flaky_count, **fields):
    """Store 3 trials of each case, of which `flaky_count` cases fail the first."""
    flaky_ids = build_ids(flaky_count)
    return project.store_trials(
        answer=lambda task, repeat: WRONG if task in flaky_ids and not repeat else CORRECT, **fields
    )


@pytest.mark.parametrize(("flaky_count", "expected_action"), [(24, "keep"), (25, "measure"), (37, "refuse")])
def test_extra_round_is_proposed_only_within_the_trial_noise(project, flaky_count, expected_action):
    result = store_flaky(project.write_policy().write_spec(100), flaky_count).run_check()
    assert result.proposal["action"] == expected_action


def test_no_extra_round_after_five_rounds(project):
    project.write_policy().write_spec(100)
    for _ in range(5):
        store_flaky(project, 25)
    assert project.run_check().proposal["action"] == "refuse"


@pytest.mark.parametrize(("failure_count", "is_stopped"), [(25, False), (37, True)])
def test_early_stop_waits_for_a_possible_extra_round(failure_count, is_stopped):
    histogram = {
        CaseCounts(0, 1, missing_trial_count=2): failure_count,
        CaseCounts(0, 0, missing_trial_count=3): 100 - failure_count,
    }
    assert bool(find_unrecoverable_failures(histogram, Thresholds(0.85, 3, 0.8))) == is_stopped


@pytest.mark.parametrize(
    ("flaky_count", "settings", "is_inconsistent"),
    [(77, {}, False), (78, {}, True), (60, {"consistency_floor": 0.8}, False), (61, {"consistency_floor": 0.8}, True)],
)
def test_only_the_default_consistency_floor_is_tested_for_significance(project, flaky_count, settings, is_inconsistent):
    result = store_flaky(project.write_policy().write_spec(300, **settings), flaky_count).run_check()
    assert result.get_codes() == ["inconsistent"] * is_inconsistent


def test_removing_an_explicit_consistency_floor_weakens_the_gate(project):
    project.write_policy().write_spec(consistency_floor=0.8).store_trials().commit()
    assert list_weakened_subjects(check_against_base(project.write_spec())) == ["key:consistency_floor"]


@pytest.mark.parametrize("seed", range(5))
def test_bernoulli_tail_equals_the_enumerated_sum(seed):
    rng = random.Random(seed)
    chances, count = [rng.choice([0, 0.25, 0.5, 1, rng.random()]) for _ in range(8)], rng.randint(0, 8)
    outcomes = (events for events in product([0, 1], repeat=8) if sum(events) >= count)
    expected = sum(prod(p if event else 1 - p for p, event in zip(chances, events, strict=True)) for events in outcomes)
    assert compute_bernoulli_sum_tail(chances, count) == pytest.approx(expected)


def store_audit(project, failure_count):
    project.write_policy().write_spec(100).store_trials(age=10)
    return project.store_trials(k=1, only=build_ids(50), wrong=build_ids(failure_count), audit_id="a", age=1)


@pytest.mark.parametrize(("failure_count", "expected_codes"), [(4, []), (5, ["evidence_not_reproduced"])])
def test_audit_blocks_from_five_new_failures_on_clean_cases(project, failure_count, expected_codes):
    assert store_audit(project, failure_count).run_check().get_codes() == expected_codes
    assert project.run_gate("route", MODE).exit_code == len(expected_codes)


def test_only_trials_from_a_failed_audit_onward_count(project, run):
    assert "--fresh" in store_audit(project, 5).run_check().get_findings()[0]["remedy"]
    result = run("--fresh")
    assert result.exit_code == 0
    assert result.get_row()["trials"] == 50 + 300


def test_change_with_an_earlier_failed_attempt_says_so(project):
    project.write_policy().write_spec(100).store_trials().commit()
    project.write_spec(100, system="First").store_trials(wrong=build_ids(20))
    project.write_spec(100, system="Second").store_trials(wrong=build_ids(1))
    project.write_spec(100, system="Third").store_trials()
    (finding,) = check_against_base(project).get_findings("warning", "earlier_attempts")
    assert "1 earlier attempt" in finding["message"]
    assert "80.0% on 100 cases" in finding["message"]
