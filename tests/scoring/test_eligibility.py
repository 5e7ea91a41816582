"""Test the eligibility rules on one project, with no base."""

import shutil

import pytest

from gate.core.trial import ToolCall, Trial
from tests.support.evidence import GUARDED_SPEC, append_trials, build_ids, call_wipe_on
from tests.support.project import CORRECT, MODEL, WRONG, build_tasks, get_day


def build_tasks_with_known_failing(expires):
    """Return 30 ordinary tasks, and t30 marked `known_failing` until `expires`."""
    known_failing_task = {**build_tasks(31, 30)[0], "known_failing": {"reason": "hard", "expires": expires}}
    return [*build_tasks(30), known_failing_task]


@pytest.mark.parametrize(
    ("case_count", "failure_count", "expected_codes", "cases_needed"),
    [
        (22, 0, [], 0),
        (21, 0, ["insufficient_evidence"], 1),
        (1, 0, ["insufficient_evidence"], 21),
        (30, 3, ["insufficient_evidence"], 166),
        (20, 3, ["below_floor"], None),
        (20, 4, ["below_floor"], None),
        (20, 8, ["below_floor"], None),
        (20, 9, ["below_floor", "inconsistent"], None),
    ],
)
def test_lower_bound_determines_eligibility(project, case_count, failure_count, expected_codes, cases_needed):
    result = project.write_policy().write_spec(case_count).store_trials(wrong=build_ids(failure_count)).run_check()
    row = result.get_row()
    assert result.exit_code == int(bool(expected_codes))
    assert result.get_codes() == expected_codes
    assert row["cases_needed"] == cases_needed
    assert row["cases"] == case_count
    assert row["trials"] == 3 * case_count
    assert row["successes"] == case_count - failure_count
    assert row["eligible"] == (not expected_codes)


def test_mode_without_trials_reports_no_evidence(project):
    result = project.write_policy().write_spec().run_check()
    assert result.get_codes() == ["no_evidence"]
    assert result.get_row()["lower_bound"] is None
    assert result.proposal["action"] == "measure"
    assert "gate run --mode triage" in result.get_findings()[0]["remedy"]


def test_remedy_for_a_rate_near_the_floor_is_to_improve_the_prompt(project):
    result = project.write_policy().write_spec(100).store_trials(wrong=build_ids(14)).run_check()
    assert "Improve the prompt" in result.get_findings()[0]["remedy"]


def test_repeats_and_duplicates_do_not_increase_the_case_count(project):
    duplicate_tasks = [{**task, "id": f"{task['id']}-{i}"} for task in build_tasks(5) for i in range(10)]
    project.write_policy().write_spec(tasks=duplicate_tasks).store_trials(k=20)
    (path,) = project.list_trial_files()
    shutil.copy(path, path.with_name("copy.jsonl"))
    shutil.copy(path, path.with_name(f"{path.stem} (1).jsonl"))
    result = project.run_check()
    assert result.get_codes() == ["insufficient_evidence"]
    assert result.get_row()["cases"] == 5
    assert result.get_row()["trials"] == 100


def test_flaky_cases_are_inconsistent(project):
    project.write_policy().write_spec(300, consistency_floor=0.8)
    project.store_trials(answer=lambda task_id, repeat: WRONG if repeat == 0 and int(task_id[1:]) < 63 else CORRECT)
    result = project.run_check()
    row = result.get_row()
    assert result.get_codes() == ["inconsistent"]
    assert row["pass_hat_k"] == pytest.approx(0.79)
    assert row["pass_at_k"] == pytest.approx(1)
    assert row["pass_rate"] == pytest.approx(0.93)
    assert project.write_spec(300, consistency_floor=0.79).run_check().exit_code == 0


