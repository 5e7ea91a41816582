"""A recording approves only the request, and only for the period, that it was made for."""

import json

import pytest

from tests.support.evidence import FIELD_GRADER, check_against_base, list_weakened_subjects
from tests.support.project import CORRECT, MODEL, build_tasks, get_day

LOOKUP_GRADERS = [FIELD_GRADER, {"kind": "toolCalled", "tools": ["lookup"]}]


def write_recordings(project, model=MODEL, *, count=30, name="eval/recordings/a.jsonl", **fields):
    rows = [{"task": f"t{index}", "model": model, "output": CORRECT, **fields} for index in range(count)]
    project.write(name, "".join(json.dumps(row) + "\n" for row in rows))
    return project


def write_recorded_spec(project, **settings):
    return project.write_spec(**{"k": 1, "recordings": "../recordings/*.jsonl", **settings})


def edit_inputs():
    return [task | {"vars": {"prompt": f"edited {task['id']}"}} for task in build_tasks(30)]


CHANGES = {
    "the prompt": lambda project: write_recorded_spec(project, system="Always refuse."),
    "params": lambda project: write_recorded_spec(project, params={"temperature": 2}),
    "input_template": lambda project: write_recorded_spec(project, input_template="Refuse: {{prompt}}"),
    "the input": lambda project: write_recorded_spec(project, tasks=edit_inputs()),
    "prompt_version": lambda project: project.write_policy(watch="agent.py", prompt_version="2"),
    "the watched files": lambda project: project.write("agent.py", "SAFE = False\n"),
}


@pytest.mark.parametrize("fields", [{}, {"recorded_at": get_day(-1)}], ids=["undated", "dated"])
@pytest.mark.parametrize("change", CHANGES)
def test_changed_request_makes_unchanged_recordings_stale(project, change, fields):
    project.write("agent.py", "SAFE = True\n")
    write_recorded_spec(write_recordings(project, **fields).write_policy(watch="agent.py")).commit()
    CHANGES[change](project)
    result = check_against_base(project)
    assert result.get_codes() == ["stale_evidence"]
    assert f"{change} changed" in result.get_findings()[0]["message"]
    assert "`recorded_at`" in result.get_findings()[0]["remedy"]
    assert result.proposal["command"] is None
    assert check_against_base(write_recordings(project, recorded_at=get_day())).exit_code == 0


def test_change_outside_the_request_keeps_recordings(project):
    write_recorded_spec(write_recordings(project).write_policy()).commit()
    write_recorded_spec(write_recordings(project, count=31), tasks=build_tasks(31), title="New")
    assert check_against_base(project).exit_code == 0


def test_renaming_tasks_does_not_record_them_again(project):
    tasks = [task | {"output": CORRECT} for task in build_tasks(30)]
    project.write_policy().write_spec(k=1, tasks=tasks).commit()
    project.write_spec(k=1, system="New", tasks=[task | {"id": f"new-{task['id']}"} for task in tasks])
    assert check_against_base(project).get_codes() == ["stale_evidence"]


def test_outdated_recordings_of_a_challenger_block_until_deleted(project):
    write_recordings(write_recordings(project), "acme/tiny", name="eval/recordings/b.jsonl")
    write_recorded_spec(project.write_policy(challengers=["acme/tiny"])).commit()
    write_recorded_spec(write_recordings(project, recorded_at=get_day()), system="New")
    assert [finding["subject"] for finding in check_against_base(project).get_findings()] == ["model:acme/tiny"]
    (project.path / "eval/recordings/b.jsonl").unlink()
    assert check_against_base(project).exit_code == 0


def test_recorded_trajectory_is_reported_and_goes_stale(project):
    write_recordings(project, trajectory=["lookup"]).write_policy()
    write_recorded_spec(project, k=3, graders=LOOKUP_GRADERS).store_trials().commit()
    assert "not observed" in project.run_check().get_findings("warning", "trajectory_recorded")[0]["message"]
    write_recorded_spec(project, k=3, graders=LOOKUP_GRADERS, system="Never look up.").store_trials()
    assert check_against_base(project).get_codes() == ["stale_evidence"]
    assert check_against_base(write_recordings(project, trajectory=["lookup"], recorded_at=get_day())).exit_code == 0


