"""Declared floors, precision, the majority guard, and the warnings and regressions of automatic slices."""

import json
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gate.core.statistics import compute_binomial_cdf, compute_sign_probabilities
from tests.support.evidence import SWAP, check_against_base, list_weakened_subjects
from tests.support.project import MODE, MODEL

GRADERS = [{"kind": "fieldAgreement", "fields": ["label"]}]
FRAUD_SLICE = {"group_by": "gold.label", "values": ["fraud"], "minimum_quality": 0.7}


def build_tasks(count, fraud_count=0, german_count=0):
    """The first tasks are fraud, and the last are German. Without fraud, labels alternate."""
    return [
        {
            "id": f"t{i}",
            "input": f"message {i}",
            "gold": {"label": ("fraud" if i < fraud_count else "legit") if fraud_count else "ab"[i % 2]},
            "tags": {"language": "de" if i >= count - german_count else "en"},
        }
        for i in range(count)
    ]


def write_spec(project, tasks, **settings):
    return project.write_spec(tasks=tasks, graders=GRADERS, **settings)


def store_answers(project, tasks, wrong=(), model=MODEL, **fields):
    """A wrong answer to a legit case is fraud, and to any other case legit."""
    golds = {task["id"]: task["gold"]["label"] for task in tasks}

    def answer(task_id, repeat):
        wrong_label = "fraud" if golds[task_id] == "legit" else "legit"
        return json.dumps({"label": wrong_label if int(task_id[1:]) in wrong else golds[task_id]})

    return project.store_trials(model, answer=answer, **fields)


def list_subjects(result, code, level="blocker"):
    return [finding["subject"] for finding in result.get_findings(level, code)]


def test_fall_in_fraud_recall_blocks_with_no_configuration(project):
    tasks = build_tasks(1000, fraud_count=30)
    store_answers(write_spec(project.write_policy(), tasks, k=1), tasks, range(2), k=1).commit()
    store_answers(write_spec(project, tasks, k=1, system="New"), tasks, range(20), k=1)
    result = check_against_base(project)
    assert result.get_codes() == ["majority_baseline", "slice_regression"]
    assert list_subjects(result, "slice_regression") == ["slice:gold.label=fraud"]


@pytest.mark.parametrize("keeps_tags", [True, False])
def test_fall_in_one_language_blocks_even_if_its_tags_are_removed(project, keeps_tags):
    tasks = build_tasks(400, german_count=24)
    store_answers(write_spec(project.write_policy(), tasks), tasks).commit()
    head_tasks = tasks if keeps_tags else [task | {"tags": {}} for task in tasks]
    store_answers(write_spec(project, head_tasks, system="New"), tasks, range(380, 400))
    result = check_against_base(project)
    assert result.get_codes() == ["slice_regression"]
    assert list_subjects(result, "slice_regression") == ["slice:tags.language=de"]
    assert list_subjects(result, "weak_slice", "warning") == ["slice:tags.language=de"] * keeps_tags


def test_constant_answer_is_not_proposed_although_it_is_cheaper(project):
    tasks = build_tasks(300, fraud_count=9)
    write_spec(project.write_policy(prefer="cost", challengers=["new"]), tasks)
    store_answers(store_answers(project, tasks, [0], cost_usd=0.01), tasks, range(9), "new", cost_usd=0.001)
    result = project.run_check()
    assert result.get_row("new")["reasons"] == ["majority_baseline"]
    assert result.proposal["action"] == "keep"
    assert project.write_policy(**SWAP).run_gate("route", MODE).exit_code == 1


def test_model_that_regresses_in_a_slice_is_not_proposed(project):
    tasks = build_tasks(400, german_count=24)
    write_spec(project.write_policy(prefer="cost", challengers=["new"]), tasks)
    store_answers(store_answers(project, tasks, cost_usd=0.01), tasks, range(380, 400), "new", cost_usd=0.001)
    assert project.run_check().proposal["action"] == "keep"


@pytest.mark.parametrize(
    ("fraud_count", "wrong_count", "is_blocked"), [(9, 1, False), (9, 2, True), (8, 4, False), (8, 5, True)]
)
def test_majority_guard_uses_the_bound_from_nine_cases(project, fraud_count, wrong_count, is_blocked):
    tasks = build_tasks(200, fraud_count)
    store_answers(write_spec(project.write_policy(), tasks), tasks, range(wrong_count))
    assert project.run_check().get_codes() == ["majority_baseline"] * is_blocked


def test_declared_slices_replace_the_majority_guard_but_not_silently(project):
    tasks = build_tasks(200, fraud_count=10)
    store_answers(write_spec(project.write_policy(), tasks), tasks, range(5)).commit()
    write_spec(project, tasks, slices=[FRAUD_SLICE | {"minimum_quality": 0.2}])
    assert project.run_check().exit_code == 0
    assert list_weakened_subjects(check_against_base(project)) == ["slice:gold.label=fraud"]


