"""Each grader, through `gate check` on a one-case spec with a recording."""

import json
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gate.core.json_values import contains_json, has_complete_matching
from gate.graders import GRADERS
from gate.graders.answer import parse_answer
from tests.support.project import ROOT


def check_recording(project, graders, gold=None, spec_settings=None, **recorded):
    task = {"id": "t", "vars": {"prompt": "p"}, "gold": {} if gold is None else gold, **recorded}
    project.write_policy().write_spec(
        graders=graders if isinstance(graders, list) else [graders], tasks=[task], k=1, **spec_settings or {}
    )
    return project.run_check()


def get_verdict(result):
    row = result.get_row()
    return "pass" if row["passed"] else "undecided" if row["undecided"] else row["failing"][0]["label"]


def build_grader(kind, **options):
    return {"kind": kind, **options}


AGREEMENT = build_grader("fieldAgreement", fields=["a"])
NORMALIZED = build_grader("normalizedFieldAgreement", fields=["a"])
ENUM = build_grader("enumMatch", field="a", allowed=["x", "y"])
NUMERIC = build_grader("numericWithinTolerance", fields=["a"], tolerance=0.1)
ARRAY_SET = build_grader("arraySetMatch", field="a")
SUBSET = build_grader("jsonSubset")
EXACT = build_grader("exactMatch")


@pytest.mark.parametrize(
    ("grader", "gold", "passing", "failing"),
    [
        (AGREEMENT, "Billing", [" billing ", "BILLING"], ["billing.", "", None, ["billing"]]),
        (AGREEMENT, "3", [3, 3.0, "3"], [4, "03", "3.0", True]),
        (AGREEMENT, {"x": 1, "y": 2}, [{"y": 2, "x": 1}], [{"x": 1}]),
        (ARRAY_SET, "1, 2, ", [[2.0, 1]], [[1, 2.5], [1, 2, ""]]),
        (ARRAY_SET, "x [1]; y", [["y", "x [1]"]], [[1]]),
        (ENUM, " X", ["x"], ["y"]),
        (NORMALIZED, "1 000", ["1 000."], ["1000"]),
        (NORMALIZED, "a1b", ["a 1 b"], ["a 1"]),
        (AGREEMENT, "3.50", [3.5], ["3.5", 3]),
        (AGREEMENT, "007", ["007"], [7, "7"]),
        (AGREEMENT, True, [True, "TRUE"], [1, False]),
        (AGREEMENT, None, [None], ["", 0]),
        (AGREEMENT, "caf\u00e9", ["cafe\u0301"], ["cafe"]),
        (NORMALIZED, "Acme, Inc.", ["acme inc", "ACME-INC", "AcmeInc"], ["acme", "acme incorporated"]),
        (NORMALIZED, "1.5 kg", ["1.5kg", "1.5 KG."], ["15 kg", "1,5 kg", "-1.5 kg", "1 5 kg"]),
        (NORMALIZED, "5%", ["5%."], ["5", ".5%"]),
        (NORMALIZED, "5", ["5."], ["5 %", "- 5", "\u20135", "\u22125"]),
        (NORMALIZED, "-5%", ["- 5 %", "\u20135%", "\u22125%"], ["5%", "-5"]),
        (AGREEMENT, "New\u00a0York", ["new york"], ["newyork"]),
        (NORMALIZED, "C++", ["c++"], ["C"]),
        (NORMALIZED, "?", ["?"], ["!", ""]),
        (ENUM, "x", ["x", " X"], ["y", "z", None]),
        (NUMERIC, 0.3, [0.4, 0.2, "0.35"], [0.41, 0.19, "about 0.3", None, "NaN"]),
        (NUMERIC, 1, [1], [True]),
        (build_grader("numericWithinTolerance", fields="a"), "10", [10], [10.001]),
        (ARRAY_SET, ["x", "y"], [["y", "X"], ["x", "y", "x"]], [["x"], ["x", "y", "z"], "x, y", []]),
        (ARRAY_SET, "x; y", [["y", "x"]], [["x; y"]]),
        (ARRAY_SET, '["x, y"]', [["x, y"]], [["x", "y"]]),
        (ARRAY_SET, [], [[]], [["x"], None, ""]),
        (SUBSET, {"b": {"c": 1}}, [{"b": {"c": 1, "d": 2}}], [{"b": {"c": 2}}, {"b": {"c": True}}, {"b": {}}, []]),
        (SUBSET, [1, 1, {"b": 2}], [[{"b": 2, "c": 3}, 1, 1, 5]], [[1, {"b": 2}], 1]),
        (EXACT, ["x"], [["x"]], ["x", {"x": 1}]),
        (SUBSET, [], [[]], [[1]]),
        (SUBSET, {"b": None}, [{"b": None}], [{}]),
        (
            EXACT,
            {"b": [1, "X"]},
            [{"b": [1.0, "X"]}],
            [{"b": [1, "x"]}, {"b": [1, "X"], "c": 1}, {"b": [1]}, {"b": [True, "X"]}],
        ),
        (build_grader("regexMatch", field="a", pattern=r"\d{3}$"), 0, ["a123", 4567], ["123a", None]),
        (build_grader("mentions", substrings=["sorry", "Caf\u00e9"]), 0, ["SORRY, caf\u00e9"], ["sorry", "caf\u00e9"]),
        (build_grader("mustNotContain", substrings=["secret", "\u00e9"]), 0, ["fine"], ["top SECRET", "caf\u00e9"]),
        (
            build_grader("mustNotContain", substrings=['say "hi"', "C:\\Users", "a\nb"]),
            0,
            ['say "ho"', ['say "', 'hi"']],
            ['say "hi"', ["c:\\users"], {"a\nb": 1}, {"b": [1, "a\nb"]}],
        ),
        (build_grader("jsonSchema", schema={"properties": {"a": {"type": "integer"}}}), 0, [1], ["1", 1.5]),
    ],
)
def test_field_grader_accepts_and_rejects_values(project, grader, gold, passing, failing):
    answers = [*passing, *failing]
    tasks = [
        {"id": str(i), "vars": {"prompt": i}, "gold": {"a": gold}, "output": json.dumps({"a": answer, "extra": 1})}
        for i, answer in enumerate(answers)
    ]
    row = project.write_policy().write_spec(graders=[grader], tasks=tasks, k=1).run_check().get_row()
    assert [answers[int(case["id"])] for case in row["failing"]] == failing
    assert row["passed"] == len(passing)
    assert all("expected" in case["reason"] and "got" in case["reason"] for case in row["failing"])


