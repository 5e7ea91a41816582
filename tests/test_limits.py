"""Oversized and pathological input, each in a process with memory and CPU time limits."""

import io
import json
import resource
import subprocess
import zipfile
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gate.core.json_values import has_complete_matching
from gate.files.worktree import WorkTree
from tests.support.project import GATE, MODEL, build_tasks
from tests.support.provider import MockProvider, RawResponse

MB = 1024 * 1024
DEEP_NESTING = "[" * 200_000


def run_with_limits(project, *arguments, env=None, max_bytes=768 * MB):
    def set_limits():
        resource.setrlimit(resource.RLIMIT_DATA, (max_bytes, max_bytes))
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

    command = [GATE, *arguments, "-C", project.path]
    process = subprocess.run(command, capture_output=True, text=True, preexec_fn=set_limits, env=env, check=False)
    assert "Traceback" not in process.stderr
    return process.returncode, process.stdout + process.stderr


def write_recorded_answer(project, grader, answer, gold=None):
    task = {"id": "t", "input": "p", "gold": gold or {}, "output": answer}
    return project.write_policy().write_spec(graders=[grader], tasks=[task], k=1)


def build_exponential_schema(levels):
    definitions = {f"d{i}": {"anyOf": [{"$ref": f"#/$defs/d{i + 1}"}] * 2} for i in range(levels)}
    return {"$defs": definitions | {f"d{levels}": {"type": "null"}}, "$ref": "#/$defs/d0"}


@pytest.mark.parametrize(
    ("name", "content", "expected_message"),
    [
        ("a.json", DEEP_NESTING, "nested more than"),
        ("a.jsonl", DEEP_NESTING, "nested more than"),
        ("a.yaml", DEEP_NESTING, "nested more than"),
        ("a.yaml", "- &a0 [x, x]\n" + "".join(f"- &a{i + 1} [*a{i}, *a{i}]\n" for i in range(80)), "aliases expand"),
        ("a.yaml", f"- &a {'x' * MB}\n" + "- *a\n" * 5000, "aliases expand"),
        ("a.json", f"[{'9' * MB}]", "not valid JSON"),
        ("a.csv", 'id,prompt,gold.queue\n1,"' + "a,\n" * MB, "quotes are unbalanced"),
    ],
    ids=["json", "jsonl", "yaml", "aliases", "long alias", "digits", "quote"],
)
def test_pathological_case_file_is_rejected(project, name, content, expected_message):
    project.write_policy().write_spec(tasks=f"../{name}").write(f"eval/{name}", content)
    exit_code, output = run_with_limits(project, "check")
    assert exit_code == 2
    assert expected_message in output


@pytest.mark.parametrize("command", [["check"], ["import", "eval/a.csv", "--mode", "triage"]])
def test_oversized_file_is_rejected(project, command):
    with project.write_policy().write_spec(tasks="../a.csv").write("eval/a.csv", "").open("wb") as file:
        file.truncate(4096 * MB)
    exit_code, output = run_with_limits(project, *command)
    assert exit_code == 2
    assert "over the limit" in output


@pytest.mark.parametrize(
    ("grader", "answer", "expected_message"),
    [
        ({"kind": "regexMatch", "pattern": '^"(a|aa)+"$'}, f'"{"a" * 99}!"', "took over"),
        ({"kind": "regexMatch", "pattern": "((a{9999}){9999}){9999}"}, "1", "repeats"),
        ({"kind": "regexMatch", "pattern": "(" * 9999}, "1", "not a regular expression"),
        ({"kind": "jsonSchema", "schema": build_exponential_schema(60)}, "1", "expands"),
    ],
    ids=["backtracking", "counted repeats", "groups", "references"],
)
def test_grader_that_exceeds_a_limit_is_rejected(project, grader, answer, expected_message):
    exit_code, output = run_with_limits(write_recorded_answer(project, grader, answer), "check")
    assert exit_code == 2
    assert expected_message in output


@pytest.mark.parametrize(
    ("grader", "answer", "gold"),
    [
        ({"kind": "jsonSchema", "schema": {"pattern": r"^(a|aa)+\1$"}}, f'"{"a" * 99}!"', None),
        ({"kind": "jsonSchema", "schema": {"$ref": "#", "type": "null"}}, "1", None),
        ({"kind": "jsonSubset"}, json.dumps([{}] * 1100 + [1]), [{}] * 1101),
        ({"kind": "jsonSubset"}, json.dumps([*range(200_000)]), [*range(-1, 2000)]),
        ({"kind": "jsonSubset"}, '{"' * MB, [1]),
        ({"kind": "jsonSubset"}, "``` <think>" * 200_000, [1]),
        ({"kind": "normalizedFieldAgreement", "fields": "a"}, json.dumps({"a": "1, " * MB}), {"a": "x"}),
        ({"kind": "numericWithinTolerance", "fields": "a"}, json.dumps({"a": "9" * MB}), {"a": 1}),
        ({"kind": "regexMatch", "field": "9" * 9999, "pattern": "x"}, "[1]", None),
    ],
    ids=["schema pattern", "schema loop", "equal items", "long lists", "braces", "fences", "words", "number", "index"],
)
def test_pathological_answer_fails_grading(project, grader, answer, gold):
    exit_code, output = run_with_limits(write_recorded_answer(project, grader, answer, gold), "check")
    assert exit_code == 1
    assert "below_floor" in output


