"""Test the findings and the report of a mode, with no base."""

import pytest

from gate.app.check import CheckOptions, run_check
from gate.core.report import Finding
from gate.workspace import Workspace
from tests.support.evidence import build_ids
from tests.support.project import MODE, MODEL, build_mode, build_tasks, get_day


def test_ineligible_alternate_blocks_but_ineligible_challenger_does_not(project):
    project.write_policy(challengers=["bad"]).write_spec().store_trials().store_trials("bad", wrong=build_ids(20))
    assert project.run_check().exit_code == 0
    findings = project.write_policy(alternates=["bad"]).run_check().get_findings()
    assert {finding["model"] for finding in findings} == {"bad"}


@pytest.mark.parametrize("prose", [None, "", " ", "TODO", "todo: write this", "..."])
def test_placeholder_prose_reports_mode_incomplete(project, prose):
    project.write_policy(use_when=prose, status="cleared").write_spec().store_trials()
    assert project.run_check().get_codes() == ["mode_incomplete"]


def test_orphan_spec_reports_unknown_mode(project):
    (finding,) = project.write_policy().write_spec().store_trials().write_spec(mode="triag").run_check().get_findings()
    assert finding["code"] == "unknown_mode"
    assert "Did you mean 'triage'?" in finding["remedy"]


def test_warnings_do_not_block(project):
    project.write_policy(model="~acme/latest", verified_date=get_day(-121)).write_spec()
    project.store_trials("~acme/latest", routed=True)
    result = project.run_check()
    assert result.exit_code == 0
    expected_codes = ["majority_baseline", "moving_alias", "no_base", "unpinned_provider", "verification_old"]
    assert result.get_codes("warning") == expected_codes


def test_mode_flag_limits_the_check(project):
    project.write("routes.json", {"modes": {MODE: build_mode(), "summaries": build_mode()}})
    project.write_spec().store_trials()
    assert project.run_check().exit_code == 1
    assert project.run_check("--mode", MODE).exit_code == 0
    assert "Did you mean 'triage'?" in project.run_check("--mode", "triag").stderr


@pytest.mark.parametrize(("level", "expected_levels"), [("blocker", ["blocker"]), ("warning", ["blocker", "warning"])])
def test_only_a_run_blocker_replaces_the_derived_blocker(project, level, expected_levels):
    run_finding = Finding(
        code="no_evidence", level=level, mode=MODE, model=MODEL, message="Reported by the run.", remedy="None."
    )
    with Workspace(project.write_policy().write_spec().path) as workspace:
        report = run_check(workspace, CheckOptions(findings=[run_finding])).report
    assert sorted(finding.level for finding in report.findings if finding.code == "no_evidence") == expected_levels


def test_mode_report_includes_its_thresholds_and_settings(project):
    (report,) = project.write_policy(minimum_quality=0.7, monthly_calls=5).write_spec(k=2).run_check().json["modes"]
    assert report["mode"] == MODE
    assert report["model"] == MODEL
    assert report["minimum_quality"] == 0.7
    assert report["consistency_floor"] == 0.65
    assert report["k"] == 2
    assert report["billing"] == "api"
    assert report["monthly_calls"] == 5


def test_expiring_known_failing_mark_is_named_as_the_cause(project):
    mark = {"known_failing": {"reason": "Bug", "expires": get_day(5)}}
    tasks = [task | mark if task["id"] in ("t0", "t1") else task for task in build_tasks(32)]
    project.write_policy().write_spec(tasks=tasks).store_trials(wrong=["t0", "t1"])
    (finding,) = project.run_check("--expiring-within", "14").get_findings()
    assert f"valid until {get_day(5)}" in finding["message"]
    assert "known_failing mark on t0, t1" in finding["message"]
    assert "lock files" in finding["message"]
    assert "gate run" not in finding["remedy"]
    assert "`expires`" in finding["remedy"]