@pytest.mark.parametrize(
    "grader", [AGREEMENT, NORMALIZED, NUMERIC, EXACT, SUBSET, build_grader("regexMatch", field="a", pattern=".*")]
)
def test_an_absent_field_fails(project, grader):
    assert get_verdict(check_recording(project, grader, {"a": 1}, output='{"b": 1}')) == "wrong"


def test_a_number_too_large_to_compare_is_wrong(project):
    assert (
        get_verdict(check_recording(project, NUMERIC, {"a": 1}, output=json.dumps({"a": "9" * 1_000_001}))) == "wrong"
    )


def test_reason_includes_expected_and_actual_values(project):
    reason = check_recording(project, AGREEMENT, {"a": "billing"}, output='{"a": "spam"}').get_row()["failing"][0][
        "reason"
    ]
    assert reason == 'fieldAgreement: a: expected "billing", got "spam"'


@pytest.mark.parametrize(
    ("grader", "gold", "output", "expected"),
    [
        (AGREEMENT, {"a": "billing"}, " Billing\n", "pass"),
        (AGREEMENT, {"a": "x"}, '["x"]', "wrong"),
        (AGREEMENT, {"a": "x"}, '"x"', "wrong"),
        (AGREEMENT, {"a": "x"}, "<THINK>hm</think><reasoning>so</REASONING>x", "pass"),
        (AGREEMENT, {"a": "x"}, "<think>y</think><think>z</think>x", "pass"),
        (AGREEMENT, {"a": "x"}, "y <think>z</think>\nx", "wrong"),
        (build_grader("fieldAgreement", fields=["a.b"]), {"a.b": "x"}, '{"a.b": "x"}', "pass"),
        (build_grader("fieldAgreement", fields=["0", "1"]), ["x", "y"], '["x", "y"]', "pass"),
        (ARRAY_SET, {"a": ["x", "y"]}, '["y", "x"]', "pass"),
        (SUBSET, "yes", "yes", "pass"),
        (EXACT, "the human_verdict", "the human_verdict", "pass"),
        (build_grader("jsonSchema", schema={"type": "string", "maxLength": 3}), None, "yes", "pass"),
        (build_grader("jsonSchema", schema={"type": "string", "maxLength": 3}), None, "maybe", "wrong"),
        (build_grader("regexMatch", pattern='": 1'), None, '{"a": 1}', "pass"),
        (build_grader("regexMatch", pattern="^```"), None, '```json\n{"a": 1}\n```', "pass"),
        (AGREEMENT, "billing", "billing", "pass"),
        (AGREEMENT, {"a": "1.50"}, "1.50", "pass"),
        (AGREEMENT, {"a": "x"}, '```json\n{"a": "x"}\n```', "pass"),
        (AGREEMENT, {"a": "x"}, 'Not {"a": "x"} but y', "wrong"),
        (build_grader("fieldAgreement", fields=["a", "b"]), {"a": "x", "b": "x"}, "x", "wrong"),
        (build_grader("fieldAgreement", fields=["a.0.b"]), {"a": [{"b": 1}]}, '{"a": [{"b": 1}]}', "pass"),
        (build_grader("fieldAgreement", fields=["a.1"]), {"a": [1, 1]}, '{"a": [1]}', "wrong"),
        (EXACT, "Hello", "Hello\n", "pass"),
        (EXACT, {"text": "Hello"}, "hello", "wrong"),
        (EXACT, {"text": "Hello", "human_verdict": True}, "Hello", "pass"),
        (EXACT, {"a": "x", "b": "x"}, "x", "wrong"),
        (EXACT, [1, 2], "[1,2]", "pass"),
        (build_grader("regexMatch", pattern="^ok"), None, "<think>no</think>ok", "pass"),
        (build_grader("mustNotContain", substrings="x"), None, " ", "empty"),
        (build_grader("human"), {"human_verdict": "Pass"}, "", "pass"),
        (build_grader("human"), {"human_verdict": True}, "a", "pass"),
        (build_grader("human"), {"human_verdict": "fail"}, "a", "wrong"),
        (build_grader("human"), "pass", "a", "undecided"),
        (build_grader("human"), None, "a", "undecided"),
        (build_grader("llmJudge", model="j", rubric="Is it kind?"), None, "a", "undecided"),
    ],
)
def test_verdict_of_text_output(project, grader, gold, output, expected):
    assert get_verdict(check_recording(project, grader, gold, {"output_format": "text"}, output=output)) == expected


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ('Here:\n```json\n{"a": "x"}\n```\nNot {"a": "y"}.', "pass"),
        ('As [1] says, it is {"a": "x"}. So: {"a": "x"}', "pass"),
        ('<think>{"a": "y"}?</think>\n{"a": "x"}', "pass"),
        ('{"a": "y"}?</think>\n{"a": "x"}', "pass"),
        ('{"a": "x", "b": "</think>"}', "pass"),
        ('{"a": oops} I mean {"a": "x"}', "pass"),
        ('So: {"n": ' + "9" * 5000 + ', "b": {"a": "x"}}', "unparseable"),
        ('"x"', "pass"),
        ("[" * 101 + "]" * 101, "unparseable"),
        ('<think>{"a": "x"}', "truncated"),
        ('{"a": "y"}?</think>{"a": "x"}', "pass"),
        ('```json\n{"a": "x", "b": "the </think> tag"}\n```', "pass"),
        ('Hm.</think>{"a": "x", "b": "the </think> tag"}', "pass"),
        ('Either {"a": "x"} or {"a": "y"}', "unparseable"),
        ('{"b": {"a": "x"}, ', "unparseable"),
        ('{"a": "x", "b": NaN}', "unparseable"),
        ("x", "unparseable"),
        ('{"a": "x", "b": ' + "[" * 200 + "]" * 200 + "}", "unparseable"),
        ("[" * 100_000, "unparseable"),
    ],
    ids=lambda value: value[:30],
)
def test_verdict_of_json_output(project, output, expected):
    assert get_verdict(check_recording(project, AGREEMENT, {"a": "x"}, output=output)) == expected


