import json

import pytest

from gate.core.codes import DOCS_URL
from gate.core.errors import Problem
from gate.core.report import Report
from gate.report.markdown import render_markdown, render_problems
from tests.report.support import RenderedMarkdown, build_finding, build_mode_report, build_row
from tests.samples.truth import AS_OF
from tests.support.project import MODE, MODEL, ROOT, get_day


def render_comment(project, *arguments):
    return RenderedMarkdown(project.run_gate("check", "--format", "markdown", *arguments).stdout)


def get_model_cells(rendered, model=MODEL):
    headers, *rows = rendered.tables[0]
    return next(dict(zip(headers, row, strict=True)) for row in rows if row[0].startswith(model))


def test_comment_starts_with_verdict_then_blockers_and_remedies(project):
    project.write_policy().write_spec(30).store_trials(wrong=["t1", "t2", "t3"])
    rendered = render_comment(project)
    assert rendered.text.startswith(
        "❌ Blocked: 1 blocker\n❌ insufficient_evidence · triage · routes.json:3 acme/small"
    )
    assert "Fix: Add 166 more distinct cases" in rendered.visible_text
    assert rendered.links[0] == f"{DOCS_URL}/findings.md#insufficient_evidence"
    assert get_model_cells(rendered) == {
        "Model": "acme/small current",
        "Cases": "30",
        "Pass rate": "90.0%",
        "Lower bound vs floor": "74.4% < 85%",
        "pass^3": "90.0% ≥ 80%",
        "Cost": "unknown",
        "Latency": "100 ms",
        "Eligible": "❌ no: insufficient_evidence",
    }
    assert "3 failing cases of acme/small" in rendered.visible_text
    assert 'got "other"' in rendered.text
    assert 'got "other"' not in rendered.visible_text


def test_metrics_without_evidence_are_unknown_not_zero(project):
    row = get_model_cells(render_comment(project.write_policy(monthly_calls=1000).write_spec()))
    assert [*row.values()][1:-1] == ["0", *["unknown"] * 5]


def test_bound_just_below_floor_is_not_rounded_up_to_it():
    report = Report.from_findings([], [build_mode_report(models=[build_row(lower_bound=0.84996)])], "2027-01-04")
    assert get_model_cells(RenderedMarkdown(render_markdown(report)))["Lower bound vs floor"] == "84.996% < 85%"


def render_model_swap(project, **settings):
    project.write_policy(**settings).write_spec(60).store_trials(wrong=["t1"], cost_usd=0.002).commit()
    replaced = [{"model": MODEL, "date": get_day(), "reason": "Cheaper"}]
    project.write_policy(model="acme/tiny", replaced=replaced, **settings).write_spec(59)
    return render_comment(
        project.store_trials("acme/tiny", wrong=["t2", "t3"], cost_usd=0.0005, latency_ms=40.0), "--base", "HEAD"
    )


def test_change_against_base_includes_monthly_cost(project):
    rendered = render_model_swap(project, monthly_calls=100_000)
    assert (
        "Against the base (acme/small → acme/tiny): lower bound -2.7 points, "
        "cost -$0.0015 a call (-$150.00 a month), latency -60 ms."
    ) in rendered.visible_text
    assert "2 cases newly failing: t2, t3\n1 case newly passing: t1\n1 case removed: t59" in rendered.visible_text
    assert get_model_cells(rendered, "acme/tiny")["Cost"] == "$0.00050 $50.00/month"


def test_subscription_cost_is_not_reported_as_a_saving(project):
    rendered = render_model_swap(project, monthly_calls=100_000, billing="subscription")
    assert get_model_cells(rendered, "acme/tiny")["Cost of leaving"] == "$0.00050 $50.00/month"
    assert "leaving the subscription would cost $50.00 a month" in rendered.visible_text
    assert "-$" not in rendered.text
    assert "sav" not in rendered.text


def test_waiver_snippets_merge_into_one_block_and_waived_findings_are_expanded(project):
    project.write_policy().write_spec(30).store_trials().commit()
    project.write_policy(minimum_quality=0.8, max_age_days=100)
    (block,) = render_comment(project, "--base", "HEAD").code_blocks
    project.write_policy({"waivers": json.loads(f"[{block}]")}, minimum_quality=0.8, max_age_days=100)
    rendered = render_comment(project, "--base", "HEAD")
    assert rendered.text.startswith("⚠️ Passed, with 2 waived blockers\n⚠️ Waived: gate_weakened · 2 times")
    assert "minimum_quality went from 0.85 to 0.8" in rendered.visible_text


