"""gate schema"""

import click

lazy from gate.report import render_json
lazy from gate.scaffold.json_schema import build_json_schema

_SCHEMA_NAMES = ("policy", "spec", "report")


@click.command("schema")
@click.argument("name", type=click.Choice(_SCHEMA_NAMES, case_sensitive=False), required=False)
def run_command(name: str | None) -> None:
    """Print the JSON Schema of the policy, a spec or the report. By default, print all three in one object."""
    click.echo(render_json(build_json_schema(name) if name else {key: build_json_schema(key) for key in _SCHEMA_NAMES}))
