"""A large trials directory leaves its text on disk, and gives the same results as a small one."""

import threading

import pytest

from gate import Router
from gate.core.errors import InputError
from gate.stores import directory
from gate.stores.offloading import OffloadedTrial, load_trial
from gate.workspace import Workspace
from tests.support.evidence import GUARDED_SPEC, build_ids, call_wipe_on, check_against_base
from tests.support.project import MODE


@pytest.fixture
def offload(monkeypatch):
    return lambda: monkeypatch.setattr(directory, "MAX_RESIDENT_BYTES", 0)


@pytest.fixture
def agent_project(project):
    project.write_policy().write_spec(**GUARDED_SPEC)
    for age in range(5):
        project.store_trials(age=age, answer=call_wipe_on("t7" if age == 2 else ""))
    project.store_trials(wrong=build_ids(2), trajectory=())
    project.commit()
    return project


def read_offloaded(project):
    with Workspace(project.path) as workspace:
        workspace.enable_offloading()
        return workspace.store.read(MODE).trials


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_offloaded_trials_equal_resident_ones(agent_project, offload, newline):
    for path in agent_project.list_trial_files():
        path.write_bytes(path.read_bytes().replace(b"\n", newline))
    resident = read_offloaded(agent_project)
    offload()
    offloaded = read_offloaded(agent_project)
    assert {type(trial) for trial in offloaded} == {OffloadedTrial}
    assert offloaded == resident
    assert [load_trial(trial) for trial in offloaded] == resident


@pytest.mark.parametrize("settings", [{}, {"system": "New"}, {"threshold": 0.5}], ids=["same", "prompt", "grading"])
def test_check_and_explanation_are_the_same(agent_project, offload, settings):
    def get_outputs():
        explanation = agent_project.run_gate("explain", MODE, "--case", "t7").stdout
        return check_against_base(agent_project).json, explanation

    agent_project.write_spec(**GUARDED_SPEC, **settings)
    expected = get_outputs()
    offload()
    assert get_outputs() == expected


def test_router_decides_the_same_and_needs_no_file_after_loading(project, offload):
    project.write_policy().write_spec().store_trials()
    expected = Router.load(project.path).route(MODE)
    offload()
    router = Router.load(project.path)
    for path in project.list_trial_files():
        path.unlink()
    assert expected.model
    assert router.route(MODE) == expected


def test_offloaded_trials_are_copied_whole(agent_project, offload):
    expected = read_offloaded(agent_project)
    offload()
    with Workspace(agent_project.path, trials="copy") as workspace:
        workspace.store.append(MODE, read_offloaded(agent_project))
        assert sorted(workspace.store.read(MODE).trials, key=lambda t: t.id) == sorted(expected, key=lambda t: t.id)


def test_file_that_is_deleted_while_in_use_is_an_error(agent_project, offload):
    offload()
    trial = read_offloaded(agent_project)[0]
    for path in agent_project.list_trial_files():
        path.unlink()
    with pytest.raises(InputError, match="changed while it was in use"):
        load_trial(trial)


def test_file_that_is_edited_between_two_reads_is_tampered(agent_project):
    with Workspace(agent_project.path) as workspace:
        assert not workspace.store.read(MODE).tampered_paths
        path = agent_project.list_trial_files()[0]
        path.write_bytes(path.read_bytes().replace(b"billing", b"billinG"))
        assert workspace.store.read(MODE).tampered_paths


@pytest.fixture
def read_ahead(monkeypatch):
    return lambda: monkeypatch.setattr(directory, "MIN_READ_AHEAD_BYTES", 0)


def test_reading_ahead_changes_no_report(agent_project, read_ahead):
    path = agent_project.list_trial_files()[1]
    path.write_bytes(path.read_bytes().replace(b"billing", b"billinG"))
    expected = check_against_base(agent_project)
    read_ahead()
    assert "evidence_tampered" in expected.get_codes()
    assert check_against_base(agent_project).json == expected.json


def test_file_that_is_edited_after_reading_ahead_is_tampered(agent_project, read_ahead):
    read_ahead()
    with Workspace(agent_project.path) as workspace:
        earlier_threads = threading.enumerate()
        workspace.read_ahead([MODE])
        for thread in {*threading.enumerate()}.difference(earlier_threads):
            thread.join()
        path = agent_project.list_trial_files()[0]
        path.write_bytes(path.read_bytes() + b" ")
        assert workspace.store.read(MODE).tampered_paths


def test_error_while_reading_ahead_is_reported(agent_project, read_ahead, monkeypatch):
    read_ahead()
    large_path = agent_project.list_trial_files()[0]
    large_path.write_bytes(b" " * 200_000)
    monkeypatch.setattr("gate.files.worktree.MAX_FILE_BYTES", 100_000)
    result = agent_project.run_check()
    assert result.exit_code == 2
    assert f"{large_path.name}: the file is over the limit" in result.stderr
