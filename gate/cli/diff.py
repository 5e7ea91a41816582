"""gate diff"""

import shutil

import click

from gate.cli.options import add_base_option, add_format_option, pass_workspace
from gate.cli.output import print_result
lazy from gate.app.diff import compare_revisions
lazy from gate.report.diff import MIN_WIDTH, render_diff
lazy from gate.workspace import Workspace


@click.command("diff")
@click.argument("mode_name", metavar="MODE")
@add_base_option("Compare with this git ref.  [default: the revision measured before the current one]")
@click.option("--model", "models", multiple=True, metavar="SLUG", help="Once for that model, twice to compare two.")
@click.option("--case", "case_ids", multiple=True, metavar="ID", help="Only this case, in full. Repeatable.")
@click.option("--limit", type=click.IntRange(0), default=20, show_default=True, metavar="N", help="Cases to print.")
@add_format_option()
@pass_workspace
def run_command(
    workspace: Workspace,
    mode_name: str,
    base: str | None,
    models: tuple[str, ...],
    case_ids: tuple[str, ...],
    limit: int,
    output_format: str,
) -> None:
    """Show the cases whose result or output changed, with both outputs side by side."""
    if len(models) > 2:
        raise click.BadParameter(f"it is given {len(models)} times. Pass one model or two.", param_hint="--model")
    diff = compare_revisions(workspace, mode_name, base_ref=base, models=models, case_ids=case_ids)
    width = max(MIN_WIDTH, shutil.get_terminal_size().columns)
    print_result(output_format, diff, render_diff(diff, width, max_cases=limit, should_truncate=not case_ids))
