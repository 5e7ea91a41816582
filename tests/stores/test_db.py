"""The `gate db` commands."""

import subprocess
import sys
from datetime import timedelta
from itertools import pairwise

import pytest
from msgspec.structs import replace

from gate.core.trial import Trial, get_timestamp, get_today
from gate.stores.outcomes import ProductionOutcome
from gate.stores.sql import Partition
from gate.stores.trials_file import encode_trial
from gate.workspace import Workspace
from tests.stores.test_sql import drop_immutability_trigger, run_sql
from tests.support.project import CORRECT, MODE, MODEL, build_mode, get_day
from tests.support.provider import MockProvider


def run_db(project, *arguments, env=None):
    return project.run_gate("db", *arguments, "--format", "json", env=env)


def read_all_trials(project, location):
    with Workspace(project.path, trials=location) as workspace:
        store = workspace.store
        return {(mode, trial.id): trial for mode in store.list_modes() for trial in store.read(mode).trials}


@pytest.fixture
def add_outcomes(project):
    def append_outcomes(database, tenant, cases, *, passed=1, age=0):
        at = get_timestamp(get_today() - timedelta(age))
        trials = [
            ProductionOutcome(tenant, MODE, MODEL, "v1", f"c{case}", at, "hash", passed, 0.1).to_trial()
            for case in cases
        ]
        with Workspace(project.path, trials=database) as workspace:
            Partition(workspace.store.database, tenant).append(MODE, trials)

    return append_outcomes


def test_stats_count_by_mode_model_and_source(project, location):
    project.write_policy().write_spec().store_trials(trials=location, age=3)
    project.store_trials("acme/other", k=1, trials=location)
    (mode_stats,) = run_db(project, "stats", "--trials", location).json["modes"]
    assert mode_stats == {
        "tenant": None,
        "mode": MODE,
        "trials": 120,
        "models": {"acme/other": 30, MODEL: 90},
        "sources": {"spec": 120},
        "first": get_day(-3),
        "last": get_day(),
    }
    assert project.run_gate("db", "stats", "--trials", location).stdout.startswith("120 trials.")
    assert run_db(project, "verify", "--trials", location).json == {"trials": 120, "problems": []}


def test_verify_rejects_a_nonexistent_location(project):
    for path in ("eval/trails", "trails.db"):
        assert run_db(project, "verify", "--trials", path).exit_code == 2


def test_copy_through_every_store_is_lossless_and_idempotent(project, postgres):
    project.write_policy().write_spec().store_trials(wrong=["t1"], cost_usd=1e-7).store_trials(age=200)
    locations = ["eval/trials", "a.db", postgres, "b.sqlite", "back"]
    for source, target in pairwise(locations):
        assert run_db(project, "copy", source, target).json["trials"] == 180
        assert run_db(project, "copy", source, target).json["modes"][0]["already_there"] == 180
    assert read_all_trials(project, "back") == read_all_trials(project, "eval/trials")


def test_copy_rejects_tampered_evidence(project):
    (file,) = project.write_policy().write_spec().store_trials().list_trial_files()
    file.write_bytes(file.read_bytes().replace(b"billing", b"Billing"))
    assert run_db(project, "verify").exit_code == 1
    assert run_db(project, "copy", "a.db").exit_code == 2
    assert not (project.path / "a.db").exists()


def test_copy_preserves_tenant_isolation(project, postgres, add_outcomes):
    add_outcomes("a.db", "acme", range(30))
    add_outcomes("a.db", "zeta", range(5), passed=0)
    assert run_db(project, "copy", "a.db", postgres).json["trials"] == 35
    assert run_db(project, "stats", "--trials", postgres).json == run_db(project, "stats", "--trials", "a.db").json
    assert "several tenants" in run_db(project, "copy", postgres, "directory").stderr
    assert run_db(project, "copy", postgres, "directory", env={"GATE_TENANT": "zeta"}).json["trials"] == 5
    assert run_db(project, "copy", "directory", postgres, env={"GATE_TENANT": "acme"}).json["trials"] == 0
    result = run_db(project, "copy", postgres, "directory", env={"GATE_TENANT": "acme"})
    assert "different trials under one id" in result.stderr