def test_many_unknown_task_ids_in_a_large_spec_are_rejected(project):
    project.write_policy().write_spec(tasks=build_tasks(50_000), recordings="../a.jsonl")
    project.write("eval/a.jsonl", "".join(f'{{"task": "t{i}x", "output": "a"}}\n' for i in range(50_000)))
    exit_code, output = run_with_limits(project, "check")
    assert exit_code == 2
    assert "has no task 't0x'" in output


@pytest.mark.parametrize("pattern", ["*a" * 40 + "*b", "[z-a]*", "**/" * 200 + "*b"])
def test_pathological_glob_is_rejected(project, pattern):
    project.write_policy(watch=pattern).write("a" * 200, "")
    project.write("d/" * 30 + "x", "")
    assert run_with_limits(project, "check")[0] == 2


def test_oversized_archive_member_is_rejected(project):
    buffer = io.BytesIO()
    with (
        zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("header.json", "w") as member,
    ):
        for _ in range(260):
            member.write(b" " * MB)
    project.write("a.eval", buffer.getvalue())
    exit_code, output = run_with_limits(project, "import", "a.eval", "--mode", "triage")
    assert exit_code == 2
    assert "256 MB" in output


@pytest.mark.parametrize(
    "content",
    ['<!DOCTYPE a [<!ENTITY b "c">]><testsuite>&b;</testsuite>', "<testsuite>" * 200_000 + "</testsuite>" * 200_000],
    ids=["entities", "nesting"],
)
def test_xml_with_entities_or_deep_nesting_is_rejected(project, content):
    project.write("a.xml", content)
    assert run_with_limits(project, "import", "a.xml", "--mode", "triage", "--model", MODEL)[0] == 2


ROW = '{"case_id":"c","model":"m","passed":true}'


@pytest.mark.parametrize(
    ("prefix", "item", "suffix"),
    [
        ("case_id,model,passed\n", "c,m,true\n", "c,m,true\n"),
        ("case_id\tmodel\tok\r", '"c\tm\ttrue\r', "c\tm\ttrue"),
        ("", f"{ROW}\n", ROW),
        ("[", f"{ROW},", f"{ROW}]"),
        ('{"evalId":"e","results":{"results":[', '{"success":true},', '{"success":true}]}}'),
        ('{"eval":{"task":"t"},"samples":[', '{"id":1},', '{"id":1}]}'),
        ('{"failures":[],"cases":[', '{"name":"c"},', '{"name":"c"}]}'),
        ('{"command":"eval","data":{"results":[', '{"model":"m"},', '{"model":"m"}]}}'),
        ("<testsuite>", '<testcase name="t"/>', '<testcase name="t"/></testsuite>'),
    ],
    ids=["csv", "tsv", "jsonl", "json", "promptfoo", "inspect", "pydantic-evals", "ori", "junit"],
)
def test_too_many_results_are_rejected_before_parsing(project, prefix, item, suffix):
    project.write("results", prefix + item * 1_000_000 + suffix)
    exit_code, output = run_with_limits(project, "import", "results", "--mode", "triage", max_bytes=256 * MB)
    assert exit_code == 2
    assert "over 1,000,000 results" in output


def test_oversized_response_is_rejected(project):
    project.write_policy().write_spec(1, k=1)
    with MockProvider(lambda request: RawResponse(200, (b"x" * MB for _ in range(2000)))) as provider:
        exit_code, output = run_with_limits(project, "run", env=provider.env)
    assert exit_code == 1
    assert "over the limit of 16 MB" in output


@given(st.lists(st.lists(st.integers(0, 4), unique=True), max_size=5))
def test_bipartite_matching_agrees_with_brute_force(adjacency):
    assert has_complete_matching(adjacency) == any(len(set(choice)) == len(choice) for choice in product(*adjacency))


@pytest.mark.parametrize(
    ("pattern", "expected_paths"),
    [
        ("src/*.py", ["src/a.py"]),
        ("src/**/*.py", ["src/a.py", "src/x/b.py"]),
        ("src/**.py", ["src/a.py", "src/x/b.py"]),
        ("**/x", ["src/x/b.py", "src/x/c.txt"]),
        ("s?c/x/[b]*", ["src/x/b.py"]),
        ("./src/x/", ["src/x/b.py", "src/x/c.txt"]),
        ("*.py", ["top.py"]),
    ],
)
def test_glob_matches_the_expected_paths(project, pattern, expected_paths):
    for name in ("top.py", "src/a.py", "src/x/b.py", "src/x/c.txt"):
        project.write(name, "")
    assert WorkTree(project.path).find_matches(pattern) == expected_paths