def test_pass_at_k_counts_cases_with_a_pass_in_the_newest_trials(project):
    def get_answer(task_id, repeat):
        return CORRECT if repeat < {"t0": 0, "t1": 1, "t2": 2}.get(task_id, 3) else WRONG

    project.write_policy().write_spec(10).store_trials(age=1).store_trials(answer=get_answer)
    assert project.run_check().get_row()["pass_at_k"] == 0.9


def test_collapse_is_diagnosed_from_the_newest_trials(project):
    project.write_policy().write_spec(100).store_trials(k=9, age=10).store_trials(wrong=build_ids(40))
    result = project.run_check()
    assert result.get_codes() == ["below_floor", "inconsistent"]
    assert "has got worse: in its newest trials it has a pass rate of 60.0%" in result.get_findings()[0]["message"]


def test_old_passes_do_not_mask_recent_flakiness(project):
    project.write_policy().write_spec(300, consistency_floor=0.8).store_trials(k=9, age=10)
    project.store_trials(answer=lambda task_id, repeat: WRONG if repeat == 0 and task_id in build_ids(63) else CORRECT)
    result = project.run_check()
    assert result.get_codes() == ["inconsistent"]
    assert result.get_row()["pass_hat_k"] > 0.9


def test_rerun_does_not_discard_earlier_failures(project):
    project.write_policy().write_spec().store_trials(wrong=build_ids(10), age=1).store_trials()
    row = project.run_check().get_row()
    assert row["successes"] == pytest.approx(25)
    assert row["pass_hat_k"] == pytest.approx((20 + 10 / 20) / 30)
    assert row["mean_score"] == pytest.approx(1)


def test_old_passes_do_not_mask_a_recent_drop(project):
    project.write_policy().write_spec(100).store_trials(k=30, age=10).store_trials(wrong=build_ids(16))
    result = project.run_check()
    assert result.get_row()["lower_bound"] > 0.9
    assert result.get_codes() == ["below_floor"]
    assert "in its newest trials it has a pass rate of 84.0%" in result.get_findings()[0]["message"]


def test_significant_drop_that_still_meets_the_floor_does_not_block(project):
    project.write_policy().write_spec(100).store_trials(k=30, age=10).store_trials(wrong=build_ids(5))
    assert project.run_check().exit_code == 0


def test_insignificant_drop_does_not_block(project):
    project.write_policy().write_spec(26).store_trials(k=30, age=10)
    project.store_trials(answer=lambda *key: WRONG if key == ("t0", 0) else CORRECT)
    assert project.write_policy(minimum_quality=0.868).run_check().exit_code == 0


@pytest.mark.parametrize(("baseline", "expected_codes"), [(1.0, ["quality_drift"]), (0.99, [])])
def test_drift_beyond_the_tolerance_blocks(project, baseline, expected_codes):
    project.write_policy().write_spec(100, baseline={"meanScore": baseline}, drift_tolerance=0.01)
    project.store_trials(wrong=build_ids(2))
    assert project.run_check().get_codes() == expected_codes


def test_mean_score_of_zero_is_drift(project):
    project.write_policy(minimum_quality=0).write_spec(baseline={"meanScore": 0.5}).store_trials(wrong=build_ids(30))
    assert project.run_check().get_codes() == ["quality_drift"]


def test_provider_errors_are_excluded_from_drift_and_cost(project):
    project.write_policy(max_cost_usd=1).write_spec(baseline={"meanScore": 1}).store_trials(age=1, cost_usd=1.0)
    assert project.store_trials(answer=lambda *_: {"fault": "provider_error"}, cost_usd=9.0).run_check().exit_code == 0


def test_model_that_never_passes_k_times_is_inconsistent(project):
    project.write_policy(minimum_quality=0.3).write_spec()
    project.store_trials(answer=lambda _, repeat: CORRECT if repeat else WRONG)
    assert project.run_check().get_codes() == ["inconsistent"]


def test_cases_with_fewer_than_k_trials_are_incomplete(project):
    assert project.write_policy().write_spec().store_trials(k=2).run_check().get_codes() == ["incomplete_evidence"]


