"""Slices in the comment and the text report, and the examples of docs/slices.md."""

import re
import textwrap

import pytest
import yaml

from gate.core.report import Report
from gate.core.statistics import compute_wilson_interval
from gate.report.markdown import render_markdown
from tests.report.scenarios import create_classifier, run_explain
from tests.report.support import RenderedMarkdown, build_finding, build_mode_report, build_row, build_slice_row
from tests.support.docs import extract_code_blocks
from tests.support.project import MODE, MODEL, ROOT

PAGE = "docs/slices.md"
DOCUMENTED_FAILURES = [0, *range(290, 300)]


def get_slice_rows(project, *flags):
    rendered = RenderedMarkdown(project.run_gate("check", "--format", "markdown", *flags).stdout)
    return [*table[1:] for table in rendered.tables if table[0][0] == "Slice"]


def test_comment_lists_failing_slices_before_the_weakest(project):
    slices = [{"group_by": "gold.label", "values": ["fraud"], "minimum_quality": 0.8}]
    create_classifier(project, wrong=[0, *range(296, 300)], slices=slices)
    assert get_slice_rows(project) == [
        ["gold.label=fraud", "20", "95.0%", "76.4% < 80%", "slice_below_floor"],
        ["tags.language=de", "20", "80.0%", "58.4%", ""],
    ]
    assert "tags.language=de  20     80.0%      58.4%" in project.run_gate("check").stdout


@pytest.mark.parametrize("output_format", ["markdown", "text"])
@pytest.mark.parametrize("wrong", [[], [0, 299]])
def test_slices_above_the_floor_are_not_shown(project, output_format, wrong):
    output = create_classifier(project, wrong).run_gate("check", "--format", output_format).stdout
    assert "Passed" in output
    assert "slice" not in output.lower()


def test_slices_of_a_challenger_appear_only_in_explain(project):
    create_classifier(project, DOCUMENTED_FAILURES, slices=[{"group_by": "tags.language"}])
    project.write_policy(model="acme/new", challengers=[MODEL])
    assert get_slice_rows(project) == []
    assert "tags.language=de 20 50.0% 29.9% < 85% slice_below_floor" in run_explain(project, MODE)


def test_regressed_slice_is_listed(project):
    create_classifier(project).commit()
    create_classifier(project, wrong=range(290, 300), system="New")
    assert get_slice_rows(project, "--base", "HEAD")[0][-1] == "slice_regression, weak_slice"


def test_majority_guard_shows_the_minority_and_not_the_majority(project):
    assert [row[0] for row in get_slice_rows(create_classifier(project, wrong=range(20)))] == ["gold.label=fraud"]


def test_empty_declared_slice_has_no_pass_rate(project):
    create_classifier(project, slices=[{"group_by": "tags.language", "values": ["fr"]}])
    assert get_slice_rows(project) == [["tags.language=fr", "0", "unknown", "unknown", "slice_below_floor"]]


@pytest.mark.parametrize("max_length", [65_000, 6_000])
def test_many_long_slices_fit_the_length_limit(max_length):
    values = [f"{index}{'x' * 2000}" for index in range(200)]
    names = [f"mode-{index}" for index in range(30)]
    modes = [build_mode_report(name, models=[build_row(slices=[*map(build_slice_row, values)])]) for name in names]
    findings = [
        build_finding("slice_below_floor", name, model=MODEL, subject=f"slice:tags.language={value}")
        for name in names
        for value in values[:10]
    ]
    text = render_markdown(Report.from_findings(findings, modes, "2027-01-04"), max_length=max_length)
    visible_text = RenderedMarkdown(text).visible_text
    assert len(text) <= max_length
    assert "slice_below_floor · 300 times" in visible_text
    assert ("2 more failing slices not shown" in visible_text) == (max_length == 65_000)


def test_documented_spec_has_the_documented_automatic_slices(project):
    project.write_policy().write("eval/regression/triage.yaml", extract_code_blocks(PAGE, "yaml")[0])
    slices = project.store_trials().run_check().get_row()["slices"]
    names = [f"{entry['group_by']}={entry['value']}" for entry in slices]
    assert names == ["tags.language=de", "tags.language=en", "gold.label=fraud", "gold.label=legit"]


def test_documented_tables_are_the_output_of_explain(project):
    output = create_classifier(project, DOCUMENTED_FAILURES).run_gate("explain", MODE).stdout
    assert textwrap.indent(extract_code_blocks(PAGE, "text")[0], "  ") in output


@pytest.mark.parametrize(
    ("block_index", "expected_subject", "expected_text"),
    [
        (1, "slice:tags.language=de", "10 of 20"),
        (2, "slice:precision.label=fraud", "a precision of 65.5% over 29 cases. The lower bound, 47.3%"),
    ],
)
def test_documented_floors_block_the_documented_model(project, block_index, expected_subject, expected_text):
    settings = yaml.safe_load(extract_code_blocks(PAGE, "yaml")[block_index])
    (finding,) = create_classifier(project, DOCUMENTED_FAILURES, **settings).run_check().get_findings()
    assert finding["subject"] == expected_subject
    assert expected_text in finding["message"]


def test_documented_case_counts_are_the_smallest_that_clear_each_floor():
    rows = re.findall(r"(?m)^\| (0\.\d+) \| (\d+) \| (\d+) \|$", (ROOT / PAGE).read_text(encoding="utf-8"))
    assert len(rows) == 4
    for floor, *counts in rows:
        for rate, count in zip((1, 0.95), map(int, counts), strict=True):
            assert next(n for n in range(1, 999) if compute_wilson_interval(rate * n, n)[0] >= float(floor)) == count