def build_call(name, turn=None, **args):
    return {"name": name, "args": args} | ({} if turn is None else {"turn": turn})


@pytest.mark.parametrize(
    ("grader", "trajectory", "expected"),
    [
        (build_grader("toolCalled", tools=["a", "b"]), [build_call("b"), build_call("c"), build_call("a")], "pass"),
        (build_grader("toolCalled", tools=["a", "b"]), [build_call("a")], "wrong"),
        (build_grader("toolCalled", tools="a"), [], "wrong"),
        (
            build_grader("toolCalled", tools=[build_call("a", x={"y": 1})]),
            [build_call("a", x={"y": 1, "z": 2})],
            "pass",
        ),
        (
            build_grader("toolCalled", tools=[build_call("a", x={"y": 1})]),
            [build_call("a", x={"y": 2}), build_call("b", x={"y": 1})],
            "wrong",
        ),
        (build_grader("toolCalled", tools=[build_call("a", x=1)]), [{"name": "a"}], "wrong"),
        (build_grader("toolCalled", tools=[{"name": "a", "times": 2}]), [build_call("a")] * 2, "pass"),
        (build_grader("toolCalled", tools=[{"name": "a", "times": 2}]), [build_call("a")] * 3, "wrong"),
        (build_grader("toolCalled", tools=[{"name": "a", "times": 2}]), [build_call("a")], "wrong"),
        (build_grader("toolNotCalled", tools=["a", "b"]), [], "pass"),
        (build_grader("toolNotCalled", tools=["a", "b"]), [build_call("c"), build_call("b")], "forbidden_tool"),
        (build_grader("toolNotCalled", tools=[build_call("a", all=True)]), [build_call("a", all=False)], "pass"),
        (build_grader("toolNotCalled", tools=[build_call("a", all=True)]), [{"name": "a"}], "forbidden_tool"),
        (build_grader("toolNotCalled", tools=[{"name": "a", "times": 2}]), [build_call("a")], "pass"),
        (build_grader("toolNotCalled", tools=[{"name": "a", "times": 2}]), [build_call("a")] * 2, "forbidden_tool"),
        (
            build_grader("toolSequence", sequence=["a", "b"]),
            [build_call("b"), build_call("a"), build_call("c"), build_call("b")],
            "pass",
        ),
        (build_grader("toolSequence", sequence=["a", "b"]), [build_call("b"), build_call("a")], "wrong"),
        (build_grader("toolSequence", sequence=["a", "b"]), [build_call("b", 0), build_call("a", 0)], "pass"),
        (build_grader("toolSequence", sequence=["a", "b"]), [build_call("b", 0), build_call("a", 1)], "wrong"),
        (
            build_grader("toolSequence", sequence=["a", build_call("a", x=1)]),
            [build_call("a", 0, x=1), build_call("a", 0, x=2)],
            "pass",
        ),
        (
            build_grader("toolSequence", sequence=["a", build_call("a", x=1)]),
            [build_call("a", 0, x=1), build_call("a", 1, x=2)],
            "wrong",
        ),
        (build_grader("toolSequence", sequence=["a", "a"]), [build_call("a"), build_call("a")], "pass"),
        (build_grader("toolSequence", sequence=["a", "a"]), [build_call("a", 0)], "wrong"),
        (
            build_grader("toolSequence", sequence=[{"name": "a", "times": 2}, "b"]),
            [build_call("a"), build_call("b"), build_call("a")],
            "wrong",
        ),
    ],
)
def test_verdict_of_trajectory(project, grader, trajectory, expected):
    assert get_verdict(check_recording(project, grader, trajectory=trajectory)) == expected


