"""Test that `gate init` marks the trials as generated, as git reads the attribute."""

import pytest

from tests.support.project import UserProject

TRIALS_FILE = "eval/trials/triage/20270104T093000Z-0123456789abcdef.jsonl"


def get_attribute(project, path, name="linguist-generated"):
    return project.run_git("check-attr", name, "--", path).rpartition(": ")[2]


@pytest.fixture
def repository(project):
    project.commit()
    return project


def test_only_trials_files_are_marked(repository):
    assert "generated in .gitattributes" in repository.run_gate("init").stdout
    assert get_attribute(repository, TRIALS_FILE) == "set"
    assert get_attribute(repository, "eval/labels.jsonl") == "unspecified"
    assert get_attribute(repository, f"other/{TRIALS_FILE}") == "unspecified"


@pytest.mark.parametrize("content", [b"*.png binary", b"*.png binary\n", b"# caf\xe9\r\n*.png binary\r\n"])
def test_line_is_appended_once_to_an_existing_file(repository, content):
    path = repository.write(".gitattributes", content)
    repository.run_gate("init")
    assert ".gitattributes" not in repository.run_gate("init").stdout
    assert path.read_bytes().startswith(content)
    assert path.read_bytes().count(b"linguist-generated") == 1
    assert get_attribute(repository, "logo.png", "binary") == "set"
    assert get_attribute(repository, TRIALS_FILE) == "set"


def test_attribute_that_the_user_unset_stays_unset(repository):
    repository.write(".gitattributes", "eval/trials/** -linguist-generated\n")
    repository.run_gate("init")
    assert get_attribute(repository, TRIALS_FILE) == "unset"


@pytest.mark.parametrize("directory", ["apps/triage", "my app", "app[1]", "#app", "!app", 'a "b" *', "アプリ"])
def test_project_in_a_subdirectory_is_marked_at_the_root(repository, directory):
    for _ in range(2):
        assert UserProject(repository.path / directory).run_gate("init").exit_code == 0
    assert len((repository.path / ".gitattributes").read_text().splitlines()) == 1
    assert get_attribute(repository, f"{directory}/{TRIALS_FILE}") == "set"


@pytest.mark.parametrize("location", ["trials.db", "postgresql://user@localhost/trials", "../trials"])
def test_store_without_files_in_the_repository_is_not_marked(repository, location):
    assert repository.run_gate("init", "--trials", location).exit_code == 0
    assert not (repository.path / ".gitattributes").exists()


def test_symlink_is_not_followed(repository):
    target = repository.write("shared", "*.png binary\n")
    (repository.path / ".gitattributes").symlink_to(target)
    assert repository.run_gate("init").exit_code == 0
    assert target.read_text() == "*.png binary\n"
