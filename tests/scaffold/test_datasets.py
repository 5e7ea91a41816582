"""`gate init --cases` on the layouts of other tools and of public data sets. The rows are invented."""

import csv
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gate.workspace import Workspace
from tests.scaffold.test_init import read_document, run_init
from tests.support.project import UserProject
from tests.support.provider import MockProvider

SPEC = "eval/regression/tickets.json"
COLORS = ["red", "green", "blue"]
LONG_ANSWER = "Water it weekly, keep it out of direct sunlight, and repot it in spring."
# The other fields of the class `Example` in langsmith 0.19.
LANGSMITH_FIELDS = {
    "dataset_id": "d1",
    "created_at": "2027-01-02T00:00:00Z",
    "modified_at": None,
    "source_run_id": None,
    "metadata": {"dataset_split": ["base"]},
    "attachments": None,
}


def to_json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def to_csv(rows):
    writer = csv.DictWriter(stream := io.StringIO(), [*rows[0]])
    writer.writeheader()
    writer.writerows({k: json.dumps(v) if isinstance(v, list | dict) else v for k, v in row.items()} for row in rows)
    return stream.getvalue()


def build_rows(build_row):
    return [build_row(index) for index in range(6)]


def init_rows(project, rows, *flags, suffix="jsonl"):
    content = {"jsonl": to_json_lines, "csv": to_csv}.get(suffix, json.dumps)(rows)
    return run_init(project, content, *flags, name=f"tickets.{suffix}")


def load_spec(project):
    with Workspace(project.path) as workspace:
        return workspace.project.modes["tickets"].spec


def get_first_case(project):
    return next(iter(load_spec(project).cases.values()))


def assert_verdicts(project, right_answer, wrong_answer):
    """Assert that on the first case `right_answer` passes and `wrong_answer` fails."""
    answers = [right_answer, right_answer, wrong_answer]
    project.store_trials(name="tickets", only=[get_first_case(project).id], answer=lambda _, repeat: answers[repeat])
    row = project.run_check().get_row()
    assert row["passed"] == 2
    assert row["failed"] == 1


def record_requests(project):
    project.write("routes.json", (project.path / "routes.json").read_text().replace("TODO: ", ""))
    with MockProvider(lambda _: "4") as provider:
        project.run_gate("run", "--concurrency", 1, "--no-early-stop", env=provider.env)
    return [request.body["messages"] for request in provider.requests]


