"""Test imported results, which can approve a mode that has no spec, but can only block a mode that has one."""

import json
from datetime import timedelta

import pytest

from gate.core.trial import Trial, get_timestamp, get_today
from gate.workspace import Workspace
from tests.support.evidence import SWAP, append_trials, check_against_base, store_imported
from tests.support.project import MODE, MODEL, get_day


@pytest.mark.parametrize(
    ("verdicts", "expected_codes", "case_count", "successes", "successes_max"),
    [
        ("P" * 22, [], 22, 22, 22),
        ("P" * 21, ["insufficient_evidence"], 21, 21, 21),
        ("P" * 17 + "FFF", ["below_floor"], 20, 17, 17),
        ("P" * 30 + "U", ["incomplete_evidence"], 30, 30, 30),
        ("P" * 40 + "U", [], 40, 40, 40),
        ("UUU", ["incomplete_evidence"], 0, 0, 0),
        ("P" * 30 + "?", ["insufficient_evidence"], 31, 30, 31),
        ("P" * 40 + "?", [], 41, 40, 41),
    ],
)
@pytest.mark.parametrize("has_case_ids", [True, False])
def test_one_decided_trial_per_case_is_sufficient(
    project, verdicts, expected_codes, case_count, successes, successes_max, has_case_ids
):
    result = store_imported(project.write_policy(), verdicts, has_case_ids=has_case_ids).run_check()
    assert result.get_codes() == expected_codes
    row = result.get_row()
    assert row["cases"] == case_count
    assert row["successes"] == successes
    assert row["successes_max"] == successes_max
    assert ("ambiguous_import" in result.get_codes("warning")) == (successes_max > successes)


def test_mode_without_imports_reports_no_evidence(project):
    result = project.write_policy().run_check()
    assert result.get_codes() == ["no_evidence"]
    assert result.get_row()["source"] == "none"
    assert result.get_row()["cases"] == 0


@pytest.mark.parametrize("has_case_ids", [True, False])
def test_repeated_invocations_do_not_increase_the_case_count(project, has_case_ids):
    project.write_policy()
    for verdicts in ("P" * 20, "P" * 20, "P" * 14 + "F" * 6):
        store_imported(project, verdicts, has_case_ids=has_case_ids)
    row = project.run_check().get_row()
    assert row["cases"] == 20
    assert row["successes"] == pytest.approx(18)
    assert row["trials"] == 60


@pytest.mark.parametrize(("case_cap", "case_count"), [(10, 10), (99, 30), (None, 30)])
def test_case_cap_limits_the_case_count_of_unnamed_records(project, case_cap, case_count):
    store_imported(project.write_policy(), "P" * 5, has_case_ids=False, case_cap=5)
    row = store_imported(project, "P" * 30, has_case_ids=False, case_cap=case_cap).run_check().get_row()
    assert row["cases"] == case_count
    assert row["successes"] == case_count


@pytest.mark.parametrize(("rerun_verdicts", "successes"), [("P" * 10, 15), ("F" * 10, 11.25), ("U", 15)])
def test_smaller_unnamed_rerun_can_only_lower_the_pass_rate(project, rerun_verdicts, successes):
    store_imported(project.write_policy(), "PF" * 15, has_case_ids=False)
    row = store_imported(project, rerun_verdicts, has_case_ids=False).run_check().get_row()
    assert row["cases"] == 30
    assert row["successes"] == successes


@pytest.mark.parametrize(
    ("unnamed_verdicts", "case_count", "successes", "successes_max"),
    [
        ("P" * 5, 20, 20, 20),
        ("P" * 20, 20, 20, 20),
        ("P" * 21, 21, 21, 21),
        ("P" * 30, 30, 30, 30),
        ("P" * 5 + "FF", 22, 20, 20),
        ("P" * 25 + "FF???", 30, 25, 28),
        ("FF", 22, 20, 20),
        ("UU", 20, 20, 20),
    ],
)
def test_unnamed_passes_may_duplicate_named_cases(project, unnamed_verdicts, case_count, successes, successes_max):
    project.write_policy()
    store_imported(project, "P" * 20)
    store_imported(project, unnamed_verdicts, has_case_ids=False)
    row = project.run_check().get_row()
    assert row["cases"] == case_count
    assert row["successes"] == pytest.approx(successes)
    assert row["successes_max"] == pytest.approx(successes_max)