def test_inherited_findings_and_warnings_are_collapsed(project):
    project.write_policy(verified_date=get_day(-200)).write_spec().store_trials(age=100).commit()
    rendered = render_comment(project, "--base", "HEAD")
    assert rendered.text.startswith("✅ Passed, with 1 inherited blocker")
    assert "1 inherited from the base, not blocking: stale_evidence\n" in rendered.visible_text
    assert "2 warnings: verification_old, majority_baseline" in rendered.visible_text
    assert "Fix:" in rendered.text
    assert "Fix:" not in rendered.visible_text


@pytest.mark.parametrize("output_format", ["markdown", "text"])
def test_import_report_includes_pass_rate_range_stub_and_caveats(project, output_format):
    history = ROOT / "tests/samples/ori/03-bakeoff-mixed/history.jsonl"
    arguments = ("import", history, "--mode", MODE, "--as-of", AS_OF, "--format")
    mode = project.run_gate(*arguments, "json").json["modes"][0]
    output = project.run_gate(*arguments, output_format).stdout
    text = RenderedMarkdown(output).text if output_format == "markdown" else output.replace("`", "")
    row = next(row for row in mode["models"] if row["successes_max"] > row["successes"])
    assert f"{row['pass_rate']:.1%} to {row['successes_max'] / row['cases']:.1%}" in text
    assert mode["stub"]["model"].startswith("TODO")
    assert json.dumps(mode["stub"], indent=2) in output
    topics = [caveat.partition(":")[0] for caveat in mode["not_established"]]
    assert topics == ["pass^k", "A provider pin", "The subscription counterfactual", "Distinct cases"]
    _, _, section = text.partition("This run does not establish:")
    for caveat in mode["not_established"]:
        assert caveat.replace("`", "") in section


def test_long_spec_is_truncated():
    spec = {"mode": MODE, "tasks": [{"id": f"t{i}"} for i in range(5000)]}
    rendered = RenderedMarkdown(render_markdown(Report.from_findings([], [build_mode_report(spec=spec)], "2027-01-04")))
    assert "2 of its 5,000 tasks" in rendered.visible_text
    assert len(json.loads(rendered.code_blocks[0])["tasks"]) == 2


def build_40_mode_report():
    names = [f"mode-{i}" for i in range(40)]
    findings = [*(build_finding(mode=name) for name in names[20:]), build_finding("forbidden_tool", "mode-39")]
    findings += [build_finding("verification_old", name, level="warning") for name in names]
    return Report.from_findings(findings, [build_mode_report(name) for name in names], "2027-01-04")


def test_report_of_40_modes_fits_length_limit_and_collapses_most_modes():
    text = render_markdown(build_40_mode_report())
    rendered = RenderedMarkdown(text)
    assert len(text) <= 65_000
    assert len(rendered.visible_text) < 3_000
    assert rendered.text.startswith("❌ Blocked: 21 blockers in 20 of 40 modes\n❌ forbidden_tool")
    assert "37 other modes: 17 blocked, 20 passed" in rendered.visible_text
    assert sum(len(table) - 1 for table in rendered.tables if table[0][0] == "Model") == 120
    assert f"Run gate run {' '.join(f'--mode mode-{i}' for i in range(20, 40))} and commit" in rendered.visible_text
    assert "mode-39\n\n\n\nModel" in rendered.visible_text


@pytest.mark.parametrize("max_length", [30_000, 8_000, 3_000, 1_000, 400, 100])
def test_truncation_drops_lowest_priority_content_first(max_length):
    text = render_markdown(build_40_mode_report(), max_length=max_length, footer="Fetch them with `gh`.")
    rendered = RenderedMarkdown(text)
    assert len(text) <= max_length
    assert not rendered.open_tags
    assert rendered.text.startswith("❌ Blocked")
    assert "Fetch them with gh." in rendered.visible_text
    assert ("Trimmed to fit" in rendered.visible_text) == (max_length >= 400)
    assert ("forbidden_tool" in rendered.visible_text) == (max_length >= 1_000)
    assert ("--mode mode-38" in rendered.text) == (max_length >= 8_000)


def test_thousands_of_long_findings_fit_length_limit():
    findings = [build_finding(mode=f"mode-{i}", message="`@" * 50_000) for i in range(3000)]
    text = render_markdown(Report.from_findings(findings, [build_mode_report()], "2027-01-04"))
    assert len(text) <= 65_000
    assert "stale_evidence · 3,000 times" in RenderedMarkdown(text).visible_text


def test_problems_include_location_and_fit_length_limit():
    problems = [Problem(f"key {i} is unknown", "Run `gate init`.", "routes.json", i + 1) for i in range(50)]
    text = render_problems(problems, max_length=500)
    assert len(text) <= 500
    rendered_text = RenderedMarkdown(text).text
    assert rendered_text.startswith("❌ Not checked: 50 problems")
    assert "routes.json:1: key 0 is unknown. Fix: Run gate init." in rendered_text
    assert f"{50 - rendered_text.count('Fix:')} more problems not shown" in rendered_text
