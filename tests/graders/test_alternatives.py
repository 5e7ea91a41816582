"""`any_of` in a gold, `*` in a field path, and a strict tool order."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gate.core.json_values import contains_json, is_json_equal
from gate.graders.alternatives import contains_gold, count_variants, equals_gold, iter_variants
from gate.scoring.breakdown import build_confusion_matrices, select_trials
from gate.workspace import Workspace
from tests.graders.test_graders import (
    AGREEMENT,
    ARRAY_SET,
    ENUM,
    EXACT,
    NORMALIZED,
    NUMERIC,
    SUBSET,
    build_grader,
    check_recording,
    get_verdict,
)
from tests.support.evidence import check_against_base, list_weakened_subjects, parse_remedy_snippet
from tests.support.project import MODE, build_tasks

TEXT = {"output_format": "text"}


def any_of(*values):
    return {"any_of": list(values)}


CITY = any_of("Mumbai", "Bombay")


@pytest.mark.parametrize(
    ("grader", "gold", "passing", "failing"),
    [
        (AGREEMENT, CITY, ["mumbai", "Bombay"], ["Pune", "Mumbai Bombay", ["Mumbai", "Bombay"], CITY]),
        (NORMALIZED, CITY, ["Bombay."], ["Mumbai Bombay"]),
        (ENUM, any_of("x", "y"), ["x", "y"], ["z"]),
        (NUMERIC, any_of(1, "2"), [1.05, 2], [1.5]),
        (ARRAY_SET, any_of(["x"], "y; z"), [["x"], ["z", "y"]], [["x", "y"], []]),
        (ARRAY_SET, [CITY, "Pune"], [["Pune", "Bombay"]], [["Mumbai", "Bombay"], ["Pune", "Mumbai", "Bombay"]]),
        (SUBSET, [{"b": CITY}, any_of(1, 2)], [[2, {"b": "Bombay", "c": 1}]], [[{"b": "Pune"}, 1], [{"b": "Bombay"}]]),
        (EXACT, CITY, ["Mumbai"], ["mumbai", CITY]),
        (EXACT, [CITY], [["Mumbai"]], [["Mumbai", "Bombay"]]),
    ],
)
def test_field_accepts_any_one_alternative(project, grader, gold, passing, failing):
    for value in (*passing, *failing):
        result = check_recording(project, grader, {"a": gold}, output={"a": value})
        assert get_verdict(result) == ("pass" if value in passing else "wrong"), value


@pytest.mark.parametrize("grader", [AGREEMENT, NORMALIZED, EXACT, SUBSET])
def test_bare_gold_accepts_any_one_alternative(project, grader):
    assert get_verdict(check_recording(project, grader, CITY, TEXT, output="Mumbai")) == "pass"
    assert get_verdict(check_recording(project, grader, CITY, TEXT, output="Mumbai Bombay")) == "wrong"


@pytest.mark.parametrize("grader", [EXACT, SUBSET])
def test_alternative_objects_do_not_mix(project, grader):
    gold = any_of({"a": 1, "b": 1}, {"a": 2, "b": 2})
    assert get_verdict(check_recording(project, grader, gold, output={"a": 2, "b": 2})) == "pass"
    assert get_verdict(check_recording(project, grader, gold, output={"a": 1, "b": 2})) == "wrong"


@pytest.mark.parametrize(
    ("grader", "gold"),
    [
        *((grader, {"a": ["x", "y"]}) for grader in (AGREEMENT, NORMALIZED, ENUM, NUMERIC)),
        (NORMALIZED, ["Mumbai", "Bombay"]),
        (NORMALIZED, '["Mumbai", "Bombay"]'),
        (AGREEMENT, any_of({"a": 1}, {"a": 2})),
        (AGREEMENT, {"a": {"b": CITY}}),
        (build_grader("mentions", substrings="{{gold.a}}"), any_of({"a": 1}, {"a": 2})),
        *((grader, {"a": any_of()}) for grader in (AGREEMENT, SUBSET, build_grader("mentions", substrings="{{gold}}"))),
        (AGREEMENT, {"a": {"any_of": "x"}}),
        (EXACT, {"a": {**CITY, "b": 1}}),
        (build_grader("mentions", substrings="{{gold}}"), [CITY] * 14),
    ],
)
def test_ambiguous_gold_is_an_error_that_names_any_of(project, grader, gold):
    result = check_recording(project, grader, gold, output={"a": "x"})
    assert result.exit_code == 2
    assert "any_of" in result.stderr


def test_every_alternative_is_validated(project):
    assert "which is not in" in check_recording(project, ENUM, any_of("x", "z"), output="x").stderr


def test_base_with_a_list_gold_can_be_compared(project):
    tasks = [{**task, "gold": {"queue": ["billing", "sales"]}} for task in build_tasks(30)]
    project.write_policy().write_spec(tasks=tasks).commit()
    project.write_spec(tasks=[{**task, "gold": {"queue": any_of("billing", "sales")}} for task in tasks])
    assert check_against_base(project).get_codes() == ["gate_weakened", "no_evidence"]


@pytest.mark.parametrize(
    ("grader", "verdict_with_alternative", "verdict_without"),
    [
        (build_grader("mentions", substrings="in {{gold}}"), "pass", "wrong"),
        (build_grader("mentions", substrings="{{gold}}"), "pass", "wrong"),
        (build_grader("regexMatch", pattern="in {{gold}}$"), "pass", "wrong"),
        (build_grader("mustNotContain", substrings="{{gold}}"), "wrong", "pass"),
        (build_grader("toolCalled", tools=[{"name": "find", "args": {"city": "{{gold}}"}}]), "pass", "wrong"),
        (build_grader("toolSequence", sequence=[{"name": "find", "args": {"city": "{{gold}}"}}]), "pass", "wrong"),
        (
            build_grader("toolNotCalled", tools=[{"name": "find", "args": {"city": "{{gold}}"}}]),
            "forbidden_tool",
            "pass",
        ),
    ],
)
def test_alternatives_in_templates(project, grader, verdict_with_alternative, verdict_without):
    for city, expected in {
        "Mumbai": verdict_with_alternative,
        "Bombay": verdict_with_alternative,
        "Pune": verdict_without,
    }.items():
        trajectory = [{"name": "find", "args": {"city": city}}]
        result = check_recording(project, grader, CITY, TEXT, output=f"It is in {city}", trajectory=trajectory)
        assert get_verdict(result) == expected


@pytest.mark.parametrize(
    ("cell", "column"),
    [('{"any_of": ["sales", "billing"]}', "Team"), ('["sales", "billing"]', {"column": "Team", "any_of": True})],
)
def test_alternatives_in_a_table(project, cell, column):
    project.write("eval/cases.tsv", f"Text\tTeam\nHello\t{cell}\n")
    project.write_policy().write_spec(
        tasks="../cases.tsv", columns={"vars": {"prompt": "Text"}, "gold": {"queue": column}}
    )
    assert project.store_trials().run_check().get_row()["successes"] == 1


def test_added_alternatives_are_one_finding_with_one_waiver(project):
    project.write_policy().write_spec(60).store_trials(wrong=["t0"]).commit()
    tasks = [{**task, "gold": {"queue": any_of("billing", "other")}} for task in build_tasks(60)]
    (finding,) = check_against_base(project.write_spec(tasks=tasks)).get_findings(code="gate_weakened")
    assert finding["subject"] == "key:gold"
    assert "t0, t1, t2 and 57 more" in finding["message"]
    assert "failing trials of t0." in finding["message"]
    policy = json.loads((project.path / "routes.json").read_text())
    project.write("routes.json", {**policy, "waivers": [parse_remedy_snippet(finding)]})
    assert check_against_base(project).exit_code == 0


FORBIDDEN = build_grader("mustNotContain", substrings="{{gold.a}}")


@pytest.mark.parametrize(
    ("grader", "old", "new", "is_weakened"),
    [
        *((grader, {"a": "x"}, {"a": any_of("x", "y")}, True) for grader in (ENUM, EXACT, SUBSET)),
        (AGREEMENT, "x", {"a": any_of("X", "y")}, True),
        (EXACT, {"a": "x"}, any_of({"a": "x"}, {"a": "y"}), True),
        (SUBSET, {"a": CITY, "b": 1}, {"a": "Mumbai", "b": any_of(1, 2)}, True),
        (ARRAY_SET, {"a": ["x", "y"]}, {"a": ["x", any_of("y", "z")]}, True),
        (AGREEMENT, {"a": any_of("x", "x")}, {"a": any_of("x", "y")}, True),
        (build_grader("mentions", substrings="{{gold.a}}"), {"a": "Mumbai"}, {"a": CITY}, True),
        (FORBIDDEN, {"a": CITY}, {"a": "Mumbai"}, True),
        (FORBIDDEN, {"a": "Mumbai"}, {"a": CITY}, False),
        (AGREEMENT, {"a": CITY}, {"a": "Mumbai"}, False),
        (AGREEMENT, {"a": CITY}, {"a": any_of("Bombay", "Mumbai")}, False),
        (AGREEMENT, {"a": "x", "b": "Mumbai"}, {"a": "x", "b": CITY}, False),
        (SUBSET, {"a": "x"}, {"a": "x", "b": CITY}, False),
    ],
)
def test_gold_that_accepts_more_weakens_the_gate(project, grader, old, new, is_weakened):
    project.write_policy().write_spec(graders=[grader], tasks=[{"id": "t", "input": "p", "gold": old}]).commit()
    project.write_spec(graders=[grader], tasks=[{"id": "renamed", "input": "p", "gold": new}])
    assert list_weakened_subjects(check_against_base(project)) == (["key:gold"] if is_weakened else [])


def write_golds(project, golds, **settings):
    tasks = [{**task, "gold": {"queue": gold}} for task, gold in zip(build_tasks(len(golds)), golds, strict=True)]
    return project.write_policy().write_spec(tasks=tasks, **settings)


def test_alternatives_form_one_class_and_count_toward_a_precision(project):
    golds = (
        ["billing"] * 10 + [any_of("billing", "fraud")] * 10 + [any_of("fraud", "Billing")] * 10 + [any_of("fraud")] * 2
    )
    write_golds(project, golds, precision=[{"field": "queue", "class": "billing", "minimum": 0.5}]).store_trials()
    slices = {(item["group_by"], item["value"]): item for item in project.run_check().get_row()["slices"]}
    assert slices["gold.queue", "billing or fraud"]["successes"] == 20
    assert slices["gold.queue", "fraud"]["cases"] == 2
    assert slices["precision.queue", "billing"]["successes"] == 30


def test_constant_answer_that_alternatives_accept_is_a_majority_baseline(project):
    golds = [any_of("billing", f"team {index}") for index in range(97)] + ["fraud"] * 3
    assert write_golds(project, golds).store_trials().run_check().get_codes() == ["majority_baseline"]


def test_confusion_matrix_counts_an_alternative_as_right(project):
    write_golds(project, ["billing"] * 5 + [any_of("billing", "fraud")] * 5).store_trials()
    with Workspace(project.path) as workspace:
        assessment = workspace.assess(workspace.project.modes[MODE])
    selection = select_trials(assessment.spec_source, assessment.approved_series[0])
    (matrix,) = build_confusion_matrices(assessment.spec_source, selection)
    assert matrix.classes == ["billing", "billing or fraud"]
    assert matrix.counts == [[15, 0], [0, 15]]


SCALARS = st.sampled_from([0, 1, "a"])
DATA = st.recursive(
    SCALARS, lambda items: st.lists(items, max_size=2) | st.fixed_dictionaries({"k": items}), max_leaves=4
)
GOLDS = st.recursive(
    DATA,
    lambda items: st.lists(items, max_size=2) | st.fixed_dictionaries({"k": items}) | st.builds(any_of, items, items),
    max_leaves=5,
)


@given(GOLDS, DATA)
def test_gold_matches_exactly_if_one_variant_does(gold, other):
    variants = list(iter_variants(gold))
    assert len(variants) == count_variants(gold)
    for data in (other, variants[-1]):
        assert equals_gold(data, gold) == any(is_json_equal(data, variant) for variant in variants)
        assert contains_gold(data, gold) == any(contains_json(data, variant) for variant in variants)


def build_items(*amounts):
    return {"items": [{} if amount is None else {"amount": amount} for amount in amounts]}


@pytest.mark.parametrize("kind", ["fieldAgreement", "normalizedFieldAgreement", "numericWithinTolerance"])
@pytest.mark.parametrize("gold", [build_items(1, any_of(2, 3)), {"items.*.amount": "[1, 2]"}])
def test_wildcard_compares_every_item(project, kind, gold):
    grader = build_grader(kind, fields=["items.*.amount"])
    assert get_verdict(check_recording(project, grader, gold, output=build_items(1, "2"))) == "pass"
    wrong_lists = [(1, 4), (2, 1), (1,), (1, 2, 2), (1, None), ()]
    for output in (*(build_items(*amounts) for amounts in wrong_lists), {"items": {"amount": 1}}, {}, "[1, 2]"):
        assert get_verdict(check_recording(project, grader, gold, output=output)) == "wrong", output


@pytest.mark.parametrize(
    ("grader", "gold", "passing", "failing"),
    [
        (build_grader("fieldAgreement", fields="items.*.amount"), build_items(), build_items(), [{}, build_items(1)]),
        (build_grader("fieldAgreement", fields="*.a"), [{"a": 1}], '[{"a": 1}]', ["[]", {"a": 1}]),
        (build_grader("fieldAgreement", fields="a.*.*"), {"a": [[1], [2]]}, {"a": [[1], [2]]}, [{"a": [[1, 2], []]}]),
        (build_grader("enumMatch", field="a.*", allowed=["x", "y"]), {"a": ["x"]}, {"a": ["x"]}, [{"a": "x"}]),
        (
            build_grader("arraySetMatch", field="items.*.amount"),
            build_items(1, 2),
            build_items(2, 1),
            [build_items(2, 1, 1)],
        ),
        (
            build_grader("regexMatch", field="items.*.amount", pattern=r"^\d+$"),
            None,
            build_items(1, 2),
            [build_items(), build_items(1, "x"), build_items(1, None), {}],
        ),
    ],
)
def test_wildcard_never_passes_vacuously(project, grader, gold, passing, failing):
    assert get_verdict(check_recording(project, grader, gold, output=passing)) == "pass"
    for output in failing:
        assert get_verdict(check_recording(project, grader, gold, output=output)) == "wrong", output


def test_gold_item_without_the_field_is_an_error(project):
    result = check_recording(project, build_grader("fieldAgreement", fields="items.*.amount"), build_items(1, None))
    assert "its gold has no 'items.*.amount'" in result.stderr


@pytest.mark.parametrize(
    ("calls", "expected"),
    [
        ([("verify", 0), ("refund", 1), ("refund", 1)], "pass"),
        ([("verify", None), ("refund", None), ("refund", None)], "pass"),
        ([("verify", 0), ("refund", 0), ("refund", 0)], "wrong"),
        ([("refund", 0), ("verify", 0), ("refund", 1)], "wrong"),
    ],
)
def test_strict_sequence_needs_a_later_turn_for_each_step(project, calls, expected):
    grader = build_grader("toolSequence", sequence=["verify", {"name": "refund", "times": 2}])
    trajectory = [{"name": name, "turn": turn} for name, turn in calls]
    assert get_verdict(check_recording(project, grader, trajectory=trajectory)) == "pass"
    assert get_verdict(check_recording(project, {**grader, "strict": True}, trajectory=trajectory)) == expected


def test_removing_strict_weakens_the_gate_and_adding_it_does_not(project):
    grader = build_grader("toolSequence", sequence=["verify", "refund"])
    project.write_policy().write_spec(graders=[grader]).commit()
    assert list_weakened_subjects(check_against_base(project.write_spec(graders=[{**grader, "strict": True}]))) == []
    project.commit()
    assert list_weakened_subjects(check_against_base(project.write_spec(graders=[grader]))) == ["grader:toolSequence"]


@pytest.mark.parametrize(
    ("calls", "expected", "expected_if_strict"),
    [
        ([("a", 2), ("b", 1)], "wrong", "wrong"),
        ([("b", 2), ("a", 1)], "wrong", "wrong"),
        ([("a", 2), ("c", None), ("b", 1)], "wrong", "wrong"),
        ([("a", 1), ("c", 2), ("b", 1)], "pass", "wrong"),
        ([("a", 1), ("c", None), ("b", 1)], "pass", "wrong"),
        ([("c", 3), ("a", 1), ("b", 2)], "pass", "pass"),
    ],
)
def test_sequence_must_fit_the_turn_numbers(project, calls, expected, expected_if_strict):
    grader = build_grader("toolSequence", sequence=["a", "b"])
    trajectory = [{"name": name, "turn": turn} for name, turn in calls]
    assert get_verdict(check_recording(project, grader, trajectory=trajectory)) == expected
    assert (
        get_verdict(check_recording(project, {**grader, "strict": True}, trajectory=trajectory)) == expected_if_strict
    )


@pytest.mark.parametrize(("field", "output"), [("a", {"a": None}), ("a.*", {"a": ["x", None]})])
def test_null_has_no_regex_match(project, field, output):
    grader = build_grader("regexMatch", field=field, pattern="^[a-z]+$")
    assert get_verdict(check_recording(project, grader, output=output)) == "wrong"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"queue": {"any_of": ["billing", "fees"]}}, {"queue": {"any_of": ["billing", "other"]}}),
        ({"queue": "billing", "urgent": False}, {"urgent": False}),
    ],
    ids=["alternative replaced", "field removed"],
)
def test_gold_that_accepts_a_new_answer_weakens_the_gate(project, old, new):
    def write_gold(gold):
        return project.write_spec(graders=[{"kind": "jsonSubset"}], tasks=[{"id": "t", "input": "a", "gold": gold}])

    project.write_policy()
    write_gold(old).commit()
    assert list_weakened_subjects(check_against_base(write_gold(new))) == ["key:gold"]
