"""Which results form one series and one case. Inspect 0.3.299 and promptfoo 0.126.0 wrote data/, against a mock."""

import json
from pathlib import Path

import pytest

from tests.importers.conftest import build_rows, get_counts, to_jsonl
from tests.importers.test_peers import INSPECT_MODEL, build_inspect_log

DATA = Path(__file__).parent / "data"
AS_OF = "2027-01-06"


def list_rows(result):
    return result.json["modes"][0]["models"]


def load_two_configurations():
    return json.loads((DATA / "promptfoo-two-configs.json").read_text())


@pytest.mark.parametrize("is_jsonl", [False, True])
def test_promptfoo_providers_with_same_id_are_separate_series(run_import, is_jsonl):
    document = load_two_configurations()
    result = run_import(to_jsonl(document["results"]["results"]) if is_jsonl else document, as_of=AS_OF)
    assert sorted(row["pass_rate"] for row in list_rows(result)) == [0, 1]


def test_promptfoo_junit_suites_of_two_configurations_are_separate_series(run_import):
    suites = [
        f'<testsuite name="[openai:m] prompt 1 ({digit * 16})"><testcase name="test 1: a"/></testsuite>'
        for digit in "01"
    ]
    assert len(list_rows(run_import(f"<testsuites>{''.join(suites)}</testsuites>"))) == 2


def build_test_row(value, index, *, is_passing):
    test_case = {"assert": [{"type": "contains", "value": value}]}
    fields = {"id": f"r{index}", "provider": "openai:m", "promptIdx": 0, "testIdx": index, "vars": {"q": "a"}}
    return fields | {"testCase": test_case, "success": is_passing}


@pytest.mark.parametrize(
    ("tests", "expected"),
    [("Ab", (0, 1, 0, 1)), ("AB", (1, 0, 0, 1)), ("Aa", (1, 1, 0, 1)), ("AABb", (1, 1, 0, 1)), ("AAAb", (0, 3, 0, 1))],
)
def test_promptfoo_case_must_satisfy_every_test_with_its_vars(run_import, tests, expected):
    """Each letter of `tests` is a row: the letter is its assertion, and a capital passes."""
    rows = [build_test_row(letter.lower(), index, is_passing=letter.isupper()) for index, letter in enumerate(tests)]
    assert get_counts(run_import(to_jsonl(reversed(rows))).get_row("openai:m")) == expected


def test_inspect_metadata_in_template_distinguishes_cases(run_import):
    result = run_import(DATA / "inspect-metadata.eval", as_of=AS_OF)
    assert list_rows(result)[0]["cases"] == 25
    assert len({task["vars"]["prompt"] for task in result.json["modes"][0]["spec"]["tasks"]}) == 25


@pytest.mark.parametrize(("is_in_prompt", "case_count"), [(True, 6), (False, 1)])
def test_inspect_metadata_counts_only_if_a_solver_sends_it(run_import, is_in_prompt, case_count):
    log = build_inspect_log(input="Classify it.", events=[])
    for sample in log["samples"]:
        sample["metadata"] = {"ticket": {"text": (text := f"ticket {sample['id']}")}}
        sample["messages"] = [{"role": "user", "content": f"Classify it. {text * is_in_prompt}"}]
    assert run_import(log).get_row(INSPECT_MODEL)["cases"] == case_count


@pytest.mark.parametrize(
    ("usage", "token_count"),
    [
        ({"input_tokens": 100, "input_tokens_cache_read": 800, "input_tokens_cache_write": 100}, 1002),
        ({"input_tokens": 100, "input_tokens_cache_read": 900, "total_tokens": 1002}, 1002),
        ({"input_tokens": 1000, "input_tokens_cache_read": 900, "total_tokens": 1002}, 1002),
        ({"input_tokens": 100, "reasoning_tokens": 50, "total_tokens": 152}, 152),
    ],
)
def test_inspect_cost_counts_every_token_once(project, run_import, usage, token_count):
    project.write_policy(model=INSPECT_MODEL, priceIn=1, priceOut=1, verified_date="2027-01-01")
    log = build_inspect_log(model_usage={INSPECT_MODEL: {"output_tokens": 2, **usage}})
    assert run_import(log).get_row(INSPECT_MODEL)["mean_cost_usd"] == pytest.approx(token_count / 1e6)


