"""The contract tests that every `TrialStore` must pass."""

import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from gate.core.trial import ToolCall, Trial
from gate.stores.outcomes import ProductionOutcome
from gate.workspace import Workspace
from tests.support.project import MODE


def build_trial(trial_id, day="2020-01-10", **fields):
    return Trial(id=trial_id, model="m", at=f"{day}T12:00:00.000000Z", **fields)


def get_sorted_ids(trials):
    return sorted(trial.id for trial in trials)


@pytest.fixture
def open_store(project, location):
    @contextmanager
    def open_workspace_store():
        with Workspace(project.path, trials=location) as workspace:
            yield workspace.store

    return open_workspace_store


@pytest.fixture
def store(open_store):
    with open_store() as store:
        yield store


def test_empty_store_has_no_trials_and_creates_no_file(project, store):
    assert store.list_modes() == []
    assert list(store.read(MODE).trials) == []
    assert store.prune(MODE, "2030-01-01") == 0
    assert store.append(MODE, []) == []
    assert list(project.path.iterdir()) == []


amounts = st.none() | st.floats(0, 1e12)
trials = st.builds(
    build_trial,
    st.uuids().map(str),
    case=st.none() | st.text(),
    output=st.none() | st.text() | st.just("\0'); DROP TABLE gate_trials; -- ? %s \u2028\r\n"),
    trajectory=st.none() | st.just(()) | st.just((ToolCall("find", {"a": [1, None, "\0"]}, 0),)),
    cost_usd=amounts,
    latency_ms=amounts,
    tokens_in=st.none() | st.integers(0, 2**62),
    pinned_hosts=st.sampled_from([(), ("a", "b/c")]),
)
names = st.text(min_size=1, max_size=5) | st.just("\U0001f600" * 200) | st.just("x" * 3000)
outcomes = st.builds(
    lambda *fields: ProductionOutcome("", "", *fields).to_trial(),
    *(names, names, names, st.just(build_trial("").at), st.just("hash"), st.integers(0, 1), amounts, amounts),
)


@pytest.mark.parametrize("tenant", ["", "acme"])
def test_every_trial_field_round_trips(open_store, monkeypatch, tenant):
    monkeypatch.setenv("GATE_TENANT", tenant)
    modes = (f"mode-{number}" for number in count())

    @settings(max_examples=15, suppress_health_check=list(HealthCheck))
    @given(st.lists(trials | outcomes, max_size=8, unique_by=lambda trial: trial.id))
    def assert_round_trip(written):
        assert store.append(mode := next(modes), written) == written
        assert {trial.id: trial for trial in store.read(mode).trials} == {trial.id: trial for trial in written}

    with open_store() as store:
        assert_round_trip()


def test_append_ignores_duplicate_ids(store, open_store):
    first, second = build_trial("a", output="first"), build_trial("b")
    assert store.append(MODE, [first, first]) == [first]
    assert store.append(MODE, [replace(first, output="other"), second]) == [second]
    with open_store() as reopened_store:
        assert sorted(reopened_store.read(MODE).trials, key=lambda trial: trial.id) == [first, second]


def test_modes_are_isolated(store):
    store.append("b", [build_trial("same")])
    assert get_sorted_ids(store.append("a", [build_trial("same"), build_trial("only")])) == ["only", "same"]
    assert store.list_modes() == ["a", "b"]
    assert get_sorted_ids(store.read("b").trials) == ["same"]


def test_read_since_a_date_reports_older_trials(store, open_store):
    store.append(MODE, [build_trial("old", "2020-01-09")])
    store.append(MODE, [build_trial("new", "2020-01-10")])
    with open_store() as reopened_store:
        recent = reopened_store.read(MODE, "2020-01-10")
        assert get_sorted_ids(recent.trials) == ["new"]
        assert recent.has_older_trials
        assert not reopened_store.read(MODE, "2020-01-09").has_older_trials