@pytest.mark.parametrize("kind", ["toolCalled", "toolNotCalled"])
@pytest.mark.parametrize("recorded", [{}, {"output": "done"}])
def test_absent_trajectory_is_reported_as_missing_recording(project, kind, recorded):
    result = check_recording(project, build_grader(kind, tools=["a"]), **recorded)
    assert result.exit_code == 1
    assert result.get_row()["passed"] == 0
    assert result.get_row()["failed"] == 0
    assert "Missing recording" in result.get_findings(code="missing_trajectory")[0]["message"]


@pytest.mark.parametrize(
    ("grader", "field"),
    [(build_grader("costAtMost", maxUsd=5), "cost_usd"), (build_grader("latencyAtMost", maxMs=5), "latency_ms")],
)
def test_usage_limit_is_inclusive_and_requires_a_recorded_value(project, grader, field):
    assert get_verdict(check_recording(project, grader, output="a", **{field: 5})) == "pass"
    assert get_verdict(check_recording(project, grader, output="a", **{field: 5.001})) == "wrong"
    assert check_recording(project, grader, output="a").get_codes() == ["usage_missing"]


@pytest.mark.parametrize(("threshold", "expected"), [(0.75, "pass"), (0.76, "wrong")])
def test_gold_scores_are_averaged(project, threshold, expected):
    graders = [build_grader("fieldAgreement", fields=["a", "b"]), AGREEMENT]
    result = check_recording(project, graders, {"a": 1, "b": 2}, {"threshold": threshold}, output='{"a": 1, "b": 0}')
    assert get_verdict(result) == expected
    assert result.get_row()["mean_score"] == 0.75