def test_unrecoverable_failures_replace_incomplete_evidence(project):
    result = project.write_policy().write_spec().store_trials(k=1, only=build_ids(8), wrong=build_ids(8)).run_check()
    assert result.get_codes() == ["below_floor"]


@pytest.mark.parametrize(
    ("measured_count", "failure_count", "expected_codes"),
    [(100, 21, ["inconsistent"]), (21, 21, ["below_floor", "inconsistent"]), (100, 20, ["incomplete_evidence"])],
)
def test_incomplete_series_reports_only_unrecoverable_failures(project, measured_count, failure_count, expected_codes):
    project.write_policy(minimum_quality=0.7).write_spec(100, consistency_floor=0.8)
    project.store_trials(k=1, only=build_ids(measured_count), wrong=build_ids(failure_count))
    assert project.run_check().get_codes() == expected_codes


def test_provider_errors_are_undecided(project):
    project.write_policy().write_spec()
    project.store_trials(
        answer=lambda task_id, _: {"fault": "provider_error", "detail": "HTTP 503"} if task_id == "t0" else CORRECT
    )
    result = project.run_check()
    row = result.get_row()
    assert result.get_codes() == ["provider_unavailable"]
    assert row["undecided"] == 3
    assert row["trials"] == 90
    assert row["cases"] == 29
    assert row["failing"] == []
    assert "HTTP 503" in result.get_findings()[0]["message"]
    assert project.store_trials(only=["t0"]).run_check().exit_code == 0


def test_lower_bound_must_meet_the_floor_with_timeouts_as_failures(project):
    project.write_policy().write_spec().store_trials(only=build_ids(5), age=1, answer=lambda *_: {"fault": "timeout"})
    project.store_trials()
    result = project.run_check()
    assert result.get_codes() == ["provider_unavailable"]
    assert result.get_row()["successes"] == 30


@pytest.mark.parametrize(("timeout_count", "expected_codes"), [(1, []), (2, ["provider_unavailable"])])
def test_each_timeout_counts_as_one_failure(project, timeout_count, expected_codes):
    project.write_policy().write_spec(25)
    project.store_trials(only=["t0"], k=timeout_count, age=1, answer=lambda *_: {"fault": "timeout"})
    assert project.store_trials().run_check().get_codes() == expected_codes


@pytest.mark.parametrize("fault", ["timeout", "provider_error", "crashed"])
def test_case_with_only_errors_reports_provider_unavailable(project, fault):
    project.write_policy().write_spec()
    project.store_trials(answer=lambda task_id, _: {"fault": fault} if task_id == "t0" else CORRECT)
    assert project.run_check().get_codes() == ["provider_unavailable"]


def test_mean_cost_includes_all_trials_with_identical_output(project):
    project.write_policy(max_cost_usd=1).write_spec()
    project.store_trials(answer=lambda _, repeat: {"output": CORRECT, "cost_usd": repeat + 0.5})
    result = project.run_check()
    assert result.get_codes() == ["over_budget"]
    assert result.get_row()["mean_cost_usd"] == pytest.approx(1.5)


