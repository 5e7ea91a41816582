"""Test which stored trials and recordings are current evidence for a spec."""

import json

import pytest

from tests.support.evidence import GUARDED_SPEC, build_ids
from tests.support.project import CORRECT, MODEL, build_tasks, get_day


def build_recorded_tasks(count=30, **fields):
    return [{**task, "output": CORRECT, **fields} for task in build_tasks(count)]


@pytest.mark.parametrize(
    ("age_days", "expected_codes"), [(90, []), (91, ["stale_evidence"]), (-1, ["stale_evidence"]), (0, [])]
)
def test_expired_or_future_trials_are_stale(project, age_days, expected_codes):
    assert project.write_policy().write_spec().store_trials(age=age_days).run_check().get_codes() == expected_codes


def test_as_of_sets_the_evaluation_date(project):
    project.write_policy().write_spec().store_trials()
    assert "over 90 days old" in project.run_check("--as-of", get_day(91)).get_findings()[0]["message"]


def test_expiring_evidence_warns_and_blocks_with_expiring_within(project):
    project.write_policy().write_spec().store_trials(age=75)
    assert "evidence_expiring" not in project.run_check().get_codes("warning")
    warnings = project.run_check("--as-of", get_day(1)).get_findings("warning", "evidence_expiring")
    assert get_day(15) in warnings[0]["message"]
    assert project.run_check("--expiring-within", 14).exit_code == 0
    assert project.run_check("--expiring-within", 15).get_codes() == ["evidence_expiring"]
    assert project.store_trials().run_check("--expiring-within", 15).exit_code == 0


@pytest.mark.parametrize(
    ("policy", "spec", "expected_message"),
    [
        ({}, {"system": "Be brief"}, "the prompt changed"),
        ({}, {"messages": [{"role": "user", "content": "hi"}]}, "the prompt changed"),
        ({}, {"params": {"temperature": 1}}, "params changed"),
        ({}, {"tools": [{"name": "look"}]}, "the tools changed"),
        ({}, {"input_template": "Q: {{prompt}}"}, "the input changed"),
        ({"prompt_version": 2}, {}, "prompt_version changed"),
        ({"watch": "src/**"}, {}, "the watched files changed"),
        ({"provider": {"only": ["deepinfra"]}}, {}, "outside the pin"),
    ],
)
def test_changed_request_makes_trials_stale(project, policy, spec, expected_message):
    project.write("src/agent.py", "x = 1")
    result = project.write_policy().write_spec().store_trials().write_policy(**policy).write_spec(**spec).run_check()
    assert result.get_codes() == ["stale_evidence"]
    assert expected_message in result.get_findings()[0]["message"]


def test_only_the_content_of_watched_files_affects_staleness(project):
    project.write("src/agent/main.py", "x = 1\n")
    project.write(".gitignore", "*.log\n")
    project.write_policy(watch=["src/**/*.py", "src/agent"]).write_spec().store_trials().commit()
    project.write("src/agent/main.py", "x = 1\r\n")
    for ignored_path in ("src/agent/run.log", "src/agent/__pycache__/main.pyc", "src/notes.txt"):
        project.write(ignored_path, "x")
    assert project.run_check().exit_code == 0
    project.write("src/deep/er/new.py", "")
    assert project.run_check().get_codes() == ["stale_evidence"]


def test_editing_one_case_invalidates_only_its_trials(project):
    edited_tasks = [{**build_tasks(1)[0], "vars": {"prompt": "new"}}, *build_tasks(30, 1)]
    result = project.write_policy().write_spec().store_trials().write_spec(tasks=edited_tasks).run_check()
    assert result.get_codes() == ["incomplete_evidence"]
    assert result.get_row()["cases"] == 29
    assert "the input changed (t0)" in result.get_findings()[0]["message"]


def test_changed_gold_and_ids_need_no_new_trials(project):
    project.write_policy().write_spec().store_trials(wrong=build_ids(30))
    relabeled_tasks = [{**task, "id": f"new-{task['id']}", "gold": {"queue": "other"}} for task in build_tasks(30)]
    assert project.write_spec(tasks=relabeled_tasks).run_check().exit_code == 0


def test_evidence_on_its_last_valid_day_is_expiring(project):
    project.write_policy().write_spec().store_trials(age=90)
    assert project.run_check("--expiring-within", 0).get_codes() == ["evidence_expiring"]


def test_evidence_from_today_can_be_expiring(project):
    project.write_policy(max_age_days=3).write_spec().store_trials()
    assert project.run_check("--expiring-within", 3).get_codes() == ["evidence_expiring"]