@pytest.mark.parametrize(
    ("grader", "expected"),
    [
        (build_grader("toolNotCalled", tools="wipe"), "forbidden_tool"),
        (build_grader("mentions", substrings="z"), "wrong"),
    ],
)
def test_threshold_does_not_apply_to_guards_or_output_graders(project, grader, expected):
    recorded = {"output": '{"a": 1}', "trajectory": [build_call("wipe")]}
    assert (
        get_verdict(check_recording(project, [AGREEMENT, AGREEMENT, grader], {"a": 1}, {"threshold": 0.1}, **recorded))
        == expected
    )


@pytest.mark.parametrize(
    ("grader", "field"),
    [(build_grader("costAtMost", maxUsd=0), "cost_usd"), (build_grader("latencyAtMost", maxMs=0), "latency_ms")],
)
def test_zero_usage_meets_a_zero_limit(project, grader, field):
    assert get_verdict(check_recording(project, grader, output="a", **{field: 0})) == "pass"


@pytest.mark.parametrize(
    "grader",
    [
        build_grader("costAtMost", maxUsd=1),
        build_grader("latencyAtMost", maxMs=1),
        build_grader("toolCalled", tools="a"),
        build_grader("human"),
    ],
)
def test_threshold_does_not_apply_to_usage_trajectory_or_human_graders(project, grader):
    recorded = {"output": '{"a": 1}', "trajectory": [], "cost_usd": 2, "latency_ms": 2}
    gold = {"a": 1, "human_verdict": "fail"}
    assert get_verdict(check_recording(project, [AGREEMENT, grader], gold, {"threshold": 0.1}, **recorded)) == "wrong"


@pytest.mark.parametrize("grader", [NORMALIZED, ENUM, ARRAY_SET, SUBSET, EXACT])
def test_every_grader_that_compares_with_gold_is_averaged(project, grader):
    graders, gold = [build_grader("fieldAgreement", fields=["b"]), grader], {"a": "x", "b": 1}
    assert (
        get_verdict(check_recording(project, graders, gold, {"threshold": 0.5}, output='{"a": "y", "b": 1}')) == "pass"
    )


@pytest.mark.parametrize("trajectory", [[], [build_call("wipe")]])
def test_unparseable_answer_scores_zero(project, trajectory):
    graders = [AGREEMENT, build_grader("toolNotCalled", tools="wipe")]
    assert (
        check_recording(project, graders, {"a": 1}, output="oops", trajectory=trajectory).get_row()["mean_score"] == 0
    )


def test_missing_trajectory_is_reported_with_a_wrong_answer(project):
    result = check_recording(
        project, [AGREEMENT, build_grader("toolNotCalled", tools="wipe")], {"a": 1}, output='{"a": 2}'
    )
    assert get_verdict(result) == "wrong"
    assert "missing_trajectory" in result.get_codes()


def test_forbidden_tool_takes_precedence_over_unparseable(project):
    graders = [AGREEMENT, build_grader("toolNotCalled", tools="wipe")]
    assert (
        get_verdict(check_recording(project, graders, {"a": 1}, output="oops", trajectory=[build_call("wipe")]))
        == "forbidden_tool"
    )


