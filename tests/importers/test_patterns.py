"""An import pattern selects the same files in the work tree and in the base commit."""

import glob
import os
import random
import threading

import pytest

from gate.app.imports import read_imports
from gate.core.errors import InputError
from gate.files.commit import CommitFiles
from gate.workspace import Workspace
from tests.importers.conftest import build_rows, to_jsonl
from tests.support.project import MODE, MODEL, UserProject, get_day

FILES = ["top.jsonl", "out/a.jsonl", "out/.hidden.jsonl", "out/.cache/b.jsonl", "out/old/c.jsonl", "out/old/d[1].jsonl"]


def write_results(project, path, failure_count=0):
    project.write(path, to_jsonl(build_rows(30, failure_count=failure_count, date=get_day(), run_id=path)))


def commit_named_results(project):
    """Commit `FILES`, each with one row whose model is the file's path, and a symlink to a directory."""
    for path in FILES:
        project.write(path, to_jsonl(build_rows(1, path, date=get_day())))
    (project.path / "latest").symlink_to("out/old")
    project.write_policy().commit()


def select_files(project, pattern):
    """Return the members of `FILES` that `pattern` selects in the work tree, and those that it selects in HEAD."""
    with Workspace(project.path) as workspace:
        imports = read_imports(workspace, [pattern])
        with CommitFiles(workspace.tree.repository, "HEAD", workspace.tree.directory) as commit:
            selections = imports.batches, imports.read_from_commit(commit)
    return [{trial.model for batch in batches for trial in batch.trials} for batches in selections]


def test_unchanged_subdirectory_is_not_removed_evidence(project):
    write_results(project, "out/new.jsonl")
    write_results(project, "out/old/failing.jsonl", failure_count=30)
    project.write_policy().commit()
    result = project.run_check("--base", "HEAD", "--import", "out")
    assert result.get_codes() == []
    assert result.exit_code == 0


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("out", {"out/a.jsonl"}),
        ("./out/", {"out/a.jsonl"}),
        ("out/*", {"out/a.jsonl"}),
        ("out\\*.jsonl", {"out/a.jsonl"}),
        ("out/**.jsonl", {"out/a.jsonl"}),
        ("out/**", {"out/a.jsonl", "out/old/c.jsonl", "out/old/d[1].jsonl"}),
        ("**/[abc].jsonl", {"out/a.jsonl", "out/old/c.jsonl"}),
        ("out/.*", {"out/.hidden.jsonl"}),
        ("out/.cache", {"out/.cache/b.jsonl"}),
        ("**/.cache/*", {"out/.cache/b.jsonl"}),
        ("out/old/d[1].jsonl", {"out/old/d[1].jsonl"}),
        ("l*/c.jsonl", {"out/old/c.jsonl"}),
        ("latest/../a.jsonl", {"out/a.jsonl"}),
        ("{root}/out", {"out/a.jsonl"}),
        ("{root}/*.jsonl", {"top.jsonl"}),
        ("{symlink}/out/*.jsonl", {"out/a.jsonl"}),
        ("../{name}/out", {"out/a.jsonl"}),
        ("../*/top.jsonl", {"top.jsonl"}),
        ("old/c*", {"out/old/c.jsonl"}),  # relative to the current directory
    ],
)
def test_pattern_selects_same_files_in_work_tree_and_commit(project, tmp_path, monkeypatch, pattern, expected):
    commit_named_results(project)
    (symlink := tmp_path / "symlink").symlink_to(project.path)
    monkeypatch.chdir(project.path / "out")
    in_work_tree, in_commit = select_files(
        project, pattern.format(root=project.path, symlink=symlink, name=project.path.name)
    )
    assert in_work_tree == expected
    assert in_commit == expected


@pytest.mark.parametrize("pattern", ["out/**/*.jsonl", "out/**/**/**/**/*.jsonl"])
def test_recursive_pattern_follows_symlinks_and_visits_each_directory_once(project, pattern):
    for path in ("out/a.jsonl", "linked/b.jsonl"):
        project.write(path, to_jsonl(build_rows(1, path, date=get_day())))
    for name, target in {
        "out/x": ".",
        "out/y": ".",
        "out/z": "../linked",
        "linked/back": "../out",
        "out/n": "n",
    }.items():
        (project.path / name).symlink_to(target)
    project.write_policy().commit()
    in_work_tree, in_commit = select_files(project, pattern)
    assert in_work_tree == {"out/a.jsonl", "linked/b.jsonl"}
    assert in_commit == in_work_tree


def test_random_patterns_agree_with_standard_glob(project, monkeypatch):
    monkeypatch.chdir(project.path)
    commit_named_results(project)
    generator = random.Random(0)
    segments = ["*", "**", "**", "out", "o*", ".*", "*.jsonl", "?.jsonl", "latest", "old"]
    match_count = 0
    for _ in range(80):
        pattern = "/".join([*generator.choices(segments, k=generator.randrange(3)), generator.choice(segments[4:8])])
        paths = [(project.path / name).resolve() for name in glob.glob(pattern, root_dir=project.path, recursive=True)]  # noqa: PTH207
        expected = {path.relative_to(project.path).as_posix() for path in paths if path.is_file()}
        if not expected:
            with pytest.raises(InputError, match="no file matches"):
                select_files(project, pattern)
        elif expected <= set(FILES):
            match_count += 1
            assert select_files(project, pattern) == [expected, expected], pattern
    assert match_count >= 20


@pytest.mark.parametrize("pattern", ["out", "out/*.jsonl", "{root}/out", "{root}/out/*.jsonl", "*.jsonl"])
def test_deleted_failures_are_removed_evidence(project, monkeypatch, pattern):
    write_results(project, "out/new.jsonl")
    write_results(project, "out/failing.jsonl", failure_count=30)
    project.write_policy().commit()
    (project.path / "out/failing.jsonl").unlink()
    monkeypatch.chdir(project.path / "out")
    result = project.run_check("--base", "HEAD", "--import", pattern.format(root=project.path))
    assert "evidence_removed" in result.get_codes()


def test_base_ignores_current_directory_if_project_directory_matches(project, monkeypatch):
    write_results(project, "out/results.jsonl", failure_count=30)
    project.write_policy().commit()
    write_results(project, "results.jsonl")
    monkeypatch.chdir(project.path / "out")
    assert project.run_check("--base", "HEAD", "--import", "results.jsonl").get_codes() == []


def test_base_of_moved_project_is_read_from_its_old_directory(project):
    old_project = UserProject(project.path / "old").write_policy()
    write_results(old_project, "out/new.jsonl")
    write_results(old_project, "out/failing.jsonl", failure_count=30)
    project.commit()
    new_project = UserProject(old_project.path.rename(project.path / "new"))
    (new_project.path / "out/failing.jsonl").unlink()
    assert "evidence_removed" in new_project.run_check("--base", "HEAD", "--import", "out").get_codes()


def test_named_pipe_is_imported(project):
    os.mkfifo(pipe := project.path / "pipe")
    threading.Thread(target=pipe.write_text, args=[to_jsonl(build_rows(30))], daemon=True).start()
    assert project.run_gate("import", pipe, "--mode", MODE, "--format", "json").get_row(MODEL)["passed"] == 30
