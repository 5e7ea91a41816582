"""Test `gate db prune --superseded`."""

from collections import Counter
from pathlib import Path

import pytest

from gate.workspace import Workspace
from tests.support.evidence import GUARDED_SPEC, append_trials, call_wipe_on, store_imported
from tests.support.project import MODE, UserProject, build_tasks
from tests.support.revisions import JUDGE, answer_by_system, build_system
from tests.support.runs import read_trials


def run_prune(project, *flags):
    return project.run_gate("db", "prune", "--superseded", *flags)


def store_revision(project, system, **options):
    """Store 90 trials whose `detail` is `system`."""
    return project.write_spec(system=system).store_trials(detail=system, **options)


def count_by_revision(project, trials=None):
    with Workspace(project.path, trials=trials) as workspace:
        return Counter(trial.detail for trial in workspace.store.read(MODE).trials)


@pytest.fixture
def branch(project):
    store_revision(project.write_policy(), "base").commit()
    project.run_git("checkout", "-qb", "change")
    return project


@pytest.mark.parametrize("trials", ["eval/trials", "trials.db"])
def test_only_uncommitted_trials_of_abandoned_setups_are_deleted(project, trials):
    store_revision(project.write_policy(), "committed", trials=trials)
    store_revision(project, "base", trials=trials).commit()
    for system in ("committed", "base", "v2", "v3", "current"):
        store_revision(project, system, trials=trials)
    counts = count_by_revision(project, trials)
    assert "Would delete 270 superseded trials." in run_prune(project, "--trials", trials, "--dry-run").stdout
    assert count_by_revision(project, trials) == counts
    result = run_prune(project, "--trials", trials)
    assert result.stdout == "triage: 270, of 3 abandoned setups\nDeleted 270 superseded trials.\n"
    assert count_by_revision(project, trials) == {"committed": 90, "base": 180, "current": 90}
    assert project.run_check("--base", "main", "--trials", trials).exit_code == 0
    assert project.run_gate("db", "verify", "--trials", trials).exit_code == 0


@pytest.mark.parametrize(("base_name", "flags"), [("main", []), ("release", ["--base", "release"])])
def test_setups_of_the_base_and_of_head_are_retained(branch, base_name, flags):
    branch.run_git("branch", "-m", "main", base_name)
    branch.write_spec(system="head").commit()
    for system in ("base", "head", "abandoned", "current"):
        store_revision(branch, system)
    run_prune(branch, *flags)
    assert count_by_revision(branch) == {"base": 180, "head": 90, "current": 90}


def test_trials_of_abandoned_input_templates_are_deleted(branch, provider):
    for prefix in "ABC":
        branch.write_spec(input_template=prefix + " {{prompt}}").run_gate("run", env=provider.env)
    assert "180, of 2 abandoned setups" in run_prune(branch).stdout


def test_trials_of_edited_tasks_are_retained(branch, provider):
    branch.write_spec(input_template="A {{prompt}}").run_gate("run", env=provider.env)
    branch.write_spec(20, input_template="A {{prompt}}")
    assert run_prune(branch, "--format", "json").json["trials"] == 0


def test_imports_are_retained(branch):
    store_imported(branch, "PF", setup="12345678")
    assert run_prune(branch, "--format", "json").json["trials"] == 0


@pytest.mark.parametrize("tasks", [build_tasks(30), build_tasks(5)], ids=["case exists", "case is removed"])
def test_forbidden_call_is_retained(project, tasks):
    project.commit()
    project.write_policy().write_spec(system="v1", **GUARDED_SPEC).store_trials(answer=call_wipe_on("t7"))
    project.write_spec(system="v2", tasks=tasks, **GUARDED_SPEC)
    assert run_prune(project, "--format", "json").json["trials"] == 89
    assert [trial.trajectory[0].name for trial in read_trials(project)] == ["wipe"]


