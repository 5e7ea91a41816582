"""gate route"""

import json
from pathlib import Path
from typing import Any

import click

from gate.cli import EXIT_BLOCKED
from gate.cli.options import add_format_option, add_workspace_options
from gate.cli.output import print_result
from gate.core.trial import get_today
from gate.routing.decision import STAKES, Decision, RequestAttributes, RequestLimits
lazy from gate.routing.selection import build_decisions
lazy from gate.routing.table import read_lock, require_exported_by
lazy from gate.routing.table_builder import build_routing_table
lazy from gate.workspace import Workspace


@click.command("route")
@click.argument("mode")
@click.option("--seed", type=int, metavar="N", help="The random seed for selecting among eligible models.")
@click.option("--rows", type=click.IntRange(0), metavar="N", help="The number of rows in the request.")
@click.option("--stakes", type=click.Choice(STAKES, case_sensitive=False), help="The severity of an incorrect answer.")
@click.option("--input-type", metavar="TYPE", help="The type of the input, such as text or image.")
@click.option("--single-row/--no-single-row", default=None, help="Whether a decision depends on one row's answer.")
@click.option("--human-reviewed/--no-human-reviewed", default=None, help="Whether a person reviews the answer.")
@click.option("--minimum-quality", type=float, metavar="Q", help="A higher quality floor than the policy's.")
@click.option("--max-latency-ms", type=float, metavar="N", help="The maximum mean latency.")
@click.option("--max-cost-usd", type=float, metavar="N", help="The maximum mean cost per call.")
@click.option("--lock", type=Path, metavar="FILE", help="Read this lock file of `gate export` instead of the project.")
@add_format_option()
@add_workspace_options
def run_command(mode: str, lock: Path | None, seed: int | None, output_format: str, **options: Any) -> None:
    """Select the model that may serve MODE. Exits 1 if there is none."""
    attributes = RequestAttributes(*map(options.pop, RequestAttributes._fields))
    limits = RequestLimits(*map(options.pop, RequestLimits._fields))
    # An adapter runs this for every turn, so with --lock it must not import what reads a project.
    if lock:
        table = read_lock(options["directory"] / lock)
    else:
        with Workspace(**options) as workspace:
            workspace.enable_offloading()
            table = build_routing_table(workspace, [mode])
    day = options["as_of"] or get_today()
    require_exported_by(table, day)
    decision = build_decisions(table, mode, day, attributes, limits).draw(seed)
    print_result(output_format, decision, format_decision(decision))
    if not decision:
        raise click.exceptions.Exit(EXIT_BLOCKED)


def format_decision(decision: Decision) -> list[str]:
    details = {
        "valid_until": decision.valid_until,
        "provider": decision.provider and json.dumps(decision.provider),
        "endpoint": decision.endpoint,
        "params": decision.params and json.dumps(decision.params),
        "constraints": decision.constraints and json.dumps(decision.constraints),
    }
    return [
        f"{decision.mode}: {decision.model or 'refused'} ({decision.reason})",
        f"  {decision.message}",
        *(f"  {key}: {value}" for key, value in details.items() if value),
        *(f"  rejected {rejection.model}: {', '.join(rejection.reasons)}" for rejection in decision.rejected),
    ]
