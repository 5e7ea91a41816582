"""Which edits to watched files make trials stale, and which files the finding names."""

import tempfile
from hashlib import sha256

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gate.core.text import compute_hash
from gate.workspace import Workspace
from tests.support.evidence import store_imported
from tests.support.project import MODE, UserProject

EDITOR_FILES = [".a.py.swp", ".a.py.swo", "a.py~", "#a.py#", ".#a.py", "a.py.bak", "a.py.orig", "4913", "~$a.xlsx"]


@pytest.fixture
def watching_project(project):
    for name in "abc":
        project.write(f"src/{name}.py", f"{name} = 1")
    project.write_policy(watch="src").write_spec().commit()
    return project


def load_mode(project):
    with Workspace(project.path) as workspace:
        return workspace.project.modes[MODE]


def compute_v1_hash(contents):
    """Return the hash that release 1.0.0 stored for `contents`, which are bytes by path."""
    return compute_hash({path: sha256(content).hexdigest() for path, content in contents.items()})


def get_stale_message(project, *flags):
    (finding,) = project.run_check(*flags).get_findings(code="stale_evidence")
    return finding["message"]


@pytest.mark.parametrize("name", EDITOR_FILES)
def test_untracked_editor_file_does_not_affect_trials(watching_project, name):
    path = watching_project.write(f"src/{name}", "state")
    watching_project.store_trials().write(f"src/{name}", "later state")
    assert watching_project.run_check().get_codes() == []
    path.unlink()
    assert watching_project.run_check().get_codes() == []


def test_editor_file_outside_a_repository_does_not_affect_trials(project):
    project.write("src/a.py", "")
    project.write_policy(watch="src").write_spec().store_trials()
    (project.path / "src/.#a.py").symlink_to("user@host.1234")
    assert project.run_check().get_codes() == []


@pytest.mark.parametrize(("watch", "is_tracked"), [("src", True), ("src/*.bak", False)])
def test_backup_file_counts_if_it_is_tracked_or_named(watching_project, watch, is_tracked):
    watching_project.write_policy(watch=watch).write("src/table.bak", "1")
    if is_tracked:
        watching_project.commit()
    watching_project.store_trials().write("src/table.bak", "2")
    assert watching_project.run_check().get_codes() == ["stale_evidence"]


def test_final_newline_in_a_watched_prompt_file_changes_nothing(watching_project):
    project = watching_project.write_spec(prompt_file="../../src/prompt.md")
    project.write("src/prompt.md", "Be brief.")
    project.store_trials().commit()
    project.write("src/prompt.md", "Be brief.\n")
    project.write("src/b.py", "b = 1\r\n")
    assert project.run_check("--base", "HEAD").get_codes() == []


@pytest.mark.parametrize(("before", "after"), [("a\nb", "a\n\nb"), ("a", "a "), ("a", "\na"), ("\0a", "\0a\n")])
def test_other_whitespace_and_a_binary_file_are_changes(watching_project, before, after):
    watching_project.write("src/a.py", before)
    watching_project.store_trials().write("src/a.py", after)
    assert watching_project.run_check().get_codes() == ["stale_evidence"]


@settings(max_examples=30)
@given(st.lists(st.tuples(st.booleans(), st.booleans()), min_size=1, max_size=6))
def test_v1_hash_is_accepted_after_any_change_of_final_newlines(has_newline_pairs):
    with tempfile.TemporaryDirectory() as directory:
        project, measured = UserProject(directory).write_policy(watch="src"), {}
        for index, (had_newline, has_newline) in enumerate(has_newline_pairs):
            measured[f"src/{index}.py"] = b"x" + b"\n" * had_newline
            project.write(f"src/{index}.py", b"x" + b"\n" * has_newline)
        assert load_mode(project).accepts_watch_hash(compute_v1_hash(measured))
        assert not load_mode(project).accepts_watch_hash(compute_v1_hash(measured | {"src/0.py": b"y\n"}))


