"""Run the examples in docs/routing.md, docs/service.md, docs/trials.md and examples/router."""

import csv
import json
import shutil

import pytest

from tests.support.docs import extract_code_blocks, run_shell
from tests.support.programs import require_program
from tests.support.project import MODEL, ROOT, UserProject
from tests.support.provider import MockProvider, build_completion
from tests.support.service import run_service


@pytest.mark.parametrize("page", ["docs/routing.md", "docs/trials.md"])
def test_the_documented_commands_run(approved_project, page):
    for line in "".join(extract_code_blocks(page, "sh")).splitlines():
        assert approved_project.run_gate(*line.split()[1:]).exit_code == 0


@pytest.mark.parametrize("program", extract_code_blocks("docs/routing.md", "python"), ids=["openai", "pydantic-ai"])
def test_a_documented_recipe_sends_the_measured_request_or_nothing(project, provider, monkeypatch, program):
    params = {"temperature": 0.25, "top_k": 5}
    project.write_policy(provider={"only": ["a"], "allowFallbacks": False}).write_spec(params=params)
    provider.script = lambda request: build_completion(model=MODEL, object="chat.completion", created=1, usage=None)
    monkeypatch.chdir(project.path)
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    project.run_gate("export")
    exec(program, {})
    assert provider.requests == []
    project.store_trials(provider="a").run_gate("export")
    exec(program, {})
    (request,) = provider.requests
    assert request.model == MODEL
    assert request.body["provider"] == {"only": ["a"], "allow_fallbacks": False}
    assert params.items() <= request.body.items()


def test_the_header_line_has_the_documented_keys(approved_project):
    header = approved_project.list_trial_files()[0].read_text().splitlines()[0]
    assert list(json.loads(header)) == list(json.loads(extract_code_blocks("docs/trials.md", "json")[0]))


def test_the_documented_curl_requests_succeed(project):
    require_program("curl")
    with run_service(project.path) as service:
        script = extract_code_blocks("docs/service.md", "sh")[1].replace("http://127.0.0.1:8000", service.url)
        stdout = run_shell(script, project.path, TOKEN="acme-token")
    assert stdout.startswith('{"recorded":1,')
    assert "insufficient_evidence" in stdout


def test_the_router_example_calls_only_an_eligible_model(tmp_path):
    example = UserProject(shutil.copytree(ROOT / "examples/router", tmp_path / "router"))
    with (example.path / "eval/messages.csv").open(encoding="utf-8") as csv_file:
        gold_by_prompt = {row["prompt"]: row["gold.language"] for row in csv.DictReader(csv_file)}
    script = extract_code_blocks("examples/router/README.md", "sh")[0]
    with MockProvider(lambda request: gold_by_prompt.get(request.prompt, "de")) as provider:
        stdout = run_shell(script.removeprefix("gate run\n"), example.path, **provider.env)
        assert stdout.endswith("Left for a person.\n")
        assert provider.requests == []
        assert run_shell(script, example.path, **provider.env).endswith("\nde\n")
    assert len(provider.requests) == 181
    assert provider.requests[-1].messages[0] == provider.requests[0].messages[0]
    assert provider.requests[-1].body.keys() == provider.requests[0].body.keys()
