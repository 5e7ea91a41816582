"""Test the proposal: which model a mode should keep, adopt, swap to or measure."""

import json

import pytest

from tests.support.evidence import SWAP, build_ids, check_against_base, store_imported
from tests.support.project import MODE, MODEL, get_day


def assert_proposal(result, action, model):
    assert result.proposal["action"] == action
    assert result.proposal["model"] == model


@pytest.mark.parametrize(
    ("policy", "current_results", "candidate_results", "expected"),
    [
        ({}, (3, 2.0), (0, 9.0), ("swap", "candidate")),
        ({}, (0, 2.0), (3, 1.0), ("keep", MODEL)),
        ({}, (0, 2.0), (0, 1.0), ("swap", "candidate")),
        ({}, (0, 2.0), (0, 2.0), ("keep", MODEL)),
        ({}, (0, None), (0, 1.0), ("keep", MODEL)),
        ({"prefer": "cost"}, (0, 2.0), (3, 1.0), ("swap", "candidate")),
        ({"prefer": "cost"}, (3, 2.0), (0, 3.0), ("keep", MODEL)),
        ({"prefer": "cost"}, (0, 2.0), (3, None), ("keep", MODEL)),
        ({"prefer": "cost"}, (0, 2.0), (20, 1.0), ("keep", MODEL)),
        ({"prefer": "cost"}, (3, 2.0), (0, 2.0), ("swap", "candidate")),
        ({"prefer": "cost", "billing": "subscription"}, (3, 1.0), (0, 2.0), ("swap", "candidate")),
        ({"prefer": "cost", "billing": "subscription"}, (0, 2.0), (3, 1.0), ("keep", MODEL)),
        ({"prefer": "cost", "max_regression": 0.05}, (0, 2.0), (3, 1.0), ("keep", MODEL)),
        ({"prefer": "cost", "minimum_quality": 0.5}, (0, 2.0), (11, 1.0), ("keep", MODEL)),
        ({}, (30, 2.0), (3, 9.0), ("swap", "candidate")),
        ({}, (30, 2.0), (10, 1.0), ("refuse", None)),
    ],
)
def test_proposal_compares_quality_and_cost_with_the_current_model(
    project, policy, current_results, candidate_results, expected
):
    project.write_policy(challengers=["candidate"], **policy).write_spec(100)
    for model, (failure_count, cost_usd) in ((MODEL, current_results), ("candidate", candidate_results)):
        project.store_trials(model, wrong=build_ids(failure_count), cost_usd=cost_usd)
    assert_proposal(project.run_check(), *expected)


@pytest.mark.parametrize(("prefer", "expected_model"), [("quality", "good"), ("cost", "cheap")])
def test_candidates_are_ranked_by_the_preferred_metric(project, prefer, expected_model):
    project.write_policy(prefer=prefer).write_spec(100).store_trials(wrong=build_ids(50))
    project.store_trials("good", cost_usd=2.0).store_trials("cheap", wrong=build_ids(1), cost_usd=1.0)
    project.store_trials("unpriced", wrong=build_ids(1))
    assert project.run_check().proposal["model"] == expected_model


def test_proposed_candidate_must_meet_the_selection_bound(project):
    project.write_policy().write_spec(25).store_trials(wrong=build_ids(25)).store_trials("candidate")
    assert project.run_check().proposal["action"] == "swap"
    result = project.store_trials("other", wrong=build_ids(25)).run_check()
    row = result.get_row("candidate")
    assert row["selection_bound"] < 0.85 < row["lower_bound"]
    assert row["eligible"] is True
    assert result.proposal["action"] == "refuse"
    assert "needs 4 more cases" in result.proposal["message"]


def test_unmeasured_challenger_is_proposed_for_measurement_if_the_current_model_fails(project):
    project.write_policy(challengers=["next"]).write_spec().store_trials(wrong=build_ids(20))
    proposal = project.run_check().proposal
    assert proposal["action"] == "measure"
    assert proposal["model"] == "next"
    assert proposal["command"] == "gate run --mode triage"


@pytest.mark.parametrize(
    ("billing", "expected_message"),
    [("api", "costs $100.00 a month less"), ("subscription", "subscription would cost $100.00 a month")],
)
def test_proposal_reports_the_monthly_cost(project, billing, expected_message):
    project.write_policy(billing=billing, monthly_calls=100_000).write_spec(100)
    result = (
        project.store_trials(wrong=build_ids(2), cost_usd=0.002).store_trials("candidate", cost_usd=0.001).run_check()
    )
    assert expected_message in result.proposal["message"]
    assert result.get_row()["monthly_cost_usd"] == pytest.approx(200)


@pytest.mark.parametrize("prefer", ["quality", "cost"])
@pytest.mark.parametrize(("failure_count", "cost_usd"), [(1, 1.0), (0, 2.0), (0, None)])
def test_tie_is_broken_by_the_other_metric(project, prefer, failure_count, cost_usd):
    project.write_policy(prefer=prefer).write_spec(100).store_trials("best", cost_usd=1.0)
    project.store_trials("also", wrong=build_ids(failure_count), cost_usd=cost_usd)
    assert_proposal(project.run_check(), "swap", "best")


