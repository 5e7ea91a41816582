"""The spec key `extract`."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from ruamel.yaml import YAML

from gate.graders.extraction import extract_answer
from tests.graders.test_graders import AGREEMENT, EXACT, NORMALIZED, build_grader, check_recording, get_verdict
from tests.support.evidence import check_against_base, list_weakened_subjects
from tests.support.project import ROOT, build_tasks

NUMERIC = build_grader("numericWithinTolerance", fields="a")
ENUM = build_grader("enumMatch", field="a", allowed=["A", "B"])


def grade_reply(project, extract, output, gold, grader=AGREEMENT):
    return get_verdict(check_recording(project, grader, gold, {"extract": extract}, output=output))


@pytest.mark.parametrize(
    ("extract", "grader", "gold", "output"),
    [
        *(("label", ENUM, "B", output) for output in ("B.", "**B**", "(B)", '"B"')),
        ("label", NORMALIZED, "B", "The second option fits.\nANSWER: B"),
        ("label", NORMALIZED, "A", "There are \\boxed{A} roots."),
        ("number", NORMALIZED, "2", "There are \\boxed{2} roots."),
        ("number", NUMERIC, "42", "42."),
        ("number", NUMERIC, "42", "**42**"),
        ("number", NUMERIC, "-5", "\u22125"),
        ("number", NUMERIC, "3000", "3,000"),
        ("number", NUMERIC, "18", "$18"),
        ("number", NORMALIZED, "3000", "3,000"),
        ("number", NORMALIZED, "2,125", "2125"),
        ("number", EXACT, {"any_of": ["1", "2.50"]}, "It is $2.5."),
        ("label", EXACT, {"a": "Acme Inc."}, "**Acme Inc.**"),
    ],
)
def test_decorated_answer_passes_only_with_extract_and_the_reason_suggests_it(project, extract, grader, gold, output):
    assert grade_reply(project, extract, output, gold, grader) == "pass"
    result = check_recording(project, grader, gold, {"output_format": "text"}, output=output)
    assert get_verdict(result) == "wrong"
    assert f"`extract: {extract}`" in result.get_row()["failing"][0]["reason"]


def test_wrong_answer_gets_no_suggestion(project):
    result = check_recording(project, NUMERIC, 3, {"output_format": "text"}, output="$4")
    assert "extract" not in result.get_row()["failing"][0]["reason"]


@pytest.mark.parametrize(
    "output",
    [
        "**Answer:** B",
        "**Answer: B**",
        "**Final answer**:\n\n`B`",
        "A is tempting, but the correct answer is **(B)**.",
        "The answer is not obvious.\nAnswer: B",
        "<answer>\nB\n</answer>",
        "Answer: $\\boxed{\\text{B}}$",
        "<think>ANSWER: A</think>ANSWER: b\nANSWER: B",
    ],
)
def test_marked_label_is_extracted(project, output):
    assert grade_reply(project, "label", output, "B") == "pass"


@pytest.mark.parametrize(
    ("extract", "gold", "output", "expected"),
    [
        ("label", "B", "ANSWER: A\nANSWER: B", "unparseable"),
        ("label", "B", "The answer is A.\n\\boxed{B}", "unparseable"),
        ("label", "B", "ANSWER: B or C", "wrong"),
        ("label", "B", "Not **B**", "wrong"),
        ("label", "A", "A*", "wrong"),
        ("label", "5", "5!", "wrong"),
        ("label", "(1, 2)", "[1, 2]", "wrong"),
        ("number", 5, "-$5", "wrong"),
        ("number", 5, "$-5", "wrong"),
        ("number", 5, ".5", "wrong"),
        ("number", 5, "Five", "unparseable"),
        *(
            ("number", 2, text, "unparseable")
            for text in ("2 or 3", "2/2", "2,2", "2^2", "2\u00b2", "\\sqrt{2}", "2k", "- 2")
        ),
        ("number", 1200, "3 x 400 = 1,200\n#### 1,200", "pass"),
        ("number", 1200.5, "With H2O it is \\boxed{\\$1{,}200.50}", "pass"),
        ("number", 12, "12 kg, so 12.0", "pass"),
        ({"pattern": r"\d+"}, "7", "7 or 8", "unparseable"),
        ({"pattern": r"Queue: (\w+)"}, "billing", "billing", "unparseable"),
    ],
)
def test_hedged_or_different_value_does_not_pass(project, extract, gold, output, expected):
    assert grade_reply(project, extract, output, gold) == expected


@pytest.mark.parametrize(
    "reply",
    [
        *(r"\boxed{-\,5}", "-USD 5", "-US$5", "minus 5", "negative 5", "minus USD 5", "($5)", "(5)", "5-", "\u00b15"),
        *(r"-\boxed{5}", r"\boxed{\pm 5}", "+/- 5", "It is - 5", r"\boxed{-\text{5}}", "5 degrees below zero", "-`5`"),
        *("5 dozen", "5 lakh", "5 crores", "5\u4e07", "$5 M", "5 million", "5-million", "5 and a half", "e^5"),
        *(r"\boxed{5} million", r"\boxed{5\text{ million}}", "the square root of 5", "~~5~~"),
        *("not 5", "The answer is not 5.", "five and a half, not 5", "I don\u2019t think it is 5", "5 is wrong"),
        *("> 5", r"\boxed{x \geq 5}", r"x < \boxed{5}", "x != 5", "more than 5", "at most $5", "5+", "5 or more"),
        *("5 or six", "six or 5", "5 apples or so", "maybe 5", "5?", r"\boxed{5} or 6", r"It is not \boxed{5}."),
        "Answer: 5\nWait, that is wrong. It is 6.",
        "Answer: 5\nActually, it's six.",
        "Answer: 5\nI added the wrong rows. It is 6.",
        "Answer: 5\nThe answer is 6 after tax.",
        "It is 5. Oops, six.",
    ],
)
def test_modified_number_is_not_extracted(reply):
    assert extract_answer(reply, "number").value != 5


@pytest.mark.parametrize(
    "reply",
    [
        *("5 kg", "5 m", "5 miles", "5%", "5 USD", "USD 5", "a 5-year term", "about 5", "x = 5", "total -> 5", "+5"),
        *("<b>5</b>", r"Answer: \(5\)", r"So \(\boxed{5}\).", r"$$\boxed{5 \text{ cm}}$$", "The answer is 5!"),
        *("5 - as the rest are sold", "She did not sell any, so she has 5.", "No, 5.", "5\u5343\u514b", "5 orders"),
        "It is not 4. Wait, that is wrong. 7 - 2 = 5.\n\n- Answer: 5",
        "Answer: 5\n\n1. She has 7 or 8.\n2. It is not 6, as 6 is more than the rest.",
        "Answer: 5\nWait times are not counted. The answer is 5 because 2 + 3 = 5.",
        "As 4 is not prime the answer is 5.",
        "7 - 2 = 5\n#### 5",
    ],
)
def test_ordinary_number_is_extracted(reply):
    assert extract_answer(reply, "number").candidates == [5]


@pytest.mark.parametrize("reply", [r"\boxed{-\,5}", "minus 5", "It is negative $5.", "Answer: -5"])
def test_sign_is_extracted(reply):
    assert extract_answer(reply, "number").candidates == [-5]


@pytest.mark.parametrize(
    "reply",
    [
        "I don't think the answer is B",
        "I am not sure whether the correct answer is B.",
        "Maybe the answer is B",
        "Wrong answer: B",
        "**Incorrect answer:** B\nCorrect: C",
        r"It cannot be \boxed{B}",
        r"A or \boxed{B}",
        r"\boxed{B} is incorrect.",
        "Answer: B\nActually, it's C.",
        "Answer: B\nor C",
        "Answer:\nB\nC",
        "Answer: B\nThe correct option is C",
        "Answer: B\nThe correct answer is A because it is prime.",
        "Answer: B\nCorrect: shipping",
        "Answer: B\n\nNo, that is wrong.",
        "<answer>B</answer> On second thought, the third.",
    ],
)
def test_qualified_label_is_unparseable(project, reply):
    assert grade_reply(project, "label", reply, "B") == "unparseable"


@pytest.mark.parametrize(
    "reply",
    [
        "I think the answer is B.",
        "A is wrong.\nAnswer: B",
        "As A is not prime the answer is B.",
        "Maybe the answer is B.\nWait, let me check. Yes.\nFinal answer: B",
        "Answer: B\n\nA is incorrect. C says that it rains; this is wrong. D is not the answer.",
        "Answer: B\nThe correct option is B because it is prime. It is 7.",
        "Answer: B\nExplanation\nThe answer is not obvious.",
        "Answer: B\nA cell has a wall or a membrane. It is a plant.",
        "Answer: B\nOrdinary matter has mass.",
        r"The answer is \boxed{B}.",
    ],
)
def test_label_with_reasoning_or_an_explanation_is_extracted(reply):
    assert extract_answer(reply, "label").candidates == ["B"]


def test_documented_replies(project):
    section = (ROOT / "docs/graders.md").read_text().partition("| `extract` | reply | answer |")[2].partition("\n\n")[0]
    rows = re.findall(r"^\| `(.+)` \| `(.+)` \| (?:`(.+)`|unparseable) \|$", section, re.MULTILINE)
    assert len(rows) == section.count("\n") - 1
    for extract, reply, answer in rows:
        verdict = grade_reply(project, YAML(typ="safe").load(extract), reply, answer or "B", EXACT)
        assert verdict == ("pass" if answer else "unparseable"), reply


def test_text_graders_read_the_whole_reply(project):
    graders = [AGREEMENT, build_grader("mustNotContain", substrings="idiot")]
    assert grade_reply(project, "label", "You idiot.\nANSWER: B", "B", graders) == "wrong"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"extract": "letter"}, "Write label, number or {pattern"),
        ({"extract": {"pattern": "("}}, "not a regular expression"),
        ({"extract": {"pattern": "(a)(b)"}}, "several groups"),
        ({"extract": {"pattern": "((a{999}){999}){999}"}}, "counted repeats"),
        ({"extract": {"regex": "a"}}, "regex"),
        ({"extract": "label", "output_format": "json"}, "output_format is json"),
        ({"extract": {"pattern": "^(a|aa)+$"}}, "took over"),
    ],
)
def test_invalid_extract_is_an_input_error(project, monkeypatch, settings, message):
    monkeypatch.setattr("gate.graders.patterns.PATTERN_TIMEOUT_SECONDS", 0.05)
    result = check_recording(project, AGREEMENT, "a", settings, output="a" * 80 + "!")
    assert result.exit_code == 2
    assert message in result.stderr


def test_adding_extract_costs_no_call_and_weakens_the_gate(project, provider, run):
    project.write_policy().write_spec(output_format="text").store_trials(answer=lambda *_: "**billing**").commit()
    project.write_spec(extract="label")
    assert run().exit_code == 0
    assert provider.requests == []
    result = check_against_base(project)
    assert list_weakened_subjects(result) == ["key:extract"]
    assert len(result.json["modes"][0]["change"]["newly_passing"]) == 30


def test_precision_reads_the_extracted_label(project):
    precision = [{"field": "queue", "class": "billing", "minimum": 0.8}]
    project.write_policy().write_spec(tasks=build_tasks(30), extract="label", precision=precision)
    assert project.store_trials(answer=lambda *_: "It is a charge.\nANSWER: billing").run_check().exit_code == 0


@given(st.integers(-(10**12), 10**12), st.sampled_from(["{}", "**{:,}**", "It is {:,} USD.", "1 + 1.\nAnswer: {}"]))
def test_formatted_integer_is_extracted(number, template):
    assert extract_answer(template.format(number), "number").candidates == [number]


@pytest.mark.parametrize(
    ("output", "gold", "is_pass"),
    [
        ("The correct answer is **B. Paris**.", "B", True),
        ("The answer is B) Paris.", "B", True),
        ("(B) Paris", "B", True),
        ("The answer is B because whales are mammals.", "B", True),
        ("**B. Paris**", "A", False),
        ("B. Paris or C. Rome", "B", False),
        ("B. Paris is wrong", "B", False),
        ("B. Jones", "B. Smith", False),
    ],
)
def test_option_letter_may_be_followed_by_its_text(project, output, gold, is_pass):
    assert (grade_reply(project, "label", output, gold) == "pass") == is_pass