@pytest.mark.parametrize(("error_count", "expected_codes"), [(1, []), (2, ["incomplete_evidence"])])
def test_unnamed_errors_are_counted_with_named_cases(project, error_count, expected_codes):
    project.write_policy()
    store_imported(project, "P" * 20)
    store_imported(project, "P" * 40 + "U" * error_count, has_case_ids=False)
    assert project.run_check().get_codes() == expected_codes


@pytest.mark.parametrize("fields", [{}, {"invocation": None}, {"has_case_ids": False}])
@pytest.mark.parametrize(("failing_run_age", "expected_codes"), [(0, ["below_floor"]), (9, [])])
def test_old_imports_do_not_mask_a_recent_drop(project, fields, failing_run_age, expected_codes):
    # `fields` omits the invocation or the case ids, never both: such records would form a single run.
    store_imported(project.write_policy(), "F" * 16 + "P" * 84, age=failing_run_age, **fields)
    for age_days in (1, 2, 3):
        store_imported(project, "P" * 100, age=age_days, **fields)
    assert project.run_check().get_codes() == expected_codes


def test_drop_in_unnamed_records_that_still_meets_the_floor_does_not_block(project):
    store_imported(project.write_policy(), "P" * 1000, has_case_ids=False, age=1, case_cap=100)
    assert store_imported(project, "F" * 6 + "P" * 94, has_case_ids=False).run_check().exit_code == 0


def test_invocation_with_only_errors_counts_regardless_of_the_selected_rate(project):
    project.write_policy()
    store_imported(project, "F" + "P" * 49, has_case_ids=False)
    store_imported(project, "PP", has_case_ids=False)
    assert project.run_check().exit_code == 0
    assert store_imported(project, "U" * 5, has_case_ids=False).run_check().get_codes() == ["incomplete_evidence"]


def test_only_whole_unnamed_passes_are_deduplicated_against_named_cases(project):
    project.write_policy()
    store_imported(project, "P" * 20)
    store_imported(project, "PPPF", has_case_ids=False)
    store_imported(project, "PPFF", has_case_ids=False)
    row = project.run_check().get_row()
    assert row["cases"] == 22
    assert row["successes"] == 20.5


def test_record_without_a_verdict_is_undecided(project):
    project.write_policy()
    append_trials(project, [Trial(id="1", model=MODEL, at=get_timestamp(), source="tool:suite", case="t0")])
    row = project.run_check().get_row()
    assert row["cases"] == 0
    assert row["undecided"] == 1


@pytest.mark.parametrize(
    ("age_days", "verdict", "expected_codes"), [(1, "fail", []), (1, "pass", ["evidence_removed"]), (91, "pass", [])]
)
def test_unexpired_result_may_change_its_date_but_not_its_verdict(project, age_days, verdict, expected_codes):
    fields = {"id": "1", "model": MODEL, "source": "tool:suite", "case": "extra"}
    project.write_policy()
    append_trials(project, [Trial(**fields, at=get_timestamp(get_today() - timedelta(age_days)), verdict="fail")])
    (path,) = project.list_trial_files()
    store_imported(project, "P" * 100).commit()
    path.unlink()
    append_trials(project, [Trial(**fields, at=get_timestamp(), verdict=verdict)])
    assert check_against_base(project).get_codes() == expected_codes


def test_newest_invocation_includes_all_its_records_regardless_of_timestamps(project):
    project.write_policy()
    for age_days in range(3, 12):
        store_imported(project, "P" * 100, age=age_days)
    store_imported(project, "F" * 40 + "P" * 60, age=2, invocation="last")
    assert store_imported(project, "P" * 100, age=1, invocation="last").run_check().get_codes() == ["below_floor"]


def test_series_are_never_pooled(project):
    project.write_policy()
    store_imported(project, "P" * 15, source="a:x")
    store_imported(project, "P" * 20, source="b:x", has_case_ids=False)
    result = project.run_check()
    assert result.get_codes() == ["insufficient_evidence"]
    row = result.get_row()
    assert row["source"] == "b:x"
    assert row["cases"] == 20
    assert row["deciding"] is True


