"""The figures of `gate explain` and of the comment's table agree with each eligibility rule."""

import json
import random
import re

import pytest

from gate.core.report import Report
from gate.core.trial import PRODUCTION_PREFIX
from gate.report.formatting import format_floor_comparison
from gate.report.markdown import render_markdown
from tests.report.scenarios import (
    create_classifier,
    create_judged_mode,
    run_explain,
    store_failed_audit,
    store_judge_scores,
)
from tests.report.support import RenderedMarkdown, build_finding, build_mode_report
from tests.report.test_comment import get_model_cells, render_comment
from tests.support.evidence import FIELD_GRADER, build_ids, store_imported
from tests.support.project import CORRECT, MODE, WRONG


def store_flaky(project, flaky_count):
    flaky_ids = build_ids(flaky_count)
    return project.store_trials(answer=lambda task, repeat: WRONG if task in flaky_ids and not repeat else CORRECT)


@pytest.mark.parametrize(
    ("flaky_count", "settings", "expected_cell", "expected_step"),
    [
        (77, {}, "74.3% (within noise of 80%)", "upper bound at z = 2.576: 80.3% ≥ 80%"),
        (78, {}, "74.0% < 80%", "upper bound at z = 2.576: 79.95% < 80%"),
        (61, {"consistency_floor": 0.8}, "79.7% < 80%", "= 79.7% < 80%, the consistency_floor"),
    ],
)
def test_consistency_figures_follow_the_significance_test(project, flaky_count, settings, expected_cell, expected_step):
    store_flaky(project.write_policy().write_spec(300, **settings), flaky_count)
    assert get_model_cells(render_comment(project))["pass^3"] == expected_cell
    assert expected_step in run_explain(project, MODE)


@pytest.mark.parametrize(
    ("flaky_count", "round_count", "expected_noise", "expected_outcome"),
    [
        (25, 1, "0.0167", "0.9500 reaches it, so `gate run` adds 3 trials to every case"),
        (37, 1, "0.0203", "0.9172 does not reach it"),
        (25, 5, "0.0063", "a case already has the maximum of 15 trials"),
    ],
)
def test_extra_round_is_explained(project, flaky_count, round_count, expected_noise, expected_outcome):
    project.write_policy().write_spec(100)
    for _ in range(round_count):
        store_flaky(project, flaky_count)
    output = run_explain(project, MODE)
    assert "p = f + z √(f(1-f)/n) = 0.9200" in output
    assert f"/ n = {expected_noise}" in output
    assert expected_outcome in output


@pytest.mark.parametrize(
    ("fraud_count", "wrong_count", "expected"),
    [(9, 1, "8 of 9 cases (88.9%): lower bound 56.5% ≥ 50%"), (8, 5, "3 of 8 cases (37.5%): pass rate 37.5% < 50%")],
)
def test_majority_guard_is_explained(project, fraud_count, wrong_count, expected):
    assert expected in run_explain(create_classifier(project, range(wrong_count), fraud_count), MODE)


@pytest.mark.parametrize(
    ("verdicts", "source", "expected", "is_vetoed"),
    [
        ("FFF", "tool:suite", "= 74.074 < 100: no veto", False),
        ("FFFF", "tool:suite", "= 395.06 ≥ 100: veto", True),
        ("P" * 13 + "F" * 7, "tool:suite", "fixed sample: upper bound 81.9% < 85%: veto", True),
        ("P" * 13 + "F" * 7, f"{PRODUCTION_PREFIX}app", "< 100: no veto", False),
        ("F" * 500, "tool:suite", "= ∞ ≥ 100: veto", True),
        ("PPP", "tool:suite", "not under the floor: no veto", False),
    ],
    ids=range(6),
)
def test_veto_is_explained(project, verdicts, source, expected, is_vetoed):
    store_imported(project.write_policy().write_spec().store_trials(), verdicts, source=source)
    output = run_explain(project, MODE)
    assert expected in output
    assert (": veto" in output) == is_vetoed
    assert ("not eligible (contradicted)" in output) == is_vetoed


def test_inconclusive_answers_are_explained(project):
    project.write_policy().write_spec(30).store_trials(
        answer=lambda task, repeat: {"fault": "unknown_finish"} if task in build_ids(6) and repeat else CORRECT
    )
    output = run_explain(project, MODE)
    assert "Undecided 12 unknown_finish" in output
    assert "with 12 undecided trials counted as failed, lower bound 70.3% < 85%" in output


def test_unlabelled_answers_are_explained(project):
    project.write_policy().write_spec(graders=[FIELD_GRADER, {"kind": "human"}]).store_trials()
    assert "Undecided 90 unlabelled" in run_explain(project, MODE)


