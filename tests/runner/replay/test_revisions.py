"""Test replay together with partial runs, `gate diff` and `gate db prune --superseded`."""

from tests.runner.replay.support import ask
from tests.support.project import WRONG
from tests.support.revisions import read_diff


def ask_new_prompt(request):
    return ask(request, "new")


def test_prune_retains_the_responses_that_the_current_setup_replays(agent, project):
    project.commit()
    agent.edit().run(ask_new_prompt)
    for _ in range(3):
        agent.edit().run()
    assert project.run_gate("db", "prune", "--superseded", "--format", "json").json["trials"] == 6
    assert agent.edit().run().verdict == "pass"
    assert agent.call_count == 0
    agent.edit().run(ask_new_prompt)
    assert agent.call_count == 3


def test_prune_retains_the_responses_of_a_replay_that_was_partly_live(agent, project, provider):
    target = lambda request: ask(request) and ask(request, "new")  # noqa: E731
    agent.run()
    project.commit()
    provider.script = lambda request: WRONG
    for _ in range(2):
        agent.edit().run(target)
    project.run_gate("db", "prune", "--superseded")
    assert project.run_gate("db", "verify").exit_code == 0
    agent.edit().run(target)
    assert agent.call_count == 0


def test_prune_retains_every_draw_until_a_run_shows_the_first_request(agent, project):
    project.commit()
    agent.edit().run()
    agent.edit()
    project.run_gate("db", "prune", "--superseded")
    assert agent.run(max_calls=0).verdict == "pass"


def test_prune_retains_the_draws_of_a_removed_case(agent, project):
    project.commit()
    agent.edit().run()
    agent.edit()
    spec_path = next((project.path / "eval/regression").iterdir())
    content = spec_path.read_text()
    spec_path.write_text(content.replace("ticket 0", "reworded"))
    assert spec_path.read_text() != content
    assert project.run_gate("db", "prune", "--superseded", "--format", "json").json["trials"] == 0


def test_previous_revision_is_the_last_one_that_ran_although_its_replays_are_older(agent, project):
    agent.run()
    agent.edit().run(ask_new_prompt)
    agent.edit().run(lambda request: ask(request) and WRONG)
    agent.edit().run(failing=True)
    assert agent.call_count == 0
    assert read_diff(project)["case_ids"]["newly_passing"] == ["t0"]