def test_v1_hash_is_accepted_after_one_of_many_files_gets_a_newline(project):
    contents = {f"src/{index:03}.py": b"x\n" for index in range(200)}
    for path, content in contents.items():
        project.write(path, content)
    mode = load_mode(project.write_policy(watch="src"))
    assert mode.watch_hash == compute_v1_hash(contents)
    assert mode.accepts_watch_hash(compute_v1_hash(contents | {"src/199.py": b"x"}))
    assert mode.accepts_watch_hash(compute_v1_hash(contents | {"src/199.py": b"x\n\n"}))


@settings(max_examples=30)
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=4))
def test_v1_hash_is_accepted_after_a_change_in_the_number_of_final_newlines(count_pairs):
    with tempfile.TemporaryDirectory() as directory:
        project, measured = UserProject(directory).write_policy(watch="src"), {}
        for index, (measured_count, current_count) in enumerate(count_pairs):
            measured[f"src/{index}.py"] = b"x" + b"\n" * measured_count
            project.write(f"src/{index}.py", b"x" + b"\n" * current_count)
        assert load_mode(project).accepts_watch_hash(compute_v1_hash(measured))


def test_v1_hash_that_includes_excluded_files_is_accepted(project):
    contents = {"a.py": b"x\n\n", "routes.lock.json": b"{}", "a.py~": b"y"}
    for path, content in contents.items():
        project.write(path, content)
    assert load_mode(project.write_policy(watch=".")).accepts_watch_hash(compute_v1_hash(contents))


def test_export_does_not_make_trials_stale(watching_project):
    project = watching_project.write_policy(watch=".").store_trials()
    project.run_gate("export")
    project.commit()
    assert project.run_check().get_codes() == []


@pytest.mark.parametrize("flags", [[], ["--base", "HEAD"]])
def test_finding_names_edited_added_and_removed_files(watching_project, flags):
    project = watching_project.store_trials()
    project.commit()
    project.write("src/a.py", "a = 2")
    project.write("src/new.py", "")
    (project.path / "src/c.py").unlink()
    expected = "Changed since the trials: src/a.py, src/c.py (removed), src/new.py (added)."
    assert get_stale_message(project, *flags).endswith(expected)


def test_finding_names_files_that_changed_in_earlier_commits(project):
    project.commit()
    nested = UserProject(project.path / "services/desk")
    for path in ("shared/a.py", "shared/b.py", "docs/c.md"):
        project.write(path, "1")
    nested.write_policy(watch="../../shared/*.py").write_spec().store_trials()
    project.commit()
    for version in range(3):
        project.write("shared/b.py", f"b = {version}")
        project.commit()
    nested.write_policy(watch=["../../shared/*.py", "../../docs"])
    assert get_stale_message(nested).endswith("trials: ../../docs/c.md (added), ../../shared/b.py.")


def test_finding_omits_an_uncommitted_edit_that_the_trials_include(watching_project):
    watching_project.write("src/a.py", "a = 2")
    watching_project.store_trials().write("src/b.py", "b = 2")
    assert get_stale_message(watching_project).endswith("Changed since the trials: src/b.py.")


@pytest.mark.parametrize(("flags", "reference"), [([], "last commit"), (["--base", "HEAD"], "base")])
def test_finding_names_its_reference_if_the_measured_files_are_lost(watching_project, flags, reference):
    watching_project.write("src/a.py", "a = 2")
    watching_project.store_trials().write("src/a.py", "a = 3")
    assert get_stale_message(watching_project, *flags).endswith(f"Changed since the {reference}: src/a.py.")


def test_finding_names_the_files_for_imported_results(project):
    project.write("src/a.py", "1")
    project.write_policy(watch="src").commit()
    store_imported(project, "P" * 30, setup=load_mode(project).watch_hash).write("src/a.py", "2")
    assert get_stale_message(project).endswith("Changed since the trials: src/a.py.")


def test_repository_without_commits_names_an_untracked_file(project):
    project.write("src/a.py", "1")
    project.run_git("init", "-q")
    project.run_git("add", "src")
    project.write_policy(watch="src").write_spec().store_trials().write("src/b.py", "2")
    assert get_stale_message(project).endswith("Changed since the trials: src/b.py (added).")