def test_timeouts_in_a_declared_slice_are_explained(project):
    create_classifier(project, slices=[{"group_by": "tags.language", "values": ["de"], "minimum_quality": 0.8}])
    project.store_trials(only=["t298", "t299"], answer=lambda *_: {"fault": "timeout"})
    assert "in tags.language=de, lower bound 76.4% < 80%" in run_explain(project, MODE)


def test_failed_audit_is_explained(project):
    output = run_explain(store_failed_audit(project), MODE)
    assert "Trials 50: 45 passed, 5 failed" in output
    assert "5 of 50 new trials failed (t0, t1, t2 and 2 more)" in output


def test_pooled_figures_are_not_shown_as_clearing_if_the_newest_trials_fail(project):
    project.write_policy().write_spec(100).store_trials(k=30, age=5).store_trials(wrong=build_ids(40))
    cells = get_model_cells(render_comment(project))
    assert cells["Lower bound vs floor"] == "90.7% (fails a stricter test)"
    assert "≥" not in cells["pass^3"]
    assert "their own bound is 50.2% < 85%" in run_explain(project, MODE)


def test_calibrated_judge_is_explained(project):
    output = run_explain(create_judged_mode(project, wrong_count=16, missed_count=15, detected_count=35), MODE)
    assert "Detection rate 70.0% (95% interval 56.2% to 80.9%): it fails 35 of 50 answers labelled fail" in output
    assert "False failures 10.0% (95% interval 1.8% to 40.4%): it fails 1 of 10 answers labelled pass" in output
    assert "Corrected floor 1 - (1 - 0.85) * 0.5625 = 0.9156" in output
    assert "91.5% < 91.56%, the corrected floor" in output
    assert "The judge passes 15 answers labelled fail: t35 output:" in output
    assert "The judge fails 1 answer labelled pass: t50" in output
    assert "the judge scores 0: Wrong queue" in output
    assert get_model_cells(render_comment(project))["Lower bound vs floor"] == "91.5% < 91.56% (corrected floor)"
    judge = project.run_gate("explain", MODE, "--format", "json").json["sections"][1]["judge"]
    assert [error["case"] for error in judge["errors"]] == build_ids(51)[35:]
    assert judge["corrected_floor"] == pytest.approx(0.9156, abs=5e-5)


@pytest.mark.parametrize(
    ("missed_count", "expected"),
    [(0, "Detection rate unknown"), (6, "at most 39.0%, which does not exclude"), (7, "at most 35.4%, which excludes")],
)
def test_judge_with_few_labels_is_explained(project, missed_count, expected):
    output = run_explain(create_judged_mode(project, wrong_count=9, missed_count=missed_count), MODE)
    assert "(1 - 0.9440) / (1 - 0.85) = 37." in output
    assert "Corrected floor none" in output
    assert expected in output


def test_missed_answer_includes_its_tool_calls_and_note(project):
    label = {"task": "t0", "output": CORRECT, "verdict": "fail", "trajectory": ["refund"], "note": "Not allowed"}
    create_judged_mode(project, wrong_count=0).write("eval/labels.jsonl", json.dumps(label))
    output = run_explain(store_judge_scores(project), MODE)
    assert "tool calls: refund the judge scores 1: Looks right note: Not allowed" in output


def test_uncalibrated_judge_is_visible_in_the_comment(project):
    visible_text = render_comment(create_judged_mode(project, wrong_count=9)).visible_text
    assert "holds only if the judge fails at least 37.4% of bad answers" in visible_text


def test_earlier_attempts_are_visible_after_the_blockers(project):
    project.write_policy().write_spec(100).store_trials().commit()
    project.write_spec(100, system="First").store_trials(wrong=build_ids(20))
    project.write_policy(max_age_days=100).write_spec(100, system="Second").store_trials()
    visible_text = render_comment(project, "--base", "HEAD").visible_text
    assert visible_text.index("gate_weakened") < visible_text.index("80.0% on 100 cases")


def test_prominent_warnings_are_trimmed_before_blockers():
    findings = [build_finding("judge_uncalibrated", f"m{i}", level="warning", message="x " * 700) for i in range(50)]
    findings += [build_finding("no_evidence", f"m{i}", message=f"Blocker {i}.") for i in range(4)]
    text = render_markdown(Report.from_findings(findings, [build_mode_report()], "2027-01-04"), max_length=1500)
    visible_text = RenderedMarkdown(text).visible_text
    assert "Blocker 3." in visible_text
    assert "50 warnings: judge_uncalibrated." in visible_text


def test_displayed_comparison_is_true_of_its_rounded_numbers():
    rng = random.Random(0)
    for _ in range(2000):
        floor = rng.choice([0.85, 0.875, rng.random()])
        value = floor + rng.choice([0, 1, -1]) * 10 ** -rng.uniform(1, 8)
        left, relation, right = re.fullmatch("(.+)% (.) (.+)%", format_floor_comparison(value, floor)).groups()
        assert (relation == "≥") == (value >= floor)
        assert (relation == "≥") == (float(left) >= float(right))
