import runpy
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from gate.core.codes import CODES
from tests.support.project import MODE, ROOT, get_day


def test_text_report_includes_verdict_remedy_table_and_failing_cases(project):
    project.write_policy().write_spec(30).store_trials(wrong=["t1", "t2", "t3"], cost_usd=0.0004)
    lines = project.run_gate("check").stdout.splitlines()
    assert lines[0] == "Blocked: 1 blocker"
    assert lines[3] == "blocker: insufficient_evidence  triage  routes.json:3"
    assert lines[5].startswith("  Fix: Add 166 more distinct cases")
    assert [line.removesuffix(": insufficient_evidence") for line in lines[7:10]] == [
        "triage",
        "  Model                 Cases  Pass rate  Lower bound vs floor  pass^3       Cost      Latency  Eligible",
        "  acme/small (current)  30     90.0%      74.4% < 85%           90.0% ≥ 80%  $0.00040  100 ms   no",
    ]
    assert '    t1  0/3  wrong: fieldAgreement: queue: expected "billing", got "other"' in lines


@pytest.mark.parametrize("output_format", ["text", "json"])
def test_text_and_json_formats_import_no_other_renderer(project, output_format):
    project.write_policy().write_spec().store_trials()
    script = "import sys; from gate.cli import gate; gate(sys.argv[1:], standalone_mode=False); print(*sys.modules)"
    arguments = ["check", "-C", project.path, "--format", output_format]
    process = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=True)
    loaded_modules = set(process.stdout.splitlines()[-1].split())
    assert "gate.report" in loaded_modules
    assert not loaded_modules & {"jinja2", "gate.report.markdown", "gate.report.page", "xml.etree.ElementTree"}


def assert_junit_report(project, *, exit_code, tests, failures, skipped):
    """Assert the exit code and the root element's counts, and return the child tags of each test case by name."""
    result = project.run_gate("check", "--format", "junit")
    root = ElementTree.fromstring(result.stdout)
    assert result.exit_code == exit_code
    assert root.get("tests") == str(tests)
    assert root.get("failures") == str(failures)
    assert root.get("skipped") == str(skipped)
    return {test_case.get("name"): [child.tag for child in test_case] for test_case in root.iter("testcase")}


def test_junit_has_failures_only_if_check_is_blocked(project):
    project.write_policy(challengers=["acme/tiny"], verified_date=get_day(-200)).write_spec().store_trials()
    test_cases = assert_junit_report(project, exit_code=0, tests=1, failures=0, skipped=0)
    assert test_cases == {"acme/small is eligible": []}
    project.write_policy(alternates=["acme/tiny"])
    test_cases = assert_junit_report(project, exit_code=1, tests=2, failures=1, skipped=0)
    assert test_cases == {"acme/small is eligible": [], "no_evidence acme/tiny": ["failure"]}
    waiver = {"mode": MODE, "code": "no_evidence", "reason": "Soon", "expires": get_day(5)}
    project.write_policy({"waivers": [waiver]}, alternates=["acme/tiny"])
    test_cases = assert_junit_report(project, exit_code=0, tests=2, failures=0, skipped=1)
    assert test_cases == {"acme/small is eligible": [], "no_evidence acme/tiny": ["skipped"]}
    project.write_spec(mode="orphan")
    assert_junit_report(project, exit_code=1, tests=3, failures=1, skipped=1)


def test_findings_doc_is_current_and_has_an_anchor_for_each_code():
    page = (ROOT / "docs/findings.md").read_text(encoding="utf-8")
    generated = runpy.run_path(str(ROOT / "scripts/regenerate_docs.py"))["render_findings_page"]()
    assert page == generated, "run scripts/regenerate_docs.py"
    assert all(f"\n## {code}\n" in page for code in CODES)
