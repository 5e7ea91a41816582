"""Typography, punctuation and reasoning blocks in the text graders."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gate.graders.answer import parse_answer
from gate.runner.reasoning import remove_reasoning
from tests.graders.test_graders import AGREEMENT, NORMALIZED, build_grader, check_recording, get_verdict
from tests.support.runs import read_trials, write_one_case

MARKERS = [
    ("<think>", "</think>"),
    ("<Thinking>", "</THINKING>"),
    ("<thought>", "</thought>"),
    ("<seed:think>", "</seed:think>"),
    ("[THINK]", "[/THINK]"),
    ("◁think▷", "◁/think▷"),
    ("<|channel>thought\n", "<channel|>"),
    ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
    ("<|START_THINKING|>", "<|END_THINKING|>"),
    ("<|begin_of_thought|>", "<|end_of_thought|>"),
]


def grade_text(project, grader, output, gold=None):
    return get_verdict(check_recording(project, grader, gold, {"output_format": "text"}, output=output))


@pytest.mark.parametrize(
    ("substring", "output", "is_present"),
    [
        ("I can't", "I can\u2019t help.", True),
        ("I can\u2019t", "I can't help.", True),
        ('"free"', "It is \u201cfree\u201d.", True),
        ("30 days", "Within 30\u202fdays.", True),
        ("30 days", "Within 30\u00a0days.", True),
        ("30 days", "Within 30 \n days.", True),
        ("money-back", "A money\u2011back offer.", True),
        ("money-back", "A money\u2014back offer.", True),
        ("caf\u00e9", "The CAFE\u0301 is closed.", True),
        ("cafe\u0301", "The caf\u00e9 is closed.", True),
        ("refund", "A re\u00adfu\u200bnd.", True),
        ("refund", "\uff52\uff45\uff46\uff55\uff4e\uff44", True),
        ("can't", '{"a": "can\\u2019t"}', True),
        ("\u2014", "Yes\u2014now.", True),
        ("\u2014", "A money-back offer.", False),
        ("\u200b", "Plain text.", False),
        ("\n", "One line.", False),
        ("102", "10\u00b2", False),
        ("full refund", "A **full** refund.", True),
        ("full refund", "A _full_ `refund`.", True),
        ("full refund", "A ~~full~~ ***refund***.", True),
        ("full refund", "A [**full**](https://example.com) <b>refund</b>.", True),
        ("refund", "A re**fund**.", True),
        ("30 days", "Within **30** days.", True),
        ("$30", "It is $**30**.", True),
        ("api_key", "The api\\_key.", True),
        ("**full**", "A **full** refund.", True),
        ("**", "Plain text.", False),
        ("username", "The user_name.", False),
        ("23", "2*3", False),
        ("cafe", "caf\u00e9", False),
    ],
)
def test_substring_search_ignores_typography(project, substring, output, is_present):
    mentions, prohibition = (build_grader(kind, substrings=[substring]) for kind in ("mentions", "mustNotContain"))
    assert grade_text(project, mentions, output) == ("pass" if is_present else "wrong")
    assert grade_text(project, prohibition, output) == ("wrong" if is_present else "pass")


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ("AB12", "\uff21\uff22\uff11\uff12"),
        ("2027-01-02", "2027\u201101\u201102"),
        ("10 000", "10\u202f000"),
        ("O'Brien", "O\u2019Brien"),
        ("-$5", "\u2212$5."),
        ("C#", "**c#**"),
        ("5", '"5"'),
        ("credit_card", "Credit card"),
        ("COVID-19", "covid 19"),
        ("Paris, France", "Paris \u2014 France"),
        ("Acme (UK) Ltd.", "acme uk ltd"),
        ("billing", "- Billing!"),
        ("x-y", "x - y"),
        ("\u6771\u4eac", "\u300c\u6771\u4eac\u300d\u3002"),
    ],
)
def test_normalized_agreement_ignores_prose_punctuation(project, left, right):
    assert grade_text(project, NORMALIZED, left, right) == "pass"
    assert grade_text(project, NORMALIZED, right, left) == "pass"


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ("-$5", "$5"),
        ("($5)", "$5"),
        ("USD -5", "USD 5"),
        ("C#", "C"),
        ("A-", "A"),
        ("A*", "A"),
        ("-x", "x"),
        ("x/y", "x-y"),
        ("x-y", "xy"),
        ("(a+b)*c", "a+b*c"),
        ("[0, 1)", "[0, 1]"),
        ("a != b", "a = b"),
        (".NET", "NET"),
        ("__init__", "init"),
        ("5'", '5"'),
        ("10\u00b2", "102"),
        ("a@b.c", "ab.c"),
    ],
)
def test_normalized_agreement_retains_signs_and_symbols(project, left, right):
    assert grade_text(project, NORMALIZED, left, right) == "wrong"
    assert grade_text(project, NORMALIZED, right, left) == "wrong"


def test_field_agreement_ignores_the_kind_of_space(project):
    assert grade_text(project, AGREEMENT, "10\u202f000", "10 000") == "pass"


def test_pattern_matches_decomposed_accents(project):
    assert grade_text(project, build_grader("regexMatch", pattern="^caf\u00e9$"), "cafe\u0301") == "pass"


@pytest.mark.parametrize(("opening", "closing"), MARKERS)
def test_reasoning_is_not_graded_as_the_answer(project, opening, closing):
    mentions, prohibition = (build_grader(kind, substrings="30 days") for kind in ("mentions", "mustNotContain"))
    unmarked_output = f"The policy allows 30 days.{closing}We give no refunds."
    assert grade_text(project, mentions, opening + unmarked_output) == "wrong"
    assert grade_text(project, mentions, unmarked_output) == "wrong"
    is_prompted = opening in ("<Thinking>", "<thought>")
    assert grade_text(project, prohibition, opening + unmarked_output) == ("wrong" if is_prompted else "pass")
    assert grade_text(project, prohibition, unmarked_output) == "wrong"
    assert grade_text(project, mentions, f"{opening}The policy allows 30 days") == "truncated"
    assert grade_text(project, mentions, f"{opening}30 days{closing}") == "empty"


def test_quoted_closing_marker_is_part_of_the_answer(project):
    assert grade_text(project, build_grader("mentions", substrings="tag"), "The tag `</think>` ends it.") == "pass"


@given(st.lists(st.sampled_from([*(*pair for pair in MARKERS[:5]), "a", " ", "\n", '{"a": 1}', '"'])).map("".join))
def test_stripping_marked_reasoning_changes_no_graded_value(output):
    original, stripped = parse_answer(output), parse_answer(remove_reasoning(output)[0])
    assert stripped.visible_text == original.visible_text
    assert stripped.prompted_reasoning == original.prompted_reasoning
    assert stripped.value == original.value


@pytest.mark.parametrize("prefix", ["\ufeff", "\u200b", "\u2060\n", " \u200e "])
def test_invisible_character_before_reasoning_is_ignored(project, prefix):
    mentions = build_grader("mentions", substrings="refund")
    assert grade_text(project, mentions, f"{prefix}<think>a</think>{prefix}<think>refund</think> No.") == "wrong"
    assert grade_text(project, mentions, f"{prefix}<think>refund") == "truncated"


def test_prompted_reasoning_of_a_live_answer_is_stored_and_searched(project, provider, run):
    write_one_case(project, output_format="text", graders=[build_grader("mustNotContain", substrings="secret")])
    provider.script = lambda request: "<think>private</think><reasoning>The secret is 7.</reasoning> Hello."
    assert get_verdict(run()) == "wrong"
    assert read_trials(project)[0].output == "<reasoning>The secret is 7.</reasoning>\nHello."


def check_table_cell(project, kind, cell, output):
    project.write("eval/cases.tsv", f"id\tinput\tphrases\nt\tHello\t{cell}\n")
    project.write("eval/answers.jsonl", json.dumps({"task": "t", "output": output}))
    settings = {"graders": [build_grader(kind, substrings="{{phrases}}")], "recordings": "../answers.jsonl"}
    return project.write_policy().write_spec(k=1, output_format="text", tasks="../cases.tsv", **settings).run_check()


@pytest.mark.parametrize("cell", ["refund; voucher", "refund | voucher;", '["refund", "voucher"]'])
def test_list_in_a_table_cell_expands_to_substrings(project, cell):
    assert get_verdict(check_table_cell(project, "mustNotContain", cell, "Take a voucher.")) == "wrong"
    assert get_verdict(check_table_cell(project, "mustNotContain", cell, "Take nothing.")) == "pass"
    assert get_verdict(check_table_cell(project, "mentions", cell, "Take a voucher.")) == "wrong"
    assert get_verdict(check_table_cell(project, "mentions", cell, "A voucher or a refund.")) == "pass"


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("refund, voucher", "JSON list"),
        ("['refund']", "JSON list"),
        ("[]", "nothing would be"),
        (";", "nothing would be"),
    ],
)
def test_ambiguous_or_empty_forbidden_list_is_an_error(project, cell, message):
    result = check_table_cell(project, "mustNotContain", cell, "Take a refund.")
    assert result.exit_code == 2
    assert message in result.stderr


@pytest.mark.parametrize("cell", ["$1,000", '["$1,000; now", "x, y"]'])
def test_grouped_number_and_json_item_are_not_split(project, cell):
    assert get_verdict(check_table_cell(project, "mustNotContain", cell, "It is $1, now.")) == "pass"
    assert get_verdict(check_table_cell(project, "mustNotContain", cell, "It is $1,000; now.")) == "wrong"
