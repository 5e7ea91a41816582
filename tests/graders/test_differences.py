"""A wrong answer's reason names where it differs from the gold."""

import json

import pytest

from tests.graders.test_graders import build_grader, check_recording

ITEMS = [{"sku": f"item-{index}", "note": "x" * 60, "amount": 100.0} for index in range(8)]
WRONG_ITEMS = [item | {"amount": 10000.0} if index == 3 else item for index, item in enumerate(ITEMS)]
AMOUNT_REASON = "items.3.amount: expected 100.0, got 10000.0"


def get_reason(project, grader, gold, **recorded):
    return check_recording(project, grader, gold, **recorded).get_row()["failing"][0]["reason"].partition(": ")[2]


@pytest.mark.parametrize(
    ("grader", "gold", "answer", "expected"),
    [
        (build_grader("jsonSubset"), {"items": ITEMS}, {"items": WRONG_ITEMS, "extra": 1}, AMOUNT_REASON),
        (
            build_grader("exactMatch"),
            {"items": ITEMS},
            {"items": WRONG_ITEMS},
            "items.3.amount: expected exactly 100.0, got 10000.0",
        ),
        (
            build_grader("fieldAgreement", fields="items.*.amount"),
            {"items": ITEMS},
            {"items": WRONG_ITEMS},
            AMOUNT_REASON,
        ),
        (
            build_grader("numericWithinTolerance", fields=["net", "tax"], tolerance=0.5),
            {"net": 10, "tax": 2},
            {"net": 10.2, "tax": 3},
            "tax: expected 2 within 0.5, got 3",
        ),
        (
            build_grader("fieldAgreement", fields=["address", "name"]),
            {"address": {"city": "Lyon", "zip": "69001"}, "name": "A"},
            {"address": {"city": "LYON", "floor": 2}},
            'address.zip: expected "69001", got nothing; address.floor: expected nothing, got 2; '
            'name: expected "A", got nothing',
        ),
        (
            build_grader("fieldAgreement", fields="items.*"),
            {"items": [1, 2]},
            {"items": [1]},
            "items.* has 1 item, not 2: expected [1, 2], got [1]",
        ),
        (
            build_grader("fieldAgreement", fields="items.*"),
            {"items": [0] * 7},
            {"items": [1] * 7},
            "; ".join(f"items.{index}: expected 0, got 1" for index in range(5)) + "; and 2 more",
        ),
        (
            build_grader("fieldAgreement", fields="text"),
            {"text": "a" * 500 + "b"},
            {"text": "a" * 500 + "c"},
            f'text from character 461: expected "{"a" * 40}b", got "{"a" * 40}c"',
        ),
    ],
)
def test_reason_names_each_differing_path(project, grader, gold, answer, expected):
    assert get_reason(project, grader, gold, output=json.dumps(answer)) == expected


def test_reason_names_the_first_unmatched_step(project):
    grader = build_grader("toolSequence", sequence=["find", "check", "refund"])
    reason = get_reason(project, grader, None, trajectory=["check", "find", "refund"])
    assert reason.startswith('step 2 of 3, "check", is not matched after step 1: ')
