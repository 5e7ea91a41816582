"""gate init"""

import json
import os
from collections.abc import Iterator, Sequence
from typing import Any

import click

from gate.cli.options import pass_workspace
from gate.core.text import format_command
lazy from gate.providers import endpoints
lazy from gate.report.text import join_lines
lazy from gate.scaffold import generator
lazy from gate.scaffold.generator import InitOptions, ProjectPlan
lazy from gate.scaffold.workflow import get_path_overrides
lazy from gate.stores import is_url
lazy from gate.workspace import Workspace


@click.command("init")
@click.option("--cases", metavar="FILE", help="Build the spec from this data set: CSV, TSV, xlsx, JSONL, JSON or YAML.")
@click.option("--model", metavar="MODEL", help="The model to approve, by its id at your endpoint.")
@click.option("--mode", metavar="MODE", help="The mode name.  [default: the name of the --cases file]")
@click.option("--prompt", metavar="FILE[#NAME]", help="The system prompt: a text file, or a constant as app.py#PROMPT.")
@click.option("--input", "inputs", multiple=True, metavar="COLUMN", help="A column to send to the model. Repeatable.")
@click.option(
    "--label",
    "labels",
    multiple=True,
    metavar="COLUMN[=KEY]",
    help="A column of expected answers, and its key in a JSON response. Repeatable.",
)
@click.option("--id", "id_column", metavar="COLUMN", help="The column of case ids.")
@click.option("--sheet", metavar="NAME", help="The sheet of a workbook that contains the cases.")
@click.option("--classes", metavar="[VALUE=]NAME,...", help="The class names of integer labels, from 0 by default.")
@click.option(
    "--choice-format",
    type=click.Choice(["letter", "text", "index", "position"]),
    help="How a multiple-choice label identifies an option. An index starts at 0, and a position at 1.",
)
@click.option(
    "--output-format",
    type=click.Choice(["json", "text"], case_sensitive=False),
    help="The model's response format.  [default: json if the prompt requests it]",
)
@pass_workspace
def run_command(workspace: Workspace, **arguments: Any) -> None:
    """Generate a policy, a spec and the workflow. Existing files are not overwritten."""
    options = InitOptions(**arguments)
    if not options.cases and any(value for name, value in arguments.items() if name not in ("model", "mode", "prompt")):
        raise click.UsageError(
            "--input, --label, --id, --sheet, --classes, --choice-format and --output-format require --cases."
        )
    if options.model is not None and not options.model.strip():
        raise click.BadParameter("the value is empty.", param_hint="--model")
    plan = generator.plan_project(workspace, options)
    generator.write_project(plan, workspace.tree)
    click.echo(join_lines(list(_format_summary(plan, options, _build_project_flags(workspace)))))


def _build_project_flags(workspace: Workspace) -> list[str]:
    """Return the flags with which other commands open `workspace`, with a placeholder for a database URL."""
    directory = os.path.relpath(workspace.tree.directory)
    flags = [] if directory == "." else ["-C", directory]
    for key, value in get_path_overrides(workspace.layout).items():
        flags += [f"--{key}", "YOUR_DATABASE_URL" if is_url(value) else value]
    return flags


def _format_summary(plan: ProjectPlan, options: InitOptions, project_flags: Sequence[str]) -> Iterator[str]:
    yield from (f"wrote   {path}" for path in plan.files)
    if plan.attribute_edit:
        yield f"marked  the trials as generated in {plan.attribute_edit.path}"
    yield from (f"skipped {path} (already exists)" for path in plan.existing_paths)
    if plan.spec_path and options.cases:
        yield from ("", f"From {options.cases}:", *(f"  {note}" for note in plan.notes))
    yield from ("", "Next:")
    for number, (first_line, *other_lines) in enumerate(_format_next_steps(plan, options, project_flags), 1):
        yield from (f"  {number}. {first_line}", *(f"     {line}" for line in other_lines))


def _format_next_steps(plan: ProjectPlan, options: InitOptions, project_flags: Sequence[str]) -> Iterator[list[str]]:
    init, run, check = (format_command("gate", name, *project_flags) for name in ("init", "run", "check"))
    model_step = "" if options.model else f"replace {generator.PLACEHOLDER_MODEL}, and "
    if plan.mode_entry:
        entry_lines = json.dumps(plan.mode_entry, indent=2, ensure_ascii=False).split("\n")[1:-1]
        yield [f"Add this under `modes` in {plan.policy_path}, {model_step}complete its TODOs:", *entry_lines]
    elif plan.policy_path in plan.files:
        yield [f"In {plan.policy_path}, {model_step}complete the three TODOs: purpose, use_when and do_not_use_when."]
    if plan.spec_path and not options.cases:
        yield [
            f"In {plan.spec_path}, replace the sample with your prompt and about 100 cases.",
            "Or delete it and the policy, and generate both from your own table:",
            f"  {init} --cases FILE.csv --model MODEL --prompt app.py#PROMPT",
        ]
    yield [
        f"Set one of {', '.join(endpoints.HOST_BY_KEY_VARIABLE)},",
        "or GATE_BASE_URL and GATE_API_KEY. Run the trials:",
        f"  {run}",
    ]
    yield [
        f"When `{check}` passes, commit these files and the trials.",
        f"On GitHub, make `{plan.workflow_job_id}` a required status check.",
    ]
