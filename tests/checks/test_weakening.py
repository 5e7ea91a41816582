"""Test the detection of weakened policy and spec settings, in real git repositories."""

import shutil
from datetime import date
from types import NoneType
from typing import Annotated, Literal, Union, get_args, get_origin

import pytest

from gate.config.policy import Policy
from gate.config.spec import Recording, Spec
from gate.config.validation import iter_model_types
from gate.core.fields import WeakenedBy
from gate.graders import GRADERS, import_grader
from tests.support.evidence import FIELD_GRADER, SWAP, check_against_base, list_weakened_subjects
from tests.support.project import CORRECT, MODE, build_mode, build_tasks, get_day


def collect_fields():
    """Return the fields of the policy, the spec, the graders and their nested models, by `Model.field`."""
    pending_models, fields = [Policy, Spec, Recording, *map(import_grader, GRADERS)], {}
    while pending_models:
        model = pending_models.pop()
        for name, field in model.model_fields.items():
            if (key := f"{model.__name__}.{name}") not in fields:
                fields[key] = field
                pending_models += iter_model_types(field.annotation)
    return fields


def get_value_type(annotation):
    """Return the class of `annotation`, or Literal, without `Annotated` and `| None`."""
    origin = get_origin(annotation)
    if origin is Annotated:
        return get_value_type(get_args(annotation)[0])
    if origin is Union:
        (member,) = (argument for argument in get_args(annotation) if argument is not NoneType)
        return get_value_type(member)
    return origin or annotation


def test_every_field_declares_its_direction():
    """The field's type must support the comparison that its direction selects."""
    fields = collect_fields()
    assert {"Pin", "Constraints", "Task", "CallPattern", "Baseline"} <= {key.split(".")[0] for key in fields}
    for key, field in fields.items():
        directions = [item for item in field.metadata if isinstance(item, WeakenedBy)]
        assert len(directions) == 1, f"{key} declares {len(directions)} directions"
        message = f"{key} declares {directions[0]}, which cannot compare {field.annotation}"
        match directions[0]:
            case WeakenedBy.LOWER | WeakenedBy.HIGHER:
                assert get_value_type(field.annotation) in (bool, int, float, date, Literal), message
            case WeakenedBy.FEWER | WeakenedBy.MORE:
                assert get_value_type(field.annotation) is list, message
            case WeakenedBy.NESTED:
                assert get_value_type(field.annotation) in iter_model_types(field.annotation), message


@pytest.mark.parametrize(
    ("key", "strict", "weak", "subject"),
    [
        ("minimum_quality", 0.85, 0.8, None),
        ("minimum_quality", 0.9, ..., None),
        ("max_age_days", 30, 31, None),
        ("max_latency_ms", 100, 200, None),
        ("max_cost_usd", 0, ..., None),
        ("max_regression", 0.05, ..., None),
        ("serve_grace_days", ..., 1, None),
        ("watch", ["a.py", "b.py"], ["a.py"], None),
        ("constraints", {"min_rows": 50}, {"min_rows": 49}, "constraints.min_rows"),
        ("constraints", {"requires_human_review": True}, ..., "constraints.requires_human_review"),
        ("constraints", {"forbid_single_row_decision": True}, {}, "constraints.forbid_single_row_decision"),
        ("constraints", {"max_stakes": "medium"}, {"max_stakes": "high"}, "constraints.max_stakes"),
        (
            "constraints",
            {"allowed_input_types": "text"},
            {"allowed_input_types": ["text", "image"]},
            "constraints.allowed_input_types",
        ),
        ("provider", {"only": ["a"]}, None, None),
        ("provider", {"only": ["a"]}, {"only": ["a", "b"]}, "provider.only"),
        ("provider", {"order": ["a"], "allowFallbacks": False}, {"order": ["a"]}, "provider.allowFallbacks"),
        ("provider", {"order": ["a"], "allowFallbacks": False}, {"allowFallbacks": False}, "provider.order"),
        (
            "provider",
            {"order": ["a"], "allowFallbacks": False},
            {"order": ["a", "b"], "allowFallbacks": False},
            "provider.order",
        ),
        ("provider", {"quantizations": ["fp8"]}, {}, "provider.quantizations"),
        ("alternates", [{"model": "b", "provider": {"only": ["a"]}}], ["b"], "alternates.b.provider"),
    ],
)
def test_policy_setting_is_weakened_in_one_direction(project, key, strict, weak, subject):
    project.write("a.py", "")
    project.write("b.py", "")
    strict, weak = ({} if value is ... else {key: value} for value in (strict, weak))
    project.write_policy(**strict).write_spec().commit()
    assert list_weakened_subjects(check_against_base(project.write_policy(**weak))) == [f"key:{subject or key}"]
    project.commit()
    assert list_weakened_subjects(check_against_base(project.write_policy(**strict))) == []


