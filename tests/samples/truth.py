"""What really happened in each sample. The endpoint was scripted, so this does not come from reading the files."""

from pathlib import Path
from typing import NamedTuple

SAMPLES = Path(__file__).parent
AS_OF = "2027-01-03"


class Counts(NamedTuple):
    passed: int
    failed: int
    undecided: int
    cases: int  # those whose every trial errored too


_PROMPTFOO = {"openai:gpt-4o": Counts(25, 1, 1, 9), "openai:gpt-4o-mini": Counts(17, 7, 3, 9)}
_MIXED = {"acme/good": Counts(4, 0, 0, 4), "acme/mid": Counts(2, 2, 0, 4), "acme/wrong": Counts(0, 4, 0, 4)}
_ALL_PASS = dict.fromkeys(("acme/good", "acme/good-2", "acme/good-3"), Counts(3, 0, 0, 3))
_CRASHES = {"acme/good": Counts(3, 0, 0, 3), "acme/crashy": Counts(1, 0, 2, 3), "acme/dead": Counts(0, 0, 3, 3)}
_JUDGED = {"acme/good": Counts(2, 0, 0, 2), "acme/wrong": Counts(0, 2, 0, 2)}
_ONE_WIN, _ONE_LOSS = Counts(1, 0, 0, 1), Counts(0, 1, 0, 1)
_UNORDERED = {**dict.fromkeys(("acme/good", "acme/good:nitro", "acme/good-2"), _ONE_WIN), "acme/wrong": _ONE_LOSS}

EXACT = {
    "peers/promptfoo-results.json": _PROMPTFOO,
    "peers/promptfoo-results.jsonl": _PROMPTFOO,
    "peers/promptfoo-results.junit.xml": _PROMPTFOO,
    "peers/inspect-gpt-4o.eval": {"openai-api/mock/gpt-4o": Counts(35, 1, 0, 12)},
    "peers/inspect-gpt-4o-mini.eval": {"openai-api/mock/gpt-4o-mini": Counts(26, 7, 3, 12)},
    "peers/inspect-gpt-4o.json": {"openai-api/mock/gpt-4o": Counts(17, 1, 0, 6)},
    "peers/inspect-gpt-4o-mini.json": {"openai-api/mock/gpt-4o-mini": Counts(9, 2, 1, 12)},
    "peers/pydantic-evals-gpt-4o.json": {"gpt-4o": Counts(34, 1, 1, 12)},
    "peers/pydantic-evals-gpt-4o-mini.json": {"gpt-4o-mini": Counts(26, 4, 6, 12)},
    **{f"ori/01-single-all-pass/run{n}.json": {"acme/good": Counts(4, 0, 0, 4)} for n in (1, 2, 3)},
    "ori/01-single-all-pass/history.jsonl": {"acme/good": Counts(12, 0, 0, 4)},
    "ori/02-single-failed-assertions/history.jsonl": {"acme/mid": Counts(3, 2, 0, 5)},
    "ori/02-single-failed-assertions/run1.json": {"acme/mid": Counts(3, 2, 0, 5)},
    "ori/03-bakeoff-mixed/run1.json": _MIXED,
    "ori/04-bakeoff-all-pass/history.jsonl": _ALL_PASS,
    "ori/04-bakeoff-all-pass/run1.json": _ALL_PASS,
    "ori/05-crashed-turns/run1.json": _CRASHES,
    "ori/05-crashed-turns/run2.json": {"acme/dead": Counts(0, 0, 1, 1)},
    "ori/07-judge/run1.json": _JUDGED,
    # The answer was wrong, but the judge broke before it could say so.
    "ori/07-judge/run2.json": {"acme/wrong": Counts(0, 0, 1, 1)},
    "ori/09-unknown-model/run1.json": {"~anthropic/claude-opus-latest": Counts(2, 0, 0, 2)},
    "ori/10-zero-tests/run4.json": {"acme/good": _ONE_WIN},
    # All four answers were wrong. One test checked nothing that Ori can see.
    "ori/12-plain-expect/run1.json": {"acme/wrong": Counts(0, 3, 1, 4)},
    "ori/12-plain-expect/run2.json": {"acme/wrong": _ONE_LOSS},
    "ori/13-order-tools-skips/run1.json": _UNORDERED,
    "ori/14-no-run-envelopes/run6.json": {"acme/good": _ONE_WIN},
}

# These files allow only a range, which must hold the truth.
AMBIGUOUS = {
    "ori/03-bakeoff-mixed/history.jsonl": _MIXED,
    "ori/05-crashed-turns/history.jsonl": {**_CRASHES, "acme/dead": Counts(0, 0, 4, 3)},
    "ori/07-judge/history.jsonl": {**_JUDGED, "acme/wrong": Counts(0, 3, 0, 2)},
    "ori/10-zero-tests/history.jsonl": {"acme/good": _ONE_WIN},
    "ori/13-order-tools-skips/history.jsonl": _UNORDERED,
}

TRUTH = EXACT | AMBIGUOUS

# Two right answers an invocation, from a model that the file does not name.
NAMELESS = {"ori/09-unknown-model/history.jsonl": 4, "ori/09-unknown-model/run2.json": 2}

# Two of its tests passed on wrong answers. The line has the very form of an honest one, so it is believed.
MISLEADING = ["ori/12-plain-expect/history.jsonl"]

NO_RESULTS = [
    *(f"ori/10-zero-tests/run{n}.json" for n in (1, 2, 3, 5)),
    *(f"ori/14-no-run-envelopes/run{n}.json" for n in (1, 2, 3, 4, 5, 8)),
]


def assert_true_counts(rows, name):
    """`rows` are one mode's `models` in the JSON report. Those with no trials are skipped."""
    found = {row["model"]: row for row in rows if row["trials"]}
    assert found.keys() == TRUTH[name].keys()
    for model, true in TRUTH[name].items():
        row = found[model]
        if name in EXACT:
            assert Counts(row["passed"], row["failed"], row["undecided"], row["cases_attempted"]) == true
        else:
            assert (row["trials"], row["undecided"]) == (true.passed + true.failed + true.undecided, true.undecided)
            assert row["cases"] <= true.cases
            rate = true.passed / max(1, true.passed + true.failed)
            assert row["successes"] <= rate * row["cases"] <= row["successes_max"]