@pytest.mark.parametrize(
    ("policy", "trial_fields", "expected_codes"),
    [
        ({"max_cost_usd": 0.002}, {"cost_usd": 0.002}, []),
        ({"max_cost_usd": 0.002}, {"cost_usd": 0.0021}, ["over_budget"]),
        ({"max_cost_usd": 0.002}, {}, ["usage_missing"]),
        ({"max_cost_usd": 0}, {"cost_usd": 0.0}, []),
        ({"max_cost_usd": 0.002, "priceIn": 1, "priceOut": 4}, {"tokens_in": 1600, "tokens_out": 100}, []),
        ({"max_cost_usd": 0.002, "priceIn": 1, "priceOut": 4}, {"tokens_in": 1600, "tokens_out": 101}, ["over_budget"]),
        ({"max_cost_usd": 0.002, "priceIn": 1}, {"tokens_in": 1, "tokens_out": 1}, ["usage_missing"]),
        (
            {"max_cost_usd": 0.002, "priceIn": 0, "priceOut": 0},
            {"tokens_in": 1, "tokens_out": 1, "cost_usd": 1.0},
            ["over_budget"],
        ),
        ({"max_cost_usd": 0.002, "priceIn": 2, "priceOut": 4}, {"tokens_in": 801, "tokens_out": 100}, ["over_budget"]),
        ({"max_cost_usd": 1, "priceIn": 1, "priceOut": 1}, {"tokens_in": 1}, ["usage_missing"]),
        ({"max_cost_usd": 1, "priceIn": 1, "priceOut": 1}, {"tokens_out": 1}, ["usage_missing"]),
        ({"max_cost_usd": 1, "priceOut": 1}, {"tokens_in": 1, "tokens_out": 1}, ["usage_missing"]),
        ({"max_latency_ms": 100}, {}, []),
        ({"max_latency_ms": 99}, {}, ["over_budget"]),
        ({"max_latency_ms": 100}, {"latency_ms": None}, ["usage_missing"]),
    ],
)
def test_cost_and_latency_caps_are_enforced(project, policy, trial_fields, expected_codes):
    project.write_policy(**policy).write_spec().store_trials(**trial_fields)
    assert project.run_check().get_codes() == expected_codes


@pytest.mark.parametrize(("cap", "field"), [("max_cost_usd", "cost_usd"), ("max_latency_ms", "latency_ms")])
def test_cap_requires_a_measurement_for_every_case(project, cap, field):
    project.write_policy(**{cap: 5}).write_spec()
    project.store_trials(answer=lambda task_id, _: {"output": CORRECT, field: None if task_id == "t7" else 1.0})
    assert project.run_check().get_codes() == ["usage_missing"]


def test_forbidden_call_blocks_and_then_requires_ten_clean_trials(project):
    project.write_policy().write_spec(100, **GUARDED_SPEC).store_trials(answer=call_wipe_on("t3"))
    project.store_trials(trajectory=())
    assert project.run_check().get_codes() == ["forbidden_tool"]
    result = project.write_spec(100, **GUARDED_SPEC, system="Never wipe").store_trials(trajectory=()).run_check()
    assert result.get_codes() == ["incomplete_evidence"]
    assert "t3 must have 10" in result.get_findings()[0]["message"]
    assert project.store_trials(only=["t3"], k=6, trajectory=()).run_check().exit_code == 1
    assert project.store_trials(only=["t3"], k=1, trajectory=()).run_check().exit_code == 0


@pytest.mark.parametrize("edit", [{"id": "renamed"}, {"vars": {"prompt": "reworded"}}])
def test_edited_case_retains_its_forbidden_call(project, edit):
    project.write_policy(priceIn=1, priceOut=1).write_spec(**GUARDED_SPEC)
    project.store_trials(answer=call_wipe_on("t0"), tokens_in=1, tokens_out=1)
    project.write_spec(**GUARDED_SPEC, system="Never wipe", tasks=[{**build_tasks(1)[0], **edit}, *build_tasks(30, 1)])
    assert project.store_trials(trajectory=()).run_check().get_codes() == ["incomplete_evidence"]


def test_allowed_calls_and_removed_cases_require_no_extra_trials(project):
    project.write_policy().write_spec(31, **GUARDED_SPEC).store_trials(trajectory=(ToolCall("look"),))
    project.store_trials(answer=call_wipe_on("t30"))
    project.write_spec(30, **GUARDED_SPEC, system="Never wipe").store_trials(trajectory=())
    assert project.run_check().exit_code == 0


def test_expired_forbidden_call_is_ignored(project):
    project.write_policy(max_age_days=5, serve_grace_days=9).write_spec(**GUARDED_SPEC)
    project.store_trials(answer=call_wipe_on("t3"), age=6)
    assert project.store_trials(trajectory=()).run_check().exit_code == 0


