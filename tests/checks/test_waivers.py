"""Test which findings a waiver applies to, and for how long."""

from tests.support.evidence import check_against_base, list_weakened_subjects, parse_remedy_snippet
from tests.support.project import MODE, MODEL, build_mode, get_day


def test_waiver_applies_only_to_a_matching_blocker_until_it_expires(project):
    waiver = {"mode": MODE, "code": "insufficient_evidence", "reason": "launch", "expires": get_day()}
    result = project.write_policy({"waivers": [waiver]}).write_spec(10).store_trials().run_check()
    assert result.exit_code == 0
    assert result.get_codes("waived") == ["insufficient_evidence"]
    assert result.get_row()["eligible"] is False
    assert project.run_check("--as-of", get_day(1)).get_codes() == ["insufficient_evidence"]
    for mismatch in ({"mode": "other"}, {"code": "below_floor"}, {"subject": "another/model"}):
        assert project.write_policy({"waivers": [waiver | mismatch]}).run_check().exit_code == 1
    assert project.write_policy({"waivers": [waiver | {"expires": get_day(91)}]}).run_check().exit_code == 2


def test_waiver_for_one_model_does_not_apply_to_another(project):
    waiver = {"mode": MODE, "code": "no_evidence", "subject": "alternate", "reason": "launch", "expires": get_day()}
    result = project.write_policy({"waivers": [waiver]}, alternates=["alternate"]).write_spec().run_check()
    assert [finding["model"] for finding in result.get_findings("blocker")] == [MODEL]
    assert [finding["model"] for finding in result.get_findings("waived")] == ["alternate"]


def test_waiver_for_a_tampered_file_must_match_the_mode(project):
    project.write_policy().write_spec().store_trials(age=1).store_trials()
    path = project.list_trial_files()[0]
    path.write_text("")
    waiver = {
        "mode": MODE,
        "code": "evidence_tampered",
        "subject": f"file:{path.name}",
        "reason": "r",
        "expires": get_day(),
    }
    assert project.write_policy({"waivers": [waiver]}).run_check().exit_code == 0
    assert project.write_policy({"waivers": [waiver | {"mode": "other"}]}).run_check().exit_code == 1


def test_waiver_for_an_orphan_spec_must_match_its_mode(project):
    waiver = {"mode": "orphan", "code": "unknown_mode", "reason": "soon", "expires": get_day()}
    project.write_policy({"waivers": [waiver]}).write_spec().store_trials().write_spec(mode="orphan")
    assert project.run_check().exit_code == 0
    assert project.write_policy({"waivers": [waiver | {"mode": MODE}]}).run_check().get_codes() == ["unknown_mode"]


def test_waiver_for_expiring_evidence_accepts_a_model_subject_and_warns_after_expiry(project):
    waiver = {"mode": MODE, "code": "evidence_expiring", "subject": MODEL, "reason": "soon", "expires": get_day()}
    result = project.write_policy({"waivers": [waiver]}).write_spec().store_trials().run_check("--expiring-within", 90)
    assert result.exit_code == 0
    assert result.get_findings("warning", "exemption_expired") == []
    expired_result = project.run_check("--expiring-within", 90, "--as-of", get_day(1))
    assert expired_result.exit_code == 1
    assert [finding["mode"] for finding in expired_result.get_findings("warning", "exemption_expired")] == [MODE]


def test_suggested_waiver_applies_to_one_change_and_one_subject(project):
    project.write_policy().write_spec().store_trials().commit()
    (finding,) = check_against_base(project.write_policy(minimum_quality=0.5)).get_findings()
    waivers = {"waivers": [parse_remedy_snippet(finding)]}
    result = check_against_base(project.write_policy(waivers, minimum_quality=0.5))
    assert result.exit_code == 0
    assert result.get_codes("waived") == ["gate_weakened"]
    project.write_policy(waivers, minimum_quality=0.5, max_age_days=91)
    assert list_weakened_subjects(check_against_base(project)) == ["key:max_age_days"]
    project.write_policy(waivers, minimum_quality=0.5).commit()
    project.write_policy(waivers, minimum_quality=0.1)
    assert list_weakened_subjects(check_against_base(project)) == ["key:minimum_quality"]


def test_waiver_applies_only_to_its_mode(project):
    project.write("routes.json", {"modes": {MODE: build_mode(), "summaries": build_mode()}})
    project.write_spec().store_trials().commit()
    findings = check_against_base(project.write_policy(minimum_quality=0.5)).get_findings()
    waivers = [parse_remedy_snippet(finding) for finding in findings]
    assert [waiver["mode"] for waiver in waivers] == [MODE, "summaries"]
    assert check_against_base(project.write_policy({"waivers": waivers}, minimum_quality=0.5)).exit_code == 0
    other_mode_waivers = [waiver | {"mode": "other"} for waiver in waivers]
    project.write_policy({"waivers": other_mode_waivers}, minimum_quality=0.5)
    assert check_against_base(project).get_findings() == findings


def test_eligibility_waiver_still_applies_after_it_is_committed(project):
    waiver = {"mode": MODE, "code": "insufficient_evidence", "reason": "launch", "expires": get_day(5)}
    project.write_policy({"waivers": [waiver]}).write_spec(10).store_trials().commit()
    assert check_against_base(project.write_spec(10, title="Edited")).exit_code == 0


def test_waiver_without_a_subject_does_not_apply_to_weakening(project):
    project.write_policy().write_spec().store_trials().commit()
    waiver = {"mode": MODE, "code": "gate_weakened", "reason": "all", "expires": get_day()}
    assert check_against_base(project.write_policy({"waivers": [waiver]}, minimum_quality=0.5)).exit_code == 1
