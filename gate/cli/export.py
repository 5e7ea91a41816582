"""gate export"""

import click

from gate.cli import EXIT_BLOCKED
from gate.cli.options import add_format_option, pass_workspace
from gate.cli.output import print_result
from gate.cli.route import format_decision
from gate.files import DEFAULT_LOCK_PATH
from gate.routing.decision import RequestLimits
lazy from gate.app.export import describe_lock_difference, write_lock
lazy from gate.routing.selection import select_routes
lazy from gate.routing.table_builder import build_routing_table
lazy from gate.workspace import Workspace


@click.command("export")
@click.option("--out", default=DEFAULT_LOCK_PATH, show_default=True, metavar="FILE", help="Relative to the project.")
@click.option("--strict", is_flag=True, help="Exit 1 and write nothing if a mode has no model to serve.")
@click.option("--check", is_flag=True, help="Write nothing. Exit 1 if the file differs from what would be written.")
@add_format_option()
@pass_workspace
def run_command(workspace: Workspace, out: str, strict: bool, check: bool, output_format: str) -> None:
    """Write the routing table to a lock file for production."""
    workspace.enable_offloading()
    table, limits = build_routing_table(workspace), RequestLimits()
    decisions = {name: select_routes(name, routes, table.as_of, limits)[0] for name, routes in table.modes.items()}
    lines = [line for decision in decisions.values() for line in format_decision(decision)]
    path, fails_strict = workspace.tree.directory / out, strict and not all(decisions.values())
    if check:
        difference = describe_lock_difference(table, path)
        summary = f"{out} is outdated: {difference}. Export it again." if difference else f"{out} is up to date."
        print_result(output_format, {"out": None, "routes": decisions, "difference": difference}, [*lines, summary])
        raise click.exceptions.Exit(EXIT_BLOCKED if difference or fails_strict else 0)
    if fails_strict:
        print_result(output_format, {"out": None, "routes": decisions}, [*lines, "Nothing was written."])
        raise click.exceptions.Exit(EXIT_BLOCKED)
    write_lock(table, path)
    print_result(output_format, {"out": out, "routes": decisions}, [*lines, f"Wrote {out}."])
