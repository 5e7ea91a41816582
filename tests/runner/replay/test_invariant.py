"""No sequence of comment edits, reverts, merges, `--fresh` runs, audits and prunes drops, hides or redraws a draw."""

import random

import pytest
import requests

from tests.runner.replay.support import build_answer, build_arguments

CASE_COUNT, STEP_COUNT = 2, 10


def build_target(last_prompt):
    def answer(request):
        for prompt in ("plan", last_prompt):
            response = requests.post(f"{request['base_url']}/chat/completions", json=build_arguments(request, prompt))
        return response.json()["choices"][0]["message"]["content"]

    return answer


class History:
    """Every operation leaves the program's requests unchanged."""

    def __init__(self, agent, seed):
        self.agent, self.project, self.rng = agent, agent.project, random.Random(seed)
        self.versions, self.drawn_outputs = [], []
        agent.provider.script = self.draw_answer
        agent.configure(cases=CASE_COUNT, k=1)
        self.project.commit()
        # The first draws then have their last response in a replay.
        agent.edit().run(build_target("old"))
        self.edit_comment()
        agent.run(build_target("new"), concurrency=1)

    def draw_answer(self, request):
        answer = build_answer(request.number, is_correct=request.number % 3 != 0)
        self.drawn_outputs += [answer] * (request.prompt == "new")
        return answer

    def run_gate(self, expected_trial_count=0, **options):
        self.agent.run(build_target("new"), concurrency=1, **options)
        assert self.agent.call_count == 2 * expected_trial_count

    def edit_comment(self):
        self.versions.append(f"version {len(self.versions)}")
        self.agent.edit(self.versions[-1])

    def revert_comment(self):
        self.agent.edit(self.rng.choice(self.versions))

    def run_fresh(self):
        self.run_gate(CASE_COUNT, fresh=True)

    def run_audit(self):
        self.run_gate()
        self.run_gate(1, audit=1)

    def prune_trials(self):
        for arguments in (["prune", "--superseded"], ["prune"], ["verify"]):
            assert self.project.run_gate("db", *arguments).exit_code == 0

    def merge_branches(self):
        base, commits = self.project.commit(), []
        for _ in range(2):
            self.project.run_git("checkout", "-q", "--detach", base)
            self.rng.choice([self.edit_comment, self.revert_comment])()
            self.rng.choice([self.run_gate, self.run_fresh, self.run_audit])()
            commits.append(self.project.commit())
        self.project.run_git("merge", "-q", "-X", self.rng.choice(["ours", "theirs"]), commits[0])

    def is_every_draw_counted(self):
        return self.agent.read_outputs() == sorted(self.drawn_outputs)


@pytest.mark.parametrize("seed", range(6))
def test_every_draw_counts_once_or_the_check_blocks(agent, seed):
    history = History(agent, seed)
    edits = [history.edit_comment, history.revert_comment, history.merge_branches]
    operations = [*edits, history.run_gate, history.run_fresh, history.run_audit, history.prune_trials]
    for operation in history.rng.choices(operations, k=STEP_COUNT):
        operation()
        if operation in edits or operation == history.prune_trials:
            assert history.is_every_draw_counted() or agent.check().exit_code == 1
        else:
            assert history.is_every_draw_counted()
    history.prune_trials()
    history.edit_comment()
    history.run_gate()
    assert history.is_every_draw_counted()