@pytest.mark.parametrize(
    ("deciding_verdicts", "other_verdicts", "expected_codes"),
    [
        ("P" * 31, "P" * 27 + "FFF", []),
        ("P" * 28 + "FFF", "P" * 30, ["insufficient_evidence"]),
        ("P" * 27 + "FFF", "P" * 30, ["insufficient_evidence"]),
        ("P" * 98 + "FF", "P" * 100, []),
        ("P" * 30, "P" * 10 + "?" * 20, []),
    ],
)
@pytest.mark.parametrize("source", ["a:first", "z:last"])
def test_deciding_series_is_the_largest_then_the_unambiguous_then_the_weakest(
    project, deciding_verdicts, other_verdicts, expected_codes, source
):
    project.write_policy()
    store_imported(project, deciding_verdicts, source=source)
    store_imported(project, other_verdicts, source="m:other")
    result = project.run_check()
    assert result.get_codes() == expected_codes
    assert result.get_row()["source"] == source


@pytest.mark.parametrize("source", ["a:first", "z:last"])
def test_ineligible_series_decides_among_series_of_equal_size(project, source):
    store_imported(project.write_policy(max_cost_usd=1), "P" * 100, source=source, cost_usd=2.0)
    store_imported(project, "P" * 99 + "F", source="m:other", cost_usd=1.0)
    assert project.run_check().get_codes() == ["over_budget"]


@pytest.mark.parametrize(
    ("verdicts", "age_days", "expected_codes"),
    [
        ("P" * 21 + "F" * 9, 0, ["contradicted"]),
        ("P" * 22 + "F" * 8, 0, []),
        ("P" * 21 + "?" + "F" * 8, 0, []),
        ("P" + "U" * 29, 0, []),
        ("U" * 30, 0, []),
        ("F" * 30, 91, []),
    ],
)
@pytest.mark.parametrize("has_spec", [True, False])
def test_series_with_an_upper_bound_below_the_floor_reports_contradicted(
    project, verdicts, age_days, expected_codes, has_spec
):
    project.write_policy()
    if has_spec:
        project.write_spec().store_trials()
    else:
        store_imported(project, "P" * 40, source="large:x")
    result = store_imported(project, verdicts, age=age_days).run_check()
    assert result.get_codes() == expected_codes
    assert result.get_row()["eligible"] == (not expected_codes)


def test_contradicted_is_reported_with_other_blockers(project):
    project.write_policy().write_spec(10).store_trials()
    store_imported(project, "F" * 30)
    assert project.run_check().get_codes() == ["contradicted", "insufficient_evidence"]


def test_imports_never_approve_a_mode_with_a_spec(project):
    result = store_imported(project.write_policy().write_spec(), "P" * 100).run_check()
    assert result.get_codes() == ["no_evidence"]
    assert result.get_row(source="tool")["eligible"] is False


def test_trials_of_a_deleted_spec_are_not_imported_evidence(project):
    project.write_policy().write_spec().store_trials()
    (project.path / f"eval/regression/{MODE}.json").unlink()
    assert project.run_check().get_codes() == ["no_evidence"]


@pytest.mark.parametrize(
    ("policy", "fields", "expected_message"),
    [
        ({}, {"age": 90}, None),
        ({}, {"age": 91}, "over 90 days old"),
        ({}, {"age": -1}, "dated after"),
        ({}, {"prompt_version": "v1"}, None),
        ({"prompt_version": "v2"}, {"prompt_version": "v2"}, None),
        ({"prompt_version": "v2"}, {"prompt_version": "v1"}, "prompt_version changed"),
        ({"prompt_version": "v2"}, {}, "prompt_version changed"),
        ({"provider": {"only": ["a"]}}, {}, None),
        ({"provider": {"only": ["a"]}}, {"provider": "a"}, None),
        ({"provider": {"only": ["a"]}}, {"provider": "b"}, "outside the pin"),
        ({}, {"provider": "b"}, None),
    ],
)
def test_only_current_results_count(project, policy, fields, expected_message):
    findings = store_imported(project.write_policy(**policy), "P" * 30, **fields).run_check().get_findings()
    assert [finding["code"] for finding in findings] == (["stale_evidence"] if expected_message else [])
    for finding in findings:
        assert expected_message in finding["message"]


def test_changed_watched_file_makes_results_stale(project):
    project.write("agent.py", "x = 1")
    with Workspace(project.write_policy(watch="agent.py").path) as workspace:
        store_imported(project, "P" * 30, setup=workspace.project.modes[MODE].watch_hash)
    assert project.run_check().exit_code == 0
    project.write("agent.py", "x = 2")
    assert project.run_check().get_codes() == ["stale_evidence"]


