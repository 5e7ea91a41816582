"""gate serve"""

import os
from contextlib import closing, suppress

import click

from gate.cli.options import pass_workspace
from gate.core.errors import InputError
from gate.core.text import to_single_line
lazy from gate.workspace import Workspace


@click.command("serve")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65_535), default=8000, show_default=True, help="0 selects a free port.")
@click.option(
    "--database",
    metavar="LOCATION",
    envvar="GATE_DATABASE",
    help="A SQLite file or postgresql:// URL for outcomes.  "
    "[default: --trials if a database, else a PostgreSQL DATABASE_URL, else outcomes.db]",
)
@click.option("--max-usd", type=click.FloatRange(0), metavar="N", help="The maximum cost of one evaluation run.")
@pass_workspace
def run_command(workspace: Workspace, host: str, port: int, database: str | None, max_usd: float | None) -> None:
    """Record production outcomes and route over HTTP. GATE_TOKENS="tenant:token,..." lists the accepted tokens."""
    if workspace.as_of:
        cause = f"--as-of {workspace.as_of} would store outcomes and trials under a false date"
        raise InputError(cause, "Omit it. `gate route MODE --as-of DATE` shows the decision for another date.")
    try:
        from gate.service.api import create_app, create_listener, create_server, get_listener_url
        from gate.service.backend import Backend
        from gate.service.middleware import TokenRegistry
    except ModuleNotFoundError as error:
        raise InputError(f"the service needs {error.name}", "Install model-eval-gate with its `serve` extra.") from None
    tokens = TokenRegistry(os.environ.get("GATE_TOKENS", ""))
    # An empty `host` would bind every interface, and it can result from an unset shell variable.
    with (
        create_listener(host or "127.0.0.1", port) as listener,
        closing(Backend(workspace, database, os.environ, max_usd)) as backend,
        suppress(KeyboardInterrupt),
    ):
        server = create_server(create_app(backend, tokens))
        policy = f"the policy {backend.project.source.file}" if backend.project else "no policy"
        message = f"Listening on {get_listener_url(listener)} with {policy} and {backend.database.display_name}"
        click.echo(to_single_line(message), err=True)
        server.run([listener])
