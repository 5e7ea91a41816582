"""Test that a change cannot delete, rewrite or invalidate unexpired evidence."""

import pytest

from gate.stores.trials_file import TrialsFile, encode_trials_file
from tests.support.evidence import (
    GUARDED_SPEC,
    SWAP,
    build_ids,
    call_wipe_on,
    check_against_base,
    list_weakened_subjects,
)
from tests.support.project import MODE


@pytest.mark.parametrize(
    ("failure_count", "spec", "expected"),
    [
        (10, {}, ["key:prompt_version"]),
        (2, {}, ["key:prompt_version"]),
        (30, {}, ["key:prompt_version"]),
        (0, {}, []),
        (10, {"system": "better"}, []),
        (10, {"input_template": "Q: {{prompt}}"}, []),
    ],
)
def test_version_bump_cannot_discard_failures(project, failure_count, spec, expected):
    project.write_policy(prompt_version="v1").write_spec().commit()
    project.store_trials(wrong=build_ids(failure_count)).write_policy(prompt_version="v2").write_spec(**spec)
    project.store_trials()
    assert list_weakened_subjects(check_against_base(project)) == expected


@pytest.mark.parametrize(("case_count", "failure_count"), [(10, 0), (100, 1)])
def test_version_bump_is_allowed_without_a_failing_base(project, case_count, failure_count):
    project.write_policy(prompt_version="v1").write_spec(case_count).store_trials(wrong=build_ids(failure_count))
    project.commit()
    assert list_weakened_subjects(check_against_base(project.write_policy(prompt_version="v2"))) == []


@pytest.mark.parametrize(
    ("policy", "spec", "trial_options"),
    [
        ({"max_latency_ms": 1}, {}, {}),
        ({}, GUARDED_SPEC, {"answer": call_wipe_on("t0")}),
        ({}, {"consistency_floor": 1}, {"wrong": ["t0"]}),
        ({}, {"baseline": {"meanScore": 1}, "drift_tolerance": 0}, {"wrong": ["t0"]}),
        ({"minimum_quality": 0.99}, {}, {"wrong": ["t0"]}),
    ],
)
def test_version_bump_cannot_discard_any_kind_of_failure(project, policy, spec, trial_options):
    project.write_policy(**policy).write_spec(100, **spec).store_trials(**trial_options).commit()
    project.write_policy(**policy, prompt_version="v2")
    assert list_weakened_subjects(check_against_base(project)) == ["key:prompt_version"]


@pytest.mark.parametrize(
    ("old_failure_count", "new_failure_count", "max_age_days", "expected"),
    [(20, 0, 1, ["key:max_age_days"]), (20, 0, 2, []), (0, 20, 1, []), (1, 0, 1, [])],
)
def test_lower_max_age_cannot_discard_failures(project, old_failure_count, new_failure_count, max_age_days, expected):
    project.write_policy().write_spec().store_trials(age=2, wrong=build_ids(old_failure_count)).commit()
    project.write_policy(max_age_days=max_age_days).store_trials(wrong=build_ids(new_failure_count))
    assert list_weakened_subjects(check_against_base(project)) == expected


def test_only_expired_trials_may_be_removed(project):
    project.write_policy().write_spec().store_trials(age=91).store_trials(age=90, wrong=["t0"]).store_trials().commit()
    expired, current, _ = project.list_trial_files()
    expired.unlink()
    assert check_against_base(project).exit_code == 0
    current.unlink()
    assert check_against_base(project).get_codes() == ["evidence_removed"]


def test_rehashing_an_edited_trials_file_reports_evidence_removed(project):
    project.write_policy().write_spec().store_trials(wrong=build_ids(9)).commit()
    (path,) = project.list_trial_files()
    trials = TrialsFile(path.read_bytes().replace(b"other", b"billing"), "").decode_trials()
    path.unlink()
    name, content = encode_trials_file(MODE, trials)
    path.with_name(name).write_bytes(content)
    assert project.run_check().exit_code == 0
    assert check_against_base(project).get_codes() == ["evidence_removed"]


def test_version_bump_with_a_first_spec_or_an_unmeasured_model_is_not_weakening(project):
    project.write_policy().commit()
    assert check_against_base(project.write_policy(prompt_version="v2").write_spec().store_trials()).exit_code == 0
    assert check_against_base(project.write_policy(prompt_version="v2", **SWAP)).get_codes() == ["no_evidence"]


def test_trials_from_two_branches_merge_without_removal(project):
    project.write_policy().write_spec().store_trials(k=1).commit()
    project.run_git("checkout", "-q", "-b", "side")
    project.store_trials(k=1).commit()
    project.run_git("checkout", "-q", "main")
    project.store_trials(k=1).commit()
    assert "evidence_removed" not in check_against_base(project, base="side").get_codes()
    project.run_git("merge", "-q", "--no-edit", "side")
    assert check_against_base(project, base="side").exit_code == 0
    assert project.run_check().get_row()["trials"] == 90