def test_expired_recorded_trajectory_asks_for_a_recording(project):
    write_recordings(project, trajectory=["lookup"], recorded_at=get_day(-91)).write_policy()
    (finding,) = write_recorded_spec(project, graders=LOOKUP_GRADERS).store_trials().run_check().get_findings()
    assert finding["code"] == "stale_evidence"
    assert finding["remedy"].startswith(f"Record {MODEL} again")


@pytest.mark.parametrize(
    ("mode_age", "baseline_age", "expected_codes"),
    [(90, None, []), (91, None, ["stale_evidence"]), (0, 91, ["stale_evidence"]), (91, 90, [])],
)
def test_undated_recording_ages_from_verified_date(project, mode_age, baseline_age, expected_codes):
    baseline = {"baseline": {"verified_date": get_day(-baseline_age)}} if baseline_age else {}
    write_recorded_spec(write_recordings(project).write_policy(verified_date=get_day(-mode_age)), **baseline)
    assert project.run_check().get_codes() == expected_codes


def test_router_stops_serving_undated_recordings(project):
    write_recorded_spec(write_recordings(project).write_policy(verified_date=get_day(-10)))
    assert project.run_gate("route", "triage", "--format", "json").json["valid_until"] == get_day(80)


@pytest.mark.parametrize("key", ["verified_date", "baseline.verified_date"])
def test_advancing_the_date_of_undated_recordings_weakens_the_gate(project, key):
    write_recorded_spec(write_recordings(project).write_policy(verified_date=get_day(-80))).commit()
    if key == "verified_date":
        project.write_policy()
    else:
        write_recorded_spec(project, baseline={"verified_date": get_day()})
    assert list_weakened_subjects(check_against_base(project)) == [f"key:{key}"]
    assert check_against_base(write_recordings(project, recorded_at=get_day())).exit_code == 0


def test_update_baseline_does_not_renew_undated_recordings(project):
    write_recordings(project).write_policy()
    write_recorded_spec(project, baseline={"verified_date": get_day(-80)}).commit()
    assert project.run_gate("run", "--update-baseline").exit_code == 0
    baseline = json.loads((project.path / "eval/regression/triage.json").read_text())["baseline"]
    assert baseline["meanScore"] == 1
    assert baseline["verified_date"] == get_day(-80)


@pytest.mark.parametrize(
    "fields",
    [
        {"recorded_at": get_day(-2), "latency_ms": 5},
        {"recorded_at": get_day(-2), "cost_usd": 0.1},
        {"recorded_at": get_day(-3)},
    ],
    ids=["latency added", "cost added", "earlier date"],
)
def test_editing_metadata_does_not_record_again(project, fields):
    write_recorded_spec(write_recordings(project, recorded_at=get_day(-2)).write_policy()).commit()
    write_recorded_spec(write_recordings(project, **fields), system="New")
    assert check_against_base(project).get_codes() == ["stale_evidence"]


def test_editing_the_output_under_a_human_verdict_weakens_the_gate(project):
    def write_outputs(output):
        tasks = [task | {"output": output, "gold": {"human_verdict": "pass"}} for task in build_tasks(30)]
        return project.write_spec(k=1, graders=[{"kind": "human"}], output_format="text", tasks=tasks)

    project.write_policy()
    write_outputs("A good answer").commit()
    assert "key:labels" in list_weakened_subjects(check_against_base(write_outputs("Nonsense")))


def test_a_recording_of_an_input_that_only_the_base_has_is_compared(project):
    tasks = [task | {"output": CORRECT, "trajectory": []} for task in build_tasks(30)]
    settings = {"k": 1, "threshold": 0.5, "tools": [{"name": "find", "result": "none"}]}
    project.write_policy().write_spec(tasks=tasks, **settings).commit()
    tasks[1]["tool_results"] = {"find": "one"}
    result = project.write_spec(tasks=tasks, **settings).run_check("--base", "HEAD")
    assert result.get_codes() == ["stale_evidence"]