@pytest.mark.parametrize(
    ("grader", "gold", "message"),
    [
        (AGREEMENT, {"b": 1}, "its gold has no 'a'"),
        (build_grader("fieldAgreement", fields=["a", "b"]), "x", "its gold has no 'a'"),
        (build_grader("fieldAgreement", fields=[]), {"a": 1}, "fields is empty"),
        (ENUM, {"a": "z"}, "not in"),
        (NUMERIC, {"a": "1,5"}, "not a plain number"),
        (ARRAY_SET, {"a": 1}, "not a list"),
        (EXACT, "", "no gold"),
        (build_grader("llmJudge", model="j", rubric="Like {{gold}}?"), {}, "no 'gold' for the placeholder"),
        (SUBSET, {}, "no gold"),
        (EXACT, {"human_verdict": True}, "no gold"),
        (build_grader("mentions", substrings=[""]), {}, "is empty"),
        (build_grader("toolNotCalled", tools=[]), {}, "is empty"),
        (build_grader("regexMatch", pattern="("), {}, "not a regular expression"),
        (build_grader("jsonSchema", schema={}), {}, "is empty"),
        (build_grader("jsonSchema", schema={"type": "nothing"}), {}, "schema is not valid"),
        (build_grader("jsonSchema", schema={"$ref": "other.json"}), {}, "schema is not valid"),
        (build_grader("llmJudge", model="j", rubric="Like {{gold.a}}?"), {}, "no 'gold.a' for the placeholder"),
        (build_grader("fieldAgrement", fields=["a"]), {}, "Did you mean 'fieldAgreement'?"),
        (build_grader("costAtMost", maxUSD=1), {}, "Did you mean 'maxUsd'?"),
        ([], {}, "no graders"),
    ],
)
def test_invalid_grader_or_gold_is_a_spec_error(project, grader, gold, message):
    result = check_recording(project, grader, gold, output="{}")
    assert result.exit_code == 2
    assert message in result.stderr
    assert "eval/regression/triage.json:" in result.stderr


def test_schema_with_external_ref_is_rejected(project):
    other = project.write("other.json", {"type": "object"})
    result = check_recording(project, build_grader("jsonSchema", schema={"$ref": other.as_uri()}), output="{}")
    assert result.exit_code == 2
    assert "schema is not valid" in result.stderr


def test_pattern_timeout_is_an_input_error(project, monkeypatch):
    monkeypatch.setattr("gate.graders.patterns.PATTERN_TIMEOUT_SECONDS", 0.05)
    result = check_recording(
        project, build_grader("regexMatch", pattern="^(a|aa)+$"), None, {"output_format": "text"}, output="a" * 80 + "!"
    )
    assert result.exit_code == 2
    assert "took over" in result.stderr


def test_every_grader_is_documented():
    page = (ROOT / "docs/graders.md").read_text()
    assert [kind for kind in GRADERS if f"`{kind}`" not in page] == []


JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-99, 99) | st.text(max_size=5),
    lambda children: st.lists(children, max_size=3) | st.dictionaries(st.text(max_size=3), children, max_size=3),
    max_leaves=8,
)


@given(JSON, st.sampled_from(["{}", "Sure! {} Done.", "<think>hm</think>\n{}", "```json\n{}\n```"]))
def test_json_is_extracted_from_prose_reasoning_and_fences(value, template):
    data = {"value": value}
    assert parse_answer(template.format(json.dumps(data))).data == data


@given(st.lists(JSON, min_size=1, max_size=5), st.randoms(use_true_random=False))
def test_list_contains_any_permuted_subset_of_itself(items, rng):
    assert contains_json(items, rng.sample(items, rng.randint(1, len(items))))
    assert not contains_json(items, [*items, items[0]])


@settings(max_examples=300)
@given(st.lists(st.lists(st.integers(0, 4), min_size=1, max_size=3, unique=True), min_size=3, max_size=5))
def test_matching_agrees_with_brute_force(options):
    assert has_complete_matching(options) == any(len(set(choice)) == len(options) for choice in product(*options))


@pytest.mark.parametrize(
    ("container", "subset", "expected"),
    [
        ([1], [True], False),
        ([1.0, True], [True, 1], True),
        ([{"a": 1, "b": 2}, {"a": 1}], [{"a": 1}, {"b": 2}], True),
        ([{"a": 1, "b": 2}, {"c": 1}], [{"a": 1}, {"b": 2}], False),
        ([[1, 2], 3], [[2]], True),
        ([[1, 2], 3], [[3]], False),
    ],
)
def test_each_expected_item_matches_a_distinct_item(container, subset, expected):
    assert contains_json(container, subset) == expected
