"""`evidence_uncommitted` names what keeps evidence out of the commit, and its remedy commits it."""

import json
import re
import shlex

import pytest

from gate.core.codes import CODES
from tests.app.test_revisions import build_results_csv
from tests.support.project import CORRECT, MODE, UserProject


def find_uncommitted(project, *flags):
    return project.run_check(*flags).get_findings("warning", "evidence_uncommitted")


def apply_remedy(project, finding):
    program, *arguments = shlex.split(re.search("`(.*?)`", finding["remedy"])[1])
    if program == "git":
        project.run_git(*arguments)
    else:
        assert project.run_gate(*arguments).exit_code == 0
    project.run_git("add", "-A")
    project.run_git("commit", "-qm", "Apply the remedy")


def move_trials_to_journal(project):
    (path,) = project.list_trial_files()
    project.write(f"eval/trials/.journal/{MODE}.jsonl", path.read_text().partition("\n")[2])
    project.write("eval/trials/.journal/.gitignore", "*\n")
    path.unlink()


@pytest.mark.parametrize("gitignore", ["", "*.jsonl\n!eval/trials/*/*.jsonl\n"])
def test_untracked_trials_need_only_a_commit(project, gitignore):
    project.write(".gitignore", gitignore)
    project.write_policy().write_spec().commit()
    (finding,) = find_uncommitted(project.store_trials())
    assert finding["remedy"] == CODES["evidence_uncommitted"].advice


@pytest.mark.parametrize("directory", [".", "services/help desk"])
@pytest.mark.parametrize(
    ("rule", "location"), [("*.jsonl", "eval/trials"), ("trials/", "eval/trials"), ("*.db", "a.db")]
)
def test_ignored_trials_name_the_rule(project, directory, rule, location):
    project.write(".gitignore", f"*.log\n{rule}\n")
    project.commit()
    nested = UserProject(project.path / directory).write_policy().write_spec().store_trials(trials=location)
    project.commit()
    (finding,) = find_uncommitted(nested, "--trials", location)
    assert finding["message"].endswith(f"Git ignores it, because of .gitignore:2:{rule}.")
    apply_remedy(nested, finding)
    assert find_uncommitted(nested, "--trials", location) == []


def test_ignored_recordings_name_the_rule(project):
    project.write(".gitignore", "runs/\n")
    lines = [json.dumps({"task": f"t{index}", "output": CORRECT}) for index in range(30)]
    project.write("eval/runs/a.jsonl", "\n".join(lines))
    project.write_policy().write_spec(k=1, recordings="../runs/a.jsonl").commit()
    (finding,) = find_uncommitted(project)
    assert ".gitignore:1:runs/" in finding["message"]
    apply_remedy(project, finding)
    assert find_uncommitted(project) == []


@pytest.mark.parametrize(("gitignore", "remedy_count"), [("", 1), ("*.jsonl\n", 2)])
def test_trials_in_the_journal_are_flushed_without_a_model_call(project, gitignore, remedy_count):
    move_trials_to_journal(project.write_policy().write_spec().store_trials())
    project.commit()
    assert "has 90 trials of a run that did not finish" in find_uncommitted(project)[0]["message"]
    project.write(".gitignore", gitignore)
    for _ in range(remedy_count):
        apply_remedy(project, find_uncommitted(project)[0])
    assert find_uncommitted(project) == []
    assert project.run_check().get_row()["trials"] == 90


def test_uncommitted_import_names_the_command_that_stores_it(project):
    project.write_policy().commit()
    project.write("results.csv", build_results_csv([True] * 30))
    (finding,) = find_uncommitted(project, "--import", "results.csv")
    assert f"gate import FILE --mode {MODE} --record" in finding["remedy"]
    project.commit()
    assert find_uncommitted(project, "--import", "results.csv") == []


def write_labels(project, count):
    project.write("eval/labels.csv", "task,output,verdict\n" + "".join(f"t{i},good,pass\n" for i in range(count)))


@pytest.mark.parametrize(("gitignore", "committed_count"), [("*.csv\n", 0), ("", 0), ("", 10)])
def test_pass_that_depends_on_uncommitted_labels_is_reported(project, gitignore, committed_count):
    project.write(".gitignore", gitignore)
    project.write_policy().write_spec(output_format="text", graders=[{"kind": "human"}], labels="../labels.csv")
    if committed_count:
        write_labels(project, committed_count)
    project.store_trials(answer=lambda *_: "good").commit()
    assert find_uncommitted(project) == []
    write_labels(project, 30)
    (finding,) = find_uncommitted(project)
    assert finding["message"].startswith("The mode passes only because")
    assert "eval/labels.csv" in finding["remedy"]
    apply_remedy(project, finding)
    assert find_uncommitted(project) == []


def test_pass_that_the_committed_labels_support_does_not_depend_on_a_new_label(project):
    project.write_policy().write_spec(output_format="text", graders=[{"kind": "human"}], labels="../labels.csv")
    write_labels(project, 30)
    project.store_trials(answer=lambda *_: "good").commit()
    project.write("eval/labels.csv", (project.path / "eval/labels.csv").read_text() + "t0,bad,fail\n")
    assert find_uncommitted(project)[0]["message"].startswith("Some of the mode's evidence")


@pytest.fixture
def scratch_project(project):
    """A project with an untracked file under `watch`."""
    project.write("src/a.py", "1")
    project.write_policy(watch="src").write_spec().commit()
    project.write("src/scratch.txt", "x")
    return project


def commit_trials(project):
    project.store_trials().run_git("add", "eval")
    project.run_git("commit", "-qm", "Add trials")


def test_pass_that_depends_on_an_untracked_watched_file_is_reported(scratch_project):
    commit_trials(scratch_project)
    (finding,) = find_uncommitted(scratch_project)
    assert finding["message"].startswith("The mode passes only because")
    assert finding["message"].endswith("does not track: src/scratch.txt.")
    apply_remedy(scratch_project, finding)
    assert find_uncommitted(scratch_project) == []


def test_stale_finding_explains_a_watched_file_that_no_commit_has(scratch_project):
    commit_trials(scratch_project)
    (scratch_project.path / "src/scratch.txt").unlink()
    (finding,) = scratch_project.run_check().get_findings(code="stale_evidence")
    assert "If they included an untracked file" in finding["message"]


@pytest.mark.parametrize("name", ["src/later.txt", "src/.a.py.swp", "notes.txt"])
def test_untracked_file_that_the_trials_do_not_include_is_not_reported(scratch_project, name):
    scratch_project.store_trials().commit()
    scratch_project.write(name, "x")
    assert find_uncommitted(scratch_project) == []