def test_one_gold_value_only_warns(project):
    result = project.write_policy().write_spec().store_trials().run_check()
    assert result.exit_code == 0
    assert "majority_baseline" in result.get_codes("warning")


def test_declared_floor_governs_the_check_the_router_and_the_lock_file(project):
    tasks = build_tasks(200, german_count=20)
    write_spec(project.write_policy(), tasks, slices=[{"group_by": "tags.language", "minimum_quality": 0.8}])
    result = store_answers(project, tasks, [199]).run_check()
    assert list_subjects(result, "slice_below_floor") == ["slice:tags.language=de"]
    assert result.get_row()["slices"][1] == {
        "group_by": "tags.language",
        "value": "de",
        "cases": 20,
        "successes": 19,
        "lower_bound": pytest.approx(0.7639, abs=1e-4),
        "minimum_quality": 0.8,
    }
    project.run_gate("export")
    for flags in ([], ["--lock", project.path / "routes.lock.json"]):
        decision = project.run_gate("route", MODE, "--format", "json", *flags).json
        assert decision["rejected"] == [{"model": MODEL, "reasons": ["slice_below_floor"]}]


@pytest.mark.parametrize("entry", [{"group_by": "tags.region"}, {"group_by": "tags.language", "values": ["fr"]}])
def test_empty_slice_fails_at_any_floor(project, entry):
    tasks = build_tasks(40)
    store_answers(write_spec(project.write_policy(), tasks, slices=[entry | {"minimum_quality": 0}]), tasks)
    assert "is empty" in project.run_check().get_findings(code="slice_below_floor")[0]["message"]


def test_old_successes_do_not_hide_a_drop_in_a_declared_slice(project):
    tasks = build_tasks(300, german_count=40)
    write_spec(project.write_policy(), tasks, slices=[{"group_by": "tags.language", "minimum_quality": 0.7}])
    store_answers(store_answers(project, tasks, k=30, age=5), tasks, range(280, 300))
    assert "newest trials" in project.run_check().get_findings(code="slice_below_floor")[0]["message"]


def test_timeouts_count_against_a_declared_slice(project):
    tasks = build_tasks(300, german_count=20)
    write_spec(project.write_policy(), tasks, slices=[{"group_by": "tags.language", "minimum_quality": 0.8}])
    store_answers(project, tasks).store_trials(only=["t298", "t299"], answer=lambda *_: {"fault": "timeout"})
    assert project.run_check().get_codes() == ["provider_unavailable"]


@pytest.mark.parametrize(("minimum", "expected_codes"), [(0.86, []), (0.87, ["slice_below_floor"])])
def test_precision_weights_each_case_by_its_predictions(project, minimum, expected_codes):
    tasks = build_tasks(200, fraud_count=45)
    write_spec(project.write_policy(), tasks, precision=[{"field": "label", "class": "fraud", "minimum": minimum}])

    def answer(task_id, repeat):
        index = int(task_id[1:])
        return json.dumps({"label": "fraud" if index < 45 else "Fraud!" if index < 50 and not repeat else "legit"})

    result = project.store_trials(answer=answer).run_check()
    assert result.get_codes() == expected_codes
    assert result.get_row()["slices"][0]["cases"] == pytest.approx(46 + 2 / 3)
    assert result.get_row()["slices"][0]["lower_bound"] == pytest.approx(0.8668, abs=1e-4)


@pytest.mark.parametrize(("successes", "expected"), [(11, 0.00133), (12, 0.00592)])
def test_binomial_cdf_matches_reference_values(successes, expected):
    assert compute_binomial_cdf(successes, 20, 0.85) == pytest.approx(expected, abs=5e-6)


def test_editing_tags_costs_no_call(project, provider, run):
    tasks = build_tasks(40, german_count=10)
    store_answers(write_spec(project.write_policy(), tasks), tasks)
    write_spec(
        project,
        [task | {"tags": {"tier": index % 2, "vip": index > 5, "note": None}} for index, task in enumerate(tasks)],
    )
    slices = run().get_row()["slices"]
    assert provider.requests == []
    assert [entry["value"] for entry in slices] == ["0", "1", "false", "true", "a", "b"]