def test_inspect_configurations_are_separate_series_across_imports(run_import):
    [first_row] = list_rows(run_import(DATA / "inspect-a.eval", "--record", as_of=AS_OF))
    assert "config" not in first_row["source"]
    assert sorted(row["pass_rate"] for row in list_rows(run_import(DATA / "inspect-b.eval", as_of=AS_OF))) == [0, 1]


@pytest.mark.parametrize(("settings", "series_count"), [({"temperature": 1}, 2), ({"seed": 1, "apiKey": "k"}, 1)])
def test_promptfoo_configurations_are_separate_series_across_imports(run_import, settings, series_count):
    for index, config in enumerate(({"temperature": 0}, {"temperature": 0} | settings)):
        results = {"results": [build_test_row("a", index, is_passing=True)]}
        document = {"evalId": "e", "results": results, "config": {"providers": [{"id": "openai:m", "config": config}]}}
        result = run_import(document, "--record", as_of="")
    assert len(list_rows(result)) == series_count


def test_pass_at_k_and_pass_hat_k_use_one_stated_k(run_import):
    rows = [
        {"case_id": case, "model": "m", "pass": index < n} for case, n in (("a", 3), ("b", 1)) for index in range(4)
    ]
    row = run_import(to_jsonl(rows)).get_row("m")
    assert row["k"] == 3
    assert row["pass_hat_k"] == pytest.approx((1 / 4 + 0) / 2)
    assert row["pass_at_k"] == pytest.approx((1 + 3 / 4) / 2)


@pytest.mark.parametrize(
    ("first", "second", "series_count"),
    [
        ({"temperature": 0}, {"temperature": 1}, 2),
        ({"Max Tokens": 10}, {"max_output_tokens": 20}, 2),
        ({"params": {"top_p": 0.5}}, {"params.top_p": 1}, 2),
        ({"reasoning": {"effort": "low"}}, {"reasoning_effort": "high"}, 2),
        ({"system_prompt": "Be brief."}, {"system_prompt": "Be kind."}, 2),
        ({"temperature": 0.5, "effort": "High"}, {"effort": "high", "temperature": "0,50"}, 1),
        ({"temperature": 0.5}, {"temperature": "\uff10\uff0e\uff15"}, 1),
        ({"seed": 1, "input": {"temperature": 20}}, {"seed": 2, "input": {"temperature": 30}}, 1),
    ],
)
@pytest.mark.parametrize("is_one_file", [True, False])
def test_row_configurations_are_separate_series(run_import, first, second, series_count, is_one_file):
    if not is_one_file:
        run_import(to_jsonl(build_rows(3, **first)), "--record", as_of="")
    rows = [*(build_rows(3, **first) if is_one_file else ()), *build_rows(3, **second)]
    result = run_import(to_jsonl(rows), "--record", as_of="")
    assert [row["cases"] for row in list_rows(result)] == [3] * series_count
    assert "Recorded 0 new trials" in run_import(to_jsonl(rows), "--record", as_of="").stderr


def test_failure_with_a_blank_setting_stays_in_its_series(run_import):
    failing_row, *other_rows = build_rows(23, failure_count=1, temperature=0)
    [row] = list_rows(run_import(to_jsonl([failing_row | {"temperature": None}, *other_rows])))
    assert row["failed"] == 1


def test_system_prompt_that_differs_in_every_case_is_not_a_setting(run_import):
    rows = [row | {"system_prompt": f"Context: {row['case_id']}"} for row in build_rows(5) * 2]
    assert [row["cases"] for row in list_rows(run_import(to_jsonl(rows)))] == [5]


def test_row_that_was_stored_without_its_settings_is_not_stored_again(run_import):
    run_import(to_jsonl(build_rows(3)), "--record", as_of="")
    assert "Recorded 0 new trials" in run_import(to_jsonl(build_rows(3, temperature=0)), "--record", as_of="").stderr


def test_junit_configurations_are_separate_series(run_import):
    template = '<testcase name="a{0}"><properties><property name="temperature" value="{0}"/></properties></testcase>'
    report = f"<testsuite>{template.format(0)}{template.format(1)}</testsuite>"
    assert len(list_rows(run_import(report, "--model", "m"))) == 2


def test_pydantic_evals_configurations_are_separate_series(run_import):
    cases = [{"name": "a", "assertions": {"a": {"value": True}}, "attributes": {"temperature": t}} for t in (0, 1)]
    assert len(list_rows(run_import({"cases": cases}, "--model", "m"))) == 2
