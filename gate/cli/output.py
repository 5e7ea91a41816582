"""Print a command's result in the format that --format selects."""

from collections.abc import Sequence
from typing import Any

import click

from gate.cli import EXIT_BLOCKED
lazy from gate.app.check import CheckResult
lazy from gate.report import render_json, render_report
lazy from gate.report.markup import format_code_block
lazy from gate.report.text import join_lines


def print_result(output_format: str, data: Any, lines: Sequence[str]) -> None:
    """Print `data` if `output_format` is json, and `lines` otherwise."""
    if output_format == "json":
        click.echo(render_json(data))
    else:
        click.echo(format_code_block(join_lines(lines)) if output_format == "markdown" else join_lines(lines))


def print_report(output_format: str, result: CheckResult) -> None:
    """Print `result.report`, and exit with EXIT_BLOCKED if its verdict is blocked."""
    click.echo(render_report(result.report, output_format, result.assessments))
    if result.report.verdict == "blocked":
        raise click.exceptions.Exit(EXIT_BLOCKED)