# The row for an index, the first prompt, an answer that passes the first case, and one that fails it.
LAYOUTS = {
    "question and answer": (lambda i: {"question": f"Q{i}", "answer": f"{i + 4}"}, "Q0", "4", "5"),
    "answer beside a category": (
        lambda i: {"question": f"Q{i}", "answer": f"town {i}", "category": COLORS[i % 2]},
        "Q0",
        "Town 0.",
        "red",
    ),
    "Inspect": (
        lambda i: {"id": i, "input": f"Q{i}", "target": f"a{i}", "metadata": {"hint": f"h{i}"}},
        "Q0",
        "a0",
        "h0",
    ),
    "DeepEval": (
        lambda i: {"input": f"Q{i}", "actual_output": "old", "expected_output": f"a{i}", "context": None, "name": None},
        "Q0",
        "a0",
        "old",
    ),
    "LangSmith": (
        lambda i: {"inputs": {"topic": f"T{i}", "tone": "dry"}, "outputs": {"answer": f"a{i}"}, "metadata": {"n": i}},
        "topic: T0\ntone: dry",
        "a0",
        "a1",
    ),
    "LangSmith columns": (lambda i: {"input_topic": f"T{i}", "output_city": f"a{i}"}, "T0", "a0", "a1"),
    "LangSmith columns named like metadata": (
        lambda i: {"input_topic": f"T{i}", "input_date": "May", "output_city": f"a{i}"},
        "input_topic: T0\ninput_date: May",
        "a0",
        "a1",
    ),
    "LangSmith SDK": (
        lambda i: LANGSMITH_FIELDS | {"id": f"e{i}", "inputs": {"question": f"Q{i}"}, "outputs": {"answer": f"a{i}"}},
        "Q0",
        "a0",
        "a1",
    ),
    "attachment column without paths": (
        lambda i: {"question": f"Q{i}", "answer": f"a{i}", "attachment": ("yes", "no")[i % 2]},
        "Q0",
        "a0",
        "a1",
    ),
    "file name as the label": (lambda i: {"question": f"Q{i}", "expected": f"{i}.pdf"}, "Q0", "0.pdf", "1.pdf"),
    "object as the expected output": (
        lambda i: {"inputs": f"Q{i}", "expected_output": {"total": i}},
        "Q0",
        '{"total": 0}',
        '{"total": 1}',
    ),
    "Alpaca": (
        lambda i: {"instruction": f"Do {i}", "input": "x" * (i % 2), "output": f"a{i}", "text": f"Do {i}: a{i}"},
        "instruction: Do 0\ninput: ",
        "a0",
        "a1",
    ),
    "Dolly": (
        lambda i: {"instruction": f"Do {i}", "context": f"C{i}", "response": f"a{i}", "category": COLORS[i % 2]},
        "instruction: Do 0\ncontext: C0",
        "a0",
        "red",
    ),
    "BoolQ": (
        lambda i: {"question": f"Q{i}", "passage": f"P{i}", "answer": i % 2 == 0},
        "question: Q0\npassage: P0",
        "True",
        "false",
    ),
    "MATH": (lambda i: {"problem": f"Q{i}", "solution": LONG_ANSWER, "answer": f"{i}/7"}, "Q0", "0/7", "1/7"),
    "label with its text": (lambda i: {"text": f"Q{i}", "label": i % 3, "label_text": COLORS[i % 3]}, "Q0", "red", "0"),
    "SQuAD with one answer": (
        lambda i: {"context": "C", "question": f"Q{i}", "answers": {"text": [f"a{i}"] * 2, "answer_start": [1, 1]}},
        "context: C\nquestion: Q0",
        "a0",
        "a1",
    ),
    "promptfoo": (
        lambda i: {"language": "French", "body": f"Q{i}", "__expected": "icontains:salut"},
        "language: French\nbody: Q0",
        "Salut!",
        "icontains",
    ),
}
CHOICES_PROMPT = "Q0\n\nA. red\nB. green\nC. blue"
LAYOUTS |= {
    name: (build_row, CHOICES_PROMPT, "ANSWER: A", "**B**")
    for name, build_row in {
        "choices MMLU": lambda i: {"question": f"Q{i}", "subject": COLORS[i % 2], "choices": COLORS, "answer": i % 3},
        "choices Inspect": lambda i: {"input": f"Q{i}", "choices": COLORS, "target": "ABC"[i % 3]},
        "choices by text": lambda i: {"question": f"Q{i}", "options": COLORS, "answer": COLORS[i % 3]},
        "choices ARC": lambda i: {
            "question": f"Q{i}",
            "choices": {"text": COLORS, "label": [*"123"]},
            "answerKey": f"{i % 3 + 1}",
        },
        "choices MedQA": lambda i: {
            "question": f"Q{i}",
            "options": dict(zip("ABC", COLORS, strict=True)),
            "answer": COLORS[i % 3],
            "answer_idx": "ABC"[i % 3],
        },
        "choices in columns": lambda i: {
            "question": f"Q{i}",
            **dict(zip("ABC", COLORS, strict=True)),
            "answer": "abc"[i % 3],
        },
        "choices by position": lambda i: {
            "sentence": f"Q{i}",
            **{f"option{n + 1}": c for n, c in enumerate(COLORS)},
            "answer": i % 3 + 1,
        },
    }.items()
}
LAYOUTS |= {
    "extract GSM8K": (
        lambda i: {"question": f"Q{i}", "answer": f"{LONG_ANSWER}\n#### 1,20{i}"},
        "Q0",
        "2 * 600 is it.\nANSWER: 1200",
        "1201",
    ),
    "any_of SQuAD": (
        lambda i: {"question": f"Q{i}", "answers": [{"text": f"a{i}"}, {"text": f"b{i}"}]},
        "Q0",
        "b0",
        "a0 b0",
    ),
    "any_of ideal": (lambda i: {"input": f"Q{i}", "ideal": f"a{i}" if i else ["a0", "b0"]}, "Q0", "b0", "a1"),
}


