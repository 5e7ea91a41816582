"""What `gate init` does with tag columns and imbalanced labels, and the budget in its workflow."""

import pytest

from tests.scaffold.test_init import WORKFLOW, build_csv, get_first_request, read_document, run_init

SPEC = "eval/regression/tickets.json"


def get_action_inputs(project):
    return read_document(project, WORKFLOW)["jobs"]["model-eval-gate"]["steps"][1]["with"]


def build_labelled_csv(**counts):
    labels = [label for label, count in counts.items() for _ in range(count)]
    return "text,label\n" + "".join(f"P{index},{label}\n" for index, label in enumerate(labels))


def test_leftover_categorical_columns_become_tags(project):
    header = "Question,Subject,Customer tier,tag.batch,Predicted label,Seen,label"
    stdout = run_init(project, build_csv(header, "P{i},s{level},t{level},b{i},{queue},x{i},{queue}")).stdout
    assert "Tags: Subject, Customer tier, tag.batch (not sent to the model" in stdout
    assert "Unused columns: Predicted label, Seen" in stdout
    assert get_first_request(project)[1] == "P0"
    slices = project.store_trials(name="tickets").run_check().get_row()["slices"]
    assert {item["group_by"] for item in slices} == {"tags.subject", "tags.customer_tier", "gold.label"}


@pytest.mark.parametrize(
    ("header", "flags", "prompt"),
    [("language", [], "Reply in {{language}}."), ("language", ["--input=language"], None), ("context", [], None)],
)
def test_categorical_column_that_the_model_needs_stays_an_input(project, header, flags, prompt):
    run_init(
        project,
        build_csv(f"text,{header},label", "P{i},v{level},{queue}"),
        "--input=text" if flags else "--mode=tickets",
        *flags,
        prompt=prompt,
    )
    assert "v0" in "".join(get_first_request(project))
    assert "tags" not in read_document(project, SPEC)["columns"]


@pytest.mark.parametrize(
    ("counts", "expected_note"),
    [
        ({"legit": 170, "fraud": 30}, "must also pass about 21 of the 30 other rows (majority_baseline)"),
        ({"legit": 98, "fraud": 2}, "the 2 other rows must be shown to work, which takes more of them"),
        ({"a": 50, "b": 45, "c": 5}, "could fail 'c' (5 rows) and still reach the floor"),
        ({"legit": 30}, "label is always 'legit'"),
    ],
)
def test_imbalanced_labels_are_reported_with_their_consequence(project, counts, expected_note):
    assert expected_note in run_init(project, build_labelled_csv(**counts)).stdout


def test_balanced_labels_are_not_reported(project):
    assert "imbalanced" not in run_init(project, build_labelled_csv(a=60, b=40)).stdout


@pytest.mark.parametrize(
    ("row", "row_count", "max_calls"),
    [
        ("P{i},{queue}", 30, 1600),
        ("P{i},{queue}", 400, 6100),
        ("P{i},It is the {i} th of many long and wordy answers", 400, 12100),
    ],
)
def test_workflow_budget_covers_extra_rounds_audit_and_judges(project, row, row_count, max_calls):
    run_init(project, build_csv("text,label", row, row_count))
    assert get_action_inputs(project)["max-calls"] == max_calls
    assert get_action_inputs(project)["audit"] == 50


def test_workflow_budget_includes_existing_modes_and_alternates(project):
    project.write_policy(alternates=["acme/large"]).write_spec(200, k=2)
    run_init(project, build_csv("text,label", "P{i},{queue}"))
    assert get_action_inputs(project)["max-calls"] == 5700  # 2 * (200 * 2 * 5 + 50) + (100 * 3 * 5 + 50)