@pytest.mark.parametrize(
    ("pin", "trial_fields", "is_counted"),
    [
        ({"only": ["deepinfra"]}, {"provider": "DeepInfra"}, True),
        ({"only": ["deepinfra"]}, {"provider": "deepinfra/turbo"}, True),
        ({"only": ["deepinfra"]}, {"provider": "Together", "pinned_hosts": ("deepinfra",)}, False),
        ({"only": ["deepinfra"]}, {"pinned_hosts": ("deepinfra/turbo",)}, True),
        ({"only": ["deepinfra"]}, {"pinned_hosts": ("deepinfra", "together")}, False),
        ({"only": ["deepinfra/turbo"]}, {"provider": "DeepInfra"}, False),
        ({"only": ["deepinfra/turbo"]}, {"provider": "deepinfra/turbo"}, True),
        ({"only": ["deepinfra/turbo"]}, {"provider": "DeepInfra", "pinned_hosts": ("deepinfra/turbo",)}, True),
        ({"only": ["google-vertex"]}, {"provider": "Google"}, True),
        ({"order": ["deepinfra"]}, {"provider": "Together"}, True),
        ({"order": ["deepinfra"], "allowFallbacks": False}, {"provider": "Together"}, False),
        ({"order": ["a"], "only": ["a", "b"], "allowFallbacks": False}, {"provider": "b"}, False),
        ({"quantizations": ["fp8"]}, {}, False),
        ({"quantizations": ["fp8"]}, {"pinned_quantizations": ("fp8",)}, True),
        ({"quantizations": ["fp8"]}, {"pinned_quantizations": ("fp8", "int4")}, False),
    ],
)
def test_only_trials_served_within_the_pin_count(project, pin, trial_fields, is_counted):
    project.write_policy(provider=pin).write_spec().store_trials(**trial_fields)
    assert project.run_check().exit_code == int(not is_counted)


def test_pin_does_not_apply_to_an_external_runner(project):
    project.write("agent.py", "")
    project.write_policy(provider={"only": ["a"]}, watch="agent.py").write_spec(runner="external")
    assert project.store_trials().run_check().exit_code == 0


def test_recording_counts_as_one_trial(project):
    result = project.write_policy().write_spec(tasks=build_recorded_tasks()).run_check()
    assert result.get_codes() == ["incomplete_evidence"]
    assert result.get_row()["trials"] == 30
    assert "`k: 1`" in result.get_findings()[0]["remedy"]
    assert project.write_spec(tasks=build_recorded_tasks(), k=1).run_check().exit_code == 0


def test_dated_recording_expires(project):
    project.write_policy().write_spec(tasks=build_recorded_tasks(recorded_at=get_day(-90)), k=1)
    assert project.run_check().exit_code == 0
    assert project.run_check("--as-of", get_day(1)).get_codes() == ["stale_evidence"]


@pytest.mark.parametrize(
    ("policy", "spec"),
    [
        ({}, {"tasks": build_recorded_tasks(model="old")}),
        ({}, {"tasks": build_recorded_tasks(), "baseline": {"model": "old"}}),
        (
            {
                "replaced": [
                    {"model": MODEL, "date": get_day(), "reason": "r"},
                    {"model": "old", "date": get_day(-9), "reason": "r"},
                ]
            },
            {"tasks": build_recorded_tasks()},
        ),
    ],
)
def test_recording_is_not_evidence_for_another_model(project, policy, spec):
    result = project.write_policy(**policy).write_spec(k=1, **spec).run_check()
    assert result.get_codes() == ["no_evidence"]
    assert result.get_row("old")["cases"] == 30


def test_fallback_trajectory_applies_only_to_the_recorded_model(project):
    tasks_without_output = [{**task, "trajectory": [], "model": MODEL} for task in build_tasks(30)]
    project.write_policy(challengers=["other"]).write_spec(graders=GUARDED_SPEC["graders"], tasks=tasks_without_output)
    assert "no `output`" in project.run_check().get_findings()[0]["remedy"]
    result = project.store_trials().store_trials("other").run_check()
    assert result.exit_code == 0
    assert result.get_row("other")["reasons"] == ["missing_trajectory"]


def test_spec_with_tools_has_no_fallback_trajectory(project):
    project.write_policy().write_spec(**GUARDED_SPEC, tasks=build_recorded_tasks(trajectory=[])).store_trials()
    assert project.run_check().get_codes() == ["missing_trajectory"]


def test_recording_does_not_use_the_trajectory_of_another_recording(project):
    project.write("eval/runs.jsonl", json.dumps({"task": "t0", "output": CORRECT}))
    project.write_policy()
    project.write_spec(
        k=1, graders=GUARDED_SPEC["graders"], tasks=build_recorded_tasks(trajectory=[]), recordings="../runs.jsonl"
    )
    assert project.run_check().get_codes() == ["missing_trajectory"]


def test_stored_trial_is_not_a_fallback_trajectory(project):
    project.write_policy().write_spec(k=1, graders=GUARDED_SPEC["graders"], tasks=build_recorded_tasks(model="other"))
    assert "missing_trajectory" in project.store_trials(age=1, trajectory=()).store_trials().run_check().get_codes()


def test_recordings_load_from_files_without_duplicates(project):
    lines = "".join(json.dumps({"task": task["id"], "output": CORRECT, "run": 7}) + "\n" for task in build_tasks(30))
    project.write("eval/runs/a.jsonl", lines * 3)
    project.write("eval/runs/copy.jsonl", lines * 3)
    result = project.write_policy().write_spec(recordings="../runs/*.jsonl").run_check()
    assert result.exit_code == 0
    assert result.get_row()["trials"] == 90
    project.write("eval/runs/b.jsonl", '\n{"task": "t999", "output": "x"}')
    assert "eval/runs/b.jsonl:2: the spec has no task 't999'" in project.run_check().stderr
