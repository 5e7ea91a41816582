"""For every blocker whose remedy is a command or a snippet, applying the remedy removes the blocker."""

import json
import random
import re
import shlex

import pytest

from gate.core.codes import CODES
from tests.support.evidence import FIELD_GRADER, SWAP, build_ids, parse_remedy_snippet
from tests.support.project import CORRECT, MODE, MODEL, build_tasks
from tests.support.provider import build_completion

JUDGED = [FIELD_GRADER, {"kind": "llmJudge", "model": "judge", "rubric": "Polite"}]
# The advice names a command that prevents the finding, and not one that removes it.
MANUAL_CODES = {"evidence_removed"}


def store_faults(project, rng, fault, k=3, **fields):
    fault_ids = build_ids(rng.randint(10, 20))
    project.store_trials(
        k=k,
        answer=lambda task, repeat: {"fault": fault, **fields} if task in fault_ids and repeat == k - 1 else CORRECT,
    )


def set_up_no_evidence(project, rng):
    project.write_policy(alternates=["acme/spare"] * rng.randint(0, 1))


def set_up_stale_evidence(project, rng):
    project.store_trials(age=(age := rng.choice([0, 91])))
    if not age:
        project.write_spec(
            **rng.choice([{"system": "New"}, {"params": {"seed": 1}}, {"input_template": "Q: {{prompt}}"}])
        )


def set_up_incomplete_evidence(project, rng):
    project.store_trials(**rng.choice([{"k": 1}, {"only": build_ids(20)}]))


def set_up_provider_unavailable(project, rng):
    store_faults(project, rng, *rng.choice([("timeout", 3), ("timeout", 4), ("provider_error", 3)]))


def set_up_provider_unavailable__recurring(project, rng):
    store_faults(project, rng, "timeout", 4, is_repeat=True, timeout_seconds=rng.choice([None, 120]))


def set_up_inconclusive(project, rng):
    store_faults(project, rng, rng.choice(["unknown_finish", "masked"]))


def set_up_grader_failure(project, rng):
    project.write_spec(graders=JUDGED).store_trials(age=rng.randint(0, 30))


def set_up_label_missing(project, rng):
    project.write("eval/labels.jsonl", "")
    project.write_spec(graders=[{"kind": "human"}], labels="../labels.jsonl").store_trials()


def set_up_evidence_expiring(project, rng):
    project.store_trials(age=rng.randint(77, 90))
    return ["--expiring-within", str(rng.choice([14, 30]))]


def set_up_evidence_future_dated(project, rng):
    project.store_trials().store_trials(rng.choice([MODEL, "acme/other"]), age=-rng.randint(2, 400))


def set_up_lock_outdated(project, rng):
    project.store_trials().store_trials("new").run_gate("export")
    project.write_policy(**rng.choice([SWAP, {"constraints": {"min_rows": 5}}])).commit()


def set_up_evidence_not_reproduced(project, rng):
    project.write_spec(100).store_trials(age=rng.randint(1, 80))
    project.store_trials(k=1, only=build_ids(50), wrong=build_ids(rng.randint(5, 9)), audit_id="audit")


def set_up_gate_weakened(project, rng):
    project.write_spec(40).store_trials(wrong=["t0"]).commit()
    project.write_policy(minimum_quality=rng.choice([0.5, 0.85]), max_age_days=100)
    project.write_spec(tasks=build_tasks(40, start=rng.randint(0, 1)), k=rng.randint(1, 3))
    return ["--base", "HEAD"]


def set_up_swap_unrecorded(project, rng):
    project.store_trials().store_trials("new").commit()
    project.write_policy(model="new")
    return ["--base", "HEAD"]


def set_up_unpinned_provider(project, rng):
    project.store_trials().store_trials("new", routed=True, provider=rng.choice(["deepinfra", "groq"])).commit()
    project.write_policy(**SWAP)
    return ["--base", "HEAD"]


def set_up_regression(project, rng):
    project.write_policy(max_regression=0.2).store_trials(age=91).store_trials("new").commit()
    project.write_policy(max_regression=0.2, **SWAP)
    return ["--base", "HEAD"]


def set_up_base_unreadable(project, rng):
    project.store_trials().write("routes.json", rng.choice(["{", '{"modes": {}}']))
    project.commit()
    project.write_policy()
    return ["--base", "HEAD"]


SCENARIOS = {name.removeprefix("set_up_"): value for name, value in globals().items() if name.startswith("set_up_")}


def find_command(remedy):
    return next(iter(re.findall(r"`gate ((?:run|label|export|db prune)\b[^`]*)`", remedy)), None)


def apply_remedy(project, provider, finding):
    if not finding["remedy"].endswith("}`"):
        project.run_gate(*shlex.split(find_command(finding["remedy"])), env=provider.env, input="p\n" * 100)
        return
    policy, snippet = json.loads((project.path / "routes.json").read_text()), parse_remedy_snippet(finding)
    key = re.search("`(waivers|replaced|provider)`", finding["remedy"])[1]
    parent = policy if key == "waivers" else policy["modes"][MODE]
    parent[key] = snippet if key == "provider" else [*parent.get(key, []), snippet]
    project.write("routes.json", policy)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", SCENARIOS)
def test_applying_the_remedies_makes_the_check_pass(project, provider, name, seed):
    provider.script = lambda request: build_completion('{"score": 1}' if request.model == "judge" else CORRECT)
    flags = SCENARIOS[name](project.write_policy().write_spec(), random.Random(f"{name}{seed}")) or []
    result = project.run_check(*flags)
    assert result.get_codes() == [name.partition("__")[0]]
    if result.proposal["action"] == "measure":
        assert result.proposal["command"].removeprefix("gate ") in [
            find_command(f["remedy"]) for f in result.get_findings()
        ]
    for finding in result.get_findings():
        apply_remedy(project, provider, finding)
    assert project.run_check(*flags).get_findings() == []


def test_every_blocker_whose_advice_is_a_command_has_a_scenario():
    codes = {name for name, code in CODES.items() if code.blocks and find_command(code.advice)}
    assert codes - MANUAL_CODES - SCENARIOS.keys() == set()
