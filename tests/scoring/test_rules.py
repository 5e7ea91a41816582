"""The list of eligibility rules: every consumer evaluates it, and no violation is dropped."""

from collections import Counter

import pytest

from gate.app.check import run_check
from gate.core.codes import CODES
from gate.core.report import Finding, FindingText
from gate.graders.gold import FieldAgreement
from gate.scoring import eligibility
from gate.scoring.eligibility import RULES, Rule, Thresholds, evaluate_eligibility
from gate.scoring.sample import Sample
from gate.workspace import Workspace
from tests.support.project import MODE, MODEL, build_tasks
from tests.support.service import run_service


def add_rule(monkeypatch, code, describe=lambda data, mode: iter([FindingText("It is too slow.")])):
    monkeypatch.setattr(eligibility, "RULES", [*RULES, Rule(code, lambda data: True, describe)])


def test_every_rule_has_a_blocker_code():
    assert [rule.code for rule in RULES if not CODES[rule.code].blocks] == []


def test_a_new_rule_governs_the_check_the_proposal_and_every_router(project, monkeypatch):
    project.write_policy().write_spec().store_trials()
    add_rule(monkeypatch, "over_budget")
    result = project.run_check()
    assert [finding["message"] for finding in result.get_findings()] == ["It is too slow."]
    assert result.get_row()["reasons"] == ["over_budget"]
    assert result.proposal["action"] == "refuse"
    project.run_gate("export")
    rejected = [{"model": MODEL, "reasons": ["over_budget"]}]
    for flags in ([], ["--lock", project.path / "routes.lock.json"]):
        assert project.run_gate("route", MODE, "--format", "json", *flags).json["rejected"] == rejected
    with run_service(project.path) as service:
        assert service.get_route()["rejected"] == rejected


@pytest.mark.parametrize(
    ("code", "describe", "error"),
    [("too_slow", None, LookupError), ("over_budget", lambda data, mode: iter([]), ValueError)],
    ids=["unknown code", "no message"],
)
def test_a_violation_that_cannot_be_reported_raises(project, monkeypatch, code, describe, error):
    project.write_policy().write_spec().store_trials()
    add_rule(monkeypatch, code, describe)
    with Workspace(project.path) as workspace, pytest.raises(error):
        run_check(workspace)


def test_a_gap_that_no_rule_reports_raises():
    with pytest.raises(LookupError, match="no_base"):
        evaluate_eligibility(Sample(histogram={}, gap_codes=["no_base"]), Thresholds(0.85))


def test_a_finding_with_an_unknown_code_raises():
    with pytest.raises(LookupError, match="too_slow"):
        Finding(code="too_slow", message="It is too slow.", remedy="Wait.")


@pytest.mark.parametrize("output_format", ["json", "html"])
@pytest.mark.parametrize("max_resident_bytes", [0, 10**9])
def test_each_trial_is_graded_once(project, monkeypatch, output_format, max_resident_bytes):
    def get_answer(task_id, repeat):
        # An exact match or a repeated short label would skip `grade`.
        return f'{{"queue": "{"billing":200}", "nonce": "{task_id}-{repeat}-{age}"}}'

    graders = [{"kind": "fieldAgreement", "fields": ["queue"]}, {"kind": "costAtMost", "maxUsd": 1}]
    graders += [{"kind": "toolNotCalled", "tools": ["wipe"]}]
    monkeypatch.setattr("gate.stores.directory.MAX_RESIDENT_BYTES", max_resident_bytes)
    project.write_policy().write_spec(graders=graders)
    for age in (85, 80):
        project.store_trials(answer=get_answer, age=age, cost_usd=0.1, trajectory=())
    project.commit()
    age = 79
    project.write_spec(tasks=build_tasks(31), graders=graders, system="New")
    project.store_trials(answer=get_answer, cost_usd=0.1, trajectory=())
    grade_counts, grade = Counter(), FieldAgreement.grade

    def count_grade(self, answer, case_input):
        grade_counts[answer.text] += 1
        return grade(self, answer, case_input)

    monkeypatch.setattr(FieldAgreement, "grade", count_grade)
    assert project.run_gate("check", "--base", "HEAD", "--format", output_format).exit_code == 0
    assert Counter(grade_counts.values()) == {1: 30 * 6 + 31 * 3}
