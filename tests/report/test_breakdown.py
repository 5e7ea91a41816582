"""Confusion matrices and each grader's own counts, through `gate explain`."""

import json
import random
from collections import Counter

import pytest

from gate.core.trial import ToolCall
from tests.report.scenarios import JUDGE, build_labelled_tasks, create_classifier, run_explain, store_judge_scores
from tests.report.support import RenderedMarkdown
from tests.support.evidence import FIELD_GRADER, GUARDED_SPEC
from tests.support.project import CORRECT, MODE, WRONG, build_tasks, get_day


def get_model_section(project):
    return next(s for s in project.run_gate("explain", MODE, "--format", "json").json["sections"] if "model" in s)


def store_answers(project, labels, answers, /, **settings):
    """Store one trial of each case. An answer is an output, or a dict of the trial's fields."""
    project.write_policy().write_spec(**{"tasks": build_labelled_tasks(labels), "k": 1} | settings)
    return project.store_trials(k=1, answer=lambda task_id, _: answers[int(task_id[1:])])


def to_output(label):
    return json.dumps({"queue": label})


def get_grader_counts(project):
    """Return the passed, failed and not graded counts by grader."""
    return {g["grader"]: [g["passed"], g["failed"], g["not_graded"]] for g in get_model_section(project)["graders"]}


@pytest.mark.parametrize("seed", range(3))
def test_matrix_counts_each_pair_of_gold_and_answer(project, seed):
    rng = random.Random(seed)
    labels, answers = rng.choices("abc", k=60), rng.choices("abcz", k=60)
    (matrix,) = get_model_section(store_answers(project, labels, [*map(to_output, answers)]))["confusion_matrices"]
    pairs = Counter(zip(labels, answers, strict=True))
    assert matrix["classes"] == ["a", "b", "c"]
    assert matrix["counts"] == [[pairs[gold, answer] for answer in "abc"] for gold in "abc"]
    assert matrix["no_class_counts"] == [pairs[gold, "z"] for gold in "abc"]


def test_matrix_counts_unusable_answers_as_no_class_and_omits_undecided_trials(project):
    answers = [to_output("A"), "a", "", '{"other": 1}', {"fault": "refused"}, {"fault": "timeout"}, to_output("a")]
    (matrix,) = get_model_section(store_answers(project, "aaaaaab", answers))["confusion_matrices"]
    assert matrix["counts"] == [[1, 0], [1, 0]]
    assert matrix["no_class_counts"] == [4, 0]


def test_matrix_accepts_a_spelling_that_the_grader_accepts(project):
    store_answers(project, [1, 1, 2, 2], [*map(to_output, ["1.0", 1, 2, "1"])])
    assert get_model_section(project)["confusion_matrices"][0]["counts"] == [[2, 0], [1, 1]]


def test_matrix_keeps_the_twenty_classes_with_the_most_errors(project):
    labels = [f"intent_{index:02}" for index in range(77)] * 2
    answers = [*labels[:76], "intent_50", *labels[77:-1], "intent_00"]
    (matrix,) = get_model_section(store_answers(project, labels, [*map(to_output, answers)]))["confusion_matrices"]
    assert matrix["classes"] == [*labels[:19], "intent_76"]
    assert matrix["counts"][-1] == [1] + [0] * 19
    assert matrix["omitted_class_counts"] == [0] * 19 + [1]
    lines = project.run_gate("explain", MODE).stdout.partition("(omits 57 gold values")[2].splitlines()[1:22]
    assert lines[-1].split()[:3] == ["20.", "intent_76", "1"]
    assert max(map(len, lines)) <= 120


@pytest.mark.parametrize("labels", [["a"] * 4, list("abcd"), [["a"], ["a"], ["b"], ["b"]]], ids=str)
def test_constant_unique_or_list_gold_has_no_matrix(project, labels):
    graders = [{"kind": "fieldAgreement", "fields": ["queue.*" if isinstance(labels[0], list) else "queue"]}]
    store_answers(project, labels, [CORRECT] * 4, graders=graders)
    assert get_model_section(project)["confusion_matrices"] == []


def test_known_failing_cases_are_in_no_table(project):
    tasks = build_labelled_tasks("aabb")
    tasks[0]["known_failing"] = {"reason": "Ambiguous", "expires": get_day(5)}
    store_answers(project, "", [*map(to_output, "babb")], tasks=tasks)
    assert get_model_section(project)["confusion_matrices"][0]["counts"] == [[1, 0], [0, 2]]
    assert get_grader_counts(project) == {"fieldAgreement": [3, 0, 0]}


