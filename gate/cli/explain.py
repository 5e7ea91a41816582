"""gate explain"""

import click

from gate.cli.options import add_format_option, pass_workspace
from gate.core.errors import InputError, suggest_name
lazy from gate.app.check import CheckOptions, run_check
lazy from gate.core.codes import CODES
lazy from gate.report.explain import (
    Section,
    explain_code,
    explain_codes,
    explain_mode,
    explain_retirement,
    render_sections,
)
lazy from gate.workspace import Workspace


@click.command("explain")
@click.argument("name", metavar="[CODE | MODE]", required=False)
@click.option("--model", metavar="MODEL", help="Show only this model of the mode.")
@click.option("--case", "case_id", metavar="ID", help="Show this case's request, outputs and grades.")
@add_format_option()
@pass_workspace
def run_command(
    workspace: Workspace, name: str | None, model: str | None, case_id: str | None, output_format: str
) -> None:
    """Explain a finding code, or show the statistics and outputs that determine a mode's verdict."""
    click.echo(render_sections(_build_sections(workspace, name, model, case_id), output_format))


def _build_sections(workspace: Workspace, name: str | None, model: str | None, case_id: str | None) -> list[Section]:
    requires_mode = model is not None or case_id is not None
    if name is None:
        if requires_mode:
            raise click.UsageError("Name the mode: gate explain MODE --model MODEL --case ID")
        return explain_codes()
    # Look up codes first, so that they are explained even if the project fails to load.
    if name.lower() in CODES and not requires_mode:
        return explain_code(name.lower())
    mode_names = [*workspace.project.modes, *workspace.project.policy.retired] if workspace.has_policy else []
    if name not in mode_names and not requires_mode:
        raise InputError(f"'{name}' is neither a code nor a mode", suggest_name(name, [*mode_names, *CODES]))
    if not requires_mode and (entry := workspace.project.policy.retired.get(name)):
        return explain_retirement(name, entry)
    result = run_check(workspace, CheckOptions(modes=[name]))
    return explain_mode(result.report, result.assessments[name], model, case_id)
