"""The `gate` command. Each subcommand is a module of this package, imported on first use."""

import gc
import os
import sys
from importlib import import_module
from typing import Any
lazy import traceback

import click

from gate.core.errors import InputError
from gate.core.text import to_single_line

EXIT_BLOCKED, EXIT_BAD_INPUT, EXIT_BUG = 1, 2, 3
_MAX_REUSED_BLOCK_BYTES = 31 * 2**20  # mallopt(3): the dynamic M_MMAP_THRESHOLD has a limit of 32 MiB

# In the order of `gate --help`. The module of each name defines the click command `run_command`.
_COMMANDS = (
    "init",
    "run",
    "check",
    "explain",
    "diff",
    "label",
    "import",
    "ori",
    "route",
    "export",
    "serve",
    "db",
    "schema",
    "action",
)


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        module_name = "imports" if cmd_name == "import" else cmd_name  # `import` is a keyword
        return import_module(f"gate.cli.{module_name}").run_command if cmd_name in _COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            for problem in error.problems:
                click.echo(f"error: {to_single_line(str(problem))}", err=True)
            ctx.exit(EXIT_BAD_INPUT)
        except click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError:
            raise
        except Exception:
            click.echo(f"{traceback.format_exc()}\nThis is a bug in model-eval-gate. Please report it.", err=True)
            ctx.exit(EXIT_BUG)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="model-eval-gate")
def gate() -> None:
    """Check that each approved model has enough current evidence to serve its mode.

    Exit codes: 0 pass, 1 blocked or refused, 2 invalid input or usage, 3 internal error.
    """


def main() -> None:
    # Loading trials allocates many objects and no cyclic garbage, so frequent collection only adds time.
    gc.set_threshold(1_000_000, 10, 10)
    # glibc then reuses the memory of a file that was parsed, which saves page faults. This block touches no page.
    bytes(_MAX_REUSED_BLOCK_BYTES)
    if "run" not in sys.argv:  # the user's program and graders would inherit the variable
        os.environ["PYDANTIC_DISABLE_PLUGINS"] = "1"  # searching for plugins takes a tenth of the start-up time
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="replace")  # type: ignore[union-attr]
    try:
        gate(prog_name="gate")
    finally:
        gc.freeze()  # exempts live objects from the collection at interpreter shutdown
