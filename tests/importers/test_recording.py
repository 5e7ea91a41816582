"""`gate import --record`: the dates of stored trials, and rows that equal stored ones."""

import pytest

from tests.importers.conftest import build_rows, to_jsonl
from tests.support.project import get_day


@pytest.fixture
def record_rows(project, run_import):
    """Return a function that records rows for a mode that watches app.py."""
    project.write_policy(watch=["app.py"]).write("app.py", "first")
    return lambda rows, as_of="": run_import(to_jsonl(rows), "--record", as_of=as_of)


@pytest.mark.parametrize("day_offset", [-30, 30])
def test_undated_rows_are_not_stored_under_as_of(project, record_rows, day_offset):
    result = record_rows(build_rows(30), as_of=get_day(day_offset))
    assert result.exit_code == 2
    assert "Omit --as-of" in result.stderr
    assert project.list_trial_files() == []


def test_dated_rows_keep_their_date_under_as_of(project, record_rows):
    assert record_rows(build_rows(30, date=get_day(-9)), as_of=get_day(-5)).exit_code == 0
    assert get_day(-9) in project.list_trial_files()[0].read_text()


@pytest.mark.parametrize("as_of", ["", get_day(2)])
def test_future_row_is_not_stored(project, record_rows, as_of):
    result = record_rows([*build_rows(30, date=get_day(1)), *build_rows(1, date=get_day(2))], as_of=as_of)
    assert result.exit_code == 2
    assert f"results.out:31: a result is dated {get_day(2)}" in result.stderr
    assert project.list_trial_files() == []


def test_old_rows_do_not_approve_edited_files(project, record_rows):
    record_rows(build_rows(30, failure_count=30, date=get_day()))
    project.write("app.py", "second")
    record_rows(build_rows(30, date=get_day(-30)))
    assert project.run_check().get_codes() == ["stale_evidence"]


@pytest.mark.parametrize("fields", [{}, {"date": get_day()}])
def test_date_only_rows_approve_files_edited_on_the_same_day(project, record_rows, fields):
    record_rows(build_rows(30, run_id="first", **fields))
    project.write("app.py", "second")
    rows = build_rows(30, run_id="second", date=get_day())
    assert record_rows(rows).exit_code == 0
    assert project.run_check().exit_code == 0
    assert "Recorded 0 new trials" in record_rows(rows).stderr


def test_rerun_with_equal_rows_asks_for_run_id(project, record_rows):
    record_rows(build_rows(30, date=get_day()))
    project.write("app.py", "second")
    [finding] = record_rows(build_rows(30, date=get_day())).get_findings("warning", "import_partial")
    assert "`run_id`" in finding["remedy"]
    assert record_rows(build_rows(30, date=get_day(), run_id=2)).exit_code == 0


def test_rerun_is_not_approved_on_its_changed_rows_alone(project, record_rows):
    record_rows(build_rows(100, failure_count=80))
    project.write("app.py", "second")
    result = record_rows(build_rows(100, failure_count=50))
    assert "import_partial" in result.get_codes()
    assert "Nothing was recorded" in result.stderr
    assert record_rows(build_rows(100, failure_count=50, run_id=2)).get_row()["pass_rate"] == 0.5


def test_rows_appended_after_an_edit_approve(project, record_rows):
    record_rows(old_rows := build_rows(30, failure_count=20))
    project.write("app.py", "second")
    assert record_rows([*old_rows, *build_rows(30)]).exit_code == 0