def test_tenant_round_trips_through_a_directory_backup(project, add_outcomes):
    project.write_policy().write_spec().store_trials(trials="a.db")
    add_outcomes("a.db", "acme", range(30))
    assert run_db(project, "copy", "a.db", "backup").exit_code == 0
    assert run_db(project, "copy", "backup", "b.db").json["trials"] == 120
    assert run_db(project, "stats", "--trials", "b.db").json == run_db(project, "stats", "--trials", "a.db").json


@pytest.mark.parametrize(
    "connection_string", ["host=127.0.0.1 password=s3cret dbname=b", "postgresql:/gate:s3cret@127.0.0.1/b"]
)
def test_malformed_connection_string_is_not_used_as_a_directory(project, connection_string):
    project.write_policy().write_spec().store_trials()
    for result in (run_db(project, "copy", connection_string), project.run_check("--trials", connection_string)):
        assert result.exit_code == 2
        assert "s3cret" not in result.stdout + result.stderr
    assert not list(project.path.rglob("*s3cret*"))


def test_check_defaults_to_the_only_tenant_and_requires_a_name_for_several(project, database, add_outcomes):
    project.write_policy().write_spec().store_trials(trials=database)
    add_outcomes(database, "acme", range(30), passed=0)
    assert project.run_check("--trials", database).get_codes() == ["contradicted"]
    add_outcomes(database, "zeta", range(30))
    exit_codes = {
        name: project.run_check("--trials", database, env={"GATE_TENANT": name}).exit_code
        for name in ("", "acme", "acmee", "zeta", "-")
    }
    assert exit_codes == {"": 2, "acme": 1, "acmee": 2, "zeta": 0, "-": 0}


@pytest.mark.parametrize(
    "sql",
    ["UPDATE gate_outcomes SET passed = 1", "UPDATE gate_outcomes SET at = '2020-13-45'", "DELETE FROM gate_outcomes"],
)
def test_outcomes_that_differ_from_daily_counts_are_reported_as_tampered(project, database, add_outcomes, sql):
    add_outcomes(database, "acme", range(30), passed=0)
    assert run_db(project, "verify", "--trials", database).exit_code == 0
    drop_immutability_trigger(project, database, "gate_outcomes")
    run_sql(project, database, sql)
    assert run_db(project, "verify", "--trials", database).exit_code == 1
    assert "evidence_tampered" in project.write_policy().run_gate("route", MODE, "--trials", database).stdout


def test_prune_retains_trials_that_are_current_or_in_grace(project, location):
    project.write_policy(serve_grace_days=5).write_spec()
    project.store_trials(age=96, trials=location).store_trials(age=95, trials=location)
    assert run_db(project, "prune", "--trials", location, "--dry-run").json["trials"] == 90
    assert len(read_all_trials(project, location)) == 180
    assert run_db(project, "prune", "--trials", location).json["trials"] == 90
    assert project.run_gate("route", MODE, "--trials", location, "--format", "json").json["reason"] == "grace"


def test_prune_deletes_future_dated_trials_that_share_a_file_with_valid_ones(project, location):
    project.write_policy().write_spec().store_trials(trials="source").store_trials(k=1, age=-1, trials="source")
    valid_trials = read_all_trials(project, "source")
    project.store_trials(k=1, age=-2, trials="source").store_trials(k=1, age=-400, trials="source")
    with Workspace(project.path, trials=location) as workspace:
        workspace.store.append(MODE, list(read_all_trials(project, "source").values()))
    project.commit()
    assert project.run_check("--trials", location).get_codes() == ["evidence_future_dated"]
    dry_run = project.run_gate("db", "prune", "--trials", location, "--dry-run")
    assert "0 expired trials and 60 future-dated trials." in dry_run.stdout
    assert len(read_all_trials(project, location)) == 180
    assert run_db(project, "prune", "--trials", location, "--as-of", get_day(-5)).json["trials"] == 60
    assert read_all_trials(project, location) == valid_trials
    assert project.run_check("--trials", location, "--base", "HEAD").get_codes() == []


