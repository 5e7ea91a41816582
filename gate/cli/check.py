"""gate check"""

import os
import sys

import click

from gate.cli.options import DAY_RANGE, add_base_option, add_format_option, mode_option, pass_workspace
from gate.cli.output import print_report
lazy from gate.app.check import CheckOptions, run_check
lazy from gate.app.imports import read_imports
lazy from gate.app.run import run_live_check
lazy from gate.checks.verdict import Scope
lazy from gate.runner.options import RunOptions
lazy from gate.workspace import Workspace


@click.command("check")
@add_base_option("Compare with this git ref: weakened rules, removed evidence, regressions.")
@click.option(
    "--import",
    "import_patterns",
    multiple=True,
    metavar="FILE",
    help="Also count another tool's results, without storing them. A path or a glob. Repeatable.",
)
@mode_option
@click.option("--live", is_flag=True, help="Run the missing trials first, as `gate run` does.")
@click.option(
    "--scope",
    type=click.Choice(["all", "changed"], case_sensitive=False),
    default="all",
    show_default=True,
    help="With --base, `changed` blocks only on the modes that the change affects.",
)
@click.option("--expiring-within", type=DAY_RANGE, metavar="DAYS", help="Block on evidence that expires within DAYS.")
@add_format_option("junit", "html")
@pass_workspace
def run_command(
    workspace: Workspace,
    base: str | None,
    import_patterns: tuple[str, ...],
    modes: tuple[str, ...],
    live: bool,
    scope: Scope,
    expiring_within: int | None,
    output_format: str,
) -> None:
    """Compute the verdict from the stored trials."""
    options = CheckOptions(modes=modes, base=base, scope=scope, expiring_within=expiring_within)
    if import_patterns:
        options = read_imports(workspace, import_patterns, mode=modes[0] if len(modes) == 1 else None).apply_to(options)
    if live:
        result = run_live_check(workspace, options, RunOptions(progress_bar=sys.stderr.isatty()), os.environ)
    else:
        result = run_check(workspace, options)
    print_report(output_format, result)
