"""Over generated projects, the check, the proposal, `route`, the lock file and the service agree about each model."""

import random

import pytest

from tests.support.evidence import GUARDED_SPEC, build_ids, call_wipe_on, check_against_base, store_imported
from tests.support.project import CORRECT, MODE, MODEL, build_tasks, get_day
from tests.support.service import run_service

MODELS = [MODEL, "acme/spare", "acme/new"]


def generate_settings(rng):
    options = {
        "minimum_quality": [0.7, 0.85],
        "max_age_days": [30, 90],
        "serve_grace_days": [0, 0, 10],
        "max_cost_usd": [None, None, 0.002],
        "max_latency_ms": [None, None, None, 150],
        "prefer": ["quality", "cost"],
        "purpose": ["Route tickets"] * 19 + ["TODO"],
    }
    return {key: rng.choice(values) for key, values in options.items()}


def store_random_trials(project, rng, model):
    for _ in range(rng.choice([0, 1, 1, 1, 1, 1, 2, 2])):
        fields = {
            "age": rng.choice([0, 0, 0, 0, 5, 25, 35, 95]),
            "cost_usd": rng.choice([0.001, 0.001, 0.0005, 0.003, None]),
        }
        fault, fault_ids = rng.choice(["timeout", "unknown_finish", "provider_error"]), build_ids(rng.choice([1, 12]))
        variants = [
            {"wrong": build_ids(rng.choice([0, 0, 1, 3, 20]))},
            {"k": 2},
            {"answer": call_wipe_on("t5")},
            {
                "k": 4,
                "answer": lambda task_id, repeat, f=fault, ids=fault_ids: (
                    {"fault": f} if task_id in ids and not repeat else CORRECT
                ),
            },
        ]
        project.store_trials(model, trajectory=(), **fields, **rng.choices(variants, [12, 1, 1, 3])[0])


def generate_project(project, seed):
    rng = random.Random(seed)
    settings = generate_settings(rng)
    project.write_policy(**settings, alternates=MODELS[1:2], challengers=MODELS[2:])
    if has_spec := rng.random() < 0.75:
        mark = (
            {"known_failing": {"reason": "Bug", "expires": get_day(rng.choice([-1, 20]))}} if rng.random() < 0.3 else {}
        )
        first_task, *tasks = build_tasks(40)
        project.write_spec(tasks=[first_task | mark, *tasks], **GUARDED_SPEC)
    for model in MODELS:
        if has_spec:
            store_random_trials(project, rng, model)
        for source in rng.sample(["tool:a", "tool:b", "production:v1"], rng.choice([0, 0, 1] if has_spec else [1, 2])):
            verdicts = rng.choice(
                ["P" * 40, "P" * 60, "P" * 58 + "FU", "F", "F" * 5, "P" * 13 + "F" * 7, "P" * 30 + "?" * 5]
            )
            store_imported(
                project, verdicts, model, source=source, age=rng.choice([0, 0, 0, 35]), cost_usd=0.001, latency_ms=100
            )
    return settings


def list_eligible_models(decision):
    """A model in its grace period is served although it is not eligible."""
    rejected = {entry["model"] for entry in decision["rejected"]}
    return [model for model in MODELS[:2] if decision["reason"] == "eligible" and model not in rejected]


@pytest.mark.parametrize("seed", range(60))
def test_every_interface_agrees(project, seed):
    settings = generate_project(project, seed)
    project.commit()
    result = project.run_check()
    blocked_models = {finding["model"] for finding in result.get_findings()}
    expected = [model for model in MODELS[:2] if not blocked_models & {model, None}]
    if None not in blocked_models:
        assert [model for model in MODELS[:2] if result.get_row(model)["eligible"]] == expected

    lock_path = project.path.parent / "exported.json"
    project.run_gate("export", "--out", lock_path)
    for flags in ([], ["--lock", lock_path]):
        assert list_eligible_models(project.run_gate("route", MODE, "--format", "json", *flags).json) == expected
    with run_service(project.path, database=str(project.path.parent / "outcomes.db")) as service:
        assert list_eligible_models(service.get_route(prompt_version=None)) == expected

    proposal = result.proposal
    if proposal["action"] in ("keep", "swap"):
        assert result.get_row(proposal["model"])["eligible"]
    if result.get_row()["eligible"]:
        assert proposal["action"] != "refuse"
    if proposal["action"] == "swap":
        keeps_alternate = proposal["model"] != MODELS[1] and "from `alternates`" not in proposal["message"]
        replaced = [{"model": MODEL, "date": get_day(), "reason": "Proposed"}]
        project.write_policy(
            **settings | {"purpose": "Written"},
            model=proposal["model"],
            replaced=replaced,
            alternates=MODELS[1:2] * keeps_alternate,
        )
        assert check_against_base(project).get_codes() == []