def test_each_grader_has_its_own_counts(project):
    mentions = [{"kind": "mentions", "substrings": [text]} for text in ("queue", "other")]
    graders = [FIELD_GRADER, *mentions, {"kind": "toolCalled", "tools": ["find"]}]
    answers = [{"output": CORRECT, "trajectory": (ToolCall("find"),)}, WRONG, "no JSON", {"fault": "timeout"}]
    assert get_grader_counts(store_answers(project, ["billing"] * 4, answers, graders=graders)) == {
        "fieldAgreement": [1, 1, 2],
        "mentions #2": [2, 0, 2],
        "mentions #3": [1, 1, 2],
        "toolCalled": [1, 0, 3],
    }


def test_forbidden_call_does_not_pass_the_other_graders_of_an_unreadable_answer(project):
    answers = [{"output": output, "trajectory": (ToolCall("wipe"),)} for output in (CORRECT, WRONG, "no JSON")]
    counts = get_grader_counts(store_answers(project, ["billing"] * 3, answers, **GUARDED_SPEC))
    assert counts == {"fieldAgreement": [1, 1, 1], "toolNotCalled": [0, 3, 0]}


def test_missing_score_or_label_is_not_a_pass(project):
    graders = [FIELD_GRADER, JUDGE, {"kind": "human"}]
    project.write("eval/labels.jsonl", json.dumps({"task": "t0", "output": CORRECT, "verdict": "pass"}))
    store_answers(project, ["billing"] * 2, [CORRECT, WRONG], graders=graders, labels="../labels.jsonl")
    counts = get_grader_counts(store_judge_scores(project))
    assert counts == {"fieldAgreement": [1, 1, 0], "llmJudge": [1, 0, 1], "human": [1, 0, 1]}


def test_judge_passes_by_its_own_threshold(project):
    graders = [JUDGE | {"name": f"at {minimum}", "threshold": minimum} for minimum in (0.7, 0.9)]
    store_judge_scores(store_answers(project, ["billing"] * 2, [CORRECT, WRONG], graders=graders), passing_score=0.8)
    assert get_grader_counts(project) == {"at 0.7": [1, 1, 0], "at 0.9": [0, 2, 0]}


def test_graders_of_tasks_with_equal_input_are_all_counted(project):
    task = build_tasks(1)[0]
    own_graders = [{"kind": "mentions", "substrings": ["absent"]}, {"kind": "mustNotContain", "substrings": ["queue"]}]
    tasks = [task | {"id": f"t{index}", "graders": [grader]} for index, grader in enumerate(own_graders)]
    assert get_grader_counts(store_answers(project, "", [CORRECT], tasks=tasks)) == {
        "fieldAgreement": [1, 0, 0],
        "mentions (per task)": [0, 1, 0],
        "mustNotContain (per task)": [0, 1, 0],
    }


def test_failing_cases_of_a_failing_slice_are_listed_first(project):
    create_classifier(project, [*range(30, 45), 299], slices=[{"group_by": "tags.language", "minimum_quality": 0.8}])
    assert "16 cases did not always pass: t299 0/3 passed" in run_explain(project, MODE)


def test_failing_cases_of_a_precision_are_its_false_positives(project):
    create_classifier(project, [0, 30], precision=[{"field": "label", "class": "fraud", "minimum": 0.9}])
    assert "precision.label=fraud 20 95.0% 76.4% < 90% slice_below_floor t30 tags." in run_explain(project, MODE)


def test_gold_values_stay_text_in_markdown(project):
    labels = ["```\n@octocat <img src=x>", "::error::x\x1b[2J"] * 2
    output = store_answers(project, labels, [CORRECT] * 4).run_gate("explain", MODE, "--format", "markdown").stdout
    rendered = RenderedMarkdown(output)
    assert "gold.queue=``` @octocat <img src=x>" in rendered.code_blocks[-1]
    assert "octocat" not in rendered.text_outside_code
    assert "\x1b" not in output
    assert not any(line.lstrip().startswith("::") for line in output.splitlines())


def test_tables_count_the_newest_trials_if_over_1000_trials_fail(project):
    project.write_policy().write_spec(tasks=build_labelled_tasks("ab" * 50), k=2)
    project.store_trials(k=10, age=5, answer=lambda *_: to_output("z"))
    assert get_grader_counts(project) == {"fieldAgreement": [0, 1000, 0]}
    section = get_model_section(project.store_trials(k=2, answer=lambda *_: to_output("a")))
    assert section["newest_trials"] == 2
    assert section["confusion_matrices"][0]["counts"] == [[100, 0], [100, 0]]
    assert get_grader_counts(project) == {"fieldAgreement": [100, 100, 0]}
    assert "Graders, in each case's newest 2 trials:" in section["lines"]
