"""Render a report as one self-contained HTML page. The template draws the charts, and the script the case grids."""

import re
from base64 import b64encode
from collections.abc import Mapping
from hashlib import sha256
from importlib.resources import files

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup, escape

from gate.core.report import Report
from gate.core.text import escape_control_characters, format_count
from gate.report import charts, formatting
from gate.report.breakdown import build_breakdown, build_grader_table, build_matrix_table
from gate.report.calibration import list_judge_figures, summarize_judge
from gate.report.case_grid import build_grids, find_case_filter
from gate.report.slices import SLICE_HEADERS
from gate.scoring.assessment import Assessment


def render_page(report: Report, assessments: Mapping[str, Assessment]) -> str:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"format_prose": _format_prose, "format_count": format_count}
    script = _read_asset("page.js")
    page = environment.from_string(_read_asset("page.html")).render(
        report=report,
        mode_names={mode.mode for mode in report.modes},
        assessments=assessments,
        grids=build_grids(report, assessments),
        formatting=formatting,
        charts=charts,
        slice_headers=SLICE_HEADERS,
        build_breakdown=build_breakdown,
        build_grader_table=build_grader_table,
        build_matrix_table=build_matrix_table,
        find_case_filter=find_case_filter,
        summarize_judge=summarize_judge,
        list_judge_figures=list_judge_figures,
        style=Markup(_read_asset("page.css")),
        script=Markup(script),
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
    )
    return escape_control_characters(page)


def _read_asset(name: str) -> str:
    return files("gate.report").joinpath("assets", name).read_text(encoding="utf-8")


def _format_prose(text: str) -> Markup:
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(text))))
