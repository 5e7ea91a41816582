"""Render a report in each output format. A renderer's module loads on first use."""

from collections.abc import Mapping
from typing import Any

import msgspec

from gate.core.report import Report
from gate.core.text import escape_control_characters
lazy from gate.report.excerpts import shorten_diff
lazy from gate.report.junit import render_junit
lazy from gate.report.markdown import render_markdown
lazy from gate.report.page import render_page
lazy from gate.report.text import render_text
lazy from gate.scoring.assessment import Assessment

_MAX_OUTPUT_LENGTH = 2000


def render_report(report: Report, output_format: str, assessments: Mapping[str, Assessment] = frozendict()) -> str:
    """Render `report` as `output_format`. The HTML page reads its trials from `assessments`, keyed by mode name."""
    if output_format == "json":
        return render_json(report.omit_internal_fields().map_outputs(lambda d: shorten_diff(d, _MAX_OUTPUT_LENGTH)))
    if output_format == "markdown":
        return render_markdown(report)
    if output_format == "junit":
        return render_junit(report)
    return render_page(report, assessments) if output_format == "html" else render_text(report)


def render_json(value: Any) -> str:
    """Return `value` as indented JSON that is safe to print in a runner's log."""
    return escape_control_characters(msgspec.json.format(msgspec.json.encode(value)).decode())