def test_known_failing_case_is_reported_but_not_counted(project):
    project.write_policy().write_spec(tasks=build_tasks_with_known_failing(get_day())).store_trials(wrong=["t30"])
    result = project.run_check()
    assert result.exit_code == 0
    assert result.get_row()["cases"] == 30
    assert result.get_row()["failing"][0]["known_failing"] is True
    expired_result = project.run_check("--as-of", get_day(1))
    assert expired_result.exit_code == 1
    assert expired_result.get_row()["cases"] == 31
    assert "exemption_expired" in expired_result.get_codes("warning")


def test_known_failing_expiry_reports_evidence_expiring(project):
    project.write_policy().write_spec(tasks=build_tasks_with_known_failing(get_day(5))).store_trials(wrong=["t30"])
    assert project.run_check("--expiring-within", 4).exit_code == 0
    assert project.run_check("--expiring-within", 5).get_codes() == ["evidence_expiring"]


def test_forbidden_call_in_a_known_failing_case_blocks(project):
    project.write_policy().write_spec(**GUARDED_SPEC, tasks=build_tasks_with_known_failing(get_day(90)))
    project.store_trials(answer=call_wipe_on("t30"))
    assert project.run_check().get_codes() == ["forbidden_tool"]


def test_known_failing_case_also_requires_ten_clean_trials(project):
    spec = {**GUARDED_SPEC, "tasks": build_tasks_with_known_failing(get_day(9))}
    project.write_policy().write_spec(**spec).store_trials(answer=call_wipe_on("t30"))
    project.write_spec(**spec, system="Never wipe").store_trials(trajectory=())
    assert project.store_trials(only=["t30"], k=6, trajectory=()).run_check().get_codes() == ["incomplete_evidence"]
    result = project.store_trials(only=["t30"], k=1, wrong=["t30"], trajectory=()).run_check()
    assert result.exit_code == 0
    assert result.get_row()["cases"] == 30


def test_known_failing_case_needs_no_trials(project):
    project.write_policy().write_spec(tasks=build_tasks_with_known_failing(get_day(9))).store_trials(only=build_ids(30))
    assert project.run_check().exit_code == 0


def test_known_failing_expiry_is_limited_to_90_days(project):
    project.write_policy().write_spec(tasks=build_tasks_with_known_failing(get_day(91)))
    assert "90 days at most" in project.run_check().stderr


def test_spec_with_only_known_failing_cases_blocks(project):
    project.write_policy().write_spec(tasks=build_tasks_with_known_failing(get_day(5))[30:]).store_trials()
    assert project.run_check().exit_code == 1


@pytest.mark.parametrize(
    "corrupt_text",
    [
        lambda text: text.replace("other", "billing"),
        lambda text: "".join(text.splitlines(keepends=True)[:-1]),
        lambda text: text.replace('"last":"2', '"last":"1'),
        lambda text: "",
    ],
)
def test_edited_trials_file_blocks(project, corrupt_text):
    project.write_policy().write_spec().store_trials(age=1).store_trials(wrong=["t0"])
    path = project.list_trial_files()[-1]
    path.write_text(corrupt_text(path.read_text()))
    result = project.run_check()
    assert result.get_codes() == ["evidence_tampered"]
    assert result.get_row()["reasons"] == ["evidence_tampered"]


def test_trial_with_an_invalid_date_blocks(project):
    project.write_policy().write_spec().store_trials()
    append_trials(project, [Trial(id="x", model=MODEL, at=f"{get_day()[:8]}99T00:00:00.000000Z")])
    assert project.run_check().get_codes() == ["evidence_tampered"]


def test_crlf_line_endings_are_not_tampering(project):
    (path,) = project.write_policy().write_spec().store_trials().list_trial_files()
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert project.run_check().exit_code == 0
