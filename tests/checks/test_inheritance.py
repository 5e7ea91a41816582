"""Test which blockers a change inherits from its base."""

import json

import pytest

from tests.support.evidence import build_ids, check_against_base, store_imported
from tests.support.project import MODEL, get_day


@pytest.mark.parametrize("current_ids", [[], ["t0"]])
def test_expired_evidence_does_not_block_an_unrelated_change(project, current_ids):
    project.write_policy().write_spec().store_trials(age=91, only=set(build_ids(30)) - set(current_ids))
    project.store_trials(only=current_ids).commit()
    project.write("README.md", "unrelated")
    result = check_against_base(project)
    assert result.exit_code == 0
    assert len(result.get_codes("inherited")) == 1
    assert result.get_row()["eligible"] is False
    assert project.run_check().exit_code == 1
    assert check_against_base(project.write_policy(purpose="Edited")).exit_code == 1


@pytest.mark.parametrize(
    "modify_mode",
    [
        lambda project: project.write_spec(10, title="Edited"),
        lambda project: project.store_trials(k=1),
        lambda project: project.write("src/a.py", "edited"),
    ],
)
def test_scope_changed_blocks_only_on_modified_modes(project, modify_mode):
    project.write("src/a.py", "")
    project.write_policy(watch="src").write_spec(10).store_trials().commit()
    assert check_against_base(project).exit_code == 1
    assert check_against_base(project, "--scope", "changed").get_codes("inherited") == ["insufficient_evidence"]
    modify_mode(project)
    assert check_against_base(project, "--scope", "changed").exit_code == 1


@pytest.mark.parametrize(
    "store_evidence",
    [
        lambda project: project.write_spec(system="Old").store_trials(age=91).write_spec(),
        lambda project: project.store_trials(age=91, answer=lambda *_: {"fault": "timeout"}),
        lambda project: project.store_trials(age=-1),
        lambda project: project.store_trials(age=91).store_trials(k=1, wrong=build_ids(30)),
        lambda project: store_imported(project.store_trials(age=91), "F" * 30),
    ],
)
def test_only_blockers_caused_by_expiry_are_inherited(project, store_evidence):
    store_evidence(project.write_policy().write_spec()).commit()
    result = check_against_base(project)
    assert result.exit_code == 1
    assert result.get_codes("inherited") == []


def test_trials_on_their_last_valid_day_do_not_mark_a_mode_as_changed(project):
    project.write_policy().write_spec(10).store_trials(age=90).commit()
    assert check_against_base(project, "--scope", "changed").exit_code == 0


def test_orphan_spec_is_inherited_only_with_scope_changed_until_edited(project):
    project.write_policy().write_spec().store_trials(routed=True).write_spec(mode="orphan").commit()
    assert check_against_base(project).get_codes() == ["unknown_mode"]
    result = check_against_base(project, "--scope", "changed")
    assert result.exit_code == 0
    assert result.get_codes("inherited") == ["unknown_mode"]
    assert check_against_base(project.write_spec(mode="orphan", title="Edited"), "--scope", "changed").exit_code == 1
    assert project.run_check("--scope", "changed").exit_code == 1


def test_partial_import_is_never_inherited(project):
    project.write_policy().write_spec().store_trials()
    rows_path = project.write(
        "rows.jsonl", f'{json.dumps({"model": MODEL, "passed": True, "date": get_day(-200)})}\n{{"mod'
    )
    project.commit()
    assert check_against_base(project, "--scope", "changed", "--import", rows_path).get_codes() == ["import_partial"]


def test_expired_incomplete_evidence_is_not_inherited(project):
    project.write_policy().write_spec().store_trials(age=91, k=2).commit()
    assert check_against_base(project).exit_code == 1
