"""Undecided trials that may depend on the answer count against the bound, and future dates block."""

import re

import pytest

from tests.support.evidence import FIELD_GRADER, build_ids, check_against_base
from tests.support.project import CORRECT, MODE, get_day


def store_faults(project, fault, case_count, repeats=(0,)):
    def answer(task_id, repeat):
        return (
            {"output": CORRECT, "fault": fault} if task_id in build_ids(case_count) and repeat in repeats else CORRECT
        )

    return project.store_trials(answer=answer)


@pytest.mark.parametrize("fault", ["unknown_finish", "masked"])
@pytest.mark.parametrize(("case_count", "expected_codes"), [(2, []), (3, ["inconclusive"]), (30, ["inconclusive"])])
def test_inconclusive_trial_counts_toward_k_and_against_the_bound(project, fault, case_count, expected_codes):
    assert (
        store_faults(project.write_policy().write_spec(), fault, case_count).run_check().get_codes() == expected_codes
    )


def test_model_with_only_inconclusive_trials_is_blocked_at_any_floor(project):
    store_faults(project.write_policy(minimum_quality=0).write_spec(), "unknown_finish", 30, repeats=(0, 1, 2))
    assert project.run_check().get_codes() == ["inconclusive"]


def test_remedy_names_the_smallest_k_that_outweighs_inconclusive_trials(project):
    store_faults(project.write_policy().write_spec(), "unknown_finish", 6)
    k = int(re.search(r"--k (\d+)", project.run_check().get_findings()[0]["remedy"])[1])
    assert project.store_trials(k=k - 4).run_check().get_codes() == ["inconclusive"]
    assert project.store_trials(k=1).run_check().exit_code == 0


def test_earlier_passes_do_not_hide_answers_that_await_a_judge(project, provider, run):
    provider.script = lambda request: '{"score": 1}' if request.model == "judge" else CORRECT
    project.write_policy().write_spec(
        graders=[FIELD_GRADER, {"kind": "llmJudge", "model": "judge", "rubric": "Polite"}]
    )
    assert run().exit_code == 0
    project.store_trials(answer=lambda task_id, repeat: '{"queue": "billing", "note": "Go away"}')
    assert project.run_check().get_codes() == ["grader_failure"]
    assert run().exit_code == 0


@pytest.mark.parametrize(("days_ahead", "expected_codes"), [(1, []), (2, ["evidence_future_dated"])])
@pytest.mark.parametrize("model", ["acme/small", "acme/unlisted"])
def test_trial_dated_after_the_clock_blocks(project, model, days_ahead, expected_codes):
    project.write_policy().write_spec().store_trials().store_trials(model, age=-days_ahead)
    assert project.run_check().get_codes() == expected_codes
    assert project.run_check("--as-of", get_day(30)).get_codes() == expected_codes
    assert project.run_gate("route", MODE).exit_code == len(expected_codes)


def test_deleting_future_dated_trials_removes_no_evidence(project):
    project.write_policy().write_spec().store_trials().store_trials(age=-30).commit()
    project.list_trial_files()[-1].unlink()
    assert check_against_base(project).exit_code == 0