def test_scores_are_deleted_unless_a_retained_answer_shares_them(project, provider, run):
    provider.script = answer_by_system
    project.commit()
    project.write_policy(minimum_quality=0.2)
    revisions = [(build_system(name="Old."), 0), (build_system(), 0), (build_system(), 1)]
    for system, temperature in revisions:
        project.write_spec(5, system=system, graders=[JUDGE], params={"temperature": temperature})
        assert run().exit_code == 0
    assert run_prune(project, "--format", "json").json["modes"][0]["scores"] == 5
    assert Counter(trial.source for trial in read_trials(project)) == {"spec": 15, "judge": 5}
    assert project.run_check().exit_code == 0


def test_failure_at_the_unlink_loses_no_other_trial_of_the_file(branch, monkeypatch):
    other = UserProject(branch.path.with_name("other")).write_policy()
    append_trials(branch, read_trials(store_revision(store_revision(other, "abandoned"), "current")))
    branch.write_spec(system="current")
    unlink = Path.unlink

    def fail_for_trials_file(path, **options):
        if path.suffix == ".jsonl":
            raise PermissionError(13, "Permission denied")
        unlink(path, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", fail_for_trials_file)
        assert run_prune(branch).exit_code == 2
    assert count_by_revision(branch) == {"base": 90, "abandoned": 90, "current": 90}
    assert len(branch.list_trial_files()) == 3
    run_prune(branch)
    assert count_by_revision(branch) == {"base": 90, "current": 90}


def test_trials_in_the_journal_are_pruned(branch):
    committed_files = branch.list_trial_files()
    (path,) = set(store_revision(branch, "abandoned").list_trial_files()) - set(committed_files)
    branch.write(f"eval/trials/.journal/{MODE}.jsonl", path.read_text().partition("\n")[2])
    path.unlink()
    run_prune(branch.write_spec(system="current"))
    assert count_by_revision(branch) == {"base": 90}


def test_committed_trials_behind_a_symlink_are_retained(project):
    project.write_policy().write("data/.keep", "")
    project.write_spec()
    (project.path / "eval/trials").symlink_to("../data")
    store_revision(store_revision(project, "committed"), "base").commit()
    run_prune(store_revision(project, "current"))
    assert count_by_revision(project) == {"committed": 90, "base": 90, "current": 90}


def test_earlier_attempts_reports_only_what_is_not_pruned(branch):
    store_revision(store_revision(branch, "v2", wrong=["t1", "t2", "t3"]), "current")
    assert "earlier_attempts" in branch.run_check("--base", "main").get_codes("warning")
    run_prune(branch)
    assert "earlier_attempts" not in branch.run_check("--base", "main").get_codes("warning")


@pytest.mark.parametrize("repository_path", [None, "eval/trials"], ids=["no repository", "nested repository"])
def test_store_that_the_repository_does_not_track_is_an_error(project, repository_path):
    if repository_path:
        project.commit()
    store_revision(store_revision(project.write_policy(), "v1"), "v2")
    if repository_path:
        UserProject(project.path / repository_path).commit()
    result = run_prune(project)
    assert result.exit_code == 2
    assert "cannot tell which are committed" in result.stderr
    assert count_by_revision(project) == {"v1": 90, "v2": 90}


def test_repository_without_a_commit(project):
    project.run_git("init", "-q")
    run_prune(store_revision(store_revision(project.write_policy(), "v1"), "v2"))
    assert count_by_revision(project) == {"v2": 90}


def test_commit_that_does_not_load_is_an_error(branch):
    branch.write("routes.json", "{")
    branch.commit()
    result = run_prune(store_revision(branch.write_policy(), "v2").write_spec(system="v3"))
    assert result.exit_code == 2
    assert count_by_revision(branch)["v2"] == 90


@pytest.mark.parametrize("flags", [["--base", "main"], ["--superseded", "--max-age-days", "5"]])
def test_invalid_flags(branch, flags):
    assert branch.run_gate("db", "prune", *flags).exit_code == 2