@pytest.mark.parametrize(
    ("policy", "fields", "expected_codes"),
    [
        ({"max_cost_usd": 1}, {"cost_usd": 1.0}, []),
        ({"max_cost_usd": 1}, {"cost_usd": 1.1}, ["over_budget"]),
        ({"max_cost_usd": 1}, {}, ["usage_missing"]),
        ({"max_cost_usd": 1, "priceIn": 1, "priceOut": 1}, {"tokens_in": 5, "tokens_out": 5}, []),
        ({"max_latency_ms": 9}, {"latency_ms": 9.0}, []),
        ({"max_latency_ms": 9}, {"latency_ms": 9.1}, ["over_budget"]),
    ],
)
def test_cost_and_latency_caps_apply_to_imports(project, policy, fields, expected_codes):
    project.write_policy(**policy)
    store_imported(project, "P" * 30, **fields)
    assert project.run_check().get_codes() == expected_codes


@pytest.mark.parametrize(
    ("expired_verdicts", "current_verdicts", "inherited_codes"),
    [
        ("P" * 30, "", ["stale_evidence"]),
        ("P" * 30, "P" * 5, ["insufficient_evidence"]),
        ("P" * 10, "", []),
        ("P" * 10, "P" * 5, []),
        ("P" * 100, "F", []),
    ],
)
def test_expired_imports_are_inherited_only_if_they_were_sufficient(
    project, expired_verdicts, current_verdicts, inherited_codes
):
    store_imported(project.write_policy(), expired_verdicts, age=91)
    if current_verdicts:
        store_imported(project, current_verdicts)
    project.commit()
    result = check_against_base(project)
    assert result.exit_code == int(not inherited_codes)
    assert result.get_codes("inherited") == inherited_codes


def test_expiring_imports_warn_and_block_with_expiring_within(project):
    store_imported(project.write_policy(), "P" * 30, age=80)
    assert get_day(10) in project.run_check().get_findings("warning", "evidence_expiring")[0]["message"]
    assert project.run_check("--expiring-within", 10).get_codes() == ["evidence_expiring"]


@pytest.mark.parametrize(
    ("failure_count", "fields", "expected_codes"),
    [(10, {}, []), (11, {}, ["regression"]), (11, {"source": "other:x"}, []), (11, {"has_case_ids": False}, [])],
)
def test_swap_is_compared_on_the_named_cases_of_one_series(project, failure_count, fields, expected_codes):
    project.write_policy(minimum_quality=0.5)
    store_imported(project, "P" * 100, has_case_ids=fields.get("has_case_ids", True)).commit()
    project.write_policy(minimum_quality=0.5, **SWAP)
    store_imported(project, "F" * failure_count + "P" * (100 - failure_count), "new", **fields)
    result = check_against_base(project)
    assert result.get_codes() == expected_codes
    assert result.get_findings("warning", "regression") == []


@pytest.mark.parametrize(("verdicts", "expected_codes"), [("P" * 30, []), ("PF" * 15, ["gate_weakened"])])
def test_version_bump_cannot_discard_failing_imports(project, verdicts, expected_codes):
    store_imported(project.write_policy(prompt_version="v1"), verdicts, prompt_version="v1").commit()
    project.write_policy(prompt_version="v2")
    store_imported(project, "P" * 30, prompt_version="v2")
    assert check_against_base(project).get_codes() == expected_codes


@pytest.mark.parametrize(
    ("has_spec", "model", "case_count", "expected_level"),
    [
        (False, MODEL, 22, None),
        (False, "candidate", 22, None),
        (False, MODEL, 21, "blocker"),
        (True, MODEL, 22, None),
        (True, MODEL, 21, "warning"),
    ],
)
def test_import_without_an_eligible_model_reports_no_eligible_candidate(
    project, has_spec, model, case_count, expected_level
):
    rows = (json.dumps({"model": model, "case": f"t{i}", "passed": True}) for i in range(case_count))
    path = project.write("results.jsonl", "\n".join(rows))
    project.write_policy()
    if has_spec:
        project.write_spec().store_trials()
    findings = project.run_check("--import", path).json["findings"]
    assert [finding["level"] for finding in findings if finding["code"] == "no_eligible_candidate"] == (
        [expected_level] if expected_level else []
    )