@pytest.mark.parametrize("suffix", ["jsonl", "yaml", "csv"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_generated_spec_passes_only_the_right_answer(project, layout, suffix):
    build_row, prompt, right_answer, wrong_answer = LAYOUTS[layout]
    result = init_rows(project, build_rows(build_row), suffix=suffix)
    assert result.exit_code == 0, result.stderr
    assert get_first_case(project).prompt == prompt
    assert_verdicts(project, right_answer, wrong_answer)


def test_pydantic_evals_dataset_keeps_names_metadata_and_evaluators(project):
    cases = build_rows(lambda i: {"name": f"n{i}", "inputs": {"question": f"Q{i}"}, "metadata": {"level": i % 2}})
    cases[0] |= {"expected_output": "Lyon", "evaluators": [{"Contains": "yon"}]}
    cases[1]["evaluators"] = [{"LLMJudge": {"rubric": "Is {{polite}}"}}]
    evaluators = ["EqualsExpected", {"IsInstance": "str"}, {"MaxDuration": 2}]
    result = init_rows(project, {"name": "cities", "cases": cases, "evaluators": evaluators}, suffix="yaml")
    assert "Rubrics are judged by `columns.judge`" in result.stdout, result.stderr
    tasks = {task_id: task for task_id, (_, task) in load_spec(project).tasks_by_id.items()}
    assert [grader.kind for grader in tasks["n0"].graders] == ["exactMatch", "latencyAtMost", "regexMatch"]
    assert [grader.kind for grader in tasks["n1"].graders] == ["latencyAtMost", "llmJudge"]
    assert tasks["n1"].tags == {"level": "1"}
    assert_verdicts(project, "Lyon", "Canyon")


def test_promptfoo_config_applies_its_default_test(project):
    tests = build_rows(
        lambda i: {"description": "d", "vars": {"name": f"N{i}"}, "assert": [{"type": "contains", "value": "{{name}}"}]}
    )
    default_test = {"vars": {"tone": "dry"}, "assert": [{"type": "not-icontains", "value": "sorry"}]}
    assert init_rows(project, {"tests": tests, "defaultTest": default_test}, suffix="yaml").exit_code == 0
    assert get_first_case(project).prompt == "tone: dry\nname: N0"
    assert_verdicts(project, "Hello N0", "Sorry N0")


def test_nested_squad_file_has_a_case_for_each_question(project):
    questions = build_rows(lambda i: {"id": f"q{i}", "question": f"Q{i}", "answers": [{"text": f"a{i}"}]})
    init_rows(
        project, {"version": "1.1", "data": [{"paragraphs": [{"context": "C", "qas": questions}]}]}, suffix="json"
    )
    assert [*load_spec(project).tasks_by_id] == [f"q{index}" for index in range(6)]
    assert_verdicts(project, "a0", "a1")


@pytest.mark.parametrize("suffix", ["json", "csv"])
def test_expected_tools_become_a_grader_and_not_the_gold(project, suffix):
    calls = [{"name": "add", "inputParameters": {"left": 2}}]
    init_rows(project, [{"input": "2+2?", "expected_output": "four", "expected_tools": calls}], suffix=suffix)
    assert read_document(project, SPEC)["tools"][0]["parameters"]["properties"] == {"left": {}}
    with MockProvider(lambda _: "four") as provider:
        assert project.run_gate("run", "--format", "json", env=provider.env).get_row()["passed"] == 0
    for path in project.list_trial_files("tickets"):
        path.unlink()
    right, wrong = ({"output": "four", "trajectory": ({"name": "add", "args": {"left": n}},)} for n in (2, 3))
    assert_verdicts(project, right, wrong)


@pytest.mark.parametrize(("classes", "first_label"), [("red,green,blue", 0), ("1=red, 2=green, 3=blue", 1)])
def test_integer_labels_are_named_with_classes(project, classes, first_label):
    rows = build_rows(lambda i: {"sentence": f"S{i}", "label": first_label + i % 3, "idx": i})
    assert init_rows(project, rows, "--classes", classes).exit_code == 0
    assert "one of: red, green, blue" in load_spec(project).system
    assert_verdicts(project, "red", str(first_label))


def test_integer_labels_without_names_print_a_warning(project):
    assert "Pass --classes" in init_rows(project, build_rows(lambda i: {"text": f"S{i}", "label": i % 2})).stdout


def test_categorical_variable_of_a_task_list_becomes_a_tag(project):
    rows = build_rows(lambda i: {"id": i, "vars": {"text": f"Q{i}", "language": COLORS[i % 2]}, "gold": "a"})
    init_rows(project, rows)
    assert get_first_case(project).prompt == "Q0"
    assert get_first_case(project).task.tags == {"language": "red"}


CONVERSATION = [{"role": "system", "content": "Add."}, {"role": "user", "content": "2+2?"}]


@pytest.mark.parametrize(
    "row",
    [
        {"input": CONVERSATION, "ideal": "4"},
        {"messages": [*CONVERSATION, {"role": "assistant", "content": "4"}]},
        {
            "conversations": [
                {"from": "system", "value": "Add."},
                {"from": "human", "value": "2+2?"},
                {"from": "gpt", "value": "4"},
            ]
        },
        {
            "inputs": {
                "input": [
                    {"type": "system", "data": {"content": "Add."}},
                    {"type": "human", "data": {"content": "2+2?"}},
                ]
            },
            "outputs": {"output": {"type": "ai", "data": {"content": "4"}}},
        },
    ],
    ids=["OpenAI evals", "fine-tuning", "ShareGPT", "LangSmith chat"],
)
def test_conversation_is_sent_as_messages_without_its_answer(project, row):
    result = init_rows(project, [row])
    assert result.exit_code == 0, result.stderr
    assert record_requests(project)[0] == CONVERSATION
    assert project.run_check().get_row()["passed"] == 3


FEW_SHOT_TURNS = [
    {"role": "system", "name": "example_user", "content": "1+1?"},
    {"role": "system", "name": "example_assistant", "content": "2"},
]


@pytest.mark.parametrize(
    "messages",
    [[{"role": "system", "content": "2+2?"}], [CONVERSATION[0], *FEW_SHOT_TURNS, CONVERSATION[1]]],
    ids=["only a system message", "named few-shot turns"],
)
def test_openai_evals_messages_are_sent_unchanged(project, messages):
    result = init_rows(project, [{"input": messages, "ideal": ["four", "4"]}])
    assert result.exit_code == 0, result.stderr
    assert record_requests(project)[0] == messages
    assert project.run_check().get_row()["passed"] == 3


def test_langsmith_attachments_are_refused(project):
    attachments = {"scan": {"presigned_url": "https://example.com/scan", "mime_type": "image/png"}}
    row = LANGSMITH_FIELDS | {"inputs": {"question": "Total?"}, "outputs": {"answer": "4"}, "attachments": attachments}
    result = init_rows(project, [row])
    assert result.exit_code == 2
    assert "the column 'attachments' requires LangSmith's file storage" in result.stderr


@pytest.mark.parametrize("path", ["scans/0.docx", "https://example.com/0.png"])
def test_unusable_attachment_is_an_error(project, path):
    result = init_rows(project, [{"question": "Total?", "answer": "4", "attachment": path}], suffix="csv")
    assert result.exit_code == 2
    assert path.rpartition("/")[2] in result.stderr


def test_next_steps_name_every_key_variable(project):
    stdout = init_rows(project, [{"question": "2+2?", "answer": "4"}]).stdout
    for provider in ("OPENROUTER", "OPENAI", "ANTHROPIC", "GEMINI", "GATE"):
        assert f"{provider}_API_KEY" in stdout


def test_history_column_is_sent_before_the_input(project):
    history = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    init_rows(project, [{"history": history, "question": "2+2?", "answer": "4"}], suffix="csv")
    assert record_requests(project)[0][1:] == [*history, {"role": "user", "content": "2+2?"}]


@pytest.mark.parametrize("question", [{}, {"question": "Total?"}])
def test_attachment_column_sends_each_file(project, question):
    for index in range(2):
        project.write(f"scans/{index}.pdf", f"%PDF-1.4\n{index}\n%%EOF")
    rows = [{"scan": f"scans/{index}.pdf", **question, "label": "4"} for index in range(2)]
    result = init_rows(project, rows, suffix="csv")
    assert "2 distinct cases" in result.stdout, result.stderr
    assert "base64" in json.dumps(record_requests(project)[0])


AMBIGUOUS_CHOICES = [{"question": "1+1?", "choices": ["1", "2", "3"], "answer": 2}]


def test_choices_format_flag_resolves_an_ambiguous_label(project):
    init_rows(project, AMBIGUOUS_CHOICES, "--choice-format", "index")
    assert get_first_case(project).task.gold == {"answer": "C"}


@pytest.mark.parametrize(
    ("rows", "flags", "expected_error"),
    [
        (AMBIGUOUS_CHOICES, [], "could be an option's text, index, position. Pass --choice-format"),
        ([{"question": "Q", "choices": ["a", "", "c"], "answer": "A"}], [], "jsonl:1: the choices are"),
        ([{"text": "a", "label": 0}, {"text": "b", "label": -1}], ["--classes=x,y"], "jsonl:2: the gold 'label' is -1"),
        ([{"question": "a", "answer": "x"}, {"question": "b"}], [], "jsonl:2: the label column 'answer' is empty"),
        ([{"question": "a", "answer": "#N/A"}], [], "jsonl:1: the gold 'answer' is the spreadsheet error #N/A"),
        ([{"input": "a", "target": "b", "sandbox": "docker"}], [], "'sandbox' requires Inspect's sandbox"),
        ([{"scenario": "a", "expected_outcome": "b"}], [], "requires DeepEval's simulated user"),
        (
            [{"inputs": "a", "evaluators": [{"HasMatchingSpan": {}}]}],
            [],
            "evaluator 'HasMatchingSpan' has no equivalent",
        ),
        ([{"body": "a", "__expected": "icontains:a"}], ["--label=__expected"], "contains assertions, not gold values"),
        ([["a", "b"]], [], "jsonl:1: the row is not an object"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_unusable_dataset_exits_2_without_writing(project, rows, flags, expected_error):
    result = init_rows(project, rows, *flags)
    assert result.exit_code == 2
    assert expected_error in result.stderr
    assert not (project.path / "eval").exists()


KEYS = st.sampled_from(
    "id input inputs outputs question answer answers choices text label vars gold assert evaluators messages role "  # noqa: SIM905
    "content expected_tools metadata history attachment known_failing __expected name type value a b a.b".split()
)
VALUES = st.recursive(
    st.sampled_from([None, True, 0, 1.5, "", "A", "assistant", "contains", "x #### 1", "[1]", "Contains"]),
    lambda values: st.lists(values, max_size=3) | st.dictionaries(KEYS, values, max_size=3),
    max_leaves=6,
)


@settings(max_examples=100)
@given(
    st.lists(st.dictionaries(KEYS, VALUES, max_size=3), max_size=2),
    st.sampled_from([{}, {"question": "Q", "answer": "A"}]),
)
def test_arbitrary_rows_generate_a_loadable_project_or_no_files(tmp_path_factory, rows, defaults):
    project = UserProject(tmp_path_factory.mktemp("any"))
    result = init_rows(project, [defaults | row for row in rows])
    if result.exit_code:
        assert result.exit_code == 2
        assert not (project.path / "eval").exists()
    else:
        assert project.run_check().get_codes() == ["mode_incomplete", "no_evidence"]
