"""gate import"""

from collections.abc import Sequence
from typing import Any

import click

from gate.cli.options import Callback, add_format_option, pass_workspace
from gate.cli.output import print_report
from gate.core.text import format_count
lazy from gate.app.propose import propose_from_imports, write_stubs
lazy from gate.workspace import Workspace


def add_import_options(callback: Callback) -> Callback:
    """Add the options that `gate import` and `gate ori import` share to `callback`."""
    decorators = (
        click.option("--mode", required=True, metavar="MODE", help="The evaluated mode. It need not be in the policy."),
        click.option("--model", metavar="MODEL", help="The model of records that specify none."),
        click.option("--cases", type=click.IntRange(1, 10**9), metavar="N", help="Distinct cases in unnamed records."),
        click.option("--record", is_flag=True, help="Add the results to the trial store."),
        click.option("--write", is_flag=True, help="Write the mode and spec stubs to eval/proposals/."),
        add_format_option(),
        pass_workspace,
    )
    for decorator in reversed(decorators):
        callback = decorator(callback)
    return callback


def run_import(
    workspace: Workspace,
    files: Sequence[str],
    mode: str,
    model: str | None,
    cases: int | None,
    record: bool,
    write: bool,
    output_format: str,
) -> None:
    """Print the proposal for `mode` from the results in `files`."""
    result, trials, is_complete = propose_from_imports(
        workspace, files, mode, model=model, cases=cases, will_record=record
    )
    if record and is_complete:
        new_count = len(workspace.store.append(mode, trials))
        duplicate_note = f"; {len(trials) - new_count:,} were already there" if new_count < len(trials) else ""
        click.echo(f"Recorded {format_count(new_count, 'new trial')}{duplicate_note}.", err=True)
    elif record:
        click.echo("Nothing was recorded: the import is partial, and the missing results may be failures.", err=True)
    for path in write_stubs(workspace.tree, result.report.modes[0]) if write else ():
        click.echo(f"Saved {path}", err=True)
    print_report(output_format, result)


@click.command("import")
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@add_import_options
def run_command(**arguments: Any) -> None:
    """Propose a model from another tool's results.

    Reads Ori, promptfoo, Inspect, pydantic-evals, JUnit XML, and JSONL or CSV rows. Requires no policy, and never
    writes one. Exits 1 if the results support no proposal.
    """
    run_import(**arguments)