@pytest.mark.parametrize(
    ("key", "strict", "weak", "subject"),
    [
        ("k", 3, 2, "key:k"),
        ("threshold", 1, 0.9, "key:threshold"),
        ("consistency_floor", ..., 0.7, "key:consistency_floor"),
        ("consistency_floor", 0.9, ..., "key:consistency_floor"),
        ("drift_tolerance", ..., 0.2, "key:drift_tolerance"),
        ("output_format", ..., "text", "key:output_format"),
        ("max_turns", 2, 3, "key:max_turns"),
        ("baseline", {"meanScore": 0.9}, {"meanScore": 0.8}, "key:baseline.meanScore"),
        ("baseline", {"meanScore": 0.9}, ..., "key:baseline.meanScore"),
        ("graders", [FIELD_GRADER, {"kind": "human", "name": "review"}], [FIELD_GRADER], "grader:review"),
        (
            "graders",
            [FIELD_GRADER, {"kind": "toolNotCalled", "tools": ["a", "b"]}],
            [FIELD_GRADER, {"kind": "toolNotCalled", "tools": ["a"]}],
            "grader:toolNotCalled",
        ),
        (
            "graders",
            [FIELD_GRADER, {"kind": "costAtMost", "maxUsd": 1}],
            [FIELD_GRADER, {"kind": "costAtMost", "maxUsd": 2}],
            "grader:costAtMost",
        ),
        (
            "graders",
            [FIELD_GRADER, {"kind": "mentions", "substrings": ["a", "b"]}],
            [FIELD_GRADER, {"kind": "mentions", "substrings": "b"}],
            "grader:mentions",
        ),
        ("tasks", [{**build_tasks(1)[0], "graders": [{"kind": "human"}]}], build_tasks(1), "task:t0"),
        (
            "tasks",
            build_tasks(1),
            [{**build_tasks(1)[0], "known_failing": {"reason": "r", "expires": get_day(9)}}],
            "task:t0",
        ),
        (
            "tasks",
            [{**build_tasks(1)[0], "output": CORRECT, "recorded_at": get_day()}],
            [{**build_tasks(1)[0], "output": CORRECT}],
            "key:recorded_at",
        ),
    ],
)
def test_spec_setting_is_weakened_in_one_direction(project, key, strict, weak, subject):
    strict, weak = ({} if value is ... else {key: value} for value in (strict, weak))
    project.write_policy().write_spec(**strict).commit()
    assert list_weakened_subjects(check_against_base(project.write_spec(**weak))) == [subject]
    project.commit()
    assert list_weakened_subjects(check_against_base(project.write_spec(**strict))) == []


def test_reordering_the_same_hosts_is_not_weakening(project):
    project.write_policy(provider={"only": ["a", "b"], "order": ["a"]}).write_spec().store_trials(provider="a").commit()
    assert check_against_base(project.write_policy(provider={"only": ["a", "b"], "order": ["b", "a"]})).exit_code == 0


def test_changed_regex_pattern_is_weakening(project):
    project.write_policy().write_spec(graders=[{"kind": "regexMatch", "pattern": "a"}]).commit()
    project.write_spec(graders=[{"kind": "regexMatch", "pattern": "a|b"}])
    assert list_weakened_subjects(check_against_base(project)) == ["grader:regexMatch"]


def test_lower_default_weakens_only_the_modes_that_use_it(project):
    project.write_policy().write_spec().commit()
    project.write_policy({"defaults": {"minimum_quality": 0.5}})
    assert list_weakened_subjects(check_against_base(project)) == ["key:minimum_quality"]
    project.write_policy({"defaults": {"minimum_quality": 0.5}}, minimum_quality=0.85)
    assert list_weakened_subjects(check_against_base(project)) == []


