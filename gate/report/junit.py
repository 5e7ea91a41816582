"""Render a report as JUnit XML, which has a failure if and only if the verdict is blocked."""

from collections import defaultdict
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from gate.core.report import Finding, ModeReport, Report
from gate.core.text import to_single_line
from gate.report.formatting import build_docs_url
from gate.report.text import format_model_table, join_lines


def render_junit(report: Report) -> str:
    """Render one suite per mode, with a test for each finding and a passing test for each other approved model."""
    modes = {mode.mode: mode for mode in report.modes}
    findings_by_suite: dict[str, list[Finding]] = defaultdict(list, {name: [] for name in modes})
    for finding in report.findings:
        findings_by_suite[finding.mode or "(project)"].append(finding)
    root = Element("testsuites", name="model-eval-gate")
    root.extend(_build_suite(name, modes.get(name), findings) for name, findings in findings_by_suite.items())
    _set_count_attributes(root)
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}'


def _build_element(tag: str, **attributes: str | int | None) -> Element:
    return Element(tag, {key: to_single_line(str(value)) for key, value in attributes.items() if value})


def _build_suite(name: str, mode: ModeReport | None, findings: list[Finding]) -> Element:
    suite = _build_element("testsuite", name=name)
    reported_models = {finding.model for finding in findings if finding.level != "warning"}
    for row in mode.models if mode else ():
        if row.role in ("model", "alternate") and row.eligible and row.model not in reported_models:
            suite.append(_build_element("testcase", classname=name, name=f"{row.model} is eligible"))
    suite.extend(_build_test_case(name, finding) for finding in findings if finding.level != "warning")
    lines = [*format_model_table(mode), mode.proposal.message] if mode else []
    lines += [f"warning: {finding.code}: {finding.message}" for finding in findings if finding.level == "warning"]
    SubElement(suite, "system-out").text = join_lines(lines)
    _set_count_attributes(suite)
    return suite


def _build_test_case(suite_name: str, finding: Finding) -> Element:
    name = " ".join(filter(None, [finding.code, finding.model, finding.subject]))
    test_case = _build_element("testcase", classname=suite_name, name=name, file=finding.file, line=finding.line)
    if finding.level == "blocker":
        result = SubElement(test_case, "failure", message=to_single_line(finding.message), type=finding.code)
    else:
        result = SubElement(test_case, "skipped", message=to_single_line(f"{finding.level}: {finding.message}"))
    result.text = join_lines([finding.message, finding.remedy, build_docs_url(finding.code)])
    return test_case


def _set_count_attributes(parent: Element) -> None:
    for attribute, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        parent.set(attribute, str(len(parent.findall(f".//{tag}"))))