def test_prune_deletes_only_older_trials_of_the_mode(store):
    store.append(MODE, [build_trial("old", "2020-01-09")])
    store.append(MODE, [build_trial("new", "2020-01-10")])
    store.append("other", [build_trial("old", "2020-01-09")])
    assert store.prune(MODE, "2020-01-10") == 1
    assert get_sorted_ids(store.read(MODE).trials) == ["new"]
    assert get_sorted_ids(store.read("other").trials) == ["old"]
    store.prune("other", "2020-01-10")
    assert store.list_modes() == [MODE]


def test_prune_retains_the_named_trials(store):
    store.append(MODE, [build_trial(trial_id, "2020-01-09") for trial_id in ("old", "required")])
    assert store.prune(MODE, "2020-01-10", {"required"}) == 1
    assert store.prune(MODE, "2020-01-10", {"required"}) == 0
    assert get_sorted_ids(store.read(MODE).trials) == ["required"]


def test_a_read_returns_more_trials_than_one_page(store):
    trials = [build_trial(f"t{index}", "2020-01-09") for index in range(4001)]
    store.append(MODE, trials)
    assert get_sorted_ids(store.read(MODE).trials) == get_sorted_ids(trials)
    assert store.prune(MODE, "2020-01-10") == len(trials)


def test_prune_since_deletes_only_later_trials_of_the_mode(store):
    store.append(MODE, [build_trial("valid", "2020-01-09"), build_trial("late", "2020-01-10")])
    store.append("other", [build_trial("late", "2020-01-10")])
    assert store.prune_since(MODE, "2020-01-10") == 1
    assert store.prune_since(MODE, "2020-01-10") == 0
    assert get_sorted_ids(store.read(MODE).trials) == ["valid"]
    assert list(store.read(MODE).tampered_paths) == []
    assert get_sorted_ids(store.read("other").trials) == ["late"]


def test_writer_is_thread_safe(store):
    written = [build_trial(f"t{number:03}") for number in range(200)]
    with store.open_writer() as write_trial, ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda trial: write_trial(MODE, trial), written))
    assert get_sorted_ids(store.read(MODE).trials) == get_sorted_ids(written)


def test_concurrent_writers_initialize_an_empty_store(open_store):
    def append_trials(number):
        with open_store() as store:
            store.append(MODE, [build_trial(f"own{number}"), build_trial("shared")])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(append_trials, range(4)))
    with open_store() as store:
        assert get_sorted_ids(store.read(MODE).trials) == ["own0", "own1", "own2", "own3", "shared"]


def test_second_run_waits_for_the_lock_and_reads_the_first_runs_trials(store, open_store):
    is_waiting = threading.Event()

    def read_in_second_run():
        with open_store() as other, other.open_writer(is_waiting.set):
            return get_sorted_ids(other.read(MODE).trials)

    with ThreadPoolExecutor(1) as pool:
        with store.open_writer() as write_trial:
            future = pool.submit(read_in_second_run)
            assert is_waiting.wait(30)
            write_trial(MODE, build_trial("executed"))
        assert future.result() == ["executed"]


def test_written_trial_persists_after_sigkill(project, location, store):
    program = """
import os, sys
from gate.core.trial import Trial
from gate.workspace import Workspace
with Workspace(sys.argv[1], trials=sys.argv[2]).store.open_writer() as write_trial:
    write_trial("triage", Trial(id="executed", model="m", at="2020-01-01T00:00:00.000000Z"))
    os.kill(os.getpid(), 9)
"""
    assert subprocess.run([sys.executable, "-c", program, project.path, location]).returncode == -signal.SIGKILL
    with store.open_writer():
        assert get_sorted_ids(store.read(MODE).trials) == ["executed"]


def test_check_verdict_is_the_same_for_every_store(project, location):
    project.write_policy().write_spec().store_trials(wrong=["t1"], trials=location)
    result = project.run_check("--trials", location)
    assert result.get_codes() == ["insufficient_evidence"]
    assert result.get_row()["successes"] == 29
    assert result.get_row()["trials"] == 90