@pytest.mark.parametrize(
    ("head_slices", "retagged_index", "is_weakened"),
    [([], None, True), ([0.5], None, True), ([0.7], None, False), ([0.6], 199, True), ([0.6], 198, False)],
)
def test_weakening_a_declared_slice(project, head_slices, retagged_index, is_weakened):
    def declare(floor):
        return {"group_by": "tags.language", "values": ["de"], "minimum_quality": floor}

    tasks = build_tasks(200, german_count=40)
    store_answers(write_spec(project.write_policy(), tasks, slices=[declare(0.6)]), tasks, [199]).commit()
    head_tasks = [task | {"tags": {"language": "en"}} if i == retagged_index else task for i, task in enumerate(tasks)]
    write_spec(project, head_tasks, slices=[*map(declare, head_slices)])
    assert list_weakened_subjects(check_against_base(project)) == ["slice:tags.language=de"] * is_weakened


def test_group_by_must_name_a_tag_or_a_gold_field(project):
    result = write_spec(project.write_policy(), build_tasks(2), slices=[{"group_by": "language"}]).run_check()
    assert result.exit_code == 2
    assert "Write tags.language or gold.language." in result.stderr


@pytest.mark.parametrize(
    "edit_tags",
    [lambda index, tags: tags | {"batch": index % 10}, lambda index, tags: {"language": "de" if index > 9 else "en"}],
    ids=["unrelated tag", "cases moved into the slice"],
)
def test_editing_tags_does_not_hide_a_slice_regression(project, edit_tags):
    tasks = build_tasks(400, german_count=18)
    store_answers(write_spec(project.write_policy(), tasks, k=1), tasks, k=1).commit()
    head_tasks = [task | {"tags": edit_tags(index, task["tags"])} for index, task in enumerate(tasks)]
    store_answers(write_spec(project, head_tasks, k=1, system="New"), tasks, range(392, 400), k=1)
    assert list_subjects(check_against_base(project), "slice_regression") == ["slice:tags.language=de"]


def test_a_slice_that_the_change_adds_is_tested(project):
    tasks = build_tasks(400, german_count=18)
    store_answers(write_spec(project.write_policy(), build_tasks(400), k=1), tasks, k=1).commit()
    store_answers(write_spec(project, tasks, k=1, system="New"), tasks, range(392, 400), k=1)
    assert list_subjects(check_against_base(project), "slice_regression") == ["slice:tags.language=de"]


@pytest.mark.parametrize(("has_tags", "expected_subjects"), [(False, ["slice:tags.language"]), (True, [])])
def test_removing_a_tag_warns(project, has_tags, expected_subjects):
    tasks = build_tasks(100, german_count=20)
    store_answers(write_spec(project.write_policy(), tasks), tasks).commit()
    write_spec(project, [task | {"tags": task["tags"] | {"tier": 1} if has_tags else {}} for task in tasks])
    result = check_against_base(project)
    assert result.exit_code == 0
    assert list_subjects(result, "slice_removed", "warning") == expected_subjects


@pytest.mark.parametrize(
    ("floors", "is_weakened"),
    [({"fraud": 0}, True), ({"fraud": 0.49}, True), ({"fraud": 0.5, "legit": 0}, False), ({"legit": 0}, False)],
)
def test_replacing_a_passing_majority_guard_with_a_lower_floor_weakens_the_gate(project, floors, is_weakened):
    tasks = build_tasks(200, fraud_count=10)
    store_answers(write_spec(project.write_policy(), tasks), tasks).commit()
    slices = [FRAUD_SLICE | {"values": [value], "minimum_quality": floor} for value, floor in floors.items()]
    write_spec(project, tasks, slices=slices)
    assert list_weakened_subjects(check_against_base(project)) == ["slice:gold.label=fraud"] * is_weakened


def test_fewer_trials_on_the_base_do_not_make_an_equal_model_worse(project):
    """In the slice, the base fails 10 of 150 trials, and the head fails 1 of 15 on each case and 5 on one."""
    tasks = build_tasks(400, german_count=50)
    write_spec(project.write_policy(), tasks, drift_tolerance=0)
    store_answers(store_answers(project, tasks, k=2), tasks, range(390, 400), k=1).commit()
    write_spec(project, tasks, drift_tolerance=0, system="New")
    store_answers(store_answers(project, tasks, range(350, 400), k=1, age=2), tasks, [399], k=4, age=1)
    store_answers(project, tasks, k=10)
    assert list_subjects(check_against_base(project), "slice_regression") == []


@given(st.lists(st.booleans(), min_size=1, max_size=8), st.lists(st.booleans(), min_size=1, max_size=8))
def test_sign_probabilities_equal_those_of_all_subsets(old, new):
    size = min(len(old), len(new))
    differences = [sum(b) - sum(a) for a in combinations(old, size) for b in combinations(new, size)]
    worse, better = compute_sign_probabilities((sum(old), len(old)), (sum(new), len(new)))
    assert worse == sum(difference < 0 for difference in differences) / len(differences)
    assert better == sum(difference > 0 for difference in differences) / len(differences)
