"""A report leads with the cause, and says what each figure counts."""

import pytest

from tests.support.evidence import build_ids, check_against_base
from tests.support.project import CORRECT, WRONG


@pytest.fixture
def regressed_project(project):
    project.write_policy().write_spec(100, baseline={"meanScore": 1}).store_trials().commit()
    project.write_spec(100, baseline={"meanScore": 1}, system="New")
    failing_ids = build_ids(90)
    return project.store_trials(answer=lambda task, repeat: WRONG if task in failing_ids and repeat else CORRECT)


def render(project, output_format):
    return project.run_gate("check", "--base", "HEAD", "--format", output_format).stdout


def test_consequences_follow_their_cause(regressed_project):
    summary = "3 more blockers following from below_floor: inconsistent, quality_drift, regression"
    assert len(check_against_base(regressed_project).get_codes()) == 4
    assert [
        line.split()[1] for line in render(regressed_project, "text").splitlines() if line.startswith("blocker:")
    ] == ["below_floor"]
    assert summary in render(regressed_project, "text")
    assert render(regressed_project, "markdown").partition("<details>")[0].count("❌ **") == 1


def test_sum_of_rates_is_not_called_a_count(regressed_project):
    text = render(regressed_project, "text")
    assert "has a pass rate of 40.0% over 100 cases" in text
    assert "90 cases with a failing trial" in text


def test_advice_to_add_cases_names_no_smaller_total(project):
    (finding,) = project.write_policy().write_spec(150).store_trials(wrong=build_ids(15)).run_check().get_findings()
    assert finding["remedy"] == "Add 46 more distinct cases at this pass rate."


def test_changed_rubric_is_not_called_looser(project):
    judge = {"kind": "llmJudge", "model": "judge", "rubric": "Is it right?"}
    project.write_policy().write_spec(graders=[judge]).commit()
    project.write_spec(graders=[judge | {"rubric": "Is it right and polite?"}])
    (finding,) = check_against_base(project).get_findings(code="gate_weakened")
    assert "was changed, and the gate cannot tell whether it is stricter: rubric went" in finding["message"]
