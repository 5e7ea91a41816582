"""Options that several commands share."""

from collections.abc import Callable
from datetime import date
from functools import wraps
from typing import Any

import click

from gate.core.limits import MAX_DAYS
lazy from gate.core.fields import parse_date
lazy from gate.workspace import Workspace

type Callback = Callable[..., None]
DAY_RANGE = click.IntRange(0, MAX_DAYS)


def _parse_as_of(context: click.Context, parameter: click.Parameter, text: str | None) -> date | None:
    try:
        return parse_date(text) if text else None
    except ValueError as error:
        raise click.BadParameter(f"{error}.") from None


as_of_option = click.option("--as-of", metavar="DATE", callback=_parse_as_of, help="Override today's date (UTC).")
mode_option = click.option("--mode", "modes", multiple=True, metavar="MODE", help="Select only this mode. Repeatable.")


def _reject_empty_ref(context: click.Context, parameter: click.Parameter, ref: str | None) -> str | None:
    if ref == "":
        raise click.BadParameter("the value is empty. Pass a branch or commit.")
    return ref


def add_base_option(help_text: str) -> Callable[[Callback], Callback]:
    return click.option("--base", metavar="REF", callback=_reject_empty_ref, help=help_text)


def add_format_option(*extra_formats: str) -> Callable[[Callback], Callback]:
    choice = click.Choice(["text", "json", "markdown", *extra_formats], case_sensitive=False)
    return click.option("--format", "output_format", type=choice, default="text", show_default=True)


def add_workspace_options(callback: Callback) -> Callback:
    """Add -C, --policy, --specs, --trials and --as-of, as the arguments of `Workspace`."""
    options = [
        click.option("-C", "directory", default=".", metavar="DIR", help="The project directory."),
        click.option("--policy", metavar="FILE", help="The policy file.  [default: routes.json, .yaml or .yml]"),
        click.option("--specs", metavar="DIR", help="The spec directory.  [default: eval/regression]"),
        click.option(
            "--trials",
            metavar="LOCATION",
            help="A directory, SQLite file or postgresql:// URL.  [default: eval/trials]",
        ),
        as_of_option,
    ]
    for add_option in reversed(options):
        callback = add_option(callback)
    return callback


def pass_workspace(callback: Callback) -> Callback:
    """Add the workspace's options, and pass `callback` the `workspace` that they select."""

    @add_workspace_options
    @wraps(callback)
    def call_with_workspace(
        directory: str, policy: str | None, specs: str | None, trials: str | None, as_of: date | None, **arguments: Any
    ) -> None:
        with Workspace(directory, policy=policy, specs=specs, trials=trials, as_of=as_of) as workspace:
            callback(workspace=workspace, **arguments)

    return call_with_workspace
