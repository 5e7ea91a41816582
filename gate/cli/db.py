"""gate db"""

from collections.abc import Sequence

import click

from gate.cli import EXIT_BLOCKED
from gate.cli.options import DAY_RANGE, add_base_option, add_format_option, pass_workspace
from gate.cli.output import print_result
from gate.core.errors import InputError
from gate.core.text import format_count, format_list
lazy from gate.app import db
lazy from gate.app.prune_superseded import prune_superseded
lazy from gate.report.text import align_columns
lazy from gate.stores import TrialStore, is_url
lazy from gate.workspace import Workspace


@click.group("db")
def run_command() -> None:
    """Maintain the trial store: count, verify, copy, flush and prune trials."""


@run_command.command("stats")
@add_format_option()
@pass_workspace
def print_stats(workspace: Workspace, output_format: str) -> None:
    """Count the trials of each mode."""
    counts = db.compute_stats(_get_existing_store(workspace))
    rows = [("mode", "trials", "first", "last", "models", "sources")]
    for count in counts:
        models, sources = format_list([*count.models]), format_list([*count.sources])
        rows.append((_format_mode(count), f"{count.trials:,}", count.first or "", count.last or "", models, sources))
    total = _sum_trials(counts)
    lines = [f"{format_count(total, 'trial')}.", *(align_columns(rows) if counts else [])]
    print_result(output_format, {"trials": total, "modes": counts}, lines)


@run_command.command("verify")
@add_format_option()
@pass_workspace
def verify_store(workspace: Workspace, output_format: str) -> None:
    """Verify that no stored trial was modified. Exits 1 on any problem."""
    result = db.verify_store(_get_existing_store(workspace))
    summary = f"{format_count(result.trials, 'valid trial')}, {format_count(len(result.problems), 'problem')}."
    print_result(output_format, result, [*result.problems, summary])
    if result.problems:
        raise click.exceptions.Exit(EXIT_BLOCKED)


@run_command.command("copy")
@click.argument("locations", nargs=-1, required=True, metavar="[SOURCE] TARGET")
@add_format_option()
@pass_workspace
def copy_trials(workspace: Workspace, locations: tuple[str, ...], output_format: str) -> None:
    """Copy the trials of SOURCE to TARGET. SOURCE defaults to --trials."""
    if len(locations) > 2 or not all(locations):
        raise click.UsageError("Pass TARGET, or SOURCE and TARGET. Neither may be empty.")
    source_location, target_location = (workspace.layout.trials, *locations)[-2:]
    directory = workspace.tree.directory
    with Workspace(directory, trials=source_location) as source, Workspace(directory, trials=target_location) as target:
        counts = db.copy_trials(_get_existing_store(source), target.store)
    lines = [f"{_format_mode(row)}: {row.trials:,} copied, {row.already_there:,} already stored" for row in counts]
    lines.append(f"Copied {format_count(_sum_trials(counts), 'trial')}.")
    print_result(output_format, {"trials": _sum_trials(counts), "modes": counts}, lines)


@run_command.command("flush")
@add_format_option()
@pass_workspace
def flush_journal(workspace: Workspace, output_format: str) -> None:
    """Move the trials of a killed run from the journal to files that can be committed."""
    store = _get_existing_store(workspace)
    counts = db.flush_journal(store, _log_wait)
    lines = [f"{count.mode}: {count.trials:,}" for count in counts]
    total = _sum_trials(counts)
    print_result(
        output_format, {"trials": total, "modes": counts}, [*lines, f"Flushed {format_count(total, 'trial')}."]
    )


@run_command.command("prune")
@click.option(
    "--max-age-days", type=DAY_RANGE, metavar="DAYS", help="For modes not in the policy.  [default: keep their trials]"
)
@click.option("--superseded", is_flag=True, help="Delete the uncommitted trials of abandoned setups instead.")
@add_base_option("With --superseded, also keep the setup of this git ref.  [default: the default branch]")
@click.option("--dry-run", is_flag=True, help="Count the trials without deleting them.")
@add_format_option()
@pass_workspace
def prune_trials(
    workspace: Workspace,
    max_age_days: int | None,
    superseded: bool,
    base: str | None,
    dry_run: bool,
    output_format: str,
) -> None:
    """Delete the trials that have expired or are dated in the future."""
    if superseded and max_age_days is not None:
        raise click.UsageError("--superseded deletes no trial by age, so it cannot be combined with --max-age-days.")
    if superseded:
        _prune_superseded(workspace, base, dry_run, output_format)
        return
    if base:
        raise click.UsageError("--base requires --superseded.")
    counts = db.prune_trials(workspace, max_age_days=max_age_days, dry_run=dry_run)
    lines = [f"{_format_mode(count)}: {count.trials:,}" for count in counts if count.trials]
    total, future_count = _sum_trials(counts), sum(count.future_dated for count in counts)
    summary = f"{'Would delete up to' if dry_run else 'Deleted'} {format_count(total - future_count, 'expired trial')}"
    summary += f" and {format_count(future_count, 'future-dated trial')}." if future_count else "."
    print_result(output_format, {"trials": total, "dry_run": dry_run, "modes": counts}, [*lines, summary])


def _prune_superseded(workspace: Workspace, base: str | None, dry_run: bool, output_format: str) -> None:
    counts = prune_superseded(workspace, base_ref=base, dry_run=dry_run, on_wait=_log_wait)
    lines = [f"{count.mode}: {count.trials:,}, of {format_count(count.setups, 'abandoned setup')}" for count in counts]
    total = _sum_trials(counts)
    lines.append(f"{'Would delete' if dry_run else 'Deleted'} {format_count(total, 'superseded trial')}.")
    print_result(output_format, {"trials": total, "dry_run": dry_run, "modes": counts}, lines)


def _log_wait() -> None:
    click.echo("Waiting for a run to finish.", err=True)


def _get_existing_store(workspace: Workspace) -> TrialStore:
    """Return `workspace.store`. Raise if its path does not exist, so that a typo is not reported as an empty store."""
    location = workspace.layout.trials
    if not is_url(location) and not workspace.tree.resolve_path(location).exists():
        raise InputError("the trial store does not exist", "Check the path, or create it with `gate run`.", location)
    return workspace.store


def _format_mode(count: db.ModeCount) -> str:
    return f"{count.mode} (tenant {count.tenant})" if count.tenant else count.mode


def _sum_trials(counts: Sequence[db.ModeCount]) -> int:
    return sum(count.trials for count in counts)
