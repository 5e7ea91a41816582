"""Test the paired comparison of a change's results with those of its base."""

import pytest

from tests.support.evidence import FIELD_GRADER, SWAP, build_ids, check_against_base
from tests.support.project import CORRECT, MODEL, build_tasks


@pytest.mark.parametrize(
    ("case_count", "failure_count", "max_regression", "expected_level"),
    [
        (100, 10, None, None),
        (100, 11, None, "blocker"),
        (30, 4, None, "blocker"),
        (29, 4, None, "warning"),
        (100, 0, 0.039, None),
        (100, 0, 0.038, "blocker"),
        (20, 0, 0.05, "blocker"),
    ],
)
@pytest.mark.parametrize("change", ["model", "prompt"])
def test_regression_is_measured_on_shared_cases(
    project, case_count, failure_count, max_regression, expected_level, change
):
    policy_settings = {"minimum_quality": 0.5, "max_regression": max_regression}
    project.write_policy(**policy_settings).write_spec(case_count).store_trials().commit()
    if change == "model":
        project.write_policy(**policy_settings, **SWAP).store_trials("new", wrong=build_ids(failure_count))
    else:
        project.write_spec(case_count, input_template="Q: {{prompt}}").store_trials(wrong=build_ids(failure_count))
    levels = [
        finding["level"] for finding in check_against_base(project).json["findings"] if finding["code"] == "regression"
    ]
    assert levels == ([expected_level] if expected_level else [])


@pytest.mark.parametrize(("tolerance", "expected_codes"), [(0.05, []), (0.04, ["regression"])])
def test_drift_tolerance_sets_the_regression_limit(project, tolerance, expected_codes):
    project.write_policy().write_spec(100, drift_tolerance=tolerance).store_trials().commit()
    result = check_against_base(project.write_policy(**SWAP).store_trials("new", wrong=build_ids(5)))
    assert result.get_codes() == expected_codes
    assert result.get_row("new")["reasons"] == expected_codes


@pytest.mark.parametrize(("policy", "spec"), [({}, {"system": "New"}), ({"prompt_version": "v2"}, {})])
def test_changed_request_is_compared_with_the_base(project, policy, spec):
    project.write_policy(minimum_quality=0.5).write_spec(100).store_trials().commit()
    project.write_policy(minimum_quality=0.5, **policy).write_spec(100, **spec).store_trials(wrong=build_ids(11))
    assert check_against_base(project).get_codes() == ["regression"]


def test_unchanged_model_and_request_are_not_compared(project):
    policy_settings = {"minimum_quality": 0.5, "max_regression": 0.01, "alternates": ["alternate"]}
    project.write_policy(**policy_settings).write_spec().store_trials().store_trials("alternate").commit()
    assert check_against_base(project.write_policy(**policy_settings, purpose="Edited")).exit_code == 0


@pytest.mark.parametrize(
    ("policy", "spec", "regressed_models"),
    [
        ({"alternates": ["alternate"]}, {"system": "New"}, []),
        ({"alternates": ["alternate", "added"]}, {}, ["added"]),
        ({**SWAP, "model": "alternate", "alternates": [MODEL]}, {}, ["alternate"]),
    ],
)
def test_model_is_compared_with_itself_unless_its_role_is_new(project, policy, spec, regressed_models):
    project.write_policy(minimum_quality=0.5, alternates=["alternate"]).write_spec(100).store_trials()
    project.store_trials("alternate", wrong=build_ids(11)).commit()
    project.write_policy(minimum_quality=0.5, **policy).write_spec(100, **spec).store_trials()
    project.store_trials("alternate", wrong=build_ids(11)).store_trials("added", wrong=build_ids(11))
    result = check_against_base(project)
    assert result.get_codes() == (["regression"] if regressed_models else [])
    assert [finding["model"] for finding in result.get_findings()] == regressed_models
    assert result.get_row()["eligible"]


def test_higher_threshold_is_not_a_regression(project):
    def get_answer(task_id, _):
        return CORRECT if task_id in build_ids(11) else '{"queue": "billing", "also": "x"}'

    labeled_tasks = [{**task, "gold": {"queue": "billing", "also": "x"}} for task in build_tasks(100)]
    shared_spec = {"tasks": labeled_tasks, "graders": [{"kind": "fieldAgreement", "fields": ["queue", "also"]}]}
    project.write_policy(minimum_quality=0.5).write_spec(**shared_spec, threshold=0.5).store_trials(answer=get_answer)
    project.commit()
    project.write_policy(minimum_quality=0.5, **SWAP).write_spec(**shared_spec).store_trials("new", answer=get_answer)
    assert check_against_base(project).exit_code == 0


def test_stricter_grader_is_not_a_regression(project):
    def get_answer(task_id, _):
        return CORRECT if task_id in build_ids(20) else CORRECT[:-1] + ', "why": "x"}'

    project.write_policy(minimum_quality=0.5).write_spec(100).store_trials(answer=get_answer).commit()
    project.write_spec(100, graders=[FIELD_GRADER, {"kind": "mentions", "substrings": "why"}])
    project.write_policy(minimum_quality=0.5, **SWAP).store_trials("new", answer=get_answer)
    assert check_against_base(project).exit_code == 0


def test_max_regression_requires_base_trials(project):
    project.write_policy(max_regression=0.05).write_spec(100).commit()
    project.write_policy(max_regression=0.05, **SWAP).store_trials("new")
    assert check_against_base(project).get_codes() == ["regression"]


def test_first_spec_is_not_a_regression_without_a_swap(project):
    project.write_policy(max_regression=0.05).commit()
    assert check_against_base(project.write_spec(100).store_trials()).exit_code == 0
    project.write_policy(max_regression=0.05, **SWAP).store_trials("new")
    assert check_against_base(project).get_codes() == ["regression"]


def test_provider_outage_is_not_a_regression(project):
    project.write_policy(max_regression=0.05).write_spec(100).store_trials().commit()
    project.write_policy(max_regression=0.05, **SWAP).store_trials("new", answer=lambda *_: {"fault": "provider_error"})
    assert check_against_base(project).get_codes() == ["provider_unavailable"]


def test_report_lists_the_differences_from_the_base(project):
    project.write_policy(monthly_calls=1000).write_spec(100).store_trials(wrong=["t1"], cost_usd=0.003).commit()
    assert check_against_base(project).json["modes"][0]["change"] is None
    project.write_policy(monthly_calls=1000, **SWAP).write_spec(99)
    project.store_trials("new", wrong=["t2"], cost_usd=0.001, latency_ms=40.0)
    change = check_against_base(project).json["modes"][0]["change"]
    assert change["newly_passing"] == ["t1"]
    assert change["newly_failing"] == ["t2"]
    assert change["removed"] == ["t99"]
    assert change["monthly_cost_usd"] == pytest.approx(-2)
    assert change["mean_latency_ms"] == pytest.approx(-60)
    assert change["lower_bound"] < 0
