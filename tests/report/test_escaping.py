import json
import re
import unicodedata
from xml.etree import ElementTree

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gate.core.codes import DOCS_URL
from gate.core.errors import Problem
from gate.core.report import CaseDiff, CaseOutput, Change, FailingCase, Proposal, Remedy, Report
from gate.core.text import escape_control_characters, to_single_line
from gate.report import render_report
from gate.report.markdown import render_problems
from gate.report.markup import escape_text, format_table
from tests.report.support import (
    RenderedMarkdown,
    adversarial_text,
    build_finding,
    build_mode_report,
    build_row,
    build_slice_row,
)


def build_report_containing(text):
    text = f"x{text}"
    case = FailingCase(id=text, passed=0, decided=3, label="wrong", reason=text)
    side = CaseOutput(passed=0, decided=3, label="wrong", reason=text, output=text, tool_calls=text)
    diff = CaseDiff(id=text, kind="newly_failing", old=side, new=side)
    deltas = dict.fromkeys(("lower_bound", "mean_cost_usd", "mean_latency_ms", "monthly_cost_usd"))
    mode = build_mode_report(
        models=[
            build_row(text, source=text, deciding=False, undecided=1, failing=[case]),
            build_row(text, slices=[build_slice_row(text)]),
        ],
        proposal=Proposal("measure", text, f"Measure {text} with `gate run --model {text}`: {text}."),
        change=Change(
            base_model=text, newly_failing=[text], newly_passing=[], removed=[text, text], outputs=[diff], **deltas
        ),
        not_established=[text],
        stub={text: text},
    )
    text_fields = {"mode": text, "model": text, "subject": text, "message": text, "file": text}
    findings = [
        build_finding("gate_weakened", **text_fields, remedy=Remedy.with_snippet(f"Add {text}:", {"subject": text})),
        build_finding("regression", **text_fields, remedy=f"Waived until 2027-01-01: {text}", level="waived"),
        *(build_finding("no_evidence", **text_fields, remedy=f"Run `{text}` {n}") for n in range(2)),
        build_finding("earlier_attempts", **text_fields, remedy=text, level="warning"),
        build_finding("moving_alias", **text_fields, remedy=text, level="warning"),
    ]
    return Report.from_findings(findings, [mode], "2027-01-04")


def get_structural_tags(rendered):
    return [tag for tag in rendered.tags if tag != "code"]


def assert_log_safe(output):
    assert "##[" not in output
    assert not any(line.lstrip().startswith("::") for line in output.splitlines())
    assert not [c for c in output if unicodedata.category(c) in ("Cc", "Cs") and c not in "\n\t"]


def assert_no_injection(markdown, reference_markdown):
    rendered = RenderedMarkdown(markdown)
    assert get_structural_tags(rendered) == get_structural_tags(RenderedMarkdown(reference_markdown))
    assert not rendered.open_tags
    assert all(link.startswith(DOCS_URL) for link in rendered.links)
    assert not re.search(r"@|#\d|GH-\d|://|www\.|\bdeadbeef1\b|:smile:|\$x", rendered.text_outside_code)
    assert_log_safe(markdown)
    return rendered


@settings(max_examples=400)
@given(adversarial_text)
def test_comment_structure_is_independent_of_input_text(text):
    rendered = assert_no_injection(
        render_report(build_report_containing(text), "markdown"), render_report(build_report_containing(""), "markdown")
    )
    assert json.loads(rendered.code_blocks[0]) == {"subject": f"x{text}"}
    assert rendered.tables[0][1][-1] == "✅ yes"


@given(adversarial_text)
def test_problems_structure_is_independent_of_input_text(text):
    def render_with(value):
        return render_problems([Problem(value, value, value, 3), Problem(f"{value}x", value)])

    assert_no_injection(render_with(f"{text}x"), render_with("x"))


@settings(max_examples=400)
@given(adversarial_text)
def test_escaped_text_round_trips_through_markdown(text):
    expected = to_single_line(text).split()
    assert RenderedMarkdown(escape_text(text)).text.split() == expected
    assert RenderedMarkdown(format_table(["a", "b"], [[escape_text(text), "end"]])).tables[0][1][0].split() == expected


@pytest.mark.parametrize("output_format", ["text", "json", "junit"])
@given(text=adversarial_text)
def test_output_contains_no_workflow_commands_or_control_characters(output_format, text):
    report = build_report_containing(text)
    output = render_report(report, output_format)
    assert_log_safe(output)
    if output_format == "json":
        assert json.loads(output) == msgspec.to_builtins(report.omit_internal_fields())
    elif output_format == "junit":
        assert ElementTree.fromstring(output).get("failures") == "3"
    else:
        assert output.count("\n") == render_report(build_report_containing(""), "text").count("\n")


@given(st.one_of(adversarial_text, st.text(st.characters())))
def test_escape_control_characters_is_log_safe_and_idempotent(text):
    escaped = escape_control_characters(text)
    assert_log_safe(escaped)
    assert escape_control_characters(escaped) == escaped


def test_escape_control_characters_preserves_ordinary_text():
    text = "tests/test_app.py::test_café\thttp://[::1]:80 ## [x]\n日本語 👩‍💻"
    assert escape_control_characters(text) == text
