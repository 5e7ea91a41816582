"""Test the README, the pages on the policy, specs and limits, and the examples that they link to."""

import re
import shlex
import shutil

import click
import pytest

from gate.cli import gate
from gate.config.policy import Constraints, Mode, Pin, Policy, Waiver
from gate.config.spec import Spec, Task
from gate.core import limits
from tests.support.docs import extract_code_blocks
from tests.support.project import ROOT, get_day, run_gate
from tests.support.provider import MockProvider

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/*.md")]
LARGE_MODEL, SMALL_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct"


def get_anchors(page):
    headings = re.findall(r"^#+ (.*)$", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_relative_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = (page.parent / path) if path else page
        assert target.exists(), path
        assert not anchor or anchor in get_anchors(target), f"{path}#{anchor}"


def test_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    paths = [page.relative_to(ROOT).as_posix() for page in ROOT.glob("docs/**/*.md")]
    assert [path for path in paths if f"({path})" not in readme] == []


def iter_commands(group, context):
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        yield from iter_commands(command, context) if isinstance(command, click.Group) else [command]


def test_every_flag_is_documented():
    manual = re.sub(r"--\[no-\]([\w-]+)", r"--\1 --no-\1", "".join(page.read_text() for page in PAGES))
    documented_flags = set(re.findall(r"(?<![\w-])--?\w[\w-]*", manual))
    parameters = [parameter for command in iter_commands(gate, click.Context(gate)) for parameter in command.params]
    options = [parameter for parameter in parameters if isinstance(parameter, click.Option)]
    flags = {flag for option in options for flag in (*option.opts, *option.secondary_opts)}
    assert flags - documented_flags == set()


@pytest.mark.parametrize(
    ("page", "models"), [("policy.md", [Policy, Mode, Pin, Constraints, Waiver]), ("specs.md", [Spec, Task])]
)
def test_every_key_is_documented(page, models):
    text = (ROOT / "docs" / page).read_text()
    keys = {field.alias or name for model in models for name, field in model.model_fields.items()} - {"$schema"}
    assert sorted(key for key in keys if not re.search(rf'[`"]{key}[`":]', text)) == []


def test_documented_limits_match_constants():
    page = (ROOT / "docs/limits.md").read_text()
    sizes = [limits.MAX_FILE_BYTES, limits.MAX_ARCHIVE_BYTES, limits.MAX_RESPONSE_BYTES]
    expected = [f"{size // limits.MB:,} MB" for size in sizes]
    expected += [
        f"{limits.MAX_NESTING_DEPTH} levels",
        f"{limits.MAX_YAML_ALIAS_NODES:,} values",
        f"{limits.PATTERN_TIMEOUT_SECONDS:g} second",
    ]
    assert [limit for limit in expected if limit not in page] == []


@pytest.mark.parametrize("years_ahead", [0, 50])
def test_readme_first_command_approves_only_the_large_model(monkeypatch, years_ahead):
    monkeypatch.chdir(ROOT)
    _, *arguments = shlex.split(extract_code_blocks("README.md", "sh")[0].rpartition("&&")[2])
    result = run_gate(*arguments, "--format", "json", "--as-of", get_day(365 * years_ahead))
    assert result.exit_code == 0
    assert result.get_row(LARGE_MODEL)["eligible"] is True
    assert result.get_row(LARGE_MODEL)["trials"] == 300
    assert result.get_row(SMALL_MODEL)["eligible"] is False
    assert result.proposal["action"] == "keep"


def test_readme_setup_ends_with_a_passing_check(project):
    rows = "".join(f"Ticket number {i} is about {queue},{queue}\n" for i, queue in enumerate(["billing", "bug"] * 15))
    project.write("tickets.csv", f"Text,Label\n{rows}")
    shutil.copy(ROOT / "examples/ticket-routing/app.py", project.path)
    lines = [line for line in extract_code_blocks("README.md", "sh")[1].splitlines() if line.startswith("gate ")]
    init, run = (shlex.split(line.partition("  #")[0])[1:] for line in lines)
    assert project.run_gate(*init).exit_code == 0
    project.write("routes.json", re.sub(r'"TODO[^"]*"', '"Written"', (project.path / "routes.json").read_text()))
    with MockProvider(lambda request: request.prompt.split()[-1]) as provider:
        assert project.run_gate(*run, env=provider.env).exit_code == 0
    assert project.run_check().get_row("openai/gpt-4o-mini")["successes"] == 30


@pytest.mark.parametrize("years_ahead", [0, 50])
def test_agent_example_rejects_the_forbidden_tool_call(years_ahead):
    result = run_gate(
        "check", "-C", ROOT / "examples/support-agent", "--format", "json", "--as-of", get_day(365 * years_ahead)
    )
    row = result.get_row("example/eager-agent")
    assert result.exit_code == 0
    assert row["passed"] == 29
    assert row["reasons"][0] == "forbidden_tool"
    assert row["failing"][0]["id"] == "refund-2"


def test_policy_and_spec_examples_form_a_valid_project(project):
    spec, columns = extract_code_blocks("docs/specs.md", "yaml")
    project.write("routes.yaml", extract_code_blocks("docs/policy.md", "yaml")[0])
    project.write("eval/regression/a.yaml", f"{spec}recordings: ../a.jsonl\noutput_format: text\n")
    project.write("eval/a.jsonl", extract_code_blocks("docs/specs.md", "json")[0])
    assert project.run_check().get_row("vendor/small")["trials"] == 1
    project.write("eval/regression/a.yaml", f"{spec.partition('tasks:')[0]}tasks: ../a.csv\n{columns}")
    project.write("eval/a.csv", "Ticket No,Customer text,Team\n1,Charged twice,billing\n")
    assert project.run_check().get_codes() == ["no_evidence"]