@pytest.mark.parametrize(
    ("failure_count", "challengers", "expected"),
    [(3, [], ("keep", MODEL)), (3, ["old"], ("swap", "old")), (30, [], ("swap", "old"))],
)
def test_replaced_model_is_proposed_only_as_a_challenger_or_if_the_current_model_fails(
    project, failure_count, challengers, expected
):
    project.write_policy(replaced=[{"model": "old", "date": get_day(), "reason": "slow"}], challengers=challengers)
    project.write_spec(100)
    assert_proposal(project.store_trials(wrong=build_ids(failure_count)).store_trials("old").run_check(), *expected)


def test_current_model_is_measured_before_a_challenger(project):
    assert_proposal(project.write_policy(challengers=["aaa"]).write_spec().run_check(), "measure", MODEL)


@pytest.mark.parametrize(
    ("failure_count", "current_results", "candidate_results", "expected"),
    [
        (3, "", "P" * 100, ("measure", "candidate")),
        (0, "", "P" * 50, ("keep", MODEL)),
        (0, "P" * 49 + "F", "P" * 50, ("measure", "candidate")),
        (3, "P" * 101, "P" * 100, ("keep", MODEL)),
        (9, "P" * 101, "P" * 100, ("measure", "candidate")),
        (9, "", "P" * 10, ("measure", "candidate")),
        (3, "P" * 5, "P" * 10, ("keep", MODEL)),
    ],
)
def test_candidate_with_better_imported_results_is_proposed_for_measurement(
    project, failure_count, current_results, candidate_results, expected
):
    project.write_policy().write_spec(100).store_trials(wrong=build_ids(failure_count))
    if current_results:
        store_imported(project, current_results)
    store_imported(project, candidate_results, "candidate")
    assert_proposal(project.run_check(), *expected)


def test_best_imported_candidate_is_measured_unless_it_failed_the_spec(project):
    project.write_policy().write_spec(100).store_trials(wrong=build_ids(9))
    store_imported(project, "P" * 100, "zest")
    store_imported(project, "P" * 50, "also")
    assert_proposal(project.run_check(), "measure", "zest")
    assert_proposal(project.store_trials("zest", wrong=build_ids(50)).run_check(), "measure", "also")


@pytest.mark.parametrize(
    ("current_results", "candidate_results", "expected"),
    [
        ("P" * 30, "P" * 40, ("swap", "candidate")),
        ("P" * 30, "P" * 30, ("keep", MODEL)),
        ("P" * 20 + "?" * 10, "F", ("measure", MODEL)),
        ("P" * 10 + "?" * 10, "F", ("refuse", None)),
        ("P" * 10, "P" * 30 + "U", ("measure", "candidate")),
        ("P" * 10, "UUU", ("refuse", None)),
        ("UUU", "P" * 10, ("measure", MODEL)),
    ],
)
def test_proposal_uses_imports_for_a_mode_without_a_spec(project, current_results, candidate_results, expected):
    store_imported(project.write_policy(), current_results)
    store_imported(project, candidate_results, "candidate")
    assert_proposal(project.run_check(), *expected)


@pytest.mark.parametrize(
    ("verdicts_by_model", "exit_code", "expected"),
    [
        ({"a": [True] * 22}, 0, ("adopt", "a")),
        ({"a": [True] * 22, "b": [False]}, 1, ("refuse", None)),
        ({"a": [True] * 40, "b": [True] * 41}, 0, ("adopt", "b")),
        ({"a": ["error"]}, 1, ("refuse", None)),
    ],
)
def test_new_mode_adopts_the_best_eligible_model_or_none(project, verdicts_by_model, exit_code, expected):
    rows = [
        {"model": model, "case": index, "passed": verdict}
        for model, verdicts in verdicts_by_model.items()
        for index, verdict in enumerate(verdicts)
    ]
    path = project.write("results.jsonl", "\n".join(map(json.dumps, rows)))
    result = project.run_gate("import", path, "--mode", MODE, "--format", "json")
    assert result.exit_code == exit_code
    assert_proposal(result, *expected)


def test_swap_is_not_proposed_if_it_regresses_against_the_base(project):
    project.write_policy().write_spec(400).store_trials().commit()
    project.write_policy(challengers=["new"]).write_spec(400, system="New")
    project.store_trials(wrong=build_ids(200)).store_trials("new", wrong=build_ids(44))
    result = check_against_base(project)
    assert result.get_row("new")["eligible"]
    assert result.proposal["action"] == "refuse"
    assert "`regression`" in result.proposal["message"]


def test_swap_names_the_alternates_that_would_keep_the_check_blocked(project):
    project.write_policy(alternates=["spare"], challengers=["new"]).write_spec(40)
    project.store_trials(wrong=build_ids(20)).store_trials("spare", wrong=build_ids(20)).store_trials("new").commit()
    assert (
        project.run_check().proposal["message"].startswith(f"Swap {MODEL} for new, and remove spare from `alternates`")
    )
    assert check_against_base(project.write_policy(**SWAP)).exit_code == 0


def test_regressing_model_is_not_kept(project):
    project.write_policy(minimum_quality=0.5).write_spec(40).store_trials().commit()
    project.write_spec(40, system="New").store_trials(wrong=build_ids(8))
    result = check_against_base(project)
    assert result.get_codes() == ["regression"]
    assert result.proposal["action"] == "refuse"