@pytest.mark.parametrize(("cap", "expected"), [({"max_cost_usd": 1}, ["key:priceIn"]), ({}, [])])
def test_lower_price_is_weakening_only_with_a_cost_cap(project, cap, expected):
    project.write_policy(priceIn=2, priceOut=2, **cap).write_spec().commit()
    assert list_weakened_subjects(check_against_base(project.write_policy(priceIn=1, priceOut=3, **cap))) == expected


@pytest.mark.parametrize(
    ("prices", "expected"), [({"priceIn": 2, "priceOut": 1}, ["key:priceOut"]), ({"priceIn": 2, "priceOut": 2}, [])]
)
def test_cost_grader_counts_as_a_cost_cap(project, prices, expected):
    project.write_policy(priceIn=2, priceOut=2).write_spec(graders=[FIELD_GRADER, {"kind": "costAtMost", "maxUsd": 1}])
    project.commit()
    assert list_weakened_subjects(check_against_base(project.write_policy(**prices, purpose="Edited"))) == expected


@pytest.mark.parametrize(("change", "expected"), [(SWAP, ["key:provider"]), ({"provider": {"only": ["a"]}}, [])])
def test_swap_must_retain_the_pin_but_a_new_alternate_may_omit_it(project, change, expected):
    project.write_policy(provider={"only": ["a"]}).write_spec().commit()
    project.write_policy(**change, alternates=["alternate"])
    assert list_weakened_subjects(check_against_base(project)) == expected


@pytest.mark.parametrize(("base_floor", "head_floor", "expected"), [(0.5, 0, 1), (0, 0, 0), (0, 0.5, 0), (0.5, 0.5, 0)])
def test_consistency_floor_of_zero_is_the_weakest(project, base_floor, head_floor, expected):
    project.write_policy().write_spec(consistency_floor=base_floor).commit()
    project.write_spec(consistency_floor=head_floor, title="Edited")
    assert len(list_weakened_subjects(check_against_base(project))) == expected


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        ({"title": "Edited"}, []),
        ({"graders": [FIELD_GRADER, {"kind": "mentions", "substrings": "queue"}]}, []),
        ({"graders": [{"kind": "mentions", "substrings": "queue"}]}, ["grader:fieldAgreement"]),
        ({"threshold": 0.4}, ["key:threshold"]),
        ({"tasks": build_tasks(29)}, []),
        ({"tasks": [{**build_tasks(1)[0], "gold": {"queue": "other"}}, *build_tasks(30, 1)]}, ["task:t0"]),
    ],
)
def test_unrelated_edits_under_a_low_threshold_do_not_report_added_graders(project, edit, expected):
    project.write_policy().write_spec(threshold=0.5).store_trials(wrong=["t0"]).commit()
    assert list_weakened_subjects(check_against_base(project.write_spec(**{"threshold": 0.5, **edit}))) == expected


def test_added_grader_that_passes_failed_answers_is_weakening(project):
    labeled_tasks = [{**task, "gold": {"queue": "billing", "also": "x"}} for task in build_tasks(30)]
    project.write_policy().write_spec(threshold=0.5, tasks=labeled_tasks)
    project.store_trials(answer=lambda *_: '{"queue": "no", "also": "x"}').commit()
    project.write_spec(
        threshold=0.5, tasks=labeled_tasks, graders=[FIELD_GRADER, {"kind": "fieldAgreement", "fields": ["also"]}]
    )
    assert list_weakened_subjects(check_against_base(project)) == ["key:graders"]


def test_deleting_a_spec_or_an_unretired_mode_is_weakening(project):
    project.write("routes.json", {"modes": {MODE: build_mode(), "summaries": build_mode()}})
    project.write_spec().commit()
    shutil.rmtree(project.path / "eval/regression")
    assert list_weakened_subjects(check_against_base(project.write_policy())) == ["key:spec", "mode:summaries"]
    retired = {"retired": {"summaries": {"retired_date": get_day(), "reason": "unused"}}}
    assert list_weakened_subjects(check_against_base(project.write_policy(retired).write_spec())) == []
