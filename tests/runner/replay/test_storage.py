"""Stored responses move with their trials, and a check does not retain them."""

import os
import shutil
import tracemalloc

import pytest
from msgspec.structs import replace

from gate import InputError
from gate.core.trial import StoredText
from gate.workspace import Workspace
from tests.runner.replay.support import ask
from tests.runner.replay.test_draws import age_trials
from tests.support.project import CORRECT, MODE, get_day
from tests.support.provider import build_completion


def test_responses_are_copied_through_every_store(agent, project, postgres):
    agent.run()
    for source, target in [("eval/trials", "a.db"), ("a.db", postgres), (postgres, "copy"), ("a.db", "copy")]:
        assert project.run_gate("db", "copy", source, target).exit_code == 0
    agent.trials = "copy"
    assert agent.edit().run().verdict == "pass"
    assert agent.call_count == 0


def test_responses_are_pruned_with_their_trials(agent, project, location):
    agent.run()
    agent.edit().run(lambda request: ask(request) and ask(request, "new"))
    age_trials(agent, 400)
    project.run_gate("db", "copy", "eval/trials", location)
    agent.trials = location
    assert len(agent.read_trials()) == 6
    assert project.run_gate("db", "prune", "--trials", location).exit_code == 0
    assert agent.read_trials() == []


def test_a_read_leaves_the_responses_in_the_store(agent, provider, location):
    agent.trials, reasoning_size = location, 200_000
    provider.script = lambda request: build_completion(CORRECT, message={"reasoning": os.urandom(reasoning_size).hex()})
    agent.run()
    with Workspace(agent.project.path, trials=location) as workspace:
        workspace.store.read("other")
        tracemalloc.start()
        trials = workspace.store.read(MODE).trials
        retained_size = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        assert retained_size < reasoning_size
        assert reasoning_size < len(trials[0].model_calls.read_text()) < 2 * reasoning_size


def test_rewritten_responses_are_reported_and_never_replaced_by_live_calls(agent, project):
    agent.run()
    project.commit()
    trials = [replace(trial, model_calls=StoredText("AAAA")) for trial in agent.read_trials()]
    project.list_trial_files()[0].unlink()
    with Workspace(project.path) as workspace:
        workspace.store.append(MODE, trials)
    assert "evidence_removed" in agent.check("--base", "HEAD").get_codes()
    with pytest.raises(InputError, match="stored responses of the trial"):
        agent.edit().run()
    assert len(agent.provider.requests) == 3


def ask_twice(request):
    return ask(request) and ask(request, "new")


def replace_trials(agent, trials):
    """Write each of `trials` to its own file, since a prune deletes whole files."""
    with Workspace(agent.project.path, trials="replaced") as workspace:
        for trial in trials:
            workspace.store.append(MODE, [trial])
    shutil.rmtree(agent.project.path / "eval/trials")
    (agent.project.path / "replaced").rename(agent.project.path / "eval/trials")


@pytest.mark.parametrize("missing_index", [0, 1], ids=["original", "partly_live_replay"])
def test_missing_responses_are_reported_and_never_replaced_by_live_calls(agent, project, missing_index):
    agent.configure(k=1).run()
    for _ in range(2):
        agent.edit().run(ask_twice)
    trials = sorted(agent.read_trials(), key=lambda trial: trial.run_at)
    missing_id = trials.pop(missing_index).id
    replace_trials(agent, trials)
    result = project.run_gate("db", "verify")
    assert result.exit_code == 1
    assert f"the trial {missing_id}, which is missing" in result.stdout
    with pytest.raises(InputError, match=missing_id):
        agent.edit().run(ask_twice)
    assert len(agent.provider.requests) == 2
    assert agent.run(lambda request: ask(request, "reworded")).verdict == "pass"


@pytest.mark.parametrize(("index", "days"), [(0, -400), (1, 5)], ids=["expired_original", "future_dated_replay"])
def test_prune_retains_the_responses_that_a_retained_trial_needs(agent, project, index, days):
    agent.configure(k=1).run()
    agent.edit().run(lambda request: ask_twice(request) and ask(request, "last"), max_calls=1)
    trials = sorted(agent.read_trials(), key=lambda trial: trial.run_at)
    trials[index].at = get_day(days) + trials[index].at[10:]
    replace_trials(agent, trials)
    for flags in (["--dry-run"], []):
        assert project.run_gate("db", "prune", "--format", "json", *flags).json["trials"] == 0
    assert len(agent.read_trials()) == 2
    assert max(trial.day for trial in agent.read_trials()) == get_day()


@pytest.mark.parametrize("arguments", [("check", "--format", "html"), ("explain", MODE), ("db", "verify")])
def test_other_commands_read_replayed_trials(agent, project, arguments):
    agent.run()
    agent.edit().run()
    assert project.run_gate(*arguments).exit_code == 0
