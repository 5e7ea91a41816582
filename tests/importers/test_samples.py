"""Import of files written by the real tools: unmodified, re-encoded and corrupted."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gate.core.errors import InputError
from gate.importers import read_results
from tests.importers.conftest import get_counts, load_sample
from tests.samples.truth import AS_OF, EXACT, MISLEADING, NAMELESS, NO_RESULTS, SAMPLES, TRUTH, assert_true_counts


def test_every_sample_has_expected_values():
    files = {
        path.relative_to(SAMPLES).as_posix()
        for directory in ("ori", "peers")
        for path in (SAMPLES / directory).rglob("*.*")
    }
    assert files == {*TRUTH, *NAMELESS, *MISLEADING, *NO_RESULTS}


@pytest.mark.parametrize("name", TRUTH)
def test_sample_counts_match_expected_values(run_import, name):
    result = run_import(SAMPLES / name)
    assert_true_counts(result.json["modes"][0]["models"], name)
    assert result.exit_code == 1
    assert result.json["verdict"] == "blocked"
    assert ("ambiguous_import" in result.get_codes("warning")) == (name not in EXACT)


@pytest.mark.parametrize(("name", "run_count"), NAMELESS.items())
def test_records_without_model_block_unless_model_option_is_given(run_import, name, run_count):
    [finding] = run_import(SAMPLES / name).get_findings(code="import_partial")
    assert f"{run_count} records" in finding["message"]
    result = run_import(SAMPLES / name, "--model", "acme/mine")
    assert "import_partial" not in result.get_codes()
    assert get_counts(result.get_row("acme/mine")) == (run_count, 0, 0, 2)


def test_history_counts_follow_test_results(run_import):
    assert get_counts(run_import(SAMPLES / MISLEADING[0]).get_row("acme/wrong")) == (2, 3, 0, 4)


@pytest.mark.parametrize("name", NO_RESULTS)
def test_output_without_results_is_rejected_with_file_name(run_import, name):
    result = run_import(SAMPLES / name)
    assert result.exit_code == 2
    assert name in result.stderr


UNDATED_SAMPLES = ["peers/promptfoo-results.jsonl", "peers/pydantic-evals-gpt-4o-mini.json"]
SAMPLE_PER_FORMAT = [
    "ori/01-single-all-pass/history.jsonl",
    "ori/05-crashed-turns/run1.json",
    "peers/promptfoo-results.json",
    "peers/promptfoo-results.jsonl",
    "peers/promptfoo-results.junit.xml",
    "peers/inspect-gpt-4o.json",
    "peers/pydantic-evals-gpt-4o-mini.json",
]


@pytest.mark.parametrize("name", SAMPLE_PER_FORMAT)
def test_reencoded_file_adds_no_trials(run_import, name):
    text = (SAMPLES / name).read_text()
    as_of = "" if name in UNDATED_SAMPLES else AS_OF
    assert re.match("Recorded [1-9]", run_import(SAMPLES / name, "--record", as_of=as_of).stderr)
    copies = [text.replace("\n", "\r\n").encode("utf-8-sig"), text.encode("utf-16"), f"\n{text}\n\n"]
    if name.startswith("peers") and name.endswith(".json"):
        copies.append(json.dumps(json.loads(text), indent=4, sort_keys=True))
    for copy in copies:
        result = run_import(copy, "--record", as_of=as_of)
        assert "Recorded 0 new trials" in result.stderr
        assert_true_counts(result.json["modes"][0]["models"], name)


@pytest.mark.parametrize("name", [*SAMPLE_PER_FORMAT, "peers/inspect-gpt-4o.eval"])
@pytest.mark.parametrize("fraction", [0.01, 0.5, 0.99])
def test_truncated_file_is_rejected_or_blocks(run_import, name, fraction):
    content = (SAMPLES / name).read_bytes()
    result = run_import(content[: int(len(content) * fraction)])
    if result.exit_code == 2:
        assert "results.out" in result.stderr
    else:
        assert name.endswith(".jsonl")
        assert "import_partial" in result.get_codes()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        (" \n", "empty"),
        ("[]", "no result"),
        ('{"name": "app", "version": "1.0.0"}', "no supported format"),
        ("a,b\n1,2\n", "no supported format"),
        ("Usage: ori eval [flags]\n", "no supported format"),
        ("<html></html>", "not a JUnit report"),
        (b"\x89PNG\r\n\x1a\n\xff\xfe", "not UTF-8"),
        ("[\n" + "[" * 100_000, "nested"),
    ],
    ids=range(9),
)
def test_unsupported_file_is_rejected_with_file_name(run_import, content, cause):
    result = run_import(content)
    assert result.exit_code == 2
    assert re.search(f"results.out.*{cause}", result.stderr)


def build_minimal_documents():
    promptfoo, log = load_sample("peers/promptfoo-results.json"), load_sample("peers/inspect-gpt-4o.json")
    report = load_sample("peers/pydantic-evals-gpt-4o.json")
    return [
        {
            "evalId": "e",
            "results": {**promptfoo["results"], "results": promptfoo["results"]["results"][:1], "repeatStability": 0},
        },
        {**log, "samples": log["samples"][:1], "reductions": []},
        {**report, "cases": report["cases"][:1]},
        load_sample("ori/07-judge/run2.json"),
        load_sample("ori/03-bakeoff-mixed/history.jsonl"),
        {"task": "t", "case_id": "c", "model": "m", "passed": True, "cost": 1, "latency_ms": 1, "timestamp": 0},
    ]


MINIMAL_DOCUMENTS = [json.dumps(document) for document in build_minimal_documents()]
EDGE_VALUES = [
    None,
    True,
    -1,
    0,
    10**30,
    1e308,
    float("nan"),
    "",
    "\ud83d",
    "0001-01-01T00:00+09:00",
    [],
    [None],
    {},
    {"": 0},
]


@given(st.sampled_from(MINIMAL_DOCUMENTS), st.randoms(use_true_random=False), st.sampled_from(EDGE_VALUES))
def test_edge_value_at_any_path_does_not_crash_reader(text, random, value):
    document = parent = json.loads(text)
    while True:
        key = random.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
        if not isinstance(parent[key], dict | list) or not parent[key] or random.random() < 0.2:
            break
        parent = parent[key]
    parent[key] = value
    try:
        assert read_results(json.dumps(document).encode(), "results").records
    except InputError as error:
        assert error.problems[0].file == "results"
