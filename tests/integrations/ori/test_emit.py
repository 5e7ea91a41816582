"""`gate ori emit`: the file is type-checked by tsc and run by Bun, against a fake of `ori/eval`."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.support.programs import require_program
from tests.support.project import MODE, MODEL, get_day

TEST_DIRECTORY = Path(__file__).parent
MENTIONS = {"kind": "mentions", "substrings": ["refund"]}
SUPPORTED_GRADERS = [
    MENTIONS,
    {"kind": "toolCalled", "tools": ["find_order", {"name": "find_order", "times": 1}]},
    {"kind": "toolCalled", "tools": [{"name": "find_order", "args": {"id": 88}}]},
    {"kind": "toolNotCalled", "tools": ["wipe"]},
    {"kind": "costAtMost", "maxUsd": 0.02},
    {"kind": "latencyAtMost", "maxMs": 1000},
]
SPECIAL_STRINGS = [
    "`${process.exit(1)}` \\` \\n \\",
    '"; process.exit(1); // */ </script>',
    "one\ntwo\r\n\u2028\u2029\x00\x7f\u202e\ufeff",
    "naïve 😀 日本語 \U000e0001",
    "import x from '/abs/node_modules/x'; \\from '/y'",
    "const models = await candidateModels({});",
]


def write_spec(project, graders=(MENTIONS,), prompts=("Order 88",), **settings):
    tasks = [{"id": f"t{i} {text}", "vars": {"prompt": text}, "gold": "x"} for i, text in enumerate(prompts)]
    return project.write_spec(**{"graders": list(graders), "tasks": tasks, "output_format": "text", **settings})


def run_emit(project, *arguments):
    return project.run_gate("ori", "emit", "--mode", MODE, *arguments)


def get_eval_path(project, shape="regression"):
    return project.path / f"evals/{MODE}/{MODE}.{shape}.eval.ts"


def run_npm_program(project, name, *arguments):
    """Run the program `name` in `project`. `npm install --prefix tests/integrations/ori` installs it."""
    program = require_program(str(TEST_DIRECTORY / "node_modules/.bin" / name))
    project.write(
        "node_modules/ori/package.json", {"name": "ori", "type": "module", "exports": {"./eval": "./eval.ts"}}
    )
    project.write("node_modules/ori/eval.ts", (TEST_DIRECTORY / "double/eval.ts").read_text())
    return subprocess.run([program, *arguments], cwd=project.path, capture_output=True, text=True, errors="replace")


def run_eval(project, shape="regression"):
    """Run the eval with Bun. Return the completed process and the calls that the agent received."""
    process, log = (
        run_npm_program(project, "bun", "test", str(get_eval_path(project, shape))),
        project.path / "calls.jsonl",
    )
    return process, [json.loads(line) for line in log.read_bytes().splitlines()] if log.exists() else []


def test_regression_and_bakeoff_evals_type_check(project):
    write_spec(project.write_policy(), SUPPORTED_GRADERS, SPECIAL_STRINGS, system="Be brief")
    for shape in ("regression", "bakeoff"):
        assert run_emit(project, "--shape", shape, "--out", ".").exit_code == 0
    options = {"strict": True, "noEmit": True, "skipLibCheck": True, "noUnusedLocals": True, "types": ["bun"]}
    options |= {"module": "preserve", "target": "esnext", "typeRoots": [str(TEST_DIRECTORY / "node_modules/@types")]}
    project.write("tsconfig.json", {"compilerOptions": options, "include": ["evals"]})
    process = run_npm_program(project, "tsc")
    assert process.returncode == 0, process.stdout
    get_eval_path(project).write_text(get_eval_path(project).read_text().replace("toMention", "toMatch"))
    assert "toMatch" in run_npm_program(project, "tsc").stdout


def test_special_characters_reach_agent_unchanged(project):
    named_grader = {"kind": "exactMatch", "name": "x\nprocess.exit(1)\u2028process.exit(1)"}
    write_spec(project.write_policy(), [*SUPPORTED_GRADERS, named_grader], SPECIAL_STRINGS, system="About {{prompt}}")
    run_emit(project, "--out", ".")
    process, calls = run_eval(project)
    assert process.returncode == 0, process.stderr
    assert calls == [{"model": MODEL, "prompt": text, "systemPrompt": f"About {text}"} for text in SPECIAL_STRINGS]
    assert "from '/" not in get_eval_path(project).read_text()


@pytest.mark.parametrize(
    "grader",
    [
        {"kind": "mentions", "substrings": ["refund", "sorry"]},
        {"kind": "toolCalled", "tools": ["wipe"]},
        {"kind": "toolCalled", "tools": [{"name": "find_order", "times": 2}]},
        {"kind": "toolCalled", "tools": [{"name": "find_order", "args": {"id": 7}}]},
        {"kind": "toolNotCalled", "tools": ["find_order"]},
        {"kind": "costAtMost", "maxUsd": 0.001},
        {"kind": "latencyAtMost", "maxMs": 100},
    ],
)
def test_each_assertion_can_fail(project, grader):
    run_emit(write_spec(project.write_policy(), [grader]), "--out", ".")
    process, _ = run_eval(project)
    assert process.returncode == 1
    assert "EvalAssertionError" in process.stderr


def test_unavailable_model_fails_before_any_call(project):
    run_emit(write_spec(project.write_policy(model="acme/removed")), "--out", ".")
    process, calls = run_eval(project)
    assert process.returncode == 1
    assert "acme/removed is not live" in process.stderr
    assert calls == []


def test_bakeoff_runs_catalog_models_that_match_query(project):
    options = ["--shape", "bakeoff", "--limit", "2", "--max-prompt-price", "0.000001"]
    run_emit(write_spec(project.write_policy()), *options, "--out", ".")
    process, calls = run_eval(project, "bakeoff")
    assert [call["model"] for call in calls] == ["acme/small", "acme/failing"]
    assert "1 pass" in process.stderr
    assert "1 fail" in process.stderr
    assert "a proposal, never an approval" in get_eval_path(project, "bakeoff").read_text()


@pytest.mark.parametrize(
    "grader",
    [
        {"kind": "exactMatch"},
        {"kind": "mustNotContain", "substrings": ["sorry"]},
        {"kind": "regexMatch", "pattern": "refund"},
        {"kind": "mentions", "substrings": ["Straße"]},
        {"kind": "llmJudge", "model": "acme/judge", "rubric": "Is it kind?"},
        {"kind": "toolSequence", "sequence": ["a", "b"]},
        {"kind": "toolCalled", "tools": [{"name": "a", "args": {"filter": {"id": 1}}}]},
        {"kind": "toolCalled", "tools": [{"name": "a", "args": {"id": 1}, "times": 2}]},
        {"kind": "toolNotCalled", "tools": [{"name": "a", "args": {"id": 1}}]},
    ],
)
def test_unsupported_grader_is_listed_and_not_approximated(project, grader):
    result = run_emit(write_spec(project.write_policy(), [grader]), "--out", ".")
    assert result.exit_code == 1
    assert "--allow-empty" in result.stderr
    assert not get_eval_path(project).exists()
    header, _, code = run_emit(project, "--allow-empty").stdout.partition("import {")
    assert "WARNING" in header
    assert f"- {grader['kind']}: " in header
    assert "check: () => {}" in code
    source = run_emit(write_spec(project, [grader, MENTIONS])).stdout
    assert 'run.toMention("refund");' in source
    assert "WARNING" not in source


def test_header_lists_differences_from_gate_run(project):
    failing_task = {
        "id": "hard",
        "vars": {"prompt": "too hard"},
        "known_failing": {"reason": "new", "expires": get_day(5)},
    }
    tasks = [failing_task, {"id": "easy", "vars": {"prompt": "easy"}}]
    source = run_emit(
        write_spec(project.write_policy(provider={"only": ["host"]}), tasks=tasks, params={"seed": 1})
    ).stdout
    assert "provider pin is not applied" in source
    assert "`params` are not sent" in source
    assert "known_failing" in source
    assert "too hard" not in source


def test_check_detects_policy_and_spec_changes(project):
    write_spec(project.write_policy())
    assert "is missing" in run_emit(project, "--check").stderr
    run_emit(project, "--out", ".")
    assert get_eval_path(project).read_text() == run_emit(project).stdout
    get_eval_path(project).write_bytes(get_eval_path(project).read_bytes().replace(b"\n", b"\r\n"))
    assert run_emit(project, "--check").exit_code == 0
    assert run_emit(project.write_policy(model="acme/new"), "--check").exit_code == 1
    assert run_emit(write_spec(project.write_policy(), prompts=["another"]), "--check").exit_code == 1


def test_check_reads_bakeoff_options_from_existing_file(project, tmp_path):
    options = ["--shape", "bakeoff", "--out", tmp_path / "output"]
    run_emit(write_spec(project.write_policy()), *options, "--limit", "3", "--max-prompt-price", "0")
    assert run_emit(project, *options, "--check").exit_code == 0
    assert run_emit(project, *options, "--check", "--limit", "4").exit_code == 1


def test_handwritten_eval_is_not_overwritten(project):
    write_spec(project.write_policy()).write(get_eval_path(project), "// handwritten")
    assert run_emit(project, "--out", ".").exit_code == 2
    assert get_eval_path(project).read_text() == "// handwritten"


@pytest.mark.parametrize(
    "arguments", [["--limit", "3"], ["--shape", "bakeoff", "--max-prompt-price", "nan"], ["--mode", "other"]]
)
def test_invalid_arguments_exit_2(project, arguments):
    assert run_emit(write_spec(project.write_policy()), *arguments).exit_code == 2


def test_mode_without_spec_exits_2(project):
    result = run_emit(project.write_policy())
    assert result.exit_code == 2
    assert "no spec" in result.stderr
