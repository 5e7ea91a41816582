"""Behavior specific to the SQLite and PostgreSQL stores."""

import sqlite3
from contextlib import closing

import psycopg
import pytest
from msgspec.structs import replace

from gate.stores import is_url
from gate.workspace import Workspace
from tests.support.postgres import execute, find_free_port
from tests.support.project import MODE, get_day
from tests.support.provider import MockProvider

SQLITE_PATH = "eval/trials.db"


def run_sql(project, database, sql):
    if is_url(database):
        return execute(database, sql)
    with closing(sqlite3.connect(project.path / database, isolation_level=None)) as connection:
        return connection.execute(sql).fetchall()


def drop_immutability_trigger(project, database, table):
    run_sql(project, database, f"DROP TRIGGER {table}_immutable" + (f" ON {table}" if is_url(database) else ""))


def test_second_run_reuses_trials_in_the_database(project, database):
    project.write_policy().write_spec()
    with MockProvider() as provider:
        for _ in range(2):
            assert project.run_gate("run", "--trials", database, env=provider.env).exit_code == 0
    assert len(provider.requests) == 90


def test_trial_update_is_rejected_and_tampering_is_detected(project, database):
    project.write_policy().write_spec().store_trials(trials=database)
    update_sql = "UPDATE gate_trials SET trial = REPLACE(trial, 'billing', 'Billing') WHERE trial LIKE '%\"t7\"%'"
    with pytest.raises((sqlite3.Error, psycopg.Error), match="immutable"):
        run_sql(project, database, update_sql)
    drop_immutability_trigger(project, database, "gate_trials")
    run_sql(project, database, update_sql)
    assert "evidence_tampered" in project.run_check("--trials", database).get_codes()
    result = project.run_gate("db", "verify", "--trials", database, "--format", "json")
    assert result.exit_code == 1
    assert result.json["trials"] == 87
    assert len(result.json["problems"]) == 3


def test_newer_format_version_is_rejected(project, database):
    project.write_policy().write_spec().store_trials(trials=database)
    run_sql(project, database, "UPDATE gate_format SET version = 2")
    result = project.run_check("--trials", database)
    assert result.exit_code == 2
    assert "format version 2" in result.stderr


def test_reading_postgresql_creates_no_table(project, postgres):
    assert project.write_policy().write_spec().run_check("--trials", postgres).get_codes() == ["no_evidence"]
    assert execute(postgres, "SELECT 1 FROM pg_tables WHERE schemaname = current_schema()") == []


def test_sqlite_file_is_read_from_the_base_commit(project):
    project.write_policy().write_spec().store_trials(trials=SQLITE_PATH, wrong=["t1", "t2"])
    base = project.commit()
    (project.path / SQLITE_PATH).unlink()
    result = project.store_trials(trials=SQLITE_PATH).run_check("--trials", SQLITE_PATH, "--base", base)
    assert result.get_codes() == ["evidence_removed"]


def test_uncommitted_rows_produce_a_warning(project):
    base = project.write_policy().write_spec().commit()
    result = project.store_trials(trials=SQLITE_PATH).run_check("--trials", SQLITE_PATH, "--base", base)
    assert result.exit_code == 0
    assert "evidence_uncommitted" in result.get_codes("warning")
    project.commit()
    assert "evidence_uncommitted" not in project.run_check("--trials", SQLITE_PATH).get_codes("warning")


def test_commands_that_add_nothing_leave_the_work_tree_clean(project):
    project.write_policy().write_spec().store_trials(trials=SQLITE_PATH).commit()
    for command in (
        ["check"],
        ["run"],
        ["route", MODE],
        ["db", "verify"],
        ["db", "prune"],
        ["db", "copy", SQLITE_PATH],
    ):
        assert project.run_gate(*command, "--trials", SQLITE_PATH).exit_code == 0
    assert project.run_git("status", "--porcelain", "--ignored") == ""


def test_wal_database_is_readable_and_reverts_to_a_rollback_journal_on_write(project):
    project.write_policy().write_spec().store_trials(trials=SQLITE_PATH)
    run_sql(project, SQLITE_PATH, "PRAGMA journal_mode = WAL")
    assert project.run_check("--trials", SQLITE_PATH, "--base", project.commit()).exit_code == 0
    project.store_trials(trials=SQLITE_PATH)
    assert run_sql(project, SQLITE_PATH, "PRAGMA journal_mode") == [("delete",)]


@pytest.mark.parametrize(
    "corrupt", [lambda _: b"version https://git-lfs.github.com/spec/v1\n" * 9, lambda content: content[:9000]]
)
def test_corrupt_database_in_the_work_tree_or_base_commit_is_an_input_error(project, corrupt):
    content = (project.write_policy().write_spec().store_trials(trials=SQLITE_PATH).path / SQLITE_PATH).read_bytes()
    project.write(SQLITE_PATH, corrupt(content))
    base = project.commit()
    assert project.run_check("--trials", SQLITE_PATH).exit_code == 2
    project.write(SQLITE_PATH, content)
    assert project.run_check("--trials", SQLITE_PATH, "--base", base).exit_code == 2


def test_unwritable_database_fails_before_any_provider_request(project):
    project.write_policy().write_spec().write("blocked", "a file, not a directory")
    with MockProvider() as provider:
        assert project.run_gate("run", "--trials", "blocked/trials.db", env=provider.env).exit_code == 2
    assert provider.requests == []


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://gate:hunter2@{address}/db",
        "postgres://{address}/db?password=hunter2",
        "postgresql://{address}/db?password=a@hunter2",
        "postgresql://{address}/db?password=a&hunter2",
        "postgresql://gate:a@hunter2@{address}/db",
        "postgresql://gate:a/hunter2@{address}/db",
        "postgresql://gate:%hunter2@{address}/db",
        "postgresql://127.0.0.1:hunter2",
        "mysql://gate:hunter2@{address}/db",
    ],
)
def test_error_output_omits_the_password(project, url):
    url = url.format(address=f"127.0.0.1:{find_free_port()}")
    project.write_policy().write_spec().store_trials()
    for command in (["check", "--trials"], ["db", "copy"], ["db", "stats", "--trials"]):
        result = project.run_gate(*command, url)
        assert result.exit_code == 2
        assert "hunter2" not in result.stdout + result.stderr


def test_row_with_an_invalid_date_is_reported_as_tampered(project, database):
    project.write_policy().write_spec().store_trials(trials=database)
    with Workspace(project.path, trials=database) as workspace:
        trial = workspace.store.read(MODE).trials[0]
        workspace.store.append(MODE, [replace(trial, id="invalid_date", at=f"{get_day(-40)[:8]}00T00:00:00.000000Z")])
    assert project.run_check("--trials", database).get_codes() == ["evidence_tampered"]
