"""gate action"""

import os
from datetime import date

import click

from gate.cli import EXIT_BAD_INPUT, EXIT_BLOCKED, EXIT_BUG
from gate.cli.options import as_of_option
lazy from gate.github.action import Action

_EXIT_CODES = {"success": 0, "blocked": EXIT_BLOCKED, "InputError": EXIT_BAD_INPUT, "bug": EXIT_BUG}


@click.command("action")
@as_of_option
def run_command(as_of: date | None) -> None:
    """Run as a step of a GitHub workflow.

    This is the container's entry point. It reads the INPUT_* and GITHUB_* variables that the runner sets.
    """
    raise click.exceptions.Exit(_EXIT_CODES[Action(os.environ, as_of).run()])