def test_prune_deletes_future_dated_outcomes_of_a_mode_that_is_not_in_the_policy(project, database, add_outcomes):
    project.write("routes.json", {"modes": {"other": build_mode()}})
    add_outcomes(database, "acme", range(30), age=-2)
    add_outcomes(database, "acme", range(30, 40), age=200)
    (count,) = run_db(project, "prune", "--trials", database).json["modes"]
    assert count == {"tenant": "acme", "mode": MODE, "trials": 30, "future_dated": 30}
    assert run_db(project, "verify", "--trials", database).json == {"trials": 10, "problems": []}


def test_prune_deletes_future_dated_trials_in_the_journal(project):
    future_trial = Trial(id="future", model=MODEL, at=get_timestamp(get_today() + timedelta(30)))
    project.write_policy().write_spec().write(f"eval/trials/.journal/{MODE}.jsonl", encode_trial(future_trial))
    assert "evidence_future_dated" in project.run_check().get_codes()
    assert run_db(project, "prune").json["trials"] == 1
    assert project.run_check().get_codes() == ["no_evidence"]


def test_serve_rejects_as_of(project):
    result = project.run_gate("serve", "--as-of", get_day(-1))
    assert result.exit_code == 2
    assert "false date" in result.stderr


def test_prune_requires_a_maximum_age_and_rejects_a_future_date(project, database, add_outcomes):
    add_outcomes(database, "acme", range(30), age=100)
    add_outcomes(database, "acme", range(30, 40))
    assert run_db(project, "prune", "--trials", database).exit_code == 2
    assert run_db(project, "prune", "--trials", database, "--max-age-days=90", "--as-of", get_day(200)).exit_code == 2
    assert run_db(project, "prune", "--trials", database, "--max-age-days=90").json["trials"] == 30
    assert run_db(project, "verify", "--trials", database).json == {"trials": 10, "problems": []}


def test_prune_retains_an_old_judge_score_of_a_current_trial(project):
    project.write_policy().write_spec(k=1, graders=[{"kind": "llmJudge", "model": "judge", "rubric": "Is it right?"}])
    with MockProvider(
        lambda request: '{"score": 1, "reason": "Yes"}' if request.model == "judge" else CORRECT
    ) as provider:
        assert project.run_gate("run", "--trials", "source", env=provider.env).exit_code == 0
    at = get_timestamp(get_today() - timedelta(100))
    with Workspace(project.path, trials="a.db") as workspace:
        workspace.store.append(MODE, [replace(trial, at=at) for trial in read_all_trials(project, "source").values()])
    project.store_trials(k=1, trials="a.db")
    assert project.run_check("--trials", "a.db").exit_code == 0
    assert run_db(project, "prune", "--trials", "a.db").exit_code == 0
    assert project.run_check("--trials", "a.db").exit_code == 0


# Exits with no cleanup, as SIGKILL does, once the first deletion from a directory or from SQLite is durable.
KILLED_PRUNE = """
import os, pathlib, sys
from gate.cli import main
from gate.stores.sql import Partition

for owner, name in [(pathlib.Path, "unlink"), (Partition, "_delete_by_date")]:
    def delete_and_exit(target, *arguments, delete=getattr(owner, name), **options):
        result = delete(target, *arguments, **options)
        return os._exit(9) if isinstance(target, Partition) or target.suffix == ".jsonl" else result
    setattr(owner, name, delete_and_exit)
main()
"""


@pytest.mark.parametrize("trials", ["eval/trials", "a.db"])
def test_a_killed_prune_retains_the_old_score_of_a_current_trial(project, trials):
    project.write_policy().write_spec(k=1, graders=[{"kind": "llmJudge", "model": "judge", "rubric": "Is it right?"}])
    with MockProvider(lambda request: '{"score": 1}' if request.model == "judge" else CORRECT) as provider:
        project.run_gate("run", "--trials", "source", env=provider.env)
    at = get_timestamp(get_today() - timedelta(100))
    with Workspace(project.path, trials=trials) as workspace:
        workspace.store.append(MODE, [replace(trial, at=at) for trial in read_all_trials(project, "source").values()])
    project.store_trials(k=1, trials=trials)
    command = [sys.executable, "-c", KILLED_PRUNE, "db", "prune", "--trials", trials]
    assert subprocess.run(command, cwd=project.path).returncode == 9
    assert project.run_check("--trials", trials).exit_code == 0
