"""gate ori status, import and emit"""

from typing import Any, NoReturn

import click

from gate.cli import EXIT_BLOCKED
from gate.cli.imports import add_import_options, run_import
from gate.cli.options import add_format_option, pass_workspace
from gate.cli.output import print_result
from gate.core.errors import InputError
lazy from gate.app.imports import ORI_HISTORY_PATH
lazy from gate.integrations.ori.emit import EvalKind, GeneratedEval, ModelQuery, generate_eval
lazy from gate.integrations.ori.eval_file import EvalFile
lazy from gate.integrations.ori.status import STATUS_NOTE, detect_components
lazy from gate.report import render_json
lazy from gate.report.markup import format_code_block
lazy from gate.workspace import Workspace

# No model costs this many USD per token, so such a value is probably a price per million tokens.
_PRICE_WARNING_THRESHOLD = 0.01


@click.group("ori")
def run_command() -> None:
    """Import Ori Eval results and generate Ori evals. Ori need not be installed."""


@run_command.command("status")
@add_format_option()
@pass_workspace
def print_status(workspace: Workspace, output_format: str) -> None:
    """Report whether Ori, Bun, an API key and a history file are present."""
    components = detect_components(workspace)
    lines = [f"{name:<8} {'found' if item.found else 'missing':<8} {item.detail}" for name, item in components.items()]
    print_result(output_format, {"schema": 1, **components, "note": STATUS_NOTE}, [*lines, "", STATUS_NOTE])


@run_command.command("import")
@click.option("--history", metavar="FILE", help="A history, or `ori eval --json`.  [default: .ori/eval/history.jsonl]")
@add_import_options
def import_history(workspace: Workspace, history: str | None, **arguments: Any) -> None:
    """Propose a model from Ori's history."""
    if history is None and not workspace.tree.is_file(ORI_HISTORY_PATH):
        fix = "Ori writes it only next to a features/ directory. Pass the output of `ori eval --json` as --history."
        raise InputError("the history file does not exist", fix, ORI_HISTORY_PATH)
    run_import(workspace, [ORI_HISTORY_PATH if history is None else history], **arguments)


@run_command.command("emit")
@click.option("--mode", "mode_name", required=True, metavar="MODE", help="The mode whose spec to emit.")
@click.option(
    "--shape",
    "kind",
    type=click.Choice(["regression", "bakeoff"], case_sensitive=False),
    default="regression",
    show_default=True,
    help="Test the approved model, or candidates from the model catalog.",
)
@click.option("--limit", type=click.IntRange(1, 1000), metavar="N", help="Models in a bake-off.  [default: 5]")
@click.option("--max-prompt-price", type=float, metavar="USD", help="For a bake-off. Per token, as in Ori: 0.000001.")
@click.option("--out", metavar="DIR", help="Write the eval to DIR/evals/MODE/MODE.SHAPE.eval.ts instead of stdout.")
@click.option("--allow-empty", is_flag=True, help="Emit even if Ori can assert none of the graders.")
@click.option("--check", is_flag=True, help="Write nothing; exit 1 if the eval file is out of date.")
@add_format_option()
@pass_workspace
def emit_eval(
    workspace: Workspace,
    mode_name: str,
    kind: EvalKind,
    out: str | None,
    allow_empty: bool,
    check: bool,
    output_format: str,
    **query_options: Any,
) -> None:
    """Generate an Ori eval from a mode's spec."""
    query = ModelQuery(**query_options)
    _validate_query(kind, query)
    mode = workspace.select_modes([mode_name])[0]
    eval_file = EvalFile(workspace, out or ".", mode, kind)
    if check:
        if mismatch := eval_file.find_mismatch(query):
            _exit_blocked(mismatch)
        click.echo(f"{eval_file.path} matches the policy and the spec.")
        return
    generated = generate_eval(mode, kind, query, workspace.day)
    for line in generated.not_asserted:
        click.echo(f"Not asserted: {line}", err=True)
    if generated.is_empty and not allow_empty:
        _exit_blocked(
            f"Ori can assert none of the graders of {mode_name}, so the eval would pass for any answer. Evaluate the "
            "mode with `gate run`, or pass --allow-empty to emit it with a warning."
        )
    if out is not None:
        eval_file.write_source(generated.source)
    _print_eval(generated, eval_file.path, output_format, is_written=out is not None)


def _validate_query(kind: EvalKind, query: ModelQuery) -> None:
    price = query.max_prompt_price
    if kind != "bakeoff" and query != ModelQuery():
        raise click.UsageError("--limit and --max-prompt-price select a bake-off's models. Add `--shape bakeoff`.")
    if price is not None and not 0 <= price < float("inf"):
        raise click.BadParameter(f"{price:g} is not a finite, non-negative number.", param_hint="--max-prompt-price")
    if price and price >= _PRICE_WARNING_THRESHOLD:
        warning = f"warning: --max-prompt-price is per token. For ${price:g} per million, pass {price / 1e6:g}."
        click.echo(warning, err=True)


def _exit_blocked(reason: str) -> NoReturn:
    click.echo(reason, err=True)
    raise click.exceptions.Exit(EXIT_BLOCKED)


def _print_eval(generated: GeneratedEval, path: str, output_format: str, *, is_written: bool) -> None:
    if output_format == "json":
        click.echo(render_json({"schema": 1, "path": path, "written": is_written, **generated._asdict()}))
    elif is_written:
        click.echo(f"Wrote {path}")
    else:
        source = generated.source.removesuffix("\n")
        click.echo(format_code_block(source, "ts") if output_format == "markdown" else source)
