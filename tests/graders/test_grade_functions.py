"""A grader's faster function must agree with its `grade`, and only graders in use are imported."""

import json
import subprocess
import sys
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gate.core.trial import ToolCall
from gate.graders import GRADERS, import_grader
from gate.graders.answer import parse_answer
from gate.graders.base import CaseInput
from tests.graders.test_graders import (
    AGREEMENT,
    ARRAY_SET,
    ENUM,
    NORMALIZED,
    NUMERIC,
    build_grader,
    check_recording,
    get_verdict,
)

VALUES = st.sampled_from(["x", "X", "y", "1", 1, None, ["x"], {"any_of": ["x", "y"]}])
OBJECTS = st.dictionaries(st.sampled_from(["a", "b"]), VALUES) | VALUES
CALLS = st.lists(st.builds(ToolCall, st.sampled_from("fg"), st.sampled_from([None, {"id": 1}, {"id": 2}])), max_size=2)
TOOL_PATTERNS = ["f", {"name": "f", "times": 2}, {"name": "f", "args": {"id": 1}}, "{{tool}}"]


def assert_equal_scores(settings, pairs):
    grader = import_grader(settings["kind"]).model_validate(settings)
    grade_answer = grader.build_grade_function()
    pairs = [(answer, case_input) for answer, case_input in pairs if not grader.validate_case(case_input)]
    for actual, expected in ((grade_answer(*pair), grader.grade(*pair)) for pair in pairs):
        assert actual.score == expected.score
        assert actual.score == 1 or actual.reason == expected.reason


@pytest.mark.parametrize(
    "settings", [AGREEMENT, NORMALIZED, ENUM, NUMERIC, ARRAY_SET, AGREEMENT | {"fields": ["a", "b"]}]
)
@given(st.lists(OBJECTS, max_size=4), st.sampled_from([None, "label", "number"]))
def test_field_scores_are_equal(settings, objects, extract):
    answers = [parse_answer(json.dumps(data), extract=extract) for data in objects]
    assert_equal_scores(settings, [(answer, CaseInput("", {}, gold)) for answer in answers for gold in objects])


@pytest.mark.parametrize("kind", ["toolCalled", "toolNotCalled"])
@given(st.sampled_from(TOOL_PATTERNS), st.lists(st.tuples(CALLS, st.sampled_from("fg")), min_size=8))
def test_tool_scores_are_equal(kind, pattern, trials):
    pairs = [(parse_answer(""), CaseInput("", {"tool": tool}, {})) for _, tool in trials]
    for (answer, _), (calls, _) in zip(pairs, trials, strict=True):
        answer.trajectory = tuple(calls)
    assert_equal_scores(build_grader(kind, tools=[pattern]), pairs)


@pytest.mark.parametrize(("depth", "expected"), [(6, "pass"), (7, "pass"), (100, "pass"), (101, "unparseable")])
def test_answer_is_parsed_up_to_the_nesting_limit(project, depth, expected):
    output = '{"a": "x", "b": ' + "[" * (depth - 1) + "]" * (depth - 1) + "}"
    assert get_verdict(check_recording(project, AGREEMENT, {"a": "x"}, output=output)) == expected


@pytest.mark.parametrize("kind", GRADERS)
def test_registry_names_the_class_of_each_kind(kind):
    assert get_args(import_grader(kind).model_fields["kind"].annotation) == (kind,)


def test_check_imports_only_the_graders_in_use(project):
    project.write_policy().write_spec().store_trials()
    script = "import sys; from gate.cli import gate; gate(['check'], standalone_mode=False); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], cwd=project.path, text=True).split()
    assert {module for module, _ in GRADERS.values() if f"gate.graders.{module}" in modules} == {"gold"}
